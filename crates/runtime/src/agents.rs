//! Agents in a sandbox: choosing presets, and putting what they give into a policy, a view and a call.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use sandtree_agents::{Host, Inside, Launch, Outfit, Preset, Shelf, Trouble};
use sandtree_backends::View;
use sandtree_error::{Error, Result};
use sandtree_files::{ByteString, HostPath};
use sandtree_policy::folders::SYSTEM;
use sandtree_policy::{NO_AGENT, Policy, Profile, Rule, Source, Stated};
use sandtree_protocol::{Call, Program};
use serde::Serialize;

use crate::delegation::{PROGRAM, SOCKET};
use crate::links::follow;
use crate::resolve::place_for_objects;
use crate::{Project, Record, Sandbox, Wishes};

const WITHOUT: &str = "or do without the preset: --agent none";

/// A preset, as `sandtree agents` lists it.
#[derive(Serialize)]
pub struct Agent {
    pub name: String,
    pub is_built_in: bool,
    /// The user's own.
    pub file: Option<HostPath>,
    /// What it would add to a policy now.
    pub rules: Vec<String>,
    /// Where this project's are kept, if it has any.
    pub conversations: Option<HostPath>,
    pub error: Option<Error>,
}

fn words(call: &Call) -> &[ByteString] {
    if let Program::Argv(words) = &call.program { words } else { &[] }
}

fn program_name(call: &Call) -> Option<&str> {
    words(call).first()?.as_path().file_name()?.to_str()
}

fn starts(preset: &Preset, call: &Call) -> bool {
    Path::new(preset.program()).file_name().and_then(|name| name.to_str()) == program_name(call)
}

impl Wishes {
    pub(crate) fn decline_presets(&self) -> bool {
        self.flags.iter().any(|(key, value)| *key == "agent" && value.eq_ignore_ascii_case(NO_AGENT))
    }
}

impl Project {
    fn shelf(&self) -> Shelf<'_> {
        Shelf { config: &self.user.config, anchors: self.anchors(&self.root) }
    }

    /// From here on, this process may have a login in its memory.
    fn agents_host<'a>(&'a self, rules: &'a [Stated]) -> Host<'a> {
        self.starts_afresh.set(true);
        Host { home: &self.user.host.home_as_named, rules }
    }

    pub fn agents(&self) -> Vec<Agent> {
        let shelf = self.shelf();
        let describe = |name: String| {
            let rules = shelf.load(&name).and_then(|preset| preset.rules(self.agents_host(&[])));
            let existing = |path: PathBuf| path.exists().then(|| path.into());
            Agent {
                is_built_in: Shelf::built_in(&name).is_some(),
                file: existing(shelf.file(&name)),
                rules: rules.iter().flatten().map(|stated| stated.rule.to_string()).collect(),
                conversations: existing(self.conversations_of(&name)),
                error: rules.err(),
                name,
            }
        };
        shelf.names().into_iter().map(describe).collect()
    }

    /// The text of one of ours, or else of the user's.
    pub fn preset_text(&self, name: &str) -> Result<String> {
        if let Some(text) = Shelf::built_in(name) {
            return Ok(text.into());
        }
        Stated::from_flag("agent", name.as_ref(), &self.anchors(&self.root))?;
        self.shelf().load(name)?;
        Ok(String::from_utf8_lossy(&std::fs::read(self.shelf().file(name)).unwrap_or_default()).into_owned())
    }

    /// Adds the rules of the presets that `rules` name. The last source that says `none` drops those before it.
    pub(crate) fn add_presets(&self, rules: &mut Vec<Stated>) -> Result<()> {
        let name = |stated: &Stated| match &stated.rule {
            Rule::Agent(name) if stated.origin.source != Source::Ceiling => Some(name.clone()),
            _ => None,
        };
        let declined = rules.iter().filter(|it| name(it).as_deref() == Some(NO_AGENT)).map(|it| it.origin.source).max();
        rules.retain(|it| name(it).is_none_or(|name| name == NO_AGENT || Some(it.origin.source) > declined));
        let names = std::collections::BTreeSet::from_iter(rules.iter().filter_map(name).filter(|it| it != NO_AGENT));
        for name in names {
            let added = self.shelf().load(&name)?.rules(self.agents_host(rules))?;
            rules.extend(self.with_real_paths(added)?);
        }
        Ok(())
    }

    /// The preset that has the command's name, unless another starts that program.
    fn preset_wanted<'a>(&self, policy: &Policy, call: &'a Call) -> Result<Option<&'a str>> {
        let is_declined = policy.has(&Rule::Agent(NO_AGENT.into())) || policy.profile() == Profile::Cooperative;
        let name = program_name(call).filter(|name| !is_declined && self.shelf().has(name));
        Ok(if name.is_some() && self.has_preset_for(policy, call)? { None } else { name })
    }

    pub(crate) fn policy_to_run(&self, wishes: &Wishes, call: &Call) -> Result<Policy> {
        let policy = self.policy(wishes)?;
        let Some(name) = self.preset_wanted(&policy, call)? else { return Ok(policy) };
        let flags = wishes.flags.iter().cloned().chain([("agent", name.into())]).collect();
        self.policy(&Wishes { flags, ..wishes.clone() })
    }

    fn has_preset_for(&self, policy: &Policy, call: &Call) -> Result<bool> {
        let presets = policy.agents().map(|name| self.shelf().load(name)).collect::<Result<Vec<_>>>()?;
        Ok(presets.iter().any(|preset| starts(preset, call) || Some(preset.name()) == program_name(call)))
    }

    /// For `run` in a sandbox that exists, and so gets no preset that it does not have.
    pub(crate) fn lacking_preset(&self, policy: &Policy, call: &Call) -> Result<Option<String>> {
        Ok(self.preset_wanted(policy, call)?.map(|name| {
            format!("this sandbox was created without --agent {name}, so {name} has no key or settings in it")
        }))
    }

    /// Notes on the agents that will reach no model. Where that is certain of the one that `call` starts, it is an error.
    pub(crate) fn require_logins(&self, policy: &Policy, call: Option<&Call>) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        for preset in policy.agents().map(|name| self.shelf().load(name)) {
            let preset = preset?;
            match preset.trouble(self.agents_host(policy.rules()), policy)? {
                Some(Trouble { error, is_certain: true }) if call.is_some_and(|call| starts(&preset, call)) => {
                    return Err(error);
                }
                trouble => {
                    notes.extend(trouble.map(|Trouble { error, .. }| format!("{}; {}", error.message, error.hint)))
                }
            }
        }
        Ok(notes)
    }

    /// Gives the view the agents' settings. It comes before the policy's grants.
    pub(crate) fn add_agents(&self, policy: &Policy, view: &mut View) -> Result<Outfit> {
        let mut outfit = Outfit::default();
        if policy.agents().next().is_none() {
            return Ok(outfit);
        }
        let [program, socket] = [PROGRAM, SOCKET].map(|name| place_for_objects(policy).join(name));
        let unwire = sandtree_wiring::without_wiring;
        let inside = Inside { policy, project: &self.root, program: &program, socket: &socket, unwire };
        for name in policy.agents() {
            outfit.add(&self.shelf().load(name)?, self.agents_host(policy.rules()), &inside)?;
        }
        view.add_folders(&self.user.host, &outfit.folders);
        let files = outfit.files()?;
        let folders = outfit.launches.iter().flat_map(|launch| &launch.conversations);
        let granted = Vec::from_iter(policy.read().chain(policy.write_through()));
        for path in files.iter().map(|(path, _)| path).chain(folders).map(|path| path.under(&view.home)) {
            let mut shown = granted.iter().copied().chain(view.toolchains.iter().map(|toolchain| &toolchain.folder));
            let links = || view.links.iter().map(|(link, _)| link);
            if let Some(top) =
                shown.find(|top| path.starts_with(top)).or_else(|| links().find(|it| path.starts_with(it)))
            {
                let message =
                    format!("the agent is to have its own {}, and the sandbox has the host's {top}", path.display());
                return Err(Error::new(
                    "policy_conflict",
                    message,
                    format!("show only what else is needed there, {WITHOUT}"),
                ));
            }
        }
        let own = Vec::from_iter(files.iter().map(|(path, _)| path.under(&view.home)).chain([self.root.clone()]));
        for folder in outfit.launches.iter().flat_map(|launch| &launch.conversations).map(|it| it.under(&view.home)) {
            if let Some(path) = own.iter().find(|path| path.starts_with(&folder) || folder.starts_with(path)) {
                let message = format!("the conversations in {} would overlap {}", folder.display(), path.display());
                return Err(Error::new("preset_invalid", message, "name a folder that holds only conversations"));
            }
        }
        view.home_files.retain(|(old, _)| !files.iter().any(|(new, _)| new == old));
        view.home_files.extend(files.into_iter().map(|(path, bytes)| (path, ByteString(bytes))));
        Ok(outfit)
    }

    /// Keeps the host's logins out of a view that has all its grants.
    pub(crate) fn guard_agents(&self, outfit: &Outfit, view: &mut View) -> Result<()> {
        for file in outfit.guarded.iter().map(|file| follow(file).real) {
            let copied = view.toolchains.iter().map(|toolchain| &toolchain.folder);
            let mut shown = copied.chain([&view.programs, &view.read, &view.write_through].into_iter().flatten());
            if let Some(top) = shown.find(|top| file.starts_with(top)).filter(|_| !view.is_hidden(&file)) {
                let message =
                    format!("{} can hold the agent's login, and the sandbox would see it in {top}", file.display());
                return Err(Error::new(
                    "policy_exposes",
                    message,
                    format!("show less, add --hide with that file, {WITHOUT}"),
                ));
            }
            let is_system = !file.starts_with(&view.home) && SYSTEM.iter().any(|folder| file.starts_with(folder));
            view.hidden.extend(is_system.then(|| file.into()));
        }
        Ok(())
    }
}

impl Record {
    /// `call` with the flags of the agent that it starts, if it does.
    pub(crate) fn launching<'a>(&self, call: &'a Call, is_wanted: bool) -> Cow<'a, Call> {
        match self.agents.iter().find(|agent| is_wanted && agent.starts(words(call))) {
            Some(agent) => Cow::Owned(Call { program: Program::Argv(agent.complete(words(call))), ..call.clone() }),
            None => Cow::Borrowed(call),
        }
    }

    /// The command that sets an agent to work on `goal`.
    pub(crate) fn task(&self, agent: Option<&str>, goal: &str) -> Result<Program> {
        let is_meant = |own: &&Launch| agent.is_none_or(|name| own.name.eq_ignore_ascii_case(name.trim()));
        let names = Vec::from_iter(self.agents.iter().map(|own| own.name.as_str())).join(", ");
        match Vec::from_iter(self.agents.iter().filter(is_meant))[..] {
            [own] => own.task(goal).map(Program::Argv).ok_or_else(|| {
                let message = format!("the preset {} does not say how to give it a goal", own.name);
                Error::new("agent_unknown", message, "give a command, or ask the user to add `task` to the preset")
            }),
            [] => {
                let message =
                    format!("this sandbox has no agent{}", agent.map(|it| format!(" {it:.40}")).unwrap_or_default());
                let hint = "only the user can add one, with --agent NAME when the sandbox is created";
                let hint = if names.is_empty() { hint.into() } else { format!("it has {names}; {hint}") };
                Err(Error::new("agent_unknown", message, hint))
            }
            _ => Err(Error::new("usage", "this sandbox has several agents", format!("name one of {names} as agent"))),
        }
    }
}

impl Sandbox<'_> {
    /// A note for each hidden path that takes away what a preset would give.
    pub(crate) fn hidden_from_agents(&self) -> Vec<String> {
        let Record { view, agents, policy, .. } = &self.record;
        let places = Vec::from_iter(agents.iter().flat_map(|agent| &agent.places).map(|it| it.under(&view.home)));
        let hides = |hidden: &&HostPath| {
            view.home_files
                .iter()
                .map(|(file, _)| file.under(&view.home))
                .any(|file| file.starts_with(hidden) && places.iter().any(|place| file.starts_with(place)))
        };
        policy
            .hidden()
            .filter(hides)
            .map(|it| format!("{it} is hidden, and so are the agent's settings there"))
            .collect()
    }
}
