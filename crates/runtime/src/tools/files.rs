//! `read_file`, `write_file` and `edit_file`. The supervisor does the work, with a command's rights.

use std::borrow::Cow;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandtree_error::{Error, Result};
use sandtree_files::RelPath;
use sandtree_protocol::files::{Action, Answer, Page, Place, Task, Wanted, no_answer, read_answer};
use sandtree_protocol::{Call, Leftovers, Program, Status};

use super::arguments::{Arguments, usage};
use super::caller::Caller;
use super::effects::tell_denied;
use super::execute::USUAL_TIMEOUT;
use super::reply::PAGE;
use super::running::Running;
use super::schema::{HANDLE, Kind, Parameter, SANDBOX, optional, required};
use super::{Block, Client, Effect, Reply, Tool};
use crate::links::tidy;
use crate::{Sandbox, counted, is_site_lost};

const USUAL_LINES: usize = 2000;
const MOST_BYTES: usize = 4 << 20;

/// More than the largest page or image, or the longest list of matches.
const MAX_ANSWER: usize = 24 << 20;

const PATH: Parameter = required("path", Kind::Text, "From the project's root, or absolute").or(&[
    "file_path",
    "file",
    "filename",
    "filepath",
    "target_file",
    "absolute_path",
]);
const ENCODING: Parameter =
    optional("encoding", Kind::Choice(&[&["text", "utf_8", "utf8"], &["base64"]]), "base64 for exact bytes");

pub(super) const READ_FILE: Tool = Tool {
    name: "read_file",
    title: "Read a file",
    about: "Read a file in the sandbox, a page at a time. A PNG, JPEG or WebP is given as an image.",
    effect: Effect::Reads,
    parameters: &[
        PATH,
        optional("offset", Kind::Count, "The line to start at, from 1").or(&["start_line", "line"]),
        optional("limit", Kind::Count, "How many lines at most. Default 2000").or(&["lines", "max_lines"]),
        optional("end_line", Kind::Count, "The last line to give"),
        optional("line_numbers", Kind::Flag, "Put its number before each line"),
        optional("byte_offset", Kind::Count, "The byte to start at, from 0, in place of a line"),
        optional("max_bytes", Kind::Count, "How many bytes at most. Default 40000"),
        ENCODING,
        HANDLE,
        SANDBOX,
    ],
    run: read_file,
};

pub(super) const WRITE_FILE: Tool = Tool {
    name: "write_file",
    title: "Write a file",
    about: "Create or replace a file in the sandbox, with its folders.",
    effect: Effect::Changes,
    parameters: &[
        PATH,
        required("content", Kind::Exact, "All that the file is to hold").or(&["contents", "text", "file_text"]),
        optional("append", Kind::Flag, "Add to the end of the file"),
        ENCODING,
        HANDLE,
        SANDBOX,
    ],
    run: write_file,
};

pub(super) const EDIT_FILE: Tool = Tool {
    name: "edit_file",
    title: "Edit a file",
    about: "Replace exact text in a file in the sandbox. The file keeps its line ends.",
    effect: Effect::Changes,
    parameters: &[
        PATH,
        required("old_string", Kind::Text, "Text that the file has once; it cannot be empty")
            .or(&["old_str", "old_text"]),
        required("new_string", Kind::Exact, "What takes its place").or(&["new_str", "new_text"]),
        optional("replace_all", Kind::Flag, "Replace it wherever it is"),
        HANDLE,
        SANDBOX,
    ],
    run: edit_file,
};

/// Gives the answer, and the call's number.
pub(super) fn perform(
    caller: &Caller,
    sandbox: &Sandbox,
    task: (&Path, Action),
    input: Cow<[u8]>,
    reply: &mut Reply,
) -> Result<(Answer, u64)> {
    let program = Program::File(Task { path: task.0.into(), action: task.1 });
    let call = caller.call(sandbox, program, Leftovers::Keep);
    let (number, answer) = see_through(sandbox, call, input, caller.client, reply);
    caller.standing.note_call(sandbox, number);
    Ok((answer?, number))
}

/// A call that only reads is not told its number. Where the sandbox's site is lost meanwhile, it is made once more.
pub(super) fn see_through(
    sandbox: &Sandbox,
    call: Call,
    input: Cow<[u8]>,
    client: &dyn Client,
    reply: &mut Reply,
) -> (u64, Result<Answer>) {
    match see_through_once(sandbox, call.clone(), Cow::Borrowed(&input), client, reply) {
        (_, Err(lost)) if is_site_lost(&lost) && call.only_reads() => {
            reply.note(format_args!("{}; it was started again, without its processes", lost.message));
            see_through_once(sandbox, call, input, client, reply)
        }
        outcome => outcome,
    }
}

fn see_through_once(
    sandbox: &Sandbox,
    call: Call,
    input: Cow<[u8]>,
    client: &dyn Client,
    reply: &mut Reply,
) -> (u64, Result<Answer>) {
    // The shell's folder may be gone.
    let call = Call { cwd: Some(Path::new("/").into()), timeout: Some(USUAL_TIMEOUT), ..call };
    let mut running = match sandbox.call(&call) {
        Ok(connection) => Running::of_file_tool(connection, input, MAX_ANSWER),
        Err(error) => return (0, Err(error)),
    };
    let answer = running.finish(client).and_then(|status| match status {
        Status::TimedOut => Err(Error::new("timed_out", "the tool took ten minutes, and was ended", "ask for less")),
        _ => read_answer(running.output.start()),
    });
    // A limit explains why there is no answer.
    let limit = running.denied.first().filter(|_| answer.as_ref().is_err_and(|error| *error == no_answer()));
    let answer = limit.map_or(answer, |limit| Err(limit.clone()));
    (answer.is_ok() && !call.only_reads()).then(|| tell_denied(&running.denied, reply));
    (running.number.unwrap_or_default(), answer)
}

fn read_file(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let (sandbox, mut reply) = (caller.target(arguments)?, Reply::default());
    let from = match (arguments.count("offset").unwrap_or(1), arguments.count("byte_offset").unwrap_or(0)) {
        (line, 0) => Place::Line(line.max(1)),
        (0 | 1, byte) => Place::Byte(byte),
        _ => return Err(usage("offset and byte_offset are both given", "give one")),
    };
    let before = arguments.count("offset").unwrap_or(1).saturating_sub(1);
    let to_end = arguments.count("end_line").filter(|&line| line > 0).map(|line| line.saturating_sub(before).max(1));
    let wanted = Wanted {
        from,
        lines: (arguments.limit("limit", USUAL_LINES, usize::MAX) as u64).min(to_end.unwrap_or(u64::MAX)),
        bytes: arguments.limit("max_bytes", PAGE, MOST_BYTES).max(4) as u64,
        is_raw: arguments.text("encoding") == Some("base64"),
    };
    let path = sandbox.path_of(arguments.needed("path"));
    reply.set("path", sandbox.show(&path));
    match perform(caller, &sandbox, (&path, Action::Read(wanted)), Cow::Borrowed(&[]), &mut reply)?.0 {
        Answer::Page(page) => tell_page(&page, wanted.is_raw, arguments.is_on("line_numbers"), &mut reply),
        // A model's API refuses the whole conversation for one broken image.
        Answer::Image(image) => match sandtree_artifacts::identify("", &image) {
            (media_type, true) => reply.show(media_type, &image),
            _ => reply.note("it starts as an image does, but is damaged or too large; encoding base64 gives its bytes"),
        },
        _ => return Err(no_answer()),
    }
    Ok(reply)
}

/// The first block is the page and nothing else, so that it can go into an edit as it is.
fn tell_page(page: &Page, is_raw: bool, is_numbered: bool, reply: &mut Reply) {
    let Page { bytes, first_line, next, size, total_lines } = page;
    reply.set("size", size);
    if !is_raw && bytes.contains(&0) {
        reply.flag("binary", true);
        return reply.note(format_args!("it has {size} bytes that are not text; encoding base64 gives them"));
    }
    let text = if is_raw { BASE64_STANDARD.encode(&**bytes).into() } else { String::from_utf8_lossy(bytes) };
    let is_lossy = !is_raw && matches!(text, Cow::Owned(_));
    let numbered = |(line, number)| format!("{number}\t{line}");
    let text = if is_numbered && !is_raw {
        text.split_inclusive('\n').zip(*first_line..).map(numbered).collect()
    } else {
        text
    };
    reply.set("content", &text);
    reply.set("first_line", first_line);
    total_lines.inspect(|lines| reply.set("total_lines", lines));
    reply.flag("binary", is_lossy);
    reply.flag("truncated", next.is_some());
    reply.blocks.extend((!text.is_empty()).then(|| Block::Text(text.into())));
    let of_lines = total_lines.map(|lines| format!("{} and ", counted(lines as usize, "line"))).unwrap_or_default();
    let mut remarks =
        Vec::from_iter(is_lossy.then(|| "[it is not all UTF-8; encoding base64 gives it exactly]".into()));
    let (key, place) = match *next {
        Some(Place::Line(line)) => ("offset", line),
        Some(Place::Byte(byte)) => ("byte_offset", byte),
        None => ("", 0),
    };
    if next.is_some() {
        reply.set(&format!("next_{key}"), place);
        remarks.push(format!("[the file has {of_lines}{size} bytes; go on with {key} {place}]"));
    } else if bytes.is_empty() {
        remarks.push(format!("[nothing to read: the file has {of_lines}{size} bytes]"));
    }
    reply.blocks.extend((!remarks.is_empty()).then(|| Block::Text(remarks.join("\n"))));
}

fn write_file(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let content = arguments.needed("content").as_bytes();
    let content = match arguments.text("encoding") {
        Some("base64") => BASE64_STANDARD
            .decode(Vec::from_iter(content.iter().copied().filter(|byte| !byte.is_ascii_whitespace())))
            .map_err(|why| usage(format!("content is not base64: {why}"), "leave encoding out for text"))?
            .into(),
        _ => Cow::Borrowed(content),
    };
    let action = Action::Write { length: content.len() as u64, appends: arguments.is_on("append") };
    change(caller, arguments, action, content)
}

fn edit_file(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let (old, new) = (arguments.needed("old_string"), arguments.needed("new_string"));
    let (lengths, everywhere) = ((old.len() as u64, new.len() as u64), arguments.is_on("replace_all"));
    change(caller, arguments, Action::Edit { lengths, everywhere }, [old, new].concat().into_bytes().into())
}

fn change(caller: &Caller, arguments: &Arguments, action: Action, input: Cow<[u8]>) -> Result<Reply> {
    let (sandbox, mut reply) = (caller.target(arguments)?, Reply::default());
    let (path, from, length) = (sandbox.path_of(arguments.needed("path")), sandbox.end_of_log(), input.len());
    let (answer, number) = perform(caller, &sandbox, (&path, action), input, &mut reply)?;
    let shown = sandbox.show(&path);
    match answer {
        Answer::Written { is_new } => {
            reply.say(format_args!("wrote {} to {shown}", counted(length, "byte")));
            reply.set("bytes", length);
            reply.set("created", is_new);
        }
        Answer::Edited { count, first_line } => {
            reply.say(format_args!(
                "made {} in {shown}, from line {first_line}",
                counted(count as usize, "replacement")
            ));
            reply.set("replacements", count);
            reply.set("first_line", first_line);
        }
        _ => return Err(no_answer()),
    }
    reply.set("path", shown);
    reply.set("call", number);
    let is_artifact = path.starts_with(sandbox.record.artifact_folder());
    // So that a refusal is heard of now. What this misses is harvested later.
    let _ = is_artifact.then(|| sandbox.harvest());
    sandbox.effects(from, number).tell(&mut reply);
    match RelPath::below(&sandbox.project.root, &tidy(&path)) {
        Some(place) if sandbox.is_in_scope(&place) => {}
        Some(_) => reply.note("this path is outside the sandbox's scope, so no merge will take it"),
        None if is_artifact => {}
        None => reply.note("this path is outside the project, so no merge or undo covers it"),
    }
    Ok(reply)
}
