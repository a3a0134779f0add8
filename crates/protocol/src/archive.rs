//! One file or folder as a stream, for `cp` in either direction.
//!
//! The reader trusts nothing: it writes only below the name that its caller chose, follows no link, makes no special
//! file and sets no setuid bit. A file appears under its name only once it is whole. It takes the mode of a file
//! that it replaces, and never the place of a special one. Holes stay holes.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, renameat, unlinkat};
use sandtree_files::{ByteString, Kind, Progress, RelPath, Status, Tree, next_extent, random_hex};
use serde::{Deserialize, Serialize};

const MAX_HEADER: usize = 1 << 20;

/// Paths are below the copied item, which is itself the empty path.
#[derive(Serialize, Deserialize)]
enum Header {
    Folder {
        path: RelPath,
        mode: u32,
    },
    /// `size` bytes follow.
    File {
        path: RelPath,
        mode: u32,
        size: u64,
    },
    Symlink {
        path: RelPath,
        target: ByteString,
    },
    End,
    /// A file with holes. Each stretch between them follows as an `Extent`, and then an `End`.
    Sparse {
        path: RelPath,
        mode: u32,
        size: u64,
    },
    /// `length` bytes follow.
    Extent {
        start: u64,
        length: u64,
    },
}

/// Writes `source` and all below it. `source` itself is followed where it is a link; special files are left out.
pub fn pack(source: &Path, out: &mut impl Write, progress: &dyn Progress) -> io::Result<()> {
    let (tree, top) = split(&source.canonicalize()?)?;
    let status = tree.status(&top)?.ok_or(io::ErrorKind::NotFound)?;
    if status.kind == Kind::Special {
        return Err(io::Error::other("it is not a file or a folder"));
    }
    let mut pending = vec![(RelPath::root(), status)];
    while let Some((path, status)) = pending.pop() {
        progress.advance("copying files");
        let (here, mode, size) = (top.join(path.as_bytes()), status.mode, status.size);
        match status.kind {
            Kind::Folder => {
                pending
                    .extend(tree.list(&here)?.into_iter().map(|(name, status)| (path.join(name.as_bytes()), status)));
                write_header(out, &Header::Folder { path, mode })?;
            }
            Kind::File => pack_file(&tree.open_file(&here)?, (path, mode, size), out)?,
            Kind::Symlink => write_header(out, &Header::Symlink { path, target: ByteString(tree.read_link(&here)?) })?,
            Kind::Special => {}
        }
    }
    write_header(out, &Header::End)?;
    out.flush()
}

fn pack_file(file: &File, (path, mode, size): (RelPath, u32, u64), out: &mut impl Write) -> io::Result<()> {
    if file.metadata()?.blocks().saturating_mul(512) >= size {
        return write_header(out, &Header::File { path, mode, size }).and_then(|()| copy_exactly(file, out, size));
    }
    write_header(out, &Header::Sparse { path, mode, size })?;
    let mut position = 0;
    while let Some(Range { start, end }) = next_extent(file, position..size)? {
        write_header(out, &Header::Extent { start, length: end - start })?;
        copy_exactly(file, out, end - start)?;
        position = end;
    }
    write_header(out, &Header::End)
}

/// `take` gets each extent's start, its length, and the input from which to read it.
fn read_extents<R: Read>(input: &mut R, mut take: impl FnMut(u64, u64, &mut R) -> io::Result<()>) -> io::Result<()> {
    loop {
        match read_header(input)? {
            Header::Extent { start, length } => take(start, length, input)?,
            Header::End => return Ok(()),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

/// Where `cp` puts an item called `name`: into `destination` if that is a folder, else at it.
pub fn place(destination: &Path, name: Option<&OsStr>) -> PathBuf {
    let is_folder = destination.is_dir() || destination.as_os_str().as_bytes().ends_with(b"/");
    name.filter(|_| is_folder).map_or_else(|| destination.to_owned(), |name| destination.join(name))
}

/// Reads one item to `destination`, whose folder exists. Paths that `admit` refuses are passed over.
pub fn unpack(input: &mut impl Read, destination: &Path, mut admit: impl FnMut(&RelPath) -> bool) -> io::Result<()> {
    let mut header = read_header(input)?;
    // A link such as /dev/stdout can lead to a pipe, which has no path to resolve it to.
    if destination.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir()) {
        return Err(special(destination.display()));
    }
    let (tree, top) = split(&destination.canonicalize().or_else(|_| std::path::absolute(destination))?)?;
    let mut new_folders = Vec::new();
    loop {
        match header {
            Header::End => break,
            Header::File { path, size, .. } if !admit(&path) => copy_exactly(&mut *input, &mut io::sink(), size)?,
            Header::Sparse { path, .. } if !admit(&path) => {
                read_extents(input, |_, length, input| copy_exactly(input, &mut io::sink(), length))?;
            }
            Header::Extent { .. } => return Err(io::ErrorKind::InvalidData.into()),
            Header::Folder { path, .. } | Header::Symlink { path, .. } if !admit(&path) => {}
            Header::Folder { path, mode } => {
                let path = top.join(path.as_bytes());
                if !tree.status(&path)?.is_some_and(|status| status.is_folder()) {
                    tree.create_folder(&path, 0o700)?;
                    new_folders.push((path, mode & 0o777));
                }
            }
            Header::File { path, mode, size } => {
                put_file(&tree, &top.join(path.as_bytes()), mode, |file| copy_exactly(&mut *input, file, size))?;
            }
            Header::Sparse { path, mode, size } => put_file(&tree, &top.join(path.as_bytes()), mode, |file| {
                read_extents(input, |start, length, input| {
                    file.seek(SeekFrom::Start(start)).and_then(|_| copy_exactly(input, file, length))
                })?;
                file.set_len(size)
            })?,
            Header::Symlink { path, target } => {
                put(&tree, &top.join(path.as_bytes()), |draft, _| tree.create_link(draft, &target))?;
            }
        }
        header = read_header(input)?;
    }
    new_folders.iter().rev().try_for_each(|(path, mode)| tree.set_mode(path, *mode))
}

fn special(path: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{path} is a FIFO, socket or device, and is not replaced"))
}

fn put_file(tree: &Tree, path: &RelPath, mode: u32, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    put(tree, path, |draft, old| {
        let old = old.filter(|old| old.kind == Kind::File);
        let mut file = tree.create_file(draft, old.map_or(mode, |old| old.mode) & 0o777)?;
        // As far as the user may: the mode means something else under another owner or group.
        let _ = old.map(|old| fchown(&file, Some(old.owner.0), Some(old.owner.1)));
        fill(&mut file)
    })
}

/// `make` is given the draft's path, and what is at `path` now.
fn put(tree: &Tree, path: &RelPath, make: impl FnOnce(&RelPath, Option<Status>) -> io::Result<()>) -> io::Result<()> {
    let old = tree.status(path)?;
    if old.is_some_and(|old| old.kind == Kind::Special) {
        return Err(special(path));
    }
    let draft = path.parent().join(format!(".sandtree-{}", random_hex(16)));
    make(&draft, old)
        .and_then(|()| tree.at(path, |folder, name| Ok(renameat(folder, draft.name(), folder, name)?)))
        .inspect_err(|_| drop(tree.at(&draft, |folder, name| Ok(unlinkat(folder, name, AtFlags::empty())?))))
}

fn split(path: &Path) -> io::Result<(Tree, RelPath)> {
    let name = path.file_name().and_then(|name| RelPath::new(name.as_bytes()));
    match (path.parent(), name) {
        (Some(parent), Some(name)) => Ok((Tree::open(parent)?, name)),
        _ => Err(io::Error::other("the root folder cannot be copied or replaced")),
    }
}

fn copy_exactly(from: impl Read, to: &mut impl Write, size: u64) -> io::Result<()> {
    let copied = io::copy(&mut from.take(size), to)?;
    if copied == size { Ok(()) } else { Err(io::Error::other("a file ended early")) }
}

fn write_header(out: &mut impl Write, header: &Header) -> io::Result<()> {
    let bytes = postcard::to_stdvec(header).map_err(io::Error::other)?;
    out.write_all(&(bytes.len() as u32).to_le_bytes())?;
    out.write_all(&bytes)
}

fn read_header(input: &mut impl Read) -> io::Result<Header> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let mut bytes = vec![0; (u32::from_le_bytes(length) as usize).min(MAX_HEADER)];
    input.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_cannot_write_through_its_own_link() {
        let folder = tempfile::tempdir().unwrap();
        let outside = folder.path().join("outside");
        std::fs::create_dir(&outside).unwrap();
        let path = |text| RelPath::new(text).unwrap();
        let mut archive = Vec::new();
        for header in [
            Header::Folder { path: path(""), mode: 0o755 },
            Header::File { path: path("control"), mode: 0o4755, size: 0 },
            Header::Symlink { path: path("link"), target: outside.as_path().into() },
            Header::File { path: path("link/planted"), mode: 0o644, size: 0 },
            Header::End,
        ] {
            write_header(&mut archive, &header).unwrap();
        }
        assert!(unpack(&mut archive.as_slice(), &folder.path().join("copy"), |_| true).is_err());
        assert_eq!(Tree::open(folder.path()).unwrap().status(&path("copy/control")).unwrap().unwrap().mode, 0o755);
        assert_eq!(std::fs::read_dir(outside).unwrap().count(), 0);
    }
}
