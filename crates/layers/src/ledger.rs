//! What a sandbox has merged so far. After a merge, a path's base is the version that the sandbox had then.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use sandtree_error::{Context, Result};
use sandtree_files::{RelPath, durable, optional};
use sandtree_git::Oid;
use sandtree_git::refs::RefName;
use serde::{Deserialize, Serialize};

use crate::{Content, Entry, MAX_TEXT, Version};

/// A version as it is stored: its bytes, where they were kept, are in a [`Pack`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    #[serde(flatten)]
    pub entry: Entry,
    /// The pack's name, and the offset in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packed: Option<(String, u64)>,
}

/// A folder of packs, which opens each of them once.
#[derive(Default)]
pub struct Packs {
    folder: PathBuf,
    open: BTreeMap<String, Option<Rc<File>>>,
}

impl Packs {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, open: BTreeMap::new() }
    }

    pub fn version(&mut self, stored: &Stored) -> Result<Version> {
        let Some((name, offset)) = &stored.packed else { return Ok(stored.entry.clone().into()) };
        if !self.open.contains_key(name) {
            let file = optional(File::open(self.folder.join(name))).doing(|| format!("read {name}"))?;
            self.open.insert(name.clone(), file.map(Rc::new));
        }
        let content = self.open[name].clone().map_or(Content::None, |file| Content::Packed(file, *offset));
        Ok(Version { entry: stored.entry.clone(), content })
    }
}

/// The bytes of many files in one, so that they cost one sync. Only what could be merged by line is kept.
pub struct Pack {
    name: String,
    file: File,
    length: u64,
}

impl Pack {
    pub fn create(folder: &Path, name: String) -> Result<Self> {
        let file = File::create_new(folder.join(&name)).doing(|| format!("write to {}", folder.display()))?;
        Ok(Self { name, file, length: 0 })
    }

    pub fn store(&mut self, path: &RelPath, version: &Version) -> Result<Stored> {
        let mut packed = None;
        if let Some(bytes) = version.bytes(path, MAX_TEXT)?.filter(|bytes| !bytes.contains(&0)) {
            self.file.write_all(&bytes).doing(|| format!("keep a copy of {path}"))?;
            packed = Some((self.name.clone(), self.length));
            self.length += bytes.len() as u64;
        }
        Ok(Stored { entry: version.entry.clone(), packed })
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().doing(|| "sync the copies of merged files")
    }
}

/// One of the sandbox's refs, in the repository whose worktree is at this path.
pub type RefKey = (RelPath, RefName);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landed {
    /// Where a merge has moved the project's ref of that name to. It then counts as having stood there.
    pub moved_to: Option<Oid>,
    /// The tip whose commits are in the project, on that ref or on another.
    pub tip: Option<Oid>,
    /// The last tip that was parked for a reason that no flag lifts. The ref then moves no more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declined: Option<Oid>,
}

#[derive(Debug, Default)]
pub struct Ledger {
    pub paths: BTreeMap<RelPath, Stored>,
    pub refs: BTreeMap<RefKey, Landed>,
}

/// Changes to a ledger, as a list since JSON has only strings for keys. `None` takes a key out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Amendment {
    pub paths: Vec<(RelPath, Option<Stored>)>,
    pub refs: Vec<(RefKey, Option<Landed>)>,
}

impl Ledger {
    pub fn load(file: &Path) -> Result<Self> {
        let mut ledger = Self::default();
        ledger.amend(durable::load(file)?.unwrap_or_default());
        Ok(ledger)
    }

    pub fn save(self, file: &Path) -> Result<()> {
        let paths = self.paths.into_iter().map(|(path, stored)| (path, Some(stored))).collect();
        let refs = self.refs.into_iter().map(|(key, landed)| (key, Some(landed))).collect();
        durable::save(file, &Amendment { paths, refs })
    }

    pub fn amend(&mut self, amendment: Amendment) {
        fn apply<K: Ord, V>(map: &mut BTreeMap<K, V>, changes: Vec<(K, Option<V>)>) {
            for (key, value) in changes {
                match value {
                    Some(value) => map.insert(key, value),
                    None => map.remove(&key),
                };
            }
        }
        apply(&mut self.paths, amendment.paths);
        apply(&mut self.refs, amendment.refs);
    }

    /// The amendment that would take `amendment` back.
    pub fn reverse_of(&self, amendment: &Amendment) -> Amendment {
        Amendment {
            paths: amendment.paths.iter().map(|(path, _)| (path.clone(), self.paths.get(path).cloned())).collect(),
            refs: amendment.refs.iter().map(|(key, _)| (key.clone(), self.refs.get(key).copied())).collect(),
        }
    }
}
