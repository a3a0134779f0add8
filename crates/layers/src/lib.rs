//! A sandbox's files as layers, and what they change.
//!
//! [`overlay`] is the only module that knows how overlayfs stores a layer. All above it work on a [`ChangeSet`]: for
//! each path, the version that the sandbox started from and the one that it has now.

mod bases;
mod below;
mod capture;
mod changes;
pub mod copying;
pub mod delta;
pub mod frozen;
mod layer;
mod ledger;
mod listing;
mod manifest;
pub mod overlay;
pub mod sealing;
mod snapshot;
mod stack;
mod version;
mod watch;

use std::path::PathBuf;

pub use bases::Bases;
pub use below::Below;
pub use capture::{Capture, capture, is_foreign};
pub use changes::{Change, ChangeSet, Ignored};
pub use layer::{Bar, Bars, Form, GitActivity, Layer};
pub use ledger::{Amendment, Landed, Ledger, Pack, Packs, RefKey, Stored};
pub use listing::Listing;
pub use manifest::Manifest;
use sandtree_files::{Stamp, Tree};
use sandtree_git::{Repository, User};
pub use snapshot::snapshot;
pub use stack::{Found, Stack};
pub use version::{Content, Entry, MAX_TEXT, Version};
pub use watch::Watch;

/// The project, and the moment at which a sandbox's view of it was fixed.
pub struct Origin<'a> {
    pub tree: std::rc::Rc<Tree>,
    pub repositories: &'a [Repository],
    /// For each repository, its pinned git folder.
    pub pins: Vec<PathBuf>,
    pub user: &'a User,
    pub created: Stamp,
    /// The project folder's inode then.
    pub inode: u64,
    /// Whether it is a folder of an image, which never changes.
    pub is_fixed: bool,
}

/// Folders deeper than this are not looked into. No real project has them, and recursion needs a bound.
pub const MAX_DEPTH: usize = 256;
