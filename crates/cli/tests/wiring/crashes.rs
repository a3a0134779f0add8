//! `wire` and `unwire`, cut short.

use sandtree_testkit::{Fixture, has_programs, snapshot};

use crate::configs::with_configs;
use crate::tracing::calls;

const WIRE: &[&str] = &["wire", "claude"];
const UNWIRE: &[&str] = &["unwire", "claude"];

fn files(fixture: &Fixture) -> [String; 2] {
    [".claude/settings.json", ".claude.json"].map(|file| fixture.read(fixture.home.join(file)))
}

#[test]
fn a_kill_leaves_each_file_whole_and_the_next_run_finishes() {
    if !has_programs(&["strace"]) {
        return;
    }
    let fixture = with_configs();
    let (before, old) = (snapshot(&fixture.home, &[]), files(&fixture));
    let renames =
        |command| Vec::from_iter(calls(&fixture, command).into_iter().filter(|call| call.name.starts_with("rename")));
    let (wiring, new, unwiring) = (renames(WIRE), files(&fixture), renames(UNWIRE));
    assert!(wiring.len() > 2 && unwiring.len() == 2, "{wiring:?} {unwiring:?}");
    for (command, call) in wiring.iter().map(|call| (WIRE, call)).chain(unwiring.iter().map(|call| (UNWIRE, call))) {
        if command == UNWIRE {
            fixture.sandtree(WIRE).ok();
        }
        call.kill(&fixture, command);
        let now = files(&fixture);
        assert!((0..2).all(|index| now[index] == old[index] || now[index] == new[index]), "{call:?}");
        // Until there is a record, nothing says that there is anything to undo.
        if command == WIRE && now == old {
            fixture.sandtree(WIRE).ok();
        }
        fixture.sandtree(UNWIRE).ok();
        assert_eq!(snapshot(&fixture.home, &[]), before, "{call:?}");
    }
}
