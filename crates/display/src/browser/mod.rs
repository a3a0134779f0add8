//! Chromium, driven over the DevTools protocol.
//!
//! A [`Browser`] follows its events at all times. A [`Session`] is one order's use of it, with that order's deadline.

mod actions;
mod chromium;
mod element;
mod events;
mod files;
mod input;
mod navigation;
mod outline;
mod pipe;
mod session;
mod snapshot;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use sandtree_error::{Context, Error, Result};
use sandtree_policy::display::Screen;
use sandtree_protocol::display::{Dialog, Order};
use serde_json::{Value, json};

use self::files::Download;
use self::pipe::{Message, Pipe};
pub use self::session::Session;
use self::snapshot::Refs;
use crate::process::{Home, Process};

/// How long it has to start, and to write its profile as it ends.
const STARTING: Duration = Duration::from_secs(40);
const CLOSING: Duration = Duration::from_secs(5);

pub struct Browser {
    process: Process,
    pipe: Pipe,
    home: Home,
    /// Where it has no screen: the size of its pages.
    headless: Option<Screen>,
    /// Why it is of no more use, and whether a caller has heard that.
    end: Option<(Error, bool)>,
    /// The answers that are waited for.
    awaited: HashMap<u64, Option<Message>>,
    tabs: BTreeMap<u64, Tab>,
    current: u64,
    last_tab: u64,
    /// By session: the tabs, and the frames that have a process of their own.
    targets: HashMap<String, Target>,
    /// Until when a tab that a page has asked for is waited for, and whether it is to load anything.
    opening: Option<(Instant, bool)>,
    requests: HashMap<String, Request>,
    dialogs: Vec<Dialog>,
    problems: VecDeque<Problem>,
    downloads: Vec<Download>,
    /// The input for which a page has last opened a file chooser, and whether that takes several.
    chooser: Option<(String, u64, bool)>,
    /// What has happened since the last answer.
    news: Vec<String>,
    refs: Refs,
}

#[derive(Default)]
struct Tab {
    session: String,
    /// Also the id of its top frame.
    target: String,
    /// The tab that was the current one when this opened.
    opener: u64,
    /// The page has asked to go elsewhere, and may not be let.
    leaving: Option<Instant>,
    /// Its next document has yet to come. Until then the page answers nothing.
    is_navigating: bool,
    /// The frames that are.
    loading: HashSet<String>,
}

struct Target {
    id: String,
    tab: u64,
    /// The session that has its frame's element.
    parent: Option<String>,
}

struct Request {
    what: String,
    tab: u64,
    /// Whether a page's state is likely to depend on it, and it came with the present order.
    is_awaited: bool,
}

struct Problem {
    tab: u64,
    words: String,
    is_told: bool,
}

fn ended(code: &'static str, what: &str) -> Error {
    Error::new(code, format!("{what}, and its pages are lost"), "the next call starts a new browser")
}

fn crashed() -> Error {
    ended("browser_crashed", "the browser has crashed, or was closed")
}

impl Browser {
    pub fn start(
        order: &Order,
        screen: Option<&[(String, String)]>,
        last_ref: u64,
        caller: BorrowedFd,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let home = Home::new().doing(|| "make the browser's profile")?;
        let has_own_sandbox = chromium::can_have_own_sandbox();
        notes.extend(
            (!has_own_sandbox).then(|| "Chromium cannot have its own sandbox here, so only ours confines it".into()),
        );
        Self::start_in(home, order, (screen, has_own_sandbox), last_ref, caller)
    }

    fn start_in(
        home: Home,
        order: &Order,
        (screen, has_own_sandbox): (Option<&[(String, String)]>, bool),
        last_ref: u64,
        caller: BorrowedFd,
    ) -> Result<Self> {
        let (process, pipe) = chromium::start(&home, order, screen, has_own_sandbox)?;
        let (end, awaited, tabs, current, last_tab, targets, opening) = Default::default();
        let (requests, dialogs, problems, downloads, chooser, news) = Default::default();
        let (headless, refs) = (screen.is_none().then_some(order.screen), Refs::after(last_ref));
        #[rustfmt::skip]
        let mut browser = Self {
            process, pipe, home, headless, end, awaited, tabs, current, last_tab, targets, opening, requests, dialogs,
            problems, downloads, chooser, news, refs,
        };
        let path = browser.downloads_folder();
        let downloading = json!({ "behavior": "allowAndName", "downloadPath": path, "eventsEnabled": true });
        browser.tell("", "Browser.setDownloadBehavior", downloading);
        browser.tell("", "Fetch.enable", json!({ "patterns": [{ "urlPattern": "file:*" }] }));
        browser.tell("", "Target.setAutoAttach", events::attaching("page"));
        let mut session = Session::new(&mut browser, caller, STARTING);
        if !session.wait_for(Instant::now() + STARTING, |browser| !browser.tabs.is_empty()).unwrap_or(false) {
            let message = format!("the browser did not start: {}", browser.process.last_words());
            let hint = "remove the cause and call again; it needs about 500 MB and 150 threads within any limits";
            return Err(Error::new("display_failed", message, hint));
        }
        session.await_tab()?;
        browser.news.clear();
        Ok(browser)
    }

    pub fn can_move(&self) -> bool {
        self.headless.is_some() && self.end.is_none()
    }

    /// A browser with no screen cannot be given one. So it starts again, with its profile, cookies and tabs.
    pub fn move_to(
        mut self,
        screen: &[(String, String)],
        order: &Order,
        caller: BorrowedFd,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let mut session = self.session(order, caller);
        let (tabs, cookies) = (session.tabs()?, session.ask("", "Storage.getCookies", json!({}))?);
        session.browser.tell("", "Browser.close", json!({}));
        let _ = session.wait_for(Instant::now() + CLOSING, |_| false);
        let Self { process, home, refs, downloads, .. } = self;
        drop(process);
        let own_sandbox = chromium::can_have_own_sandbox();
        let mut moved = Self::start_in(home, order, (Some(screen), own_sandbox), refs.last(), caller)?;
        moved.downloads = downloads;
        moved.tell("", "Storage.setCookies", cookies);
        notes
            .push("the browser has moved to its screen, for good; its tabs were loaded again, and refs are new".into());
        notes.extend(moved.session(order, caller).reopen(&tabs).err().map(|error| error.message));
        moved.news.clear();
        Ok(moved)
    }

    pub fn session<'a>(&'a mut self, order: &Order, caller: BorrowedFd<'a>) -> Session<'a> {
        Session::new(self, caller, order.patience)
    }

    pub fn last_ref(&self) -> u64 {
        self.refs.last()
    }

    pub fn has_told_of_end(&self) -> bool {
        matches!(self.end, Some((_, true)))
    }

    pub fn lose_screen(&mut self) {
        self.headless.is_none().then(|| self.give_up(ended("browser_crashed", "the browser's screen has ended")));
    }

    fn give_up(&mut self, why: Error) {
        self.end.get_or_insert((why, false));
    }

    /// What to poll, while it may say anything.
    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        self.end.is_none().then(|| self.pipe.as_fd())
    }

    /// Takes in what it has said.
    pub fn attend(&mut self) {
        let Ok(messages) = self.pipe.receive() else {
            return self.give_up(crashed());
        };
        for message in messages {
            match message.id {
                Some(id) => self.awaited.get_mut(&id).into_iter().zip([message]).for_each(|(it, new)| *it = Some(new)),
                None => self.hear(&message.session_id, &message.method, &message.params),
            }
        }
    }

    /// Gives the id of the answer, which is dropped unless it is awaited.
    fn tell(&mut self, session: &str, method: &str, params: Value) -> u64 {
        let sent = self.pipe.send(session, method, &params);
        sent.inspect_err(|_| self.give_up(crashed())).unwrap_or(0)
    }
}
