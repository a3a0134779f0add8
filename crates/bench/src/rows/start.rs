//! What it costs to start `true`: in a new sandbox, and in a live one.

use crate::bench::Bench;
use crate::command::Command;
use crate::projects::Project;
use crate::report::Report;
use crate::sampling::{Contender, Pace};
use crate::sandbox::Sandbox;
use crate::{Result, peers};

const RUN: &str = "`run -- true`";

/// A contender, and the highest ratio to it that meets the target.
type Rival = (Contender, Option<f64>);

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let quick = |name, command| Contender { name, command, samples: bench.samples };
    let rivals = vec![
        (quick("bubblewrap", peers::bubblewrap(bench)), Some(1.0)),
        (quick("itself on 50 files", run_true(bench, Project::Small)), Some(1.1)),
        (quick("bare `true`", bench.command(Project::Large, "true")), None),
    ];
    race(bench, report, quick(RUN, run_true(bench, Project::Large)), rivals)
}

/// These take a race of their own, since they evict far more from the processor's caches than the others do.
pub fn run_beside_peers(bench: &Bench, report: &mut Report) -> Result<()> {
    let slow = |name, command| Contender { name, command, samples: bench.share(10) };
    let mut rivals = Vec::new();
    for (name, command) in
        [("srt", peers::srt(bench)), ("`codex sandbox`", peers::codex(bench)), ("`docker run`", peers::docker(bench))]
    {
        match command.and_then(|command| command.run().map(|_| command)) {
            Ok(command) => rivals.push((slow(name, command), None)),
            Err(error) => report.not_measured(name, &error.to_string()),
        }
    }
    if !bench.is_offline {
        report.note("The times of srt and codex include a bubblewrap that keeps them off the network.");
    }
    race(bench, report, slow(RUN, run_true(bench, Project::Large)), rivals)
}

pub fn exec(bench: &Bench, report: &mut Report) -> Result<()> {
    let quick = |name, command| Contender { name, command, samples: bench.samples };
    let sandbox = Sandbox::live(bench, Project::Large)?;
    let rivals = vec![(quick("bubblewrap", peers::bubblewrap(bench)), Some(0.6))];
    race(bench, report, quick("`exec NAME -- true`", sandbox.exec(&["true"])), rivals)
}

fn run_true(bench: &Bench, project: Project) -> Command {
    bench.sandtree(project).args(["run", "--", "true"])
}

pub fn race(bench: &Bench, report: &mut Report, ours: Contender, rivals: Vec<Rival>) -> Result<()> {
    let row = ours.name;
    let (mut contenders, targets): (Vec<_>, Vec<_>) = rivals.into_iter().unzip();
    contenders.push(ours);
    for pace in Pace::BOTH {
        let medians = pace.medians(bench, &contenders)?;
        for (index, &target) in targets.iter().enumerate() {
            let rival = (contenders[index].name, medians[index]);
            report.compare(&format!("{row}, {}", pace.name()), medians[targets.len()], rival, target);
        }
    }
    Ok(())
}
