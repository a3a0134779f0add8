//! The backend `kubernetes` against `kubectl`, and what a sandbox costs there. It runs on the node of `scripts/with-cluster`.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use super::start::race;
use crate::Result;
use crate::bench::Bench;
use crate::command::Command;
use crate::processes::{self, Process};
use crate::projects::Project;
use crate::report::{Median, Report};
use crate::sampling::Contender;
use crate::sandbox::NAME;

const IMAGE: &str = "localhost/pause:1";

/// How many sandboxes are live when their memory is read, and how many of them share a pod.
const LIVE: usize = 96;
const CAPACITY: usize = 32;
const TASKS: usize = 400;

const BACKENDS: &str = "
[backends.shared]
kind = 'kubernetes'
runtime = 'whole-proc'
pods = 'shared'
idle = '1h'
[backends.restricted]
kind = 'kubernetes'
namespace = 'fenced'
pods = 'restricted'
idle = '1h'
";

struct Cluster<'a>(&'a Bench, String);

impl Cluster<'_> {
    fn with_access(&self, mut command: Command) -> Command {
        command.variables.push(("KUBECONFIG", self.1.clone().into()));
        command
    }

    fn kubectl(&self, script: &str) -> Command {
        self.with_access(self.0.command(Project::Small, "sh").args(["-c", &format!("exec kubectl {script}")]))
    }

    fn sandtree(&self, project: Project, words: &str) -> Command {
        self.with_access(self.0.sandtree(project).args(words.split(' ')))
    }

    /// The flags that put a sandbox on `backend`.
    fn on(&self, backend: &str) -> String {
        format!("--policy={}/cluster.toml --backend={backend} --image={IMAGE}", self.0.folder.display())
    }

    fn run(&self, project: Project, backend: &str) -> Command {
        self.sandtree(project, &format!("run {} -- true", self.on(backend)))
    }

    /// Leaves the pod `peer` running.
    fn start_a_pod(&self) -> Result<Duration> {
        self.kubectl("delete pod peer --ignore-not-found --now").run()?;
        let asked = self.kubectl(&format!("run peer --image={IMAGE} --restart=Never")).run()?;
        Ok(asked.time + self.kubectl("wait --for=condition=Ready pod/peer").run()?.time)
    }

    fn starts(&self, report: &mut Report) -> Result<()> {
        let (bench, mut times) = (self.0, [const { Vec::new() }; 6]);
        self.kubectl("create namespace fenced").run()?;
        self.kubectl("-n fenced wait --for=create serviceaccount/default").run()?;
        for _ in 0..bench.share(20) {
            self.sandtree(Project::Small, "gc").run()?;
            times[0].push(self.run(Project::Small, "shared").run()?.time);
            self.run(Project::Small, "restricted").run()?;
            times[1].push(self.start_a_pod()?);
            // Nothing shows from outside that the spare pod has passed its trial.
            sleep(Duration::from_secs(8));
            for _ in 0..5 {
                times[2].push(bench.settle().and_then(|()| self.run(Project::Small, "shared").run())?.time);
            }
            let empty = self.sandtree(Project::Small, &format!("run --no-project {} -- true", self.on("shared")));
            times[5].extend(empty.run().and_then(|_| bench.settle()).and_then(|()| empty.repeat(1))?);
            times[3].push(bench.settle().and_then(|()| self.run(Project::Small, "restricted").run())?.time);
        }
        let first = self.run(Project::Large, "shared").run()?.time;
        report.note(&format!(
            "The first start on 50,000 files, which freezes them and starts and fills a pod, took {first:.1?}."
        ));
        for _ in 0..bench.share(10) {
            times[4].push(bench.settle().and_then(|()| self.run(Project::Large, "shared").run())?.time);
        }
        let [cold, peer, shared, restricted, large, empty] = times.map(Median::of);
        let peer = ("`kubectl run` until ready", peer);
        report.compare("`run -- true` in a warm shared pod, with no project", empty, peer, Some(0.05));
        report.compare("the same on 50 files", shared, peer, Some(0.05));
        report.compare("on 50 files, in a warm restricted pod", restricted, peer, Some(0.05));
        report.compare("on 50 files, with no pod up", cold, peer, None);
        report.compare("in a warm shared pod, on 50,000 files", large, peer, Some(0.05));
        Ok(())
    }

    fn calls(&self, report: &mut Report) -> Result<()> {
        let slow = |name, command| Contender { name, command, samples: self.0.share(5) };
        let peer = self.with_access(self.0.command(Project::Small, "kubectl").args(["exec", "peer", "--", "true"]));
        for (project, row) in [(Project::Small, "`exec` in a pod, on 50 files"), (Project::Large, "the same on 50,000")]
        {
            self.sandtree(project, &format!("create {NAME} {}", self.on("shared"))).run()?;
            let ours = slow(row, self.sandtree(project, &format!("exec {NAME} -- true")));
            race(self.0, report, ours, vec![(slow("`kubectl exec`", peer.clone()), Some(0.2))])?;
            self.sandtree(project, &format!("discard --force {NAME}")).run()?;
        }
        Ok(())
    }

    /// The parent is live and idle, and has written so many `files` before each fork.
    fn forks_of(&self, project: Project, flags: &str, files: usize) -> Result<Median> {
        let run = |words: String| self.sandtree(project, words.trim()).run().map(|it| it.time);
        let write = |script: String| self.sandtree(project, &format!("exec {NAME} -c")).args([&*script]).run();
        run(format!("create {NAME} {flags}"))?;
        let mut times = Vec::new();
        for round in 0..self.0.share(if files > 1000 { 70 } else { 10 }) {
            write(format!("mkdir new{round}; for n in $(seq {files}); do echo $n >new{round}/$n; done"))?;
            // Both sides' syncs and listings would land in the sample.
            sleep(Duration::from_millis(300 + files as u64 / 5));
            times.push(run(format!("fork {NAME} child"))? + run("exec child -- true".into())?);
            run("discard child".into())?;
        }
        run(format!("discard --force {NAME}")).map(|_| Median::of(times))
    }

    fn forks(&self, report: &mut Report) -> Result<()> {
        for (row, project, files) in [
            ("a fork and its first `true` in a pod, on 50 files with 10 changed", Project::Small, 10),
            ("on 50,000 with 10 changed", Project::Large, 10),
            ("on 50,000 with 20,000 changed", Project::Large, 20_000),
        ] {
            let (ours, native) =
                (self.forks_of(project, &self.on("shared"), files)?, self.forks_of(project, "", files)?);
            report.compare(row, ours, ("natively", native), None);
        }
        Ok(())
    }

    fn sizes(&self, report: &mut Report) -> Result<()> {
        let (bench, flags) = (self.0, format!("{} --policy={}/caps.toml", self.on("shared"), self.0.folder.display()));
        self.sandtree(Project::Small, "gc").run()?;
        self.sandtree(Project::Small, &format!("create {NAME} {flags}")).run()?;
        for child in (0..LIVE).map(|number| format!("child{number}")) {
            self.sandtree(Project::Small, &format!("fork {NAME} {child}")).run()?;
            self.sandtree(Project::Small, &format!("exec {child} -- true")).run()?;
        }
        bench.settle()?;
        let halls = processes::with_argument("--hall")?;
        let far = halls.iter().map(|&hall| processes::of_sandboxes_and(Path::new("/none"), Some(hall)));
        let far = Vec::from_iter(far.collect::<Result<Vec<_>>>()?.into_iter().flatten());
        let (near, warden) = (processes::of_sandboxes(&bench.state())?, processes::with_argument("--warden")?);
        let ticks = |all: &[Process]| all.iter().map(Process::ticks).sum::<u64>();
        sleep(Duration::from_secs(30));
        let idling = ticks(&processes::of_sandboxes(&bench.state())?).saturating_sub(ticks(&near)) * 10;
        let each = |all: &[Process]| {
            let size = all.iter().flat_map(Process::pss).sum::<u64>() / LIVE as u64 / 1000;
            format!("{:.1} processes and {size} kB", all.len() as f64 / LIVE as f64)
        };
        let own = warden.iter().flat_map(|&pid| processes::pss_of(pid)).sum::<u64>() / 1000;
        let files: usize =
            warden.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).map(Iterator::count).sum();
        report.note(&format!(
            "Each of {LIVE} idle sandboxes in {} pods had {} of PSS here, and {} there. The warden had {own} kB and {files} \
             descriptors. In 30 s, all here used {idling} ms of a processor.",
            halls.len(),
            each(&near),
            each(&far)
        ));
        self.sandtree(Project::Small, &format!("discard --force {NAME}")).run()?;
        let tasks = bench.folder.join("tasks.jsonl");
        fs::write(&tasks, "{\"command\": [\"true\"]}\n".repeat(TASKS))?;
        let time =
            self.sandtree(Project::Small, &format!("batch {} --name {NAME} {flags}", tasks.display())).run()?.time;
        report.note(&format!("A batch of {TASKS} tasks in warm pods took {time:.1?}, with the end of its pods."));
        self.sandtree(Project::Small, &format!("batch rm {NAME}")).run().map(drop)
    }
}

pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let Ok(kubeconfig) = std::env::var("SANDTREE_TEST_CLUSTER") else {
        report.not_measured("Kubernetes", "it needs root, and the programs that scripts/install-test-tools installs");
        return Ok(());
    };
    fs::write(bench.folder.join("cluster.toml"), BACKENDS)?;
    fs::write(bench.folder.join("caps.toml"), format!("container_capacity = {CAPACITY}\n"))?;
    let cluster = Cluster(bench, kubeconfig);
    cluster.starts(report)?;
    cluster.sandtree(Project::Small, "gc").run()?;
    cluster.calls(report)?;
    cluster.forks(report)?;
    cluster.sizes(report)
}
