//! Lines of sandboxes that are forked and amended at random, below a random ceiling.

use fastrand::Rng;
use sandtree_error::Result;
use sandtree_policy::network::{Judgement, Reach, Request};
use sandtree_policy::{Parent, Policy, Rule, Source, Stated, Trust};

use super::model::{ADDRESSES, HOSTS, PORTS, PROGRAMS, REQUESTS, Verdict, has_request, is_host, line, places, read};
use super::{assert_often, pick, seeds};

const KEYS: &[&str] = &["allow_host", "allow_host", "deny_host", "resolve", "endpoint", "endpoint", "secret"];

const ONLY_GIT: &str = "endpoint = { host = '*.test:*', programs = '/bin/git' }";

fn rules(random: &mut Rng, count: usize, keys: &[&str], source: Source) -> Vec<Stated> {
    (0..count).flat_map(|_| read(&line(random, keys), source)).collect()
}

/// A ceiling, and what the other sources ask for.
fn sources(random: &mut Rng) -> Vec<Stated> {
    let count = pick(random, &[0, 0, 1, 4]);
    let mut all = rules(random, count, KEYS, Source::Ceiling);
    if count > 0 && random.bool() {
        all.extend(read("allow_host = ['*.test:*', '10.0.0.0/16:*']", Source::Ceiling));
    }
    for source in [Source::User, Source::File, Source::Flag] {
        let count = random.usize(..4);
        all.extend(rules(random, count, KEYS, source));
    }
    all
}

fn combine(rules: Vec<Stated>) -> Result<Policy> {
    Policy::combine(rules, Trust::Given, &places())
}

fn fork(parent: &Policy, wishes: Vec<Stated>) -> Result<Policy> {
    Parent { name: "p", policy: parent, has_variable: &|_| false }.narrow("c", wishes, &places())
}

fn probes() -> impl Iterator<Item = (&'static str, u16)> {
    HOSTS.iter().flat_map(|host| PORTS.iter().map(move |port| (*host, *port)))
}

/// The root is first.
fn amend(random: &mut Rng, family: &mut [Policy]) {
    let at = random.usize(..family.len());
    let ancestors = Vec::from_iter(family[..at].iter().rev().map(|policy| ("p", policy)));
    let dropped = Vec::from_iter(family[at].rules().iter().map(|stated| &stated.rule).filter(|_| random.u8(..3) == 0));
    let mut added = read(&line(random, &["allow_host", "deny_host", "resolve"]), Source::Flag);
    added.truncate(random.usize(..2));
    if let Ok(next) = family[at].amend("c", added, &|rule| dropped.contains(&rule), &ancestors, &places()) {
        family[at] = next;
    }
}

/// The last of `family` gets what each of them and the ceiling allows, and no more. Gives how many hosts that is.
fn assert_bound_by_all(family: &[Policy], seed: u64) -> usize {
    let (own, ancestors) = family.split_last().unwrap();
    let (reach, mut admitted) = (Reach::new(own, ancestors.iter().rev()), 0);
    for (name, port) in probes() {
        let (host, case) = (name.parse().unwrap(), format!("seed {seed}: {name}:{port}"));
        let levels = Vec::from_iter(family.iter().map(|policy| Verdict::binding(policy.rules(), name, port)));
        let is_allowed = levels.iter().all(|level| level.is_listed && !level.is_denied);
        assert_eq!(reach.admit(&host, port).is_ok(), is_allowed, "{case}");
        if !is_allowed {
            continue;
        }
        admitted += 1;
        for address in ADDRESSES {
            let is_admitted = reach.admit_address(&host, port, address.parse().unwrap(), &[]).is_ok();
            assert_eq!(is_admitted, levels.iter().all(|level| level.admits_address(address)), "{case} at {address}");
        }
        // A pin chooses an address that the name may never have had.
        for pin in reach.pinned(&host) {
            assert!(levels.iter().all(|level| level.given.contains(&pin.to_string())), "{case} is pinned to {pin}");
        }
        for secret in reach.secrets_for(&host, port) {
            assert!(
                levels.iter().all(|level| level.has_secret(&secret.name, secret.plaintext)),
                "{case} gets {secret}"
            );
        }
        let ceiling = Verdict::binding(own.ceiling(), name, port);
        let all = |holds: &dyn Fn(&Verdict) -> bool| levels.iter().chain([&ceiling]).all(holds);
        for program in PROGRAMS {
            let lineage = ["/sh".into(), program.to_string()];
            assert_eq!(
                reach.admits_program(&host, port, &lineage),
                all(&|level| level.admits_program(program)),
                "{case}"
            );
            for (at, &(method, path)) in REQUESTS.iter().enumerate() {
                let judgement = reach.judge(&host, port, &lineage, Some(&Request { method, path, query: "" }));
                let [passes, is_clean] =
                    [false, true].map(|audits| all(&|level| level.passes(at, Some(program), audits)));
                let found = (judgement <= Judgement::Audited, judgement == Judgement::Allowed);
                assert_eq!(found, (passes, passes && is_clean), "{case}: {method} {path} by {program}");
            }
        }
    }
    admitted
}

/// `ceiling` is as it was read, so that a policy cannot lose it.
fn assert_below(ceiling: &[Stated], policy: &Policy, seed: u64) {
    let bounds = |key: &str| ceiling.iter().any(|stated| stated.rule == Rule::Listed(key.into()));
    for (name, port) in probes() {
        let (own, most) = (Verdict::of(policy.rules(), name, port), Verdict::of(ceiling, name, port));
        let case = format!("seed {seed}: {name}:{port}");
        let is_listed = most.is_listed || !most.endpoints.is_empty() || !most.secrets.is_empty();
        assert!(!own.is_listed || is_listed || !bounds("allow_host"), "{case}");
        assert!(own.is_denied || !most.is_denied, "{case}");
        assert!(own.secrets.iter().all(|&(name, plain)| most.has_secret(name, plain)) || !bounds("secret"), "{case}");
        let has = |level: &Verdict, address| level.given.iter().any(|given| is_host(given, address));
        let is_within = ADDRESSES.iter().all(|address| has(&own, address) <= has(&most, address));
        assert!(is_within || !(bounds("resolve") || bounds("allow_host")), "{case}");
        let kept = Verdict::of(policy.ceiling(), name, port).endpoints;
        assert!(most.endpoints.iter().all(|endpoint| kept.contains(endpoint)), "{case}");
    }
}

#[test]
fn no_descendant_is_wider_than_any_ancestor_or_the_ceiling_whatever_is_amended() {
    let mut counts = [0; 4];
    for (seed, mut random) in seeds(130) {
        let all = sources(&mut random);
        let ceiling = Vec::from_iter(all.iter().filter(|stated| stated.origin.source == Source::Ceiling).cloned());
        let Ok(root) = combine(all) else { continue };
        let mut family = vec![root];
        for _ in 0..10 {
            if family.len() < counts.len() && random.bool() {
                let count = random.usize(..3);
                let child = fork(family.last().unwrap(), rules(&mut random, count, KEYS, Source::Flag));
                family.extend(child.ok());
            } else {
                amend(&mut random, &mut family);
            }
        }
        for (depth, policy) in family.iter().enumerate() {
            counts[depth] += assert_bound_by_all(&family[..=depth], seed);
            assert_below(&ceiling, policy, seed);
        }
    }
    assert_often(&counts);
}

/// What `wish` asks for on this host that `parent` plainly lacks. A wildcard may take in a host that has stricter rules.
fn excess(wish: &[Stated], parent: &Policy, (name, port): (&str, u16)) -> Option<usize> {
    let (wished, had) = (Verdict::of(wish, name, port), Verdict::of(parent.rules(), name, port));
    let is_exact = |target: String| target.split(':').next() == Some(name) && !target.ends_with('*');
    let endpoint = wished.endpoints.first().filter(|endpoint| is_exact(endpoint.target.to_string()));
    let is_enforced = had.endpoints.iter().any(|own| !own.audit && (own.allow.is_some() || !own.deny.is_empty()));
    let allow = endpoint.and_then(|endpoint| endpoint.allow.as_deref()).unwrap_or_default();
    let has = |level: &Verdict, address| level.given.iter().any(|given| is_host(given, address));
    let kinds = [
        (wished.is_listed || !wished.endpoints.is_empty()) && !had.is_listed,
        ADDRESSES.iter().any(|address| has(&wished, address) && !has(&had, address)),
        wished.secrets.iter().any(|&(name, plaintext)| !had.has_secret(name, plaintext)),
        endpoint.is_some_and(|endpoint| endpoint.audit && is_enforced),
        (0..REQUESTS.len()).any(|at| has_request(allow, at) && !had.passes(at, None, false)),
        endpoint
            .is_some_and(|endpoint| endpoint.programs.iter().any(|it| !it.ends_with('*') && !had.admits_program(it))),
    ];
    kinds.iter().position(|is_wider| *is_wider)
}

#[test]
fn a_wish_for_more_is_refused_and_one_for_what_the_parent_has_is_not() {
    let mut counts = [0; 7];
    for (seed, mut random) in seeds(200) {
        let mut own = rules(&mut random, 5, &KEYS[3..], Source::File);
        own.extend(read(pick(&mut random, &["", "allow_host = '*.test:*'", ONLY_GIT]), Source::File));
        let parent = combine(own.clone()).unwrap();
        for _ in 0..6 {
            let text = line(&mut random, &["allow_host", "resolve", "secret", "endpoint", "endpoint", "endpoint"]);
            let wish = read(&text, Source::Flag);
            if let Some(kind) = probes().find_map(|probe| excess(&wish, &parent, probe)) {
                let code = fork(&parent, wish).err().map(|error| error.code);
                assert_eq!(code.as_deref(), Some("policy_wider"), "seed {seed}: {text}");
                counts[kind] += 1;
            }
        }
        own.retain(|stated| !matches!(&stated.rule, Rule::Endpoint(_)));
        counts[6] += own.len();
        fork(&parent, own).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
    assert_often(&counts);
}

#[test]
fn the_order_of_rules_never_matters() {
    let mut counts = [0; 2];
    for (seed, mut random) in seeds(250) {
        let (mut all, mut wishes) = (sources(&mut random), rules(&mut random, 1, KEYS, Source::Flag));
        wishes.extend(all.iter().filter(|stated| stated.origin.source == Source::Flag).cloned());
        let mut outcome = || {
            random.shuffle(&mut all);
            random.shuffle(&mut wishes);
            combine(all.clone()).map(|root| (root.seal(), fork(&root, wishes.clone()), root))
        };
        let first = outcome();
        assert_eq!(first, outcome(), "seed {seed}");
        counts[usize::from(first.is_ok_and(|(_, child, _)| child.is_ok()))] += 1;
    }
    assert_often(&counts);
}

#[test]
fn nothing_that_would_void_the_ceilings_endpoints_is_granted() {
    let under = |ceiling: &str, own: &str| combine([read(ceiling, Source::Ceiling), read(own, Source::Flag)].concat());
    let (requests, programs) =
        ("endpoint = 'a.test=read-only'", "endpoint = { host = 'a.test', programs = '/bin/git' }");
    assert_eq!(under(requests, "profile = 'cooperative'").unwrap_err().code, "policy_above_ceiling");
    assert_eq!(under(programs, "nested = true\nallow_host = 'a.test'").unwrap_err().code, "policy_above_ceiling");
    under(requests, "nested = true\nallow_host = 'a.test'").unwrap();
}
