//! Object names, SHA-1 or SHA-256.

use std::fmt;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Oid(pub(crate) gix_hash::ObjectId);

/// The hash by which a repository names its objects.
#[derive(Clone, Copy, Debug)]
pub struct ObjectFormat(gix_hash::Kind);

impl ObjectFormat {
    /// What git uses outside a repository.
    pub const SHA1: Self = Self(gix_hash::Kind::Sha1);

    pub fn of(config: &crate::Config) -> Self {
        Self(config.object_format())
    }

    /// The name of a blob as patches carry it, all zeros where there is none.
    pub fn name_in_patch(self, bytes: Option<&[u8]>) -> io::Result<String> {
        let name = bytes.map(|bytes| Oid::of_blob(self.0, bytes.len() as u64, bytes)).transpose()?;
        Ok(name.map_or(self.0.null(), |name| name.0).to_string())
    }
}

impl Oid {
    /// A full name in hexadecimal. The all-zero name, by which git says "none", is `None` too.
    pub fn parse(hex: &[u8]) -> Option<Self> {
        gix_hash::ObjectId::from_hex(hex).ok().filter(|id| !id.is_null()).map(Self)
    }

    /// Whether this is the name of the blob that `contents` gives.
    pub fn names_blob(self, size: u64, contents: impl Read) -> io::Result<bool> {
        Ok(Self::of_blob(self.0.kind(), size, contents)? == self)
    }

    pub(crate) fn of_blob(kind: gix_hash::Kind, size: u64, contents: impl Read) -> io::Result<Self> {
        let mut hasher = gix_hash::io::Write::new(io::sink(), kind);
        io::copy(&mut format!("blob {size}\0").as_bytes().chain(contents), &mut hasher)?;
        hasher.hash.try_finalize().map(Self).map_err(io::Error::other)
    }

    /// The all-zero name of the same length.
    pub fn none(self) -> String {
        self.0.kind().null().to_string()
    }

    pub fn short(self) -> String {
        self.0.to_hex_with_len(10).to_string()
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<Oid> for String {
    fn from(oid: Oid) -> Self {
        oid.to_string()
    }
}

impl TryFrom<String> for Oid {
    type Error = &'static str;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        Self::parse(hex.as_bytes()).ok_or("not an object name")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_empty_blob_has_the_name_that_git_gives_it() {
        let oid = Oid::parse(b"e69de29bb2d1d6434b8b29ae775ad8c2e48c5391").unwrap();
        assert_eq!(ObjectFormat::SHA1.name_in_patch(Some(b"")).unwrap(), oid.to_string());
        assert!(!oid.names_blob(1, &b"x"[..]).unwrap());
    }
}
