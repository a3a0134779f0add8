//! `run`, `exec` and `shell`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use rustix::fs::Mode;
use sandtree_error::{Error, Result};
use sandtree_files::{ByteString, Progress};
use sandtree_policy::environment::TERMINAL;
use sandtree_protocol::{Call, Denial, Leftovers, Program, Status};
use sandtree_runtime::{Aftermath, Connection, Project, RunOptions, Sandbox};

use crate::arguments::{CallOptions, Exec, Run, Shell};
use crate::output::{self, say};
use crate::relay::{Wiring, attend};
use crate::{artifacts, network, summary, terminal};

/// How much of a command `ls` shows.
const LABEL_LENGTH: usize = 60;

/// How many of the project's entries are searched for secret files while the sandbox starts. The rest are at its end,
/// unless that comes sooner than the search would.
pub const FIRST_LOOK: usize = 500;
const FULL_LOOK_AFTER: Duration = Duration::from_millis(100);

pub fn from_here(project: &Project, call: Call) -> Call {
    if !project.has_folder() {
        return call;
    }
    Call { cwd: Some(call.cwd.map_or_else(|| project.here().into(), |cwd| project.here().join(cwd).into())), ..call }
}

pub fn run(project: &Project, run: Run, progress: &dyn Progress) -> Result<u8> {
    let label = run.command.join(" ".as_ref()).to_string_lossy().chars().take(LABEL_LENGTH).collect();
    let call =
        from_here(project, with_options(call(argv(run.command), Leftovers::End), &run.options, &run.policy.env)?);
    let options =
        RunOptions { name: run.name, remove: run.rm, wishes: run.policy.wishes(), label, tags: run.tagging.tags() };
    let mut running = project.run(&options, &call, progress)?;
    crate::agents::grants(running.sandbox.record(), &call.program);
    summary::notes(running.sandbox.notes());
    network::notes(&running.sandbox.record().policy);
    let (mut exposure, began) = (running.sandbox.exposure(), Instant::now());
    network::exposed(&exposure.search(FIRST_LOOK));
    let status = see_through(Some(&running.sandbox), &mut running.connection, &call, progress);
    if began.elapsed() > FULL_LOOK_AFTER {
        network::exposed(&exposure.search(usize::MAX));
    }
    let (name, wrote_through) = (running.sandbox.name().clone(), summary::written_through(&running.sandbox));
    let has_shared = running.sandbox.holds_shared_files();
    let has_artifacts = run.rm && running.sandbox.holds_artifacts();
    match running.finish(progress) {
        Ok((aftermath, connection)) => {
            if has_shared {
                summary::shared(&name, &aftermath);
            }
            if has_artifacts && matches!(aftermath, Aftermath::Removed) {
                say("note: the artifacts were dropped with the sandbox");
            }
            if status.is_ok() || !matches!(aftermath, Aftermath::Unchanged) {
                summary::after_run(&name, &aftermath, wrote_through, project.has_folder());
            }
            std::mem::forget(connection);
        }
        // The command's status is what the caller waits for, and the sandbox is still there.
        Err(error) => say(format_args!("sandtree: cannot sum up \"{name}\"\n{error}")),
    }
    status
}

pub fn exec(project: &Project, exec: Exec, progress: &dyn Progress) -> Result<u8> {
    let call = of_exec(&exec)?;
    let sandbox = project.pick(exec.name.as_ref(), progress)?;
    sandbox.admit_variables(exec.env.iter())?;
    if exec.background {
        return detach(&sandbox, &call);
    }
    exec.collect.iter().try_for_each(|path| sandbox.collectable(path).map(drop))?;
    let status = see_through(Some(&sandbox), &mut sandbox.call(&call)?, &call, progress);
    artifacts::status_with(status, artifacts::collect(&sandbox, &exec.collect))
}

pub fn of_exec(exec: &Exec) -> Result<Call> {
    let program =
        exec.script.clone().map_or_else(|| argv(exec.command.clone()), |script| Program::Script(script.into()));
    with_options(Call { user: exec.user.clone(), ..call(program, Leftovers::Keep) }, &exec.options, &exec.env)
}

pub fn detach(sandbox: &Sandbox, call: &Call) -> Result<u8> {
    let (name, number) = (sandbox.name(), sandbox.call_in_background(call)?);
    output::print(&format!("{number}\n"))?;
    say(format_args!("next: sandtree read {name} {number}, or wait, or kill"));
    Ok(0)
}

pub fn shell(project: &Project, shell: Shell, progress: &dyn Progress) -> Result<u8> {
    let (sandbox, call) = (project.pick(shell.name.as_ref(), progress)?, call(Program::Shell, Leftovers::Keep));
    attend(&mut sandbox.call(&call)?, Wiring::Through(call.terminal)).map(Status::exit_code)
}

pub fn argv(words: Vec<OsString>) -> Program {
    Program::Argv(words.into_iter().map(Into::into).collect())
}

pub fn umask() -> u32 {
    let umask = rustix::process::umask(Mode::empty());
    rustix::process::umask(umask);
    umask.as_raw_mode()
}

/// A call with this process's terminal and umask.
pub fn call(program: Program, leftovers: Leftovers) -> Call {
    let variables = TERMINAL.iter().filter_map(|&name| Some((name.into(), std::env::var_os(name)?.into()))).collect();
    Call { variables, terminal: terminal::wanted(), umask: umask(), ..Call::new(program, leftovers) }
}

pub fn with_options(mut call: Call, options: &CallOptions, variables: &[OsString]) -> Result<Call> {
    for given in variables {
        let (name, value) = variable(given)?;
        call.variables.insert(name, value);
    }
    Ok(Call { timeout: options.timeout, cwd: options.cwd.clone().map(Into::into), ..call })
}

/// The name and the value for `--env NAME[=VALUE]`. Where it has none, the value is this process's.
pub fn variable(given: &OsStr) -> Result<(ByteString, ByteString)> {
    let (name, value) = match given.as_bytes().iter().position(|&byte| byte == b'=') {
        Some(at) => (ByteString::from(&given.as_bytes()[..at]), Some(given.as_bytes()[at + 1..].into())),
        None => (given.as_bytes().into(), std::env::var_os(given).map(Into::into)),
    };
    let value = value.filter(|_| !name.is_empty()).ok_or_else(|| {
        Error::new(
            "usage",
            format!("--env {} sets no variable", given.display()),
            "write NAME=VALUE, or the NAME of a variable that is set",
        )
    })?;
    Ok((name, value))
}

/// `sandbox` is `None` from inside, where its state is out of reach.
pub fn see_through(
    sandbox: Option<&Sandbox>,
    connection: &mut Connection,
    call: &Call,
    progress: &dyn Progress,
) -> Result<u8> {
    let status = attend(connection, Wiring::Through(call.terminal))?;
    match (status, call.timeout) {
        (Status::TimedOut, Some(timeout)) => {
            say(format_args!("sandtree: timed out after {}", humantime::format_duration(timeout)))
        }
        (Status::Exited(1..) | Status::Signalled(_), _) if connection.denial == Some(Denial::UserNamespace) => say(
            "note: a program tried to make a sandbox of its own, and was denied; a sandbox created with --nested allows that",
        ),
        // The kernel's own word for this is "Value too large for defined data type".
        (Status::Exited(1..), _) => sandbox.iter().for_each(|sandbox| summary::foreign_path(sandbox, progress)),
        _ => {}
    }
    Ok(status.exit_code())
}
