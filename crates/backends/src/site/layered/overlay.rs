//! Lays one overlay over whole layers. It shows what the top layer of a copying workspace would hold.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::io::{Errno, retry_on_intr};
use rustix::mount::MountFlags;
use rustix::net::RecvFlags;
use rustix::process::{WaitOptions, waitpid};
use sandtree_error::{Context, Result};
use sandtree_files::{HostPath, RelPath, Tree};
use sandtree_layers::{Found, Stack, frozen, overlay};
use sandtree_protocol::descriptors;
use sandtree_sys::process::{Namespaces, fork};

use super::Underlay;
use super::parcels::{Supply, name_by};
use crate::native::{OwnIds, overlay_unavailable};
use crate::site::Outing;
use crate::{FROZEN, View, Zone};

/// On the near side. The mount is in no namespace, and lasts for as long as something in it is open.
pub struct Mounted {
    pub root: Tree,
    pub supply: Supply,
}

/// `lowers` are topmost first, and `work` is made.
pub(super) fn mount(lowers: &[PathBuf], upper: &Path, work: &Path, point: &Path) -> io::Result<()> {
    fs::create_dir(work)?;
    let lowers = lowers.iter().map(|layer| Tree::open(layer)).collect::<io::Result<Vec<_>>>()?;
    let (lowers, upper, work) = (Vec::from_iter(lowers.iter().map(AsFd::as_fd)), Tree::open(upper)?, Tree::open(work)?);
    let options = overlay::mount_options(&lowers, Some((upper.as_fd(), work.as_fd())))?;
    Ok(rustix::mount::mount("overlay", point, "overlay", MountFlags::NOSUID | MountFlags::NODEV, &*options)?)
}

/// The same from a process that may not mount: a child does it in namespaces of its own, and hands the mount over.
fn mount_apart(lowers: &[PathBuf], upper: &Path, work: &Path, scratch: &Path) -> io::Result<OwnedFd> {
    let ((ours, theirs), ids) = (UnixStream::pair()?, OwnIds::now());
    let keep = [theirs.as_raw_fd()];
    let serve = move || {
        let root = ids.map().and_then(|()| mount(lowers, upper, work, scratch)).and_then(|()| Tree::open(scratch));
        let sent = root.and_then(|root| descriptors::send(&theirs, &[0], &[root.as_fd()]));
        sent.map_or_else(|cause| cause.raw_os_error().unwrap_or(Errno::IO.raw_os_error()), |_| 0)
    };
    let child = fork(Namespaces::NEWUSER | Namespaces::NEWNS, &keep, serve)?;
    let received = descriptors::receive(&ours, &mut [0], RecvFlags::empty());
    let ended = retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()))?;
    let errno = ended.and_then(|(_, status)| status.exit_status()).filter(|&errno| errno != 0);
    received?.1.pop().ok_or_else(|| errno.map_or(Errno::MFILE, Errno::from_raw_os_error).into())
}

fn stack(layers: &[PathBuf]) -> io::Result<Stack> {
    layers.iter().map(|layer| Tree::open(layer)).collect::<io::Result<Vec<_>>>().map(Stack::new)
}

/// Where in `layers` any of `paths` is.
fn present<'a>(view: &View, paths: impl Iterator<Item = &'a HostPath>, layers: &Stack) -> io::Result<Vec<RelPath>> {
    let zones =
        || view.project_zones().map(|(zone, folder)| (zone, &**folder)).chain([(Zone::Private, Path::new("/"))]);
    let mut found = Vec::new();
    for (path, (zone, folder)) in paths.flat_map(|path| zones().map(move |zone| (path, zone))) {
        let place = match RelPath::below(folder, path) {
            _ if folder.starts_with(path) => zone.place(),
            Some(below) => zone.place().join(below.as_bytes()),
            None => continue,
        };
        found.extend(matches!(layers.find(&place)?, Found::In(..)).then_some(place));
    }
    found.sort();
    found.dedup();
    Ok(found)
}

/// Makes the folders of `path` that `layer` lacks, with the modes that they have in `like`.
fn make_like(layer: &Tree, path: &RelPath, like: &Stack) -> io::Result<()> {
    for folder in path.ancestors().chain([path.clone()]) {
        if layer.status(&folder)?.is_none() {
            let mode = if let Found::In(_, status) = like.find(&folder)? { status.mode & 0o1777 } else { 0o755 };
            layer.create_folder(&folder, 0o700).and_then(|()| layer.set_mode(&folder, mode))?;
        }
    }
    Ok(())
}

/// Makes a layer at `folder` that hides `places` of `layers`, unless there are none. Those layers never change.
fn mask(folder: PathBuf, places: &[RelPath], layers: &Stack) -> io::Result<Option<PathBuf>> {
    if places.is_empty() {
        return Ok(None);
    }
    let layer = fs::create_dir(&folder).and_then(|()| Tree::open(&folder))?;
    let mut description = String::new();
    for place in places.iter().filter(|place| !place.ancestors().any(|above| places.binary_search(&above).is_ok())) {
        make_like(&layer, &place.parent(), layers).and_then(|()| overlay::write_whiteout(&layer, place))?;
        let modes = place.ancestors().map(|folder| Ok(layer.status(&folder)?.map(|status| status.mode)));
        description += &format!("{:?}", (place.as_bytes(), modes.collect::<io::Result<Vec<_>>>()?));
    }
    name_by(&folder, &description).map(|()| Some(folder))
}

impl Mounted {
    pub fn new(outing: &Outing, Underlay { sealed, pin, withheld, scratch, is_dropped }: &Underlay) -> Result<Self> {
        let Outing { view, top, work, .. } = outing;
        let prepare = || {
            fs::create_dir(work)?;
            let base = [pin.clone(), frozen::layer(&pin.join(FROZEN))];
            let (of_base, of_all) = (stack(&base)?, stack(&[sealed, &base[..]].concat())?);
            let kept_here = present(view, withheld.iter(), &of_base)?;
            let others = view.hidden.iter().filter(|path| !withheld.contains(path)).chain(&view.hidden_in_layers);
            let own = mask(work.join("own"), &present(view, others, &of_all)?, &of_all)?;
            let upper = Vec::from_iter(own.into_iter().chain(sealed.iter().cloned()));
            let lowers = upper.iter().cloned().chain(mask(work.join("withheld"), &kept_here, &of_base)?);
            let lowers = Vec::from_iter(lowers.chain(base.clone()));
            // The pin does not have the modes of the project's folders.
            let shown = stack(&[sealed, &base[1..]].concat())?;
            let tree = fs::create_dir_all(top).and_then(|()| Tree::open(top))?;
            view.own_zones().try_for_each(|zone| make_like(&tree, &zone.place(), &shown))?;
            io::Result::Ok((lowers, Supply::new(outing, (&upper, &base), &kept_here, *is_dropped)?))
        };
        let (lowers, supply) = prepare().doing(|| "prepare the sandbox's layers")?;
        let root = mount_apart(&lowers, top, &work.join("overlay"), scratch);
        Ok(Self { root: root.map_err(|cause| overlay_unavailable(&view.project, &cause))?.into(), supply })
    }
}
