//! Frames, and the archive of `cp`.

#![no_main]

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use libfuzzer_sys::fuzz_target;
use sandtree_fuzz::scratch;
use sandtree_protocol::{Channel, Event, Request, archive, frame, unframe};

fn frames(bytes: &[u8]) {
    if let Ok(request) = unframe::<Request>(bytes) {
        let framed = frame(&request);
        assert_eq!(frame(&unframe::<Request>(&framed[4..]).unwrap()), framed);
    }
    if let Ok(event) = unframe::<Event>(bytes) {
        let framed = frame(&event);
        assert_eq!(frame(&unframe::<Event>(&framed[4..]).unwrap()), framed);
    }
    let (near, far) = UnixStream::pair().unwrap();
    { far }.write_all(bytes).unwrap();
    let mut channel = Channel::new(near);
    while let Ok(Some(_)) = channel.wait::<Event>() {}
}

fn assert_plain(path: &Path) {
    let Ok(found) = path.symlink_metadata() else { return };
    assert!(found.is_symlink() || found.permissions().mode() & 0o7000 == 0);
    if found.is_dir() {
        fs::read_dir(path).into_iter().flatten().for_each(|entry| assert_plain(&entry.unwrap().path()));
    }
}

fuzz_target!(|bytes: &[u8]| {
    frames(bytes);
    let folder = scratch().join("above/folder");
    fs::create_dir_all(&folder).unwrap();
    drop(archive::unpack(&mut { bytes }, &folder.join("item"), |_| true));
    assert_plain(&folder.join("item"));
    sandtree_files::remove_tree(&folder.join("item")).unwrap();
    // Either fails if anything has been written beside the item.
    fs::remove_dir(folder).and_then(|()| fs::remove_dir(scratch().join("above"))).unwrap();
});
