//! How each peer runs `true` in the large project. An error says why that peer is not to be had.

use std::ffi::OsString;
use std::fs;

use crate::Result;
use crate::account::Account;
use crate::bench::Bench;
use crate::command::Command;
use crate::projects::Project;

/// In the engine. Its files are also in the folder `image`.
pub const IMAGE: &str = "busybox:bench";

pub fn require_bubblewrap(bench: &Bench) -> Result<()> {
    let help = Command { folder: bench.home(), ..bench.command(Project::Large, "bwrap") }.args(["--help"]).run();
    if help.is_ok_and(|help| help.stdout.contains("--tmp-overlay")) {
        return Ok(());
    }
    Err("the targets need bubblewrap with overlays: install version 0.11 or later in /usr or /usr/local".into())
}

/// The least that gives a command its own namespaces, the system read-only and the project copy-on-write.
pub fn bubblewrap(bench: &Bench) -> Command {
    let mut arguments: Vec<OsString> = vec!["--unshare-all".into()];
    for folder in ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64"] {
        match fs::read_link(folder) {
            Ok(target) => arguments.extend(["--symlink".into(), target.into(), folder.into()]),
            Err(_) => arguments.extend(["--ro-bind-try", folder, folder].map(OsString::from)),
        }
    }
    arguments.extend(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"].map(OsString::from));
    for flag in ["--overlay-src", "--tmp-overlay", "--chdir"] {
        arguments.extend([flag.into(), bench.project(Project::Large).into()]);
    }
    bench.command(Project::Large, "bwrap").args(arguments).args(["--", "true"])
}

pub fn srt(bench: &Bench) -> Result<Command> {
    Ok(from_npm(bench, "srt")?.args(["true"]))
}

pub fn codex(bench: &Bench) -> Result<Command> {
    Ok(from_npm(bench, "codex")?.args(["sandbox", "--", "true"]))
}

pub fn docker(bench: &Bench) -> Result<Command> {
    let volume = format!("{}:/project", bench.project(Project::Large).display());
    let options = ["--rm", "--pull", "never", "--network", "none", "--volume", &volume];
    Ok(docker_client(bench)?.args(["run"]).args(options).args([IMAGE, "true"]))
}

/// It runs as root, since to open the engine's socket to another user would make that user root.
pub fn docker_client(bench: &Bench) -> Result<Command> {
    let socket =
        bench.docker.as_ref().ok_or("no engine was started, which takes root, dockerd and a static busybox")?;
    let client = Command { account: Account::Own, ..bench.command(Project::Large, "docker") };
    let config = socket.with_file_name("client");
    Ok(client.args([format!("--host=unix://{}", socket.display()), format!("--config={}", config.display())]))
}

/// These may phone home, so they never see a network.
pub fn from_npm(bench: &Bench, name: &str) -> Result<Command> {
    let program = bench.folder.join("peers/node_modules/.bin").join(name);
    if !program.exists() {
        return Err("it could not be installed from npm".into());
    }
    if bench.is_offline {
        return Ok(bench.command(Project::Large, program));
    }
    Ok(bench.command(Project::Large, "bwrap").args(["--dev-bind", "/", "/", "--unshare-net", "--"]).args([program]))
}
