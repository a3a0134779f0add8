//! Which container a run takes. No answer passes either cap.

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
        let fitting = self.containers.iter_mut().filter(|(_, it)| kind.is_some() && it.kind == kind);
        if let Some((&id, least)) = fitting.filter(|(_, it)| it.runs < self.capacity).min_by_key(|(_, it)| it.runs) {
            least.runs += 1;
            return Some(Seat::In(id));
        }
        let mut replaces = None;
        if self.containers.len() >= self.most {
            let (&idle, _) = self.containers.iter().find(|(_, it)| it.runs == 0)?;
            replaces = self.containers.remove(&idle).map(|_| idle);
        }
        self.made += 1;
        self.containers.insert(ContainerId(self.made), Container { kind, runs: 1 });
        Some(Seat::New { container: ContainerId(self.made), replaces })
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
