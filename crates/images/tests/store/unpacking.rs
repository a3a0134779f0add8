//! What layers become on disk, and how they read as a stack.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use sandtree_images::Kind;
use sandtree_testkit::images::{Entry, MTIME, TestImage};
use sandtree_testkit::{has_programs, leave_out};

use crate::bench::Bench;

fn mode(path: &Path) -> u32 {
    fs::symlink_metadata(path).unwrap().mode() & 0o7777
}

fn xattrs(path: &Path) -> String {
    let mut names = [0; 999];
    let length = rustix::fs::llistxattr(path, &mut names).unwrap();
    let names = String::from_utf8_lossy(&names[..length]);
    names.split_terminator('\0').filter(|name| *name != "security.selinux").collect::<Vec<_>>().join(" ")
}

/// Everything below `folder`, as `find` and `sort` would list it.
fn listing(folder: &Path) -> String {
    let (mut pending, mut names) = (vec![folder.to_owned()], Vec::new());
    while let Some(path) = pending.pop() {
        if fs::symlink_metadata(&path).unwrap().is_dir() {
            pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        }
        names.push(path.strip_prefix(folder).unwrap().display().to_string());
    }
    names.sort();
    names[1..].join(" ")
}

#[test]
fn modes_times_links_and_owners_are_kept_and_devices_and_overlay_marks_are_not() {
    let bench = Bench::new();
    let built = TestImage::of(&[
        Entry::folder("bin").mode(0o555).xattr("user.overlay.opaque", "y").xattr("trusted.overlay.opaque", "y"),
        Entry::file("bin/su", "su")
            .mode(0o4555)
            .owner(1, 2)
            .xattr("user.note", "x")
            .xattr("user.overlay.redirect", "/"),
        Entry::hard_link("bin/same", "./bin/su"),
        Entry::symlink("bin/link", "/nowhere"),
        Entry::fifo("pipe").mode(0o620),
        Entry::device("null"),
    ]);
    let image = bench.load("a", &built).unwrap();
    let flat = bench.store.flatten(&image, Path::new("/")).unwrap();
    let layer = bench.store.layer(&image.layers[0]);
    assert_eq!(layer, bench.path(&format!("store/layers/{}/files", image.layers[0])));
    for root in [&layer, &flat] {
        assert_eq!(listing(root), "bin bin/link bin/same bin/su pipe");
        assert_eq!(["bin", "bin/su", "pipe"].map(|name| mode(&root.join(name))), [0o555, 0o4555, 0o620]);
        let status = |name| fs::symlink_metadata(root.join(name)).unwrap();
        assert_eq!(["bin", "bin/su", "bin/link"].map(|name| status(name).mtime() as u64), [MTIME; 3]);
        assert_eq!((status("bin/same").ino(), status("bin/su").nlink()), (status("bin/su").ino(), 2));
        assert_eq!(fs::read_link(root.join("bin/link")).unwrap(), Path::new("/nowhere"));
    }
    assert_eq!(["bin", "bin/su"].map(|name| xattrs(&layer.join(name))), ["", "user.note"]);
    let owners = ["bin/same", "bin/su"].map(|name| (PathBuf::from(name), (1, 2)));
    assert_eq!(bench.store.owners(&image.layers[0]).unwrap(), owners.into());
}

#[test]
fn what_shuts_its_owner_out_is_unpacked_read_flattened_and_removed() {
    let bench = Bench::new();
    let built = TestImage::of(&[
        Entry::file("etc/shadow", "secret").mode(0),
        Entry::hard_link("etc/shadow-", "etc/shadow"),
        Entry::folder("shut").mode(0),
        Entry::file("shut/gone", ""),
        Entry::folder("shut/inner").mode(0o111),
        Entry::file("shut/inner/file", "deep").mode(0o200),
    ]);
    let image = bench.load("a", &built.layer(&[Entry::whiteout("shut/gone")])).unwrap();
    let paths = ["etc/shadow", "etc/shadow-", "shut/inner/file", "shut/gone"];
    let expected = [Some("secret"), Some("secret"), Some("deep"), None];
    assert_eq!(paths.map(|path| bench.read(&image, path)), expected.map(|text| text.map(String::from)));
    for root in [bench.store.layer(&image.layers[0]), bench.store.flatten(&image, Path::new("/")).unwrap()] {
        assert_eq!(["etc/shadow", "etc/shadow-", "shut"].map(|name| mode(&root.join(name))), [0; 3]);
    }
    let inner = bench.store.flatten(&image, Path::new("/shut/inner")).unwrap();
    assert_eq!((mode(&inner), mode(&inner.join("file"))), (0o111, 0o200));
    bench.store.remove(&image.id).unwrap();
    assert_eq!(["layers", "images", "tmp"].map(|part| bench.count(part)), [0; 3]);
}

fn with_whiteouts() -> TestImage {
    let files = ["gone", "kept", "opaque/old", "again/old", "late/old", "to-file/old", "to-folder", "tree/a/b"];
    TestImage::of(&files.map(|name| Entry::file(name, "old"))).layer(&[
        Entry::whiteout("gone"),
        Entry::whiteout("tree"),
        Entry::file("opaque/new", ""),
        Entry::opaque("opaque"),
        Entry::whiteout("again"),
        Entry::file("again/new", ""),
        Entry::file("late/new", ""),
        Entry::whiteout("late"),
        Entry::file("to-file/replaced", "").mode(0),
        Entry::file("to-file", ""),
        Entry::file("to-folder/new", ""),
        Entry::file(".wh..wh.plnk/1", ""),
    ])
}

const MERGED: &str = "again again/new kept late late/new opaque opaque/new to-file to-folder to-folder/new";

#[test]
fn whiteouts_and_opaque_folders_hide_what_is_below() {
    let bench = Bench::new();
    let image = bench.load("a", &with_whiteouts()).unwrap();
    let top = bench.store.layer(&image.layers[1]);
    let whiteout = fs::symlink_metadata(top.join("gone")).unwrap();
    assert!(whiteout.file_type().is_char_device() && whiteout.rdev() == 0);
    assert_eq!(xattrs(&top.join("opaque")), "user.overlay.opaque");
    assert_eq!(listing(&bench.store.flatten(&image, Path::new("/")).unwrap()), MERGED);
    for path in ["gone", "tree/a/b", "opaque/old", "again/old", "late/old", "to-file/old"] {
        assert_eq!(bench.store.kind(&image, Path::new(path)).unwrap(), None, "{path}");
    }
    let anew = bench.load("b", &with_whiteouts().layer(&[Entry::opaque("."), Entry::file("only", "")])).unwrap();
    assert_eq!(anew.layers.len(), 1);
}

#[test]
fn a_rootless_overlay_of_the_layers_shows_the_same() {
    if !has_programs(&["unshare", "mount", "find"]) {
        return;
    }
    if !Command::new("unshare").args(["-Urm", "true"]).status().unwrap().success() {
        return leave_out("it needs user namespaces");
    }
    let bench = Bench::new();
    let image = bench.load("a", &with_whiteouts()).unwrap();
    fs::create_dir(bench.path("root")).unwrap();
    let [bottom, top] = [0, 1].map(|index| bench.store.layer(&image.layers[index]).display().to_string());
    let script =
        format!("mount -t overlay -o userxattr,lowerdir={top}:{bottom} none root && find root -printf '%P\\n'");
    let output =
        Command::new("unshare").args(["-Urm", "sh", "-c", &script]).current_dir(bench.path("")).output().unwrap();
    let mut names: Vec<&str> = str::from_utf8(&output.stdout).unwrap().split_whitespace().collect();
    names.sort_unstable();
    assert_eq!(names.join(" "), MERGED, "{output:?}");
}

#[test]
fn an_implied_folder_looks_like_the_one_below_in_each_image() {
    let bench = Bench::new();
    let on = |name: &str, tmp: Entry| {
        let built = TestImage::of(&[tmp, Entry::file(name, "")]).layer(&[Entry::file("tmp/new/file", "")]);
        bench.load(name, &built).unwrap().layers.remove(1)
    };
    let sticky = on("a", Entry::folder("tmp").mode(0o1777));
    let private = on("b", Entry::folder("tmp").mode(0o700).owner(5, 6));
    assert_eq!(on("c", Entry::folder("tmp").mode(0o1777)), sticky);
    let modes = |id| ["tmp", "tmp/new"].map(|name| mode(&bench.store.layer(id).join(name)));
    assert_eq!((modes(&sticky), modes(&private)), ([0o1777, 0o755], [0o700, 0o755]));
    assert_eq!(bench.store.owners(&private).unwrap(), [("tmp".into(), (5, 6))].into());
}

#[test]
fn links_are_resolved_inside_the_image() {
    let bench = Bench::new();
    fs::write(bench.path("host-file"), "host").unwrap();
    let built = TestImage::of(&[Entry::file("usr/lib/os", "ours"), Entry::fifo("pipe")]).layer(&[
        Entry::symlink("lib", "usr/lib"),
        Entry::symlink("etc/absolute", "/lib/os"),
        Entry::symlink("etc/climbing", "../../../../lib/../lib/./os"),
        Entry::symlink("host", &bench.text("host-file")),
        Entry::symlink("loop", "loop"),
    ]);
    let (store, image) = (&bench.store, bench.load("a", &built).unwrap());
    for path in ["/lib/os", "etc/absolute", "/etc/climbing"] {
        assert_eq!(bench.read(&image, path).unwrap(), "ours");
    }
    assert_eq!(["host", "pipe", "lib", "lib/os/x"].map(|path| bench.read(&image, path)), [const { None }; 4]);
    let kinds = ["/", "lib", "etc/absolute", "pipe"].map(|path| store.kind(&image, Path::new(path)).unwrap().unwrap());
    assert_eq!(kinds, [Kind::Folder, Kind::Folder, Kind::File, Kind::Other]);
    assert_eq!(store.real_path(&image, Path::new("/lib/no/such")).unwrap(), Path::new("/usr/lib/no/such"));
    assert!(store.read(&image, Path::new("loop")).unwrap_err().message.contains("symbolic links"));

    let flatten = |path| store.flatten(&image, Path::new(path));
    let flats = std::thread::scope(|scope| {
        ["/lib", "/usr/lib", "lib/"]
            .map(|path| scope.spawn(move || flatten(path)))
            .map(|thread| thread.join().unwrap().unwrap())
    });
    assert!(flats.iter().all(|flat| *flat == flats[0] && listing(flat) == "os"));
    assert_eq!(["/lib/os", "/none"].map(|path| flatten(path).unwrap_err().code), ["image_no_folder"; 2]);
}

#[test]
fn no_archive_reaches_outside_its_folder() {
    let bench = Bench::new();
    fs::create_dir(bench.path("outside")).unwrap();
    fs::write(bench.path("outside/file"), "untouched").unwrap();
    let (outside, file) = (bench.text("outside"), bench.text("outside/file"));
    let state = || {
        let status = fs::metadata(&file).unwrap();
        (
            listing(outside.as_ref()),
            fs::read(&file).unwrap(),
            status.nlink(),
            status.mtime(),
            status.mode(),
            mode(outside.as_ref()),
        )
    };
    let (before, way_out) = (state(), || Entry::symlink("out", &outside));
    // A layer is unpacked in store/tmp/NAME/files.
    let climbing = "../../../../outside/file";
    for entries in [
        vec![Entry::file(climbing, "x")],
        vec![Entry::folder("a"), Entry::file(&format!("a/../{climbing}"), "x")],
        vec![way_out(), Entry::file("out/file", "x")],
        vec![Entry::symlink("out", "../../../../outside"), Entry::folder("out/new/deep")],
        vec![Entry::file("out/a", ""), way_out(), Entry::file("out/file", "x")],
        vec![way_out(), Entry::hard_link("again", "out"), Entry::file("again/file", "x")],
        vec![way_out(), Entry::whiteout("out/file")],
        vec![way_out(), Entry::opaque("out")],
        vec![Entry::file(".wh...", "")],
        vec![Entry::symlink(".", &outside)],
        vec![Entry::hard_link("a", &file)],
        vec![Entry::hard_link("a", climbing)],
        vec![way_out(), Entry::hard_link("a", "out/file")],
    ] {
        let error = bench.load("a", &TestImage::of(&entries)).unwrap_err();
        assert_eq!(error.code, "image_unsafe", "{error}");
        assert_eq!((state(), bench.count("layers"), bench.count("tmp")), (before.clone(), 0, 0), "{error}");
    }
    let absolute = bench.load("a", &TestImage::of(&[Entry::file(&file, "inside")])).unwrap();
    assert_eq!(
        (bench.store.read(&absolute, Path::new(&file)).unwrap().unwrap(), state()),
        (b"inside".into(), before.clone())
    );
    // An entry replaces a link of the same name, and does not follow it.
    let replacing =
        [Entry::symlink("a", &file), Entry::file("a", "ours").mode(0), way_out(), Entry::folder("out").mode(0)];
    let image = bench.load("a", &TestImage::of(&replacing)).unwrap();
    assert_eq!((bench.read(&image, "a").unwrap(), state()), ("ours".into(), before));
}
