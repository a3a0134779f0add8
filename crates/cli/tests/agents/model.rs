//! A scripted model for real agents, alone with them in a network namespace of the test's own.
//!
//! There it has ports 80 and 443 of 127.0.0.1, with a certificate for the providers' names. Nothing leads out.

#![allow(dead_code, reason = "two suites use a part each")]

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use sandtree_testkit::{Fixture, Run, fixture_path, has_programs, is_root, leave_out, stepwise};
use serde_json::Value;

/// Where `scripts/install-test-tools` puts the agents, so that they never stand in for a developer's own.
pub const AGENTS: &str = "/usr/local/lib/sandtree-test-agents/node_modules/.bin";

pub const HOSTS: [&str; 5] = ["*.anthropic.com", "*.openai.com", "chatgpt.com", "*.googleapis.com", "*.model.test"];

pub struct Model<'a> {
    fixture: &'a Fixture,
    folder: PathBuf,
    node: Child,
}

/// Whether the agent is installed. If not, the test is left out and must return.
#[track_caller]
pub fn has_agent(name: &str) -> bool {
    let is_there = Path::new(AGENTS).join(name).exists();
    if !is_there {
        leave_out(&format!("it needs {name}"));
    }
    is_there
}

impl<'a> Model<'a> {
    /// With `None` the test is left out and must return.
    #[track_caller]
    pub fn start(fixture: &'a Fixture) -> Option<Self> {
        if !has_programs(&["node", "openssl", "unshare", "nsenter"]) {
            return None;
        }
        let folder = fixture.root.join("model");
        fixture.write(folder.join("model.js"), include_str!("model.js"));
        let certify = |name: &str, more: &str| {
            let key = "req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
            fixture
                .host(&format!("cd ../model; openssl {key} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"))
                .ok()
        };
        let names = HOSTS.map(|host| format!("DNS:{host}")).join(",");
        certify("ca", "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign");
        certify("leaf", &format!("-addext 'subjectAltName={names}' -CA ca.pem -CAkey ca.key"));

        let mut command = fixture.command("unshare");
        command.args(if is_root() { &["--net"][..] } else { &["--net", "--map-current-user", "--keep-caps"] });
        command.args(["sh", "-c", "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec node model.js"]);
        let mut node = command.current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(node.stdout.take().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n");
        Some(Self { fixture, folder, node })
    }

    /// What it does for a prompt that says `play:NAME`, one step a turn; then it says "played NAME".
    ///
    /// A step is `{shell}`, `{read}`, `{write, content}` or `{edit, old, new}`, for whichever tool the agent has for that;
    /// `{mcp, arguments}` for one of sandtree's; or `{tool, arguments}`, as it stands. Paths are absolute.
    pub fn teach(&self, name: &str, steps: &Value) {
        self.fixture.write(self.folder.join(name).with_extension("json"), steps.to_string());
    }

    /// From now on, any other key gets a 401.
    pub fn accept_only(&self, key: &str) {
        fs::write(self.folder.join("key.new"), key).unwrap();
        fs::rename(self.folder.join("key.new"), self.folder.join("key")).unwrap();
    }

    /// As [`Fixture::command`], in the namespace, with the agents on `PATH` and only the model's authority trusted.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.fixture.command("nsenter");
        command.args(["--target", &self.node.id().to_string(), "--net"]);
        command.args(if is_root() { &[][..] } else { &["--user", "--preserve-credentials"] }).arg(program);
        let path = std::env::join_paths([AGENTS.into()].into_iter().chain(fixture_path())).unwrap();
        command.env("PATH", path).env("SSL_CERT_FILE", self.folder.join("ca.pem"));
        command
    }

    /// A script in the namespace, where `st` is sandtree.
    pub fn script(&self, script: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-c", &stepwise(script)]);
        command.env("SANDTREE", &self.fixture.binary);
        command
    }

    pub fn host(&self, script: &str) -> sandtree_testkit::Outcome {
        self.script(script).outcome()
    }

    /// Each so far: `method`, `host`, `url`, `key` and `status`. One that got a step also has `tools`, the `plays` that
    /// its conversation names, and the `results` of the steps of the last.
    pub fn requests(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.folder.join("requests.jsonl")).unwrap_or_default();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The last request in the play `name`.
    #[track_caller]
    pub fn last(&self, name: &str) -> Value {
        let is_it = |request: &Value| request["plays"].as_array().and_then(|plays| plays.last()) == Some(&name.into());
        self.requests().into_iter().rfind(is_it).unwrap_or_else(|| panic!("no {name} in {:#?}", self.requests()))
    }

    /// What the agent has told of each step of `name`.
    #[track_caller]
    pub fn results(&self, name: &str) -> Vec<String> {
        serde_json::from_value(self.last(name)["results"].take()).unwrap()
    }
}

impl Drop for Model<'_> {
    fn drop(&mut self) {
        let _ = self.node.kill();
        let _ = self.node.wait();
    }
}
