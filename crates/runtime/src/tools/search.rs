//! `ls`, `glob` and `grep`. Each gives a page of a sorted list.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use sandtree_error::Result;
use sandtree_files::ByteString;
use sandtree_protocol::files::{self, Action, Answer, Found, Listed, Match, Search, Walk, Window, no_answer};
use serde_json::{Value, json};

use super::arguments::Arguments;
use super::caller::Caller;
use super::files::perform;
use super::reply::PAGE;
use super::schema::{HANDLE, Kind, Parameter, SANDBOX, optional, required};
use super::{Effect, Reply, Tool, paths};
use crate::Sandbox;

const MOST: usize = 1000;
const MOST_CONTEXT: u64 = 20;

/// The supervisor holds all that is skipped.
const MOST_SKIPPED: u64 = 1_000_000;

const FOLDER: Parameter = optional("path", Kind::Text, "The folder. Default: the project's root").or(&[
    "directory",
    "dir",
    "folder",
    "dir_path",
    "file_path",
]);
const OFFSET: Parameter = optional("offset", Kind::Count, "How many results to skip");
const LIMIT: Parameter =
    optional("limit", Kind::Count, "How many at most, up to 1000").or(&["head_limit", "max_results"]);
const IGNORED: Parameter =
    optional("ignored", Kind::Flag, "Also look at what git ignores").or(&["include_ignored", "no_ignore"]);

pub(super) const LS: Tool = Tool {
    name: "ls",
    title: "List a folder",
    about: "List a folder in the sandbox, with the size of each file.",
    effect: Effect::Reads,
    parameters: &[FOLDER, OFFSET, LIMIT, HANDLE, SANDBOX],
    run: ls,
};

pub(super) const GLOB: Tool = Tool {
    name: "glob",
    title: "Find files by name",
    about: "Find files in the sandbox by a pattern of their names or paths. Leaves out what git ignores.",
    effect: Effect::Reads,
    parameters: &[
        required("pattern", Kind::Text, "As in *.rs, at any depth, or src/**/*.{ts,tsx}").or(&["glob", "glob_pattern"]),
        FOLDER,
        IGNORED,
        OFFSET,
        LIMIT,
        HANDLE,
        SANDBOX,
    ],
    run: glob,
};

pub(super) const GREP: Tool = Tool {
    name: "grep",
    title: "Search in files",
    about: "Search the sandbox's files for a regular expression, as ripgrep does. Leaves out binary files and what git \
            ignores.",
    effect: Effect::Reads,
    parameters: &[
        required("pattern", Kind::Text, "A regular expression").or(&["query", "regex"]),
        Parameter { about: "A folder or a file. Default: the project's root", ..FOLDER },
        optional("glob", Kind::Text, "Only the files that fit this, as in *.py").or(&["include"]),
        optional("type", Kind::Text, "Only this type of file, as in rust or js").or(&["file_type"]),
        optional(
            "output",
            Kind::Choice(&[&["content"], &["files", "files_with_matches", "count"]]),
            "files gives each file's count. Default content",
        )
        .or(&["output_mode"]),
        optional("literal", Kind::Flag, "Take the pattern as plain text").or(&["fixed_strings", "-F"]),
        optional("ignore_case", Kind::Flag, "Match either case").or(&["case_insensitive", "-i"]),
        optional("multiline", Kind::Flag, "Let a match span lines"),
        optional("context", Kind::Count, "Lines to give around each match").or(&["-C"]),
        optional("before", Kind::Count, "Lines before it").or(&["-B"]),
        optional("after", Kind::Count, "Lines after it").or(&["-A"]),
        optional("line_numbers", Kind::Flag, "Default true").or(&["-n"]),
        IGNORED,
        OFFSET,
        LIMIT,
        HANDLE,
        SANDBOX,
    ],
    run: grep,
};

fn window(arguments: &Arguments, usual: usize) -> Window {
    let skip = arguments.count("offset").unwrap_or_default().min(MOST_SKIPPED) as usize;
    Window { skip, take: arguments.limit("limit", usual, MOST) }
}

fn folder(sandbox: &Sandbox, arguments: &Arguments) -> PathBuf {
    arguments.text("path").map_or_else(|| sandbox.project.root.clone(), |path| sandbox.path_of(path))
}

fn ask(caller: &Caller, sandbox: &Sandbox, path: &Path, action: Action) -> Result<Answer> {
    perform(caller, sandbox, (path, action), Cow::Borrowed(&[]), &mut Reply::default()).map(|(answer, _)| answer)
}

/// As many as fit on a page.
fn page<T>(key: &str, found: &Found<T>, window: Window, describe: impl Fn(&T) -> (String, Value)) -> Reply {
    let (mut reply, mut length, mut next) = (Reply::default(), 0, window.skip as u64);
    reply.set(key, [(); 0]);
    for (line, value) in found.items.iter().take(window.take).map(describe) {
        length += line.len() + 1;
        if length > PAGE && next > window.skip as u64 {
            break;
        }
        reply.say(line);
        reply.push(key, value);
        next += 1;
    }
    reply.set("total", found.total);
    if next == window.skip as u64 {
        reply.say(format_args!("[no {key}{}]", if found.total > 0 { " at this offset" } else { "" }));
    } else if next < found.total {
        reply.say(format_args!("[of {} {key}; go on with offset {next}]", found.total));
        reply.flag("truncated", true);
        reply.set("next_offset", next);
    }
    if found.unreadable > 0 {
        reply.note(format_args!("{} could not be read", crate::counted(found.unreadable as usize, "path")));
    }
    reply
}

fn ls(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let (sandbox, window) = (caller.target(arguments)?, window(arguments, 200));
    let Answer::Listed(found) = ask(caller, &sandbox, &folder(&sandbox, arguments), Action::List(window))? else {
        return Err(no_answer());
    };
    Ok(page("entries", &found, window, |Listed { name, kind }| {
        let name = paths::shown(name.as_os_str().as_ref());
        match kind {
            files::Kind::File { size } => {
                (format!("{name}  {size}"), json!({ "name": name, "kind": "file", "size": size }))
            }
            files::Kind::Folder => (format!("{name}/"), json!({ "name": name, "kind": "folder" })),
            files::Kind::Symlink { target } => (
                format!("{name} -> {target}"),
                json!({ "name": name, "kind": "symlink", "target": target.to_string() }),
            ),
            files::Kind::Special => (format!("{name}  special"), json!({ "name": name, "kind": "special" })),
        }
    }))
}

/// Where to look, and at which files. The glob, which is the argument `key`, may bring its own folder, or repeat it.
fn walk(sandbox: &Sandbox, arguments: &Arguments, key: &str) -> (PathBuf, Walk) {
    let mut path = folder(sandbox, arguments);
    let glob = arguments.text(key).map(|glob| {
        let plain = glob.find(['*', '?', '[']).or(glob.rfind('{').filter(|&at| at > 1)).unwrap_or(glob.len());
        let (start, rest) = glob.split_at(glob[..plain].rfind('/').map_or(0, |end| end + 1));
        let own = if start.starts_with("../") { path.join(start) } else { sandbox.path_of(start) };
        let is_repeated = !start.is_empty() && path != sandbox.project.root && own.starts_with(&path);
        if is_repeated || start.starts_with(['/', '~', '$']) || start.starts_with("../") {
            path = own;
            format!("./{rest}")
        } else if glob.contains(',') && !glob.contains(['{', '\\', '!']) {
            format!("{{{}}}", Vec::from_iter(glob.split(',').map(str::trim)).join(","))
        } else {
            glob.into()
        }
    });
    let file_type = arguments.text("type").map(Into::into);
    (path, Walk { glob, file_type, includes_ignored: arguments.is_on("ignored") })
}

/// Has each line of context once.
fn thin(mut found: Found<Match>) -> Found<Match> {
    for at in 1..found.items.len() {
        if let [.., last, next] = &mut found.items[..=at]
            && last.path == next.path
        {
            let lines = last.text.split(|&byte| byte == b'\n').count() as u64;
            let between = next.line.saturating_sub(last.line.saturating_add(lines)) as usize;
            last.after.truncate(between);
            next.before.drain(..next.before.len().saturating_sub(between - last.after.len()));
        }
    }
    found
}

fn glob(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let (sandbox, window) = (caller.target(arguments)?, window(arguments, 200));
    let (path, walk) = walk(&sandbox, arguments, "pattern");
    let Answer::Paths(found) = ask(caller, &sandbox, &path, Action::Glob(walk, window))? else {
        return Err(no_answer());
    };
    Ok(page("files", &found, window, |path| (sandbox.show(path), sandbox.show(path).into())))
}

fn grep(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let (sandbox, window) = (caller.target(arguments)?, window(arguments, 100));
    let lines = |side| arguments.count(side).or(arguments.count("context")).unwrap_or(0).min(MOST_CONTEXT) as usize;
    let search = Search {
        pattern: arguments.needed("pattern").into(),
        is_literal: arguments.is_on("literal"),
        ignores_case: arguments.is_on("ignore_case"),
        is_multiline: arguments.is_on("multiline"),
        context: (arguments.text("output") != Some("files")).then(|| (lines("before"), lines("after"))),
    };
    let (path, walk) = walk(&sandbox, arguments, "glob");
    let is_numbered = arguments.flag("line_numbers") != Some(false);
    match ask(caller, &sandbox, &path, Action::Grep(search, walk, window))? {
        Answer::Matches(found) => {
            Ok(page("matches", &thin(found), window, |found| describe(&sandbox, found, is_numbered)))
        }
        Answer::Counts(found) => Ok(page("files", &found, window, |(path, count)| {
            let path = sandbox.show(path);
            (format!("{path}:{count}"), json!({ "path": path, "count": count }))
        })),
        _ => Err(no_answer()),
    }
}

fn describe(sandbox: &Sandbox, found: &Match, is_numbered: bool) -> (String, Value) {
    let lossy = |line: &ByteString| String::from_utf8_lossy(line).into_owned();
    let (path, text) = (sandbox.show(&found.path), lossy(&found.text));
    let [before, after] = [&found.before, &found.after].map(|lines| Vec::from_iter(lines.iter().map(lossy)));
    let marked = before.iter().map(|line| ('-', &**line)).chain(text.split('\n').map(|line| (':', line)));
    let marked = marked.chain(after.iter().map(|line| ('-', &**line))).enumerate().map(|(at, (mark, line))| {
        let number = found.line.saturating_sub(before.len() as u64).saturating_add(at as u64);
        if is_numbered { format!("{path}{mark}{number}{mark}{line}") } else { format!("{path}{mark}{line}") }
    });
    let lines = Vec::from_iter(marked).join("\n");
    let mut data = json!({ "path": path, "line": found.line, "text": text });
    for (key, lines) in [("before", before), ("after", after)].into_iter().filter(|(_, lines)| !lines.is_empty()) {
        data[key] = lines.into();
    }
    (lines, data)
}
