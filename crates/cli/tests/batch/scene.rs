//! Batches that run beside the test, and a gate at which their tasks wait for it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use sandtree_testkit::{Fixture, Outcome, Run, eventually};
use serde_json::Value;

/// For bash, and for busybox.
pub const WAIT: &str = r#"if [ "$BASH" ]; then exec 3<>/dev/tcp/127.0.0.1/$GATE; echo $SANDTREE_NAME >&3; cat <&3
    else echo $SANDTREE_NAME | nc 127.0.0.1 $GATE; fi"#;

/// A task that runs [`WAIT`] goes on when the test lets it.
pub struct Gate {
    listener: TcpListener,
    waiting: BTreeMap<String, TcpStream>,
}

impl Gate {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { listener, waiting: BTreeMap::new() }
    }

    pub fn flags(&self) -> String {
        format!("--host-port={0} --env=GATE={0}", self.listener.local_addr().unwrap().port())
    }

    /// Gives the names of those that wait, once there are at least `count`.
    pub fn gather(&mut self, count: usize) -> String {
        eventually(&format!("{count} tasks wait"), || {
            while let Ok((stream, _)) = self.listener.accept() {
                let name = BufReader::new(&stream).lines().next().unwrap().unwrap();
                assert!(self.waiting.insert(name.clone(), stream).is_none(), "{name} runs twice");
            }
            self.waiting.len() >= count
        });
        Vec::from_iter(self.waiting.keys().cloned()).join(" ")
    }

    pub fn release(&mut self, name: &str) {
        self.waiting.remove(name).unwrap();
    }

    pub fn release_all(&mut self) {
        self.waiting.clear();
    }
}

/// `flags` are split at spaces, and the tasks are in a file beside the project.
pub fn command(fixture: &Fixture, tasks: &Value, flags: &str) -> Command {
    let file = fixture.root.join("tasks.json");
    fixture.write(&file, serde_json::to_string_pretty(tasks).unwrap());
    let mut command = fixture.command(&fixture.binary);
    command.args(["batch", "--json", "--name=b"]).arg(file).args(flags.split_whitespace());
    command
}

pub fn batch(fixture: &Fixture, tasks: &Value, flags: &str) -> Outcome {
    command(fixture, tasks, flags).outcome()
}

pub fn start(fixture: &Fixture, tasks: &Value, flags: &str) -> Child {
    command(fixture, tasks, flags).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

pub fn finish(child: Child) -> Outcome {
    Outcome { command: "the batch".into(), output: child.wait_with_output().unwrap() }
}

/// Each task's line, of which it has only one.
pub fn results(outcome: &Outcome) -> BTreeMap<String, Value> {
    let mut all = BTreeMap::new();
    for line in outcome.stdout().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        assert!(all.insert(line["task"].as_str().unwrap().to_owned(), line).is_none(), "{outcome}");
    }
    all
}

/// As in "a:passed b:failed".
pub fn statuses(outcome: &Outcome) -> String {
    Vec::from_iter(results(outcome).iter().map(|(name, it)| format!("{name}:{}", it["status"].as_str().unwrap())))
        .join(" ")
}

pub fn status(fixture: &Fixture) -> String {
    statuses(&fixture.sandtree(&["batch", "status", "--json"]).ok())
}

pub fn sandboxes(fixture: &Fixture) -> String {
    let listed = fixture.sandtree(&["ls", "--json"]).ok().json();
    let mut names = Vec::from_iter(listed.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()));
    names.sort_unstable();
    names.join(" ")
}

/// Tasks named t0, t1 and so on, which all run `script`.
pub fn many(count: usize, script: &str) -> Value {
    (0..count).map(|at| serde_json::json!({ "name": format!("t{at}"), "command": script })).collect()
}

pub fn project() -> Fixture {
    sandtree_testkit::fixture!().with_files(&[("f", "1\n2\n3\n4\n5\n"), (".gitignore", "out/\n")]).committed()
}
