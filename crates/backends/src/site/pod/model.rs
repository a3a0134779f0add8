//! What a sandbox needs of a pod. Sandboxes that need the same can have the same pod.

use std::io;
use std::net::Ipv4Addr;
use std::path::Path;

use sandtree_error::{Context, Result};
use sandtree_mirror::Folder;
use sandtree_policy::{Cpus, Size};
use serde::{Deserialize, Serialize};

use crate::additions::Addition;
use crate::site::abilities::refusal;
use crate::site::binds::{self, Bind};
use crate::site::brief::Far;
use crate::site::far::{self, TOP};
use crate::site::{Outing, member};

/// The doorman's.
pub const NAME_SERVER: Ipv4Addr = sandtree_egress::RESOLVER;

/// The kubelet writes these.
const OF_THE_KUBELET: &[&str] = &["/etc/resolv.conf", "/etc/hosts"];

/// Where a pod has the volume for sandtree's program and its sandboxes' files. It is the hall's home.
pub fn lodgings() -> &'static str {
    member::LODGINGS
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mount {
    pub inside: String,
    /// From [`lodgings`].
    pub place: String,
}

/// What a pod mounts for a sandbox that cannot mount.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rental {
    /// Each after those that it is below.
    pub mounts: Vec<Mount>,
    /// From [`lodgings`]. The kubelet would make them as root, and then the mirror could not write them.
    pub folders: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Model {
    pub image: String,
    /// Whether it has the cluster's network.
    pub is_open: bool,
    pub memory: Option<Size>,
    pub cpus: Option<Cpus>,
    /// Empty folders, on which the sandboxes of a shared pod mount their own.
    pub points: Vec<String>,
    pub rental: Rental,
}

fn text(path: &Path) -> io::Result<String> {
    let why = || io::Error::other(format!("{} is not UTF-8", path.display()));
    path.to_str().map(Into::into).ok_or_else(why)
}

fn rental(outing: &Outing, far: &Far, mirrored: &[Folder]) -> io::Result<Rental> {
    let local = |place: &Path| mirrored.iter().find(|it| place == Path::new(&it.place)).map(|it| &*it.local);
    let own = binds::own_folders(outing.view, &outing.top)?.into_iter();
    let mut all = Vec::from_iter(
        own.map(|bind| (Path::new(TOP).join(bind.host.strip_prefix(&outing.top).unwrap_or(&bind.host)), bind)),
    );
    // Any folder will do for one that has none here, since only its kind is looked at.
    let fixed = |inside: &Path| Bind::fixed(Path::new("/"), inside);
    all.extend(far.objects.iter().map(|(place, inside)| (place.to_path_buf(), fixed(inside))));
    for (number, (inside, addition)) in far.additions.iter().enumerate() {
        match addition {
            Addition::Route(place) => {
                all.extend(local(place).map(|it| (place.to_path_buf(), Bind::writable(it, inside))))
            }
            Addition::Folder(_) => all.push((far::place_of_addition(number).into(), fixed(inside))),
            _ if OF_THE_KUBELET.iter().any(|file| **inside == *Path::new(file)) => {}
            _ => return Err(io::Error::other(format!("a pod cannot be given {inside}"))),
        }
    }
    all.sort_by(|a, b| a.1.inside.cmp(&b.1.inside));
    all.dedup_by(|a, b| a.1.inside == b.1.inside);
    let (places, binds): (Vec<_>, Vec<_>) = all.into_iter().unzip();
    binds::make_mount_points(&binds)?;
    let site = far::folder_of_one_alone();
    let (site, mut rental) = (site.strip_prefix(lodgings()).unwrap_or(&site), Rental::default());
    for (at, (place, bind)) in places.iter().zip(&binds).enumerate() {
        let below = |(place, outer): (&std::path::PathBuf, &Bind)| {
            Some(place.join(bind.inside.strip_prefix(&outer.inside).ok()?))
        };
        let point = places[..at].iter().zip(&binds).rev().find_map(below);
        for folder in point.iter().chain([place]) {
            rental.folders.push(text(&site.join(folder))?);
        }
        rental.mounts.push(Mount { inside: text(&bind.inside)?, place: text(&site.join(place))? });
    }
    Ok(rental)
}

impl Model {
    pub(in crate::site) fn of(outing: &Outing, far: &Far, mirrored: &[Folder]) -> Result<Self> {
        let Outing { view, site, limits, .. } = outing;
        let image = site.image.as_ref().ok_or_else(|| refusal(&site.backend, "run without an image", "add --image"))?;
        let points = member::mount_points(view).into_iter().map(text).collect::<io::Result<_>>();
        let (points, rental) =
            points.and_then(|points| Ok((points, rental(outing, far, mirrored)?))).doing(|| "describe the pod")?;
        let (is_open, memory, cpus) = (view.is_cooperative, limits.memory, limits.cpus);
        Ok(Self { image: image.to_string(), is_open, memory, cpus, points, rental })
    }

    /// Whether it needs a pod to itself, whatever pods may do.
    pub fn is_solitary(&self) -> bool {
        self.is_open || self.memory.is_some() || self.cpus.is_some()
    }
}
