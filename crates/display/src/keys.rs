//! Keys and chords, by the names that the web, X and people give them. The layout is that of the United States.

use sandtree_error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    /// As the DOM has them.
    pub name: String,
    pub code: String,
    pub number: u32,
    pub keysym: u32,
    /// What it types, if anything.
    pub text: Option<char>,
    /// Its bit among the DevTools protocol's modifiers, or 0.
    pub modifier: u8,
}

pub const SHIFT: u8 = 8;

/// The DOM's name and key code, the keysym, and other names.
#[rustfmt::skip]
const NAMED: &[(&str, u32, u32, &[&str])] = &[
    ("Alt", 18, 0xffe9, &["altl", "option"]),
    ("Control", 17, 0xffe3, &["ctrl", "controll", "controlormeta"]),
    ("Meta", 91, 0xffeb, &["super", "superl", "cmd", "command", "win"]),
    ("Shift", 16, 0xffe1, &["shiftl"]),
    ("Enter", 13, 0xff0d, &["return", "kpenter"]),
    ("Tab", 9, 0xff09, &[]),
    ("Backspace", 8, 0xff08, &[]),
    ("Delete", 46, 0xffff, &["del"]),
    ("Escape", 27, 0xff1b, &["esc"]),
    ("Insert", 45, 0xff63, &["ins"]),
    ("Home", 36, 0xff50, &[]),
    ("End", 35, 0xff57, &[]),
    ("PageUp", 33, 0xff55, &["prior", "pgup"]),
    ("PageDown", 34, 0xff56, &["next", "pgdn"]),
    ("ArrowLeft", 37, 0xff51, &["left"]),
    ("ArrowUp", 38, 0xff52, &["up"]),
    ("ArrowRight", 39, 0xff53, &["right"]),
    ("ArrowDown", 40, 0xff54, &["down"]),
    ("CapsLock", 20, 0xffe5, &[]),
    ("ContextMenu", 93, 0xff67, &["menu"]),
    ("PrintScreen", 44, 0xff61, &["print"]),
];

/// What each types without and with Shift, its DOM code and key code, and another name.
#[rustfmt::skip]
const SIGNS: &[(&str, &str, u32, &str)] = &[
    ("  ", "Space", 32, "spacebar"), (";:", "Semicolon", 186, ""), ("=+", "Equal", 187, "equals"), (",<", "Comma", 188, ""),
    ("-_", "Minus", 189, "dash"), (".>", "Period", 190, "dot"), ("/?", "Slash", 191, ""), ("`~", "Backquote", 192, "grave"),
    ("[{", "BracketLeft", 219, ""), ("\\|", "Backslash", 220, ""), ("]}", "BracketRight", 221, ""),
    ("'\"", "Quote", 222, "apostrophe"),
];

const SHIFTED_DIGITS: &str = ")!@#$%^&*(";

impl Key {
    pub fn typing(character: char) -> Self {
        let digit = character.to_digit(10).or_else(|| SHIFTED_DIGITS.find(character).map(|at| at as u32));
        let sign = SIGNS.iter().find(|(characters, ..)| characters.contains(character));
        let upper = character.to_ascii_uppercase();
        let (code, number) = match (character, digit, sign) {
            ('\n' | '\r', ..) => return Self::listed(4),
            ('\t', ..) => return Self::listed(5),
            (_, Some(digit), _) => (format!("Digit{digit}"), 48 + digit),
            (.., Some((_, code, number, _))) => ((*code).into(), *number),
            _ if upper.is_ascii_uppercase() => (format!("Key{upper}"), upper.into()),
            _ => (String::new(), 0),
        };
        let keysym = if u32::from(character) < 0x100 { character.into() } else { 0x0100_0000 + u32::from(character) };
        Self { name: character.into(), code, number, keysym, text: Some(character), modifier: 0 }
    }

    /// The modifiers come first in the table, in the order of their bits.
    fn listed(at: usize) -> Self {
        let ((name, number, keysym, _), modifier) = (NAMED[at], if at < 4 { 1 << at } else { 0 });
        let code = if modifier > 0 { format!("{name}Left") } else { name.into() };
        Self { name: name.into(), code, number, keysym, text: (name == "Enter").then_some('\r'), modifier }
    }

    fn named(name: &str) -> Option<Self> {
        if let [character] = Vec::from_iter(name.chars())[..] {
            return Some(Self::typing(character));
        }
        let plain = name.to_lowercase().replace(['_', ' '], "");
        let is = |own: &str| !own.is_empty() && own.eq_ignore_ascii_case(&plain);
        let sign = SIGNS.iter().find(|(_, code, _, other)| is(code) || is(other)).and_then(|it| it.0.chars().next());
        let function =
            plain.strip_prefix('f').and_then(|number| number.parse().ok()).filter(|it| (1..=12).contains(it));
        let function = function.map(|number: u32| {
            let name = format!("F{number}");
            Self { code: name.clone(), name, number: 111 + number, keysym: 0xffbd + number, text: None, modifier: 0 }
        });
        let listed = NAMED.iter().position(|(own, .., others)| is(own) || others.contains(&&*plain));
        listed.map(Self::listed).or(sign.or(is("plus").then_some('+')).map(Self::typing)).or(function)
    }
}

/// The keys of `text`, such as `ctrl+shift+t`, in the order in which they go down.
pub fn chord(text: &str) -> Result<Vec<Key>> {
    let text = if text.trim().is_empty() { text } else { text.trim() };
    let (start, has_plus) =
        text.strip_suffix("++").or((text == "+").then_some("")).map_or((text, false), |it| (it, true));
    let names = start.split('+').filter(|_| !start.is_empty() || !has_plus).chain(has_plus.then_some("+"));
    let key = |name: &str| {
        Key::named(name).or_else(|| Key::named(name.trim())).ok_or_else(|| {
            let hint = "give one key, or a chord, as in Enter, ArrowDown, F5 or ctrl+shift+t; type takes text";
            Error::new("usage", format!("there is no key {name:.40}"), hint)
        })
    };
    let mut keys = names.map(key).collect::<Result<Vec<_>>>()?;
    // The letter in `ctrl+A` is a key's name, and is a capital only with Shift.
    let (has_shift, is_chord) = (keys.iter().any(|key| key.modifier == SHIFT), keys.len() > 1);
    for key in keys.iter_mut().filter(|_| is_chord) {
        if let Some(letter) = key.text.filter(char::is_ascii_alphabetic) {
            *key = Key::typing(if has_shift { letter.to_ascii_uppercase() } else { letter.to_ascii_lowercase() });
        }
    }
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_chord_is_the_same_keys() {
        let names = |text| Vec::from_iter(chord(text).unwrap().into_iter().map(|key| key.name)).join(" ");
        let spelt = [
            ("ctrl+A", "Control a"),
            ("Control + Shift + t", "Control Shift T"),
            ("ctrl++", "Control +"),
            ("+", "+"),
            ("Return", "Enter"),
            ("Page_Down", "PageDown"),
            ("alt+F4", "Alt F4"),
            ("space", " "),
            ("é", "é"),
        ];
        spelt.iter().for_each(|(text, keys)| assert_eq!(names(text), *keys));
        assert_eq!(Vec::from_iter(chord("alt+ctrl+meta+shift").unwrap().iter().map(|it| it.modifier)), [1, 2, 4, 8]);
        ["", "hello", "ctrl+", "F13"].iter().for_each(|text| assert_eq!(chord(text).unwrap_err().code, "usage"));
    }
}
