//! The three-way merge of text, and patches. The input is the base and the two sides.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sandtree_files::RelPath;
use sandtree_fuzz::parts;
use sandtree_git::ObjectFormat;
use sandtree_layers::Version;
use sandtree_merge::Resolution;
use sandtree_merge::fuzzing::{merge, only_adds_to};
use sandtree_merge::patch::{self, Audience, Style};

type Patch = Vec<(Style, Vec<u8>)>;

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

fn patch(old: &[u8], new: &[u8], audience: Audience) -> Patch {
    let ([old, new], mut patch) = ([old, new].map(|text| Version::in_memory(0o644, text.into())), Patch::new());
    let mut sink = |style, line: &[u8]| patch.push((style, line.into()));
    patch::write(&RelPath::new("file").unwrap(), (&old, &new), audience, ObjectFormat::SHA1, &mut sink).unwrap();
    patch
}

fn applied(old: &[u8], patch: &Patch) -> Vec<u8> {
    let (old, mut taken, mut new) = (Vec::from_iter(lines(old)), 0, Vec::new());
    for (at, (style, line)) in patch.iter().enumerate().filter(|(_, (_, line))| !line.starts_with(b"\\")) {
        let is_cut = patch.get(at + 1).is_some_and(|(_, next)| next.starts_with(b"\\"));
        let text = [&line[1..], if is_cut { b"" } else { b"\n" }].concat();
        match style {
            Style::Header => {}
            Style::Position => {
                let first: usize = str::from_utf8(&line[4..]).unwrap().split(',').next().unwrap().parse().unwrap();
                let start = first.saturating_sub(1);
                new.extend(old[std::mem::replace(&mut taken, start)..start].concat());
            }
            Style::Added => new.extend(text),
            Style::Context | Style::Removed => {
                assert_eq!(old[taken], text);
                taken += 1;
                new.extend(text.iter().filter(|_| *style == Style::Context));
            }
        }
    }
    [new, old[taken..].concat()].concat()
}

fuzz_target!(|bytes: &[u8]| {
    let [base, ours, theirs] = parts(bytes);
    for (one, other) in [(base, ours), (ours, base), (ours, ours)] {
        let merged = merge(base, one, other, Resolution::Markers, "project");
        assert!(!merged.has_conflicts && merged.bytes == ours);
    }
    let (merged, mirrored) = (
        merge(base, ours, theirs, Resolution::Ours, "project"),
        merge(base, theirs, ours, Resolution::Theirs, "project"),
    );
    assert!(merged.bytes == mirrored.bytes && merged.has_conflicts == mirrored.has_conflicts);
    assert_eq!(merge(base, ours, theirs, Resolution::Markers, "project").bytes != merged.bytes, merged.has_conflicts);
    let is_known = |line: &[u8]| [base, ours, theirs].into_iter().flat_map(lines).any(|known| known == line);
    assert!(lines(&merged.bytes).all(is_known), "no two lines are joined");
    if only_adds_to(base, ours, theirs) {
        let mut rest = lines(theirs);
        assert!(lines(ours).all(|line| rest.any(|other| other == line)));
    }
    if !bytes.contains(&0) {
        assert_eq!(applied(base, &patch(base, ours, Audience::Person)), ours);
    }
    assert!(!patch(base, ours, Audience::Program).iter().any(|(_, line)| line.contains(&0x1b)));
});
