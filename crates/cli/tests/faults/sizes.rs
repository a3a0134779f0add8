//! Files of a terabyte that are all holes, many files, and paths longer than the kernel takes.

use sandtree_testkit::{fixture, has_programs};

use crate::Steps;

/// Reading one of these to its end takes minutes, so the sixteen would outlast the patience of `st`.
const SPARSE: &str = "for n in $(seq 16); do echo start >d/$n; truncate -s 1T d/$n; echo end >>d/$n; done";

/// Prints the ends of the last of them, and its size, unless the folder takes a megabyte or more.
const INSPECT: &str = "test $(du -sk d | cut -f1) -lt 1024; head -c6 d/16; tail -c4 d/16; stat -c %s d/16";
const INSPECTED: &str = "start\nend\n1099511627780\n";

#[test]
fn huge_sparse_files_are_forked_copied_merged_and_undone_without_being_filled_in() {
    let fixture = fixture!().with_files(&[("d/1", "")]).committed();
    let work = format!("echo small >d/16; git add d; git commit -qm small; {SPARSE}; sleep 600 &");
    fixture.script(&format!("st create box; st exec box -c '{work}'; st fork box child")).ok();
    fixture.exec("child", INSPECT).ok().prints(INSPECTED);
    fixture.script(&format!("mkdir ../out; st cp box:d ../out; cd ../out; {INSPECT}")).ok().prints(INSPECTED);
    fixture.script(&format!("st cp ../out/d child:/tmp; st exec child -c 'cd /tmp; {INSPECT}'")).ok().prints(INSPECTED);
    fixture.script("st diff box | grep -c '^Binary files'").ok().prints("16\n");
    fixture.script(&format!("st merge box; {INSPECT}")).ok().prints(INSPECTED);
    // One byte among the holes is a change.
    fixture.exec("box", "printf x | dd of=d/3 bs=1M seek=5000 conv=notrunc").ok();
    fixture.script("st diff box --name-status").ok().prints("M\td/3\n");
    fixture.script("st undo --project; st discard --force box; git status --short").ok().prints("");
}

#[test]
fn a_merge_of_many_files_syncs_them_before_the_first_is_in_place() {
    if !has_programs(&["strace"]) {
        return;
    }
    let fixture = fixture!().with_files(&[("1", "old\n")]);
    fixture.run("box", "for n in $(seq 1000); do echo $n >$n; done").ok();
    let trace = "strace -qf --seccomp-bpf -o ../trace -e syncfs,fsync,renameat2 $SANDTREE merge box; cat ../trace";
    let trace = fixture.script(trace).ok().stdout();
    let (before, after) = trace.split_once("renameat2(").unwrap();
    let is_whole = before.contains("syncfs(") && after.contains("syncfs(");
    assert!(is_whole || before.matches("fsync(").count() > 1000, "{before}");
    fixture.script("cat 1 1000; st undo --project; cat *").ok().prints("1\n1000\nold\n");
}

/// Makes a path of 6,000 bytes, with a file at its end.
const LONG: &str = "(name=$(printf %0200d 0); for n in $(seq 30); do mkdir $name; cd -P $name; done; echo end >f.md)";
const FIND: &str = "find . -name f.md -execdir cat {} +";

#[test]
fn a_path_longer_than_the_kernel_takes_is_forked_copied_harvested_undone_and_dropped() {
    let fixture = fixture!();
    fixture.script("st create box --disk 1G").ok();
    fixture.exec("box", &format!("{LONG}; (cd $SANDTREE_ARTIFACTS; {LONG}; echo 1 >near.md); sleep 600 &")).ok();
    fixture.script("st fork box busy; st stop box; st fork box idle").ok();
    for name in ["busy", "idle"] {
        fixture.exec(name, FIND).ok().prints("end\n");
    }
    fixture.script(&format!("st cp box:. ../out; cd ../out; {FIND}")).ok().prints("end\n");
    fixture.script("st artifacts box --save ../saved >&2; ls ../saved").ok().prints("near.md\n").says("00000");
    fixture.script("st undo box; st exec box -- ls").ok().prints("");
    fixture.script("st discard --force box; ls -A ../state/projects/*/sandboxes").ok().prints("");
}

#[test]
fn folders_too_deep_to_copy_stop_the_fork_of_a_busy_parent_by_name_and_not_that_of_an_idle_one() {
    let fixture = fixture!();
    fixture.script("st create box; st exec box -c 'mkdir -p /tmp/deep/$(printf d/%.0s $(seq 600)); sleep 600 &'").ok();
    fixture.script("st fork box child").refuses("io").says("nested too deeply in").says("/tmp/deep");
    fixture.script("st stop box; st fork box child; st exec child -- ls /tmp/deep").ok().prints("d\n");
}

#[test]
fn diff_says_which_file_is_too_large_for_its_patch() {
    let fixture = fixture!();
    let diff =
        fixture.script("st run -- sh -c 'truncate -s 1G big; echo x >small' 2>/dev/null; st diff >../patch").ok();
    assert!(!diff.says("big is too large for a patch").stderr().contains("small"));
    fixture.script("git apply --exclude big ../patch; ls").ok().prints("small\n");
}
