//! State is found by the project's path, and folders move.

use crate::project::{Steps, repository, with_and_without_git};

#[test]
fn another_project_at_the_same_path_does_not_adopt_a_sandbox() {
    for leave in ["mv $here ../moved", "rm -rf $here"] {
        with_and_without_git("seq 9 > f", |project| {
            project.work("touch new");
            project.edit(&format!("here=$PWD; {leave}; mkdir $here; cd $here; git init -q; echo other > f"));
            project.edit("git add f; git commit -qm unrelated");
            project.diff(&[]).refuses("project_replaced");
            project.merge(&[]).refuses("project_replaced");
            assert!(!project.exists("new"));
            project.sandtree(&["cp", "box:new", "../rescued"]).ok();
            project.sandtree(&["discard", "--force", "box"]).ok();
        });
    }
}

#[test]
fn a_restored_copy_is_the_same_project() {
    with_and_without_git("seq 9 > f", |project| {
        project.work("touch new");
        project.edit("here=$PWD; cd ..; mv $here moved; cp -a moved $here");
        project.merge(&[]).ok();
        assert!(project.exists("new"));
    });
}

#[test]
fn a_moved_project_is_told_where_its_sandboxes_are() {
    let project = repository("touch f");
    project.work("touch new");
    for command in ["ls", "diff", "merge box"] {
        let script = format!("here=$PWD; mv $here ../moved; cd -P .; $SANDTREE {command}; mv $PWD $here");
        project.host(&script).ok().says(&format!("when it was {}", project.project.display()));
    }
    project.merge(&[]).ok();
}
