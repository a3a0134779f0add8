//! Finds and starts a call's program, as a shell would.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::io::Errno;
use rustix::process::Pid;
use sandtree_error::{Error, Result};
use sandtree_files::ByteString;
use sandtree_protocol::{Call, CallId};

use crate::script;

const FALLBACK_SHELL: &str = "/bin/sh";

pub fn start_argv(call: &Call, arguments: &[ByteString]) -> Result<Pid> {
    let name = arguments.first().cloned().unwrap_or_default();
    let path = find(call, &name).ok_or_else(|| failure(&name, &Errno::NOENT.into()))?;
    let started = spawn(call, &path, arguments).or_else(|error| match Errno::from_io_error(&error) {
        // A script with no `#!` line.
        Some(Errno::NOEXEC) => {
            spawn(call, Path::new(FALLBACK_SHELL), &[&["sh".into(), path.as_path().into()], &arguments[1..]].concat())
        }
        _ => Err(error),
    });
    started.map_err(|error| failure(&name, &error))
}

pub fn start_script(call: &Call, source: &ByteString, id: CallId) -> Result<Pid> {
    let shell = script_shell(call);
    spawn(call, &shell, &script::arguments(&shell, source, id))
        .map_err(|error| failure(&shell.as_path().into(), &error))
}

pub fn start_shell(call: &Call) -> Result<Pid> {
    let preferred = call.variables.get(&"SHELL".into()).filter(|shell| is_program(shell.as_path()));
    start_argv(call, &[preferred.cloned().unwrap_or_else(|| script_shell(call).as_path().into())])
}

/// Models write for bash, so it is taken where there is one, even after a script has emptied `PATH`.
fn script_shell(call: &Call) -> PathBuf {
    let candidates = [Some("/bin/bash".into()), find(call, &"bash".into())];
    candidates.into_iter().flatten().find(|shell: &PathBuf| is_program(shell)).unwrap_or_else(|| FALLBACK_SHELL.into())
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
    let candidates = || std::env::split_paths(path.as_os_str()).map(|folder| folder.join(name.as_path()));
    candidates().find(|candidate| is_program(candidate)).or_else(|| candidates().find(|candidate| candidate.is_file()))
}

fn spawn(call: &Call, path: &Path, arguments: &[ByteString]) -> io::Result<Pid> {
    let arguments = arguments.iter().map(|argument| CString::new(&**argument)).collect::<Result<Vec<_>, _>>()?;
    let cwd = call.cwd.as_ref().map(|cwd| [b"PWD=", cwd.as_os_str().as_bytes()].concat());
    let variables = call.variables.iter().filter(|(name, _)| name.0 != b"PWD");
    let assignments = variables.map(|(name, value)| [name, &b"="[..], value].concat()).chain(cwd);
    let environment = assignments.map(CString::new).collect::<Result<Vec<_>, _>>()?;
    let terminal = call.terminal.map(|_| libc::STDOUT_FILENO);
    sandtree_sys::program::spawn(&CString::new(path.as_os_str().as_bytes())?, &arguments, &environment, terminal)
}

fn failure(name: &ByteString, cause: &io::Error) -> Error {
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
        _ => Error::new("cannot_execute", format!("cannot run {name}: {cause}"), "check that it is an executable file"),
    }
}
