//! Serves the socket that stands for the user's ssh agent inside.

use std::io;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandtree_error::{Error, Result};
use sandtree_log::{Crossing, Way};
use sandtree_policy::network::Target;
use tokio::net::UnixStream;

use crate::Surroundings;
use crate::ssh::{self, KnownHosts};
use crate::state::{State, Stop, accept_all};

pub struct Agent {
    /// The user's own.
    socket: PathBuf,
    known: KnownHosts,
}

impl Agent {
    pub fn new(hosts: &[Target], surroundings: &Surroundings, home: &Path) -> Result<Self> {
        let socket = surroundings.path("SSH_AUTH_SOCK").ok_or_else(|| {
            let hint = "start one and give it your key: eval \"$(ssh-agent)\"; ssh-add";
            Error::new("secret_missing", "`ssh_agent` needs your ssh agent, and SSH_AUTH_SOCK is not set", hint)
        })?;
        Ok(Self { socket: socket.into(), known: KnownHosts::find(hosts, home)? })
    }

    pub fn known_hosts(&self) -> String {
        self.known.text()
    }

    pub async fn take(&self, state: &State, client: UnixStream) {
        let Ok(_room) = state.make_room() else { return };
        let is_allowed = |host: &Target| state.rules().reach.admit_all(host).is_ok();
        let note = |outcome: Result<&Target, &str>| state.journal.note(crossing(outcome));
        let _ = ssh::serve(client, &self.socket, &self.known, is_allowed, note).await;
    }

    pub fn serve(self, state: Arc<State>, listener: UnixListener) -> io::Result<()> {
        let (listener, agent) = (tokio::net::UnixListener::from_std(listener)?, Arc::new(self));
        let take = move |(client, _)| {
            let (state, agent) = (state.clone(), agent.clone());
            tokio::spawn(async move { agent.take(&state, client).await });
        };
        tokio::spawn(async move { accept_all(|| listener.accept(), take).await });
        Ok(())
    }
}

fn crossing(outcome: Result<&Target, &str>) -> Crossing {
    let crossing = Crossing { kind: Way::Signature, ..Crossing::default() };
    match outcome {
        Ok(Target { host, ports }) => Crossing { host: Some(host.to_string()), port: ports.single(), ..crossing },
        Err(why) => Stop::denied("signature_refused", why).of(crossing),
    }
}
