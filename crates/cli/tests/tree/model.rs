//! Random writes, forks, merges, discards and collections, against a model in which every sandbox is a plain copy.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use sandtree_testkit::{Fixture, fixture};

type Files = BTreeMap<String, String>;

const FOLDERS: &[&str] = &["p", "q", "p/r"];
const LIST: &str = "grep -r . . | sort";

#[derive(Clone)]
struct Copy {
    parent: Option<String>,
    files: Files,
    base: Files,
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
    match (random.u8(..12), copy.parent.clone()) {
        (0..=1, _) if tree.len() < 7 => {
            fixture.sandtree(&["fork", &name, &format!("s{number}")]).ok();
            tree.insert(
                format!("s{number}"),
                Copy { parent: Some(name.clone()), base: copy.files.clone(), files: copy.files.clone() },
            );
        }
        (2..=4, Some(parent)) => {
            let result = merged(&tree[&parent].files, &copy);
            fixture.sandtree(&["merge", &name]).exits(i32::from(result.is_none()));
            if let Some(files) = result {
                (tree.get_mut(&parent).unwrap().files, copy.base) = (files, copy.files.clone());
            }
        }
        (5, Some(_)) if tree.values().all(|other| other.parent.as_ref() != Some(&name)) => {
            fixture.sandtree(&["discard", "--force", &name]).ok();
            return drop(tree.remove(&name));
        }
        (6, _) => drop(fixture.sandtree(if random.bool() { &["gc"] } else { &["stop", "root"] }).ok()),
        (kind, _) => {
            let script: Vec<String> = (0..random.usize(1..4)).map(|_| edit(random, &mut copy.files)).collect();
            let leftover = if kind == 7 { "sleep 600 &" } else { "" };
            fixture.exec(&name, &format!("set -e; {}; {leftover}", script.join("; "))).ok();
        }
    }
    tree.insert(name, copy);
}

#[test]
fn a_tree_of_sandboxes_behaves_like_plain_copies() {
    let seeds: u64 = std::env::var("SANDTREE_TEST_SEEDS").map_or(30, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let (fixture, random, mut files) = (fixture!(), &mut Rng::with_seed(seed), Files::new());
        let script: Vec<String> = (0..12).map(|_| edit(random, &mut files)).collect();
        fixture.host(&format!("{}; $SANDTREE create root", script.join("; "))).ok();
        let mut tree = BTreeMap::from([("root".into(), Copy { parent: None, base: files.clone(), files })]);
        (0..40).for_each(|number| step(&fixture, random, &mut tree, number));
        tree.iter().for_each(|(name, copy)| _ = fixture.exec(name, LIST).prints(&listing(&copy.files)));
        fixture.host(&format!("$SANDTREE merge root && {LIST}")).prints(&listing(&tree["root"].files));
    }
}
