//! The host's files that a container gets. Its own root is read-only, so all that it can write is kept.
//!
//! An engine follows links in the paths that it is given, with rights of its own. So each path in the sandbox's layer
//! is first walked without following any, while no process of the sandbox runs: before its start, or in a pause.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fs, path};

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Kind, RelPath, Tree};
use sandtree_policy::folders::{SKILLS, TEMPORARY};
use sandtree_protocol::display::{Compartment, KEYMAPS, SOCKETS};

use super::abilities::refusal;
use super::{Kit, Outing};
use crate::additions::Addition;
use crate::native::{make_way, mode_of_file};
use crate::{View, Zone};

/// Where the kit is in a container.
pub const KIT: &str = "/.sandtree-kit";

pub struct Bind {
    pub host: PathBuf,
    pub inside: PathBuf,
    is_writable: bool,
}

impl Bind {
    pub fn fixed(host: &Path, inside: &Path) -> Self {
        Self { host: host.into(), inside: inside.into(), is_writable: false }
    }

    pub fn writable(host: &Path, inside: &Path) -> Self {
        Self { is_writable: true, ..Self::fixed(host, inside) }
    }

    /// The value of `--mount`, which is a line of CSV.
    pub fn option(&self) -> OsString {
        let field = |key: &str, path: &Path| {
            let parts = Vec::from_iter(path.as_os_str().as_bytes().split(|&byte| byte == b'"'));
            let quote = if parts.len() > 1 || parts[0].contains(&b',') { &b"\""[..] } else { b"" };
            [b",", quote, key.as_bytes(), &parts.join(&b"\"\""[..]), quote].concat()
        };
        let end = if self.is_writable { &b""[..] } else { b",readonly" };
        OsString::from_vec(
            [b"type=bind", &field("source=", &self.host)[..], &field("target=", &self.inside), end].concat(),
        )
    }
}

fn from_root(path: &Path) -> RelPath {
    RelPath::below(Path::new("/"), path).unwrap_or_default()
}

/// Home and the temporary folders, and the project's. Home is not among them where a temporary folder holds it.
pub fn own_folders(view: &View, top: &Path) -> io::Result<Vec<Bind>> {
    let private = Zone::Private.in_layer(top);
    let tree = fs::create_dir_all(&private).and_then(|()| Tree::open(&private))?;
    let mut folders = Vec::from_iter(TEMPORARY.iter().map(|folder| (Path::new(folder), 0o1777)));
    let is_apart = !folders.iter().any(|(folder, _)| view.home.starts_with(folder));
    folders.extend(is_apart.then_some((&*view.home, 0o700)));
    for (folder, mode) in &folders {
        tree.create_folders(&from_root(folder).parent(), 0o755)?;
        tree.create_folders(&from_root(folder), *mode)?;
    }
    let home = from_root(&view.home);
    make_way(&tree, &home, Kind::Folder)?;
    for (file, bytes) in &view.home_files {
        let file = home.join(file.as_bytes());
        // What a command has put in the way of a first file stays.
        if let Ok(mut file) =
            tree.create_folders(&file.parent(), 0o755).and_then(|()| tree.create_file(&file, mode_of_file(bytes)))
        {
            file.write_all(bytes)?;
        }
    }
    let private = folders.into_iter().map(|(folder, _)| (from_root(folder).under(&private), folder));
    let project = view.project_zones().map(|(zone, folder)| (zone.in_layer(top), &**folder));
    Ok(private.chain(project).map(|(host, inside)| Bind::writable(&host, inside)).collect())
}

fn of_additions(outing: &Outing) -> io::Result<Vec<Bind>> {
    let (work, mut binds) = (path::absolute(&outing.work)?, Vec::new());
    fs::create_dir(&work)?;
    let write = |file: &Path, bytes: &[u8]| {
        fs::write(file, bytes).and_then(|()| Ok(rustix::fs::chmod(file, mode_of_file(bytes).into())?))
    };
    for (number, (inside, addition)) in outing.additions.list.iter().enumerate() {
        let own = work.join(number.to_string());
        let host = match addition {
            Addition::Program(host) | Addition::Socket(host) => path::absolute(&**host)?,
            Addition::Route(host) => fs::create_dir_all(&**host).and_then(|()| path::absolute(&**host))?,
            Addition::File(bytes) => write(&own, bytes).map(|()| own)?,
            Addition::Folder(files) => {
                fs::create_dir(&own)?;
                files.iter().try_for_each(|(name, bytes)| write(&own.join(name), bytes)).map(|()| own)?
            }
        };
        binds.push(Bind { is_writable: matches!(addition, Addition::Route(_)), ..Bind::fixed(&host, inside) });
    }
    Ok(binds)
}

/// A bind shows all that is in a folder, and its sockets connect.
fn require_plain(outing: &Outing, folder: &Path, withheld: &[sandtree_files::HostPath]) -> Result<()> {
    let refuse = |what: &str, path: &Path| {
        let what = format!("show {} without {what} {}", folder.display(), path.display());
        Err::<(), Error>(refusal(&outing.site.backend, &what, "name a folder that does not hold that"))
    };
    let mut hidden = outing.view.hidden.iter().chain(withheld);
    hidden.find(|path| path.starts_with(folder)).map_or(Ok(()), |path| refuse("the hidden", path))?;
    if folder.canonicalize().is_ok_and(|real| real != folder) {
        return refuse("following a link on the way to", folder);
    }
    let mut pending = vec![folder.to_owned()];
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => pending.push(entry.path()),
                Ok(kind) if !kind.is_file() && !kind.is_symlink() => refuse("the socket or FIFO", &entry.path())?,
                _ => {}
            }
        }
    }
    Ok(())
}

fn of_grants(outing: &Outing) -> Result<Vec<Bind>> {
    let (view, mut binds) = (outing.view, Vec::new());
    for folder in view.read.iter().filter(|folder| !view.is_hidden(folder)) {
        require_plain(outing, folder, &[])?;
        let names = view.links.iter().filter(|(_, target)| target == folder).map(|(link, _)| link);
        binds.extend([folder].into_iter().chain(names).map(|inside| Bind::fixed(folder, inside)));
    }
    if let Some(skills) = &view.routes.skills {
        require_plain(outing, &skills.folder, &skills.withheld)?;
        binds.push(Bind::fixed(&skills.folder, Path::new(SKILLS)));
    }
    Ok(binds)
}

/// The engine would make those that are missing, as root.
pub fn make_mount_points(binds: &[Bind]) -> io::Result<()> {
    for (at, bind) in binds.iter().enumerate() {
        let holder = binds[..at].iter().rfind(|outer| bind.inside.starts_with(&outer.inside));
        if let Some(outer) = holder.filter(|outer| outer.is_writable)
            && let Some(place) = RelPath::below(&outer.inside, &bind.inside).filter(|place| !place.is_root())
        {
            make_way(&Tree::open(&outer.host)?, &place, if bind.host.is_dir() { Kind::Folder } else { Kind::File })?;
        }
    }
    Ok(())
}

/// Adds what every container has, and puts each bind after those that it is below.
pub fn complete(binds: &mut Vec<Bind>, view: &View, kit: &Kit) -> io::Result<()> {
    binds.extend(view.objects.iter().map(|(host, inside)| Bind::fixed(host, inside)));
    binds.extend(kit.files.iter().map(|(name, host)| Bind::fixed(host, &Path::new(KIT).join(name))));
    binds.sort_by(|a, b| a.inside.cmp(&b.inside));
    binds.dedup_by(|a, b| a.inside == b.inside);
    make_mount_points(binds)
}

pub fn prepare(outing: &Outing, kit: &Kit) -> Result<Vec<Bind>> {
    let (view, mut binds) = (outing.view, of_grants(outing)?);
    let mut add_own = || {
        let top = path::absolute(&outing.top)?;
        binds.extend(own_folders(view, &top)?.into_iter().chain(of_additions(outing)?));
        let workspace = Zone::Workspace.in_layer(&top);
        let tree = Tree::open(&workspace)?;
        // What is not there, or has become a link, is left to the merge to refuse.
        for place in view.read_only.iter().filter_map(|path| RelPath::below(&view.project, path)) {
            if tree.status(&place)?.is_some_and(|status| matches!(status.kind, Kind::File | Kind::Folder)) {
                binds.retain(|bind| bind.inside != place.under(&view.project));
                binds.push(Bind::fixed(&place.under(&workspace), &place.under(&view.project)));
            }
        }
        complete(&mut binds, view, kit)
    };
    add_own().doing(|| "prepare the container's folders")?;
    if let Some((compartment, _)) = outing.compartment {
        binds.retain(|bind| ![SOCKETS, KEYMAPS].iter().any(|own| bind.inside == Path::new(own)));
        binds.iter_mut().for_each(|bind| bind.is_writable &= compartment != Compartment::Browser);
    }
    Ok(binds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_add_an_option() {
        let option = Bind::fixed(Path::new("/a,source=/etc"), Path::new("/\"b")).option();
        assert_eq!(option, r#"type=bind,"source=/a,source=/etc","target=/""b",readonly"#);
    }
}
