//! Paths against rules. The oracle is a set of servers, each of which reads a path in its own way.

use fastrand::Rng;
use sandtree_policy::network::PathPattern;

use super::{assert_often, pick, seeds};

const NAMES: &[&str] = &["a", "b", "ab"];

fn pattern(random: &mut Rng) -> Vec<&'static str> {
    let mut segments = vec![pick(random, NAMES)];
    segments.extend((0..random.usize(..3)).map(|_| pick(random, &["a", "b", "*", "a*", "**", "**"])));
    segments
}

fn parsed(segments: &[&str]) -> PathPattern {
    format!("/{}", segments.join("/")).parse().unwrap()
}

fn fits(pattern: &[&str], path: &[String]) -> bool {
    match (pattern, path) {
        (["**", rest @ ..], _) => (0..=path.len()).any(|taken| fits(rest, &path[taken..])),
        ([one, rest @ ..], [name, names @ ..]) => {
            one.strip_suffix('*').map_or(one == name, |start| name.starts_with(start)) && fits(rest, names)
        }
        _ => pattern.is_empty() && path.is_empty(),
    }
}

/// What a server does with a path, one bit for each habit.
#[derive(Clone, Copy, Debug)]
struct Server(u16);

impl Server {
    const BACKSLASH: u16 = 1;
    const PARAMETERS_FIRST: u16 = 2;
    const DECODES_TWICE: u16 = 4;
    const DECODED_SLASH: u16 = 8;
    const DECODED_BACKSLASH: u16 = 16;
    const PARAMETERS_LAST: u16 = 32;
    const STOPS_AT_NUL: u16 = 64;
    const MERGES_SLASHES_LAST: u16 = 128;
    /// These two only count for a denial.
    const KEEPS_DOTS: u16 = 256;
    const IGNORES_CASE: u16 = 512;

    fn has(self, habit: u16) -> bool {
        self.0 & habit != 0
    }

    /// The names of what it serves. `|` stands for a divider on the way.
    fn reads(self, path: &str) -> Vec<String> {
        let swap = |text: String, habit, from: char| if self.has(habit) { text.replace(from, "|") } else { text };
        let cut = |text: String, habit| {
            let parts = text.split('|').map(|part| part.split(';').next().filter(|_| self.has(habit)).unwrap_or(part));
            Vec::from_iter(parts).join("|")
        };
        let text = cut(swap(path.replace('/', "|"), Self::BACKSLASH, '\\'), Self::PARAMETERS_FIRST);
        // A backslash that was sent as it is, and left, stays part of a name.
        let text = decoded(&text.replace('\\', "!"));
        let text = if self.has(Self::DECODES_TWICE) { decoded(&text) } else { text };
        let text = text.split('\0').next().filter(|_| self.has(Self::STOPS_AT_NUL)).unwrap_or(&text).to_owned();
        let text =
            cut(swap(swap(text, Self::DECODED_SLASH, '/'), Self::DECODED_BACKSLASH, '\\'), Self::PARAMETERS_LAST);
        let mut names = Vec::new();
        for name in
            text.split('|').filter(|name| *name != "." && (self.has(Self::MERGES_SLASHES_LAST) || !name.is_empty()))
        {
            match name {
                ".." if !self.has(Self::KEEPS_DOTS) => drop(names.pop()),
                _ if self.has(Self::IGNORES_CASE) => names.push(name.to_lowercase()),
                _ => names.push(name.to_owned()),
            }
        }
        names.into_iter().filter(|name| !name.is_empty()).collect()
    }
}

fn decoded(text: &str) -> String {
    let Some((start, rest)) = text.split_once('%') else { return text.into() };
    format!("{start}{}{}", char::from(u8::from_str_radix(&rest[..2], 16).unwrap()), decoded(&rest[2..]))
}

fn encoded(random: &mut Rng, name: &str) -> String {
    let spell = |byte: u8| match random.u8(..6) {
        0 => format!("%{byte:02x}"),
        1 => format!("%{byte:02X}"),
        _ => char::from(byte).into(),
    };
    name.bytes().map(spell).collect()
}

#[test]
fn spellings_that_every_server_reads_alike_get_one_answer() {
    let mut counts = [0; 2];
    for (seed, mut random) in seeds(1500) {
        let (rule, random) = (pattern(&mut random), &mut random);
        let names = Vec::from_iter((0..random.usize(..4)).map(|_| pick(random, NAMES).to_owned()));
        let (mut path, has_detours) = (String::new(), random.bool());
        for name in &names {
            let detour = if has_detours { pick(random, &["", "/x/..", "/x/%2E%2e", "/x/y/.%2e/.."]) } else { "" };
            path += &format!("{detour}{}{}", pick(random, &["/", "/", "//", "/./", "/%2e/"]), encoded(random, name));
        }
        path += pick(random, &["", "/", "/.", "//"]);
        let (is_match, case) = (fits(&rule, &names), format!("seed {seed}: {rule:?}, {path}"));
        assert_eq!(parsed(&rule).allows(&path), is_match, "{case}");
        // A server that keeps `..` finds more in a detour, so a denial may too.
        assert!(parsed(&rule).denies(&path) == is_match || (has_detours && !is_match), "{case}");
        counts[usize::from(is_match)] += 1;
    }
    assert_often(&counts);
}

/// It starts as the rule does, and has two or three kinds of odd joints, so that it often comes near to matching.
fn odd_path(random: &mut Rng, first: &str) -> String {
    const JOINTS: &[&str] = &["//", "%2f", "%2F", "\\", "%5c", "%252f", ";", ";x/", "%3b", "%3B/", "%00", "%00/"];
    let joints = ["/", "/", pick(random, JOINTS), pick(random, JOINTS), pick(random, JOINTS)];
    let mut path = format!("/{first}");
    for _ in 0..random.usize(1..6) {
        path += pick(random, &joints);
        path += pick(random, &[first, first, "a", "b", "A", "%61", "..", "..", "..", ".", "%2e%2E", "%252e."]);
    }
    path
}

#[test]
fn no_spelling_leaves_an_allow_rule_or_passes_a_deny_rule_on_any_server() {
    let mut counts = [0; 2];
    for (seed, mut random) in seeds(1000) {
        let rule = pattern(&mut random);
        let path = odd_path(&mut random, rule[0]);
        let (is_allowed, is_denied) = (parsed(&rule).allows(&path), parsed(&rule).denies(&path));
        let habits = match (is_allowed, is_denied) {
            (true, _) => Server::KEEPS_DOTS,
            (_, false) => 2 * Server::IGNORES_CASE,
            _ => continue,
        };
        for server in (0..48).map(|_| Server(random.u16(..habits))) {
            let names = server.reads(&path);
            assert_eq!(fits(&rule, &names), is_allowed, "seed {seed}: {rule:?}, {path}, {server:?} reads {names:?}");
        }
        assert!(is_denied || !is_allowed, "seed {seed}: {rule:?}, {path}");
        counts[usize::from(is_allowed)] += 1;
    }
    assert_often(&counts);
}

#[test]
fn a_rule_that_covers_another_allows_all_that_it_does() {
    let mut compared = 0;
    for (seed, mut random) in seeds(1500) {
        let (outer, inner) = (pattern(&mut random), pattern(&mut random));
        for _ in 0..if parsed(&outer).covers(&parsed(&inner)) { 20 } else { 0 } {
            let mut names = vec![inner[0].to_owned()];
            names.extend((0..random.usize(..4)).map(|_| pick(&mut random, NAMES).to_owned()));
            assert!(!fits(&inner, &names) || fits(&outer, &names), "seed {seed}: {outer:?}, {inner:?}, {names:?}");
            compared += usize::from(fits(&inner, &names));
        }
    }
    assert_often(&[compared]);
}
