//! Knows PNG, JPEG and WebP by their structure, and reads their size from the header.

use super::{Format, not};
use crate::rules::{Check, Fault};

/// A small file can claim a size that exhausts the memory of whoever shows it.
const MAX_PIXELS: u64 = 100_000_000;

pub fn check(format: Format, bytes: &[u8]) -> Result<(), Fault> {
    let (name, size) = match format {
        Format::Png => ("a PNG image", png(bytes)),
        Format::Jpeg => ("a JPEG image", jpeg(bytes)),
        _ => ("a WebP image", webp(bytes)),
    };
    match size.filter(|&(width, height)| width > 0 && height > 0) {
        None => Err(not(name, "its contents are something else, or are cut short")),
        Some((width, height)) if width * height > MAX_PIXELS => {
            Err(Check::Size.fails(format!("it has {width} x {height} pixels, which is more than 100 million")))
        }
        Some(_) => Ok(()),
    }
}

fn big(bytes: &[u8], at: usize, length: usize) -> Option<u64> {
    Some(bytes.get(at..at + length)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

fn little(bytes: &[u8], at: usize, length: usize) -> Option<u64> {
    Some(bytes.get(at..at + length)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// The chunks must lead from the header, past some data, to the end of the file.
fn png(bytes: &[u8]) -> Option<(u64, u64)> {
    let mut rest = bytes.strip_prefix(b"\x89PNG\r\n\x1a\n").filter(|rest| rest.starts_with(b"\0\0\0\x0dIHDR"))?;
    let (size, mut has_data) = ((big(rest, 8, 4)?, big(rest, 12, 4)?), false);
    loop {
        let kind = rest.get(4..8)?;
        has_data |= kind == b"IDAT";
        rest = rest.get(usize::try_from(big(rest, 0, 4)? + 12).ok()?..)?;
        if kind == b"IEND" {
            return (has_data && rest.is_empty()).then_some(size);
        }
    }
}

/// Cameras put more after the end mark, so that is only required to be there.
fn jpeg(bytes: &[u8]) -> Option<(u64, u64)> {
    let (mut rest, mut size) = (bytes.strip_prefix(b"\xff\xd8")?, None);
    loop {
        match rest {
            [0xff, 0xff, ..] => rest = &rest[1..],
            [0xff, 0xda, scan @ ..] => return memchr::memmem::rfind(scan, b"\xff\xd9").and(size),
            [0xff, marker, segment @ ..] => {
                if matches!(marker, 0xc0..=0xcf) && !matches!(marker, 0xc4 | 0xc8 | 0xcc) {
                    size = size.or(Some((big(segment, 5, 2)?, big(segment, 3, 2)?)));
                }
                rest = segment.get(big(segment, 0, 2)? as usize..)?;
            }
            _ => return None,
        }
    }
}

fn webp(bytes: &[u8]) -> Option<(u64, u64)> {
    let is_whole = bytes.starts_with(b"RIFF") && (little(bytes, 4, 4)? + 8).abs_diff(bytes.len() as u64) <= 1;
    match bytes.get(8..16).filter(|_| is_whole)? {
        b"WEBPVP8 " if bytes.get(23..26)? == b"\x9d\x01\x2a" => {
            Some((little(bytes, 26, 2)? & 0x3fff, little(bytes, 28, 2)? & 0x3fff))
        }
        b"WEBPVP8L" if bytes.get(20) == Some(&0x2f) => {
            little(bytes, 21, 4).map(|bits| ((bits & 0x3fff) + 1, (bits >> 14 & 0x3fff) + 1))
        }
        b"WEBPVP8X" => Some((little(bytes, 24, 3)? + 1, little(bytes, 27, 3)? + 1)),
        _ => None,
    }
}
