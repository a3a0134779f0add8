//! The sandbox's side of `exec --collect`, in a process of its own. It deletes only the file that it sent, as it sent it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::process::Pid;
use sandtree_files::{Kind, Status, Tree, fd_path, optional};
use sandtree_protocol::collect::{Offer, STORED, Wanted};

use crate::stdio::Inner;

pub fn start(wanted: &Wanted, streams: &Inner) -> io::Result<Pid> {
    crate::copy::start(streams, || {
        let mut out = io::BufWriter::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
        hand_over(wanted, &mut out)?.map_or(Ok(()), |refusal| refusal.write(&mut out))?;
        out.flush()
    })
}

/// Gives why the file is not sent, where it is not.
fn hand_over(Wanted { path, workspace, limit }: &Wanted, out: &mut impl Write) -> io::Result<Option<Offer>> {
    let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(Some(Offer::NotAFile)) };
    let Some(folder) = optional(Tree::open(parent))? else { return Ok(Some(Offer::Missing)) };
    if fs::read_link(fd_path(folder.as_fd()))?.starts_with(workspace) {
        return Ok(Some(Offer::InWorkspace));
    }
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let Some(handle) = optional(rustix::fs::openat(&folder, name, flags, Mode::empty()))? else {
        return Ok(Some(Offer::Missing));
    };
    let sent = Status::of(&handle)?;
    match sent.kind {
        Kind::Symlink => return Ok(Some(Offer::Link)),
        Kind::Folder | Kind::Special => return Ok(Some(Offer::NotAFile)),
        // These claim to be empty, whatever a read gives.
        Kind::File if rustix::fs::fstatfs(&handle)?.f_type == rustix::fs::PROC_SUPER_MAGIC => {
            return Ok(Some(Offer::NotAFile));
        }
        Kind::File if sent.size > *limit => return Ok(Some(Offer::TooLarge)),
        Kind::File => {}
    }
    let file = File::open(fd_path(handle.as_fd()))?;
    Offer::File(sent.size).write(out)?;
    if io::copy(&mut file.take(sent.size), out)? < sent.size {
        return Err(io::Error::other("it got shorter while it was read"));
    }
    out.flush()?;
    let mut answer = [0];
    if io::stdin().read(&mut answer)? == 1 && answer == [STORED] {
        if Status::at(&folder, name)?.is_some_and(|now| now != sent) {
            return Err(io::Error::other("it has been written to since it was read"));
        }
        optional(rustix::fs::unlinkat(&folder, name, AtFlags::empty()))?;
    }
    Ok(None)
}
