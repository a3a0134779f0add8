//! A link that breaks at any byte leaves the old state or the new, and nothing else.

use std::os::unix::fs::symlink;
use std::path::Path;

use super::rig::*;

fn edit(root: &Path) {
    write(root.join("changed"), "new ".repeat(10));
    write(root.join("folder/added"), "added");
    remove(&root.join("deleted"));
    symlink("changed", root.join("link")).unwrap();
}

/// Breaks the link ever later, until a transfer gets through.
fn break_everywhere(outwards: bool) {
    for bytes in (0..).step_by(7) {
        let mut rig = Rig::new();
        write(rig.local.join("changed"), "old");
        write(rig.local.join("deleted"), "");
        rig.near.push().unwrap();
        write(rig.far.join("earlier"), "finished work");
        rig.near.pull().unwrap();
        // This returns only once the relay has passed on all that came before.
        rig.near.pull().unwrap();
        let (from, to) =
            if outwards { (rig.local.clone(), rig.far.clone()) } else { (rig.far.clone(), rig.local.clone()) };
        edit(&from);
        let (old, new) = (view(&to), view(&from));
        let mut traffic = rig.traffic.lock().unwrap();
        traffic.limit = Some(traffic.bytes + bytes);
        drop(traffic);

        let result = if outwards { rig.near.push() } else { rig.near.pull() };
        assert_eq!(rig.near.pull().unwrap_err().code, "link_lost");
        rig.hang_up();
        assert_eq!(names(to.parent().unwrap()), [Path::new("work")]);
        let Err(error) = result else {
            assert!(bytes > 200);
            return assert_eq!(view(&to), new);
        };
        assert_eq!(error.code, "link_lost");
        // Of a push, it may be only the answer that is lost.
        assert!(view(&to) == old || outwards && view(&to) == new, "after {bytes} bytes: {:#?}", view(&to));
    }
}

#[test]
fn a_pull_is_whole_or_not_at_all() {
    break_everywhere(false);
}

#[test]
fn a_push_is_whole_or_not_at_all() {
    break_everywhere(true);
}
