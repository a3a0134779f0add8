//! Container images for tests, in each form in which they travel. The same input gives the same digests.
//!
//! Names are written as given, so a test can also build archives that no honest tool would.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

pub(crate) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
pub(crate) const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
/// The mtime of every [`Entry`].
pub const MTIME: u64 = 1_600_000_000;

/// An entry of a tar archive. Unless changed, it is root's and has the usual mode.
#[derive(Clone)]
pub struct Entry {
    kind: EntryType,
    mode: u32,
    owner: (u32, u32),
    content: Vec<u8>,
    records: Vec<(String, Vec<u8>)>,
}

impl Entry {
    fn new(name: &str, kind: EntryType, mode: u32) -> Self {
        Self { kind, mode, owner: (0, 0), content: Vec::new(), records: vec![("path".into(), name.into())] }
    }

    pub fn file(name: &str, content: impl Into<Vec<u8>>) -> Self {
        Self { content: content.into(), ..Self::new(name, EntryType::Regular, 0o644) }
    }

    pub fn folder(name: &str) -> Self {
        Self::new(name, EntryType::Directory, 0o755)
    }

    pub fn symlink(name: &str, target: &str) -> Self {
        Self::new(name, EntryType::Symlink, 0o777).record("linkpath", target)
    }

    pub fn hard_link(name: &str, target: &str) -> Self {
        Self::new(name, EntryType::Link, 0o644).record("linkpath", target)
    }

    pub fn fifo(name: &str) -> Self {
        Self::new(name, EntryType::Fifo, 0o644)
    }

    pub fn device(name: &str) -> Self {
        Self::new(name, EntryType::Char, 0o666)
    }

    /// Hides `name` of the layers below.
    pub fn whiteout(name: &str) -> Self {
        let start = name.rfind('/').map_or(0, |slash| slash + 1);
        Self::file(&format!("{}.wh.{}", &name[..start], &name[start..]), "")
    }

    /// Hides what the layers below have in `folder`.
    pub fn opaque(folder: &str) -> Self {
        Self::file(&format!("{folder}/.wh..wh..opq"), "")
    }

    pub fn mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }

    pub fn owner(self, user: u32, group: u32) -> Self {
        Self { owner: (user, group), ..self }
    }

    pub fn xattr(self, name: &str, value: &str) -> Self {
        self.record(&format!("SCHILY.xattr.{name}"), value)
    }

    fn record(mut self, key: &str, value: &str) -> Self {
        self.records.push((key.into(), value.into()));
        self
    }
}

pub fn tar(entries: &[Entry]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for entry in entries {
        builder.append_pax_extensions(entry.records.iter().map(|(key, value)| (&**key, &**value))).unwrap();
        let mut header = Header::new_ustar();
        header.set_path("named-by-pax").unwrap();
        header.set_entry_type(entry.kind);
        header.set_mode(entry.mode);
        header.set_uid(entry.owner.0.into());
        header.set_gid(entry.owner.1.into());
        header.set_mtime(MTIME);
        header.set_size(entry.content.len() as u64);
        header.set_cksum();
        builder.append(&header, &*entry.content).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn digest(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}"))
}

/// This machine's architecture, as images name it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

pub(crate) fn descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({ "mediaType": media_type, "digest": digest(bytes), "size": bytes.len() })
}

#[derive(Clone)]
pub struct Layer {
    pub tar: Vec<u8>,
    /// The layer as it travels.
    pub blob: Vec<u8>,
    pub media_type: String,
}

impl Layer {
    /// In gzip.
    pub fn new(entries: &[Entry]) -> Self {
        Self::plain(tar(entries)).compressed("gzip", gzip)
    }

    pub fn plain(tar: Vec<u8>) -> Self {
        Self { blob: tar.clone(), tar, media_type: "application/vnd.oci.image.layer.v1.tar".into() }
    }

    /// From a root tarball, plain or in gzip. It travels as it is.
    pub fn from_tarball(path: &Path) -> Self {
        let blob = fs::read(path).unwrap();
        if !blob.starts_with(&[0x1f, 0x8b]) {
            return Self::plain(blob);
        }
        let mut tar = Vec::new();
        MultiGzDecoder::new(&*blob).read_to_end(&mut tar).unwrap();
        Self::plain(tar).compressed("gzip", |_| blob)
    }

    pub fn compressed(self, name: &str, compress: impl FnOnce(&[u8]) -> Vec<u8>) -> Self {
        let media_type = format!("application/vnd.oci.image.layer.v1.tar+{name}");
        Self { blob: compress(&self.tar), tar: self.tar, media_type }
    }

    /// The digest of its blob.
    pub fn digest(&self) -> String {
        digest(&self.blob)
    }
}

#[derive(Clone)]
pub struct TestImage {
    /// Bottom first.
    pub layers: Vec<Layer>,
    settings: Value,
}

impl TestImage {
    pub fn new(layers: impl IntoIterator<Item = Layer>) -> Self {
        Self { layers: layers.into_iter().collect(), settings: json!({}) }
    }

    /// With one layer.
    pub fn of(entries: &[Entry]) -> Self {
        Self::new([Layer::new(entries)])
    }

    pub fn from_tarball(root: &Path) -> Self {
        Self::new([Layer::from_tarball(root)])
    }

    /// With one more layer on top.
    pub fn layer(mut self, entries: &[Entry]) -> Self {
        self.layers.push(Layer::new(entries));
        self
    }

    /// Each as `NAME=value`.
    pub fn env(self, pairs: &[&str]) -> Self {
        self.set("Env", json!(pairs))
    }

    pub fn workdir(self, path: &str) -> Self {
        self.set("WorkingDir", json!(path))
    }

    pub fn user(self, user: &str) -> Self {
        self.set("User", json!(user))
    }

    pub fn entrypoint(self, words: &[&str]) -> Self {
        self.set("Entrypoint", json!(words))
    }

    fn set(mut self, key: &str, value: Value) -> Self {
        self.settings[key] = value;
        self
    }

    pub fn config(&self) -> Vec<u8> {
        let diff_ids: Vec<String> = self.layers.iter().map(|layer| digest(&layer.tar)).collect();
        let rootfs = json!({ "type": "layers", "diff_ids": diff_ids });
        let config =
            json!({ "architecture": architecture(), "os": "linux", "config": self.settings, "rootfs": rootfs });
        config.to_string().into()
    }

    /// The digest of its configuration, in hex.
    pub fn id(&self) -> String {
        digest(&self.config()).replace("sha256:", "")
    }

    pub fn manifest(&self) -> Vec<u8> {
        let config = descriptor("application/vnd.oci.image.config.v1+json", &self.config());
        let layers: Vec<Value> = self.layers.iter().map(|layer| descriptor(&layer.media_type, &layer.blob)).collect();
        json!({ "schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers }).to_string().into()
    }

    fn layout(&self) -> Vec<(String, Vec<u8>)> {
        let manifest = self.manifest();
        let index = json!({ "schemaVersion": 2, "manifests": [descriptor(MANIFEST_TYPE, &manifest)] });
        let blobs = self.layers.iter().map(|layer| layer.blob.clone()).chain([self.config(), manifest]);
        let mut files: Vec<_> =
            blobs.map(|blob| (format!("blobs/{}", digest(&blob).replace(':', "/")), blob)).collect();
        files.push(("oci-layout".into(), r#"{"imageLayoutVersion":"1.0.0"}"#.into()));
        files.push(("index.json".into(), index.to_string().into()));
        files
    }

    pub fn write_layout(&self, folder: &Path) {
        fs::create_dir_all(folder.join("blobs/sha256")).unwrap();
        for (name, content) in self.layout() {
            fs::write(folder.join(name), content).unwrap();
        }
    }

    pub fn write_oci_archive(&self, path: &Path) {
        let entries: Vec<Entry> =
            self.layout().into_iter().map(|(name, content)| Entry::file(&name, content)).collect();
        fs::write(path, tar(&entries)).unwrap();
    }

    /// As `docker save` writes it, with a link for a layer that repeats. `docker load` gives it the name `tag`.
    pub fn write_docker_archive(&self, path: &Path, tag: &str) {
        let config = format!("{}.json", self.id());
        let names: Vec<String> = (0..self.layers.len()).map(|index| format!("{index}/layer.tar")).collect();
        let manifest = json!([{ "Config": config, "RepoTags": [tag], "Layers": names }]);
        let mut entries = vec![Entry::file(&config, self.config())];
        for (index, layer) in self.layers.iter().enumerate() {
            entries.push(Entry::folder(&index.to_string()));
            entries.push(match self.layers[..index].iter().position(|earlier| earlier.tar == layer.tar) {
                Some(first) => Entry::symlink(&names[index], &format!("../{}", names[first])),
                None => Entry::file(&names[index], layer.tar.clone()),
            });
        }
        entries.push(Entry::file("manifest.json", manifest.to_string()));
        fs::write(path, tar(&entries)).unwrap();
    }
}
