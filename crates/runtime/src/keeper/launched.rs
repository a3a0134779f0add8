//! Starts a sandbox on its backend, and is the keeper's hold on it and on its compartments from then on.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use rustix::process::Pid;
use sandtree_backends::native::{self, Places, Plan};
use sandtree_backends::pause::{self, Pause};
use sandtree_backends::site::pod::Caps;
use sandtree_backends::site::{self, Away, Outing, Underlay};
use sandtree_backends::{Additions, View};
use sandtree_error::Result;
use sandtree_files::random_hex;
use sandtree_protocol::display::{self, Compartment};
use sandtree_protocol::{CallId, Channel};
use sandtree_sys::memory::Title;

use super::Purpose;
use super::limiter::Limiter;
use crate::{Name, Sandbox, discard};

/// Dropping this kills every process in the sandbox, and waits until they are gone.
pub struct Launched {
    /// First, since they have the sandbox's network.
    compartments: BTreeMap<Compartment, Hold>,
    own: Own,
    /// The clients for which it is paused.
    paused_for: Vec<CallId>,
}

enum Own {
    Native(native::Launched),
    Away(Away, Option<Box<Model>>),
}

enum Hold {
    /// With its pid 1.
    Native(Pid, Option<Pause>),
    Away(Away),
}

/// What a compartment's container is made from.
struct Model {
    view: View,
    additions: Additions,
    /// The sandbox's.
    container: String,
    work: PathBuf,
    title: Title,
}

pub struct Launch<'a> {
    pub sandbox: &'a Sandbox<'a>,
    pub view: &'a View,
    pub lock: BorrowedFd<'a>,
    /// The first one.
    pub client: BorrowedFd<'a>,
    pub purpose: Purpose,
    pub title: &'a Title,
    /// How the names start of the folders that only this start uses.
    pub work: &'a Path,
    /// The user's, which the keeper has wiped. Empty unless the backend needs them.
    pub environment: Vec<(OsString, OsString)>,
    /// Returns once the sandbox's folder is whole, and has its name.
    pub await_pin: &'a dyn Fn(),
}

/// `None` on the native backend.
fn outing<'a>(sandbox: &'a Sandbox, view: &'a View, additions: Additions, work: PathBuf) -> Option<Outing<'a>> {
    let (record, state) = (&sandbox.record, &sandbox.project.user.host.state);
    let folder = |name: &Name| sandbox.project.sandboxes_folder().join(name.as_str());
    Some(Outing {
        view,
        site: view.site.as_ref()?,
        member: sandbox.project.member.borrow().clone().filter(|it| it.can_take(&record.policy, view)),
        container: site::container_name(),
        compartment: None,
        id: &record.id,
        folders: (folder(&sandbox.name), sandbox.parent_name().map(folder)),
        caps: Caps::of(&record.policy),
        is_errand: false,
        seal: record.policy.seal(),
        limits: record.policy.limits(),
        additions,
        top: sandbox.top(),
        underlay: None,
        work,
        state,
        environment: Vec::new(),
    })
}

fn underlay(sandbox: &Sandbox, view: &View) -> Result<Underlay> {
    let mut withheld = view.hidden.clone();
    if let Some(root) = sandbox.ancestors().last() {
        let of_root = sandbox.project.sandbox(root)?.view_with_hidden()?;
        withheld.retain(|path| of_root.is_hidden(path));
    }
    Ok(Underlay {
        sealed: sandbox.sealed_layers()?,
        pin: sandbox.pin(),
        withheld,
        scratch: sandbox.project.mount_point(),
        is_dropped: || std::env::current_dir().is_ok_and(|it| discard::is_gone(&it) || discard::is_draft(&it)),
    })
}

impl Launch<'_> {
    pub fn go(self, additions: Additions, limiter: &Limiter) -> Result<(Launched, Channel)> {
        let start = if self.view.site.is_some() { Self::on_site } else { Self::natively };
        let (own, channel) = start(self, additions, limiter)?;
        Ok((Launched { compartments: BTreeMap::new(), own, paused_for: Vec::new() }, channel))
    }

    fn on_site(self, additions: Additions, _: &Limiter) -> Result<(Own, Channel)> {
        let Self { sandbox, view, lock, client, purpose, title, work, environment, await_pin } = self;
        await_pin();
        let outing = outing(sandbox, view, additions, work.with_added_extension("site")).ok_or_else(display::lost)?;
        let model = sandbox.record.policy.has_display().then(|| {
            let (additions, container) = (outing.additions.again(), outing.container.clone());
            Box::new(Model { view: view.clone(), additions, container, work: work.into(), title: title.clone() })
        });
        // A check runs in a sandbox that has no name.
        let is_errand = purpose == Purpose::Own || std::env::current_dir().is_ok_and(|it| discard::is_draft(&it));
        let underlay = sandbox.is_layered_away().then(|| underlay(sandbox, view)).transpose()?;
        site::launch(Outing { environment, is_errand, underlay, ..outing }, title, lock, Some(client))
            .map(|(away, it)| (Own::Away(away, model), it))
    }

    fn natively(self, additions: Additions, limiter: &Limiter) -> Result<(Own, Channel)> {
        let Self { sandbox, view, lock, title, work, await_pin, .. } = self;
        let (record, kernel_notes) = (&sandbox.record, sandbox.project.user.host.state.join("kernel.json"));
        let (sealed, pin, scratch) = (sandbox.sealed_layers()?, sandbox.pin(), sandbox.project.mount_point());
        let places = Places { top: sandbox.top(), sealed, pin, work: work.into(), scratch, kernel_notes };
        let user = record.variables.get(&"USER".into()).and_then(|name| str::from_utf8(name).ok());
        let mut plan = Plan::new(view, record.policy.seal(), places, user.unwrap_or("user"), await_pin)?;
        plan.add_all(additions);
        let admit = limiter.cgroups().map(|cgroups| |init| cgroups.admit(init));
        let display = record.policy.has_display().then_some(lock);
        native::launch(plan, (title, display), await_pin, admit).map(|(launched, it)| (Own::Native(launched), it))
    }
}

impl Launched {
    /// The keeper's child: pid 1, or the courier.
    pub fn pid(&self) -> Pid {
        match &self.own {
            Own::Native(launched) => launched.pid(),
            Own::Away(away, _) => away.pid(),
        }
    }

    /// Whether all that confines it is a pod or a service.
    pub fn is_fenced_outside(&self) -> bool {
        matches!(&self.own, Own::Away(away, _) if away.is_fenced_outside)
    }

    /// What a merge writes through, once the sandbox is set up.
    pub fn workspace(&mut self) -> Option<BorrowedFd<'_>> {
        match &mut self.own {
            Own::Native(launched) => launched.workspace(),
            Own::Away(away, _) => Some(away.workspace()),
        }
    }

    pub fn refresh(&mut self, project_has_changed: impl FnOnce() -> bool) {
        if let Own::Native(launched) = &mut self.own {
            launched.refresh(project_has_changed);
        }
    }

    /// Whether it is known to have no process but the supervisor.
    pub fn is_empty(&mut self) -> bool {
        match &mut self.own {
            _ if !self.compartments.is_empty() => false,
            Own::Native(launched) => pause::children(launched.pid()).is_empty(),
            Own::Away(away, _) => away.is_idle(),
        }
    }

    /// Holds the commands and the launched programs still while `client` writes. It pauses a native sandbox's commands by itself.
    pub fn pause_for(&mut self, client: CallId) -> Result<()> {
        self.paused_for.push(client);
        if self.paused_for.len() == 1 { self.set_paused(true) } else { Ok(()) }
    }

    pub fn resume_for(&mut self, client: CallId) -> Result<()> {
        let had_paused = self.paused_for.contains(&client);
        self.paused_for.retain(|&other| other != client);
        if had_paused && self.paused_for.is_empty() { self.set_paused(false) } else { Ok(()) }
    }

    fn set_paused(&mut self, is_on: bool) -> Result<()> {
        let set = |away: &mut Away| if is_on { away.pause() } else { away.resume() };
        match self.compartments.get_mut(&Compartment::Programs) {
            Some(Hold::Native(init, pause)) => *pause = is_on.then(|| Pause::new(*init)),
            Some(Hold::Away(away)) => set(away).unwrap_or_else(|_| drop(away.end())),
            None => {}
        }
        if let Own::Away(away, _) = &mut self.own { set(away) } else { Ok(()) }
    }

    /// Gives the stream to its supervisor.
    pub fn open(&mut self, compartment: Compartment, sandbox: &Sandbox, lock: BorrowedFd) -> Result<Channel> {
        // An engine follows links, so nothing may change the sandbox's folders while it mounts them.
        let paused = if matches!(self.own, Own::Away(..)) { self.pause_for(CallId::MAX) } else { Ok(()) };
        let opened = paused.and_then(|()| match &mut self.own {
            Own::Native(launched) => {
                let (init, stream) = launched.usher.as_mut().ok_or_else(display::lost)?.open(compartment)?;
                Ok((Hold::Native(init, None), stream))
            }
            Own::Away(_, model) => {
                let Model { view, additions, container, work, title } = model.as_deref().ok_or_else(display::lost)?;
                let own = outing(sandbox, view, additions.again(), work.with_added_extension(random_hex(8)));
                let outing = Outing { compartment: Some((compartment, container)), ..own.ok_or_else(display::lost)? };
                site::launch(outing, title, lock, None).map(|(away, stream)| (Hold::Away(away), stream))
            }
        });
        let resumed = self.resume_for(CallId::MAX);
        let (hold, stream) = resumed.and(opened)?;
        self.compartments.insert(compartment, hold);
        Ok(stream)
    }

    /// Returns when its processes have gone.
    pub fn close(&mut self, compartment: Compartment) {
        self.compartments.remove(&compartment);
        if let Own::Native(launched) = &mut self.own {
            launched.usher.iter_mut().for_each(|usher| usher.close(compartment));
        }
    }

    /// Ends the compartments, and a sandbox on a site. Fails where that was lost before, and says why.
    pub fn recall(&mut self) -> Result<()> {
        Vec::from_iter(self.compartments.keys().copied()).into_iter().for_each(|compartment| self.close(compartment));
        if let Own::Away(away, _) = &mut self.own { away.end() } else { Ok(()) }
    }
}
