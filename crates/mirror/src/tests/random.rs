//! Random edits on both sides, from fixed seeds.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::rig::*;

/// Names that sort on either side of a slash.
const NAMES: [&str; 3] = ["a", "a-", "a0"];

/// Goes down through real folders, which it opens up, and gives a name in the last.
fn pick(rng: &mut Rng, root: &Path) -> PathBuf {
    let path = root.join(NAMES[rng.usize(..NAMES.len())]);
    if !path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) || rng.u8(..4) == 0 {
        return path;
    }
    chmod(&path, mode(&path) | 0o700);
    pick(rng, &path)
}

fn edit(rng: &mut Rng, root: &Path) {
    let path = pick(rng, root);
    let (metadata, content) = (path.symlink_metadata().ok(), "x".repeat(rng.usize(..3)) + &rng.u8(..4).to_string());
    match (rng.u8(..10), metadata) {
        (0, Some(metadata)) if !metadata.is_symlink() => chmod(&path, [0, 0o300, 0o555, 0o1777][rng.usize(..4)]),
        (1, Some(_)) => touch(&path, rng.i128(0..1 << 60)),
        (2 | 3, Some(metadata)) if metadata.is_file() => {
            chmod(&path, mode(&path) | 0o200);
            write(&path, content);
        }
        (4, Some(_)) => remove(&path),
        (choice, _) => {
            remove(&path);
            match choice % 5 {
                0 => symlink(NAMES[rng.usize(..NAMES.len())], &path).unwrap(),
                1 => write(&path, content),
                2 => fs::create_dir(&path).unwrap(),
                _ => write(path.join(NAMES[rng.usize(..NAMES.len())]), content),
            }
        }
    }
}

/// The files and symlinks that differ between two views, as they are in the second.
fn written<'a>(old: &'a View, new: &'a View) -> impl Iterator<Item = &'a PathBuf> {
    new.iter().filter(|&(path, state)| !state.2.is_empty() && old.get(path) != Some(state)).map(|(path, _)| path)
}

#[test]
fn after_edits_on_both_sides_the_folders_are_equal_and_no_write_is_lost() {
    let seeds = std::env::var("SANDTREE_TEST_SEEDS").map_or(24, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::new());
        rig.near.push().unwrap();
        for round in 0..12 {
            let base = view(&rig.local);
            for root in [&rig.local, &rig.far] {
                (0..rng.u8(..6)).for_each(|_| edit(&mut rng, root));
            }
            let (mut first, mut second) = (view(&rig.local), view(&rig.far));
            if rng.bool() {
                rig.near.push().and_then(|_| rig.near.pull_quickly()).unwrap();
            } else {
                rig.near.pull_quickly().and_then(|_| rig.near.push()).unwrap();
                (first, second) = (second, first);
            }
            let (end, when) = (view(&rig.local), format!("seed {seed}, round {round}"));
            assert_eq!(end, view(&rig.far), "{when}");
            for path in written(&base, &first) {
                assert_eq!(end.get(path), first.get(path), "{when}: {path:?}");
            }
            // The first side changed this path or one in it, or put a file or symlink on the way to it.
            let contested = |path: &&PathBuf| {
                base.get(*path) != first.get(*path)
                    || first.iter().any(|(other, state)| other.starts_with(path) && base.get(other) != Some(state))
                    || written(&base, &first).any(|other| path.starts_with(other))
            };
            for path in written(&base, &second).filter(|path| !contested(path)) {
                assert_eq!(end.get(path), second.get(path), "{when}: {path:?}");
            }
        }
        assert_eq!((rig.near.push().unwrap(), rig.near.pull().unwrap()), Default::default(), "seed {seed}");
    }
}

#[test]
fn quick_pulls_follow_moves_and_hard_links() {
    for seed in 0..60 {
        let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::new());
        rig.near.push().unwrap();
        for round in 0..20 {
            (0..rng.u8(..4)).for_each(|_| edit(&mut rng, &rig.far));
            let (from, to) = (pick(&mut rng, &rig.far), pick(&mut rng, &rig.far));
            // Many of these cannot be done, which is as good as another step.
            let _ = if rng.bool() { fs::rename(from, to) } else { fs::hard_link(from, to) };
            rig.near.pull_quickly().unwrap();
            assert_eq!(view(&rig.local), view(&rig.far), "seed {seed}, round {round}");
        }
    }
}

#[test]
fn a_thorough_pull_finds_what_the_kernel_does_not_report() {
    let mut rig = Rig::new();
    write(rig.local.join("file"), "old");
    rig.near.push().and_then(|_| rig.near.pull_quickly()).unwrap();
    let outside = rig.scratch.0.join("outside");
    fs::hard_link(rig.far.join("file"), &outside).and_then(|()| fs::write(&outside, "newer")).unwrap();
    assert_eq!(rig.near.pull_quickly().unwrap().changes, 0, "it has read more than was reported");
    rig.near.pull().unwrap();
    assert_eq!(read(rig.local.join("file")), "newer");
}
