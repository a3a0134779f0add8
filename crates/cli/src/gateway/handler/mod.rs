//! The process that carries out one [`Errand`]. It ends its call when the gateway hangs up.

mod batch;
mod printed;
pub mod saved;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use sandtree_error::{Context, Error, Result};
use sandtree_protocol::{CHUNK, Call, Channel, Event, Status, Stream};
use sandtree_runtime::delegation::{Authority, JOB};
use sandtree_runtime::tools::{Client, Post, narrowing};
use sandtree_runtime::{Connection, Creation, Force, Name, Sandbox, Tags};
use serde::Serialize;

use super::errand::{Errand, HOME_OF_E2B, Place, Wish};
use super::settings::Settings;
use super::store::{Keep, Outcome, Spec};
use crate::delegate::{invalid, proxy, worker};

struct Handler<'a> {
    settings: &'a Settings,
    authority: Authority,
    is_operator: bool,
    job: Option<Name>,
    sandbox: Name,
}

/// The gateway says nothing while a tool runs, so its socket is readable only once it has hung up.
struct Hangup<'a>(BorrowedFd<'a>);

impl Client for Hangup<'_> {
    fn cancellation(&self) -> BorrowedFd<'_> {
        self.0
    }

    fn progress(&self, _: &dyn Fn() -> String) -> Option<Instant> {
        None
    }
}

/// Gives the exit status.
pub fn serve(mut gateway: Channel, settings: &Settings) -> i32 {
    let last = carry_out(&mut gateway, settings).unwrap_or_else(Event::Failed);
    gateway.send(&last);
    proxy::see_off(gateway);
    0
}

/// Gives the last event.
fn carry_out(gateway: &mut Channel, settings: &Settings) -> Result<Event> {
    let errand = gateway.wait::<String>().map_err(invalid)?.unwrap_or_default();
    let Errand { place, principal, job, birth, sandbox, wish } = serde_json::from_str(&errand).map_err(invalid)?;
    let project = place.open()?;
    std::env::set_current_dir(project.anchor()).doing(|| "enter the project")?;
    project.recover()?;
    let authority = Authority::of_owner(project, job.clone().unwrap_or_else(|| sandbox.clone()), principal.as_deref());
    let handler = Handler { settings, authority, is_operator: principal.is_none(), job, sandbox };
    let birth = birth.filter(|_| handler.authority.is_founded() != Ok(true));
    let creation = birth.map(|spec| handler.creation(&spec)).transpose()?;
    if let Wish::Call { call, through, may_queue } = wish {
        let connection = handler.call(creation, &|sandbox| sandbox.owners_call(&call, &through, may_queue))?;
        gateway.send(&Event::Accepted);
        return proxy::relay(gateway, connection);
    }
    creation.iter().try_for_each(|creation| handler.authority.found(creation))?;
    gateway.send(&Event::Accepted);
    handler.grant(wish, gateway)
}

fn answer(gateway: &mut Channel, value: &impl Serialize) -> Result<Event> {
    let bytes = serde_json::to_vec(value).doing(|| "write JSON")?;
    bytes.chunks(CHUNK).for_each(|chunk| gateway.send(&Event::Output(Stream::Stdout, chunk.into())));
    Ok(Event::Ended(Status::Exited(0)))
}

impl Handler<'_> {
    fn creation(&self, Spec { place, image, labels, policy, .. }: &Spec) -> Result<Creation> {
        let mut ceiling = self.settings.ceiling.clone();
        if let Some(image) = image {
            ceiling.flags.retain(|(key, _)| *key != "image");
            ceiling.flags.push(("image", image.into()));
        }
        if *place == Place::Home && self.authority.project().root() == std::path::Path::new(HOME_OF_E2B) {
            ceiling.flags.push(("env", format!("HOME={HOME_OF_E2B}").into()));
        }
        let policy = self.authority.policy_within(&ceiling, &narrowing(&self.authority, policy)?)?;
        let own = self.job.iter().map(|job| (JOB.into(), job.to_string()));
        let tags = Tags { labels: labels.clone().into_iter().chain(own).collect(), owner: self.settings.owner };
        Ok(Creation { policy, command: None, tags })
    }

    /// A sandbox that merely has a job's name is not that job's.
    fn require_root(&self) -> Result<()> {
        let Some(job) = &self.job else { return self.authority.project().sandbox(&self.sandbox).map(drop) };
        let gone = || {
            let message = format!("the sandboxes of {job} have been dropped");
            Error::new("sandbox_not_found", message, "create another job")
        };
        if self.authority.is_founded()? { Ok(()) } else { Err(gone()) }
    }

    /// Has `work` act on the sandbox, whose name stays in the tree meanwhile.
    fn with_sandbox<T>(&self, work: impl FnOnce(Sandbox) -> Result<T>) -> Result<T> {
        self.require_root()?;
        let claim = self.authority.claim()?;
        work(self.authority.project().sandbox(&self.authority.parent(&claim, self.sandbox.clone())?)?)
    }

    fn call(&self, creation: Option<Creation>, call: &dyn Fn(&Sandbox) -> Result<Call>) -> Result<Connection> {
        let is_for_root = self.job.as_ref() == Some(&self.sandbox);
        let first = creation.filter(|_| is_for_root).map(|it| self.authority.found_for(&it, call)).transpose()?;
        if let Some(connection) = first.flatten() {
            return Ok(connection);
        }
        // The keeper checks that the name has not gone to another sandbox since.
        let sandbox = self.require_root().and_then(|()| self.authority.in_subtree(&self.sandbox))?;
        sandbox.call(&call(&sandbox)?)
    }

    fn grant(self, wish: Wish, gateway: &mut Channel) -> Result<Event> {
        match wish {
            Wish::Tool { terms, tool, arguments } => {
                self.require_root()?;
                let reply = Post::resume(self.authority, terms)?.call(&tool, arguments, &Hangup(gateway.as_fd()))?;
                answer(gateway, &reply)
            }
            Wish::Rehearse(spec) => {
                self.authority.project().require_limits(&self.creation(&spec)?.policy)?;
                answer(gateway, &())
            }
            Wish::WindUp(keep) => {
                let force = match keep {
                    Keep::Nothing => Some(Force::Yes),
                    Keep::UnmergedWork => Some(Force::No),
                    Keep::Everything => None,
                };
                let folder = saved::folder(self.settings, &self.sandbox);
                // Nobody could ask a private gateway for them afterwards, so there they are unmerged work.
                let save = |artifacts: &[(&Sandbox, _)]| saved::save(&folder, artifacts);
                let is_removed = self.authority.wind_up(force, self.settings.is_shared.then_some(save))?;
                answer(gateway, &if is_removed { Outcome::Removed } else { Outcome::Kept })
            }
            Wish::Print(asked) => {
                let print = || self.print(*asked).unwrap_or_else(|error| crate::fail(&error, true));
                worker::run(gateway, self.authority.project().descriptor(), print).doing(|| "carry out the request")
            }
            Wish::Call { .. } => Err(invalid("it is a call")),
        }
    }
}
