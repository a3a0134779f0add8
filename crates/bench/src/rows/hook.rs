//! What the hook adds to each use of a tool by a wired agent.

use std::fs;

use crate::Result;
use crate::bench::Bench;
use crate::command::Command;
use crate::projects::{self, Project};
use crate::report::Report;
use crate::sampling::{Contender, Pace};

const POLICY: &str = r#"
hide = [".env", "*.pem"]
read_only = ["migrations"]
protect = ["deploy/"]
deny_command = ["git push", "npm publish", "rm -rf"]
"#;

/// All of them pass, so that every rule is tried.
pub fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    // In a folder of its own, so that no other row gets it.
    let config = bench.folder.join("hook-config");
    fs::create_dir_all(config.join("sandtree"))?;
    fs::write(config.join("sandtree/config.toml"), POLICY)?;
    let hook = |tool: &str, field: &str, value: &str| -> Result<Command> {
        let (cwd, file) = (bench.project(Project::Large), config.join(tool));
        let input = format!(r#""tool_name": "{tool}", "tool_input": {{"{field}": {value:?}}}"#);
        fs::write(&file, format!(r#"{{"hook_event_name": "PreToolUse", "cwd": {cwd:?}, {input}}}"#))?;
        let mut command = bench.sandtree(Project::Large).args(["hook", "claude"]);
        command.variables.push(("XDG_CONFIG_HOME", config.clone().into()));
        Ok(Command { input: Some(file), ..command })
    };
    let contenders = [
        ("a bare spawn of `true`", bench.command(Project::Large, "true")),
        ("a command line", hook("Bash", "command", "cargo test --workspace 2>&1 | tail -n 20 && git status --short")?),
        ("a read", hook("Read", "file_path", &projects::source(0))?),
        ("an edit", hook("Edit", "file_path", &projects::source(0))?),
    ]
    .map(|(name, command)| Contender { name, command, samples: bench.samples });
    for pace in Pace::BOTH {
        let medians = pace.medians(bench, &contenders)?;
        for (contender, &median) in contenders.iter().zip(&medians).skip(1) {
            let row = format!("`hook` on {}, {}", contender.name, pace.name());
            report.compare(&row, median, (contenders[0].name, medians[0]), Some(3.0));
        }
    }
    Ok(())
}
