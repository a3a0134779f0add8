//! One page of a file. Pages that follow each other's `next` give every byte once.

use std::io::{self, BufRead, BufReader, Read};

use memchr::{memchr_iter, memrchr};
use sandtree_files::ByteString;
use sandtree_protocol::files::{Answer, MAX_IMAGE, Page, Place, Wanted, image_type};

/// The lines of a larger file are not counted.
const MAX_COUNTED: u64 = 64 << 20;

/// How far a reader has come.
#[derive(Default)]
struct Tally {
    bytes: u64,
    line_ends: u64,
    is_within_line: bool,
}

impl Tally {
    fn add(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.line_ends += memchr_iter(b'\n', bytes).count() as u64;
        self.is_within_line = bytes.last().map_or(self.is_within_line, |&last| last != b'\n');
    }

    /// Stops at the end of the file, too.
    fn skip_to(&mut self, reader: &mut impl BufRead, place: Place) -> io::Result<()> {
        loop {
            let buffer = reader.fill_buf()?;
            let count = match place {
                Place::Byte(byte) => (byte - self.bytes).min(buffer.len() as u64) as usize,
                Place::Line(line) => after_lines(buffer, line.saturating_sub(1) - self.line_ends),
            };
            if count == 0 {
                return Ok(());
            }
            self.add(&buffer[..count]);
            reader.consume(count);
        }
    }
}

/// The length of the first `count` lines.
fn after_lines(bytes: &[u8], count: u64) -> usize {
    let Some(last) = count.checked_sub(1) else { return 0 };
    memchr_iter(b'\n', bytes).nth(last as usize).map_or(bytes.len(), |at| at + 1)
}

/// Where a page ends: after a whole line if one fits, and else after a whole character.
fn page_end(bytes: &[u8], wanted: &Wanted) -> usize {
    let room = wanted.bytes as usize;
    if wanted.is_raw {
        return bytes.len().min(room);
    }
    let lines = after_lines(bytes, wanted.lines);
    if lines <= room {
        return lines;
    }
    let starts_character = |&at: &usize| bytes[at] & 0xc0 != 0x80;
    let whole_line = memrchr(b'\n', &bytes[..room]).map(|at| at + 1);
    whole_line.or_else(|| (1..=room).rev().take(4).find(starts_character)).unwrap_or(room)
}

pub fn read(file: impl Read, size: u64, wanted: &Wanted) -> io::Result<Answer> {
    let mut reader = BufReader::with_capacity(size.clamp(1, 1 << 16) as usize, file);
    let (mut bytes, mut tally) = (Vec::new(), Tally::default());
    if !wanted.is_raw && size <= MAX_IMAGE && image_type(reader.fill_buf()?).is_some() {
        return reader.take(size).read_to_end(&mut bytes).map(|_| Answer::Image(ByteString(bytes)));
    }
    tally.skip_to(&mut reader, wanted.from)?;
    let first_line = tally.line_ends + 1;
    reader.by_ref().take(wanted.bytes + 1).read_to_end(&mut bytes)?;
    let rest = bytes.split_off(page_end(&bytes, wanted));
    tally.add(&bytes);
    let next = match wanted.is_raw || tally.is_within_line {
        true => Place::Byte(tally.bytes),
        false => Place::Line(tally.line_ends + 1),
    };
    tally.add(&rest);
    let is_counted = !wanted.is_raw && size <= MAX_COUNTED;
    if is_counted {
        tally.skip_to(&mut reader, Place::Byte(size.max(tally.bytes)))?;
    }
    let total_lines = is_counted.then_some(tally.line_ends + u64::from(tally.is_within_line));
    let next = Some(next).filter(|_| !rest.is_empty());
    Ok(Answer::Page(Page { bytes: ByteString(bytes), first_line, next, size, total_lines }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_of_any_size_give_the_whole_file_in_whole_characters() {
        let file = "one\r\n\n€€€€€€€ a long line\nlast";
        for (lines, bytes) in (1..4).flat_map(|lines| (4..50).map(move |bytes| (lines, bytes))) {
            let (mut whole, mut next) = (String::new(), Some(Place::Line(1)));
            while let Some(from) = next {
                let wanted = Wanted { from, lines, bytes, is_raw: false };
                let Answer::Page(page) = read(file.as_bytes(), file.len() as u64, &wanted).unwrap() else { panic!() };
                assert_eq!((page.first_line, page.total_lines), (whole.matches('\n').count() as u64 + 1, Some(4)));
                assert!(page.bytes.len() as u64 <= bytes);
                whole += str::from_utf8(&page.bytes).unwrap();
                next = page.next;
            }
            assert_eq!(whole, file);
        }
    }
}
