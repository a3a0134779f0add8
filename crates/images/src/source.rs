//! Where an image comes from. Parsing reads no file, and what a [`Source`] displays parses to the same source from
//! any working folder.

use std::fmt;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Error, Result};

use crate::engine::Engine;
use crate::reference::Reference;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source(pub(crate) Place);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Registry(Reference),
    Engine(Engine, String),
    Disk(Form, PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    OciArchive,
    DockerArchive,
    Layout,
    Folder,
    Detected,
}

impl Form {
    fn prefix(self) -> &'static str {
        match self {
            Self::OciArchive => "oci-archive:",
            Self::DockerArchive => "docker-archive:",
            Self::Layout => "oci:",
            Self::Folder => "dir:",
            Self::Detected => "",
        }
    }
}

impl Source {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = |why: &str| {
            let hint = "write a name such as debian:12, a path that starts with / or ./, or docker-daemon:NAME, \
                        podman:NAME, oci-archive:PATH, docker-archive:PATH, oci:PATH or dir:PATH";
            Error::new("image_source", format!("{text:?} does not name an image: {why}"), hint)
        };
        let on_disk = |form, path: &str| {
            if path.is_empty() {
                return Err(invalid("the path is missing"));
            }
            let path = std::path::absolute(path).doing(|| format!("find {path}"))?;
            Ok(Self(Place::Disk(form, path.components().collect())))
        };
        if ["/", "./", "../"].iter().any(|start| text.starts_with(start)) {
            return on_disk(Form::Detected, text);
        }
        for form in [Form::OciArchive, Form::DockerArchive, Form::Layout, Form::Folder] {
            if let Some(path) = text.strip_prefix(form.prefix()) {
                return on_disk(form, path);
            }
        }
        for engine in Engine::all() {
            match text.strip_prefix(engine.prefix) {
                // Anything else could pass for an option of the engine's program.
                Some(name) if name.starts_with(|c: char| c.is_ascii_alphanumeric()) => {
                    return Ok(Self(Place::Engine(engine, name.into())));
                }
                Some(_) => return Err(invalid("a name starts with a letter or a digit")),
                None => {}
            }
        }
        let reference = Reference::parse(text.strip_prefix("docker://").unwrap_or(text));
        reference.map(|reference| Self(Place::Registry(reference))).map_err(|why| invalid(&why))
    }

    /// The absolute path of a source on disk.
    pub fn path(&self) -> Option<&Path> {
        match &self.0 {
            Place::Disk(_, path) => Some(path),
            Place::Registry(_) | Place::Engine(..) => None,
        }
    }

    /// Has an engine's image taken through this program, with its first arguments.
    pub fn through(mut self, words: Vec<String>) -> Self {
        if let Place::Engine(engine, _) = &mut self.0 {
            engine.words = words;
        }
        self
    }

    pub fn is_registry(&self) -> bool {
        matches!(self.0, Place::Registry(_))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Registry(reference) => {
                // A host with a port can look like a prefix, as `podman:5000` does.
                let is_clear = Self::parse(&reference.to_string()).is_ok_and(|read| read.is_registry());
                write!(f, "{}{reference}", if is_clear { "" } else { "docker://" })
            }
            Place::Engine(engine, name) => write!(f, "{}{name}", engine.prefix),
            Place::Disk(form, path) => write!(f, "{}{}", form.prefix(), path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_source_has_one_spelling() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (given, shown) in [
            ("debian", "docker.io/library/debian:latest"),
            ("docker://index.docker.io/debian:12", "docker.io/library/debian:12"),
            ("a/b:1", "docker.io/a/b:1"),
            ("127.0.0.1:5000/x", "127.0.0.1:5000/x:latest"),
            (&format!("ghcr.io/a/b:1@{digest}"), &format!("ghcr.io/a/b@{digest}")),
            ("podman:a:1", "podman:a:1"),
            ("docker://podman:5000/a", "docker://podman:5000/a:latest"),
            ("OCI:5000/a", "docker://oci:5000/a:latest"),
            ("dir:/a/./b/", "dir:/a/b"),
        ] {
            let source = Source::parse(given).unwrap();
            assert_eq!(source.to_string(), shown);
            assert_eq!(Source::parse(shown).unwrap(), source);
        }
        assert_eq!(Source::parse("./a").unwrap().path().unwrap(), std::env::current_dir().unwrap().join("a"));
    }

    #[test]
    fn the_longest_name_that_is_taken_reads_back() {
        let longest = Source::parse(&"a".repeat(255 - "library/".len())).unwrap();
        assert_eq!(Source::parse(&longest.to_string()).unwrap(), longest);
        assert_eq!(Source::parse(&"a".repeat(256 - "library/".len())).unwrap_err().code, "image_source");
    }

    #[test]
    fn malformed_names_are_refused() {
        for text in ["", "Debian", "a:", "a b", "a/../b", "a@sha256:1", "a.b:x/c", "oci:", "podman:-o", "http://a/b"] {
            assert_eq!(Source::parse(text).unwrap_err().code, "image_source", "{text}");
        }
    }
}
