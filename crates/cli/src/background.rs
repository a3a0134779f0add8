//! `read`, `wait` and `kill`.

use std::io::{self, Write};

use sandtree_error::{Error, Result};
use sandtree_files::Progress;
use sandtree_log::Ending;
use sandtree_protocol::{Status, Stream};
use sandtree_runtime::Project;
use serde_json::json;

use crate::arguments::{Kill, Read, Wait};
use crate::exit;
use crate::output::{self, say};

pub fn read(project: &Project, read: &Read, progress: &dyn Progress) -> Result<u8> {
    let sandbox = project.pick(read.which.name.as_ref(), progress)?;
    let mut show = |stream, bytes: &[u8]| {
        let written = match stream {
            Stream::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            Stream::Stderr => io::stderr().write_all(bytes),
        };
        let is_read = written.is_ok();
        output::finish_writing(written).map(|()| is_read)
    };
    output::clear_meter();
    if sandbox.watch(read.which.call)?.read(read.follow, &mut show)? {
        say("note: earlier output is left out, since only the last 8 to 16 MiB are stored");
    }
    Ok(0)
}

pub fn wait(project: &Project, wait: &Wait, progress: &dyn Progress) -> Result<u8> {
    let (sandbox, call) = (project.pick(wait.which.name.as_ref(), progress)?, wait.which.call);
    let mut watched = sandbox.watch(call)?;
    let Some(ended) = watched.wait(wait.timeout)? else {
        say(format_args!("sandtree: call {call} is still running"));
        return Ok(exit::TIMED_OUT);
    };
    ended.limits.iter().for_each(|code| say(format_args!("sandtree[{code}]: call {call} hit that limit")));
    Ok(Status::exit_code(match &ended.ending {
        &Ending::Exited { status } => Status::Exited(status),
        &Ending::Signalled { signal } => Status::Signalled(signal),
        Ending::TimedOut => {
            say(format_args!("sandtree: call {call} timed out"));
            Status::TimedOut
        }
        Ending::Failed { code, message } => {
            let hint = format!("`sandtree log {}` shows what it changed", sandbox.name());
            return Err(Error { code: code.clone(), message: message.clone(), hint });
        }
    }))
}

pub fn kill(project: &Project, kill: &Kill, progress: &dyn Progress) -> Result<u8> {
    let (sandbox, call) = (project.pick(kill.which.name.as_ref(), progress)?, kill.which.call);
    let was_running = sandbox.watch(call)?.kill()?;
    let words = if was_running { format!("killed call {call}") } else { format!("call {call} had no process left") };
    let json = json!({ "sandbox": sandbox.name(), "call": call, "was_running": was_running });
    output::report(&kill.format, json, format_args!("sandtree: {words}"))
}
