//! The files that this program needs to run on a system with another C library, or none.
//!
//! A static build is one file. Any other brings the loader and the libraries that it runs with here.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use sandtree_error::{Context, Result};

const PROGRAM: &str = "sandtree";
const LOADER: &str = "loader";

pub struct Kit {
    /// Each one's name in the kit, and its path here.
    pub files: Vec<(String, PathBuf)>,
}

/// A mount needs a path. After an upgrade, that has the new version.
pub fn this_program() -> io::Result<PathBuf> {
    let path = fs::read_link("/proc/self/exe")?;
    let replaced = path.as_os_str().as_bytes().strip_suffix(b" (deleted)").filter(|_| !path.exists());
    replaced.map_or(&*path, |path| Path::new(OsStr::from_bytes(path))).canonicalize()
}

/// The one that has loaded this process.
fn loader() -> io::Result<Option<PathBuf>> {
    let maps = fs::read("/proc/self/maps")?;
    let maps = String::from_utf8_lossy(&maps);
    let files = maps.lines().filter_map(|line| Some(Path::new(line[line.find('/')?..].trim_end_matches(" (deleted)"))));
    let is_loader = |name: &str| name.starts_with("ld") && name.contains(".so");
    Ok(files.into_iter().find(|file| file.file_name().and_then(OsStr::to_str).is_some_and(is_loader)).map(Into::into))
}

impl Kit {
    pub fn gather() -> Result<Self> {
        let gather = || {
            let program = this_program()?;
            let mut files = vec![(PROGRAM.to_owned(), program.clone())];
            let Some(loader) = loader()? else { return Ok(files) };
            let listed = Command::new(&loader).arg("--list").arg(program).env_clear().stdin(Stdio::null()).output()?;
            if !listed.status.success() {
                return Err(io::Error::other(String::from_utf8_lossy(&listed.stderr).into_owned()));
            }
            for line in String::from_utf8_lossy(&listed.stdout).lines() {
                let found =
                    line.trim().split_once(" => ").and_then(|(name, rest)| Some((name, rest.rsplit_once(" (")?.0)));
                if let Some((name, path)) = found.filter(|(name, path)| !name.contains('/') && path.starts_with('/')) {
                    files.push((name.into(), Path::new(path).canonicalize()?));
                }
            }
            files.push((LOADER.into(), loader));
            Ok(files)
        };
        gather().map(|files| Self { files }).doing(|| "find the files of sandtree's own program")
    }

    pub fn is_static(&self) -> bool {
        self.files.len() == 1
    }

    /// What starts the program where the kit is in `folder`.
    pub fn words(&self, folder: &Path) -> Vec<OsString> {
        let loading = [folder.join(LOADER).into(), "--library-path".into(), folder.into()];
        loading.into_iter().filter(|_| !self.is_static()).chain([folder.join(PROGRAM).into()]).collect()
    }
}
