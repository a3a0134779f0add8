//! Three-way merge by line. Bytes pass through as they are, line ends included.

use std::collections::HashSet;
use std::ops::Range;

use imara_diff::{Algorithm, Diff, Hunk, InternedInput};

use crate::Resolution;

pub struct Merged {
    pub bytes: Vec<u8>,
    pub has_conflicts: bool,
}

pub fn is_text(bytes: &[u8]) -> bool {
    !bytes.contains(&0)
}

pub fn lines(bytes: &[u8]) -> Vec<&[u8]> {
    bytes.split_inclusive(|&byte| byte == b'\n').collect()
}

pub fn count_lines(bytes: &[u8]) -> u32 {
    bytes.split_inclusive(|&byte| byte == b'\n').count() as u32
}

pub fn hunks(before: &[u8], after: &[u8]) -> Vec<Hunk> {
    if before.is_empty() != after.is_empty() {
        return vec![Hunk { before: 0..count_lines(before), after: 0..count_lines(after) }];
    }
    let input = InternedInput::new(before, after);
    let mut diff = Diff::compute(Algorithm::Histogram, &input);
    diff.postprocess_lines(&input);
    diff.hunks().collect()
}

/// One side's changes, walked along the base.
struct Side<'a> {
    lines: Vec<&'a [u8]>,
    hunks: std::iter::Peekable<std::vec::IntoIter<Hunk>>,
    /// This side's line number less the base's, after the hunks taken so far.
    shift: i64,
}

impl<'a> Side<'a> {
    fn new(base: &[u8], side: &'a [u8]) -> Self {
        Self { lines: lines(side), hunks: hunks(base, side).into_iter().peekable(), shift: 0 }
    }

    fn at(&self, base_line: u32) -> usize {
        (i64::from(base_line) + self.shift) as usize
    }

    /// Takes the next hunk into `region` if it overlaps or touches it. Git too finds neighbouring edits in conflict.
    fn extend(&mut self, region: &mut Range<u32>) -> bool {
        let Some(hunk) = self.hunks.next_if(|hunk| hunk.before.start <= region.end) else { return false };
        region.end = region.end.max(hunk.before.end);
        self.shift = i64::from(hunk.after.end) - i64::from(hunk.before.end);
        true
    }
}

/// Markers call our side `our_name`.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8], resolution: Resolution, our_name: &str) -> Merged {
    let base_lines = lines(base);
    let (mut ours, mut theirs) = (Side::new(base, ours), Side::new(base, theirs));
    let mut merged = Merged { bytes: Vec::new(), has_conflicts: false };
    let mut done = 0;
    while let Some(start) =
        [ours.hunks.peek(), theirs.hunks.peek()].into_iter().flatten().map(|hunk| hunk.before.start).min()
    {
        let (our_start, their_start) = (ours.at(start), theirs.at(start));
        let mut region = start..start;
        while ours.extend(&mut region) || theirs.extend(&mut region) {}
        let was = &base_lines[start as usize..region.end as usize];
        let (our, their) =
            (&ours.lines[our_start..ours.at(region.end)], &theirs.lines[their_start..theirs.at(region.end)]);
        merged.bytes.extend(base_lines[done..start as usize].concat());
        done = region.end as usize;
        merged.has_conflicts |= our != was && their != was && our != their;
        merged.bytes.extend(match resolution {
            _ if our == was => their.concat(),
            _ if their == was || our == their => our.concat(),
            Resolution::Ours => our.concat(),
            Resolution::Theirs => their.concat(),
            Resolution::Markers => mark(our, their, our_name),
        });
    }
    merged.bytes.extend(base_lines[done..].concat());
    merged
}

/// Both versions between conflict markers, with the lines that they start and end with in common left outside.
fn mark(ours: &[&[u8]], theirs: &[&[u8]], our_name: &str) -> Vec<u8> {
    let head = ours.iter().zip(theirs).take_while(|(a, b)| a == b).count();
    let tail = ours[head..].iter().rev().zip(theirs[head..].iter().rev()).take_while(|(a, b)| a == b).count();
    let end: &[u8] = if ours.iter().chain(theirs).any(|line| line.ends_with(b"\r\n")) { b"\r\n" } else { b"\n" };
    let mut marked = ours[..head].concat();
    for (marker, side) in [(&*format!("<<<<<<< {our_name}"), ours), ("=======", theirs)] {
        marked.extend([marker.as_bytes(), end, &side[head..side.len() - tail].concat()].concat());
        if !marked.ends_with(b"\n") {
            marked.extend(end);
        }
    }
    marked.extend([b">>>>>>> sandbox", end, &ours[ours.len() - tail..].concat()].concat());
    marked
}

/// Whether `theirs` is `ours` with lines added, none of which `ours` had removed from `base`. Taking it then loses
/// nothing of the parent's.
pub fn only_adds_to(base: &[u8], ours: &[u8], theirs: &[u8]) -> bool {
    let (base_lines, their_lines) = (lines(base), lines(theirs));
    let removed: HashSet<&[u8]> =
        hunks(base, ours).into_iter().flat_map(|hunk| hunk.before).map(|at| base_lines[at as usize]).collect();
    let is_harmless = |hunk: Hunk| {
        hunk.before.is_empty() && hunk.after.into_iter().all(|at| !removed.contains(their_lines[at as usize]))
    };
    hunks(ours, theirs).into_iter().all(is_harmless)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(base: &str, ours: &str, theirs: &str, resolution: Resolution) -> (String, bool) {
        let merged = merge(base.as_bytes(), ours.as_bytes(), theirs.as_bytes(), resolution, crate::PROJECT);
        (String::from_utf8(merged.bytes).unwrap(), merged.has_conflicts)
    }

    #[test]
    fn edits_apart_and_equal_edits_merge() {
        let markers = Resolution::Markers;
        assert_eq!(merged("a\r\nb\r\nc", "A\r\nb\r\nc", "a\r\nb\r\nC", markers), ("A\r\nb\r\nC".into(), false));
        assert_eq!(merged("a\nb\nc\n", "A\nb\nc\n", "A\nb\n", markers), ("A\nb\n".into(), false));
    }

    #[test]
    fn a_conflict_is_settled_as_asked_and_the_rest_still_merges() {
        let settle = |resolution| merged("a\nb\nc\nd", "a\nb\nc\nours", "A\nb\nc\ntheirs", resolution);
        assert_eq!(settle(Resolution::Ours), ("A\nb\nc\nours".into(), true));
        assert_eq!(settle(Resolution::Theirs), ("A\nb\nc\ntheirs".into(), true));
        assert_eq!(settle(Resolution::Markers).0, "A\nb\nc\n<<<<<<< project\nours\n=======\ntheirs\n>>>>>>> sandbox\n");
    }

    #[test]
    fn adding_back_a_removed_line_is_not_only_adding() {
        assert!(only_adds_to(b"a\n", b"a\nhost\n", b"a\nhost\nbox\n"));
        assert!(!only_adds_to(b"a\nb\n", b"a\n", b"a\nb\nbox\n"));
        assert!(!only_adds_to(b"a\n", b"a\nhost\n", b"a\nbox\n"));
    }

    #[test]
    fn no_new_line_of_either_side_is_ever_lost() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let base: Vec<String> = (0..random.usize(0..12)).map(|_| format!("{}\n", random.u8(0..5))).collect();
            let mut edit = |side: &str| {
                let mut lines = base.clone();
                for number in 0..random.usize(0..3) {
                    let at = random.usize(0..=lines.len());
                    let end = (at + random.usize(0..2)).min(lines.len());
                    lines.splice(at..end, random.bool().then(|| format!("{side}{number}\n")));
                }
                lines
            };
            let (ours, theirs) = (edit("ours"), edit("theirs"));
            let (result, _) = merged(&base.concat(), &ours.concat(), &theirs.concat(), Resolution::Markers);
            assert!(
                ours.iter().chain(&theirs).filter(|line| line.len() > 2).all(|line| result.contains(line)),
                "{seed}"
            );
            assert_eq!(merged(&base.concat(), &ours.concat(), &base.concat(), Resolution::Theirs).0, ours.concat());
        }
    }
}
