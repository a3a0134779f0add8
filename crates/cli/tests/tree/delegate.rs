//! `--delegate`: what sandtree inside a sandbox can do to that sandbox's subtree, and to nothing else.

use std::process::Stdio;

use sandtree_testkit::{Fixture, Outcome, eventually, fixture, has_programs, is_root};

use crate::Script;

/// A repository with two files, and its sandbox `main`, which delegates and has these flags too.
pub fn delegating(flags: &str) -> Fixture {
    let fixture = fixture!().with_files(&[("a", "1\n2\n3\n4\n5\n"), ("d/b", "1\n2\n3\n4\n5\n")]).committed();
    fixture.script(&format!("st create main --delegate {flags}"));
    fixture
}

pub trait Agent {
    /// Runs a script in `main`, which ends at its first failure and carries nothing to the next.
    fn agent(&self, script: &str) -> Outcome;

    /// As the host lists them.
    fn names(&self) -> Vec<String>;
}

impl Agent for Fixture {
    fn agent(&self, script: &str) -> Outcome {
        self.sandtree(&["exec", "main", "--", "sh", "-ec", script])
    }

    fn names(&self) -> Vec<String> {
        let all = self.sandtree(&["ls", "--json"]).ok().json();
        all.as_array().unwrap().iter().map(|one| one["name"].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
fn a_sandbox_forks_uses_reviews_merges_and_drops_its_children() {
    let fixture = delegating("");
    let before = fixture.tree();
    fixture.agent("echo p >p; sandtree fork main one two --label team=x").ok().says("forked \"main\": one, two");
    fixture.agent("sandtree exec one -c 'cat p; echo 6 >>a; echo $SANDTREE_NAME'").ok().prints("p\none\n");
    fixture.agent("sandtree diff one --name-status; sandtree diff one | tail -1").ok().prints("M\ta\n+6\n");
    fixture
        .agent("sandtree stop one; sandtree merge one --rm; tail -1 a")
        .ok()
        .prints("6\n")
        .says("merged and dropped");
    fixture.agent("sandtree exec -- touch new; sandtree discard").refuses("unmerged_work");
    assert_eq!(fixture.agent("sandtree ls --json --label team=x").ok().json()[0]["changes"], 1);
    fixture.agent("sandtree discard --force; sandtree ls").ok().says("this sandbox has no descendant");
    assert_eq!((fixture.names(), fixture.tree()), (vec!["main".to_owned()], before));
}

#[test]
fn a_sandbox_reads_its_descendants_logs_and_undoes_within_its_subtree() {
    let fixture = delegating("");
    fixture.script("st create other; st exec other --background -c 'touch x; sleep 600'");
    let script =
        "sandtree fork main one; call=$(sandtree exec one --background -c 'echo out; echo 1 >f'); sandtree wait $call
        sandtree read one $call; sandtree kill $(sandtree exec --background -- sleep 600); sandtree log --verify
        sandtree log one | grep -c 'A f'; sandtree merge one; cat f; sandtree undo main; ls
        sandtree fork one two --at 0; sandtree exec two -- ls; sandtree undo one; sandtree exec one -- ls";
    fixture.agent(script).ok().prints("out\n1\n1\na\nd\na\nd\na\nd\n");
    for command in
        ["log other", "undo other", "read other 1", "wait other 1", "kill other 1", "exec other --background -- true"]
    {
        fixture.agent(&format!("sandtree {command}")).refuses("sandbox_not_found");
    }
    for command in ["log main", "read main 1", "kill main 1", "undo --project"] {
        fixture.agent(&format!("sandtree {command}")).refuses("not_delegated");
    }
}

#[test]
fn eight_forks_are_driven_from_inside_and_the_one_conflict_writes_nothing() {
    if !has_programs(&["npm"]) {
        return;
    }
    let fixture = fixture!().with_files(&[("package.json", "{}"), (".gitignore", "node_modules\n")]).committed();
    fixture.script(
        "for n in $(seq 8); do mkdir -p packages/p$n; echo \"module.exports = $n\" >packages/p$n/index.js
            echo '{\"name\": \"p'$n'\", \"version\": \"1.0.0\"}' >packages/p$n/package.json; done
        seq 40 >lines; git add -A; git commit -qm packages",
    );
    let orchestrator = r#"
        sandtree fork agent $(seq -f c%g 8)
        for n in $(seq 8); do
            sandtree exec c$n -- sh -ec "
                npm install --silent --offline --no-save --no-package-lock --install-links ./packages/p$n
                echo \"if (require('p$n') !== $n) throw 1\" >test$n.js; sed -i $(((n - 1) % 7 * 4 + 1))s/.*/c$n/ lines
                node test$n.js; git add -A; git commit -qm c$n" &
            pids="$pids $!"
        done
        for p in $pids; do wait $p; done
        seq 7 | while read n; do sandtree merge c$n --rm; done
        look() { echo $(grep -c c lines; ls test*.js | wc -l; git for-each-ref | wc -l; git status --short | wc -l); }
        look; before=$(cat lines *.js; git for-each-ref)
        sandtree merge c8 || echo "exit $?"
        look; test "$before" = "$(cat lines *.js; git for-each-ref)"; test ! -e node_modules"#;
    let before = fixture.tree();
    fixture
        .sandtree(&["run", "--name", "agent", "--delegate", "--", "sh", "-ec", orchestrator])
        .ok()
        .prints("7 7 7 7\nexit 1\n7 7 7 7\n")
        .says("lines: both changed the same lines");
    assert_eq!((fixture.names(), fixture.tree()), (vec!["agent".to_owned(), "c8".to_owned()], before));
    fixture.script("st merge agent; grep -c c lines").prints("7\n");
}

#[test]
fn merges_that_race_into_the_sandbox_that_they_pause_all_land() {
    let fixture = delegating("");
    let script = "sandtree fork main $(seq -f c%g 6)
        for n in $(seq 6); do (sandtree exec c$n -- touch f$n; sandtree merge c$n --rm) & pids=\"$pids $!\"; done
        for p in $pids; do wait $p; done; ls f? | wc -l";
    fixture.agent(script).ok().prints("6\n");
}

#[test]
fn only_a_sandbox_that_delegates_has_the_program_and_the_socket() {
    let fixture = delegating("");
    fixture.script("st create plain");
    fixture.agent("sandtree fork main heir; sandtree fork main leaf --delegate=false").ok();
    let look = "ls /run/sandtree | grep -e bin -e socket; command -v sandtree; echo $SANDTREE_SOCKET";
    for name in ["main", "heir"] {
        fixture.exec(name, look).ok().prints("bin\nsocket\n/run/sandtree/bin/sandtree\n/run/sandtree/socket\n");
    }
    for name in ["plain", "leaf"] {
        fixture.exec(name, look).ok().prints("\n");
        fixture.sandtree(&["fork", name, "child", "--delegate"]).refuses("policy_wider");
    }
    fixture.agent("chmod 0 $SANDTREE_SOCKET || chmod 0 /run/sandtree/bin/sandtree").fails().says("Read-only");
}

#[test]
fn a_check_runs_in_a_throw_away_sandbox_that_has_no_socket() {
    let fixture = delegating("");
    let has_none = "test -e new -a ! -e /run/sandtree/socket -a -z \"$SANDTREE_SOCKET\" && echo checked";
    fixture.agent("sandtree fork main child; sandtree exec child -- touch new").ok();
    fixture.agent("sandtree merge child --check false").exits(1).says("check_failed");
    fixture.agent(&format!("sandtree merge child --rm --check '{has_none}'; ls new")).ok().says("checked");
    fixture.sandtree(&["merge", "main", "--check", has_none]).ok().says("checked");
}

#[test]
fn a_project_file_that_delegates_or_raises_a_limit_needs_trust() {
    for rule in ["delegate = true", "max_depth = 9", "max_descendants = 257"] {
        let fixture = fixture!().with_files(&[("sandtree.toml", rule)]);
        fixture.sandtree(&["create", "main"]).refuses("policy_untrusted");
        assert!(fixture.script("st trust >&2; st create main; st policy show main").stdout().contains(rule));
    }
    fixture!().with_files(&[("sandtree.toml", "max_depth = 2\nmax_descendants = 0")]).script("st create main");
}

#[test]
fn a_sandbox_cannot_merge_review_or_end_itself() {
    let fixture = delegating("");
    fixture.agent("touch new; sandtree fork main child").ok();
    for command in ["diff NAME", "merge NAME", "exec NAME -- true", "shell NAME", "stop NAME", "discard -f NAME"] {
        let run = |name| fixture.agent(&format!("sandtree {}", command.replace("NAME", name)));
        run("main").refuses("not_delegated").says("itself");
        fixture.exec("child", &format!("sandtree {}", command.replace("NAME", "child"))).refuses("not_delegated");
        run("child").ok();
    }
    assert!(!fixture.exists("new") && fixture.names() == ["main"]);
}

#[test]
fn what_is_outside_the_subtree_looks_like_what_does_not_exist() {
    let fixture = delegating("");
    fixture.script("st create other; st fork main child sibling; st fork child own; st exec sibling -- touch x");
    let commands =
        ["fork NAME new", "diff NAME", "merge NAME", "exec NAME -- true", "stop NAME", "discard -f own NAME"];
    for command in commands {
        let run = |name| fixture.exec("child", &format!("sandtree {}", command.replace("NAME", name)));
        let answer = |name| run(name).refuses("sandbox_not_found").stderr().replace(name, "NAME");
        ["other", "main", "sibling"].iter().for_each(|name| assert_eq!(answer(name), answer("absent")));
    }
    let listed = fixture.exec("child", "touch x; sandtree ls --json").ok();
    assert!(listed.json().as_array().unwrap().len() == 1 && !listed.stdout().contains("sibling"), "{listed}");
    for command in commands {
        fixture.exec("child", &format!("sandtree {}", command.replace("NAME", "own"))).ok();
    }
    assert_eq!(fixture.names(), ["main", "child", "sibling", "other"]);
}

#[test]
fn what_would_reach_the_host_is_refused_by_name() {
    let fixture = delegating("");
    fixture.agent("sandtree fork main child; sandtree exec child -- touch new; touch rules.toml").ok();
    for (command, name) in [
        ("run -- true", "run"),
        ("create x", "create"),
        ("cp child:a b", "cp"),
        ("gc", "gc"),
        ("trust", "trust"),
        ("doctor", "doctor"),
        ("policy show", "policy"),
        ("policy verify child", "policy"),
        ("undo --project", "undo --project"),
        ("diff child --tool true", "diff --tool"),
        ("-C /tmp ls", "-C with a folder outside the project"),
        ("fork main x --policy rules.toml", "--policy"),
        ("fork main x --owner 1", "--owner"),
        ("fork main x --read d", "--read"),
        ("fork main x --write-through d", "--write-through"),
        ("fork main x --in-place", "--in-place"),
        ("fork main x --frozen", "--frozen"),
    ] {
        fixture.agent(&format!("sandtree {command}")).refuses("not_delegated").says(&format!("{name} is not"));
    }
    assert_eq!(fixture.agent("sandtree merge main --json").exits(125).json()["error"]["code"], "not_delegated");
    fixture.agent("sandtree fork main x --nested").refuses("policy_wider");
    fixture
        .agent("sandtree policy schema >/dev/null; sandtree -C d fork main x; cd /tmp; sandtree exec x -- true")
        .ok();
}

#[test]
fn a_forks_paths_stay_in_the_project_and_tell_nothing_of_the_host() {
    let fixture = delegating("").with_files(&[("../there/x", "")]);
    fixture.script("ln -s ../there out; ln -s d in");
    for flag in ["--hide", "--read-only"] {
        let answer = |path| fixture.agent(&format!("sandtree fork main x {flag} {path}")).refuses("not_delegated");
        for path in ["../there/x", "out/x", "out/absent", "out/../project/a", "'~/x'", "/etc/passwd"] {
            assert_eq!(answer(path).stderr(), answer("../absent/x").stderr());
        }
    }
    // The folder exists only in the sandbox.
    let script =
        "mkdir new; cd new; touch secret free; sandtree fork main x --hide secret --read-only ../in --scope free
        sandtree exec x -c 'ls new; touch d/b || echo 1 >new/free; touch top'; sandtree merge x || cat free";
    fixture.agent(script).ok().prints("free\n1\n").says("Read-only").says("top: outside the sandbox's scope");
}

#[test]
fn a_variables_name_means_the_sandboxes_own_and_never_the_hosts() {
    let fixture = delegating("");
    fixture.script("CANARY=host st exec main -- true");
    fixture.agent("sandtree fork main child --env CANARY").exits(2).says("sets no variable");
    fixture.agent("sandtree fork main child --env SANDTREE_HOME").exits(2).says("sets no variable");
    let script =
        "A=a sandtree fork main child --env A; B=b sandtree exec child --env B -c 'echo $A$B$CANARY$SANDTREE_HOME'";
    fixture.agent(script).ok().prints("ab\n");
}

#[test]
fn a_call_has_its_streams_status_folder_umask_timeout_and_signals() {
    let fixture = delegating("");
    fixture.agent("sandtree fork main child").ok();
    let both_ways = "head -c 5000000 /dev/urandom >/tmp/x; sandtree exec child -- cat </tmp/x | cmp - /tmp/x";
    fixture.agent(both_ways).ok();
    fixture.agent("sandtree exec child -c 'echo out; echo err >&2; exit 7'").exits(7).prints("out\n").says("err");
    fixture.agent("umask 027; sandtree exec child --cwd d -c 'ls; umask'").ok().prints("b\n0027\n");
    fixture.agent("sandtree exec child -- absent").exits(127);
    fixture.agent("sandtree exec child --timeout 50ms -- sleep 60").exits(124).says("timed out");
    fixture
        .agent("sandtree exec child -- yes | head -1; echo 'echo typed' | sandtree shell child")
        .ok()
        .prints("y\ntyped\n");
    let signalled = "mkfifo /tmp/up; sandtree exec child -c 'trap \"exit 9\" TERM; echo; sleep 60 & wait' >/tmp/up &
        read _ </tmp/up; kill $!; wait $!";
    fixture.agent(signalled).exits(9);
    let killed = "sandtree exec child -- sh -c 'echo $$; exec sleep 600' >/tmp/up & read pid </tmp/up; kill -9 $!
        timeout 60 sandtree exec child -c \"while test -e /proc/$pid; do sleep 0.01; done\"";
    fixture.agent(killed).ok();
}

#[test]
fn a_terminal_inside_gives_a_call_a_pty_and_a_diff_colour_but_no_pager() {
    if !has_programs(&["script"]) {
        return;
    }
    let fixture = delegating("");
    fixture.agent("sandtree fork main child; sandtree exec child -c 'echo 6 >>a; test ! -t 1'").ok();
    let script = "export TERM=xterm PAGER='echo paged'
        script -qec \"sandtree exec child -- test -t 1 && sandtree diff child\" /dev/null";
    let shown = fixture.agent(script).ok().stdout();
    assert!(shown.contains("\x1b[32m+6") && !shown.contains("paged"), "{shown}");
}

#[test]
fn output_that_nobody_reads_holds_up_no_other_command() {
    let fixture = delegating("");
    let script = "sandtree fork main child; sandtree fork child deep; sandtree exec deep -c 'seq 300000 >big'
        mkfifo /tmp/out; sandtree diff deep >/tmp/out & exec 3</tmp/out; read _ <&3
        timeout 60 sandtree stop child; tail -1 <&3; wait $!";
    fixture.agent(script).ok().prints("+300000\n");
}

#[test]
fn a_check_ends_with_its_client() {
    let fixture = delegating("");
    fixture.agent("sandtree fork main child; sandtree exec child -- touch new; mkfifo /tmp/up").ok();
    // A shell that has a trap can lose a signal while it forks, so the process that says it is up is the one that waits.
    let check = r#"sh -c "echo; exec sleep 600""#;
    for (signal, status) in [("TERM", 1), ("KILL", 137)] {
        let script = format!(
            "sandtree merge child --check '{check}' 2>/tmp/up & exec 3</tmp/up; read _ <&3; kill -{signal} $!; wait $!"
        );
        fixture.agent(&script).exits(status);
    }
    fixture.agent("test ! -e new; timeout 60 sandtree merge child; test -e new").ok();
}

#[test]
fn depth_has_a_limit_that_only_narrows() {
    let fixture = delegating("--max-depth 2");
    fixture.agent("sandtree fork main one; sandtree exec one -- sandtree fork one two").ok();
    fixture.agent("sandtree fork two three").refuses("fork_too_deep");
    fixture.sandtree(&["fork", "two", "three"]).refuses("fork_too_deep");
    fixture.agent("sandtree fork main x --max-depth 3").refuses("policy_wider");
    fixture.agent("sandtree fork main x --max-depth 1; sandtree fork x y").refuses("fork_too_deep");
    fixture.sandtree(&["create", "g0", "--max-depth", "65"]).exits(2);
    let deepest = "st create g0 --max-depth 64; for n in $(seq 64); do st run --name g$((n - 1)) -- touch f$n; st fork g$((n - 1)) g$n; done";
    fixture.script(deepest).says("g64");
    fixture.exec("g64", "ls f* | wc -l").ok().prints("64\n");
}

#[test]
fn children_that_delegate_share_their_ancestors_number_of_descendants() {
    let fixture = delegating("--max-descendants 4");
    fixture.agent("sandtree fork main a b c d e").refuses("fork_too_many");
    fixture.agent("sandtree fork main a --max-descendants 5").refuses("policy_wider");
    fixture.agent("sandtree fork main a; sandtree fork main b --max-descendants 0").ok();
    fixture.exec("b", "sandtree fork b x").refuses("fork_too_many").says("its max_descendants of 0");
    fixture.exec("a", "sandtree fork a x y && sandtree fork x z").refuses("fork_too_many").says("an ancestor's");
    fixture.agent("sandtree discard b; sandtree fork x z").ok();
    fixture.script("st fork main users");
}

#[test]
fn forks_that_race_from_several_parents_stop_at_the_limit() {
    let fixture = delegating("--max-descendants 9");
    let script = "sandtree fork main a b c d
        for parent in a b c d; do for n in 1 2 3 4; do sandtree fork $parent $parent$n & done; done; wait";
    assert_eq!(fixture.agent(script).ok().stderr().matches("fork_too_many").count(), 11);
    assert_eq!(fixture.names().len(), 10);
}

#[test]
fn the_default_number_of_descendants_is_256() {
    let fixture = delegating("");
    fixture.agent("sandtree fork main $(seq -f c%g 256)").ok();
    fixture.agent("sandtree fork c1 more").refuses("fork_too_many");
}

#[test]
fn a_name_that_a_request_still_uses_goes_to_nobody_outside_the_subtree() {
    let fixture = delegating("");
    fixture.agent("sandtree fork main child; sandtree exec child -- touch new").ok();
    let mut merge = fixture.command(&fixture.binary);
    merge.args(["exec", "main", "--", "sandtree", "merge", "child", "--check", "echo up; sleep 600"]);
    let mut merge = merge.stderr(std::fs::File::create(fixture.root.join("said")).unwrap()).spawn().unwrap();
    eventually("the check runs", || fixture.read("../said").contains("up"));
    // It drops the child at once, and then waits for the check's lock on the parent.
    let folder = fixture.sandbox_folder("child");
    let mut discard =
        fixture.command(&fixture.binary).args(["discard", "-f", "child"]).stderr(Stdio::null()).spawn().unwrap();
    eventually("the child has gone", || !folder.exists());
    fixture.sandtree(&["create", "child"]).refuses("sandbox_exists").says("still at work");
    merge.kill().and_then(|()| merge.wait()).and_then(|_| discard.wait()).unwrap();
    eventually("the name is free", || fixture.sandtree(&["create", "child"]).code() == 0);
}

#[test]
fn a_child_that_has_lost_its_parent_does_not_lead_to_the_next_sandbox_of_that_name() {
    let fixture = delegating("");
    fixture.agent("sandtree fork main child; sandtree fork child deep; sandtree exec deep -- touch new").ok();
    fixture.agent("sandtree diff deep --name-status; sandtree stop child").ok().prints("A\tnew\n");
    // As a fork leaves it that races with the end of its parent.
    std::fs::rename(fixture.sandbox_folder("child"), fixture.root.join("lost")).unwrap();
    fixture.script("st create child");
    for command in ["merge deep", "exec deep -- true", "fork deep x"] {
        fixture.agent(&format!("sandtree {command}")).refuses("sandbox_not_found");
    }
    fixture.exec("child", "test ! -e new").ok();
}

#[test]
fn requests_end_with_the_sandbox_and_work_again_at_its_next_start() {
    let fixture = delegating("");
    let stuck =
        "sandtree fork main child; mkfifo /tmp/up; sandtree exec child -c 'echo; sleep 600' >/tmp/up & read _ </tmp/up";
    fixture.agent(stuck).ok();
    fixture.script("st stop main");
    eventually("no process is left", || fixture.keepers().is_empty());
    fixture.agent("sandtree exec child -- echo again").ok().prints("again\n");
    fixture.script(
        "st discard -f main; st run --rm --delegate -- sh -c 'sandtree fork $SANDTREE_NAME x; sandtree exec x -- true'",
    );
    eventually("no process is left", || fixture.keepers().is_empty());
    assert!(fixture.names().is_empty());
}

#[test]
fn no_child_that_is_forked_while_the_tree_stops_outlives_it() {
    let breed = "trap '' TERM; for n in $(seq 200); do
        sandtree fork spare late$n && sandtree exec late$n -- true && touch /tmp/up; sleep 0.05; done";
    let start = "sandtree fork main child; sandtree fork child spare
        sandtree exec child -c 'sh breed & until test -e /tmp/up; do sleep 0.01; done'";
    let fixture = delegating("").with_files(&[("breed", breed)]);
    let run = format!("st discard -f main; st run --name main --rm --delegate -- sh -ec \"{start}\"");
    fixture.agent(start).ok();
    fixture.script("st stop main");
    eventually("no process is left", || fixture.keepers().is_empty());
    assert!(fixture.names().len() > 4);
    fixture.script("st discard -f child");
    fixture.agent(&format!("{start}; sandtree discard -f child")).ok();
    assert_eq!(fixture.names(), ["main"]);
    fixture.script(&run);
    eventually("no process is left", || fixture.keepers().is_empty());
    assert!(fixture.names().is_empty());
}

#[test]
fn a_diff_does_not_show_root_inside_another_users_private_file() {
    if !is_root() {
        return;
    }
    let fixture = delegating("").with_files(&[("private", "canary\n"), ("public", "open\n")]);
    fixture.script(
        "chown 1234 private public; chmod 600 private; st discard main; st create main --delegate --copying never",
    );
    fixture.agent("sandtree fork main child; cat private").fails();
    fixture.agent("sandtree exec child -- rm public; sandtree diff child | tail -1").ok().prints("-open\n");
    fixture.agent("sandtree exec child -- rm -f private; sandtree diff child").refuses("not_delegated").prints("");
    fixture.script("st diff child | grep canary").prints("-canary\n");
}

#[test]
fn delegation_works_in_each_profile_and_with_nesting() {
    let nested = if is_root() { "" } else { "--nested" };
    for flags in ["--profile cooperative", "--profile exclusive", "--frozen", "--env PATH=/usr/bin:/bin", nested] {
        let script = "sandtree fork main child; sandtree exec child -- touch new; sandtree merge child; ls new";
        delegating(flags).agent(script).ok().prints("new\n");
    }
}
