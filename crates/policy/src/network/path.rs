//! Paths of requests. Servers differ in how they read one, so a rule is held against each reading: it allows a path only
//! if it matches all, and denies it if it matches any.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode;

use super::{glob, sequence};

/// `*` stays within a segment, and `**` stands for any number of them. A final slash makes no difference.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathPattern(String);

/// One way to read a path, as a set of these bits.
#[derive(Clone, Copy)]
struct Reading(u8);

/// `\` and an encoded slash divide segments too.
const SLASHES: u8 = 1;
const DECODED_TWICE: u8 = 2;
/// A segment ends at `;`, as for servlets, or at a NUL.
const PARAMETERS: u8 = 4;
/// `..` takes back an empty segment, and not the one before that.
const EMPTY_SEGMENTS: u8 = 8;
/// `..` is a name like another. No allowing rule is held against this one.
const DOTS_KEPT: u8 = 16;

impl Reading {
    fn has(self, bit: u8) -> bool {
        self.0 & bit != 0
    }

    fn segments(self, path: &str) -> Vec<Vec<u8>> {
        let mut segments: Vec<Vec<u8>> = Vec::new();
        for written in path.split('/') {
            let mut decoded: Vec<u8> = percent_decode(written.as_bytes()).collect();
            if self.has(DECODED_TWICE) {
                decoded = percent_decode(&decoded).collect();
            }
            for segment in decoded.split(|byte| self.has(SLASHES) && b"/\\".contains(byte)) {
                match segment.split(|byte| self.has(PARAMETERS) && b";\0".contains(byte)).next().unwrap_or_default() {
                    b"" if !self.has(EMPTY_SEGMENTS) => {}
                    b"." => {}
                    b".." if !self.has(DOTS_KEPT) => drop(segments.pop()),
                    segment => segments.push(segment.into()),
                }
            }
        }
        segments.retain(|segment| !segment.is_empty());
        segments
    }
}

impl PathPattern {
    pub fn any() -> Self {
        Self("/**".into())
    }

    /// The readings below `end` that can differ for `path`.
    fn readings(&self, path: &str, end: u8) -> impl Iterator<Item = Reading> {
        let is_plain = |text: &str| !text.contains(['%', ';', '\\']) && !text.contains("..");
        (0..if is_plain(path) && is_plain(&self.0) { 1 } else { end }).map(Reading)
    }

    fn matches(&self, path: &str, reading: Reading, fold: fn(&[u8]) -> Vec<u8>) -> bool {
        let read = |path| reading.segments(path).iter().map(|segment| fold(segment)).collect::<Vec<_>>();
        sequence(&read(&self.0), &read(path), |segment| segment == b"**", |pattern, segment| glob(pattern, segment))
    }

    pub fn allows(&self, path: &str) -> bool {
        self.readings(path, DOTS_KEPT).all(|reading| self.matches(path, reading, <[u8]>::to_vec))
    }

    /// Letter case is ignored, since the server may ignore it.
    pub fn denies(&self, path: &str) -> bool {
        self.readings(path, 2 * DOTS_KEPT).any(|reading| self.matches(path, reading, <[u8]>::to_ascii_lowercase))
    }

    /// Whether it surely allows all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.readings(&other.0, DOTS_KEPT).all(|reading| {
            let fits = |outer: &Vec<u8>, inner: &Vec<u8>| inner != b"**" && glob(outer, inner);
            sequence(&reading.segments(&self.0), &reading.segments(&other.0), |segment| segment == b"**", fits)
        })
    }
}

impl FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match () {
            () if !text.starts_with('/') => Err("needs a path that starts with /".into()),
            () if text.split('/').any(|segment| segment.contains("**") && segment != "**") => {
                Err("has a ** that is not a whole segment, as in /repos/**".into())
            }
            () if text.contains(['{', '}']) => Err("has braces; write * for a segment, or one rule for each".into()),
            () if text.contains(|c: char| c.is_whitespace() || c == '#' || c == '?')
                || text.to_lowercase().contains("%2a") =>
            {
                Err("has a space, a #, a ? or an encoded * in its path".into())
            }
            () => Ok(Self(text.into())),
        }
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
