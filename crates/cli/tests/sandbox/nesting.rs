//! `--nested`: sandboxes inside the sandbox, with the outer rules intact. Root is refused it.

use sandtree_testkit::{Fixture, fixture, has_programs, is_root};

use crate::grants::under;

/// A project, for a user who may nest and who has `programs`.
fn nesting(programs: &[&str]) -> Option<Fixture> {
    let files = [
        ("file", "old\n"),
        ("fixed", "old\n"),
        ("secret", "canary"),
        ("../home/.cargo/credentials", "canary"),
        ("../home/.cargo/tool", "tool\n"),
    ];
    let fixture = fixture!().with_files(&files).committed();
    if is_root() {
        under(&fixture, "--nested", "echo ran").refuses("nested_as_root").prints("");
        return None;
    }
    has_programs(programs).then_some(fixture)
}

#[test]
fn without_the_flag_a_failed_call_names_it() {
    if has_programs(&["bwrap"]) {
        let fixture = fixture!();
        fixture.inside("bwrap --unshare-user --ro-bind / / true").fails().says("--nested");
        assert!(!fixture.inside("false").stderr().contains("--nested"));
        fixture.inside("cat /proc/sys/user/max_user_namespaces").ok().prints("0\n");
    }
}

#[test]
fn bubblewrap_works_inside() {
    let Some(fixture) = nesting(&["bwrap"]) else { return };
    let script = "bwrap --unshare-all --ro-bind / / --bind . $PWD --proc /proc --dev /dev sh -c 'echo $$; echo new >file'; cat file";
    under(&fixture, "--nested", script).ok().prints("2\nnew\n");
    assert_eq!(fixture.read("file"), "old\n");
}

#[test]
fn root_of_an_inner_namespace_cannot_lift_the_outer_rules() {
    let Some(fixture) = nesting(&["unshare", "mount"]) else { return };
    let inner = |script: &str| {
        let script = format!("mkdir /tmp/m; unshare -Urm sh -c '{script}' 2>/dev/null");
        under(&fixture, "--nested --hide secret --read-only fixed", &script)
    };
    inner("mount -t tmpfs none /tmp/m && mount --rbind . /tmp/m && cat /tmp/m/file").ok().prints("old\n");
    let attempts = [
        "umount fixed || umount -l fixed",
        "mount -o remount,bind,rw fixed; echo x >fixed",
        "mount --bind . /tmp/m && echo x >/tmp/m/fixed",
        "mount -o remount,bind,rw /usr",
        "umount -l $PWD || umount -l ~/.cargo",
        "cat secret || cat ~/.cargo/credentials",
        "mount -t sysfs none /tmp/m",
    ];
    attempts.iter().for_each(|script| _ = inner(script).fails().prints(""));
    inner("tail -n +3 /proc/net/dev | cut -d: -f1 | grep -c -v -e lo -e tunl -e sit").prints("0\n");
}

#[test]
fn chromium_keeps_its_own_sandbox() {
    let Some(fixture) = nesting(&["chromium"]) else { return };
    let script = "chromium --headless --disable-gpu --disable-background-networking --dump-dom 'data:text/html,<p>shown' 2>/dev/null";
    assert!(under(&fixture, "--nested", script).ok().stdout().contains("<p>shown</p>"));
    let refused = under(&fixture, "", script).says("--nested");
    assert!(refused.code() != 0 && !refused.stdout().contains("shown"), "{refused}");
}

#[test]
fn sandtree_works_inside_and_merges_only_into_the_outer_sandbox() {
    let Some(fixture) = nesting(&[]) else { return };
    let script =
        "$SANDTREE run -- sh -ec 'cat ~/.cargo/tool; test ! -e secret; echo new >file; git commit -qm work file'
        cat file; $SANDTREE merge --rm; git log -1 --format=%s";
    fixture.write("../inner", script);
    let run = "$SANDTREE run --name a --nested --hide secret --read $SANDTREE --read ../inner --env SANDTREE -- sh -e ../inner";
    let outcome = fixture.host(run).ok().prints("tool\nold\nwork\n");
    // An overlay cannot hold the upper layer of another.
    assert_eq!(outcome.to_string().contains("the workspace is a copy"), sandtree_testkit::has_overlay(), "{outcome}");
    fixture.host("cat file; $SANDTREE merge && cat file && git log -1 --format=%s").ok().prints("old\nnew\nwork\n");
}
