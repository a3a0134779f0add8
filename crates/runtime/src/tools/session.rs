//! A client's time with a tree of sandboxes: how its root is found or made, and what ends with it.
//!
//! Several processes serve one session, each with a shared lock on its file. The last to leave ends the processes, so
//! that happens however the client went, and only once no call could start them again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Quiet, optional, random_hex};
use sandtree_policy::{Policy, Profile};
use serde::{Deserialize, Serialize};

use crate::delegation::{Authority, refused};
use crate::keeper::Lifetime;
use crate::{Aftermath, Creation, ForkOptions, Name, Project, Run, Sandbox, Wishes};

/// In the root's folder.
const SESSIONS: &str = "sessions";

/// The file of all the sessions that have the whole tree to end.
const WHOLE: &str = "tree";

const HANDLE: &str = "handle";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum WritePolicy {
    /// A call with no handle has the root's rights.
    #[default]
    Open,
    OrchestratorOnly,
}

/// What the operator has chosen for a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Whether the root may be merged into its parent.
    pub allows_merge: bool,
    pub write_policy: WritePolicy,
    pub umask: u32,
    /// Whether the root has one, so that its tools are offered.
    pub has_display: bool,
    /// Whether the names of forks start with the root's.
    pub is_job: bool,
}

/// What a process needs to join a session. It proves nothing: from inside, it is checked like any name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub root: Name,
    id: String,
    /// Tells sessions apart whose root is the sandbox that their client runs in.
    number: u64,
    is_unnamed: bool,
    terms: Terms,
}

/// Where a server runs.
pub enum Post {
    Host(Box<Project>),
    Inside(Box<Authority>),
}

pub struct Session {
    pub(super) authority: Authority,
    pub(super) standing: Standing,
}

pub(super) struct Standing {
    ticket: Ticket,
    /// The sandbox that the client runs in.
    pub inside: Option<Name>,
    /// What the session has started, where its root is that sandbox: `call NUMBER` and `child NAME ID` on lines.
    file: File,
    path: PathBuf,
}

/// `what` is a promise that takes confinement.
pub(super) fn require_confined(policy: &Policy, what: &str) -> Result<()> {
    if policy.profile() != Profile::Cooperative {
        return Ok(());
    }
    let message = format!("the cooperative profile confines nothing, so it cannot give {what}");
    Err(Error::new(
        "policy_unenforceable",
        message,
        "do without that, or have the sandbox created with another profile",
    ))
}

impl Terms {
    pub fn own_merge_refused() -> Error {
        refused("--allow-merge for the sandbox itself", "add --name, to serve a fork that merges into it")
    }

    pub fn require_enforceable(self, policy: &Policy) -> Result<()> {
        match self.write_policy {
            WritePolicy::Open => Ok(()),
            WritePolicy::OrchestratorOnly => require_confined(policy, "orchestrator-only writes"),
        }
    }
}

impl Post {
    pub fn host(folder: &Path) -> Result<Self> {
        let project =
            Project { is_delegated: true, starts_afresh: std::rc::Rc::new(true.into()), ..Project::find(folder)? };
        Ok(Self::Host(project.into()))
    }

    pub fn inside(mut authority: Authority) -> Self {
        authority.project_mut().starts_afresh.set(true);
        Self::Inside(authority.into())
    }

    /// For a root that exists. The session need not be left, and then ends nothing.
    pub fn resume(authority: Authority, terms: Terms) -> Result<Session> {
        let root = authority.in_subtree(authority.name())?;
        let ticket = Ticket { root: root.name, id: root.record.id, number: 0, is_unnamed: false, terms };
        let project = Project { is_delegated: true, ..authority.into_project() };
        project.starts_afresh.set(true);
        Self::Host(project.into()).join(ticket)
    }

    /// Finds or makes the root. Also gives notes for the operator.
    pub fn open(&mut self, name: Option<Name>, wishes: &Wishes, terms: Terms) -> Result<(Ticket, Vec<String>)> {
        let is_unnamed = name.is_none();
        let ticket = |root: Sandbox| {
            let number = u64::from_str_radix(&random_hex(16), 16).unwrap_or_default();
            (Ticket { root: root.name, id: root.record.id, number, is_unnamed, terms }, root.notes)
        };
        let fresh = name.unwrap_or_else(|| Name::generate("mcp"));
        match self {
            Self::Host(project) => {
                project.recover()?;
                if let Some(root) = project.resumed(&fresh, wishes)? {
                    return Ok(ticket(root));
                }
                let creation =
                    Creation { policy: project.policy(wishes)?, command: Some("mcp".into()), ..Creation::default() };
                // The flags' paths start where they were given. The shell starts where the tools' paths do.
                let here = std::mem::replace(&mut project.here, project.root.clone());
                let made = project.create(&fresh, &creation, &Quiet).map(ticket);
                project.here = here;
                made.or_else(|error| project.resumed(&fresh, wishes)?.map(ticket).ok_or(error))
            }
            Self::Inside(authority) => {
                let (claim, project) = (authority.claim()?, authority.project());
                let own = project.sandbox(&authority.parent(&claim, authority.name().clone())?)?;
                if (is_unnamed && wishes.flags.is_empty()) || fresh == own.name {
                    return project.require_met(wishes, &own).map(|()| ticket(own));
                }
                if let Ok(name) = authority.descendant(&claim, Some(fresh.clone()), "serve") {
                    return project.resumed(&name, wishes)?.map(ticket).ok_or_else(|| project.no_such(&name));
                }
                let options = ForkOptions { wishes: wishes.clone(), has_fresh_display: true, ..ForkOptions::default() };
                let made = own.fork(std::slice::from_ref(&fresh), &options, &Quiet)?;
                made.into_iter().next().map(ticket).ok_or_else(|| project.no_such(&fresh))
            }
        }
    }

    pub fn join(self, ticket: Ticket) -> Result<Session> {
        let (mut authority, inside) = match self {
            Self::Host(project) => (Authority::over(*project, ticket.root.clone()), None),
            Self::Inside(authority) => {
                let name = authority.name().clone();
                (*authority, Some(name))
            }
        };
        let project = authority.project_mut();
        project.here = project.root.clone();
        let is_own = inside.as_ref() == Some(&ticket.root);
        if is_own && ticket.terms.allows_merge {
            return Err(Terms::own_merge_refused());
        }
        let folder = authority.in_subtree(&ticket.root).map_err(|_| gone(&ticket.root))?.folder.join(SESSIONS);
        let path = folder.join(if is_own { ticket.number.to_string() } else { WHOLE.into() });
        let lock = || {
            fs::create_dir(&folder).or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })?;
            let file = File::options().read(true).append(true).create(true).open(&path)?;
            rustix::io::retry_on_intr(|| flock(&file, FlockOperation::LockShared))?;
            io::Result::Ok(file)
        };
        let file = lock().doing(|| "note the session")?;
        let standing = Standing { ticket, inside, file, path };
        standing.terms().require_enforceable(&standing.root(authority.project())?.record.policy)?;
        Ok(Session { authority, standing })
    }
}

impl Project {
    /// The sandbox of that name, if there is one, provided that it has what is wished for.
    pub fn resumed(&self, name: &Name, wishes: &Wishes) -> Result<Option<Sandbox<'_>>> {
        let Some(sandbox) = Sandbox::load(self, name)? else { return Ok(None) };
        self.require_met(wishes, &sandbox)?;
        // A server has no one call to give variables to.
        let flags = wishes.flags.iter().filter(|(key, _)| *key == "env").cloned().collect();
        let variables = self.rules_of_flags(&Wishes { flags, ..Wishes::default() })?;
        match variables.iter().find(|stated| !sandbox.record.policy.has(&stated.rule)) {
            Some(new) => Err(sandbox.lacks(new)),
            None => Ok(Some(sandbox)),
        }
    }
}

fn gone(root: &Name) -> Error {
    let hint = "the next call starts from the project as it is now; earlier handles no longer work";
    Error::new("sandbox_gone", format!("\"{root}\" has been dropped by the operator"), hint)
}

/// Empties those that sessions have given for the sandbox in `folder`, so that they are neither used nor given again.
pub(super) fn revoke_handles(folder: &Path) -> io::Result<()> {
    let files =
        optional(fs::read_dir(folder.join(SESSIONS)))?.into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|file| file.extension().is_some_and(|end| end == HANDLE)).try_for_each(|file| fs::write(file, ""))
}

impl Standing {
    pub fn terms(&self) -> Terms {
        self.ticket.terms
    }

    pub fn root_name(&self) -> &Name {
        &self.ticket.root
    }

    pub fn root<'a>(&self, project: &'a Project) -> Result<Sandbox<'a>> {
        let found = Sandbox::load(project, &self.ticket.root)?;
        found.filter(|root| root.record.id == self.ticket.id).ok_or_else(|| gone(&self.ticket.root))
    }

    /// Whether the root is the sandbox that the client runs in.
    pub fn is_in_root(&self) -> bool {
        self.inside.as_ref() == Some(&self.ticket.root)
    }

    /// Where the root's handle is then stored. The sandbox's own may be in use by a server outside.
    pub fn handle_file(&self) -> Option<PathBuf> {
        self.is_in_root().then(|| self.path.with_extension(HANDLE))
    }

    /// For a call in `sandbox` that may leave processes.
    pub fn note_call(&self, sandbox: &Sandbox, number: u64) {
        match sandbox.name == self.ticket.root {
            true => self.append(format!("call {number}\n")),
            false => self.append(format!("child {} {}\n", sandbox.name, sandbox.record.id)),
        }
    }

    fn append(&self, line: String) {
        // What is not noted still ends with the sandbox.
        let _ = self.is_in_root().then(|| (&self.file).write_all(line.as_bytes()));
    }

    fn end_own_calls(&self, root: &Sandbox) -> Result<()> {
        let lines = fs::read_to_string(&self.path).doing(|| "read what the session has started")?;
        let open = root.log().head().map(|head| head.open).unwrap_or_default();
        for line in std::collections::BTreeSet::from_iter(lines.lines()) {
            match Vec::from_iter(line.split(' '))[..] {
                ["call", number] => {
                    let number = number.parse().ok().filter(|number| open.contains(number));
                    number.into_iter().try_for_each(|number| root.watch(number)?.kill().map(drop))?;
                }
                ["child", name, id] => {
                    let child = Sandbox::load(root.project, &name.parse()?)?.filter(|child| child.record.id == id);
                    child.into_iter().try_for_each(|child| root.project.stop(&child.name).map(drop))?;
                }
                _ => {}
            }
        }
        self.handle_file().into_iter().chain([self.path.clone()]).for_each(|file| drop(fs::remove_file(file)));
        Ok(())
    }
}

impl Session {
    pub fn root(&self) -> Result<Sandbox<'_>> {
        self.standing.root(self.authority.project())
    }

    /// Where this process is the last, ends the session's processes. `sum_up` then hears what has become of its root.
    pub fn leave(mut self, sum_up: impl FnOnce(&Sandbox, &Aftermath)) -> Result<()> {
        let standing = &self.standing;
        // Each lets go first, so that of two that leave together one gets it.
        let _ = flock(&standing.file, FlockOperation::Unlock);
        if flock(&standing.file, FlockOperation::NonBlockingLockExclusive).is_err() {
            return Ok(());
        }
        self.authority.project_mut().is_delegated = standing.inside.is_some();
        let project = self.authority.project();
        let Ok(root) = standing.root(project) else { return Ok(()) };
        if standing.is_in_root() {
            return standing.end_own_calls(&root);
        }
        project.stop(&root.name)?;
        let lifetime = if standing.ticket.is_unnamed { Lifetime::Undecided } else { Lifetime::Kept };
        Run::review(&root, lifetime, &Quiet).map(|aftermath| sum_up(&root, &aftermath))
    }
}
