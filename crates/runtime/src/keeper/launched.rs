//! Starts a sandbox on its backend, and is the keeper's hold on it from then on.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::Path;

use rustix::process::Pid;
use sandtree_backends::native::{self, Places, Plan};
use sandtree_backends::site::{self, Away, Outing};
use sandtree_backends::{Additions, View, pause};
use sandtree_error::Result;
use sandtree_protocol::{CallId, Channel};
use sandtree_sys::memory::Title;

use super::limiter::Limiter;
use crate::Sandbox;

/// Dropping this kills every process in the sandbox, and waits until they are gone.
pub enum Launched {
    Native(native::Launched),
    /// With the clients for which it is paused.
    Away(Away, Vec<CallId>),
}

pub struct Launch<'a> {
    pub sandbox: &'a Sandbox<'a>,
    pub view: &'a View,
    pub lock: BorrowedFd<'a>,
    pub title: &'a Title,
    /// How the names start of the folders that only this start uses.
    pub work: &'a Path,
    /// The user's, which the keeper has wiped. Empty unless the backend needs them.
    pub environment: Vec<(OsString, OsString)>,
    /// Returns once the sandbox's folder is whole, and has its name.
    pub await_pin: &'a dyn Fn(),
}

impl Launch<'_> {
    pub fn go(self, additions: Additions, limiter: &Limiter) -> Result<(Launched, Channel)> {
        let Self { sandbox, view, lock, title, work, environment, await_pin } = self;
        let (record, state, top) = (&sandbox.record, &sandbox.project.user.host.state, sandbox.top());
        let seal = record.policy.seal();
        if let Some(site) = &view.site {
            await_pin();
            let (id, limits, work) = (&record.id, record.policy.limits(), work.with_added_extension("site"));
            let member = sandbox.project.member.borrow().clone().filter(|it| it.can_take(&record.policy, view));
            let outing = Outing { view, site, member, id, seal, limits, additions, top, work, state, environment };
            return site::launch(outing, title, lock)
                .map(|(away, channel)| (Launched::Away(away, Vec::new()), channel));
        }
        let (sealed, pin, scratch) = (sandbox.sealed_layers()?, sandbox.pin(), sandbox.project.mount_point());
        let places = Places { top, sealed, pin, work: work.into(), scratch, kernel_notes: state.join("kernel.json") };
        let user = record.variables.get(&"USER".into()).and_then(|name| str::from_utf8(name).ok());
        let mut plan = Plan::new(view, seal, places, user.unwrap_or("user"), await_pin)?;
        plan.add_all(additions);
        let admit = limiter.cgroups().map(|cgroups| |init| cgroups.admit(init));
        native::launch(plan, title, await_pin, admit).map(|(launched, channel)| (Launched::Native(launched), channel))
    }
}

impl Launched {
    /// The keeper's child: pid 1, or the courier.
    pub fn pid(&self) -> Pid {
        match self {
            Self::Native(launched) => launched.pid(),
            Self::Away(away, _) => away.pid(),
        }
    }

    /// What a merge writes through, once the sandbox is set up.
    pub fn workspace(&mut self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Native(launched) => launched.workspace(),
            Self::Away(away, _) => Some(away.workspace()),
        }
    }

    pub fn refresh(&mut self, project_has_changed: impl FnOnce() -> bool) {
        if let Self::Native(launched) = self {
            launched.refresh(project_has_changed);
        }
    }

    /// Whether it is known to have no process but the supervisor.
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Native(launched) if pause::children(launched.pid()).is_empty())
    }

    /// Holds the commands still while `client` writes. It pauses a native sandbox by itself.
    pub fn pause_for(&mut self, client: CallId) -> Result<()> {
        let Self::Away(away, clients) = self else { return Ok(()) };
        clients.push(client);
        if clients.len() == 1 { away.pause() } else { Ok(()) }
    }

    pub fn resume_for(&mut self, client: CallId) -> Result<()> {
        match self {
            Self::Away(away, clients) if clients.contains(&client) => {
                clients.retain(|&other| other != client);
                if clients.is_empty() { away.resume() } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }

    /// Ends a sandbox on a site. Fails where that was lost before, and says why.
    pub fn recall(&mut self) -> Result<()> {
        if let Self::Away(away, _) = self { away.end() } else { Ok(()) }
    }
}
