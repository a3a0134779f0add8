//! The errands that only print. Those that a command also has print what that does with `--json`.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Parser;
use sandtree_error::{Context, Error, Result};
use sandtree_files::Quiet;
use sandtree_log::What;
use sandtree_protocol::Stream;
use sandtree_runtime::tools::narrowing;
use sandtree_runtime::{Creation, ForkOptions, Logged, Sandbox, Tags, Wishes};
use serde_json::{Value, json};

use super::Handler;
use crate::arguments::{Allow, Arguments, Deny, Format, Verify};
use crate::delegate::{invalid, obey};
use crate::gateway::api::{NewFork, NewRequest, NewSandbox, piece_of_output};
use crate::gateway::errand::Printed;
use crate::{network, output, policy, verify};

const JSON: Format = Format { json: true };

impl Handler<'_> {
    /// Gives the exit status.
    pub(super) fn print(&self, asked: Printed) -> Result<u8> {
        let project = self.authority.project();
        let printed = match asked {
            Printed::Order { order, json } => {
                return self.require_root().and_then(|()| obey(&self.authority, order, Format { json }));
            }
            Printed::Command(words) => {
                let typed = Arguments::try_parse_from(["sandtree".into()].into_iter().chain(words));
                return crate::obey(typed.map_err(|cause| invalid(cause.kind()))?);
            }
            Printed::Verify => {
                return self
                    .with_sandbox(|it| verify::verify(project, &Verify { name: it.name().clone(), format: JSON }));
            }
            Printed::Allow(hosts) => return self.with_sandbox(|sandbox| self.allow(&sandbox, &hosts)),
            Printed::Deny(hosts) => {
                let (name, hosts) = (self.sandbox.clone(), hosts.iter().map(Into::into).collect());
                return self
                    .with_sandbox(|_| network::deny(project, &Deny { name, hosts, remove: false, format: JSON }));
            }
            Printed::Create(asked) => self.create(&asked),
            Printed::Fork(asked) => self.with_sandbox(|parent| self.fork(&parent, asked)),
            Printed::Policy => self.with_sandbox(|sandbox| output::json(&self.describe_policy(&sandbox))),
            Printed::Events { after, follow } => self.with_log(|logged| events(&logged, after, follow)),
            Printed::Output { call, follow } => self.with_sandbox(|sandbox| output_of(&sandbox, call, follow)),
            Printed::Wait { call, patience } => self.with_sandbox(|sandbox| wait(&sandbox, call, patience)),
            Printed::Artifact { reference, as_picture } => {
                self.with_sandbox(|it| artifact(&it, &reference, as_picture))
            }
            Printed::Screenshot(hash) => self.with_log(|logged| output::print_bytes(&logged.log.screenshot(hash)?)),
            Printed::Export => self.with_log(|logged| {
                let folder = tempfile::tempdir().doing(|| "make a folder for the export")?;
                let file = folder.path().join("export");
                project.export_eval(logged, &file)?;
                output::print_bytes(&std::fs::read(file).doing(|| "read the export")?)
            }),
            Printed::Record(NewRequest { run, model, hash, request }) => self.with_sandbox(|sandbox| {
                let contents = |text| BASE64_STANDARD.decode(text).map_err(invalid);
                output::json(&sandbox.record_request([run, model, hash], request, contents)?)
            }),
            Printed::Requests => self.with_log(|logged| requests(&logged)),
            Printed::RootsOfJobs => output::json(&project.roots_of_jobs()?),
            Printed::ResumeBatches => self.resume_batches(),
            Printed::Batch(tasks, flags) => self.start_batch(&tasks, &flags),
        };
        printed.map(|()| 0)
    }

    /// A log outlasts its sandbox. Then it is the name alone that ties it to a job.
    fn with_log(&self, work: impl FnOnce(Logged) -> Result<()>) -> Result<()> {
        let (project, name) = (self.authority.project(), &self.sandbox);
        let is_own = self.job.as_ref().is_none_or(|job| name.clone().within(job).is_ok_and(|own| own == *name));
        match (is_own && !project.has(name)).then(|| project.pick_log(Some(name), &Quiet)).transpose()? {
            Some(logged) if logged.sandbox.is_none() => work(logged),
            _ => self.with_sandbox(|sandbox| work(sandbox.into_log()?)),
        }
    }

    fn create(&self, NewSandbox { policy, labels, .. }: &NewSandbox) -> Result<()> {
        let policy = self.authority.policy_within(&self.settings.ceiling, &narrowing(&self.authority, policy)?)?;
        let creation = Creation { policy, command: None, tags: Tags { labels: labels.clone(), owner: None } };
        let made = self.authority.project().create(&self.sandbox, &creation, &Quiet)?;
        output::json(&json!({ "sandbox": made.name(), "notes": made.notes() }))
    }

    fn fork(&self, parent: &Sandbox, asked: NewFork) -> Result<()> {
        let NewFork { names, count, policy, scope, at, partial, fresh_display, accept_suspect, labels } = asked;
        let unnamed = count.unwrap_or(usize::from(names.is_empty()));
        let names = names.into_iter().chain((0..unnamed).map(|_| format!("fork-{}", sandtree_files::random_hex(6))));
        let name =
            |text: String| text.parse().and_then(|name| self.job.iter().try_fold(name, sandtree_runtime::Name::within));
        let children = names.map(name).collect::<Result<Vec<_>>>()?;
        let options = ForkOptions {
            wishes: narrowing(&self.authority, &policy)?,
            scope: scope.into_iter().map(Into::into).collect(),
            at,
            is_partial: partial,
            has_fresh_display: fresh_display,
            accept_suspect,
            tags: Tags { labels, owner: None },
            is_task: false,
        };
        let made = parent.fork(&children, &options, &Quiet)?;
        let notes = std::collections::BTreeSet::from_iter(made.iter().flat_map(Sandbox::notes));
        output::json(&json!({ "parent": parent.name(), "children": children, "notes": notes }))
    }

    /// Where the operator keeps secrets and policies is not a principal's business.
    fn describe_policy(&self, sandbox: &Sandbox) -> Value {
        let mut described = policy::describe(sandbox.record());
        for list in ["rules", "overruled", "ceiling"].into_iter().filter(|_| !self.is_operator) {
            for rule in described[list].as_array_mut().into_iter().flatten() {
                let value = rule["value"].as_str().unwrap_or_default();
                let value = if rule["key"] == "secret" { value.split(',').next().unwrap_or_default() } else { value };
                *rule = json!({ "key": rule["key"], "value": value, "source": rule["source"] });
            }
        }
        described["display"] = sandbox.record().policy.has_display().into();
        described
    }

    fn allow(&self, sandbox: &Sandbox, hosts: &[String]) -> Result<u8> {
        let wishes =
            Wishes { flags: hosts.iter().map(|host| ("allow_host", host.into())).collect(), ..Wishes::default() };
        if !self.is_operator {
            self.authority.policy_within(&self.settings.ceiling, &wishes)?;
        }
        let (name, hosts) = (sandbox.name().clone(), hosts.iter().map(Into::into).collect());
        network::allow(self.authority.project(), &Allow { name, hosts, resolve: Vec::new(), format: JSON })
    }
}

/// A line that has been tampered with ends it, with an error.
fn events(Logged { log, sandbox, .. }: &Logged, after: u64, follows: bool) -> Result<()> {
    let mut events = log.reader(0);
    // So that the client has its answer's head, though there may be no event yet.
    follows.then(|| output::print_bytes(b"\n")).transpose()?;
    loop {
        let goes_on = follows && sandbox.as_ref().map_or(Ok(false), Sandbox::reconcile_if_lost)?;
        for event in events.by_ref() {
            Some(event?).filter(|event| event.seq > after).iter().try_for_each(output::json)?;
        }
        if !goes_on {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Nothing is printed unless the log and every record are whole.
fn requests(Logged { log, .. }: &Logged) -> Result<()> {
    log.head().map(|_| log.verify()).transpose()?;
    let mut all = Vec::new();
    for event in log.reader(0) {
        if let What::Request(asked) = event?.what {
            all.push(json!({ "run": asked.run, "hash": asked.sent, "request": log.request(asked.record)? }));
        }
    }
    all.iter().try_for_each(output::json)
}

fn output_of(sandbox: &Sandbox, call: u64, follows: bool) -> Result<()> {
    follows.then(|| sandbox.watch(call).and_then(|_| output::print_bytes(b"\n"))).transpose()?;
    let mut show = |stream, bytes: &[u8]| output::json(&piece_of_output(Some(stream), bytes)).map(|()| true);
    match sandbox.watch(call)?.read(follows, &mut show as &mut dyn FnMut(Stream, &[u8]) -> _) {
        Err(error) if error.code == "output_not_stored" => {
            output::json(&piece_of_output(None, &sandbox.end_of_output(call)))
        }
        Ok(true) => output::json(&json!({ "event": "skipped" })),
        read => read.map(drop),
    }
}

fn wait(sandbox: &Sandbox, call: u64, patience: Duration) -> Result<()> {
    match sandbox.watch(call)?.wait(Some(patience))? {
        Some(ended) => output::json(&What::Call(ended.clone())),
        None => output::json(&json!({ "call": call, "result": "running" })),
    }
}

/// A line with its type, and then its bytes.
fn artifact(sandbox: &Sandbox, reference: &str, as_picture: bool) -> Result<()> {
    let all = sandbox.harvest().and_then(|_| sandbox.artifacts())?;
    let missing =
        |what| Error::new("artifact_not_found", format!("there is no {what} {reference:.200}"), "list the artifacts");
    let artifact = all.find(reference).ok_or_else(|| missing("artifact"))?;
    let (kind, contents) = match as_picture {
        true => sandbox.artifact_image(artifact)?.ok_or_else(|| missing("picture of"))?,
        false => (&*artifact.mime, sandbox.artifact_bytes(artifact)?),
    };
    output::print_bytes(format!("{kind}\n").as_bytes()).and_then(|()| output::print_bytes(&contents))
}
