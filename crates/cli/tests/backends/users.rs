//! `--user`: real separate users, on subordinate ids.

use sandtree_testkit::images::Entry;
use sandtree_testkit::{Fixture, Outcome};

use crate::podman::engines;
use crate::roots::{archive, small};
use crate::scene::project;

fn image(fixture: &Fixture) -> Option<String> {
    let owned = [
        Entry::folder("var/db").mode(0o700).owner(70, 70),
        Entry::file("var/db/data", "rows\n").mode(0o600).owner(70, 70),
        Entry::folder("home/app").owner(1000, 1000),
    ];
    Some(archive(fixture, "image.tar", &small(&owned)?))
}

fn exec_as(fixture: &Fixture, name: &str, user: &str, script: &str) -> Outcome {
    fixture.sandtree(&["exec", name, "--user", user, "-c", script])
}

#[test]
fn users_are_kept_apart_also_in_forks_and_their_files_merge_and_go() {
    let fixture = project();
    let Some(image) = engines().and_then(|_| image(&fixture)) else { return };
    fixture.sandtree(&["create", "main", "--image", &image, "--user", "app"]).ok();
    fixture
        .exec("main", "id -un; stat -c %U / /bin/busybox /var/db ~ kept")
        .ok()
        .prints("app\nroot\nroot\ndb\napp\napp\n");
    fixture.exec("main", "cat /var/db/data || touch /etc/new || su db -c true").fails();
    exec_as(&fixture, "main", "db", "umask 077; cat ~/data; echo more >~/new; sleep 1000 >/dev/null 2>&1 &")
        .ok()
        .prints("rows\n");
    fixture.exec("main", "killall sleep").fails();
    exec_as(&fixture, "main", "root", "umask 077; mkdir closed; echo root >closed/file").ok();
    fixture.exec("main", "echo app >>closed/file").ok();
    fixture.sandtree(&["fork", "main", "busy"]).ok();
    fixture.sandtree(&["stop", "main"]).ok();
    fixture.sandtree(&["fork", "main", "idle"]).ok();
    for child in ["busy", "idle"] {
        exec_as(&fixture, child, "db", "stat -c %U ~/new; cat ~/new").ok().prints("db\nmore\n");
        fixture.exec(child, "cat /var/db/new").fails();
    }
    fixture.sandtree(&["fork", "main", "other", "--user", "db"]).refuses("policy_fixed");
    exec_as(&fixture, "main", "nobody", "true").refuses("user_unknown");
    fixture.sandtree(&["merge", "main"]).ok();
    assert_eq!(fixture.read("closed/file"), "root\napp\n");
    fixture.sandtree(&["discard", "--force", "main"]).ok();
    fixture.sandtree(&["image", "rm", &image]).ok();
    fixture.host("find $SANDTREE_HOME ! -uid $(id -u)").ok().prints("");
}

#[test]
fn without_separate_users_there_is_only_one() {
    let fixture = project();
    let Some(image) = image(&fixture) else { return };
    fixture.sandtree(&["create", "main", "--image", &image]).ok();
    exec_as(&fixture, "main", "root", "cat /var/db/data").ok().prints("rows\n");
    exec_as(&fixture, "main", "db", "true").refuses("user_unavailable");
    fixture.sandtree(&["create", "other", "--user", "db"]).refuses("policy_conflict");
}
