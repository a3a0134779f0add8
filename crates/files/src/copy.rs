//! Copies that share blocks where the file system offers it, and keep holes where it does not.

use std::fs::{self, File, FileTimes};
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{OFlags, SeekFrom};
use rustix::io::Errno;

use crate::optional;

/// Where the first byte from `position` on is that lies in no hole.
pub(crate) fn next_data(file: &File, position: u64) -> io::Result<Option<u64>> {
    match rustix::fs::seek(file, SeekFrom::Data(position)) {
        Err(Errno::NXIO) => Ok(None),
        // A file system that does not tell where its holes are.
        Err(Errno::INVAL) => Ok(Some(position)),
        start => Ok(Some(start?)),
    }
}

/// The first stretch between holes in `range` of `file`, which is left at its start.
pub fn next_extent(mut file: &File, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
    let Some(start) = next_data(file, range.start)?.filter(|start| range.contains(start)) else { return Ok(None) };
    let hole = rustix::fs::seek(file, SeekFrom::Hole(start)).ok().filter(|&hole| hole > start);
    file.seek(io::SeekFrom::Start(start))?;
    Ok(Some(start..hole.map_or(range.end, |hole| hole.min(range.end))))
}

/// Fills the empty file `to` with the contents of `from`.
pub fn copy_contents(from: &File, mut to: &File) -> io::Result<()> {
    if rustix::fs::ioctl_ficlone(to, from).is_ok() {
        return Ok(());
    }
    let length = from.metadata()?.len();
    let mut position = 0;
    while position < length {
        let Some(Range { start, end }) = next_extent(from, position..length)? else { return to.set_len(length) };
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut from.take(end - start), &mut to)?;
        position = end;
    }
    Ok(())
}

/// Copies a regular file of the host's, with its mode and modification time, to a name that is free.
pub fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let source = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(from)?;
    let metadata = source.metadata()?;
    let copy = File::create_new(to)?;
    copy_contents(&source, &copy)?;
    copy.set_permissions(fs::Permissions::from_mode(metadata.permissions().mode() & 0o777))?;
    copy.set_times(FileTimes::new().set_modified(metadata.modified()?))
}

/// Gives a file that is only ever replaced, never rewritten, a second name; or copies it where no link can be made.
pub fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    match fs::hard_link(from, to) {
        Err(error) if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists) => {
            copy_file(from, to)
        }
        result => result,
    }
}

/// Copies one of the host's files, links or folders. Special files, and what vanishes meanwhile, are left out.
pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let Some(metadata) = optional(from.symlink_metadata())? else { return Ok(()) };
    if metadata.is_symlink() {
        std::os::unix::fs::symlink(fs::read_link(from)?, to)
    } else if metadata.is_file() {
        optional(copy_file(from, to)).map(drop)
    } else if metadata.is_dir() {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            copy_tree(&entry.path(), &to.join(entry.file_name()))?;
        }
        fs::set_permissions(to, metadata.permissions())
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{FileExt, MetadataExt};

    use super::*;

    #[test]
    fn a_sparse_file_stays_sparse() {
        let (from, to) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        from.write_all_at(b"middle", 1 << 28).unwrap();
        from.set_len(1 << 30).unwrap();
        copy_contents(&from, &to).unwrap();
        let mut middle = [0; 6];
        to.read_exact_at(&mut middle, 1 << 28).unwrap();
        assert_eq!((&middle, to.metadata().unwrap().len()), (b"middle", 1 << 30));
        assert!(to.metadata().unwrap().blocks() < 1 << 14);
    }
}
