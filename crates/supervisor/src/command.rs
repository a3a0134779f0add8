//! Finds a call's program as a shell would, and says why it could not be started.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::io::Errno;
use sandtree_error::Error;
use sandtree_files::{ByteString, HostPath};
use sandtree_protocol::{Call, CallId};
use sandtree_sys::shepherd::Command;

use crate::script;

const FALLBACK_SHELL: &str = "/bin/sh";

pub fn of_argv(call: &Call, arguments: &[ByteString]) -> io::Result<Command> {
    // An empty path fails as a missing program does, and only after the folder has been checked.
    build(call, &arguments.first().and_then(|name| find(call, name)).unwrap_or_default(), arguments)
}

pub fn of_script(call: &Call, source: &ByteString, id: CallId) -> io::Result<Command> {
    let shell = script_shell(call);
    build(call, &shell, &script::arguments(&shell, source, id))
}

pub fn of_shell(call: &Call) -> io::Result<Command> {
    let preferred = call.variables.get(&"SHELL".into()).filter(|shell| is_program(shell.as_path()));
    of_argv(call, &[preferred.cloned().unwrap_or_else(|| script_shell(call).as_path().into())])
}

fn cwd(call: &Call) -> &Path {
    call.cwd.as_deref().unwrap_or(Path::new("/"))
}

/// Models write for bash, so it is taken where there is one, even after a script has emptied `PATH`.
fn script_shell(call: &Call) -> PathBuf {
    let candidates = [Some("/bin/bash".into()), find(call, &"bash".into())];
    candidates.into_iter().flatten().find(|shell: &PathBuf| is_program(shell)).unwrap_or_else(|| FALLBACK_SHELL.into())
}

/// Says which shell the scripts of `call` get among this process's files, unless that is bash.
pub fn shell_note(call: &Call) -> Option<String> {
    (script_shell(call) == Path::new(FALLBACK_SHELL))
        .then(|| format!("this machine has no bash, so scripts run with {FALLBACK_SHELL}"))
}

fn is_program(path: &Path) -> bool {
    rustix::fs::access(path, Access::EXEC_OK).is_ok() && path.is_file()
}

/// The first executable of that name on `PATH`, else the first file, whose start then fails with its reason.
fn find(call: &Call, name: &ByteString) -> Option<PathBuf> {
    if name.contains(&b'/') {
        return Some(name.as_path().into());
    }
    let path = call.variables.get(&"PATH".into()).filter(|_| !name.is_empty())?;
    let candidates =
        || std::env::split_paths(path.as_os_str()).map(|folder| cwd(call).join(folder).join(name.as_path()));
    candidates().find(|candidate| is_program(candidate)).or_else(|| candidates().find(|candidate| candidate.is_file()))
}

fn build(call: &Call, path: &Path, arguments: &[ByteString]) -> io::Result<Command> {
    let arguments = arguments.iter().map(|argument| CString::new(&**argument)).collect::<Result<Vec<_>, _>>()?;
    let cwd = cwd(call).as_os_str().as_bytes();
    let variables = call.variables.iter().filter(|(name, _)| name.0 != b"PWD");
    let assignments = variables.map(|(name, value)| [name, &b"="[..], value].concat()).chain([[b"PWD=", cwd].concat()]);
    let environment = assignments.map(CString::new).collect::<Result<Vec<_>, _>>()?;
    let (path, cwd) = (CString::new(path.as_os_str().as_bytes())?, CString::new(cwd)?);
    Ok(Command {
        path,
        arguments,
        environment,
        cwd,
        umask: call.umask,
        has_terminal: call.terminal.is_some(),
        user: None,
    })
}

pub fn cannot_enter(cwd: &HostPath, cause: &io::Error) -> Error {
    let message = format!("cannot enter {cwd} in the sandbox, so the command was not run: {cause}");
    Error::new("cwd_missing", message, "name a folder that exists in the sandbox with --cwd")
}

pub fn cannot_execute(name: &ByteString, cause: &io::Error) -> Error {
    match Errno::from_io_error(cause) {
        Some(Errno::NOENT) => Error::new(
            "command_not_found",
            format!("{name}: no such program in the sandbox"),
            if name.contains(&b' ') {
                "give the program and each argument as separate words, or use a shell: sh -c '...'"
            } else {
                "a sandbox sees system folders, the project, known toolchains and the folders on PATH; check its #! line too"
            },
        ),
        Some(Errno::TOOBIG) => {
            Error::new("cannot_execute", format!("cannot run {name}: {cause}"), "put so long a text in a file")
        }
        _ => Error::new("cannot_execute", format!("cannot run {name}: {cause}"), "check that it is an executable file"),
    }
}
