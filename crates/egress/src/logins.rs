//! The tokens of agents' logins. The host's file is looked at for each request, since the agent there replaces it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::time::Duration;

use sandtree_agents::login::{self, Token};
use sandtree_error::{Error, Result};
use sandtree_policy::network::Login;

use crate::state::lock;

/// How many of a login's tokens are still masked in replies. An earlier one may not have expired yet.
const REMEMBERED: usize = 4;

/// A file that is younger could change again and keep its times.
const SETTLED: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Logins(Mutex<BTreeMap<Login, Seen>>);

#[derive(Default)]
struct Seen {
    /// Newest first.
    tokens: Vec<Vec<u8>>,
    last: Option<Token>,
    /// Of the file that `last` is from, which can have many megabytes.
    version: Option<(u64, i64, i64)>,
}

impl Seen {
    fn current(&mut self, login: &Login) -> Result<&Token> {
        let found = login.file.metadata().ok();
        let settled =
            found.filter(|found| found.modified().is_ok_and(|at| at.elapsed().is_ok_and(|age| age > SETTLED)));
        let version = settled.map(|found| (found.ino(), found.ctime(), found.ctime_nsec()));
        let is_same = std::mem::replace(&mut self.version, version) == version && version.is_some();
        let token = match self.last.take() {
            Some(last) if is_same => last,
            last => match (login::read(login), last) {
                // Some agents rewrite the file in place.
                (Err(error), Some(last)) if error.code == login::UNREADABLE => last,
                (read, _) => read?,
            },
        };
        Ok(self.last.insert(token))
    }
}

impl Logins {
    /// Newest first, and with the reason where none may be sent.
    pub fn tokens(&self, login: &Login) -> (Vec<Vec<u8>>, Option<Error>) {
        let mut all = lock(&self.0);
        let seen = all.entry(login.clone()).or_default();
        let current = seen.current(login).and_then(|token| token.require_fresh(login).map(|()| token.value.clone()));
        if let Ok(token) = &current {
            seen.tokens.retain(|old| old != token.as_bytes());
            seen.tokens.insert(0, token.clone().into());
            seen.tokens.truncate(REMEMBERED);
        }
        (seen.tokens.clone(), current.err())
    }
}
