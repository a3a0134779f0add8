//! Which of the host's files a sandbox sees, and which it can change.

use std::path::Path;

use sandtree_testkit::{Fixture, Run, fixture, has_programs, snapshot};

use crate::host::{can_mount, with_mounts};

#[track_caller]
fn assert_invisible(fixture: &Fixture, path: &Path) {
    fixture.write(path, "canary");
    let read = format!("cat '{}'", path.display());
    fixture.host(&read).ok().prints("canary");
    fixture.inside(&read).fails().says("No such file").prints("");
}

#[test]
fn the_workspace_shows_dirty_untracked_and_ignored_files_at_the_projects_path() {
    let fixture = fixture!().with_files(&[("tracked", "old "), (".gitignore", "ignored\n")]).committed();
    let fixture = fixture.with_files(&[("tracked", "1 "), ("untracked", "2 "), ("ignored", "3 ")]);
    fixture.inside("cat tracked untracked ignored; pwd").ok().prints(&format!("1 2 3 {}\n", fixture.project.display()));
}

#[test]
fn writes_stay_off_the_host() {
    let fixture = fixture!().with_files(&[("edited", "old\n"), ("removed", "old\n")]).committed();
    let host = || snapshot(&fixture.root, &["state"]);
    let before = host();
    let script = "echo new | tee edited added ~/.gitconfig ~/note ../beside /var/tmp/note >/dev/null && rm removed";
    fixture.run("a", script).ok();
    fixture.run("a", "cat edited ~/note ../beside /var/tmp/note; test ! -e removed").ok().prints(&"new\n".repeat(4));
    assert_eq!(host(), before);
}

#[test]
fn the_rest_of_home_is_invisible() {
    let fixture = fixture!();
    for file in [".ssh/id_ed25519", ".aws/credentials", ".npmrc", ".config/gh/hosts.yml", ".local/share/keyrings/x"] {
        assert_invisible(&fixture, &fixture.home.join(file));
    }
}

#[test]
fn the_hosts_temporary_folder_and_the_projects_siblings_are_invisible() {
    let fixture = fixture!();
    assert_invisible(&fixture, &fixture.temp.join("note"));
    assert_invisible(&fixture, &fixture.root.join("sibling/note"));
}

#[test]
fn a_link_in_the_project_does_not_lead_to_what_is_invisible() {
    let fixture = fixture!().with_files(&[("../home/secret", "canary"), ("plain", "plain")]);
    fixture.host("ln -s ~/secret out && ln -s plain in && cat out").ok().prints("canary");
    fixture.inside("cat in out /proc/1/root$HOME/secret").fails().prints("plain");
}

#[test]
fn a_home_outside_the_temporary_folders_is_private_too() {
    let fixture = fixture!();
    if can_mount(&fixture) {
        let setup = "echo canary >~/secret; mkdir ~/.cargo ~/work; echo tool >~/.cargo/tool; mount --bind ~ /mnt";
        let script = "export HOME=/mnt; cd ~/work
            $SANDTREE run --rm -- sh -ec 'test ! -e ~/secret; cat ~/.cargo/tool; echo own >~/secret; cat ~/secret'
            cat ~/secret";
        with_mounts(&fixture, setup, script).ok().prints("tool\nown\ncanary\n");
    }
}

#[test]
fn the_state_folder_is_invisible_wherever_it_is() {
    let fixture = fixture!().with_files(&[("../home/.cargo/tool", "tool"), ("../tools/bin/tool", "tool")]);
    let places = ["state", "home/.local/state/sandtree", "home/.cargo/state", "home/.cargo/a/b", "tools/bin/state"];
    for place in places {
        let state = fixture.root.join(place);
        let chosen = if place.ends_with("sandtree") { Path::new("") } else { &state };
        let script = format!(
            "PATH=$PATH:$1/tools/bin; $SANDTREE run --name a -- sh -c 'cat ~/.cargo/tool ../tools/bin/tool; ls {0}/projects'
            test -d {0}/projects",
            state.display()
        );
        let mut command = fixture.command("sh");
        command.args(["-c", &script, "sh"]).arg(&fixture.root).env("SANDTREE", &fixture.binary);
        command.env("SANDTREE_HOME", chosen).outcome().ok().prints("tooltool");
    }
}

#[test]
fn sandboxes_do_not_see_each_others_files() {
    let fixture = fixture!();
    let count = "ls note ~/note /tmp/note /var/tmp/note 2>/dev/null | wc -l";
    fixture.run("a", "touch note ~/note /tmp/note /var/tmp/note").ok();
    fixture.run("a", count).prints("4\n");
    fixture.run("b", count).prints("0\n");
}

#[test]
fn only_the_workspace_and_private_folders_are_mounted_writable() {
    let fixture = fixture!().committed();
    let table = fixture.inside("cat /proc/self/mountinfo").ok().stdout();
    let fields = table.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let (writable, read_only): (Vec<_>, Vec<_>) = fields.partition(|fields| fields[5].starts_with("rw"));
    for folder in ["/", "/usr", "/etc"] {
        assert!(read_only.iter().any(|fields| fields[4] == folder), "{folder} in {table}");
    }
    let own = [
        "/tmp",
        "/var/tmp",
        "/dev/shm",
        "/dev/pts",
        "/proc",
        "/run/sandtree/artifacts",
        fixture.project.to_str().unwrap(),
    ];
    assert!(writable.iter().all(|fields| own.contains(&fields[4]) && fields[5].contains("nosuid")), "{table}");
    fixture.inside("for d in . /tmp / /usr /etc /dev; do test -w $d && echo $d; done").prints(".\n/tmp\n");
}

#[test]
fn a_system_folder_is_read_only_even_for_its_owner() {
    let fixture = fixture!().with_files(&[("../system/file", "old\n")]);
    if can_mount(&fixture) {
        let script =
            "$SANDTREE run --rm -- sh -c 'cat /usr/local/file; echo new >/usr/local/file' || cat ../system/file
            echo host >/usr/local/file; cat ../system/file";
        let outcome = with_mounts(&fixture, "mount --bind ../system /usr/local", script);
        outcome.ok().prints("old\nold\nhost\n").says("Read-only file system");
    }
}

/// Landlock is asked first and gives EACCES. Without it, the lack of a capability would give EPERM.
#[test]
fn landlock_is_enforced() {
    let fixture = fixture!();
    if has_programs(&["mknod"]) {
        fixture.inside("mknod /dev/shm/pipe p").ok();
        fixture.inside("mknod /dev/shm/node c 1 3").fails().says("Permission denied");
        if can_mount(&fixture) {
            with_mounts(&fixture, "", "mknod node c 1 3").fails().says("Operation not permitted");
        }
    }
}

#[test]
fn only_harmless_devices_exist() {
    let all = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero\n";
    fixture!().inside("echo $(ls /dev); head -c 9 /dev/urandom >/dev/null").ok().prints(all);
}

#[test]
fn credentials_in_the_repositorys_config_are_removed() {
    let fixture = fixture!().committed();
    let script = "git remote add origin https://user:CANARY@example.invalid/a.git
        git config http.extraheader 'Authorization: CANARY'; git config credential.helper '!echo CANARY'
        git config url.https://CANARY@example.invalid/.insteadOf x:; git config github.token CANARY
        git config --global credential.helper '!echo CANARY'; git config --global github.token CANARY
        git config diff.algorithm patience; git config --list | grep -c CANARY";
    fixture.host(script).ok().prints("7\n");
    fixture.inside("git config --list | grep CANARY; grep -r CANARY .git ~").exits(1).prints("");
    let kept = "git config remote.origin.url; git config diff.algorithm";
    fixture.inside(kept).ok().prints("https://example.invalid/a.git\npatience\n");
}

#[test]
fn writing_through_gits_pinned_files_leaves_the_hosts_alone() {
    let fixture = fixture!().with_files(&[("file", "text\n")]).committed();
    fixture.host("git tag packed && git pack-refs && git branch loose").ok();
    let before = snapshot(&fixture.project, &[]);
    let script = "set -e; cd .git; for f in index HEAD config packed-refs refs/heads/*; do
        echo junk >>$f; chmod 777 $f; tail -c 5 $f | grep -q junk; done";
    fixture.run("a", script).ok();
    fixture
        .inside("find /run/sandtree -writable; find /run/sandtree -type f | grep -q .")
        .ok()
        .prints("/run/sandtree/artifacts\n");
    assert_eq!(snapshot(&fixture.project, &[]), before);
}
