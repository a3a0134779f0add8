//! Files into and out of the browser. It has the sandbox's read-only, and must give away none of the compartment's own.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::fs::{Mode, OFlags};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{ByteString, HostPath, fd_path, random_hex};
use sandtree_protocol::display::{Answer, Click, KEYMAPS, MAX_FILE, Ref, SOCKETS};
use serde_json::{Value, json};

use super::element::unusable;
use super::events::{net_error, short, text};
use super::{Browser, Session};

/// The profile and the cookie of the screen are in the first, and the second leads to them.
const OWN: [&str; 4] = ["/dev", "/proc", SOCKETS, KEYMAPS];

const CURL: &str = "see the action console, or use a command such as curl";

/// How many downloads wait to be saved. They are in memory.
const WAITING: usize = 8;

/// How long after a click a file chooser opens or a download starts, if it ever does.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Download {
    id: String,
    name: String,
    /// Whether it is whole, once it has ended.
    outcome: Option<bool>,
}

/// A handle, and the path that it has with no link.
fn find(path: &Path) -> io::Result<(File, PathBuf)> {
    let handle = File::from(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
    let real = fs::read_link(fd_path(handle.as_fd()))?;
    if OWN.iter().any(|own| real.starts_with(own)) || !real.is_absolute() {
        return Err(rustix::io::Errno::ACCESS.into());
    }
    Ok((handle, real))
}

fn copy_in(path: &Path, folder: &Path) -> io::Result<PathBuf> {
    let (handle, _) = find(path)?;
    if !handle.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE) {
        return Err(io::Error::other(format!("it is no file of at most {} MiB", MAX_FILE >> 20)));
    }
    let copy = folder.join(path.file_name().unwrap_or("file".as_ref()));
    fs::create_dir_all(folder)?;
    io::copy(&mut File::open(fd_path(handle.as_fd()))?.take(MAX_FILE), &mut File::create(&copy)?).map(|_| copy)
}

impl Browser {
    pub(super) fn downloads_folder(&self) -> PathBuf {
        self.home.0.join("downloads")
    }

    /// For each request of a `file:` URL.
    pub(super) fn admit_file(&mut self, event: &Value) {
        let url =
            text(&event["request"]["url"]).trim_start_matches("file://").split(['?', '#']).next().unwrap_or_default();
        let path = Vec::from_iter(percent_encoding::percent_decode_str(&url[url.find('/').unwrap_or(0)..]));
        let id = &event["requestId"];
        match find(Path::new(OsStr::from_bytes(&path))) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                self.tell("", "Fetch.failRequest", json!({ "requestId": id, "errorReason": "AccessDenied" }))
            }
            _ => self.tell("", "Fetch.continueRequest", json!({ "requestId": id })),
        };
    }

    pub(super) fn hear_of_download(&mut self, name: &str, event: &Value) {
        let id = text(&event["guid"]);
        if name == "downloadWillBegin" {
            let name = short(text(&event["suggestedFilename"])).replace('/', "_");
            self.announce(format!("the page offers {name:?}, which the action download saves"));
            self.downloads.push(Download { id: id.into(), name, outcome: None });
            if self.downloads.len() > WAITING {
                let oldest = self.downloads.remove(0);
                self.drop_download(&oldest);
            }
        } else if event["receivedBytes"].as_f64() > Some(MAX_FILE as f64) && event["state"] == "inProgress" {
            self.tell("", "Browser.cancelDownload", json!({ "guid": id }));
        } else if let Some(download) = self.downloads.iter_mut().find(|download| download.id == id) {
            download.outcome = (event["state"] != "inProgress").then(|| event["state"] == "completed");
        }
    }

    fn drop_download(&mut self, Download { id, .. }: &Download) {
        self.tell("", "Browser.cancelDownload", json!({ "guid": id }));
        let _ = fs::remove_file(self.downloads_folder().join(id));
    }
}

impl Session<'_> {
    /// The element is a file input, or something whose click opens one.
    pub(super) fn upload(&mut self, given: Ref, paths: &[HostPath]) -> Result<()> {
        let (element, folder) = (self.element(given)?, self.browser.home.0.join("uploads"));
        let copy = |path: &HostPath| copy_in(path, &folder.join(random_hex(8))).doing(|| format!("upload {path}"));
        let copies =
            paths.iter().map(|path| copy(path).map(|it| it.display().to_string())).collect::<Result<Vec<_>>>()?;
        let (mut session, mut node) = (element.session.clone(), element.node);
        let takes = self.apply(&element, "check", Value::Null)?["value"].as_u64().unwrap_or_default();
        let mut takes_several = takes > 1;
        if takes == 0 {
            self.browser.chooser = None;
            self.ask(&session, "Page.setInterceptFileChooserDialog", json!({ "enabled": true }))?;
            let clicked = self.click(given, &Click { count: 1, ..Click::default() });
            let opened = clicked.and_then(|()| self.wait_for(Instant::now() + PATIENCE, |it| it.chooser.is_some()));
            self.browser.tell(&session, "Page.setInterceptFileChooserDialog", json!({ "enabled": false }));
            let chooser = opened.map(|_| self.browser.chooser.take())?;
            (session, node, takes_several) =
                chooser.ok_or_else(|| unusable(given, "a click on it asks for no file"))?;
        }
        if paths.len() > 1 && !takes_several {
            return Err(unusable(given, "it takes one file"));
        }
        self.ask(&session, "DOM.setFileInputFiles", json!({ "backendNodeId": node, "files": copies })).map(drop)
    }

    /// With the tab's cookies, and without leaving its page.
    pub(super) fn fetch(&mut self, url: &str, answer: &mut Answer) -> Result<()> {
        let failed = |why: &str| Error::new("download_failed", format!("cannot download {}: {why}", short(url)), CURL);
        let options = json!({ "disableCache": true, "includeCredentials": true });
        let wanted = json!({ "frameId": self.tab()?.target, "url": url, "options": options });
        let loaded = self.ask_page("Network.loadNetworkResource", wanted).map_err(|error| failed(&error.message))?;
        let (resource, mut bytes) = (&loaded["resource"], Vec::new());
        if resource["success"] != true {
            let status = resource["httpStatusCode"].as_f64().filter(|&status| status >= 400.0);
            return Err(failed(&status.map_or_else(|| net_error(&resource["netErrorName"]), |it| it.to_string())));
        }
        let stream = json!({ "handle": resource["stream"] });
        while bytes.len() as u64 <= MAX_FILE {
            let part = self.ask_page("IO.read", stream.clone())?;
            match text(&part["data"]) {
                data if part["base64Encoded"] == true => bytes.extend(BASE64_STANDARD.decode(data).unwrap_or_default()),
                data => bytes.extend(data.bytes()),
            }
            if part["eof"] == true {
                let name = url.split(['?', '#']).next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
                let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy().replace('/', "_");
                answer.file = Some((name, ByteString(bytes)));
                break;
            }
        }
        self.ask_page("IO.close", stream)?;
        answer.file.as_ref().map(drop).ok_or_else(|| failed(&format!("it has more than {} MiB", MAX_FILE >> 20)))
    }

    pub(super) fn download(&mut self, element: Option<Ref>, answer: &mut Answer) -> Result<()> {
        let is_fresh = element.is_some();
        let earlier = Vec::from_iter(self.browser.downloads.iter().filter(|_| is_fresh).map(|it| it.id.clone()));
        let find = |browser: &Browser| browser.downloads.iter().position(|it| !earlier.contains(&it.id));
        element
            .map(|it| self.click(it, &Click { count: 1, ..Click::default() }).and_then(|()| self.settle()))
            .transpose()?;
        if !self.wait_for(Instant::now() + if is_fresh { PATIENCE } else { Duration::ZERO }, |it| find(it).is_some())? {
            let hint = "for something that the browser shows, give its URL";
            return Err(Error::new("download_not_found", "no download has started", hint));
        }
        let has_ended =
            self.wait_for(self.deadline, |it| find(it).is_none_or(|at| it.downloads[at].outcome.is_some()))?;
        let Some(download) = find(self.browser).filter(|_| has_ended).map(|at| self.browser.downloads.remove(at))
        else {
            return Err(Error::new(
                "timed_out",
                "the download has not ended yet",
                "download with no ref or URL waits on",
            ));
        };
        let bytes = fs::read(self.browser.downloads_folder().join(&download.id)).ok();
        self.browser.drop_download(&download);
        self.browser.news.retain(|words| !words.starts_with(&format!("the page offers {:?}", download.name)));
        let bytes = bytes.filter(|bytes| download.outcome == Some(true) && bytes.len() as u64 <= MAX_FILE).ok_or_else(
            || {
                let message =
                    format!("the download of {:?} failed, or has more than {} MiB", download.name, MAX_FILE >> 20);
                Error::new("download_failed", message, CURL)
            },
        )?;
        answer.file = Some((download.name, ByteString(bytes)));
        Ok(())
    }
}
