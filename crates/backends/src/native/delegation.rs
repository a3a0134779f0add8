//! The part of a plan by which a sandbox reaches sandtree outside: a program, and the one socket that leads to the host.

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
}
