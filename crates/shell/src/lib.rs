//! Parses bash's grammar into a tree, by recursive descent. It runs and expands nothing.
//!
//! Words are parsed with the commands around them, as bash does it. A parser that first cuts the text into tokens
//! cannot tell where `"$(cat <<'EOF' … )"` ends once the document has a bracket or a quote in it, and agents write
//! their commit messages in that way. The tests compare this one with bash itself.

mod compound;
mod cursor;
mod grammar;
mod tree;
mod word;

pub use cursor::Fault;
pub use tree::{Assignment, Chain, Command, Expansion, Form, Joint, Part, Pipeline, Redirect, Script, Word};

pub fn parse(text: &str) -> Result<Script, Fault> {
    cursor::Cursor::new(text).whole()
}

/// Whether `text` can name a variable.
pub fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit()) && text.chars().all(word::is_in_name)
}

pub use word::unescape;
