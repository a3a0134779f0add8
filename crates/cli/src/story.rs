//! The log's events in words: a line for what happened, and below it what changed.

mod shared;

use sandtree_files::{ByteString, escape};
use sandtree_log::{CallKind, Change, Command, Ended, Ending, Event, FileChange, Started, State, Verdict, What};
use sandtree_runtime::counted;

/// How many files, or processes, are listed for one event.
const SHOWN: usize = 12;

/// How many characters of a command are shown.
const COMMAND_LENGTH: usize = 160;

/// `day` is that of the event before.
pub fn tell(event: &Event, day: &mut String) -> String {
    let (date, time) = event.time.split_once('T').unwrap_or_default();
    let heading = if day == date { String::new() } else { format!("{date}, UTC\n") };
    *day = date.into();
    let mut details = files(&event.files);
    if let What::Call(ended) = &event.what {
        details.extend(aftermath(ended));
    }
    if let What::Shared(writes) = &event.what {
        details.extend(shared::details(writes));
    }
    details.extend(event.gap.iter().map(|why| format!("its changes are not known: {why}")));
    let details: String = details.iter().map(|line| format!("{:12}{line}\n", "")).collect();
    format!("{heading}{time:.8}  {}\n{details}", headline(&event.what))
}

fn numbers(calls: &[u64]) -> String {
    calls.iter().map(u64::to_string).collect::<Vec<_>>().join(" or ")
}

fn headline(what: &What) -> String {
    let from = |at: &Option<u64>| at.map(|call| format!(", at call {call}")).unwrap_or_default();
    match what {
        What::Start(started) => format!("{}  (started)", call(started)),
        What::Call(ended) => format!("{}  ({})", call(&ended.started), outcome(ended)),
        What::Changes { calls } if calls.is_empty() => "changed outside any call:".into(),
        What::Changes { calls } => format!("meanwhile, by call {}:", numbers(calls)),
        What::Merge { child, by, .. } => format!("merge of \"{child}\"{}", asked(by)),
        What::Merged { into: Some(parent), by } => format!("merged into \"{parent}\"{}", asked(by)),
        What::Merged { into: None, by } => format!("merged into the project{}", asked(by)),
        What::Refused { tool, by, code, message, .. } => {
            format!("refused {tool} by {by}: [{code}] {}", escape::text(message.as_bytes()).replace('\n', " "))
        }
        What::Request(asked) => format!("a request to {}", escape::name(asked.model.as_bytes())),
        What::Handle { by } => format!("its handle was given to {by}"),
        What::Undo { call: Some(call), .. } => format!("undo of call {call}"),
        What::Undo { child: Some(child), .. } => format!("undo of the merge of \"{child}\""),
        What::Undo { .. } => "undo of changes outside any call".into(),
        What::Fork { children, at } => format!("forked{}: {}", from(at), children.join(", ")),
        What::Forked { parent, at } => format!("forked from \"{parent}\"{}", from(at)),
        What::Network(crossing) => {
            let verdict = match crossing.verdict {
                Verdict::Allowed => "network",
                Verdict::Audited => "network, audit",
                Verdict::Denied => "network, denied",
                Verdict::Failed => "network, failed",
            };
            format!("{verdict}: {crossing}")
        }
        What::Shared(writes) => shared::headline(writes),
        What::Artifact(artifact) => {
            let (version, size) = (artifact.version, crate::output::size(artifact.size));
            format!("stored {}  (version {version}, {}, {size})", artifact.reference, artifact.mime)
        }
        What::ArtifactRefused(refusal) => format!("refused as an artifact: {}: {}", refusal.path, refusal.reason),
        What::Discard => "dropped".into(),
        What::Lost { message, .. } => message.clone(),
    }
}

/// The reader is the operator, who goes without saying.
fn asked(by: &Option<String>) -> String {
    by.as_ref().filter(|by| *by != "operator").map(|by| format!(" by {by}")).unwrap_or_default()
}

fn call(Started { call, kind, command, by, .. }: &Started) -> String {
    format!("call {call}{}: {}{}", asked(by), words(command), if *kind == CallKind::Background { " &" } else { "" })
}

/// On one line, so that a command cannot pass for further events.
fn words(Command { command, script, cut }: &Command) -> String {
    let word = |word: &ByteString| {
        let is_plain =
            !word.is_empty() && word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_./=:,+@%".contains(byte));
        let text = escape::text(word.trim_ascii_end()).replace('\n', "\\n").replace('\t', " ");
        if *script || is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
    };
    let line = command.iter().map(word).collect::<Vec<_>>().join(" ");
    let is_long = *cut || line.chars().count() > COMMAND_LENGTH;
    format!("{line:.COMMAND_LENGTH$}{}", if is_long { "..." } else { "" })
}

fn outcome(ended: &Ended) -> String {
    let result = match &ended.ending {
        Ending::Exited { status } => format!("exit {status}"),
        Ending::Signalled { signal } => format!("signal {signal}"),
        Ending::TimedOut => "timed out".into(),
        Ending::Failed { .. } => "failed".into(),
    };
    let time = ended.milliseconds.map(|time| match time {
        ..1000 => format!("{time} ms"),
        1000..120_000 => format!("{:.1} s", time as f64 / 1000.0),
        _ => format!("{} min", time / 60_000),
    });
    let memory = ended.peak_memory.map(|bytes| format!("{} MiB", bytes.div_ceil(1 << 20)));
    [Some(result), time, memory].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn aftermath(ended: &Ended) -> Vec<String> {
    let one_line = |text: &str| escape::name(text.as_bytes()).into_owned();
    let failure = if let Ending::Failed { message, .. } = &ended.ending { Some(one_line(message)) } else { None };
    let limits = ended.limits.iter().map(|code| format!("hit a limit: {code}"));
    let left =
        ended.left_running.iter().map(|process| format!("left running: {} (pid {})", process.command, process.pid));
    let screenshot = ended.screenshot.map(|hash| format!("screenshot {}", hash.short()));
    failure.into_iter().chain(screenshot).chain(limits).chain(some(left.collect())).collect()
}

fn some(mut lines: Vec<String>) -> Vec<String> {
    let more = lines.split_off(lines.len().min(SHOWN)).len();
    lines.extend((more > 0).then(|| format!("... and {more} more; --json lists all")));
    lines
}

fn letter(change: Change) -> char {
    match change {
        Change::Created => 'A',
        Change::Changed => 'M',
        Change::Deleted => 'D',
    }
}

fn files(files: &[FileChange]) -> Vec<String> {
    let is_folder = |file: &FileChange| file.before.iter().chain(&file.after).all(State::is_folder);
    let holders: std::collections::BTreeSet<_> = files.iter().map(|file| file.path.parent()).collect();
    // What is in a folder says that it came or went.
    let is_told =
        |file: &&FileChange| !(is_folder(file) && file.change != Change::Changed && holders.contains(&file.path));
    let (in_git, others): (Vec<_>, Vec<_>) = files.iter().filter(is_told).partition(|file| file.is_in_git_folder());
    let (ignored, plain): (Vec<_>, Vec<_>) = others.into_iter().partition(|file| file.ignored);
    let line =
        |file: &FileChange| format!("{} {}{}", letter(file.change), file.path, if is_folder(file) { "/" } else { "" });
    let mut lines = some(plain.into_iter().map(line).collect());
    lines.extend(ignored.first().map(|first| match ignored.len() {
        1 => format!("{} (ignored)", line(first)),
        count => format!("{}, such as {}", counted(count, "ignored file"), first.path),
    }));
    let is_routine = |name: &[u8]| [&b"objects"[..], b"logs", b"COMMIT_EDITMSG", b"ORIG_HEAD"].contains(&name);
    let telling = in_git.iter().filter(|file| !file.path.components().any(is_routine));
    let mut telling: Vec<String> =
        telling.map(|file| file.path.to_string().trim_start_matches(".git/").into()).collect();
    let rest = in_git.len() - telling.len().min(SHOWN / 2);
    telling.truncate(SHOWN / 2);
    telling.extend((rest > 0).then(|| counted(rest, if telling.is_empty() { "file" } else { "other file" })));
    lines.extend((!telling.is_empty()).then(|| format!("git: {}", telling.join(", "))));
    let ambiguous = files.iter().find(|file| file.ambiguous);
    lines.extend(ambiguous.map(|file| format!("ambiguous: call {} made these changes", numbers(&file.candidates))));
    lines
}
