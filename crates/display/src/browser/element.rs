//! An element that a ref names: whether it is still there, can be used, and where it is on the tab.

use std::time::{Duration, Instant};

use sandtree_error::{Error, Result};
use sandtree_protocol::display::Ref;
use serde_json::{Value, json};

use super::Session;
use super::events::{short, text};
use super::session::unless_refused;
use super::snapshot::stale;

const SCRIPT: &str = include_str!("element.js");

const UNUSABLE: &str = "element_unusable";

/// How long one that is disabled, covered or moving may take to become usable.
const PATIENCE: Duration = Duration::from_secs(2);

/// Two frames of the screen.
const MOMENT: Duration = Duration::from_millis(34);

pub(super) struct Element {
    given: Ref,
    pub session: String,
    pub node: u64,
    /// Unless it is the top one of its session.
    frame: Option<String>,
    /// The page's handle for it.
    object: Value,
}

pub(super) fn unusable(element: Ref, why: &str) -> Error {
    Error::new(
        UNUSABLE,
        format!("e{element} cannot be used so: {}", short(why)),
        "take a new snapshot, or a screenshot",
    )
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_default()
}

impl Session<'_> {
    pub(super) fn element(&mut self, given: Ref) -> Result<Element> {
        let (session, node, frame) = self.browser.refs.find(given)?;
        match self.browser.targets.get(&session).map(|target| target.tab) {
            Some(tab) if tab == self.browser.current => {}
            Some(tab) => {
                let (message, hint) = (format!("e{given} is in tab {tab}"), "select that tab first");
                return Err(Error::new("stale_ref", message, hint));
            }
            None => return Err(stale(given, "its page has gone")),
        }
        // Each handle keeps its node in the page's memory.
        self.browser.tell(&session, "Runtime.releaseObjectGroup", json!({ "objectGroup": "sandtree" }));
        let found = self.ask(&session, "DOM.resolveNode", json!({ "backendNodeId": node, "objectGroup": "sandtree" }));
        let found = unless_refused(found)?.ok_or_else(|| stale(given, "it is no longer in the page"))?;
        Ok(Element { given, session, node, frame, object: found["object"]["objectId"].clone() })
    }

    /// Does one of the script's jobs, and gives its result.
    pub(super) fn apply(&mut self, element: &Element, job: &str, given: Value) -> Result<Value> {
        let arguments = json!([{ "value": job }, { "value": given }]);
        let call = json!({ "objectId": element.object, "functionDeclaration": SCRIPT, "arguments": arguments, "userGesture": true });
        let mut answer =
            unless_refused(self.ask(&element.session, "Runtime.callFunctionOn", call))?.unwrap_or_default();
        match answer["result"]["value"].as_str() {
            _ if answer["exceptionDetails"].is_object() => {
                Err(unusable(element.given, text(&answer["result"]["description"])))
            }
            Some("stale") | None if answer.is_null() || answer["result"]["type"] == "string" => {
                Err(stale(element.given, "it is no longer in the page"))
            }
            Some(why) => Err(unusable(element.given, why)),
            None => Ok(answer["result"].take()),
        }
    }

    pub(super) fn reveal(&mut self, element: &Element) -> Result<()> {
        let revealed =
            self.ask(&element.session, "DOM.scrollIntoViewIfNeeded", json!({ "backendNodeId": element.node }));
        unless_refused(revealed).map(drop)
    }

    /// Where a pointer meets it, in the tab's pixels, once it is in view and is where it was at the `last` look.
    pub(super) fn point(
        &mut self,
        element: &Element,
        must_be_enabled: bool,
        mut last: Option<(f64, f64)>,
    ) -> Result<(f64, f64)> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.reveal(element)?;
            match self.apply(element, "aim", must_be_enabled.into()).and_then(|aim| self.locate(element, &aim)) {
                Ok(point) if last == Some(point) || Instant::now() >= deadline => return Ok(point),
                Err(error) if error.code != UNUSABLE || Instant::now() >= deadline => return Err(error),
                point => last = point.ok(),
            }
            self.rest(MOMENT)?;
        }
    }

    fn locate(&mut self, element: &Element, aim: &Value) -> Result<(f64, f64)> {
        let session = &element.session;
        let quads = self.ask(session, "DOM.getContentQuads", json!({ "objectId": aim["objectId"] }));
        let quads = unless_refused(quads)?.unwrap_or_default();
        let view = self.ask(
            session,
            "Runtime.evaluate",
            json!({ "expression": "[innerWidth, innerHeight]", "returnByValue": true }),
        )?;
        let middle = |quad: &Value, axis: usize| {
            let corners = [0, 2, 4, 6].map(|corner| number(&quad[corner + axis]));
            let low = corners.into_iter().fold(f64::MAX, f64::min).max(0.0);
            let high = corners.into_iter().fold(f64::MIN, f64::max).min(number(&view["result"]["value"][axis]));
            (high - low >= 1.0).then_some(((low + high) / 2.0, high - low))
        };
        let shown = quads["quads"].as_array().into_iter().flatten().filter_map(|it| middle(it, 0).zip(middle(it, 1)));
        let shown = shown.min_by_key(|((_, width), (_, height))| -(width * height) as i64).map(|(x, y)| (x.0, y.0));
        let (mut point, mut session) =
            (shown.ok_or_else(|| unusable(element.given, "it is not shown"))?, session.clone());
        if let Some(frame) = &element.frame {
            self.require_uncovered(element, &session, point, ("frameId", &json!(frame)))?;
        }
        while let Some((frame, parent)) =
            self.browser.targets.get(&session).and_then(|it| Some((it.id.clone(), it.parent.clone()?)))
        {
            let owner = self.ask(&parent, "DOM.getFrameOwner", json!({ "frameId": frame }))?;
            let model =
                &self.ask(&parent, "DOM.getBoxModel", json!({ "backendNodeId": owner["backendNodeId"] }))?["model"];
            let scale = (number(&model["border"][2]) - number(&model["border"][0])) / number(&model["width"]).max(1.0);
            point = (number(&model["content"][0]) + point.0 * scale, number(&model["content"][1]) + point.1 * scale);
            self.require_uncovered(element, &parent, point, ("backendNodeId", &owner["backendNodeId"]))?;
            session = parent;
        }
        Ok(point)
    }

    /// A frame's own script cannot see what a page around it has laid over it. What is at the point must have this `key`.
    fn require_uncovered(
        &mut self,
        element: &Element,
        session: &str,
        at: (f64, f64),
        key: (&str, &Value),
    ) -> Result<()> {
        let scroll = json!({ "expression": "[scrollX, scrollY]", "returnByValue": true });
        let scrolled = &self.ask(session, "Runtime.evaluate", scroll)?["result"]["value"];
        let place = json!({ "x": (at.0 + number(&scrolled[0])) as i64, "y": (at.1 + number(&scrolled[1])) as i64 });
        match unless_refused(self.ask(session, "DOM.getNodeForLocation", place))? {
            Some(hit) if hit[key.0] == *key.1 => Ok(()),
            _ => Err(unusable(element.given, "its frame is covered by something in the page around it")),
        }
    }
}
