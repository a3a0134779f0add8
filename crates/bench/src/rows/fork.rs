//! Forks of idle and busy parents, calls after many files or forks, and many live sandboxes at once.

use std::thread::sleep;
use std::time::Duration;

use crate::bench::Bench;
use crate::command::Command;
use crate::processes::{self, Process};
use crate::projects::Project;
use crate::report::{Median, Report};
use crate::sampling::{Contender, PAUSE, Pace};
use crate::sandbox::{NAME, Sandbox};
use crate::{Result, peers};

const MANY_FILES: usize = 20_000;
const ROUNDS: usize = 200;
const CROWD: usize = 500;

fn sandtree(bench: &Bench, arguments: &[&str]) -> Command {
    bench.sandtree(Project::Large).args(arguments)
}

/// Writes about `files` small files below `made`, a hundred to a folder.
fn writer(files: usize) -> String {
    format!(
        "for d in $(seq {}); do mkdir -p made/$d; seq {} | (cd made/$d; split -l 1); done",
        files.div_ceil(100),
        files.min(100)
    )
}

/// The time of a fork, and that of the child's first call.
fn fork(bench: &Bench) -> Result<(Duration, Duration)> {
    let forked = sandtree(bench, &["fork", NAME, "child"]).run()?.time;
    let called = sandtree(bench, &["exec", "child", "--", "true"]).run()?.time;
    sandtree(bench, &["discard", "--force", "child"]).run()?;
    bench.settle().map(|()| (forked, called))
}

fn idle(bench: &Bench, report: &mut Report, files: usize) -> Result<()> {
    let parent = Sandbox::live(bench, Project::Large)?;
    parent.exec(&["sh", "-c", &writer(files)]).run()?;
    let (mut ours, mut runs) = (Vec::new(), Vec::new());
    for _ in 0..bench.share(7) {
        // The parent is live, and has something new to seal.
        parent.exec(&["touch", "made/again"]).run()?;
        bench.settle()?;
        sleep(PAUSE);
        ours.push(fork(bench).map(|(forked, called)| forked + called)?);
        sleep(PAUSE);
        runs.push(sandtree(bench, &["run", "--", "true"]).run()?.time);
    }
    let row = format!("fork of an idle parent with {files} changed files, and a first `true`");
    report.compare(&row, Median::of(ours), ("`run -- true`", Median::of(runs)), Some(2.0));
    Ok(())
}

fn busy(bench: &Bench, report: &mut Report) -> Result<()> {
    let (mut first, mut next, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    let native = |script: &str| {
        Command { folder: bench.home(), ..bench.command(Project::Large, "sh") }.args(["-c", script]).run()
    };
    native(&writer(MANY_FILES))?;
    for _ in 0..bench.share(70) {
        let parent = Sandbox::live(bench, Project::Large)?;
        parent.exec(&["sh", "-c", &format!("{}; sleep 600 &", writer(MANY_FILES))]).run()?;
        bench.settle()?;
        copies.push(native("cp -a made copy")?.time);
        bench.settle()?;
        first.push(sandtree(bench, &["fork", NAME, "one"]).run()?.time);
        parent.exec(&["touch", "made/again"]).run()?;
        bench.settle()?;
        next.push(sandtree(bench, &["fork", NAME, "two"]).run()?.time);
        native("rm -r copy")?;
    }
    native("rm -r made")?;
    let first = Median::of(first);
    report.compare("first fork of a busy parent", first, ("`cp -a` of its files", Median::of(copies)), Some(1.2));
    report.compare("its next fork", Median::of(next), ("the first", first), Some(0.2));
    Ok(())
}

pub fn worktree(bench: &Bench) -> Result<Duration> {
    let place = bench.home().join("worktree");
    let git = |arguments: &[&str]| bench.command(Project::Large, "git").args(arguments).args([&place]).run();
    let time = git(&["worktree", "add", "--detach"])?.time;
    git(&["worktree", "remove", "--force"]).map(|_| time)
}

/// The least that it can cost: the container is stopped and has changed nothing.
fn docker_commit(bench: &Bench) -> Result<Duration> {
    let docker = |arguments: &[&str]| peers::docker_client(bench)?.args(arguments).run();
    docker(&["create", "--name", "parent", "--pull", "never", peers::IMAGE, "true"])?;
    let committed = docker(&["commit", "parent", "child"])?.time;
    let called = docker(&["run", "--rm", "--pull", "never", "--network", "none", "child", "true"])?.time;
    docker(&["rm", "parent"]).and_then(|_| docker(&["rmi", "child"])).map(|_| committed + called)
}

fn beside(bench: &Bench, report: &mut Report, name: &str, peer: fn(&Bench) -> Result<Duration>) -> Result<()> {
    let parent = Sandbox::live(bench, Project::Large)?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..bench.share(40) {
        theirs.push(peer(bench)?);
        parent.exec(&["touch", "again"]).run()?;
        bench.settle()?;
        ours.push(fork(bench).map(|(forked, called)| forked + called)?);
    }
    report.compare("fork and a first `true`", Median::of(ours), (name, Median::of(theirs)), None);
    Ok(())
}

fn worn(bench: &Bench, report: &mut Report) -> Result<()> {
    let _parent = Sandbox::live(bench, Project::Large)?;
    sandtree(bench, &["fork", NAME, "fresh", "full", "forked"]).run()?;
    sandtree(bench, &["exec", "full", "-c", &writer(MANY_FILES)]).run()?;
    for round in 0..ROUNDS {
        sandtree(bench, &["exec", "forked", "-c", &format!("echo {round} >>rounds")]).run()?;
        sandtree(bench, &["fork", "forked", &format!("round{round}")]).run()?;
    }
    let contenders = ["fresh", "full", "forked"].map(|name| Contender {
        name,
        command: sandtree(bench, &["exec", name, "--", "true"]),
        samples: bench.share(4),
    });
    let medians = Pace::Paused.medians(bench, &contenders)?;
    for (after, median) in [("20,000 files", medians[1]), ("200 rounds of change and fork", medians[2])] {
        report.compare(&format!("`exec -- true` after {after}"), median, ("a fresh sandbox", medians[0]), Some(2.0));
    }
    Ok(())
}

fn crowd(bench: &Bench, report: &mut Report) -> Result<()> {
    let _parent = Sandbox::live(bench, Project::Large)?;
    let names: Vec<String> = (0..CROWD).map(|number| format!("child{number}")).collect();
    sandtree(bench, &["fork", NAME]).args(&names).run()?;
    let call_all = || names.iter().try_for_each(|name| sandtree(bench, &["exec", name, "--", "true"]).run().map(drop));
    call_all()?;
    bench.settle()?;
    let sizes =
        processes::of_sandboxes(&bench.state())?.iter().map(Process::pss).collect::<std::io::Result<Vec<u64>>>()?;
    call_all()?;
    report.size(
        &format!("PSS of {} idle live sandboxes, each of which then answers", sizes.len() / 2),
        sizes.iter().sum(),
        1_500_000_000,
    );
    Ok(())
}

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    idle(bench, report, 10)?;
    idle(bench, report, MANY_FILES)?;
    beside(bench, report, "`git worktree add`", worktree)?;
    match peers::docker_client(bench) {
        Ok(_) => beside(bench, report, "`docker commit` and `docker run`", docker_commit)?,
        Err(error) => report.not_measured("`docker commit`", &error.to_string()),
    }
    busy(bench, report)?;
    worn(bench, report)?;
    crowd(bench, report)
}
