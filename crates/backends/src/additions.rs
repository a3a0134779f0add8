//! What the keeper adds to a view at each start, for delegation, the network, artifacts and conversations.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use sandtree_files::{ByteString, HostPath};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Addition {
    Program(HostPath),
    Socket(HostPath),
    Route(HostPath),
    File(ByteString),
    Folder(Vec<(String, ByteString)>),
}

/// Each takes the place of whatever the view has there. A relative path on the host is from the sandbox's folder.
#[derive(Default)]
pub struct Additions {
    /// Each with its place inside.
    pub(crate) list: Vec<(HostPath, Addition)>,
    pub(crate) network: Option<OwnedFd>,
}

impl Additions {
    /// The same files, for a compartment.
    pub fn again(&self) -> Self {
        Self { list: self.list.clone(), network: None }
    }

    /// Shows the host's `program` at `inside`, read-only.
    pub fn add_program(&mut self, program: PathBuf, inside: &Path) {
        self.list.push((inside.into(), Addition::Program(program.into())));
    }

    /// Lets the sandbox connect to the host's `socket` at `inside`.
    pub fn add_socket(&mut self, socket: &Path, inside: &Path) {
        self.list.push((inside.into(), Addition::Socket(socket.into())));
    }

    /// Shows `folder` of the sandbox's state at `inside`, writable. It is made where it is missing.
    pub fn add_route(&mut self, folder: &Path, inside: &Path) {
        self.list.push((inside.into(), Addition::Route(folder.into())));
    }

    /// Shows a read-only file.
    pub fn add_file(&mut self, inside: &Path, bytes: Vec<u8>) {
        self.list.push((inside.into(), Addition::File(ByteString(bytes))));
    }

    /// Shows a read-only folder with these files.
    pub fn add_folder(&mut self, inside: &Path, files: Vec<(String, ByteString)>) {
        self.list.push((inside.into(), Addition::Folder(files)));
    }

    /// `to` gets a socket of the sandbox's network namespace, or on another backend leads to its doorman.
    pub fn announce_network(&mut self, to: OwnedFd) {
        self.network = Some(to);
    }
}
