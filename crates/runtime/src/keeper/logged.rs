//! Puts a call into the log's words. What the supervisor reports is cut to size.

use std::time::Duration;

use sandtree_error::{Error, Result};
use sandtree_files::ByteString;
use sandtree_log::{CallKind, Command, Ended, Ending, Leftover, Started};
use sandtree_protocol::{Call, Event, Leftovers, MAX_LEFTOVERS, Program, Status, Usage};

/// How many bytes of a command, or of an error, are logged.
const MAX_TEXT: usize = 64 << 10;

pub fn started(number: u64, call: &Call) -> Started {
    let copy = |direction: &str, path: &ByteString| vec!["cp".into(), direction.into(), path.clone()];
    let (kind, words) = match &call.program {
        Program::Argv(words) => (None, words.clone()),
        Program::Script(script) => (None, vec![script.clone()]),
        Program::Shell => (Some(CallKind::Shell), vec!["shell".into()]),
        Program::Probe(_) => (None, vec!["policy".into(), "verify".into()]),
        Program::Collect(wanted) => (Some(CallKind::Copy), vec!["collect".into(), ByteString::from(&*wanted.path)]),
        Program::Pack(source) => (Some(CallKind::Copy), copy("from", source)),
        Program::Unpack { destination, .. } => (Some(CallKind::Copy), copy("to", destination)),
        Program::File(task) => (Some(CallKind::File), task.words()),
        Program::Chore(chore) => (Some(CallKind::File), chore.words()),
        Program::Display(order) => (Some(CallKind::Display), order.words.iter().map(|it| it.as_str().into()).collect()),
    };
    let kind = kind.unwrap_or(match call.leftovers {
        _ if call.is_background => CallKind::Background,
        Leftovers::Keep => CallKind::Exec,
        Leftovers::End => CallKind::Run,
    });
    let (mut command, mut room) =
        (Command { script: matches!(call.program, Program::Script(_)), ..Command::default() }, MAX_TEXT);
    for word in words {
        command.cut = word.len() >= room;
        command.command.push(word[..word.len().min(room)].into());
        if command.cut {
            break;
        }
        room -= word.len() + 1;
    }
    let (tool, by) = call.tool.as_ref().map(|tool| (tool.name.clone(), tool.by.clone())).unzip();
    Started { call: number, kind, command, cwd: call.cwd.clone().unwrap_or_default(), tool, by }
}

/// `events` are the call's last.
pub fn ended(started: Started, events: &[Event], time: Duration, usage: Usage) -> Ended {
    let short = |text: &str| text.chars().take(MAX_TEXT / 4).collect::<String>();
    let ending = match events.last() {
        Some(&Event::Ended(Status::Exited(status))) => Ending::Exited { status },
        Some(&Event::Ended(Status::Signalled(signal))) => Ending::Signalled { signal },
        Some(Event::Failed(error)) => Ending::Failed { code: short(&error.code), message: short(&error.message) },
        _ => Ending::TimedOut,
    };
    let leftover = |(pid, command): (i32, ByteString)| Leftover {
        pid,
        command: command[..command.len().min(MAX_LEFTOVERS.1)].into(),
    };
    let limit = |event: &Event| if let Event::Limited(hit) = event { Some(hit.code.clone()) } else { None };
    Ended {
        milliseconds: time.as_millis().try_into().ok(),
        peak_memory: usage.peak_memory,
        left_running: usage.left.into_iter().take(MAX_LEFTOVERS.0).map(leftover).collect(),
        limits: events.iter().filter_map(limit).collect(),
        screenshot: events.iter().find_map(|event| if let Event::Pictured(hash) = event { Some(*hash) } else { None }),
        ..Ended::bare(started, ending)
    }
}

/// The command has run, so its client still gets its status.
pub fn with_warning(mut events: Vec<Event>, logged: Result<Option<Error>>) -> Vec<Event> {
    if let Some(cause) = logged.unwrap_or_else(Some) {
        let message = format!("the log lacks what this call changed: {}", cause.message);
        events.insert(0, Event::Limited(Error::new("log_failed", message, "a later event has those changes")));
    }
    events
}
