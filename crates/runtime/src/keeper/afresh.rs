//! Starts a keeper from a new run of this program.
//!
//! A keeper's memory goes on to its supervisor, inside the sandbox. A process that serves tools has seen handles, and
//! the files of other sandboxes, and one that has read an agent's files has seen its login. So neither forks one.

use std::io::stdin;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use sandtree_backends::site::Member;
use sandtree_error::{Context, Result};
use sandtree_files::{HostPath, Lock};
use sandtree_protocol::{Channel, Event};
use serde::{Deserialize, Serialize};

use super::{Lifetime, Purpose, THIS_PROGRAM, start_by_forking};
use crate::{Connection, Name, Project, Record, Sandbox};

const ARGUMENT: &str = "--start-keeper";

/// It goes as JSON, with the sandbox's lock and the first client's socket.
#[derive(Serialize, Deserialize)]
struct Order {
    name: Name,
    folder: HostPath,
    record: Record,
    is_new: bool,
    here: HostPath,
    member: Option<Member>,
    terms: (Lifetime, Purpose),
}

pub(super) fn start(sandbox: &Sandbox, lock: Lock, terms: (Lifetime, Purpose), first: OwnedFd) -> Result<()> {
    let Sandbox { project, name, folder, record, is_new, .. } = sandbox.clone();
    let start = || {
        let (folder, here) = (folder.into(), project.here.as_path().into());
        let member = project.member.borrow().clone();
        let order = serde_json::to_string(&Order { name, folder, record, is_new, here, member, terms })?;
        let (ours, theirs) = UnixStream::pair()?;
        let mut starter = Command::new(THIS_PROGRAM)
            .arg0("sandtree")
            .arg(ARGUMENT)
            .envs(project.user.environment())
            .current_dir(project.anchor())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        Channel::new(ours).hand_over(&order, &[lock.as_fd(), first.as_fd()]);
        starter.wait().map(drop)
    };
    // Where the starter fails, the first client hears why.
    start().doing(|| "start the sandbox's keeper")
}

/// Starts a keeper, where this process was run for that. Gives the exit status. Every `main` calls this first.
pub fn keep_if_asked() -> Option<u8> {
    std::env::args_os().nth(1).filter(|first| first == ARGUMENT)?;
    let (order, descriptors) = Channel::new(stdin().as_fd().try_clone_to_owned().ok()?).take_over::<String>().ok()?;
    let [lock, first] = <[OwnedFd; 2]>::try_from(descriptors).ok()?;
    let mut client = Channel::new(first.try_clone().ok()?);
    let start = || {
        let Order { name, folder, record, is_new, here, member, terms } =
            serde_json::from_str(&order.unwrap_or_default()).map_err(|_| Connection::lost())?;
        // It would be "exe".
        rustix::thread::set_name(c"sandtree").doing(|| "name the keeper")?;
        let project = &Project { here: here.to_path_buf(), ..Project::find(Path::new("."))? };
        project.member.replace(member);
        let project = project.as_seen_by(&record.view)?;
        let sandbox = Sandbox { project, name, folder: folder.to_path_buf(), record, is_new, notes: Vec::new() };
        start_by_forking(&sandbox, lock.into(), terms, first)
    };
    let Err(error) = start() else { return Some(0) };
    client.send(&Event::Failed(error));
    client.flush();
    Some(1)
}
