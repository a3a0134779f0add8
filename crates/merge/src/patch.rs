//! A change as a patch in git's format.
//!
//! For a program the patch is exact and `git apply` takes it. Text that holds a terminal escape then goes as a binary
//! patch, so that the output is safe to show wherever it ends up.

use std::fmt::Write;
use std::ops::Range;

use imara_diff::Hunk;
use sandtree_error::{Context, Result};
use sandtree_files::{RelPath, escape};
use sandtree_git::ObjectFormat;
use sandtree_layers::{Entry, MAX_TEXT, Version};

use crate::text;

const CONTEXT: u32 = 3;

/// A larger file is only named.
const MAX_IN_PATCH: u64 = sandtree_files::MAX_PLAIN;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Lines may hold any byte, and the caller spells out the unsafe ones. Binary files are only named.
    Person,
    Program,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Header,
    Position,
    Context,
    Removed,
    Added,
}

/// Takes each line of a patch, without its line end.
pub type Sink<'a> = &'a mut dyn FnMut(Style, &[u8]);

/// One side as git sees it. A folder is nothing to git.
struct Blob {
    mode: u32,
    /// `None` where it is too large.
    bytes: Option<Vec<u8>>,
}

fn blob(path: &RelPath, version: &Version, limit: u64) -> Result<Option<Blob>> {
    Ok(match &version.entry {
        Entry::File { mode, .. } => {
            Some(Blob { mode: if mode & 0o100 == 0 { 0o100644 } else { 0o100755 }, bytes: version.bytes(path, limit)? })
        }
        Entry::Symlink { target } => Some(Blob { mode: 0o120000, bytes: Some(target.to_vec()) }),
        _ => None,
    })
}

fn contents(side: &Option<Blob>) -> Option<&[u8]> {
    side.as_ref().map_or(Some(&[]), |blob| blob.bytes.as_deref())
}

/// Lines added and removed, or `None` for a binary file.
pub fn count_lines(path: &RelPath, old: &Version, new: &Version) -> Result<Option<(usize, usize)>> {
    let (old, new) = (blob(path, old, MAX_TEXT)?, blob(path, new, MAX_TEXT)?);
    let texts = contents(&old).zip(contents(&new)).filter(|(old, new)| text::is_text(old) && text::is_text(new));
    let sum = |(added, removed), hunk: &Hunk| (added + hunk.after.len(), removed + hunk.before.len());
    Ok(texts.map(|(old, new)| text::hunks(old, new).iter().fold((0, 0), sum)))
}

fn has_same_contents(old: &Version, new: &Version) -> bool {
    matches!((&old.entry, &new.entry), (Entry::File { digest: old, .. }, Entry::File { digest: new, .. }) if old == new)
}

/// Whether a patch for a program only names the change, which `git apply` refuses.
pub fn is_too_large(old: &Version, new: &Version) -> bool {
    let is_large = |version: &Version| matches!(version.entry, Entry::File { size, .. } if size > MAX_IN_PATCH);
    (is_large(old) || is_large(new)) && !has_same_contents(old, new)
}

/// Gives whether text had to go as binary, where nobody can read it.
pub fn write(
    path: &RelPath,
    (old, new): (&Version, &Version),
    audience: Audience,
    format: ObjectFormat,
    sink: Sink,
) -> Result<bool> {
    let limit = if audience == Audience::Person { MAX_TEXT } else { MAX_IN_PATCH };
    let is_same = has_same_contents(old, new);
    let limit = if is_same { 0 } else { limit };
    let mut file = FilePatch { path, audience, format, is_same, sink };
    match (blob(path, old, limit)?, blob(path, new, limit)?) {
        (None, None) => Ok(false),
        // Git has no patch between a file and a link, only one to remove and one to add.
        (Some(old), Some(new)) if old.mode >> 12 != new.mode >> 12 => {
            Ok(file.write(&Some(old), &None)? | file.write(&None, &Some(new))?)
        }
        (old, new) => file.write(&old, &new),
    }
}

struct FilePatch<'a> {
    path: &'a RelPath,
    audience: Audience,
    format: ObjectFormat,
    /// The contents are, so they have not been read.
    is_same: bool,
    sink: Sink<'a>,
}

impl FilePatch<'_> {
    fn line(&mut self, style: Style, text: &str) {
        (self.sink)(style, text.as_bytes());
    }

    fn write(&mut self, old: &Option<Blob>, new: &Option<Blob>) -> Result<bool> {
        let [a, b] =
            ["a/", "b/"].map(|prefix| escape::name(&[prefix.as_bytes(), self.path.as_bytes()].concat()).into_owned());
        let modes = (old.as_ref().map(|blob| blob.mode), new.as_ref().map(|blob| blob.mode));
        if self.is_same && modes.0 == modes.1 {
            return Ok(false);
        }
        self.line(Style::Header, &format!("diff --git {a} {b}"));
        match modes {
            (None, Some(mode)) => self.line(Style::Header, &format!("new file mode {mode:o}")),
            (Some(mode), None) => self.line(Style::Header, &format!("deleted file mode {mode:o}")),
            (Some(old), Some(new)) if old != new => {
                self.line(Style::Header, &format!("old mode {old:o}"));
                self.line(Style::Header, &format!("new mode {new:o}"));
            }
            _ => {}
        }
        let (a, b) = (if old.is_some() { &*a } else { "/dev/null" }, if new.is_some() { &*b } else { "/dev/null" });
        match contents(old).zip(contents(new)) {
            _ if self.is_same => {}
            Some(([], [])) => {}
            Some((before, after)) if text::is_text(before) && text::is_text(after) => {
                let (hunks, mut is_unsafe) = (text::hunks(before, after), false);
                if self.audience == Audience::Program {
                    unified(before, after, &hunks, &mut |_, line| is_unsafe |= could_steer_a_terminal(line));
                }
                if is_unsafe {
                    return self.binary(old, new).map(|()| true);
                }
                // The tab tells where a name with spaces ends.
                let ending =
                    |name: &str| if name.contains(' ') && self.audience == Audience::Program { "\t" } else { "" };
                let headers = [format!("--- {a}{}", ending(a)), format!("+++ {b}{}", ending(b))];
                headers.iter().for_each(|header| self.line(Style::Header, header));
                unified(before, after, &hunks, self.sink);
            }
            Some(_) if self.audience == Audience::Program => self.binary(old, new)?,
            _ => self.line(Style::Context, &format!("Binary files {a} and {b} differ")),
        }
        Ok(false)
    }

    fn binary(&mut self, old: &Option<Blob>, new: &Option<Blob>) -> Result<()> {
        let name = |side: &Option<Blob>| self.format.name_in_patch(contents(side).filter(|_| side.is_some()));
        let names = name(old)
            .and_then(|old| Ok(format!("index {old}..{}", name(new)?)))
            .doing(|| format!("hash {}", self.path))?;
        self.line(Style::Header, &names);
        self.line(Style::Header, "GIT binary patch");
        let bytes = contents(new).unwrap_or_default();
        self.line(Style::Context, &format!("literal {}", bytes.len()));
        for chunk in miniz_oxide::deflate::compress_to_vec_zlib(bytes, 1).chunks(52) {
            self.line(Style::Context, &base85_line(chunk));
        }
        self.line(Style::Context, "");
        Ok(())
    }
}

fn could_steer_a_terminal(line: &[u8]) -> bool {
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    line.utf8_chunks().any(|chunk| {
        chunk.valid().contains(|c: char| c.is_control() && !matches!(c, '\t' | '\x0c'))
            // An 8-bit terminal starts a sequence at each of these. Other such bytes are text in older encodings.
            || chunk.invalid().iter().any(|byte| matches!(byte, 0x90 | 0x98 | 0x9b | 0x9d..=0x9f))
    })
}

/// One side's lines, taken in order, so that a large text is not held a second time.
struct Lines<'a> {
    rest: &'a [u8],
    /// The number of the first line in `rest`.
    number: u32,
}

impl Lines<'_> {
    fn show(&mut self, range: Range<u32>, (style, sign): (Style, u8), sink: Sink) {
        let mut signed = Vec::new();
        for (number, line) in (self.number..range.end).zip(self.rest.split_inclusive(|&byte| byte == b'\n')) {
            (self.rest, self.number) = (&self.rest[line.len()..], number + 1);
            if number >= range.start {
                signed.clear();
                signed.push(sign);
                signed.extend_from_slice(line.strip_suffix(b"\n").unwrap_or(line));
                sink(style, &signed);
                if !line.ends_with(b"\n") {
                    sink(Style::Context, b"\\ No newline at end of file");
                }
            }
        }
    }
}

fn unified(before: &[u8], after: &[u8], hunks: &[Hunk], sink: Sink) {
    const SAME: (Style, u8) = (Style::Context, b' ');
    let ([mut old, mut new], old_count) =
        ([before, after].map(|rest| Lines { rest, number: 0 }), text::count_lines(before));
    for group in hunks.chunk_by(|a, b| b.before.start - a.before.end <= 2 * CONTEXT) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let (lead, trail) = (CONTEXT.min(first.before.start), CONTEXT.min(old_count - last.before.end));
        let mut position = String::from("@@");
        for (sign, start, end) in [('-', first.before.start, last.before.end), ('+', first.after.start, last.after.end)]
        {
            let count = end + trail - (start - lead);
            let _ = write!(position, " {sign}{},{count}", start - lead + u32::from(count > 0));
        }
        sink(Style::Position, (position + " @@").as_bytes());
        let mut shown = first.before.start - lead;
        for hunk in group {
            old.show(shown..hunk.before.start, SAME, sink);
            old.show(hunk.before.clone(), (Style::Removed, b'-'), sink);
            new.show(hunk.after.clone(), (Style::Added, b'+'), sink);
            shown = hunk.before.end;
        }
        old.show(shown..shown + trail, SAME, sink);
    }
}

/// Up to 52 bytes as a line of a binary patch: a letter for their number, then five digits for every four.
fn base85_line(bytes: &[u8]) -> String {
    const DIGITS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let mut line = String::from(char::from(DIGITS[9 + bytes.len()]));
    for group in bytes.chunks(4) {
        let value = (0..4).fold(0u32, |value, at| value << 8 | u32::from(group.get(at).copied().unwrap_or(0)));
        line.extend((0..5).rev().map(|place| char::from(DIGITS[(value / 85u32.pow(place) % 85) as usize])));
    }
    line
}
