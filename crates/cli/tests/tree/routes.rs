//! The routes outside the layers: a tree's `/shared`, and `/skills`.

use std::os::unix::net::UnixListener;

use rustix::process::{Signal, kill_process};
use sandtree_testkit::{Fixture, eventually, fixture, has_programs};
use serde_json::{Value, json};

use crate::Script;

/// A repository, with a folder of skills beside it.
fn project() -> Fixture {
    fixture!().with_files(&[("a", "a\n"), ("../skills/pdf/SKILL.md", "pdf\n"), ("../other/x", "x\n")]).committed()
}

/// `main`, and its children `one` and `two`.
fn sharing() -> Fixture {
    let fixture = project();
    fixture.script("st create main --shared --skills ../skills; st fork main one two");
    fixture
}

fn writes(fixture: &Fixture, name: &str) -> Vec<Value> {
    fixture.events(name).into_iter().filter(|event| event["event"] == "shared").collect()
}

/// As in "created file a".
fn changes(event: &Value) -> Vec<String> {
    let line = |change: &Value| ["change", "kind", "path"].map(|key| change[key].as_str().unwrap()).join(" ");
    event["changes"].as_array().unwrap().iter().map(line).collect()
}

fn await_shared(fixture: &Fixture, file: &str) {
    eventually("the file is in /shared", || fixture.sandbox_folder("main").join("shared/files").join(file).exists());
}

#[test]
fn each_route_is_there_only_when_asked_for_in_every_profile_and_workspace() {
    let fixture = project();
    let probe = "-- sh -c 'echo s >/shared/s; cat /shared/s /skills/pdf/SKILL.md; touch /skills/new'";
    fixture.host(&format!("$SANDTREE run --rm {probe}")).fails().prints("");
    for flags in ["", "--profile exclusive", "--profile cooperative", "--frozen", "--copying always", "--in-place"] {
        let run = format!("$SANDTREE run --rm --shared --skills ../skills {flags} {probe}");
        fixture.host(&run).fails().prints("s\npdf\n").says("Read-only");
    }
}

#[test]
fn a_tree_has_one_shared_folder_that_no_diff_merge_or_undo_touches() {
    let fixture = sharing();
    fixture.script("st create apart --shared; st exec two -- true; st exec one -c 'echo 1 >/shared/note; echo b >b'");
    fixture.script("for name in two main; do st exec $name -- cat /shared/note; done").prints("1\n1\n");
    fixture.script("st exec apart -- ls /shared; st diff one --name-status").prints("A\tb\n");
    fixture.script("st undo one; st discard one; st exec main -c 'ls; cat /shared/note'").prints("a\n1\n");
    fixture.script("st discard --force main; st create main --shared; st exec main -- ls /shared").prints("");
}

#[test]
fn writes_are_in_the_log_of_the_call_that_made_them() {
    let fixture = sharing();
    fixture.script("st exec one -c 'cd /shared; mkdir d; echo 1 | tee d/f kept gone'");
    fixture.script("st exec two -c 'cat /shared/kept'; st exec two -c 'echo 2 >/shared/d/f; rm /shared/gone'");
    let (one, two) = (writes(&fixture, "one"), writes(&fixture, "two"));
    assert_eq!((one.len(), two.len(), writes(&fixture, "main").len()), (1, 1, 0));
    assert_eq!(changes(&one[0]), ["created folder d", "created file d/f", "created file gone", "created file kept"]);
    assert_eq!(changes(&two[0]), ["changed file d/f", "deleted file gone"]);
    assert_eq!([&two[0]["calls"], &two[0]["ambiguous"], &two[0]["others"]], [&json!([2]), &json!(false), &json!(0)]);
    assert_eq!(two[0]["seq"].as_u64().unwrap() + 1, crate::call(&fixture, "two", 2)["seq"]);
    let words = fixture.sandtree(&["log", "two"]).ok().stdout();
    assert!(words.contains("in /shared, by call 2:\n") && words.contains("  D /shared/gone\n"), "{words}");
}

#[test]
fn a_write_is_ambiguous_only_while_several_sandboxes_have_processes() {
    let fixture = sharing();
    fixture.script("st exec main --background -- sh -c 'touch /shared/early; sleep 60'");
    await_shared(&fixture, "early");
    fixture.script("st exec one -- touch /shared/both; st stop main; st exec one -- touch /shared/late");
    let (main, one) = (writes(&fixture, "main"), writes(&fixture, "one"));
    let told = |event: &Value| (changes(event).concat(), event["ambiguous"] == true);
    let both = ("created file both".to_owned(), true);
    assert_eq!(Vec::from_iter(main.iter().map(told)), [("created file early".into(), false), both.clone()]);
    assert_eq!(Vec::from_iter(one.iter().map(told)), [both, ("created file late".into(), false)]);
    assert_eq!(main[1]["descendants"], json!([{ "sandbox": "one", "calls": [1] }]));
    assert_eq!([&one[0]["descendants"], &one[0]["others"]], [&json!([]), &json!(1)]);
    assert!(fixture.script("st log main").stdout().contains("by call 1, or call 1 of \"one\":"));
}

#[test]
fn what_a_killed_sandbox_wrote_is_not_laid_to_the_next() {
    let fixture = sharing();
    fixture.script("st exec one --background -- sh -c 'touch /shared/lost; sleep 60'");
    await_shared(&fixture, "lost");
    fixture.keepers().into_iter().for_each(|keeper| _ = kill_process(keeper, Signal::KILL));
    eventually("the keepers have ended", || fixture.keepers().is_empty());
    fixture.script("st exec two -- true; st exec two -- touch /shared/own");
    for (name, change) in [("one", "created file lost"), ("two", "created file own")] {
        let all = writes(&fixture, name);
        assert!(all.len() == 1 && changes(&all[0]) == [change] && all[0]["ambiguous"] == false, "{all:?}");
    }
}

#[test]
fn hostile_contents_are_logged_within_bounds_and_dropped() {
    let fixture = sharing();
    let script = format!(
        "cd /shared; ln -s {} out; mkfifo fifo; mkdir shut; touch shut/f \"$(printf 'e\\033[2J\\nx')\"
        mkdir -p $(printf 'd/%.0s' $(seq 300)); chmod 0 shut /shared; cd /",
        fixture.root.join("other").display()
    );
    fixture.exec("one", &script).ok();
    let event = writes(&fixture, "one").remove(0);
    let logged = changes(&event);
    for change in ["created symlink out", "created special fifo", "created file shut/f"] {
        assert!(logged.contains(&change.into()), "{logged:?}");
    }
    assert!(logged.len() == 64 + 5 && event["unread"].as_str().unwrap().len() == 2 * 64 - 1, "{event}");
    assert!(fixture.script("st log one").stdout().contains("not looked at: some of what is in /shared/d/d"));
    fixture.script("st exec two -c 'stat -c %a /shared; chmod 700 /shared; rm /shared/e*'").prints("0\n");
    let words = fixture.script("st log two").stdout();
    assert!(words.contains("D /shared/") && !words.contains('\x1b') && !words.contains("\nx"), "{words}");
    let folder = fixture.sandbox_folder("main");
    fixture.script("st discard --force main");
    assert!(!folder.exists() && fixture.exists("../other/x"));
}

#[test]
fn a_check_has_an_empty_shared_folder_of_its_own() {
    let fixture = sharing();
    fixture.script("st exec one -c 'touch b /shared/real'");
    let check = "--check 'test ! -e /shared/real && touch /shared/check'";
    fixture
        .script(&format!("st merge one {check}; st merge main {check}; st exec main -- ls /shared"))
        .prints("real\n");
    assert!(fixture.exists("b"));
}

#[test]
fn shared_files_count_against_each_disk_limit() {
    let fixture = project();
    fixture.script("st create main --shared --disk 8M; st fork main child; st fork main apart --shared=false");
    fixture.script("st create free --shared; st fork free narrow --disk 8M");
    for name in ["child", "narrow"] {
        fixture.exec(name, "head -c 1M /dev/zero >/shared/small").ok();
        fixture.exec(name, "head -c 12M /dev/zero >/shared/large").exits(137).says("disk limit of 8M");
    }
    fixture.exec("apart", "true").ok().says("is still passed");
}

#[test]
fn run_keeps_a_sandbox_for_its_shared_files_and_says_so() {
    let fixture = project();
    fixture.script("st run --shared -- true; st ls --json").says("no changes").prints("[]\n");
    fixture.script("st run --rm --shared -- touch /shared/f").says("the files in /shared were dropped");
    fixture.script("st run --shared -- sh -c 'echo kept >/shared/f'").says("/shared holds files");
    let name = fixture.sandtree(&["ls", "--json"]).ok().json()[0]["name"].as_str().unwrap().to_owned();
    fixture.script(&format!("st cp {name}:/shared ../saved; cat ../saved/f")).prints("kept\n");
}

#[test]
fn a_child_can_give_a_route_up_and_cannot_gain_or_change_one() {
    let fixture = sharing();
    fixture.script("st fork main bare --shared=false --skills false; st fork main same --shared --skills ../skills");
    fixture.exec("same", "ls -d /shared /skills").ok();
    fixture.exec("bare", "ls -d /shared /skills").fails().prints("");
    for fork in ["bare x --shared", "bare x --skills ../skills", "main x --skills ../other"] {
        fixture.host(&format!("$SANDTREE fork {fork}")).refuses("policy_wider");
    }
    fixture
        .script("st fork main less --hide ../skills/pdf/SKILL.md; st exec less -- find /skills")
        .prints("/skills\n/skills/pdf\n");
}

#[test]
fn from_inside_a_route_can_only_be_given_up() {
    let fixture = project();
    fixture.script("st create main --delegate --shared --skills ../skills");
    fixture.exec("main", "sandtree fork main bare --shared=false --skills=false && sandtree fork main full").ok();
    fixture.exec("main", "sandtree exec full -- ls -d /shared /skills").ok();
    fixture.exec("main", "sandtree exec bare -- ls -d /shared /skills").fails().prints("");
    fixture.exec("main", "sandtree fork bare x --shared").refuses("policy_wider");
    fixture.exec("main", "sandtree fork main x --skills ../other").refuses("not_delegated");
}

#[test]
fn a_projects_file_needs_trust_for_a_route() {
    for rule in ["shared = true", "skills = '../skills'"] {
        let fixture = project().with_files(&[("sandtree.toml", rule)]);
        fixture.inside("true").refuses("policy_untrusted");
        assert!(fixture.script("st trust").stdout().contains(&rule[..9]));
        fixture.inside("test -d /shared || test -d /skills").ok();
    }
    project().with_files(&[("sandtree.toml", "shared = false\nskills = false")]).inside("true").ok();
}

#[test]
fn skills_expose_nothing_that_read_would_not() {
    let fixture = project().with_files(&[("../home/.cargo/credentials.toml", "token"), ("../home/.cargo/open", "")]);
    fixture.script("st run --rm -- true; ln -s ../other link; touch .env k.pem");
    for (folder, code) in [
        ("../state", "policy_exposes"),
        ("~", "policy_exposes"),
        ("/proc/sys", "policy_exposes"),
        ("link", "policy_exposes"),
        (".git/refs", "policy_exposes"),
        ("absent", "policy_path_missing"),
        ("a", "policy_invalid"),
    ] {
        fixture.host(&format!("$SANDTREE run --rm --skills {folder} -- true")).refuses(code);
    }
    let listed = |flags: &str| fixture.script(&format!("st run --rm --skills {flags} -- ls -A /skills"));
    listed(".").prints(".env\na\nk.pem\nlink\n");
    listed(". --profile exclusive --hide a --hide /skills/link").prints("");
    listed("~/.cargo").prints("open\n");
    fixture.host("$SANDTREE run --rm --shared --hide /shared/x -- true").refuses("policy_conflict");
}

#[test]
fn a_socket_among_the_skills_does_not_connect() {
    if !has_programs(&["perl"]) {
        return;
    }
    let fixture = project();
    let _listener = UnixListener::bind(fixture.root.join("skills/socket")).unwrap();
    let connect = "perl -MIO::Socket::UNIX -e '-S $ARGV[0] or exit 2; IO::Socket::UNIX->new(shift) or exit 1'";
    fixture.script(&format!("{connect} ../skills/socket"));
    fixture.host(&format!("$SANDTREE run --rm --skills ../skills -- {connect} /skills/socket")).exits(1);
}

#[test]
fn skills_follow_the_host_but_never_through_a_link() {
    let fixture = project().with_files(&[("own/skills/s", "1\n"), ("../other/skills/secret", "")]);
    fixture
        .script("st create main --skills own/skills; st exec main -c 'echo 2 >own/skills/s; cat /skills/s'")
        .prints("1\n");
    fixture.script("touch own/skills/t; st exec main -- ls /skills").prints("s\nt\n");
    let verified = fixture.script("st policy verify main --json").json();
    let layer = verified["layers"].as_array().unwrap().iter().find(|layer| layer["name"] == "read_only_skills");
    assert_eq!(layer.unwrap()["found"], "/skills is not writable");
    fixture.script("st stop main; rm -r own; ln -s ../other own");
    fixture.exec("main", "ls /skills").refuses("policy_exposes").prints("");
}
