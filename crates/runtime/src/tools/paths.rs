//! Paths as a model reads and writes them. Each that is shown can be sent back, whatever bytes it has.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use sandtree_files::escape;

use crate::Sandbox;

const HOME: [&str; 3] = ["~", "$HOME", "${HOME}"];
const ARTIFACTS: [&str; 2] = ["$SANDTREE_ARTIFACTS", "${SANDTREE_ARTIFACTS}"];

/// The reverse of [`escape::name`], where `text` is one of its quoted forms.
fn unquote(text: &str) -> Option<Vec<u8>> {
    let mut rest = text.strip_prefix('"')?.strip_suffix('"').filter(|inner| inner.contains('\\'))?.as_bytes();
    let mut bytes = Vec::new();
    loop {
        let (byte, length) = match rest {
            [] => return Some(bytes),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', own @ (b'"' | b'\\'), ..] => (*own, 2),
            [b'\\', digits @ ..] => (u8::from_str_radix(str::from_utf8(digits.get(..3)?).ok()?, 8).ok()?, 4),
            [own, ..] => (*own, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

pub(super) fn shown(path: &Path) -> String {
    let is_special = ARTIFACTS.iter().chain(&HOME).any(|name| path.starts_with(name));
    let start = if path.as_os_str().is_empty() {
        "."
    } else if is_special {
        "./"
    } else {
        ""
    };
    escape::name(&[start.as_bytes(), path.as_os_str().as_bytes()].concat()).into()
}

impl Sandbox<'_> {
    /// The absolute path inside. Nothing is looked up on the host.
    pub(super) fn path_of(&self, text: &str) -> PathBuf {
        let path = unquote(text).map_or_else(|| text.into(), |bytes| PathBuf::from(OsString::from_vec(bytes)));
        let special = ARTIFACTS.iter().map(|name| (name, self.record.artifact_folder()));
        let mut special = special.chain(HOME.iter().map(|name| (name, self.record.view.home.to_path_buf())));
        special
            .find_map(|(name, folder)| Some(folder.join(path.strip_prefix(name).ok()?)))
            .unwrap_or_else(|| self.project.root.join(path))
    }

    /// From the project's root, where it is below that.
    pub(super) fn show(&self, path: &Path) -> String {
        shown(path.strip_prefix(&self.project.root).unwrap_or(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_of_a_name_comes_back() {
        for byte in 1..=255 {
            let name = [b'"', byte, b'7', b'"'];
            assert_eq!(unquote(&escape::name(&name)).unwrap(), name);
        }
        assert_eq!([r#""plain""#, r#""a\""#, r#""\9""#, "\""].map(unquote), [None, None, None, None]);
    }
}
