//! What a child starts with, and what it shares with nobody.

use sandtree_testkit::{eventually, fixture, has_programs, snapshot};

use crate::{Script, with_main};

const WRITE_ALL: &str = "echo w >a; rm -r d; mkdir d; echo n >d/new; echo h >~/h; echo t >/tmp/t; echo p >~/.cargo/pkg
    rm ~/.cargo/old; echo g >~/.gitconfig; cd d; export V=v";
const READ_ALL: &str = "cat ../a * ~/h /tmp/t ~/.cargo/* ~/.gitconfig; echo $V $SANDTREE_NAME";

#[test]
fn each_later_fork_of_a_busy_parent_has_its_files_as_they_are_then() {
    let fixture = with_main();
    let look = "find . ~/h /tmp -name .git -prune -o -type s -o -printf '%p %y %m %l\\n' | sort; grep -r --exclude-dir=.git . . ~/h | sort";
    let scripts = [
        "mkdir -p n/m ~/h; echo 1 | tee n/m/f n/g gone >~/h/f",
        "echo 2 >n/m/f; rm gone a; echo 2 >~/h/f",
        "chmod 700 n; ln -s g n/link; mkdir -p e/f; rm -r n/m; echo file >n/m",
        "rm n/g; mkdir n/g a; echo 3 | tee n/g/in >a/in",
        "rm -r d; mkdir d; echo 4 >d/new",
        "rm d/new; mkdir d/sub; echo 5 >d/sub/f",
    ];
    for (number, script) in scripts.iter().chain(&["echo 6 >after-sealing"]).enumerate() {
        if number == scripts.len() {
            fixture.script("st stop main; st fork main sealed");
        }
        let expected = fixture.exec("main", &format!("{script}; sleep 600 & {look}")).ok().stdout();
        fixture.script(&format!("st fork main c{number}; st gc"));
        fixture.exec(&format!("c{number}"), look).prints(&expected);
    }
    fixture.script("ls ../state/projects/*/sandboxes/main/layers | grep -q delta");
}

#[test]
fn a_child_of_an_idle_or_a_busy_parent_has_all_of_its_files_its_folder_and_its_variables() {
    for (leftover, state) in [("true", "stopped"), ("sleep 600 &", "live")] {
        let files = [("a", ""), ("d/old", ""), ("../home/.cargo/old", ""), ("../home/.cargo/credentials", "canary")];
        let fixture = fixture!().with_files(&files);
        fixture.script(&format!(
            "st create main; st exec main -c '{WRITE_ALL}; {leftover}'; st fork main one; st fork one two"
        ));
        assert_eq!(fixture.sandtree(&["ls", "--json"]).json()[0]["state"], state);
        for name in ["two", "one", "main"] {
            fixture.exec(name, READ_ALL).ok().prints(&format!("w\nn\nh\nt\np\ng\nv {name}\n"));
        }
    }
}

#[test]
fn toolchains_that_no_ancestor_wrote_to_share_one_overlay_and_all_are_copy_on_write() {
    let files = [".cargo/f", ".cache/pip/f", ".cache/uv/f", ".cargo/credentials", ".npm/_logs/f"];
    let fixture = fixture!().with_files(&[("a", "")]);
    files.iter().for_each(|file| fixture.write(fixture.home.join(file), "host\n"));
    fixture.script("st create p0");
    let before = snapshot(&fixture.home, &[]);
    let look = "(cd; grep -rs . f .cargo .cache/*/ .npm | sort)";
    let overlays = "cd; stat -c %d . .cargo .cache/pip .cache/uv .npm | sort -u | wc -l";
    // Each writes after its parent has. The count is of the overlays that its child needs for home.
    let steps = [("echo 0 >a", 1), ("echo 1 >>~/.cache/pip/f", 3), ("echo 2 >~/f", 3), ("rm ~/.cargo/f", 4)];
    for (number, (script, count)) in steps.into_iter().enumerate() {
        let [parent, child, twin] = [format!("p{number}"), format!("p{}", number + 1), format!("twin{number}")];
        let expected = fixture.exec(&parent, &format!("{script}; {look}")).ok().stdout();
        assert!(expected.contains("uv/f:host") && !expected.contains("credentials") && !expected.contains("_logs"));
        fixture.script(&format!("st fork {parent} {child} {twin}"));
        fixture.exec(&twin, overlays).ok().prints(&format!("{count}\n"));
        let own = fixture.exec(&twin, &format!("cd; echo t | tee -a f .cargo/f .cache/*/f >&2; {look}")).ok().stdout();
        assert_eq!(own.matches(":t\n").count(), 4, "{own}");
        fixture.script(&format!("st fork {twin} {twin}-child"));
        for (name, files) in
            [(&parent, &expected), (&child, &expected), (&twin, &own), (&format!("{twin}-child"), &own)]
        {
            fixture.exec(name, look).ok().prints(files);
        }
    }
    assert_eq!(snapshot(&fixture.home, &[]), before);
}

#[test]
fn the_workspace_and_each_toolchain_keep_their_own_modes_past_a_fork() {
    for leftover in ["", "sleep 600 &"] {
        let fixture = fixture!().with_files(&[("a", ""), ("../home/.cargo/f", ""), ("../home/.npm/f", "")]);
        fixture.script("st create main");
        fixture.exec("main", &format!("chmod 750 . ~/.cargo ~/.npm; echo 1 | tee a >~/.npm/f; {leftover}")).ok();
        fixture.script("st exec main -c 'echo 2 >a'; st fork main now; st fork main then --at 1");
        for name in ["main", "now", "then"] {
            fixture.exec(name, "stat -c %a . ~/.cargo ~/.npm").ok().prints("750\n750\n750\n");
        }
    }
}

#[test]
fn a_fork_that_would_put_a_layer_inside_the_toolchain_below_it_is_refused() {
    let fixture = fixture!().with_files(&[("a", ""), ("../home/.cargo/f", "")]);
    let script = "export SANDTREE_HOME=~/.cargo/state; st create main; st exec main -c 'echo 1 >a'; st fork main fine
        st exec main -c 'echo 2 >~/.cargo/f'; st fork main other || echo refused
        st exec fine -- cat a; st exec main -c 'cat ~/.cargo/f'; st discard --force main";
    fixture.script(script).prints("refused\n1\n2\n").says("fork_unavailable").says("holds sandtree's state folder");
}

#[test]
fn after_the_fork_neither_sees_the_others_changes_or_processes() {
    let fixture = with_main();
    fixture.script("st exec main -c 'echo 0 >f; echo 0 >~/f; sleep 600 &'; st fork main one two");
    fixture.script("st exec main -c 'echo m >>f; rm a'; st exec one -c 'echo 1 >>f; echo 1 >>~/f; mv d e'");
    let look = "cat f ~/f; ls; grep -lx sleep /proc/*/comm | wc -l";
    fixture.exec("main", look).ok().prints("0\nm\n0\nd\nf\n1\n");
    fixture.exec("one", look).ok().prints("0\n1\n0\n1\na\ne\nf\n0\n");
    fixture.exec("two", look).ok().prints("0\n0\na\nd\nf\n0\n");
    fixture.host("git status --short").prints("");
}

#[test]
fn a_fork_of_a_writing_parent_is_of_one_moment_and_the_parent_goes_on() {
    let fixture = with_main();
    // `z` is copied last and written last, so only a pause keeps it from running ahead of `0`.
    let writer =
        "mkdir m; (cd m; seq 300 | xargs touch); touch .git/index.lock; (while :; do echo >>0; echo >>z; done) &";
    fixture.exec("main", &format!("touch 0 z; {writer}")).ok();
    let mut last = 0;
    for name in ["one", "two", "three"] {
        eventually("the parent has written more", || {
            fixture.exec("main", "wc -c <z").stdout().trim().parse::<u64>().unwrap() > last + 1
        });
        fixture.sandtree(&["fork", "main", name]).ok();
        let sizes =
            fixture.exec(name, "test ! -e .git/index.lock && wc -c <0 && wc -c <z && ls m | wc -l").ok().stdout();
        let sizes: Vec<u64> = sizes.lines().map(|line| line.parse().unwrap()).collect();
        assert!(sizes[1] > last && (sizes[1]..=sizes[1] + 1).contains(&sizes[0]) && sizes[2] == 300, "{sizes:?}");
        last = sizes[0];
    }
}

#[test]
fn a_second_fork_sees_what_the_parent_wrote_through_a_mapping() {
    if has_programs(&["python3"]) {
        let fixture = with_main();
        let writer = "import mmap, os, time\nf = open('mapped', 'w+b'); f.write(b'0'); f.flush(); m = mmap.mmap(f.fileno(), 1)\n\
            for n in '12':\n while not os.path.exists('go' + n): time.sleep(0.01)\n m[0] = ord(n); open('done' + n, 'w')\ntime.sleep(600)";
        fixture.write("writer.py", writer);
        fixture.exec("main", "python3 writer.py &").ok();
        for n in ["1", "2"] {
            fixture.exec("main", &format!("touch go{n}; until test -e done{n}; do sleep 0.01; done")).ok();
            fixture.script(&format!("st fork main c{n}; st exec c{n} -- cat mapped")).prints(n);
        }
    }
}

#[test]
fn many_rounds_of_change_and_fork_keep_every_state_and_a_short_stack() {
    let fixture = with_main();
    let round = "st run --name main -- sh -c \"echo $n >>log; rm -rf d; mkdir d; touch d/$n; rm -f f$((n - 2)); touch f$n\"; st fork main c$n";
    fixture.script(&format!("for n in $(seq 20); do {round}; done"));
    for (name, n) in [("c3", 3), ("c8", 8), ("c17", 17), ("main", 20)] {
        fixture.run(name, "wc -l <log; ls d f*").ok().prints(&format!("{n}\nf{}\nf{n}\n\nd:\n{n}\n", n - 1));
    }
    fixture.script("st discard $(seq -f c%g 20); st gc; ls ../state/projects/*/sandboxes/main/layers | wc -l; st merge main; ls d f*")
        .prints("6\nf19\nf20\n\nd:\n20\n");
}

#[test]
fn descendants_are_unmerged_work_and_stop_and_force_cover_them() {
    let fixture = with_main();
    fixture.script("st fork main one; st fork one two; st exec two -c 'sleep 600 &'");
    fixture.sandtree(&["discard", "main"]).refuses("unmerged_work").says("descendants: one, two");
    fixture.script("st stop main; st ls | grep -c stopped; st merge one --rm; st ls | wc -l").prints("3\n4\n");
    fixture.script("st exec two -c 'touch new; sleep 600 &'; st discard --force main; st ls --json").prints("[]\n");
}

#[test]
fn a_run_that_has_been_forked_is_kept_unless_it_is_to_be_removed() {
    for (flag, left) in [("", "3\n"), ("--rm", "0\n")] {
        let fixture = fixture!();
        fixture
            .script(&format!(
            "mkfifo ../in ../out; st run {flag} -- sh -c 'echo; cat' <../in >../out & exec 3>../in; read line <../out
            st fork $(st ls | awk 'NR == 2 {{ print $1 }}') child; exec 3>&-; wait; st ls | wc -l"
        ))
            .prints(left);
    }
}

#[test]
fn what_cannot_be_forked_is_refused_and_makes_no_child() {
    let fixture = with_main();
    fixture.script("st create place --in-place; st create copy --copying always; p=main; for n in 1 2 3 4 5 6 7 8; do st fork $p g$n; p=g$n; done");
    let cases = [
        ("absent x", "sandbox_not_found"),
        ("main x g1", "sandbox_exists"),
        ("place x", "fork_unavailable"),
        ("copy x", "fork_unavailable"),
        ("g8 x", "fork_too_deep"),
    ];
    for (arguments, code) in cases {
        fixture.host(&format!("$SANDTREE fork {arguments}")).refuses(code);
    }
    fixture.sandtree(&["fork", "main", "x", "x"]).exits(2).says("named twice");
    fixture.sandtree(&["exec", "x", "--", "true"]).refuses("sandbox_not_found");
    fixture.exec("g8", "head -1 a").ok().prints("1\n");
}

#[test]
fn ls_draws_the_tree_and_warns_where_siblings_have_changed_one_file() {
    let fixture = with_main();
    fixture.script("st fork main one; st fork one deep; st fork main two; for n in one two deep; do st run --name $n -- sh -c \"echo $n >a\"; done");
    let listing =
        fixture.script("st ls | cut -d' ' -f1-4 | sed 's/  *$//'").says("warning: one, two have each changed a\n");
    assert_eq!(listing.stdout().lines().skip(1).collect::<Vec<_>>(), ["main", "├─ one", "│  └─ deep", "└─ two"]);
    let json = fixture.sandtree(&["ls", "--json"]).json();
    assert_eq!((&json[2]["parent"], &json[3]["overlaps"][0]["with"][0]), (&"one".into(), &"one".into()));
}
