//! A pattern matches a host by its labels or its bits, however either is spelt.

use std::net::Ipv4Addr;

use fastrand::Rng;
use sandtree_policy::network::{Host, Target};

use super::model::matches;
use super::{assert_often, pick, seeds};

/// Some end or begin like others.
const LABELS: &[&str] = &["a", "b", "aa", "a-a", "ba", "test", "atest"];

fn name(random: &mut Rng) -> String {
    Vec::from_iter((0..random.usize(1..4)).map(|_| pick(random, LABELS))).join(".")
}

fn near(random: &mut Rng, top: &str) -> String {
    let (label, other) = (pick(random, LABELS), name(random));
    let names = [
        top.into(),
        format!("{label}.{top}"),
        format!("{other}.{label}.{top}"),
        format!("{label}{top}"),
        format!("{label}-{top}"),
        format!("{top}.{label}"),
        format!("{label}.{top}{label}"),
        top.replacen('.', "-", 1),
        other,
    ];
    random.choice(names).unwrap()
}

fn respelt(random: &mut Rng, name: &str) -> String {
    let mixed = String::from_iter(name.chars().map(|c| if random.bool() { c.to_ascii_uppercase() } else { c }));
    mixed + pick(random, &["", "."])
}

/// Its plain spelling, and another.
fn target(random: &mut Rng, top: &str) -> (String, Target) {
    let (start, port) = (pick(random, &["", "*.", "+."]), pick(random, &["", ":443", ":22", ":*"]));
    let (scheme, end) = (pick(random, &["", "", "https://", " HTTP://"]), pick(random, &["", "", "/", " "]));
    (format!("{start}{top}{port}"), format!("{scheme}{start}{}{port}{end}", respelt(random, top)).parse().unwrap())
}

#[test]
fn a_name_matches_by_its_labels_in_any_spelling() {
    let mut counts = [0; 3];
    for (seed, mut random) in seeds(1000) {
        let top = name(&mut random);
        let inner_top = near(&mut random, &top);
        let ((plain, outer), (inner_plain, inner)) = (target(&mut random, &top), target(&mut random, &inner_top));
        assert_eq!(outer.to_string(), plain, "seed {seed}");
        for top in [&top, &inner_top].repeat(4) {
            let (name, port) = (near(&mut random, top), pick(&mut random, &[22, 80, 443, 4430]));
            let host: Host = respelt(&mut random, &name).parse().unwrap();
            let (is_outer, is_inner) = (matches(&plain, &name, port), matches(&inner_plain, &name, port));
            let case = format!("seed {seed}: {plain}, {inner_plain}, {name}:{port}");
            assert_eq!(outer.matches(&host, port), is_outer, "{case}");
            assert!(!(outer.covers(&inner) && is_inner) || is_outer, "{case}");
            assert!(!(is_outer && is_inner) || outer.overlaps(&inner), "{case}");
            counts[usize::from(is_outer) + usize::from(is_outer && is_inner)] += 1;
        }
    }
    assert_often(&counts);
}

#[test]
fn what_only_looks_like_a_name_is_no_host() {
    for (seed, mut random) in seeds(500) {
        let (top, other) = (name(&mut random), name(&mut random));
        let joint =
            pick(&mut random, &["@", "/", "#", "?", "\\", ":", "%2e", "..", " ", "\0", "\n", "。", "*", "\u{200b}"]);
        for text in [format!("{other}{joint}{top}"), format!("{top}.."), format!(".{top}"), format!("\u{212a}.{top}")] {
            assert!(text.parse::<Host>().is_err(), "seed {seed}: {text:?}");
        }
    }
}

#[test]
fn an_address_matches_by_its_bits_in_any_spelling() {
    let mut counts = [0; 2];
    for (seed, mut random) in seeds(1000) {
        let (first, bits) = (random.u32(..), random.u32(1..=32));
        let other = first ^ (1 << random.u32(..32));
        let [network, address] = [first, other].map(Ipv4Addr::from_bits);
        let target = [format!("{network}/{bits}:*"), format!("[::FFFF:{network}/{}]:*", bits + 96)];
        let target: Target = random.choice(target).unwrap().parse().unwrap();
        let is_inside = first >> (32 - bits) == other >> (32 - bits);
        for text in [
            format!("{address}"),
            format!("::ffff:{address}"),
            format!("[::ffff:{:x}:{:X}]", other >> 16, other & 0xffff),
        ] {
            assert_eq!(target.matches(&text.parse().unwrap(), 1), is_inside, "seed {seed}: {target}, {text}");
        }
        // A resolver would take each of these for the address, so none may pass as a name.
        let [a, b, c, d] = address.octets();
        for text in
            [format!("{other}"), format!("{other:#X}"), format!("0{a:o}.{b}.{c}.{d}"), format!("{a}.{b}.{c}.{d:#x}.")]
        {
            assert!(text.parse::<Host>().is_err(), "seed {seed}: {text}");
        }
        counts[usize::from(is_inside)] += 1;
    }
    assert_often(&counts);
}
