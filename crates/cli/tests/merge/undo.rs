//! `undo --project` is a merge of the reverse, so it keeps later edits.

use crate::project::{Steps, lines_with, plain, repository, with_and_without_git};

#[test]
fn undo_keeps_later_edits() {
    with_and_without_git("seq 9 > f; echo old > gone", |project| {
        project.work("sed -i s/1/box/ f; rm gone; mkdir d; touch d/new");
        project.merge(&[]).ok();
        project.edit("sed -i s/9/later/ f; touch d/later");
        project.undo(&[]).ok();
        assert_eq!(project.read("f"), lines_with(&[("9", "later")]));
        project.edit("cat gone; ls d").prints("old\nlater\n");
    });
}

#[test]
fn undo_goes_back_one_merge_at_a_time_and_the_work_can_be_merged_again() {
    with_and_without_git("echo 0 > f", |project| {
        project.undo(&[]).refuses("nothing_to_undo");
        let mut trees = Vec::new();
        for round in 1..4 {
            trees.push(project.tree());
            project.work(&format!("echo {round} > f; touch new{round}"));
            project.merge(&[]).ok();
        }
        let last = project.tree();
        for tree in trees.iter().rev() {
            project.undo(&[]).ok();
            assert_eq!(project.tree(), *tree);
        }
        project.undo(&[]).refuses("nothing_to_undo");
        project.merge(&[]).ok();
        assert_eq!(project.tree(), last);
    });
}

#[test]
fn undo_that_conflicts_writes_nothing() {
    with_and_without_git("echo old > f", |project| {
        project.work("echo box > f; touch new");
        project.merge(&[]).ok();
        project.edit("echo later > f");
        project.undo(&[]).exits(1).says("error[conflict]");
        project.edit("cat f new").prints("later\n");
        project.undo(&["--ours"]).ok();
        project.edit("cat f; ls").prints("later\nf\n");
    });
}

#[test]
fn undo_gives_back_what_theirs_or_markers_overwrote() {
    for flag in ["--theirs", "--markers"] {
        let project = plain("echo old > f");
        project.work("echo box > f");
        project.edit("echo unsaved day > f");
        project.merge(&[flag]);
        assert!(project.read("f").contains("box"));
        project.undo(&[]).ok();
        assert_eq!(project.read("f"), "unsaved day\n");
        project.merge_writes_nothing(&[]);
    }
}

#[test]
fn undo_after_rm_keeps_a_copy_of_what_it_takes_out() {
    let project = plain("echo old > f");
    project.work("echo box > f");
    project.merge(&["--rm"]).ok();
    project.work("touch namesake");
    let said = project.undo(&[]).ok().stderr();
    let folder = said.split_once("are kept in ").unwrap().1.trim();
    assert_eq!((project.read("f"), project.read(format!("{folder}/f"))), ("old\n".into(), "box\n".into()));
    project.diff(&["--name-status"]).ok().prints("A\tnamesake\n");
}

#[test]
fn undo_takes_back_commits_and_keeps_what_is_staged() {
    let project = repository("touch f g");
    project.work("echo box > f; git commit -qam inside; git branch side");
    project.merge(&[]).ok();
    project.edit("echo host > g; git add g");
    project.undo(&[]).ok();
    assert_eq!(project.log("--all"), "first");
    project.has_status("M  g\n");
    project.merge(&[]).ok();
    assert_eq!([project.log("main"), project.log("side")], ["inside first"; 2]);
    project.has_status("M  g\n");
}

#[test]
fn undo_leaves_a_branch_that_has_moved_since() {
    let project = repository("touch f g");
    project.work("echo box > f; git commit -qam inside");
    project.merge(&[]).ok();
    project.edit("echo host > g; git commit -qam later");
    project.undo(&[]).ok().says("main has moved since");
    assert_eq!(project.log("main"), "later inside first");
    project.has_status(" M f\n");
}
