//! Finds out how this process is confined, in a dozen system calls that change nothing.
//!
//! Seccomp and Landlock are each asked for something that the kernel would refuse anyway, but with another errno.

use std::os::fd::AsFd;

use rustix::fs::{Access, CWD, FileType, Mode, StatVfsMountFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet};
use sandtree_files::random_hex;
use sandtree_protocol::Observed;
use sandtree_sys::witness;

/// Every sandbox has its own, and can write to it.
const SHARED_MEMORY: &str = "/dev/shm";

/// Only for a process in a user namespace, where no device can be made.
pub fn observe() -> Observed {
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None);
    let root = rustix::fs::statfs("/");
    let sets = thread::capabilities(None).map(|sets| sets.effective | sets.permitted | sets.inheritable);
    Observed {
        has_no_capabilities: sets.is_ok_and(|sets| sets.is_empty()) && can_gain_none() == Ok(true),
        capabilities: sets.map_or(u64::MAX, |sets| sets.bits()),
        has_image_root: root.is_ok_and(|root| root.f_type == libc::OVERLAYFS_SUPER_MAGIC),
        has_only_loopback: false,
        has_no_new_privs: thread::no_new_privs() == Ok(true),
        has_own_root: root.is_ok_and(|root| {
            root.f_type == libc::TMPFS_MAGIC && root.f_flags as u64 & StatVfsMountFlags::RDONLY.bits() != 0
        }),
        seccomp_denies: witness::type_into_nothing().is_err_and(|error| error.raw_os_error() == Some(libc::EPERM)),
        landlock_denies: landlock_denies(),
        network: socket.ok().and_then(|socket| witness::network_of(socket.as_fd()).ok()),
    }
}

/// The same with [`Observed::has_only_loopback`].
pub fn observe_with_routes() -> Observed {
    let table = |name: &str| sandtree_files::optional(std::fs::read_to_string(format!("/proc/self/net/{name}")));
    let has_only_loopback = match (table("route"), table("ipv6_route")) {
        (Ok(Some(four)), Ok(six)) => {
            four.lines().skip(1).all(|line| line.split_whitespace().next() == Some("lo"))
                && six.unwrap_or_default().lines().all(|line| line.split_whitespace().last() == Some("lo"))
        }
        _ => false,
    };
    Observed { has_only_loopback, ..observe() }
}

fn can_gain_none() -> Result<bool, Errno> {
    Ok(thread::capabilities_secure_bits()?.contains(CapabilitiesSecureBits::NO_ROOT)
        // One stands for the bounding set, which would take a call for each.
        && !thread::capability_is_in_bounding_set(CapabilitySet::SYS_ADMIN)?)
}

/// Landlock says EACCES to a new device before the kernel can say EPERM. So would a folder's mode, which `access` rules out.
fn landlock_denies() -> bool {
    let (name, null) = (format!("{SHARED_MEMORY}/{}", random_hex(16)), rustix::fs::makedev(1, 3));
    rustix::fs::access(SHARED_MEMORY, Access::WRITE_OK | Access::EXEC_OK).is_ok()
        && rustix::fs::mknodat(CWD, name, FileType::CharacterDevice, Mode::empty(), null) == Err(Errno::ACCESS)
}
