//! Where a path leads, through the links on its way or by its names alone. It need not exist.

use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// Where a path leads.
pub(crate) struct Trail {
    /// Only its start need exist.
    pub real: PathBuf,
    pub exists: bool,
    /// The real path of each link on the way, with whether it is a name for `real` itself.
    pub links: Vec<(PathBuf, bool)>,
}

pub(crate) fn follow(path: &Path) -> Trail {
    let has_dots = path.components().any(|part| part == Component::ParentDir);
    let direct =
        rustix::fs::openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    if !has_dots && matches!(direct, Ok(_) | Err(rustix::io::Errno::NOENT)) {
        return Trail { real: path.into(), exists: direct.is_ok(), links: Vec::new() };
    }
    follow_with(path, |step| step.read_link().ok())
}

pub(crate) fn follow_with(path: &Path, read_link: impl Fn(&Path) -> Option<PathBuf>) -> Trail {
    let parts = |path: &Path| path.components().rev().map(|part| PathBuf::from(part.as_os_str())).collect::<Vec<_>>();
    let (mut rest, mut real, mut links) = (parts(path), PathBuf::new(), Vec::new());
    while let Some(part) = rest.pop() {
        match part.components().next() {
            Some(Component::ParentDir) => _ = real.pop(),
            Some(Component::CurDir) | None => {}
            Some(_) => real.push(part),
        }
        if let Some(target) = read_link(&real).filter(|_| links.len() < MAX_LINKS) {
            links.push((real.clone(), rest.is_empty()));
            real.pop();
            rest.extend(parts(&target));
        }
    }
    Trail { exists: real.exists(), real, links }
}

/// By its names alone: it may exist only in the sandbox, and the host is not to be asked about it.
pub(crate) fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::from("/");
    for part in path.components() {
        if part == Component::ParentDir { _ = tidy.pop() } else { tidy.push(part) }
    }
    tidy.components().collect()
}
