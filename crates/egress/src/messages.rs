//! What the keeper and the egress process say to each other. Each order has one report as its answer.

use std::time::Duration;

use sandtree_error::Error;
use sandtree_files::ByteString;
use sandtree_policy::network::{Publish, Reach, Target};
use sandtree_policy::{Policy, Seal};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rules {
    pub reach: Reach,
    pub seal: Seal,
    pub host_ports: Vec<u16>,
    pub published: Vec<Publish>,
    pub ssh_hosts: Vec<Target>,
    /// Found while the policies are at hand, since `reach` does not list its rules.
    pub(crate) beyond_a_tunnel: Option<String>,
}

impl Rules {
    pub fn new<'a>(own: &Policy, ancestors: impl IntoIterator<Item = &'a Policy>) -> Self {
        let ancestors = Vec::from_iter(ancestors);
        let mut rules = Self {
            beyond_a_tunnel: crate::tunnel::first_unenforceable(own, &ancestors),
            reach: Reach::new(own, ancestors),
            seal: own.seal(),
            host_ports: own.host_ports().copied().collect(),
            published: own.published().copied().collect(),
            ssh_hosts: own.ssh_hosts().cloned().collect(),
        };
        // Two sources may state the same.
        rules.host_ports.dedup();
        rules.published.dedup();
        rules.ssh_hosts.dedup();
        rules
    }
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Apply(Box<Rules>),
    /// Logs all that has happened, and asks what was denied for this long back.
    Sync(Duration),
    /// Asks for the [`Outside`](crate::Outside), for a descendant.
    Lend,
    /// Asks for [`Report::Applied`] again, and changes nothing.
    Seal,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Failed(Error),
    /// The first, where it was asked for.
    Prepared(Files),
    /// Also once unasked, when the process has started.
    Applied(Seal),
    Synced(Vec<Denied>),
    Lent(ByteString),
}

/// What the sandbox needs to see. None of it is secret.
#[derive(Default, Serialize, Deserialize)]
pub struct Files {
    /// The authorities to trust, as PEM and as a key store for Java.
    pub authorities: Option<(ByteString, ByteString)>,
    pub known_hosts: String,
    /// The hash of the public key with which TLS is opened, where it is.
    pub key_hash: Option<String>,
}

/// Something that did not get through, in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denied {
    pub what: String,
    /// The flag and the value that would allow it.
    pub remedy: Option<(String, String)>,
}
