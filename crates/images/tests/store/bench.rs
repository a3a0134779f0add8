//! A store in a folder of its own, and ways to run a test in another process.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sandtree_error::Result;
use sandtree_images::{Image, Progress, Source, Store, remove_tree};
use sandtree_testkit::images::TestImage;
use sandtree_testkit::{fixture_path, has_programs};

const INSIDE: &str = "SANDTREE_IMAGES_TEST_INSIDE";

pub struct Bench {
    pub store: Store,
    folder: PathBuf,
}

impl Bench {
    pub fn new() -> Self {
        Self::capped(1 << 30)
    }

    pub fn capped(bytes: u64) -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        Self { store: Store::new(folder.join("store"), bytes, remove_tree), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn text(&self, name: &str) -> String {
        self.path(name).to_str().unwrap().into()
    }

    pub fn watch(&self, source: &str) -> (Result<Image>, Vec<Progress>) {
        let mut seen = Vec::new();
        let pulled = self.store.pull(&Source::parse(source).unwrap(), &mut |progress| seen.push(progress));
        (pulled, seen)
    }

    pub fn pull(&self, source: &str) -> Result<Image> {
        self.watch(source).0
    }

    /// Pulls `image` from an archive called `name`.
    pub fn load(&self, name: &str, image: &TestImage) -> Result<Image> {
        image.write_oci_archive(&self.path(name));
        self.pull(&self.text(name))
    }

    pub fn cached(&self, source: &str) -> Option<Image> {
        self.store.cached(&Source::parse(source).unwrap()).unwrap()
    }

    pub fn read(&self, image: &Image, path: &str) -> Option<String> {
        self.store.read(image, Path::new(path)).unwrap().map(|bytes| String::from_utf8(bytes).unwrap())
    }

    /// How many entries a folder of the store has.
    pub fn count(&self, part: &str) -> usize {
        fs::read_dir(self.path("store").join(part)).unwrap().count()
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        remove_tree(&self.folder).unwrap();
    }
}

pub fn started(seen: &[Progress]) -> usize {
    seen.iter().filter(|progress| matches!(progress, Progress::Started { .. })).count()
}

/// Bytes that do not compress.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn home() -> PathBuf {
    std::env::var_os("HOME").unwrap().into()
}

/// Puts a shell script first on the `PATH` of an isolated test.
pub fn install(name: &str, script: &str) {
    fs::write(home().join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(home().join(name), fs::Permissions::from_mode(0o755)).unwrap();
}

/// The calling test again, in another process.
pub fn this_test() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    // With one thread, the runner would call the test on its main thread, which does not bear the test's name.
    command.args(["--exact", std::thread::current().name().unwrap(), "--test-threads=2"]).stdin(Stdio::null());
    command
}

/// Runs `test` in a process with an empty home, so that the user's logins, proxies and engines play no part.
pub fn isolated(programs: &[&str], test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    if !has_programs(programs) {
        return;
    }
    let home = Bench::new();
    let path = std::env::join_paths([home.folder.clone()].into_iter().chain(fixture_path())).unwrap();
    let mut command = this_test();
    command.env_clear().env(INSIDE, "1").env("PATH", path).env("HOME", &home.folder).env("TMPDIR", &home.folder);
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains(" 1 passed"), "{said}");
}
