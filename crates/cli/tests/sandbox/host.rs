//! The host's side of a test: commands that are still running, their processes, and mounts of the test's own.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal};
use sandtree_testkit::{Fixture, Outcome, Process, Run, eventually, has_programs, leave_out};

/// A command that runs beside the test. It is killed when this is dropped.
pub struct Started {
    child: Child,
    pub input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
}

impl Started {
    pub fn new(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { input: child.stdin.take(), output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn sandtree(fixture: &Fixture, arguments: &[&str]) -> Self {
        Self::new(fixture.command(&fixture.binary).args(arguments).stderr(Stdio::null()))
    }

    #[track_caller]
    pub fn prints(mut self, expected: &str) -> Self {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        assert_eq!(line, expected);
        self
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits with its input still open. Gives the exit status, unless it was killed, and the rest of the output.
    pub fn end(mut self) -> (Option<i32>, String) {
        let mut rest = String::new();
        eventually("the command has ended", || self.child.try_wait().unwrap().is_some());
        self.output.read_to_string(&mut rest).unwrap();
        (self.child.wait().unwrap().code(), rest)
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The argument of each `sleep` that works in the project, in any sandbox.
pub fn sleepers(fixture: &Fixture) -> Vec<String> {
    let ours = Process::all().filter(|process| process.link("cwd") == fixture.project);
    let mut times =
        Vec::from_iter(ours.filter_map(|process| Some(process.command().strip_prefix("sleep ")?.to_owned())));
    times.sort();
    times
}

/// Each sandbox's name and state, as in `a:live`.
pub fn listed(fixture: &Fixture) -> Vec<String> {
    let list = fixture.sandtree(&["ls", "--json"]).ok().json();
    let describe = |item: &serde_json::Value| format!("{}:{}", item["name"], item["state"]).replace('"', "");
    let mut names: Vec<String> = list.as_array().unwrap().iter().map(describe).collect();
    names.sort();
    names
}

/// Creates the sandbox `a`.
pub fn with_sandbox(fixture: Fixture) -> Fixture {
    fixture.sandtree(&["create", "a"]).ok();
    fixture
}

/// Whether [`with_mounts`] works here. If not, the test is left out and must return.
pub fn can_mount(fixture: &Fixture) -> bool {
    if !has_programs(&["unshare", "mount"]) {
        return false;
    }
    let works = fixture.host("unshare -Urm unshare --map-user=1000 --map-group=1000 true").code() == 0;
    if !works {
        leave_out("`unshare` cannot make a user namespace");
    }
    works
}

/// Runs `setup` as uid 0 of private user and mount namespaces, and then `script` there as an ordinary user.
pub fn with_mounts(fixture: &Fixture, setup: &str, script: &str) -> Outcome {
    as_mapped_root(fixture, &format!("{setup}\nunshare --map-user=1000 --map-group=1000 sh -ec \"$1\""), script)
}

/// Runs `script` as uid 0 of private user and mount namespaces, with `argument` as `$1`.
pub fn as_mapped_root(fixture: &Fixture, script: &str, argument: &str) -> Outcome {
    let mut command = fixture.command("unshare");
    command.args(["-Urm", "sh", "-ec", script, "sh", argument]).env("SANDTREE", &fixture.binary);
    command.env("ROOT", &fixture.root).outcome()
}
