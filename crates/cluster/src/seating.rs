//! Who gets which pod, and which pods there are. A pod counts against the cap until it has gone.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use sandtree_backends::site::pod::hall::Service;
use sandtree_backends::site::pod::{Model, Rental, Seat as Given};
use sandtree_batch::{ContainerId, Pool, Seat, USUAL_CAPACITY};
use sandtree_error::{Error, Result};
use sandtree_files::HostPath;
use sandtree_protocol::frame;
use serde::Serialize;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use crate::api::Api;
use crate::fence::Fence;
use crate::manifest::Shape;
use crate::member::{Plan, Ready, Stage, shapes_of};
use crate::trouble::Trouble;

/// How long no pod is asked for, once the cluster has had no room for one.
const BACKING_OFF: Duration = Duration::from_secs(5);

/// How many sandboxes' pods are remembered for their forks, for each pod.
const REMEMBERED: usize = 256;

pub type Voice = UnboundedSender<Vec<u8>>;

pub fn say(voice: &Voice, message: &impl Serialize) {
    let _ = voice.send(frame(message));
}

/// Someone who wants a seat, or has one.
pub struct Guest {
    pub voice: Voice,
    pub model: Model,
    /// Its own and its parent's folder. `None` for one who only asks whether pods are shared.
    pub sandbox: Option<(HostPath, Option<HostPath>)>,
    /// `None` once it leads to a steward.
    pub lane: Option<OwnedFd>,
    pub is_errand: bool,
    pub since: Instant,
}

struct Member {
    kind: Model,
    ready: Option<Ready>,
    guests: BTreeSet<u64>,
    /// Those that have run here, the latest last.
    sandboxes: Vec<HostPath>,
    born: Instant,
    used: Instant,
    /// Whether it takes no more guests.
    is_closed: bool,
    /// Dropping this removes the pod.
    wanted: Option<oneshot::Sender<()>>,
    /// Dropped when it has gone.
    awaited: Vec<oneshot::Sender<()>>,
}

pub struct Seating {
    api: Rc<Api>,
    fence: Rc<Fence>,
    stages: UnboundedSender<(ContainerId, Stage)>,
    pool: Pool<Model>,
    members: BTreeMap<ContainerId, Member>,
    guests: BTreeMap<u64, (Guest, Option<ContainerId>)>,
    /// Those that may be tried, until a pod has shown which one the cluster takes.
    shapes: Vec<Shape>,
    /// The kinds for which room is kept, each with its last use.
    warm: BTreeMap<Model, Instant>,
    crowded: Option<(Instant, Trouble)>,
}

impl Seating {
    pub fn new(api: Rc<Api>, stages: UnboundedSender<(ContainerId, Stage)>) -> Self {
        let caps = api.charter.caps;
        let pool = Pool::new(caps.capacity.unwrap_or(USUAL_CAPACITY) as usize, caps.most.unwrap_or(0) as usize);
        let (members, guests, warm, crowded) = Default::default();
        let (fence, shapes) = (Fence::new(api.clone()).into(), shapes_of(api.cluster.pods));
        Self { api, fence, stages, pool, members, guests, shapes, warm, crowded }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && self.guests.is_empty()
    }

    fn is_shared(&self, model: &Model) -> bool {
        !model.is_solitary() && self.shapes.iter().all(|shape| shape.confines())
    }

    /// A pod that confines mounts nothing of any sandbox's.
    fn kind_of(&self, model: &Model) -> Model {
        let confines = !model.is_open && self.shapes[0].confines();
        Model { rental: if confines { Rental::default() } else { model.rental.clone() }, ..model.clone() }
    }

    pub fn arrive(&mut self, number: u64, guest: Guest) {
        self.guests.insert(number, (guest, None));
    }

    pub fn leave(&mut self, number: u64) {
        self.unseat(number);
        self.guests.remove(&number);
    }

    fn unseat(&mut self, number: u64) {
        let Some(id) = self.guests.get_mut(&number).and_then(|(_, seat)| seat.take()) else { return };
        if let Some(member) = self.members.get_mut(&id) {
            member.guests.remove(&number);
            member.used = Instant::now();
            self.warm.entry(member.kind.clone()).and_modify(|used| *used = Instant::now());
            // One that nobody waits for any more may be one that never comes.
            if member.guests.is_empty() && (member.is_closed || member.ready.is_none() || self.pool.is_overfull()) {
                self.retire(id);
            }
        }
        self.pool.leave(id);
    }

    fn refuse(&mut self, number: u64, error: &Error) {
        self.guests.get(&number).inspect(|(guest, _)| say(&guest.voice, &Result::<()>::Err(error.clone())));
        self.leave(number);
    }

    fn close(&mut self, id: ContainerId) {
        if self.members.get_mut(&id).is_some_and(|member| !std::mem::replace(&mut member.is_closed, true)) {
            self.pool.close(id);
        }
    }

    /// The result ends when the pod has gone.
    fn retire(&mut self, id: ContainerId) -> oneshot::Receiver<()> {
        let (tell, hear) = oneshot::channel();
        self.close(id);
        if let Some(member) = self.members.get_mut(&id) {
            (member.wanted, member.ready) = (None, None);
            member.awaited.push(tell);
        }
        hear
    }

    /// Retires each pod that has no guest.
    pub fn drain(&mut self) -> Vec<oneshot::Receiver<()>> {
        self.warm.clear();
        let unused = self.members.iter().filter(|(_, member)| member.guests.is_empty()).map(|(&id, _)| id);
        Vec::from_iter(unused).into_iter().map(|id| self.retire(id)).collect()
    }

    fn is_crowded(&self) -> bool {
        self.crowded.as_ref().is_some_and(|(since, _)| since.elapsed() < BACKING_OFF)
    }

    /// It comes with one seat taken.
    fn grow(&mut self, model: &Model) -> Option<ContainerId> {
        let kind = Some(self.kind_of(model));
        (!self.is_crowded()).then(|| self.pool.take_new(kind))?.map(|seat| self.occupy(seat, model))
    }

    /// Starts the seat's pod, if that is new.
    fn occupy(&mut self, seat: Seat, model: &Model) -> ContainerId {
        let Seat::New { container: id, replaces } = seat else { return seat.container() };
        let kind = self.kind_of(model);
        let (vacancy, (wanted, is_wanted)) = (replaces.map(|idle| self.retire(idle)), oneshot::channel());
        let shapes = if model.is_open { vec![Shape::Restricted] } else { self.shapes.clone() };
        let plan = Plan { api: self.api.clone(), fence: self.fence.clone(), model: model.clone(), shapes, vacancy };
        let stages = self.stages.clone();
        tokio::task::spawn_local(plan.live(is_wanted, move |stage| _ = stages.send((id, stage))));
        let ((ready, guests, sandboxes, is_closed, awaited), now) = (Default::default(), Instant::now());
        let wanted = Some(wanted);
        self.members
            .insert(id, Member { kind, ready, guests, sandboxes, born: now, used: now, is_closed, wanted, awaited });
        id
    }

    pub fn hear(&mut self, id: ContainerId, stage: Stage) {
        let Some(member) = self.members.get_mut(&id) else { return };
        let (guests, kind) = (member.guests.clone(), member.kind.clone());
        match stage {
            Stage::Ready(_) if member.wanted.is_none() => {}
            Stage::Ready(ready) => {
                (!kind.is_open).then(|| self.shapes = vec![ready.shape]);
                (member.ready, member.used) = (Some(ready), Instant::now());
                guests.into_iter().for_each(|number| self.admit(number, id));
            }
            Stage::Failed(trouble) => self.fail(id, (guests, kind), trouble),
            Stage::Lost(why) => {
                guests.iter().filter_map(|it| self.guests.get(it)).for_each(|(guest, _)| say(&guest.voice, &why));
                self.retire(id);
            }
            Stage::Gone => {
                self.close(id);
                self.members.remove(&id);
                self.pool.leave(id);
            }
        }
    }

    fn fail(&mut self, id: ContainerId, (guests, kind): (BTreeSet<u64>, Model), trouble: Trouble) {
        self.retire(id);
        // Its guests can wait for a seat that one of our own sandboxes leaves.
        let is_own_doing = self
            .members
            .iter()
            .any(|(other, it)| *other != id && (it.ready.is_some() || it.wanted.is_none() && it.used > it.born));
        if trouble.is_crowding() && is_own_doing {
            self.crowded = Some((Instant::now(), trouble));
            return guests.into_iter().for_each(|number| self.unseat(number));
        }
        self.warm.remove(&kind);
        let alike =
            self.guests.iter().filter(|(_, (guest, seat))| seat.is_none() && self.kind_of(&guest.model) == kind);
        let alike = Vec::from_iter(alike.map(|(&number, _)| number).filter(|_| !guests.is_empty()));
        let error = trouble.into_error(&self.api.charter.backend.name);
        guests.into_iter().chain(alike).for_each(|number| self.refuse(number, &error));
    }

    /// For a guest whose seat is in the member `id`. It waits unless that is ready.
    fn admit(&mut self, number: u64, id: ContainerId) {
        let Some(Ready { name, shape, hall }) = self.members.get(&id).and_then(|it| it.ready.clone()) else { return };
        let Some(model) = self.guests.get(&number).map(|(guest, _)| guest.model.clone()) else { return };
        let kind = self.kind_of(&model);
        (!self.is_shared(&model)).then(|| self.close(id));
        let Some(((guest, _), member)) = self.guests.get_mut(&number).zip(self.members.get_mut(&id)) else { return };
        let Some(((sandbox, _), lane)) = guest.sandbox.clone().zip(guest.lane.take()) else {
            say(&guest.voice, &Result::<bool>::Ok(shape.confines()));
            self.retire(id);
            return self.leave(number);
        };
        hall.open(Service::Steward, lane);
        say(&guest.voice, &Result::<Given>::Ok(Given { pod: name, confines: shape.confines() }));
        member.sandboxes.retain(|other| *other != sandbox);
        member.sandboxes.drain(..member.sandboxes.len().saturating_sub(REMEMBERED));
        member.sandboxes.push(sandbox);
        self.warm.insert(kind, Instant::now());
    }

    /// A pod has the contents of the sandboxes that have run in it, so a sandbox's own and its parent's come first.
    fn find_seat(&mut self, number: u64) -> Option<ContainerId> {
        let (guest, _) = self.guests.get(&number)?;
        let (model, members) = (guest.model.clone(), &self.members);
        let is_unsettled = self.shapes.len() > 1 && !model.is_open;
        if is_unsettled && members.values().any(|it| !it.kind.is_open && it.wanted.is_some()) {
            return None;
        }
        let (own, parent) = guest.sandbox.clone().map_or((None, None), |(own, parent)| (Some(own), parent));
        let rank = |id| match members.get(&id).filter(|member| member.ready.is_some()) {
            Some(member) if parent.as_ref().is_some_and(|it| member.sandboxes.contains(it)) => 0,
            Some(member) if own.as_ref().is_some_and(|it| member.sandboxes.contains(it)) => 1,
            Some(_) => 2,
            None => 3,
        };
        let kind = self.kind_of(&model);
        let (is_errand, is_shared) = (guest.is_errand, !is_unsettled && self.is_shared(&model));
        let has_pod = is_shared && members.values().any(|it| it.kind == kind && !it.is_closed);
        let id = match self.pool.take_best(&kind, rank) {
            Some(id) => id,
            None if is_errand && (has_pod || (self.pool.is_full() && !self.is_crowded())) => {
                let seat = self.pool.squeeze_in(kind);
                self.occupy(seat, &model)
            }
            None => self.grow(&model)?,
        };
        (!is_unsettled && !is_shared).then(|| self.close(id));
        Some(id)
    }

    /// Seats those who wait, in the order in which they came, and then keeps room for more.
    pub fn settle(&mut self) {
        let waiting = self.guests.iter().filter(|(_, (_, seat))| seat.is_none());
        let mut full = BTreeSet::new();
        for number in Vec::from_iter(waiting.map(|(&number, _)| number)) {
            let Some((guest, _)) = self.guests.get(&number).filter(|(it, _)| it.is_errand || !full.contains(&it.model))
            else {
                continue;
            };
            let model = guest.model.clone();
            if let ([shape], None) = (&self.shapes[..], &guest.sandbox) {
                say(&guest.voice, &Result::<bool>::Ok(shape.confines()));
                self.leave(number);
            } else if let Some(id) = self.find_seat(number) {
                self.guests.entry(number).and_modify(|(_, seat)| *seat = Some(id));
                self.members.entry(id).and_modify(|member| _ = member.guests.insert(number));
                self.admit(number, id);
            } else {
                full.insert(model);
            }
        }
        for kind in Vec::from_iter(self.warm.keys().filter(|_| full.is_empty()).cloned()) {
            while self.room(&kind) < self.api.cluster.warm as usize
                && !self.pool.is_full()
                && let Some(id) = self.grow(&kind)
            {
                self.pool.leave(id);
            }
        }
    }

    fn room(&self, kind: &Model) -> usize {
        let rooms = self.pool.room(kind);
        if self.is_shared(kind) { rooms.fold(0, usize::saturating_add) } else { rooms.count() }
    }

    /// Does what only time brings about.
    pub fn tick(&mut self) {
        let (idle, patience) = (Duration::from(self.api.cluster.idle), self.api.cluster.patience);
        let is_in_use = |kind: &Model| self.members.values().any(|it| it.kind == *kind && !it.guests.is_empty());
        self.warm.retain(|kind, used| used.elapsed() < idle || is_in_use(kind));
        for id in Vec::from_iter(self.members.keys().copied()) {
            let Some(member) = self.members.get(&id).filter(|member| member.wanted.is_some()) else { continue };
            // So a sandbox has at least half of the deadline.
            let is_old = member.ready.is_some() && member.born.elapsed() > self.api.deadline() / 2;
            let own = if self.is_shared(&member.kind) { self.pool.room(&member.kind).max().unwrap_or(0) } else { 1 };
            let is_kept = self.warm.contains_key(&member.kind)
                && self.room(&member.kind).saturating_sub(own) < self.api.cluster.warm as usize;
            if member.guests.is_empty() && (is_old || (member.used.elapsed() >= idle && !is_kept)) {
                self.retire(id);
            } else if is_old {
                self.close(id);
            }
        }
        let late = self
            .guests
            .iter()
            .filter(|(_, (it, seat))| seat.is_none() && it.since.elapsed() > Duration::from(patience));
        for number in Vec::from_iter(late.map(|(&number, _)| number)) {
            let name = &self.api.charter.backend.name;
            let full = || {
                let message = format!("the backend \"{name}\" has had no room in its pods for {patience}");
                Error::new(
                    "backend_full",
                    message,
                    "stop some sandboxes, or raise max_containers or container_capacity",
                )
            };
            let crowded = self.crowded.clone().filter(|_| !self.pool.is_full());
            self.refuse(number, &crowded.map_or_else(full, |(_, trouble)| trouble.into_error(name)));
        }
    }
}
