//! What `browser` and `computer` share: an order's way to a compartment, and its answer in words.

use std::borrow::Cow;
use std::path::Path;
use std::time::Duration;

use sandtree_error::{Error, Result};
use sandtree_files::{Digest, escape};
use sandtree_protocol::display::{self, Action, Answer, Button, Click, Compartment, MAX_FILE, Order};
use sandtree_protocol::{Call, Leftovers, Program};
use serde_json::{Map, Value, json};

use super::arguments::{Arguments, usage};
use super::caller::Caller;
use super::effects::tell_denied;
use super::running::Running;
use super::schema::{Kind, Parameter, optional};
use super::{Client, Reply, Tool, browser, computer};
use crate::Sandbox;

const USUAL_PATIENCE: Duration = Duration::from_secs(30);
pub(super) const LONGEST: Duration = Duration::from_secs(600);

/// How long beyond its patience an order may take: a screen and a browser may have to start.
const STARTING: Duration = Duration::from_secs(90);

const MAX_TEXT: usize = 100_000;

pub(super) const BUTTON: Parameter = optional(
    "button",
    Kind::Choice(&[&["left"], &["right"], &["middle", "wheel"], &["back"], &["forward"]]),
    "For a click. Default left",
);
pub(super) const CLICKS: Parameter =
    optional("clicks", Kind::Count, "2 for a double click, 3 for a triple").or(&["count", "click_count"]);
pub(super) const HOLD: Parameter =
    optional("hold", Kind::Text, "Keys to hold during a click, as in ctrl+shift").or(&["modifiers"]);
pub(super) const KEY: Parameter =
    optional("key", Kind::Text, "A key or a chord, as in Enter, ArrowDown or ctrl+a").or(&["keys", "chord"]);
pub(super) const DIRECTION: Parameter =
    optional("direction", Kind::Choice(&[&["down"], &["up"], &["left"], &["right"]]), "For scroll. Default down")
        .or(&["scroll_direction"]);
pub(super) const SECONDS: Parameter = optional("seconds", Kind::Time, "For wait: how long").or(&["duration", "time"]);

/// Someone who uses a sandbox's display: a tool's caller, or the user.
pub(super) struct Hand<'a> {
    pub sandbox: &'a Sandbox<'a>,
    pub client: &'a dyn Client,
    tool: &'static Tool,
    caller: Option<&'a Caller<'a>>,
}

/// The tools that need a display.
pub(super) const TOOLS: [&Tool; 2] = [&browser::BROWSER, &computer::COMPUTER];

pub(super) fn for_caller(caller: &Caller, arguments: &Arguments) -> Result<Reply> {
    let sandbox = caller.target(arguments)?;
    Hand { sandbox: &sandbox, client: caller.client, tool: caller.tool, caller: Some(caller) }.act(arguments)
}

impl Sandbox<'_> {
    /// Uses `browser` or `computer` for the user, with the tool's own arguments.
    pub fn use_display(&self, tool: &str, given: Map<String, Value>, client: &dyn Client) -> Result<Reply> {
        let tool = TOOLS.into_iter().find(|it| it.name == tool).ok_or_else(|| usage("there is no such tool", ""))?;
        Hand { sandbox: self, client, tool, caller: None }.act(&Arguments::read(tool.parameters, given)?)
    }
}

/// An argument that the action does not take may have been meant to change it.
pub(super) fn require_only(arguments: &Arguments, own: &[&str], common: &[&str]) -> Result<()> {
    let is_foreign = |name: &&str| ![own, common, &["action", "handle", "sandbox"]].concat().contains(name);
    arguments.meant().find(is_foreign).map_or(Ok(()), |name| {
        let hint = if own.is_empty() { "leave it out".into() } else { format!("it takes {}", own.join(", ")) };
        Err(usage(format!("{} takes no {name}", arguments.needed("action")), hint))
    })
}

pub(super) fn missing(arguments: &Arguments, what: &str) -> Error {
    usage(format!("{} needs {what}", arguments.needed("action")), "the tool's description has examples")
}

pub(super) fn text(arguments: &Arguments, name: &str) -> Result<String> {
    let text = arguments.text(name).ok_or_else(|| missing(arguments, name))?;
    let too_long = || usage(format!("{name} has more than {MAX_TEXT} bytes"), "send it in parts, or as a file");
    if text.len() > MAX_TEXT { Err(too_long()) } else { Ok(text.into()) }
}

pub(super) fn time(arguments: &Arguments, name: &str) -> Result<Option<Duration>> {
    let too_long = || usage(format!("{name} is more than {} seconds", LONGEST.as_secs()), "call it again for longer");
    arguments.time(name).map(|time| if time > LONGEST { Err(too_long()) } else { Ok(time) }).transpose()
}

pub(super) fn click(arguments: &Arguments) -> Result<Click> {
    let button = match arguments.needed("button") {
        "right" => Button::Right,
        "middle" => Button::Middle,
        "back" => Button::Back,
        "forward" => Button::Forward,
        _ => Button::Left,
    };
    let count = Some(arguments.count("clicks").unwrap_or(1).max(1)).filter(|&count| count <= 3);
    let count = count.ok_or_else(|| usage("clicks must be 1, 2 or 3", CLICKS.about))? as u8;
    Ok(Click { button, count, holding: arguments.text("hold").map(Into::into) })
}

/// To the right, and down.
pub(super) fn scrolling(arguments: &Arguments, usual: usize, most: usize) -> (i32, i32) {
    let amount = arguments.limit("amount", usual, most) as i32;
    match arguments.needed("direction") {
        "up" => (0, -amount),
        "left" => (-amount, 0),
        "right" => (amount, 0),
        _ => (0, amount),
    }
}

impl Hand<'_> {
    fn act(&self, arguments: &Arguments) -> Result<Reply> {
        if !self.sandbox.record.policy.has_display() {
            return Err(crate::display::off(&self.sandbox.name));
        }
        let (mut reply, act) = (Reply::default(), [browser::act, computer::act]);
        act[usize::from(self.tool.name == computer::COMPUTER.name)](self, arguments, &mut reply).unwrap_or_else(
            |error| {
                // What was denied on the way may be the cause, and comes after it.
                let said = std::mem::take(&mut reply.blocks);
                reply.fail(error);
                reply.blocks.extend(said);
            },
        );
        Ok(reply)
    }

    pub fn call(&self, program: Program) -> Call {
        match self.caller {
            Some(caller) => caller.call(self.sandbox, program, Leftovers::Keep),
            None => Call::new(program, Leftovers::Keep),
        }
    }

    /// For a call that leaves processes.
    pub fn note_call(&self, number: u64) {
        self.caller.inspect(|caller| caller.standing.note_call(self.sandbox, number));
    }

    /// A screenshot goes into `reply`, as does what was denied.
    pub fn order(
        &self,
        place: Compartment,
        action: Action,
        arguments: &Arguments,
        reply: &mut Reply,
    ) -> Result<Answer> {
        let policy = &self.sandbox.record.policy;
        let patience =
            time(arguments, "timeout")?.unwrap_or(USUAL_PATIENCE) + arguments.time("seconds").unwrap_or_default();
        let typing = Duration::from_millis(20) * arguments.needed("text").len() as u32;
        let mut words = vec![self.tool.name.to_owned(), arguments.needed("action").into()];
        words.extend(arguments.words(&["action", "handle", "sandbox", "screen"]));
        words.extend(
            (self.tool.name == computer::COMPUTER.name).then(|| format!("screen={}", computer::name_of(place))),
        );
        let (carried, start_url) = (action != Action::Prepare, policy.start_url().cloned());
        let order = Order { action, screen: policy.screen(), start_url, trusted_key: None, patience, words };
        let (cwd, timeout) = (Some(Path::new("/").into()), Some(patience + typing + STARTING));
        let call =
            Call { cwd, timeout, carried, compartment: Some(place), ..self.call(Program::Display(order.into())) };
        let mut running = Running::of_file_tool(self.sandbox.call(&call)?, Cow::Borrowed(&[]), 2 * MAX_FILE as usize);
        let status = running.finish(self.client);
        self.note_call(0);
        tell_denied(&running.denied, reply);
        let answer = status.and_then(|_| display::decode(running.output.start()));
        // To read a page must not send the next keys to the browser.
        let chooses = self.tool.name == computer::COMPUTER.name || self.sandbox.last_screen().is_none();
        if chooses && !answer.as_ref().is_err_and(|error| ["display_missing", "usage"].contains(&&*error.code)) {
            self.sandbox.note_screen(place)?;
        }
        running.screenshot.map_or(Ok(()), |hash| self.show(hash, reply)).and(answer)
    }

    /// What the model sees is what the log has.
    fn show(&self, hash: Digest, reply: &mut Reply) -> Result<()> {
        let png = self.sandbox.log().screenshot(hash)?;
        reply.set("screenshot", hash);
        // A model's API refuses the whole conversation for one image that is broken or too large.
        let fits = self.caller.is_none() || png.len() as u64 <= sandtree_protocol::files::MAX_IMAGE;
        match sandtree_artifacts::identify("", &png) {
            (media_type @ "image/png", true) if fits => reply.show(media_type, &png),
            _ => reply.note("the screenshot is in the log, but is damaged or too large to be shown"),
        }
        Ok(())
    }
}

/// All but the page itself.
pub(super) fn tell_events(answer: &Answer, reply: &mut Reply) {
    let line = |text: &str| escape::text(text.as_bytes());
    if let Some(dialog) = &answer.dialog {
        let (tab, kind, message) = (dialog.tab, line(&dialog.kind), &dialog.message);
        reply.say(format_args!(
            "dialog: tab {tab} shows the {kind} {message:?}; answer it with browser's action dialog"
        ));
        (!dialog.default.is_empty())
            .then(|| reply.say(format_args!("  it offers {:.500}", json!(dialog.default).to_string())));
        reply.set("dialog", dialog);
    }
    if !answer.problems.is_empty() {
        reply.say("problems:");
        answer.problems.iter().for_each(|problem| reply.say(format_args!("  {}", line(problem))));
        reply.set("problems", &answer.problems);
    }
    answer.notes.iter().for_each(|note| reply.note(line(note)));
}
