//! Batches of trivial tasks: 100 against one `git worktree add`, and 2,000 against 100.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, UNIX_EPOCH};

use super::fork::worktree;
use crate::bench::Bench;
use crate::command::Command;
use crate::projects::Project;
use crate::report::{Median, Report};
use crate::sandbox::NAME;
use crate::{Result, processes};

const FEW: usize = 100;
const MANY: usize = 2000;

fn batch(bench: &Bench, count: usize) -> Result<Command> {
    let file = bench.folder.join("tasks.jsonl");
    fs::write(&file, "{\"command\": [\"true\"]}\n".repeat(count))?;
    Ok(bench.sandtree(Project::Large).args(["batch", "--json", "--name", NAME]).args([file]))
}

fn remove(bench: &Bench) -> Result<()> {
    bench.sandtree(Project::Large).args(["batch", "rm", NAME]).run().and_then(|_| bench.settle())
}

/// From the start of the first task to the command's end, and the whole command.
fn time(bench: &Bench, count: usize) -> Result<(Duration, Duration)> {
    let outcome = batch(bench, count)?.run()?;
    let ended = UNIX_EPOCH.elapsed()?;
    let started = |line: &str| serde_json::from_str::<serde_json::Value>(line).ok()?["started"].as_f64();
    let first = outcome.stdout.lines().filter_map(started).min_by(f64::total_cmp).ok_or("no task has started")?;
    remove(bench).map(|()| (ended.saturating_sub(Duration::from_secs_f64(first)), outcome.time))
}

/// The most that all of its processes have together, in the first quarter of the tasks and in the last.
fn memory(bench: &Bench) -> Result<[u64; 2]> {
    let command = batch(bench, MANY)?;
    let mut running =
        bench.account.act(|| Ok(command.prepared().stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))?;
    let mut sizes = Vec::new();
    while running.try_wait()?.is_none() {
        let all = processes::of_sandboxes_and(&bench.state(), Some(running.id()))?;
        // Before that it makes the base.
        sizes.extend((all.len() > 8).then(|| all.iter().flat_map(|process| process.pss()).sum::<u64>()));
        std::thread::sleep(Duration::from_millis(50));
    }
    let quarter = sizes.len().div_ceil(4);
    let most = |sizes: &[u64]| sizes.iter().copied().max().ok_or("the batch ended before it was measured");
    let peaks = [most(&sizes[..quarter])?, most(&sizes[sizes.len() - quarter..])?];
    remove(bench).map(|()| peaks)
}

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    // The first makes the frozen copy.
    time(bench, 1)?;
    let (mut few, mut many, mut worktrees) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..bench.share(40) {
        worktrees.push(worktree(bench)?);
        bench.settle()?;
        few.push(time(bench, FEW)?);
        many.extend((round % 2 == 0).then(|| time(bench, MANY)).transpose()?.map(|(tasks, _)| tasks));
    }
    let (tasks, whole): (Vec<_>, Vec<_>) = few.into_iter().unzip();
    let (tasks, worktree) = (Median::of(tasks), ("`git worktree add`", Median::of(worktrees)));
    report.compare("a batch of 100 tasks, once the base exists", tasks, worktree, Some(1.0));
    report.compare("the same with making the base", Median::of(whole), worktree, None);
    report.compare("a batch of 2,000 tasks", Median::of(many), ("of 100", tasks), Some(22.0));
    let [first, last] = memory(bench)?;
    report.size("its peak PSS in the last quarter, against 1.25 × that in the first", last, first + first / 4);
    Ok(())
}
