//! In a compartment: keeps the process that drives the display, and passes each order to it from a process of the call's own.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::process::Pid;
use sandtree_protocol::Channel;
use sandtree_protocol::display::{Compartment, Order, PRIVATE};
use sandtree_sys::process::{Namespaces, fork};

use crate::stdio::Inner;

fn socket() -> PathBuf {
    Path::new(PRIVATE).join(".operator")
}

pub fn start_operator(compartment: Compartment) -> io::Result<Pid> {
    sandtree_files::optional(std::fs::remove_file(socket()))?;
    let listener = UnixListener::bind(socket())?;
    let keep = [listener.as_raw_fd()];
    fork(Namespaces::empty(), &keep, || i32::from(sandtree_display::serve(compartment, &listener).is_err()))
}

/// The operator writes to the call's streams, and gives the order up when this process is killed.
pub fn start(order: &Order, streams: &Inner) -> io::Result<Pid> {
    let [_, output, errors] = streams.descriptors();
    let pass_on = || {
        let mut operator = Channel::new(UnixStream::connect(socket())?);
        operator.hand_over(order, &[output, errors]);
        operator.wait::<bool>()
    };
    fork(Namespaces::empty(), &[output.as_raw_fd(), errors.as_raw_fd()], || {
        i32::from(pass_on().ok() != Some(Some(true)))
    })
}
