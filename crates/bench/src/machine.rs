//! What the figures were measured on, and with.

use std::fs;

use crate::bench::Bench;
use crate::projects::Project;
use crate::{Result, peers};

pub fn describe(bench: &Bench) -> Result<Vec<(&'static str, String)>> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let model = model.map_or("an unnamed model", |(_, name)| name.trim());
    let command = |program| bench.command(Project::Small, program);
    let file_system = command("df").args(["--output=fstype", "."]).run()?.stdout;
    let uid = bench.account.uid();
    let mut facts = vec![
        ("kernel", rustix::system::uname().release().to_string_lossy().into_owned()),
        ("CPU", format!("{} × {model}", std::thread::available_parallelism()?)),
        ("file system", file_system.lines().last().unwrap_or_default().into()),
        ("user", if uid.is_root() { "root".into() } else { format!("ordinary (uid {})", uid.as_raw()) }),
    ];
    let programs = [
        ("sandtree", Ok(bench.sandtree(Project::Small))),
        ("bubblewrap", Ok(command("bwrap"))),
        ("srt", peers::from_npm(bench, "srt")),
        ("codex", peers::from_npm(bench, "codex")),
        ("git", Ok(command("git"))),
        ("rustc", Ok(command("rustc"))),
    ];
    for (name, program) in programs {
        let version = program.and_then(|program| program.args(["--version"]).run());
        facts.extend(version.map(|version| (name, version.stdout.trim().into())));
    }
    let engine = peers::docker_client(bench)
        .and_then(|client| client.args(["version", "--format={{.Server.Version}}, client {{.Client.Version}}"]).run());
    facts.extend(engine.map(|version| ("Docker", version.stdout.trim().into())));
    Ok(facts)
}
