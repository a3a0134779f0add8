//! Masks a secret wherever a reply echoes it, as it is or in a usual encoding. Lengths never change.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

const MASK: u8 = b'*';

/// A shorter piece of base64 would be found in any text.
const SHORTEST_ENCODED: usize = 8;

/// The most bytes that are let go when a stream falls silent on what may be the start of a secret.
const HARMLESS: usize = 4;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Default)]
pub struct Scrubber {
    needles: Vec<Vec<u8>>,
    /// The end of the stream so far, where a needle starts like it.
    held: Vec<u8>,
    /// The same without masks, since one needle can start in another.
    held_plain: Vec<u8>,
    /// How much of that has been let go all the same.
    shown: usize,
}

pub fn in_url(value: &[u8]) -> String {
    percent_encode(value, RESERVED).to_string()
}

impl Scrubber {
    pub fn is_empty(&self) -> bool {
        self.needles.is_empty()
    }

    pub fn add(&mut self, needle: &[u8]) {
        if !needle.is_empty() && !self.needles.iter().any(|other| other == needle) {
            self.needles.push(needle.into());
        }
    }

    pub fn add_secret(&mut self, value: &[u8]) {
        let (url, text) = (in_url(value), String::from_utf8_lossy(value));
        let lower = |part: &str| part.get(..2).unwrap_or_default().to_lowercase() + part.get(2..).unwrap_or_default();
        let mut parts = url.split('%');
        let in_lower = Vec::from_iter(parts.next().map(String::from).into_iter().chain(parts.map(lower))).join("%");
        let json = text.replace('\\', "\\\\").replace('"', "\\\"");
        let html = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
        self.add(value);
        for form in
            [url.replace("%2F", "/"), url.replace("%20", "+"), url, in_lower, json.replace('/', "\\/"), json, html]
        {
            self.add(form.as_bytes());
        }
        // At each of its three offsets in a longer text, less the characters that depend on its neighbours.
        for (engine, offset) in
            [STANDARD_NO_PAD, URL_SAFE_NO_PAD].iter().flat_map(|engine| (0..3).map(move |offset| (engine, offset)))
        {
            let encoded = engine.encode([&[0; 2][..offset], value].concat());
            let own = encoded.get((offset * 4).div_ceil(3)..(offset + value.len()) * 4 / 3).unwrap_or_default();
            if own.len() >= SHORTEST_ENCODED {
                self.add(own.as_bytes());
            }
        }
    }

    /// Also those that overlap.
    fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let places = |needle: &Vec<u8>| {
            let finder = memmem::Finder::new(needle);
            let next = |&last: &usize| Some(last + 1 + finder.find(&text[last + 1..])?);
            Vec::from_iter(std::iter::successors(finder.find(text), next).map(|at| at..at + needle.len()))
        };
        self.needles.iter().flat_map(places).collect()
    }

    /// For a text that is whole. Gives whether anything was masked.
    pub fn mask(&self, text: &mut [u8]) -> bool {
        let found = self.find(text);
        found.iter().for_each(|range| text[range.clone()].fill(MASK));
        !found.is_empty()
    }

    /// For a name, which has lost its letter case.
    pub fn is_in(&self, name: &str) -> bool {
        self.needles.iter().any(|needle| memmem::find(name.as_bytes(), &needle.to_ascii_lowercase()).is_some())
    }

    /// Takes the next piece of a stream, and gives what can be passed on.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let (mut text, mut plain) = ([&self.held, piece].concat(), [&self.held_plain, piece].concat());
        self.find(&plain).into_iter().for_each(|range| text[range].fill(MASK));
        let begun = |needle: &Vec<u8>| {
            (1..needle.len().min(plain.len() + 1))
                .rev()
                .find(|&length| plain[plain.len() - length] == needle[0] && plain.ends_with(&needle[..length]))
        };
        let free = plain.len() - self.needles.iter().filter_map(begun).max().unwrap_or(0);
        (self.held, self.held_plain) = (text.split_off(free), plain.split_off(free));
        let skipped = self.shown.min(text.len());
        self.shown -= skipped;
        text.split_off(skipped)
    }

    /// Whether [`Self::release`] should be called if nothing more comes for a while.
    pub fn can_release(&self) -> bool {
        self.is_holding() && self.held.iter().filter(|&&byte| byte != MASK).count() <= HARMLESS
    }

    pub fn is_holding(&self) -> bool {
        self.held.len() > self.shown
    }

    /// Gives what is held. Should the rest of a secret follow, that is still masked.
    pub fn release(&mut self) -> Vec<u8> {
        self.held[std::mem::replace(&mut self.shown, self.held.len())..].into()
    }
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    const VALUE: &str = "sk-Live/9+x=\"7 Qz&42";

    #[test]
    fn an_echo_is_masked_in_each_form_wherever_the_stream_is_cut() {
        let mut scrubber = Scrubber::default();
        scrubber.add_secret(VALUE.as_bytes());
        let based = ["", "a", "ab"].map(|before| STANDARD.encode(format!("{before}{VALUE}...")));
        let forms = [VALUE.into(), in_url(VALUE.as_bytes()), serde_json::to_string(VALUE).unwrap()];
        for (seed, form) in (0..600).zip(forms.iter().chain(&based).cycle()) {
            let (mut random, mut scrubber, mut passed) = (fastrand::Rng::with_seed(seed), scrubber.clone(), Vec::new());
            let text = format!("sk-sk {form} and {form} sk-L");
            let mut rest = text.as_bytes();
            while let Some(piece) =
                rest.split_off(..random.usize(1..9).min(rest.len())).filter(|piece| !piece.is_empty())
            {
                passed.extend(scrubber.push(piece));
                if scrubber.can_release() && random.bool() {
                    passed.extend(scrubber.release());
                }
            }
            passed.extend(scrubber.release());
            let passed = String::from_utf8(passed).unwrap();
            assert!(passed.bytes().zip(text.bytes()).all(|(new, old)| new == old || new == MASK), "{seed}: {passed}");
            assert!(
                passed.len() == text.len() && passed.starts_with("sk-sk ") && passed.ends_with(" sk-L"),
                "{seed}: {passed}"
            );
            assert!(passed.matches('*').count() >= 2 * (VALUE.len() - HARMLESS), "{seed}: {passed}");
        }
    }

    #[test]
    fn secrets_that_overlap_are_masked_whole_wherever_the_stream_is_cut() {
        for (secrets, text) in
            [(["token", "token-two"], "token-two"), (["one-x", "x-two"], "one-x-two"), (["abab", ""], "ababab")]
        {
            for cut in 0..=text.len() {
                let mut scrubber = Scrubber::default();
                secrets.iter().for_each(|secret| scrubber.add_secret(secret.as_bytes()));
                let (start, end) = text.as_bytes().split_at(cut);
                let passed = [scrubber.push(start), scrubber.push(end), scrubber.release()].concat();
                assert_eq!(passed, vec![MASK; text.len()], "{text} at {cut}");
            }
        }
    }

    #[test]
    fn a_masked_secret_is_not_held_back_for_a_longer_one() {
        let mut scrubber = Scrubber::default();
        ["token", "token-two"].iter().for_each(|secret| scrubber.add_secret(secret.as_bytes()));
        assert!(scrubber.push(b"token").is_empty() && scrubber.can_release());
        assert_eq!([scrubber.release(), scrubber.push(b"-two")].concat(), b"*********");
    }
}
