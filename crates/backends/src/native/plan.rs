//! What a sandbox's root is made of. The root starts empty, so whatever is not listed here does not exist inside.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use sandtree_error::{Context, Result};
use sandtree_files::{Kind, RelPath, Status};
use sandtree_policy::folders::{SYSTEM, TEMPORARY};

use super::spine::{self, Split};
use crate::{Toolchain, View, Zone};

const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: &[(&str, &str)] = &[
    ("ptmx", "pts/ptmx"),
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

/// One sandbox's folders on the host. A relative path is from the caller's working folder, which may be renamed.
pub struct Places {
    /// The layer that takes the writes.
    pub top: PathBuf,
    /// The read-only layer with git's pinned metadata.
    pub pin: PathBuf,
    /// How the names start of the folders that one start needs and the next does not.
    pub work: PathBuf,
    /// An empty folder to mount on. Only the sandbox's own mount namespace sees that.
    pub scratch: PathBuf,
    /// A file for what is found out about the kernel once in each boot.
    pub kernel_notes: PathBuf,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Overlay {
    /// Folders of the host, topmost first.
    pub lowers: Vec<PathBuf>,
    /// Absent inside, also where the host makes them later.
    pub hidden: Vec<RelPath>,
    /// Shown with these contents.
    pub replaced: Vec<(RelPath, Vec<u8>)>,
    /// Its place in the top layer. The way there is the sandbox's to shape.
    pub upper: RelPath,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reader {
    /// What the user can read.
    User,
    /// What any user can read. It differs only for root, who owns the system's secrets.
    Anyone,
}

#[derive(Clone, Debug)]
pub(super) enum Source {
    ReadOnly {
        host: PathBuf,
        kind: Kind,
        reader: Reader,
    },
    Device,
    /// A folder of the private zone: the root's own skeleton with the top layer over it.
    Private,
    /// A folder of the one overlay that all toolchains in home share. The rest of that overlay is mounted nowhere.
    Tools(RelPath),
    Overlay(Overlay),
    /// A read-only file with these contents.
    File(Vec<u8>),
    /// An unreadable stand-in.
    Cover(Kind),
    Proc,
    Terminals,
    SharedMemory,
}

#[derive(Clone, Debug)]
pub(super) struct Mount {
    pub target: PathBuf,
    pub source: Source,
}

impl Mount {
    pub fn is_writable(&self) -> bool {
        matches!(self.source, Source::Private | Source::Tools(_) | Source::Overlay(_) | Source::SharedMemory)
    }

    pub fn is_folder(&self) -> bool {
        match self.source {
            Source::ReadOnly { kind, .. } | Source::Cover(kind) => kind == Kind::Folder,
            Source::Device | Source::File(_) => false,
            _ => true,
        }
    }
}

pub struct Plan {
    pub(super) places: Places,
    pub(super) project: PathBuf,
    pub(super) home: PathBuf,
    /// Each after the mounts that it is below.
    pub(super) mounts: Vec<Mount>,
    pub(super) links: Vec<(PathBuf, PathBuf)>,
    pub(super) home_files: Vec<(PathBuf, Vec<u8>)>,
    /// The overlay of the private zone. With home as its lower layer it is that of the tools zone, which holds both.
    pub(super) shared: Overlay,
    /// The copies to make before the start, because an overlay cannot have mounts below its lower folder.
    pub(super) splits: Vec<Split>,
    pub(super) is_root: bool,
    pub(super) is_nested: bool,
    pub(super) has_hosts_network: bool,
    host_mounts: Vec<PathBuf>,
}

impl Plan {
    /// `user` is the name for the sandbox's uid, where `/etc/passwd` has none. `await_pin` returns once the pin is whole.
    pub fn new(view: &View, places: Places, user: &str, await_pin: &dyn Fn()) -> Result<Self> {
        let mut plan = Self {
            places,
            project: view.project.to_path_buf(),
            home: view.home.to_path_buf(),
            mounts: Vec::new(),
            links: view.links.iter().map(|(link, target)| (link.to_path_buf(), target.to_path_buf())).collect(),
            home_files: view.home_files.iter().map(|(file, bytes)| (file.under(&view.home), bytes.to_vec())).collect(),
            shared: Overlay { upper: Zone::Private.place(), ..Overlay::default() },
            splits: Vec::new(),
            is_root: rustix::process::geteuid().is_root(),
            is_nested: view.is_nested,
            has_hosts_network: view.is_cooperative,
            host_mounts: spine::host_mounts()?,
        };
        plan.add_system(view, user).doing(|| "look at the system's folders")?;
        plan.add_private();
        plan.add_toolchains(view)?;
        if !spine::below(&plan.host_mounts, &view.project).is_empty() {
            await_pin();
        }
        plan.add_workspace(view)?;
        plan.sort();
        plan.cover_hidden(view);
        Ok(plan)
    }

    pub(super) fn sort(&mut self) {
        self.mounts.sort_by(|a, b| a.target.cmp(&b.target));
    }

    fn add(&mut self, target: impl Into<PathBuf>, source: Source) {
        self.mounts.push(Mount { target: target.into(), source });
    }

    /// What has vanished since the sandbox was created is left out.
    fn add_read_only(&mut self, host: &Path, target: &Path, reader: Reader) -> io::Result<()> {
        match Status::at(rustix::fs::CWD, host).ok().flatten().map(|status| status.kind) {
            Some(Kind::Symlink) if host == target => self.links.push((target.into(), fs::read_link(host)?)),
            Some(Kind::Symlink) => self.add(target, Source::ReadOnly { host: host.into(), kind: Kind::Folder, reader }),
            Some(kind @ (Kind::Folder | Kind::File)) => {
                self.add(target, Source::ReadOnly { host: host.into(), kind, reader })
            }
            Some(Kind::Special) | None => {}
        }
        Ok(())
    }

    fn add_system(&mut self, view: &View, user: &str) -> io::Result<()> {
        for folder in SYSTEM.iter().map(Path::new).chain(view.programs.iter().map(|folder| &**folder)) {
            // The user's own programs are theirs to read, and sysfs cannot show other owners.
            let is_own = folder.starts_with(&self.home) || folder.starts_with("/sys");
            self.add_read_only(folder, folder, if is_own { Reader::User } else { Reader::Anyone })?;
        }
        for (host, inside) in &view.objects {
            self.add_read_only(host, inside, Reader::User)?;
        }
        let dev = Path::new("/dev");
        DEVICES.iter().for_each(|name| self.add(dev.join(name), Source::Device));
        self.links.extend(DEVICE_LINKS.iter().map(|(name, target)| (dev.join(name), target.into())));
        self.add("/dev/pts", Source::Terminals);
        self.add("/dev/shm", Source::SharedMemory);
        self.add("/proc", Source::Proc);
        self.name_the_user(user);
        Ok(())
    }

    /// An account from a directory service is not in `/etc/passwd`, and the service cannot be reached from inside.
    fn name_the_user(&mut self, user: &str) {
        let (uid, gid) = (rustix::process::geteuid().as_raw().to_string(), rustix::process::getegid().as_raw());
        let Some(accounts) = fs::read_to_string("/etc/passwd").ok().filter(|_| !Path::new("/etc/passwd").is_symlink())
        else {
            return;
        };
        if !accounts.lines().any(|line| line.split(':').nth(2) == Some(&uid)) {
            let field = |text: &str| text.replace([':', '\n'], "_");
            let own = format!("{}:x:{uid}:{gid}::{}:/bin/sh\n", field(user), field(&self.home.to_string_lossy()));
            self.add("/etc/passwd", Source::File((own + &accounts).into_bytes()));
        }
    }

    fn add_private(&mut self) {
        TEMPORARY.iter().for_each(|folder| self.add(folder, Source::Private));
        if !TEMPORARY.iter().any(|folder| self.home.starts_with(folder)) {
            self.add(self.home.clone(), Source::Private);
        }
    }

    fn add_toolchains(&mut self, view: &View) -> Result<()> {
        let can_share = spine::below(&self.host_mounts, &self.home).is_empty();
        let mut shared = Overlay { lowers: vec![self.home.clone()], upper: Zone::Tools.place(), ..Overlay::default() };
        for toolchain in view.toolchains.iter().filter(|toolchain| toolchain.folder.is_dir()) {
            let mut overlay = masked(toolchain, view);
            let folder = toolchain.folder.to_path_buf();
            match RelPath::below(&self.home, &folder) {
                Some(place) if can_share => {
                    shared.hidden.extend(overlay.hidden.iter().map(|path| place.join(path.as_bytes())));
                    shared
                        .replaced
                        .extend(overlay.replaced.into_iter().map(|(path, bytes)| (place.join(path.as_bytes()), bytes)));
                    self.add(folder, Source::Tools(place));
                }
                place => {
                    let own_zone = || Zone::Other(folder.clone()).place();
                    overlay.upper = place.map_or_else(own_zone, |place| shared.upper.join(place.as_bytes()));
                    self.add_overlay(&folder, overlay)?;
                }
            }
        }
        if self.mounts.iter().any(|mount| matches!(mount.source, Source::Tools(_))) {
            self.shared = shared;
        }
        Ok(())
    }

    fn add_workspace(&mut self, view: &View) -> Result<()> {
        let pinned = |zone: Zone, has_pin: bool, places: &Places| Overlay {
            lowers: Vec::from_iter(has_pin.then(|| zone.in_layer(&places.pin))),
            upper: zone.place(),
            ..Overlay::default()
        };
        self.add_overlay(&view.project, pinned(Zone::Workspace, view.holds_git_folder, &self.places))?;
        for folder in &view.git_folders {
            self.add(&**folder, Source::Overlay(pinned(Zone::Other(folder.to_path_buf()), true, &self.places)));
        }
        Ok(())
    }

    /// Mounts `overlay` at `folder`, with the host's own `folder` as its lowest layer.
    fn add_overlay(&mut self, folder: &Path, mut overlay: Overlay) -> Result<()> {
        let below = spine::below(&self.host_mounts, folder);
        let mut parts = Vec::new();
        let lowest = if below.is_empty() {
            folder.to_owned()
        } else {
            let copy = self.places.work.with_added_extension(format!("spine{}", self.splits.len()));
            let split = Split::new(folder, copy.clone(), &below, (&self.places.top, &overlay))
                .doing(|| format!("look at the mounts in {}", folder.display()))?;
            parts = split.mounted.iter().map(|place| (place.under(folder), overlay.part(place))).collect();
            self.splits.push(split);
            copy
        };
        overlay.lowers.push(lowest);
        self.add(folder, Source::Overlay(overlay));
        parts.into_iter().try_for_each(|(folder, part)| self.add_overlay(&folder, part))
    }

    /// Overlays hide by whiteouts. Below a read-only folder it takes a mount.
    fn cover_hidden(&mut self, view: &View) {
        for hidden in view.hidden.iter().filter(|hidden| hidden.is_dir()) {
            let nearest = self.mounts.iter().rfind(|mount| hidden.starts_with(&mount.target));
            if nearest.is_some_and(|mount| matches!(mount.source, Source::ReadOnly { .. })) {
                self.add(&**hidden, Source::Cover(Kind::Folder));
                self.sort();
            }
        }
    }
}

impl Overlay {
    /// The same layers from `place` down, without the lowest.
    fn part(&self, place: &RelPath) -> Self {
        let inner = |path: &RelPath| RelPath::below(place.as_path(), path.as_path());
        Self {
            lowers: self.lowers.iter().map(|lower| place.under(lower)).filter(|lower| lower.exists()).collect(),
            hidden: self.hidden.iter().filter_map(inner).collect(),
            replaced: Vec::new(),
            upper: self.upper.join(place.as_bytes()),
        }
    }
}

/// The layer that takes the credentials out of `toolchain`.
fn masked(toolchain: &Toolchain, view: &View) -> Overlay {
    let mut overlay = Overlay { hidden: toolchain.credentials.clone(), ..Overlay::default() };
    overlay.hidden.extend(view.hidden.iter().filter_map(|hidden| RelPath::below(&toolchain.folder, hidden)));
    for file in &toolchain.settings {
        // What is not there now stays absent, since the host could put a token in it later.
        match fs::read_to_string(file.under(&toolchain.folder)).ok().and_then(without_tokens) {
            Some(text) => overlay.replaced.push((file.clone(), text.into_bytes())),
            None => overlay.hidden.push(file.clone()),
        }
    }
    overlay
}

/// `None` where there may be a token and the file cannot be parsed.
fn without_tokens(text: String) -> Option<String> {
    fn scrub(table: &mut toml::Table) {
        table.retain(|key, _| !key.to_ascii_lowercase().contains("token") && key != "secret-key");
        table.iter_mut().filter_map(|(_, value)| value.as_table_mut()).for_each(scrub);
    }
    if !["token", "secret-key"].iter().any(|word| text.to_ascii_lowercase().contains(word)) {
        return Some(text);
    }
    let mut table: toml::Table = text.parse().ok()?;
    scrub(&mut table);
    toml::to_string(&table).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_leave_cargo_settings_and_the_rest_stays() {
        let clean = without_tokens("[registries.a]\nindex = \"i\"\ntoken = \"CANARY\"\n".into()).unwrap();
        assert!(clean.contains("index = \"i\"") && !clean.contains("CANARY"));
        assert_eq!(without_tokens("token = CANARY".into()), None);
    }
}
