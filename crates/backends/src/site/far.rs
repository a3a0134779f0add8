//! A sandbox on another machine: what is mirrored there, and how it is confined there, as a native one is.
//!
//! The far folder lasts for one start. The sandbox's files are at home in its own folder here.

use std::fs::{self, DirBuilder};
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Error, Result};
use sandtree_files::{HostPath, Lock, RelPath, random_hex, remove_tree};
use sandtree_mirror::{Flow, Folder};
use sandtree_policy::Seal;
use sandtree_policy::environment::CARRIED;
use sandtree_policy::folders::TOOLCHAINS;
use sandtree_protocol::Variables;

use super::brief::Far;
use super::{Outing, member};
use crate::additions::Addition;
use crate::native::{Places, Plan, probe};
use crate::{Additions, Host, Overlays, View, Workspace};

pub const TOP: &str = "top";

/// On the near side.
pub fn describe(Outing { view, id, top, additions, member, .. }: &Outing) -> Result<(Far, Vec<Folder>)> {
    let mut mirrored = vec![Folder { place: TOP.into(), local: top.clone(), flow: Flow::Both }];
    let mut mirror = |local: &Path, flow| {
        let place = format!("folder-{}", mirrored.len());
        mirrored.push(Folder { place: place.clone(), local: local.into(), flow });
        HostPath::from(Path::new(&place))
    };
    let mut place =
        |host: &Path, inside: &HostPath| if member.is_some() { inside.clone() } else { mirror(host, Flow::Out) };
    let objects = view.objects.iter().map(|(host, inside)| (place(host, inside), inside.clone())).collect();
    let mut list = additions.list.clone();
    for (_, addition) in &mut list {
        if let Addition::Route(folder) = addition {
            fs::create_dir_all(&**folder).doing(|| format!("make {folder}"))?;
            *folder = mirror(folder, Flow::Both);
        }
    }
    let View { is_cooperative, project, home, git_folders, home_files, hidden, read_only, .. } = (*view).clone();
    let (id, is_lodger) = ((*id).into(), member.is_some());
    let is_unmounted = member.as_ref().map_or(is_cooperative, |member| !member.confines);
    Ok((
        Far {
            id,
            is_unmounted,
            is_lodger,
            project,
            home,
            git_folders,
            objects,
            home_files,
            hidden,
            read_only,
            additions: list,
        },
        mirrored,
    ))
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
            let folder = sites.join(format!("{}-{}", far.id, random_hex(8)));
            fs::create_dir(&folder).and_then(|()| Lock::wait(&folder)).map(|_lock| Self { host, folder, _lock })
        };
        take().doing(|| format!("write in {} on the far side", state.display()))
    }

    pub fn blobs(&self) -> PathBuf {
        self.host.state.join("blobs")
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
        let (mut view, variables) =
            if far.is_lodger { (member::view_of_image(host, &far)?, Variables::new()) } else { self.survey(&far) };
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
        far.is_lodger.then(|| plan.show_what_only_root_may_read());
        Ok((plan, variables))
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
        let _ = remove_tree(&self.folder);
    }
}
