//! Batches: many tasks, each in its own fork of one frozen base.
//!
//! One process *conducts* a batch, and holds the lock on its folder. It forks a worker for each attempt and a landlord for
//! each shared container, and they all end with it. A task has ended once its line is in the results, and not before.

mod aborts;
mod attempt;
mod base;
mod board;
mod child;
mod conductor;
mod containers;
mod issues;
mod landing;
mod plan;
mod pods;
mod task_log;

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use sandtree_batch::{Ending, Schedule, Status, Task};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{HostPath, Lock, Progress, durable, optional, remove_tree};
use sandtree_policy::{Parent, Policy};
use serde::{Deserialize, Serialize};

pub use self::board::{Board, Row, State};
pub use self::conductor::{Pace, Watcher};
pub use self::plan::Options;
use crate::{Force, Name, Project, Sandbox, Wishes};

pub(crate) const USUAL_PARALLEL: usize = 8;
pub(crate) const USUAL_TIMEOUT: Duration = Duration::from_secs(3600);

const FORMAT: u32 = 1;
const BATCHES: &str = "batches";
const SPEC: &str = "batch.json";

/// There once the base is whole.
const READY: &str = "ready";

/// There if a gateway has started the batch, and so resumes it.
const SERVED: &str = "served";

/// Each sandbox of a batch has its name under this label, and each task's its own under the next.
const BATCH_LABEL: &str = "batch";
const TASK_LABEL: &str = "task";

/// What becomes of the work of a task that has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Then {
    #[default]
    Keep,
    Branch,
    Merge,
}

/// All that was decided when the batch was made. It never changes.
#[derive(Serialize, Deserialize)]
struct Spec {
    format: u32,
    created: f64,
    /// Of the tasks as they were given.
    digest: String,
    /// Each has its name, and what was said for all.
    tasks: Vec<Task>,
    policy: Policy,
    labels: Vec<(String, String)>,
    workspace: Option<HostPath>,
    setup: Option<String>,
    then: Then,
    merge_check: Option<String>,
    parallel: usize,
    retries: usize,
    retries_failures: bool,
    umask: u32,
}

pub struct Batch<'a> {
    project: &'a Project,
    name: Name,
    folder: PathBuf,
    spec: Spec,
    /// Those of the tasks.
    names: Vec<Name>,
}

/// In seconds since 1970.
pub fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as f64 / 1e3
}

fn seconds_of(ending: &Ending) -> f64 {
    ending.started.map_or(0.0, |started| ((now() - started) * 1e3).round() / 1e3)
}

impl Project {
    /// Each by itself, in no order, so that one that is damaged need not stop the others.
    pub fn each_batch(&self) -> Result<impl Iterator<Item = Result<Batch<'_>>>> {
        let entries = optional(fs::read_dir(self.state.join(BATCHES))).doing(|| "list the batches")?;
        let names = entries.into_iter().flatten().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
        Ok(names.filter_map(|name| Batch::load(self, name).transpose()))
    }

    /// The newest first.
    pub fn batches(&self) -> Result<Vec<Batch<'_>>> {
        let mut all = self.each_batch()?.collect::<Result<Vec<_>>>()?;
        all.sort_by(|a, b| b.spec.created.total_cmp(&a.spec.created));
        Ok(all)
    }

    /// The one of that name; or else the only one that is running, or the newest.
    pub fn pick_batch(&self, name: Option<&Name>) -> Result<Batch<'_>> {
        let missing = || {
            let message = format!("there is no batch{}", name.map(|it| format!(" named \"{it}\"")).unwrap_or_default());
            Error::new("batch_not_found", message, "`sandtree batch ls` lists them; some are under --no-project")
        };
        if let Some(name) = name {
            return Batch::load(self, name.clone())?.ok_or_else(missing);
        }
        let (running, rest): (Vec<_>, Vec<_>) = self.batches()?.into_iter().partition(Batch::is_running);
        if running.len() > 1 {
            let list = Vec::from_iter(running.iter().map(|batch| batch.name.as_str())).join(", ");
            return Err(Error::new("name_needed", format!("several batches are running: {list}"), "add --name"));
        }
        running.into_iter().chain(rest).next().ok_or_else(missing)
    }
}

impl<'a> Batch<'a> {
    fn new(project: &'a Project, name: Name, spec: Spec) -> Result<Self> {
        let names =
            spec.tasks.iter().map(|task| task.name.as_deref().unwrap_or_default().parse()).collect::<Result<_>>()?;
        Ok(Self { folder: project.state.join(BATCHES).join(name.as_str()), project, name, spec, names })
    }

    fn load(project: &'a Project, name: Name) -> Result<Option<Self>> {
        let folder = project.state.join(BATCHES).join(name.as_str());
        let way_out = || {
            format!(
                "the batch cannot go on; `sandtree ls --label {BATCH_LABEL}={name}` lists its sandboxes, to merge or \
                 discard; take any results and logs out of {}, and then remove that folder",
                folder.display()
            )
        };
        match durable::load::<Spec>(&folder.join(SPEC)).map_err(|error| durable::if_damaged(error, way_out))? {
            Some(spec) if spec.format > FORMAT => Err(Error::new(
                "format_newer",
                format!("a newer sandtree made the batch \"{name}\""),
                "use that version",
            )),
            spec => spec.map(|spec| Self::new(project, name, spec)).transpose(),
        }
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn created(&self) -> f64 {
        self.spec.created
    }

    pub fn has_tasks(&self, tasks: &[Task]) -> bool {
        self.spec.digest == plan::digest(tasks)
    }

    pub fn is_running(&self) -> bool {
        self.lock().is_err_and(|error| error.code == "batch_running")
    }

    /// Whoever only looks holds it for a moment too.
    fn lock(&self) -> Result<Lock> {
        for _ in 0..5 {
            match Lock::attempt(&self.folder).doing(|| format!("lock the batch \"{}\"", self.name))? {
                Some(lock) => return Ok(lock),
                None => std::thread::sleep(Duration::from_millis(4)),
            }
        }
        let hint = "`sandtree batch attach` watches it, and `sandtree batch abort --all` ends it";
        Err(Error::new("batch_running", format!("the batch \"{}\" is running", self.name), hint))
    }

    /// The place in the list of the task with this name.
    pub fn task(&self, name: &Name) -> Result<usize> {
        self.names.iter().position(|own| own == name).ok_or_else(|| {
            let message = format!("the batch \"{}\" has no task named \"{name}\"", self.name);
            Error::new("task_not_found", message, "`sandtree batch status` lists them, and --name picks another batch")
        })
    }

    pub fn log_file(&self, task: usize) -> PathBuf {
        self.folder.join("logs").join(format!("{}.log", self.names[task]))
    }

    fn wishes_of(&self, task: usize) -> Result<Wishes> {
        let flags =
            Vec::from_iter(self.spec.tasks[task].policy.iter().map(|(key, it)| (key.clone(), it.as_str().into())));
        Wishes::of_flags(Vec::new(), &flags)
    }

    fn policy_of(&self, task: usize) -> Result<Policy> {
        let base = Parent { name: self.name.as_str(), policy: &self.spec.policy, has_variable: &|_| false };
        let rules = self.project.rules_of_flags(&self.wishes_of(task)?)?;
        self.project.with_places(|places| base.narrow(self.names[task].as_str(), rules, places))
    }

    /// Whether its files are those of its own image, so that it is no fork of the base.
    fn is_apart(&self, task: usize) -> bool {
        let task = &self.spec.tasks[task];
        !self.project.has_folder() && (task.image().is_some() || task.workspace.is_some())
    }

    /// The sandbox of that name, if this batch made it: for `task`, or with `None` as a base.
    fn own(&self, name: &Name, task: Option<usize>) -> Option<Sandbox<'a>> {
        let wanted = [Some(self.name.as_str()), task.map(|task| self.names[task].as_str())];
        let labels =
            |it: &Sandbox| [BATCH_LABEL, TASK_LABEL].map(|key| it.record.labels.get(key).map(|it| &**it)) == wanted;
        self.project.sandbox(name).ok().filter(labels)
    }

    fn sandbox_of(&self, task: usize) -> Option<Sandbox<'a>> {
        self.own(&self.names[task], Some(task))
    }

    /// For a task that is to start afresh. Unless it delegates, any fork of its earlier sandbox is the user's.
    fn require_no_forks(&self, task: usize) -> Result<()> {
        let earlier = self.sandbox_of(task).filter(|it| !it.record.policy.delegates());
        let Some(fork) =
            earlier.map(|it| self.project.descendants(&it.name)).transpose()?.and_then(|mut all| all.pop())
        else {
            return Ok(());
        };
        let name = &self.names[task];
        let message = format!("\"{name}\" is to start afresh, which would drop its fork \"{fork}\"");
        Err(Error::new(
            "unmerged_work",
            message,
            format!("discard that, or keep both with `sandtree batch abort {name}`"),
        ))
    }

    /// Whether it has a base, on which its set-up has passed.
    pub fn is_ready(&self) -> bool {
        // A power cut can take the mark, and no task starts without it.
        self.folder.join(READY).exists() || self.board().is_ok_and(|it| it.rows.iter().any(|row| row.attempts > 0))
    }

    pub fn mark_as_served(&self) -> Result<()> {
        durable::save(&self.folder.join(SERVED), &())
    }

    /// Whether a gateway has started it, and it was cut short.
    pub fn awaits_gateway(&self) -> Result<bool> {
        let is_cut_short = || Ok(self.board()?.rows.iter().any(|row| row.ending().is_none()));
        if self.folder.join(SERVED).exists() && !self.is_running() { is_cut_short() } else { Ok(false) }
    }

    /// Where the batch stands, for the holder of its lock.
    fn take_up(&self, parallel: usize) -> Result<(Board, Schedule)> {
        let mut board = self.board()?;
        board.open_to_write()?;
        let mut schedule = Schedule::new(self.spec.tasks.iter().map(|task| &*task.after), parallel);
        let ended = board.rows.iter().enumerate().filter_map(|(task, row)| Some((task, row.ending()?.status)));
        for (task, status) in Vec::from_iter(ended) {
            self.skip(schedule.end(task, status == Status::Passed), &mut board)?;
        }
        Ok((board, schedule))
    }

    /// Records that `task` has ended, and with it those that now never start. Gives them all.
    fn end(&self, task: usize, ending: Ending, board: &mut Board, schedule: &mut Schedule) -> Result<Vec<usize>> {
        board.record(&ending)?;
        let skipped = schedule.end(task, ending.status == Status::Passed);
        let ended = [task].into_iter().chain(skipped.iter().map(|(task, _)| *task)).collect();
        self.skip(skipped, board).map(|()| ended)
    }

    fn skip(&self, skipped: Vec<(usize, usize)>, board: &mut Board) -> Result<()> {
        for (task, cause) in skipped {
            if board.rows[task].ending().is_none() {
                let detail = Some(format!("{} did not pass", self.names[cause]));
                board.record(&Ending { detail, ..Ending::new(self.names[task].as_str(), Status::Skipped) })?;
            }
        }
        Ok(())
    }

    /// Drops the batch's sandboxes, results and logs.
    pub fn remove(&self, force: Force, progress: &dyn Progress) -> Result<()> {
        let _lock = self.lock()?;
        let own = Vec::from_iter((0..self.names.len()).filter(|&task| self.sandbox_of(task).is_some()));
        if force == Force::No {
            own.iter().try_for_each(|&task| self.project.require_no_work(&self.names[task], progress))?;
        }
        // With force, the rest go with the base.
        for task in own.into_iter().filter(|&task| force == Force::No || self.is_apart(task)) {
            self.project.discard(&self.names[task], Force::Yes, progress)?;
        }
        self.drop_bases(force, progress)?;
        if self.own(&self.name, None).is_some() {
            self.project.discard(&self.name, Force::No, progress)?;
        }
        fs::remove_file(self.folder.join(SPEC)).and_then(|()| remove_tree(&self.folder)).doing(|| "remove the batch")
    }
}

impl Sandbox<'_> {
    /// Fails if it is a task that has passed, and whose work a later task has yet to start from.
    pub(crate) fn require_unneeded(&self) -> Result<()> {
        // The batch itself drops one that is blank, and must not read all its state each time.
        if !self.is_task() || !self.wrote_to_workspace()? {
            return Ok(());
        }
        let name = self.record.labels.get(BATCH_LABEL).filter(|_| self.record.labels.contains_key(TASK_LABEL));
        let Some(batch) = name.and_then(|name| Batch::load(self.project, name.parse().ok()?).ok()?) else {
            return Ok(());
        };
        let (rows, task) = (batch.board()?.rows, batch.task(&self.name)?);
        let unended = rows.iter().filter(|row| row.ending().is_none()).flat_map(|row| row.after.iter().copied());
        let needed = sandtree_batch::ancestry(unended, |task| &rows[task].after).unwrap_or_default();
        if rows[task].ending().is_none() || !needed.contains(&task) {
            return Ok(());
        }
        let message = format!("later tasks of the batch \"{}\" start from the work of \"{}\"", batch.name, self.name);
        Err(Error::new("unmerged_work", message, "discard it once they have ended"))
    }
}
