//! The `sandtree` command. It translates between a terminal and the runtime, and decides nothing itself.

mod agents;
mod arguments;
mod artifacts;
mod background;
mod batch;
mod calls;
mod delegate;
mod diff;
mod display;
mod doctor;
mod gateway;
mod hook;
mod images;
mod import;
mod init;
mod listing;
mod log;
mod manage;
mod manual;
mod mcp;
mod merge;
mod network;
mod output;
mod policy;
mod policy_flags;
mod relay;
mod story;
mod summary;
mod terminal;
mod verify;
mod wire;

use std::path::Path;
use std::process::ExitCode;

use sandtree_error::{Error, Result};
use sandtree_runtime::{Name, Project};

use crate::arguments::{Arguments, Command, PolicyCommand};
use crate::output::{Meter, say};

/// sandtree's own exit statuses. A command's own passes through.
mod exit {
    pub const CONFLICT: u8 = 1;
    pub const CANNOT_START: u8 = 1;
    pub const LOG_BROKEN: u8 = 1;
    pub const NOT_ENFORCED: u8 = 1;
    pub const NOT_WIRED: u8 = 1;
    pub const TASK_FAILED: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const HELD_BACK: u8 = 3;
    pub const TIMED_OUT: u8 = 124;
    pub const FAILED: u8 = 125;
    pub const CANNOT_EXECUTE: u8 = 126;
    pub const NOT_FOUND: u8 = 127;
    pub const INTERRUPTED: u8 = 130;

    pub fn status_of(error: &super::Error) -> u8 {
        match error.code.as_str() {
            "usage" => USAGE,
            "cannot_execute" => CANNOT_EXECUTE,
            "command_not_found" => NOT_FOUND,
            _ => FAILED,
        }
    }
}

fn main() -> ExitCode {
    hook::answer_if_wired();
    if let Some(status) = sandtree_runtime::keep_if_asked()
        .or_else(delegate::serve_if_asked)
        .or_else(mcp::serve_if_asked)
        .or_else(sandtree_runtime::steward_if_asked)
        .or_else(sandtree_runtime::warden_if_asked)
    {
        return status.into();
    }
    let arguments = match Arguments::read() {
        Ok(arguments) => arguments,
        Err(status) => return status.into(),
    };
    let wants_json = arguments.command.wants_json();
    let outcome = match delegate::socket() {
        Some(socket) => delegate::ask(&socket, arguments),
        None => obey(arguments),
    };
    outcome.unwrap_or_else(|error| fail(&error, wants_json)).into()
}

fn fail(error: &Error, wants_json: bool) -> u8 {
    say(error);
    if wants_json {
        let _ = output::json(&serde_json::json!({ "error": error }));
    }
    exit::status_of(error)
}

/// A sandbox that has no project is found by its name from anywhere, unless the project there has one of that name.
fn find_project(folder: &Path, subject: Option<Name>) -> Result<Project> {
    let found = Project::find(folder);
    match subject {
        Some(name) if !found.as_ref().is_ok_and(|project| project.has(&name)) && Project::is_nowhere(&name) => {
            Project::nowhere(folder, None)
        }
        _ => found,
    }
}

fn recovered(project: Project) -> Result<Project> {
    project.recover()?.into_iter().for_each(summary::recovery);
    Ok(project)
}

fn obey(Arguments { folder, no_project, workspace, command }: Arguments) -> Result<u8> {
    let (folder, subject, meter) = (folder.unwrap_or_else(|| ".".into()), command.subject(), Meter::new());
    let nowhere = |workspace| Project::nowhere(&folder, workspace).and_then(recovered);
    let project = || match no_project || workspace.is_some() {
        true => nowhere(workspace.as_deref()),
        false => find_project(&folder, subject).and_then(recovered),
    };
    match command {
        Command::Policy(PolicyCommand::Schema) => policy::schema(),
        Command::Doctor(format) => doctor::doctor(&folder, &format),
        Command::Hook(asked) => Ok(hook::hook(&asked)),
        Command::Wire(asked) => wire::wire(&folder, &asked),
        Command::Unwire(asked) => wire::unwire(&asked),
        Command::Completions { shell } => manual::completions(shell),
        Command::Manual { destination } => manual::write(&folder.join(destination)),
        Command::Run(run) => calls::run(&project()?, run, &meter),
        Command::Exec(exec) => calls::exec(&project()?, exec, &meter),
        Command::Shell(shell) => calls::shell(&project()?, shell, &meter),
        Command::Read(read) => background::read(&project()?, &read, &meter),
        Command::Wait(wait) => background::wait(&project()?, &wait, &meter),
        Command::Kill(kill) => background::kill(&project()?, &kill, &meter),
        Command::Browser(asked) => display::on_host(&project()?, &display::Use::of_browser(&asked)?, &asked.output),
        Command::Computer(asked) => display::on_host(&project()?, &display::Use::of_computer(&asked)?, &asked.output),
        Command::Export(asked) => log::export(&project()?, &asked, &meter),
        Command::Log(log) => log::log(&project()?, &log, &meter),
        Command::Artifacts(asked) => artifacts::artifacts(&project()?, &asked, &meter),
        Command::Diff(diff) => diff::diff(&project()?, &diff, &meter),
        Command::Merge(merge) => merge::merge(&project()?, merge, &meter),
        Command::Undo(undo) => merge::undo(&project()?, &undo, &meter),
        Command::Create(create) => manage::create(&project()?, &create, &meter),
        Command::Fork(fork) => manage::fork(&project()?, &fork, &meter),
        Command::Batch(asked) => batch::batch(&project()?, *asked, &meter),
        Command::Init(asked) => init::init(&project()?, &asked),
        Command::Gc(format) => manage::collect_garbage(&project()?, &format, &meter),
        Command::Cp(copy) => manage::copy(&project()?, &copy, &meter),
        Command::Ls(list) => listing::list(&project()?, &list, &meter),
        Command::Stop(stop) => manage::stop(&project()?, &stop),
        Command::Policy(command) => policy::policy(&project()?, &command, &meter),
        Command::Publish(publish) => network::publish(&project()?, &publish),
        Command::Image(asked) => images::images(&nowhere(None)?, &asked, &meter),
        Command::Agents(asked) => agents::agents(&project()?, &asked),
        Command::Mcp(mcp) => mcp::on_host(&project()?, mcp),
        Command::Handle(handle) => manage::handle(&project()?, &handle),
        Command::Serve(asked) => gateway::serve(&nowhere(workspace.as_deref())?, &asked),
        Command::Ui(asked) => gateway::ui(&project()?, &asked),
        Command::Token(asked) => gateway::token(&nowhere(None)?, &asked),
        Command::Trust(trust) => policy::trust(&project()?, &trust),
        Command::Discard(discard) => manage::discard(&project()?, &discard, &meter),
    }
}
