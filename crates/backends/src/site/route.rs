//! The way to a steward, on each kind of backend, and what is left to do once its stream has ended.

use std::process::Command;
use std::time::Duration;

use sandtree_error::{Context, Result};
use sandtree_mirror::Folder;
use sandtree_policy::BackendKind;

use super::abilities::refusal;
use super::brief::{self, Housing, Setting};
use super::carrier::{Carrier, Pipes};
use super::pod::{Charter, Model, Tenancy, Wish};
use super::{Kit, Outing, apptainer, binds, bootstrap, driver, engine, far, roster, unmounted};

/// How long the backend's program has to end.
const LEAVING: Duration = Duration::from_secs(10);

/// In a sandbox's folder: the name of the pod that it last ran in.
pub const POD: &str = "pod";

/// What is at the other end of a new stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    /// It has yet to become the steward.
    Shell,
    Steward,
    /// The same, once its first line has been read.
    Greeted,
}

pub struct Route {
    pub pipes: Pipes,
    pub peer: Peer,
    pub setting: Setting,
    pub mirrored: Vec<Folder>,
}

pub enum Bearer {
    Program(Carrier, Option<roster::Entry>),
    Pod(Tenancy),
}

impl Route {
    /// Whether all that confines the sandbox is a pod or a service.
    pub fn is_fenced_outside(&self, outing: &Outing) -> bool {
        let is_alone = matches!(&self.setting, Setting::Far(far) if far.housing == Housing::Alone);
        is_alone || outing.site.backend.kind == BackendKind::Hosted
    }
}

fn to_pod(outing: &Outing) -> Result<(Bearer, Route)> {
    let Outing { site, state, folders: (sandbox, parent), .. } = outing;
    let (mut far, mirrored) = far::describe(outing, Housing::Lodger)?;
    let (model, sandbox) = (Model::of(outing, &far, &mirrored)?, sandbox.as_path().into());
    let wish = Wish::Seat { model, sandbox, parent: parent.as_deref().map(Into::into), is_errand: outing.is_errand };
    let charter = Charter::new(state, site, outing.caps)?;
    let mut tries = 0;
    // A pod may have ended a moment ago. Nothing has run in it yet, so another will do.
    let (tenancy, seat, pipes) = loop {
        let (mut tenancy, seat, mut pipes) = Tenancy::begin(&charter, state, &wish, Some(&outing.environment))?;
        tries += 1;
        match pipes.greeting().map_err(|_| tenancy.why_lost()) {
            Ok(_) => break (tenancy, seat, pipes),
            Err(why) if tries == 3 => return Err(site.failure("start the sandbox", why)),
            Err(_) => {}
        }
    };
    if !seat.confines {
        far.housing = Housing::Alone;
    }
    if let Some(path) = far.read_only.first().filter(|_| !seat.confines) {
        let what = format!("make {path} read-only in a restricted pod");
        return Err(refusal(&site.backend, &what, "do without read_only, or let pods be shared"));
    }
    std::fs::write(POD, seat.pod).doing(|| "note the sandbox's pod")?;
    Ok((Bearer::Pod(tenancy), Route { pipes, peer: Peer::Greeted, setting: Setting::Far(far), mirrored }))
}

/// `container` is the name of its own, where an engine makes one.
fn program(outing: &Outing, container: Option<&str>) -> Result<(Command, Setting, Vec<Folder>)> {
    let mirroring = |command, housing| far::describe(outing, housing).map(|it| (command, Setting::Far(it.0), it.1));
    let Outing { site, view, .. } = outing;
    match (site.backend.kind, &outing.member) {
        (BackendKind::Hosted, _) => mirroring(driver::command(outing)?, Housing::Unmounted),
        (kind, _) if kind.is_machine() => {
            mirroring(bootstrap::command(outing), if view.is_cooperative { Housing::Bare } else { Housing::Machine })
        }
        _ if site.is_the_host() => unmounted::prepare(outing).map(|(command, setting)| (command, setting, Vec::new())),
        (_, Some(member)) => {
            let housing = if member.confines { Housing::Lodger } else { Housing::Unmounted };
            mirroring(member.entrance(site, &Kit::gather()?), housing)
        }
        (_, None) => {
            let kit = Kit::gather()?;
            let binds = binds::prepare(outing, &kit)?;
            let mut command = match container {
                Some(name) => engine::command(site, (name, outing.id), &engine::options_for(outing), &binds, &kit),
                None => apptainer::command(site, &binds, &kit),
            };
            command.arg(brief::ARGUMENT);
            Ok((command, Setting::Container { has_doorman: outing.compartment.is_none() }, Vec::new()))
        }
    }
}

pub fn take(outing: &Outing) -> Result<(Bearer, Route)> {
    let (site, kind) = (outing.site, outing.site.backend.kind);
    let name = match kind {
        BackendKind::Kubernetes => return to_pod(outing),
        BackendKind::Hosted => Some(driver::name_for(outing.id)),
        _ => (kind.is_engine() && outing.member.is_none()).then(|| outing.container.clone()),
    };
    let (mut command, setting, mirrored) = program(outing, name.as_deref())?;
    let entry = name.map(|name| roster::Entry::new(outing.state, site, name)).transpose()?;
    match Carrier::start(&mut command) {
        Ok((carrier, pipes)) => {
            let has_shell = kind == BackendKind::Hosted || (kind.is_machine() && site.backend.supervisor.is_none());
            Ok((
                Bearer::Program(carrier, entry),
                Route { pipes, peer: if has_shell { Peer::Shell } else { Peer::Steward }, setting, mirrored },
            ))
        }
        Err(cause) => {
            entry.into_iter().for_each(roster::Entry::strike);
            Err(site.failure("start", cause))
        }
    }
}

impl Bearer {
    /// Gives what it has to say of its end. `has_ended` is whether the stream has, unasked.
    pub fn finish(self, outing: &Outing, has_ended: bool) -> Option<String> {
        match self {
            Self::Pod(mut tenancy) => has_ended.then(|| tenancy.why_lost()),
            Self::Program(carrier, entry) => {
                let said = carrier.finish(LEAVING).err();
                entry
                    .into_iter()
                    .for_each(|it| if said.is_none() { it.strike() } else { it.remove_container(outing.site) });
                said
            }
        }
    }
}
