//! What all of a sandbox's connections share.

use std::future::Future;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sandtree_log::{Crossing, Verdict};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::dial::Dialler;
use crate::inside::Porter;
use crate::journal::Journal;
use crate::logins::Logins;
use crate::names::Names;
use crate::relay::Pipes;
use crate::tls::Tls;
use crate::tunnel::Tunnel;
use crate::{Outside, Rules};

/// How many connections a sandbox may have at once.
pub const MOST_CONNECTIONS: usize = 1024;

/// How long a client has for a TLS handshake or the head of a request, and a server for its handshake.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// The way into the sandbox's network namespace.
pub enum Inside {
    Native(Porter),
    Tunnelled(Arc<Tunnel>),
}

pub struct State {
    pub rules: watch::Sender<Arc<Rules>>,
    pub outside: Outside,
    pub logins: Logins,
    pub inside: Inside,
    pub names: Mutex<Names>,
    pub journal: Journal,
    pub dialler: Dialler,
    /// `None` where no rule has TLS opened.
    pub tls: Option<Tls>,
    pub pipes: Pipes,
    pub room: Arc<Semaphore>,
}

/// A panic ends the process, so no lock is ever left half-way.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub async fn in_time<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| Err(io::Error::new(io::ErrorKind::TimedOut, format!("it took over {} s", limit.as_secs())));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}

/// Why something did not pass.
pub struct Stop {
    pub verdict: Verdict,
    pub reason: &'static str,
    pub message: String,
    pub address: Option<std::net::IpAddr>,
}

impl Stop {
    pub fn denied(reason: &'static str, message: impl ToString) -> Self {
        Self { verdict: Verdict::Denied, reason, message: message.to_string(), address: None }
    }

    pub fn failed(reason: &'static str, message: impl ToString) -> Self {
        Self { verdict: Verdict::Failed, ..Self::denied(reason, message) }
    }

    pub fn of(self, crossing: Crossing) -> Crossing {
        let (reason, message, address) =
            (Some(self.reason.into()), Some(self.message), self.address.or(crossing.address));
        Crossing { verdict: self.verdict, reason, message, address, ..crossing }
    }
}

impl State {
    /// Fails for a tunnelled sandbox.
    pub fn porter(&self) -> io::Result<&Porter> {
        match &self.inside {
            Inside::Native(porter) => Ok(porter),
            Inside::Tunnelled(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.borrow().clone()
    }

    /// Returns once the rules have changed so that `holds` does not.
    pub async fn revoked(&self, holds: impl Fn(&Rules) -> bool) {
        // The sender is ours, so it cannot have gone.
        let _ = self.rules.subscribe().wait_for(|rules| !holds(rules)).await;
    }

    pub fn make_room(&self) -> Result<OwnedSemaphorePermit, Stop> {
        let full = |_| Stop::denied("too_many", format!("the sandbox has {MOST_CONNECTIONS} connections already"));
        self.room.clone().try_acquire_owned().map_err(full)
    }
}

/// Takes each client of a listener, for good. A failure to accept means that descriptors have run out for now.
pub async fn accept_all<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F, take: impl Fn(T)) {
    loop {
        match accept().await {
            Ok(client) => take(client),
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}
