//! A bare MCP client, which sends exactly what a test says.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::ops::Index;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use sandtree_testkit::Fixture;
use serde_json::{Value, json};

/// It only keeps a broken test from hanging.
const PATIENCE: Duration = Duration::from_secs(180);

pub struct Client {
    pub server: Child,
    messages: Receiver<Value>,
    /// Those that came before they were waited for.
    answers: BTreeMap<u64, Value>,
    pub notifications: Vec<Value>,
    stderr: PathBuf,
    last_id: u64,
}

/// A tool's result. Indexing gives its structured content.
#[derive(Debug)]
pub struct Answer(pub Value);

impl Client {
    pub fn start(fixture: &Fixture, flags: &[&str]) -> Self {
        Self::of(fixture, &[&["mcp"], flags].concat())
    }

    /// `arguments` are sandtree's.
    pub fn of(fixture: &Fixture, arguments: &[&str]) -> Self {
        let stderr = fixture.root.join(format!("stderr-{}", fastrand::u64(..)));
        let mut command = fixture.command(&fixture.binary);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&stderr).unwrap());
        let (mut server, (sender, messages)) = (command.spawn().unwrap(), channel());
        let lines = BufReader::new(server.stdout.take().unwrap()).lines();
        std::thread::spawn(move || {
            lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).try_for_each(|it| sender.send(it))
        });
        let mut client =
            Self { server, messages, answers: BTreeMap::new(), notifications: Vec::new(), stderr, last_id: 0 };
        let identity = json!({ "name": "test", "version": "1" });
        client
            .ask("initialize", json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": identity }));
        client.notify("notifications/initialized", json!({}));
        client
    }

    pub fn write(&mut self, line: impl std::fmt::Display) {
        self.server.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn notify(&mut self, method: &str, parameters: Value) {
        self.write(json!({ "jsonrpc": "2.0", "method": method, "params": parameters }));
    }

    pub fn send(&mut self, method: &str, parameters: Value) -> u64 {
        self.last_id += 1;
        self.write(json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": parameters }));
        self.last_id
    }

    /// Waits until a call's progress says this.
    #[track_caller]
    pub fn hear_of(&mut self, words: &str) {
        while self.notifications.last().is_none_or(|last| last["params"]["message"] != words) {
            assert!(self.notifications.len() < PATIENCE.as_secs() as usize, "{:?}", self.notifications.last());
            self.hear();
        }
    }

    #[track_caller]
    fn hear(&mut self) {
        let Ok(message) = self.messages.recv_timeout(PATIENCE) else { panic!("no answer; it said: {}", self.said()) };
        match message["id"].as_u64() {
            Some(id) => drop(self.answers.insert(id, message)),
            None => self.notifications.push(message),
        }
    }

    #[track_caller]
    fn message(&mut self, id: u64) -> Value {
        while !self.answers.contains_key(&id) {
            self.hear();
        }
        self.answers.remove(&id).unwrap()
    }

    /// The whole response.
    #[track_caller]
    pub fn ask(&mut self, method: &str, parameters: Value) -> Value {
        let id = self.send(method, parameters);
        self.message(id)
    }

    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    pub fn cancel(&mut self, id: u64) {
        self.notify("notifications/cancelled", json!({ "requestId": id }));
    }

    #[track_caller]
    pub fn finish(&mut self, id: u64) -> Answer {
        let mut message = self.message(id);
        assert!(message["result"].is_object(), "{message}");
        Answer(message["result"].take())
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Answer {
        let id = self.begin(tool, arguments);
        self.finish(id)
    }

    #[track_caller]
    pub fn ok(&mut self, tool: &str, arguments: Value) -> Answer {
        let answer = self.call(tool, arguments);
        assert_eq!(answer.0["isError"], false, "{answer:?}");
        answer
    }

    #[track_caller]
    pub fn refused(&mut self, tool: &str, arguments: Value, code: &str) -> Answer {
        let answer = self.call(tool, arguments);
        assert!(answer.0["isError"] == true && answer["error"]["code"] == code, "{tool}: {answer:?}");
        answer.says(&format!("error[{code}]"))
    }

    /// Runs a script that must succeed, and gives its output. An empty `handle` is none.
    #[track_caller]
    pub fn run(&mut self, handle: &str, script: &str) -> String {
        let answer = self.ok("execute", json!({ "command": script, "handle": handle }));
        assert_eq!(answer["exit_code"], 0, "{answer:?}");
        answer.string("stdout")
    }

    /// Gives the child's handle.
    #[track_caller]
    pub fn fork(&mut self, handle: &str, name: &str) -> String {
        self.ok("fork", json!({ "name": name, "handle": handle })).string("handle")
    }

    fn said(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    /// Hangs up, and gives what the server has said on standard error.
    #[track_caller]
    pub fn close(mut self) -> String {
        assert!(self.server.wait().unwrap().success(), "{}", self.said());
        self.said()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.server.wait();
    }
}

impl Answer {
    pub fn text(&self) -> String {
        Vec::from_iter(self.0["content"].as_array().unwrap().iter().filter_map(|block| block["text"].as_str()))
            .join("\n")
    }

    #[track_caller]
    pub fn string(&self, key: &str) -> String {
        self[key].as_str().unwrap_or_else(|| panic!("no {key} in {self:?}")).into()
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.text().contains(words), "{words:?} is not in {self:?}");
        self
    }

    /// Whether `words` are anywhere in it.
    pub fn has(&self, words: &str) -> bool {
        self.0.to_string().contains(words)
    }
}

impl Index<&str> for Answer {
    type Output = Value;

    fn index(&self, key: &str) -> &Value {
        &self.0["structuredContent"][key]
    }
}
