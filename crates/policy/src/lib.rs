//! What a sandbox may see and what may come back from it, as data with reasons. This crate does no input or output.
//!
//! [`parse`] turns each file, and [`Stated::from_flag`] each flag, into rules. The caller resolves their paths, and
//! [`Policy::combine`] makes one policy of them all.

mod amend;
mod anchors;
mod backend;
mod ceiling;
mod cluster;
mod combine;
pub mod display;
mod document;
mod encoding;
pub mod environment;
pub mod folders;
mod import;
mod keys;
mod narrow;
pub mod network;
mod pattern;
mod policy;
pub mod protected;
mod render;
mod rule;
mod schema;
pub mod secrets;
mod spelling;
mod tables;
mod units;

pub use amend::{Amended, Seal};
pub use anchors::Anchors;
pub use backend::{Backend, BackendKind, DOCKERFILE, NO_IMAGE, SERVICES};
pub use cluster::{Cluster, Pods};
pub use combine::{Places, Trust};
pub use document::{parse, parse_section, text_of};
pub use encoding::line_at;
pub use import::{Finding, Format, Imported, Machine, import};
pub use keys::key_named;
pub use narrow::Parent;
pub use pattern::Pattern;
pub use policy::{Limits, Policy};
pub use render::render;
pub use rule::{Copying, NO_AGENT, Origin, Profile, Rule, Source, Stated};
pub use schema::schema;
pub use spelling::nearest;
pub use units::{Cpus, Size, Time};

/// `text` as one word of a shell command.
pub fn quoted(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./=:,+@%".contains(&byte));
    if is_plain && !text.is_empty() { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_word_is_still_a_word() {
        assert_eq!(["", "a", "a b"].map(quoted), ["''", "a", "'a b'"]);
    }
}
