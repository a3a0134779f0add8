//! `wire`, `wire --check` and `unwire`. They work outside a project too, since an agent's config is for all.

use std::env;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Error, Result};
use sandtree_files::HostPath;
use sandtree_policy::Rule;
use sandtree_policy::network::HostPattern;
use sandtree_runtime::{Project, Whereabouts};
use sandtree_wiring::{Agent, Finding, Places, Plan, Step, Terms, Verdict, Wiring};
use serde_json::{Value, json};

use crate::arguments::{Format, Unwire, Wire, Writers};
use crate::exit;
use crate::output::{self, say};

struct Machine {
    user: Whereabouts,
    places: Places,
    project: Option<Project>,
    policy_files: Vec<PathBuf>,
}

impl Machine {
    fn new(folder: Option<&Path>) -> Result<Self> {
        let user = Whereabouts::from_environment()?;
        let project = match folder.map(Project::find).transpose() {
            Err(error) if error.code == "project_refused" => None,
            found => found?,
        };
        let policy_files = user.policy_files.iter().cloned().chain(project.iter().map(Project::policy_file)).collect();
        Ok(Self { places: Places::from_environment(&user.home_as_named), user, project, policy_files })
    }

    fn wiring(&self, agent: Agent) -> Wiring<'_> {
        let project = self.project.as_ref().map(|project| (project.root(), project.here()));
        Wiring { agent, places: &self.places, state: &self.user.state, project, policy_files: &self.policy_files }
    }
}

/// A link on `PATH` is preferred, since it outlasts an upgrade that moves the file.
fn binary() -> Result<String> {
    let own = env::current_exe().doing(|| "find sandtree's own file")?;
    let folders = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let mut links = folders.iter().filter(|folder| folder.is_absolute()).map(|folder| folder.join("sandtree"));
    let path = links.find(|link| link.canonicalize().is_ok_and(|real| real == own)).unwrap_or(own);
    path.into_os_string().into_string().map_err(|path| {
        Error::new(
            "path_invalid",
            format!("an agent's config cannot name {}", path.display()),
            "install sandtree at a path in UTF-8",
        )
    })
}

fn terms(asked: &Wire, user: &Whereabouts) -> Result<Terms> {
    let is_orchestrator_only = matches!(asked.write_policy, Writers::OrchestratorOnly);
    let mut terms =
        Terms { binary: binary()?, is_orchestrator_only, leaves_sandbox: asked.no_agent_sandbox, ..Terms::default() };
    for rule in user.common_rules()? {
        match rule {
            Rule::WriteThrough(path) => terms.writable.extend(path.to_str().map(Into::into)),
            Rule::Hide(path) => terms.hidden.extend(path.to_str().map(Into::into)),
            // An agent's list has no ports, so a rule for other ports than the web's would grow wider there.
            Rule::AllowHost(target) if target.ports.has(443) => {
                terms.hosts.extend(
                    matches!(target.host, HostPattern::Name(_) | HostPattern::Below(_))
                        .then(|| target.host.to_string()),
                );
            }
            _ => {}
        }
    }
    Ok(terms)
}

pub fn wire(folder: &Path, asked: &Wire) -> Result<u8> {
    let machine = Machine::new(Some(folder))?;
    let Some(agent) = asked.agent.filter(|_| !asked.check) else { return check(&machine, asked) };
    let (wiring, terms) = (machine.wiring(agent), terms(asked, &machine.user)?);
    let plan = || wiring.plan_to_wire(&terms);
    let mut plan = if asked.dry_run { plan().and_then(Plan::rehearsed) } else { wiring.carry_out(plan) }?;
    plan.notes.extend(wiring.cautions(&terms));
    report(agent, &plan, '+', asked.dry_run, &asked.format)?;
    if !asked.dry_run {
        let state = if plan.steps.is_empty() { "was wired already" } else { "is wired from its next start" };
        say(format_args!(
            "sandtree: {agent} {state}; `sandtree wire --check` tries it, and `sandtree unwire {agent}` undoes it"
        ));
    }
    Ok(0)
}

pub fn unwire(asked: &Unwire) -> Result<u8> {
    let machine = Machine::new(None)?;
    let wiring = machine.wiring(asked.agent);
    let (plan, is_wired) = (|| wiring.plan_to_unwire(), wiring.is_wired());
    let plan = if asked.dry_run || !is_wired { plan().and_then(Plan::rehearsed) } else { wiring.carry_out(plan) }?;
    report(asked.agent, &plan, '-', asked.dry_run, &asked.format)?;
    if !asked.dry_run {
        say(format_args!(
            "sandtree: {} {}",
            asked.agent,
            if is_wired { "is no longer wired" } else { "was not wired" }
        ));
    }
    Ok(0)
}

fn change(step: &Step) -> &'static str {
    match (&step.before, &step.after) {
        (None, _) => "added",
        (_, None) => "deleted",
        _ => "modified",
    }
}

/// Only our own entries are shown, since the rest of a config may hold keys.
fn report(agent: Agent, plan: &Plan, sign: char, is_dry: bool, format: &Format) -> Result<()> {
    if format.json {
        let file = |step: &Step| {
            let entries = Vec::from_iter(step.entries.iter().map(|(key, value)| json!({ "key": key, "value": value })));
            json!({ "path": HostPath::from(&*step.file), "change": change(step), "entries": entries })
        };
        let files = Vec::from_iter(plan.steps.iter().map(file));
        return output::json(&json!({ "agent": agent.name(), "dry_run": is_dry, "files": files, "notes": plan.notes }));
    }
    let mut text = String::new();
    for step in &plan.steps {
        text += &format!("{:8}  {}\n", change(step), step.file.display());
        text.extend(step.entries.iter().map(|(key, value)| format!("  {sign} {key} = {value}\n")));
    }
    output::print_escaped(&text)?;
    crate::summary::notes(&plan.notes);
    if is_dry {
        say(if plan.steps.is_empty() { "sandtree: nothing would change" } else { "sandtree: nothing was written" });
    }
    Ok(())
}

fn check(machine: &Machine, asked: &Wire) -> Result<u8> {
    let is_meant =
        |agent: &Agent| asked.agent.map_or_else(|| machine.wiring(*agent).is_wired(), |named| named == *agent);
    let checked = Agent::ALL.into_iter().filter(is_meant).map(|agent| Ok((agent, machine.wiring(agent).check()?)));
    let checked: Vec<(Agent, Vec<Finding>)> = checked.collect::<Result<_>>()?;
    let is_sound = |findings: &[Finding]| findings.iter().all(|finding| finding.verdict == Verdict::Ok);
    let is_ok = !checked.is_empty() && checked.iter().all(|(_, findings)| is_sound(findings));
    if asked.format.json {
        let agents = checked
            .iter()
            .map(|(agent, found)| json!({ "agent": agent.name(), "ok": is_sound(found), "findings": found }));
        output::json(&json!({ "ok": is_ok, "agents": Vec::from_iter(agents) }))?;
    } else {
        let word = |value: Value| value.as_str().unwrap_or_default().to_owned();
        let row = |agent: &Agent, found: &Finding| {
            [agent.to_string(), word(json!(found.subject)), word(json!(found.verdict)), found.detail.clone()]
        };
        let rows = checked.iter().flat_map(|(agent, findings)| findings.iter().map(|found| row(agent, found)));
        output::print_escaped(&output::table(&Vec::from_iter(rows)))?;
    }
    if checked.is_empty() {
        say("sandtree: no agent is wired; `sandtree wire AGENT` does that");
    } else if !is_ok {
        say("hint: `sandtree wire AGENT`, with its flags as before, repairs its entries and accepts all other changes");
    }
    Ok(if is_ok { 0 } else { exit::NOT_WIRED })
}
