//! A far side that breaks the rules, and a sandbox that lays symlinks in its site.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::fs::symlink;
use std::path::Path;

use sandtree_error::Result;

use super::rig::*;
use crate::change::{Change, Edit, Kind, Node, Time};
use crate::content::Content;
use crate::link::{Link, Message};
use crate::receive::read_offer;
use crate::{Flow, Folder, Near, Received};

fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), body].concat()
}

fn say(message: Message) -> Vec<u8> {
    frame(&postcard::to_stdvec(&message).unwrap())
}

/// Put together from its parts, since the type of a path allows no bad one.
fn change(tree: usize, path: impl AsRef<[u8]>, edit: Edit) -> Vec<u8> {
    let variant = say(Message::Change(Change { tree, path: Default::default(), edit: Edit::Delete }))[4];
    frame(&postcard::to_stdvec(&(variant, tree, path.as_ref(), edit)).unwrap())
}

fn put(kind: Kind) -> Edit {
    Edit::Put(Node { kind, mode: u32::MAX, mtime: Time(i128::MAX) })
}

fn file(size: u64) -> Edit {
    put(Kind::File(Content { size, weight: size, ..content_of(b"data") }))
}

fn offered() -> Vec<u8> {
    say(Message::Offered { deferred: u64::MAX, too_deep: u64::MAX })
}

fn data(bytes: &[u8]) -> Vec<u8> {
    [say(Message::Piece { at: 0, length: bytes.len() }), bytes.into(), say(Message::Whole)].concat()
}

/// `work` comes back and holds a symlink, `exit`, to `outside`. `tools` only flows out.
struct Victim(Scratch);

impl Victim {
    fn new() -> Self {
        let scratch = Scratch::new();
        for path in ["outside/file", "tools/file", "work/file"] {
            write(scratch.0.join(path), "");
        }
        symlink("../outside", scratch.0.join("work/exit")).unwrap();
        Self(scratch)
    }

    /// Pulls from a far side that says `script`, and checks that nothing outside changes, nor inside if that fails.
    #[track_caller]
    fn pull(&self, script: &[Vec<u8>]) -> Result<Received> {
        let (root, (near, mut far)) = (&self.0.0, pair());
        far.write_all(&[say(Message::Wanted), say(Message::Applied), script.concat()].concat()).unwrap();
        far.shutdown(Shutdown::Write).unwrap();
        let folder = |place: &str, flow| Folder::new(place, root.join(place), flow);
        let mut near = Near::new(near, vec![folder("work", Flow::Both), folder("tools", Flow::Out)]);
        near.push().unwrap();
        let mut before = view(root);
        let result = near.pull();
        let mut after = view(root);
        for view in [&mut before, &mut after] {
            view.retain(|path, _| path != Path::new("") && !(result.is_ok() && path.starts_with("work")));
        }
        assert_eq!(before, after);
        result
    }
}

#[test]
fn a_path_that_is_not_plain_is_refused() {
    let victim = Victim::new();
    let pull = |path: &str| victim.pull(&[change(0, path, file(4)), offered(), data(b"data")]);
    let absolute = victim.0.0.join("outside/file").display().to_string();
    let (long, deep) = ("x".repeat(256), "x/".repeat(256) + "x");
    for path in ["../outside/file", "a/../../outside/file", &absolute, "", ".", "a//b", "a/", "a\0b", &long, &deep] {
        assert_eq!(pull(path).unwrap_err().code, "link_refused", "{path}");
    }
    pull("plain").unwrap();
    assert_eq!(read(victim.0.0.join("work/plain")), "data");
    assert_eq!(mode(victim.0.0.join("work/plain")), 0o1777);
}

#[test]
fn no_change_goes_through_a_symlink() {
    let laid = || change(0, "laid", put(Kind::Symlink(b"../outside".into())));
    for edit in [file(4), put(Kind::Folder), put(Kind::Symlink(b"x".into())), Edit::Touch(Time(1)), Edit::Delete] {
        for (first, path) in [(vec![], "exit"), (vec![], "exit/file"), (laid(), "laid/file")] {
            let script = [first, change(0, path, edit.clone()), offered(), data(b"data")];
            assert!(Victim::new().pull(&script).unwrap().changes > 0);
        }
    }
}

#[test]
fn a_transfer_that_breaks_a_rule_changes_nothing() {
    let delete = || change(0, "file", Edit::Delete);
    let new = |size| [delete(), change(0, "new", file(size)), offered()].concat();
    let folder = Node { kind: Kind::Folder, ..Node::WHITEOUT };
    let light = put(Kind::File(Content { weight: 3, ..content_of(b"data") }));
    for (why, script) in [
        ("a wrong hash", [new(4), data(b"evil")]),
        ("too little", [new(4), data(b"dat")]),
        ("too much", [new(3), data(b"data")]),
        ("a huge piece", [new(1 << 20), say(Message::Piece { at: 0, length: 1 << 20 })]),
        ("a crumb, which takes a block", [new(1 << 20), say(Message::Piece { at: 0, length: 1 })]),
        ("a piece beyond the end", [new(4), say(Message::Piece { at: 1 << 20, length: 4 })]),
        ("more than it said it weighs", [[change(0, "new", light), offered()].concat(), data(b"data")]),
        ("a huge message", [delete(), u32::MAX.to_le_bytes().into()]),
        ("nonsense", [delete(), frame(&[255; 9])]),
        ("out of turn", [delete(), say(Message::Want(0))]),
        ("a path twice", [delete(), delete()]),
        ("the folder itself", [change(0, "", Edit::Delete), offered()]),
        ("a folder that flows out", [change(1, "file", Edit::Delete), offered()]),
        ("no such folder", [change(2, "file", Edit::Delete), offered()]),
        ("a cover for the folder itself", [change(0, "", Edit::Cover(folder)), offered()]),
        ("an empty target", [delete(), change(0, "link", put(Kind::Symlink(vec![])))]),
    ] {
        assert_eq!(Victim::new().pull(&script).unwrap_err().code, "link_refused", "{why}");
    }
    assert_eq!(Victim::new().pull(&[new(u64::MAX)]).unwrap_err().code, "disk_full");
    assert_eq!(Victim::new().pull(&[new(4), data(b"data")]).unwrap().changes, 2);
}

#[test]
fn an_offer_has_to_fit_in_memory() {
    for (room, fits) in [(10_000, true), (1000, false)] {
        let (near, mut far) = pair();
        (10..40).for_each(|n| far.write_all(&change(0, n.to_string(), Edit::Delete)).unwrap());
        far.write_all(&offered()).unwrap();
        assert_eq!(read_offer(&mut Link::new(near), |_| true, room).is_ok(), fits);
    }
}

#[test]
fn only_a_file_that_was_offered_can_be_asked_for() {
    for number in [0, 1, 99] {
        let (victim, (near, mut far)) = (Victim::new(), pair());
        far.write_all(&say(Message::Want(number))).unwrap();
        let folder = Folder::new("work", victim.0.0.join("work"), Flow::Both);
        assert_eq!(Near::new(near, vec![folder]).push().unwrap_err().code, "link_refused");
    }
}

#[test]
fn the_far_side_follows_no_link_in_its_site() {
    let mut rig = Rig::new();
    let outside = rig.scratch.0.join("outside");
    for path in ["folder/file", "folder/deleted", "file", "hard"] {
        write(rig.local.join(path), "old");
        write(outside.join(path), "private");
    }
    rig.near.push().unwrap();
    let before = view(&outside);
    for name in ["folder", "file", "hard"] {
        remove(&rig.far.join(name));
        let link = if name == "hard" { std::fs::hard_link } else { symlink };
        link(outside.join(name), rig.far.join(name)).unwrap();
    }
    symlink(&outside, rig.far.join("exit")).unwrap();
    for path in ["folder/file", "file", "hard"] {
        write(rig.local.join(path), "new");
    }
    remove(&rig.local.join("folder/deleted"));
    rig.near.push().unwrap();
    assert_eq!(rig.near.pull().unwrap().files, 0);
    rig.assert_equal();

    remove(&rig.far);
    symlink(&outside, &rig.far).unwrap();
    write(rig.local.join("file"), "newer");
    assert_eq!([rig.near.push(), rig.near.pull()].map(|result| result.unwrap_err().code), ["mirror_failed"; 2]);
    assert_eq!(view(&outside), before);
}
