//! Finds the user's toolchains, from the policy's table and from `PATH`.
//!
//! It looks only at the paths that those name, so a stalled mount elsewhere is never touched.

use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use sandtree_files::{HostPath, RelPath};
use sandtree_policy::folders::{self, BESIDE_BIN, PNPM_STORE, SYSTEM, TEMPORARY, TOOLCHAINS};
use sandtree_protocol::Variables;

use crate::{Toolchain, View};

/// Where the user's things are. Paths are real, apart from `home_as_named`.
#[derive(Clone, Debug)]
pub struct Host {
    pub home: PathBuf,
    /// `$HOME`, which may lead to `home` through links.
    pub home_as_named: PathBuf,
    /// sandtree's own state.
    pub state: PathBuf,
}

struct Survey<'a> {
    host: &'a Host,
    view: View,
}

impl View {
    /// The view of `project` for a user with these `variables`. Adds the variables that tools need to find their way.
    pub fn survey(host: &Host, project: &Path, variables: &mut Variables) -> Self {
        let view = Self { project: project.into(), home: host.home.as_path().into(), ..Self::default() };
        let mut survey = Survey { host, view };
        survey.view.hidden.push(host.state.as_path().into());
        survey.link(&host.home_as_named, &host.home);
        for toolchain in TOOLCHAINS {
            let moved = toolchain.variable.and_then(|name| variables.get(&name.into()));
            let usual = (!toolchain.folder.is_empty()).then(|| host.home.join(toolchain.folder));
            for folder in moved.map(|folder| folder.as_path()).into_iter().chain(usual.as_deref()) {
                survey.add_toolchain(folder, toolchain);
            }
        }
        for folder in variables.get(&"PATH".into()).iter().flat_map(|path| std::env::split_paths(path.as_os_str())) {
            survey.add_programs(&folder);
        }
        survey.view.toolchains.sort_by(|a, b| a.folder.cmp(&b.folder));
        survey.point_pnpm_at_its_store(variables);
        survey.view
    }

    /// The view of `project` with none of the host's tools, for a sandbox that has a system of its own.
    pub fn bare(host: &Host, project: &Path, home: &Path) -> Self {
        let hidden = vec![host.state.as_path().into()];
        Self { project: project.into(), home: home.into(), hidden, ..Self::default() }
    }

    /// Shows each of the host's folders as a toolchain is, and so that the path below home leads to it.
    pub fn add_folders(&mut self, host: &Host, folders: &[(RelPath, PathBuf)]) {
        let mut survey = Survey { host, view: std::mem::take(self) };
        for (path, folder) in folders {
            let inside = path.under(&host.home);
            let Some(real) = survey.admit(folder).filter(|_| !survey.shows(&inside)) else { continue };
            if !survey.view.links.iter().any(|(link, _)| **link == *inside) {
                survey.link(&inside, &real);
            }
            if !survey.shows(&real) {
                survey.view.programs.retain(|folder| !folder.starts_with(&real));
                survey.view.toolchains.push(Toolchain { folder: real.into(), ..Toolchain::default() });
            }
        }
        survey.view.toolchains.sort_by(|a, b| a.folder.cmp(&b.folder));
        *self = survey.view;
    }
}

impl Survey<'_> {
    fn link(&mut self, named: &Path, real: &Path) {
        if named != real {
            self.view.links.push((named.into(), real.into()));
        }
    }

    /// The real path of `named`, where that is a folder and may be shown whole.
    fn admit(&mut self, named: &Path) -> Option<PathBuf> {
        let Host { home, home_as_named, state } = self.host;
        let named: PathBuf =
            named.strip_prefix(home_as_named).map_or_else(|_| named.components().collect(), |rest| home.join(rest));
        let direct = rustix::fs::openat2(
            CWD,
            &named,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        );
        let real = match direct {
            // A link in the project is not the user's choice: it may have come with a clone or a merge.
            _ if !named.is_absolute() || named.starts_with(&self.view.project) => return None,
            Ok(_) if !named.iter().any(|name| name == "..") => named.clone(),
            Ok(_) | Err(Errno::LOOP) => named.canonicalize().ok().filter(|real| real.is_dir())?,
            Err(_) => return None,
        };
        let holds_too_much = [home, home_as_named, &home.join(".local/share"), &home.join(".config")]
            .iter()
            .any(|folder| folder.starts_with(&real))
            || TEMPORARY.iter().any(|folder| Path::new(folder).starts_with(&real));
        let is_kernel = ["/proc", "/sys", "/dev"].iter().any(|folder| real.starts_with(folder));
        if holds_too_much || is_kernel || real.starts_with(state) {
            return None;
        }
        if !self.shows(&named) {
            self.link(&named, &real);
        }
        Some(real)
    }

    /// Whether `path` is below a folder that is in the view already.
    fn shows(&self, path: &Path) -> bool {
        let View { project, home, toolchains, programs, .. } = &self.view;
        // The private home covers whatever system folder it is in.
        (!path.starts_with(home) && SYSTEM.iter().any(|folder| path.starts_with(folder)))
            || toolchains
                .iter()
                .map(|toolchain| &toolchain.folder)
                .chain(programs)
                .chain([project])
                .any(|folder| path.starts_with(folder))
    }

    fn add_toolchain(&mut self, named: &Path, known: &folders::Toolchain) {
        let Some(real) = self.admit(named).filter(|real| !real.starts_with(&self.view.project)) else {
            return;
        };
        // A shared JDK is only run, and is there as a system folder.
        if known.folder.is_empty() && self.shows(&real) {
            return;
        }
        let paths = |names: &[&str]| names.iter().filter_map(RelPath::new).collect();
        let toolchain =
            Toolchain { folder: real.into(), credentials: paths(known.credentials), settings: paths(known.settings) };
        if !self.view.toolchains.contains(&toolchain) {
            self.view.toolchains.push(toolchain);
        }
    }

    fn add_programs(&mut self, named: &Path) {
        if self.shows(named) {
            return;
        }
        let Some(folder) = self.admit(named).filter(|real| !self.shows(real)) else { return };
        let is_prefix = |prefix: &&Path| folder.ends_with("bin") && !self.host.home.join(".local").starts_with(prefix);
        let beside = folder
            .parent()
            .filter(is_prefix)
            .into_iter()
            .flat_map(|prefix| BESIDE_BIN.iter().map(|name| prefix.join(name)));
        // A link there could point anywhere, so only what is really there is shown.
        let beside: Vec<PathBuf> =
            beside.filter(|path| path.symlink_metadata().is_ok_and(|found| !found.is_symlink())).collect();
        self.view.programs.extend(beside.into_iter().chain([folder]).map(HostPath::from));
    }

    /// pnpm tests whether it can link from the project to its store, and would otherwise make a new one in the project.
    fn point_pnpm_at_its_store(&mut self, variables: &mut Variables) {
        let moved = variables.get(&"PNPM_HOME".into()).map(|folder| folder.as_path().join("store"));
        let store = moved.unwrap_or_else(|| self.host.home_as_named.join(PNPM_STORE));
        let store = sandtree_files::ByteString::from(store.as_path());
        let setting = [b"store-dir=", &*store, b"\n"].concat();
        self.view.home_files.extend(RelPath::new(".config/pnpm/rc").map(|file| (file, setting.as_slice().into())));
        // Since version 11 pnpm reads this in place of that file.
        variables.insert("pnpm_config_store_dir".into(), store);
    }
}
