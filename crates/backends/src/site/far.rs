//! A sandbox on another machine: what is mirrored there, and how it is confined there, as a native one is.
//!
//! The far folder lasts for one start. The sandbox's files are at home in its own folder here.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Digest, HostPath, Lock, RelPath, random_hex, remove_tree};
use sandtree_mirror::{Flow, Folder};
use sandtree_policy::Seal;
use sandtree_policy::environment::CARRIED;
use sandtree_policy::folders::TOOLCHAINS;
use sandtree_protocol::Variables;

use super::brief::{Far, Housing};
use super::layered::{Consignment, Stock};
use super::member::{self, LODGINGS};
use super::{Outing, binds};
use crate::additions::Addition;
use crate::native::{Places, Plan, probe};
use crate::{Additions, Host, Overlays, View, Workspace};

pub const TOP: &str = "top";

/// In the state folder there: the folder of a sandbox that is [alone](Housing::Alone).
const ALONE: &str = "alone";

/// What a container has from its cluster or from us, and not from its image.
const NOT_OF_THE_IMAGE: &[&str] = &["HOME", "XDG_CACHE_HOME", "HOSTNAME", "PWD", "OLDPWD", "SHLVL", "_"];

pub fn folder_of_one_alone() -> PathBuf {
    Path::new(LODGINGS).join(".cache/sandtree").join(ALONE)
}

/// Where the folder of git's objects that is `inside` a sandbox is mirrored, beside its top layer.
pub fn place_of_objects(inside: &Path) -> String {
    format!("objects-{}", Digest::of(inside.as_os_str().as_encoded_bytes()).short())
}

/// Where the files of the addition with this number are written, for a sandbox that is alone.
pub fn place_of_addition(number: usize) -> String {
    format!("added-{number}")
}

/// On the near side.
pub fn describe(outing: &Outing, housing: Housing) -> Result<(Far, Vec<Folder>)> {
    let Outing { view, id, top, additions, member, .. } = outing;
    if !matches!(housing, Housing::Machine | Housing::Bare) {
        binds::own_folders(view, top).doing(|| "prepare the sandbox's folders")?;
    }
    let mut mirrored = Vec::new();
    let mut mirror = |local: &Path, place: String, flow| {
        mirrored.push(Folder::new(&place, local, flow));
        HostPath::from(Path::new(&place))
    };
    // Each zone by itself, since the host follows a link in place of one.
    for zone in view.own_zones() {
        fs::create_dir_all(zone.in_layer(top)).doing(|| "prepare the sandbox's folders")?;
        mirror(&zone.in_layer(top), format!("{TOP}/{}", zone.place()), Flow::Both);
    }
    // An engine has bound them into the container that it shares.
    let mut place = |host: &Path, inside: &HostPath| match member {
        Some(_) => inside.clone(),
        None => mirror(host, place_of_objects(inside), Flow::Out),
    };
    let objects = view.objects.iter().map(|(host, inside)| (place(host, inside), inside.clone())).collect();
    let mut additions = additions.list.clone();
    let routes = additions.iter_mut().filter_map(|(_, it)| if let Addition::Route(it) = it { Some(it) } else { None });
    for (number, folder) in routes.enumerate() {
        fs::create_dir_all(&**folder).doing(|| format!("make {folder}"))?;
        *folder = mirror(folder, format!("route-{number}"), Flow::Both);
    }
    let View { project, home, git_folders, home_files, hidden, read_only, .. } = (*view).clone();
    let (id, takes_variables) = ((*id).into(), member.is_none());
    let far = Far {
        id,
        housing,
        takes_variables,
        project,
        home,
        git_folders,
        objects,
        home_files,
        hidden,
        read_only,
        additions,
    };
    Ok((far, mirrored))
}

impl Far {
    /// On the far side. Another machine's are surveyed with its toolchains.
    pub fn variables_there(&self) -> Variables {
        let is_foreign = |name: &str| NOT_OF_THE_IMAGE.contains(&name) || name.starts_with("KUBERNETES_");
        let is_wanted = |name: &OsStr| self.housing == Housing::Bare || !name.to_str().is_some_and(is_foreign);
        let all = std::env::vars_os().filter(|(name, _)| self.takes_variables && is_wanted(name));
        all.map(|(name, value)| (name.into(), value.into())).collect()
    }
}

/// On the far side: the folder of one start, which is removed when this is dropped.
pub struct Lodging {
    host: Host,
    pub folder: PathBuf,
    _lock: Lock,
}

impl Lodging {
    /// Also removes the folders that killed stewards have left.
    pub fn take(far: &Far) -> Result<Self> {
        let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let named =
            absolute("HOME").ok_or_else(|| Error::new("home_unset", "HOME is not set on the far side", "set it"))?;
        let state = absolute("XDG_CACHE_HOME").unwrap_or_else(|| named.join(".cache")).join("sandtree");
        let take = || {
            let mut private = DirBuilder::new();
            ["sites", "mnt", "blobs"]
                .iter()
                .try_for_each(|name| private.recursive(true).mode(0o700).create(state.join(name)))?;
            let host = Host { home: named.canonicalize()?, home_as_named: named.clone(), state: state.canonicalize()? };
            let sites = host.state.join("sites");
            let _all = Lock::wait(&sites)?;
            for old in fs::read_dir(&sites)?.flatten().map(|entry| entry.path()) {
                Lock::attempt(&old).into_iter().flatten().for_each(|_lock| drop(remove_tree(&old)));
            }
            let own = sites.join(format!("{}-{}", far.id, random_hex(8)));
            let folder = if far.housing == Housing::Alone { host.state.join(ALONE) } else { own };
            fs::create_dir_all(&folder).and_then(|()| Lock::wait(&folder)).map(|_lock| Self { host, folder, _lock })
        };
        take().doing(|| format!("write in {} on the far side", state.display()))
    }

    /// A pod that serves one sandbox has no use for them.
    pub fn blobs(&self) -> Option<PathBuf> {
        (!self.folder.ends_with(ALONE)).then(|| self.host.state.join("blobs"))
    }

    pub fn stock(&self, wanted: Consignment) -> io::Result<Option<Stock>> {
        Stock::open(&self.host.state, &self.folder, wanted)
    }

    /// This machine's system and toolchains, and the variables that find those tools.
    fn survey(&self, far: &Far) -> (View, Variables) {
        let names = CARRIED.iter().copied().chain(TOOLCHAINS.iter().filter_map(|toolchain| toolchain.variable));
        let mut variables: Variables =
            names.filter_map(|name| Some((name.into(), std::env::var_os(name)?.into()))).collect();
        let host = &self.host;
        let mut view = View::survey(host, &far.project, &mut variables);
        for folder in view.toolchains.iter().map(|toolchain| &toolchain.folder).filter(|_| *far.home != host.home) {
            view.links.extend(
                RelPath::below(&host.home, folder).map(|place| (place.under(&far.home).into(), folder.clone())),
            );
        }
        let toolchains = view.toolchains.iter().map(|toolchain| &*toolchain.folder);
        view.overlays =
            probe::in_memory(toolchains, &host.state.join("mnt")).map_or(Overlays::None, |()| Overlays::InMemory);
        (view, variables)
    }

    /// The sandbox keeps the paths that it has on the near side. Also gives the variables that this machine adds.
    pub fn plan(&self, far: Far, seal: Seal, network: OwnedFd) -> Result<(Plan, Variables)> {
        let (host, scratch) = (&self.host, self.host.state.join("mnt"));
        let is_lodger = far.housing == Housing::Lodger;
        let (mut view, variables) =
            if is_lodger { (member::view_of_image(host, &far)?, far.variables_there()) } else { self.survey(&far) };
        view.hidden.extend(far.hidden);
        let objects =
            far.objects.into_iter().map(|(place, inside)| (self.folder.join(&*place).into(), inside)).collect();
        let Far { home, git_folders, home_files, read_only, .. } = far;
        let view = View { workspace: Workspace::Copy, home, git_folders, objects, home_files, read_only, ..view };
        let [top, pin, work] = [TOP, "pin", "work"].map(|name| self.folder.join(name));
        let places =
            Places { top, sealed: Vec::new(), pin, work, scratch, kernel_notes: host.state.join("kernel.json") };
        let user = std::env::var("USER").unwrap_or_else(|_| "user".into());
        let mut plan = Plan::new(&view, seal, places, &user, &|| {})?;
        let list = far.additions.into_iter().filter_map(|addition| self.place(addition)).collect();
        plan.add_all(Additions { list, network: Some(network) });
        plan.reports_routes = true;
        is_lodger.then(|| plan.show_what_only_root_may_read());
        Ok((plan, variables))
    }

    /// For a sandbox that is alone, whose pod has mounted a folder for each that is added.
    pub fn furnish(&self, far: &Far) -> io::Result<()> {
        for (number, (_, addition)) in far.additions.iter().enumerate() {
            let Addition::Folder(files) = addition else { continue };
            let folder = self.folder.join(place_of_addition(number));
            files.iter().try_for_each(|(name, bytes)| fs::write(folder.join(name), &**bytes))?;
        }
        Ok(())
    }

    /// A file of the system is mounted where its links lead, and not at all where this machine lacks it.
    fn place(&self, (inside, addition): (HostPath, Addition)) -> Option<(HostPath, Addition)> {
        match addition {
            Addition::Route(place) => Some((inside, Addition::Route(self.folder.join(&*place).into()))),
            _ if inside.starts_with("/etc") => Some((inside.canonicalize().ok()?.into(), addition)),
            _ => Some((inside, addition)),
        }
    }
}

impl Drop for Lodging {
    fn drop(&mut self) {
        // That goes with its pod.
        if !self.folder.ends_with(ALONE) {
            let _ = remove_tree(&self.folder);
        }
    }
}
