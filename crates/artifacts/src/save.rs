//! Writes the stored artifacts to a folder of the user's, with a picture for each drawing and the reports rewritten.
//!
//! The sandbox chose the names. So no link below the folder is followed, and a file is replaced only if an earlier save
//! wrote it as it is.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, renameat, unlinkat};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Digest, HostPath, RelPath, Tree, random_hex};
use serde::Serialize;

use crate::Store;
use crate::content::Format;
use crate::index::{Item, picture_name};
use crate::report::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overwrite {
    /// Only what an earlier save wrote.
    Own,
    Any,
}

#[derive(Debug, Serialize)]
pub struct SavedFile {
    pub reference: String,
    pub file: HostPath,
}

#[derive(Debug, Default, Serialize)]
pub struct Saved {
    pub files: Vec<SavedFile>,
    /// One for each artifact that is not saved.
    pub errors: Vec<Error>,
    pub notes: Vec<String>,
}

struct Saver<'a> {
    store: &'a Store,
    folder: PathBuf,
    tree: Tree,
    overwrite: Overwrite,
    drawn: BTreeSet<String>,
    saved: Saved,
}

impl Store {
    /// One that cannot be saved holds up no other. The process must have one thread.
    pub fn save(&self, folder: &Path, overwrite: Overwrite) -> Result<Saved> {
        // Drawing takes time, so the lock is not held for it.
        let items = self.index()?.items;
        if items.is_empty() {
            return Ok(Saved::default());
        }
        let open = || {
            std::fs::create_dir_all(folder)?;
            io::Result::Ok((Tree::open(folder)?, std::path::absolute(folder)?))
        };
        let (tree, folder) = open().doing(|| format!("save to {}", folder.display()))?;
        let mut saver = Saver { store: self, folder, tree, overwrite, drawn: BTreeSet::new(), saved: Saved::default() };
        // A report must know which drawings have their pictures.
        let (reports, others): (Vec<_>, Vec<_>) =
            items.iter().partition(|item| item.artifact.mime == Format::Markdown.mime());
        let mut done = Vec::new();
        for item in others.into_iter().chain(reports) {
            match saver.save(item, &items) {
                Ok(written) => done.push((&item.artifact, written)),
                Err(error) => saver.saved.errors.push(error),
            }
        }
        let mut changing = self.change()?;
        for (artifact, written) in done {
            if let Some(item) = changing.index.items.iter_mut().find(|item| item.artifact.name == artifact.name) {
                item.artifact.saved |= item.artifact.digest == artifact.digest;
                item.written = written;
            }
        }
        changing.commit().map(|_| saver.saved)
    }
}

impl Saver<'_> {
    /// Gives the digests of what it wrote.
    fn save(&mut self, item: &Item, all: &[Item]) -> Result<Vec<Digest>> {
        let (name, mut bytes) = (&item.artifact.name, self.store.bytes(&item.artifact)?);
        let format = Format::of_mime(&item.artifact.mime);
        if format == Some(Format::Markdown) {
            let report = Report { own: item, all, inside: &self.store.inside, drawn: &self.drawn }
                .rewrite(&String::from_utf8_lossy(&bytes));
            let unresolved = report.unresolved.iter();
            self.saved
                .notes
                .extend(unresolved.map(|reference| format!("{name} names {reference}, which is not stored")));
            bytes = report.text.into_bytes();
        }
        let mut written = vec![self.write(item, name, &bytes)?];
        if format == Some(Format::Svg) {
            match crate::raster::rasterise(&bytes).and_then(|png| self.write(item, &picture_name(name), &png)) {
                Ok(digest) => {
                    written.push(digest);
                    self.drawn.insert(name.clone());
                }
                Err(error) => self.saved.notes.push(format!("{name} has no picture: {}", error.message)),
            }
        }
        Ok(written)
    }

    fn write(&mut self, item: &Item, name: &str, bytes: &[u8]) -> Result<Digest> {
        let (file, digest) = (self.folder.join(name), Digest::of(bytes));
        let action = || format!("save {}", file.display());
        let path = RelPath::new(name).ok_or(io::ErrorKind::InvalidFilename).doing(action)?;
        let is_there = self.tree.status(&path).doing(action)?.is_some();
        let old = self.tree.open_file(&path).and_then(Digest::of_reader).ok().map(|(digest, _)| digest);
        let is_own = old.is_some_and(|old| old == digest || item.written.contains(&old));
        if is_there && !is_own && self.overwrite == Overwrite::Own {
            let message = format!("{} exists, and is not as an earlier save left it", file.display());
            return Err(Error::new("artifact_exists", message, "save to another folder, or replace it with --force"));
        }
        if old != Some(digest) {
            replace(&self.tree, &path, bytes).doing(action)?;
        }
        self.saved.files.push(SavedFile { reference: item.artifact.reference.clone(), file: file.into() });
        Ok(digest)
    }
}

/// It is on the disk when this returns, since the sandbox may be dropped next.
fn replace(tree: &Tree, path: &RelPath, bytes: &[u8]) -> io::Result<()> {
    use rustix::fs::{Mode, OFlags};
    let draft = format!(".sandtree-{}", random_hex(16));
    tree.create_folders(&path.parent(), 0o777)?;
    tree.at(path, |folder, name| {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = std::fs::File::from(rustix::fs::openat(folder, &draft, flags, Mode::from_raw_mode(0o666))?);
        let written = file.write_all(bytes).and_then(|()| file.sync_data());
        let renamed = written.and_then(|()| Ok(renameat(folder, &draft, folder, name)?));
        renamed.inspect_err(|_| _ = unlinkat(folder, &draft, AtFlags::empty()))
    })?;
    tree.sync_folder(&path.parent())
}
