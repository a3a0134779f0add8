//! Asking the browser and waiting for it, within one order's time.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use sandtree_error::{Context, Error, Result};
use sandtree_protocol::display::Dialog;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Browser, Tab, ended};

/// The least that the browser has for an answer, so that it is not taken to hang when an order's time is nearly up.
const LEAST: Duration = Duration::from_secs(5);

pub(super) const DIALOG_OPEN: &str = "dialog_open";

/// The browser has understood, and says that it cannot be done.
pub(super) const REFUSED: &str = "browser_refused";

pub struct Session<'a> {
    pub(super) browser: &'a mut Browser,
    caller: BorrowedFd<'a>,
    pub(super) deadline: Instant,
}

pub(super) fn dialog_open(Dialog { tab, kind, message, .. }: &Dialog) -> Error {
    let message = format!("tab {tab} waits for an answer to its {kind} dialog: {message:?}");
    Error::new(DIALOG_OPEN, message, "accept or dismiss it with the action dialog")
}

fn refused(why: &str) -> Error {
    Error::new(REFUSED, format!("the browser cannot do that: {why}"), "take a new snapshot, and try again")
}

/// `None` where the browser has refused, as it does for what has just gone.
pub(super) fn unless_refused<T>(result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| if error.code == REFUSED { Ok(None) } else { Err(error) })
}

impl<'a> Session<'a> {
    pub(super) fn new(browser: &'a mut Browser, caller: BorrowedFd<'a>, patience: Duration) -> Self {
        browser.awaited.clear();
        browser.requests.values_mut().for_each(|request| request.is_awaited = false);
        Self { browser, caller, deadline: Instant::now() + patience }
    }

    pub fn require_alive(&mut self) -> Result<()> {
        let Some((why, is_told)) = &mut self.browser.end else { return Ok(()) };
        *is_told = true;
        Err(why.clone())
    }

    pub(super) fn require_no_dialog(&self) -> Result<()> {
        self.browser.dialogs.first().map_or(Ok(()), |dialog| Err(dialog_open(dialog)))
    }

    pub(super) fn tab(&self) -> Result<&Tab> {
        self.browser.tabs.get(&self.browser.current).ok_or_else(|| refused("its last tab has closed"))
    }

    /// The session of the current tab.
    pub(super) fn page(&self) -> Result<String> {
        self.tab().map(|tab| tab.session.clone())
    }

    /// The same, where that waits for its next document.
    fn navigating_page(&self) -> Option<String> {
        self.tab().ok().filter(|tab| tab.is_navigating).map(|tab| tab.session.clone())
    }

    /// Gives whether that came to be so in time.
    pub(super) fn wait_for(&mut self, until: Instant, is_so: impl Fn(&Browser) -> bool) -> Result<bool> {
        loop {
            self.require_alive()?;
            if is_so(self.browser) || Instant::now() >= until {
                return Ok(is_so(self.browser));
            }
            if crate::wait(self.caller, Some(self.browser), Some(until)).doing(|| "wait for the browser")? {
                // The page would answer nothing until its server has.
                self.navigating_page().inspect(|session| _ = self.browser.tell(session, "Page.stopLoading", json!({})));
                return Err(crate::cancelled());
            }
        }
    }

    pub(super) fn rest(&mut self, time: Duration) -> Result<()> {
        self.wait_for(Instant::now() + time, |browser| !browser.dialogs.is_empty())?;
        self.require_no_dialog()
    }

    /// Gives the id of the answer.
    pub(super) fn post(&mut self, session: &str, method: &str, params: Value) -> u64 {
        let id = self.browser.tell(session, method, params);
        self.browser.awaited.insert(id, None);
        id
    }

    /// `None` where it has not come by `until`. A page answers nothing while any has a dialog, since they can share a process.
    pub(super) fn collect<T: DeserializeOwned>(&mut self, session: &str, id: u64, until: Instant) -> Result<Option<T>> {
        let is_gone = |browser: &Browser| !session.is_empty() && !browser.targets.contains_key(session);
        let is_blocked = |browser: &Browser| !session.is_empty() && !browser.dialogs.is_empty();
        self.wait_for(until, |it| it.awaited.get(&id).is_some_and(Option::is_some) || is_gone(it) || is_blocked(it))?;
        match self.browser.awaited.remove(&id).flatten().map(|answer| answer.result.ok_or(answer.error)) {
            Some(Ok(result)) => serde_json::from_str(result.get()).map_err(|cause| refused(&cause.to_string())),
            Some(Err(error)) => Err(refused(error["message"].as_str().unwrap_or_default())),
            None if is_gone(self.browser) => Err(refused("the page has closed")),
            None if is_blocked(self.browser) => self.require_no_dialog().map(|()| None),
            None => Ok(None),
        }
    }

    pub(super) fn ask_for<T: DeserializeOwned>(&mut self, session: &str, method: &str, params: Value) -> Result<T> {
        let id = self.post(session, method, params);
        self.collect(session, id, self.deadline.max(Instant::now() + LEAST))?.ok_or_else(|| self.overdue())
    }

    pub(super) fn ask(&mut self, session: &str, method: &str, params: Value) -> Result<Value> {
        self.ask_for(session, method, params)
    }

    pub(super) fn ask_page(&mut self, method: &str, params: Value) -> Result<Value> {
        self.ask(&self.page()?, method, params)
    }

    /// For when the browser has not done something in time. Only a server that is slow leaves it in working order.
    pub(super) fn overdue(&mut self) -> Error {
        if let Some(session) = self.navigating_page() {
            let (id, until) = (self.post(&session, "Page.stopLoading", json!({})), Instant::now() + LEAST);
            let _ = self.collect::<Value>(&session, id, until);
            let id = self.post(&session, "Runtime.evaluate", json!({ "expression": "0" }));
            if !matches!(self.collect::<Value>(&session, id, until), Ok(None)) {
                let hint = "see that its server answers, or give a longer timeout";
                return Error::new("timed_out", "the page did not come in time, and its loading was stopped", hint);
            }
        }
        let why = ended("browser_hung", "the browser has stopped answering, so it was ended");
        self.browser.end = Some((why.clone(), true));
        why
    }
}
