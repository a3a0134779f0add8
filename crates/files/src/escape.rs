//! Makes bytes that a sandbox chose safe to print: nothing here can move a cursor, hide text or reorder it.

use std::borrow::Cow;
use std::fmt::Write;

/// Control characters, and the marks that change the order in which text is shown.
pub fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A file name, as it is where it is plain text, else in the double quotes and C escapes that git reads.
pub fn name(bytes: &[u8]) -> Cow<'_, str> {
    let needs_escape = |character: char| is_unsafe(character) || matches!(character, '"' | '\\');
    if let Ok(text) = str::from_utf8(bytes)
        && !text.contains(needs_escape)
    {
        return text.into();
    }
    let mut quoted = String::from('"');
    let octal = |quoted: &mut String, bytes: &[u8]| bytes.iter().try_for_each(|byte| write!(quoted, "\\{byte:03o}"));
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let _ = match character {
                '\n' => quoted.write_str("\\n"),
                '\t' => quoted.write_str("\\t"),
                '"' | '\\' => write!(quoted, "\\{character}"),
                _ if is_unsafe(character) => octal(&mut quoted, character.encode_utf8(&mut [0; 4]).as_bytes()),
                _ => quoted.write_char(character),
            };
        }
        let _ = octal(&mut quoted, chunk.invalid());
    }
    (quoted + "\"").into()
}

/// Text of several lines, with each unsafe character and invalid byte spelt out.
pub fn text(bytes: &[u8]) -> String {
    let mut shown = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let _ = match character {
                '\n' | '\t' => shown.write_char(character),
                '\0'..='\x1f' | '\x7f' => write!(shown, "^{}", char::from(character as u8 ^ 0x40)),
                _ if is_unsafe(character) => write!(shown, "<U+{:04X}>", u32::from(character)),
                _ => shown.write_char(character),
            };
        }
        let _ = chunk.invalid().iter().try_for_each(|byte| write!(shown, "<{byte:02X}>"));
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_quoted_only_where_needed() {
        assert_eq!(name("src/é x.rs".as_bytes()), "src/é x.rs");
        assert_eq!(name(b"a\x1b[2J\n\"\xff"), r#""a\033[2J\n\"\377""#);
        assert_eq!(name("\u{9b}".as_bytes()), r#""\302\233""#);
    }

    #[test]
    fn text_keeps_lines_and_spells_out_the_rest() {
        assert_eq!(text("a\tb\r\n\x1b\u{202e}".as_bytes()), "a\tb^M\n^[<U+202E>");
        assert_eq!(text(b"\x9b"), "<9B>");
    }
}
