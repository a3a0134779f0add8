//! The MCP server's round trips.

use std::thread::sleep;

use crate::Result;
use crate::bench::Bench;
use crate::projects::{Project, source};
use crate::report::{Median, Report};
use crate::sampling::{PAUSE, Pace};
use crate::sandbox::{NAME, Sandbox};
use crate::server::{Call, Server};

const BLOCKS: usize = 4;

/// Each with a text that the answer must have.
const SEARCHES: [(&str, &str, &str); 2] =
    [("one match", "step_31337_2", "file31337.rs"), ("3,125 matches", "fn step_[0-9]+_18", "step_15_18")];

/// The medians of `calls`, and last that of a bare spawn of `true`, taking turns as other rows' commands do.
fn medians(bench: &Bench, server: &mut Server, calls: &[Call], pace: Pace, samples: usize) -> Result<Vec<Median>> {
    let bare = bench.command(Project::Large, "true");
    let mut run = |at: usize, count: usize| match calls.get(at) {
        Some(call) => (0..count).map(|_| server.time(call)).collect(),
        None => bare.repeat(count),
    };
    (0..=calls.len()).try_for_each(|at| run(at, 3).map(drop))?;
    bench.settle()?;
    let length = if matches!(pace, Pace::Paused) { 1 } else { samples.div_ceil(BLOCKS) };
    let mut turns = Vec::from_iter((0..=calls.len()).cycle().take((calls.len() + 1) * samples.div_ceil(length)));
    fastrand::shuffle(&mut turns);
    let mut times = vec![Vec::new(); calls.len() + 1];
    for at in turns {
        sleep(PAUSE);
        times[at].extend(run(at, length)?);
    }
    Ok(times.into_iter().map(Median::of).collect())
}

fn execute<'a>(command: &str, expected: &'a str) -> Call<'a> {
    ("execute", format!(r#"{{"command":"{command}"}}"#), expected)
}

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let _sandbox = Sandbox::live(bench, Project::Large)?;
    let mut server = Server::start(&bench.sandtree(Project::Large).args(["mcp", "--name", NAME]))?;
    // A sandbox in use has been written to, after which each command's changes are looked for.
    server.time(&execute("echo note >note", "created note"))?;
    let read = ("read_file", format!(r#"{{"path":"{}"}}"#, source(15)), "step_15_18");
    let calls = [read, execute("true", r#""exit_code":0"#)];
    for pace in Pace::BOTH {
        let times = medians(bench, &mut server, &calls, pace, bench.samples)?;
        for (at, (what, target)) in [("`read_file`", 1.0), ("`execute` of `true`", 4.0)].into_iter().enumerate() {
            report.compare(
                &format!("MCP {what}, {}", pace.name()),
                times[at],
                ("a spawn of `true`", times[2]),
                Some(target),
            );
        }
    }
    for (what, pattern, expected) in SEARCHES {
        let grep = ("grep", format!(r#"{{"pattern":"{pattern}"}}"#), expected);
        let ripgrep = execute(&format!("rg --line-number '{pattern}' ."), r#""exit_code":0"#);
        let times = medians(bench, &mut server, &[grep, ripgrep], Pace::Paused, bench.share(10))?;
        report.compare(
            &format!("MCP `grep` of 50,000 files, {what}"),
            times[0],
            ("ripgrep inside", times[1]),
            Some(1.5),
        );
    }
    Ok(())
}
