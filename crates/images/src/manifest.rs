//! From an index or a manifest to a [`Plan`]. Every document is checked against the digest that led to it.

use std::fmt::Display;
use std::io::Read;

use sandtree_error::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::digest::{Digest, corrupt};
use crate::store::Image;
use crate::stream::read_failure;

const LARGEST_DOCUMENT: u64 = 16 << 20;
const DEEPEST_INDEX: usize = 4;
/// An overlay mount takes no more.
const MOST_LAYERS: usize = 500;

/// Something that holds blobs.
pub trait Origin {
    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>>;

    fn manifest(&self, blob: &Blob) -> Result<Vec<u8>> {
        document(self.open(blob)?, &blob.name)
    }
}

pub struct Blob {
    /// Its path in an archive or a layout.
    pub name: String,
    /// A `docker save` archive gives none.
    pub digest: Option<Digest>,
    pub size: u64,
}

/// All that is known of an image before a layer is read.
pub struct Plan {
    /// Still without layers.
    pub image: Image,
    /// Each with the digest of its plain tar stream.
    pub layers: Vec<(Blob, Digest)>,
}

#[derive(Deserialize)]
struct Manifest {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: Digest,
    size: u64,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

#[derive(Deserialize)]
struct Config {
    os: Option<String>,
    config: Option<Settings>,
    rootfs: Rootfs,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Settings {
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    user: Option<String>,
}

#[derive(Deserialize)]
struct Rootfs {
    diff_ids: Option<Vec<Digest>>,
}

impl Descriptor {
    fn blob(&self) -> Blob {
        let name = format!("blobs/{}", self.digest.as_str().replace(':', "/"));
        Blob { name, digest: Some(self.digest.clone()), size: self.size }
    }
}

impl Plan {
    /// `top` is an index or a manifest.
    pub fn from_manifest(origin: &dyn Origin, mut top: Vec<u8>) -> Result<Self> {
        for _ in 0..=DEEPEST_INDEX {
            let manifest: Manifest = parse(&top, "the manifest")?;
            if let Some(entries) = manifest.manifests {
                let entry = choose(&entries)?;
                top = origin.manifest(&entry.blob())?;
                entry.digest.verify("the manifest", &top)?;
                continue;
            }
            let config = manifest.config.ok_or_else(|| invalid("its manifest is not of schema 2 or OCI"))?;
            let layers = manifest.layers.iter().flatten().map(Descriptor::blob).collect();
            return Self::from_config(origin, &config.blob(), layers);
        }
        Err(invalid("its indexes are nested too deeply"))
    }

    pub fn from_config(origin: &dyn Origin, config: &Blob, layers: Vec<Blob>) -> Result<Self> {
        let bytes = document(origin.open(config)?, "the configuration")?;
        config.digest.iter().try_for_each(|digest| digest.verify("the configuration", &bytes))?;
        Self::new(&bytes, layers)
    }

    /// The image whose only layer is the tar stream `root`.
    pub fn from_root(root: Blob, digest: &Digest) -> Result<Self> {
        Self::new(format!(r#"{{"rootfs":{{"diff_ids":["{digest}"]}}}}"#).as_bytes(), vec![root])
    }

    fn new(bytes: &[u8], layers: Vec<Blob>) -> Result<Self> {
        let config: Config = parse(bytes, "the configuration")?;
        if let Some(os) = config.os.filter(|os| !os.is_empty() && os != "linux") {
            return Err(other_platform(&os));
        }
        let diff_ids = config.rootfs.diff_ids.unwrap_or_default();
        if diff_ids.len() != layers.len() {
            return Err(invalid(format!("it has {} layers, and digests for {}", layers.len(), diff_ids.len())));
        }
        if !(1..=MOST_LAYERS).contains(&layers.len()) {
            return Err(invalid(format!("it has {} layers, not 1 to {MOST_LAYERS}", layers.len())));
        }
        let settings = config.config.unwrap_or_default();
        let pairs = settings.env.iter().flatten().filter_map(|pair| pair.split_once('='));
        let image = Image {
            id: Digest::of(bytes).hex().into(),
            layers: Vec::new(),
            env: pairs.filter(|(key, _)| !key.is_empty()).map(|(key, value)| (key.into(), value.into())).collect(),
            workdir: settings.working_dir.filter(|path| !path.is_empty()),
            user: settings.user.filter(|user| !user.is_empty()),
        };
        Ok(Self { image, layers: layers.into_iter().zip(diff_ids).collect() })
    }
}

/// This machine's architecture as images name it, and the variants that all such machines run.
fn this_platform() -> (&'static str, &'static [&'static str]) {
    match std::env::consts::ARCH {
        "x86_64" => ("amd64", &["", "v1"]),
        "aarch64" => ("arm64", &["", "v8"]),
        "x86" => ("386", &[""]),
        "powerpc64" => ("ppc64le", &[""]),
        "loongarch64" => ("loong64", &[""]),
        other => (other, &["", "v7"]),
    }
}

fn choose(entries: &[Descriptor]) -> Result<&Descriptor> {
    let (architecture, variants) = this_platform();
    let platforms = || entries.iter().filter_map(|entry| Some((entry, entry.platform.as_ref()?)));
    let ours = platforms().filter(|(_, platform)| platform.os == "linux" && platform.architecture == architecture);
    let best = ours.min_by_key(|(_, platform)| !variants.contains(&platform.variant.as_deref().unwrap_or("")));
    if let Some((entry, _)) = best {
        return Ok(entry);
    }
    let mut unmarked = entries.iter().filter(|entry| entry.platform.is_none());
    match unmarked.next() {
        Some(first) if unmarked.all(|other| other.digest == first.digest) => Ok(first),
        Some(_) => Err(several_images()),
        None if entries.is_empty() => Err(invalid("its index is empty")),
        None => {
            let offered = platforms().map(|(_, platform)| format!("{}/{}", platform.os, platform.architecture));
            Err(other_platform(&offered.collect::<Vec<_>>().join(", ")))
        }
    }
}

pub fn document(reader: impl Read, what: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(LARGEST_DOCUMENT + 1).read_to_end(&mut bytes).map_err(|cause| read_failure(what, &cause))?;
    if bytes.len() as u64 > LARGEST_DOCUMENT {
        return Err(corrupt(what, format!("it is larger than {LARGEST_DOCUMENT} bytes")));
    }
    Ok(bytes)
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|why| invalid(format!("{what} is malformed: {why}")))
}

pub fn invalid(why: impl Display) -> Error {
    let hint = "name a container image in OCI or Docker format, a root tarball or a root folder";
    Error::new("image_invalid", why.to_string(), hint)
}

pub fn several_images() -> Error {
    Error::new("image_invalid", "it holds several images", "save the one that you mean by itself")
}

fn other_platform(offered: &str) -> Error {
    let ours = this_platform().0;
    Error::new("image_platform", format!("it is for {offered}"), format!("use an image built for linux/{ours}"))
}
