//! Visits the files below a folder on all cores, and keeps a window of the results in the order of their paths.
//!
//! As ripgrep does, it follows no link and goes by git's ignore rules. Names that start with a dot count, but `.git`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use globset::{GlobBuilder, GlobMatcher};
use ignore::types::TypesBuilder;
use ignore::{DirEntry, WalkBuilder, WalkState};
use sandtree_error::{Error, Result};
use sandtree_protocol::files::{Found, Walk, Window};

/// What one file gives: its first results, and how many it has in all.
pub type Yield<T> = std::io::Result<(Vec<T>, u64)>;

pub fn invalid(why: impl std::fmt::Display, hint: &str) -> Error {
    Error::new("pattern_invalid", why.to_string(), hint)
}

struct Glob {
    matcher: GlobMatcher,
    is_of_names: bool,
    is_negated: bool,
}

impl Glob {
    fn new(pattern: &str) -> Result<Self> {
        let plain = pattern.strip_prefix('!').unwrap_or(pattern);
        let is_negated = plain != pattern;
        let plain = if is_negated { plain.trim_end_matches('/') } else { plain };
        let whole = format!("{}{}", plain.trim_start_matches("./"), if plain.ends_with('/') { "**" } else { "" });
        let glob = GlobBuilder::new(&whole).literal_separator(true).empty_alternates(true).build();
        let matcher = glob.map_err(|why| invalid(why, "write one such as **/*.rs or src/*.{js,ts}"))?.compile_matcher();
        Ok(Self { matcher, is_of_names: !plain.contains('/'), is_negated })
    }

    fn takes(&self, entry: &DirEntry, top: &Path) -> bool {
        let below = entry.path().strip_prefix(top).unwrap_or(entry.path());
        let fits = |path: &Path| {
            self.matcher.is_match(path.file_name().filter(|_| self.is_of_names).unwrap_or(path.as_os_str()))
        };
        // To leave out a folder is to leave out its files.
        if self.is_negated { !below.ancestors().any(|path| path.parent().is_some() && fits(path)) } else { fits(below) }
    }
}

/// The results of the first files, which is all that a window can need.
struct First<T> {
    files: BTreeMap<PathBuf, Vec<T>>,
    held: usize,
    total: u64,
}

impl<T> First<T> {
    fn add(&mut self, path: &Path, (items, count): (Vec<T>, u64), needed: usize) {
        (self.total, self.held) = (self.total + count, self.held + items.len());
        self.files.insert(path.into(), items);
        while let Some(last) = self.files.last_entry().filter(|last| self.held - last.get().len() >= needed) {
            self.held -= last.remove().len();
        }
    }
}

fn walker(top: &Path, walk: &Walk) -> Result<ignore::WalkParallel> {
    let mut builder = WalkBuilder::new(top);
    builder.standard_filters(!walk.includes_ignored).hidden(false).require_git(false);
    builder.filter_entry(|entry| entry.file_name() != ".git" && entry.path().as_os_str() != "/proc");
    if let Some(name) = &walk.file_type {
        let types = TypesBuilder::new().add_defaults().select(name).build();
        builder.types(types.map_err(|why| invalid(why, "name one such as rust, py or js, or give a glob"))?);
    }
    Ok(builder.build_parallel())
}

/// `visitor` is called once for each thread. What it gives is called with each file, and its path as the caller has it.
pub fn gather<T: Send, V: FnMut(&DirEntry, &dyn Fn() -> PathBuf) -> Yield<T> + Send>(
    path: &Path,
    walk: &Walk,
    window: Window,
    visitor: impl Fn() -> V,
) -> Result<Found<T>> {
    let (top, glob) = (&super::list::real(path, "search")?, &walk.glob.as_deref().map(Glob::new).transpose()?);
    let (first, unreadable) = (Mutex::new(First { files: BTreeMap::new(), held: 0, total: 0 }), AtomicU64::new(0));
    walker(top, walk)?.run(|| {
        let (mut visit, first, unreadable) = (visitor(), &first, &unreadable);
        Box::new(move |entry| {
            let is_wanted = |entry: &DirEntry| {
                entry.file_type().is_some_and(|kind| !kind.is_dir())
                    && (entry.depth() == 0 || glob.as_ref().is_none_or(|glob| glob.takes(entry, top)))
            };
            let mut look = |entry: &DirEntry| {
                let below = || entry.path().strip_prefix(top).unwrap_or(entry.path());
                let found = visit(entry, &|| crate::moved::outward(&path.join(below())).components().collect())?;
                if let Some(mut first) = (found.1 > 0).then(|| first.lock().ok()).flatten() {
                    first.add(entry.path(), found, window.skip.saturating_add(window.take));
                }
                std::io::Result::Ok(())
            };
            if !entry.is_ok_and(|entry| !is_wanted(&entry) || look(&entry).is_ok()) {
                unreadable.fetch_add(1, Ordering::Relaxed);
            }
            WalkState::Continue
        })
    });
    let First { files, total, .. } = first.into_inner().map_err(|_| sandtree_protocol::files::no_answer())?;
    let items = files.into_values().flatten().skip(window.skip).take(window.take).collect();
    Ok(Found { items, total, unreadable: unreadable.into_inner() })
}
