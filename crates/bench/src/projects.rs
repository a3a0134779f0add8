//! The git projects that are measured: committed, packed, and with an index that `git status` has no need to refresh.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use crate::Result;
use crate::bench::Bench;

pub const LARGE_FILES: usize = 50_000;
const SMALL_FILES: usize = 50;
const FILES_PER_FOLDER: usize = 25;
const FOLDERS_PER_PACKAGE: usize = 40;

/// In `.git` of a project that is complete, so that a kept one is not made again.
const READY: &str = ".git/bench-ready";

#[derive(Clone, Copy)]
pub enum Project {
    Large,
    Small,
    /// A copy of this workspace, which `scripts/bench` puts there.
    Crates,
}

impl Project {
    pub fn name(self) -> &'static str {
        match self {
            Self::Large => "large",
            Self::Small => "small",
            Self::Crates => "crates",
        }
    }
}

/// The path of a generated file, from the project.
pub fn source(number: usize) -> String {
    let folder = number / FILES_PER_FOLDER;
    format!("package{}/module{folder}/file{number}.rs", folder / FOLDERS_PER_PACKAGE)
}

pub fn prepare(bench: &Bench) -> Result<()> {
    for (project, files) in [(Project::Large, LARGE_FILES), (Project::Small, SMALL_FILES), (Project::Crates, 0)] {
        let folder = bench.project(project);
        if !folder.join(READY).exists() {
            eprintln!("making the project `{}`", project.name());
            bench.account.act(|| generate(&folder, files))?;
            git(bench, project, &["init", "--quiet", "--initial-branch=main"])?;
            git(bench, project, &["add", "--all"])?;
            git(bench, project, &["-c", "gc.auto=0", "commit", "--quiet", "--allow-empty", "--message=Start"])?;
            git(bench, project, &["gc", "--quiet"])?;
            bench.account.act(|| Ok(fs::write(folder.join(READY), "")?))?;
        }
    }
    restore(bench, &[Project::Large, Project::Small, Project::Crates])
}

/// Takes back what was merged.
pub fn restore(bench: &Bench, projects: &[Project]) -> Result<()> {
    projects.iter().try_for_each(|&project| git(bench, project, &["reset", "--quiet", "--hard"]))?;
    // git reads a file in full at every status until the index is a whole second younger than it.
    sleep(Duration::from_millis(1100));
    projects.iter().try_for_each(|&project| git(bench, project, &["update-index", "--refresh", "--force-write-index"]))
}

fn git(bench: &Bench, project: Project, arguments: &[&str]) -> Result<()> {
    bench.command(project, "git").args(arguments).run().map(drop)
}

fn generate(project: &Path, files: usize) -> Result<()> {
    fs::create_dir_all(project)?;
    for number in 0..files {
        let file = project.join(source(number));
        file.parent().filter(|_| number % FILES_PER_FOLDER == 0).map(fs::create_dir_all).transpose()?;
        let function = |step| format!("pub fn step_{number}_{step}(value: u64) -> u64 {{\n    value + {step}\n}}\n\n");
        fs::write(file, (0..4 + number % 16).map(function).collect::<String>())?;
    }
    Ok(())
}
