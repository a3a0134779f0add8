//! The part of a plan that shows the host's own files: read-only, or written through.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandtree_files::{Kind, RelPath, Status};

use super::mounts::{Reader, Source};
use super::{Plan, spine};
use crate::View;

/// A file or folder of the host, to be shown read-only.
pub(super) struct Shown {
    pub host: PathBuf,
    pub target: PathBuf,
    pub reader: Reader,
    pub hidden: Vec<RelPath>,
    /// Whether the sockets and FIFOs in it must lead nowhere, which takes an overlay.
    pub is_cut_off: bool,
}

impl Shown {
    pub fn new(host: &Path, reader: Reader, view: &View) -> Self {
        let hidden = if view.is_hidden(host) { vec![RelPath::root()] } else { view.hidden_below(host) };
        Self { host: host.into(), target: host.into(), reader, hidden, is_cut_off: false }
    }
}

fn kind_of(path: &Path) -> Option<Kind> {
    Status::at(rustix::fs::CWD, path).ok().flatten().map(|status| status.kind)
}

impl Plan {
    /// What has vanished since the sandbox was created is left out.
    pub(super) fn add_read_only(&mut self, shown: Shown) -> io::Result<()> {
        let kind = match kind_of(&shown.host) {
            _ if shown.hidden.iter().any(RelPath::is_root) => return Ok(()),
            Some(Kind::Symlink) if shown.host == shown.target || shown.is_cut_off => {
                self.links.push((shown.target, fs::read_link(&shown.host)?));
                return Ok(());
            }
            Some(Kind::Symlink | Kind::Folder) => Kind::Folder,
            Some(Kind::File) => Kind::File,
            Some(Kind::Special) | None => return Ok(()),
        };
        let needs_mask = kind == Kind::Folder && (shown.is_cut_off || !shown.hidden.is_empty());
        let can_do_without = !self.has_overlays && !shown.hidden.is_empty();
        if needs_mask && (can_do_without || !spine::below(&self.host_mounts, &shown.host).is_empty()) {
            return self.sieve(&shown);
        }
        let Shown { host, target, reader, hidden, .. } = shown;
        self.add(target, Source::ReadOnly { host, kind, reader, mask: needs_mask.then_some(hidden) });
        Ok(())
    }

    /// Shows the entries of a folder one by one, for where no overlay can be laid over it. What the host adds to that
    /// very folder shows only from the next start.
    fn sieve(&mut self, folder: &Shown) -> io::Result<()> {
        self.folders.push(folder.target.clone());
        for entry in fs::read_dir(&folder.host)? {
            let name = entry?.file_name();
            let place = RelPath::root().join(name.as_bytes());
            let hidden =
                folder.hidden.iter().filter_map(|path| RelPath::below(place.as_path(), path.as_path())).collect();
            let (host, target) = (folder.host.join(&name), folder.target.join(&name));
            if target != self.project {
                self.add_read_only(Shown { host, target, hidden, ..*folder })?;
            }
        }
        Ok(())
    }

    pub(super) fn add_grants(&mut self, view: &View) -> io::Result<()> {
        for path in &view.read {
            self.add_read_only(Shown { is_cut_off: true, ..Shown::new(path, Reader::User, view) })?;
        }
        for path in &view.write_through {
            let kind = kind_of(path).filter(|kind| matches!(kind, Kind::File | Kind::Folder));
            // Without its mount, what is written there would stay in the sandbox in silence.
            let kind = kind.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, format!("{path} is gone")))?;
            self.add(&**path, Source::Through(kind));
        }
        view.replaced.iter().for_each(|(file, bytes)| self.add(&**file, Source::File(bytes.to_vec())));
        Ok(())
    }

    /// All of the host's files but its devices and processes.
    pub(super) fn add_whole_host(&mut self) -> io::Result<()> {
        for entry in fs::read_dir("/")? {
            let (path, kind) = entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))?;
            if kind.is_symlink() {
                self.links.push((path.clone(), fs::read_link(path)?));
            } else if kind.is_dir() && path != Path::new("/proc") && path != Path::new("/dev") {
                self.add(path, Source::Through(Kind::Folder));
            }
        }
        Ok(())
    }
}
