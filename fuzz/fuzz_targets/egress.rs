//! A client's first bytes, the scrubbing of replies, `known_hosts`, the ssh agent's messages, and netlink's.

#![no_main]

use libfuzzer_sys::fuzz_target;
use memchr::memmem;
use sandtree_egress::fuzzing::{Guess, Protocol, Refused, Scrubber, count_signatures, guess};
use sandtree_fuzz::parts;

/// What has been let through as no HTTP does not become HTTP with more bytes.
fn sniff(seen: &[u8]) {
    let mut guesses = (1..=seen.len().min(64)).map(|length| guess(&seen[..length]));
    if guesses.any(|early| early == Guess::Is(Protocol::Other)) {
        assert_eq!(guess(seen), Guess::Is(Protocol::Other));
    }
}

/// However a reply is cut, nothing that would be masked in all of it gets out.
fn scrub(secrets: [&[u8]; 2], pieces: [&[u8]; 3]) {
    let mut scrubber = Scrubber::default();
    secrets.iter().for_each(|secret| scrubber.add_secret(secret));
    let mut whole = pieces.concat();
    scrubber.mask(&mut whole);
    let streamed = [pieces.map(|piece| scrubber.push(piece)).concat(), scrubber.release()].concat();
    assert_eq!(streamed.len(), whole.len());
    assert!(whole.iter().zip(&streamed).all(|(whole, streamed)| *whole != b'*' || *streamed == b'*'));
    for secret in secrets.iter().filter(|secret| !secret.is_empty() && !secret.contains(&b'*')) {
        assert_eq!(memmem::find(&streamed, secret), None);
    }
}

fuzz_target!(|bytes: &[u8]| {
    let [first, second, pieces @ ..] = parts::<5>(bytes);
    sniff(first);
    Refused::parse(bytes);
    if first.len().max(second.len()) <= 32 {
        scrub([first, second], pieces);
    }
    // With no bind before it, nothing is signed.
    let host = || "example.com:22".parse().unwrap();
    let known_hosts = String::from_utf8_lossy(first);
    assert_eq!(count_signatures(host(), &known_hosts, &[second]).unwrap_or(0), 0);
    count_signatures(host(), &known_hosts, &[&[second][..], &pieces].concat());
});
