//! Time and memory for a job, and for one of ten times its size.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::bench::Bench;
use crate::command::Command;
use crate::projects::{LARGE_FILES, Project};
use crate::report::{Median, Report};
use crate::sandbox::NAME;
use crate::server::Server;
use crate::{Result, processes};

/// Ten, and room for noise and for a tree's logarithm.
const TARGET: f64 = 12.0;

/// Writes `$1` files, 25 in a folder.
const WRITER: &str = r#"for (0 .. $ARGV[0] - 1) { $p = "p" . int($_ / 1000); $m = "$p/m" . int($_ / 25);
    $_ % 25 or (mkdir($p), mkdir($m)); open F, ">", "$m/f$_" or die; print F "$_\n" }"#;

/// Each step's name, its time, and the most memory that all of sandtree's processes had together.
type Steps = Vec<(&'static str, Duration, u64)>;

struct Job<'a> {
    bench: &'a Bench,
    steps: Steps,
}

impl Job<'_> {
    fn sandtree(&self, words: &[&str]) -> Command {
        Command { folder: self.bench.home().join("projects/scale"), ..self.bench.sandtree(Project::Small).args(words) }
    }

    fn step(&mut self, name: &'static str, words: &[&str]) -> Result<()> {
        let (bench, command, began) = (self.bench, self.sandtree(words), Instant::now());
        let mut running = bench.account.act(|| Ok(command.prepared().stdout(Stdio::null()).spawn()?))?;
        let mut peak = 0;
        let status = loop {
            let all = processes::of_sandboxes_and(&bench.state(), Some(running.id()))?;
            peak = peak.max(all.iter().flat_map(|process| process.anonymous()).sum());
            match running.try_wait()? {
                Some(status) => break status,
                None => std::thread::sleep((began.elapsed() / 50).min(Duration::from_millis(100))),
            }
        };
        self.steps.push((name, began.elapsed(), peak));
        if status.success() { bench.settle() } else { Err(format!("{name} ended with {status}").into()) }
    }

    fn files(&mut self, count: usize) -> Result<()> {
        self.step("writing files", &["run", "--name", NAME, "--", "perl", "-e", WRITER, &count.to_string()])?;
        self.step("their `diff`", &["diff", NAME])?;
        self.step("their `merge`", &["merge", NAME, "--rm"])?;
        self.step(
            "a `run` that edits one of them",
            &["run", "--name", NAME, "--", "sh", "-c", "echo more >>p0/m0/f0"],
        )?;
        self.step("its `merge`", &["merge", NAME, "--rm"])
    }

    fn bytes(&mut self, count: usize) -> Result<()> {
        let script = format!("yes a line of the big file | head -c {count} >big");
        self.step("writing one file", &["run", "--name", NAME, "--", "sh", "-c", &script])?;
        self.step("its `diff`", &["diff", NAME])?;
        self.step("its `merge`", &["merge", NAME, "--rm"])
    }

    fn events(&mut self, count: usize) -> Result<()> {
        self.sandtree(&["run", "--name", NAME, "--", "sh", "-c", "echo text >file"]).run()?;
        let (mut server, began) = (Server::start(&self.sandtree(&["mcp", "--name", NAME]))?, Instant::now());
        let read = ("read_file", r#"{"path":"file"}"#.into(), "text");
        // A call has an event for its start, and one for its end.
        (0..count / 2).try_for_each(|_| server.time(&read).map(drop))?;
        let size = processes::of_sandboxes(&self.bench.state())?.iter().flat_map(|process| process.anonymous()).sum();
        self.steps.push(("making events", began.elapsed(), size));
        drop(server);
        self.step("their `log`", &["log", NAME, "--json"])?;
        self.step("`log --verify`", &["log", NAME, "--verify"])?;
        self.step("one more call", &["exec", NAME, "--", "touch", "new"])?;
        self.step("its `undo`", &["undo", NAME])?;
        self.sandtree(&["discard", "--force", NAME]).run().map(drop)
    }
}

type Work<'a> = fn(&mut Job<'a>, usize) -> Result<()>;

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let folder = bench.home().join("projects/scale");
    let kinds: [(Work, _, _); 3] = [
        (Job::files, LARGE_FILES * 10, "500,000 files"),
        (Job::bytes, 2_000_000_000, "2 GB"),
        (Job::events, 100_000, "100,000 events"),
    ];
    for (work, size, name) in kinds {
        let run = |size| -> Result<Steps> {
            let mut job = Job { bench, steps: Vec::new() };
            bench.account.act(|| Ok(fs::create_dir(&folder)?))?;
            let worked = work(&mut job, size);
            fs::remove_dir_all(&folder)?;
            worked.and_then(|()| bench.settle()).map(|()| job.steps)
        };
        for ((step, tenth, small), (_, time, large)) in run(size / 10)?.into_iter().zip(run(size)?) {
            let row = format!("{name}: {step} ({} MB; a tenth {} MB)", large / 1_000_000, small / 1_000_000);
            report.compare(&row, Median::of(vec![time]), ("a tenth", Median::of(vec![tenth])), Some(TARGET));
        }
    }
    Ok(())
}
