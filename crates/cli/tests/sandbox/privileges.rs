//! What a sandboxed process is and inherits: namespaces, capabilities, system calls, variables and descriptors.

use sandtree_backends::native::denied_syscalls;
use sandtree_testkit::{Fixture, Run, fixture, has_programs, is_root};

use crate::host::{Started, as_mapped_root, can_mount};

#[test]
fn all_seven_namespaces_are_new() {
    let fixture = fixture!();
    let script = "cd /proc/self/ns && readlink user mnt pid ipc uts cgroup net";
    let (host, inside) = (fixture.host(script).ok().stdout(), fixture.inside(script).ok().stdout());
    assert_eq!(host.lines().zip(inside.lines()).filter(|(host, inside)| host != inside).count(), 7, "{host}{inside}");
}

#[test]
fn the_hosts_processes_are_invisible() {
    let fixture = fixture!();
    let _process =
        Started::new(fixture.command("sh").args(["-c", "echo up; read x"]).arg(&fixture.root)).prints("up\n");
    let find =
        format!("cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' | grep -q 'read [x] {}'", fixture.root.display());
    fixture.host(&find).ok();
    fixture.inside(&find).exits(1);
}

#[test]
fn no_process_has_a_capability_or_can_gain_one() {
    let none = ["Inh", "Prm", "Eff", "Bnd", "Amb"].map(|set| format!("Cap{set}:\t0000000000000000\n")).concat();
    let script = "grep -hE '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status /proc/1/status";
    fixture!().inside(script).ok().prints(&format!("{none}NoNewPrivs:\t1\nSeccomp:\t2\n").repeat(2));
}

#[test]
fn the_user_keeps_their_ids() {
    let fixture = fixture!();
    fixture.inside("id -u; id -g").ok().prints(&fixture.host("id -u; id -g").stdout());
}

/// The errno of a system call inside, or 0.
fn errno_inside(fixture: &Fixture, number: libc::c_long, arguments: [u32; 6]) -> i32 {
    let arguments = arguments.map(|argument| argument.to_string()).join(",");
    let script = format!("perl -e 'print syscall({number},{arguments}) < 0 ? $! + 0 : 0'");
    fixture.inside(&script).ok().stdout().parse().unwrap()
}

/// The arguments are null pointers and a pipe, so a call that got past the filter would do nothing.
#[test]
fn every_denied_system_call_gives_its_errno() {
    if !has_programs(&["perl"]) {
        return;
    }
    let fixture = fixture!();
    assert_eq!(errno_inside(&fixture, libc::SYS_getpid, [0; 6]), 0);
    for (number, mut arguments, errno, reason) in denied_syscalls() {
        // The kernel itself gives anyone a descriptor that is for faults in user mode only.
        arguments[0] |= u32::from(number == libc::SYS_userfaultfd);
        assert_eq!(errno_inside(&fixture, number, arguments), errno, "call {number}: {reason}");
    }
    for number in [libc::SYS_unshare, libc::SYS_socket, libc::SYS_ioctl] {
        assert_ne!(
            errno_inside(&fixture, number, [0; 6]),
            libc::EPERM,
            "call {number} is denied only by its arguments"
        );
    }
}

#[test]
fn only_listed_variables_are_passed_in() {
    let fixture = fixture!();
    let run = |options: &[&str]| {
        let mut command = fixture.command(&fixture.binary);
        command.args(["run", "--rm"]).args(options).args([
            "--",
            "sh",
            "-c",
            "echo $TZ,$INNOCENT,$SSH_AUTH_SOCK,$TMPDIR",
        ]);
        command.envs([("TZ", "UTC"), ("INNOCENT", "canary"), ("SSH_AUTH_SOCK", "canary")]).outcome().ok()
    };
    run(&[]).prints("UTC,,,\n");
    run(&["--env", "INNOCENT"]).prints("UTC,canary,,\n");
}

#[test]
fn other_variables_are_in_no_process_and_no_stored_file() {
    let fixture = fixture!();
    let script = "export TZ=CANARY-listed OTHER=CANARY-other
        $SANDTREE run --name a -- sh -c 'cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline' | grep -ao 'CANARY-[a-z]*' | sort -u
        grep -rhaos 'CANARY-[a-z]*' $SANDTREE_HOME | sort -u";
    fixture.host(script).prints("CANARY-listed\nCANARY-listed\n");
}

#[test]
fn the_supervisor_cannot_be_read_or_killed() {
    let fixture = fixture!();
    fixture.inside("true </proc/$$/mem && true </proc/$$/environ").ok();
    for file in ["mem", "environ", "fd/0"] {
        fixture.inside(&format!("true </proc/1/{file}")).fails().says("Permission denied");
    }
    fixture.inside("kill -KILL 1; kill -STOP 1; kill -TERM 1; echo served").ok().prints("served\n");
}

#[test]
fn no_descriptor_is_inherited() {
    let fixture = fixture!().with_files(&[("../secret", "canary")]);
    fixture.host("sh -c 'cat <&7' 7<../secret").ok().prints("canary");
    fixture.host("$SANDTREE run --rm -- sh -c 'ls /proc/$$/fd; :' 7<../secret 8<..").ok().prints("0\n1\n2\n");
}

#[test]
fn a_redirected_file_is_not_handed_in() {
    let fixture = fixture!().with_files(&[("../input", "old")]);
    fixture.host("$SANDTREE run --rm -- sh -c 'cat; test -p /dev/stdin' <../input").ok().prints("old");
}

/// Lists what can be opened although its mode keeps others out. Nothing is read.
const OPEN_SECRETS: &str = "find /etc /opt /usr/local/etc /proc -path '/proc/[0-9]*' -prune -o -path /proc/sys/net -prune \
    -o -type f ! -perm -o=r -readable -print 2>/dev/null; true";

#[test]
fn what_only_root_may_read_is_unreadable() {
    let fixture = fixture!();
    if is_root() {
        assert_ne!(fixture.host(OPEN_SECRETS).stdout(), "");
    }
    fixture.inside("test -r /etc/passwd && test -r /proc/meminfo").ok();
    // An ordinary user keeps what their groups may read.
    let owned_by_root =
        OPEN_SECRETS.replace("-o=r", if is_root() { "-o=r" } else { "-o=r ! -perm -g=r ! -user $(id -u)" });
    fixture.inside(&owned_by_root).ok().prints("");
}

#[test]
fn kernel_settings_and_device_nodes_cannot_be_changed() {
    let fixture = fixture!();
    let script = "find /proc /sys -path '/proc/[0-9]*' -prune -o -type f ! -perm -o=w -writable -print 2>/dev/null";
    if is_root() {
        assert_ne!(fixture.host(script).stdout(), "");
    }
    fixture.inside("test -r /proc/sys/kernel/core_pattern").ok();
    fixture.inside(script).prints("");
    // This sets the mode that the node has.
    fixture.inside("echo x >/dev/null && touch own && chmod 666 own").ok();
    fixture.inside("chmod --reference=/dev/null /dev/null").fails().says("Read-only file system");
}

#[test]
fn roots_secrets_are_covered_where_mounts_cannot_be_idmapped() {
    let files =
        [("../system/public", "public\n"), ("../system/key", "canary\n"), ("../system/private/key", "canary\n")];
    let fixture = fixture!().with_files(&files);
    if can_mount(&fixture) {
        let script = "chmod 600 ../system/key; chmod 700 ../system/private; mount --bind ../system /usr/local
            sh -c \"$1\"; $SANDTREE run --rm -- sh -c \"$1\"";
        let read = "id -u; cd /usr/local; cat public key private/key; true";
        as_mapped_root(&fixture, script, read).ok().prints("0\npublic\ncanary\ncanary\n0\npublic\n");
    }
}
