//! Images on disk: OCI layouts, OCI and `docker save` archives, and root tarballs.
//!
//! An archive is read in place and never extracted, so the names in it are only keys.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::OFlags;
use sandtree_error::{Context, Result};
use serde::Deserialize;

use crate::cache::too_large;
use crate::digest::{Digest, Hasher, corrupt};
use crate::manifest::{Blob, Origin, Plan, document, invalid, parse, several_images};
use crate::scratch::Scratch;
use crate::source::Form;
use crate::stream::{Hashed, buffered, decompress, is_compressed, read_failure};

const MOST_LINKS: usize = 8;

pub fn is_layout(path: &Path) -> bool {
    path.join("oci-layout").is_file()
}

pub struct Layout(pub PathBuf);

impl Layout {
    pub fn plan(&self) -> Result<Plan> {
        Plan::from_manifest(self, document(open_file(&self.0.join("index.json"))?, "index.json")?)
    }
}

impl Origin for Layout {
    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        Ok(Box::new(open_file(&self.0.join(&blob.name))?))
    }
}

pub struct Archive {
    file: File,
    /// The offset and size of each file. The empty name is the archive as a whole.
    members: HashMap<PathBuf, (u64, u64)>,
    links: HashMap<PathBuf, PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    layers: Vec<String>,
}

impl Archive {
    /// A compressed archive is first written out in `scratch`, if it has no more than `cap` bytes.
    pub fn open(path: &Path, scratch: &Scratch, cap: u64) -> Result<Self> {
        let mut file = open_file(path)?;
        let mut start = [0; 4];
        file.read_exact_at(&mut start, 0).map_err(|_| invalid("it is not a tar archive"))?;
        if is_compressed(&start) {
            let path = scratch.path.join("plain.tar");
            let mut plain = File::create_new(&path).doing(|| format!("create {}", path.display()))?;
            let copied = decompress(file).and_then(|from| io::copy(&mut from.take(cap.saturating_add(1)), &mut plain));
            if copied.map_err(|cause| read_failure("the archive", &cause))? > cap {
                return Err(too_large(cap));
            }
            file = open_file(&path)?;
        }
        let mut archive = Self { file, members: HashMap::new(), links: HashMap::new() };
        archive.index().map_err(|_| invalid("it is not a whole tar archive, plain or in gzip or zstd"))?;
        Ok(archive)
    }

    fn index(&mut self) -> io::Result<()> {
        for entry in tar::Archive::new(&self.file).entries_with_seek()? {
            let entry = entry?;
            let (name, kind) = (key(&entry.path()?), entry.header().entry_type());
            if let Some(target) = entry.link_name()? {
                let from = name.parent().filter(|_| kind.is_symlink()).unwrap_or(Path::new(""));
                let target = key(&from.join(target));
                self.links.insert(name, target);
            } else if kind.is_file() {
                self.members.insert(name, (entry.raw_file_position(), entry.size()));
            }
        }
        self.members.insert(PathBuf::new(), (0, self.file.metadata()?.len()));
        Ok(())
    }

    pub fn plan(&self, form: Form) -> Result<Plan> {
        let saved = || parse::<Vec<Saved>>(&self.manifest(&self.blob("manifest.json")?)?, "manifest.json");
        let from_index = || Plan::from_manifest(self, self.manifest(&self.blob("index.json")?)?);
        match form {
            Form::DockerArchive => self.plan_saved(&saved()?),
            Form::OciArchive | Form::Layout => from_index(),
            Form::Folder => self.plan_root(),
            // Docker writes both, and its index may list platforms that it left out.
            Form::Detected => match saved() {
                Ok(saved) => self.plan_saved(&saved),
                Err(_) if self.find("oci-layout").is_ok() => from_index(),
                Err(_) => self.plan_root(),
            },
        }
    }

    fn plan_saved(&self, saved: &[Saved]) -> Result<Plan> {
        let (image, others) = saved.split_first().ok_or_else(|| invalid("it holds no image"))?;
        if others.iter().any(|other| other.config != image.config) {
            return Err(several_images());
        }
        // The configuration is named for its digest.
        let stem = Path::new(&image.config).file_stem().unwrap_or_default().to_string_lossy();
        let digest = Digest::try_from(format!("sha256:{}", stem.trim_start_matches("sha256:"))).ok();
        let layers = image.layers.iter().map(|name| self.blob(name)).collect::<Result<_>>()?;
        Plan::from_config(self, &Blob { digest, ..self.blob(&image.config)? }, layers)
    }

    fn plan_root(&self) -> Result<Plan> {
        let root = self.blob("")?;
        let digest = Hashed::new(buffered(Origin::open(self, &root)?), Some(Hasher::sha256()), drop).finish()?;
        Plan::from_root(root, &digest.ok_or_else(|| invalid("it has no digest"))?)
    }

    fn blob(&self, name: &str) -> Result<Blob> {
        Ok(Blob { name: name.into(), digest: None, size: self.find(name)?.1 })
    }

    fn find(&self, name: &str) -> Result<(u64, u64)> {
        let start = key(Path::new(name));
        let mut names = std::iter::successors(Some(&start), |name| self.links.get(*name)).take(MOST_LINKS);
        let member = names.find_map(|name| self.members.get(name).copied());
        member.ok_or_else(|| invalid(format!("the archive has no {name}")))
    }
}

impl Origin for Archive {
    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        let (offset, size) = self.find(&blob.name)?;
        (&self.file).seek(SeekFrom::Start(offset)).map_err(|why| corrupt("the archive", why))?;
        Ok(Box::new((&self.file).take(size)))
    }
}

/// Does not wait if `path` is a named pipe.
fn open_file(path: &Path) -> Result<File> {
    let file = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path);
    let file = file.doing(|| format!("open {}", path.display()))?;
    if !file.metadata().is_ok_and(|status| status.is_file()) {
        return Err(invalid(format!("{} is not a file", path.display())));
    }
    Ok(file)
}

fn key(name: &Path) -> PathBuf {
    let mut key = PathBuf::new();
    for part in name.components() {
        match part {
            Component::Normal(part) => key.push(part),
            Component::ParentDir => drop(key.pop()),
            _ => {}
        }
    }
    key
}
