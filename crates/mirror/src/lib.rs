//! Keeps folders on a far machine equal to local ones, over one byte stream and by content hash.
//!
//! [`Near`] drives and [`serve`] answers. Each side remembers what the two last agreed on, and sends how its folders
//! differ from that. Where both changed a path, the side that sends first wins. A deleted folder stays for as long as
//! the other side has something new in it.
//!
//! Files, symlinks and folders are mirrored with their modes and mtimes. These are not: owners, extended attributes,
//! hard links (each name becomes a file), the setuid and setgid bits of files, sockets, fifos, devices, and paths of
//! more than 4096 bytes or 256 names.
//!
//! An [overlay](Form::Overlay) costs by its upper folder alone. Each side reads its own changes there, and makes the other's
//! through the mount, so only the kernel writes to a mounted layer. What is deleted or replaced there goes whole.
//!
//! Neither side trusts the other, or follows a symlink in a folder. All calls block, and none starts a thread.

mod apply;
mod cache;
mod change;
mod content;
mod dir;
mod far;
mod ledger;
mod link;
mod marks;
mod near;
mod path;
mod receive;
mod scan;
mod send;
mod stage;
#[cfg(test)]
mod tests;
mod tree;
mod watch;

pub use far::serve;
pub use near::{Flow, Folder, Form, Near};

/// For the targets in `fuzz/`.
#[doc(hidden)]
pub mod fuzzing {
    pub use crate::change::{Change, Edit, Kind, Node, Time};
    pub use crate::content::{Content, Namer};
    pub use crate::link::{Link, Message, VERSION};
    pub use crate::receive::read_offer;
    pub use crate::tree::{Place, Shape};
}

/// What one push or pull carried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Paths that were made, changed or deleted.
    pub changes: u64,
    /// Files whose content crossed the link. Content that the other side had does not count.
    pub files: u64,
    /// The size of those files, less their holes.
    pub bytes: u64,
    /// Paths that changed while they were read, or that their side may not read. The next call tries them again.
    pub deferred: u64,
    /// In a pull: paths that are too long or too deep to travel.
    pub too_deep: u64,
}

pub type Sent = Tally;
pub type Received = Tally;
