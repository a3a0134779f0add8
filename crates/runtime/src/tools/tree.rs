//! `claim`, `fork` and `discard`.

use sandtree_error::{Error, Result};
use sandtree_files::Quiet;

use super::arguments::Arguments;
use super::caller::Caller;
use super::narrowing::{self, ENV, LIMITS, POLICY, SCOPE};
use super::schema::{FORKED, HANDLE, Kind, Parameter, SANDBOX, optional};
use super::{Effect, Reply, Tool};
use crate::{Force, ForkOptions, Name, Sandbox};

pub(super) const NAME: Parameter = optional("name", Kind::Text, "A name for the fork. Default: one is made up");

pub(super) const CLAIM: Tool = Tool {
    name: "claim",
    title: "Take the main sandbox's handle",
    about: "For the orchestrator alone, before it starts any subagent: gives the main sandbox's handle, once. Pass it \
            as handle with every call, and never show it to a subagent.",
    effect: Effect::Adds,
    parameters: &[Parameter { about: "Leave it out", ..HANDLE }],
    run: claim,
};

pub(super) const FORK: Tool = Tool {
    name: "fork",
    title: "Fork the sandbox",
    about: "Make a child sandbox with all of your files, in milliseconds, and give its handle. Give that to one \
            subagent, which passes it as handle with every call and can reach nothing above it. Take its work with \
            diff and merge.",
    effect: Effect::Adds,
    parameters: &[
        NAME,
        SCOPE,
        POLICY,
        LIMITS,
        ENV,
        optional("at", Kind::Count, "Start from the files as they were after the call with this number"),
        optional("partial", Kind::Flag, "With at, go on where some files cannot be restored"),
        narrowing::FRESH_DISPLAY,
        HANDLE,
        Parameter { about: "The name of a descendant to fork, in place of your own sandbox", ..SANDBOX }
            .or(&["parent"]),
    ],
    run: fork,
};

pub(super) const DISCARD: Tool = Tool {
    name: "discard",
    title: "Drop a fork",
    about: "End a descendant's processes and drop its files. One that is busy or has unmerged work is refused without force.",
    effect: Effect::Changes,
    parameters: &[
        Parameter { about: "The name of the descendant", is_required: true, ..FORKED },
        optional("force", Kind::Flag, "Drop its unmerged work and its descendants too"),
        HANDLE,
    ],
    run: discard,
};

fn claim(caller: &Caller, _: &Arguments) -> Result<Reply> {
    let root = &caller.own;
    let refuse = |why: &str| {
        let hint = format!("the operator can make a new one with `sandtree handle {}`", root.name);
        Error::new("handle_taken", format!("the handle of \"{}\" is not given out: {why}", root.name), hint)
    };
    let of_session = caller.standing.handle_file();
    // A sandbox that serves itself has children from its earlier sessions, and each has a handle of its own.
    if of_session.is_none() && !root.project.descendants(&root.name)?.is_empty() {
        return Err(refuse("it has been forked"));
    }
    let handle = root.first_handle(&of_session.unwrap_or_else(|| root.handle_file()))?;
    let mut reply = Reply::default();
    tell_handle(root, &handle.ok_or_else(|| refuse("it has been given before"))?, &mut reply);
    reply.note("pass it as handle with every call, and give it to no subagent");
    Ok(reply)
}

pub(super) fn tell_handle(sandbox: &Sandbox, handle: &str, reply: &mut Reply) {
    reply.say(format_args!("sandbox: {}\nhandle: {handle}", sandbox.name));
    reply.set("sandbox", &sandbox.name);
    reply.set("handle", handle);
}

pub(super) fn name_of(caller: &Caller, arguments: &Arguments, kind: &str) -> Result<Name> {
    let name = arguments.text("name").map_or_else(|| Ok(Name::generate(kind)), |name| format!("{name:.80}").parse())?;
    if caller.standing.terms().is_job { name.within(caller.standing.root_name()) } else { Ok(name) }
}

/// The child, with its handle.
pub(super) fn fork_one<'a>(
    caller: &Caller,
    parent: &Sandbox<'a>,
    name: &Name,
    options: &ForkOptions,
) -> Result<(Sandbox<'a>, String)> {
    let notes = narrowing::idle_rules(parent, options)?;
    let made = parent.fork(std::slice::from_ref(name), options, caller)?.into_iter().next();
    let mut child = made.ok_or_else(|| parent.project.no_such(name))?;
    child.notes.extend(notes);
    let handle = child.issue_handle().inspect_err(|_| drop(parent.project.discard(name, Force::No, &Quiet)))?;
    Ok((child, handle))
}

fn fork(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let (at, is_partial) = (arguments.count("at").filter(|&call| call > 0), arguments.is_on("partial"));
    let options = ForkOptions { at, is_partial, ..narrowing::options(caller, &[arguments])? };
    let (_claim, parent) = caller.claimed(arguments)?;
    let (child, handle) = fork_one(caller, &parent, &name_of(caller, arguments, "fork")?, &options)?;
    let mut reply = Reply::default();
    tell_handle(&child, &handle, &mut reply);
    reply.set("parent", &parent.name);
    child.notes.iter().for_each(|note| reply.note(note));
    Ok(reply)
}

/// Says so where it has processes, whose work may be half done.
pub(super) fn busy(sandbox: &Sandbox) -> Option<String> {
    let open = sandbox.log().head()?.open;
    let calls = Vec::from_iter(open.iter().take(10).map(u64::to_string)).join(", ");
    (!open.is_empty() && sandbox.project.is_live(&sandbox.name))
        .then(|| format!("\"{}\" is still running call {calls}", sandbox.name))
}

/// An orchestrator cannot see what a subagent is in the middle of, so this is stricter than the command.
pub(super) fn require_droppable(sandbox: &Sandbox) -> Result<()> {
    if let Some(message) = busy(sandbox) {
        return Err(Error::new("sandbox_busy", message, "wait for it, or set force to kill it"));
    }
    sandbox.harvest()?;
    sandbox.artifacts()?.refused.first().map_or(Ok(()), |first| {
        let message = format!("only \"{}\" has {}, which was refused as an artifact", sandbox.name, first.path);
        Err(Error::new("artifacts_refused", message, "artifacts says why; mend or remove it, or set force"))
    })
}

fn discard(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let (claim, sandbox) = caller.claimed(arguments)?;
    if caller.is_own(&sandbox) {
        let message = format!("\"{}\" cannot discard itself", sandbox.name);
        return Err(Error::new("not_delegated", message, "that takes its parent's handle, or the operator"));
    }
    if !arguments.is_on("force") {
        require_droppable(&sandbox)?;
    }
    caller.authority.claim_subtree(&claim)?;
    sandbox.project.discard(&sandbox.name, if arguments.is_on("force") { Force::Yes } else { Force::No }, caller)?;
    let mut reply = Reply::default();
    reply.say(format_args!("dropped \"{}\"", sandbox.name));
    reply.set("discarded", &sandbox.name);
    Ok(reply)
}
