//! Carries out a [`Chore`], in a process of its own.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;
use sandtree_error::{Error, Result};
use sandtree_files::{HostPath, RelPath, Tree, optional};
use sandtree_protocol::Call;
use sandtree_protocol::chores::{Chore, Deed, Entry, MAX_ENTRIES, Said};

use super::list::real;
use super::{failure, not_a_file, open, watch, write};
use crate::moved;
use crate::stdio::Inner;

/// Its status is 1 where it has said why it failed.
pub fn start(Chore { path, deed }: &Chore, call: &Call, streams: &Inner) -> io::Result<Pid> {
    crate::copy::start(streams, || {
        rustix::process::umask(Mode::from_raw_mode(call.umask));
        let mut out = BufWriter::new(io::stdout().lock());
        let done = perform(&whole(path, call), deed, call, &mut out);
        done.clone().or_else(|error| say(&Said::Failed(error), &mut out))?;
        out.flush().and(done.map_err(|_| io::Error::from_raw_os_error(1)))
    })
}

fn whole(path: &Path, call: &Call) -> PathBuf {
    match (path.strip_prefix("~"), call.variables.get(&"HOME".into())) {
        (Ok(rest), Some(home)) => home.as_path().join(rest),
        _ => call.cwd.as_deref().unwrap_or(Path::new("/")).join(path),
    }
}

pub(super) fn say(said: &Said, mut out: impl Write) -> io::Result<()> {
    serde_json::to_writer(&mut out, said)?;
    out.write_all(b"\n")
}

fn perform(path: &Path, deed: &Deed, call: &Call, out: &mut dyn Write) -> Result<()> {
    let accounts = Accounts::read();
    let tell = |path: &Path, out: &mut dyn Write| {
        let told = accounts.describe(path).and_then(|entry| say(&Said::Entry(entry), out));
        told.map_err(|cause| failure("look at", path, &cause))
    };
    // This process's own entries in /proc are the supervisor's, which no command can reach.
    path.ancestors().skip(1).find(|folder| folder.exists()).map(|folder| real(folder, "enter")).transpose()?;
    match deed {
        Deed::Describe => tell(path, out),
        &Deed::List(depth) => below(path, depth)?.iter().try_for_each(|path| tell(path, out).or(Ok(()))),
        Deed::MakeFolder if path.is_dir() => {
            Err(Error::new("file_exists", format!("{} exists", HostPath::from(path)), "there is nothing to do"))
        }
        Deed::MakeFolder => {
            fs::create_dir_all(path).map_err(|cause| failure("make", path, &cause)).and_then(|()| tell(path, out))
        }
        Deed::MoveTo(to) => {
            let to = whole(to, call);
            let make_room = || to.parent().map_or(Ok(()), fs::create_dir_all);
            let moved = path.symlink_metadata().and_then(|_| make_room()).and_then(|()| fs::rename(path, &to));
            moved.map_err(|cause| failure("move", path, &cause)).and_then(|()| tell(&to, out))
        }
        Deed::Remove => {
            let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
            let removed = if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            optional(removed).map(drop).map_err(|cause| failure("remove", path, &cause))
        }
        Deed::Get => get(path, &accounts, out),
        Deed::Put => put(path).and_then(|()| tell(path, out)),
        &Deed::Watch { is_recursive } => {
            let watch = watch::Watch::new(&folder(path, "watch")?, is_recursive)?;
            tell(path, out).and_then(|()| watch.tell(out))
        }
    }
}

fn folder(path: &Path, verb: &str) -> Result<PathBuf> {
    let real = real(path, verb)?;
    let refusal = || Error::new("not_a_folder", format!("{} is no folder", HostPath::from(path)), "name a folder");
    if real.is_dir() { Ok(real) } else { Err(refusal()) }
}

/// Sorted. It enters no link, and no folder that cannot be read.
fn below(top: &Path, depth: u32) -> Result<Vec<PathBuf>> {
    fs::read_dir(folder(top, "list")?).map_err(|cause| failure("list", top, &cause))?;
    let (mut found, mut open) = (Vec::new(), vec![(top.to_owned(), depth)]);
    while let Some((folder, depth)) = open.pop() {
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if depth > 1 && entry.file_type().is_ok_and(|kind| kind.is_dir()) && real(&entry.path(), "list").is_ok() {
                open.push((entry.path(), depth - 1));
            }
            found.push(entry.path());
            if found.len() > MAX_ENTRIES {
                let message = format!("{} holds more than {MAX_ENTRIES} entries", HostPath::from(top));
                return Err(Error::new("too_many_entries", message, "list fewer levels, or use a command"));
            }
        }
    }
    found.sort();
    Ok(found)
}

/// Exactly as many bytes as the entry says follow it, or else the call fails.
fn get(path: &Path, accounts: &Accounts, out: &mut dyn Write) -> Result<()> {
    let (file, size) = open(path, OFlags::RDONLY, "read")?;
    let entry = accounts.describe(path).map_err(|cause| failure("read", path, &cause))?;
    let copied =
        say(&Said::Entry(Entry { size, ..entry }), &mut *out).and_then(|()| io::copy(&mut file.take(size), out));
    if copied.is_ok_and(|count| count == size) {
        return Ok(());
    }
    // Words would be taken for more of the file.
    let _ = out.flush();
    sandtree_sys::process::exit_now(1)
}

fn put(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Err(not_a_file(path, "a folder", "name a file; its folders are made for it"));
    }
    let receive = || {
        let mut spool: File = tempfile::tempfile_in(moved::scratch().unwrap_or("/tmp"))?;
        let size = io::copy(&mut io::stdin().lock(), &mut spool)?;
        spool.rewind().map(|()| (spool, size))
    };
    let (mut spool, size) = receive().map_err(|cause| failure("receive", path, &cause))?;
    let (mut file, _) = write::create(path)?;
    let mut fill = || {
        write::take_room(&file, 0, size)?;
        io::copy(&mut spool, &mut file).and_then(|_| file.set_len(size))
    };
    fill().map_err(|cause| failure("write", path, &cause))
}

/// The sandbox's `passwd` and `group`.
struct Accounts([String; 2]);

impl Accounts {
    fn read() -> Self {
        let read =
            |name| Tree::open("/etc".as_ref()).and_then(|folder| folder.read(&RelPath::root().join(name), 1 << 20));
        Self(["passwd", "group"].map(|name| String::from_utf8_lossy(&read(name).unwrap_or_default()).into_owned()))
    }

    fn describe(&self, path: &Path) -> io::Result<Entry> {
        let own = path.symlink_metadata()?;
        let link = own.is_symlink().then(|| path.read_link()).transpose()?;
        let status = link.as_ref().and_then(|_| path.metadata().ok()).unwrap_or(own);
        let name = |table: &str, id: u32| {
            let id = id.to_string();
            let line = table.lines().find(|line| line.split(':').nth(2) == Some(&id));
            line.and_then(|line| line.split(':').next()).map_or(id, Into::into)
        };
        Ok(Entry {
            path: moved::outward(&path.components().collect::<PathBuf>()).into(),
            mode: status.mode(),
            size: status.len(),
            owner: name(&self.0[0], status.uid()),
            group: name(&self.0[1], status.gid()),
            modified: status.mtime().saturating_mul(1_000_000_000).saturating_add(status.mtime_nsec()),
            link: link.map(Into::into),
        })
    }
}
