//! The sandbox's side of `cp`, in a process of its own. On failure it prints why, and its status is the errno.

use std::io::{self, BufReader, BufWriter, Write};
use std::os::fd::AsRawFd;

use rustix::process::Pid;
use sandtree_files::{ByteString, Quiet};
use sandtree_protocol::archive;
use sandtree_sys::process::{Namespaces, fork};

use crate::stdio::Inner;

pub fn start_packing(source: &ByteString, streams: &Inner) -> io::Result<Pid> {
    start(streams, || archive::pack(source.as_path(), &mut BufWriter::new(io::stdout().lock()), &Quiet))
}

pub fn start_unpacking(destination: &ByteString, name: Option<&ByteString>, streams: &Inner) -> io::Result<Pid> {
    start(streams, || {
        let target = archive::place(destination.as_path(), name.map(ByteString::as_os_str));
        archive::unpack(&mut BufReader::new(io::stdin().lock()), &target, |_| true)
    })
}

pub fn start(streams: &Inner, copy: impl FnOnce() -> io::Result<()>) -> io::Result<Pid> {
    fork(Namespaces::empty(), &streams.descriptors().map(|stream| stream.as_raw_fd()), || {
        let Err(error) = streams.adopt().and_then(|()| copy()) else { return 0 };
        let _ = write!(io::stderr(), "{error}");
        error.raw_os_error().unwrap_or(libc::EIO)
    })
}
