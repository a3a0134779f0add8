//! The images that the tests run, made of this machine's own programs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sandtree_testkit::images::{Entry, Layer, TestImage, tar};
use sandtree_testkit::{Fixture, Run, has_programs, leave_out};

const DEBIAN: &str = "/usr/local/lib/sandtree-test-images/debian.tar";

const PASSWD: &str = "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\ndb:x:70:70::/var/db:/bin/sh\n";

pub fn layer(entries: &[Entry]) -> Layer {
    Layer::plain(tar(entries))
}

/// It has no C library at all. With `None` the test is left out and must return.
pub fn busybox() -> Option<Vec<Entry>> {
    has_programs(&["busybox"]).then_some(())?;
    let mut entries = vec![
        Entry::file("bin/busybox", fs::read("/bin/busybox").unwrap()).mode(0o755),
        Entry::folder("tmp").mode(0o1777),
        Entry::file("etc/passwd", PASSWD),
        Entry::file("etc/group", "root:x:0:\napp:x:1000:\ndb:x:70:\n"),
        Entry::file("etc/made-for", "tests\n"),
    ];
    let applets = Command::new("/bin/busybox").arg("--list").outcome().ok().stdout();
    let applets = applets.lines().filter(|&name| name != "busybox");
    entries.extend(applets.map(|name| Entry::symlink(&format!("bin/{name}"), "busybox")));
    Some(entries)
}

/// Busybox with `more` in a layer above it.
pub fn small(more: &[Entry]) -> Option<TestImage> {
    Some(TestImage::new([layer(&busybox()?), layer(more)]))
}

/// Busybox, with git and curl and the libraries that they need.
pub fn with_tools() -> Option<TestImage> {
    let programs = ["/usr/bin/git", "/usr/bin/curl"];
    has_programs(&["curl", "ldd"]).then_some(())?;
    let listed = Command::new("ldd").args(programs).outcome().ok().stdout();
    let files = BTreeSet::from_iter(listed.split_whitespace().map(|word| word.trim_end_matches(':')));
    let files = files.iter().filter_map(|file| Some((file.strip_prefix('/')?, fs::read(file).ok()?)));
    small(&Vec::from_iter(files.map(|(name, bytes)| Entry::file(name, bytes).mode(0o755))))
}

/// Writes `image` beside the project, and gives its path.
pub fn archive(fixture: &Fixture, name: &str, image: &TestImage) -> String {
    let path = fixture.root.join(name);
    image.write_oci_archive(&path);
    path.display().to_string()
}

pub fn debian() -> Option<PathBuf> {
    let is_there = Path::new(DEBIAN).exists();
    if !is_there {
        leave_out("it needs the Debian image that scripts/install-test-tools makes");
    }
    is_there.then(|| DEBIAN.into())
}
