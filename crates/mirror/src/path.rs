//! Paths beneath a folder. None can be made that is absolute, holds `.`, `..` or NUL, or is too long or deep.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub const MAX_LENGTH: usize = 4096;
/// A walk holds a descriptor for each level.
pub const MAX_DEPTH: usize = 256;
const MAX_NAME: usize = 255;

/// The default is the folder itself. A folder sorts before all that is in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Vec<u8>")]
pub struct Subpath(Vec<u8>);

impl TryFrom<Vec<u8>> for Subpath {
    type Error = &'static str;

    fn try_from(bytes: Vec<u8>) -> Result<Self, Self::Error> {
        let path = Self(bytes);
        let plain = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && name.len() <= MAX_NAME && !name.contains(&0);
        let valid = path.0.len() <= MAX_LENGTH && path.names().count() <= MAX_DEPTH && path.names().all(plain);
        if valid { Ok(path) } else { Err("it is not a plain relative path") }
    }
}

impl Subpath {
    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'/').skip(usize::from(self.is_root()))
    }

    pub fn join(&self, name: &[u8]) -> Option<Self> {
        let separator: &[u8] = if self.is_root() { b"" } else { b"/" };
        [&self.0, separator, name].concat().try_into().ok()
    }

    /// Its folder and its name there, which the root does not have.
    pub fn split(&self) -> Option<(Self, &[u8])> {
        match self.0.iter().rposition(|&byte| byte == b'/') {
            Some(slash) => Some((Self(self.0[..slash].to_vec()), &self.0[slash + 1..])),
            None => (!self.is_root()).then(|| (Self::default(), &self.0[..])),
        }
    }

    /// The bounds of all paths beneath this one, which is not the root. They are not paths themselves.
    pub fn beneath(&self) -> Range<Self> {
        let followed_by = |byte| Self([&self.0[..], &[byte]].concat());
        followed_by(b'/')..followed_by(b'/' + 1)
    }
}

impl fmt::Display for Subpath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_root() { f.write_str(".") } else { f.write_str(&String::from_utf8_lossy(&self.0)) }
    }
}
