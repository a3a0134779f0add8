//! `execute`, and `background_call` for what it has started in the background.

use std::borrow::{BorrowMut, Cow};
use std::time::{Duration, Instant};

use sandtree_error::{Error, Result};
use sandtree_log::{Ending, What};
use sandtree_protocol::{Call, Leftovers, Program, Status, Variables};

use super::arguments::{Arguments, usage};
use super::caller::Caller;
use super::capture::Capture;
use super::effects::tell_denied;
use super::running::Running;
use super::schema::{HANDLE, Kind, Parameter, SANDBOX, optional, required};
use super::{Effect, Reply, Tool, narrowing};
use crate::{Connection, Sandbox};

pub(super) const USUAL_TIMEOUT: Duration = Duration::from_secs(600);
const USUAL_WAIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(10);

pub(super) const USUAL_OUTPUT: usize = 24_000;
pub(super) const MOST_OUTPUT: usize = 1 << 20;

pub(super) const COMMAND: Parameter = required("command", Kind::Script, "Shell source").or(&["cmd", "script"]);
pub(super) const CWD: Parameter =
    optional("cwd", Kind::Text, "The folder to run in, for this call").or(&["workdir", "working_directory", "dir"]);
pub(super) const MAX_OUTPUT: Parameter =
    optional("max_output", Kind::Count, "Bytes of output to give; the middle is left out. Default 24000");

pub(super) const EXECUTE: Tool = Tool {
    name: "execute",
    title: "Run a command",
    about: "Run a shell command in the sandbox. Gives its output and exit code, the files that it changed, and what it \
            was denied. cd and export last to the next call. There is no terminal. Start servers with background.",
    effect: Effect::Runs,
    parameters: &[
        COMMAND,
        optional("background", Kind::Flag, "Return at once, with a call number for background_call")
            .or(&["run_in_background", "is_background"]),
        optional("timeout", Kind::Time, "Seconds until it is killed. Default 600, and none in the background")
            .or(&["timeout_seconds"]),
        CWD,
        narrowing::ENV,
        optional("stdin", Kind::Text, "Its input. Default: none").or(&["input"]),
        MAX_OUTPUT,
        HANDLE,
        SANDBOX,
    ],
    run: execute,
};

pub(super) const BACKGROUND_CALL: Tool = Tool {
    name: "background_call",
    title: "Read, wait for or kill a background command",
    about: "Give the output so far of a command that execute started in the background, and its exit code if it has \
            ended. Can first wait for it, or kill it with all its processes.",
    effect: Effect::Changes,
    parameters: &[
        required("call", Kind::Count, "The number that execute gave").or(&["id", "call_id"]),
        optional("action", Kind::Choice(&[&["read", "status"], &["wait"], &["kill", "stop"]]), "Default read"),
        optional("timeout", Kind::Time, "Seconds to wait at most. Default 30").or(&["timeout_seconds"]),
        MAX_OUTPUT,
        HANDLE,
        SANDBOX,
    ],
    run: background_call,
};

pub(super) fn admit_variables(sandbox: &Sandbox, variables: &Variables) -> Result<()> {
    variables.keys().try_for_each(|name| sandbox.record.policy.admit_variable(name))
}

fn execute(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let sandbox = caller.target(arguments)?;
    let variables = narrowing::variables(&[arguments])?;
    admit_variables(&sandbox, &variables)?;
    let call = Call {
        cwd: arguments.text("cwd").map(|cwd| sandbox.path_of(cwd).into()),
        variables,
        timeout: arguments.time("timeout"),
        ..caller.call(&sandbox, Program::Script(arguments.needed("command").into()), Leftovers::Keep)
    };
    let (mut reply, input) = (Reply::default(), arguments.text("stdin").unwrap_or_default().as_bytes());
    if arguments.is_on("background") {
        if !input.is_empty() {
            return Err(usage("a command in the background has no stdin", "write it to a file, and redirect that"));
        }
        let number = sandbox.call_in_background(&call)?;
        caller.standing.note_call(&sandbox, number);
        reply.say(format_args!("call {number} is running; background_call reads, waits for or kills it"));
        reply.set("call", number);
        reply.set("running", true);
        return Ok(reply);
    }
    let (call, from) = (Call { timeout: call.timeout.or(Some(USUAL_TIMEOUT)), ..call }, sandbox.end_of_log());
    let room = arguments.limit("max_output", USUAL_OUTPUT, MOST_OUTPUT);
    let mut running = Running::new(sandbox.call(&call)?, Cow::Borrowed(input), room);
    let _ = running.finish(caller.client);
    tell(&running, &mut reply);
    if let Some(number) = running.number {
        caller.standing.note_call(&sandbox, number);
        let effects = sandbox.effects(from, number);
        // A model soon forgets an earlier cd, after which the file tools' paths are no longer the shell's.
        let cwd = effects.ended.as_ref().map(|ended| sandbox.show(&ended.started.cwd));
        if let Some(cwd) = cwd.filter(|cwd| cwd != "." && call.cwd.is_none()) {
            reply.say(format_args!("[it started in {cwd}]"));
            reply.set("cwd", cwd);
        }
        effects.tell(&mut reply);
    }
    Ok(reply)
}

/// Its output, how it ended, and what it was denied.
pub(super) fn tell(running: &Running<impl BorrowMut<Connection>>, reply: &mut Reply) {
    running.output.tell(reply);
    running.number.inspect(|number| reply.set("call", number));
    tell_ending(running.ending.clone().unwrap_or_else(|| Err(Connection::lost())), reply);
    // Programs try a sandbox of their own, and do without.
    let has_failed = !matches!(running.ending, Some(Ok(Status::Exited(0))));
    let denied = running.denied.iter().filter(|hit| has_failed || hit.code != "nested_denied");
    tell_denied(&Vec::from_iter(denied.cloned()), reply);
}

/// The exit code is as a shell's.
fn tell_ending(ending: Result<Status>, reply: &mut Reply) {
    let code = match ending {
        Ok(Status::Exited(code)) => code,
        Ok(Status::Signalled(signal)) => {
            reply.say(format_args!("[killed by signal {signal}]"));
            reply.set("signal", signal);
            signal.saturating_add(128)
        }
        Ok(Status::TimedOut) => {
            let hint = "give a longer timeout, or run it in the background";
            reply.fail(Error::new("timed_out", "the command timed out, and was killed", hint));
            124
        }
        Err(error) => return reply.fail(error),
    };
    reply.say(format_args!("[exit code {code}]"));
    reply.set("exit_code", code);
}

fn background_call(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let (claim, sandbox) = caller.claimed(arguments)?;
    let number = arguments.count("call").unwrap_or_default();
    // The operator's own calls are not the tools' to read.
    let is_it = |what| matches!(what, What::Start(started) if started.call == number && started.tool.is_some());
    if !sandbox.log().reader(0).map_while(Result::ok).any(|event| is_it(event.what)) {
        return Err(sandbox.no_such_call(number));
    }
    let (mut watched, began) = (sandbox.watch(number)?, Instant::now());
    let patience = arguments.time("timeout").unwrap_or(USUAL_WAIT);
    match arguments.text("action") {
        Some("kill") => drop(watched.kill()?),
        Some("wait") => {
            while watched.ended()?.is_none() && began.elapsed() < patience {
                caller.pause(POLL)?;
            }
        }
        _ => {}
    }
    let ending = watched.ended()?.map(|ended| ended.ending.clone());
    let mut output = Capture::new(arguments.limit("max_output", USUAL_OUTPUT, MOST_OUTPUT));
    let has_skipped = watched.read(false, &mut |stream, bytes| {
        output.add(stream, bytes);
        Ok(true)
    });
    // What a call in the foreground has left can be killed too.
    let has_skipped =
        has_skipped.or_else(|error| if error.code == "output_not_stored" { Ok(false) } else { Err(error) })?;
    drop(claim);
    let mut reply = Reply::default();
    output.tell(&mut reply);
    has_skipped.then(|| reply.note("earlier output is no longer stored, and is not counted"));
    reply.set("call", number);
    reply.set("running", ending.is_none());
    match ending {
        None => reply.say("[still running]"),
        Some(Ending::Exited { status }) => tell_ending(Ok(Status::Exited(status)), &mut reply),
        Some(Ending::Signalled { signal }) => tell_ending(Ok(Status::Signalled(signal)), &mut reply),
        Some(Ending::TimedOut) => tell_ending(Ok(Status::TimedOut), &mut reply),
        Some(Ending::Failed { code, message }) => reply.fail(Error { code, message, hint: "start it again".into() }),
    }
    let mut effects = sandbox.effects(0, number);
    if sandbox.log().head().is_none_or(|head| !head.open.contains(&number)) {
        effects.ended.iter_mut().for_each(|ended| ended.left_running.clear());
    }
    effects.tell(&mut reply);
    effects.ended.iter().flat_map(|ended| &ended.limits).for_each(|code| reply.note(format_args!("it hit {code}")));
    Ok(reply)
}
