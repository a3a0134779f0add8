//! A real registry, Debian's `docker-registry`, on a free loopback port. It ends when it is dropped.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::http::{Answer, Connection};
use crate::images::{INDEX_TYPE, MANIFEST_TYPE, TestImage, descriptor, digest};
use crate::{eventually, fixture_path, has_programs};

pub const USER: &str = "tester";
pub const PASSWORD: &str = "open sesame";
/// Both in base64, as in a header and in the `auth` of Docker's configuration.
pub const AUTH: &str = "dGVzdGVyOm9wZW4gc2VzYW1l";
const PASSWORD_HASH: &str = "$2b$04$sandtreesandtreesandteIGuG0NLdqF7D8sIElbiVCTxjM2VgFdy";

pub struct Registry {
    /// `127.0.0.1:PORT`
    pub host: String,
    child: Child,
    folder: TempDir,
}

impl Registry {
    /// `None` if the program is missing. The test is then left out and must return.
    #[track_caller]
    pub fn start() -> Option<Self> {
        has_programs(&["docker-registry"]).then(|| Self::launch(false))
    }

    /// The same, but it serves only [`USER`] with [`PASSWORD`].
    #[track_caller]
    pub fn start_with_login() -> Option<Self> {
        has_programs(&["docker-registry"]).then(|| Self::launch(true))
    }

    fn launch(needs_login: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let mut config = json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": path("data") } },
            "http": { "addr": "127.0.0.1:0", "secret": "for tests" },
        });
        if needs_login {
            fs::write(path("htpasswd"), format!("{USER}:{PASSWORD_HASH}\n")).unwrap();
            config["auth"] = json!({ "htpasswd": { "realm": "tests", "path": path("htpasswd") } });
        }
        fs::write(path("config.yml"), config.to_string()).unwrap();
        let log = File::create(path("log")).unwrap();
        let mut command = Command::new("docker-registry");
        command.env_clear().env("PATH", std::env::join_paths(fixture_path()).unwrap());
        command.arg("serve").arg(path("config.yml")).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut registry = Self { host: String::new(), child: command.spawn().unwrap(), folder };
        eventually("the registry listens", || {
            let log = registry.log();
            assert!(registry.child.try_wait().unwrap().is_none(), "the registry ended:\n{log}");
            let host = log.split_once("listening on ").and_then(|(_, rest)| rest.split_once('"'));
            host.map(|(host, _)| registry.host = host.into()).is_some()
        });
        registry
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Pushes `image` as `name`, which is `REPOSITORY:TAG`, and returns its whole reference.
    pub fn push(&self, name: &str, image: &TestImage) -> String {
        let (repository, tag) = name.split_once(':').unwrap();
        for blob in image.layers.iter().map(|layer| &layer.blob).chain([&image.config()]) {
            let answer = self.send("POST", &format!("/v2/{repository}/blobs/uploads/"), "text/plain", &[]);
            let location = answer.headers.iter().find_map(|line| line.strip_prefix("location: ")).unwrap();
            let path = &location[location.find("/v2/").unwrap()..];
            self.send("PUT", &format!("{path}&digest={}", digest(blob)), "application/octet-stream", blob);
        }
        self.send("PUT", &format!("/v2/{repository}/manifests/{tag}"), MANIFEST_TYPE, &image.manifest());
        format!("{}/{name}", self.host)
    }

    /// Pushes an index with an image for each architecture, and returns its whole reference.
    pub fn push_index(&self, name: &str, images: &[(&str, &TestImage)]) -> String {
        let (repository, tag) = name.split_once(':').unwrap();
        let entry = |&(architecture, image): &(&str, &TestImage)| {
            self.push(&format!("{name}-{architecture}"), image);
            let mut entry = descriptor(MANIFEST_TYPE, &image.manifest());
            entry["platform"] = json!({ "os": "linux", "architecture": architecture });
            entry
        };
        let entries: Vec<Value> = images.iter().map(entry).collect();
        let index = json!({ "schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries }).to_string();
        self.send("PUT", &format!("/v2/{repository}/manifests/{tag}"), INDEX_TYPE, index.as_bytes());
        format!("{}/{name}", self.host)
    }

    /// Where the registry keeps a layer, a configuration or a manifest.
    pub fn blob_path(&self, digest: &str) -> PathBuf {
        let hex = digest.trim_start_matches("sha256:");
        self.folder.path().join(format!("data/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]))
    }

    /// Flips a bit in the middle of a stored blob. A second call repairs it.
    pub fn corrupt(&self, digest: &str) {
        let mut bytes = fs::read(self.blob_path(digest)).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(self.blob_path(digest), bytes).unwrap();
    }

    fn send(&self, method: &str, path: &str, media_type: &str, body: &[u8]) -> Answer {
        let mut connection = Connection::open(&self.host).unwrap();
        let headers = [format!("Authorization: Basic {AUTH}"), format!("Content-Type: {media_type}")];
        connection.send(&format!("{method} {path}"), &headers, body).unwrap();
        let answer = connection.answer().unwrap();
        assert!((200..300).contains(&answer.status), "{method} {path}: {answer:?}");
        answer
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
