//! An egress process's state, with no sandbox, log, proxy or secret.

use std::path::Path;
use std::sync::{Arc, Mutex};

use sandtree_egress::fuzzing::{Dialler, Inside, Journal, Names, STAND_INS, State};
use sandtree_egress::{Outside, Rules, Surroundings};
use sandtree_policy::{Policy, Source, Trust, parse};
use tokio::sync::{Semaphore, watch};

use crate::{HOME, PROJECT, anchors, places};

pub fn rules(policy: &str) -> Arc<Rules> {
    let (home, project) = (Path::new(HOME), Path::new(PROJECT));
    let stated = parse(Path::new("policy"), policy.as_bytes(), Source::File, &anchors(home, project)).unwrap();
    Arc::new(Rules::new(&Policy::combine(stated, Trust::Given, &places(home, project)).unwrap(), []))
}

pub fn state(rules: &Arc<Rules>) -> Arc<State> {
    Arc::new(State {
        rules: watch::Sender::new(rules.clone()),
        outside: Outside::default(),
        logins: Default::default(),
        inside: Inside::Tunnelled(Arc::default()),
        names: Mutex::new(Names::new(STAND_INS)),
        journal: Journal::new(Box::new(|| None)),
        dialler: Dialler::new(&Surroundings::default()).unwrap(),
        tls: None,
        pipes: Default::default(),
        room: Arc::new(Semaphore::new(16)),
    })
}

/// No task outlives it.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}
