//! Each archive in `released/` holds what one version has stored. Every later version must open it whole.
//!
//! An archive is never changed. With `SANDTREE_TEST_UPDATE` set, this version gets one if it has none. Paths are stored,
//! so both the filling and the check take place at `/mnt`, in a mount namespace.

use sandtree_testkit::{Fixture, Outcome, Run, eventually, fixture, has_programs, source};

use crate::pages::files_in;

const ENTER: &str = "mount --bind \"$0\" /mnt && exec setpriv --ambient-caps=-all --inh-caps=-all sh -ec \"$1\"";

fn at_mnt(fixture: &Fixture, script: &str) -> Outcome {
    let script = format!("sandtree() {{ /mnt/bin/sandtree \"$@\"; }}; cd /mnt/project; {script}");
    let mut command = fixture.command("unshare");
    command
        .args(["--map-user=1000", "--map-group=1000", "--keep-caps", "--mount", "sh", "-c", ENTER])
        .arg(&fixture.root)
        .arg(script);
    command.env("PATH", "/usr/local/bin:/usr/bin:/bin").env_remove("TMPDIR");
    command.env("HOME", "/mnt/home").env("SANDTREE_HOME", "/mnt/state").outcome()
}

fn scene() -> Fixture {
    let fixture = fixture!();
    fixture.host("mkdir ../bin; ln $SANDTREE ../bin/sandtree || cp $SANDTREE ../bin/sandtree").ok();
    fixture
}

fn fill(archive: &std::path::Path) {
    let fixture = scene();
    at_mnt(&fixture, include_str!("released/fill.sh")).ok();
    eventually("all is on the disk", || {
        fixture.host("find ../state -name 'unsynced.*' -o -name 'work.*'").stdout().is_empty()
    });
    let options =
        "--xattrs --xattrs-include='user.*' --format=posix --owner=0 --group=0 --numeric-owner --exclude='*.sample'";
    fixture.host(&format!("tar -czf {} {options} -C .. home project state", archive.display())).ok();
}

fn check(archive: &std::path::Path) {
    let fixture = scene();
    fixture
        .host(&format!("tar -xpzf {} --xattrs --xattrs-include='user.*' --no-same-owner -C ..", archive.display()))
        .ok();
    let gives = |script: &str, stdout: &str| drop(at_mnt(&fixture, script).ok().prints(stdout));
    gives("sandtree diff main --name-status", "D\tgone\nM\tlines\nA\tlink\nD\told/file\nA\told/new\n");
    gives("sandtree diff copy --name-status; sandtree diff task --name-status", "A\tcopied\nD\tgone\nA\ttask\n");
    gives("sandtree diff inside --name-status; sandtree batch attach task --name batch", "A\tnowhere\ntask\n");
    gives("sandtree log main --verify >&2; sandtree read main 3", "from the background\n");
    gives(
        "sandtree artifacts main --cat notes.md; sandtree policy show main --json | grep -c example.org",
        "# Notes\n1\n",
    );
    gives("sandtree ls --label team=a --json | grep -c child; sandtree token ls --json | grep -c app", "1\n1\n");
    gives(
        "sandtree image ls --json | grep -c /image; sandtree unwire claude >&2; cat ~/.claude/settings.json",
        "1\n{\"theme\": \"dark\"}\n",
    );
    let inside =
        "sandtree exec main -c 'echo $CARRIED; cat ~/note /shared/note; ls old; test ! -e .env; git log --format=%s'";
    gives(&format!("{inside}; sandtree stop main"), "yes\nhome\nshared\nnew\ninside\nfirst\n");
    gives(
        "sandtree undo --project; test ! -e landed; sandtree undo child; sandtree merge child --rm; sandtree merge main",
        "",
    );
    gives("cat lines old/new; git log --format=%s; test ! -e gone", "one\n2\n3\n4\nfive\nnew\ninside\nfirst\n");
    // The project's file grants a host, and is still trusted.
    gives("sandtree run --rm -- echo trusted", "trusted\n");
}

#[test]
fn what_each_release_has_stored_opens_whole() {
    if !has_programs(&["unshare", "setpriv", "mount", "tar"]) {
        return;
    }
    let folder = source().join("crates/cli/tests/manual/released");
    let own = folder.join(concat!(env!("CARGO_PKG_VERSION"), ".tgz"));
    if std::env::var_os("SANDTREE_TEST_UPDATE").is_some() && !own.exists() {
        fill(&own);
    }
    assert!(own.exists(), "this version has no archive");
    files_in(&folder, &["tgz"]).iter().for_each(|archive| check(archive));
}
