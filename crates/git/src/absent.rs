//! Tells a pin's git that tracked files are hidden, so that it does not take them for deleted and commit that.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use gix_index::entry::Flags;
use sandtree_error::{Context, Result};
use sandtree_files::optional;
use sandtree_sys::memory::Mapped;

use crate::{Config, Index};

fn is_within(path: &[u8], top: &[u8]) -> bool {
    path.strip_prefix(top).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

/// Whether the index `bytes` may track one of `paths`. To parse a large index would take as long as a whole start.
fn may_track(bytes: &[u8], hash_length: usize, paths: &[&[u8]]) -> Option<bool> {
    let word = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    // The fourth version shortens names.
    word(4).filter(|version| matches!(version, 2 | 3))?;
    let mut wanted: Vec<Vec<u8>> = paths.iter().flat_map(|path| [path.to_vec(), [path, &b"/"[..]].concat()]).collect();
    wanted.sort_by(|a, b| b.cmp(a));
    let mut at = 12;
    for _ in 0..word(8)? {
        let flags = u16::from_be_bytes(*bytes.get(at + 40 + hash_length..)?.first_chunk()?);
        let (start, length) = (42 + hash_length + if flags & 0x4000 == 0 { 0 } else { 2 }, usize::from(flags & 0xfff));
        let name = bytes.get(at + start..)?.get(..length).filter(|_| (1..0xfff).contains(&length))?;
        while let Some(next) = wanted.pop_if(|next| &next[..] <= name) {
            if name == next || (next.ends_with(b"/") && name.starts_with(&next)) {
                return Some(true);
            }
        }
        if wanted.is_empty() {
            break;
        }
        at += (start + length + 8) & !7;
    }
    Some(false)
}

/// Marks what is tracked at or below `paths` as "skip worktree" in the index of `pin`. Gives the numbers of those paths.
pub fn mark(pin: &Path, config: &Config, paths: &[&[u8]]) -> Result<Vec<usize>> {
    let (file, action) = (pin.join("index"), || "mark hidden files in git's index");
    let Some(opened) = optional(File::open(&file)).doing(action)? else { return Ok(Vec::new()) };
    let is_split = fs::read_dir(pin)
        .doing(action)?
        .flatten()
        .any(|entry| entry.file_name().as_encoded_bytes().starts_with(b"sharedindex."));
    let hash_length = config.object_format().len_in_bytes();
    if !is_split && may_track(&Mapped::new(&opened).doing(action)?, hash_length, paths) == Some(false) {
        return Ok(Vec::new());
    }
    let index = Index::read(pin, config)?;
    let tracked: Vec<usize> = (0..paths.len()).filter(|&number| index.tracks(paths[number])).collect();
    let Some(mut state) = index.state.filter(|_| !tracked.is_empty()) else { return Ok(tracked) };
    for (entry, path) in state.entries_mut_with_paths() {
        if tracked.iter().any(|&number| is_within(path, paths[number])) {
            entry.flags |= Flags::SKIP_WORKTREE | Flags::EXTENDED;
        }
    }
    // The pin's index is a link to the host's, so it is replaced. Git compares its time with those of the files.
    let write = || {
        fs::remove_file(&file)?;
        let mut out = BufWriter::new(File::create_new(&file)?);
        state.write_to(&mut out, Default::default()).map_err(|cause| io::Error::other(cause.to_string()))?;
        out.flush()?;
        out.get_ref().set_modified(opened.metadata()?.modified()?)
    };
    write().doing(action).map(|()| tracked)
}
