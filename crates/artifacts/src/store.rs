//! One sandbox's stored artifacts: an index, and the contents of each in a file named for their hash.
//!
//! Whoever changes it holds its lock. Contents reach the disk first, then the events are logged, and then the index is
//! replaced. So a kill can have an event logged twice, but leaves nothing stored that is not logged or not whole.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Digest, Lock, durable, escape, optional};
use sandtree_log::{Artifact, Description, Log, What};

use crate::index::Index;
use crate::rules::{Check, Fault, one_line};
use crate::{Harvest, content};

const INDEX: &str = "index.json";

/// The folder of names that collected files get.
const COLLECTED: &str = "collected";

pub struct Store {
    /// It is made when there is first something to record.
    pub folder: PathBuf,
    /// The artifact folder: on the host, and as the sandbox has it.
    pub source: PathBuf,
    pub inside: PathBuf,
    /// How many bytes may be stored.
    pub total: u64,
    pub log: Log,
}

/// The store, locked. Nothing counts until it is committed.
pub(crate) struct Changing<'a> {
    pub store: &'a Store,
    pub index: Index,
    pub before: Index,
    /// What is to be logged.
    pub news: Harvest,
    unsynced: Vec<File>,
    _lock: Lock,
}

/// An artifact that has yet to be given its place.
pub(crate) fn describe(name: &str, path: &str, bytes: &[u8], mime: &str, inline: bool) -> Artifact {
    Artifact {
        reference: String::new(),
        name: name.into(),
        path: path.into(),
        from: None,
        version: 1,
        mime: mime.into(),
        size: bytes.len() as u64,
        digest: Digest::of(bytes),
        inline,
        description: Description::default(),
        call: None,
        saved: false,
    }
}

impl Store {
    pub(crate) fn index(&self) -> Result<Index> {
        Ok(durable::load(&self.folder.join(INDEX))?.unwrap_or_default())
    }

    pub(crate) fn change(&self) -> Result<Changing<'_>> {
        let made = fs::create_dir(&self.folder).or_else(|error| if self.folder.exists() { Ok(()) } else { Err(error) });
        let _lock = made.and_then(|()| Lock::wait(&self.folder)).doing(|| "open the sandbox's artifacts")?;
        let index = self.index()?;
        Ok(Changing {
            store: self,
            before: index.clone(),
            index,
            news: Harvest::default(),
            unsynced: Vec::new(),
            _lock,
        })
    }

    /// All that is stored, and the refusals that still hold.
    pub fn all(&self) -> Result<Harvest> {
        let Index { items, refused, .. } = self.index()?;
        Ok(Harvest {
            stored: items.into_iter().map(|item| item.artifact).collect(),
            refused: refused.into_iter().map(|refused| refused.refusal).collect(),
        })
    }

    fn blob(&self, digest: Digest) -> PathBuf {
        self.folder.join(digest.to_string())
    }

    pub fn bytes(&self, artifact: &Artifact) -> Result<Vec<u8>> {
        let (file, name) = (self.blob(artifact.digest), &artifact.name);
        match optional(fs::read(&file)).doing(|| format!("read the artifact {name}"))? {
            Some(bytes) if Digest::of(&bytes) == artifact.digest => Ok(bytes),
            Some(_) => Err(durable::damaged(&file, format!("it does not have the hash of {name}"))),
            None => Err(Error::new(
                "artifact_not_found",
                format!("version {} of {name} is no longer stored", artifact.version),
                "only the newest is kept; list the artifacts again",
            )),
        }
    }

    /// Stores a file that the caller has named, whatever it holds. It is on the disk when this returns.
    pub fn add_collected(&self, path: &Path, bytes: &[u8]) -> Result<Result<Artifact, Fault>> {
        let plain = |text: &std::ffi::OsStr| escape::name(text.as_encoded_bytes()).into_owned();
        let mut name = one_line(&path.file_name().unwrap_or_default().to_string_lossy(), 200);
        name.truncate(name.floor_char_boundary(200));
        let name = format!("{COLLECTED}/{}{name}", if name.is_empty() || name.starts_with('.') { "_" } else { "" });
        let (mime, inline) = content::identify(&name, bytes);
        let mut changing = self.change()?;
        let stored = changing.put(None, describe(&name, &plain(path.as_os_str()), bytes, mime, inline), bytes);
        changing.commit().map(|_| stored)
    }

    /// Gives `parent` all that it has not got, under the `name` of this sandbox. What it takes counts as saved here.
    pub fn hand_up(&self, parent: &Store, name: &str, id: &str) -> Result<Harvest> {
        if self.index()?.items.is_empty() {
            return Ok(Harvest::default());
        }
        let (mut own, mut other) = (self.change()?, parent.change()?);
        for item in &mut own.index.items {
            let (artifact, maker) = (&mut item.artifact, item.maker.as_deref().unwrap_or(id));
            let from = artifact.from.clone().or_else(|| Some(name.into()));
            let handed = Artifact { name: format!("{name}/{}", artifact.name), from, call: None, ..artifact.clone() };
            match other.put(Some(maker), handed.clone(), &self.bytes(artifact)?) {
                Ok(_) => artifact.saved = true,
                Err(fault) => other.news.refused.push(fault.of(handed.name.as_bytes())),
            }
        }
        let news = other.commit()?;
        own.commit().map(|_| news)
    }

    /// For one that its owner has put somewhere safe. A version that has been replaced meanwhile marks nothing.
    pub fn mark_saved(&self, saved: &Artifact) -> Result<()> {
        let mut changing = self.change()?;
        let stored = changing.index.items.iter_mut().map(|item| &mut item.artifact);
        stored.filter(|it| it.name == saved.name && it.digest == saved.digest).for_each(|it| it.saved = true);
        changing.commit().map(drop)
    }
}

impl Changing<'_> {
    /// `bytes` have passed the checks of their contents.
    pub fn put(&mut self, maker: Option<&str>, artifact: Artifact, bytes: &[u8]) -> Result<Artifact, Fault> {
        self.index.room_for(maker, &artifact.path, self.store.total).admit(artifact.size)?;
        if !self.index.items.iter().any(|item| item.artifact.digest == artifact.digest) {
            let blob = self.store.blob(artifact.digest);
            let file = write_whole(&blob, bytes).map_err(|cause| format!("it cannot be stored: {cause}"));
            self.unsynced.push(file.map_err(|reason| Check::NotStored.fails(reason))?);
        }
        let (stored, is_new) = self.index.put(maker, artifact);
        self.news.stored.extend(is_new.then(|| stored.clone()));
        Ok(stored)
    }

    /// Gives what is new.
    pub fn commit(self) -> Result<Harvest> {
        let Self { store, index, before, news, unsynced, _lock } = self;
        unsynced.iter().try_for_each(File::sync_data).doing(|| "store the sandbox's artifacts")?;
        let stored = news.stored.iter().cloned().map(|artifact| What::Artifact(Box::new(artifact)));
        let events: Vec<What> = stored.chain(news.refused.iter().cloned().map(What::ArtifactRefused)).collect();
        if !events.is_empty() {
            let mut writer = store.log.lock()?;
            events.into_iter().try_for_each(|what| writer.append(what, Vec::new(), None))?;
        }
        if index != before {
            durable::save(&store.folder.join(INDEX), &index)?;
            let mut used: Vec<PathBuf> = index.items.iter().map(|item| store.blob(item.artifact.digest)).collect();
            used.push(store.folder.join(INDEX));
            // What cannot be removed now is by the next change.
            let files = fs::read_dir(&store.folder).into_iter().flatten().flatten().map(|entry| entry.path());
            files.filter(|file| !used.contains(file)).for_each(|file| drop(fs::remove_file(file)));
        }
        Ok(news)
    }
}

/// Readers take no lock, so a file has its name only once it is whole.
fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let draft = path.with_extension("new");
    let written = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| drop(fs::remove_file(&draft))).and_then(|()| File::open(path))
}
