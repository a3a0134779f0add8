//! A named sandbox that is discarded when it goes out of scope.

use std::time::Duration;

use crate::Result;
use crate::bench::Bench;
use crate::command::Command;
use crate::projects::Project;

/// `scripts/bench` discards the sandbox of this name after an interruption.
pub const NAME: &str = "bench";

pub struct Sandbox<'a> {
    bench: &'a Bench,
    project: Project,
}

impl<'a> Sandbox<'a> {
    /// What `run` leaves of `command`: its files, and no process. Also how long it took.
    pub fn run(bench: &'a Bench, project: Project, command: &[&str]) -> Result<(Self, Duration)> {
        let sandbox = Self { bench, project };
        let outcome = bench.sandtree(project).args(["run", "--name", NAME, "--"]).args(command).run()?;
        bench.settle().map(|()| (sandbox, outcome.time))
    }

    /// A live sandbox that has served one call and is idle.
    pub fn live(bench: &'a Bench, project: Project) -> Result<Self> {
        Self::live_with(bench, project, &[])
    }

    pub fn live_with(bench: &'a Bench, project: Project, flags: &[&str]) -> Result<Self> {
        let sandbox = Self { bench, project };
        sandbox.command("create").args(flags).run()?;
        sandbox.exec(&["true"]).run()?;
        bench.settle().map(|()| sandbox)
    }

    pub fn command(&self, verb: &str) -> Command {
        self.bench.sandtree(self.project).args([verb, NAME])
    }

    pub fn exec(&self, command: &[&str]) -> Command {
        self.command("exec").args(["--"]).args(command)
    }
}

impl Drop for Sandbox<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.command("discard").args(["--force"]).run().and_then(|_| self.bench.settle()) {
            eprintln!("warning: {error}");
        }
    }
}
