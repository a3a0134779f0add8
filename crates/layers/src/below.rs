//! What a sandbox sees of its workspace where its top layer says nothing.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::rc::Rc;

use sandtree_files::{RelPath, Status, Tree};

use crate::{Bar, Bars, Found, Stack};

pub struct Below {
    /// Topmost first.
    pub layers: Stack,
    /// The project, or its frozen copy.
    pub base: Rc<Tree>,
    /// Nothing that they hide is ever read, so no undo can bring it in.
    pub bars: Bars,
}

impl Below {
    pub fn find(&self, path: &RelPath) -> io::Result<Option<(Rc<Tree>, Status)>> {
        Ok(match self.layers.find(path)? {
            _ if self.bars.on(path) == Some(Bar::Hidden) => None,
            Found::In(tree, status) => Some((tree, status)),
            Found::Deleted => None,
            // What the user cannot look at, a sandbox cannot either.
            Found::Below => self.base.status(path).ok().flatten().map(|status| (self.base.clone(), status)),
        })
    }

    /// Some of them may be deleted or hidden.
    pub fn names(&self, folder: &RelPath) -> io::Result<BTreeSet<OsString>> {
        let (entries, is_covering) = self.layers.list(folder)?;
        let in_base = if is_covering { Vec::new() } else { self.base.list(folder).unwrap_or_default() };
        Ok(entries.into_keys().chain(in_base.into_iter().map(|(name, _)| name)).collect())
    }
}
