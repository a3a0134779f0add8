//! What a sandbox's root is made of. The root starts empty, so whatever is not listed here does not exist inside.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Result};
use sandtree_files::{Kind, Status};
use sandtree_policy::Seal;
use sandtree_policy::folders::{SYSTEM, TEMPORARY};

pub(super) use super::mounts::{Mount, Overlay, Reader, Source};
use super::shown::Shown;
use super::spine::{self, Split};
use crate::{FROZEN, ImageRoot, Overlays, View, Workspace, Zone};

const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: &[(&str, &str)] = &[
    ("ptmx", "pts/ptmx"),
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

/// One sandbox's folders on the host. A relative path is from the caller's working folder, which may be renamed.
pub struct Places {
    /// The layer that takes the writes.
    pub top: PathBuf,
    /// The read-only layers below it, topmost first.
    pub sealed: Vec<PathBuf>,
    /// The read-only layer with git's pinned metadata.
    pub pin: PathBuf,
    /// How the names start of the folders that one start needs and the next does not.
    pub work: PathBuf,
    /// An empty folder to mount on. Only the sandbox's own mount namespace sees that.
    pub scratch: PathBuf,
    /// A file for what is found out about the kernel once in each boot.
    pub kernel_notes: PathBuf,
}

pub struct Plan {
    /// Of the policy that it is made from.
    pub(super) seal: Seal,
    pub(super) places: Places,
    pub(super) project: PathBuf,
    /// Where the host has its files.
    pub(super) source: PathBuf,
    pub(super) home: PathBuf,
    pub(super) image: Option<ImageRoot>,
    /// Each after the mounts that it is below.
    pub(super) mounts: Vec<Mount>,
    pub(super) hidden_in_layers: Vec<PathBuf>,
    /// Made read-only, once all is mounted.
    pub(super) read_only: Vec<PathBuf>,
    /// Folders of the root that may hold no mount point.
    pub(super) folders: Vec<PathBuf>,
    pub(super) links: Vec<(PathBuf, PathBuf)>,
    pub(super) home_files: Vec<(PathBuf, Vec<u8>)>,
    /// The overlay of the private zone. With home as its lower layer it is that of the tools zone, which holds both.
    /// On an image, it is the root.
    pub(super) shared: Overlay,
    /// The overlay of the tools zone, where other overlays have parts of that zone.
    pub(super) tools: Option<Overlay>,
    /// The copies to make before the start, because an overlay cannot have mounts below its lower folder.
    pub(super) splits: Vec<Split>,
    pub(super) is_root: bool,
    pub(super) is_nested: bool,
    pub(super) has_hosts_network: bool,
    /// Gets a socket of the sandbox's network namespace.
    pub(super) announce: Option<OwnedFd>,
    /// Its keeper is on another machine, and cannot tell its network namespace from that of its host.
    pub(crate) reports_routes: bool,
    /// Whether the top layer is an overlay's. If not, there is no shared overlay.
    pub(super) is_layered: bool,
    pub(super) has_overlays: bool,
    /// Whether the workspace shows the project's own files.
    pub(super) follows_project: bool,
    pub(super) host_mounts: Vec<PathBuf>,
}

impl Plan {
    /// `user` is the name for the sandbox's uid, where `/etc/passwd` has none. `await_pin` returns once the pin is whole.
    pub fn new(view: &View, seal: Seal, places: Places, user: &str, await_pin: &dyn Fn()) -> Result<Self> {
        let mut plan = Self {
            seal,
            places,
            project: view.project.to_path_buf(),
            source: view.source.as_ref().unwrap_or(&view.project).to_path_buf(),
            home: view.home.to_path_buf(),
            image: view.image.clone(),
            mounts: Vec::new(),
            read_only: view.read_only.iter().map(|path| path.to_path_buf()).collect(),
            hidden_in_layers: view.hidden_in_layers.iter().map(|path| path.to_path_buf()).collect(),
            folders: Vec::new(),
            links: view.links.iter().map(|(link, target)| (link.to_path_buf(), target.to_path_buf())).collect(),
            home_files: view.home_files.iter().map(|(file, bytes)| (file.under(&view.home), bytes.to_vec())).collect(),
            shared: Overlay { upper: Zone::Private.place(), ..Overlay::default() },
            tools: None,
            splits: Vec::new(),
            is_root: rustix::process::geteuid().is_root(),
            is_nested: view.is_nested,
            has_hosts_network: view.is_cooperative,
            announce: None,
            reports_routes: false,
            is_layered: view.overlays == Overlays::Stored,
            has_overlays: view.overlays != Overlays::None,
            follows_project: view.workspace == Workspace::Overlay && view.source.is_none(),
            host_mounts: spine::host_mounts()?,
        };
        plan.add_system(view, user).doing(|| "look at the system's folders")?;
        plan.add_toolchains(view)?;
        if view.workspace == Workspace::Copy || !spine::below(&plan.host_mounts, &view.project).is_empty() {
            await_pin();
        }
        plan.add_workspace(view)?;
        plan.add_grants(view).doing(|| "look at the paths that the policy grants")?;
        plan.add_skills(view)?;
        plan.sort();
        plan.leave_out_hidden(view);
        Ok(plan)
    }

    /// For a system that is an image, and so has none of the host's secrets.
    pub(crate) fn show_what_only_root_may_read(&mut self) {
        for mount in &mut self.mounts {
            if let Source::ReadOnly { reader, .. } = &mut mount.source {
                *reader = Reader::User;
            }
        }
    }

    pub(super) fn sort(&mut self) {
        self.mounts.sort_by(|a, b| a.target.cmp(&b.target));
    }

    pub(super) fn add(&mut self, target: impl Into<PathBuf>, source: Source) {
        self.mounts.push(Mount { target: target.into(), source });
    }

    fn add_system(&mut self, view: &View, user: &str) -> io::Result<()> {
        if let Some(image) = &view.image {
            self.add_image(image, view)?;
        } else if view.is_cooperative {
            self.add_whole_host()?;
        } else {
            self.add_private();
            let is_granted =
                |folder: &Path| view.read.iter().chain(&view.write_through).any(|top| folder.starts_with(top));
            let system = SYSTEM.iter().map(Path::new).filter(|folder| !is_granted(folder));
            for folder in system.chain(view.programs.iter().map(|folder| &**folder)) {
                // The user's own programs are theirs to read, and sysfs cannot show other owners.
                let is_own = folder.starts_with(&self.home) || folder.starts_with("/sys");
                self.add_read_only(Shown::new(folder, if is_own { Reader::User } else { Reader::Anyone }, view))?;
            }
        }
        for (host, inside) in &view.objects {
            let mut shown = Shown { target: inside.to_path_buf(), ..Shown::new(host, Reader::User, view) };
            // The kept objects are in sandtree's state, and are the one part of it that is meant to show.
            shown.hidden.clear();
            self.add_read_only(shown)?;
        }
        let dev = Path::new("/dev");
        DEVICES.iter().for_each(|name| self.add(dev.join(name), Source::Device));
        self.links.extend(DEVICE_LINKS.iter().map(|(name, target)| (dev.join(name), target.into())));
        self.add("/dev/pts", Source::Terminals);
        self.add("/dev/shm", Source::SharedMemory);
        self.add("/proc", Source::Proc);
        if view.image.is_none() {
            self.name_the_user(user);
        }
        Ok(())
    }

    /// An account from a directory service is not in `/etc/passwd`, and the service cannot be reached from inside.
    fn name_the_user(&mut self, user: &str) {
        let (uid, gid) = (rustix::process::geteuid().as_raw().to_string(), rustix::process::getegid().as_raw());
        let Some(accounts) = fs::read_to_string("/etc/passwd").ok().filter(|_| !Path::new("/etc/passwd").is_symlink())
        else {
            return;
        };
        if !accounts.lines().any(|line| line.split(':').nth(2) == Some(&uid)) {
            let field = |text: &str| text.replace([':', '\n'], "_");
            let own = format!("{}:x:{uid}:{gid}::{}:/bin/sh\n", field(user), field(&self.home.to_string_lossy()));
            self.add("/etc/passwd", Source::File((own + &accounts).into_bytes()));
        }
    }

    fn add_private(&mut self) {
        TEMPORARY.iter().for_each(|folder| self.add(folder, Source::Private));
        if !TEMPORARY.iter().any(|folder| self.home.starts_with(folder)) {
            self.add(self.home.clone(), Source::Private);
        }
    }

    fn add_workspace(&mut self, view: &View) -> Result<()> {
        for (zone, folder) in view.project_zones() {
            let has_pin = zone != Zone::Workspace || view.holds_git_folder;
            let mut overlay = Overlay {
                lowers: Vec::from_iter(has_pin.then(|| zone.in_layer(&self.places.pin))),
                hidden: view.hidden_below(folder),
                upper: zone.place(),
                ..Overlay::default()
            };
            match (view.workspace, &zone) {
                _ if view.is_hidden(folder) => {}
                (Workspace::InPlace, _) => self.add(&**folder, Source::Through(Kind::Folder)),
                (Workspace::Copy, _) => self.add(&**folder, Source::Plain(zone.place())),
                (Workspace::Overlay, Zone::Workspace) if view.source.is_some() => {
                    overlay.lowers.push(self.source.clone());
                    self.add(&**folder, Source::Overlay(overlay));
                }
                (Workspace::Overlay, Zone::Workspace) => self.add_overlay(folder, overlay)?,
                (Workspace::Frozen | Workspace::Overlay, _) => {
                    overlay.lowers.extend((zone == Zone::Workspace).then(|| self.places.pin.join(FROZEN)));
                    self.add(&**folder, Source::Overlay(overlay));
                }
            }
        }
        Ok(())
    }

    /// Mounts `overlay` at `folder`, with the host's own `folder` as its lowest layer.
    pub(super) fn add_overlay(&mut self, folder: &Path, mut overlay: Overlay) -> Result<()> {
        let below = spine::below(&self.host_mounts, folder);
        let mut parts = Vec::new();
        let lowest = if below.is_empty() {
            folder.to_owned()
        } else {
            let copy = self.places.work.with_added_extension(format!("spine{}", self.splits.len()));
            let split = Split::new(folder, copy.clone(), &below, (&self.places, &overlay))
                .doing(|| format!("look at the mounts in {}", folder.display()))?;
            parts = split.mounted.iter().map(|place| (place.under(folder), overlay.part(place))).collect();
            self.splits.push(split);
            copy
        };
        overlay.lowers.push(lowest);
        self.add(folder, Source::Overlay(overlay));
        parts.into_iter().try_for_each(|(folder, part)| self.add_overlay(&folder, part))
    }

    /// Overlays have hidden what is in them by now. This is for the rest.
    fn leave_out_hidden(&mut self, view: &View) {
        self.mounts.retain(|mount| {
            !(matches!(mount.source, Source::File(_) | Source::Device) && view.is_hidden(&mount.target))
        });
        self.home_files.retain(|(file, _)| !view.is_hidden(file));
        self.links.retain(|(link, _)| !view.is_hidden(link));
        for hidden in view.hidden.iter().filter(|hidden| view.is_cooperative || hidden.starts_with("/proc")) {
            let nearest = self.mounts.iter().rfind(|mount| hidden.starts_with(&mount.target));
            if nearest.is_some_and(|mount| matches!(mount.source, Source::Through(_) | Source::Proc))
                && let Ok(Some(status)) = Status::at(rustix::fs::CWD, &**hidden)
            {
                self.add(&**hidden, Source::Cover(status.kind));
                self.sort();
            }
        }
    }
}
