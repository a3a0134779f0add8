//! The layers that are about the user's own paths, where no canary can go. Each path is looked at from both sides, and
//! is neither read nor written.

use std::collections::BTreeSet;
use std::path::Path;

use sandtree_error::{Context, Result};
use sandtree_files::{HostPath, Status};
use sandtree_policy::Profile;
use sandtree_policy::folders::{SKILLS, SYSTEM};
use sandtree_protocol::probe::{Finding, Probe, Sight};
use sandtree_supervisor::probe::attempt;

use super::{Fence, inconclusive};
use crate::connection::Opened;
use crate::{Sandbox, counted, first_few};

/// How many paths are named for one hole.
const MAX_NAMED: usize = 5;

/// A path that the host has.
struct Compared {
    path: HostPath,
    host: Sight,
    inside: Option<Sight>,
}

fn sight(finding: Finding) -> Option<Sight> {
    if let Finding::Seen(sight) = finding { Some(sight) } else { None }
}

fn compare(sandbox: &Sandbox, paths: impl Iterator<Item = HostPath>) -> Result<Vec<Compared>> {
    let on_host = |path: HostPath| Some((sight(attempt(&Probe::Look(path.clone())))?, path));
    let present: Vec<(Sight, HostPath)> = BTreeSet::from_iter(paths).into_iter().filter_map(on_host).collect();
    let findings = sandbox.probe(&Vec::from_iter(present.iter().map(|(_, path)| Probe::Look(path.clone()))))?;
    let pairs = present.into_iter().zip(findings);
    Ok(pairs.map(|((host, path), finding)| Compared { path, host, inside: sight(finding) }).collect())
}

/// The layer holds unless some path `is_hole` as it is seen inside. The words are for where one is, and where none is.
fn judge(
    (name, is_asked): (&'static str, bool),
    compared: &[Compared],
    is_hole: impl Fn(&Compared, &Sight) -> bool,
    (holed, intact): (&str, &str),
) -> Fence {
    let holes = compared.iter().filter(|one| one.inside.is_some_and(|inside| is_hole(one, &inside)));
    let holes = first_few(holes.map(|one| &one.path), MAX_NAMED);
    let intact = match compared.len() {
        0 => "there is no such path to look at".into(),
        count => format!("{intact}: {}", counted(count, "path")),
    };
    Fence::new(name, is_asked, &[(!holes.is_empty(), &format!("{holed}: {holes}"))], &intact)
}

fn is_writable(inside: &Sight) -> bool {
    !inside.is_link && !inside.is_on_read_only_mount
}

pub(super) fn fences(sandbox: &Sandbox, opened: &Opened) -> Result<[Fence; 4]> {
    Ok([system(sandbox)?, hidden(sandbox)?, read_only(sandbox)?, workspace(sandbox, opened)?])
}

fn system(sandbox: &Sandbox) -> Result<Fence> {
    let (policy, view) = (&sandbox.record.policy, &sandbox.record.view);
    let is_granted = |path: &HostPath| policy.write_through().chain([&view.project]).any(|top| path.starts_with(top));
    let system = SYSTEM.iter().map(|folder| Path::new(folder).into());
    let shown = system.chain(view.programs.iter().chain(policy.read()).cloned());
    let compared = compare(sandbox, shown.filter(|path| !is_granted(path)))?;
    // In its home, a sandbox can have a writable folder of its own at such a path.
    let is_hole = |one: &Compared, inside: &Sight| is_writable(inside) && inside.identity == one.host.identity;
    let is_asked = policy.profile() != Profile::Cooperative;
    Ok(judge(("read_only_system", is_asked), &compared, is_hole, ("writable", "the host's own is not writable")))
}

fn hidden(sandbox: &Sandbox) -> Result<Fence> {
    let paths = sandbox.view_with_hidden()?.hidden.into_iter().chain(sandbox.record.policy.hidden().cloned());
    // A sandbox may make a file of its own there.
    let is_hole =
        |one: &Compared, inside: &Sight| inside.identity == one.host.identity || inside.version == one.host.version;
    Ok(judge(("hidden_paths", true), &compare(sandbox, paths)?, is_hole, ("visible", "the host's own does not show")))
}

fn read_only(sandbox: &Sandbox) -> Result<Fence> {
    let paths = Vec::from_iter(sandbox.record.policy.read_only().chain(&sandbox.record.view.read_only).cloned());
    let layer = ("read_only_paths", !paths.is_empty());
    let compared = compare(sandbox, paths.into_iter())?;
    Ok(judge(layer, &compared, |_, inside| is_writable(inside), ("writable", "not writable")))
}

/// Only a sandbox that has skills has this layer.
pub(super) fn skills(sandbox: &Sandbox) -> Result<Option<Fence>> {
    if sandbox.record.policy.skills().is_none() {
        return Ok(None);
    }
    let inside = sandbox.probe(&[Probe::Look(Path::new(SKILLS).into())])?.pop().and_then(sight);
    let holes = [(inside.as_ref().is_some_and(is_writable), "/skills is writable")];
    let intact = if inside.is_some() { "/skills is not writable" } else { "its folder is gone or hidden" };
    Ok(Some(Fence::new("read_only_skills", true, &holes, intact)))
}

fn workspace(sandbox: &Sandbox, opened: &Opened) -> Result<Fence> {
    let project = &sandbox.record.view.project;
    // The workspace is always there, which makes it the control for every look from inside.
    let Some(Compared { host, inside: Some(inside), .. }) = compare(sandbox, [project.clone()].into_iter())?.pop()
    else {
        return Err(inconclusive("its probes do not see the workspace"));
    };
    let mounted = Status::of(&*opened.tree).doing(|| "look at the workspace")?;
    let is_project = [inside.identity, (mounted.volume.1, mounted.inode)].contains(&host.identity);
    let is_asked = sandbox.record.policy.in_place(project).is_none();
    let holes = [(is_project, "the workspace is the project itself")];
    Ok(Fence::new("copy_on_write", is_asked, &holes, "the workspace is not the project itself"))
}
