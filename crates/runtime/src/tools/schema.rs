//! How a tool is described. Its JSON Schema and the reading of its arguments both come from this.

use sandtree_error::Result;
use serde_json::{Map, Value, json};

use super::Reply;
use super::arguments::Arguments;
use super::caller::Caller;

pub struct Tool {
    pub name: &'static str,
    pub title: &'static str,
    pub about: &'static str,
    pub effect: Effect,
    pub(super) parameters: &'static [Parameter],
    pub(super) run: fn(&Caller, &Arguments) -> Result<Reply>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Reads,
    /// It takes nothing away.
    Adds,
    Changes,
    /// It runs commands, which reach whatever the policy allows.
    Runs,
}

#[derive(Clone, Copy)]
pub(super) struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    pub about: &'static str,
    /// What other products' tools call it, which models send out of habit.
    pub aliases: &'static [&'static str],
    pub is_required: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// An empty one counts as absent.
    Text,
    /// An empty one is meant.
    Exact,
    /// Shell source, or a program and its arguments.
    Script,
    Flag,
    Count,
    Time,
    List,
    /// A list, for which one string is one item whatever it holds.
    Words,
    /// Each choice with its other names.
    Choice(&'static [&'static [&'static str]]),
    Map,
    /// Objects with these parameters. A text stands for the first.
    Each(&'static [Parameter]),
}

pub(super) const fn optional(name: &'static str, kind: Kind, about: &'static str) -> Parameter {
    Parameter { name, kind, about, aliases: &[], is_required: false }
}

pub(super) const fn required(name: &'static str, kind: Kind, about: &'static str) -> Parameter {
    Parameter { is_required: true, ..optional(name, kind, about) }
}

impl Parameter {
    pub const fn or(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }
}

pub(super) const HANDLE: Parameter =
    optional("handle", Kind::Text, "Your own handle, if you were given one").or(&["sandbox_handle", "parent_handle"]);

pub(super) const SANDBOX: Parameter =
    optional("sandbox", Kind::Text, "The name of a descendant to act on, in place of your own sandbox");

/// For a tool that acts on one of the caller's forks.
pub(super) const FORKED: Parameter = SANDBOX.or(&["name", "child", "fork"]);

/// No union and no reference, which some models' APIs refuse.
fn object(parameters: &[Parameter]) -> Map<String, Value> {
    let describe = |parameter: &Parameter| {
        let mut schema = match parameter.kind {
            Kind::Text | Kind::Exact | Kind::Script => json!({ "type": "string" }),
            Kind::Flag => json!({ "type": "boolean" }),
            Kind::Count => json!({ "type": "integer" }),
            Kind::Time => json!({ "type": "number" }),
            Kind::List | Kind::Words => json!({ "type": "array", "items": { "type": "string" } }),
            Kind::Choice(all) => json!({ "type": "string", "enum": Vec::from_iter(all.iter().map(|names| names[0])) }),
            Kind::Map => json!({ "type": "object", "additionalProperties": true }),
            Kind::Each(fields) => json!({ "type": "array", "items": object(fields) }),
        };
        schema["description"] = parameter.about.into();
        (parameter.name.to_owned(), schema)
    };
    let required = parameters.iter().filter(|parameter| parameter.is_required).map(|parameter| parameter.name);
    let properties = Value::Object(parameters.iter().map(describe).collect());
    let fields = [("type", "object".into()), ("properties", properties), ("required", required.collect())];
    fields.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

impl Tool {
    pub fn schema(&self) -> Map<String, Value> {
        object(self.parameters)
    }
}
