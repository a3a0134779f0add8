//! Both sides change a path: the project's edit survives, or it is a conflict.

use crate::project::{LINES, Steps, lines_with, repository, with_and_without_git};

#[test]
fn edits_to_different_lines_both_survive() {
    with_and_without_git("seq 9 > f", |project| {
        project.work("sed -i s/1/box/ f");
        project.edit("sed -i s/9/host/ f");
        project.merge(&[]).ok();
        assert_eq!(project.read("f"), lines_with(&[("1", "box"), ("9", "host")]));
    });
}

#[test]
fn a_conflict_writes_nothing_at_all() {
    let pairs = [
        ("sed -i s/5/box/ f", "sed -i s/5/host/ f"),
        ("rm f", "echo host >> f"),
        ("rm f", "chmod +x f"),
        ("echo box >> f", "rm f"),
        ("echo box >> f", "mv f renamed"),
        ("echo box > new", "echo host > new"),
        ("mkdir new; touch new/f", "echo host > new"),
        ("echo box > new", "mkdir new"),
        ("chmod 600 f", "chmod 755 f"),
        ("rm -r d", "echo host >> d/f"),
        ("mv d e", "echo host >> d/f"),
        ("rm -r d; touch d", "touch d/new"),
        ("touch d/new", "rm -r d; touch d"),
        ("ln -sfn box link", "ln -sfn host link"),
        ("rm f; ln -s d f", "echo host >> f"),
    ];
    for (inside, outside) in pairs {
        with_and_without_git("seq 9 > f; mkdir d; seq 9 > d/f; ln -s f link", |project| {
            project.work(&format!("{inside}; touch harmless"));
            let old = project.tree();
            project.edit(outside);
            project.merge_writes_nothing(&[]).says("error[conflict]");
            let host = project.tree();
            project.merge(&["--ours"]).ok();
            let merged = project.tree();
            for path in old.keys().chain(host.keys()).filter(|path| old.get(*path) != host.get(*path)) {
                assert_eq!(merged.get(path), host.get(path), "{inside} / {outside}");
            }
            assert!(project.exists("harmless"));
        });
    }
}

#[test]
fn a_conflict_is_settled_as_asked_and_other_lines_still_merge() {
    let marked = "<<<<<<< project\nhost\n=======\nbox\n>>>>>>> sandbox";
    for (flag, status, middle) in [("--markers", 1, marked), ("--ours", 0, "host"), ("--theirs", 0, "box")] {
        with_and_without_git("seq 9 > f", |project| {
            project.work("sed -i 's/1/top/; s/5/box/' f");
            project.edit("sed -i 's/9/end/; s/5/host/' f");
            project.merge(&[flag]).exits(status);
            assert_eq!(project.read("f"), lines_with(&[("1", "top"), ("5", middle), ("9", "end")]));
            project.diff(&[]).ok().prints("");
        });
    }
}

#[test]
fn theirs_removes_no_file_that_the_sandbox_never_had() {
    with_and_without_git("mkdir d; touch d/f", |project| {
        project.work("rm -r d; touch d");
        project.edit("touch d/newer");
        project.merge_writes_nothing(&["--theirs"]).says("move those away");
        project.edit("mv d/newer .");
        project.merge(&[]).ok();
    });
}

#[test]
fn the_same_change_on_both_sides_is_no_conflict() {
    with_and_without_git("seq 9 > f; touch old", |project| {
        let script = "sed -i s/5/same/ f; rm old; mkdir d; echo same > d/new";
        project.work(script);
        project.edit(script);
        let before = project.tree();
        project.merge(&[]).ok();
        assert_eq!(project.tree(), before);
    });
}

#[test]
fn what_both_sides_deleted_and_the_host_restored_after_a_merge_stays() {
    with_and_without_git("mkdir d; echo old | tee f d/f", |project| {
        project.work("rm -r f d");
        project.edit("rm -r f d");
        project.merge(&[]).ok();
        project.edit("mkdir d; echo old | tee f d/f");
        project.merge(&[]).ok();
        project.edit("cat f d/f").prints("old\nold\n");
    });
}

#[test]
fn mode_and_contents_merge_apart() {
    with_and_without_git("seq 9 > f", |project| {
        project.work("chmod 755 f");
        project.edit("echo host > f");
        project.merge(&[]).ok();
        project.edit("stat -c %a f; cat f").prints("755\nhost\n");
    });
}

#[test]
fn a_second_merge_brings_only_what_is_new() {
    with_and_without_git("seq 9 > f; touch old", |project| {
        project.work("sed -i s/1/box/ f; echo box > new; rm old");
        project.merge(&[]).ok();
        project.edit("sed -i s/box/corrected/ f; rm new; echo back > old");
        project.diff(&[]).ok().prints("");
        project.work("sed -i s/9/again/ f");
        project.merge(&[]).ok();
        assert_eq!(project.read("f"), lines_with(&[("1", "corrected"), ("9", "again")]));
        project.edit("ls; cat old").prints("f\nold\nback\n");
    });
}

#[test]
fn after_a_merge_the_base_is_the_sandboxes_version() {
    with_and_without_git("seq 9 > f", |project| {
        project.work("sed -i s/1/box/ f");
        project.edit("sed -i s/9/host/ f");
        project.merge(&[]).ok();
        project.work("sed -i s/5/again/ f");
        project.merge(&[]).ok();
        assert_eq!(project.read("f"), lines_with(&[("1", "box"), ("5", "again"), ("9", "host")]));
    });
}

#[test]
fn a_file_deleted_inside_after_it_was_merged_goes_unless_it_was_edited() {
    with_and_without_git("", |project| {
        project.work("mkdir d; echo box > d/new; echo box > edited");
        project.merge(&[]).ok();
        project.work("rm -r d");
        project.merge(&[]).ok();
        project.edit("ls; echo host >> edited").prints("edited\n");
        project.work("rm edited");
        project.merge_writes_nothing(&[]);
    });
}

#[test]
fn dirty_staged_and_untracked_files_are_their_own_base() {
    let project = repository("echo committed | tee dirty staged");
    project.edit("seq 9 | tee dirty staged untracked; git add staged");
    project.work("sed -i s/1/box/ dirty staged untracked");
    project.edit("sed -i s/9/host/ dirty staged untracked");
    project.merge(&[]).ok();
    for file in ["dirty", "staged", "untracked"] {
        assert_eq!(project.read(file), lines_with(&[("1", "box"), ("9", "host")]));
    }
}

#[test]
fn a_folder_that_the_host_renames_into_place_is_not_taken_for_the_base() {
    for inside in ["echo box > d/f", "rm -r d"] {
        with_and_without_git("mkdir d other; echo old > d/f; echo precious | tee other/f other/g", |project| {
            project.work(inside);
            project.edit("mv d away; mv other d");
            project.merge_writes_nothing(&[]);
        });
    }
}

#[test]
fn an_edit_that_keeps_size_and_time_is_still_seen() {
    with_and_without_git("echo old > f; touch -d 2001-01-01 f", |project| {
        project.work("echo box > f");
        project.edit("echo new > f; touch -d 2001-01-01 f");
        project.merge_writes_nothing(&[]);
    });
}

#[test]
fn a_change_made_on_top_of_the_projects_later_edit_merges() {
    if !sandtree_testkit::follows_project() {
        return;
    }
    with_and_without_git("seq 9 > f", |project| {
        project.work("true");
        project.edit("echo host >> f");
        project.work("echo box >> f");
        project.merge(&[]).ok();
        assert_eq!(project.read("f"), format!("{LINES}host\nbox\n"));
    });
}

#[test]
fn a_changed_file_with_no_known_base_is_a_conflict() {
    let project = repository("echo ignored > .gitignore; seq 9 > ignored");
    project.work("sed -i s/1/box/ ignored");
    project.edit("sed -i s/9/host/ ignored");
    project.merge_writes_nothing(&["--ignored"]).says("is not known");
}

#[test]
fn line_ends_are_merged_byte_for_byte() {
    let crlf = |text: String| text.replace('\n', "\r\n");
    let test = |project: &sandtree_testkit::Fixture| {
        assert_eq!(project.read("f"), crlf(LINES.into()));
        project.work("sed -i s/1/box/ f");
        project.edit("sed -i s/9/host/ f");
        project.merge(&[]).ok();
        assert_eq!(project.read("f"), crlf(lines_with(&[("1", "box"), ("9", "host")])));
    };
    with_and_without_git(r"seq 9 | sed 's/$/\r/' > f", test);
    let converting = repository("seq 9 > f");
    converting.edit("git config core.autocrlf true; rm f; git checkout -q f; git update-index --force-write-index");
    test(&converting);
}

#[test]
fn binary_and_large_files_merge_whole_or_conflict() {
    for fill in [r"printf '1\n\0\n2\n3\n4\n'", "yes 123456789 | head -c 17000000"] {
        with_and_without_git(&format!("{fill} > f"), |project| {
            let sum = project.work("echo box >> f; cksum f").stdout();
            project.merge(&[]).ok();
            project.edit("cksum f").prints(&sum);
            let sum = project.work("echo again >> f; cksum f").stdout();
            let ours = project.edit("printf X | dd of=f conv=notrunc status=none; cksum f").stdout();
            project.merge(&[]).exits(1).says("binary or too large");
            project.merge(&["--markers"]).exits(1);
            project.edit("cksum f").prints(&ours);
            project.merge(&["--theirs"]).ok();
            project.edit("cksum f").prints(&sum);
        });
    }
}
