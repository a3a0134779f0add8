//! When a keeper has artifacts harvested: by the recorder after a call, and by itself once its loop has ended.
//!
//! A failure here loses nothing. The files stay in the folder, where they count as unmerged work, and whoever asks for
//! them harvests again and hears of it.

use sandtree_artifacts::{MANIFEST, Reach};
use sandtree_backends::Additions;
use sandtree_log::{Ended, Ending, What};
use sandtree_policy::environment::ARTIFACTS;
use sandtree_protocol::Variables;

use crate::artifacts::OUTBOX;
use crate::{Sandbox, discard};

/// Gives the sandbox its artifact folder.
pub fn furnish(sandbox: &Sandbox, additions: &mut Additions, variables: &mut Variables) {
    let inside = sandbox.record.artifact_folder();
    additions.add_route(&sandbox.folder.join(OUTBOX), &inside);
    variables.insert(ARTIFACTS.into(), inside.as_path().into());
}

/// What is to be harvested after this event. It costs one `stat`, where that is a call's success.
pub fn due_after(sandbox: &Sandbox, event: Option<&What>) -> Option<Reach> {
    let What::Call(Ended { started, ending: Ending::Exited { status: 0 }, .. }) = event? else { return None };
    sandbox.folder.join(OUTBOX).join(MANIFEST).symlink_metadata().ok().map(|_| Reach::Manifest { call: started.call })
}

pub fn take(sandbox: &Sandbox, reach: Reach) {
    let _ = sandbox.store().harvest(reach);
}

/// For when no process is left. A sandbox that nobody can name has no artifacts.
pub fn at_end(sandbox: &Sandbox) {
    let is_unlisted = |folder: std::path::PathBuf| discard::is_draft(&folder) || discard::is_gone(&folder);
    if !std::env::current_dir().is_ok_and(is_unlisted) {
        take(sandbox, Reach::Everything);
    }
}
