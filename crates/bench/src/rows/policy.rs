//! What a policy adds to a start: fifty rules, and a frozen copy that is up to date.

use std::fmt::Write;
use std::fs;

use crate::Result;
use crate::bench::Bench;
use crate::projects::{self, Project};
use crate::report::Report;
use crate::sampling::{Contender, Pace};

/// Ten rules of each kind. Every path exists, but for half of the hidden ones.
fn fifty_rules(bench: &Bench) -> Result<String> {
    let mut text = String::new();
    let mut list =
        |key: &str, value: &dyn Fn(usize) -> String| writeln!(text, "{key} = {:?}", Vec::from_iter((0..10).map(value)));
    list("read", &|number| format!("~/data/{number}"))?;
    list("hide", &|number| if number < 5 { format!("~/.cache/pip/{number}") } else { format!(".env.{number}") })?;
    list("read_only", &projects::source)?;
    list("protect", &|number| format!("deploy{number}/*.sh"))?;
    list("env", &|number| format!("SETTING_{number}=on"))?;
    let folders =
        (0..10).map(|number| format!("data/{number}")).chain((0..5).map(|number| format!(".cache/pip/{number}")));
    bench.account.act(|| Ok(folders.map(|folder| bench.home().join(folder)).try_for_each(fs::create_dir_all)?))?;
    Ok(text)
}

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let file = bench.folder.join("fifty-rules.toml");
    fs::write(&file, fifty_rules(bench)?)?;
    let run = |flags: &[&str]| bench.sandtree(Project::Large).args(["run"]).args(flags).args(["--", "true"]);
    let contenders = [("50 rules", run(&["--policy", &file.to_string_lossy()])), ("the default policy", run(&[]))]
        .map(|(name, command)| Contender { name, command, samples: bench.samples });
    for pace in Pace::BOTH {
        let medians = pace.medians(bench, &contenders)?;
        report.compare(
            &format!("`run -- true` with 50 rules, {}", pace.name()),
            medians[0],
            (contenders[1].name, medians[1]),
            Some(1.25),
        );
    }
    let first = run(&["--frozen"]).run()?;
    let contenders = [
        ("frozen", run(&["--frozen"])),
        ("native `git status`", bench.command(Project::Large, "git").args(["status"])),
    ]
    .map(|(name, command)| Contender { name, command, samples: bench.share(7) });
    let medians = Pace::Paused.medians(bench, &contenders)?;
    report.compare("a second `run --frozen -- true`", medians[0], (contenders[1].name, medians[1]), Some(1.5));
    report.note(&format!("The first `--frozen` start took {:.1?}.", first.time));
    Ok(())
}
