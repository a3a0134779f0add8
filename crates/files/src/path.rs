//! Paths whose type says where they can lead.

use std::ffi::OsStr;
use std::fmt;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::ByteString;

/// A path below some folder: no leading slash, and no empty, `.` or `..` component. The empty path is that folder.
///
/// Paths sort bytewise, so a folder comes before all that it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "ByteString")]
pub struct RelPath(ByteString);

impl RelPath {
    pub const fn root() -> Self {
        Self(ByteString(Vec::new()))
    }

    pub fn new(bytes: impl AsRef<[u8]>) -> Option<Self> {
        let bytes = bytes.as_ref();
        let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        (bytes.is_empty() || bytes.split_str("/").all(is_name)).then(|| Self(bytes.into()))
    }

    /// Where `path` lies below `folder`, going by their names alone.
    pub fn below(folder: &Path, path: &Path) -> Option<Self> {
        Self::new(path.strip_prefix(folder).ok()?.as_os_str().as_bytes())
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        self.0.as_path()
    }

    /// This path as it lies below `folder`.
    pub fn under(&self, folder: &Path) -> PathBuf {
        if self.is_root() { folder.to_owned() } else { folder.join(self.as_path()) }
    }

    /// Adds a name from a folder listing, a literal, or another `RelPath`'s bytes.
    pub fn join(&self, name: impl AsRef<[u8]>) -> Self {
        let name = name.as_ref();
        debug_assert!(Self::new(name).is_some());
        let separator: &[u8] = if self.is_root() || name.is_empty() { b"" } else { b"/" };
        Self(ByteString([self.as_bytes(), separator, name].concat()))
    }

    /// The folder that holds this path. The root is its own.
    pub fn parent(&self) -> Self {
        Self(self.0[..self.0.rfind_byte(b'/').unwrap_or(0)].into())
    }

    /// The last component; `.` for the root, so that it can be given to any `*at` call on the parent.
    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(self.components().next_back().unwrap_or(b"."))
    }

    pub fn components(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
    }

    /// The folders above this path, outermost first, without the root.
    pub fn ancestors(&self) -> impl DoubleEndedIterator<Item = Self> {
        (0..self.0.len()).filter(|&end| self.0[end] == b'/').map(|end| Self(self.0[..end].into()))
    }

    /// Whether this is `folder` or lies below it.
    pub fn is_within(&self, folder: &Self) -> bool {
        folder.is_root() || self.0.strip_prefix(folder.as_bytes()).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
    }
}

impl TryFrom<ByteString> for RelPath {
    type Error = String;

    fn try_from(bytes: ByteString) -> Result<Self, String> {
        Self::new(&*bytes).ok_or_else(|| format!("{bytes} is not a plain relative path"))
    }
}

impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_root() { f.pad(".") } else { self.0.fmt(f) }
    }
}

/// An absolute path that can be stored and sent whatever bytes it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostPath(ByteString);

impl Deref for HostPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        self.0.as_path()
    }
}

impl AsRef<Path> for HostPath {
    fn as_ref(&self) -> &Path {
        self
    }
}

impl From<&Path> for HostPath {
    fn from(path: &Path) -> Self {
        Self(path.into())
    }
}

impl From<PathBuf> for HostPath {
    fn from(path: PathBuf) -> Self {
        Self(path.into_os_string().into())
    }
}

impl fmt::Display for HostPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_that_could_climb_are_refused_also_from_json() {
        for bad in ["/a", "a/", "a//b", "..", "a/../b", "./a", "a\0"] {
            assert_eq!(RelPath::new(bad), None, "{bad:?}");
            assert!(serde_json::from_value::<RelPath>(bad.into()).is_err(), "{bad:?}");
        }
        assert!(RelPath::new("a/..b/...").is_some());
    }

    #[test]
    fn containment_goes_by_whole_components() {
        let path = |text| RelPath::new(text).unwrap();
        assert!(path("a/b").is_within(&path("a")) && path("a").is_within(&path("a")));
        assert!(!path("ab").is_within(&path("a")));
        assert_eq!(path("a/b/c").ancestors().collect::<Vec<_>>(), [path("a"), path("a/b")]);
        assert!(path("a").parent().is_root());
    }
}
