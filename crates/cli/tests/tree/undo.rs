//! `undo NAME` and `fork --at`.

use sandtree_testkit::{eventually, fixture, is_root};

use crate::{Script, with_main};

/// Prints all that an undo is to bring back.
const LOOK: &str = "find . -name .git -prune -o -printf '%p %y %m %l\\n' | sort; grep -r --exclude-dir=.git . . | sort
    git status --short; git log --all --format=%s; git stash list; git fsck --no-dangling";

const CALLS: [&str; 7] = [
    "echo new >untracked; echo x >>a; chmod +x d/b; mkdir empty",
    "git add a",
    "git commit -qm second; git checkout -qb side",
    "rm -r d a; ln -s untracked d; mkdir a; echo in >a/in",
    "git stash -qu; git gc -q",
    "git init -q inner; echo i >inner/i",
    "rm -rf .git inner ./*",
];

#[test]
fn each_call_is_taken_back_in_turn_and_each_can_be_forked_from() {
    let fixture = with_main();
    let look = |name| fixture.exec(name, &format!("({LOOK}) 2>&1; true")).stdout();
    let mut states = vec![look("main")];
    for script in CALLS {
        fixture.exec("main", &format!("git config --global maintenance.auto false; {script}")).ok();
        states.push(look("main"));
    }
    for (number, state) in states.iter().enumerate() {
        fixture.script(&format!("st fork main earlier --at {}", 2 * number));
        assert_eq!(look("earlier"), *state, "at call {}", 2 * number);
        fixture.sandtree(&["discard", "earlier"]).ok();
    }
    for (script, before) in CALLS.iter().zip(&states).rev() {
        fixture.sandtree(&["undo", "main"]).ok();
        assert_eq!(look("main"), *before, "{script}");
    }
    fixture.sandtree(&["undo", "main"]).refuses("nothing_to_undo");
    fixture.script("st diff main; st discard main").prints("");
}

#[test]
fn a_child_from_an_earlier_call_merges_only_its_own_work() {
    let fixture = with_main();
    fixture.script("st exec main -c 'echo 1 >one'; st exec main -c 'echo 2 >two; sleep 600 &'; st fork main child --at 1
        st exec child -c 'ls; echo 3 >three'; st diff child --name-status; st merge child --rm; st exec main -- cat one two three")
        .prints("a\nd\none\nA\tthree\n1\n2\n3\n");
    fixture.sandtree(&["fork", "main", "child", "--at", "9"]).refuses("call_not_found");
    fixture
        .host("$SANDTREE fork main child --at $($SANDTREE exec main --background -- sleep 600)")
        .refuses("call_running");
}

#[test]
fn a_merge_is_taken_back_with_its_commits_and_can_be_made_again() {
    let fixture = with_main();
    let look = "cat a; git log --format=%s; git status --short";
    fixture
        .script("st fork main child; st exec child -c 'echo c >a; git commit -qam child; echo u >u'; st merge child");
    fixture.exec("main", look).prints("c\nchild\nfirst\n?? u\n");
    assert_eq!(fixture.sandtree(&["undo", "main", "--json"]).ok().json()["child"], "child");
    fixture.exec("main", look).prints("1\n2\n3\n4\n5\nfirst\n");
    fixture.sandtree(&["discard", "child"]).refuses("unmerged_work");
    fixture.sandtree(&["merge", "child", "--rm"]).ok();
    fixture.exec("main", look).prints("c\nchild\nfirst\n?? u\n");
}

#[test]
fn what_a_running_call_has_edited_since_is_kept_or_is_a_conflict() {
    let fixture = with_main();
    fixture.script(
        "st exec main -- sed -i s/1/first/ d/b; st exec main -- sed -i s/1/second/ a
        st exec main --background -c 'sed -i s/5/later/ a; sed -i s/first/later/ d/b; echo done; sleep 600'",
    );
    eventually("it has written", || fixture.script("st read main 3").stdout() == "done\n");
    fixture.sandtree(&["undo", "main"]).ok().says("undid call 2");
    fixture.sandtree(&["undo", "main"]).exits(1).says("d/b: it has been changed since");
    fixture.exec("main", "cat a; head -1 d/b").prints("1\n2\n3\n4\nlater\nlater\n");
    fixture.script("st undo main --theirs; st exec main -- head -1 d/b").prints("1\n");
}

#[test]
fn what_was_not_kept_is_named_and_needs_partial() {
    let fixture = fixture!().with_files(&[(".gitignore", "out\n")]).committed();
    fixture.script(
        "st create main; st exec main -c 'echo 1 >out; echo 1 >small; yes | head -c 17M >big'
        st exec main -c 'echo 2 | tee out small >big'",
    );
    for command in [&["undo", "main"][..], &["fork", "main", "child", "--at", "1"]] {
        fixture.sandtree(command).refuses("not_restorable").says("  big: it was over 16 MiB\n  out: it is ignored\n");
    }
    fixture.script("st ls | wc -l; st exec main -- cat big out small").prints("2\n2\n2\n2\n");
    fixture.script("st fork main child --at 1 --partial; st exec child -- cat big out small").prints("2\n2\n1\n");
    fixture
        .script("st undo main --partial; st exec main -- cat big out small")
        .says("not restored")
        .prints("2\n2\n1\n");
    fixture.script("st undo main; st exec main -- ls").prints("");
}

#[test]
fn what_was_not_kept_comes_back_where_it_still_is() {
    let fixture = fixture!().with_files(&[(".gitignore", ".env\n"), (".env", "mine\n")]).committed();
    fixture
        .script(
            "st create main; st exec main -c 'yes | head -c 17M >big'; st exec main -c 'mv big moved; rm .env'
        st undo main; st exec main -c 'cat .env; ls; wc -c <big'",
        )
        .prints("mine\nbig\n17825792\n");
}

#[test]
fn an_ignored_file_that_was_renamed_comes_back_or_stays_under_its_new_name() {
    let fixture = fixture!().with_files(&[(".gitignore", "*.o\n")]).committed();
    fixture.script("st create main; st exec main -c 'echo precious >w.o'; st exec main -- mv w.o x.o; st exec main -- mv x.o y.o
        st undo main; st exec main -c 'grep . *'").prints("precious\n");
    // It is another file now, so the log does not know it for w.o.
    fixture.sandtree(&["undo", "main"]).refuses("not_restorable").says("x.o: it may be w.o, renamed");
    fixture.script("st undo main --partial; st exec main -- cat x.o").prints("precious\n");
}

#[test]
fn gits_files_get_no_markers_and_wait_for_its_locks() {
    let fixture = with_main();
    fixture.script(
        "st exec main -c 'git config --global maintenance.auto false; echo one >a; git commit -qam one'
        st exec main --background -c 'echo two >d/b; git commit -qam two; touch .git/index.lock; echo done; sleep 600'",
    );
    eventually("it has committed", || fixture.script("st read main 2").stdout() == "done\n");
    fixture.sandtree(&["undo", "main"]).refuses("git_busy");
    fixture.script("st exec main -- rm .git/index.lock");
    fixture.sandtree(&["undo", "main"]).exits(1).says(".git/refs/heads/");
    fixture.sandtree(&["undo", "main", "--markers"]).ok().says("stay as they are");
    fixture.exec("main", "git log --format=%s; git status --short").ok().prints("two\none\nfirst\n M a\n");
}

#[test]
fn what_a_live_call_may_be_using_is_not_removed_for_good() {
    let fixture = fixture!().with_files(&[(".gitignore", "db\n")]).committed();
    fixture.script(
        "st create main; st exec main -- mkfifo /tmp/go /tmp/done
        st exec main --background -c 'read x </tmp/go; echo rows >db; echo >/tmp/done; sleep 600'
        st exec main -c 'touch own; echo >/tmp/go; read x </tmp/done'",
    );
    fixture.sandtree(&["undo", "main"]).refuses("not_restorable").says("db: call 2 may be using it");
    fixture.script("st undo main --partial; st exec main -- ls").prints("db\n");
}

#[test]
fn a_calls_changes_are_its_own_though_they_were_found_while_a_newer_call_ran() {
    let fixture = with_main();
    fixture.script(
        "st exec main -c 'touch first; mkfifo /tmp/go /tmp/done'
        st exec main --background -c 'read x </tmp/go; touch second; echo >/tmp/done; read x </tmp/go'
        st exec main --background -c 'echo >/tmp/go; read x </tmp/done; echo done; sleep 600'",
    );
    eventually("it has written", || fixture.script("st read main 3").stdout() == "done\n");
    fixture
        .script("st exec main -c 'echo >/tmp/go'; st wait main 2; st undo main; st exec main -- ls")
        .prints("a\nd\nfirst\n");
}

#[test]
fn a_child_has_its_work_again_however_old_the_merge_and_a_dropped_one_leaves_a_copy() {
    let fixture = with_main();
    fixture.script("st fork main child; for n in $(seq 12); do st exec child -c \"echo $n >f$n\"; st merge child; done
        for n in $(seq 12); do st undo main; done; st exec main -- ls; st merge child --rm; st exec main -c 'ls f* | wc -l'").prints("a\nd\n12\n");
    let said = fixture.sandtree(&["undo", "main"]).ok().stderr();
    assert_eq!(fixture.read(format!("{}/f1", said.split("are kept in ").nth(1).unwrap().trim())), "1\n");
}

#[test]
fn a_version_of_the_projects_that_an_undo_has_put_back_is_no_work_of_the_sandboxes() {
    let fixture = with_main();
    fixture.script("echo new >new; echo v2 >a; st exec main -- rm new a; st undo main; rm new; echo v3 >a; st diff main; st discard main").prints("");
}

#[test]
fn no_undo_or_log_brings_a_hidden_file_in() {
    let fixture = fixture!().with_files(&[("d/key", "secret\n"), ("d/open", "open\n")]);
    fixture
        .script(
            "st create main --hide d/key; st exec main -- rm -r d; st fork main child --at 0; st undo main
        st exec main -- ls d; st exec child -- ls d; st log main --json | grep -c d/key || true
        grep -rl secret ../state/projects/*/sandboxes/main/kept || true",
        )
        .prints("open\nopen\n0\n");
}

#[test]
fn no_undo_opens_another_users_private_file_to_a_sandbox_of_roots() {
    if !is_root() {
        return;
    }
    let fixture = fixture!().with_files(&[("private", "secret\n"), ("public", "open\n")]);
    fixture.script(
        "chown 65534 private public; chmod 600 private; st create main --copying never
        st exec main -c '! cat private && rm -f private public'",
    );
    fixture.sandtree(&["undo", "main"]).refuses("not_restorable").says("private: no readable copy");
    fixture.script("st undo main --partial; st exec main -- grep -r .").prints("public:open\n");
}

#[test]
fn a_copy_and_a_frozen_project_are_undone_alike_and_one_in_place_is_refused() {
    let fixture = with_main();
    for (name, flags) in [("copy", "--copying always"), ("frozen", "--frozen")] {
        fixture.script(&format!("st create {name} {flags}"));
        let before = fixture.exec(name, LOOK).ok().stdout();
        fixture.exec(name, "echo x >>a; rm -r d; touch n; git add -A; git -c maintenance.auto=false commit -qm x").ok();
        fixture.script(&format!("st stop {name}; st undo {name}"));
        fixture.exec(name, LOOK).prints(&before);
        fixture.sandtree(&["undo", name]).refuses("nothing_to_undo");
    }
    fixture.host("$SANDTREE run --name direct --in-place -- touch x; $SANDTREE undo direct").refuses("in_place");
}

#[test]
fn gc_frees_the_blobs_that_no_event_names_and_no_other() {
    let fixture = with_main();
    fixture.script("st exec main -c 'echo 1 >f; touch d/b'; st stop main; st exec main -c 'echo 2 >f'; st exec main -c 'rm f'; st stop main
        cd ../state/projects/*/sandboxes/main/kept; cp 1 0");
    assert_eq!(fixture.sandtree(&["gc", "--json"]).ok().json()["blobs"], 2);
    assert_eq!(fixture.sandtree(&["gc", "--json"]).ok().json()["blobs"], 0);
    fixture.script("st exec main -c 'echo x >d/b'; echo moved on >d/b; for n in 1 2 3; do st undo main; done; st exec main -- cat f d/b")
        .prints("1\n1\n2\n3\n4\n5\n");
}
