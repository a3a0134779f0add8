//! Carries out one order: the action, and then what the page has become.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandtree_error::{Error, Result};
use sandtree_protocol::display::{Answer, Browse, Excerpt, Until};
use serde_json::json;

use super::Session;
use super::events::{short, text};
use super::session::{DIALOG_OPEN, REFUSED};
use super::snapshot::excerpt;
use crate::Outcome;

const LOOK_EVERY: Duration = Duration::from_millis(50);

/// How many new problems an answer tells of.
const TOLD: usize = 10;

/// Models' APIs take no taller picture.
const TALLEST: f64 = 8000.0;

/// A dialog that an action has opened is its result.
fn up_to_dialog(result: Result<()>) -> Result<()> {
    result.or_else(|error| if error.code == DIALOG_OPEN { Ok(()) } else { Err(error) })
}

impl Session<'_> {
    pub fn obey(&mut self, action: &Browse, wanted: Option<Excerpt>, outcome: &mut Outcome) -> Result<()> {
        self.require_alive()?;
        self.browser.tabs.is_empty().then(|| self.new_tab()).transpose()?;
        if !matches!(
            action,
            Browse::Dialog { .. } | Browse::Tabs | Browse::CloseTab(_) | Browse::Console | Browse::Snapshot
        ) {
            self.require_no_dialog()?;
            // A click on the screen may have brought another forward.
            self.select_tab(self.browser.current)?;
        }
        up_to_dialog(self.act(action, outcome))?;
        if let Some(wanted) = wanted.filter(|_| self.browser.dialogs.is_empty()) {
            up_to_dialog(self.snapshot().map(|whole| outcome.answer.snapshot = Some(excerpt(&whole, wanted))))?;
        }
        outcome.answer.tabs = self.tabs()?;
        outcome.answer.tabs.iter_mut().for_each(|tab| tab.url = short(&tab.url));
        self.report(&mut outcome.answer, *action == Browse::Console);
        Ok(())
    }

    /// For after the mouse or the keyboard of its screen has been used.
    pub fn follow_input(&mut self, answer: &mut Answer) -> Result<()> {
        // That may have closed its last tab, which the next call hears of.
        let settled = up_to_dialog(self.require_no_dialog().and_then(|()| self.settle()));
        self.report(answer, false);
        settled.or_else(|error| if error.code == REFUSED { Ok(()) } else { Err(error) })
    }

    fn report(&mut self, answer: &mut Answer, is_whole: bool) {
        let browser = &mut *self.browser;
        let own = browser.problems.iter_mut().filter(|it| it.tab == browser.current && (is_whole || !it.is_told));
        for problem in own {
            problem.is_told = true;
            answer.problems.push(problem.words.clone());
        }
        let more = if is_whole { 0 } else { answer.problems.drain(answer.problems.len().min(TOLD)..).count() };
        answer.problems.extend((more > 0).then(|| format!("and {more} more, which the action console lists")));
        answer.notes.append(&mut browser.news);
        answer.dialog = browser.dialogs.first().cloned();
    }

    fn act(&mut self, action: &Browse, outcome: &mut Outcome) -> Result<()> {
        match action {
            Browse::Snapshot | Browse::Tabs | Browse::Console => return Ok(()),
            Browse::Screenshot { is_full_page } => return self.screenshot(*is_full_page, outcome),
            Browse::Navigate(url) => return self.navigate(url),
            Browse::Go(steps) => return self.go(*steps),
            Browse::NewTab(url) => {
                return self.new_tab().and_then(|()| url.iter().try_for_each(|url| self.navigate(url)));
            }
            Browse::SelectTab(tab) => return self.select_tab(*tab),
            Browse::CloseTab(tab) => return self.close_tab(tab.unwrap_or(self.browser.current)),
            Browse::Download(_, Some(url)) => return self.fetch(url, &mut outcome.answer),
            Browse::Download(element, None) => return self.download(*element, &mut outcome.answer),
            Browse::Reload => self.ask_page("Page.reload", json!({ "ignoreCache": true })).map(drop),
            Browse::Click(element, click) => self.click(*element, click),
            Browse::Hover(element) => self.hover(*element, false).map(drop),
            Browse::Type { into, text, submits } => self.type_text(*into, text, *submits),
            Browse::Select(element, values) => self.select(*element, values),
            Browse::Press(element, chord) => self.press(*element, chord),
            Browse::Scroll(element, by) => self.scroll(*element, *by),
            Browse::Wait(until) => self.wait(until),
            Browse::Dialog { accepts, text } => self.answer_dialog(*accepts, text.as_deref()),
            Browse::Upload(element, paths) => self.upload(*element, paths),
        }
        .and_then(|()| self.settle())
    }

    fn wait(&mut self, until: &Until) -> Result<()> {
        let (words, is_wanted) = match until {
            Until::Time(time) => return self.rest(*time),
            Until::Shown(words) => (words, true),
            Until::Gone(words) => (words, false),
        };
        let plain = super::outline::plain(words);
        while self.words()?.contains(&plain) != is_wanted {
            if Instant::now() >= self.deadline {
                let message =
                    format!("the page {} {:?}", if is_wanted { "never showed" } else { "still shows" }, short(words));
                return Err(Error::new("timed_out", message, "take a snapshot, or give a longer timeout"));
            }
            self.rest(LOOK_EVERY)?;
        }
        Ok(())
    }

    fn answer_dialog(&mut self, accepts: bool, words: Option<&str>) -> Result<()> {
        let tab = self.browser.dialogs.first().and_then(|dialog| self.browser.tabs.get(&dialog.tab));
        let Some(session) = tab.map(|tab| tab.session.clone()) else {
            return Err(Error::new("dialog_not_found", "no dialog is open", "a page's own pop-up is in its snapshot"));
        };
        let offered = self.browser.dialogs.remove(0).default;
        let answer = json!({ "accept": accepts, "promptText": words.unwrap_or(&offered) });
        self.ask(&session, "Page.handleJavaScriptDialog", answer).map(drop)
    }

    fn screenshot(&mut self, is_full_page: bool, outcome: &mut Outcome) -> Result<()> {
        let mut wanted = json!({ "format": "png", "captureBeyondViewport": is_full_page });
        if is_full_page {
            let metrics = self.ask_page("Page.getLayoutMetrics", json!({}))?;
            let [width, height] =
                ["width", "height"].map(|side| metrics["cssContentSize"][side].as_f64().unwrap_or(1.0));
            (width.max(height) > TALLEST)
                .then(|| self.browser.announce(format!("the picture is cut at {TALLEST} pixels")));
            wanted["clip"] =
                json!({ "x": 0, "y": 0, "width": width.min(TALLEST), "height": height.min(TALLEST), "scale": 1 });
        }
        let picture = self.ask_page("Page.captureScreenshot", wanted)?;
        outcome.picture = BASE64_STANDARD.decode(text(&picture["data"])).unwrap_or_default();
        Ok(())
    }
}
