//! Toolchains and caches are there, copy-on-write, and without the logins that are kept beside them.

use sandtree_policy::folders::TOOLCHAINS;
use sandtree_testkit::{Fixture, fixture, snapshot};

use crate::host::{can_mount, listed, with_mounts, with_sandbox};

fn with_home(files: &[(&str, &str)]) -> Fixture {
    let fixture = fixture!();
    files.iter().for_each(|(path, contents)| fixture.write(fixture.home.join(path), contents));
    fixture
}

#[test]
fn toolchains_are_copy_on_write() {
    if !sandtree_testkit::has_overlay() {
        return;
    }
    let fixture = with_home(&[(".cargo/registry/crate", "old\n"), (".cache/pip/wheel", "old\n")]);
    let before = snapshot(&fixture.home, &[]);
    fixture.run("a", "cd && echo new >>.cargo/registry/crate && mv .cache/pip/wheel .cache/pip/moved").ok();
    fixture.run("a", "cd && cat .cargo/registry/crate && ls .cache/pip").ok().prints("old\nnew\nmoved\n");
    assert_eq!(snapshot(&fixture.home, &[]), before);
    fixture.sandtree(&["diff", "a"]).ok().prints("");
}

#[test]
fn every_toolchain_is_there_without_its_credential_files() {
    let fixture = fixture!();
    let usual: Vec<_> = TOOLCHAINS.iter().filter(|toolchain| !toolchain.folder.is_empty()).collect();
    for toolchain in &usual {
        let folder = fixture.home.join(toolchain.folder);
        fixture.write(folder.join("tool"), "CONTROL\n");
        toolchain.credentials.iter().for_each(|file| fixture.write(folder.join(file), "CANARY\n"));
    }
    fixture.inside("grep -rhE 'CONTROL|CANARY' ~").ok().prints(&"CONTROL\n".repeat(usual.len()));
}

#[test]
fn a_credential_file_that_the_host_makes_or_replaces_later_stays_absent() {
    let fixture = with_sandbox(with_home(&[(".cargo/credentials", "CANARY\n")]));
    fixture.exec("a", "true").ok();
    let script =
        "cd ~/.cargo; echo CANARY | tee new credentials.toml config.toml; mv new credentials; echo later >tool";
    fixture.host(script).ok();
    fixture.exec("a", "cd ~/.cargo; cat tool credentials credentials.toml config.toml").fails().prints("later\n");
}

#[test]
fn tokens_leave_cargos_config_and_the_rest_stays() {
    let config = "[build]\njobs = 3\n[registries]\nown = { index = \"kept\", token = \"CANARY\" }\n";
    let fixture = with_home(&[(".cargo/config.toml", config)]);
    let inside = fixture.inside("cat ~/.cargo/config.toml").ok().stdout();
    assert!(inside.contains("jobs = 3") && inside.contains("kept") && !inside.contains("CANARY"), "{inside}");
}

#[test]
fn a_toolchain_that_a_variable_or_a_link_has_moved_is_treated_alike() {
    let fixture = fixture!().with_files(&[("../moved/tool", "tool\n"), ("../moved/credentials.toml", "CANARY\n")]);
    let run = "$SANDTREE run --rm -- sh -c 'cd ${CARGO_HOME:-~/.cargo} && cat * && echo new >tool'";
    fixture.host(&format!("CARGO_HOME=$(realpath ../moved) {run}")).ok().prints("tool\n");
    fixture.host(&format!("ln -s ../moved ~/.cargo; {run}")).ok().prints("tool\n");
    assert_eq!(fixture.read("../moved/tool"), "tool\n");
}

#[test]
fn a_toolchain_in_a_home_with_mounts_is_treated_alike() {
    let files = [(".cargo/tool", "tool\n"), (".cargo/credentials.toml", "CANARY\n"), (".cargo/config.toml", "#kept\n")];
    let fixture = with_home(&files);
    if can_mount(&fixture) {
        let setup = "cd ~/.cargo; mkdir git; mount -t tmpfs none git; echo mounted >git/db; cd $ROOT/project";
        let script = "$SANDTREE run --rm -- sh -c 'cd ~/.cargo; cat c* tool git/db && echo new | tee tool >git/db'
            cat ~/.cargo/tool ~/.cargo/git/db";
        with_mounts(&fixture, setup, script).ok().prints("#kept\ntool\nmounted\ntool\nmounted\n");
    }
}

#[test]
fn a_folder_on_path_brings_its_libraries_and_no_other_neighbour() {
    let program = "#!/bin/sh\ncat ~/.tool/lib/data\n";
    let fixture = with_home(&[(".tool/bin/tool", program), (".tool/lib/data", "data\n"), (".tool/login", "CANARY\n")]);
    let script = "chmod +x ~/.tool/bin/tool; ln -s .. ~/.tool/share; PATH=~/.tool/bin:$PATH
        $SANDTREE run --rm -- sh -c 'tool; ls ~/.tool; test ! -w ~/.tool/bin/tool'";
    fixture.host(script).ok().prints("data\nbin\nlib\n");
}

#[test]
fn home_is_not_exposed_by_being_on_path_or_named_as_a_toolchain() {
    let files = ["secret", ".config/secret", ".local/share/secret", "share/secret", "../secret"];
    let fixture = with_home(&files.map(|file| (file, "CANARY\n")));
    fixture.write(fixture.home.join("bin/tool"), "CONTROL\n");
    let script = "PATH=~:~/..:~/.config:~/.local:~/.local/share:~/bin:.::$PATH CARGO_HOME=~ GOROOT=~/.. \
        $SANDTREE run --rm -- grep -rhE 'CANARY|CONTROL' ~/..";
    fixture.host(script).ok().prints("CONTROL\n");
}

#[test]
fn a_run_that_wrote_only_to_caches_is_not_kept() {
    let fixture = with_home(&[(".cargo/tool", "")]);
    let script = "mkdir -p ~/.cache/x && touch ~/.cache/x/y ~/.cargo/new /tmp/x /var/tmp/x";
    fixture.sandtree(&["run", "--", "sh", "-c", script]).ok().says("no changes");
    assert_eq!(listed(&fixture), [""; 0]);
}

/// Such a link may have come with a clone or a merge.
#[test]
fn a_link_in_the_project_does_not_choose_what_is_exposed() {
    let fixture = with_home(&[("private/key", "CANARY\n")]);
    let run = "$SANDTREE run --rm -- cat ~/private/key";
    fixture.host(&format!("ln -s ~/private link; CARGO_HOME=~/private {run}")).ok();
    fixture.host(&format!("CARGO_HOME=$PWD/link PATH=$PWD/link:$PATH {run}")).fails().prints("");
}

#[test]
fn a_file_that_is_named_on_path_is_not_exposed() {
    let fixture = with_home(&[("file", "CANARY\n"), ("folder/file", "CONTROL\n")]);
    let script = "PATH=~/file:~/folder:$PATH $SANDTREE run --rm -- cat ~/file ~/folder/file";
    fixture.host(script).fails().prints("CONTROL\n");
}
