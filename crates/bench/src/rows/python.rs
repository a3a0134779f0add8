//! The Python SDK. Python times itself, so its own start is no part of any figure.

use std::fs;
use std::time::Duration;

use crate::Result;
use crate::account::Account;
use crate::bench::Bench;
use crate::command::Command;
use crate::projects::Project;
use crate::report::{Median, Report};
use crate::sampling::{PAUSE, Pace};

const PYTHON: &str = "/usr/local/lib/sandtree-test-python/bin/python";
const ROUNDS: usize = 3;

/// As Inspect would write it, but for the image.
const COMPOSE: &str = "services:
  default:
    {image: 'debian:bench', x-local: true, command: tail -f /dev/null, init: true, network_mode: none, stop_grace_period: 1s}
";

fn times(command: &Command) -> Result<Vec<Vec<Duration>>> {
    let seconds: Vec<Vec<f64>> = serde_json::from_str(command.run()?.stdout.lines().last().unwrap_or_default())?;
    Ok(seconds.into_iter().map(|own| own.into_iter().map(Duration::from_secs_f64).collect()).collect())
}

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    if !fs::exists(PYTHON)? {
        report.not_measured("The Python SDK", "scripts/install-test-tools has not been run");
        return Ok(());
    }
    let (folder, mut python) = (bench.folder.join("python"), bench.command(Project::Large, PYTHON));
    python.variables.push(("PYTHONPATH", folder.clone().into()));
    python.variables.push(("SANDTREE_BINARY", bench.folder.join("bin/sandtree").into()));
    let python = python.args(["-B", "-c", include_str!("python.py")]);
    for pace in Pace::BOTH {
        let pause = if let Pace::Paused = pace { PAUSE.as_secs_f64() } else { 0.0 };
        let all = times(&python.clone().args(["exec".into(), bench.samples.to_string(), pause.to_string()]))?;
        let [bare, script, words] = <[_; 3]>::try_from(all).map_err(|_| "a time is missing")?.map(Median::of);
        let peer = ("`subprocess.run([\"true\"])`", bare);
        report.compare(&format!("`box.exec(\"true\")`, {}", pace.name()), script, peer, Some(3.0));
        report.compare(&format!("`box.exec([\"true\"])`, {}", pace.name()), words, peer, None);
    }
    let (Some(socket), true) = (&bench.docker, fs::exists(folder.join("debian.tar"))?) else {
        report
            .not_measured("Inspect's Docker provider", "it needs root, and Docker with Compose as new as Debian 13's");
        return Ok(());
    };
    // Only root may use the engine, and it has a home of its own.
    let mut python = Command { account: Account::Own, folder: folder.clone(), ..python };
    python
        .variables
        .extend([("HOME", folder.clone().into()), ("DOCKER_HOST", format!("unix://{}", socket.display()).into())]);
    fs::write(folder.join("bench.yaml"), COMPOSE)?;
    let providers = [vec!["local"], vec!["sandtree", "./debian.tar"], vec!["docker", "bench.yaml"]];
    let mut totals = [const { Vec::new() }; 3];
    // So that both have the image unpacked.
    times(&python.clone().args(["eval"]).args(&providers[1]))?;
    for at in (0..providers.len()).cycle().take(ROUNDS * providers.len()) {
        totals[at].extend(times(&python.clone().args(["eval"]).args(&providers[at]))?.concat());
    }
    let beyond = |at: usize| {
        Median::of(totals[at].iter().zip(&totals[0]).map(|(own, bare)| own.saturating_sub(*bare)).collect())
    };
    report.compare(
        "50 samples of Inspect, beyond their time with no sandbox",
        beyond(1),
        ("its Docker provider", beyond(2)),
        Some(0.2),
    );
    let [_, own, docker] = totals.map(Median::of);
    report.compare("The same, in all", own, ("its Docker provider", docker), None);
    Ok(())
}
