//! Takes the artifact folder's files into the store. A file is read again only once it has changed.

use std::collections::BTreeSet;

use sandtree_error::{Context, Result};
use sandtree_files::{ByteString, RelPath};
use sandtree_log::Artifact;

use crate::content::{self, Format};
use crate::folder::{Fingerprint, Folder};
use crate::index::{Index, Refused};
use crate::manifest::{Entry, MANIFEST, Wishes};
use crate::rules::{Check, Fault, MAX_FILE, plain_name, too_large};
use crate::store::{Changing, describe};
use crate::{Harvest, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// What the manifest names, after the call with this number.
    Manifest { call: u64 },
    /// That, and then all other files.
    Everything,
}

#[derive(Clone, Debug, Default)]
pub struct Unsaved {
    /// With the files that wait for a harvest, and may yet be refused.
    pub artifacts: usize,
    pub refused: Vec<sandtree_log::Refusal>,
}

struct Harvester<'a> {
    changing: Changing<'a>,
    folder: Folder,
    call: Option<u64>,
    visited: BTreeSet<ByteString>,
    refused: Vec<Refused>,
}

/// The checks that read nothing. Gives the file's name and format, unless it has been judged as it is.
fn precheck<'p>(
    folder: &Folder,
    index: &Index,
    path: &'p RelPath,
    total: u64,
) -> Result<Option<(&'p str, Format)>, Fault> {
    let status = folder.regular_file(path)?;
    let name = plain_name(path)?;
    let format = Format::named(name).ok_or_else(content::unknown_extension)?;
    if index.seen.get(name) == Some(&Fingerprint::from(&status)) {
        return Ok(None);
    }
    index.room_for(None, name, total).admit(status.size).map(|()| Some((name, format)))
}

impl Store {
    fn open_source(&self) -> Result<Option<Folder>> {
        Folder::open(&self.source).doing(|| "read the artifact folder")
    }

    /// Whether there is nothing to harvest, and never was.
    pub fn is_unused(&self) -> bool {
        self.open_source().is_ok_and(|folder| folder.is_none_or(|folder| folder.is_empty())) && !self.folder.exists()
    }

    /// Gives what is new, which has been logged.
    pub fn harvest(&self, reach: Reach) -> Result<Harvest> {
        let folder = if reach == Reach::Everything && self.is_unused() { None } else { self.open_source()? };
        let Some(folder) = folder else { return Ok(Harvest::default()) };
        let call = if let Reach::Manifest { call } = reach { Some(call) } else { None };
        let mut harvester =
            Harvester { changing: self.change()?, folder, call, visited: BTreeSet::new(), refused: Vec::new() };
        for entry in harvester.folder.manifest(&self.inside) {
            match entry {
                Ok(Entry { path, wishes }) => harvester.visit(&path, Some(wishes)),
                Err(refusal) => harvester.refused.push(Refused { refusal, is_of_manifest: true }),
            }
        }
        for found in (reach == Reach::Everything).then(|| harvester.folder.scan()).into_iter().flatten() {
            match found {
                Ok(path) => harvester.visit(&path, None),
                Err(refusal) => harvester.refused.push(Refused { refusal, is_of_manifest: false }),
            }
        }
        harvester.finish(reach)
    }

    /// What dropping the sandbox would lose. It reads no file of the folder, and changes nothing.
    pub fn unsaved(&self) -> Result<Unsaved> {
        let index = self.index()?;
        let unsaved = index.items.iter().filter(|item| !item.artifact.saved);
        let mut keys: BTreeSet<_> = unsaved.map(|item| (item.maker.as_deref(), item.artifact.path.clone())).collect();
        if let Some(folder) = self.open_source()? {
            let named = folder.manifest(&self.inside).into_iter().flatten().map(|entry| entry.path);
            for path in named.chain(folder.scan().into_iter().flatten()).filter(|path| !is_manifest(path)) {
                let waiting = precheck(&folder, &index, &path, self.total).ok().flatten();
                keys.extend(waiting.map(|(name, _)| (None, name.to_owned())));
            }
        }
        Ok(Unsaved { artifacts: keys.len(), refused: index.refused.into_iter().map(|it| it.refusal).collect() })
    }
}

fn is_manifest(path: &RelPath) -> bool {
    path.as_bytes() == MANIFEST.as_bytes()
}

impl Harvester<'_> {
    fn visit(&mut self, path: &RelPath, wishes: Option<Wishes>) {
        if is_manifest(path) || !self.visited.insert(path.as_bytes().into()) {
            return;
        }
        let outcome = match precheck(&self.folder, &self.changing.index, path, self.changing.store.total) {
            Ok(Some((name, format))) => self.take(path, name, format, wishes),
            Ok(None) => return self.keep(path, wishes),
            Err(fault) => Err(fault),
        };
        if let Err(fault) = outcome {
            self.refused
                .push(Refused { refusal: fault.of(path.as_bytes()), is_of_manifest: fault.check == Check::Missing });
        }
    }

    fn take(&mut self, path: &RelPath, name: &str, format: Format, wishes: Option<Wishes>) -> Result<(), Fault> {
        self.changing.index.seen.remove(name);
        let (bytes, fingerprint) = self.folder.read(path, MAX_FILE)?;
        if bytes.len() as u64 > MAX_FILE {
            return Err(too_large());
        }
        let checked = format.check(&bytes);
        if checked.is_ok() {
            let index = &self.changing.index;
            let old = index.position(None, name).map(|at| index.items[at].artifact.description.clone());
            let Wishes { description, inline } =
                wishes.unwrap_or(Wishes { description: old.unwrap_or_default(), inline: true });
            let bare = describe(name, name, &bytes, format.mime(), inline && format.is_image());
            self.changing.put(None, Artifact { description, call: self.call, ..bare }, &bytes)?;
        }
        self.changing.index.seen.extend(fingerprint.map(|fingerprint| (name.to_owned(), fingerprint)));
        checked
    }

    /// For a file that is as it was: its refusal stands, and only its description can be new.
    fn keep(&mut self, path: &RelPath, wishes: Option<Wishes>) {
        let (name, index) = (String::from_utf8_lossy(path.as_bytes()), &mut self.changing.index);
        let earlier = index.refused.iter().filter(|old| !old.is_of_manifest && *old.refusal.path == *path.as_bytes());
        self.refused.extend(earlier.cloned());
        if let (Some(at), Some(Wishes { description, inline })) = (index.position(None, &name), wishes) {
            let artifact = &mut index.items[at].artifact;
            artifact.inline = inline && Format::named(&name).is_some_and(Format::is_image);
            artifact.description = description;
        }
    }

    fn finish(self, reach: Reach) -> Result<Harvest> {
        let Self { mut changing, visited, mut refused, .. } = self;
        let key = |it: &Refused| (it.refusal.path.clone(), it.refusal.reason.clone());
        if reach == Reach::Everything {
            changing.index.seen.retain(|name, _| visited.contains(&name.as_str().into()));
        } else {
            let stands = |old: &&Refused| !old.is_of_manifest && !visited.contains(&old.refusal.path);
            refused.extend(changing.before.refused.iter().filter(stands).cloned());
        }
        refused.sort_by_cached_key(key);
        refused.dedup_by_key(|it| key(it));
        let known: BTreeSet<_> = changing.before.refused.iter().map(key).collect();
        changing.news.refused =
            refused.iter().filter(|it| !known.contains(&key(it))).map(|it| it.refusal.clone()).collect();
        changing.index.refused = refused;
        changing.commit()
    }
}
