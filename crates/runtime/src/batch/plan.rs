//! Makes a batch from its tasks and options. All that can be refused is, before anything is stored or started.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandtree_batch::{Reader, Task, TaskFile, Work, invalid};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Digest, Progress, durable, remove_tree};
use sandtree_policy::{BackendKind, NO_AGENT, Policy, Source, key_named};
use sandtree_protocol::{Call, Leftovers};

use super::{BATCHES, Batch, FORMAT, SPEC, Spec, Then, USUAL_PARALLEL, USUAL_TIMEOUT, now};
use crate::create::name_is_taken;
use crate::{Creation, Force, Name, Project, Sandbox, Wishes};

const USUAL_RETRIES: usize = 2;

/// Given for the batch, these bind each task by itself.
const LIMITS: &[&str] = &["memory", "cpus", "pids", "disk"];

/// What the command line says, which beats what the file does.
#[derive(Default)]
pub struct Options {
    /// The one that the tasks are from, for errors.
    pub file: Option<PathBuf>,
    pub name: Option<Name>,
    pub setup: Option<String>,
    pub check: Option<String>,
    pub then: Then,
    pub parallel: Option<usize>,
    pub timeout: Option<Duration>,
    pub retries: Option<usize>,
    pub retries_failures: bool,
    pub wishes: Wishes,
    pub labels: Vec<(String, String)>,
    pub umask: u32,
}

pub(super) fn digest(tasks: &[Task]) -> String {
    let tasks = Vec::from_iter(tasks.iter().map(|task| Task { line: None, ..task.clone() }));
    Digest::of(&serde_json::to_vec(&tasks).unwrap_or_default()).to_string()
}

fn usage(message: &str, hint: &str) -> Error {
    Error::new("usage", message, hint)
}

fn at_line(file: Option<&Path>, task: &Task, error: Error) -> Error {
    match file.zip(task.line) {
        Some((file, line)) => Error { message: invalid(file, line, &error.message).message, ..error },
        None => error,
    }
}

/// What tells a flag from those that can stand beside it.
fn subject(key: &str, value: &str) -> String {
    if key == "env" { format!("env {}", value.split('=').next().unwrap_or_default()) } else { key.into() }
}

impl Project {
    pub fn read_tasks(&self, file: &Path, bytes: &[u8]) -> Result<TaskFile> {
        let whole = self.here_on_host().join(file);
        let base = whole.parent().filter(|_| whole.is_file()).unwrap_or(self.here_on_host());
        Reader { file, anchors: self.anchors(base), judge_name: &|name| name.parse::<Name>().map(drop) }.read(bytes)
    }

    pub fn make_batch(
        &self,
        TaskFile { mut tasks, settings }: TaskFile,
        options: Options,
        progress: &dyn Progress,
    ) -> Result<Batch<'_>> {
        let (name, digest) = (options.name.unwrap_or_else(|| Name::generate("batch")), digest(&tasks));
        if name.as_str().len() > 50 {
            return Err(usage("the name of a batch has at most 50 characters", "choose a shorter one"));
        }
        let mut wishes = options.wishes;
        let given = BTreeSet::from_iter(wishes.flags.iter().map(|(key, it)| subject(key, &it.to_string_lossy())));
        let of_file = settings.policy.iter().filter(|(key, value)| !given.contains(&subject(key, value)));
        wishes.flags.extend(of_file.filter_map(|(key, value)| Some((key_named(key)?, value.into()))));
        // So that a bad value is blamed on its flag, and not on the first task.
        self.rules_of_flags(&wishes)?;
        let limits = Vec::from_iter(wishes.flags.extract_if(.., |(key, _)| LIMITS.contains(key)));
        let flagged = Vec::from_iter(wishes.flags.iter().filter(|(key, it)| *key == "agent" && it != NO_AGENT));
        let agent = if let [(_, only)] = flagged[..] { only.to_str().map(Into::into) } else { settings.agent };
        let (check, timeout) = (options.check.or(settings.check), options.timeout.or(settings.timeout));
        for (at, task) in tasks.iter_mut().enumerate() {
            task.name.get_or_insert_with(|| format!("{name}-{}", at + 1));
            task.timeout = task.timeout.or(timeout).or(Some(USUAL_TIMEOUT));
            task.check = task.check.take().or_else(|| check.clone().filter(|_| options.then != Then::Merge));
            task.agent = task.agent.take().or_else(|| agent.clone()).filter(|_| matches!(task.work, Work::Goal(_)));
            let lacking = limits.iter().filter(|(key, _)| task.policy.iter().all(|(own, _)| own != key));
            task.policy.extend(Vec::from_iter(lacking.map(|(key, it)| ((*key).into(), it.to_string_lossy().into()))));
        }
        let mut known = BTreeSet::new();
        for (task, agent) in
            tasks.iter().filter_map(|task| Some((task, task.agent.as_ref()?))).filter(|it| known.insert(it.1))
        {
            self.preset_text(agent).map_err(|error| at_line(options.file.as_deref(), task, error))?;
        }
        let setup = options.setup.or(settings.setup);
        let spec = Spec {
            format: FORMAT,
            created: now(),
            digest,
            policy: self.policy_of_base(wishes, &tasks, setup.is_some())?,
            tasks,
            labels: options.labels,
            workspace: self.workspace_wished().map(Into::into),
            setup,
            then: options.then,
            merge_check: check.filter(|_| options.then == Then::Merge),
            parallel: options.parallel.or(settings.parallel).unwrap_or(USUAL_PARALLEL),
            retries: options.retries.or(settings.retries).unwrap_or(USUAL_RETRIES),
            retries_failures: options.retries_failures,
            umask: options.umask,
        };
        let batch = Batch::new(self, name, spec)?;
        batch.rehearse(options.file.as_deref())?;
        batch.store(progress).map(|()| batch)
    }

    fn policy_of_base(&self, mut wishes: Wishes, tasks: &[Task], has_setup: bool) -> Result<Policy> {
        let agents = BTreeSet::from_iter(tasks.iter().filter_map(|task| task.agent.as_deref()));
        wishes.flags.extend(agents.into_iter().map(|agent| ("agent", agent.into())));
        if wishes.flags.iter().any(|(key, _)| *key == "in_place") {
            return Err(usage("each task works in a fork, so a batch cannot be --in-place", "use --then merge"));
        }
        wishes.flags.extend(self.has_folder().then(|| ("frozen", "true".into())));
        let policy = self.policy(&wishes)?;
        let (kind, count) = (policy.backend()?.kind, wishes.flags.len());
        // It would cost each task a container of its own, and another machine cannot give it.
        if kind != BackendKind::Native
            && policy.stating("delegate").is_some_and(|it| it.origin.source == Source::Preset)
        {
            wishes.flags.push(("delegate", "false".into()));
        }
        // The base then runs nothing, and any image will do.
        if kind.needs_image() && policy.image().is_none() && !has_setup && tasks.iter().all(|it| it.image().is_some()) {
            wishes.flags.extend(tasks.first().and_then(Task::image).map(|image| ("image", image.into())));
        }
        if wishes.flags.len() == count { Ok(policy) } else { self.policy(&wishes) }
    }
}

impl Batch<'_> {
    fn rehearse(&self, file: Option<&Path>) -> Result<()> {
        let (project, spec) = (self.project, &self.spec);
        project.require_limits(&spec.policy)?;
        let record = project.resolve(&self.name, &Creation { policy: spec.policy.clone(), ..Creation::default() })?;
        match spec.then {
            Then::Merge if !project.has_folder() => Err(usage("there is no project to merge into", "leave out --then")),
            Then::Branch if record.repositories.is_empty() => {
                Err(usage("a branch needs a git repository", "leave out --then"))
            }
            _ => Ok(()),
        }?;
        let base = Sandbox {
            project,
            name: self.name.clone(),
            folder: PathBuf::new(),
            record,
            is_new: true,
            notes: Vec::new(),
        };
        base.require_forkable()?;
        let (mut names, mut seen) = (BTreeSet::from([&self.name]), BTreeSet::new());
        for (at, task) in spec.tasks.iter().enumerate() {
            let is_goal = matches!(task.work, Work::Goal(_));
            let mut rehearse = || {
                if !names.insert(&self.names[at]) {
                    return Err(usage(&format!("\"{}\" is named twice", self.names[at]), "give each its own name"));
                }
                let is_new = seen.insert((&task.policy, &task.agent, is_goal, task.workspace.is_some()));
                if is_new { self.rehearse_task(at, &base) } else { Ok(()) }
            };
            rehearse().map_err(|error| at_line(file, task, error))?;
        }
        Ok(())
    }

    fn rehearse_task(&self, at: usize, base: &Sandbox) -> Result<()> {
        let (task, policy) = (&self.spec.tasks[at], self.policy_of(at)?);
        if task.workspace.is_some() && (self.project.has_folder() || policy.image().is_none()) {
            return Err(usage(
                "`workspace` is a folder of an image, in place of a project",
                "add an image and --no-project",
            ));
        }
        if self.is_apart(at) && self.spec.setup.is_some() {
            let message = "with no project, a task on its own image or workspace has none of what the set-up makes";
            return Err(usage(message, "put the set-up in the image, or in the task's command"));
        }
        let source = policy.image().and_then(|image| sandtree_images::Source::parse(image).ok());
        if let Some(path) = source.as_ref().and_then(|source| source.path()).filter(|path| !path.exists()) {
            return Err(Error::new(
                "image_not_found",
                format!("there is no image at {}", path.display()),
                "check the path",
            ));
        }
        base.require_fit_backend(&policy)?;
        self.project.require_limits(&policy)?;
        if matches!(task.work, Work::Goal(_)) {
            if base.record.agents.is_empty() {
                return Err(Error::new(
                    "agent_unknown",
                    "a goal needs an agent",
                    "add --agent NAME; `sandtree agents` lists them",
                ));
            }
            let call = Call::new(super::attempt::program(task, &base.record)?, Leftovers::End);
            self.project.require_logins(&policy, Some(&call))?;
        }
        Ok(())
    }

    fn store(&self, progress: &dyn Progress) -> Result<()> {
        if let Some(old) = Self::load(self.project, self.name.clone())? {
            if old.is_ready() {
                let hint = format!("go on with it with --resume, or drop it with `sandtree batch rm {}`", self.name);
                return Err(Error::new(
                    "batch_exists",
                    format!("there is already a batch named \"{}\"", self.name),
                    hint,
                ));
            }
            // No task of it has ever started.
            old.remove(Force::No, progress)?;
        }
        if let Some(taken) = self.names.iter().chain([&self.name]).find(|name| self.project.has(name)) {
            let of_batch =
                self.project.sandbox(taken).ok().and_then(|it| it.record.labels.get(super::BATCH_LABEL).cloned());
            let hint = of_batch
                .map(|batch| format!("merge its work, or drop it all with `sandtree batch rm --force {batch}`"));
            return Err(Error { hint: hint.unwrap_or_else(|| name_is_taken(taken).hint), ..name_is_taken(taken) });
        }
        let draft = self.project.state.join(BATCHES).join(format!(".{}", sandtree_files::random_hex(8)));
        let action = || format!("make the batch \"{}\"", self.name);
        fs::create_dir_all(draft.join("logs")).doing(action)?;
        let stored =
            durable::save(&draft.join(SPEC), &self.spec).and_then(|()| fs::rename(&draft, &self.folder).doing(action));
        stored.inspect_err(|_| drop(remove_tree(&draft)))
    }
}
