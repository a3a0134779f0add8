//! On the near side: what a pod may ask for, and the key of each. Two parcels with one key are equal in all that the mirror carries.
//!
//! A layer's key is random, and is an attribute of its folder. So it stays with a top layer that is sealed, and no copy
//! of that, nor a layer that is compacted from it, has it too.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::XattrFlags;
use rustix::io::Errno;
use sandtree_files::{Digest, RelPath, Stamp, optional, random_hex};
use sandtree_mirror::{Flow, Folder, Form};

use super::{Consignment, INCOMING, UPPER};
use crate::View;
use crate::site::Outing;
use crate::site::far::{TOP, place_of_objects};

const OF_LAYER: &str = "user.sandtree.parcel";

/// On the pin, so that a tree has one key for git's objects, whatever the user commits meanwhile.
const OF_OBJECTS: &str = "user.sandtree.objects";

pub struct Supply {
    pub consignment: Consignment,
    /// For each key.
    parcels: Vec<Vec<Folder>>,
    top: PathBuf,
    is_dropped: fn() -> bool,
}

fn read(folder: &Path, attribute: &str) -> io::Result<Option<Vec<u8>>> {
    let mut value = [0; 256];
    match rustix::fs::getxattr(folder, attribute, &mut value[..]) {
        Err(Errno::NODATA) => Ok(None),
        length => Ok(Some(value[..length?].to_vec())),
    }
}

/// Of several who give one at once, the first is kept.
fn read_or_give(folder: &Path, attribute: &str, new: impl Fn() -> io::Result<String>) -> io::Result<Vec<u8>> {
    if let Some(value) = read(folder, attribute)? {
        return Ok(value);
    }
    match rustix::fs::setxattr(folder, attribute, new()?.as_bytes(), XattrFlags::CREATE) {
        Ok(()) | Err(Errno::EXIST) => read(folder, attribute)?.ok_or(Errno::NODATA.into()),
        Err(error) => Err(error.into()),
    }
}

/// For a new layer that is made again at each start, and all of which `description` says.
pub(super) fn name_by(layer: &Path, description: &str) -> io::Result<()> {
    read_or_give(layer, OF_LAYER, || Ok(Digest::of(description.as_bytes()).to_string())).map(drop)
}

/// `choice` says which of what has that `name` is meant.
fn key(name: &[u8], choice: &[&[u8]]) -> String {
    Digest::of(&[&[name], choice].concat().join(&0)).to_string()
}

/// Objects never change, so these folders hold the same for as long as none of them, or of those in them, does.
fn state_of_objects(Outing { view, state, .. }: &Outing) -> io::Result<String> {
    let (now, mut marks) = (Stamp::now()?, Vec::new());
    // The store in the state folder only keeps the others' objects alive.
    for (folder, _) in view.objects.iter().filter(|(folder, _)| !folder.starts_with(state)) {
        let inner = optional(fs::read_dir(&**folder))?.into_iter().flatten().flatten().map(|entry| entry.path());
        for status in inner.chain([folder.to_path_buf()]).flat_map(fs::metadata) {
            marks.push((status.dev(), status.ino(), status.ctime() * 1_000_000_000 + status.ctime_nsec()));
        }
    }
    marks.sort_unstable();
    let is_settled = !marks.is_empty() && marks.iter().all(|&(.., changed)| now.is_after(changed));
    Ok(if is_settled { Digest::of(format!("{marks:?}").as_bytes()).to_string() } else { random_hex(32) })
}

fn folders_of_layer(view: &View, layer: &Path, withheld: &[RelPath]) -> Vec<Folder> {
    let places = view.own_zones().map(|zone| zone.place());
    let folder = |place: RelPath| {
        let inner = withheld.iter().filter_map(|path| RelPath::below(place.as_path(), path.as_path()));
        let folder = Folder::new(format!("{INCOMING}/{place}"), place.under(layer), Flow::Out);
        Folder { form: Form::Layer, left_out: inner.map(|path| path.as_bytes().into()).collect(), ..folder }
    };
    places.filter(|place| !withheld.contains(place) && place.under(layer).is_dir()).map(folder).collect()
}

impl Supply {
    /// `base` is the pin and the frozen project, of which the places in `withheld` are not sent. The top layer loses its
    /// key, since it is about to change.
    pub(super) fn new(
        outing @ Outing { view, top, .. }: &Outing,
        (upper, base): (&[PathBuf], &[PathBuf; 2]),
        withheld: &[RelPath],
        is_dropped: fn() -> bool,
    ) -> io::Result<Self> {
        let (mut keys, mut parcels) = (Vec::new(), Vec::new());
        for (layer, withheld) in upper.iter().map(|it| (it, &[][..])).chain(base.iter().map(|it| (it, withheld))) {
            let folders = folders_of_layer(view, layer, withheld);
            if !folders.is_empty() {
                let name = read_or_give(layer, OF_LAYER, || Ok(random_hex(32)))?;
                keys.push(key(&name, &Vec::from_iter(withheld.iter().map(RelPath::as_bytes))));
                parcels.push(folders);
            }
        }
        let place = |inside: &Path| format!("{INCOMING}/{}", place_of_objects(inside));
        let objects = Vec::from_iter(view.objects.iter().map(|it| Folder::new(place(&it.1), &*it.0, Flow::Out)));
        let has_objects = !objects.is_empty();
        if has_objects {
            let name = read_or_give(&base[0], OF_OBJECTS, || state_of_objects(outing))?;
            keys.push(key(&name, &Vec::from_iter(objects.iter().map(|folder| folder.place.as_bytes()))));
            parcels.push(objects);
        }
        let name = read(top, OF_LAYER)?;
        name.iter().try_for_each(|_| rustix::fs::removexattr(top, OF_LAYER))?;
        let consignment = Consignment { keys, has_objects, top: name.map(|name| key(&name, &[])) };
        Ok(Self { consignment, parcels, top: top.into(), is_dropped })
    }

    /// The folders for the key with this number.
    pub fn parcel(&self, number: usize) -> Option<Vec<Folder>> {
        self.parcels.get(number).cloned()
    }

    /// The other is git's objects, among which the host's git may be at work.
    pub fn is_layer(&self, number: usize) -> bool {
        number + usize::from(self.consignment.has_objects) < self.parcels.len()
    }

    /// What is to be mirrored in place of `plain`, once the pod has all parcels.
    pub fn over_layers(&self, mut plain: Vec<Folder>, has_top: bool) -> Vec<Folder> {
        plain.retain(|folder| folder.flow == Flow::Both);
        for folder in &mut plain {
            if let Some(zone) = folder.place.strip_prefix(TOP).and_then(|rest| rest.strip_prefix('/')) {
                let is_there = has_top && self.consignment.top.is_some();
                folder.form =
                    Form::Overlay { upper: self.top.join(zone), far_upper: format!("{UPPER}/{zone}"), is_there };
            }
        }
        plain
    }

    /// For a sandbox that has ended, with both sides equal. `keep` has the pod keep its upper folder under a key.
    pub fn label_top(&self, keep: impl FnOnce(String) -> bool) {
        let name = random_hex(32);
        if !(self.is_dropped)() && keep(key(name.as_bytes(), &[])) {
            // Without it, the layer is sent again.
            let _ = rustix::fs::setxattr(&self.top, OF_LAYER, name.as_bytes(), XattrFlags::empty());
        }
    }
}
