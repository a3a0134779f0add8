//! Tries limits for real: makes the cgroups, moves a process in, and removes them. The caller stays where it is.

use std::io::Read;
use std::os::fd::AsRawFd;

use sandtree_error::{Context, Result};
use sandtree_files::random_hex;
use sandtree_policy::{Cpus, Limits, Size};
use sandtree_sys::process::{Namespaces, fork};

use crate::aside::Aside;
use crate::{Bound, Cgroups, Controller, Means};

const TRYING: &str = "try the limits";

/// How this limit would be enforced here, or the error `limit_unenforceable` with the reason and the fix.
pub fn probe(controller: Controller) -> Result<Means> {
    let none = Limits::default();
    let limits = match controller {
        Controller::Memory => Limits { memory: Some(Size(256 << 20)), ..none },
        Controller::Cpus => Limits { cpus: Some(Cpus(1000)), ..none },
        Controller::Pids => Limits { pids: Some(64), ..none },
    };
    attempt(&limits, controller)?.ok_or(std::io::ErrorKind::NotFound).doing(|| TRYING)
}

/// Fails as a start with these limits would. It costs nothing where none of them needs a cgroup.
pub fn require(limits: &Limits) -> Result<()> {
    let wanted = Controller::ALL.into_iter().find(|controller| controller.amount(limits).is_some());
    wanted.map_or(Ok(()), |controller| attempt(limits, controller).map(drop))
}

fn attempt(limits: &Limits, controller: Controller) -> Result<Option<Means>> {
    let work = || {
        let bound = Bound { id: random_hex(16), limits: *limits };
        let Some(cgroups) = Cgroups::create(&[bound], None)? else { return Ok(None) };
        let (mut held, holding) = std::io::pipe().doing(|| TRYING)?;
        let keep = [held.as_raw_fd()];
        let process = fork(Namespaces::empty(), &keep, || i32::from(held.read(&mut [0]).is_err())).doing(|| TRYING)?;
        let admitted = cgroups.admit(process);
        drop(holding);
        let _ = rustix::process::waitpid(Some(process), rustix::process::WaitOptions::empty());
        admitted.map(|()| cgroups.means(controller))
    };
    Aside::start(work).and_then(Aside::wait).doing(|| TRYING)?
}
