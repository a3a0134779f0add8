//! Policy files, in our format and in those of other tools.

#![no_main]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use libfuzzer_sys::fuzz_target;
use sandtree_fuzz::{HOME, PROJECT, anchors, places};
use sandtree_policy::{Format, Machine, Policy, Rule, Source, Stated, Trust, import, parse};

struct Plain;

impl Machine for Plain {
    fn real(&self, path: &Path) -> PathBuf {
        path.into()
    }

    fn shown(&self) -> Vec<PathBuf> {
        vec!["/usr".into(), "/etc".into()]
    }

    fn why_unreadable(&self, _: &Path) -> Option<&'static str> {
        None
    }
}

fn enforced(rules: &[Stated]) -> BTreeSet<&Rule> {
    let rules = rules.iter().map(|stated| &stated.rule);
    rules.filter(|rule| !matches!(rule, Rule::PassedOver(_) | Rule::Listed(_))).collect()
}

fuzz_target!(|bytes: &[u8]| {
    let (file, home, project) = (Path::new("policy"), Path::new(HOME), Path::new(PROJECT));
    let anchors = anchors(home, project);
    let Ok(imported) = import(file, bytes, &anchors, &Plain) else { return };
    let (format, printed) = (imported.format, imported.to_toml(&anchors));
    let read_back = parse(file, printed.as_bytes(), Source::File, &anchors);
    let Ok(rules) = imported.into_rules() else { return assert!(read_back.is_err(), "{printed}") };
    // What does not read back is refused in the open. What reads back as something else would go unnoticed.
    if let Some(read_back) = read_back.ok().filter(|_| format != Format::Sandtree) {
        assert_eq!(enforced(&read_back), enforced(&rules), "{printed}");
    }
    if let Ok(policy) = Policy::combine(rules, Trust::Given, &places(home, project)) {
        assert_eq!(serde_json::from_slice::<Policy>(&serde_json::to_vec(&policy).unwrap()).unwrap(), policy);
    }
});
