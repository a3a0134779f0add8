//! The layers that a sandbox has sealed or copied for its children.
//!
//! `layers/A-B` holds what it wrote between its forks number A and B. Its stack is read from those names, so sealing is
//! one rename, and compacting is one more. `layers/copy-N` is a copy of the top layer of a sandbox that was busy.
//! `layers/delta-ID` is what had changed since such a copy, and `layers/at-ID` takes the files back to the end of a call.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use sandtree_backends::ids;
use sandtree_backends::pause::Pause;
use sandtree_error::{Context, Result};
use sandtree_files::durable::damaged;
use sandtree_files::{Lock, Progress, RelPath, Tree, optional, random_hex, remove_tree};
use sandtree_layers::{Stack, delta, overlay, sealing};

use crate::Sandbox;

pub const LAYERS: &str = "layers";
const COPY: &str = "copy-";
const UNFINISHED: &str = "new";

/// This many layers of one length are compacted, so a stack grows with the logarithm of the number of forks.
const RUN: usize = 8;

type Span = (u64, u64);

fn name_of((first, last): &Span) -> String {
    format!("{first}-{last}")
}

impl Sandbox<'_> {
    fn layers(&self) -> PathBuf {
        self.folder.join(LAYERS)
    }

    pub(crate) fn has_been_forked(&self) -> bool {
        self.layers().exists()
    }

    /// Held to fork the sandbox, to merge into it, and to drop it or its layers.
    pub(crate) fn lock_family(&self) -> Result<Lock> {
        let made =
            fs::create_dir(self.layers()).or_else(|error| if self.has_been_forked() { Ok(()) } else { Err(error) });
        let lock =
            optional(made.and_then(|()| Lock::wait(&self.layers()))).doing(|| format!("lock \"{}\"", self.name))?;
        // It may have been dropped while we waited.
        lock.filter(|_| self.has_been_forked()).ok_or_else(|| self.project.no_such(&self.name))
    }

    fn layer_names(&self) -> Result<Vec<String>> {
        let list = || {
            optional(fs::read_dir(self.layers()))?.into_iter().flatten().map(|entry| Ok(entry?.file_name())).collect()
        };
        let names: std::io::Result<Vec<_>> = list();
        Ok(names
            .doing(|| format!("read the layers of \"{}\"", self.name))?
            .into_iter()
            .filter_map(|name| name.into_string().ok())
            .collect())
    }

    /// Topmost first.
    fn spans(&self) -> Result<Vec<Span>> {
        let parse = |name: &String| {
            name.split_once('-').and_then(|(first, last)| Some((first.parse().ok()?, last.parse().ok()?)))
        };
        let mut spans: Vec<Span> = self.layer_names()?.iter().filter_map(parse).collect();
        spans.sort_by_key(|&(first, last)| (std::cmp::Reverse(last), first));
        spans.dedup_by(|lower, upper| lower.1 >= upper.0);
        Ok(spans)
    }

    pub(crate) fn times_sealed(&self) -> Result<u64> {
        Ok(self.spans()?.first().map_or(0, |&(_, last)| last))
    }

    fn last_copy(&self) -> Result<Option<u64>> {
        Ok(self.layer_names()?.iter().filter_map(|name| name.strip_prefix(COPY)?.parse().ok()).max())
    }

    /// Topmost first.
    pub(crate) fn own_layers(&self) -> Result<Vec<PathBuf>> {
        let spans = self.spans()?;
        let ends_below = spans.iter().skip(1).map(|span| span.1).chain([0]);
        match spans.iter().zip(ends_below).find(|(span, below)| span.0 > below + 1) {
            Some((span, _)) => Err(damaged(&self.layers(), format!("the layer below {} is missing", name_of(span)))),
            None => Ok(spans.iter().map(|span| self.layers().join(name_of(span))).collect()),
        }
    }

    /// Those of its ancestors that its record names.
    fn named_layers(&self) -> Vec<PathBuf> {
        let layers = self.record.family.iter().flat_map(|family| &family.layers);
        layers.map(|layer| layer.under(&self.project.sandboxes_folder())).collect()
    }

    pub(crate) fn inherited_layers(&self) -> Result<Vec<PathBuf>> {
        let layers = self.named_layers();
        match layers.iter().find(|layer| layer.try_exists().is_ok_and(|exists| !exists)) {
            // They go after the sandbox does.
            Some(_) if !self.folder.exists() => Err(self.project.no_such(&self.name)),
            Some(layer) => Err(damaged(layer, format!("it is missing, and \"{}\" lies on it", self.name))),
            None => Ok(layers),
        }
    }

    /// All that is below the top layer.
    pub(crate) fn sealed_layers(&self) -> Result<Vec<PathBuf>> {
        Ok([self.own_layers()?, self.inherited_layers()?].concat())
    }

    /// The layers that show the sandbox's files as they are now, and will never change. The family's lock is held.
    pub(crate) fn layers_for_child(&self, progress: &dyn Progress) -> Result<Vec<RelPath>> {
        let copy = match self.lock_if_idle()? {
            Some(_lock) if self.is_copy() => {
                self.reconcile().and_then(|()| self.copy_top(Some(BTreeSet::new()), progress))?
            }
            Some(_lock) => self.reconcile().and_then(|()| self.seal(progress)).map(|()| Vec::new())?,
            None => {
                let own = self.as_parent()?;
                // The log then has the files just as the copy does.
                let writing = own.write()?;
                // What launched programs have mapped is not in that pause.
                let pause = writing.pause.as_ref().filter(|_| self.last_screen().is_none());
                // Only the mirror writes to these layers.
                let mapped = pause.map(Pause::mapped_names).or(self.is_layered_away().then(BTreeSet::new));
                self.copy_top(mapped, progress)?
            }
        };
        let own = copy.into_iter().chain(self.spans()?.iter().map(name_of).collect::<Vec<_>>());
        let own = own.map(|name| RelPath::root().join(self.name.as_str()).join(LAYERS).join(name));
        // On a site, a copy has all of every zone.
        let below = self.record.family.iter().filter(|_| self.record.view.site.is_none() || !self.is_copy());
        Ok(own.chain(below.flat_map(|family| family.layers.clone())).collect())
    }

    fn seal(&self, progress: &dyn Progress) -> Result<()> {
        let mut spans = self.spans()?;
        let (number, action) = (self.times_sealed()? + 1, || format!("seal the files of \"{}\"", self.name));
        if optional(Tree::open(&self.top()).and_then(|top| overlay::is_blank(&top))).doing(action)? != Some(false) {
            return Ok(());
        }
        let last_copy = self.last_copy()?.map(|number| self.layers().join(format!("{COPY}{number}")));
        let mut seal = || {
            last_copy.iter().try_for_each(|copy| optional(fs::remove_file(sealing::manifest_of(copy))).map(drop))?;
            spans.insert(0, (number, number));
            fs::rename(self.top(), self.layers().join(name_of(&spans[0])))?;
            fs::create_dir(self.top())?;
            while let Some(run) =
                spans.get(..RUN).filter(|run| run.iter().all(|span| span.1 - span.0 == run[0].1 - run[0].0))
            {
                let (whole, unfinished) = ((run[RUN - 1].0, run[0].1), self.layers().join(UNFINISHED));
                let trees = run.iter().map(|span| Tree::open(&self.layers().join(name_of(span))));
                let stack = Stack::new(trees.collect::<std::io::Result<Vec<_>>>()?);
                remove_tree(&unfinished).and_then(|()| sealing::flatten(&stack, &unfinished, progress))?;
                fs::rename(unfinished, self.layers().join(name_of(&whole)))?;
                spans.splice(..RUN, [whole]);
            }
            std::io::Result::Ok(())
        };
        self.track_sealing(number).and_then(|()| self.as_owner(|| seal().doing(action)))
    }

    /// Gives the names of the layers that stand for it, topmost first. Where the `mapped` files are not known, no earlier
    /// copy can vouch for any.
    fn copy_top(&self, mapped: Option<BTreeSet<OsString>>, progress: &dyn Progress) -> Result<Vec<String>> {
        let last = self.last_copy()?;
        let earlier = last.filter(|_| mapped.is_some()).map(|number| format!("{COPY}{number}"));
        let (copy, mapped) = (format!("{COPY}{}", last.unwrap_or(0) + 1), mapped.unwrap_or_default());
        let place = |name: &String| self.layers().join(name);
        // One that is cut short has no manifest and no child, so it lends nothing and is freed.
        let make = || {
            let (top, difference) = (Tree::open(&self.top())?, format!("delta-{}", random_hex(8)));
            if let Some(earlier) = earlier.as_ref().filter(|_| !self.is_copy())
                && delta::copy_difference(&top, &place(earlier), &place(&difference), &mapped)?
            {
                return Ok(vec![difference, earlier.clone()]);
            }
            let earlier = earlier.as_ref().map(place);
            sealing::copy_top(top, &place(&copy), earlier.as_deref(), &mapped, progress)?;
            self.is_copy().then(|| self.mark_whole(&place(&copy))).transpose().map(|_| vec![copy])
        };
        self.as_owner(|| make().doing(|| format!("copy the files of \"{}\"", self.name)))
    }

    /// Removes the layers that neither it nor a descendant uses, and gives how many. The family's lock is held.
    pub(crate) fn free_layers(&self) -> Result<usize> {
        let mut used: BTreeSet<PathBuf> = self.own_layers()?.into_iter().collect();
        // A record that cannot be read may name any of them.
        for name in self.project.names()? {
            used.extend(Sandbox::load(self.project, &name)?.iter().flat_map(Sandbox::named_layers));
        }
        // The next copy of a busy sandbox is made from the last.
        let last = self.last_copy()?.filter(|_| self.project.is_live(&self.name));
        used.extend(last.map(|number| self.layers().join(format!("{COPY}{number}"))));
        let mut unused: Vec<PathBuf> = self.layer_names()?.iter().map(|name| self.layers().join(name)).collect();
        unused.retain(|path| !used.contains(&path.with_extension("")));
        let free = || {
            // What was compacted must be on the disk before its parts go.
            if unused
                .iter()
                .any(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes()[0].is_ascii_digit()))
            {
                rustix::fs::syncfs(fs::File::open(self.layers())?)?;
            }
            unused.iter().try_for_each(|path| ids::remove_tree(path))
        };
        free().doing(|| format!("free the layers of \"{}\"", self.name))?;
        Ok(unused.iter().filter(|path| path.extension().is_none()).count())
    }
}
