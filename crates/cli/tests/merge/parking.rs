//! Parked commits stay parked, unless all that they lacked was a flag.

use crate::project::{Steps, repository};

const START: &str = "seq 9 | tee f g; echo out > .gitignore";
const COMMIT: &str = "sed -i s/1/box/ f; git add -A; git commit -qm inside";

#[test]
fn commits_parked_for_a_conflict_count_as_merged() {
    for (flag, status) in [("--ours", 0), ("--markers", 1)] {
        let project = repository(START);
        project.work(COMMIT);
        project.edit("sed -i s/1/host/ f");
        project.merge(&[flag]).exits(status).says("not on main");
        project.merge(&[]).ok().says("nothing was merged");
        assert_eq!([project.log("main"), project.log("sandtree/box")], ["first", "inside first"]);
        project.sandtree(&["discard", "box"]).ok();
    }
}

#[test]
fn commits_parked_for_a_moved_branch_stay_when_it_moves_back() {
    let project = repository(START);
    project.work(COMMIT);
    project.edit("git commit -q --allow-empty -m outside");
    project.merge(&[]).ok().says("has moved");
    project.edit("git reset -q HEAD~");
    project.merge(&["--rm"]).ok().says("dropped");
    assert_eq!(project.log("main"), "first");
}

#[test]
fn later_work_does_not_carry_parked_commits_onto_a_branch() {
    let cases = [
        ("true", "echo box > g; git commit -qam later"),
        ("true", "git commit -q --amend -m amended"),
        ("git switch -qc side", "git switch -q main; git merge -q side"),
    ];
    for (first, later) in cases {
        let project = repository(START);
        project.work(&format!("{first}; {COMMIT}"));
        project.edit("sed -i s/1/host/ f");
        project.merge(&["--ours"]).ok();
        project.work(later);
        project.merge(&["--rm"]).ok().says("dropped");
        assert_eq!(project.log("main"), "first", "{later}");
    }
}

#[test]
fn the_missing_flag_moves_the_branch_unless_there_was_a_conflict_too() {
    let cases: [(&str, &[&str], &[&str]); 3] = [
        ("touch .envrc", &[], &["--allow-protected"]),
        ("touch a", &["--", "f"], &[]),
        ("touch out; git add -f out", &[], &["--ignored"]),
    ];
    for (inside, first, second) in cases {
        for (outside, log) in [("true", "inside first"), ("sed -i s/1/host/ f", "first")] {
            let project = repository(START);
            project.work(&format!("{inside}; {COMMIT}"));
            project.edit(outside);
            project.merge(&[&["--ours"], first].concat()).says("not on main");
            project.merge(second).ok();
            assert_eq!(project.log("main"), log, "{inside} / {outside}");
        }
    }
}

#[test]
fn undo_lets_parked_commits_be_merged_anew() {
    let project = repository(START);
    project.work(COMMIT);
    project.edit("sed -i s/1/host/ f");
    project.merge(&["--ours"]).ok();
    project.undo(&[]).ok();
    project.merge(&["--theirs"]).ok();
    assert_eq!(project.log("main"), "inside first");
}
