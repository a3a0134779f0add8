//! Each start of a sandbox leaves a mark, which goes only once its layers are on the disk.
//!
//! Overlays are mounted `volatile`, so until then a power cut can leave files empty or half written. A mark from an
//! earlier boot therefore makes the sandbox *suspect*. A mark also names that start's pid 1, which must be gone before
//! the layers are mounted again: the kernel would let two mounts share them.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{optional, random_hex, remove_tree};
use sandtree_sys::stat::Stat;

use crate::{Sandbox, limits};

const MARK: &str = "unsynced.";
const WORK: &str = "work.";

pub fn this_boot() -> Result<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").doing(|| "read the boot id")?;
    Ok(format!("{MARK}{}.", boot.trim()))
}

/// The start time of a process that has not ended, which together with its pid names it for one boot.
pub fn started(pid: Pid) -> Option<String> {
    Stat::of(pid).ok().filter(|stat| !stat.has_ended())?.started()
}

fn names(folder: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(folder).doing(|| format!("read {}", folder.display()))?;
    Ok(entries.flatten().filter_map(|entry| OsString::into_string(entry.file_name()).ok()).collect())
}

/// Gives the mark's name.
pub fn mark(folder: &Path, init: Option<Pid>) -> Result<String> {
    let process = init.and_then(|pid| Some(format!("{pid}.{}", started(pid)?)));
    let name = this_boot()? + &process.unwrap_or_else(|| random_hex(8));
    File::create(folder.join(&name)).doing(|| "mark the sandbox as started")?;
    Ok(name)
}

/// How the names start of the folders that only this start uses.
pub fn work_name() -> String {
    format!("{WORK}{}", random_hex(8))
}

/// The pid 1 that a mark of this `boot` names, with its start time.
fn init_in<'a>(mark: &'a str, boot: &str) -> Option<(Pid, &'a str)> {
    let (pid, time) = mark.strip_prefix(boot)?.split_once('.')?;
    Some((Pid::from_raw(pid.parse().ok().filter(|&pid| pid > 0)?)?, time))
}

/// The pid 1 of each start that has not ended.
pub fn inits(folder: &Path, boot: &str) -> Vec<Pid> {
    let names = names(folder).unwrap_or_default();
    let inits = names.iter().filter_map(|name| init_in(name, boot));
    inits.filter(|(pid, time)| started(*pid).as_deref() == Some(time)).map(|(pid, _)| pid).collect()
}

/// Waits until no process of an earlier start is left, and removes what those starts needed. Gives their marks.
pub fn clear_earlier(folder: &Path) -> Result<Vec<String>> {
    let names = names(folder)?;
    end_among(folder, names.clone()).inspect(|_| remove_all(folder, &names, WORK))
}

/// The same without the removal, which the last keeper or the next one sees to.
pub fn end_earlier(folder: &Path) -> Result<()> {
    end_among(folder, names(folder)?).map(drop)
}

fn end_among(folder: &Path, mut marks: Vec<String>) -> Result<Vec<String>> {
    marks.retain(|name| name.starts_with(MARK));
    if !marks.is_empty() {
        let boot = this_boot()?;
        marks.retain(|mark| mark.starts_with(&boot));
        for (pid, time) in marks.iter().filter_map(|mark| init_in(mark, &boot)) {
            while started(pid).as_deref() == Some(time) {
                let _ = rustix::process::kill_process(pid, Signal::KILL);
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        limits::remove_cgroups(folder);
    }
    Ok(marks)
}

/// Removes the folders of the start whose [`work_name`] this is.
pub fn remove_work(folder: &Path, work_name: &str) {
    remove_all(folder, &names(folder).unwrap_or_default(), work_name);
}

/// A failure is passed over: the keeper of the last start and that of the next can both be at it.
fn remove_all(folder: &Path, names: &[String], prefix: &str) {
    names.iter().filter(|name| name.starts_with(prefix)).for_each(|name| drop(remove_tree(&folder.join(name))));
}

/// Puts the sandbox on the disk, and then removes `marks`.
pub fn sync(folder: &Path, marks: &[String]) {
    let sync = || {
        let folder = File::open(folder)?;
        rustix::fs::syncfs(&folder)?;
        marks.iter().try_for_each(|mark| {
            optional(rustix::fs::unlinkat(&folder, mark, rustix::fs::AtFlags::empty())).map(drop)
        })?;
        folder.sync_all()
    };
    // A mark that stays errs on the safe side.
    let _ = sync();
}

impl Sandbox<'_> {
    /// Whether the machine went down while the sandbox had writes that were not on the disk yet.
    pub fn is_suspect(&self) -> Result<bool> {
        let boot = this_boot()?;
        let ancestors = self.record.family.iter().flat_map(|family| &family.ancestors);
        for folder in ancestors.map(|name| self.project.folder_of(name)).chain([self.folder.clone()]) {
            if names(&folder)?.iter().any(|name| name.starts_with(MARK) && !name.starts_with(&boot)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `verb` is the command that would spread the damage.
    pub(crate) fn require_sound(&self, accept_suspect: bool, verb: &str) -> Result<()> {
        if accept_suspect || !self.is_suspect()? {
            return Ok(());
        }
        let message = format!(
            "the machine went down before the files of \"{}\" were on the disk, so some may be cut short",
            self.name
        );
        Err(Error::new("sandbox_suspect", message, format!("read `sandtree diff`, then {verb} with --accept-suspect")))
    }
}
