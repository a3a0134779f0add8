//! Unpacking a layer of an image.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sandtree_fuzz::yard::{Entry, confined, could_climb_out, entries};
use sandtree_images::fuzzing::Unpacker;
use tar::{Builder, EntryType, Header};

const ROOM: u64 = 1 << 20;

/// The builder's own ways to name an entry refuse `..` and a root.
fn append(archive: &mut Builder<Vec<u8>>, kind: EntryType, mode: u32, data: &[u8]) {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode & 0o7777);
    header.set_uid((mode >> 12).into());
    header.set_size(data.len() as u64);
    header.set_cksum();
    archive.append(&header, data).unwrap();
}

/// An entry of kind `x` is a PAX record for the next.
fn archive(list: &[u8]) -> Vec<u8> {
    let (mut archive, mut records) = (Builder::new(Vec::new()), Vec::new());
    for Entry { kind, mode, path, text } in entries(list) {
        let kind = match kind {
            b'f' => EntryType::Regular,
            b'd' => EntryType::Directory,
            b'l' => EntryType::Symlink,
            b'h' => EntryType::Link,
            b'p' => EntryType::Fifo,
            b'c' => EntryType::Char,
            // With `=` in its key or a size of its own, a record could make a path that does not start at the yard.
            b'x' if !path.contains(&b'=') && path != b"size" => {
                records.push((String::from_utf8_lossy(&path).into_owned(), text));
                continue;
            }
            _ => continue,
        };
        archive.append_pax_extensions(records.iter().map(|(key, value)| (&key[..], &value[..]))).unwrap();
        records.clear();
        append(&mut archive, EntryType::GNULongName, 0, &path);
        let is_link = kind.is_symlink() || kind.is_hard_link();
        if is_link {
            append(&mut archive, EntryType::GNULongLink, 0, &text);
        }
        append(&mut archive, kind, mode, if is_link { &[] } else { &text });
    }
    archive.into_inner().unwrap()
}

fuzz_target!(|bytes: &[u8]| {
    if could_climb_out(bytes) {
        return;
    }
    confined(|inside| {
        let mut unpacker = Unpacker::new(inside, ROOM, ROOM).unwrap();
        drop(unpacker.unpack(&archive(bytes)[..]).and_then(|()| unpacker.finish(&Default::default())));
    });
});
