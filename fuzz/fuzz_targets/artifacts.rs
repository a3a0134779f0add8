//! The checks of contents, the manifest, and the rewriting of reports.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use sandtree_artifacts::fuzzing::{Format, Item, Report, manifest, pieces};
use sandtree_files::{Digest, escape};
use serde_json::json;

const INSIDE: &str = "/artifacts";

static ITEMS: LazyLock<[Item; 4]> = LazyLock::new(|| {
    ["notes/report.md", "a.png", "b c.svg", "notes/d.csv"].map(|name| {
        let artifact = json!({
            "reference": "", "name": name, "path": name, "version": 1, "mime": Format::named(name).unwrap().mime(),
            "size": 0, "digest": Digest::of(b""), "inline": true, "source_files": [], "saved": false,
        });
        Item { artifact: serde_json::from_value(artifact).unwrap(), maker: None, written: Vec::new() }
    })
});

fn report(text: &str) {
    assert_eq!(String::from_iter(pieces(text).map(|piece| piece.text)), text);
    let report = Report { own: &ITEMS[0], all: &*ITEMS, inside: Path::new(INSIDE), drawn: &["b c.svg".into()].into() };
    let saved = report.rewrite(text).text;
    // The report is checked before it is rewritten.
    if Format::Markdown.check(text.as_bytes()).is_ok() {
        assert!(Format::Markdown.check(saved.as_bytes()).is_ok(), "{saved}");
    }
    assert!(!pieces(&saved).any(|piece| !piece.is_code && piece.text.contains("![](http:")), "{saved}");
}

fuzz_target!(|bytes: &[u8]| {
    for name in [".png", ".jpg", ".webp", ".svg", ".csv", ".json", ".md", ".ipynb", ".pdf"] {
        drop(Format::named(name).unwrap().check(bytes));
    }
    for entry in manifest(bytes, Path::new(INSIDE)).into_iter().flatten() {
        assert!(entry.path.as_path().is_relative() && entry.path.components().all(|name| name != b".."));
        let told = entry.wishes.description;
        let mut texts = [told.kind, told.title, told.caption].into_iter().flatten().chain(told.source_files);
        assert!(!texts.any(|text| text.contains(escape::is_unsafe)));
    }
    str::from_utf8(bytes).into_iter().for_each(report);
});
