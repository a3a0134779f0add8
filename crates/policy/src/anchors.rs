//! Turns the paths and patterns in rules, as they were written, into absolute ones. No link is followed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandtree_files::{HostPath, RelPath};

use crate::spelling::switch;
use crate::{Pattern, Rule};

/// Where the paths in rules start.
#[derive(Clone, Copy)]
pub struct Anchors<'a> {
    /// For `~`.
    pub home: &'a Path,
    pub project: &'a Path,
    /// For a relative path: the project in a file, and the working folder in a flag.
    pub base: &'a Path,
}

impl Anchors<'_> {
    /// What no shell has expanded is expanded here or refused: taken as it stands, it would hide nothing.
    pub(crate) fn expand(&self, text: &[u8]) -> Result<PathBuf, String> {
        let path = Path::new(OsStr::from_bytes(text));
        match ["~", "$HOME", "${HOME}"].iter().find_map(|start| path.strip_prefix(start).ok()) {
            _ if text.is_empty() || text.contains(&0) => Err("is not a path".into()),
            Some(rest) => Ok(self.home.join(rest)),
            None if matches!(text[0], b'~' | b'$') => {
                Err("starts with something other than ~ or $HOME; write it out, or put ./ before it".into())
            }
            None => Ok(self.base.join(path)),
        }
    }

    pub(crate) fn path(&self, text: &[u8]) -> Result<HostPath, String> {
        if Pattern::is_meant(text) {
            return Err("is a pattern, which only `hide` and `protect` take; name the folder".into());
        }
        Ok(self.expand(text)?.components().collect::<PathBuf>().into())
    }

    pub(crate) fn folder_or_none(&self, text: &[u8]) -> Result<Option<HostPath>, String> {
        match switch(text) {
            Ok(false) => Ok(None),
            Ok(true) => Err("names no folder; for one of that name, put ./ before it".into()),
            Err(_) => self.path(text).map(Some),
        }
    }

    pub(crate) fn hidden(&self, text: &[u8]) -> Result<Rule, String> {
        if Pattern::is_meant(text) {
            self.pattern(text).map(Rule::HideMatching)
        } else {
            self.path(text).map(Rule::Hide)
        }
    }

    pub(crate) fn pattern(&self, text: &[u8]) -> Result<Pattern, String> {
        if text.contains(&b'{') && text.contains(&b',') {
            return Err("has alternatives in braces; write one pattern for each".into());
        }
        let pattern = match self.expand(text)?.strip_prefix(self.project) {
            Ok(rest) if matches!(text[0], b'/' | b'~' | b'$') => {
                Pattern::new(&RelPath::root(), &[b"./", rest.as_os_str().as_bytes()].concat())
            }
            Ok(_) => RelPath::below(self.project, self.base).and_then(|folder| Pattern::new(&folder, text)),
            Err(_) => None,
        };
        pattern.ok_or("is not below the project, or has `..` in it".into())
    }
}
