//! `computer`: a screen, by its pixels.

use std::time::Duration;

use sandtree_error::{Error, Result};
use sandtree_log::Ending;
use sandtree_protocol::display::{Action, Button, Click, Compartment, Input, Point, Prepared, lost};
use sandtree_protocol::{Call, Program};

use super::arguments::{Arguments, usage};
use super::display::{self, BUTTON, CLICKS, DIRECTION, HOLD, Hand, KEY, SECONDS, missing, text};
use super::schema::{HANDLE, Kind, SANDBOX, optional, required};
use super::{Effect, Reply, Tool};

/// How often, and how many times, a launched program is looked at until it has a window.
const LOOK_EVERY: Duration = Duration::from_millis(25);
const LOOKS: usize = 400;

#[rustfmt::skip]
const ACTIONS: &[&[&str]] = &[
    &["screenshot"], &["click", "left_click"], &["double_click"], &["right_click"], &["move", "mouse_move"],
    &["drag", "left_click_drag"], &["type"], &["key", "press", "keypress"], &["scroll"], &["wait"],
    &["cursor_position", "cursor"], &["launch"],
];

pub(super) const COMPUTER: Tool = Tool {
    name: "computer",
    title: "Use the screen",
    about: "Use the mouse and keyboard of the sandbox's virtual screens, in pixels from the top left, and get a \
            screenshot after each action. One screen has the browser, and the other the desktop programs that launch \
            starts. For web pages, the tool browser is surer. Examples: {action: launch, command: xterm}, {action: \
            click, x: 200, y: 90}, {action: type, text: hello}, {action: key, key: ctrl+s}.",
    effect: Effect::Runs,
    parameters: &[
        required("action", Kind::Choice(ACTIONS), "What to do"),
        optional("x", Kind::Count, "Where, or for drag from where. Default: where the pointer is"),
        optional("y", Kind::Count, "With x"),
        optional("coordinate", Kind::Words, "x and y together").or(&["coordinates", "position"]),
        optional("to_x", Kind::Count, "For drag: where to").or(&["end_x"]),
        optional("to_y", Kind::Count, "With to_x").or(&["end_y"]),
        BUTTON,
        CLICKS,
        HOLD,
        optional("text", Kind::Exact, "For type: any text. A newline is Enter"),
        KEY,
        DIRECTION,
        optional("amount", Kind::Count, "For scroll: notches of the wheel. Default 3").or(&["scroll_amount"]),
        SECONDS,
        optional("command", Kind::Script, "For launch: shell source. It runs in the background, with your rights"),
        optional(
            "screen",
            Kind::Choice(&[&["browser"], &["programs", "desktop"]]),
            "Default: the one that this tool used last",
        ),
        optional("screenshot", Kind::Flag, "With false, none follows the action"),
        HANDLE,
        SANDBOX,
    ],
    run: display::for_caller,
};

pub(super) fn name_of(screen: Compartment) -> &'static str {
    if screen == Compartment::Browser { "browser" } else { "programs" }
}

fn point(arguments: &Arguments, [x, y]: [&str; 2]) -> Result<Option<Point>> {
    let places = match arguments.list("coordinate") {
        both @ [_, ..] if x == "x" && (both.len() != 2 || arguments.has(x)) => [Some(0), None],
        [first, second] if x == "x" => [first, second].map(|place| Some(place.trim().parse().unwrap_or(u64::MAX))),
        _ => [x, y].map(|name| arguments.count(name)),
    };
    match places.map(|place| place.map(|place| u16::try_from(place).unwrap_or(u16::MAX))) {
        [Some(x), Some(y)] => Ok(Some((x, y))),
        [None, None] => Ok(None),
        _ => Err(missing(arguments, &format!("both {x} and {y}"))),
    }
}

/// With the arguments that it takes.
fn input(arguments: &Arguments) -> Result<(Input, &'static [&'static str])> {
    let (at, click) = (point(arguments, ["x", "y"])?, display::click(arguments)?);
    Ok(match arguments.needed("action") {
        "click" => (Input::Click(at, click), &["x", "y", "button", "clicks", "hold"]),
        "double_click" => (Input::Click(at, Click { count: 2, ..click }), &["x", "y", "button", "hold"]),
        "right_click" => (Input::Click(at, Click { button: Button::Right, ..click }), &["x", "y", "hold"]),
        "move" => (Input::Move(at.ok_or_else(|| missing(arguments, "x and y"))?), &["x", "y"]),
        "drag" => {
            let to = point(arguments, ["to_x", "to_y"])?.ok_or_else(|| missing(arguments, "to_x and to_y"))?;
            (Input::Drag(at, to, click), &["x", "y", "to_x", "to_y", "button", "hold"])
        }
        "type" => {
            let text = text(arguments, "text")?;
            if text.contains(|character: char| character.is_control() && !"\n\r\t".contains(character)) {
                return Err(usage("text has a control character, which no key types", "the action key takes chords"));
            }
            (Input::Type(text), &["text"])
        }
        "key" => {
            (Input::Key(text(arguments, "key").or_else(|it| text(arguments, "text").or(Err(it)))?), &["key", "text"])
        }
        "scroll" => (Input::Scroll(at, display::scrolling(arguments, 3, 200)), &["x", "y", "direction", "amount"]),
        "wait" => (Input::Wait(display::time(arguments, "seconds")?.unwrap_or(Duration::from_secs(1))), &["seconds"]),
        "launch" => (text(arguments, "command").map(|_| Input::None)?, &["command"]),
        _ => (Input::None, &[]),
    })
}

pub(super) fn act(hand: &Hand, arguments: &Arguments, reply: &mut Reply) -> Result<()> {
    let ((input, own), action) = (input(arguments)?, arguments.needed("action"));
    let common = ["screen", "screenshot", "coordinate"];
    display::require_only(arguments, own, &common[..if own.contains(&"x") { 3 } else { 2 }])?;
    let policy = &hand.sandbox.record.policy;
    let first = if policy.launched().is_empty() { Compartment::Browser } else { Compartment::Programs };
    let screen = match (arguments.needed("screen"), action) {
        ("browser", "launch") => return Err(usage("no program runs on the browser's screen", "leave screen out")),
        ("browser", _) => Compartment::Browser,
        ("programs", _) | (_, "launch") => Compartment::Programs,
        _ => hand.sandbox.last_screen().unwrap_or(first),
    };
    if screen == Compartment::Programs {
        let is_new = prepare(hand, arguments, reply)?.is_new;
        for command in policy.launched().into_iter().filter(|_| is_new) {
            launch(hand, command, arguments, reply).unwrap_or_else(|error| reply.note(error.message));
        }
        arguments.text("command").map_or(Ok(()), |command| launch(hand, command, arguments, reply))?;
    }
    let wants_picture = action == "screenshot" || arguments.flag("screenshot").unwrap_or(action != "cursor_position");
    let answer = hand.order(screen, Action::Input(input, wants_picture), arguments, reply)?;
    let ((x, y), size) = (answer.cursor.unwrap_or_default(), policy.screen());
    reply.say(format_args!("screen: {}, {size}, with the pointer at {x}, {y}", name_of(screen)));
    reply.set("screen", screen);
    [("width", size.width), ("height", size.height)].into_iter().for_each(|(key, side)| reply.set(key, side));
    [("x", x), ("y", y)].into_iter().for_each(|(key, place)| reply.set(key, place));
    display::tell_events(&answer, reply);
    Ok(())
}

fn prepare(hand: &Hand, arguments: &Arguments, reply: &mut Reply) -> Result<Prepared> {
    let answer = hand.order(Compartment::Programs, Action::Prepare, arguments, reply)?;
    display::tell_events(&answer, reply);
    answer.screen.ok_or_else(lost)
}

/// Returns once it has a window or has failed, and else after some seconds.
fn launch(hand: &Hand, command: &str, arguments: &Arguments, reply: &mut Reply) -> Result<()> {
    let Prepared { windows, variables, .. } = prepare(hand, arguments, reply)?;
    let variables = variables.iter().map(|(name, value)| (name.as_str().into(), value.as_str().into())).collect();
    let call =
        Call { variables, compartment: Some(Compartment::Programs), ..hand.call(Program::Script(command.into())) };
    let number = hand.sandbox.call_in_background(&call)?;
    hand.note_call(number);
    let (mut watched, mut state) = (hand.sandbox.watch(number)?, "has no window yet");
    for _ in 0..LOOKS {
        match watched.ended()?.map(|ended| (ended.ending.clone(), ended.left_running.is_empty())) {
            _ if prepare(hand, arguments, reply)?.windows > windows => state = "is running",
            Some((Ending::Exited { status: 0 }, true)) => state = "has ended, with no window",
            None | Some((Ending::Exited { status: 0 }, false)) => {
                super::running::pause(hand.client, LOOK_EVERY)?;
                continue;
            }
            Some(_) => {
                let mut said = Vec::new();
                watched.read(false, &mut |_, bytes| Ok((said.extend(bytes), said.len() < 2000).1))?;
                let said = sandtree_files::escape::text(said.trim_ascii());
                let message = format!("{command:.80} failed as call {number}: {said:.2000}");
                return Err(Error::new("launch_failed", message, "mend the command, or install the program"));
            }
        }
        break;
    }
    reply.say(format_args!("call {number} {state}: {command:.80}"));
    reply.set("call", number);
    Ok(())
}
