//! The MCP server's round trips: from writing a request to having read its answer.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Result;
use crate::bench::Bench;
use crate::projects::{Project, source};
use crate::report::{Median, Report};
use crate::sampling::{PAUSE, Pace};
use crate::sandbox::{NAME, Sandbox};

const BLOCKS: usize = 4;

/// Each with a text that the answer must have.
const SEARCHES: [(&str, &str, &str); 2] =
    [("one match", "step_31337_2", "file31337.rs"), ("3,125 matches", "fn step_[0-9]+_18", "step_15_18")];

struct Server {
    process: Child,
    answers: BufReader<ChildStdout>,
    last_id: u64,
}

/// A tool, its arguments as JSON, and a text that its answer must have.
type Call<'a> = (&'a str, String, &'a str);

impl Server {
    fn start(bench: &Bench) -> Result<Self> {
        let mut command = bench.sandtree(Project::Large).args(["mcp", "--name", NAME]).prepared();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = bench.account.act(|| Ok(command.spawn()?))?;
        let answers = BufReader::new(process.stdout.take().ok_or("the server has no output")?);
        let mut server = Self { process, answers, last_id: 0 };
        let hello = r#"{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}"#;
        server.ask("initialize", hello)?;
        server.send(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#.into()).map(|()| server)
    }

    fn send(&mut self, message: String) -> Result<()> {
        Ok(self.process.stdin.as_mut().ok_or("the server has no input")?.write_all((message + "\n").as_bytes())?)
    }

    fn ask(&mut self, method: &str, parameters: &str) -> Result<(String, Duration)> {
        self.last_id += 1;
        let request = format!(r#"{{"jsonrpc":"2.0","id":{},"method":"{method}","params":{parameters}}}"#, self.last_id);
        let (mut answer, start) = (String::new(), Instant::now());
        self.send(request)?;
        self.answers.read_line(&mut answer)?;
        Ok((answer, start.elapsed()))
    }

    fn time(&mut self, (tool, arguments, expected): &Call) -> Result<Duration> {
        let (answer, time) = self.ask("tools/call", &format!(r#"{{"name":"{tool}","arguments":{arguments}}}"#))?;
        let is_right = answer.contains(r#""isError":false"#) && answer.contains(expected);
        if is_right { Ok(time) } else { Err(format!("{tool} answered {answer:.300}").into()) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let _ = self.process.wait();
    }
}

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
    let mut server = Server::start(bench)?;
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
