//! Where a path leads, and what a glob names, on the host as it is now.

use std::fs;
use std::path::{Component, Path, PathBuf};

use gix_glob::wildmatch::Mode;
use rustix::fs::{CWD, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use sandtree_error::Result;

use crate::budget::{self, Budget};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// The links that a script makes before it uses them, each with its target.
pub(crate) type Links = [(PathBuf, PathBuf)];

/// Both are real but for the last part of `name`, and need not exist.
pub(crate) struct Place {
    pub name: PathBuf,
    pub real: PathBuf,
}

fn step(mut reached: PathBuf, path: &Path, links: &Links, followed: &mut usize) -> PathBuf {
    for part in path.components() {
        match part {
            Component::ParentDir => _ = reached.pop(),
            Component::CurDir => {}
            Component::RootDir | Component::Prefix(_) => reached = "/".into(),
            Component::Normal(name) => {
                reached.push(name);
                let made = links.iter().rfind(|(link, _)| *link == reached).map(|(_, target)| target.clone());
                if let Some(target) = made.or_else(|| reached.read_link().ok()).filter(|_| *followed < MAX_LINKS) {
                    *followed += 1;
                    reached.pop();
                    reached = step(reached, &target, links, followed);
                }
            }
        }
    }
    reached
}

/// Whether there is no link and no `..` on the way, which the kernel tells in one call.
fn is_direct(path: &Path) -> bool {
    let open =
        || openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, rustix::fs::Mode::empty(), ResolveFlags::NO_SYMLINKS);
    path.components().all(|part| part != Component::ParentDir) && matches!(open(), Ok(_) | Err(Errno::NOENT))
}

pub(crate) fn follow(path: &Path, links: &Links) -> Place {
    if links.is_empty() && is_direct(path) {
        let real: PathBuf = path.components().collect();
        return Place { name: real.clone(), real };
    }
    // With a slash at its end, a link stands for the folder that it leads to.
    let bytes = path.as_os_str().as_encoded_bytes();
    let last = path.parent().zip(path.file_name()).filter(|_| !bytes.ends_with(b"/") && !bytes.ends_with(b"/."));
    let Some((folder, name)) = last else {
        let real = step(PathBuf::new(), path, links, &mut 0);
        return Place { name: real.clone(), real };
    };
    let folder = step(PathBuf::new(), folder, links, &mut 0);
    Place { name: folder.join(name), real: step(folder, Path::new(name), links, &mut 0) }
}

/// With each `..` taken against the name before it, whatever that is.
pub(crate) fn by_the_letter(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut reached, part| {
        if part == Component::ParentDir {
            reached.pop();
        } else {
            reached.push(part);
        }
        reached
    })
}

/// Here `*` matches a slash too.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    gix_glob::wildmatch(pattern.into(), text.into(), Mode::empty())
}

pub(crate) fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name().to_string_lossy().into())
}

/// The paths that a shell would put in place of `pattern`, in which a backslash quotes.
pub(crate) fn glob(pattern: &str, cwd: &Path, matches_dots: bool, budget: &Budget) -> Result<Vec<String>> {
    let mut found = vec![String::new()];
    for (index, part) in pattern.split('/').enumerate() {
        for above in std::mem::take(&mut found) {
            let above = if index == 0 { above } else { above + "/" };
            if !part.contains(['*', '?', '[', '\\']) {
                found.push(above + part);
                continue;
            }
            let shows_dots = matches_dots || part.starts_with('.');
            for name in names_in(&cwd.join(&above)).filter(|name| shows_dots || !name.starts_with('.')) {
                budget.spend(budget::WORD)?;
                found.extend(matches(part, &name).then(|| format!("{above}{name}")));
            }
        }
    }
    found.retain(|path| cwd.join(path).symlink_metadata().is_ok());
    found.sort();
    Ok(found)
}
