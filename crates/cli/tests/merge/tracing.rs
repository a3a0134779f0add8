//! Kills, stops or fails sandtree at a chosen system call, from outside, with strace.

use std::collections::HashMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use sandtree_testkit::{Fixture, Outcome, Run, eventually};

pub const MERGE: &[&str] = &["merge", "box"];

/// The calls that can change a file, by how their names start. `open` can too, with `O_CREAT`.
const CHANGING: &str =
    "write pwrite copy_file sendfile ftrunc rename unlink rmdir mkdir link symlink chmod fchmod fchown fsync fdatasync";

/// One system call of sandtree's own process.
#[derive(Clone, Debug)]
pub struct Call {
    pub name: String,
    /// Among the calls of that name, from 1.
    number: usize,
    pub line: String,
}

impl Call {
    pub fn is_a_change(&self) -> bool {
        CHANGING.split(' ').any(|start| self.name.starts_with(start)) || self.line.contains("O_CREAT")
    }

    fn strace(&self, project: &Fixture, arguments: &[&str], fault: &str) -> Command {
        let Self { name, number, .. } = self;
        strace(project, &[&format!("--trace={name}"), &format!("--inject={name}:{fault}:when={number}")], arguments)
    }

    /// Runs sandtree, which dies just before this call.
    pub fn kill(&self, project: &Fixture, arguments: &[&str]) {
        self.strace(project, arguments, "signal=KILL").outcome().exits(-9);
    }

    /// Runs sandtree, and this call finds the disk full.
    pub fn fail(&self, project: &Fixture, arguments: &[&str]) -> Outcome {
        let outcome = self.strace(project, arguments, "error=ENOSPC").outcome();
        assert!(log(project).contains("(INJECTED)"));
        outcome
    }

    /// Runs sandtree, and does `meanwhile` just after this call. Gives sandtree's status.
    pub fn pause(&self, project: &Fixture, arguments: &[&str], meanwhile: impl FnOnce()) -> i32 {
        /// Lets it go on even where `meanwhile` panics.
        struct Paused(Pid);
        impl Drop for Paused {
            fn drop(&mut self) {
                let _ = kill_process_group(self.0, Signal::CONT);
            }
        }
        let mut command = self.strace(project, arguments, "signal=STOP");
        let child = command.process_group(0).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let paused = Paused(Pid::from_child(&child));
        eventually("sandtree has stopped", || log(project).contains("stopped by SIGSTOP"));
        meanwhile();
        drop(paused);
        let output = child.wait_with_output().unwrap();
        println!("{}", String::from_utf8_lossy(&output.stderr));
        output.status.code().unwrap()
    }
}

fn log(project: &Fixture) -> String {
    fs::read_to_string(project.root.join("trace")).unwrap_or_default()
}

fn strace(project: &Fixture, options: &[&str], arguments: &[&str]) -> Command {
    // A keeper that is still syncing would change which calls are made.
    let is_live = || project.host("test -S ../state/projects/*/sandboxes/box/control").code() == 0;
    eventually("the sandbox has ended, or is live", || project.keepers().is_empty() || is_live());
    let _ = fs::remove_file(project.root.join("trace"));
    let mut command = project.command(sandtree_testkit::find_program("strace").unwrap());
    command.arg("-yo").arg(project.root.join("trace")).args(options).arg(&project.binary).args(arguments);
    command
}

/// The calls on files that sandtree makes, in order. It makes the same in any project that was built the same way.
pub fn calls(project: &Fixture, arguments: &[&str]) -> Vec<Call> {
    strace(project, &["--trace=%file,%desc"], arguments).outcome().ok();
    let mut counts = HashMap::new();
    let parse = |line: &str| {
        let name = line.split_once('(').filter(|_| !line.starts_with(['-', '+']))?.0.to_owned();
        let number = *counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        Some(Call { name, number, line: line.into() })
    };
    log(project).lines().filter_map(parse).collect()
}

/// The changes from the first to the journal up to the first after its last. Any others are to scratch files.
pub fn journalled_changes(project: &Fixture, arguments: &[&str]) -> Vec<Call> {
    let changes: Vec<Call> = calls(project, arguments).into_iter().filter(Call::is_a_change).collect();
    let is_journal = |call: &Call| call.line.contains("journal");
    let (first, last) = (changes.iter().position(is_journal).unwrap(), changes.iter().rposition(is_journal).unwrap());
    println!("{} steps", last + 2 - first);
    changes.into_iter().take(last + 2).skip(first).collect()
}
