//! `git status` in a live sandbox, once the overlay's caches are warm. The time includes the `exec` around it.

use crate::Result;
use crate::bench::Bench;
use crate::projects::Project;
use crate::report::Report;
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
    report.note(&format!("The first `git status` in that sandbox took {:.0?}.", first.time));
    Ok(())
}
