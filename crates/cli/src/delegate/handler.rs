//! sandtree outside, for one connection: reads the request, has its names and flags admitted, and carries it out.
//!
//! Its arguments say whose socket the connection came from. Nothing that the client sends does.

use std::fs::File;
use std::io::stdin;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::Mode;
use rustix::process::Pid;
use sandtree_error::{Context, Error, Result};
use sandtree_files::Quiet;
use sandtree_protocol::{Call, Channel, Event, Leftovers};
use sandtree_runtime::delegation::{self, Authority, Claim};
use sandtree_runtime::{Connection, Sandbox};
use serde::de::DeserializeOwned;

use super::request::{self, Order, Request, VERSION, Wish};
use super::{proxy, worker};
use crate::arguments::{
    Artifacts, Chosen, Diff, Discard, Fork, Format, Handle, Kill, List, Log, Merge, Numbered, Read, Stop, Tagging,
    Undo, Wait,
};
use crate::policy_flags::PolicyFlags;
use crate::{artifacts, background, calls, diff, exit, fail, listing, log, manage, mcp, merge, summary};

/// Serves the connection on standard input, where this process was started for that. Gives the exit status.
pub fn serve_if_asked() -> Option<u8> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == delegation::SERVE)?;
    let arguments: Vec<String> = arguments.filter_map(|argument| argument.into_string().ok()).collect();
    let [name, id, acceptor] = &arguments[..] else { return None };
    let acceptor = Pid::from_raw(acceptor.parse().ok().filter(|&pid| pid > 0)?)?;
    let Ok(mut client) = delegation::die_with(acceptor).and_then(|()| set_up()) else { return Some(exit::FAILED) };
    serve(&mut client, name, id).unwrap_or_else(|error| Some(Event::Failed(error))).inspect(|last| client.send(last));
    proxy::see_off(client);
    Some(0)
}

/// Takes the connection off standard input, which every process that is started from here would inherit.
fn set_up() -> std::io::Result<Channel> {
    let client = stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    // It would be "exe", here and in the keepers that are forked from here.
    rustix::thread::set_name(c"sandtree")?;
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    Ok(Channel::new(client))
}

fn receive<T: DeserializeOwned>(client: &mut Channel) -> Result<T> {
    client.wait().map_err(proxy::invalid)?.ok_or_else(|| proxy::invalid("it is cut short"))
}

/// Gives the last event, where the connection has events.
fn serve(client: &mut Channel, name: &str, id: &str) -> Result<Option<Event>> {
    if receive::<(u32, u32)>(client)? != VERSION {
        let hint = "use the sandtree that the sandbox came with; after an upgrade, stop the sandbox and start it again";
        return Err(Error::new("keeper_version", "another version of sandtree is running this sandbox", hint));
    }
    let Request { folder, is_folder_named, wish } = receive(client)?;
    let mut authority = Authority::new(Path::new("."), name.parse()?, id)?;
    let entered = authority.enter(&folder, is_folder_named);
    match wish {
        Wish::Call(call) => proxy::relay(client, entered.and_then(|()| start(&authority, call))?).map(Some),
        Wish::Order { order, json } => {
            let work = || entered.and_then(|()| obey(&authority, order, Format { json }));
            let keep = authority.project().descriptor();
            worker::run(client, keep, || work().unwrap_or_else(|error| fail(&error, json)))
                .doing(|| "run the command outside the sandbox")
                .map(Some)
        }
        Wish::Tools => {
            let socket = entered.and_then(|()| client.as_fd().try_clone_to_owned().doing(|| "serve the tools"))?;
            client.send(&Event::Accepted);
            client.flush();
            mcp::serve_inside(authority, &socket.into());
            Ok(None)
        }
    }
}

fn start(authority: &Authority, asked: request::Call) -> Result<Connection> {
    authority.recover()?;
    let claim = authority.claim()?;
    admit(authority, &claim, asked).and_then(|(sandbox, call)| sandbox.call(&call))
}

fn admit<'a>(authority: &'a Authority, claim: &Claim, asked: request::Call) -> Result<(Sandbox<'a>, Call)> {
    let request::Call { name, program, cwd, timeout, terminal, variables, umask } = asked;
    authority.call(
        claim,
        name,
        Call { cwd, timeout, terminal, variables, umask, ..Call::new(program, Leftovers::Keep) },
    )
}

pub fn obey(authority: &Authority, order: Order, format: Format) -> Result<u8> {
    authority.recover()?.into_iter().for_each(summary::recovery);
    let (project, claim) = (authority.project(), &authority.claim()?);
    let numbered = |Numbered { name, call }, verb| {
        authority.descendant(claim, name, verb).map(|name| Numbered { name: Some(name), call })
    };
    match order {
        Order::Fork(asked) => manage::fork(project, &fork(authority, claim, asked, format)?, &Quiet),
        Order::Diff { chosen: asked, stat, name_status, viewer } => {
            // Its own diff would show its parent's later edits of the files that it has changed.
            let chosen = chosen(authority, claim, asked, "diff")?;
            diff::diff_for(viewer, project, &Diff { chosen, stat, name_status, tool: None, format }, &Quiet)
        }
        Order::Merge(request::Merge { chosen: asked, check, expect, rm, settling, accept_suspect }) => {
            let chosen = chosen(authority, claim, asked, "merge")?;
            let check = check.map(|script| script.as_os_str().into());
            if rm {
                authority.claim_subtree(claim)?;
            }
            merge::merge(project, Merge { chosen, check, expect, rm, settling, accept_suspect, format }, &Quiet)
        }
        Order::List { labels } => {
            listing::show(authority.list(claim, &Quiet)?, &List { label: labels, format }, ("sandbox", "descendant"))
        }
        Order::Stop { name } => {
            let name = Some(authority.descendant(claim, name, "stop")?);
            authority.claim_subtree(claim)?;
            manage::stop(project, &Stop { name, format })
        }
        Order::Discard { mut names, force } => {
            names.sort();
            names.dedup();
            let named = if names.is_empty() { vec![None] } else { names.into_iter().map(Some).collect() };
            let names = named.into_iter().map(|name| authority.descendant(claim, name, "discard"));
            let names = names.collect::<Result<_>>()?;
            authority.claim_subtree(claim)?;
            manage::discard(project, &Discard { names, force, format }, &Quiet)
        }
        Order::Background(asked) => {
            admit(authority, claim, asked).and_then(|(sandbox, call)| calls::detach(&sandbox, &call))
        }
        Order::Read { which, follow } => {
            background::read(project, &Read { which: numbered(which, "read a call of")?, follow }, &Quiet)
        }
        Order::Wait { which, timeout } => {
            background::wait(project, &Wait { which: numbered(which, "wait for a call of")?, timeout }, &Quiet)
        }
        Order::Kill(which) => {
            background::kill(project, &Kill { which: numbered(which, "kill a call of")?, format }, &Quiet)
        }
        Order::Log { name, follow, verify } => {
            // Its own log has the commands that the user has given it.
            let logged = project.sandbox(&authority.descendant(claim, name, "read the log of")?)?.into_log()?;
            log::show(&logged, &Log { name: None, follow, verify, format })
        }
        Order::Artifacts { name, cat } => {
            let name = Some(authority.descendant(claim, name, "list the artifacts of")?);
            artifacts::artifacts(project, &Artifacts { name, save: None, force: false, cat, format }, &Quiet)
        }
        Order::Collect { name, paths } => {
            Ok(artifacts::collect(&project.sandbox(&authority.descendant(claim, name, "collect from")?)?, &paths))
        }
        Order::Display(asked) => use_display(authority, claim, &asked),
        Order::Handle { name } => manage::handle(
            project,
            &Handle { name: authority.descendant(claim, Some(name), "make a handle for")?, format },
        ),
        Order::Undo { name, partial, settling } => {
            let name = Some(authority.parent(claim, name)?);
            merge::undo(project, &Undo { name, project: false, partial, settling, format }, &Quiet)
        }
    }
}

fn use_display(authority: &Authority, claim: &Claim, asked: &crate::display::Use) -> Result<u8> {
    let sandbox = authority.parent(claim, asked.name.clone()).and_then(|name| authority.project().sandbox(&name));
    crate::output::json(&sandbox.and_then(|sandbox| asked.carry_out(&sandbox)).unwrap_or_else(Into::into)).map(|()| 0)
}

fn chosen(authority: &Authority, claim: &Claim, asked: request::Chosen, verb: &str) -> Result<Chosen> {
    let request::Chosen { name, ignored, allow_protected, paths } = asked;
    let paths = paths.iter().map(|path| path.to_path_buf()).collect();
    Ok(Chosen { name: Some(authority.descendant(claim, name, verb)?), ignored, allow_protected, paths })
}

fn fork(authority: &Authority, claim: &Claim, asked: request::Fork, format: Format) -> Result<Fork> {
    let request::Fork { parent, children, scope, at, partial, fresh_display, accept_suspect, labels, flags } = asked;
    if children.is_empty() {
        return Err(proxy::invalid("it names no child"));
    }
    Ok(Fork {
        parent: authority.parent(claim, parent)?,
        children,
        scope: scope.iter().map(|pattern| pattern.as_os_str().into()).collect(),
        at,
        partial,
        fresh_display,
        accept_suspect,
        format,
        tagging: Tagging { label: labels, owner: None },
        policy: PolicyFlags::admitted(authority.wishes(flags)?),
    })
}
