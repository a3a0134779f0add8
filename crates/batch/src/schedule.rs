//! Which task is next: the first in the list whose dependencies have passed, while fewer than `parallel` run.
//!
//! No task overtakes an earlier one that is ready, so none starves.

use std::collections::BTreeSet;

pub struct Schedule {
    parallel: usize,
    /// For each task: how many it still waits for, and those that wait for it.
    awaited: Vec<usize>,
    dependents: Vec<Vec<usize>>,
    ready: BTreeSet<usize>,
    running: BTreeSet<usize>,
    has_ended: Vec<bool>,
}

impl Schedule {
    /// `after` has, for each task, those that must pass first. They form no cycle.
    pub fn new<'a>(after: impl ExactSizeIterator<Item = &'a [usize]>, parallel: usize) -> Self {
        let (mut awaited, mut dependents) = (Vec::new(), vec![Vec::new(); after.len()]);
        for (task, after) in after.enumerate() {
            awaited.push(after.len());
            after.iter().for_each(|&earlier| dependents[earlier].push(task));
        }
        let ready = (0..awaited.len()).filter(|&task| awaited[task] == 0).collect();
        Self { parallel, has_ended: vec![false; awaited.len()], awaited, dependents, ready, running: BTreeSet::new() }
    }

    /// The one that may start now.
    pub fn next(&self) -> Option<usize> {
        self.ready.first().copied().filter(|_| self.running.len() < self.parallel)
    }

    pub fn start(&mut self, task: usize) {
        self.ready.remove(&task);
        self.running.insert(task);
    }

    /// Puts a running one back in the queue.
    pub fn retry(&mut self, task: usize) {
        self.ready.extend(self.running.take(&task));
    }

    /// For one that is running or has yet to. Gives those that now never will, each with the one that it waited for.
    pub fn end(&mut self, task: usize, has_passed: bool) -> Vec<(usize, usize)> {
        let (mut skipped, mut pending) = (Vec::new(), vec![(task, task)]);
        self.ready.remove(&task);
        self.running.remove(&task);
        while let Some((ended, cause)) = pending.pop() {
            if std::mem::replace(&mut self.has_ended[ended], true) {
                continue;
            }
            skipped.extend((ended != task).then_some((ended, cause)));
            for &later in self.dependents[ended].iter().rev() {
                self.awaited[later] -= 1;
                match has_passed {
                    true if self.awaited[later] == 0 && !self.has_ended[later] => _ = self.ready.insert(later),
                    true => {}
                    false => pending.push((later, ended)),
                }
            }
        }
        skipped
    }

    pub fn has_ended(&self, task: usize) -> bool {
        self.has_ended[task]
    }

    pub fn has_dependents(&self, task: usize) -> bool {
        !self.dependents[task].is_empty()
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn is_over(&self) -> bool {
        self.ready.is_empty() && self.running.is_empty()
    }
}

/// `tasks` and all that they are after, each behind those that it is after. An error is a cycle, with its first task twice.
pub fn ancestry<'a>(
    tasks: impl IntoIterator<Item = usize>,
    after: impl Fn(usize) -> &'a [usize],
) -> Result<Vec<usize>, Vec<usize>> {
    let (mut order, mut entered, mut left) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for first in tasks {
        let mut trail = Vec::from_iter(entered.insert(first).then(|| (first, after(first).iter())));
        while let Some((task, rest)) = trail.last_mut() {
            match (*task, rest.next()) {
                (task, None) => {
                    left.insert(task);
                    order.push(task);
                    trail.pop();
                }
                (_, Some(&earlier)) if entered.insert(earlier) => trail.push((earlier, after(earlier).iter())),
                (_, Some(earlier)) if left.contains(earlier) => {}
                (_, Some(&earlier)) => {
                    let cycle = trail.iter().map(|(task, _)| *task).skip_while(|&task| task != earlier);
                    return Err(cycle.chain([earlier]).collect());
                }
            }
        }
    }
    Ok(order)
}
