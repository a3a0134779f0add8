//! What the host would run or trust unseen is held back.

use sandtree_testkit::Fixture;

use crate::project::{Steps, repository, with_and_without_git};

/// All that `script` does is held back, while other work merges. `--allow-protected` is the control.
#[track_caller]
fn is_held_back(project: &Fixture, script: &str) {
    let before = project.tree();
    project.work(&format!("{script}\ntouch ordinary"));
    project.merge(&[]).exits(3).says("held back");
    project.edit("rm ordinary");
    assert_eq!(project.tree(), before, "{script}");
    project.sandtree(&["discard", "box"]).refuses("unmerged_work");
    project.merge(&["--allow-protected", "--rm"]).ok().says("dropped");
    assert_ne!(project.tree(), before, "{script}");
}

#[test]
fn protected_paths_are_held_back_at_any_depth_and_in_any_case() {
    let paths = ".mcp.json .envrc .claude/settings.json .claude/hooks/x .vscode/tasks.json .husky/pre-commit \
        deep/er/.envrc .ENVRC .Claude/Settings.JSON .envrc. sandtree.toml";
    with_and_without_git("", |project| {
        for path in paths.split(' ') {
            is_held_back(project, &format!("mkdir -p $(dirname {path}); touch {path}"));
        }
    });
}

#[test]
fn a_protected_file_is_not_changed_made_executable_or_deleted() {
    with_and_without_git("echo old > .envrc", |project| {
        for script in ["echo box >> .envrc", "chmod +x .envrc", "rm .envrc"] {
            is_held_back(project, script);
        }
    });
}

#[test]
fn a_symlink_cannot_stand_in_for_a_protected_folder() {
    with_and_without_git("mkdir payload; touch payload/tasks.json", |project| {
        is_held_back(project, "ln -s payload .vscode");
    });
}

#[test]
fn what_a_protected_link_points_to_is_protected() {
    let start = "mkdir conf; touch conf/env; ln -s conf/env .envrc; ln -s agent .claude";
    with_and_without_git(start, |project| {
        is_held_back(project, "echo box > conf/env");
        is_held_back(project, "mkdir agent; touch agent/settings.json");
    });
}

#[test]
fn what_a_protected_link_deeper_in_the_project_points_to_is_protected() {
    let start =
        "mkdir -p a/b .husky; ln -s ../../env a/b/.envrc; ln -s ../editor a/.vscode; ln -s ../lint .husky/pre-push";
    with_and_without_git(start, |project| {
        for script in ["touch env", "mkdir editor; touch editor/tasks.json", "touch lint"] {
            is_held_back(project, script);
        }
        project.work("touch editor/notes");
        project.merge(&[]).ok();
    });
}

#[test]
fn hooks_and_config_that_git_takes_from_the_tree_are_protected() {
    let project = repository("mkdir scripts; touch scripts/lint shared.cfg");
    project.edit("mkdir -p .git/hooks; ln -s ../../scripts/lint .git/hooks/pre-push");
    is_held_back(&project, "echo box > scripts/lint");
    project.edit("git config core.hooksPath tools/hooks; git config include.path ../shared.cfg");
    is_held_back(&project, "ln -s scripts tools");
    project.edit("rm tools");
    is_held_back(&project, "mkdir -p tools/hooks; touch tools/hooks/pre-commit");
    is_held_back(&project, "echo '# box' > shared.cfg");
}

#[test]
fn notable_files_merge_and_are_pointed_out() {
    with_and_without_git("", |project| {
        project.work("mkdir -p .github/workflows; touch .github/workflows/ci.yml Makefile Cargo.lock AGENTS.md");
        for outcome in [project.diff(&[]), project.merge(&[])] {
            let outcome = outcome.ok().says("ci.yml: CI workflow").says("Makefile: build configuration");
            outcome.says("Cargo.lock: lock file").says("AGENTS.md: instructions for agents");
        }
        project.edit("cat .github/workflows/ci.yml Makefile Cargo.lock AGENTS.md");
    });
}

#[test]
fn a_commit_that_changes_a_protected_path_does_not_move_the_branch() {
    let commit = "touch .envrc f; git add -A; git commit -qm bad";
    for (script, status) in [(commit.into(), 3), (format!("{commit}; git rm -q .envrc; git commit -qm hidden"), 0)] {
        let project = repository("");
        project.work(&script);
        project.merge(&[]).exits(status).says("is protected");
        assert_eq!(project.log("main"), "first");
        assert!(project.log("sandtree/box").ends_with("bad first"));
        project.has_status("?? f\n");
        project.merge(&["--allow-protected"]).ok();
        assert_eq!(project.log("main"), project.log("sandtree/box"));
        project.has_status("");
    }
}
