//! Hosts, requests, paths and amounts, and names on their way to a terminal. The input is two patterns and a subject.

#![no_main]

use std::fmt::{Debug, Display};
use std::path::{Component, Path};
use std::str::FromStr;

use libfuzzer_sys::fuzz_target;
use sandtree_files::{ByteString, RelPath, escape};
use sandtree_fuzz::{parts, texts};
use sandtree_policy::network::{Host, PathPattern, Publish, Request, RequestRule, Resolve, Target};
use sandtree_policy::{Cpus, Pattern, Size, Time};

/// These are stored as the text that they print as.
fn read<T: FromStr<Err: Debug> + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    text.parse().ok().inspect(|value: &T| assert_eq!(value.to_string().parse::<T>().unwrap(), *value))
}

fn hosts([outer, inner, subject]: [&str; 3]) -> Option<()> {
    let (outer, inner, host) = (read::<Target>(outer)?, read::<Target>(inner)?, read::<Host>(subject)?);
    for port in [22, 80, 443].into_iter().filter(|&port| inner.matches(&host, port)) {
        assert!(if outer.matches(&host, port) { outer.overlaps(&inner) } else { !outer.covers(&inner) });
    }
    Some(())
}

fn requests([outer, inner, subject]: [&str; 3]) {
    let (path, query) = subject.split_once('?').unwrap_or((subject, ""));
    if let Some(rule) = read::<RequestRule>(outer) {
        let request = Request { method: "GET", path, query };
        assert!(!rule.allows(&request) || rule.denies(&request), "as a denial, a rule matches no less");
    }
    if let Some((outer, inner)) = read::<PathPattern>(outer).zip(read::<PathPattern>(inner)) {
        assert!(!(outer.covers(&inner) && inner.allows(path)) || outer.denies(path));
    }
}

fn paths([pattern, _, subject]: [&[u8]; 3]) {
    let Some(path) = RelPath::new(subject) else { return };
    assert!(path.as_path().components().all(|part| matches!(part, Component::Normal(_))));
    assert_eq!(RelPath::below(Path::new("/top"), &path.under(Path::new("/top"))).as_ref(), Some(&path));
    assert!(path.ancestors().all(|above| path.is_within(&above)));
    if let Some(pattern) = Pattern::new(&RelPath::root(), pattern) {
        assert!(!pattern.allows(&path) || pattern.covers(&path), "as a denial, a pattern matches no less");
    }
    if let Some(own) = Pattern::new(&path, b"*") {
        assert!(own.covers(&path.join("name")), "a folder's name stands for itself");
    }
}

fuzz_target!(|bytes: &[u8]| {
    assert!(!escape::name(bytes).contains(escape::is_unsafe));
    assert!(!escape::text(bytes).replace(['\n', '\t'], "").contains(escape::is_unsafe));
    let stored = serde_json::to_vec(&ByteString::from(bytes)).unwrap();
    assert_eq!(*serde_json::from_slice::<ByteString>(&stored).unwrap(), *bytes);
    paths(parts(bytes));
    if let Some(all @ [first, _, _]) = texts(bytes) {
        let _ = (read::<Size>(first), read::<Cpus>(first), read::<Time>(first));
        let _ = (read::<Resolve>(first), read::<Publish>(first), hosts(all));
        requests(all);
    }
});
