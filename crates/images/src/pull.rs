//! Bringing an image into the store. A layer gets its name only when it is whole, verified and on disk, and keeps it
//! whatever becomes of the rest of the pull.
//!
//! Turns are taken in one order: the source's, then one layer's at a time or the store's.

use std::io::Read;
use std::path::Path;

use sandtree_error::{Context, Error, Result};

use crate::archive::{Archive, Layout, is_layout};
use crate::cache::too_large;
use crate::digest::Digest;
use crate::layer::{self, Layer, encode};
use crate::lock::Pin;
use crate::manifest::{Blob, Origin, Plan, invalid};
use crate::names::{Name, stamp};
use crate::progress::{Progress, Report, Watcher};
use crate::registry::Registry;
use crate::source::{Form, Place, Source};
use crate::stack::Stack;
use crate::store::{Image, RECORD, Store, damaged};
use crate::stream::{Hashed, buffered, decompress, read_failure};
use crate::unpack::Unpacker;

impl Store {
    /// Fetches what the store lacks of the image that `source` names now, and evicts others to keep under the cap.
    ///
    /// It blocks, and must not be called on a thread that drives an async runtime.
    pub fn pull(&self, source: &Source, watcher: &mut dyn Watcher) -> Result<Image> {
        let pulled = self.pull_in_turn(source, &Report::new(watcher));
        pulled.map_err(|error| Error { message: format!("cannot pull {source}: {}", error.message), ..error })
    }

    fn pull_in_turn(&self, source: &Source, report: &Report) -> Result<Image> {
        self.prepare()?;
        let before = self.name(source)?;
        let work = format!("source-{}", Digest::of(source.to_string().as_bytes()).hex());
        let turn = self.turn(&work, || report.tell(Progress::WaitingForPull))?;
        // Another pull ended while this one waited, and its result is as new.
        if self.name(source)? != before
            && let Some(image) = self.cached(source)?
        {
            return Ok(image);
        }
        let pulled = stamp(source).and_then(|stamp| Pull { store: self, source, stamp, report }.run());
        drop(turn);
        // Tidying up decides nothing about this pull, and the next one tries again.
        if pulled.is_err() {
            let _ = self.trim_unused_layers();
        }
        let _ = self.sweep(false);
        pulled
    }
}

struct Pull<'a, 'w> {
    store: &'a Store,
    source: &'a Source,
    stamp: Option<String>,
    report: &'a Report<'w>,
}

/// One layer of a plan.
struct Wanted<'a> {
    blob: &'a Blob,
    diff_id: &'a Digest,
    layer: usize,
    of: usize,
}

impl Pull<'_, '_> {
    fn run(&self) -> Result<Image> {
        let store = self.store;
        let scratch = store.scratch()?;
        let made = scratch.path.join("made.tar");
        let from_archive = |path: &Path, form| {
            let archive = Archive::open(path, &scratch, store.cap_bytes)?;
            self.fetch(&archive, archive.plan(form)?)
        };
        match &self.source.0 {
            Place::Registry(reference) => {
                let registry = Registry::new(reference, self.report)?;
                self.fetch(&registry, registry.plan()?)
            }
            Place::Engine(engine, name) => {
                let is_damaged = store.name(self.source)?.is_some_and(|name| store.is_damaged(&name.image));
                if !is_damaged && let Some(image) = store.cached(self.source)? {
                    return Ok(image);
                }
                engine.save(name, self.stamp.as_deref().unwrap_or(name), &made)?;
                from_archive(&made, Form::DockerArchive)
            }
            Place::Disk(form, path) if *form == Form::Layout || (*form == Form::Detected && is_layout(path)) => {
                if !is_layout(path) {
                    return Err(invalid("it is not a folder with an oci-layout file"));
                }
                let layout = Layout(path.clone());
                self.fetch(&layout, layout.plan()?)
            }
            Place::Disk(form, path) if *form == Form::Folder || (*form == Form::Detected && path.is_dir()) => {
                store.pack(path, &made)?;
                from_archive(&made, Form::Folder)
            }
            Place::Disk(form, path) => from_archive(path, *form),
        }
    }

    fn fetch(&self, origin: &dyn Origin, plan: Plan) -> Result<Image> {
        let (mut stack, mut pins, of) = (Stack::default(), Vec::new(), plan.layers.len());
        let known = Pin::shared(&self.store.image_folder(&plan.image.id))?;
        if known.is_some() && !self.store.is_damaged(&plan.image.id) {
            (1..=of).for_each(|layer| self.report.tell(Progress::AlreadyHere { layer, of }));
            return self.commit(self.store.image(&plan.image.id)?);
        }
        for ((blob, diff_id), layer) in plan.layers.iter().zip(1..) {
            let (layer, pin) = self
                .obtain(origin, &Wanted { blob, diff_id, layer, of }, &stack)
                .map_err(|error| Error { message: format!("layer {layer} of {of}: {}", error.message), ..error })?;
            stack.push(layer);
            pins.push(pin);
        }
        self.commit(Image { layers: stack.0.into_iter().map(|layer| layer.id).collect(), ..plan.image })
    }

    /// The layer is named for its digest. If that name is taken, by a copy that inherited other modes or by another
    /// digest with the same start, it is named for the layers below it too.
    fn obtain(&self, origin: &dyn Origin, wanted: &Wanted, below: &Stack) -> Result<(Layer, Option<Pin>)> {
        let (store, &Wanted { diff_id, layer, of, .. }) = (self.store, wanted);
        let chain: Vec<&str> = below.0.iter().map(|layer| layer.id.as_str()).chain([diff_id.as_str()]).collect();
        let on_this_stack = Digest::of(chain.join(" ").as_bytes());
        for id in [diff_id.short(), on_this_stack.short()] {
            let _turn = store.turn(&format!("layer-{id}"), || self.report.tell(Progress::WaitingForPull))?;
            let Some(pin) = Pin::shared(&store.layer_folder(id))? else {
                let pin = self.download(origin, wanted, below, id)?;
                self.report.tell(Progress::Unpacked { layer, of });
                return Ok((store.open_layer(id)?, pin));
            };
            let found = store.open_layer(id)?;
            if fits(&found, diff_id, below)? {
                self.report.tell(Progress::AlreadyHere { layer, of });
                return Ok((found, Some(pin)));
            }
        }
        Err(damaged(&store.layer_folder(on_this_stack.short()), format!("it is not the layer {diff_id}")))
    }

    fn download(&self, origin: &dyn Origin, wanted: &Wanted, below: &Stack, id: &str) -> Result<Option<Pin>> {
        let (cap, &Wanted { blob, diff_id, layer, of }) = (self.store.cap_bytes, wanted);
        let total = blob.size;
        if total > cap {
            return Err(too_large(cap));
        }
        self.report.tell(Progress::Started { layer, of, total });
        let scratch = self.store.scratch()?;
        let room = cap.saturating_sub(below.0.iter().map(|layer| layer.record.bytes).sum());
        let mut unpacker = Unpacker::new(&scratch.path, room, cap)?;
        let counted = |done| self.report.tell(Progress::Bytes { layer, of, done, total });
        let mut packed = Hashed::new(origin.open(blob)?, blob.digest.as_ref().map(Digest::hasher), counted);
        let unpacked = unpack(&mut packed, diff_id, &mut unpacker, cap);
        // A fault in the stream may stem from a damaged or broken download, which is then the better explanation.
        if unpacked.as_ref().err().is_none_or(|error| !matches!(&*error.code, "image_too_large" | "disk_full"))
            && let (Some(found), Some(expected)) = (packed.finish()?, &blob.digest)
        {
            expected.must_be("the layer", &found)?;
        }
        unpacked?;
        let (record, owners) = unpacker.finish(below)?;
        scratch.write(layer::OWNERS, &encode(&owners)?)?;
        scratch.write(layer::RECORD, &encode(&layer::Record { diff_id: diff_id.to_string(), ..record })?)?;
        scratch.publish(&self.store.layer_folder(id))
    }

    /// The layers of `image` must be pinned, or the image itself.
    fn commit(&self, image: Image) -> Result<Image> {
        let store = self.store;
        let lock = store.lock()?;
        let record = serde_json::to_vec(&image).unwrap_or_default();
        if store.is_damaged(&image.id) {
            // In place, since its other links are the leases.
            let path = store.image_folder(&image.id).join(RECORD);
            std::fs::write(&path, &record).doing(|| format!("mend {}", path.display()))?;
            crate::scratch::sync(&path)?;
        }
        // A pull from another source may have brought the same image meanwhile.
        let known = store.find_image(&image.id)?;
        let image = known.clone().unwrap_or(image);
        store.make_room(&image, &lock)?;
        if known.is_none() {
            let scratch = store.scratch()?;
            scratch.write(RECORD, &record)?;
            scratch.publish(&store.image_folder(&image.id))?;
        }
        store.mark_used(&image.id);
        let (source, stamp) = (self.source.to_string(), self.stamp.clone());
        let pull = store.name(self.source)?.map_or(0, |name| name.pull.wrapping_add(1));
        store.set_name(&Name { source, image: image.id.clone(), stamp, pull })?;
        Ok(image)
    }
}

fn unpack(packed: impl Read, diff_id: &Digest, unpacker: &mut Unpacker, cap: u64) -> Result<()> {
    // Headers and padding take no room, so the stream needs a bound of its own.
    let plain = decompress(packed).map_err(|cause| read_failure("the layer", &cause))?.take(cap.saturating_mul(8));
    let mut plain = Hashed::new(plain, Some(diff_id.hasher()), drop);
    unpacker.unpack(buffered(&mut plain))?;
    plain.finish()?.map_or(Ok(()), |found| diff_id.must_be("the layer's content", &found))
}

fn fits(layer: &Layer, diff_id: &Digest, below: &Stack) -> Result<bool> {
    for (name, traits) in &layer.record.inherited {
        if below.traits(layer::path(name))? != *traits {
            return Ok(false);
        }
    }
    Ok(layer.record.diff_id == diff_id.as_str())
}
