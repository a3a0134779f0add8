//! A new network namespace, with its loopback up. Of all namespaces it takes longest, so it is made on the side.

use std::ffi::{c_int, c_void};
use std::io::{self, IoSlice};
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::io::Errno;
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType, sendmsg, socket_with,
};
use rustix::process::{Pid, WaitOptions};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use crate::raw::raw_call;

const SIOCGSKNS: libc::Ioctl = 0x894c;
const NS_GET_USERNS: libc::Ioctl = 0xb701;

/// What the helper shares with us while it runs.
#[repr(C, align(16))]
struct Shared {
    stack: [MaybeUninit<u8>; 32 * 1024],
    /// At first the descriptor to announce the namespace on, or -1. At last a socket in it, or a negated errno.
    socket: AtomicI32,
}

/// A namespace that a helper is making. If this is dropped, its memory is leaked, since the helper may be using it.
pub struct PendingNetwork<'a> {
    announce: PhantomData<BorrowedFd<'a>>,
    helper: Pid,
    shared: ManuallyDrop<Box<MaybeUninit<Shared>>>,
}

impl<'a> PendingNetwork<'a> {
    /// A socket of the namespace is sent on `announce` as soon as there is one.
    pub fn begin(announce: Option<BorrowedFd<'a>>) -> io::Result<Self> {
        let mut shared = ManuallyDrop::new(Box::<Shared>::new_uninit());
        // The result lies just above the stack, which grows down from it.
        let top = shared.as_mut_ptr().cast::<u8>().wrapping_add(std::mem::offset_of!(Shared, socket)).cast::<c_void>();
        // SAFETY: `top` is the aligned place of `socket` in an allocation that we own.
        unsafe { top.cast::<AtomicI32>().write(AtomicI32::new(announce.map_or(-1, |fd| fd.as_raw_fd()))) };
        // SAFETY: the allocation is freed only after the helper has been reaped. The helper shares our memory and
        // descriptors, and makes only raw system calls, which touch no lock and no thread-local.
        let helper = unsafe { libc::clone(make, top, libc::CLONE_VM | libc::CLONE_FILES | libc::SIGCHLD, top) };
        let helper = Pid::from_raw(crate::check(helper)?).ok_or(Errno::CHILD)?;
        crate::cores::send_aside(helper);
        Ok(Self { announce: PhantomData, helper, shared })
    }

    /// Moves this process into the namespace.
    pub fn enter(self) -> io::Result<()> {
        let ended = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.helper), WaitOptions::empty()))?;
        ended.filter(|(_, status)| status.exit_status() == Some(0)).ok_or(Errno::CHILD)?;
        // SAFETY: `begin` initialised `socket`, and the stack may hold anything.
        let socket = unsafe { ManuallyDrop::into_inner(self.shared).assume_init() }.socket.load(Ordering::Acquire);
        if socket < 0 {
            return Err(io::Error::from_raw_os_error(-socket));
        }
        // SAFETY: the helper made this descriptor in our table, and gave up its ownership.
        let socket = unsafe { OwnedFd::from_raw_fd(socket) };
        let namespace = namespace_of(socket.as_fd())?;
        Ok(rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?)
    }
}

fn related(to: BorrowedFd, request: libc::Ioctl) -> io::Result<OwnedFd> {
    // SAFETY: neither of this module's requests takes an argument.
    let namespace = crate::check(unsafe { libc::ioctl(to.as_raw_fd(), request) })?;
    // SAFETY: both give a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(namespace) })
}

pub fn namespace_of(socket: BorrowedFd) -> io::Result<OwnedFd> {
    related(socket, SIOCGSKNS)
}

/// Moves this process into the network namespace of `socket`, and into the user namespace that owns that.
pub fn join(socket: BorrowedFd) -> io::Result<()> {
    let network = namespace_of(socket)?;
    let owner = related(network.as_fd(), NS_GET_USERNS)?;
    rustix::thread::move_into_link_name_space(owner.as_fd(), Some(LinkNameSpaceType::User))?;
    Ok(rustix::thread::move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?)
}

extern "C" fn make(result: *mut c_void) -> c_int {
    // SAFETY: `begin` passes the address of an `AtomicI32` that outlives this process.
    let result = unsafe { &*result.cast::<AtomicI32>() };
    let announce = Some(result.load(Ordering::Acquire)).filter(|&fd| fd >= 0);
    // SAFETY: a `PendingNetwork` borrows that descriptor until this process has been reaped, or the start has failed.
    let announce = announce.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
    // SAFETY: only unsharing the descriptor table can invalidate what Rust owns, and this flag does not.
    let made = unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }
        .and_then(|()| socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None))
        .and_then(|socket| raise_loopback(&socket).map(|()| socket))
        .and_then(|socket| announce.map_or(Ok(()), |to| send_descriptor(to, socket.as_fd())).map(|()| socket));
    result.store(made.map_or_else(|errno| -errno.raw_os_error(), IntoRawFd::into_raw_fd), Ordering::Release);
    0
}

/// It neither allocates nor sets `errno`.
fn send_descriptor(to: BorrowedFd, descriptor: BorrowedFd) -> Result<(), Errno> {
    let (mut space, descriptors) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [descriptor]);
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(to, &[IoSlice::new(&[0])], &mut ancillary, SendFlags::NOSIGNAL).map(drop)
}

/// In the namespace that `socket` belongs to.
fn raise_loopback(socket: &OwnedFd) -> Result<(), Errno> {
    // SAFETY: `ifreq` is plain integers and a union of them, for which all zeroes is a valid value.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as libc::c_short;
    let words = [socket.as_raw_fd() as usize, libc::SIOCSIFFLAGS as usize, (&raw const request).expose_provenance(), 0];
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which lives across the call.
    unsafe { raw_call(libc::SYS_ioctl, words) }
}
