//! Keeps one agent's commands and writes in the order in which they were sent.
//!
//! They would take turns in the sandbox anyway. Here those that wait have no worker, and so hold up no other agent.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use sandtree_runtime::tools::Turn;
use tokio::sync::{Mutex, OwnedMutexGuard};

/// tokio's locks are given in the order in which they were asked for.
#[derive(Default)]
pub struct Lanes(Mutex<HashMap<String, Weak<Mutex<()>>>>);

impl Lanes {
    /// The result holds up the lane's next call.
    pub async fn wait(&self, turn: Turn, tell: impl FnOnce()) -> Option<OwnedMutexGuard<()>> {
        let (Turn::Takes(name) | Turn::Follows(name)) = &turn else { return None };
        let lane = {
            let mut lanes = self.0.lock().await;
            lanes.retain(|_, lane| lane.strong_count() > 0);
            let lane = lanes.get(name).and_then(Weak::upgrade).inspect(|_| tell()).unwrap_or_default();
            lanes.insert(name.clone(), Arc::downgrade(&lane));
            lane
        };
        Some(lane.lock_owned().await).filter(|_| matches!(turn, Turn::Takes(_)))
    }
}
