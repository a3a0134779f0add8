//! A sandbox behaves like a normal machine, and its workspace like a normal disk.

use sandtree_testkit::{fixture, has_programs, is_root};

use crate::host::{can_mount, with_mounts};

#[test]
fn python_process_pools_work() {
    let program = "import multiprocessing
if __name__ == '__main__':
    for method in ['fork', 'forkserver', 'spawn']:
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(pool.map(abs, [-1, -2]))
";
    if has_programs(&["python3"]) {
        fixture!().with_files(&[("pool.py", program)]).inside("python3 pool.py").ok().prints(&"[1, 2]\n".repeat(3));
    }
}

#[test]
fn node_starts_children() {
    if has_programs(&["node"]) {
        let script = "node -p 'child_process.execFileSync(\"cat\", {input: \"child\"}).toString()'";
        fixture!().inside(script).ok().prints("child\n");
    }
}

#[test]
fn unix_sockets_ptys_and_local_names_work() {
    let program = "import os, pty, socket
for path in ['/tmp/socket', 'socket']:
    server = socket.socket(socket.AF_UNIX); server.bind(path); server.listen()
    socket.socket(socket.AF_UNIX).connect(path)
print(os.ttyname(pty.openpty()[1]), socket.gethostbyname('localhost'))
";
    if has_programs(&["python3"]) {
        fixture!().with_files(&[("use.py", program)]).inside("python3 use.py").ok().prints("/dev/pts/0 127.0.0.1\n");
    }
}

#[test]
fn whoami_works_also_for_an_account_that_is_not_in_the_password_file() {
    let fixture = fixture!();
    let on_host = fixture.host("whoami");
    if on_host.code() == 0 {
        fixture.inside("whoami").ok().prints(&on_host.stdout());
    }
    if can_mount(&fixture) {
        let script = "USER=remote unshare --map-user=54321 --map-group=54321 $SANDTREE run --rm -- whoami";
        with_mounts(&fixture, "", script).ok().prints("remote\n");
    }
}

#[test]
fn headless_chromium_renders_a_page() {
    if has_programs(&["chromium"]) {
        let fixture = fixture!().with_files(&[("page.html", "<script>document.write(6 * 7)</script>")]);
        let script = "chromium --headless --no-sandbox --disable-background-networking --disable-component-update \
            --no-first-run --host-resolver-rules='MAP * ~NOTFOUND' --dump-dom file://$PWD/page.html";
        let outcome = fixture.inside(script).ok();
        assert!(outcome.stdout().contains("<body>42"), "{outcome}");
    }
}

#[test]
fn git_has_the_users_identity_aliases_and_ignores_and_does_not_sign() {
    let fixture = fixture!().with_files(&[("../home/.config/git/ignore", "*.swp\n")]).committed();
    fixture
        .host("for s in 'alias.ci commit' 'commit.gpgsign true' 'gpg.program false'; do git config --global $s; done")
        .ok();
    let script = "touch a a.swp && git add -A && git ci -qm work && git show --format='%an <%ae>' --name-only";
    fixture.inside(script).ok().prints("Test User <test@example.com>\n\na\n");
}

#[test]
fn links_and_renames_between_folders_work() {
    if has_programs(&["perl"]) {
        let fixture = fixture!().with_files(&[("a/linked", "1"), ("a/moved", "2"), ("b/other", "")]);
        let script =
            "perl -e 'link(\"a/linked\", \"b/linked\") && rename(\"a/moved\", \"b/moved\") or die $!' && cat b/*";
        fixture.inside(script).ok().prints("12");
    }
}

#[test]
fn a_folder_that_predates_the_sandbox_is_renamed_as_on_the_host() {
    if !has_programs(&["perl"]) {
        return;
    }
    let fixture = fixture!();
    let make = "mkdir -p a/in/empty b/full c e; echo 1 >a/in/file; ln -s file a/in/link; chmod 750 a; chmod 555 a/in
        touch b/full/x; find . -exec touch -h -d 2001-01-01 {} +";
    fixture.host(make).ok();
    let script = "for pair in 'a b' 'a a/in/x' 'b b/full/x' 'a c' 'c/ b/c/' \"$PWD/b ./d\" 'e e' 'absent x'; do
            perl -e 'print rename($ARGV[0], $ARGV[1]) ? \"ok\\n\" : \"$!\\n\"' $pair; done
        find . -printf '%p %y %m\\n' | sort; find d/c/in -printf '%TY\\n'; cat d/c/in/link";
    let inside = fixture.run("a", script).ok().stdout();
    assert_eq!(inside, fixture.host(script).ok().stdout());
}

#[test]
fn a_rename_that_must_fail_leaves_the_folder_alone() {
    if !has_programs(&["perl"]) {
        return;
    }
    let fixture = fixture!().with_files(&[("a/in/file", ""), ("full/x", ""), ("file", "")]);
    let script = "mkdir locked; chmod 555 locked; top=$PWD; cd a
        for pair in 'a full' 'a file' 'a a/in/x' 'a locked/x' 'a/. x' 'a absent/x' 'a a'; do
            (cd $top; perl -e 'print rename($ARGV[0], $ARGV[1]) ? 1 : 0' $pair); test -e in/file || echo $pair
        done";
    fixture.inside(script).ok().prints("0000001");
}

#[test]
fn a_folder_that_cannot_be_rebuilt_leaves_no_change() {
    if !sandtree_testkit::follows_project() {
        return;
    }
    if !is_root() || !has_programs(&["perl"]) {
        return;
    }
    for foreign in ["a", "a/z"] {
        let fixture = fixture!().with_files(&[("a/file", "")]);
        fixture.host(&format!("mkdir a/z; chown 4242:4242 {foreign}; chmod 777 {foreign}")).ok();
        fixture.run("a", "perl -e 'rename(\"a\", \"b\") and die'; ls -A . a").ok().prints(".:\na\n\na:\nfile\nz\n");
        fixture.sandtree(&["diff", "--name-status"]).ok().prints("");
    }
}

#[test]
fn git_mv_moves_a_folder_and_the_merge_follows() {
    let fixture = fixture!().with_files(&[("old/in/file", "text\n")]).committed();
    fixture.run("a", "git mv old new && git status --short").ok().prints("R  old/in/file -> new/in/file\n");
    fixture.sandtree(&["merge"]).ok();
    assert!(!fixture.exists("old") && fixture.read("new/in/file") == "text\n");
}
