//! Moves the index along with a checked-out branch, keeping what the user has staged.

use std::path::Path;

use sandtree_error::Result;
use sandtree_files::{ByteString, Digest};
use sandtree_git::Oid;
use sandtree_git::plumbing::{Difference, Entries, Scratch, Staged};

use crate::decide::three_way;
use crate::{Resolution, text};

/// A new index, to put in place of the one that it was made from.
#[derive(Clone)]
pub struct NewIndex {
    /// `None` where there was no index.
    pub replaces: Option<Digest>,
    pub bytes: Vec<u8>,
    /// The way there, for `git update-index`.
    pub edits: Vec<u8>,
    /// What it holds that no commit does: staged files merged with the commits' changes.
    pub blobs: Vec<Oid>,
}

/// Whether the commits were made from this staged version of a path, and so may take its place.
pub type IsSuperseded<'a> = &'a dyn Fn(&ByteString, Option<Staged>) -> Result<bool>;

/// The index once HEAD has gone from `old` to `new`, or why there can be none.
pub fn follow(
    scratch: &Scratch,
    git_dir: &Path,
    (old, new): (Option<Oid>, Option<Oid>),
    is_superseded: IsSuperseded,
) -> Result<Result<NewIndex, String>> {
    let (staged, replaces) = scratch.load_index(git_dir)?;
    let is_in_progress = ["MERGE_HEAD", "rebase-merge", "rebase-apply"].iter().any(|name| git_dir.join(name).exists());
    if is_in_progress || staged.values().any(Option::is_none) {
        return Ok(Err("the project is in the middle of a git merge or rebase".into()));
    }
    let (mut edits, mut blobs) = (Vec::new(), Vec::new());
    for mut edit in scratch.differences(old, new)? {
        let now = staged.get(&edit.path).copied().flatten();
        if now != edit.old && now != edit.new {
            match merge_staged(scratch, &edit, now)? {
                Some(merged) => {
                    blobs.push(merged.oid);
                    edit.new = Some(merged);
                }
                None if is_superseded(&edit.path, now)? => {}
                None => return Ok(Err(format!("the changes staged in {} conflict with the commits", edit.path))),
            }
        }
        edits.push(edit);
    }
    edits.sort_by(|a, b| a.path.cmp(&b.path));
    if let Some(path) = edits.iter().find_map(|edit| displaced_by(edit, &staged, &edits)) {
        return Ok(Err(format!("the staged {path} is in the way of the commits")));
    }
    Ok(Ok(NewIndex { replaces, bytes: scratch.edit_index(&edits)?, edits: scratch.index_input(&edits), blobs }))
}

fn merge_staged(scratch: &Scratch, edit: &Difference, now: Option<Staged>) -> Result<Option<Staged>> {
    let (Some(base), Some(ours), Some(theirs)) = (edit.old, now, edit.new) else { return Ok(None) };
    let are_files = [base, ours, theirs].iter().all(|side| side.mode >> 12 == 0o10);
    let Some(mode) = three_way(Some(base.mode), ours.mode, theirs.mode).filter(|_| are_files) else { return Ok(None) };
    // What a parent sandbox has only staged is not fetched.
    let Ok(staged) = scratch.blob(ours.oid) else { return Ok(None) };
    let texts = [scratch.blob(base.oid)?, staged, scratch.blob(theirs.oid)?];
    if !texts.iter().all(|bytes| text::is_text(bytes)) {
        return Ok(None);
    }
    let merged = text::merge(&texts[0], &texts[1], &texts[2], Resolution::Markers, crate::PROJECT);
    (!merged.has_conflicts).then(|| Ok(Staged { mode, oid: scratch.write_blob(&merged.bytes)? })).transpose()
}

/// A staged path that git would drop in silence, because `edit` adds a file above or below it.
fn displaced_by(edit: &Difference, staged: &Entries, edits: &[Difference]) -> Option<ByteString> {
    edit.new?;
    let folder = ByteString([&edit.path, &b"/"[..]].concat());
    let below =
        staged.range(folder.clone()..).map(|(path, _)| path.clone()).take_while(|path| path.starts_with(&folder));
    let above =
        (0..edit.path.len()).filter(|&end| edit.path[end] == b'/').map(|end| ByteString::from(&edit.path[..end]));
    below
        .chain(above.filter(|path| staged.contains_key(path)))
        .find(|path| edits.binary_search_by(|edit| edit.path.cmp(path)).is_err())
}
