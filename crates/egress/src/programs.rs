//! Finds the programs that hold a client's socket, in the host's `/proc`. The sandbox is not asked.

use std::collections::BTreeMap;
use std::fs;
use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use rustix::process::Pid;
use sandtree_sys::stat::Stat;

/// The paths, as the sandbox has them, of a program and then of its ancestors.
pub type Lineage = Vec<String>;

/// The inode of the socket that has connected from `port` to `to`, in the network namespace of `porter`.
fn inode(porter: Pid, port: u16, to: SocketAddrV4) -> Option<String> {
    // An IPv6 socket has the same digits at the end of a mapped address.
    let (local, remote) =
        (format!(":{port:04X}"), format!("{:08X}:{:04X}", u32::from_ne_bytes(to.ip().octets()), to.port()));
    ["tcp", "tcp6"].into_iter().find_map(|table| {
        fs::read_to_string(format!("/proc/{porter}/net/{table}")).ok()?.lines().find_map(|line| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let is_it = fields.get(1)?.ends_with(&local) && fields.get(2)?.ends_with(&remote) && *fields.get(9)? != "0";
            is_it.then(|| fields[9].to_owned())
        })
    })
}

fn parent(process: u32) -> Option<u32> {
    Some(Stat::of(process).ok()?.parent()?.as_raw_pid().unsigned_abs())
}

/// One lineage for each process that has the socket. None where they have ended, or hide their descriptors.
pub fn holders(porter: Pid, namespace: u64, from: SocketAddr, to: SocketAddrV4) -> Vec<Lineage> {
    let Some(socket) = inode(porter, from.port(), to).map(|inode| PathBuf::from(format!("socket:[{inode}]"))) else {
        return Vec::new();
    };
    let link = |process: u32, name: &str| fs::read_link(format!("/proc/{process}/{name}")).ok();
    let namespace = Some(PathBuf::from(format!("net:[{namespace}]")));
    let all = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let inside = all.filter(|&process| link(process, "ns/net") == namespace);
    let programs: BTreeMap<u32, String> =
        inside.filter_map(|process| Some((process, link(process, "exe")?.display().to_string()))).collect();
    let holds = |process: &&u32| {
        let mut descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
        descriptors.any(|entry| fs::read_link(entry.path()).is_ok_and(|target| target == socket))
    };
    let lineage = |&process: &u32| {
        let line = std::iter::successors(Some(process), |&child| parent(child)).take(programs.len());
        line.map_while(|process| programs.get(&process).cloned()).collect()
    };
    programs.keys().filter(holds).map(lineage).collect()
}

/// The inode of the network namespace that `socket` belongs to.
pub fn namespace_of(socket: BorrowedFd) -> std::io::Result<u64> {
    Ok(rustix::fs::fstat(sandtree_sys::network::namespace_of(socket)?)?.st_ino)
}
