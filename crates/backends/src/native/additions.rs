//! What the keeper adds to a plan, for delegation, the network, artifacts and conversations.

use std::os::fd::OwnedFd;
use std::path::Path;

use sandtree_files::Kind;

use super::Plan;
use super::mounts::{Reader, Source};

impl Plan {
    /// Shows the host's `program` at `inside`, read-only.
    pub fn add_program(&mut self, program: &Path, inside: &Path) {
        self.add(inside, Source::ReadOnly { host: program.into(), kind: Kind::File, reader: Reader::User, mask: None });
        self.sort();
    }

    /// Lets the sandbox connect to the host's `socket` at `inside`.
    pub fn add_socket(&mut self, socket: &Path, inside: &Path) {
        self.add(inside, Source::Socket(socket.into()));
        self.sort();
    }

    /// Shows `folder` of the sandbox's state at `inside`, writable. It is made where it is missing.
    pub fn add_route(&mut self, folder: &Path, inside: &Path) {
        self.add(inside, Source::Route(folder.into()));
        self.sort();
    }

    /// Shows a read-only file in place of whatever is at `inside`.
    pub fn add_file(&mut self, inside: &Path, bytes: Vec<u8>) {
        self.add(inside, Source::File(bytes));
        self.sort();
    }

    /// The same for a folder with these files, which takes the place of all that was to be mounted in it too.
    pub fn add_folder(&mut self, inside: &Path, files: Vec<(String, Vec<u8>)>) {
        self.mounts.retain(|mount| !mount.target.starts_with(inside));
        self.add(inside, Source::Folder(files));
        self.sort();
    }

    /// Has a socket of the sandbox's network namespace sent on `to`, where it has one of its own.
    pub fn announce_network(&mut self, to: OwnedFd) {
        self.announce = Some(to);
    }
}
