//! Tells an index that was only refreshed from one that stages something else.
//!
//! The index is a sandbox's, so it is walked in place, and nothing is allocated by what it claims.

use sandtree_files::Digest;

/// Times, device and inode come before the mode; owner, group and size after it.
const MODE: std::ops::Range<usize> = 24..28;
const STAT: usize = 40;
const EXTENDED: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;

/// A hash over each entry's mode, object, flags and path. `None` where `index` is none.
pub fn staged_digest(index: &[u8]) -> Option<Digest> {
    [20, 32].into_iter().find_map(|id_length| staged(index, id_length)).map(|entries| Digest::of(&entries))
}

fn staged(index: &[u8], id_length: usize) -> Option<Vec<u8>> {
    let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let has_short_names = u32::from_be_bytes(*version) == 4;
    let mut entries = Vec::new();
    for _ in 0..u32::from_be_bytes(*count) {
        let flags = u16::from_be_bytes(*rest.get(STAT + id_length..)?.first_chunk()?);
        let mut name = STAT + id_length + if flags & EXTENDED == 0 { 2 } else { 4 };
        if has_short_names {
            // How much of the last name to drop comes first, seven bits to a byte.
            name += 1 + rest.get(name..)?.iter().position(|byte| byte & 0x80 == 0)?;
        }
        let length = rest.get(name..)?.iter().position(|&byte| byte == 0)?;
        if !has_short_names && length.min(NAME_LENGTH.into()) != usize::from(flags & NAME_LENGTH) {
            return None;
        }
        entries.extend([&rest[MODE], &rest[STAT..=name + length]].into_iter().flatten());
        rest = rest.get(if has_short_names { name + length + 1 } else { (name + length + 8) & !7 }..)?;
    }
    // A split index has the rest of its entries in another file, which this extension names.
    entries.extend(rest.starts_with(b"link").then_some(rest).into_iter().flatten());
    Some(entries)
}
