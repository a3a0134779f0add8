//! A layer of whiteouts. Unlike a mount over a file, it also hides what the host later makes or replaces.

use std::io;
use std::path::Path;

use sandtree_files::{RelPath, Status};

use super::skeleton::Skeleton;

impl Skeleton {
    /// Makes `layer` hide `paths` in the folder `host`.
    ///
    /// The folders on the way show in place of the host's, so they get its modes. Where one is missing on the host, it
    /// is hidden whole, or it would appear from nowhere.
    pub fn mask(&mut self, layer: &Path, host: &Path, paths: &[RelPath]) -> io::Result<()> {
        let mut paths: Vec<&RelPath> = paths.iter().collect();
        paths.sort();
        let mut hidden: Vec<RelPath> = Vec::new();
        'paths: for mut path in paths.into_iter().cloned() {
            if hidden.iter().any(|top| path.is_within(top)) {
                continue;
            }
            for folder in
                path.clone().ancestors().filter(|folder| !self.has_folder(&folder.under(layer))).collect::<Vec<_>>()
            {
                match Status::at(rustix::fs::CWD, folder.under(host)).ok().flatten() {
                    Some(status) if status.is_folder() => self.folder(&folder.under(layer), status.mode & 0o777)?,
                    Some(_) => continue 'paths,
                    None => {
                        path = folder;
                        break;
                    }
                }
            }
            self.whiteout(&path.under(layer))?;
            hidden.push(path);
        }
        Ok(())
    }
}
