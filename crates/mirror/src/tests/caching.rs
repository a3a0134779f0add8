//! The far side's cache saves sending, and can do no harm.

use std::os::unix::fs::MetadataExt;

use super::rig::*;

/// Pushes these contents to a new site, and gives how many had to be sent.
fn push(cache: &Scratch, cap: u64, contents: &[&str]) -> u64 {
    let mut rig = Rig::with(Some(&cache.0), cap, &[]);
    contents.iter().enumerate().for_each(|(n, content)| write(rig.local.join(n.to_string()), content));
    let sent = rig.near.push().unwrap();
    rig.assert_equal();
    assert_eq!(rig.far.join("0").metadata().unwrap().nlink(), 1);
    sent.files
}

#[test]
fn content_is_sent_once_for_all_sites() {
    let cache = Scratch::new();
    assert_eq!(push(&cache, u64::MAX, &["a", "b", "a"]), 2);
    assert_eq!(push(&cache, u64::MAX, &["b", "c", "a"]), 1);
}

#[test]
fn what_was_pulled_need_not_be_pushed() {
    let cache = Scratch::new();
    let mut rig = Rig::with(Some(&cache.0), u64::MAX, &[]);
    rig.near.push().unwrap();
    write(rig.far.join("made"), "made there");
    rig.near.pull().unwrap();
    rig.hang_up();
    assert_eq!(push(&cache, u64::MAX, &["made there"]), 0);
}

#[test]
fn damaged_content_is_sent_again_and_mended() {
    let cache = Scratch::new();
    push(&cache, u64::MAX, &["right"]);
    write(cache.0.join(&names(&cache.0)[0]), "wrong");
    assert_eq!(push(&cache, u64::MAX, &["right"]), 1);
    assert_eq!(push(&cache, u64::MAX, &["right"]), 0);
}

#[test]
fn what_has_gone_unused_for_longest_goes_first() {
    let (cache, two_files) = (Scratch::new(), 8192);
    let sent = ["a", "b", "a", "c", "a", "b"].map(|content| push(&cache, two_files, &[content]));
    assert_eq!(sent, [1, 1, 0, 1, 0, 1]);
    assert_eq!(names(&cache.0).len(), 2);
}

#[test]
fn sites_share_it_at_the_same_time() {
    let (cache, contents) = (Scratch::new(), (0..40).map(|n| n.to_string()).collect::<Vec<_>>());
    let contents: Vec<_> = contents.iter().map(String::as_str).collect();
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| push(&cache, 20 * 4096, &contents)))));
    assert!((1..=20).contains(&names(&cache.0).len()));
}
