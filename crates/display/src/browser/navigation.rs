//! Going to pages, waiting until they have settled, and tabs.

use std::time::{Duration, Instant};

use sandtree_error::{Error, Result};
use sandtree_protocol::display::Tab as Listed;
use serde_json::{Value, json};

use super::events::{short, text};
use super::session::unless_refused;
use super::{Browser, Session};

/// How long a document that has come may go on loading and fetching before it is taken as it is.
const LOADING: Duration = Duration::from_secs(5);

/// Resolves once the document has not changed for 50 ms, or after 700.
const STILLNESS: &str = "new Promise(done => {
    const end = () => { watch.disconnect(); done(); }, most = setTimeout(end, 700);
    let quiet = setTimeout(end, 50);
    const watch = new MutationObserver(() => { clearTimeout(quiet); quiet = setTimeout(end, 50); });
    watch.observe(document, { subtree: true, childList: true, attributes: true, characterData: true });
})";

/// A page may have no timers, or its own.
const STILLNESS_PATIENCE: Duration = Duration::from_millis(1500);

impl Browser {
    fn is_navigating(&self) -> bool {
        self.tabs.get(&self.current).is_some_and(|tab| tab.is_navigating)
    }

    /// Until when something is expected that the page has asked for.
    fn expecting(&self) -> Option<Instant> {
        let leaving = self.tabs.get(&self.current).and_then(|tab| tab.leaving);
        leaving.max(self.opening.map(|(until, _)| until)).filter(|&until| Instant::now() < until)
    }

    fn is_loading(&self) -> bool {
        self.tabs.get(&self.current).is_some_and(|tab| !tab.loading.is_empty())
            || self.requests.values().any(|request| request.is_awaited && request.tab == self.current)
    }
}

impl Session<'_> {
    /// Waits for what the last action has set off: a new tab or document, its loading and requests, and its changes.
    pub(super) fn settle(&mut self) -> Result<()> {
        let mut limit = Instant::now() + LOADING;
        loop {
            let is_over = |is_on: fn(&Browser) -> bool| move |it: &Browser| !is_on(it) || !it.dialogs.is_empty();
            if let Some(until) = self.browser.expecting() {
                self.wait_for(until, is_over(|it| it.expecting().is_some()))?;
            }
            if self.browser.is_navigating() {
                if !self.wait_for(self.deadline, is_over(Browser::is_navigating))? {
                    return Err(self.overdue());
                }
                limit = Instant::now() + LOADING;
            }
            self.wait_for(limit.min(self.deadline), is_over(Browser::is_loading))?;
            self.require_no_dialog()?;
            let (page, current) = (self.page()?, self.browser.current);
            let id = self.post(&page, "Runtime.evaluate", json!({ "expression": STILLNESS, "awaitPromise": true }));
            let was_there = unless_refused(self.collect::<Value>(&page, id, Instant::now() + STILLNESS_PATIENCE))?;
            let browser = &mut *self.browser;
            let is_moving = browser.is_navigating() || browser.expecting().is_some() || browser.current != current;
            let is_busy = (browser.is_loading() || was_there.is_none()) && Instant::now() < limit;
            if !(is_moving || is_busy) || (Instant::now() >= self.deadline && !browser.is_navigating()) {
                browser.is_loading().then(|| browser.announce("the page is still loading".into()));
                return Ok(());
            }
        }
    }

    pub fn navigate(&mut self, url: &str) -> Result<()> {
        let answer = self.ask_page("Page.navigate", json!({ "url": url }))?;
        let why = super::events::net_error(&answer["errorText"]);
        // A page for an error is still a page, and a download is none.
        if ["", "net::ERR_HTTP_RESPONSE_CODE_FAILURE"].contains(&&*why) || answer["isDownload"] == true {
            return self.settle();
        }
        self.settle()?;
        self.browser.problems.iter_mut().for_each(|problem| problem.is_told = true);
        let hint = match &*why {
            "net::ERR_CONNECTION_REFUSED" => {
                "start its server in this sandbox first; another host must be allowed by the policy"
            }
            "net::ERR_INVALID_AUTH_CREDENTIALS" => "it asks for a login; write http://USER:PASSWORD@HOST",
            "net::ERR_ABORTED" => "the server sent no page, or the last page would not be left",
            _ if url.starts_with("file:") => "the browser has the files that the sandbox has",
            _ => "the browser has this sandbox's loopback, and only the hosts that its policy allows",
        };
        Err(Error::new("navigation_failed", format!("cannot open {}: {why}", short(url)), hint))
    }

    pub(super) fn go(&mut self, steps: i8) -> Result<()> {
        let history = self.ask_page("Page.getNavigationHistory", json!({}))?;
        let place = history["currentIndex"].as_u64().and_then(|at| at.checked_add_signed(steps.into()));
        let Some(entry) = place.and_then(|at| history["entries"].get(at as usize)) else {
            let message = format!("this tab has no {} page", if steps < 0 { "earlier" } else { "later" });
            return Err(Error::new("navigation_failed", message, "navigate takes a URL"));
        };
        self.ask_page("Page.navigateToHistoryEntry", json!({ "entryId": entry["id"] })).and_then(|_| self.settle())
    }

    pub(super) fn tabs(&mut self) -> Result<Vec<Listed>> {
        let all = self.ask("", "Target.getTargets", json!({}))?;
        let listed = |(&tab, own): (&u64, &super::Tab)| {
            let info = all["targetInfos"].as_array()?.iter().find(|info| info["targetId"] == own.target)?;
            let (url, title) = (text(&info["url"]).into(), short(text(&info["title"])));
            Some(Listed { tab, url, title, current: tab == self.browser.current })
        };
        Ok(self.browser.tabs.iter().filter_map(listed).collect())
    }

    pub(super) fn new_tab(&mut self) -> Result<()> {
        let last = self.browser.last_tab;
        self.ask("", "Target.createTarget", json!({ "url": "about:blank" }))?;
        if self.wait_for(self.deadline, |browser| browser.last_tab > last)? {
            self.await_tab()
        } else {
            Err(self.overdue())
        }
    }

    /// Waits until a new tab has taken its settings. Chromium's renderer can crash if a navigation overtakes them.
    pub(super) fn await_tab(&mut self) -> Result<()> {
        self.ask_page("Page.getFrameTree", json!({})).map(drop)
    }

    fn target_of(&self, tab: u64) -> Result<String> {
        let missing = || Error::new("tab_not_found", format!("there is no tab {tab}"), "the action tabs lists them");
        self.browser.tabs.get(&tab).map(|tab| tab.target.clone()).ok_or_else(missing)
    }

    pub(super) fn select_tab(&mut self, tab: u64) -> Result<()> {
        self.ask("", "Target.activateTarget", json!({ "targetId": self.target_of(tab)? }))?;
        self.browser.current = tab;
        Ok(())
    }

    /// The browser would end with its last.
    pub(super) fn close_tab(&mut self, tab: u64) -> Result<()> {
        let target = self.target_of(tab)?;
        (self.browser.tabs.len() == 1).then(|| self.new_tab()).transpose()?;
        self.ask("", "Target.closeTarget", json!({ "targetId": target }))?;
        self.wait_for(self.deadline, |browser| !browser.tabs.contains_key(&tab))?;
        self.select_tab(self.browser.current)
    }

    /// Opens another browser's tabs, in their order. Gives the first failure.
    pub(super) fn reopen(&mut self, tabs: &[Listed]) -> Result<()> {
        let (mut current, mut outcome) = (self.browser.current, Ok(()));
        for (at, tab) in tabs.iter().enumerate() {
            (at > 0).then(|| self.new_tab()).transpose()?;
            current = if tab.current { self.browser.current } else { current };
            outcome = outcome.and(sandtree_policy::display::url(&tab.url).map_or(Ok(()), |url| self.navigate(&url)));
        }
        self.select_tab(current)?;
        // The address bar would have the keyboard.
        self.browser.tell(&self.page()?, "Page.bringToFront", json!({}));
        outcome
    }
}
