//! The mouse and the keyboard of a tab. The page gets the events that a person's would give it.

use sandtree_error::Result;
use sandtree_protocol::display::{Button, Click, Ref};
use serde_json::{Value, json};

use super::Session;
use super::session::unless_refused;
use crate::keys::{Key, SHIFT, chord};

/// A longer text goes in at once, as if it were pasted.
const TYPED: usize = 200;

/// How often a pointer goes after an element that has moved.
const FOLLOWED: usize = 4;

fn modifiers(keys: &[Key]) -> u8 {
    keys.iter().fold(0, |all, key| all | key.modifier)
}

impl Session<'_> {
    /// An event may close the page that it goes to.
    fn dispatch(&mut self, page: &str, method: &str, events: impl IntoIterator<Item = Value>) -> Result<()> {
        events.into_iter().try_for_each(|event| unless_refused(self.ask(page, method, event)).map(drop))
    }

    fn mouse(&mut self, (x, y): (f64, f64), events: impl IntoIterator<Item = Value>) -> Result<()> {
        let placed = |mut event: Value| {
            (event["x"], event["y"]) = (x.into(), y.into());
            event
        };
        self.dispatch(&self.page()?, "Input.dispatchMouseEvent", events.into_iter().map(placed))
    }

    /// Brings the pointer to it. What the pointer leaves or meets can move it, and is then followed.
    pub(super) fn hover(&mut self, given: Ref, must_be_enabled: bool) -> Result<(f64, f64)> {
        let element = self.element(given)?;
        let mut point = self.point(&element, must_be_enabled, None)?;
        for _ in 0..FOLLOWED {
            self.mouse(point, [json!({ "type": "mouseMoved" })])?;
            match self.point(&element, must_be_enabled, Some(point)) {
                Ok(now) if now != point => point = now,
                // A pointer may bring up what covers it.
                Err(_) if !must_be_enabled => return Ok(point),
                still => return still,
            }
        }
        Err(super::element::unusable(given, "it keeps moving"))
    }

    pub(super) fn click(&mut self, element: Ref, Click { button, count, holding }: &Click) -> Result<()> {
        let modifiers = modifiers(&holding.as_deref().map(chord).transpose()?.unwrap_or_default());
        let point = self.hover(element, true)?;
        let (button, bit) = match button {
            Button::Left => ("left", 1),
            Button::Right => ("right", 2),
            Button::Middle => ("middle", 4),
            Button::Back => ("back", 8),
            Button::Forward => ("forward", 16),
        };
        let event = |kind: &str, buttons: u8, count: u8| json!({ "type": kind, "button": button, "buttons": buttons, "clickCount": count, "modifiers": modifiers });
        let clicks =
            (1..=*count).flat_map(|count| [event("mousePressed", bit, count), event("mouseReleased", 0, count)]);
        self.mouse(point, clicks)
    }

    pub(super) fn scroll(&mut self, element: Option<Ref>, (right, down): (i32, i32)) -> Result<()> {
        let point = match element.map(|element| self.element(element)).transpose()? {
            Some(element) if (right, down) == (0, 0) => {
                return self.apply(&element, "check", Value::Null).and_then(|_| self.reveal(&element));
            }
            Some(element) => self.point(&element, false, None)?,
            None => {
                let view = &self.ask_page("Page.getLayoutMetrics", json!({}))?["cssLayoutViewport"];
                ["clientWidth", "clientHeight"].map(|side| view[side].as_f64().unwrap_or_default() / 2.0).into()
            }
        };
        self.mouse(point, [json!({ "type": "mouseWheel", "deltaX": right, "deltaY": down })])
    }

    fn strike(&mut self, page: &str, keys: &[Key]) -> Result<()> {
        let event = |at: usize, is_down: bool| {
            let (key, held) = (&keys[at], modifiers(&keys[..at + usize::from(is_down)]));
            let text = key.text.filter(|_| is_down && held & !SHIFT == 0).map(String::from).unwrap_or_default();
            let kind = if is_down { ["keyDown", "rawKeyDown"][usize::from(text.is_empty())] } else { "keyUp" };
            json!({ "type": kind, "key": key.name, "code": key.code, "windowsVirtualKeyCode": key.number, "modifiers": held, "text": text })
        };
        let (down, up) = ((0..keys.len()).map(|at| event(at, true)), (0..keys.len()).rev().map(|at| event(at, false)));
        self.dispatch(page, "Input.dispatchKeyEvent", down.chain(up))
    }

    pub(super) fn press(&mut self, element: Option<Ref>, text: &str) -> Result<()> {
        let keys = chord(text)?;
        element.map(|it| self.element(it).and_then(|it| self.apply(&it, "focus", Value::Null))).transpose()?;
        self.strike(&self.page()?, &keys)
    }

    /// Into an element, it takes the place of what that holds.
    pub(super) fn type_text(&mut self, into: Option<Ref>, text: &str, submits: bool) -> Result<()> {
        let element = into.map(|it| self.element(it)).transpose()?;
        let filled = element.as_ref().map(|it| self.apply(it, "fill", text.into())).transpose()?;
        let page = self.page()?;
        match filled.map(|filled| filled["value"] == 1) {
            Some(false) => {}
            Some(true) if text.is_empty() => self.strike(&page, &chord("Delete")?)?,
            // Enter and Tab would leave the field.
            _ if text.chars().nth(TYPED).is_some() || text.contains(char::is_control) => {
                self.ask(&page, "Input.insertText", json!({ "text": text }))?;
            }
            _ => text.chars().try_for_each(|character| self.strike(&page, &[Key::typing(character)]))?,
        }
        if element.is_some_and(|it| self.apply(&it, "holds", text.into()).is_ok_and(|holds| holds["value"] == false)) {
            self.browser.announce("the field holds something else than was typed".into());
        }
        if submits { self.strike(&page, &chord("Enter")?) } else { Ok(()) }
    }

    pub(super) fn select(&mut self, element: Ref, values: &[String]) -> Result<()> {
        self.element(element).and_then(|element| self.apply(&element, "select", values.into())).map(drop)
    }
}
