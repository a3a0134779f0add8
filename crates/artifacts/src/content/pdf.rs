//! Refuses a PDF that names an action which runs, sends or embeds something. It goes by names, and builds no objects.

use memchr::memmem;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;

use super::{active, not};
use crate::rules::Fault;

#[rustfmt::skip]
const ACTIVE_NAMES: &[&str] = &[
    "JavaScript", "Launch", "SubmitForm", "ImportData", "GoToR", "GoToE", "Rendition", "RichMedia", "EmbeddedFile", "XFA",
];

/// How many bytes of compressed objects are unpacked, in all.
const MAX_UNPACKED: usize = 64 << 20;

/// Longer than any of the names above, with each letter escaped.
const MAX_NAME: usize = 48;

pub fn check(bytes: &[u8]) -> Result<(), Fault> {
    if !bytes.starts_with(b"%PDF-") || memmem::rfind(bytes, b"%%EOF").is_none() {
        return Err(not("a PDF", "its contents are something else, or are cut short"));
    }
    search(bytes)?;
    let (mut room, mut done) = (MAX_UNPACKED, 0);
    for (at, _) in names(bytes).filter(|(_, name)| name == b"ObjStm") {
        if at < done {
            continue;
        }
        let unreadable = || active("objects that are encrypted, or packed so that they cannot be checked");
        let start = at + memmem::find(&bytes[at..], b"stream").ok_or_else(unreadable)? + b"stream".len();
        done = start + memmem::find(&bytes[start..], b"endstream").ok_or_else(unreadable)?;
        let stream = bytes[start..done].trim_ascii_start();
        // Objects that are not packed start with a number, and have been searched with the rest.
        if !stream.iter().take(4).all(|byte| byte.is_ascii_digit() || byte.is_ascii_whitespace()) {
            let objects = decompress_to_vec_zlib_with_limit(stream, room).map_err(|_| unreadable())?;
            room -= objects.len();
            search(&objects)?;
        }
    }
    Ok(())
}

fn search(bytes: &[u8]) -> Result<(), Fault> {
    let found = names(bytes).find_map(|(_, name)| ACTIVE_NAMES.iter().find(|known| known.as_bytes() == name));
    found.map_or(Ok(()), |name| Err(active(format_args!("/{name}"))))
}

/// Each with its offset, and with its `#` escapes resolved.
fn names(bytes: &[u8]) -> impl Iterator<Item = (usize, Vec<u8>)> {
    memchr::memchr_iter(b'/', bytes).map(|at| {
        let is_regular = |byte: &u8| !byte.is_ascii_whitespace() && !b"\0()<>[]{}/%".contains(byte);
        let raw = bytes[at + 1..].iter().copied().take(MAX_NAME).take_while(is_regular);
        let as_url: Vec<u8> = raw.map(|byte| if byte == b'#' { b'%' } else { byte }).collect();
        (at, percent_encoding::percent_decode(&as_url).collect())
    })
}
