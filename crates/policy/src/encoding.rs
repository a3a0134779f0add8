//! The text of a file, however an editor saved it.

/// Line ends become `\n`. An error is the line that cannot be read.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, usize> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // Without a mark, the zero beside the first character tells.
        [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes),
        _ => str::from_utf8(bytes).map(str::to_owned).map_err(|cause| line_at(bytes, cause.valid_up_to())),
    }?;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // Files that were joined have a mark at the start of each part. DOS ends a file with Ctrl-Z.
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches('\x1a').replace("\n\u{feff}", "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, usize> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| line_at(text.as_bytes(), text.len()))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(line_at(text.as_bytes(), text.len())) }
}

/// Counted from 1.
pub fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}
