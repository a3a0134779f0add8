//! What a delegating sandbox may ask for: its descendants, and forks of itself.
//!
//! Who is asking comes from the keeper. All else is hostile input, and no answer says whether a sandbox outside the
//! subtree, or a path outside the project, exists.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::Path;

use sandtree_error::{Error, Result};
use sandtree_files::{ByteString, Progress};
use sandtree_merge::land::{self, Recovery};
use sandtree_policy::environment::TERMINAL;
use sandtree_policy::{Rule, Stated};
use sandtree_protocol::{Call, Leftovers, Program};

use super::Claim;
use crate::links::{follow_with, tidy};
use crate::{Connection, Name, Project, Sandbox, Summary, Wishes};

/// The keys that a fork may be given from inside. A new key is refused until it is listed here.
#[rustfmt::skip]
pub(crate) const KEYS: &[&str] = &[
    "profile", "hide", "read_only", "protect", "env", "nested", "delegate", "max_depth", "max_descendants",
    "memory", "cpus", "pids", "disk", "ttl", "idle", "shared", "skills",
    "allow_host", "deny_host", "endpoint", "secret", "ssh_agent", "host_port",
    "display", "screen", "start_url", "launch",
];

/// Combining rules takes time in the square of their number.
const MAX_FLAGS: usize = 256;

pub struct Authority {
    pub(super) project: Project,
    pub(super) name: Name,
    /// Whether it is that of whoever made the sandbox, who may also review, merge and end the sandbox itself.
    pub(super) is_owners: bool,
}

/// `what` is a command or a flag, as it is typed.
pub fn refused(what: &str, hint: &str) -> Error {
    Error::new("not_delegated", format!("{what} is not available inside a sandbox"), hint)
}

impl Sandbox<'_> {
    pub(crate) fn ancestors(&self) -> &[Name] {
        self.record.family.as_ref().map_or(&[], |family| &family.ancestors)
    }

    pub(crate) fn is_below(&self, name: &Name) -> bool {
        self.ancestors().contains(name)
    }

    /// Whether the names of its ancestors still lead into its own tree. A fork that races with the end of its parent can
    /// leave a child behind, which would start on, and merge into, whoever has those names next.
    fn has_its_ancestors(&self) -> bool {
        let root_created = |sandbox: &Sandbox| {
            sandbox.record.family.as_ref().map_or(sandbox.record.created, |family| family.root_created)
        };
        self.ancestors().iter().enumerate().all(|(at, name)| {
            Sandbox::load(self.project, name).ok().flatten().is_some_and(|ancestor| {
                ancestor.ancestors() == &self.ancestors()[at + 1..] && root_created(&ancestor) == root_created(self)
            })
        })
    }
}

impl Authority {
    /// That of the sandbox with this name and id, in the project at `root`.
    pub fn new(root: &Path, name: Name, id: &str) -> Result<Self> {
        let project = Project { is_delegated: true, asker: format!("inside:{name}"), ..Project::find(root)? };
        let is_it = |sandbox: &Sandbox| sandbox.record.id == id && sandbox.record.policy.delegates();
        Sandbox::load(&project, &name)?.filter(is_it).ok_or_else(Connection::lost)?;
        Ok(Self::over(project, name))
    }

    /// For one who has proved by other means that `name` is theirs.
    pub(crate) fn over(project: Project, name: Name) -> Self {
        Self { project, name, is_owners: false }
    }

    /// The same, from now on. `asker` is what the log says.
    pub(crate) fn act_for(&mut self, name: Name, asker: String) {
        (self.name, self.project.asker) = (name, asker);
    }

    pub(crate) fn name(&self) -> &Name {
        &self.name
    }

    pub(crate) fn into_project(self) -> Project {
        self.project
    }

    pub(crate) fn project_mut(&mut self) -> &mut Project {
        &mut self.project
    }

    /// Relative paths start at the client's `folder`. One that it has named with `-C` must be in the project.
    pub fn enter(&mut self, folder: &Path, is_named: bool) -> Result<()> {
        self.project.here = tidy(folder);
        if is_named && !self.project.here.starts_with(&self.project.root) {
            return Err(refused("-C with a folder outside the project", "a sandbox has only its own project"));
        }
        Ok(())
    }

    /// It can do all that the user can. Give it only names that have been claimed, and wishes that have been admitted.
    pub fn project(&self) -> &Project {
        &self.project
    }

    /// Recovers from the merges into the subtree that were cut short. The others are for the user to hear of.
    pub fn recover(&self) -> Result<Option<Recovery>> {
        let mut last = None;
        for name in self.project.names()? {
            let has_journal = land::journal(&self.project.folder_of(&name)).exists();
            if let Some(sandbox) = has_journal.then(|| self.in_subtree(&name).ok()).flatten() {
                last = sandbox.try_to_recover().or(last);
            }
        }
        Ok(last)
    }

    pub fn in_subtree(&self, name: &Name) -> Result<Sandbox<'_>> {
        let found = Sandbox::load(&self.project, name).ok().flatten();
        let found = found.filter(|sandbox| *name == self.name || sandbox.is_below(&self.name));
        found.filter(Sandbox::has_its_ancestors).ok_or_else(|| {
            let hint = format!("`sandtree ls` lists them; `sandtree fork {} {name}` makes it", self.name);
            Error::new("sandbox_not_found", format!("\"{}\" has no descendant named \"{name}\"", self.name), hint)
        })
    }

    /// Starts a request. Names are admitted through the result, which must outlive all use of them.
    pub fn claim(&self) -> Result<Claim> {
        Claim::new(&self.project, &self.name)
    }

    /// The sandbox itself or a descendant, to be forked or undone.
    pub fn parent(&self, claim: &Claim, name: Name) -> Result<Name> {
        // The first look keeps others' names from being claimed, and the second is the one that the claim upholds.
        let found = self.in_subtree(&name)?;
        claim.add(found.ancestors().iter().chain([&name]))?;
        self.in_subtree(&name).map(|_| name)
    }

    /// The descendant of that name, or else the only one. `verb` is the command that wants it.
    pub fn descendant(&self, claim: &Claim, name: Option<Name>, verb: &str) -> Result<Name> {
        let name = match name {
            Some(name) => name,
            None => self.only_descendant()?,
        };
        if name == self.name && !self.is_owners {
            let message = format!("\"{name}\" cannot {verb} itself");
            let hint = "name one of its descendants; whoever made this sandbox reviews, merges and ends it";
            return Err(Error::new("not_delegated", message, hint));
        }
        self.parent(claim, name)
    }

    fn only_descendant(&self) -> Result<Name> {
        let names = self.project.descendants(&self.name)?;
        if names.is_empty() {
            let hint = format!("make one: sandtree fork {} CHILD", self.name);
            return Err(Error::new("sandbox_not_found", format!("\"{}\" has no descendant", self.name), hint));
        }
        self.project.only(names)
    }

    /// For a command that goes on from the sandboxes that it names to their descendants.
    pub fn claim_subtree(&self, claim: &Claim) -> Result<()> {
        claim.add(&self.project.descendants(&self.name)?)
    }

    /// The descendants, as [`Project::list`] gives them. The sandbox's own line would tell of its parent and siblings.
    pub fn list(&self, claim: &Claim, progress: &dyn Progress) -> Result<Vec<Summary>> {
        self.claim_subtree(claim)?;
        let mut names = self.project.descendants(&self.name)?;
        names.extend(self.is_owners.then(|| self.name.clone()));
        names.retain(|name| self.in_subtree(name).is_ok());
        Ok(crate::summary::arrange(names.iter().filter_map(|name| self.project.summary(name, progress)).collect()))
    }

    /// Admits `call` for a descendant.
    pub fn call(&self, claim: &Claim, name: Option<Name>, call: Call) -> Result<(Sandbox<'_>, Call)> {
        let sandbox = self.project.sandbox(&self.descendant(claim, name, "run a command in")?)?;
        if !matches!(call.program, Program::Argv(_) | Program::Script(_) | Program::Shell) {
            return Err(refused("this kind of call", "run a program, a script or a shell"));
        }
        let mut given = call.variables.keys().filter(|name| !TERMINAL.iter().any(|own| own.as_bytes() == &***name));
        given.try_for_each(|name| sandbox.record.policy.admit_variable(name))?;
        Ok((sandbox, Call { carried: true, leftovers: Leftovers::Keep, umask: call.umask & 0o777, ..call }))
    }

    /// Admits a fork's policy flags, each as its key and value. That they only narrow is checked by the fork.
    pub fn wishes(&self, flags: Vec<(String, ByteString)>) -> Result<Wishes> {
        if flags.len() > MAX_FLAGS {
            let message = format!("a fork from inside takes at most {MAX_FLAGS} policy flags");
            return Err(Error::new("usage", message, "use patterns, such as --hide '*.pem'"));
        }
        let flags = flags.iter().map(|(key, value)| self.wish(key, value));
        Ok(Wishes { flags: flags.collect::<Result<_>>()?, ..Wishes::default() })
    }

    fn wish(&self, key: &str, value: &ByteString) -> Result<(&'static str, OsString)> {
        let flag = format!("--{:.40}", key.replace('_', "-"));
        let key = KEYS.iter().find(|known| **known == key).ok_or_else(|| {
            refused(&flag, "a child has what its parent has; the rest is chosen when the root sandbox is created")
        })?;
        match Stated::from_flag(key, value.as_os_str(), &self.project.anchors(&self.project.here))?.rule {
            Rule::Env(_, None) => Err(refused("--env with no value", "write NAME=VALUE")),
            Rule::Skills(Some(_)) => {
                Err(refused("--skills with a folder", "a child has its parent's, or none with --skills=false"))
            }
            Rule::Hide(path) | Rule::ReadOnly(path) if !self.stays_in_project(&path) => {
                Err(refused(&format!("{flag} with a path that leaves the project"), "name a path in the project"))
            }
            _ => Ok((key, value.as_os_str().into())),
        }
    }

    /// Whether following `path` on the host, as the fork will, looks at nothing but the project and the way to it.
    fn stays_in_project(&self, path: &Path) -> bool {
        let (root, has_left) = (&self.project.root, Cell::new(false));
        let read_link = |step: &Path| {
            has_left.set(has_left.get() || !(step.starts_with(root) || root.starts_with(step)));
            (!has_left.get()).then(|| step.read_link().ok())?
        };
        follow_with(path, read_link).real.starts_with(root) && !has_left.get()
    }
}
