//! Patterns for paths in the project.

use std::fmt;

use gix_glob::wildmatch::Mode;
use sandtree_files::{ByteString, RelPath};
use serde::{Deserialize, Serialize};

use crate::network::sequence;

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
        // With letter case ignored, `[!a]` leaves out `A` too.
        self.matches_as(path, Mode::IGNORE_CASE) || (self.0.contains(&b'[') && self.matches_as(path, Mode::empty()))
    }

    /// Name by name, since `wildmatch` takes exponential time over several `**`.
    fn matches_as(&self, path: &RelPath, mode: Mode) -> bool {
        let is_any_depth = |part: &&[u8]| part.len() > 1 && part.iter().all(|&byte| byte == b'*');
        let [mut parts, names] =
            [&self.0, path.as_bytes()].map(|text| Vec::from_iter(text.split(|&byte| byte == b'/')));
        // At the end, it stands for what is in a folder, and not for the folder.
        if parts.last().is_some_and(is_any_depth) {
            parts.push(b"*");
        }
        sequence(&parts, &names, is_any_depth, |&part, &name| gix_glob::wildmatch(part.into(), name.into(), mode))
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

    fn matches(pattern: &str, path: &str) -> bool {
        Pattern(pattern.into()).matches(&RelPath::new(path).unwrap())
    }

    /// Every path of up to three of `names`.
    fn paths(names: &[&str]) -> Vec<String> {
        let longer = |paths: &Vec<String>| {
            Some(paths.iter().flat_map(|path| names.iter().map(move |name| format!("{path}/{name}"))).collect())
        };
        std::iter::successors(Some(names.iter().map(ToString::to_string).collect()), longer).take(3).flatten().collect()
    }

    #[test]
    fn it_matches_what_git_would() {
        for pattern in paths(&["a", "*", "**", "***", "a**", "?b", "[ab]", r"\*"]) {
            for path in paths(&["a", "Ab", "*"]).into_iter().chain([String::new()]) {
                let mode = Mode::NO_MATCH_SLASH_LITERAL | Mode::IGNORE_CASE;
                let wanted = gix_glob::wildmatch((*pattern).into(), (*path).into(), mode);
                assert_eq!(matches(&pattern, &path), wanted, "{pattern} {path}");
            }
        }
    }

    #[test]
    fn many_double_stars_take_no_time() {
        let (pattern, folders) = ("**/".repeat(40) + "b", "a/".repeat(40));
        assert!(!matches(&pattern, &format!("{folders}a")));
        assert!(matches(&pattern, &format!("{folders}b")));
    }

    #[test]
    fn ignoring_letter_case_never_narrows_it() {
        assert!(matches("[!a]*.pem", "A.pem") && !matches("[!a]*.pem", "a.pem"));
    }
}
