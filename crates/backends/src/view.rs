//! The host's folders that one sandbox sees. It is worked out when the sandbox is created, and stored with it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandtree_files::{ByteString, Digest, HostPath, RelPath};
use serde::{Deserialize, Serialize};

use crate::site::Site;
use crate::{ImageRoot, Routes};

/// Every path is real, with no symlink in it, and is the same inside unless another is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub project: HostPath,
    pub workspace: Workspace,
    /// Private, and empty but for what is placed in it.
    pub home: HostPath,
    /// Copy-on-write.
    pub toolchains: Vec<Toolchain>,
    /// Read-only: the folders on `PATH`, and what their programs need.
    pub programs: Vec<HostPath>,
    /// Symlinks to make, each with its target, where the host reaches one of these folders through a link.
    pub links: Vec<(HostPath, HostPath)>,
    /// Whether a git folder is in the project, so that the workspace has a pin.
    pub holds_git_folder: bool,
    /// Git folders outside the project. Each shows its pin, and nothing of the host's.
    pub git_folders: Vec<HostPath>,
    /// Read-only: git's objects on the host, each with its place inside.
    pub objects: Vec<(HostPath, HostPath)>,
    /// Files that the private home starts with.
    pub home_files: Vec<(RelPath, ByteString)>,
    /// Never visible, even below one of the folders above.
    pub hidden: Vec<HostPath>,
    /// Hidden in the sealed layers: those of them that a child has added, and the traces of agents' conversations.
    #[serde(default)]
    pub hidden_in_layers: Vec<HostPath>,
    /// What the policy grants: read-only, and cut off from the sockets in it.
    pub read: Vec<HostPath>,
    /// The host's own, and writable.
    pub write_through: Vec<HostPath>,
    /// Parts of the workspace, or of what is written through, that cannot be changed.
    pub read_only: Vec<HostPath>,
    /// Files below what is written through that show these contents, read-only.
    pub replaced: Vec<(HostPath, ByteString)>,
    pub overlays: Overlays,
    /// Whether programs inside may make namespaces and mounts of their own.
    pub is_nested: bool,
    /// Whether all that is not the project is the host's own: its files, and its network.
    pub is_cooperative: bool,
    #[serde(default)]
    pub routes: Routes,
    /// Where the host has the project's files, if not at their path inside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<HostPath>,
    /// The system, in place of the host's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageRoot>,
    /// Where its commands run, unless that is the native backend.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<Site>,
}

/// How a sandbox has the project.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Workspace {
    /// Copy-on-write.
    #[default]
    Overlay,
    /// Copy-on-write, over a copy of the project that sandboxes share. The pin has a link to it, named [`FROZEN`].
    Frozen,
    /// The top layer is a whole copy.
    Copy,
    /// The project itself.
    InPlace,
}

pub const FROZEN: &str = "frozen";

/// Which overlays a sandbox uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Overlays {
    /// They write to the top layer.
    #[default]
    Stored,
    /// The top layer is plain folders. Changes to toolchains are kept in memory, until the sandbox stops.
    InMemory,
    /// The top layer is plain folders, and toolchains are read-only.
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Toolchain {
    pub folder: HostPath,
    /// Absent inside.
    pub credentials: Vec<RelPath>,
    /// Shown without their tokens.
    pub settings: Vec<RelPath>,
}

impl Toolchain {
    /// Where a layer has the changes to it.
    pub fn place(&self, home: &Path) -> RelPath {
        let own_zone = || Zone::Other(self.folder.to_path_buf()).place();
        RelPath::below(home, &self.folder).map_or_else(own_zone, |place| Zone::Tools.place().join(place.as_bytes()))
    }
}

/// The part of a layer that holds the changes to one folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Zone {
    Workspace,
    /// Home and the temporary folders, at their paths from the root.
    Private,
    /// The toolchains in home, at their paths from there.
    Tools,
    Other(PathBuf),
    /// The whole root, on the image with this id.
    Root(String),
}

/// The private zone lies in the tools zone under this name, so that one overlay can serve both.
pub(crate) const PRIVATE: &str = ".sandtree-private";

impl Zone {
    pub(crate) fn place(&self) -> RelPath {
        match self {
            Self::Workspace => RelPath::root().join("workspace"),
            Self::Tools => RelPath::root().join("home"),
            Self::Private => Self::Tools.place().join(PRIVATE),
            Self::Root(image) => RelPath::root().join(format!("root-{image:.16}")),
            Self::Other(folder) => {
                RelPath::root().join(format!("at-{}", Digest::of(folder.as_os_str().as_bytes()).short()))
            }
        }
    }

    pub fn in_layer(&self, layer: &Path) -> PathBuf {
        self.place().under(layer)
    }
}

impl View {
    /// The zone that has home and the temporary folders.
    pub fn private_zone(&self) -> Zone {
        self.image.as_ref().map_or(Zone::Private, |image| Zone::Root(image.id.clone()))
    }

    /// Whether the system inside is another than the host's.
    pub fn has_own_system(&self) -> bool {
        self.image.is_some() || self.site.as_ref().is_some_and(|site| !site.is_the_host())
    }

    /// The workspace and the git folders outside it, each with its place inside.
    pub fn project_zones(&self) -> impl Iterator<Item = (Zone, &HostPath)> {
        let outside = self.git_folders.iter().map(|folder| (Zone::Other(folder.to_path_buf()), folder));
        [(Zone::Workspace, &self.project)].into_iter().chain(outside)
    }

    /// On a site: all that the sandbox can write to its layers.
    pub(crate) fn own_zones(&self) -> impl Iterator<Item = Zone> {
        self.project_zones().map(|(zone, _)| zone).chain([Zone::Private])
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        self.hidden.iter().any(|hidden| path.starts_with(hidden))
    }

    pub fn hidden_below(&self, folder: &Path) -> Vec<RelPath> {
        self.hidden.iter().filter_map(|hidden| RelPath::below(folder, hidden)).collect()
    }

    /// Where in a layer the git folder `path` is.
    pub fn locate_git(&self, path: &Path) -> (Zone, RelPath) {
        let found = self.project_zones().find_map(|(zone, folder)| Some((zone, RelPath::below(folder, path)?)));
        found.unwrap_or_else(|| (Zone::Other(path.to_owned()), RelPath::root()))
    }
}
