//! The two ways in which commands take turns, so that a drift in the machine's speed falls on all alike.

use std::thread::sleep;
use std::time::Duration;

use crate::Result;
use crate::bench::Bench;
use crate::command::Command;
use crate::report::Median;

/// Longer than the kernel takes to tear down a sandbox's namespaces.
pub const PAUSE: Duration = Duration::from_millis(100);

const BLOCKS: usize = 4;
const WARM_UP: usize = 2;

pub struct Contender {
    pub name: &'static str,
    pub command: Command,
    pub samples: usize,
}

#[derive(Clone, Copy)]
pub enum Pace {
    /// In shuffled order, with a pause before each sample: no clean-up lands in another sample, but processors go cold.
    Paused,
    /// In blocks of one command, whose samples pay for the clean-up of those before them.
    BackToBack,
}

impl Pace {
    pub const BOTH: [Self; 2] = [Self::Paused, Self::BackToBack];

    pub fn name(self) -> &'static str {
        match self {
            Self::Paused => "paused",
            Self::BackToBack => "back to back",
        }
    }

    /// Comes before each turn.
    pub fn rest(self, bench: &Bench) -> Result<()> {
        match self {
            Self::Paused => sleep(PAUSE),
            Self::BackToBack => bench.settle()?,
        }
        Ok(())
    }

    /// The medians, in the order of `contenders`.
    pub fn medians(self, bench: &Bench, contenders: &[Contender]) -> Result<Vec<Median>> {
        contenders.iter().try_for_each(|contender| contender.command.repeat(WARM_UP).map(drop))?;
        bench.settle()?;
        let mut turns = Vec::new();
        for (index, contender) in contenders.iter().enumerate() {
            let length = match self {
                Self::Paused => 1,
                Self::BackToBack => contender.samples.div_ceil(BLOCKS),
            };
            turns.extend(std::iter::repeat_n((index, length), contender.samples.div_ceil(length)));
        }
        fastrand::shuffle(&mut turns);
        let mut times = vec![Vec::new(); contenders.len()];
        for (index, length) in turns {
            self.rest(bench)?;
            times[index].extend(contenders[index].command.repeat(length)?);
        }
        Ok(times.into_iter().map(Median::of).collect())
    }
}
