//! Follows what the browser says unasked: tabs, frames, loading, requests, dialogs and errors.

use std::time::{Duration, Instant};

use sandtree_protocol::display::Dialog;
use serde_json::{Value, json};

use super::{Browser, Problem, Request, Tab, Target, ended};

/// How many are kept, and how many characters of each.
const PROBLEMS: usize = 200;
const WORDS: usize = 500;
const NEWS: usize = 20;

/// Others, such as images and streams of events, are not waited for.
const AWAITED: [&str; 5] = ["Document", "Fetch", "Script", "Stylesheet", "XHR"];

/// How long after a page has asked for it a navigation starts, or a tab opens, if it ever does.
const LEAVING: Duration = Duration::from_millis(500);
const OPENING: Duration = Duration::from_secs(3);

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn short(text: &str) -> String {
    let more = if text.chars().nth(WORDS).is_some() { "..." } else { "" };
    format!("{text:.WORDS$}{more}").replace(char::is_control, " ")
}

/// Each target of that kind waits until its first events can be heard.
pub(super) fn attaching(kind: &str) -> Value {
    json!({ "autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true, "filter": [{ "type": kind }] })
}

/// Chromium has only a loopback, and so says of any name that it does not find that it is offline.
pub(super) fn net_error(text: &Value) -> String {
    self::text(text).replace("INTERNET_DISCONNECTED", "NAME_NOT_RESOLVED")
}

/// Those are heard of with their methods. A WebSocket is no request.
fn is_of_a_request(entry: &Value) -> bool {
    entry["source"] == "network" && !text(&entry["text"]).starts_with("WebSocket")
}

/// A value of the page's, as a console shows it.
fn shown(value: &Value) -> String {
    match (&value["value"], value["description"].as_str()) {
        (Value::String(text), _) => text.clone(),
        (_, Some(description)) => Vec::from_iter(description.lines().take(2).map(str::trim)).join(" "),
        (other, None) => other.to_string(),
    }
}

impl Browser {
    pub(super) fn hear(&mut self, session: &str, method: &str, event: &Value) {
        let (domain, name) = method.split_once('.').unwrap_or_default();
        match (domain, name, self.targets.get(session).map(|target| target.tab)) {
            ("Target", "attachedToTarget", _) => self.attach(session, event),
            ("Target", "detachedFromTarget", _) => self.detach(text(&event["sessionId"])),
            ("Fetch", "requestPaused", _) => self.admit_file(event),
            ("Browser", ..) => self.hear_of_download(name, event),
            ("Inspector", "targetCrashed", Some(tab))
                if self.tabs.get(&tab).is_some_and(|it| it.session == session) =>
            {
                self.give_up(ended("browser_crashed", &format!("the page in tab {tab} has crashed")));
            }
            ("Inspector", "targetCrashed", Some(tab)) => {
                self.detach(session);
                self.complain(tab, "a frame has crashed");
            }
            ("Page", _, Some(tab)) => self.hear_of_page(session, tab, name, event),
            ("Network", _, Some(tab)) => self.hear_of_request(tab, name, event),
            ("Runtime", "consoleAPICalled", Some(tab)) if matches!(text(&event["type"]), "error" | "assert") => {
                let values = Vec::from_iter(event["args"].as_array().into_iter().flatten().map(shown));
                self.complain(tab, &format!("console error: {}", values.join(" ")));
            }
            ("Runtime", "exceptionThrown", Some(tab)) => {
                let details = &event["exceptionDetails"];
                let thrown = details.get("exception").map(shown).unwrap_or_default();
                self.complain(tab, &format!("{} {thrown}", text(&details["text"])));
            }
            ("Log", "entryAdded", Some(tab))
                if event["entry"]["level"] == "error" && !is_of_a_request(&event["entry"]) =>
            {
                self.complain(tab, &format!("console error: {}", text(&event["entry"]["text"])));
            }
            _ => {}
        }
    }

    pub(super) fn announce(&mut self, words: String) {
        self.news.extend((self.news.len() < NEWS).then_some(words));
    }

    fn complain(&mut self, tab: u64, words: &str) {
        self.problems.push_back(Problem { tab, words: short(words), is_told: false });
        self.problems.drain(..self.problems.len().saturating_sub(PROBLEMS));
    }

    fn attach(&mut self, parent: &str, event: &Value) {
        let (session, info) = (text(&event["sessionId"]), &event["targetInfo"]);
        let id = text(&info["targetId"]).to_owned();
        let tab = self.targets.get(parent).map(|parent| parent.tab).unwrap_or_else(|| {
            self.last_tab += 1;
            let is_navigating =
                self.opening.take().is_some_and(|(_, loads)| loads) && event["waitingForDebugger"] == true;
            let tab = Tab {
                session: session.into(),
                target: id.clone(),
                is_navigating,
                opener: self.current,
                ..Tab::default()
            };
            self.tabs.insert(self.last_tab, tab);
            self.current = self.last_tab;
            self.announce(format!("tab {} has opened, and is now the current one", self.last_tab));
            if let Some(size) = self.headless {
                let metrics =
                    json!({ "width": size.width, "height": size.height, "deviceScaleFactor": 1, "mobile": false });
                self.tell(session, "Emulation.setDeviceMetricsOverride", metrics);
            }
            self.tell(session, "Emulation.setFocusEmulationEnabled", json!({ "enabled": true }));
            self.last_tab
        });
        self.targets.insert(session.into(), Target { id, tab, parent: (!parent.is_empty()).then(|| parent.into()) });
        for domain in ["Page", "Runtime", "Log"] {
            self.tell(session, &format!("{domain}.enable"), json!({}));
        }
        // No body is ever asked for.
        self.tell(session, "Network.enable", json!({ "maxTotalBufferSize": 0, "maxResourceBufferSize": 0 }));
        // With only a loopback, pages would be told that they are offline, and many then fetch nothing.
        let online =
            json!({ "offline": false, "latency": 1, "downloadThroughput": 1 << 30, "uploadThroughput": 1 << 30 });
        self.tell(session, "Network.overrideNetworkState", online);
        self.tell(session, "Target.setAutoAttach", attaching("iframe"));
        self.tell(session, "Runtime.runIfWaitingForDebugger", json!({}));
    }

    fn detach(&mut self, session: &str) {
        self.refs.forget(session);
        let Some(Target { id, tab, parent }) = self.targets.remove(session) else { return };
        if parent.is_some() {
            return self.tabs.get_mut(&tab).into_iter().for_each(|tab| _ = tab.loading.remove(&id));
        }
        let opener = self.tabs.remove(&tab).map(|tab| tab.opener).filter(|opener| self.tabs.contains_key(opener));
        self.targets.retain(|_, target| target.tab != tab);
        self.dialogs.retain(|dialog| dialog.tab != tab);
        self.requests.retain(|_, request| request.tab != tab);
        self.announce(format!("tab {tab} has closed"));
        if self.current == tab {
            self.current = opener.or(self.tabs.keys().next_back().copied()).unwrap_or_default();
        }
    }

    fn hear_of_page(&mut self, session: &str, number: u64, name: &str, event: &Value) {
        let frame = event["frameId"].as_str().unwrap_or(text(&event["frame"]["id"]));
        let Some(tab) = self.tabs.get_mut(&number) else { return };
        let is_top = frame == tab.target;
        match name {
            "frameRequestedNavigation" if event["disposition"] == "currentTab" => {
                tab.leaving = Some(Instant::now() + LEAVING);
            }
            "frameStartedNavigating" if is_top => {
                tab.is_navigating = !text(&event["navigationType"]).ends_with("ameDocument")
            }
            "frameStartedLoading" => (tab.leaving, _) = (None, tab.loading.insert(frame.into())),
            "frameStoppedLoading" if is_top => (tab.is_navigating, tab.loading) = Default::default(),
            "frameStoppedLoading" | "frameDetached" => _ = tab.loading.remove(frame),
            "navigatedWithinDocument" => tab.leaving = None,
            "frameNavigated" if self.targets.get(session).is_some_and(|target| target.id == frame) => {
                // The next process numbers its nodes anew.
                self.refs.forget(session);
                if is_top {
                    tab.is_navigating = false;
                    self.problems.retain(|it| it.tab != number || !it.is_told);
                    self.requests.retain(|id, it| it.tab != number || *id == event["frame"]["loaderId"]);
                }
            }
            "windowOpen" => {
                self.opening = Some((Instant::now() + OPENING, text(&event["url"]).starts_with(['h', 'f'])))
            }
            "javascriptDialogOpening" => {
                let (kind, message) = (text(&event["type"]).into(), short(text(&event["message"])));
                self.dialogs.push(Dialog { tab: number, kind, message, default: text(&event["defaultPrompt"]).into() });
            }
            "javascriptDialogClosed" => self.dialogs.retain(|dialog| dialog.tab != number),
            "fileChooserOpened" => {
                self.chooser =
                    event["backendNodeId"].as_u64().map(|node| (session.into(), node, event["mode"] != "selectSingle"))
            }
            _ => {}
        }
    }

    fn hear_of_request(&mut self, tab: u64, name: &str, event: &Value) {
        let (id, status) = (text(&event["requestId"]), event["response"]["status"].as_u64().unwrap_or_default());
        let failure = match name {
            "requestWillBeSent" => {
                let what = format!("{} {:.200}", text(&event["request"]["method"]), text(&event["request"]["url"]));
                self.requests
                    .insert(id.into(), Request { what, tab, is_awaited: AWAITED.contains(&text(&event["type"])) });
                return;
            }
            "responseReceived" if status >= 400 => Some(status.to_string()),
            "responseReceived" if event["response"]["mimeType"] == "text/event-stream" => None,
            "loadingFailed" if event["canceled"] != true => Some(net_error(&event["errorText"])),
            "loadingFailed" | "loadingFinished" => None,
            _ => return,
        };
        // The browser asks for the icon by itself.
        let request = self.requests.remove(id).filter(|request| !request.what.ends_with("/favicon.ico"));
        request
            .zip(failure)
            .into_iter()
            .for_each(|(it, why)| self.complain(tab, &format!("{} failed: {why}", it.what)));
    }
}
