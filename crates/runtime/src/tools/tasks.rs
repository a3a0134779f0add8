//! `delegate_task`: commands or agents side by side, each in a fork of its own unless it is to share its parent's sandbox.
//!
//! All are checked, and then all forks are made, before the first command starts. No task's process outlives it.

use std::borrow::Cow;
use std::time::Duration;

use sandtree_batch::Schedule;
use sandtree_error::Result;
use sandtree_files::{Progress, Quiet};
use sandtree_protocol::{Call, Leftovers, Program, Status, Variables};

use super::arguments::{Arguments, in_item, usage};
use super::caller::Caller;
use super::execute::{self, COMMAND, CWD, MAX_OUTPUT, MOST_OUTPUT, USUAL_OUTPUT, admit_variables};
use super::narrowing::{self, ENV, LIMITS, POLICY, SCOPE};
use super::running::{Running, cancelled};
use super::schema::{HANDLE, Kind, Parameter, optional};
use super::session::require_confined;
use super::tree::{NAME, fork_one, name_of, tell_handle};
use super::{Block, Effect, Reply, Tool};
use crate::batch::{USUAL_PARALLEL, USUAL_TIMEOUT};
use crate::{Force, ForkOptions, Name, Sandbox};

const MOST_TASKS: usize = 64;

/// The tasks share a call's usual room for output, but each has this much.
const LEAST_OUTPUT: usize = 2000;

const ISOLATED: Parameter =
    optional("sandbox", Kind::Flag, "Default true: in a fork of its own. With false it works in your sandbox");
const SCRIPT: Parameter = Parameter { about: "Shell source, for one task", is_required: false, ..COMMAND };
const GOAL: Parameter = optional(
    "goal",
    Kind::Text,
    "In place of command: what an agent is to do. It sees none of your conversation, and its answer is the output",
)
.or(&["prompt", "instructions"]);
const AGENT: Parameter =
    optional("agent", Kind::Text, "Who works on the goal, such as claude or codex. Default: the sandbox's only agent");
const TIMEOUT: Parameter =
    optional("timeout", Kind::Time, "Seconds until a task is killed. Default 3600").or(&["timeout_seconds"]);

pub(super) const DELEGATE_TASK: Tool = Tool {
    name: "delegate_task",
    title: "Run commands or agents in forks",
    about: "Run a command or give an agent a goal, or several side by side, each in a new fork of your sandbox. Gives \
            each one's output, changed files and handle, in order. Nothing is merged: review with diff, then merge \
            or discard. What a task says beats what is said here for all.",
    effect: Effect::Runs,
    parameters: &[
        SCRIPT,
        GOAL,
        AGENT,
        optional(
            "tasks",
            Kind::Each(&[SCRIPT, GOAL, AGENT, ISOLATED, NAME, SCOPE, POLICY, LIMITS, ENV, CWD, TIMEOUT]),
            "Up to 64, in place of command or goal",
        )
        .or(&["task", "commands"]),
        ISOLATED,
        NAME,
        SCOPE,
        POLICY,
        LIMITS,
        ENV,
        CWD,
        TIMEOUT,
        super::narrowing::FRESH_DISPLAY,
        optional("parallel", Kind::Count, "How many run at once. Default 8").or(&["concurrency", "max_parallel"]),
        Parameter { about: "Bytes of output to give of each task", ..MAX_OUTPUT },
        HANDLE,
    ],
    run: delegate_task,
};

struct Planned<'a> {
    program: Program,
    cwd: Option<&'a str>,
    timeout: Duration,
    /// A fork has them in its policy.
    variables: Variables,
    fork: Option<(Name, ForkOptions)>,
}

struct Task<'a> {
    sandbox: Sandbox<'a>,
    /// `None` where the sandbox is the parent's.
    handle: Option<String>,
    call: Call,
    log_from: u64,
    running: Option<Running<'a>>,
    /// Once it is over.
    reply: Option<Reply>,
    has_passed: bool,
}

fn program(caller: &Caller, all: &Arguments, own: &Arguments) -> Result<Program> {
    match (own.text("command"), own.text("goal")) {
        (Some(command), None) if !own.has("agent") => Ok(Program::Script(command.into())),
        (None, Some(goal)) => caller.own.record.task(own.text("agent").or(all.text("agent")), goal),
        _ => Err(usage("a task has either a command, or a goal for an agent", "give one of the two")),
    }
}

fn plan<'a>(caller: &Caller, all: &'a Arguments, own: &'a Arguments) -> Result<Planned<'a>> {
    let levels = if std::ptr::eq(all, own) { vec![all] } else { vec![all, own] };
    let (program, mut variables, mut fork) = (program(caller, all, own)?, Variables::new(), None);
    if own.flag("sandbox").or(all.flag("sandbox")) != Some(false) {
        let (name, options) = (name_of(caller, own, "task")?, narrowing::options(caller, &levels)?);
        require_confined(&caller.own.record.policy, "a task a sandbox of its own")?;
        let (policy, _) = caller.own.rehearse_fork(&name, &options)?;
        if own.has("goal") && caller.own.record.policy.has_network() && !policy.has_network() {
            return Err(usage("with this policy the agent would reach no model", "leave it its hosts and its key"));
        }
        fork = Some((name, options));
    } else if narrowing::narrows(&levels) {
        let message = "a task with sandbox false cannot have a policy, limits or a scope";
        return Err(usage(message, "give it a sandbox, or give those only to the tasks that have one"));
    } else {
        variables = narrowing::variables(&levels)?;
        admit_variables(&caller.own, &variables)?;
    }
    let (cwd, timeout) = (own.text("cwd").or(all.text("cwd")), own.time("timeout").or(all.time("timeout")));
    Ok(Planned { program, cwd, timeout: timeout.unwrap_or(USUAL_TIMEOUT), variables, fork })
}

fn plan_all<'a>(caller: &Caller, arguments: &'a Arguments) -> Result<Vec<Planned<'a>>> {
    let tasks = match (arguments.has("command") || arguments.has("goal"), arguments.each("tasks")) {
        (true, []) => std::slice::from_ref(arguments),
        (false, []) | (true, _) => {
            return Err(usage("give one of command, goal and tasks", "tasks is a list, each with a command or a goal"));
        }
        _ if arguments.has("name") => return Err(usage("name is for one task", "give each of the tasks its own")),
        (_, tasks) if tasks.len() > MOST_TASKS => {
            return Err(usage("there are more than 64 tasks", "give them in parts"));
        }
        (_, tasks) => tasks,
    };
    let planned =
        tasks.iter().enumerate().map(|(at, task)| plan(caller, arguments, task).map_err(|it| in_item(at, it)));
    let planned = planned.collect::<Result<Vec<_>>>()?;
    let names = Vec::from_iter(planned.iter().filter_map(|task| Some(task.fork.as_ref()?.0.clone())));
    if !names.is_empty() {
        caller.own.require_free(&names)?;
    }
    Ok(planned)
}

impl<'a> Task<'a> {
    fn make(caller: &Caller<'a>, planned: Planned) -> Result<Self> {
        let forked = planned.fork.map(|(name, options)| fork_one(caller, &caller.own, &name, &options)).transpose()?;
        let (sandbox, handle) =
            forked.map_or_else(|| (caller.own.clone(), None), |(child, handle)| (child, Some(handle)));
        let call = Call {
            cwd: Some(planned.cwd.map_or_else(|| sandbox.project.root.clone(), |cwd| sandbox.path_of(cwd)).into()),
            timeout: Some(planned.timeout),
            variables: planned.variables,
            ..caller.call(&sandbox, planned.program, Leftovers::End)
        };
        Ok(Self { sandbox, handle, call, log_from: 0, running: None, reply: None, has_passed: false })
    }

    fn start(&mut self, room: usize) {
        self.log_from = self.sandbox.end_of_log();
        match self.sandbox.call(&self.call) {
            Ok(connection) => self.running = Some(Running::new(connection, Cow::Borrowed(&[]), room)),
            Err(error) => self.reply.insert(self.heading()).fail(error),
        }
    }

    fn heading(&self) -> Reply {
        let mut reply = Reply::default();
        self.handle.iter().for_each(|handle| tell_handle(&self.sandbox, handle, &mut reply));
        reply.flag("shared", self.handle.is_none());
        self.sandbox.notes.iter().filter(|_| self.handle.is_some()).for_each(|note| reply.note(note));
        reply
    }

    fn conclude_if_ended(&mut self) {
        let Some(running) = self.running.take_if(|running| running.ending.is_some()) else { return };
        let (mut reply, number) = (self.heading(), running.number);
        execute::tell(&running, &mut reply);
        self.has_passed = running.ending == Some(Ok(Status::Exited(0)));
        drop(running);
        // It may have started descendants of its own. Its artifacts are harvested as it stops.
        if let Some(Err(error)) = self.handle.as_ref().map(|_| self.sandbox.project.stop(&self.sandbox.name)) {
            reply.note(format_args!("it could not be stopped: {}", error.message));
        }
        let is_alone = self.handle.is_some();
        number.inspect(|&number| self.sandbox.effects_with(self.log_from, number, is_alone).tell(&mut reply));
        self.reply = Some(reply);
    }

    /// For one that has not started.
    fn take_back(&self) {
        let _ = self.handle.as_ref().map(|_| self.sandbox.project.discard(&self.sandbox.name, Force::No, &Quiet));
    }
}

fn run_all(caller: &Caller, tasks: &mut [Task], parallel: usize, room: usize) -> Result<()> {
    let (count, mut schedule) = (tasks.len(), Schedule::new(tasks.iter().map(|_| &[][..]), parallel));
    loop {
        tasks.iter_mut().for_each(Task::conclude_if_ended);
        let ended = Vec::from_iter((0..count).filter(|&at| tasks[at].reply.is_some()));
        ended.iter().for_each(|&at| drop(schedule.end(at, true)));
        if let Some(next) = schedule.next().filter(|_| caller.require_wanted().is_ok()) {
            schedule.start(next);
            tasks[next].start(room);
        } else if schedule.running() > 0 {
            let mut running = Vec::from_iter(tasks.iter_mut().filter_map(|task| task.running.as_mut()));
            Running::wait_for_any(&mut running, caller.client, None, |_| {
                format!("{} of {count} tasks are done", ended.len())
            })?;
        } else {
            tasks.iter().filter(|task| task.reply.is_none()).for_each(Task::take_back);
            return if schedule.is_over() { Ok(()) } else { Err(cancelled()) };
        }
    }
}

fn delegate_task(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let _claim = caller.claimed(&Arguments::default())?;
    let mut tasks: Vec<Task> = Vec::new();
    for (at, planned) in plan_all(caller, arguments)?.into_iter().enumerate() {
        let made = Task::make(caller, planned).inspect_err(|_| tasks.iter().for_each(Task::take_back));
        tasks.push(made.map_err(|error| in_item(at, error))?);
    }
    let room = arguments.limit("max_output", (USUAL_OUTPUT / tasks.len()).max(LEAST_OUTPUT), MOST_OUTPUT / tasks.len());
    run_all(caller, &mut tasks, arguments.limit("parallel", USUAL_PARALLEL, MOST_TASKS), room)?;
    let (mut reply, passed) = (Reply::default(), tasks.iter().filter(|task| task.has_passed).count());
    reply.say(format_args!("{passed} of {} exited with 0", crate::counted(tasks.len(), "task")));
    reply.set("passed", passed);
    for (at, Reply { blocks, data, .. }) in tasks.into_iter().filter_map(|task| task.reply).enumerate() {
        reply.say(format_args!("\n== task {}", at + 1));
        blocks.iter().for_each(|block| {
            if let Block::Text(text) = block {
                reply.say(text)
            }
        });
        reply.push("results", data);
    }
    Ok(reply)
}
