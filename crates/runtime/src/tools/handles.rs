//! Handles. One is a sandbox's name and 128 random bits, and only its hash is stored, in that sandbox's folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::rand::{GetRandomFlags, getrandom};
use sandtree_error::{Context, Result};
use sandtree_files::{Digest, random_hex};
use sandtree_log::What;

use crate::{Name, Sandbox};

const SEPARATOR: char = '~';

/// The sandbox that `text` names, whether it is a name or a handle.
pub(super) fn name_in(text: &str) -> Result<Name> {
    format!("{:.80}", text.trim().split(SEPARATOR).next().unwrap_or_default()).parse()
}

/// The comparison is of hashes, so its time tells nothing of the handle.
pub(super) fn is_stored(handle: &str, file: &Path) -> bool {
    fs::read(file).is_ok_and(|stored| stored == Digest::of(handle.trim().as_bytes()).to_string().as_bytes())
}

fn draw(name: &Name, file: &Path) -> io::Result<String> {
    let mut secret = [0; 16];
    if getrandom(&mut secret, GetRandomFlags::empty())? != secret.len() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let handle = format!("{name}{SEPARATOR}{:032x}", u128::from_ne_bytes(secret));
    File::create_new(file)?.write_all(Digest::of(handle.as_bytes()).to_string().as_bytes())?;
    Ok(handle)
}

impl Sandbox<'_> {
    pub(super) fn handle_file(&self) -> PathBuf {
        self.folder.join("handle")
    }

    /// `None` where `file` has had one.
    pub(super) fn first_handle(&self, file: &Path) -> Result<Option<String>> {
        match draw(&self.name, file) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
            drawn => drawn.map(Some).doing(|| format!("make a handle for \"{}\"", self.name)),
        }
        .inspect(|handle| handle.iter().for_each(|_| self.note_handle()))
    }

    /// The last one stops working.
    pub fn issue_handle(&self) -> Result<String> {
        let draft = self.folder.join(format!("handle-{}", random_hex(16)));
        let handle =
            draw(&self.name, &draft).and_then(|handle| fs::rename(&draft, self.handle_file()).map(|()| handle));
        handle.doing(|| format!("make a handle for \"{}\"", self.name)).inspect(|_| self.note_handle())
    }

    /// For an operator who takes a handle back: no power cut revives the old one, and none that a session gave stays.
    pub fn reissue_handle(&self) -> Result<String> {
        let handle = self.issue_handle()?;
        let settle = || {
            super::session::revoke_handles(&self.folder)?;
            File::open(self.handle_file())?.sync_all()?;
            sandtree_files::durable::sync_folder(&self.folder)
        };
        settle().doing(|| format!("store the handle of \"{}\"", self.name)).map(|()| handle)
    }

    fn note_handle(&self) {
        self.note(What::Handle { by: self.project.asker.clone() });
    }
}
