//! Random policies from all five sources. What each allows is worked out here a second time, from its plain meaning.

#![allow(clippy::unwrap_used, reason = "a helper that fails fails its test")]

use std::path::Path;

use fastrand::Rng;
use sandtree_policy::{Anchors, Parent, Places, Policy, Profile, Rule, Source, Stated, Trust, parse};

const PATHS: &[&str] = &["/w", "/w/a", "/w/a/b", "/w/c", "/d", "/d/a", "/d/a/b", "/d/ab", "/e"];
const LISTS: &[&str] = &["read", "hide", "read_only", "write_through", "env"];
const VALUES: &[(&str, &[&str])] = &[
    ("profile", &["exclusive", "confined", "confined", "cooperative"]),
    ("in_place", &["true", "false", "false"]),
    ("frozen", &["true", "false"]),
    ("nested", &["true", "false"]),
    ("delegate", &["true", "false", "false"]),
    ("max_depth", &["2", "8", "8", "12"]),
    ("memory", &["1G", "2G", "3G"]),
    ("pids", &["10", "20"]),
];

/// Each key with its values.
type File = (Source, Vec<(&'static str, Vec<&'static str>)>);

fn random_file(random: &mut Rng, source: Source) -> File {
    let mut keys = Vec::new();
    for key in LISTS {
        let choices = match *key {
            "env" => &["A", "B=1", "C"],
            "hide" | "read_only" => &PATHS[1..if *key == "hide" { 9 } else { 4 }],
            _ => PATHS,
        };
        if random.u8(..if source == Source::Ceiling { 3 } else { 5 }) == 0 {
            keys.push((*key, (0..random.usize(..3)).map(|_| *random.choice(choices).unwrap()).collect()));
        }
    }
    for (key, values) in VALUES {
        if random.u8(..6) == 0 {
            keys.push((*key, vec![*random.choice(*values).unwrap()]));
        }
    }
    (source, keys)
}

fn shuffled_rules(random: &mut Rng, files: &[File]) -> Vec<Stated> {
    let anchors = Anchors { home: Path::new("/h"), project: Path::new("/w"), base: Path::new("/w") };
    let mut rules = Vec::new();
    for (source, mut keys) in files.iter().cloned() {
        random.shuffle(&mut keys);
        let mut text = String::new();
        for (key, mut values) in keys {
            random.shuffle(&mut values);
            text += &if LISTS.contains(&key) {
                format!("{key} = {values:?}\n")
            } else {
                format!("{key} = {:?}\n", values[0])
            };
        }
        rules.extend(parse(Path::new("p"), text.as_bytes(), source, &anchors).unwrap());
    }
    random.shuffle(&mut rules);
    rules
}

fn places() -> Places<'static> {
    let private = ["/h/state", "/h/config"].map(Path::new);
    Places { project: Path::new("/w"), home: Path::new("/h"), private, ceiling: Path::new("/etc/s") }
}

fn combine(rules: Vec<Stated>, trust: Trust) -> Option<Policy> {
    Policy::combine(rules, trust, &places()).ok()
}

fn is_below<'a>(path: &str, mut tops: impl Iterator<Item = &'a Path>) -> bool {
    tops.any(|top| Path::new(path).starts_with(top))
}

/// Whether a sandbox can read `path`, and whether it can change the host's.
fn reach(policy: &Policy, path: &str) -> (bool, bool) {
    let (in_project, is_open) = (path.starts_with("/w"), policy.profile() == Profile::Cooperative);
    let is_through = is_below(path, policy.write_through().map(|top| &**top))
        || if in_project { policy.in_place(Path::new("/w")).is_some() } else { is_open };
    let is_granted = in_project || is_through || is_below(path, policy.read().map(|top| &**top));
    let can_read = is_granted && !is_below(path, policy.hidden().map(|top| &**top));
    (can_read, can_read && is_through && !is_below(path, policy.read_only().map(|top| &**top)))
}

fn assert_within(policy: &Policy, (_, ceiling): &File, seed: u64) {
    let values = |key: &str| ceiling.iter().find(|(name, _)| *name == key).map(|(_, values)| values);
    let is = |key: &str, value: &str| values(key).is_some_and(|values| values[0] == value);
    let lists = |key: &str, path: &str| values(key).is_some_and(|tops| is_below(path, tops.iter().map(Path::new)));
    for path in PATHS {
        let ((can_read, can_write), in_project) = (reach(policy, path), path.starts_with("/w"));
        let is_writable = lists("write_through", path) || (in_project && is("in_place", "true"));
        let may_read =
            !lists("hide", path) && (values("read").is_none() || in_project || lists("read", path) || is_writable);
        let may_write = (values("write_through").is_none() || is_writable)
            && !(lists("read_only", path) || in_project && is("in_place", "false"));
        assert!((may_read || !can_read) && (may_write || !can_write), "seed {seed}: {path}");
    }
    for name in ["A", "B", "C"] {
        let is_passed = policy.profile() == Profile::Cooperative
            || policy.variables().any(|(given, _)| **given == *name.as_bytes());
        assert!(
            !is_passed || values("env").is_none_or(|names| names.iter().any(|allowed| allowed.starts_with(name))),
            "seed {seed}"
        );
    }
    let limits = policy.limits();
    let memory = values("memory").map(|values| values[0].parse().unwrap());
    assert!(memory.is_none_or(|most| limits.memory.is_some_and(|own| own <= most)), "seed {seed}");
    assert!(
        values("pids").is_none_or(|most| limits.pids.is_some_and(|own| own <= most[0].parse().unwrap())),
        "seed {seed}"
    );
    assert!(
        !(is("nested", "false") && policy.is_nested()) && (policy.is_frozen() || !is("frozen", "true")),
        "seed {seed}"
    );
    assert!(!(is("delegate", "false") && policy.delegates()), "seed {seed}");
    assert!(values("max_depth").is_none_or(|most| policy.max_depth() <= most[0].parse().unwrap()), "seed {seed}");
    assert!(!is("profile", "exclusive") || policy.profile() == Profile::Exclusive, "seed {seed}");
    assert!(!is("profile", "confined") || policy.profile() != Profile::Cooperative, "seed {seed}");
}

#[test]
fn order_never_matters_and_nothing_passes_the_ceiling() {
    let (mut accepted, mut with_grants) = (0, 0);
    for seed in 0..20_000 {
        let random = &mut Rng::with_seed(seed);
        let sources = [Source::Ceiling, Source::User, Source::Project, Source::File, Source::File, Source::Flag];
        let files: Vec<File> =
            sources.iter().take(random.usize(2..=6)).map(|source| random_file(random, *source)).collect();
        let [one, other] = [(); 2].map(|()| combine(shuffled_rules(random, &files), Trust::Given));
        let rules = |policy: &Policy| policy.rules().iter().map(|stated| stated.rule.clone()).collect::<Vec<Rule>>();
        assert_eq!(one.as_ref().map(rules), other.as_ref().map(rules), "seed {seed}");
        if let Some(policy) = one {
            assert_within(&policy, &files[0], seed);
            accepted += 1;
            with_grants += usize::from(rules(&policy).iter().any(Rule::is_grant));
        }
    }
    assert!(accepted > 5000 && with_grants > 2000, "{accepted} accepted, {with_grants} with grants");
}

#[test]
fn a_file_that_is_not_trusted_never_widens_the_users_policy() {
    let mut compared = 0;
    for seed in 0..20_000 {
        let random = &mut Rng::with_seed(seed);
        let files = [Source::User, Source::Project].map(|source| random_file(random, source));
        let [alone, both] = [1, 2].map(|count| combine(shuffled_rules(random, &files[..count]), Trust::Withheld));
        let Some((alone, both)) = alone.zip(both) else { continue };
        compared += 1;
        assert!(PATHS.iter().all(|path| reach(&both, path) <= reach(&alone, path)), "seed {seed}");
        assert!(both.profile() <= alone.profile() && both.is_nested() <= alone.is_nested(), "seed {seed}");
        assert!(both.delegates() <= alone.delegates() && both.max_depth() <= alone.max_depth(), "seed {seed}");
        assert!(alone.limits().memory.is_none_or(|most| both.limits().memory.unwrap() <= most), "seed {seed}");
        assert!(both.is_frozen() >= alone.is_frozen() && both.variables().eq(alone.variables()), "seed {seed}");
    }
    assert!(compared > 5000, "{compared}");
}

#[test]
fn no_accepted_child_allows_what_its_parent_denies() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..20_000 {
        let random = &mut Rng::with_seed(seed);
        let files = [Source::Ceiling, Source::User, Source::Flag].map(|source| random_file(random, source));
        let Some(parent) = combine(shuffled_rules(random, &files[..2]), Trust::Given) else { continue };
        let has_variable = |name: &_| parent.variables().any(|(own, _)| own == name);
        let narrowing = Parent { name: "p", policy: &parent, has_variable: &has_variable };
        let Ok(child) = narrowing.narrow("c", shuffled_rules(random, &files[2..]), &places()) else {
            refused += 1;
            continue;
        };
        accepted += 1;
        assert_within(&child, &files[0], seed);
        let is_within = |(own, parents): ((bool, bool), (bool, bool))| own.0 <= parents.0 && own.1 <= parents.1;
        assert!(PATHS.iter().map(|path| (reach(&child, path), reach(&parent, path))).all(is_within), "seed {seed}");
        assert!(child.profile() <= parent.profile() && child.is_nested() <= parent.is_nested(), "seed {seed}");
        assert!(child.delegates() <= parent.delegates() && child.max_depth() <= parent.max_depth(), "seed {seed}");
        let (own, most) = (child.limits(), parent.limits());
        assert!(most.memory.is_none_or(|most| own.memory.unwrap() <= most), "seed {seed}");
        assert!(most.pids.is_none_or(|most| own.pids.unwrap() <= most), "seed {seed}");
        assert!(child.variables().all(|(name, value)| value.is_some() || has_variable(name)), "seed {seed}");
    }
    assert!(accepted > 3000 && refused > 3000, "{accepted} accepted, {refused} refused");
}
