//! Replaces text in a file, and changes no other byte.
//!
//! Models do not reproduce carriage returns, so a line end in the old text fits either kind, and the new text gets the
//! kind that the file has there.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use memchr::{memchr, memchr_iter, memmem, memrchr};
use rustix::fs::OFlags;
use sandtree_error::{Error, Result};
use sandtree_files::HostPath;
use sandtree_protocol::files::Answer;

use super::{failure, open, write};

const MAX_EDITED: u64 = 256 << 20;

/// The text with each CRLF as LF, and where in the result those are.
fn plain(text: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let (mut plain, mut places, mut from) = (Vec::with_capacity(text.len()), Vec::new(), 0);
    for at in memmem::find_iter(text, b"\r\n") {
        plain.extend(&text[from..at]);
        places.push(plain.len());
        from = at + 1;
    }
    plain.extend(&text[from..]);
    (plain, places)
}

fn line_at(text: &[u8], at: usize) -> u64 {
    memchr_iter(b'\n', &text[..at]).count() as u64 + 1
}

/// Each place of `old`, with what takes it. It is meant byte for byte, if it fits so, where it has a carriage return and
/// the new text either has one too, or differs only in that.
fn replacements(file: &[u8], old: &[u8], new: &[u8]) -> Vec<(Range<usize>, Vec<u8>)> {
    let (plain_old, plain_new) = (plain(old).0, plain(new).0);
    let is_exact = new.contains(&b'\r') || plain_old.contains(&b'\r') || plain_old == plain_new;
    if is_exact && old.contains(&b'\r') && memmem::find(file, old).is_some() {
        return memmem::find_iter(file, old).map(|at| (at..at + old.len(), new.to_vec())).collect();
    }
    let ((text, returns), old) = (plain(file), plain_old);
    let in_file = |at: usize| at + returns.partition_point(|&place| place < at);
    let with_returns = plain_new.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]);
    let replace = |at: usize| {
        let line_end = || memchr(b'\n', &text[at..]).map(|end| at + end).or_else(|| memrchr(b'\n', &text[..at]));
        let has_returns = !returns.is_empty() && line_end().is_some_and(|end| returns.binary_search(&end).is_ok());
        (in_file(at)..in_file(at + old.len()), if has_returns { with_returns.clone() } else { new.to_vec() })
    };
    memmem::find_iter(&text, &old).map(replace).collect()
}

fn absent(path: &HostPath, file: &[u8], old: &[u8]) -> Error {
    let first = old.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).find(|line| !line.is_empty());
    let hint = match first.and_then(|line| memmem::find(file, line)) {
        Some(at) => format!("its first line is at line {}; read that part, and mind the spaces", line_at(file, at)),
        None => "read the file again, and copy the text exactly, without line numbers".into(),
    };
    Error::new("text_not_found", format!("{path} does not have old_string"), hint)
}

fn ambiguous(path: &HostPath, file: &[u8], found: &[(Range<usize>, Vec<u8>)]) -> Error {
    let lines: Vec<String> = found.iter().take(10).map(|(range, _)| line_at(file, range.start).to_string()).collect();
    let message = format!("{path} has old_string {} times, first at lines {}", found.len(), lines.join(", "));
    Error::new("text_ambiguous", message, "give more of the text around it, or set replace_all")
}

pub fn edit(path: &Path, old: &[u8], new: &[u8], everywhere: bool) -> Result<Answer> {
    let too_large = || Error::new("file_too_large", "edit_file works on up to 256 MB", "use a command, such as sed");
    // To open it for writing would copy it into the sandbox's layer, also where nothing is to change.
    let (reader, size) = open(path, OFlags::RDONLY, "read")?;
    if size > MAX_EDITED {
        return Err(too_large());
    }
    let mut file = Vec::new();
    reader.take(MAX_EDITED).read_to_end(&mut file).map_err(|cause| failure("read", path, &cause))?;
    // Each replacement is held until all are known.
    if memmem::find_iter(&file, old).count() as u64 * (new.len() as u64 + 64) > MAX_EDITED {
        return Err(too_large());
    }
    let mut found = replacements(&file, old, new);
    let start = found.first().ok_or_else(|| absent(&path.into(), &file, old))?.0.start;
    if found.len() == 1 && !everywhere {
        // A second place may overlap the first.
        let next = start + if file[start..].starts_with(b"\r\n") { 2 } else { 1 };
        let later =
            replacements(&file[next..], old, new).into_iter().filter(|(range, _)| next + range.start < found[0].0.end);
        found.extend(Vec::from_iter(later.map(|(range, text)| (next + range.start..next + range.end, text))));
    }
    if found.len() > 1 && !everywhere {
        return Err(ambiguous(&path.into(), &file, &found));
    }
    let (mut rest, mut from) = (Vec::new(), start);
    for (range, text) in &found {
        rest.extend(file[from..range.start].iter().chain(text));
        from = range.end;
    }
    rest.extend(&file[from..]);
    let (writer, _) = open(path, OFlags::WRONLY, "write")?;
    write::replace_from(&writer, start as u64, &rest).map_err(|cause| failure("write", path, &cause))?;
    Ok(Answer::Edited { count: found.len() as u64, first_line: line_at(&file, start) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(file: &str, old: &str, new: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        std::fs::write(&path, file).unwrap();
        edit(&path, old.as_bytes(), new.as_bytes(), true).unwrap();
        std::fs::read_to_string(path).unwrap()
    }

    #[test]
    fn new_text_gets_the_line_ends_of_its_place() {
        assert_eq!(edited("a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz"), "x\r\ny\r\nz\r\nc\r\n");
        assert_eq!(edited("a\r\nb\r\n", "\nb\n", "\n"), "a\r\n");
        assert_eq!(edited("a\r\na\nb\r\na", "a", "1\n2"), "1\r\n2\r\n1\n2\nb\r\n1\r\n2");
        assert_eq!(edited("a\r\nb\r\n", "a\r\nb", "a\nx\nb"), "a\r\nx\r\nb\r\n");
        assert_eq!(edited("a\nb\n", "a\r\nb", "c"), "c\n");
    }

    #[test]
    fn carriage_returns_that_are_given_are_meant() {
        assert_eq!(edited("a\r\nb\r\n", "\r\n", "\n"), "a\nb\n");
    }
}
