//! What a sandbox may reach: hosts, addresses, HTTP requests and secrets. [`Reach`] answers each question about them.

mod address;
mod host;
mod path;
mod reach;
mod request;
mod secret;
pub(crate) mod within;

pub use address::{Addresses, Class, Publish, Resolve};
pub use host::{Host, HostPattern, Ports, Target};
pub use path::PathPattern;
pub use reach::{Judgement, Reach, Refusal};
pub use request::{Access, Endpoint, Request, RequestRule};
pub use secret::{Login, Secret, SecretSource};

/// The port inside to which connections are steered. No service has it.
pub const GATE_PORT: u16 = 4;

/// Stores a type as the text that a user would write for it.
macro_rules! stored_as_text {
    ($($type:ty),*) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

stored_as_text!(Target, Resolve, Publish, RequestRule);

/// An error completes a sentence that starts with the text, as all in this module do.
pub(crate) fn port(text: &str) -> Result<u16, String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|&port| is_plain && port > 0).ok_or("needs a port from 1 to 65535".into())
}

/// `*` stands for any bytes, and all else for itself.
fn glob(pattern: &[u8], text: &[u8]) -> bool {
    sequence(pattern, text, |byte| *byte == b'*', |one, other| one == other)
}

/// Matches with wildcards that stand for any run of items, in time linear in each of the two lengths.
pub fn sequence<P, T>(pattern: &[P], text: &[T], is_wild: impl Fn(&P) -> bool, fits: impl Fn(&P, &T) -> bool) -> bool {
    let (mut at, mut seen, mut retry) = (0, 0, None);
    while seen < text.len() {
        match (pattern.get(at), retry) {
            (Some(item), _) if is_wild(item) => (retry, at) = (Some((at + 1, seen)), at + 1),
            (Some(item), _) if fits(item, &text[seen]) => (at, seen) = (at + 1, seen + 1),
            (_, Some((after, from))) => (retry, at, seen) = (Some((after, from + 1)), after, from + 1),
            (_, None) => return false,
        }
    }
    pattern[at..].iter().all(is_wild)
}
