//! A container of a pool, which sandboxes enter and leave while it runs. They are its *lodgers*.
//!
//! It mounts no sandbox's folder. To a lodger it is another machine, which gets a mirror of the files. Where it may make
//! namespaces, each lodger is confined in it as a native sandbox is.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{DumpableBehavior, WaitOptions};
use sandtree_error::{Context, Result};
use sandtree_files::{ByteString, HostPath};
use sandtree_policy::folders::{SYSTEM, TEMPORARY};
use sandtree_policy::{BackendKind, Policy};
use serde::{Deserialize, Serialize};

use super::binds::{self, Bind, KIT};
use super::brief::{self, Far};
use super::carrier::{Carrier, Pipes};
use super::{Kit, Site, abilities, engine, roster};
use crate::native::{Health, check_kernel};
use crate::{Host, Overlays, View};

/// That of the container's first process.
pub const ARGUMENT: &str = "--landlord";

/// Starts its one line, which ends in whether lodgers can be confined.
const GREETING: &str = "sandtree-landlord ";

/// Where the stewards keep their lodgers' files.
pub const LODGINGS: &str = "/.sandtree-pool";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    /// Whether its lodgers are kept apart.
    pub confines: bool,
    image: Option<ByteString>,
}

/// The hold on a member, which ends when this process does.
pub struct Landlord {
    pub member: Member,
    site: Site,
    entry: roster::Entry,
    carrier: Carrier,
    pipes: Pipes,
}

impl Member {
    /// Whether a sandbox with this policy and these git folders can do without a container of its own.
    pub fn suits(confines: bool, policy: &Policy, view: &View) -> bool {
        let needs_mounts = abilities::asks(policy, &["egress", "hiding"]) || !view.git_folders.is_empty();
        !abilities::asks(policy, &["host_folders", "sockets", "limits", "display"]) && (confines || !needs_mounts)
    }

    pub fn can_take(&self, policy: &Policy, view: &View) -> bool {
        view.site.as_ref().is_some_and(|site| site.image == self.image) && Self::suits(self.confines, policy, view)
    }

    /// The command that runs a steward in it.
    pub(super) fn entrance(&self, site: &Site, kit: &Kit) -> Command {
        let mut command = site.bare_program();
        command.args(["exec", "--interactive", "--detach-keys=", &self.name]);
        command.args(kit.words(Path::new(KIT))).arg(brief::ARGUMENT);
        command
    }
}

/// What lets the steward make namespaces and mounts. The commands get sandtree's own filter and Landlock in its place.
fn room_to_confine(site: &Site) -> Vec<String> {
    let whole_proc = if site.backend.kind == BackendKind::Docker { "systempaths=unconfined" } else { "unmask=ALL" };
    let options = ["seccomp=unconfined", "apparmor=unconfined", whole_proc].map(|it| format!("--security-opt={it}"));
    // Without it, the kernel lets no namespace map uid 0.
    options.into_iter().chain((site.ids().0 == 0).then(|| "--cap-add=SETFCAP".into())).collect()
}

/// The folders that a lodger has of its own.
fn own_folders<'a>(project: &'a Path, home: &'a Path, git_folders: &'a [HostPath]) -> Vec<&'a Path> {
    TEMPORARY.iter().map(Path::new).chain([project, home]).chain(git_folders.iter().map(|it| &**it)).collect()
}

/// The root is read-only, so the container has to come with the places at which lodgers mount their folders.
pub(super) fn mount_points(view: &View) -> Vec<&Path> {
    let places = BTreeSet::from_iter(own_folders(&view.project, &view.home, &view.git_folders));
    let is_outermost = |place: &&Path| !places.iter().any(|other| other != place && place.starts_with(other));
    places.iter().copied().filter(is_outermost).collect()
}

/// In a container: why lodgers cannot be confined in it.
pub(super) fn hindrance() -> Option<String> {
    let findings = check_kernel(Path::new(LODGINGS), None, None);
    findings.into_iter().find(|finding| finding.status == Health::Failed).map(|finding| finding.found)
}

fn mounts(files: &Path, view: &View, may_confine: bool, kit: &Kit) -> io::Result<Vec<Bind>> {
    let places = if may_confine { mount_points(view) } else { TEMPORARY.iter().map(Path::new).collect() };
    let mut binds = Vec::new();
    for (number, place) in places.into_iter().chain([Path::new(LODGINGS)]).enumerate() {
        fs::create_dir_all(files.join(number.to_string()))?;
        binds.push(Bind::writable(&files.join(number.to_string()), place));
    }
    binds::complete(&mut binds, view, kit).map(|()| binds)
}

impl Landlord {
    /// Starts a member on `site`, for the children of the sandbox with this `id` and `view`.
    pub fn start(site: &Site, (id, view): (&str, &View), state: &Path, may_confine: bool) -> Result<Self> {
        let (kit, entry) = (Kit::gather()?, roster::Entry::new(state, site, roster::container_name())?);
        let start = || {
            let binds = mounts(&entry.files(), view, may_confine, &kit).map_err(|cause| cause.to_string())?;
            let mut options = vec![format!("--env=HOME={LODGINGS}"), "--env=XDG_CACHE_HOME=".into()];
            options.extend(room_to_confine(site).into_iter().filter(|_| may_confine));
            options.extend(engine::network(None));
            let mut command = engine::command(site, (&entry.name, id), &options, &binds, &kit);
            let (carrier, mut pipes) = Carrier::start(command.arg(ARGUMENT)).map_err(|cause| cause.to_string())?;
            match pipes.line_after(GREETING) {
                Ok(answer) => Ok((carrier, pipes, may_confine && answer == "true")),
                Err(cause) => Err(carrier.finish(Duration::from_secs(2)).err().unwrap_or_else(|| cause.to_string())),
            }
        };
        match start() {
            Ok((carrier, pipes, confines)) => {
                let member = Member { name: entry.name.clone(), confines, image: site.image.clone() };
                Ok(Self { member, site: site.clone(), entry, carrier, pipes })
            }
            Err(why) => {
                entry.remove_container(site);
                Err(site.failure("start a container", why))
            }
        }
    }

    /// Returns once the container has gone, or is left to the sweep.
    pub fn end(self) {
        drop(self.pipes);
        match self.carrier.finish(Duration::from_secs(10)) {
            Ok(()) => self.entry.strike(),
            Err(_) => self.entry.remove_container(&self.site),
        }
    }
}

/// Becomes readable when the container dies.
impl AsFd for Landlord {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipes.as_fd()
    }
}

/// Serves as the container's first process, until its input ends.
pub(super) fn serve() -> io::Result<()> {
    let confines = hindrance().is_none();
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    io::stdout().write_all(format!("\n{GREETING}{confines}\n").as_bytes())?;
    thread::Builder::new().spawn(|| {
        loop {
            if rustix::process::wait(WaitOptions::empty()).is_err() {
                thread::sleep(Duration::from_secs(1));
            }
        }
    })?;
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}

/// In a member: all of the image, read-only, and nothing that the engine or another lodger has put beside it.
pub(super) fn view_of_image(host: &Host, far: &Far) -> Result<View> {
    let mut apart = own_folders(&far.project, &far.home, &far.git_folders);
    apart.extend(SYSTEM.iter().chain(&["/proc", "/sys", "/dev", "/run", KIT, LODGINGS]).map(Path::new));
    let tops = fs::read_dir("/").doing(|| "look at the image")?.flatten().map(|entry| entry.path());
    let programs = tops.filter(|top| !apart.contains(&&**top)).map(Into::into).collect();
    Ok(View { programs, overlays: Overlays::None, ..View::bare(host, &far.project, &far.home) })
}
