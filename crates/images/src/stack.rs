//! An image as an overlay mount would show it, without mounting.
//!
//! Paths are walked one name at a time and links are resolved here, so the kernel never follows a link of the image
//! and nothing outside it is ever read.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use sandtree_error::{Context, Error, Result};

use crate::layer::{Layer, Traits, key};
use crate::lock::if_present;
use crate::scratch::children;
use crate::store::{Image, Store, not_here};

/// As in the kernel.
const MOST_LINKS: usize = 40;
const LARGEST_READ: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    Other,
}

/// Layers, bottom first.
#[derive(Default)]
pub struct Stack(pub Vec<Layer>);

/// Something that the image has.
#[derive(Clone)]
pub struct Node {
    /// Below the root, without links.
    pub path: PathBuf,
    /// Where the caller can read its topmost copy.
    pub location: PathBuf,
    pub status: Metadata,
    pub mode: u32,
    /// The layers that add to it, top first. There is at least one.
    layers: Vec<usize>,
}

impl Stack {
    /// Puts `layer` on top, and drops what can no longer show.
    pub fn push(&mut self, layer: Layer) {
        // An overlay refuses a layer twice, and ignores the mark of an opaque root.
        let hides_all = layer.is_opaque(Path::new(""));
        self.0.retain(|below| !hides_all && below.id != layer.id);
        self.0.push(layer);
    }

    /// What `layers` show at `path`, whose parent is a folder in each of them.
    fn merge(&self, path: PathBuf, layers: impl Iterator<Item = usize>) -> Result<Option<Node>> {
        let mut found: Option<Node> = None;
        for index in layers {
            let layer = &self.0[index];
            let location = layer.locate(&path);
            let status = if_present(fs::symlink_metadata(&location)).doing(|| reading(&path))?;
            let Some(status) = status else { continue };
            let is_last = !status.is_dir() || layer.is_opaque(&path);
            match &mut found {
                Some(node) if status.is_dir() => node.layers.push(index),
                // The only devices in a layer are whiteouts.
                None if !status.file_type().is_char_device() => {
                    let mode = layer.record.shut.get(key(&path)).copied().unwrap_or(status.mode() & 0o7777);
                    found = Some(Node { path: path.clone(), location, status, mode, layers: vec![index] });
                }
                _ => {}
            }
            if is_last {
                break;
            }
        }
        Ok(found)
    }

    fn root(&self) -> Result<Option<Node>> {
        self.merge(PathBuf::new(), (0..self.0.len()).rev())
    }

    fn child(&self, parent: &Node, name: &OsStr) -> Result<Option<Node>> {
        if !parent.status.is_dir() {
            return Ok(None);
        }
        self.merge(parent.path.join(name), parent.layers.iter().copied())
    }

    pub fn children(&self, folder: &Node) -> Result<Vec<Node>> {
        let mut names = BTreeSet::new();
        for &index in &folder.layers {
            let paths = children(&self.0[index].locate(&folder.path))?;
            names.extend(paths.iter().filter_map(|path| path.file_name().map(OsStr::to_owned)));
        }
        names.iter().filter_map(|name| self.child(folder, name).transpose()).collect()
    }

    /// What a layer on top that only implies the folder `path` should give it.
    pub fn traits(&self, path: &Path) -> Result<Traits> {
        let mut node = self.root()?;
        for name in path {
            let Some(parent) = node else { break };
            node = self.child(&parent, name)?;
        }
        match node.filter(|node| node.status.is_dir()) {
            Some(node) => Ok(Traits { mode: node.mode, owner: self.0[node.layers[0]].owner(path)? }),
            None => Ok(Traits::PLAIN_FOLDER),
        }
    }

    /// The absolute path that `path` leads to, and what is there.
    pub fn resolve(&self, path: &Path) -> Result<(PathBuf, Option<Node>)> {
        let names = |path: &Path| path.iter().rev().filter(|name| *name != ".").map(OsStr::to_owned).collect();
        let mut pending: Vec<OsString> = names(path);
        // One entry for the root and one for each name of `real`.
        let (mut real, mut trail, mut links) = (PathBuf::from("/"), vec![self.root()?], 0);
        while let Some(name) = pending.pop() {
            if name == "/" {
                real.push("/");
                trail.truncate(1);
            } else if name == ".." {
                if real.pop() {
                    trail.pop();
                }
            } else {
                let parent = trail.last().and_then(Option::as_ref);
                match parent.map(|parent| self.child(parent, &name)).transpose()?.flatten() {
                    Some(link) if link.status.is_symlink() => {
                        links += 1;
                        if links > MOST_LINKS {
                            return Err(Error::io(&reading(path), &Errno::LOOP.into()));
                        }
                        pending.extend(names(&fs::read_link(&link.location).doing(|| reading(path))?));
                    }
                    node => {
                        real.push(name);
                        trail.push(node);
                    }
                }
            }
        }
        Ok((real, trail.pop().flatten()))
    }
}

impl Store {
    /// The content of the file that `path` leads to. `None` if it leads to nothing, or to something else.
    pub fn read(&self, image: &Image, path: &Path) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.resolve(image, path)?.1.filter(|node| node.status.is_file()) else { return Ok(None) };
        if file.status.len() > LARGEST_READ {
            return Err(Error::io(&reading(path), &Errno::FBIG.into()));
        }
        fs::read(&file.location).map(Some).doing(|| reading(path))
    }

    /// What `path` leads to. A link at its end is followed too.
    pub fn kind(&self, image: &Image, path: &Path) -> Result<Option<Kind>> {
        Ok(self.resolve(image, path)?.1.map(|node| match node.status.file_type() {
            kind if kind.is_file() => Kind::File,
            kind if kind.is_dir() => Kind::Folder,
            _ => Kind::Other,
        }))
    }

    /// The absolute path without links that `path` leads to. Names that the image lacks stay as they are.
    pub fn real_path(&self, image: &Image, path: &Path) -> Result<PathBuf> {
        Ok(self.resolve(image, path)?.0)
    }

    fn resolve(&self, image: &Image, path: &Path) -> Result<(PathBuf, Option<Node>)> {
        self.stack(image)?.resolve(path)
    }

    pub(crate) fn stack(&self, image: &Image) -> Result<Stack> {
        let layers: Result<_> = image.layers.iter().map(|id| self.open_layer(id)).collect();
        layers
            .map(Stack)
            .map_err(|error| if self.image_folder(&image.id).exists() { error } else { not_here(&image.id) })
    }
}

fn reading(path: &Path) -> String {
    format!("read {} in the image", Path::new("/").join(path).display())
}
