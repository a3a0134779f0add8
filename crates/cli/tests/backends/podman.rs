//! A Podman with a store of its own.

use std::path::PathBuf;

use rustix::process::{Pid, Signal};
use sandtree_testkit::{Fixture, Run, has_programs, is_root, leave_out};

pub struct Podman<'a> {
    fixture: &'a Fixture,
    folder: PathBuf,
    /// The script that runs it.
    pub program: String,
}

/// Whether `scripts/with-engines` has given this user subordinate ids, and a Docker daemon, whose address this is.
pub fn engines() -> Option<String> {
    let address = std::env::var("SANDTREE_TEST_DOCKER").ok();
    if address.is_none() {
        leave_out("it needs the engines and subordinate ids that scripts/with-engines sets up");
    }
    address
}

impl<'a> Podman<'a> {
    /// With `None` the test is left out and must return.
    pub fn start(fixture: &'a Fixture) -> Option<Self> {
        engines().filter(|_| has_programs(&["podman", "runc"]))?;
        let folder = fixture.root.join("podman");
        let at = folder.display();
        let settings = format!(
            "[containers]\ndefault_ulimits = ['nofile=1024:1024', 'nproc=4096:4096']\n\
             [engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\ntmp_dir = '{at}/run/libpod'\n\
             [network]\nnetwork_config_dir = '{at}/networks'\n"
        );
        let storage = format!(
            "[storage]\ndriver = 'overlay'\ngraphroot = '{at}/store'\nrootless_storage_path = '{at}/store'\nrunroot = '{at}/run'\n"
        );
        let script = format!(
            "#!/bin/sh\nexport XDG_RUNTIME_DIR={at}/run CONTAINERS_CONF={at}/settings CONTAINERS_STORAGE_CONF={at}/storage\n\
             export CONTAINERS_REGISTRIES_CONF={at}/registries\nexec podman \"$@\"\n"
        );
        let registries = "[[registry]]\nlocation = '127.0.0.1'\ninsecure = true\n".to_owned();
        for (name, text) in [("settings", settings), ("storage", storage), ("registries", registries), ("text", script)]
        {
            fixture.write(folder.join(name), text);
        }
        // A file that this process has written can be busy in another test's child.
        fixture.host(&format!("cd {at}; mkdir -m 700 run; install text podman")).ok();
        Some(Self { fixture, program: format!("{at}/podman"), folder })
    }
}

impl Drop for Podman<'_> {
    fn drop(&mut self) {
        let run = |words: &[&str]| self.fixture.command(&self.program).args(words).outcome();
        run(&["rm", "--all", "--force", "--time=0"]);
        if !is_root() {
            let pause = std::fs::read_to_string(self.folder.join("run/libpod/pause.pid")).unwrap_or_default();
            run(&["unshare", "rm", "-rf", self.folder.join("store").to_str().unwrap()]);
            let _ = pause
                .trim()
                .parse()
                .ok()
                .and_then(Pid::from_raw)
                .map(|pid| rustix::process::kill_process(pid, Signal::KILL));
        }
    }
}
