//! The user's cache of images, as sandboxes and `image` use it.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::process::{Signal, WaitOptions, getpid};
use sandtree_backends::ids::{self, Subordinate};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Lock, Progress, RelPath, Tree};
use sandtree_images::{Image, Listed, Progress as Step, Removed, Source, Store};
use sandtree_layers::sealing;
use sandtree_policy::Policy;
use sandtree_protocol::{Account, Channel};
use sandtree_sys::process::{Namespaces, fork};

use crate::delegation::die_with;
use crate::{Project, Wishes};

const USUAL_CAP: u64 = 50 << 30;

/// In a sandbox's folder: what keeps its image in the cache.
pub(crate) const LEASE: &str = "image";

pub struct Images(pub(crate) Store);

impl Project {
    pub(crate) fn images_under(&self, policy: &Policy) -> Images {
        let cap = policy.image_cache().unwrap_or(USUAL_CAP);
        Images(Store::new(self.user.host.state.join("images"), cap, ids::remove_tree))
    }

    pub fn images(&self) -> Result<Images> {
        self.make_state()?;
        Ok(self.images_under(&self.policy(&Wishes::default())?))
    }
}

fn show(step: Step, source: &Source, progress: &dyn Progress) {
    let megabytes = |bytes: u64| bytes.div_ceil(1 << 20);
    match step {
        Step::Bytes { layer, of, done, total } => {
            progress.show(&format!("layer {layer} of {of}: {} of {} MB", megabytes(done), megabytes(total)));
        }
        Step::WaitingForPull => progress.show("waiting for another pull"),
        Step::RateLimited { seconds } => progress.tell(&format!("the registry of {source} asks to wait {seconds} s")),
        Step::Started { .. } | Step::AlreadyHere { .. } | Step::Unpacked { .. } => {}
    }
}

impl Images {
    /// Looks for a newer image also where the cache has one of that name.
    pub fn pull(&self, name: &str, progress: &dyn Progress) -> Result<Image> {
        self.fetch(&Source::parse(name)?, progress)
    }

    pub fn list(&self) -> Result<Vec<Listed>> {
        self.0.list()
    }

    pub fn remove(&self, name: &str) -> Result<Removed> {
        self.0.remove(name)
    }

    pub(crate) fn get(&self, source: &Source, progress: &dyn Progress) -> Result<Image> {
        self.0.cached(source)?.map_or_else(|| self.fetch(source, progress), Ok)
    }

    /// In a process of its own, so that no keeper inherits the memory that has held a registry's login.
    fn fetch(&self, source: &Source, progress: &dyn Progress) -> Result<Image> {
        let action = || format!("pull {source}");
        let ((ours, theirs), caller) = (UnixStream::pair().doing(action)?, getpid());
        let keep = [theirs.as_raw_fd()];
        progress.tell(&format!("pulling {source}"));
        let pull = || {
            let (mut channel, mut watcher) = (Channel::new(theirs), |step| show(step, source, progress));
            let pulled = die_with(caller).doing(action).and_then(|()| self.0.pull(source, &mut watcher));
            progress.show("");
            channel.send(&pulled.map(|image| image.id));
            i32::from(channel.wait::<()>().is_err())
        };
        let puller = fork(Namespaces::empty(), &keep, pull).doing(action)?;
        let answer = Channel::new(ours).wait::<Result<String>>();
        let _ = rustix::process::kill_process(puller, Signal::KILL);
        let _ = rustix::process::waitpid(Some(puller), WaitOptions::empty());
        let killed = || Error::new("pull_failed", format!("the process that pulls {source} was killed"), "try again");
        self.0.image(&answer.doing(action)?.ok_or_else(killed)??)
    }

    /// The folder of `layer` in which each file has the owner that the image gives it. It is made once for each account.
    pub(crate) fn owned_layer(&self, layer: &str, ids: Subordinate, account: &Account) -> Result<PathBuf> {
        let files = self.0.layer(layer);
        let owned = files.with_file_name(format!("owned-{}-{}-{}-{}", account.uid, account.gid, ids.uids, ids.gids));
        if owned.exists() {
            return Ok(owned);
        }
        let action = || "give the image's files to its users";
        let (_lock, owners) = (Lock::wait(&files).doing(action)?, self.0.owners(layer)?);
        let owner_of = |path: &RelPath| ids.outside(account, owners.get(path.as_path()).copied().unwrap_or_default());
        let make = |draft: &Path| {
            sandtree_files::remove_tree(draft)?;
            sealing::reown(Tree::open(&files)?, draft, &owner_of)?;
            rustix::fs::syncfs(std::fs::File::open(draft)?)?;
            std::fs::rename(draft, &owned)
        };
        if !owned.exists() {
            ids.as_owner(&[], || make(&owned.with_added_extension("new")).doing(action))?;
        }
        Ok(owned)
    }
}
