//! Paths of requests. Servers differ in how they read one, so a rule is held against each reading: it allows a path only
//! if it matches all, and denies it if it matches any.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode;

use super::{glob, sequence};

/// `*` stays within a segment, and `**` stands for any number of them. A final slash makes no difference.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathPattern(String);

/// One way to read a path, as a set of these bits. A server may have any of them without the others.
#[derive(Clone, Copy)]
struct Reading(u16);

/// These three divide segments too.
const BACKSLASH: u16 = 1;
const ENCODED_SLASH: u16 = 2;
const ENCODED_BACKSLASH: u16 = 4;
const DECODED_TWICE: u16 = 8;
/// A segment ends at `;`, as for servlets: before it is decoded, or after.
const PARAMETERS: u16 = 16;
const DECODED_PARAMETERS: u16 = 32;
/// The path ends there.
const NUL: u16 = 64;
/// `..` takes back an empty segment, and not the one before that.
const EMPTY_SEGMENTS: u16 = 128;
/// `..` is a name like another. No allowing rule is held against this one.
const DOTS_KEPT: u16 = 256;

/// Each bit doubles the work. A path for which more of them matter is taken to be any path at all.
const MOST_BITS: u32 = 6;

/// What a reading has made of one byte. `None` divides two segments.
type Read = Option<u8>;

impl Reading {
    fn has(self, bit: u16) -> bool {
        self.0 & bit != 0
    }

    /// The bits that can make a difference to `path`.
    fn bits(path: &str) -> u16 {
        let once: Vec<u8> = percent_decode(path.as_bytes()).collect();
        let twice: Vec<u8> = percent_decode(&once).collect();
        let count = |text: &[u8], wanted: u8| text.iter().filter(|byte| **byte == wanted).count();
        let is_encoded = |byte| count(&twice, byte) > count(path.as_bytes(), byte);
        let bits = [
            (BACKSLASH, path.contains('\\')),
            (ENCODED_SLASH, is_encoded(b'/')),
            (ENCODED_BACKSLASH, is_encoded(b'\\')),
            (DECODED_TWICE, once != twice),
            (PARAMETERS, path.contains(';')),
            (DECODED_PARAMETERS, twice.contains(&b';')),
            (NUL, twice.contains(&0)),
            (EMPTY_SEGMENTS | DOTS_KEPT, twice.windows(2).any(|pair| pair == b"..")),
        ];
        bits.iter().filter(|(_, matters)| *matters).map(|(bit, _)| bit).sum()
    }

    fn decoded(self, path: &str) -> Vec<Read> {
        let divides =
            |byte| (self.has(ENCODED_SLASH) && byte == b'/') || (self.has(ENCODED_BACKSLASH) && byte == b'\\');
        let mut read = Vec::new();
        for segment in path.split(|c| c == '/' || (self.has(BACKSLASH) && c == '\\')) {
            let name = segment.split(|c| self.has(PARAMETERS) && c == ';').next().unwrap_or_default();
            // A backslash that is still here is part of the name, whatever becomes of an encoded one.
            for (at, piece) in name.split('\\').enumerate() {
                let mut bytes: Vec<u8> = percent_decode(piece.as_bytes()).collect();
                if self.has(DECODED_TWICE) {
                    bytes = percent_decode(&bytes).collect();
                }
                read.extend((at > 0).then_some(Some(b'\\')));
                read.extend(bytes.into_iter().map(|byte| (!divides(byte)).then_some(byte)));
            }
            read.push(None);
        }
        read.into_iter().take_while(|byte| !(self.has(NUL) && *byte == Some(0))).collect()
    }

    fn segments(self, path: &str) -> Vec<Vec<u8>> {
        let mut segments: Vec<Vec<u8>> = Vec::new();
        for segment in self.decoded(path).split(Option::is_none) {
            let name = segment.iter().flatten().take_while(|byte| !(self.has(DECODED_PARAMETERS) && **byte == b';'));
            let name = Vec::from_iter(name.copied());
            match &name[..] {
                b"" if !self.has(EMPTY_SEGMENTS) => {}
                b"." => {}
                b".." if !self.has(DOTS_KEPT) => drop(segments.pop()),
                _ => segments.push(name),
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

    /// The readings without `unwanted` that can differ for `path`. `None` where they are too many.
    fn readings(&self, path: &str, unwanted: u16) -> Option<impl Iterator<Item = Reading>> {
        let bits = Reading::bits(path) | Reading::bits(&self.0);
        let all = (0..=bits).filter(move |reading| reading & (!bits | unwanted) == 0).map(Reading);
        (bits.count_ones() <= MOST_BITS).then_some(all)
    }

    fn matches(&self, path: &str, reading: Reading, fold: fn(&[u8]) -> Vec<u8>) -> bool {
        let read = |path| reading.segments(path).iter().map(|segment| fold(segment)).collect::<Vec<_>>();
        sequence(&read(&self.0), &read(path), |segment| segment == b"**", |pattern, segment| glob(pattern, segment))
    }

    pub fn allows(&self, path: &str) -> bool {
        let matches = |reading| self.matches(path, reading, <[u8]>::to_vec);
        *self == Self::any() || self.readings(path, DOTS_KEPT).is_some_and(|mut all| all.all(matches))
    }

    /// Letter case is ignored, since the server may ignore it.
    pub fn denies(&self, path: &str) -> bool {
        self.readings(path, 0)
            .is_none_or(|mut all| all.any(|reading| self.matches(path, reading, <[u8]>::to_ascii_lowercase)))
    }

    /// Whether it surely allows all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let covers = |reading: Reading| {
            let fits = |outer: &Vec<u8>, inner: &Vec<u8>| inner != b"**" && glob(outer, inner);
            sequence(&reading.segments(&self.0), &reading.segments(&other.0), |segment| segment == b"**", fits)
        };
        *self == Self::any() || self.readings(&other.0, DOTS_KEPT).is_some_and(|mut all| all.all(covers))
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
