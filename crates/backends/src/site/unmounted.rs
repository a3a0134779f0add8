//! A sandbox with no mounts of its own, and so with no isolation: its commands run in the copy, at the copy's own path.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{self, Path};
use std::process::Command;

use sandtree_error::{Context, Result};
use sandtree_files::HostPath;

use super::Outing;
use super::brief::{self, Setting};
use crate::Zone;
use crate::additions::Addition;

/// The workspace and the routes, each as the keeper has it and as it is below `site`.
pub fn folders(
    site: &Path,
    (top, project): (&Path, &HostPath),
    additions: &[(HostPath, Addition)],
) -> io::Result<Vec<(HostPath, HostPath)>> {
    let mut folders = vec![(project.clone(), Zone::Workspace.in_layer(&site.join(top)))];
    for (inside, addition) in additions {
        if let Addition::Route(folder) = addition {
            std::fs::create_dir_all(site.join(&**folder))?;
            folders.push((inside.clone(), site.join(&**folder)));
        }
    }
    folders.into_iter().map(|(inside, here)| Ok((inside, here.canonicalize()?.into()))).collect()
}

/// For this machine.
pub fn prepare(outing: &Outing) -> Result<(Command, Setting)> {
    let prepare = || {
        let folders = folders(Path::new("."), (&outing.top, &outing.view.project), &outing.additions.list)?;
        std::fs::create_dir(&outing.work)?;
        io::Result::Ok(Setting::Unmounted { folders, scratch: path::absolute(&outing.work)?.into() })
    };
    let mut command = Command::new("/proc/self/exe");
    command.arg0("sandtree").arg(brief::ARGUMENT).env_clear();
    Ok((command, prepare().doing(|| "prepare the sandbox's folders")?))
}
