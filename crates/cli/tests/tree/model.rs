//! Random writes, forks, merges, undos, discards and collections, against a model in which every sandbox is a plain copy.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use sandtree_testkit::{Fixture, fixture};

type Files = BTreeMap<String, String>;

const FOLDERS: &[&str] = &["p", "q", "p/r"];
const LIST: &str = "grep -r . . | sort -t: -k1,1";

#[derive(Clone)]
struct Copy {
    parent: Option<String>,
    files: Files,
    base: Files,
    /// The files at its start, and at the end of each call.
    calls: Vec<Files>,
    /// For each call or merge that has not been taken back, the files before it.
    steps: Vec<(Files, Option<Merge>)>,
}

/// The child, with its base and its files then.
type Merge = (String, Files, Files);

impl Copy {
    fn new(parent: Option<String>, files: Files) -> Self {
        Self { parent, base: files.clone(), calls: vec![files.clone()], files, steps: Vec::new() }
    }
}

/// The child then brings the same changes again.
fn forget((name, base, files): Merge, tree: &mut BTreeMap<String, Copy>) {
    let Some(child) = tree.get_mut(&name) else { return };
    for path in base.keys().chain(files.keys()).filter(|path| base.get(*path) != files.get(*path)) {
        child.base.remove(path);
        child.base.extend(base.get(path).map(|line| (path.clone(), line.clone())));
    }
}

fn listing(files: &Files) -> String {
    files.iter().map(|(path, line)| format!("./{path}:{line}\n")).collect()
}

/// Changes `files`, and gives the script that does the same.
fn edit(random: &mut Rng, files: &mut Files) -> String {
    let folder = random.choice(FOLDERS).unwrap();
    let (path, line) = (format!("{folder}/{}", random.char('a'..='d')), random.u32(..).to_string());
    match random.u8(..8) {
        0 => {
            files.retain(|path, _| !path.starts_with(&format!("{folder}/")));
            format!("rm -rf {folder}")
        }
        1 => {
            files.retain(|path, _| !path.starts_with("q/"));
            let moved: Vec<_> = files.extract_if(.., |path, _| path.starts_with("p/r/")).collect();
            files.extend(moved.into_iter().map(|(path, line)| (path.replace("p/r/", "q/"), line)));
            "rm -rf q; mkdir -p p/r; mv p/r q".into()
        }
        2 | 3 => {
            files.remove(&path);
            format!("rm -f {path}")
        }
        _ => {
            files.insert(path.clone(), line.clone());
            format!("mkdir -p {folder}; echo {line} >{path}")
        }
    }
}

/// `None` on a conflict.
fn merged(parent: &Files, child: &Copy) -> Option<Files> {
    let mut result = parent.clone();
    for path in child.files.keys().chain(child.base.keys()).collect::<BTreeSet<_>>() {
        let (base, ours, theirs) = (child.base.get(path), parent.get(path), child.files.get(path));
        match theirs {
            _ if theirs == base || theirs == ours => None,
            _ if ours != base => return None,
            Some(line) => result.insert(path.clone(), line.clone()),
            None => result.remove(path),
        };
    }
    Some(result)
}

fn step(fixture: &Fixture, random: &mut Rng, tree: &mut BTreeMap<String, Copy>, number: usize) {
    let name = random.choice(tree.keys()).unwrap().clone();
    let mut copy = tree[&name].clone();
    match (random.u8(..15), copy.parent.clone()) {
        (0..=1, _) if tree.len() < 7 => {
            let (child, call) = (format!("s{number}"), random.usize(..2 * copy.calls.len()));
            let at = if call < copy.calls.len() { format!("--at {call}") } else { String::new() };
            fixture.host(&format!("$SANDTREE fork {name} {child} {at}")).ok();
            tree.insert(child, Copy::new(Some(name.clone()), copy.calls.get(call).unwrap_or(&copy.files).clone()));
        }
        (2..=4, Some(parent)) => {
            let result = merged(&tree[&parent].files, &copy);
            fixture.sandtree(&["merge", &name]).exits(i32::from(result.is_none()));
            if let Some(files) = result {
                let (parent, merge) = (tree.get_mut(&parent).unwrap(), (name.clone(), copy.base, copy.files.clone()));
                parent.steps.extend((parent.files != files).then(|| (parent.files.clone(), Some(merge))));
                (parent.files, copy.base) = (files, copy.files.clone());
            }
        }
        (5, Some(_)) if tree.values().all(|other| other.parent.as_ref() != Some(&name)) => {
            fixture.sandtree(&["discard", "--force", &name]).ok();
            return drop(tree.remove(&name));
        }
        (6, _) => drop(fixture.sandtree(if random.bool() { &["gc"] } else { &["stop", "root"] }).ok()),
        (12.., _) => {
            let undo = fixture.sandtree(&["undo", &name]);
            let Some((files, merge)) = copy.steps.pop() else { return drop(undo.refuses("nothing_to_undo")) };
            undo.ok();
            copy.files = files;
            merge.into_iter().for_each(|merge| forget(merge, tree));
        }
        (kind, _) => {
            // The model has no folders, so each call also changes a file.
            copy.steps.push((copy.files.clone(), None));
            copy.files.insert(name.clone(), number.to_string());
            // With that many files, the kernel is asked what has changed.
            let many = if kind == 8 { "mkdir -p many; seq -f many/%g 70 | xargs touch;" } else { "" };
            let script: Vec<String> = (0..random.usize(1..4)).map(|_| edit(random, &mut copy.files)).collect();
            let leftover = if kind == 7 { "sleep 600 &" } else { "" };
            fixture
                .exec(&name, &format!("set -e; echo {number} >{name}; {many} {}; {leftover}", script.join("; ")))
                .ok();
            copy.calls.push(copy.files.clone());
        }
    }
    tree.insert(name, copy);
}

#[test]
fn a_tree_of_sandboxes_behaves_like_plain_copies() {
    let seeds: u64 = std::env::var("SANDTREE_TEST_SEEDS").map_or(20, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let (fixture, random, mut files) = (fixture!(), &mut Rng::with_seed(seed), Files::new());
        let script: Vec<String> = (0..12).map(|_| edit(random, &mut files)).collect();
        fixture.host(&format!("{}; $SANDTREE create root", script.join("; "))).ok();
        let mut tree = BTreeMap::from([("root".into(), Copy::new(None, files))]);
        (0..40).for_each(|number| step(&fixture, random, &mut tree, number));
        tree.iter().for_each(|(name, copy)| _ = fixture.exec(name, LIST).prints(&listing(&copy.files)));
        fixture.host(&format!("$SANDTREE merge root && {LIST}")).prints(&listing(&tree["root"].files));
    }
}
