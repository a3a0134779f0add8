//! The three-way decision for one path. An edit of the parent's either survives it or makes it a conflict.

use sandtree_error::Result;
use sandtree_layers::{Change, Entry, MAX_TEXT, Version};

use crate::{Resolution, text};

pub enum Decision {
    Clean(Version),
    Conflict {
        reason: &'static str,
        /// What the resolution makes of it. `None` where it has no answer, as markers have none for a picture.
        settled: Option<Version>,
    },
}

/// The parent's side of one path.
pub struct Ours<'a> {
    pub version: &'a Version,
    /// Its ctime.
    pub changed: i64,
    /// For conflict markers.
    pub name: &'a str,
}

pub fn decide(change: &Change, parent: &Ours, resolution: Resolution) -> Result<Decision> {
    use Entry::{Absent, File, Folder, Special};
    let (ours, theirs) = (parent.version, &change.new);
    let base = change.base.as_ref().map(|base| &base.entry);
    let reason = match (base, &ours.entry, &theirs.entry) {
        _ if ours.entry == theirs.entry => return Ok(Decision::Clean(ours.clone())),
        (_, Special, _) => "the project has a special file there",
        _ if base == Some(&ours.entry) => return Ok(Decision::Clean(theirs.clone())),
        // A folder goes only if all in it does, so nothing can be lost with it.
        (None | Some(Folder { .. }), Folder { .. }, Absent) => return Ok(Decision::Clean(theirs.clone())),
        (Some(Folder { .. }), Folder { .. }, Folder { .. }) => "both changed its mode",
        (_, Folder { .. }, Folder { .. }) => return Ok(Decision::Clean(ours.clone())),
        (None, Absent, Folder { .. }) => return Ok(Decision::Clean(theirs.clone())),
        (_, File { .. }, File { .. }) => return decide_files(change, parent, resolution),
        (None, ..) => UNKNOWN_BASE,
        (_, Absent, _) => "deleted in the project, changed in the sandbox",
        (_, _, Absent) => "changed in the project, deleted in the sandbox",
        (Some(Absent), ..) => "both added it",
        _ => "both changed it",
    };
    Ok(Decision::Conflict { reason, settled: pick(resolution, ours, theirs).cloned() })
}

const UNKNOWN_BASE: &str = "changed in the project, and the version that the sandbox started from is not known";

fn pick<T>(resolution: Resolution, ours: T, theirs: T) -> Option<T> {
    match resolution {
        Resolution::Ours => Some(ours),
        Resolution::Theirs => Some(theirs),
        Resolution::Markers => None,
    }
}

/// The side that changed, or `None` where both did and disagree.
pub fn three_way<T: PartialEq>(base: Option<T>, ours: T, theirs: T) -> Option<T> {
    match base {
        _ if ours == theirs => Some(ours),
        Some(base) if base == ours => Some(theirs),
        Some(base) if base == theirs => Some(ours),
        _ => None,
    }
}

/// Mode and contents merge apart.
fn decide_files(change: &Change, parent: &Ours, resolution: Resolution) -> Result<Decision> {
    let ours = parent.version;
    let parts = |version: &Version| match version.entry {
        Entry::File { mode, digest, .. } => Some((mode, digest)),
        _ => None,
    };
    let (Some((our_mode, our_digest)), Some((their_mode, their_digest))) = (parts(ours), parts(&change.new)) else {
        return Ok(Decision::Conflict { reason: "both changed it", settled: None });
    };
    let base = change.base.as_ref().and_then(parts);
    let contents = match three_way(base.map(|base| base.1), our_digest, their_digest) {
        Some(digest) => Decision::Clean(if digest == our_digest { ours } else { &change.new }.clone()),
        None => merge_contents(change, parent, resolution)?,
    };
    let mode = three_way(base.map(|base| base.0), our_mode, their_mode);
    let settled_mode = mode.or(pick(resolution, our_mode, their_mode));
    Ok(match (contents, mode) {
        (Decision::Clean(version), Some(mode)) => Decision::Clean(version.with_mode(mode)),
        (Decision::Clean(version), None) => Decision::Conflict {
            reason: "they differ in its mode",
            settled: settled_mode.map(|mode| version.with_mode(mode)),
        },
        (Decision::Conflict { reason, settled }, _) => Decision::Conflict {
            reason,
            settled: settled.map(|version| version.with_mode(settled_mode.unwrap_or(our_mode))),
        },
    })
}

fn merge_contents(change: &Change, parent: &Ours, resolution: Resolution) -> Result<Decision> {
    let ours = parent.version;
    let text_of = |version: &Version| Ok(version.bytes(&change.path, MAX_TEXT)?.filter(|bytes| text::is_text(bytes)));
    let (Some(our_text), Some(their_text)) = (text_of(ours)?, text_of(&change.new)?) else {
        let reason = "both changed it, and it is binary or too large to merge by line";
        return Ok(Decision::Conflict { reason, settled: pick(resolution, ours, &change.new).cloned() });
    };
    let (base_text, reason) = match &change.base {
        Some(base) if base.entry == Entry::Absent => (Some(Vec::new()), "both added it"),
        Some(base) => text_of(base)?.map_or((None, UNKNOWN_BASE), |text| (Some(text), "both changed the same lines")),
        None => (None, UNKNOWN_BASE),
    };
    let merged = text::merge(base_text.as_deref().unwrap_or_default(), &our_text, &their_text, resolution, parent.name);
    // The sandbox follows the project, so it may have started from the parent's present version. That is proved where
    // its file is the younger and has all of that version in it.
    let is_younger = change.born.is_some_and(|born| born > parent.changed);
    Ok(match base_text {
        Some(_) if !merged.has_conflicts => Decision::Clean(Version::in_memory(0, merged.bytes)),
        Some(base) if is_younger && text::only_adds_to(&base, &our_text, &their_text) => {
            Decision::Clean(change.new.clone())
        }
        // Against no base, an emptied side would look unchanged.
        None if resolution != Resolution::Markers => {
            Decision::Conflict { reason, settled: pick(resolution, ours, &change.new).cloned() }
        }
        _ => Decision::Conflict { reason, settled: merged.has_conflicts.then(|| Version::in_memory(0, merged.bytes)) },
    })
}
