//! Frozen copies of a project, which sandboxes share as their lowest layer.
//!
//! A copy never changes. The newest is used again while the project is as it was, and otherwise lends its unchanged
//! files to the next by hard links. Copies are not synced, so one from an earlier boot is never used for a new sandbox.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Result};
use sandtree_files::{Lock, Progress, RelPath, Stamp, Status, Tree, optional, random_hex, remove_tree};

use crate::Manifest;
use crate::copying::{Copier, Take};

const NEWEST: &str = "newest";
/// The name of the workspace's zone, so that a copy is a layer too.
const FILES: &str = "workspace";
const MANIFEST: &str = "manifest";

/// Fewer paths than this are not worth a thread.
const PATHS_A_THREAD: usize = 2000;

/// A project's folder of frozen copies. It is locked for as long as this lives.
pub struct Freezer {
    folder: PathBuf,
    _lock: Lock,
}

/// That of the copy to which `link` leads.
pub fn manifest(link: &Path) -> Result<Manifest> {
    Manifest::load(&layer(link).join(MANIFEST))
}

/// The layer whose workspace `link` leads to.
pub fn layer(link: &Path) -> PathBuf {
    link.join("..")
}

fn is_current(manifest: &Manifest, project: &Tree) -> bool {
    let fits = |(path, mark): &(RelPath, crate::manifest::Mark)| {
        let name = if path.is_root() { Path::new(".") } else { path.as_path() };
        Status::at(project, name).is_ok_and(|status| status.is_some_and(|status| mark.fits(&status)))
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    let mut parts = manifest.0.chunks(manifest.0.len().div_ceil(threads).max(PATHS_A_THREAD));
    let own = parts.next().unwrap_or_default();
    std::thread::scope(|scope| {
        let others: Vec<_> = parts
            .map(|part| (part, std::thread::Builder::new().spawn_scoped(scope, || part.iter().all(fits))))
            .collect();
        let own_fit = own.iter().all(fits);
        others.into_iter().fold(own_fit, |all, (part, thread)| {
            thread.map_or_else(|_| part.iter().all(fits), |thread| thread.join().unwrap_or(false)) && all
        })
    })
}

impl Freezer {
    pub fn open(folder: PathBuf) -> Result<Self> {
        let lock = fs::create_dir_all(&folder)
            .and_then(|()| Lock::wait(&folder))
            .doing(|| "lock the project's frozen copies")?;
        Ok(Self { folder, _lock: lock })
    }

    /// Makes `link` lead to a copy of `project` as it is now, without the folders in `left_out`. The copy is kept for as
    /// long as the file that this puts beside `link` is.
    pub fn freeze(&self, project: &Tree, left_out: &[RelPath], link: &Path, progress: &dyn Progress) -> Result<()> {
        let action = || "freeze the project";
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").doing(action)?;
        let kind =
            format!("{}.{}.", boot.trim(), sandtree_files::Digest::of(format!("{left_out:?}").as_bytes()).short());
        let newest =
            fs::read_link(self.folder.join(NEWEST)).ok().filter(|name| name.to_string_lossy().starts_with(&kind));
        let newest = newest.map(|name| self.folder.join(name).join(FILES));
        let earlier = newest.and_then(|files| Some((manifest(&files).ok()?, files)));
        let files = match &earlier {
            Some((manifest, files)) if is_current(manifest, project) => files.clone(),
            _ => {
                let name = kind + &random_hex(8);
                let take = |path: &RelPath| if left_out.contains(path) { Take::Nothing } else { Take::All };
                let copy = self.folder.join(&name);
                Self::copy(project, &copy, &take, earlier.as_ref(), progress)
                    .inspect_err(|_| drop(remove_tree(&copy)))?;
                optional(fs::remove_file(self.folder.join(NEWEST)))
                    .and_then(|_| std::os::unix::fs::symlink(name, self.folder.join(NEWEST)))
                    .doing(action)?;
                copy.join(FILES)
            }
        };
        // Relative, so that the state folder can move.
        let depth = link.ancestors().skip(1).take_while(|folder| !files.starts_with(folder)).count();
        let below = files.strip_prefix(link.ancestors().nth(depth + 1).unwrap_or(Path::new(""))).unwrap_or(&files);
        fs::create_dir_all(link.parent().unwrap_or(link))
            .and_then(|()| std::os::unix::fs::symlink(Path::new(&"../".repeat(depth)).join(below), link))
            .and_then(|()| fs::hard_link(files.with_file_name(MANIFEST), link.with_added_extension(MANIFEST)))
            .doing(action)
    }

    fn copy(
        project: &Tree,
        copy: &Path,
        take: &dyn Fn(&RelPath) -> Take,
        earlier: Option<&(Manifest, PathBuf)>,
        progress: &dyn Progress,
    ) -> Result<()> {
        let action = || format!("write {}", copy.display());
        let files = copy.join(FILES);
        let (began, to) =
            (Stamp::now().doing(action)?, fs::create_dir_all(&files).and_then(|()| Tree::open(&files)).doing(action)?);
        let earlier = earlier.and_then(|(manifest, files)| Some((Tree::open(files).ok()?, manifest)));
        let mut copier = Copier { from: project, to: &to, take, earlier, progress, marks: Vec::new() };
        copier.run()?;
        // What changed during the copy could change again in the same tick, so its mark must never fit.
        copier
            .marks
            .iter_mut()
            .filter(|(_, mark)| !began.is_after(mark.changed))
            .for_each(|(_, mark)| mark.changed = i64::MIN);
        Manifest(copier.marks).save(&copy.join(MANIFEST)).doing(action)
    }

    /// Removes every copy but the newest and those in use, whose manifests have a second name.
    ///
    /// A state folder that comes from a backup may have lost those names, so a copy stays too if one of `links` leads to it.
    pub fn thin_out(&self, links: impl Fn() -> io::Result<Vec<PathBuf>>) -> Result<()> {
        let is_linked = |copy: &Path| {
            let leads_there = |link: &PathBuf| {
                fs::read_link(link).is_ok_and(|files| files.parent().and_then(Path::file_name) == copy.file_name())
            };
            links().map(|links| links.iter().any(leads_there))
        };
        let newest = fs::read_link(self.folder.join(NEWEST)).unwrap_or_default();
        let thin_out = || {
            for entry in fs::read_dir(&self.folder)? {
                let copy = entry?.path();
                let is_used = optional(copy.join(MANIFEST).metadata())?.is_some_and(|manifest| manifest.nlink() > 1);
                if !is_used
                    && !copy.ends_with(NEWEST)
                    && copy.file_name() != Some(newest.as_os_str())
                    && !is_linked(&copy)?
                {
                    remove_tree(&copy)?;
                }
            }
            io::Result::Ok(())
        };
        thin_out().doing(|| "remove old frozen copies")
    }
}
