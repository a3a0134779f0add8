//! `doctor`, on this machine and where a test's own namespaces take something away. A failed start must say the same.

use sandtree_testkit::{Fixture, Outcome, Run, fixture, has_programs};
use serde_json::Value;

use crate::host::{as_mapped_root, can_mount, with_mounts};

const DOCTOR: &str = "$SANDTREE doctor --json";
const DOCTOR_THEN_START: &str = "$SANDTREE doctor --json || [ $? = 1 ] && $SANDTREE run -- echo ran";

#[track_caller]
fn check(report: &Value, name: &str, status: &str) -> Value {
    let check = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
    assert_eq!(check["status"], status, "{name} in {report:#}");
    check.clone()
}

fn text<'a>(check: &'a Value, key: &str) -> &'a str {
    check[key].as_str().unwrap()
}

/// For the outcome of [`DOCTOR_THEN_START`]: `name` failed, and the start was refused in the same words. Gives the fix.
#[track_caller]
fn agreed_fix(outcome: Outcome, name: &str) -> String {
    let report = outcome.json();
    let failed = check(&report, name, "failed");
    assert_eq!(report["can_start"], false);
    assert_eq!(check(&report, "start", "failed")["fix"], failed["fix"]);
    outcome.refuses(text(&failed, "code")).says(&format!("\nhint: {}\n", text(&failed, "fix")));
    text(&failed, "fix").into()
}

/// Runs doctor and a start under a seccomp filter that gives `errno` for the system call `number`.
fn with_call_denied(fixture: &Fixture, number: i64, errno: i32) -> Outcome {
    let program = format!(
        "import ctypes, os, struct
rules = [(0x20, 0, 0, 0), (0x15, 0, 1, {number}), (6, 0, 0, 0x50000 | {errno}), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *rule) for rule in rules))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, *map(word, [1, 0, 0, 0])) == 0
assert prctl(22, word(2), struct.pack('HP', len(rules), ctypes.addressof(code))) == 0
os.execvp('sh', ['sh', '-c', '{DOCTOR_THEN_START}'])"
    );
    fixture.command("python3").args(["-c", &program]).env("SANDTREE", &fixture.binary).outcome()
}

#[test]
fn where_sandboxes_start_every_trial_passes_and_nothing_is_left_behind() {
    let fixture = fixture!().with_files(&[("file", "old\n")]).committed();
    let before = fixture.tree();
    let report = fixture.host(DOCTOR).ok().json();
    assert_eq!(report["can_start"], true);
    let names =
        "state_folder kernel user_namespace other_namespaces proc state_overlay project_overlay seccomp git start";
    names.split(' ').for_each(|name| drop(check(&report, name, "ok")));
    let words = fixture.sandtree(&["doctor"]).ok().stdout();
    assert!(words.ends_with("\nSandboxes can start here.\n") && !words.contains("FAILED"), "{words}");
    fixture.host("stat -c %a $SANDTREE_HOME; ls -A $SANDTREE_HOME; ls -A $TMPDIR").ok().prints("700\n");
    assert_eq!(fixture.tree(), before);
}

#[test]
fn it_needs_no_project_and_works_with_the_state_folder_in_home() {
    let fixture = fixture!();
    for folder in ["~", "/"] {
        let report = fixture.host(&format!("unset SANDTREE_HOME; cd {folder}; {DOCTOR}")).ok().json();
        check(&report, "project_overlay", "skipped");
        check(&report, "start", "ok");
        check(&report, "network", "ok");
    }
    fixture.sandtree(&["-C", "absent", "doctor"]).refuses("not_found");
}

#[test]
fn landlock_is_reported_as_the_kernel_has_it() {
    if has_programs(&["perl"]) {
        let fixture = fixture!();
        let ask = format!("perl -e 'print syscall({}, 0, 0, 1)'", libc::SYS_landlock_create_ruleset);
        let version: i64 = fixture.host(&ask).ok().stdout().parse().unwrap();
        let report = fixture.host(DOCTOR).ok().json();
        assert_eq!(report["landlock_abi"], version);
        let landlock = check(&report, "landlock", if version < 9 { "warning" } else { "ok" });
        assert!(text(&landlock, "found").starts_with(&format!("ABI {version}")));
        assert_eq!(text(&landlock, "found").contains("truncation"), version < 3);
    }
}

#[test]
fn a_missing_git_is_only_a_warning() {
    let fixture = fixture!();
    let script = format!("mkdir ~/bin; ln -s /bin/true ~/bin; PATH=~/bin {DOCTOR}");
    check(&fixture.host(&script).ok().json(), "git", "warning");
}

#[test]
fn a_state_folder_that_cannot_be_made_fails_and_the_rest_is_still_tried() {
    let fixture = fixture!().with_files(&[("../state", "a file")]);
    let report = fixture.host(DOCTOR).exits(1).json();
    assert!(text(&check(&report, "state_folder", "failed"), "fix").contains("SANDTREE_HOME"));
    check(&report, "proc", "ok");
    assert!(fixture.sandtree(&["doctor"]).exits(1).stdout().ends_with("Sandboxes cannot start here.\n"));
}

#[test]
fn a_policy_that_stops_every_start_is_named() {
    let fixture = fixture!().with_files(&[("../home/.config/sandtree/config.toml", "no such thing\n")]);
    assert!(text(&check(&fixture.host(DOCTOR).exits(1).json(), "start", "failed"), "found").contains("config.toml"));
}

/// The limits are those of the test's own user namespace.
#[test]
fn the_limit_that_forbids_a_namespace_is_named() {
    for (kind, name) in [("user", "user_namespace"), ("pid", "other_namespaces"), ("net", "other_namespaces")] {
        let fixture = fixture!();
        if can_mount(&fixture) {
            let script = format!("echo 0 >/proc/sys/user/max_{kind}_namespaces; {DOCTOR_THEN_START}");
            let fix = agreed_fix(as_mapped_root(&fixture, &script, ""), name);
            assert!(fix.contains(&format!("sysctl user.max_{kind}_namespaces=16384`")), "{fix}");
        }
    }
}

#[test]
fn limits_that_cannot_be_enforced_are_warnings_with_a_fix() {
    let fixture = fixture!();
    if can_mount(&fixture) {
        let report = with_mounts(&fixture, "mount -t tmpfs -o ro none /sys/fs/cgroup", DOCTOR).ok().json();
        for name in ["memory_limit", "cpus_limit", "pids_limit"] {
            let limit = check(&report, name, "warning");
            assert!(limit["code"] == "limit_unenforceable" && !text(&limit, "fix").is_empty(), "{limit}");
        }
    }
}

#[test]
fn a_masked_proc_is_named() {
    let fixture = fixture!();
    if can_mount(&fixture) {
        agreed_fix(with_mounts(&fixture, "mount --bind /dev/null /proc/uptime", DOCTOR_THEN_START), "proc");
    }
}

/// As under Ubuntu's AppArmor rule, the namespace is made and the first mount in it is denied.
#[test]
fn a_namespace_that_cannot_mount_does_not_pass() {
    if has_programs(&["python3"]) {
        agreed_fix(with_call_denied(&fixture!(), libc::SYS_mount, libc::EACCES), "user_namespace");
    }
}

#[test]
fn a_landlock_that_is_switched_off_is_named() {
    if has_programs(&["python3"]) {
        let outcome = with_call_denied(&fixture!(), libc::SYS_landlock_create_ruleset, libc::EOPNOTSUPP);
        let report = outcome.refuses("landlock_unavailable").json();
        assert!(text(&check(&report, "landlock", "failed"), "fix").contains("lsm="));
        assert_eq!(report["landlock_abi"], Value::Null);
    }
}

#[test]
fn a_state_folder_that_cannot_hold_an_overlay_is_a_warning_that_names_the_way_back_to_speed() {
    let fixture = fixture!();
    if can_mount(&fixture) {
        let report = with_mounts(&fixture, "mkdir ../state; mount -t ramfs none ../state", DOCTOR).ok().json();
        let state = check(&report, "state_overlay", "warning");
        assert!(text(&state, "found").contains("(ramfs)") && text(&state, "fix").contains("SANDTREE_HOME"));
        check(&report, "project_overlay", "ok");
    }
}

#[test]
fn a_project_on_too_many_overlays_is_a_warning() {
    let fixture = fixture!();
    if can_mount(&fixture) {
        let setup = "mkdir ../a ../b; mount -t overlay -o lowerdir=../project:../temp none ../a
            mount -t overlay -o lowerdir=../a:../temp none ../b; cd ../b";
        let report = with_mounts(&fixture, setup, DOCTOR).ok().json();
        assert!(text(&check(&report, "project_overlay", "warning"), "found").contains("will use a copy"));
    }
}

#[test]
fn inside_a_sandbox_the_fix_is_nested_and_it_works() {
    let fixture = fixture!();
    fixture.host("cp $SANDTREE sandtree").ok();
    let inside = |flags: &str, script: &str| {
        let script = format!("SANDTREE=$PWD/sandtree; mkdir /tmp/inner; cd /tmp/inner; {script}");
        with_mounts(&fixture, "", &format!("$SANDTREE run --rm {flags} -- sh -c '{script}'"))
    };
    if can_mount(&fixture) {
        assert!(agreed_fix(inside("", DOCTOR_THEN_START), "user_namespace").contains("--nested"));
        let report = inside("--nested", DOCTOR).ok().json();
        check(&report, "start", "ok");
        check(&report, "seccomp_listener", "warning");
    }
}
