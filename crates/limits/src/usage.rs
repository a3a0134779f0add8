//! Measures what sandboxes take on the disk, by blocks: their layers, and deleted files that they hold open.
//!
//! A sandbox shapes the tree while it is walked, so no link is followed, and a shut folder hides nothing.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal};
use rustix::time::{ClockId, clock_gettime};
use sandtree_error::Result;
use sandtree_sys::process::Namespaces;
use serde::{Deserialize, Serialize};

use crate::aside::Aside;

const BLOCK: u64 = 512;
const BOUNDLESS: u64 = u64::MAX / 2;
const OVERLAY_MAGIC: u64 = 0x794c_7630;
const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A sandbox whose files count.
pub struct Member {
    /// A layer that is renamed from one to another must find the second later in the list.
    pub folders: Vec<PathBuf>,
    /// What it took before its first command, which does not count.
    pub baseline: u64,
    /// Its pid 1, where it is live.
    pub inits: Vec<Pid>,
    /// How many of the limits it is under, from the outermost.
    pub depth: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Usage {
    /// For each of the limits.
    pub bytes: Vec<u64>,
    /// The processor time that measuring took, which a busy machine does not lengthen.
    pub effort: Duration,
}

/// `members` is called in the process that measures.
pub(crate) fn start(limits: usize, members: &dyn Fn() -> Result<Vec<Member>>) -> io::Result<Aside<Result<Usage>>> {
    Aside::start(|| {
        let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
        let members = members()?;
        // This comes first: from a user namespace of our own, other processes' descriptors cannot be seen.
        let mut children = if members.iter().any(|it| !it.inits.is_empty()) { children() } else { HashMap::new() };
        let deleted: Vec<u64> = members.iter().map(|member| deleted_files(member, &mut children)).collect();
        let _ = pass_all_modes();
        sandtree_sys::process::raise_file_limit();
        let mut bytes = vec![0_u64; limits];
        for (member, deleted) in members.iter().zip(deleted) {
            // Layers share files by hard links, which a fork can make, or a layer move, during the walk.
            let mut seen = HashSet::new();
            let size = member.folders.iter().map(|folder| walk(folder, &mut seen)).fold(deleted, u64::saturating_add);
            let written = size.saturating_sub(member.baseline);
            bytes.iter_mut().take(member.depth).for_each(|sum| *sum = sum.saturating_add(written).min(BOUNDLESS));
        }
        Ok(Usage { bytes, effort: clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default() })
    })
}

/// In a user namespace of its own, a process may read all of its user's files, whatever their modes.
fn pass_all_modes() -> io::Result<()> {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    if uid == 0 {
        return Ok(());
    }
    sandtree_sys::process::unshare(Namespaces::NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
}

fn walk(top: &Path, seen: &mut HashSet<u64>) -> u64 {
    let mut open: Vec<Dir> = rustix::fs::open(top, FOLDER, Mode::empty()).and_then(Dir::new).into_iter().collect();
    let mut bytes = 0;
    while let Some(folder) = open.last_mut() {
        let Some(Ok(entry)) = folder.read() else {
            open.pop();
            continue;
        };
        let name: &CStr = entry.file_name();
        let Some(folder) = folder.fd().ok().filter(|_| name != c"." && name != c"..") else { continue };
        let Ok(stat) = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
        if seen.insert(stat.st_ino) {
            bytes += stat.st_blocks as u64 * BLOCK;
        }
        if FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
            match rustix::fs::openat(folder, name, FOLDER, Mode::empty()).and_then(Dir::new) {
                Ok(inner) => open.push(inner),
                // What lies too deep to be measured could be of any size.
                Err(Errno::MFILE) => return BOUNDLESS,
                Err(_) => {}
            }
        }
    }
    bytes
}

fn deleted_files(member: &Member, children: &mut HashMap<Pid, Vec<Pid>>) -> u64 {
    let device = member.folders.iter().find_map(|folder| fs::metadata(folder).ok()).map(|folder| folder.dev());
    let (mut sizes, mut pending) = (HashMap::new(), member.inits.clone());
    while let Some(process) = pending.pop() {
        pending.extend(children.remove(&process).unwrap_or_default());
        for descriptor in fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten() {
            let path = descriptor.path();
            let is_on_overlay = || rustix::fs::statfs(&path).is_ok_and(|fs| fs.f_type as u64 == OVERLAY_MAGIC);
            if fs::read_link(&path).is_ok_and(|target| target.as_os_str().as_encoded_bytes().ends_with(b" (deleted)"))
                && let Ok(file) = fs::metadata(&path)
                && file.nlink() == 0
                && (Some(file.dev()) == device || is_on_overlay())
            {
                sizes.insert((file.dev(), file.ino()), file.blocks() * BLOCK);
            }
        }
    }
    sizes.values().sum()
}

fn children() -> HashMap<Pid, Vec<Pid>> {
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(process) = entry.file_name().to_str().and_then(parse_pid) else { continue };
        if let Some(parent) = fs::read(entry.path().join("stat")).ok().and_then(|stat| parent_in(&stat)) {
            children.entry(parent).or_default().push(process);
        }
    }
    children
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|&pid| pid > 0)?)
}

/// A process chooses its own name, so the fields of its `stat` are counted from the last parenthesis.
pub(crate) fn parent_in(stat: &[u8]) -> Option<Pid> {
    parse_pid(str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace().nth(1)?)
}
