//! Starts a batch, which then runs by itself as it would from a terminal.

use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use sandtree_error::{Context, Error, Result};
use sandtree_runtime::Name;
use serde_json::json;

use super::Handler;
use crate::output;

impl Handler<'_> {
    /// Returns once it can be watched. The sandbox that the errand names is the batch.
    pub(super) fn start_batch(&self, tasks: &str, flags: &[String]) -> Result<()> {
        let (project, name, ceiling) = (self.authority.project(), &self.sandbox, &self.settings.ceiling);
        if project.pick_batch(Some(name)).is_ok() {
            return Err(Error::new(
                "batch_exists",
                format!("there is a batch named \"{name}\""),
                "choose another name",
            ));
        }
        let start = || {
            let (mut input, said) = (tempfile::tempfile()?, tempfile::tempfile()?);
            input.write_all(tasks.as_bytes()).and_then(|()| input.rewind())?;
            let mut command = conductor(name, "-");
            command.args(flags);
            command.args(ceiling.files.iter().flat_map(|file| ["--policy".as_ref(), file.as_os_str()]));
            command.args(ceiling.flags.iter().map(|(key, value)| crate::policy_flags::as_typed(key, value)));
            command.stdin(input).stdout(said.try_clone()?).spawn().map(|conductor| (conductor, said))
        };
        let (mut conductor, mut said) = start().doing(|| "start the batch")?;
        loop {
            let has_ended = conductor.try_wait().doing(|| "wait for the batch")?.is_some();
            if let Ok(batch) = project.pick_batch(Some(name)) {
                return batch.mark_as_served().and_then(|()| output::json(&json!({ "batch": name })));
            }
            if has_ended {
                let mut words = String::new();
                said.rewind().and_then(|()| said.read_to_string(&mut words)).doing(|| "hear from the batch")?;
                return Err(crate::gateway::link::error_in(words.as_bytes()).unwrap_or_else(|| never_began(name)));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// For a gateway that starts again. In a container, its batches have ended with it.
    pub(super) fn resume_batches(&self) -> Result<()> {
        let (sound, damaged): (Vec<_>, Vec<_>) = self.authority.project().each_batch()?.partition(Result::is_ok);
        for batch in sound.iter().flatten().filter(|it| it.awaits_gateway() == Ok(true)) {
            conductor(batch.name(), "--resume").spawn().doing(|| format!("resume the batch \"{}\"", batch.name()))?;
        }
        damaged.into_iter().try_for_each(|batch| batch.map(drop)).and_then(|()| output::json(&()))
    }
}

fn conductor(name: &Name, source: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("sandtree").args(["batch", source, "--json", "--name", name.as_str()]).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn never_began(name: &Name) -> Error {
    Error::new("tasks_invalid", format!("the batch \"{name}\" did not start"), "check its options")
}
