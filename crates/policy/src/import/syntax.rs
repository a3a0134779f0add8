//! Reads YAML or JSON into nodes. JSON goes through the YAML parser too, which knows each value's line.
//!
//! Aliases are expanded under a budget, so a small file cannot grow large or deep.

use std::collections::{BTreeMap, BTreeSet};

use granit_parser::{Event, Parser, ScalarStyle};

use super::node::{Fault, Node, Value};
use crate::encoding::line_at;

const DEEPEST: usize = 32;
/// Each value costs its text and [`NODE_COST`], as often as it is used.
const BUDGET: usize = 8 << 20;
const NODE_COST: usize = 128;

fn fault(line: usize, cause: impl Into<String>) -> Fault {
    Fault { line, cause: cause.into(), hint: "correct the file, so that its own tool would take it" }
}

#[derive(Default)]
struct Builder {
    /// Each collection that has begun: its line, its anchor and its members so far.
    open: Vec<(usize, usize, Vec<Node>)>,
    anchors: BTreeMap<usize, Node>,
    spent: usize,
    top: Option<Node>,
}

fn cost(node: &Node, depth: usize) -> usize {
    match &node.value {
        _ if depth > DEEPEST => BUDGET + 1,
        Value::Null => NODE_COST,
        Value::Text(text) => NODE_COST + text.len(),
        Value::List(members) | Value::Map(members) => {
            members.iter().fold(NODE_COST, |sum, member| sum + member.key.len() + cost(member, depth + 1))
        }
    }
}

/// `members` are keys and values in turn.
fn fields(members: Vec<Node>) -> Result<Vec<Node>, Fault> {
    let (mut members, mut fields, mut keys) = (members.into_iter(), Vec::new(), BTreeSet::new());
    while let Some((name, mut field)) = members.next().zip(members.next()) {
        let Value::Text(key) = name.value else { return Err(fault(name.line, "a key is not text")) };
        if !keys.insert(key.clone()) {
            return Err(fault(name.line, format!("`{key}` is given twice")));
        }
        (field.key, field.line) = (key, name.line);
        fields.push(field);
    }
    Ok(fields)
}

impl Builder {
    fn spend(&mut self, line: usize, amount: usize) -> Result<(), Fault> {
        self.spent += amount;
        if self.spent > BUDGET { Err(fault(line, "it is too large or too deep, with its aliases")) } else { Ok(()) }
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<(), Fault> {
        self.spend(node.line, if anchor == 0 { NODE_COST } else { cost(&node, 0) })?;
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some((.., members)) => members.push(node),
            None if matches!(node.value, Value::Null) => {}
            None if self.top.is_some() => return Err(fault(node.line, "a second document starts here")),
            None => self.top = Some(node),
        }
        Ok(())
    }

    fn take(&mut self, event: &Event, line: usize) -> Result<(), Fault> {
        match event {
            _ if event.tag().is_some() => Err(fault(line, "a tag is not understood")),
            Event::Scalar { value, style, anchor_id, .. } => {
                let is_null =
                    matches!(style, ScalarStyle::Plain { .. }) && ["", "~", "null", "Null", "NULL"].contains(&&**value);
                self.add(
                    Node::new(line, if is_null { Value::Null } else { Value::Text(value.to_string()) }),
                    *anchor_id,
                )
            }
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(anchor_id).ok_or(fault(line, "an alias is inside its own anchor"))?.clone();
                self.spend(line, cost(&node, self.open.len()))?;
                self.add(node, 0)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                self.open.push((line, *anchor_id, Vec::new()));
                self.spend(line, if self.open.len() > DEEPEST { BUDGET + 1 } else { 0 })
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let (line, anchor, members) = self.open.pop().unwrap_or_default();
                let is_map = matches!(event, Event::MappingEnd { .. });
                self.add(
                    Node::new(line, if is_map { Value::Map(fields(members)?) } else { Value::List(members) }),
                    anchor,
                )
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn read(text: &str) -> Result<Node, Fault> {
    // YAML would take a comment or a missing comma for part of a value.
    if text.trim_start().starts_with(['{', '/'])
        && let Err(cause) = serde_json::from_str::<serde::de::IgnoredAny>(text)
    {
        let hint = "JSON has no comments, no comma after the last member, and only straight double quotes";
        let words = cause.to_string();
        return Err(Fault {
            line: cause.line(),
            cause: words.split(" at line").next().unwrap_or_default().into(),
            hint,
        });
    }
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|cause| match text.find('\u{a0}') {
            // YAML takes it for a letter, and stumbles only later.
            Some(at) => fault(line_at(text.as_bytes(), at), "the line has U+00A0; use plain spaces"),
            None => fault(cause.marker().line(), cause.info()),
        })?;
        builder.take(&event, span.start.line())?;
    }
    let top = builder.top.filter(|top| matches!(top.value, Value::Map(_)));
    let mut top = top.ok_or(fault(1, "it has no fields"))?;
    top.name("");
    Ok(top)
}
