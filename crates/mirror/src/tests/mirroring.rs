//! What travels, what does not, and what it costs.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode};

use super::rig::*;
use crate::{Flow, Folder, Near, Tally, serve};

fn one_of_each(root: &Path) {
    write(root.join("a/b/file"), "text");
    write(root.join("a-neighbour"), "");
    write(root.join(OsStr::from_bytes(b"not \xff\n text")), "name");
    write(root.join("large"), (0..300_000).map(|n| (n % 251) as u8).collect::<Vec<_>>());
    write(root.join("shut/in/secret"), "secret");
    write(root.join("shut/in/twin"), "secret");
    fs::create_dir(root.join("empty")).unwrap();
    symlink("/no/where", root.join("link")).unwrap();
    for (path, mode) in [("a/b/file", 0o755), ("a/b", 0o555), ("shut/in/secret", 0), ("shut/in", 0), ("shut", 0)] {
        touch(root.join(path), -1_500_000_001);
        chmod(root.join(path), mode);
    }
}

#[test]
fn every_kind_of_path_travels_both_ways() {
    for outwards in [true, false] {
        let mut rig = Rig::new();
        rig.near.push().unwrap();
        let (from, to) =
            if outwards { (rig.local.clone(), rig.far.clone()) } else { (rig.far.clone(), rig.local.clone()) };
        let mut travel = || if outwards { rig.near.push() } else { rig.near.pull() }.unwrap();
        one_of_each(&from);
        let before = view(&from);
        assert_eq!(travel(), Tally { changes: 13, files: 4, bytes: 300_014, ..Tally::default() });
        assert_eq!((view(&from), view(&to)), (before.clone(), before));

        for name in ["a", "shut", "link", "large"] {
            remove(&from.join(name));
        }
        write(from.join("shut"), "now a file");
        write(from.join("link/inner"), "now in a folder");
        symlink("empty", from.join("large")).unwrap();
        travel();
        rig.assert_equal();
        assert_eq!((rig.near.push().unwrap(), rig.near.pull().unwrap()), Default::default());
        assert_eq!(names(rig.local.parent().unwrap()), [Path::new("work")]);
        assert_eq!(names(rig.far.parent().unwrap()), [Path::new("work")]);
    }
}

#[test]
fn the_first_push_clears_what_was_there() {
    let mut rig = Rig::new();
    one_of_each(&rig.far);
    write(rig.local.join("a/own"), "own");
    assert_eq!(rig.near.pull().unwrap(), Tally::default());
    rig.near.push().unwrap();
    rig.assert_equal();
    assert_eq!(view(&rig.far).len(), 3);
}

#[test]
fn fifos_and_setuid_bits_stay_behind() {
    let mut rig = Rig::new();
    rig.near.push().unwrap();
    rustix::fs::mknodat(CWD, rig.far.join("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    write(rig.far.join("program"), "program");
    chmod(rig.far.join("program"), 0o6755);
    rig.near.pull().unwrap();
    assert_eq!(names(&rig.local), [Path::new("program")]);
    assert_eq!(mode(rig.local.join("program")), 0o755);
    assert_eq!((rig.near.push().unwrap(), rig.near.pull().unwrap()), Default::default());
}

#[test]
fn a_push_undoes_no_far_change_to_another_path() {
    let mut rig = Rig::new();
    for path in ["edited", "both", "deleted/old", "narrowed/old", "gone/old"] {
        write(rig.local.join(path), "old");
        touch(rig.local.join(path).parent().unwrap(), 1);
    }
    rig.near.push().unwrap();
    for path in ["edited", "both", "deleted/new"] {
        write(rig.far.join(path), "far");
    }
    chmod(rig.far.join("narrowed"), 0o500);
    remove(&rig.far.join("gone"));
    write(rig.local.join("both"), "near");
    write(rig.local.join("narrowed/new"), "near");
    remove(&rig.local.join("deleted"));
    remove(&rig.local.join("gone/old"));
    rig.near.push().unwrap();
    rig.near.pull().unwrap();
    rig.assert_equal();
    let contents = ["edited", "both", "deleted/new", "narrowed/new"].map(|path| read(rig.local.join(path)));
    assert_eq!(contents, ["far", "near", "far", "near"]);
    assert_eq!(mode(rig.local.join("narrowed")), 0o500);
    assert!(!rig.local.join("deleted/old").exists() && !rig.local.join("gone").exists());
}

#[test]
fn nothing_comes_back_from_a_folder_that_only_flows_out() {
    let mut rig = Rig::with(None, u64::MAX, &[("deep/tools", Flow::Out), ("home", Flow::Both)]);
    let (near, site) = (rig.scratch.0.join("near"), rig.scratch.0.join("site"));
    write(near.join("deep/tools/tool"), "near");
    rig.near.push().unwrap();
    assert_eq!(read(site.join("deep/tools/tool")), "near");
    for path in ["deep/tools/tool", "home/note", "work/note"] {
        write(site.join(path), "far");
    }
    assert_eq!(rig.near.pull().unwrap().files, 1);
    assert_eq!(["deep/tools/tool", "home/note", "work/note"].map(|path| read(near.join(path))), ["near", "far", "far"]);
}

#[test]
fn a_place_must_be_plain_and_apart() {
    for place in ["", "/work", "../work", "work", "work/inner"] {
        let scratch = Scratch::new();
        let folder = |place: &str| Folder::new(place, scratch.0.clone(), Flow::Out);
        let error = Near::new(pair().0, vec![folder("work"), folder(place)]).push().unwrap_err();
        assert_eq!(error.code, "bad_place", "{place}");
    }
}

#[test]
fn round_trips_do_not_grow_with_the_files() {
    let mut rig = Rig::new();
    (0..1000).for_each(|n| write(rig.local.join(format!("{}/{n}", n % 20)), n.to_string()));
    assert_eq!((rig.near.push().unwrap().files, rig.round_trips()), (1000, 2));
    assert_eq!((rig.near.pull().unwrap(), rig.round_trips()), (Tally::default(), 3));
    assert_eq!((rig.near.push().unwrap(), rig.round_trips()), (Tally::default(), 3));
    rig.assert_equal();
}

#[test]
fn a_rename_or_a_new_mode_brings_no_content() {
    let mut rig = Rig::new();
    write(rig.local.join("a"), "first");
    write(rig.local.join("b"), "second");
    rig.near.push().unwrap();
    fs::rename(rig.far.join("a"), rig.far.join("c")).unwrap();
    chmod(rig.far.join("b"), 0o700);
    assert_eq!(rig.near.pull().unwrap().files, 0);
    rig.assert_equal();
}

#[test]
fn an_edit_that_keeps_size_and_mtime_is_found() {
    let mut rig = Rig::new();
    rig.near.push().unwrap();
    for round in 10..30 {
        write(rig.far.join("file"), round.to_string());
        touch(rig.far.join("file"), 1);
        if round % 10 == 0 {
            // So that its stamp is trusted.
            std::thread::sleep(std::time::Duration::from_millis(70));
        }
        rig.near.pull().unwrap();
        assert_eq!(read(rig.local.join("file")), round.to_string());
    }
}

#[test]
fn a_file_that_changes_during_a_pull_comes_with_the_next() {
    let mut rig = Rig::new();
    rig.near.push().unwrap();
    for name in ["changes", "vanishes", "grows", "stays"] {
        write(rig.far.join(name), name);
    }
    let far = rig.far.clone();
    let meddle = move || {
        write(far.join("changes"), "CHANGES");
        remove(&far.join("vanishes"));
        File::options().append(true).open(far.join("grows")).unwrap().write_all(b" on").unwrap();
    };
    let after_the_offer = rig.round_trips() + 1;
    rig.traffic.lock().unwrap().hook = Some((after_the_offer, Box::new(meddle)));
    assert_eq!(rig.near.pull().unwrap().deferred, 2);
    assert_eq!(names(&rig.local), ["grows", "stays"].map(Path::new));
    assert_eq!(read(rig.local.join("grows")), "grows");
    assert_eq!(rig.near.pull().unwrap().deferred, 0);
    rig.assert_equal();
}

#[test]
fn a_transfer_that_fails_is_made_up_by_the_next() {
    let mut rig = Rig::new();
    write(rig.local.join("kept"), "kept");
    rig.near.push().unwrap();
    let aside = rig.scratch.0.join("aside");
    for moved in [rig.far.clone(), rig.local.clone()] {
        write(rig.local.join("near"), moved.as_os_str().as_bytes());
        write(rig.far.join("far"), moved.as_os_str().as_bytes().repeat(2));
        fs::rename(&moved, &aside).unwrap();
        let code = if moved == rig.far { "mirror_failed" } else { "not_found" };
        assert_eq!([rig.near.push(), rig.near.pull()].map(|result| result.unwrap_err().code), [code; 2]);
        fs::rename(&aside, &moved).unwrap();
        rig.near.push().unwrap();
        rig.near.pull().unwrap();
        rig.assert_equal();
        assert_eq!(names(&rig.local), ["far", "kept", "near"].map(Path::new));
    }
}

#[test]
fn a_stage_on_another_file_system_still_delivers() {
    use crate::change::{Kind, Node, Time};
    use crate::dir::Dir;
    use crate::path::Subpath;
    use crate::stage::{Stage, seal};

    let (scratch, memory) = (Scratch::new(), tempfile::tempdir_in("/dev/shm").unwrap());
    let path = Subpath::default().join(b"work").unwrap();
    let root = crate::tree::Root { base: Dir::open(memory.path()).unwrap(), path, shown: String::new() };
    let (stage, to) = (Stage::new(&root).unwrap(), Dir::open(&scratch.0).unwrap());
    let content = content_of(b"text");
    let node = Node { kind: Kind::File(content), mode: 0o440, mtime: Time(Time::SECOND) };
    let mut file = stage.create(0).unwrap();
    file.write_all(b"text").and_then(|()| seal(&file, &node)).unwrap();
    write(scratch.0.join("file/was a folder"), "");
    stage.deliver(0, &node, &to, b"file").unwrap();
    let path = scratch.0.join("file");
    assert_eq!((read(&path), mode(&path), path.metadata().unwrap().mtime()), ("text".into(), 0o440, 1));
    assert_eq!(names(&scratch.0), [Path::new("file")]);
}

#[test]
fn serving_ends_with_the_stream_and_a_site_that_cannot_be_made_is_named() {
    let scratch = Scratch::new();
    write(scratch.0.join("local/file"), "text");
    for (site, failure) in [("site", None), ("local/file/site", Some("mirror_failed"))] {
        let ((near, far), site, cache) = (pair(), scratch.0.join(site), scratch.0.join("cache"));
        let server = std::thread::spawn(move || serve(far, &site, Some(&cache), &Default::default));
        let folder = Folder::new("work", scratch.0.join("local"), Flow::Both);
        let error = Near::new(near, vec![folder]).push().err();
        assert_eq!(error.as_ref().map(|error| error.code.as_str()), failure);
        assert!(error.is_none_or(|error| error.message.contains("local/file/site")));
        assert_eq!(server.join().unwrap().is_ok(), failure.is_none());
    }
}

#[test]
fn holes_are_neither_sent_nor_filled_in() {
    use std::os::unix::fs::{FileExt, MetadataExt};
    const PIECE: u64 = crate::content::PIECE as u64;
    let mut rig = Rig::new();
    rig.near.push().unwrap();
    let spots = [("ends", &[0, (1 << 40) - 2][..]), ("middle", &[(1 << 30) - 1]), ("none", &[])];
    for (name, spots) in spots {
        let file = fs::File::create(rig.far.join(name)).unwrap();
        file.set_len((1 << 40) + 1).unwrap();
        spots.iter().for_each(|&at| file.write_all_at(b"xy", at).unwrap());
    }
    assert_eq!(rig.near.pull().unwrap().bytes, 4 * PIECE);
    for (name, spots) in spots {
        let (file, mut bytes) = (fs::File::open(rig.local.join(name)).unwrap(), [0; 3]);
        let status = file.metadata().unwrap();
        assert!(status.len() == (1 << 40) + 1 && status.blocks() * 512 < 3 * PIECE, "{name}");
        assert!(spots.iter().all(|&at| file.read_exact_at(&mut bytes, at).is_ok() && bytes == *b"xy\0"), "{name}");
    }
    assert_eq!((rig.near.push().unwrap(), rig.near.pull().unwrap()), Default::default());
}
