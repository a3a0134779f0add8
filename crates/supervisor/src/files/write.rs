//! Writes a file where it is, as a shell would, so that it keeps its mode, its owner and its other names.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::Errno;
use sandtree_error::Result;
use sandtree_protocol::files::Answer;

use super::{failure, not_a_file, open};

pub fn write(path: &Path, bytes: &[u8], appends: bool) -> Result<Answer> {
    let is_new = !path.exists();
    let (file, size) = create(path)?;
    replace_from(&file, if appends { size } else { 0 }, bytes).map_err(|cause| failure("write", path, &cause))?;
    Ok(Answer::Written { is_new })
}

/// Opens a file that is made, with its folders, where need be. Gives its size.
pub fn create(path: &Path) -> Result<(File, u64)> {
    if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(not_a_file(path, "the name of a folder", "name a file; its folders are made for it"));
    }
    let make_folders = path.parent().filter(|_| !path.exists()).map_or(Ok(()), fs::create_dir_all);
    make_folders.map_err(|cause| failure("make the folder for", path, &cause))?;
    open(path, OFlags::WRONLY | OFlags::CREATE, "write")
}

/// Room is taken first, so that a full disk leaves the file as it was.
pub fn take_room(file: &File, start: u64, length: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, start, length) {
        Err(full @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => Err(full.into()),
        _ => Ok(()),
    }
}

pub fn replace_from(file: &File, start: u64, bytes: &[u8]) -> io::Result<()> {
    take_room(file, start, bytes.len() as u64)?;
    file.write_all_at(bytes, start)?;
    file.set_len(start + bytes.len() as u64)
}
