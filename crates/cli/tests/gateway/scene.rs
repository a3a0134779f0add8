//! A gateway of a fixture's, and its clients.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, Stdio};

use sandtree_testkit::http::{Answer, Connection};
use sandtree_testkit::{Fixture, fixture};
use serde_json::{Value, json};

/// It is killed when it is dropped.
pub struct Gateway<'a> {
    pub fixture: &'a Fixture,
    process: Child,
    pub url: String,
}

/// Its requests' paths come after `base`.
#[derive(Clone)]
pub struct Client {
    pub url: String,
    pub base: String,
    pub headers: Vec<String>,
}

pub fn project() -> Fixture {
    fixture!().with_files(&[("a", "1\n2\n3\n4\n5\n"), ("d/b", "b\n")]).committed()
}

/// One field of each, with spaces between them.
pub fn each<'a>(list: impl IntoIterator<Item = &'a Value>, key: &str) -> String {
    let word = |item: &Value| item[key].as_str().map_or_else(|| item[key].to_string(), Into::into);
    Vec::from_iter(list.into_iter().map(word)).join(" ")
}

pub fn each_in(list: &Value, key: &str) -> String {
    each(list.as_array().unwrap_or_else(|| panic!("{list} is no list")), key)
}

pub fn sandboxes(fixture: &Fixture) -> String {
    each_in(&fixture.sandtree(&["ls", "--json"]).ok().json(), "name")
}

pub fn token(fixture: &Fixture, words: &[&str]) -> String {
    fixture.sandtree(&[&["token", "create"], words].concat()).ok().stdout().trim().into()
}

impl<'a> Gateway<'a> {
    /// For the fixture's project, on a free port of the loopback.
    pub fn start(fixture: &'a Fixture, flags: &[&str]) -> Self {
        Self::of(fixture, &[&["serve", "--listen=0", "--project=."], flags].concat())
    }

    pub fn of(fixture: &'a Fixture, words: &[&str]) -> Self {
        let mut command = fixture.command(&fixture.binary);
        command.args(words).arg("--json").env("OPERATORS_OWN", "kept from all").stdout(Stdio::piped());
        let mut process = command.stderr(Stdio::null()).spawn().unwrap();
        let said = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let said: Value = serde_json::from_str(&said).unwrap();
        let url = said["urls"][0].as_str().or(said["url"].as_str()).unwrap_or_else(|| panic!("{said}")).into();
        Self { fixture, process, url }
    }

    pub fn with(&self, headers: &[&str]) -> Client {
        Client { url: self.url.clone(), base: "/v1".into(), headers: headers.iter().map(|&it| it.into()).collect() }
    }

    /// `words` are those of `token create`.
    pub fn client(&self, words: &[&str]) -> Client {
        self.with(&[&format!("Authorization: Bearer {}", token(self.fixture, words))])
    }

    /// The most memory that it has had, in bytes.
    pub fn peak(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        size.unwrap().parse::<u64>().unwrap() << 10
    }

    pub fn has_ended(&mut self) -> bool {
        self.process.try_wait().unwrap().is_some()
    }
}

impl Drop for Gateway<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Client {
    pub fn at(&self, path: &str) -> Self {
        Self { base: format!("{}{path}", self.base), ..self.clone() }
    }

    pub fn and(&self, header: &str) -> Self {
        Self { headers: [&self.headers[..], &[header.into()]].concat(), ..self.clone() }
    }

    /// The same, for a gateway that has been started again.
    pub fn of(&self, gateway: &Gateway) -> Self {
        Self { url: gateway.url.clone(), ..self.clone() }
    }

    pub fn begin(&self, method: &str, path: &str, body: &[u8]) -> Connection {
        let mut connection = Connection::open(&self.url).unwrap();
        connection.send(&format!("{method} {}{path}", self.base), &self.headers, body).unwrap();
        connection
    }

    pub fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Answer {
        self.begin(method, path, body.as_ref()).answer().unwrap()
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send("GET", path, "")
    }

    pub fn post(&self, path: &str, body: Value) -> Answer {
        self.send("POST", path, body.to_string())
    }

    pub fn delete(&self, path: &str) -> Answer {
        self.send("DELETE", path, "")
    }

    pub fn stream(&self, method: &str, path: &str, body: &str) -> Stream {
        let mut connection = self.begin(method, path, body.as_bytes());
        connection.head().unwrap().has(200);
        Stream(BufReader::new(connection).lines())
    }

    #[track_caller]
    pub fn job(&self, asked: Value) -> Self {
        self.at(&format!("/jobs/{}", self.post("/jobs", asked).has(201).ok()["id"].as_str().unwrap()))
    }

    /// The last part of its base.
    pub fn name(&self) -> &str {
        self.base.rsplit('/').next().unwrap()
    }

    pub fn root(&self) -> Self {
        self.at("/sandboxes/root")
    }

    /// Of a sandbox.
    #[track_caller]
    pub fn fork(&self, asked: Value) -> Self {
        let made = self.post("/fork", asked).has(201).ok();
        let base = format!("{}{}", self.base.strip_suffix(self.name()).unwrap(), made["children"][0].as_str().unwrap());
        Self { base, ..self.clone() }
    }

    /// The output of a script that passes.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let done = self.post("/exec", json!({ "command": script })).ok();
        assert_eq!(done["exit_code"], 0, "{done}");
        done["stdout"].as_str().unwrap().into()
    }

    /// Of a job.
    pub fn story(&self) -> String {
        each_in(&self.get("/events").ok()["events"], "event")
    }
}

/// JSON Lines, as they come. It ends too where it is broken off.
pub struct Stream(Lines<BufReader<Connection>>);

impl Iterator for Stream {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        let line = self.0.by_ref().map_while(Result::ok).find(|line| !line.is_empty())?;
        Some(serde_json::from_str(&line).unwrap())
    }
}
