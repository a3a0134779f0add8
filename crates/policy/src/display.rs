//! The rules for a sandbox's browser and screens.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::rule::values;
use crate::{Policy, Rule};

/// Models' APIs take no larger picture, and Chromium makes no smaller window.
const WIDTHS: (u16, u16) = (500, 3840);
const HEIGHTS: (u16, u16) = (300, 2160);

/// Where the browser's programs, libraries and settings are. Whoever can write there can act as the browser.
#[rustfmt::skip]
const BROWSERS_SYSTEM: &[&str] = &[
    "/etc", "/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec",
    "/usr/local/bin", "/usr/local/lib", "/usr/share/X11", "/usr/share/chromium", "/opt/google",
];

/// In pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Screen {
    pub width: u16,
    pub height: u16,
}

impl FromStr for Screen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let side = |text: &str, (least, most)| text.trim().parse().ok().filter(|side| (least..=most).contains(side));
        let read = |(width, height)| Some(Self { width: side(width, WIDTHS)?, height: side(height, HEIGHTS)? });
        text.split_once(['x', '×']).and_then(read).ok_or_else(|| {
            format!("is not WIDTHxHEIGHT, from {}x{} to {}x{}", WIDTHS.0, HEIGHTS.0, WIDTHS.1, HEIGHTS.1)
        })
    }
}

impl fmt::Display for Screen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

/// What the browser opens for `text`, which may lack its scheme. An error completes a sentence that starts with it.
pub fn url(text: &str) -> Result<String, String> {
    let text = text.trim();
    let (start, rest) = text.split_at(text.find([':', '/', '?', '#']).unwrap_or(text.len()));
    let port = rest.strip_prefix(':').and_then(|rest| rest.split(['/', '?', '#']).next());
    let has_scheme = port.is_some_and(|port| port.parse::<u16>().is_err()) && !start.starts_with('[');
    match &*start.to_lowercase() {
        "" => Err("is not a URL".into()),
        _ if text.contains(char::is_control) => Err("is not a URL".into()),
        "http" | "https" | "file" | "data" if has_scheme => Ok(text.into()),
        "about" if rest == ":blank" => Ok(text.into()),
        _ if has_scheme => Err("is not an http, https, file or data URL".into()),
        host if port.is_some() || host == "localhost" || host.starts_with("127.") => Ok(format!("http://{text}")),
        _ => Ok(format!("https://{text}")),
    }
}

/// The part of the browser's system that a sandbox could change, if it can write to `folder`.
pub fn system_in_reach(folder: &Path) -> Option<&'static str> {
    BROWSERS_SYSTEM.iter().copied().find(|part| folder.starts_with(part) || Path::new(part).starts_with(folder))
}

impl Policy {
    pub fn has_display(&self) -> bool {
        self.has(&Rule::Display(true))
    }

    pub fn screen(&self) -> Screen {
        values!(self.rules, Screen).next().copied().unwrap_or(Screen { width: 1024, height: 768 })
    }

    pub fn start_url(&self) -> Option<&String> {
        values!(self.rules, StartUrl).next()
    }

    /// The commands that start with the programs' screen.
    pub fn launched(&self) -> std::collections::BTreeSet<&String> {
        values!(self.rules, Launch).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gets_the_scheme_that_a_person_would_mean() {
        let meant = [
            ("localhost:3000/a?b=c:d", "http://localhost:3000/a?b=c:d"),
            ("127.0.0.1", "http://127.0.0.1"),
            ("[::1]:80", "http://[::1]:80"),
            (" example.com/a:b ", "https://example.com/a:b"),
            ("HTTP://a", "HTTP://a"),
            ("about:blank", "about:blank"),
            ("javascript:1", "http://javascript:1"),
        ];
        meant.iter().for_each(|(text, whole)| assert_eq!(url(text).as_deref(), Ok(*whole)));
        for text in ["", "/a", "chrome://version", "view-source:file:///a", "javascript:f()", "about:flags", "a\nb"] {
            assert!(url(text).is_err(), "{text}");
        }
    }
}
