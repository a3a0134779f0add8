//! A state folder that is read-only or really full, and a host that has no `/lib`.

use sandtree_testkit::{fixture, is_root, leave_out};

use crate::host::{as_mapped_root, can_mount, with_mounts};
use crate::{MERGED, Steps, UNMERGED, with_work};

/// Prints the status and the code of each command that must write there, and then what can still be read.
const ATTEMPTS: &str = r#"
    for command in 'run -- true' 'create new' 'exec box -- true' 'fork box new' 'merge box' 'undo box' 'cp box:a b' \
        'discard --force box'; do
        said=$($SANDTREE $command 2>&1) || echo $? $(echo "$said" | sed -n 's/^error\[\(.*\)\]: .*/\1/p; s/^hint: .*/hint/p')
    done
    $SANDTREE ls | grep -c box; $SANDTREE log box | grep -c 'call 1'"#;

#[test]
fn a_read_only_state_folder_refuses_each_change_and_loses_nothing() {
    let fixture = with_work();
    let expected = |code: &str| format!("125 {code} hint\n").repeat(8) + "1\n1\n";
    if can_mount(&fixture) {
        let setup = "mount --bind ../state ../state; mount -o remount,bind,ro ../state";
        with_mounts(&fixture, setup, ATTEMPTS).ok().prints(&expected("read_only"));
    }
    if !is_root() {
        let folders = "find ../state -name top -prune -o -type d -exec chmod";
        let script = format!("{folders} u-w {{}} +; {ATTEMPTS}; {folders} u+w {{}} +");
        fixture.script(&script).ok().prints(&expected("permission_denied"));
    }
    assert_eq!(fixture.state(), UNMERGED);
    fixture.script("st merge box").ok();
    assert_eq!(fixture.state(), MERGED);
}

#[test]
fn a_sandbox_that_has_filled_the_disk_can_be_dropped_and_the_others_then_merge() {
    let fixture = fixture!();
    if can_mount(&fixture) {
        let script = r#"$SANDTREE run --name box -- sh -c 'echo box >f'
            $SANDTREE run --name hog -- sh -c 'cat /dev/zero >big' || :
            cat /dev/zero >../state/rest || :
            for command in 'merge box' 'fork box new' 'run -- true'; do
                $SANDTREE $command 2>&1 | grep -c '^error.disk_full'
            done
            ls; $SANDTREE discard --force hog; $SANDTREE merge box --rm; cat f"#;
        let setup = "mkdir ../state; mount -t tmpfs -o size=4m none ../state";
        with_mounts(&fixture, setup, script).ok().prints("1\n1\n1\nbox\n");
    }
}

#[test]
fn a_host_with_no_lib_folder_works() {
    let fixture = fixture!();
    if !can_mount(&fixture) {
        return;
    }
    if !cfg!(target_arch = "x86_64") || !std::path::Path::new("/lib").is_symlink() {
        return leave_out("this host's programs need /lib");
    }
    let script = r#"cd $ROOT; mkdir new; mount -t tmpfs none new; cd new; mkdir lib64 old; ln -s usr/bin bin
        for folder in /usr /etc /proc /dev /sys $ROOT/project $ROOT/home $ROOT/temp; do
            mkdir -p .$folder; mount --rbind $folder .$folder
        done
        cp -L /lib64/ld-linux* lib64; touch sandtree; mount --bind $SANDTREE sandtree
        PATH=$PATH:/usr/sbin:/sbin pivot_root . old; umount -l /old; cd $ROOT/project
        unshare --map-user=1000 --map-group=1000 sh -ec "$1""#;
    let inside =
        "! test -e /lib; /sandtree run --name box -- sh -c 'test ! -e /lib && echo box >f'; /sandtree merge box";
    as_mapped_root(&fixture, script, inside).ok();
    assert_eq!(fixture.read("f"), "box\n");
}
