//! A tool's answer. Some clients show a model only the text and others only the data, so each says all of it.

use std::fmt::Display;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandtree_error::Error;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// How many entries of a list are given.
pub(super) const LISTED: usize = 40;

/// About how many bytes of a file, a patch or a search one answer has.
pub(super) const PAGE: usize = 40_000;

/// The usual hints name commands, which a model that has only the tools cannot run.
const HINTS: &[(&str, &str)] = &[
    ("sandbox_exists", "choose another name, or leave it out"),
    ("sandbox_not_found", "diff lists your descendants"),
    ("unmerged_work", "see it with diff and take it with merge, or set force to drop it"),
    ("path_unknown", "diff lists the changes; an ignored file needs ignored"),
    ("nothing_to_undo", "undo takes back only calls and merges that changed the workspace"),
    ("not_restorable", "set partial to go on without these"),
    ("display_used", "set fresh_display to give the fork an empty one"),
    ("call_not_found", "give the number that execute gave, with the same handle and sandbox"),
];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    pub blocks: Vec<Block>,
    pub data: Map<String, Value>,
    /// Whether what was asked for was not done. A command's own failure is no error.
    pub is_error: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Block {
    Text(String),
    Image { media_type: String, base64: String },
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let mut reply = Self::default();
        reply.fail(error);
        reply
    }
}

impl Reply {
    /// Adds to the text, on a line of its own.
    pub(super) fn say(&mut self, words: impl Display) {
        match self.blocks.last_mut() {
            Some(Block::Text(text)) => {
                text.extend((!text.is_empty() && !text.ends_with('\n')).then_some('\n'));
                *text += &words.to_string();
            }
            _ => self.blocks.push(Block::Text(words.to_string())),
        }
    }

    pub(super) fn set(&mut self, key: &str, value: impl Serialize) {
        self.data.insert(key.into(), serde_json::to_value(value).unwrap_or_default());
    }

    /// Leaves it out of the data where it is false.
    pub(super) fn flag(&mut self, key: &str, is_on: bool) {
        self.data.extend(is_on.then(|| (key.into(), true.into())));
    }

    pub(super) fn push(&mut self, key: &str, value: impl Serialize) {
        if let Value::Array(list) = self.data.entry(key).or_insert(Value::Array(Vec::new())) {
            list.extend(serde_json::to_value(value));
        }
    }

    pub(super) fn note(&mut self, words: impl Display) {
        self.say(format_args!("note: {words}"));
        self.push("notes", words.to_string());
    }

    /// The first of `entries`, each as a line and as data, and how many more there are. Nothing where there is none.
    pub(super) fn list(&mut self, key: &str, title: &str, entries: impl IntoIterator<Item = (String, Value)>) {
        let mut entries = entries.into_iter().fuse();
        for (at, (line, value)) in entries.by_ref().take(LISTED).enumerate() {
            (at == 0).then(|| self.say(format_args!("{title}:")));
            self.say(format_args!("  {line}"));
            self.push(key, value);
        }
        let more = entries.count();
        if more > 0 {
            self.say(format_args!("  and {more} more"));
            self.set(&format!("more_{key}"), more);
        }
    }

    pub(super) fn show(&mut self, media_type: &str, image: &[u8]) {
        self.blocks.push(Block::Image { media_type: media_type.into(), base64: BASE64_STANDARD.encode(image) });
    }

    pub(super) fn fail(&mut self, mut error: Error) {
        HINTS.iter().filter(|(code, _)| *code == error.code).for_each(|(_, hint)| error.hint = hint.to_string());
        for (flag, argument) in [("--cwd", "cwd"), ("--help lists the options", "the tool's description has examples")]
        {
            error.hint = error.hint.replace(flag, argument);
        }
        self.say(&error);
        self.set("error", error);
        self.is_error = true;
    }

    pub(super) fn error(&self) -> Option<Error> {
        Error::deserialize(self.data.get("error")?).ok()
    }
}
