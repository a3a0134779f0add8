//! `doctor`: tries all that sandboxes need on this machine, and last of all starts one.
//!
//! It needs no project, and leaves nothing behind but the state folder itself.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::process::WaitOptions;
use sandtree_backends::native::{self, Finding, Health};
use sandtree_backends::site::Site;
use sandtree_backends::site::abilities::ABILITIES;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Quiet, Tree, random_hex, remove_tree};
use sandtree_limits::Controller;
use sandtree_policy::{Backend, BackendKind, Policy, SERVICES, Trust};
use sandtree_protocol::{Call, Leftovers, Program, Status};
use serde::Serialize;

use crate::exchange::Exchange;
use crate::user::User;
use crate::{Creation, Force, Project, Wishes};

/// Its JSON is a public interface.
#[derive(Serialize)]
pub struct Checkup {
    pub can_start: bool,
    /// As the kernel gives it, where it has Landlock.
    pub landlock_abi: Option<i32>,
    pub checks: Vec<Finding>,
    pub abilities: Vec<Ability>,
    pub services: Vec<Service>,
}

/// A hosted service whose name is built in.
#[derive(Serialize)]
pub struct Service {
    pub name: String,
    /// `None` where its driver does not answer.
    pub enforces: Option<Vec<String>>,
    pub tried_live: bool,
}

fn service(name: &str) -> Service {
    let declared = Site::new(Backend::of_service(name)).declaration().ok();
    let tried_live = declared.as_ref().is_some_and(|it| it.tried_live);
    Service { name: name.into(), enforces: declared.map(|it| it.enforces), tried_live }
}

/// Something that a policy can ask for, with the kinds of backend that enforce it.
#[derive(Serialize)]
pub struct Ability {
    pub name: &'static str,
    pub keys: &'static str,
    pub backends: &'static [BackendKind],
}

impl Checkup {
    /// For this user, and for the project that `folder` is in, if it is in one.
    pub fn run(folder: &Path) -> Result<Self> {
        let project = match Project::find(folder) {
            Err(error) if error.code == "project_refused" => None,
            found => Some(found?.root),
        };
        let user = User::from_environment()?;
        let state = user.host.state.clone();
        let (scratch, mut checks) = match Scratch::below(&state) {
            Ok(scratch) => (Some(scratch), vec![Finding::ok("state_folder", state.display().to_string())]),
            Err(error) => (None, vec![Finding::failed("state_folder", error)]),
        };
        let scratch_folder = scratch.as_ref().map(|scratch| scratch.0.as_path());
        checks.extend(native::check_kernel(&state, scratch_folder, project.as_deref()));
        checks.push(git());
        checks.extend(Controller::ALL.map(limit));
        checks.extend(crate::display::findings());
        checks.extend(match scratch_folder.map(|scratch| empty_project(user, scratch)) {
            Some(Ok(project)) => trials(&project),
            Some(Err(error)) => vec![Finding::failed("start", error)],
            None => vec![Finding::skipped("start", "needs the state folder")],
        });
        let can_start = checks.iter().all(|check| check.status != Health::Failed);
        let abilities =
            ABILITIES.iter().map(|it| Ability { name: it.name, keys: it.keys, backends: it.kinds }).collect();
        let services = SERVICES.iter().copied().map(service).collect();
        Ok(Self { can_start, landlock_abi: sandtree_sys::landlock::abi_version().ok(), checks, abilities, services })
    }
}

/// A folder for the trials, which is removed when this is dropped.
struct Scratch(PathBuf);

impl Scratch {
    fn below(state: &Path) -> Result<Self> {
        let hint = "set SANDTREE_HOME to a folder of your own";
        if state.metadata().is_ok_and(|folder| folder.uid() != rustix::process::geteuid().as_raw()) {
            let message = format!("the state folder {} belongs to another user", state.display());
            return Err(Error::new("state_foreign", message, hint));
        }
        let folder = state.join(format!("doctor-{}", random_hex(16)));
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let made = made.doing(|| format!("write in the state folder {}", state.display()));
        made.map(|()| Self(folder)).map_err(|error| Error { hint: format!("{}, or {hint}", error.hint), ..error })
    }
}

const KEEPER_PATIENCE: Duration = Duration::from_secs(10);

impl Drop for Scratch {
    fn drop(&mut self) {
        // The trials' keepers are our children, and write here until they end.
        let deadline = Instant::now() + KEEPER_PATIENCE;
        while rustix::process::wait(WaitOptions::NOHANG).is_ok() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        let _ = remove_tree(&self.0);
    }
}

fn git() -> Finding {
    let answer = Command::new("git").arg("--version").stdin(Stdio::null()).output();
    match answer.ok().filter(|answer| answer.status.success()) {
        Some(answer) => Finding::ok("git", String::from_utf8_lossy(&answer.stdout).trim()),
        None => Finding::warning("git", "no git on PATH runs, so commits cannot be merged", "install git"),
    }
}

fn limit(controller: Controller) -> Finding {
    let name = match controller {
        Controller::Memory => "memory_limit",
        Controller::Cpus => "cpus_limit",
        Controller::Pids => "pids_limit",
    };
    match sandtree_limits::probe(controller) {
        Ok(means) => Finding::ok(name, format!("can be enforced by {means}")),
        // Only a start that asks for this limit is refused.
        Err(error) => Finding { status: Health::Warning, ..Finding::failed(name, error) },
    }
}

/// Under the user's own policy, and then with one allowed host, which is not dialled.
fn trials(project: &Project) -> Vec<Finding> {
    if let Err(error) = project.policy(&Wishes::default()).and_then(|policy| start(project, policy)) {
        return vec![Finding::failed("start", error), Finding::skipped("network", "needs a start")];
    }
    let rules =
        project.rules_of_flags(&Wishes { flags: vec![("allow_host", "host.invalid".into())], ..Wishes::default() });
    let policy = rules.and_then(|rules| project.with_places(|places| Policy::combine(rules, Trust::Given, places)));
    let network = match policy.and_then(|policy| start(project, policy)) {
        Ok(()) => Finding::ok("network", "connections can be steered to allowed hosts"),
        // Only a start that has rules for the network is refused.
        Err(error) => Finding { status: Health::Warning, ..Finding::failed("network", error) },
    };
    vec![Finding::ok("start", "`true` ran in a sandbox"), network]
}

/// It has a state folder of its own.
fn empty_project(mut user: User, scratch: &Path) -> Result<Project> {
    let root = scratch.join("project");
    user.host.state = scratch.join("state");
    let tree = fs::create_dir(&root).and_then(|()| Tree::open(&root)).doing(|| format!("make {}", root.display()))?;
    let state = user.host.state.join("projects/trial");
    Ok(Project::of_operator(root.clone(), root, Rc::new(tree), state, user))
}

fn start(project: &Project, policy: Policy) -> Result<()> {
    let (creation, call) =
        (Creation { policy, ..Creation::default() }, Call::new(Program::Argv(vec!["true".into()]), Leftovers::End));
    let run = project.run_throwaway(&creation, &call, &Quiet)?;
    let ended = Exchange::from(run.connection).finish();
    // This waits for the keeper, which may have dropped the sandbox by itself.
    let _ = project.discard(&run.sandbox.name, Force::Yes, &Quiet);
    match ended? {
        (Status::Exited(0), _) => Ok(()),
        (status, complaint) => Err(Error::new(
            "trial_failed",
            format!("`true` failed in a sandbox ({status:?}): {complaint}"),
            "see what `sandtree policy show` hides or limits",
        )),
    }
}
