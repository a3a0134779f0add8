//! `git status` in a live sandbox, with the overlay's caches warm and cold. The time includes the `exec` around it.

use crate::Result;
use crate::bench::Bench;
use crate::projects::Project;
use crate::report::{Median, Report};
use crate::sampling::{Contender, Pace};
use crate::sandbox::Sandbox;

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let sandbox = Sandbox::live(bench, Project::Large)?;
    let inside = sandbox.exec(&["git", "status"]);
    let native = bench.command(Project::Large, "git").args(["status"]);
    let (first, control) = (inside.run()?, native.run()?);
    if first.stdout != control.stdout {
        return Err(format!("git status says something else inside: {}", first.stdout).into());
    }
    let contenders = [("inside", inside), ("native", native)].map(|(name, command)| Contender {
        name,
        command,
        samples: bench.share(7),
    });
    let medians = Pace::Paused.medians(bench, &contenders)?;
    report.compare("a repeated `git status`", medians[0], ("native", medians[1]), Some(1.3));
    drop(sandbox);
    let (mut firsts, mut natives, [inside, native]) = (Vec::new(), Vec::new(), contenders.map(|it| it.command));
    for _ in 0..bench.share(20) {
        let _fresh = Sandbox::live(bench, Project::Large)?;
        firsts.push(inside.run()?.time);
        natives.push(native.run()?.time);
    }
    report.compare(
        "the first `git status` in a sandbox",
        Median::of(firsts),
        ("native", Median::of(natives)),
        Some(2.0),
    );
    Ok(())
}
