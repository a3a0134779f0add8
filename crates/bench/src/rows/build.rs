//! A clean offline build of real crates, with the same toolchain, sources, paths and flags inside and outside.

use std::fs;
use std::time::Duration;

use crate::Result;
use crate::bench::Bench;
use crate::projects::Project;
use crate::report::{Median, Report};
use crate::sandbox::Sandbox;

const BUILD: &[&str] = &["build", "--frozen", "--package", "sandtree-files", "--package", "sandtree-policy"];
const PRODUCT: &str = "target/debug/libsandtree_files.rlib";

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    // Whichever came first would otherwise pay for reading the toolchain from the disk.
    native(bench)?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..bench.share(40) {
        ours.push(inside(bench)?);
        theirs.push(native(bench)?);
    }
    report.compare("a clean `cargo build`", Median::of(ours), ("native", Median::of(theirs)), Some(1.1));
    Ok(())
}

/// It includes the start of the sandbox and the summary of its changes.
fn inside(bench: &Bench) -> Result<Duration> {
    bench.settle()?;
    let (sandbox, time) = Sandbox::run(bench, Project::Crates, &[&["cargo"], BUILD].concat())?;
    sandbox.exec(&["test", "-s", PRODUCT]).run()?;
    Ok(time)
}

fn native(bench: &Bench) -> Result<Duration> {
    bench.settle()?;
    let built = bench.command(Project::Crates, "cargo").args(BUILD).run();
    let removed = bench.account.act(|| Ok(fs::remove_dir_all(bench.project(Project::Crates).join("target"))?));
    let time = built?.time;
    removed.map(|()| time)
}
