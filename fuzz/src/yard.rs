//! A folder to write in, `inside`, with things around it that must not change, and lists of entries to put in it.
//!
//! Landlock does not guard modes and times. So even if links were followed, no list that is taken leads out of the yard.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::scratch;

const DEPTH: usize = 6;

/// What `outside/file` holds. It is longer than any input.
pub const SECRET: &[u8] = &[b's'; 5000];

/// It has `outside`, and is where `inside` goes.
pub static YARD: LazyLock<PathBuf> = LazyLock::new(|| {
    let yard = scratch().join(PathBuf::from_iter(["up"; DEPTH]));
    fs::create_dir_all(yard.join("outside/folder")).unwrap();
    fs::write(yard.join("outside/file"), SECRET).unwrap();
    yard
});

/// A line `KIND MODE PATH TEXT`. Mutations of a real format would seldom get past its lengths and checksums.
pub struct Entry {
    pub kind: u8,
    pub mode: u32,
    pub path: Vec<u8>,
    pub text: Vec<u8>,
}

/// An absolute path starts at the yard.
pub fn entries(list: &[u8]) -> impl Iterator<Item = Entry> {
    list.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut words = line.splitn(4, |&byte| byte == b' ');
        let kind = *words.next()?.first()?;
        let mode = u32::from_str_radix(str::from_utf8(words.next()?).ok()?, 8).ok()?;
        let [path, text] = [(); 2].map(|()| match words.next().unwrap_or_default() {
            word @ [b'/', ..] => [YARD.as_os_str().as_bytes(), word].concat(),
            word => word.to_vec(),
        });
        Some(Entry { kind, mode, path, text })
    })
}

pub fn could_climb_out(input: &[u8]) -> bool {
    let names = input.split(|byte| b"/ \n\0".contains(byte) || !byte.is_ascii());
    names.filter(|name| name.ends_with(b"..")).count() > DEPTH
}

fn survey(path: &Path, found: &mut BTreeMap<PathBuf, [i64; 5]>) {
    let status = path.symlink_metadata().unwrap();
    // The yard's own times change with `inside`.
    let [modified, changed] = if path == *YARD { [0; 2] } else { [status.mtime_nsec(), status.ctime_nsec()] };
    found.insert(path.into(), [status.mode().into(), status.nlink() as i64, status.size() as i64, modified, changed]);
    if status.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| survey(&entry.unwrap().path(), found));
    }
}

/// Gives `work` an empty `inside`, and checks that it changes nothing else.
pub fn confined(work: impl FnOnce(&Path)) {
    let (inside, mut before, mut after) = (YARD.join("inside"), BTreeMap::new(), BTreeMap::new());
    survey(scratch(), &mut before);
    fs::create_dir(&inside).unwrap();
    work(&inside);
    assert!(inside.symlink_metadata().unwrap().is_dir());
    sandtree_files::remove_tree(&inside).unwrap();
    survey(scratch(), &mut after);
    assert_eq!(before, after);
}
