//! One state file is cut short, emptied or overwritten. Each command does the right thing or refuses, and a forced
//! discard is always a way out.

use std::fs;
use std::path::{Path, PathBuf};

use sandtree_testkit::{Fixture, fixture, has_programs};

use crate::host::listed;
use crate::tracing::{MERGE, journalled_changes};
use crate::{MERGED, Steps, UNMERGED, is_full_sweep, succeeds_or_refuses, with_work};

/// `box` has merged one edit and has another, and a child. `other` has nothing to do with them.
const SCENE: &str = r#"
    st run --name other -- sh -c 'echo other >/tmp/own'
    st create box --hide '*.key' --disk 1G --allow-host example.com; st policy deny box example.com; echo >late.key
    st exec box -c 'sed -i s/1/one/ a; export A=1; echo 1 >$SANDTREE_ARTIFACTS/r.md; echo out'; st merge box
    st fork box child; st exec child -c 'echo child >b'; st merge child
    st exec box -c 'sed -i s/2/two/ a; sed -i s/1/one/ dirty; rm gone'; st stop box; sed -i s/5/host/ a dirty"#;

/// What `a`, `dirty` and `gone` or `b` hold after no merge, after the first, and after both.
const TREES: [&str; 3] = [
    "1 2 3 4 host 1 2 3 4 host gone\n",
    "one 2 3 4 host 1 2 3 4 host gone\n",
    "one two 3 4 host child one 2 3 4 host\n",
];

/// Each kind of file, from the project's state folder, with the damage that the sample does to it.
const FILES: &[(&str, Damage)] = &[
    ("sandboxes/box/record.json", Damage::Cut),
    ("sandboxes/child/record.json", Damage::Garbage),
    ("sandboxes/box/bases", Damage::Zeros),
    ("sandboxes/box/merges-*/ledger.json", Damage::Empty),
    ("sandboxes/box/merges-*/????????????????", Damage::Garbage),
    ("sandboxes/box/network/rules.json", Damage::Cut),
    ("sandboxes/box/hidden.json", Damage::Garbage),
    ("sandboxes/box/artifacts/index.json", Damage::Cut),
    ("sandboxes/box/pin/workspace/.git/index", Damage::Garbage),
    ("history/1/record.json", Damage::Cut),
    ("logs/box.*", Damage::Cut),
    // These are only caches and copies, so they are damaged together.
    (
        "heads/box.* history/1/???????????????? sandboxes/box/kept/* sandboxes/box/seen-*.json sandboxes/box/shell.json \
         sandboxes/box/disk-baseline.json sandboxes/box/output/*",
        Damage::Cut,
    ),
    ("sandboxes/box/kept/* sandboxes/box/seen-*.json", Damage::Garbage),
];

const CODES: &[&str] = &["state_damaged", "log_broken", "not_restorable", "nothing_to_undo"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    Cut,
    Empty,
    Zeros,
    Garbage,
}

impl Damage {
    pub fn do_to(self, file: &Path) {
        let (old, random) = (fs::read(file).unwrap(), &mut fastrand::Rng::with_seed(1));
        let new = match self {
            Self::Cut => old[..old.len() / 2].to_vec(),
            Self::Empty => Vec::new(),
            Self::Zeros => vec![0; old.len()],
            Self::Garbage => old.iter().map(|_| random.u8(..)).collect(),
        };
        // It may have another name, in the project's git folder.
        fs::remove_file(file).and_then(|()| fs::write(file, new)).unwrap();
    }
}

pub fn files(fixture: &Fixture, patterns: &str) -> Vec<PathBuf> {
    let found = fixture.script(&format!("cd ../state/projects/*; realpath -e {patterns}")).ok().stdout();
    found.lines().map(PathBuf::from).collect()
}

/// Gives how many commands refused.
fn use_all(fixture: &Fixture) -> usize {
    let tree = || fixture.script("cat $(ls | grep -v key) | xargs").ok().stdout();
    let mut refusals = 0;
    let mut attempt = |script: &str, prints: Option<&str>| {
        let outcome = fixture.script(script);
        // A base that is lost is a conflict, which writes nothing.
        let is_conflict = outcome.code() < 2 && outcome.stderr().contains("started from is not known");
        let is_done = !is_conflict && succeeds_or_refuses(&outcome, CODES);
        assert!(!is_done || prints.is_none_or(|expected| outcome.stdout() == expected), "{outcome}");
        refusals += usize::from(!is_done);
        is_done
    };
    attempt("st log box", None);
    attempt("st artifacts box --cat r.md", Some("1\n"));
    attempt("st diff box --name-status", Some("M\ta\nA\tb\nM\tdirty\nD\tgone\n"));
    attempt("st fork box earlier --at 1; st exec earlier -c 'head -qn1 a dirty; ls *.key || :'", Some("one\n1\n"));
    let mut merges = 1 + usize::from(attempt("st merge box", None));
    assert_eq!(tree(), TREES[merges]);
    while merges > 0 && attempt("st undo --project", None) {
        merges -= 1;
        assert_eq!(tree(), TREES[merges]);
    }
    attempt("st gc", None);
    assert!(!succeeds_or_refuses(&fixture.script("st discard box"), &["unmerged_work", "state_damaged"]));
    fixture.script("st run --name other -- cat /tmp/own; st discard --force box").ok().prints("other\n");
    fixture.script("! test -e ../state/projects/*/sandboxes/child || st discard --force child").ok();
    assert_eq!((listed(fixture), tree()), (vec!["other:stopped".into()], TREES[merges].into()));
    refusals
}

/// Every second kind of file, from `first` on.
fn damage_each(first: usize) {
    let lines = "1\n2\n3\n4\n5\n";
    let fixture =
        fixture!().with_files(&[("a", lines), ("gone", "gone\n")]).committed().with_files(&[("dirty", lines)]);
    fixture.script(SCENE).ok();
    fixture.settle();
    fixture.script("mkdir ../saved; cp -a ../state ../project ../saved").ok();
    assert_eq!(use_all(&fixture), 0);
    for &(patterns, sampled) in FILES.iter().skip(first).step_by(2) {
        let kinds = [Damage::Cut, Damage::Empty, Damage::Zeros, Damage::Garbage];
        for damage in kinds.into_iter().filter(|&kind| kind == sampled || is_full_sweep()) {
            println!("{damage:?}: {patterns}");
            fixture.settle();
            sandtree_files::remove_tree(&fixture.state).unwrap();
            fixture.script("rm -f *; cp -a ../saved/project/* .; cp -a ../saved/state ..").ok();
            files(&fixture, patterns).iter().for_each(|file| damage.do_to(file));
            use_all(&fixture);
        }
    }
}

#[test]
fn a_damaged_state_file_gives_an_error_or_the_right_result() {
    std::thread::scope(|scope| {
        scope.spawn(|| damage_each(0));
        damage_each(1);
    });
}

#[test]
fn a_damaged_journal_blocks_only_what_could_lose_work_and_says_how_to_go_on() {
    if !has_programs(&["strace"]) {
        return;
    }
    let make = || {
        let fixture = fixture!();
        fixture.script("st create other; st run --name box -- touch made").ok();
        fixture
    };
    let (steps, fixture) = (journalled_changes(&make(), MERGE), make());
    steps.iter().find(|step| step.line.contains("/committed")).unwrap().kill(&fixture, MERGE);
    Damage::Garbage.do_to(&files(&fixture, "journal/record.json")[0]);
    // The project has the file, so the sandbox seems to have no work.
    assert!(fixture.exists("made"));
    for command in ["st merge box", "st discard box", "st undo --project"] {
        fixture.script(command).refuses("state_damaged").says("and then remove").says("/journal\n");
    }
    fixture.script("st exec other -- true; st discard --force other").ok().says("a merge was cut short");
    fixture.script("rm -r ../state/projects/*/journal .sandtree-merge-*; st discard box; ls -A").ok().prints("made\n");
}

#[test]
fn a_damaged_record_of_an_old_merge_holds_up_no_new_one() {
    let fixture = with_work();
    // A file that is written back as it was makes a merge look through the history.
    fixture.script("mkdir -p $(echo ../state/projects/*)/history/1; git checkout -q a; sed -i s/5/5/ a").ok();
    fixture.script("echo '{' >$(echo ../state/projects/*)/history/1/record.json; st diff box").ok();
    fixture.script("sed -i s/5/host/ a; st undo --project").refuses("state_damaged").says("/history/1\n");
    assert_eq!(fixture.state(), UNMERGED);
    fixture.script("st merge box").ok();
    assert_eq!(fixture.state(), MERGED);
}

#[test]
fn an_undo_names_a_displaced_file_that_is_not_as_it_was() {
    let fixture = fixture!().with_files(&[("cut", "old\n"), ("whole", "old\n")]);
    fixture.script("st run --name box -- sh -c 'echo new | tee *'; st merge box").ok();
    Damage::Cut.do_to(&files(&fixture, "history/1/displaced/cut")[0]);
    let said = fixture.script("st undo --project").ok().says("cut is not as it was").stderr();
    assert!(!said.contains("whole is not"), "{said}");
}

#[test]
fn a_frozen_copy_in_use_outlasts_the_loss_of_its_hard_links() {
    let fixture = fixture!().with_files(&[("f", "frozen\n")]);
    fixture.script("st create box --frozen; echo later >f; st create later --frozen").ok();
    fs::remove_file(&files(&fixture, "sandboxes/box/pin/frozen.manifest")[0]).unwrap();
    fixture.script("st gc; st exec box -- cat f").ok().prints("frozen\n");
    assert_eq!(files(&fixture, "frozen/*.*").len(), 2);
    fixture.script("st discard box").ok();
    assert_eq!(files(&fixture, "frozen/*.*").len(), 1);
}

#[test]
fn a_layer_that_is_missing_is_named_and_nothing_runs_or_merges_without_it() {
    let fixture = fixture!();
    fixture.script("st run --name box -- touch 1; st fork box child; st exec child -- touch own; st stop child").ok();
    fixture.script("st exec box -- touch 2; st fork box later").ok();
    fixture.settle();
    let layer = files(&fixture, "sandboxes/box/layers/1-1").remove(0);
    fs::rename(&layer, fixture.root.join("aside")).unwrap();
    fixture.script("st exec child -- true").refuses("state_damaged").says("\"child\" lies on it");
    for command in ["st merge child", "st discard child", "st merge box", "st exec box -- true"] {
        fixture.script(command).refuses("state_damaged");
    }
    fs::rename(fixture.root.join("aside"), layer).unwrap();
    fixture.script("st merge child; st merge box; ls").ok().prints("1\n2\nown\n");
    let dropped = fixture.script("st discard --force box --json").ok().json();
    assert_eq!(dropped["discarded"], serde_json::json!(["later", "child", "box"]));
}
