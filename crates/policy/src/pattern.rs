//! Patterns for paths in the project.

use std::fmt;

use gix_glob::wildmatch::Mode;
use sandtree_files::{ByteString, RelPath};
use serde::{Deserialize, Serialize};

/// From the top of the project. `*` and `?` stay within a name, and `**` stands for any number of folders.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pattern(ByteString);

impl Pattern {
    /// Brackets alone make no pattern, since web frameworks put them in file names.
    pub fn is_meant(text: &[u8]) -> bool {
        text.iter().any(|byte| matches!(byte, b'*' | b'?'))
    }

    /// `text` as it was written in `folder`. As in `.gitignore`, one with no slash in it matches at any depth.
    pub fn new(folder: &RelPath, text: &[u8]) -> Option<Self> {
        let escape = |bytes: &[u8]| {
            let escaped =
                bytes.iter().flat_map(|&byte| b"*?[\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
            escaped.collect::<Vec<u8>>()
        };
        let text = text.strip_suffix(b"/").unwrap_or(text);
        let any_depth: &[u8] = if text.contains(&b'/') { b"" } else { b"**/" };
        let rest = RelPath::new(text.strip_prefix(b"./").unwrap_or(text)).filter(|rest| !rest.is_root())?;
        let rest = if Self::is_meant(text) { rest.as_bytes().to_vec() } else { escape(rest.as_bytes()) };
        let slash: &[u8] = if folder.is_root() { b"" } else { b"/" };
        Some(Self(ByteString([&escape(folder.as_bytes()), slash, any_depth, &rest].concat())))
    }

    /// Letter case is ignored, since the project's file system may ignore it.
    pub fn matches(&self, path: &RelPath) -> bool {
        self.matches_as(path, Mode::IGNORE_CASE)
    }

    fn matches_as(&self, path: &RelPath, mode: Mode) -> bool {
        gix_glob::wildmatch((*self.0).into(), path.as_bytes().into(), Mode::NO_MATCH_SLASH_LITERAL | mode)
    }

    /// As [`Self::covers`], but letter case counts, since a pattern that allows must not be wider than it looks.
    pub fn allows(&self, path: &RelPath) -> bool {
        path.ancestors().chain([path.clone()]).any(|step| self.matches_as(&step, Mode::empty()))
    }

    /// Whether it matches `path` or a folder above it.
    pub fn covers(&self, path: &RelPath) -> bool {
        self.matches(path) || path.ancestors().any(|folder| self.matches(&folder))
    }

    /// Whether a link at `path` could lead a path that it names elsewhere.
    pub fn goes_through(&self, path: &RelPath) -> bool {
        self.folders().filter(|start| start.name() != "**").any(|start| Self(start.as_bytes().into()).matches(path))
    }

    /// The pattern up to each of its slashes.
    pub fn folders(&self) -> impl Iterator<Item = RelPath> {
        RelPath::new(&*self.0).into_iter().flat_map(|whole| whole.ancestors().collect::<Vec<_>>())
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&sandtree_files::escape::text(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_read_as_in_gitignore() {
        let path = |text: &str| RelPath::new(text).unwrap();
        let pattern = |folder, text: &str| Pattern::new(&path(folder), text.as_bytes()).unwrap();
        assert!(
            pattern("", "*.pem").covers(&path("a/b/KEY.PEM")) && pattern("", "deploy/").covers(&path("x/deploy/a"))
        );
        assert!(pattern("", "a/*.sh").covers(&path("a/x.sh")) && !pattern("", "a/*.sh").covers(&path("a/b/x.sh")));
        assert!(
            pattern("[id]", ".env*").covers(&path("[id]/x/.env")) && !pattern("[id]", ".env*").covers(&path("i/.env"))
        );
        assert!(pattern("", "a/[id]").covers(&path("a/[id]")) && !pattern("", "./top").covers(&path("a/top")));
        assert!(pattern("", "a/b/run").goes_through(&path("a/b")) && !pattern("", "run").goes_through(&path("a")));
        assert_eq!(Pattern::new(&path(""), b"../*"), None);
    }
}
