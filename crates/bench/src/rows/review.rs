//! The first `diff` of a new sandbox with a few changed files, and then its `merge`.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use crate::Result;
use crate::bench::Bench;
use crate::command::Command;
use crate::projects::{self, LARGE_FILES, Project};
use crate::report::{Median, Report};
use crate::sampling::PAUSE;
use crate::sandbox::Sandbox;

const CHANGED: usize = 10;
const EDIT: &str = "// edited inside";

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut samples = Vec::new();
    for round in 0..bench.share(15) {
        let sample = sample(bench, round);
        projects::restore(bench, &[Project::Large])?;
        samples.push(sample?);
    }
    let [status, diff, merge] = [0, 1, 2].map(|step| Median::of(samples.iter().map(|times| times[step]).collect()));
    report.compare(&format!("`diff` of {CHANGED} files"), diff, ("native `git status`", status), Some(0.1));
    report.compare(&format!("`merge` of {CHANGED} files"), merge, ("native `git status`", status), Some(0.5));
    Ok(())
}

/// The times of `git status`, `diff` and `merge`.
fn sample(bench: &Bench, round: usize) -> Result<[Duration; 3]> {
    // Each file is in a package of its own.
    let files: Vec<String> =
        (0..CHANGED).map(|step| projects::source((step * LARGE_FILES / CHANGED + round) % LARGE_FILES)).collect();
    let read = || -> Result<Vec<String>> {
        files.iter().map(|file| Ok(fs::read_to_string(bench.project(Project::Large).join(file))?)).collect()
    };
    let expected: Vec<String> = read()?.iter().map(|text| format!("{text}{EDIT}\n")).collect();
    let script = format!("for file in {}; do echo '{EDIT}' >> $file; done", files.join(" "));
    let (sandbox, _) = Sandbox::run(bench, Project::Large, &["sh", "-c", &script])?;
    let after_pause = |command: Command| {
        sleep(PAUSE);
        command.run()
    };

    let status = after_pause(bench.command(Project::Large, "git").args(["status"]))?;
    let diff = after_pause(sandbox.command("diff"))?;
    if diff.stdout.lines().filter(|line| line.strip_prefix('+') == Some(EDIT)).count() != CHANGED {
        return Err(format!("diff did not show the {CHANGED} edits").into());
    }
    bench.settle()?;
    let merge = after_pause(sandbox.command("merge"))?;
    if read()? != expected {
        return Err(format!("merge did not write the {CHANGED} edits").into());
    }
    Ok([status.time, diff.time, merge.time])
}
