//! What the network proxy costs: in throughput, for each connection, and at a start.

use std::fs;
use std::time::Duration;

use crate::bench::Bench;
use crate::command::Command;
use crate::projects::Project;
use crate::report::{Median, Report};
use crate::sampling::{Contender, Pace};
use crate::traffic::{BULK, CLIENT, Server};
use crate::{Result, peers};

const HOST: &str = "bench.test";
const DIRECT: &str = "direct";

/// How many clients share the samples of a row for connections.
const BLOCKS: usize = 4;

/// One way from the client to the server.
struct Route {
    name: &'static str,
    /// Starts the client, and lacks only its task and what follows.
    client: Command,
    server: String,
}

impl Route {
    fn times(&self, task: &str, count: usize) -> Result<Vec<Duration>> {
        let printed = self.client.clone().args([task, &self.server, &count.to_string()]).run()?.stdout;
        let times: Vec<_> = printed.lines().map_while(|line| line.parse().ok()).map(Duration::from_nanos).collect();
        if times.len() == count { Ok(times) } else { Err(format!("the client printed `{printed}`").into()) }
    }
}

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let server = Server::start()?;
    let routes = routes(bench, report, server.port)?;
    for (task, row) in [("download", "relayed TCP, into the sandbox"), ("upload", "relayed TCP, out of it")] {
        let medians = medians(bench, &routes, task, (bench.share(20), 3))?;
        for (route, &theirs) in routes.iter().zip(&medians).skip(1) {
            report.throughput(row, BULK, medians[0], (route.name, theirs), (route.name == DIRECT).then_some(0.5));
        }
    }
    let (row, medians) = ("a connection", medians(bench, &routes, "ping", (BLOCKS, bench.samples))?);
    for (route, &theirs) in routes.iter().zip(&medians).skip(1) {
        match route.name {
            DIRECT => report.added(row, medians[0], (DIRECT, theirs), Duration::from_millis(1)),
            peer => report.compare(row, medians[0], (peer, theirs), None),
        }
    }
    report.note("The client times transfers and connections itself, so they include no start and no lookup.");
    start(bench, report)
}

/// Ours comes first.
fn routes(bench: &Bench, report: &mut Report, port: u16) -> Result<Vec<Route>> {
    // The original may be out of the measuring user's reach.
    let program = bench.folder.join("bin/sandtree-bench");
    fs::copy(std::env::current_exe()?, &program)?;
    let (named, plain) = (format!("{HOST}:{port}"), format!("127.0.0.1:{port}"));
    let rules = ["--allow-host", &named, "--resolve", &format!("{HOST}=127.0.0.1"), "--read"];
    // In the large project, a new sandbox has one core busy for a moment, recording its merge bases.
    let inside = bench.sandtree(Project::Small).args(["run", "--rm"]).args(rules).args([&program]).args(["--"]);
    let mut routes = vec![
        Route { name: "sandtree", client: inside.args([&program]).args([CLIENT]), server: named },
        Route { name: DIRECT, client: bench.command(Project::Large, &program).args([CLIENT]), server: plain.clone() },
    ];
    let srt = srt(bench, &plain).map(|srt| srt.args([&program]).args([CLIENT, "--proxy"]));
    let srt = srt.map(|client| Route { name: "srt", client, server: plain });
    match srt.and_then(|route| route.times("ping", 1).map(|_| route)) {
        Ok(route) => routes.push(route),
        Err(error) => report.not_measured("srt's proxy", &error.to_string()),
    }
    Ok(routes)
}

/// srt, with `server` allowed, up to its command.
fn srt(bench: &Bench, server: &str) -> Result<Command> {
    if !bench.is_offline {
        return Err("it is kept off the network, and only root can make one that it shares with the server".into());
    }
    let network = format!(r#""network": {{"allowedDomains": ["{server}"], "deniedDomains": []}}"#);
    let files = r#""filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []}"#;
    let settings = bench.folder.join("srt-egress.json");
    fs::write(&settings, format!("{{{network}, {files}}}"))?;
    Ok(peers::from_npm(bench, "srt")?.args(["--settings"]).args([settings]).args(["--"]))
}

/// In the order of `routes`, which take turns in shuffled order. Each gets `clients` runs that make `count` connections.
fn medians(bench: &Bench, routes: &[Route], task: &str, (clients, count): (usize, usize)) -> Result<Vec<Median>> {
    let mut turns = Vec::from_iter(0..routes.len()).repeat(clients);
    fastrand::shuffle(&mut turns);
    let mut times = vec![Vec::new(); routes.len()];
    for index in turns {
        bench.settle()?;
        times[index].extend(routes[index].times(task, count)?);
    }
    Ok(times.into_iter().map(Median::of).collect())
}

fn start(bench: &Bench, report: &mut Report) -> Result<()> {
    let run = |flags: &[&str]| bench.sandtree(Project::Large).args(["run"]).args(flags).args(["--", "true"]);
    let contenders = [("`run --allow-host HOST -- true`", run(&["--allow-host", HOST])), ("`run -- true`", run(&[]))]
        .map(|(name, command)| Contender { name, command, samples: bench.samples });
    for pace in Pace::BOTH {
        let medians = pace.medians(bench, &contenders)?;
        let row = format!("{}, {}", contenders[0].name, pace.name());
        report.compare(&row, medians[0], (contenders[1].name, medians[1]), Some(1.25));
    }
    Ok(())
}
