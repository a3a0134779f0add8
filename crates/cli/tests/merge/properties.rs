//! Random work, from seeds. `SANDTREE_TEST_SEEDS` gives their number, or a range such as `17..18`.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use fastrand::Rng;
use sandtree_testkit::{Fixture, Node, Snapshot};

use crate::project::{Steps, plain, repository};

const START: &str = "mkdir -p a/a a/b b/c; ln -s a/c c; for f in d a/c a/d a/a/a a/b/d b/a b/c/b; do seq 9 > $f; done";

fn seeds() -> Range<u64> {
    let setting = std::env::var("SANDTREE_TEST_SEEDS").unwrap_or_else(|_| "16".into());
    let (first, end) = setting.split_once("..").unwrap_or(("0", &setting));
    first.parse().unwrap()..end.parse().unwrap()
}

/// Odd seeds have git.
fn project_for(seed: u64) -> Fixture {
    println!("seed {seed}; alone: SANDTREE_TEST_SEEDS={seed}..{}", seed + 1);
    if seed % 2 == 1 { repository(START) } else { plain(START) }
}

/// A command that fits `tree` and follows no link. Any line that it writes is one that nothing else writes.
fn operation(random: &mut Rng, tree: &Snapshot) -> Option<String> {
    let mut any = |is_fit: fn(&Node) -> bool| {
        let paths: Vec<_> =
            tree.iter().filter(|(_, node)| is_fit(node)).map(|(path, _)| path.to_str().unwrap()).collect();
        random.choice(paths)
    };
    let (file, folder) =
        (any(|node| matches!(node, Node::File { .. })), any(|node| matches!(node, Node::Folder { .. })));
    let (old, other) = (any(|_| true), any(|node| !matches!(node, Node::Folder { .. })));
    let place = folder.filter(|_| random.u8(0..4) > 0).map_or(String::new(), |folder| format!("{folder}/"));
    let new = Some(format!("{place}{}", random.char('a'..='e'))).filter(|path| !tree.contains_key(Path::new(path)));
    let (word, line) = (format!("w{:x}", random.u64(..)), random.u8(1..10));
    Some(match random.u8(0..19) {
        0 | 1 => format!("echo {word} > {}", new?),
        2 => format!("echo {word} > {}", file?),
        3 => format!("echo {word} >> {}", file?),
        4 => format!("sed -i '{line}s/.*/{word}/' {}", file?),
        5 => format!("sed -i '{line}i {word}' {}", file?),
        6 => format!("sed -i {line}d {}", file?),
        7 => format!("rm {}", other?),
        8 => format!("rm -r {}", folder?),
        9 => format!("mkdir {}", new?),
        10 | 11 => {
            let (old, new) = (old?, new?);
            (!Path::new(&new).starts_with(old)).then(|| format!("mv -T {old} {new}"))?
        }
        12 => format!("cp -p {} moving; mv -T moving {}", file?, other?),
        13 => format!("ln -s {word} {}", new?),
        14 => format!("ln {} {}", file?, new?),
        15 => format!("chmod {} {}", random.choice(["600", "640", "644", "755"])?, file?),
        16 => format!("chmod {} {}", random.choice(["700", "750", "755"])?, folder?),
        _ => {
            let make = random.choice([format!("echo {word} >"), "mkdir".into(), format!("ln -s {word}")])?;
            format!("rm -r {0}; {make} {0}", old?)
        }
    })
}

/// Makes up to `most` random changes to the folder of `model`, and gives them as a script.
fn change(random: &mut Rng, model: &Fixture, most: usize) -> String {
    let mut script = String::new();
    for _ in 0..random.usize(1..=most) {
        let tree = model.tree();
        let command = std::iter::repeat_with(|| operation(random, &tree)).flatten().next().unwrap();
        model.edit(&command);
        script += &format!("{command}\n");
    }
    script
}

#[test]
fn random_work_merges_to_the_tree_that_it_gives_on_a_plain_folder() {
    for seed in seeds() {
        let (project, model, mut random) = (project_for(seed), plain(START), Rng::with_seed(seed));
        let is_live = random.bool();
        project.sandtree(&["create", "box"]).ok();
        let mut trees = Vec::new();
        for _ in 0..3 {
            let script = change(&mut random, &model, 14);
            println!("{script}");
            if is_live {
                project.exec("box", &format!("(set -e; {script})")).ok()
            } else {
                project.work(&script)
            };
            trees.push(project.tree());
            project.merge(&[]).ok();
            assert_eq!(project.tree(), model.tree(), "seed {seed}");
            project.diff(&["--name-status"]).ok().prints("");
        }
        trees.push(project.tree());
        trees.dedup();
        for tree in trees.iter().rev().skip(1) {
            project.undo(&[]).ok();
            assert_eq!(project.tree(), *tree, "seed {seed}");
        }
    }
}

fn lines(node: Option<&Node>) -> BTreeSet<&[u8]> {
    match node {
        Some(Node::File { bytes, .. }) => bytes.split_inclusive(|&byte| byte == b'\n').collect(),
        _ => BTreeSet::new(),
    }
}

/// Whether what the host did to one path, from `old` to `host`, is still done in `merged`.
fn survives(old: Option<&Node>, host: Option<&Node>, merged: Option<&Node>) -> bool {
    match (old, host, merged) {
        _ if old == host || host == merged => true,
        // A removed folder comes back for a file that is new in it, and one whose mode changed can be emptied and go.
        (Some(Node::Folder { .. }), None, Some(Node::Folder { .. })) => true,
        (Some(Node::Folder { .. }), Some(Node::Folder { .. }), None) => true,
        (_, Some(Node::File { mode: wanted, .. }), Some(Node::File { mode, .. })) => {
            let keeps_mode = mode == wanted || matches!(old, Some(Node::File { mode, .. }) if mode == wanted);
            let (old, host, merged) = (lines(old), lines(host), lines(merged));
            keeps_mode && (&host - &old).is_subset(&merged) && (&old - &host).is_disjoint(&merged)
        }
        _ => false,
    }
}

#[test]
fn no_random_edit_on_the_host_is_ever_lost() {
    for seed in seeds() {
        let (project, model, mut random) = (project_for(seed), plain(START), Rng::with_seed(seed));
        let old = project.tree();
        let (early, late) = (change(&mut random, &model, 4), change(&mut random, &model, 3));
        project.work(&early);
        let outside = change(&mut random, &project, 4);
        println!("inside:\n{early}\non the host:\n{outside}\ninside:\n{late}");
        // The sandbox follows the project, so some of these may no longer fit.
        project.run("box", &late);
        let host = project.tree();
        let outcome = project.merge(&[]);
        if outcome.code() != 0 {
            outcome.exits(1).says("error[conflict]");
            assert_eq!(project.tree(), host, "seed {seed}");
            project.merge(&["--ours"]).ok();
        }
        let merged = project.tree();
        for path in old.keys().chain(host.keys()) {
            let sides = (old.get(path), host.get(path), merged.get(path));
            assert!(survives(sides.0, sides.1, sides.2), "seed {seed}: {path:?}: {sides:?}");
        }
        if merged != host {
            project.undo(&[]).ok();
            assert_eq!(project.tree(), host, "seed {seed}");
        }
    }
}
