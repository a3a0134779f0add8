//! The mirror's messages, and up to three transfers of changes to each of its sides.

#![no_main]

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;

use libfuzzer_sys::fuzz_target;
use sandtree_error::Result;
use sandtree_fuzz::parts;
use sandtree_fuzz::yard::{Entry, SECRET, YARD, confined, could_climb_out, entries};
use sandtree_mirror::fuzzing::{
    Change, Content, Edit, Kind, Link, Message, Namer, Node, Place, Shape, Time, VERSION, read_offer,
};
use sandtree_mirror::{Flow, Folder, Near, serve};

fn content(bytes: &[u8]) -> Content {
    let mut namer = Namer::default();
    if !bytes.is_empty() {
        namer.add(0, bytes);
    }
    namer.finish(bytes.len() as u64)
}

fn change(entry: &Entry) -> Option<Change> {
    let number = str::from_utf8(&entry.text).ok().and_then(|text| text.parse().ok()).unwrap_or(0);
    let node = |kind| Node { kind, mode: entry.mode, mtime: Time(number) };
    let edit = match entry.kind.to_ascii_lowercase() {
        b'f' | b'g' | b'p' => Edit::Put(node(Kind::File(content(&entry.text)))),
        b'z' => Edit::Put(node(Kind::File(Namer::default().finish(number as u64)))),
        b'l' => Edit::Put(node(Kind::Symlink(entry.text.clone()))),
        b'd' => Edit::Put(node(Kind::Folder)),
        b'w' => Edit::Put(node(Kind::Whiteout)),
        b'c' => Edit::Cover(node(Kind::Folder)),
        b't' => Edit::Touch(Time(number)),
        b'x' => Edit::Delete,
        _ => return None,
    };
    // A capital aims at the second folder, which nothing may change.
    Some(Change { tree: entry.kind.is_ascii_uppercase().into(), path: entry.path.clone().try_into().ok()?, edit })
}

/// A file of kind `g` is withdrawn, and one of kind `p` comes at the offset that its mode gives.
fn offer(link: &mut Link, list: &[u8]) -> Result<()> {
    let changes = entries(list).filter_map(|entry| Some((change(&entry)?, entry)));
    let sorted = BTreeMap::from_iter(changes.map(|both| ((both.0.tree, both.0.path.clone()), both)));
    let changes = Vec::from_iter(sorted.into_values());
    changes.iter().try_for_each(|(change, _)| link.send(&Message::Change(change.clone())))?;
    link.send(&Message::Offered { deferred: u64::MAX, too_deep: u64::MAX })?;
    if changes.is_empty() {
        return Ok(());
    }
    let mut wanted = Vec::new();
    while let Message::Want(number) = link.receive()? {
        wanted.push(&changes[number].1);
    }
    for Entry { kind, mode, text, .. } in wanted {
        link.send_piece(if *kind == b'p' { (*mode).into() } else { 0 }, text)?;
        link.send(if *kind == b'g' { &Message::Withdrawn } else { &Message::Whole })?;
    }
    link.receive().map(drop)
}

/// No link has been followed to make the offer.
fn accept(link: &mut Link) -> Result<()> {
    let (changes, _) = read_offer(link, |_| true, usize::MAX)?;
    assert!(changes.iter().all(|change| change.tree == 1 || change.content() != Some(content(SECRET))));
    if changes.is_empty() { Ok(()) } else { link.send(&Message::Wanted).and_then(|()| link.send(&Message::Applied)) }
}

fn near(stream: UnixStream, inside: &Path) -> Near {
    let outside = Folder::new("outside", YARD.join("outside"), Flow::Out);
    Near::new(stream, vec![Folder::new("inside", inside, Flow::Both), outside])
}

fn against_near(lists: [&[u8]; 3], inside: &Path) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut link, mut lists) = (Link::new(ours), lists.into_iter());
            while let Ok(message) = link.receive() {
                drop(match message {
                    Message::Pull { .. } => offer(&mut link, lists.next().unwrap()),
                    _ => accept(&mut link),
                });
            }
        });
        let mut near = near(theirs, inside);
        near.push().unwrap();
        lists.iter().for_each(|_| drop(near.pull()));
        drop(near.push());
        near.size();
    });
}

fn against_far(lists: [&[u8]; 3], shape: Shape) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| serve(theirs, &YARD, None, &BTreeSet::new));
        let places = vec![Place { path: Vec::from("inside").try_into().unwrap(), comes_back: true, shape }];
        let mut link = Link::new(ours);
        let starts = [Message::FirstPush { version: VERSION, places }, Message::Push, Message::Push];
        for (start, list) in starts.iter().zip(lists) {
            drop(link.send(start).and_then(|()| offer(&mut link, list)));
        }
        let pulled = link.send(&Message::Pull { is_thorough: true }).and_then(|()| accept(&mut link));
        drop(pulled.and_then(|()| link.flush()));
    });
}

/// The bytes as they are: as an offer, and as the answer to one.
fn messages(bytes: &[u8], inside: &Path) {
    let saying = || {
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        ours.write_all(bytes).and_then(|()| ours.shutdown(Shutdown::Write)).unwrap();
        (ours, theirs)
    };
    let (_ours, theirs) = saying();
    for change in read_offer(&mut Link::new(theirs), |_| true, usize::MAX).unwrap_or_default().0 {
        assert!(change.path.names().all(|name| !matches!(name, b"" | b"." | b"..")));
    }
    let (_ours, theirs) = saying();
    drop(near(theirs, inside).push());
}

fuzz_target!(|bytes: &[u8]| {
    if could_climb_out(bytes) {
        return;
    }
    confined(|inside| {
        messages(bytes, inside);
        against_near(parts(bytes), inside);
    });
    for shape in [Shape::Plain, Shape::Layer] {
        confined(|_| against_far(parts(bytes), shape));
    }
});
