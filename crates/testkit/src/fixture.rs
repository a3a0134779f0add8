//! One test's project, home and state folder, and the commands that run in them.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal};

use crate::processes::Process;
use crate::{Outcome, Run, Snapshot, eventually, fixture_path, snapshot};

pub struct Fixture {
    /// Holds the four below, and whatever else the test makes. No sandbox sees what is directly in it.
    pub root: PathBuf,
    pub project: PathBuf,
    pub home: PathBuf,
    pub state: PathBuf,
    /// The host's `TMPDIR`.
    pub temp: PathBuf,
    pub binary: PathBuf,
}

/// `script`, made to end at the first command that fails, and with `st` for `$SANDTREE`.
pub fn stepwise(script: &str) -> String {
    format!("set -e; st() {{ \"$SANDTREE\" \"$@\"; }}\n{script}")
}

impl Fixture {
    /// Use [`fixture!`](crate::fixture). The project is an empty folder called `folder`.
    pub fn new(binary: &str, folder: impl AsRef<Path>) -> Self {
        let root = tempfile::Builder::new().prefix("sandtree-test-").tempdir().unwrap().keep().canonicalize().unwrap();
        let fixture = Self {
            project: root.join(folder),
            home: root.join("home"),
            state: root.join("state"),
            temp: root.join("temp"),
            binary: std::env::var_os("SANDTREE_TEST_BINARY").map_or_else(|| binary.into(), Into::into),
            root,
        };
        [&fixture.project, &fixture.home, &fixture.temp].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        let identity = "[user]\n\tname = Test User\n\temail = test@example.com\n[init]\n\tdefaultBranch = main\n";
        fs::write(fixture.home.join(".gitconfig"), identity).unwrap();
        if let Some(rule) = crate::workspace_rule() {
            fixture.write(fixture.home.join(".config/sandtree/config.toml"), rule);
        }
        fixture
    }

    /// Writes these files in the project.
    pub fn with_files(self, files: &[(&str, &str)]) -> Self {
        files.iter().for_each(|(path, contents)| self.write(path, contents));
        self
    }

    /// Makes the project a repository, with all its files in one commit on `main`.
    pub fn committed(self) -> Self {
        self.host("git init -q && git add -A && git commit -q --allow-empty -m first").ok();
        self
    }

    /// `program` on the host, in the project, with no variable of the user's and no input.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.project).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", std::env::join_paths(fixture_path()).unwrap())
            .env("LANG", "C.UTF-8")
            .env("GIT_CONFIG_NOSYSTEM", "1");
        command.env("HOME", &self.home).env("SANDTREE_HOME", &self.state).env("TMPDIR", &self.temp);
        command
    }

    /// Runs a script on the host. `$SANDTREE` is the binary.
    pub fn host(&self, script: &str) -> Outcome {
        self.command("sh").args(["-c", script]).env("SANDTREE", &self.binary).outcome()
    }

    pub fn sandtree(&self, arguments: &[&str]) -> Outcome {
        self.command(&self.binary).args(arguments).outcome()
    }

    /// Runs a script in a sandbox that is then dropped.
    pub fn inside(&self, script: &str) -> Outcome {
        self.sandtree(&["run", "--rm", "--", "sh", "-c", script])
    }

    /// Runs a script in the sandbox `name`, which is created if need be, and is not live afterwards.
    pub fn run(&self, name: &str, script: &str) -> Outcome {
        self.sandtree(&["run", "--name", name, "--", "sh", "-c", script])
    }

    /// Runs a script in the sandbox `name`, which exists, and stays live.
    pub fn exec(&self, name: &str, script: &str) -> Outcome {
        self.sandtree(&["exec", name, "-c", script])
    }

    /// `path` is from the project, or absolute. Its folders are made.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.project.join(path)).unwrap()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.project.join(path).symlink_metadata().is_ok()
    }

    /// The project without its `.git`.
    pub fn tree(&self) -> Snapshot {
        snapshot(&self.project, &[".git"])
    }

    /// The state folder of the sandbox `name`, for tests that forge or damage what is in it.
    #[track_caller]
    pub fn sandbox_folder(&self, name: &str) -> PathBuf {
        let projects = fs::read_dir(self.state.join("projects")).unwrap();
        projects
            .map(|project| project.unwrap().path().join("sandboxes").join(name))
            .find(|folder| folder.exists())
            .unwrap()
    }

    /// The log of the sandbox `name`.
    #[track_caller]
    pub fn events(&self, name: &str) -> Vec<serde_json::Value> {
        let log = self.sandtree(&["log", name, "--json"]).ok().stdout();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// This fixture's keepers and their helpers, each of which works in its sandbox's state folder.
    pub fn keepers(&self) -> Vec<Pid> {
        let is_ours = |process: &Process| {
            process.link("cwd").starts_with(&self.root) && process.link("exe").file_name() == self.binary.file_name()
        };
        Process::all().filter(is_ours).map(|process| process.0).collect()
    }

    /// The one of those whose title starts so, and whose parent's does not.
    pub fn titled(&self, title: &str) -> Pid {
        let has_title = |pid: &Pid| Process(*pid).command().starts_with(title);
        let all = Vec::from_iter(self.keepers().into_iter().filter(has_title));
        let is_child = |pid: &Pid| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            all.iter().any(|other| status.contains(&format!("PPid:\t{other}\n")))
        };
        all.iter().copied().find(|pid| !is_child(pid)).unwrap()
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        // A keeper takes TERM as `stop`, and ends only after its sandbox has.
        self.keepers().into_iter().for_each(|keeper| _ = rustix::process::kill_process(keeper, Signal::TERM));
        if !std::thread::panicking() {
            eventually("the fixture's keepers have ended", || self.keepers().is_empty());
            let cgroups = self.cgroups();
            assert!(!cgroups.iter().any(|cgroup| cgroup.leaf.exists()), "a cgroup was left behind: {cgroups:?}");
            let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
            assert!(!mounts.contains(self.root.to_str().unwrap()), "a mount was left behind");
        }
        let _ = sandtree_files::remove_tree(&self.root);
    }
}
