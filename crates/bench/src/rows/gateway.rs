//! Jobs over HTTP: one at a time beside `run`, 64 clients at once, and those again while the gateway is killed.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use sandtree_testkit::http::Connection;
use serde_json::Value;

use crate::bench::Bench;
use crate::projects::Project;
use crate::report::{Median, Report};
use crate::sampling::Pace;
use crate::{Result, processes};

const CLIENTS: usize = 64;
const SECONDS: usize = 60;
const KILLS: usize = 5;

/// It is killed when it is dropped.
struct Gateway {
    process: Child,
    url: String,
    token: String,
}

struct Client {
    connection: Connection,
    headers: [String; 1],
}

/// What one client has been told.
#[derive(Default)]
struct Tally {
    /// Each job, with how many of its three requests were answered.
    jobs: Vec<(String, usize)>,
    errors: Vec<String>,
}

impl Gateway {
    fn start(bench: &Bench, token: &str) -> Result<Self> {
        let server = bench.sandtree(Project::Large).args(["serve", "--listen=0", "--project=.", "--json"]);
        let mut process =
            bench.account.act(|| Ok(server.prepared().stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?))?;
        let said = process.stdout.take().and_then(|output| BufReader::new(output).lines().next()?.ok());
        let said: Value = serde_json::from_str(&said.unwrap_or_default()).unwrap_or_default();
        Ok(Self { process, url: said["urls"][0].as_str().unwrap_or_default().into(), token: token.into() })
    }

    fn client(&self) -> Result<Client> {
        Ok(Client { connection: Connection::open(&self.url)?, headers: [format!("X-API-Key: {}", self.token)] })
    }

    /// The clients go on until `meanwhile` returns.
    fn load<T>(&self, meanwhile: impl FnOnce() -> T) -> Result<(T, Tally)> {
        let (clients, is_over) =
            ((0..CLIENTS).map(|_| self.client()).collect::<Result<Vec<_>>>()?, AtomicBool::new(false));
        let work = |mut client: Client| {
            let mut tally = Tally::default();
            while !is_over.load(Ordering::Relaxed) && tally.errors.is_empty() {
                let failure = client.round(&mut tally).err();
                tally.errors.extend(failure.map(|error| error.to_string()));
            }
            tally
        };
        thread::scope(|scope| {
            let threads = Vec::from_iter(clients.into_iter().map(|client| scope.spawn(|| work(client))));
            let (seen, mut all) = (meanwhile(), Tally::default());
            is_over.store(true, Ordering::Relaxed);
            for thread in threads {
                let Tally { jobs, errors } = thread.join().map_err(|_| "a client panicked")?;
                all.jobs.extend(jobs);
                all.errors.extend(errors);
            }
            Ok((seen, all))
        })
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Client {
    fn ask(&mut self, line: &str, body: &str, expected: &str) -> Result<String> {
        self.connection.send(line, &self.headers, body.as_bytes())?;
        let answer = self.connection.answer()?;
        if answer.body.contains(expected) { Ok(answer.body) } else { Err(format!("{line}: {}", answer.body).into()) }
    }

    fn exec(&mut self, job: &str) -> Result<String> {
        self.ask(&format!("POST /v1/jobs/{job}/sandboxes/root/exec"), r#"{"command":["true"]}"#, r#""exit_code":0"#)
    }

    fn end(&mut self, job: &str) -> Result<String> {
        self.ask(&format!("DELETE /v1/jobs/{job}"), "", r#""outcome":"removed""#)
    }

    /// Creates a job, runs `true` in it, and ends it.
    fn round(&mut self, tally: &mut Tally) -> Result<Duration> {
        let (start, made) = (Instant::now(), self.ask("POST /v1/jobs", "{}", r#""state":"running""#)?);
        let id = made.split(r#""id":""#).nth(1).and_then(|rest| rest.split('"').next()).ok_or("the job has no id")?;
        let failure =
            [Self::exec, Self::end].iter().enumerate().find_map(|(at, step)| Some((at, step(self, id).err()?)));
        tally.jobs.push((id.into(), 1 + failure.as_ref().map_or(2, |(at, _)| *at)));
        failure.map_or(Ok(start.elapsed()), |(_, error)| Err(error))
    }

    /// A job whose end was asked for may have ended or not. Any other must be as it was acknowledged.
    fn check(&mut self, (job, answered): &(String, usize)) -> Result<String> {
        let expected = ["", r#""state":"running""#, r#""started":true"#, r#""outcome":"removed""#][*answered];
        self.ask(&format!("GET /v1/jobs/{job}"), "", expected)?;
        (*answered == 1).then(|| self.exec(job)).transpose()?;
        self.end(job)
    }
}

fn one_at_a_time(bench: &Bench, gateway: &Gateway, report: &mut Report) -> Result<()> {
    let run = bench.sandtree(Project::Large).args(["run", "--", "true"]);
    for pace in Pace::BOTH {
        let (mut client, mut jobs, mut runs) = (gateway.client()?, Vec::new(), Vec::new());
        let block = if let Pace::Paused = pace { 1 } else { bench.share(4) };
        let rest = || pace.rest(bench);
        client.round(&mut Tally::default())?;
        for _ in 0..bench.share(block) {
            rest()?;
            jobs.extend((0..block).map(|_| client.round(&mut Tally::default())).collect::<Result<Vec<_>>>()?);
            rest()?;
            runs.extend(run.repeat(block)?);
        }
        let row = format!("create, exec and end a job over HTTP, {}", pace.name());
        report.compare(&row, Median::of(jobs), ("`run -- true`", Median::of(runs)), Some(2.0));
    }
    Ok(())
}

fn under_load(gateway: &Gateway, report: &mut Report) -> Result<()> {
    let sample = |_| {
        sleep(Duration::from_secs(1));
        processes::pss_of(gateway.process.id())
    };
    let (sizes, Tally { jobs, errors }) =
        gateway.load(|| (0..SECONDS).map(sample).collect::<std::io::Result<Vec<_>>>())?;
    let (sizes, peak) = (sizes?, |part: &[u64]| part.iter().copied().max().unwrap_or(0));
    report.faults(&format!("jobs with an error, from {CLIENTS} clients in {SECONDS} s"), errors.len(), jobs.len());
    let (first, last) = (peak(&sizes[..SECONDS / 4]), peak(&sizes[SECONDS * 3 / 4..]));
    report.size("the gateway's peak PSS in the last quarter, against 1.25 × that in the first", last, first * 5 / 4);
    errors.first().inspect(|error| report.note(error));
    Ok(())
}

fn killed(bench: &Bench, mut gateway: Gateway, report: &mut Report) -> Result<()> {
    let (mut acknowledged, mut lost) = (0, Vec::new());
    for _ in 0..KILLS {
        let pid = rustix::process::Pid::from_child(&gateway.process);
        let (sent, Tally { jobs, .. }) = gateway.load(|| {
            sleep(Duration::from_millis(fastrand::u64(1000..3000)));
            rustix::process::kill_process(pid, rustix::process::Signal::KILL)
        })?;
        sent.map_err(Into::into).and_then(|()| gateway.process.wait())?;
        gateway = Gateway::start(bench, &gateway.token)?;
        let mut client = gateway.client()?;
        lost.extend(jobs.iter().filter_map(|job| client.check(job).err()));
        acknowledged += jobs.len();
    }
    report.faults(&format!("acknowledged jobs lost to {KILLS} SIGKILLs under that load"), lost.len(), acknowledged);
    lost.first().inspect(|error| report.note(&error.to_string()));
    bench.settle()?;
    let left: Vec<Value> = serde_json::from_str(&bench.sandtree(Project::Large).args(["ls", "--json"]).run()?.stdout)?;
    report.faults("sandboxes left once those jobs have ended", left.len(), acknowledged);
    Ok(())
}

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let create = ["token", "create", "bench", "--max-jobs=10000", "--max-rate=100000"];
    let gateway = Gateway::start(bench, bench.sandtree(Project::Large).args(create).run()?.stdout.trim())?;
    one_at_a_time(bench, &gateway, report)?;
    under_load(&gateway, report)?;
    killed(bench, gateway, report)
}
