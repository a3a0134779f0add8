//! The project and the sandbox go on changing while a merge runs.

use std::collections::BTreeSet;
use std::io::Write;

use sandtree_testkit::{Fixture, has_programs, snapshot};

use crate::project::{Steps, lines_with, plain, with_and_without_git};
use crate::tracing::{Call, MERGE, calls};

fn start() -> Fixture {
    let project = plain("mkdir d ../outside; echo old | tee d/f d/gone ../outside/f ../outside/gone");
    project.edit("echo canary > ../outside/new");
    project.work("echo box | tee d/f d/new; rm d/gone");
    project
}

/// Pauses a merge after each call that `is_wanted`, which also sees the next, in a project of its own.
fn at_each(is_wanted: impl Fn(&Call, &Call) -> bool, test: impl Fn(&Fixture, &Call) -> i32) {
    if !has_programs(&["strace"]) {
        return;
    }
    let mut statuses = BTreeSet::new();
    for pair in calls(&start(), MERGE).windows(2).filter(|pair| is_wanted(&pair[0], &pair[1])) {
        println!("after {}", pair[0].line);
        let project = start();
        statuses.insert(test(&project, &pair[0]) == 0);
        project.edit("find . -name '.sandtree*'").prints("");
    }
    assert_eq!(statuses.len(), 2, "some must come in time to stop the merge, and some too late");
}

/// The moments just before and just after a file is moved, and those at which one is read.
fn around_each_move(call: &Call, next: &Call) -> bool {
    call.name == "renameat2" || next.name == "renameat2" || (call.name == "close" && call.line.contains("/d/"))
}

#[test]
fn an_edit_made_at_any_moment_of_a_merge_survives() {
    for path in ["d/f", "d/gone", "d/new"] {
        let near_this_path = |call: &Call, next: &Call| {
            let name = format!("\"{}\"", &path[2..]);
            around_each_move(call, next)
                && (call.line.contains(path) || (call.line.clone() + &next.line).contains(&name))
        };
        at_each(
            |call, next| near_this_path(call, next) || call.line.contains("/committed"),
            |project, call| {
                let status = call.pause(project, MERGE, || _ = project.edit(&format!("echo unsaved >> {path}")));
                assert!(project.read(path).ends_with("unsaved\n"));
                let others: Vec<bool> = [("d/f", "box\n"), ("d/new", "box\n")]
                    .iter()
                    .filter(|(other, _)| *other != path)
                    .map(|(other, new)| project.exists(other) && project.read(other) == *new)
                    .collect();
                assert!(others.iter().all(|is_new| *is_new == (status == 0)), "all or nothing");
                status
            },
        );
    }
}

#[test]
fn a_symlink_swapped_into_the_project_during_a_merge_is_not_followed() {
    at_each(around_each_move, |project, call| {
        let outside = || snapshot(&project.root.join("outside"), &[]);
        let before = outside();
        let status = call.pause(project, MERGE, || _ = project.edit("mv d moved; ln -s ../outside d"));
        assert_eq!(outside(), before);
        project.edit("readlink d").prints("../outside\n");
        status
    });
}

#[test]
fn a_layer_that_changes_during_a_merge_brings_nothing_from_outside_it() {
    let reads_the_layer = |call: &Call, _: &Call| call.name == "close" && call.line.contains("/workspace/d/new");
    for swap in ["mv d moved; ln -s $OUTSIDE d", "ln -sf $OUTSIDE/new d/new", "rm d/new; mkfifo d/new"] {
        at_each(reads_the_layer, |project, call| {
            let (layer, before) = (project.sandbox_folder("box").join("top/workspace"), project.tree());
            let script = format!("OUTSIDE=$PWD/../outside; cd {}; {swap}", layer.display());
            let status = call.pause(project, MERGE, || _ = project.edit(&script));
            match status {
                0 => _ = project.edit("cat d/*").prints("box\nbox\n"),
                _ => assert_eq!(project.tree(), before),
            }
            status
        });
    }
}

#[test]
fn what_an_open_file_is_given_after_the_merge_comes_back_with_undo() {
    let project = plain("echo old > f");
    let mut open = std::fs::File::options().append(true).open(project.project.join("f")).unwrap();
    project.work("echo box > f");
    project.merge(&[]).ok();
    open.write_all(b"late\n").unwrap();
    project.undo(&[]).ok();
    assert_eq!(project.read("f"), "old\nlate\n");
}

#[test]
fn merges_that_race_take_turns() {
    with_and_without_git("seq 9 > f", |project| {
        let edits = [("1", "a"), ("3", "b"), ("5", "c"), ("7", "d"), ("9", "x"), ("9", "y")];
        for (line, name) in edits {
            project.run(name, &format!("sed -i s/{line}/{name}/ f; touch {name}")).ok();
        }
        let statuses = std::thread::scope(|scope| {
            let merges =
                ["a", "a", "b", "c", "d", "x", "y"].map(|name| scope.spawn(move || project.sandtree(&["merge", name])));
            merges.map(|merge| merge.join().unwrap().code())
        });
        assert!(matches!(statuses, [0, 0, 0, 0, 0, 0, 1] | [0, 0, 0, 0, 0, 1, 0]), "{statuses:?}");
        let winner = if statuses[5] == 0 { edits[4] } else { edits[5] };
        assert_eq!(project.read("f"), lines_with(&[&edits[..4], &[winner]].concat()));
        project.edit("ls").prints(&format!("a\nb\nc\nd\nf\n{}\n", winner.1));
    });
}
