//! `glob` and `grep`, on ripgrep's crates.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::DirEntry;
use rustix::fs::{Mode, OFlags};
use sandtree_error::Result;
use sandtree_files::ByteString;
use sandtree_protocol::files::{Answer, Match, Search, Walk, Window};

use super::walk::{self, Yield};

/// How many bytes of a line are given, around its match.
const SHOWN: usize = 400;

/// The longest line, or with `multiline` the largest file, that is searched.
const MAX_HELD: usize = 64 << 20;

pub fn glob(path: &Path, walk: &Walk, window: Window) -> Result<Answer> {
    let name = |_: &DirEntry, path: &dyn Fn() -> PathBuf| Ok((vec![path().into()], 1));
    walk::gather(path, walk, window, || name).map(Answer::Paths)
}

/// The lines that one file's search has given, each with its number.
struct Lines<'a> {
    matcher: &'a RegexMatcher,
    /// How many matches are kept. The rest are counted.
    room: usize,
    count: u64,
    matches: Vec<(u64, u64, ByteString)>,
    context: std::collections::BTreeMap<u64, ByteString>,
    after: u64,
}

fn clip(line: &[u8], around: usize) -> ByteString {
    let line = line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line));
    let boundary = |at: usize| (at..line.len()).take(4).find(|&at| line[at] & 0xc0 != 0x80).unwrap_or(at);
    let start = around.saturating_sub(SHOWN / 4).min(line.len().saturating_sub(SHOWN));
    let (start, end) = (if start > 0 { boundary(start) } else { 0 }, boundary(start + SHOWN).min(line.len()));
    let dots = |is_cut| if is_cut { "…".as_bytes() } else { b"" };
    ByteString([dots(start > 0), &line[start..end], dots(end < line.len())].concat())
}

impl Lines<'_> {
    fn note(&mut self, number: Option<u64>, line: &[u8]) {
        let is_near = |number| self.matches.last().is_some_and(|(_, last, _)| number <= last + self.after);
        if let Some(number) = number.filter(|&number| self.matches.len() < self.room || is_near(number)) {
            self.context.insert(number, clip(line, 0));
        }
    }
}

impl Sink for Lines<'_> {
    type Error = io::Error;

    fn matched(&mut self, searcher: &Searcher, found: &SinkMatch) -> io::Result<bool> {
        self.count += 1;
        if searcher.before_context() + searcher.after_context() > 0 {
            self.note(found.line_number(), found.bytes());
        }
        if let Some(first) = found.line_number().filter(|_| self.matches.len() < self.room) {
            let at = self.matcher.find(found.bytes()).ok().flatten().map_or(0, |found| found.start());
            self.matches.push((first, first + found.lines().count() as u64 - 1, clip(found.bytes(), at)));
        }
        Ok(true)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext) -> io::Result<bool> {
        self.note(line.line_number(), line.bytes());
        Ok(true)
    }
}

#[derive(Clone)]
struct Seeker {
    matcher: RegexMatcher,
    searcher: Searcher,
    room: usize,
}

impl Seeker {
    /// A file that is named is searched even if it is binary.
    fn new(search: &Search, window: Window, is_named: bool) -> Result<Self> {
        let mut matcher = RegexMatcherBuilder::new();
        matcher.fixed_strings(search.is_literal).case_insensitive(search.ignores_case).multi_line(true);
        // `$` fits before a CRLF too. That setting also chooses a line's end, so this comes after it.
        matcher.crlf(true).line_terminator((!search.is_multiline).then_some(b'\n'));
        let hint = "escape it with a backslash, or set literal; a match across lines needs multiline";
        let matcher = matcher.build(&search.pattern).map_err(|why| walk::invalid(why, hint))?;
        let (before, after) = search.context.unwrap_or_default();
        let searcher = SearcherBuilder::new()
            .binary_detection(if is_named { BinaryDetection::convert(0) } else { BinaryDetection::quit(0) })
            .heap_limit(Some(MAX_HELD))
            .multi_line(search.is_multiline)
            .line_number(search.context.is_some())
            .before_context(before)
            .after_context(after)
            .build();
        Ok(Self { matcher, searcher, room: window.skip.saturating_add(window.take) })
    }

    fn seek(&mut self, entry: &DirEntry, path: &dyn Fn() -> PathBuf) -> Yield<Match> {
        if !entry.file_type().is_some_and(|kind| kind.is_file()) {
            return Ok((Vec::new(), 0));
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY;
        let file = File::from(rustix::fs::open(entry.path(), flags, Mode::empty())?);
        let (before, after) = (self.searcher.before_context() as u64, self.searcher.after_context() as u64);
        let (matches, context) = Default::default();
        let mut lines = Lines { matcher: &self.matcher, room: self.room, count: 0, matches, context, after };
        self.searcher.search_file(&self.matcher, &file, &mut lines)?;
        let around =
            |numbers: std::ops::Range<u64>| lines.context.range(numbers).map(|(_, line)| line.clone()).collect();
        let whole = |(first, last, text): (u64, u64, _)| Match {
            path: path().into(),
            line: first,
            text,
            before: around(first.saturating_sub(before)..first),
            after: around(last + 1..last + 1 + after),
        };
        Ok((lines.matches.into_iter().map(whole).collect(), lines.count))
    }
}

pub fn grep(path: &Path, search: &Search, walk: &Walk, window: Window) -> Result<Answer> {
    let seeker = Seeker::new(search, window, !path.is_dir())?;
    if !path.is_dir() {
        super::open(path, OFlags::RDONLY, "search")?;
    }
    let matches = || {
        let mut seeker = seeker.clone();
        move |entry: &DirEntry, path: &dyn Fn() -> PathBuf| seeker.seek(entry, path)
    };
    let counts = || {
        let mut seek = matches();
        move |entry: &DirEntry, path: &dyn Fn() -> PathBuf| {
            let (_, count) = seek(entry, path)?;
            Ok(if count == 0 { (Vec::new(), 0) } else { (vec![(path().into(), count)], 1) })
        }
    };
    match search.context {
        Some(_) => walk::gather(path, walk, window, matches).map(Answer::Matches),
        None => walk::gather(path, walk, window, counts).map(Answer::Counts),
    }
}
