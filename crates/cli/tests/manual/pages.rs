//! The pages of the manual.

use std::fs;
use std::path::{Path, PathBuf};

use sandtree_testkit::source;

pub struct Page {
    /// From the top of the source.
    pub name: String,
    pub text: String,
}

/// The files below `folder` with one of these extensions.
pub fn files_in(folder: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let is_wanted = |file: &PathBuf| extensions.iter().any(|it| file.extension() == Some(it.as_ref()));
    all.flat_map(|path| if path.is_dir() { files_in(&path, extensions) } else { vec![path] })
        .filter(is_wanted)
        .collect()
}

pub fn all() -> Vec<Page> {
    let top = source();
    let files = files_in(&top.join("docs"), &["md"]).into_iter().chain([top.join("README.md")]);
    files.map(|file| page(file.strip_prefix(&top).unwrap().to_str().unwrap())).collect()
}

pub fn page(name: &str) -> Page {
    Page { name: name.into(), text: fs::read_to_string(source().join(name)).unwrap() }
}

impl Page {
    pub fn blocks(&self, language: &str) -> Vec<&str> {
        let blocks = self.text.split("```").skip(1).step_by(2);
        blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
    }

    /// All but the blocks.
    pub fn prose(&self) -> String {
        self.text.split("```").step_by(2).collect()
    }
}
