//! Who may come in: the checks of Host, Origin and token, and each principal's share of requests and processes.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::http::request::Parts;
use axum::http::uri::Authority;
use sandtree_error::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::listen::Way;
use super::store::{Principal, hash_of};
use super::{Gateway, locked};

/// By their token's hash. The operator on the unix socket has none.
#[derive(Default)]
pub struct Door(Mutex<HashMap<String, Arc<Share>>>);

struct Share {
    turns: Arc<Semaphore>,
    /// For requests that end calls, when those have all the turns.
    spare_turns: Arc<Semaphore>,
    /// How many requests were left, and when. It fills at the rate, to one second's worth.
    allowance: Mutex<(f64, Instant)>,
    revoked: CancellationToken,
}

#[derive(Clone)]
pub struct Caller {
    pub principal: Principal,
    share: Arc<Share>,
}

pub fn header<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name).map(|value| value.to_str().unwrap_or("\u{fffd}"))
}

pub fn token_in(head: &Parts) -> Option<&str> {
    let bearer = |value: &str| value.split_once(' ').is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let authorization = header(head, "authorization").map(|value| if bearer(value) { value[7..].trim() } else { "" });
    header(head, "x-api-key").or(authorization)
}

pub fn unauthorized() -> Error {
    let hint = "send `Authorization: Bearer TOKEN`; the operator makes one with `sandtree token create NAME`";
    Error::new("unauthorized", "this request has no valid token", hint)
}

impl Caller {
    /// The name that a handler is bound by. The operator is bound by none.
    pub fn bound(&self) -> Option<String> {
        (!self.principal.operator).then(|| self.principal.name.clone())
    }

    pub fn take_turn(&self, ends_calls: bool) -> Result<OwnedSemaphorePermit> {
        let spare = |error| if ends_calls { self.share.spare_turns.clone().try_acquire_owned() } else { Err(error) };
        self.share.turns.clone().try_acquire_owned().or_else(spare).map_err(|_| {
            let Principal { name, quota, .. } = &self.principal;
            let message = format!("\"{name}\" has {} calls running, which is its quota", quota.max_calls);
            Error::new("too_many_calls", message, "wait for one to end, or kill it")
        })
    }

    pub fn revoked(&self) -> impl Future<Output = Error> + use<> {
        let revoked = self.share.revoked.clone();
        async move {
            revoked.cancelled().await;
            unauthorized()
        }
    }

    pub fn admit_ttl(&self, seconds: u64) -> Result<()> {
        let most = self.principal.quota.max_ttl;
        let refusal = || Error::new("usage", format!("a job's end is 1 to {most} s ahead"), "prolong it later");
        if (1..=most).contains(&seconds) { Ok(()) } else { Err(refusal()) }
    }
}

impl Gateway {
    /// A page of another site can have a name of its own lead here, and can send requests that carry its Origin.
    pub fn check_site(&self, head: &Parts) -> Result<()> {
        let Some(&Way::Tcp { is_tls }) = head.extensions.get() else { return Ok(()) };
        let site = head.uri.authority().map(Authority::as_str).or(header(head, "host")).unwrap_or_default();
        let host = site.parse::<Authority>().map(|site| site.host().to_lowercase()).unwrap_or_default();
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        if site.contains('@') || !(is_address || host == "localhost" || self.settings.hosts.contains(&host)) {
            let message = format!("this gateway does not answer as \"{site:.100}\"");
            return Err(Error::new("host_refused", message, "the operator adds a name with --host"));
        }
        // A proxy in front may have taken the TLS off.
        let schemes = if is_tls { &["https"][..] } else { &["http", "https"] };
        match header(head, "origin") {
            Some(origin)
                if !schemes.iter().any(|scheme| origin.eq_ignore_ascii_case(&format!("{scheme}://{site}"))) =>
            {
                Err(Error::new(
                    "origin_refused",
                    "pages of other sites may not use this gateway",
                    "call it from a server",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Only the user can reach the unix socket, and so needs no token there.
    pub fn identify(&self, head: &Parts) -> Result<Caller> {
        match token_in(head).map(hash_of) {
            Some(hash) => self.admit(self.store.holder(&hash)?.ok_or_else(unauthorized)?, hash),
            None if head.extensions.get() == Some(&Way::Unix) => self.admit(Principal::operator(), String::new()),
            None => Err(unauthorized()),
        }
    }

    pub fn admit(&self, principal: Principal, hash: String) -> Result<Caller> {
        let rate = f64::from(principal.quota.max_rate);
        let new = || Share {
            turns: Semaphore::new((principal.quota.max_calls as usize).min(Semaphore::MAX_PERMITS)).into(),
            spare_turns: Semaphore::new(4).into(),
            allowance: (rate, Instant::now()).into(),
            revoked: CancellationToken::new(),
        };
        let share = locked(&self.door.0).entry(hash).or_insert_with(|| new().into()).clone();
        let mut allowance = locked(&share.allowance);
        let left = rate.min(allowance.0 + allowance.1.elapsed().as_secs_f64() * rate);
        if left < 1.0 {
            let message = format!("\"{}\" has made more than {rate} requests in a second", principal.name);
            return Err(Error::new("too_many_requests", message, "wait a moment"));
        }
        *allowance = (left - 1.0, Instant::now());
        drop(allowance);
        Ok(Caller { principal, share })
    }

    /// Ends the calls and streams of tokens that have been revoked.
    pub fn cut_off_revoked(&self) {
        let is_revoked = |hash: &String| !hash.is_empty() && self.store.holder(hash).is_ok_and(|it| it.is_none());
        locked(&self.door.0).extract_if(|hash, _| is_revoked(hash)).for_each(|(_, share)| share.revoked.cancel());
    }
}
