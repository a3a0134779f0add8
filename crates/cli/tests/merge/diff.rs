//! `diff` shows what a merge would do, in each of its forms, and none of them can steer a terminal.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use sandtree_testkit::{Fixture, leave_out};
use serde_json::json;

use crate::project::{Steps, plain, repository, with_and_without_git};

/// What `sandtree ARGUMENTS` shows on a terminal.
fn on_a_terminal(project: &Fixture, arguments: &[&str], variables: &[(&str, &str)]) -> String {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags).unwrap();
    unlockpt(&master).unwrap();
    let mut command = project.command(&project.binary);
    command.args(arguments).envs([("TERM", "xterm"), ("PAGER", "cat")]).envs(variables.iter().copied());
    let mut child = command.stderr(Stdio::null()).stdout(ioctl_tiocgptpeer(&master, flags).unwrap()).spawn().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // A terminal ends with an error, once its other side is closed.
    let _ = File::from(master).read_to_end(&mut shown);
    assert!(child.wait().unwrap().success());
    String::from_utf8(shown).unwrap().replace("\r\n", "\n")
}

fn patch_gives_the_merged_tree(project: &Fixture) {
    let before = project.tree();
    project.edit("$SANDTREE diff box > ../patch");
    project.merge(&[]).ok();
    let merged = project.tree();
    project.undo(&[]).ok();
    assert_eq!(project.tree(), before);
    project.edit("git apply ../patch");
    assert_eq!(project.tree(), merged);
}

#[test]
fn the_patch_applies_and_gives_the_tree_that_merge_gives() {
    let start = r#"seq 40 > long; printf old > open; echo x | tee closed emptied gone mode both to-link to-folder 'a b'
        printf '\0old' | tee binary binary-gone; touch empty-gone filled; ln -s old link; ln -s old to-file
        mkdir folder; echo x > folder/f; printf 'a\r\nb\r\n' > crlf"#;
    with_and_without_git(start, |project| {
        project.work(
            r#"sed -i '2d; 9s/$/x/; 20a new' long; printf new > open; printf x > closed; : > emptied; echo x > filled
            rm -r gone binary-gone empty-gone to-* folder; chmod +x mode both; echo y | tee -a both 'a b' > folder
            head -c 5000 /dev/urandom >> binary; printf '\0' > binary-new; touch empty 'empty too'; ln -sfn new link
            ln -s x to-link; echo x > to-file; mkdir to-folder; echo x > to-folder/f; printf 'c\r\n' >> crlf
            printf '\033[2J\n' > escape; printf 'caf\351\n' > latin; printf -- '-- a\n++ b\n\\ c\n' > tricky
            for name in 'a:b' 'new\nline' 'q"uote' '-dash' '\377' 'é' 'tab\t' 'back\\slash' 'end ' 'a "b'; do
                echo x > "$(printf "./$name")"
            done"#,
        );
        project.edit("sed -i s/40/host/ long");
        patch_gives_the_merged_tree(project);
    });
}

#[test]
fn a_binary_patch_applies_in_a_sha256_repository() {
    let project = plain(r"printf '\0old' > f");
    if project.host("git init -q --object-format=sha256").code() != 0 {
        return leave_out("git has no sha256");
    }
    project.work(r"printf '\0new' | tee f new");
    patch_gives_the_merged_tree(&project);
}

#[test]
fn stat_name_status_and_json_list_the_changes() {
    let project = plain("seq 9 > f; echo x > gone; touch both link");
    project.work(r"sed -i '1d; 5s/$/x/' f; rm gone; printf '\0' > new; mkdir d; ln -sf f link; echo box > both");
    let stat = " both |   1 +\n f    |   3 +--\n gone |   1 -\n link |   1 +\n new  | Bin\n";
    project.diff(&["--stat"]).ok().prints(&format!("{stat} 5 files changed, 3 insertions(+), 3 deletions(-)\n"));
    project.edit("echo host > both");
    project.diff(&["--name-status"]).ok().prints("U\tboth\nA\td/\nM\tf\nD\tgone\nT\tlink\nA\tnew\n");
    let report = project.diff(&["--json"]).ok().json();
    assert_eq!(report["changes"][1], json!({"path": "f", "status": "modified", "kind": "file", "notable": null}));
    assert_eq!(
        report["conflicts"],
        json!([{"path": "both", "reason": "both changed the same lines", "resolved": false}])
    );
    let merged = project.merge_writes_nothing(&["--json"]).json();
    assert_eq!((&merged["result"], &merged["changes"]), (&json!("conflict"), &report["changes"]));
    assert_eq!(project.merge(&["--json", "--ours"]).ok().json()["result"], "merged");
    assert_eq!(project.undo(&["--json"]).ok().json()["result"], "merged");
}

#[test]
fn a_tool_gets_two_folders_with_no_link_or_program_in_them() {
    let project = plain("echo old > f");
    project.work("echo new > f; chmod +x f; ln -s ../home/.gitconfig link");
    let tool = r#"show() { cat "$1/f" "$2/f" "$2/link"; find "$@" -type l -o -type f -perm /111; }; show"#;
    project.diff(&["--tool", tool]).ok().prints("old\nnew\n../home/.gitconfig");
    project.diff(&["--tool", "no-such-tool"]).refuses("tool_failed");
    project.edit("ls -A $TMPDIR").prints("");
}

#[test]
fn colour_and_the_pager_are_for_a_terminal_only() {
    let project = plain("echo old > f");
    project.work("echo new > f");
    let piped = project.edit("PAGER='sed s/^/paged:/' $SANDTREE diff").stdout();
    assert_eq!(piped, "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,1 +1,1 @@\n-old\n+new\n");
    assert!(on_a_terminal(&project, &["diff"], &[]).ends_with("\x1b[31m-old\x1b[m\n\x1b[32m+new\x1b[m\n"));
    assert_eq!(on_a_terminal(&project, &["diff"], &[("NO_COLOR", "1")]), piped);
    assert!(on_a_terminal(&project, &["diff"], &[("PAGER", "sed s/^/paged:/")]).contains("paged:\x1b[32m+new"));
}

#[test]
fn a_reader_that_leaves_early_is_no_error() {
    let project = plain("");
    project.work("seq 100000 > f");
    project.edit("{ $SANDTREE diff; echo status $? >&2; } | head -1").says("status 0");
    on_a_terminal(&project, &["diff"], &[("PAGER", "true")]);
}

#[test]
fn no_output_holds_a_terminal_escape() {
    let project = repository("");
    let run = project.work(
        r#"bad=$(printf 'x\033]0;t\007\r\302\233\233x'); echo "$bad" > "$bad"; ln -s "$bad" link; git add -A
        git commit -qm "$bad" 2> /dev/null; git branch "$(printf 'b\302\233')"; mkdir "d$bad"; mkfifo "d$bad/fifo"
        touch "d$bad/.envrc" "d$bad/Makefile"; printf '\2332J\n' > eight-bit; echo "$bad" > "both$bad""#,
    );
    project.edit(r#"echo host > "both$(printf 'x\033]0;t\007\r\302\233\233x')""#);
    let mut outcomes = vec![run, project.sandtree(&["ls"]), project.sandtree(&["discard", "box"])];
    let forms: [&[&str]; 4] = [&[], &["--stat"], &["--name-status"], &["--json"]];
    outcomes.extend(forms.map(|form| project.diff(form).ok()));
    let mut shown = on_a_terminal(&project, &["diff"], &[("NO_COLOR", "1")]);
    assert!(shown.contains("+x^[]0;t^G^M<U+009B><9B>x"), "{shown}");
    outcomes.extend([project.merge(&[]).exits(1), project.merge(&["--theirs"]).exits(3), project.undo(&[]).ok()]);
    outcomes.iter().for_each(|outcome| shown += &(outcome.stdout() + &outcome.stderr()));
    let is_unsafe = |c: char| c == char::REPLACEMENT_CHARACTER || (c.is_control() && !matches!(c, '\n' | '\t'));
    assert_eq!(shown.lines().find(|line| line.contains(is_unsafe)), None);
}
