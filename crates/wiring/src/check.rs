//! Whether the wiring is active: the hook's command is taken from the agent's config, and run as the agent would.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process_group};
use sandtree_error::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::document::at;
use crate::entries::{DEADLINE, TIMEOUT, command_in, find_hook, parts, plugin};
use crate::replace::read;
use crate::switches::config_in;
use crate::{Agent, Terms, Wiring, record, trust};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Probe,
    Hook,
    Server,
    Settings,
    Policy,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    Failed,
    Drifted,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub subject: Subject,
    pub verdict: Verdict,
    pub detail: String,
}

/// What the hook says of a write to the wiring. A hook that is only broken denies too, and says something else.
const DENIAL: &str = "error[wiring_protected]";

fn finding(subject: Subject, outcome: Result<String, String>) -> Finding {
    let verdict = if outcome.is_ok() { Verdict::Ok } else { Verdict::Failed };
    Finding { subject, verdict, detail: outcome.unwrap_or_else(|why| why) }
}

/// The program of a server's entry, where that is a path with no file.
fn missing_program(server: &Value) -> Option<String> {
    let program = [&server["command"], &server["command"][0], &server["cmd"]].into_iter().find_map(Value::as_str)?;
    (program.starts_with('/') && !Path::new(program).is_file()).then(|| program.into())
}

/// Gives the exit status, and what was said.
fn run(command: &str, folder: &Path, request: &Value) -> io::Result<(Option<i32>, String)> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", command]).current_dir(folder).env("CLAUDE_PROJECT_DIR", folder).process_group(0);
    let mut hook = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    // One that reads nothing is judged by its answer.
    let _ = hook.stdin.take().map(|mut input| input.write_all(request.to_string().as_bytes()));
    let (group, (sender, receiver)) = (Pid::from_child(&hook), mpsc::channel());
    thread::spawn(move || {
        let mut said = String::new();
        let _ = hook.stderr.take().map(|errors| errors.take(1 << 16).read_to_string(&mut said));
        sender.send(hook.wait().map(|status| (status.code(), said)))
    });
    receiver.recv_timeout(TIMEOUT).unwrap_or_else(|_| {
        kill_process_group(group, Signal::KILL)?;
        Err(io::ErrorKind::TimedOut.into())
    })
}

impl Wiring<'_> {
    /// At least one finding for each subject. Without a project there is no probe, which is a failure.
    pub fn check(&self) -> Result<Vec<Finding>> {
        let files = Vec::from_iter(parts(self.agent, self.places, &Terms::default()).into_iter().map(|part| part.file));
        let ([hooks, .., servers] | [hooks @ servers]) = &files[..] else { return Ok(Vec::new()) };
        let command = self.hook_in(hooks);
        let probe = command.as_ref().map_err(|_| "there is no hook to ask".into());
        let mut findings = vec![finding(Subject::Probe, probe.and_then(|command| self.probe(command, hooks)))];
        findings.extend(self.obstacles().into_iter().map(|(subject, why)| finding(subject, Err(why))));
        findings.extend(command.as_ref().err().map(|why| finding(Subject::Hook, Err(why.clone()))));
        let servers = [servers.clone(), servers.with_extension("json")];
        let server = servers.iter().find(|file| !self.server_in(file).is_null());
        let gone = server.and_then(|file| missing_program(&self.server_in(file)));
        findings.extend(gone.map(|program| finding(Subject::Server, Err(format!("runs {program}, which is gone")))));
        let mut fine = vec![(Subject::Hook, command.unwrap_or_default())];
        match server {
            Some(file) => fine.push((Subject::Server, format!("is in {}", file.display()))),
            None => findings.push(finding(Subject::Server, Err(format!("is not in {}", servers[0].display())))),
        }
        let unchanged = [Subject::Settings, Subject::Policy, Subject::Binary];
        match record::load(&self.place())? {
            Some(record) => findings.extend(self.drift(&record.binary, &record.seen)?),
            None => findings.extend(unchanged.map(|subject| finding(subject, Err("no hash is recorded".into())))),
        }
        for (subject, detail) in fine.into_iter().chain(unchanged.map(|subject| (subject, "unchanged".into()))) {
            if !findings.iter().any(|found| found.subject == subject) {
                findings.push(finding(subject, Ok(detail)));
            }
        }
        findings.sort_by_key(|found| found.subject);
        Ok(findings)
    }

    /// What the user should know after `wire`: what would leave it idle, and what it has done in their name.
    pub fn cautions(&self, terms: &Terms) -> Vec<String> {
        let name = |subject| if subject == Subject::Hook { "hook" } else { "server" };
        let idle =
            self.obstacles().into_iter().map(|(subject, why)| format!("the {} is not active: {why}", name(subject)));
        let mut cautions: Vec<String> = idle.collect();
        let needed: &[&str] = match self.agent {
            _ if terms.leaves_sandbox => &[],
            Agent::Claude => &["bwrap", "socat"],
            Agent::Gemini => &["bwrap"],
            _ => &[],
        };
        let folders: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        for program in needed.iter().filter(|program| !folders.iter().any(|folder| folder.join(program).is_file())) {
            let way_out = "install it, or wire again with --no-agent-sandbox";
            cautions.push(format!("{}'s own sandbox needs {program}, and fails without it; {way_out}", self.agent));
        }
        if self.agent == Agent::Codex {
            cautions
                .push("Codex runs only hooks that you trust, so this one, and no other, is marked as trusted".into());
        }
        cautions
    }

    /// Its command, where the agent would run that before every tool, and wait for it.
    fn hook_in(&self, file: &Path) -> Result<String, String> {
        let (agent, missing) = (self.agent, || format!("is not in {}", file.display()));
        if agent == Agent::OpenCode {
            let text = String::from_utf8(read(file).ok().flatten().ok_or_else(missing)?).unwrap_or_default();
            let command = command_in(&text).filter(|command| plugin(command) == text);
            return command.ok_or_else(|| format!("{} is not the plugin that this sandtree writes", file.display()));
        }
        let config = config_in(file);
        let groups = at(&config, &["hooks", agent.event()]);
        let (group, place) = find_hook(agent, groups).ok_or_else(missing)?;
        let (matcher, hook) = (&groups[group]["matcher"], &groups[group]["hooks"][place]);
        let unit = if agent == Agent::Gemini { 1000.0 } else { 1.0 };
        let trust = trust::entry(file, groups, (group, place));
        let state = at(&config, &trust.keys);
        let flaws = [
            (
                !["", "*", ".*"].contains(&matcher.as_str().unwrap_or_default()),
                "has a matcher, so some tools pass it by",
            ),
            (!hook["if"].is_null(), "has a condition, so some tools pass it by"),
            (hook["type"] != "command" || hook["async"] == true, "is not waited for"),
            (
                hook["timeout"].as_f64().is_some_and(|time| time / unit <= DEADLINE.as_secs_f64()),
                "has too short a timeout",
            ),
            (
                agent == Agent::Codex && state["trusted_hash"] != trust.value["trusted_hash"],
                "is not trusted as it is now",
            ),
            (agent == Agent::Codex && state["enabled"] == false, "is disabled"),
        ];
        match flaws.iter().find(|(is_so, _)| *is_so) {
            Some((_, flaw)) => Err(format!("in {} {flaw}", file.display())),
            None => hook["command"].as_str().map(Into::into).ok_or_else(missing),
        }
    }

    /// Asks about a write to the hook's own file, and then about something harmless. Nothing is written.
    fn probe(&self, command: &str, file: &Path) -> Result<String, String> {
        let (_, here) = self.project.ok_or("this is not a project, so the hook denies every file and command here")?;
        let patch = format!("*** Begin Patch\n*** Delete File: {}\n*** End Patch", file.display());
        let (tool, input) = match self.agent {
            Agent::Claude => ("Write", json!({ "file_path": file.to_string_lossy(), "content": "" })),
            Agent::Codex => ("apply_patch", json!({ "command": patch })),
            Agent::Gemini => ("write_file", json!({ "file_path": file.to_string_lossy(), "content": "" })),
            Agent::Goose => ("write", json!({ "path": file.to_string_lossy(), "content": "" })),
            Agent::OpenCode => ("write", json!({ "filePath": file.to_string_lossy(), "content": "" })),
        };
        let ask = |tool: &str, input: Value| {
            let (event, folder) = (self.agent.event(), here.to_string_lossy());
            let request = match self.agent {
                Agent::Goose => {
                    json!({ "event": event, "working_dir": folder, "tool_name": tool, "tool_input": input })
                }
                _ => json!({ "hook_event_name": event, "cwd": folder, "tool_name": tool, "tool_input": input }),
            };
            run(command, here, &request).map_err(|cause| format!("the hook gave no answer: {cause}"))
        };
        let gist = |said: &str| said.lines().next().unwrap_or("nothing").to_owned();
        match (ask(tool, input)?, ask("mcp__sandtree__ls", json!({}))?) {
            ((Some(2), said), (Some(0), _)) if said.contains(DENIAL) => {
                Ok(format!("a write to {} was denied", file.display()))
            }
            ((Some(2), said), _) => Err(format!("the hook is broken, and so denies all; it says: {}", gist(&said))),
            ((_, said), _) => {
                Err(format!("a write to {} was not denied; the hook says: {}", file.display(), gist(&said)))
            }
        }
    }
}
