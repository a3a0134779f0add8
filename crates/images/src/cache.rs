//! What the store holds, and taking things out of it.
//!
//! An image that is leased or pinned stays, and so does a layer that an image or a running pull has. An image leaves
//! before its layers do, also across a crash.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use sandtree_error::{Context, Error, Result};
use serde::Serialize;

use crate::digest::is_hex;
use crate::lock::{Pin, Turn, if_present};
use crate::scratch::{children, sync};
use crate::source::Source;
use crate::store::{Image, RECORD, Store, not_here};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Listed {
    pub id: String,
    /// The sources that gave it. None, once they have all moved on.
    pub names: Vec<String>,
    /// With the layers that it shares, and its flattened folders.
    pub bytes: u64,
    pub used: SystemTime,
    /// How many leases it has.
    pub sandboxes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Removed {
    pub id: String,
    pub names: Vec<String>,
    /// What that freed.
    pub bytes: u64,
}

struct Held {
    listed: Listed,
    layers: Vec<String>,
    flattened: u64,
}

/// The store at one moment, which is exact while its lock is held.
struct Inventory {
    /// The least recently used first.
    images: Vec<Held>,
    layers: BTreeMap<String, u64>,
    /// What each layer was unpacked from.
    digests: BTreeMap<String, String>,
}

impl Inventory {
    fn bytes(&self) -> u64 {
        self.layers.values().sum::<u64>() + self.images.iter().map(|held| held.flattened).sum::<u64>()
    }

    /// Those of `layers` that no image has. A mended record may name another copy of a layer than its sandboxes do,
    /// so a leased image has every copy.
    fn unused<'a>(&self, layers: impl IntoIterator<Item = &'a String>) -> Vec<String> {
        let used: BTreeSet<&String> = self.images.iter().flat_map(|held| &held.layers).collect();
        let leased = self.images.iter().filter(|held| held.listed.sandboxes > 0).flat_map(|held| &held.layers);
        let leased = BTreeSet::from_iter(leased.filter_map(|id| self.digests.get(id)));
        let is_copy = |id: &String| self.digests.get(id).is_some_and(|digest| leased.contains(digest));
        layers.into_iter().filter(|id| !used.contains(id) && !is_copy(id)).cloned().collect()
    }
}

impl Store {
    /// The most recently used first.
    pub fn list(&self) -> Result<Vec<Listed>> {
        if !self.exists()? {
            return Ok(Vec::new());
        }
        Ok(self.inventory()?.images.into_iter().rev().map(|held| held.listed).collect())
    }

    /// Removes an image with all its names, and the layers that only it had.
    pub fn remove(&self, name_or_id_prefix: &str) -> Result<Removed> {
        let wanted = name_or_id_prefix;
        if !self.exists()? {
            return Err(not_here(wanted));
        }
        let lock = self.lock()?;
        let mut inventory = self.inventory()?;
        let Listed { id, names, sandboxes, .. } = find(&inventory, wanted)?.clone();
        let before = inventory.bytes();
        if !self.evict(&mut inventory, &id)? {
            let users = match sandboxes {
                0 => "another command".into(),
                1 => "1 sandbox".into(),
                count => format!("{count} sandboxes"),
            };
            let hint = "discard the sandboxes that run on it first; sandtree ls lists those of a project";
            return Err(Error::new("image_in_use", format!("cannot remove {wanted}: it is in use by {users}"), hint));
        }
        drop(lock);
        self.sweep(false)?;
        Ok(Removed { id, names, bytes: before - inventory.bytes() })
    }

    /// Deletes what crashed and failed pulls left, their finished layers too. Returns the bytes freed.
    pub fn collect_garbage(&self) -> Result<u64> {
        if !self.exists()? {
            return Ok(0);
        }
        for work in self.ids("locks")? {
            let path = self.folder.join("locks").join(work);
            if let Some(_right) = Pin::alone(&path)? {
                fs::remove_file(&path).doing(|| format!("remove {}", path.display()))?;
            }
        }
        let lock = self.lock()?;
        let mut inventory = self.inventory()?;
        self.drop_unused_layers(&mut inventory)?;
        for name in self.names()?.iter().filter(|name| !self.image_folder(&name.image).exists()) {
            self.forget(&name.source)?;
        }
        drop(lock);
        self.sweep(true)
    }

    /// Evicts until the store, with `image` in it, is under the cap. Evicts nothing if that cannot be reached.
    pub(crate) fn make_room(&self, image: &Image, _lock: &Turn) -> Result<()> {
        let mut inventory = self.inventory()?;
        if inventory.bytes() <= self.cap_bytes {
            return Ok(());
        }
        let (staying, spare): (Vec<&Held>, _) =
            inventory.images.iter().partition(|held| held.listed.sandboxes > 0 || held.listed.id == image.id);
        let layers: BTreeSet<&String> = staying.iter().flat_map(|held| &held.layers).chain(&image.layers).collect();
        let needed = layers.iter().filter_map(|id| inventory.layers.get(*id)).sum::<u64>()
            + staying.iter().map(|held| held.flattened).sum::<u64>();
        if needed > self.cap_bytes {
            // One that is damaged counts as having every layer, and is then the better explanation.
            staying.iter().try_for_each(|held| self.find_image(&held.listed.id).map(drop))?;
            let cap = size(self.cap_bytes);
            let message = format!("with the images in use it takes {}, and the cache's cap is {cap}", size(needed));
            let hint = "raise image_cache in the policy, or discard sandboxes that run on other images";
            return Err(Error::new("image_too_large", message, hint));
        }
        let spare: Vec<String> = spare.iter().map(|held| held.listed.id.clone()).collect();
        self.drop_unused_layers(&mut inventory)?;
        for id in spare {
            if inventory.bytes() > self.cap_bytes {
                self.evict(&mut inventory, &id)?;
            }
        }
        Ok(())
    }

    /// The layers of failed pulls stay for the next try only while the cap allows.
    pub(crate) fn trim_unused_layers(&self) -> Result<()> {
        let _lock = self.lock()?;
        let mut inventory = self.inventory()?;
        if inventory.bytes() > self.cap_bytes { self.drop_unused_layers(&mut inventory) } else { Ok(()) }
    }

    /// Returns false if the image is in use.
    fn evict(&self, inventory: &mut Inventory, id: &str) -> Result<bool> {
        let folder = self.image_folder(id);
        let Some(right) = Pin::alone(&folder)? else { return Ok(false) };
        // Counted again, now that no lease can be added.
        if fs::metadata(folder.join(RECORD)).doing(|| format!("read {}", folder.display()))?.nlink() > 1 {
            return Ok(false);
        }
        self.discard(&folder, right)?;
        sync(&self.folder.join("images"))?;
        let gone: Vec<Held> = inventory.images.extract_if(.., |held| held.listed.id == id).collect();
        for held in gone {
            held.listed.names.iter().try_for_each(|name| self.forget(name))?;
            let unused = inventory.unused(&held.layers);
            self.drop_layers(inventory, unused)?;
        }
        Ok(true)
    }

    fn forget(&self, source: &str) -> Result<()> {
        if_present(fs::remove_file(self.name_path(source))).map(drop).doing(|| format!("forget the name {source}"))
    }

    fn drop_unused_layers(&self, inventory: &mut Inventory) -> Result<()> {
        let unused = inventory.unused(inventory.layers.keys());
        self.drop_layers(inventory, unused)
    }

    fn drop_layers(&self, inventory: &mut Inventory, ids: Vec<String>) -> Result<()> {
        for id in ids {
            let folder = self.layer_folder(&id);
            if let Some(right) = Pin::alone(&folder)? {
                self.discard(&folder, right)?;
                inventory.layers.remove(&id);
            }
        }
        // Or a crash could bring back the name of a layer whose files were deleted.
        sync(&self.folder.join("layers"))
    }

    fn ids(&self, part: &str) -> Result<Vec<String>> {
        let paths = children(&self.folder.join(part))?;
        Ok(paths.iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    fn inventory(&self) -> Result<Inventory> {
        let (mut layers, mut digests) = (BTreeMap::new(), BTreeMap::new());
        for id in self.ids("layers")? {
            // A layer whose record is lost must not keep its image from being listed and removed.
            let record = self.open_layer(&id).ok().map(|layer| layer.record);
            layers.insert(id.clone(), record.as_ref().map_or(0, |record| record.bytes));
            digests.extend(record.map(|record| (id, record.diff_id)));
        }
        let mut names: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for name in self.names()? {
            names.entry(name.image).or_default().insert(name.source);
        }
        let mut images = Vec::new();
        for id in self.ids("images")?.into_iter().filter(|id| is_hex(id)) {
            let record = self.image_folder(&id).join(RECORD);
            let status = if_present(fs::metadata(&record)).doing(|| format!("read {}", record.display()))?;
            let own = match self.find_image(&id) {
                // It may have any of the layers.
                Err(_) if self.is_damaged(&id) => Some(layers.keys().cloned().collect()),
                found => found?.map(|image| image.layers),
            };
            let (Some(status), Some(own)) = (status, own) else { continue };
            let flattened = self.flattened_bytes(&id)?;
            let listed = Listed {
                names: names.remove(&id).into_iter().flatten().collect(),
                id,
                bytes: flattened + own.iter().filter_map(|id| layers.get(id)).sum::<u64>(),
                used: status.modified().unwrap_or(SystemTime::UNIX_EPOCH),
                sandboxes: status.nlink().saturating_sub(1),
            };
            images.push(Held { listed, layers: own, flattened });
        }
        images.sort_by_key(|held| held.listed.used);
        Ok(Inventory { images, layers, digests })
    }
}

/// A name goes before an id that starts with the same letters.
fn find<'a>(inventory: &'a Inventory, wanted: &str) -> Result<&'a Listed> {
    let images = || inventory.images.iter().map(|held| &held.listed);
    let name = Source::parse(wanted).ok().map(|source| source.to_string());
    if let Some(named) = name.and_then(|name| images().find(|listed| listed.names.contains(&name))) {
        return Ok(named);
    }
    let prefix = wanted.strip_prefix("sha256:").unwrap_or(wanted);
    let mut matching = images().filter(|listed| is_hex(prefix) && listed.id.starts_with(prefix));
    match (matching.next(), matching.next()) {
        (Some(only), None) => Ok(only),
        (None, _) => Err(not_here(wanted)),
        _ => {
            Err(Error::new("image_ambiguous", format!("several image ids start with {prefix}"), "give more of the id"))
        }
    }
}

pub fn too_large(cap: u64) -> Error {
    let message = format!("the image is larger than the cache's cap of {}", size(cap));
    Error::new("image_too_large", message, "raise image_cache in the policy")
}

fn size(bytes: u64) -> String {
    let unit = [(30, 'G'), (20, 'M'), (10, 'K')].into_iter().find(|(shift, _)| bytes >> shift > 0);
    unit.map_or_else(
        || format!("{bytes} bytes"),
        |(shift, unit)| format!("{:.1}{unit}", bytes as f64 / f64::from(1 << shift)),
    )
}
