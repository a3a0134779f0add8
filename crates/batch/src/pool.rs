//! Which container a run takes. Only [`Pool::squeeze_in`] passes a cap.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ContainerId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seat {
    In(ContainerId),
    /// One to start, once the idle one that it replaces has ended.
    New {
        container: ContainerId,
        replaces: Option<ContainerId>,
    },
}

struct Container<K> {
    /// `None` where it takes no other run, and goes with its last.
    kind: Option<K>,
    runs: usize,
}

/// How many runs share a container, unless the user says.
pub const USUAL_CAPACITY: u64 = 4;

/// Runs share a container only if they are of one kind, as those of one image are.
pub struct Pool<K> {
    capacity: usize,
    most: usize,
    containers: BTreeMap<ContainerId, Container<K>>,
    made: usize,
}

impl<K: PartialEq> Pool<K> {
    /// `capacity` is the runs in one container, and `most` the containers. Either may be 0, for no cap.
    pub fn new(capacity: usize, most: usize) -> Self {
        let [capacity, most] = [capacity, most].map(|cap| if cap == 0 { usize::MAX } else { cap });
        Self { capacity, most, containers: BTreeMap::new(), made: 0 }
    }

    /// A run with no `kind` gets a container to itself. With `None` it has to queue.
    pub fn take(&mut self, kind: Option<K>) -> Option<Seat> {
        kind.as_ref().and_then(|kind| self.take_best(kind, |_| 0)).map(Seat::In).or_else(|| self.take_new(kind))
    }

    /// Among the containers that have room, the least loaded of those with the lowest `rank`.
    pub fn take_best(&mut self, kind: &K, rank: impl Fn(ContainerId) -> u8) -> Option<ContainerId> {
        let fitting = self.containers.iter_mut().filter(|(_, it)| it.kind.as_ref() == Some(kind));
        let (&id, best) =
            fitting.filter(|(_, it)| it.runs < self.capacity).min_by_key(|(id, it)| (rank(**id), it.runs))?;
        best.runs += 1;
        Some(id)
    }

    pub fn take_new(&mut self, kind: Option<K>) -> Option<Seat> {
        let mut replaces = None;
        if self.is_full() {
            let (&idle, _) = self.containers.iter().find(|(_, it)| it.runs == 0)?;
            replaces = self.containers.remove(&idle).map(|_| idle);
        }
        Some(Seat::New { container: self.add(kind), replaces })
    }

    fn add(&mut self, kind: Option<K>) -> ContainerId {
        self.made += 1;
        self.containers.insert(ContainerId(self.made), Container { kind, runs: 1 });
        ContainerId(self.made)
    }

    /// For a short run that others wait for, when there is no seat. It passes the capacity, or else the number of containers.
    pub fn squeeze_in(&mut self, kind: K) -> Seat {
        match self.containers.iter_mut().filter(|(_, it)| it.kind.as_ref() == Some(&kind)).min_by_key(|(_, it)| it.runs)
        {
            Some((&id, least)) => {
                least.runs += 1;
                Seat::In(id)
            }
            None => Seat::New { container: self.add(Some(kind)), replaces: None },
        }
    }

    pub fn is_full(&self) -> bool {
        self.containers.len() >= self.most
    }

    pub fn is_overfull(&self) -> bool {
        self.containers.len() > self.most
    }

    /// How many more runs each container of this kind takes.
    pub fn room(&self, kind: &K) -> impl Iterator<Item = usize> {
        let fitting = self.containers.values().filter(move |it| it.kind.as_ref() == Some(kind));
        fitting.map(|it| self.capacity.saturating_sub(it.runs)).filter(|&room| room > 0)
    }

    /// It takes no other run, and keeps its place until one more [`Self::leave`].
    pub fn close(&mut self, id: ContainerId) {
        self.change(id, |container| (container.kind, container.runs) = (None, container.runs + 1));
    }

    /// One of its runs has ended.
    pub fn leave(&mut self, id: ContainerId) {
        self.change(id, |container| container.runs -= 1);
    }

    /// It has died, or never started.
    pub fn lose(&mut self, id: ContainerId) {
        self.change(id, |container| container.kind = None);
    }

    pub fn has(&self, id: ContainerId) -> bool {
        self.containers.contains_key(&id)
    }

    fn change(&mut self, id: ContainerId, change: impl FnOnce(&mut Container<K>)) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        change(container);
        if container.runs == 0 && container.kind.is_none() {
            self.containers.remove(&id);
        }
    }
}

impl Seat {
    pub fn container(self) -> ContainerId {
        let (Self::In(container) | Self::New { container, .. }) = self;
        container
    }
}
