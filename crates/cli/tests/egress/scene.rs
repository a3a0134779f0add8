//! Scripts on the host that know the servers' ports, and the network's events in a log.

use std::process::Command;

use sandtree_testkit::{Fixture, Outcome, Run, has_programs, stepwise};
use serde_json::Value;

use crate::servers::Servers;

/// `tcp HOST PORT` sends its input, closes its half and prints the answer.
const TCP: &str = r#"#!/usr/bin/env -S python3 -IS
import socket, sys
with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as server:
    server.sendall(sys.stdin.buffer.read())
    server.shutdown(socket.SHUT_WR)
    sys.stdout.buffer.write(server.makefile("rb").read())
"#;

pub struct Scene<'a> {
    pub fixture: &'a Fixture,
    pub servers: Servers<'a>,
}

impl<'a> Scene<'a> {
    /// The project gets `./tcp`, and the user's config sends each name under `.test` to the servers.
    #[track_caller]
    pub fn new(fixture: &'a Fixture) -> Option<Self> {
        let servers = Servers::start(fixture).filter(|_| has_programs(&["curl", "python3"]))?;
        fixture.write("tcp", TCP);
        fixture.host("chmod +x tcp").ok();
        fixture.write(fixture.home.join(".config/sandtree/config.toml"), "resolve = '*.test=127.0.0.1'\n");
        Some(Self { fixture, servers })
    }

    /// `text` with the servers' ports in place of `{https}` and its like.
    pub fn fill(&self, text: &str) -> String {
        let Servers { https, https1, http, echo, untrusted, proxy, http6, .. } = self.servers;
        let ports = [
            ("https", https),
            ("https1", https1),
            ("http", http),
            ("echo", echo),
            ("untrusted", untrusted),
            ("proxy", proxy),
            ("http6", http6.unwrap_or(1)),
        ];
        ports
            .iter()
            .fold(text.into(), |text: String, (name, port)| text.replace(&format!("{{{name}}}"), &port.to_string()))
    }

    /// A script on the host, where `st` is sandtree.
    pub fn command(&self, script: &str) -> Command {
        let mut command = self.fixture.command("sh");
        command.args(["-c", &stepwise(&self.fill(script))]);
        command.env("SANDTREE", &self.fixture.binary).env("SSL_CERT_FILE", &self.servers.ca);
        command
    }

    pub fn host(&self, script: &str) -> Outcome {
        self.command(script).outcome()
    }

    /// Runs a script in the sandbox `name`, which stays live.
    pub fn exec(&self, name: &str, script: &str) -> Outcome {
        self.servers.sandtree(&["exec", name, "-c", &self.fill(script)])
    }

    /// Creates the sandbox `s` with this policy file.
    pub fn create(&self, policy: &str) {
        self.fixture.write("../policy.toml", self.fill(policy));
        self.host("st create s --policy ../policy.toml").ok();
    }

    /// Each as "VERDICT KIND HOST REASON".
    pub fn crossings(&self, name: &str) -> Vec<String> {
        let line = |event: &Value| {
            Vec::from_iter(["verdict", "kind", "host", "reason"].iter().filter_map(|key| event[key].as_str())).join(" ")
        };
        self.events(name).iter().map(line).collect()
    }

    pub fn events(&self, name: &str) -> Vec<Value> {
        self.fixture.events(name).into_iter().filter(|event| event["event"] == "network").collect()
    }

    /// Each request that a server has had, as "METHOD URL".
    pub fn requests(&self) -> Vec<String> {
        let line =
            |request: &Value| format!("{} {}", request["method"].as_str().unwrap(), request["url"].as_str().unwrap());
        self.servers.requests().iter().map(line).collect()
    }
}
