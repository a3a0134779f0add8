//! `--ttl`, `--idle`, `--owner` and labels. Each end stops the processes of a whole subtree, and keeps its work.

use sandtree_testkit::{Fixture, eventually, fixture};

use crate::Script;

fn live(fixture: &Fixture) -> usize {
    fixture
        .sandtree(&["ls", "--json"])
        .ok()
        .json()
        .as_array()
        .unwrap()
        .iter()
        .filter(|one| one["state"] == "live")
        .count()
}

#[test]
fn a_time_to_live_ends_the_calls_for_good_and_gc_drops_only_what_has_no_work() {
    let fixture = fixture!().committed();
    fixture.script("st create control; st exec control -- true; st create empty --ttl 1ms");
    // Long enough for the steps before the wait, on a slow machine.
    fixture.script("st create main --ttl 8s; st fork main child; st exec child -c 'touch new; git add new; git commit -qm work; sleep 600 &'");
    fixture.sandtree(&["exec", "main", "--", "sleep", "600"]).exits(143).says("[sandbox_expired]");
    eventually("only the control is live", || live(&fixture) == 1);
    for arguments in [&["exec", "child", "--", "echo", "ran"][..], &["fork", "main", "late"]] {
        fixture.sandtree(arguments).refuses("sandbox_expired").prints("");
    }
    assert_eq!(fixture.sandtree(&["gc", "--json"]).ok().json()["discarded"], serde_json::json!(["empty"]));
    fixture.script("st merge child; st merge main; st gc; git log -1 --format=%s; st ls | wc -l").prints("work\n2\n");
}

#[test]
fn an_idle_sandbox_is_stopped_but_never_during_a_call() {
    let fixture = fixture!();
    fixture.script("st create control; st exec control -- true; st create main --idle 100ms");
    fixture.exec("main", "sleep 0.5; echo done >file; sleep 600 &").ok();
    eventually("only the control is live", || live(&fixture) == 1);
    fixture.exec("main", "cat file; ! grep -qx sleep /proc/*/comm").ok().prints("done\n");
}

#[test]
fn the_end_of_its_owner_stops_a_subtree() {
    let fixture = fixture!();
    let mut owner = fixture.command("sleep").arg("600").spawn().unwrap();
    let pid = owner.id().to_string();
    let started = fixture.host(&format!(
        "$SANDTREE create main --owner {pid} && $SANDTREE fork main child &&
        for n in main child; do $SANDTREE exec $n -c 'touch new; sleep 600 &'; done"
    ));
    let before = live(&fixture);
    owner.kill().and_then(|()| owner.wait()).unwrap();
    assert_eq!((started.ok().code(), before), (0, 2));
    eventually("nothing is live", || live(&fixture) == 0);
    fixture.script("st diff child --name-status; st exec main -- ls").prints("new\n");
    fixture.sandtree(&["create", "other", "--owner", &pid]).refuses("owner_missing");
}

#[test]
fn labels_are_inherited_and_find_sandboxes() {
    let fixture = fixture!();
    fixture.script("st create one --label job=1 --label hot; st fork one child --label job=2; st create two");
    for (flags, names) in [("hot", "one child"), ("job=2", "child"), ("job --label hot=", "one child"), ("job=3", "")] {
        fixture
            .script(&format!("echo $(st ls --label {flags} | awk 'NR > 1 {{ print $1 }}')"))
            .prints(&format!("{names}\n"));
    }
}
