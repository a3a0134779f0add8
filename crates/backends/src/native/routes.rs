//! The part of a plan that shows the [routes](crate::Routes).

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use sandtree_error::{Context, Error, Result};
use sandtree_files::RelPath;
use sandtree_policy::folders::SKILLS;

use super::Plan;
use super::mounts::Reader;
use super::shown::Shown;
use crate::View;

/// Follows no link. The skills may be in the project, where a merge can put one in place of a folder.
pub(super) fn open_real(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

impl Plan {
    pub(super) fn add_skills(&mut self, view: &View) -> Result<()> {
        let Some(skills) = &view.routes.skills else { return Ok(()) };
        let folder = &skills.folder;
        if open_real(folder).is_err_and(|error| Errno::from_io_error(&error) == Some(Errno::LOOP)) {
            let message = format!("the way to the skills in {folder} has come to lead through a link");
            return Err(Error::new("policy_exposes", message, "put the folder back, or remove the link"));
        }
        let mut shown = Shown { target: SKILLS.into(), is_cut_off: true, ..Shown::new(folder, Reader::User, view) };
        shown.hidden.extend(skills.withheld.iter().filter_map(|path| RelPath::below(folder, path)));
        shown.hidden.extend(view.hidden_below(Path::new(SKILLS)));
        self.vacate(Path::new(SKILLS));
        self.add_read_only(shown).doing(|| format!("look at the skills in {folder}"))
    }

    /// The cooperative profile would show what the host has there.
    pub(super) fn vacate(&mut self, route: &Path) {
        self.mounts.retain(|mount| !mount.target.starts_with(route));
        self.links.retain(|(link, _)| !link.starts_with(route));
    }
}
