//! Subordinate ids, which give a sandbox separate users, and the way to work on the files that those own.
//!
//! Id N inside is the Nth of the user's range outside, but for the sandbox's own account, which is the user.

use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use rustix::process::{Pid, WaitOptions, getegid, geteuid};
use sandtree_error::{Context, Error, Result};
use sandtree_files::escape;
use sandtree_protocol::{Account, Channel};
use sandtree_sys::process::{Namespaces, fork};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Images number their users below this.
pub const COUNT: u32 = 65536;

/// For a root that has no range: far above those that `useradd` hands out.
const ROOTS_RANGE: u32 = 0x7000_0000;

/// The keeper has wiped its `PATH`.
const HELPER_FOLDERS: [&str; 4] = ["/usr/bin", "/bin", "/usr/local/bin", "/run/wrappers/bin"];

/// Where the user's ranges start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subordinate {
    pub uids: u32,
    pub gids: u32,
}

/// The first id inside, the first outside, and how many.
type Line = [u32; 3];

fn helper(name: &str) -> Option<PathBuf> {
    HELPER_FOLDERS.iter().map(|folder| Path::new(folder).join(name)).find(|path| path.exists())
}

fn unavailable(why: impl std::fmt::Display) -> Error {
    let hint = "install uidmap, and have an administrator run: usermod --add-subuids 100000-165535 \
        --add-subgids 100000-165535 YOU";
    Error::new("subordinate_ids_unavailable", format!("separate users need subordinate ids: {why}"), hint)
}

impl Subordinate {
    pub fn find() -> Result<Self> {
        let uid = geteuid().as_raw().to_string();
        let listed = Account::find(&uid, &fs::read("/etc/passwd").unwrap_or_default(), b"")?.name;
        let name = listed.or_else(|| std::env::var("USER").ok());
        let range = |file: &str| {
            let ranges = fs::read_to_string(file).unwrap_or_default();
            let own = ranges.lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
                [owner, first, count] if owner == uid || Some(owner) == name.as_deref() => {
                    first.parse().ok().filter(|_| count.trim().parse::<u32>().is_ok_and(|count| count >= COUNT))
                }
                _ => None,
            });
            own.filter(|first: &u32| first.checked_add(COUNT).is_some())
                .or(geteuid().is_root().then_some(ROOTS_RANGE))
                .ok_or_else(|| unavailable(format!("{file} gives you no range of {COUNT}")))
        };
        let found = Self { uids: range("/etc/subuid")?, gids: range("/etc/subgid")? };
        match geteuid().is_root() || helper("newuidmap").is_some() {
            true => Ok(found),
            false => Err(unavailable("newuidmap is not installed")),
        }
    }

    /// The owner outside of a file that `uid` and `gid` own in a sandbox of `account`.
    pub fn outside(self, account: &Account, (uid, gid): (u32, u32)) -> (u32, u32) {
        // What the range cannot hold goes to nobody, as the kernel would show it.
        let shifted = |first: u32, id: u32| first + if id < COUNT { id } else { COUNT - 2 };
        (
            if uid == account.uid { geteuid().as_raw() } else { shifted(self.uids, uid) },
            if gid == account.gid { getegid().as_raw() } else { shifted(self.gids, gid) },
        )
    }

    /// Writes the maps of the user namespace that `process` is in, for a sandbox of `account`.
    pub(crate) fn map(self, process: Pid, account: &Account) -> Result<()> {
        let lines = |inside: u32, own: u32, first: u32| {
            let after = inside.saturating_add(1).min(COUNT);
            vec![[0, first, inside.min(COUNT)], [inside, own, 1], [after, first + after, COUNT - after]]
        };
        let uids = lines(account.uid, geteuid().as_raw(), self.uids);
        write_maps(process, [uids, lines(account.gid, getegid().as_raw(), self.gids)])
    }

    /// Runs `work` in a process that may read, write and give away the files of all these ids, and sees the same
    /// numbers. It has no descriptor but those in `keep`.
    pub fn as_owner<T: Serialize + DeserializeOwned>(
        self,
        keep: &[RawFd],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if geteuid().is_root() {
            return work();
        }
        let action = || "reach the files of the sandbox's other users";
        let lines = |own: u32, first: u32| vec![[own, own, 1], [first, first, COUNT]];
        let maps = [lines(geteuid().as_raw(), self.uids), lines(getegid().as_raw(), self.gids)];
        let (ours, theirs) = UnixStream::pair().doing(action)?;
        let worker = fork(Namespaces::NEWUSER, &[keep, &[theirs.as_raw_fd()]].concat(), || {
            let mut caller = Channel::new(theirs);
            if let Ok(Some(())) = caller.wait() {
                caller.send(&work());
                let _ = caller.wait::<()>();
            }
            0
        });
        let (worker, mut channel) = (worker.doing(action)?, Channel::new(ours));
        let outcome = write_maps(worker, maps).and_then(|()| {
            channel.send(&());
            channel.wait::<Result<T>>().and_then(|it| it.ok_or(io::ErrorKind::UnexpectedEof.into())).doing(action)?
        });
        drop(channel);
        let _ = rustix::process::waitpid(Some(worker), WaitOptions::empty());
        outcome
    }
}

fn write_maps(process: Pid, maps: [Vec<Line>; 2]) -> Result<()> {
    let mut helpers = Vec::new();
    for (kind, lines) in ["uid", "gid"].into_iter().zip(maps) {
        let lines = lines.into_iter().filter(|[.., count]| *count > 0);
        if geteuid().is_root() {
            let text: String = lines.map(|[inside, outside, count]| format!("{inside} {outside} {count}\n")).collect();
            fs::write(format!("/proc/{process}/{kind}_map"), text).map_err(unavailable)?;
        } else {
            let name = format!("new{kind}map");
            let mut command = Command::new(helper(&name).ok_or_else(|| unavailable(name + " is not installed"))?);
            command.arg(process.to_string()).args(lines.flatten().map(|number| number.to_string()));
            helpers.push(command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().map_err(unavailable)?);
        }
    }
    let ended = Vec::from_iter(helpers.into_iter().map(|helper| helper.wait_with_output()));
    ended.into_iter().try_for_each(|output| match output.map_err(unavailable)? {
        output if output.status.success() => Ok(()),
        output => Err(unavailable(escape::text(output.stderr.trim_ascii()))),
    })
}

/// Removes a tree in which separate users may have left files.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    sandtree_files::remove_tree(path).or_else(|error| remove_rest(path, error))
}

/// For where removing `path` has failed with `error`.
pub fn remove_rest(path: &Path, error: io::Error) -> io::Result<()> {
    let Ok(subordinate) = Subordinate::find() else { return Err(error) };
    if error.kind() != io::ErrorKind::PermissionDenied {
        return Err(error);
    }
    let remove = || sandtree_files::remove_tree(path).doing(|| "remove the files of other users");
    subordinate.as_owner(&[], remove).map_err(|error| io::Error::other(error.message))
}
