//! Random batches on random pools, with retries, aborts and containers that die, against a model of the engine.

#![allow(clippy::unwrap_used, reason = "a step that cannot be made fails its test")]

use std::collections::BTreeMap;

use fastrand::Rng;
use sandtree_batch::{ContainerId, Pool, Schedule, Seat};

/// The containers that exist, each with its kind and its tasks. One that has died has no kind.
type Engine = BTreeMap<ContainerId, (Option<u8>, Vec<usize>)>;

struct World {
    after: Vec<Vec<usize>>,
    kinds: Vec<Option<u8>>,
    caps: [usize; 3],
    engine: Engine,
    running: Vec<(usize, ContainerId)>,
    passed: Vec<Option<bool>>,
}

impl World {
    fn first_ready(&self) -> Option<usize> {
        let is_running = |task| self.running.iter().any(|(other, _)| *other == task);
        let is_free = |task: usize| self.after[task].iter().all(|&earlier| self.passed[earlier] == Some(true));
        (0..self.after.len()).find(|&task| self.passed[task].is_none() && !is_running(task) && is_free(task))
    }

    fn start_all(&mut self, schedule: &mut Schedule, pool: &mut Pool<u8>) {
        let [parallel, capacity, most] = self.caps.map(|cap| if cap == 0 { usize::MAX } else { cap });
        while let Some(task) = schedule.next() {
            assert_eq!(Some(task), self.first_ready(), "it overtakes another");
            let kind = self.kinds[task];
            let loads = self.engine.values().filter(|(own, _)| kind.is_some() && *own == kind).map(|it| it.1.len());
            let least = loads.filter(|&load| load < capacity).min();
            let Some(seat) = pool.take(kind) else {
                assert!(least.is_none() && self.engine.len() == most, "it queues although there is room");
                return assert!(self.engine.values().all(|(_, tasks)| !tasks.is_empty()));
            };
            if let Seat::New { replaces: Some(idle), .. } = seat {
                assert!(self.engine.remove(&idle).unwrap().1.is_empty());
            }
            let (own, tasks) = self.engine.entry(seat.container()).or_insert((kind, Vec::new()));
            assert_eq!((*own, matches!(seat, Seat::In(_)).then_some(tasks.len())), (kind, least));
            tasks.push(task);
            self.running.push((task, seat.container()));
            schedule.start(task);
            assert!(tasks.len() <= capacity && self.engine.len() <= most && self.running.len() <= parallel);
        }
        assert!(self.first_ready().is_none() || self.running.len() == parallel, "one waits for nothing");
    }

    fn end(&mut self, schedule: &mut Schedule, task: usize, has_passed: bool) {
        assert_eq!(self.passed[task].replace(has_passed), None);
        for (skipped, cause) in schedule.end(task, has_passed) {
            assert!(self.after[skipped].contains(&cause) && self.passed[cause] == Some(false));
            assert_eq!(self.passed[skipped].replace(false), None);
        }
    }
}

fn play(mut random: Rng) {
    let count = random.usize(1..40);
    let mut order = Vec::from_iter(0..count);
    random.shuffle(&mut order);
    let after =
        (0..count).map(|task| (0..count).filter(|&it| order[it] < order[task] && random.u8(..20) == 0).collect());
    let after: Vec<Vec<usize>> = after.collect();
    let kinds = (0..count).map(|_| random.u8(..4).checked_sub(1)).collect();
    let caps = [random.usize(1..12), random.usize(..5), random.usize(..4)];
    let (mut schedule, mut pool) =
        (Schedule::new(after.iter().map(Vec::as_slice), caps[0]), Pool::new(caps[1], caps[2]));
    let mut world = World { after, kinds, caps, engine: Engine::new(), running: Vec::new(), passed: vec![None; count] };
    while !schedule.is_over() {
        world.start_all(&mut schedule, &mut pool);
        assert!(!world.running.is_empty(), "tasks are left, and none runs");
        let (task, container) = world.running.swap_remove(random.usize(..world.running.len()));
        let (kind, tasks) = world.engine.get_mut(&container).unwrap();
        tasks.retain(|&other| other != task);
        if random.u8(..10) == 0 {
            *kind = None;
            pool.lose(container);
        }
        pool.leave(container);
        world.engine.retain(|_, (kind, tasks)| kind.is_some() || !tasks.is_empty());
        match random.u8(..10) {
            0 | 1 => schedule.retry(task),
            luck => world.end(&mut schedule, task, luck > 2),
        }
        let aborted = random.usize(..count * 8);
        if world.passed.get(aborted) == Some(&None) && world.running.iter().all(|(other, _)| *other != aborted) {
            world.end(&mut schedule, aborted, false);
        }
    }
    assert!(world.passed.iter().all(Option::is_some), "one has starved");
}

#[test]
fn no_cap_is_ever_passed_and_no_task_starves() {
    for seed in 0..3000 {
        assert!(std::panic::catch_unwind(|| play(Rng::with_seed(seed))).is_ok(), "seed {seed}");
    }
}
