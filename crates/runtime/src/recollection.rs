//! Keeps what git has said in a sandbox on a site. To ask again would take a container, a pod or a hosted sandbox.
//!
//! An answer is as untrusted when it is read back as it was at first.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use sandtree_error::{Context, Result};
use sandtree_files::{Digest, optional, random_hex, remove_tree};
use sandtree_layers::{MAX_DEPTH, Stack};

use crate::Sandbox;

const FOLDER: &str = "commits";
const AT_FORK: &str = "at-fork";

/// With no folder, it keeps nothing.
pub(crate) struct Recollection(Option<PathBuf>);

impl Sandbox<'_> {
    fn recollection(&self, state: impl FnOnce() -> Option<String>) -> Recollection {
        let is_costly = self.record.view.site.as_ref().is_some_and(|site| !site.is_the_host());
        Recollection(is_costly.then(state).flatten().map(|name| self.folder.join(FOLDER).join(name)))
    }

    /// Of the layers that it was forked with, which never change.
    pub(crate) fn recollection_of_fork(&self) -> Recollection {
        self.recollection(|| Some(AT_FORK.into()))
    }

    /// Of its git folders as they are now.
    pub(crate) fn own_recollection(&self) -> Recollection {
        self.recollection(|| self.state_of_git().ok().map(|digest| digest.to_string()))
    }

    /// Objects never change, and the index says nothing of commits.
    fn state_of_git(&self) -> io::Result<Digest> {
        let mut marks = Vec::new();
        for folder in self.record.repositories.iter().flat_map(|it| [&it.git_dir, &it.common_dir]) {
            let (zone, place) = self.record.view.locate_git(folder);
            let layers = [self.top()].into_iter().chain(self.own_layers().map_err(io::Error::other)?);
            let stack = Stack::new(self.stack(&zone, layers).map_err(io::Error::other)?);
            let mut pending = vec![place.clone()];
            while let Some(folder) = pending.pop() {
                if folder.components().count() > MAX_DEPTH {
                    return Err(io::ErrorKind::InvalidInput.into());
                }
                let (entries, is_covering) = stack.list(&folder)?;
                marks.extend(is_covering.then(|| format!("{:?} covers", folder.as_bytes())));
                for (name, (_, status)) in
                    entries.into_iter().filter(|(name, _)| folder != place || (name != "objects" && name != "index"))
                {
                    let path = folder.join(name.as_bytes());
                    let mark = if status.is_folder() { (0, 0, 0) } else { (status.inode, status.changed, status.size) };
                    marks.push(format!("{:?} {mark:?}", path.as_bytes()));
                    pending.extend(status.is_folder().then_some(path));
                }
            }
        }
        marks.sort();
        Ok(Digest::of(marks.concat().as_bytes()))
    }
}

impl Recollection {
    /// Writes the answer to `question` to `output`. Unless that is known, it has `ask` give it.
    pub fn answer(
        &self,
        question: &[u8],
        output: &mut dyn Write,
        ask: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let Some(folder) = &self.0 else { return ask(output) };
        let (file, action) = (folder.join(Digest::of(question).to_string()), || "keep what git has said");
        if let Some(mut known) = optional(File::open(&file)).doing(action)? {
            return io::copy(&mut known, output).map(drop).doing(action);
        }
        self.forget_other_states();
        let draft = folder.join(random_hex(16));
        // Neither call makes the sandbox's folder again, if that has just been dropped.
        folder.ancestors().take(2).collect::<Vec<_>>().iter().rev().for_each(|it| drop(fs::create_dir(it)));
        let Ok(mut new) = File::options().read(true).write(true).create_new(true).open(&draft) else {
            return ask(output);
        };
        ask(&mut new).inspect_err(|_| drop(fs::remove_file(&draft)))?;
        // An answer that a power cut has emptied would say that there are no commits to lose.
        let _ = new.sync_data().and_then(|()| fs::rename(&draft, file));
        new.rewind().and_then(|()| io::copy(&mut new, output)).map(drop).doing(action)
    }

    fn forget_other_states(&self) {
        let Some((own, all)) =
            self.0.as_ref().filter(|it| !it.ends_with(AT_FORK)).and_then(|it| Some((it, it.parent()?)))
        else {
            return;
        };
        let others = fs::read_dir(all).into_iter().flatten().flatten().map(|entry| entry.path());
        others.filter(|other| other != own && !other.ends_with(AT_FORK)).for_each(|other| drop(remove_tree(&other)));
    }
}
