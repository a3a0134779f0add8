//! `batch`, and the commands that look at one from another terminal.

mod table;
mod watch;

use std::io::Read;
use std::path::Path;

use sandtree_batch::{Status, Task, TaskFile, Work};
use sandtree_error::{Context, Error, Result};
use sandtree_files::Progress;
use sandtree_runtime::batch::{Batch, Board, Options, Pace, Row};
use sandtree_runtime::{Force, Name, Project, counted};
use serde_json::json;

use self::table::{Screen, tally};
use crate::arguments::{self, BatchCommand};
use crate::output::{self, say};
use crate::{calls, exit};

pub fn batch(project: &Project, asked: arguments::Batch, progress: &dyn Progress) -> Result<u8> {
    let is_json = asked.wants_json();
    match asked.command {
        None => conduct(project, asked, progress),
        Some(BatchCommand::Ls(_)) => watch::list(project, is_json).map(|()| 0),
        Some(BatchCommand::Status(which)) => {
            watch::status(&project.pick_batch(which.name.as_ref())?, is_json).map(|()| 0)
        }
        Some(BatchCommand::Attach { task: Some(task), which }) => {
            watch::follow_task(&project.pick_batch(which.name.as_ref())?, &task, is_json)
        }
        Some(BatchCommand::Attach { task: None, which }) => {
            let batch = project.pick_batch(which.name.as_ref())?;
            watch::follow_all(&batch, is_json).map(|board| conclude(project, &batch, &board))
        }
        Some(BatchCommand::Abort { tasks, which, .. }) => {
            abort(&project.pick_batch(which.name.as_ref())?, &tasks, is_json)
        }
        Some(BatchCommand::Rm { name, force, .. }) => {
            project.pick_batch(Some(&name))?.remove(if force { Force::Yes } else { Force::No }, progress)?;
            say(format_args!("sandtree: dropped the batch \"{name}\""));
            is_json.then(|| output::json(&json!({ "batch": name }))).transpose().map(|_| 0)
        }
    }
}

fn gather(project: &Project, asked: &arguments::Batch) -> Result<TaskFile> {
    let read = |file: &Path| {
        let mut bytes = Vec::new();
        let read = match file == Path::new("-") {
            true => std::io::stdin().read_to_end(&mut bytes),
            false => {
                std::fs::File::open(project.here_on_host().join(file)).and_then(|mut it| it.read_to_end(&mut bytes))
            }
        };
        read.doing(|| format!("read the tasks in {}", file.display())).and_then(|_| project.read_tasks(file, &bytes))
    };
    let mut all = asked.file.as_deref().map(read).transpose()?.unwrap_or_default();
    all.tasks.extend(asked.prompt.iter().map(|goal| Task::new(None, Work::Goal(goal.clone()))));
    for &number in &asked.issue {
        all.tasks.push(project.task_of_issue(number)?);
    }
    Ok(all)
}

/// The same command line with `--resume` finds the batch that it made. So does the batch's name in place of a file.
fn to_resume<'a>(project: &'a Project, asked: &arguments::Batch) -> Result<Batch<'a>> {
    let named = asked.file.as_ref().filter(|file| !project.here_on_host().join(file).exists());
    if let Some(name) = asked.name.clone().or_else(|| named?.to_str()?.parse().ok()) {
        return project.pick_batch(Some(&name));
    }
    let (tasks, mut fitting) = (gather(project, asked)?.tasks, project.batches()?);
    fitting.retain(|batch| tasks.is_empty() || batch.has_tasks(&tasks));
    let is_over = |batch: &Batch| batch.board().is_ok_and(|board| board.rows.iter().all(|row| row.ending().is_some()));
    fitting.into_iter().min_by_key(is_over).ok_or_else(|| {
        let message =
            if tasks.is_empty() { "there is no batch to resume" } else { "no batch was made from these tasks" };
        Error::new("batch_not_found", message, "`sandtree batch ls` lists them, and --name picks one")
    })
}

fn conduct(project: &Project, asked: arguments::Batch, progress: &dyn Progress) -> Result<u8> {
    let pace = Pace {
        parallel: asked.parallel,
        container_capacity: asked.container_capacity,
        max_containers: asked.max_containers,
    };
    let is_json = asked.format.json;
    let batch = if asked.resume { to_resume(project, &asked)? } else { make(project, asked, progress)? };
    let board = batch.conduct(pace, &mut Screen::new(&batch, is_json), progress)?;
    Ok(conclude(project, &batch, &board))
}

fn make<'a>(project: &'a Project, asked: arguments::Batch, progress: &dyn Progress) -> Result<Batch<'a>> {
    let (all, mut wishes) = (gather(project, &asked)?, asked.policy.wishes());
    if all.tasks.is_empty() {
        return Err(Error::new(
            "usage",
            "a batch needs tasks",
            "give a file, --prompt or --issue; --help shows a file",
        ));
    }
    let pool = [("container_capacity", asked.container_capacity), ("max_containers", asked.max_containers)];
    wishes.flags.extend(pool.into_iter().filter_map(|(key, count)| Some((key, count?.to_string().into()))));
    let arguments::Batch { file, name, setup, check, parallel, timeout, retries, label: labels, .. } = asked;
    let (then, retries_failures, umask) = (asked.then.unwrap_or_default(), asked.retry_failures, calls::umask());
    let count = counted(all.tasks.len(), "task");
    let options =
        Options { file, name, setup, check, then, parallel, timeout, retries, retries_failures, wishes, labels, umask };
    let batch = project.make_batch(all, options, progress)?;
    say(format_args!("sandtree: the batch \"{}\" has {count}", batch.name()));
    Ok(batch)
}

/// Sums the batch up, and gives the exit status.
fn conclude(project: &Project, batch: &Batch, board: &Board) -> u8 {
    let (name, endings) = (batch.name(), Vec::from_iter(board.rows.iter().filter_map(Row::ending)));
    let flag = if project.has_folder() { "" } else { " --no-project" };
    say(format_args!("sandtree: \"{name}\": {}\nresults: {}", tally(board, false), batch.results_file().display()));
    if endings.len() < board.rows.len() {
        say(format_args!("next: sandtree batch --resume --name {name}{flag}"));
        return exit::INTERRUPTED;
    }
    let failed = endings.iter().find(|ending| ending.status != Status::Passed && ending.log.is_some());
    let mut next = Vec::from_iter(failed.map(|ending| format!("batch attach {} --name {name}{flag}", ending.task)));
    if let Some(kept) = endings.iter().find_map(|ending| ending.sandbox.as_ref()) {
        next.extend([format!("ls{flag}"), format!("diff {kept}")]);
        next.extend(project.has_folder().then(|| format!("merge {kept}")));
        next.push(format!("batch rm --force {name}{flag}"));
    }
    (!next.is_empty()).then(|| say(format_args!("next: sandtree {}", next.join("\n      sandtree "))));
    endings.iter().map(|ending| exit_status(ending.status)).max().unwrap_or(0)
}

fn exit_status(status: Status) -> u8 {
    match status {
        Status::Passed => 0,
        Status::Error => exit::FAILED,
        _ => exit::TASK_FAILED,
    }
}

fn abort(batch: &Batch, names: &[Name], is_json: bool) -> Result<u8> {
    let (tasks, before) = (names.iter().map(|name| batch.task(name)).collect::<Result<Vec<_>>>()?, batch.board()?);
    batch.abort(&tasks)?;
    let board = batch.board()?;
    let is_meant =
        |task: &usize| if tasks.is_empty() { before.rows[*task].ending().is_none() } else { tasks.contains(task) };
    for row in (0..board.rows.len()).filter(is_meant).map(|task| &board.rows[task]) {
        match row.ending() {
            Some(ending) if is_json => output::json(ending)?,
            Some(ending) => say(table::line(ending)),
            None => say(format_args!("sandtree: {} ends when the batch goes on", row.name)),
        }
    }
    Ok(0)
}
