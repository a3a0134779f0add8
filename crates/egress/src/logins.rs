//! The tokens of agents' logins. Each is read from the host's file for each request, since the agent there replaces it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use sandtree_agents::login;
use sandtree_error::Error;
use sandtree_policy::network::Login;

use crate::state::lock;

/// How many of a login's tokens are still masked in replies. An earlier one may not have expired yet.
const REMEMBERED: usize = 4;

#[derive(Default)]
pub struct Logins(Mutex<BTreeMap<Login, Seen>>);

#[derive(Default)]
struct Seen {
    /// Newest first.
    tokens: Vec<Vec<u8>>,
    is_good: bool,
}

impl Logins {
    /// Newest first, and with the reason where none may be sent.
    pub fn tokens(&self, login: &Login) -> (Vec<Vec<u8>>, Option<Error>) {
        let mut all = lock(&self.0);
        let Seen { tokens, is_good } = all.entry(login.clone()).or_default();
        let failure = match login::current(login) {
            Ok(token) => {
                tokens.retain(|old| old != token.as_bytes());
                tokens.insert(0, token.into());
                tokens.truncate(REMEMBERED);
                None
            }
            // Some agents rewrite the file in place.
            Err(error) if error.code == login::UNREADABLE && *is_good => None,
            Err(error) => Some(error),
        };
        *is_good = failure.is_none();
        (tokens.clone(), failure)
    }
}
