//! The containers of a running batch: carries out what the [`Pool`] decides.

use std::collections::BTreeMap;
use std::os::fd::AsFd;

use rustix::event::PollFlags;
use sandtree_backends::site::{Landlord, Member};
use sandtree_batch::{ContainerId, Pool, Seat, USUAL_CAPACITY};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Progress, Quiet};
use sandtree_policy::{BackendKind, Policy};
use sandtree_protocol::{Channel, Waiting};

use super::Batch;
use super::child::Child;
use super::conductor::Pace;
use crate::Sandbox;

/// A container that runs share.
struct Shared {
    landlord: Child,
    /// `None` while it starts.
    member: Option<Result<Member>>,
}

/// Dropping this ends them all at once, and waits until they have gone.
#[derive(Default)]
struct AllShared(BTreeMap<ContainerId, Shared>);

pub(super) struct Containers<'a> {
    batch: &'a Batch<'a>,
    base: Option<Sandbox<'a>>,
    /// By image. `None` where the backend has no containers.
    pool: Option<Pool<String>>,
    /// Whether runs share containers, and if so whether those keep them apart.
    confines: Option<bool>,
    shared: AllShared,
}

/// The landlord's process. It outlives a conductor that is killed, for as long as it takes to end its container.
fn let_out(base: &Sandbox, policy: &Policy, may_confine: bool, mut conductor: Channel) -> Result<()> {
    let start = || {
        let other = base.has_other_system(policy)?.then(|| base.system_for(policy, &Quiet)).transpose()?;
        let site = other.and_then(|system| system.site).or_else(|| base.record.view.site.clone()).unwrap_or_default();
        Landlord::start(&site, (&base.record.id, &base.record.view), &base.project.user.host.state, may_confine)
    };
    let landlord = start();
    conductor.send(&landlord.as_ref().map(|landlord| &landlord.member));
    conductor.flush();
    let (landlord, mut waiting) = (landlord?, Waiting::default());
    [landlord.as_fd(), conductor.as_fd()].into_iter().for_each(|fd| waiting.add(fd, PollFlags::IN, ()));
    let waited = waiting.until(None).doing(|| "watch the container");
    drop(conductor);
    landlord.end();
    waited.map(drop)
}

fn lost() -> Error {
    Error::new("backend_lost", "the container that it was to run in has ended", "the next attempt gets a new one")
}

impl<'a> Containers<'a> {
    /// Starts the first container, to find out whether it can keep runs apart.
    pub fn new(batch: &'a Batch, pace: Pace, pending: &[usize], progress: &dyn Progress) -> Result<Self> {
        let (policy, base) = (&batch.spec.policy, batch.own(&batch.name, None));
        let (backend, asked) = (policy.backend()?, pace.container_capacity.or(policy.container_capacity()));
        let most = pace.max_containers.or(policy.max_containers());
        let pool = |capacity: u64| Pool::new(capacity as usize, most.unwrap_or(0) as usize);
        let mut containers =
            Self { batch, base, pool: Some(pool(1)), confines: Some(true), shared: AllShared::default() };
        let tell = |words: &str| progress.tell(&format!("the backend \"{}\" {words}", backend.name));
        if backend.kind == BackendKind::Kubernetes {
            let seats = if pending.is_empty() { None } else { batch.seats_in_pods(pace, &tell)? };
            return Ok(Self { pool: seats.map(|seats| Pool::new(1, seats)), confines: None, ..containers });
        }
        if !backend.kind.is_container() {
            asked
                .or(most)
                .is_some()
                .then(|| tell("has no containers, and ignores container_capacity and max_containers"));
            return Ok(Self { pool: None, confines: None, ..containers });
        }
        let first =
            pending.iter().find_map(|&task| containers.kind_of(task).ok()?.filter(|_| backend.kind.is_engine()));
        let Some((image, policy)) = first else {
            let is_asked = asked.is_some_and(|asked| asked != 1) && !pending.is_empty();
            is_asked.then(|| tell("gives each of these tasks a container of its own, and ignores container_capacity"));
            return Ok(Self { confines: None, ..containers });
        };
        let mut trial = containers.start(&policy)?;
        let member = trial.landlord.channel.wait::<Result<Member>>().ok().flatten();
        if let Some(Ok(Member { confines: true, .. })) = member {
            tell("reuses containers: tasks get sandtree's confinement in place of the engine's seccomp and AppArmor");
            let pool = containers.pool.insert(pool(asked.unwrap_or(USUAL_CAPACITY)));
            if let Some(first) = pool.take(Some(image)).map(Seat::container) {
                pool.leave(first);
                containers.shared.0.insert(first, Shared { member, ..trial });
            }
            return Ok(containers);
        }
        trial.landlord.dismiss();
        let why = member.and_then(Result::err).map(|error| format!(" ({})", error.message)).unwrap_or_default();
        let Some(capacity) = asked.filter(|&asked| asked != 1) else {
            asked
                .is_none()
                .then(|| tell(&format!("cannot keep tasks apart in one container{why}, so each gets its own")));
            return Ok(Self { confines: None, ..containers });
        };
        tell(&format!("cannot keep tasks apart{why}; those that share a container can reach each other's files"));
        Ok(Self { pool: Some(pool(capacity)), confines: Some(false), ..containers })
    }

    /// The image by which the task shares a container, with its policy. `None` where it needs its own.
    fn kind_of(&self, task: usize) -> Result<Option<(String, Policy)>> {
        let Some((base, confines)) = self.base.as_ref().zip(self.confines).filter(|_| !self.batch.is_apart(task))
        else {
            return Ok(None);
        };
        let policy = self.batch.policy_of(task)?;
        let image = policy.image().filter(|_| Member::suits(confines, &policy, &base.record.view));
        Ok(image.map(String::from).map(|image| (image, policy)))
    }

    fn start(&self, policy: &Policy) -> Result<Shared> {
        let base = self.base.as_ref().ok_or_else(lost)?;
        let work = |socket| let_out(base, policy, self.confines == Some(true), Channel::new(socket)).is_ok();
        Ok(Shared { landlord: Child::start(&self.batch.project.descriptors(), work)?, member: None })
    }

    /// `None` where the task has to queue, and `Some(None)` where it needs no container.
    pub fn seat(&mut self, task: usize) -> Result<Option<Option<ContainerId>>> {
        let (image, policy) = self.kind_of(task)?.unzip();
        let Some(pool) = &mut self.pool else { return Ok(Some(None)) };
        let seat = pool.take(image);
        if let Some(Seat::New { container, replaces }) = seat {
            replaces.and_then(|idle| self.shared.0.remove(&idle)).into_iter().for_each(|idle| idle.landlord.dismiss());
            let started = policy.map(|policy| self.start(&policy)).transpose()?;
            self.shared.0.extend(started.map(|shared| (container, shared)));
        }
        Ok(seat.map(|seat| Some(seat.container())))
    }

    /// What a run with this seat is told. `None` while its container starts.
    pub fn member(&self, seat: Option<ContainerId>) -> Option<Result<Option<Member>>> {
        let shared = seat.and_then(|seat| self.shared.0.get(&seat));
        shared.map_or(Some(Ok(None)), |shared| shared.member.clone().map(|member| member.map(Some)))
    }

    /// A container that may be dying takes no other run, which would only lose an attempt.
    pub fn leave(&mut self, seat: Option<ContainerId>, may_be_dying: bool) {
        let Some((pool, seat)) = self.pool.as_mut().zip(seat) else { return };
        may_be_dying.then(|| pool.lose(seat));
        pool.leave(seat);
        if !pool.has(seat) {
            self.shared.0.remove(&seat).into_iter().for_each(|shared| shared.landlord.dismiss());
        }
    }

    pub fn channels(&self) -> impl Iterator<Item = (ContainerId, &Channel)> {
        let alive = self.shared.0.iter().filter(|(_, shared)| !matches!(shared.member, Some(Err(_))));
        alive.map(|(id, shared)| (*id, &shared.landlord.channel))
    }

    /// For a landlord whose channel is readable.
    pub fn hear(&mut self, id: ContainerId) {
        let Some(Shared { landlord, member }) = self.shared.0.get_mut(&id) else { return };
        let is_there = landlord.channel.fill();
        *member = landlord.channel.take().ok().flatten().or(member.take());
        if !is_there || matches!(member, Some(Err(_))) {
            *member = member.take().filter(Result::is_err).or_else(|| Some(Err(lost())));
            // Only then is its place free.
            landlord.reap();
            self.pool.iter_mut().for_each(|pool| pool.lose(id));
        }
    }
}

impl Drop for AllShared {
    fn drop(&mut self) {
        self.0.values().for_each(|shared| shared.landlord.hang_up());
        self.0.values_mut().for_each(|shared| shared.landlord.reap());
    }
}
