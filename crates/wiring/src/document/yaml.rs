//! YAML. The parser says where each key and value is, and the text is cut and joined there.

use std::ops::Range;

use granit_parser::{Event, Parser, ScalarStyle, StructureStyle};
use serde_json::Value;

use super::{Cause, Edit, Keys};

const DEEPEST: usize = 64;

#[derive(Default)]
struct Node {
    value: Value,
    /// Both ends are places in the text, between characters.
    span: Range<usize>,
    /// In braces or brackets.
    is_flow: bool,
    /// Of a table, its keys and values in turn.
    members: Vec<Node>,
}

impl Node {
    fn field(&self, key: &str) -> Option<(&Node, &Node)> {
        let pairs = self.members.as_chunks().0.iter().filter(|_| self.value.is_object());
        pairs.map(|[key, value]| (key, value)).find(|(name, _)| name.value == key)
    }

    fn add(&mut self, member: Node) -> Result<(), Cause> {
        // No agent reads such a key, and its name would double in length with each one that it is inside.
        if self.value.is_object() && self.members.len().is_multiple_of(2) && !member.members.is_empty() {
            return Err("a key is a table or a list".into());
        }
        self.members.push(member);
        Ok(())
    }

    fn close(&mut self, end: usize) {
        let ends = self.members.iter().filter(|member| !member.span.is_empty()).map(|member| member.span.end);
        self.span.end = if self.is_flow { end } else { ends.max().unwrap_or(end) };
        let name = |key: &Node| key.value.as_str().map_or_else(|| key.value.to_string(), Into::into);
        self.value = match self.value.is_object() {
            true => self.members.as_chunks().0.iter().map(|[key, value]| (name(key), value.value.clone())).collect(),
            false => self.members.iter().map(|member| member.value.clone()).collect(),
        };
    }
}

fn scalar(text: &str, is_plain: bool) -> Value {
    match text {
        _ if !is_plain => text.into(),
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => text.parse::<serde_json::Number>().map_or_else(|_| text.into(), Into::into),
    }
}

fn parse(text: &str) -> Result<Node, Cause> {
    let mut open = vec![Node::default()];
    for event in Parser::new_from_str(text) {
        let (event, place) = event.map_err(|cause| format!("line {}: {}", cause.marker().line(), cause.info()))?;
        let span = place.byte_range().filter(|span| text.get(span.clone()).is_some()).unwrap_or_default();
        let node = match &event {
            Event::Scalar { value, style, .. } => {
                let value = scalar(value, matches!(style, ScalarStyle::Plain { .. }));
                // A value that is left out has no text of its own.
                let is_absent = value.is_null() && !text[span.clone()].starts_with(['~', 'n', 'N']);
                Node { value, span: if is_absent { 0..0 } else { span }, ..Node::default() }
            }
            // Nothing is edited through an alias, so what it stands for is not needed.
            Event::Alias { .. } => Node { value: text[span.clone()].into(), span, ..Node::default() },
            Event::SequenceStart { style, .. } | Event::MappingStart { style, .. } if open.len() < DEEPEST => {
                let is_table = matches!(event, Event::MappingStart { .. });
                let value = if is_table { Value::Object(Default::default()) } else { Value::Null };
                open.push(Node { value, span, is_flow: matches!(style, StructureStyle::Flow), members: Vec::new() });
                continue;
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } => return Err("it is nested too deeply".into()),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let mut node = open.pop().unwrap_or_default();
                node.close(text.ceil_char_boundary(span.start + 1));
                node
            }
            _ => continue,
        };
        open.last_mut().ok_or("it is not balanced")?.add(node)?;
    }
    let mut documents = open.pop().unwrap_or_default().members;
    if documents.len() > 1 { Err("it has several documents".into()) } else { Ok(documents.pop().unwrap_or_default()) }
}

pub(super) fn read(text: &str) -> Result<Value, Cause> {
    parse(text).map(|top| top.value)
}

/// What follows a key's colon. Scalars and lists are written as JSON, which is YAML too.
fn block(value: &Value, indent: &str) -> String {
    match value.as_object().filter(|table| !table.is_empty()) {
        Some(table) => {
            let indent = format!("{indent}  ");
            table.iter().map(|(key, value)| format!("\n{indent}{key}:{}", block(value, &indent))).collect()
        }
        None => format!(" {value}"),
    }
}

fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |end| end + 1)
}

/// The start of the line after the one that ends at or after `at`.
fn next_line(text: &str, at: usize) -> usize {
    let at = text[..at].trim_end().len();
    text[at..].find('\n').map_or(text.len(), |end| at + end + 1)
}

fn after_colon(text: &str, key: &Node) -> Option<usize> {
    Some(key.span.end + text[key.span.end..].find(':')? + 1)
}

fn set(text: &str, holder: &Node, key: &str, value: &Value) -> Option<(Range<usize>, String)> {
    let first = holder.members.first().map(|first| first.span.start);
    let indent = first.map_or("", |first| &text[line_start(text, first)..first]);
    Some(match holder.field(key) {
        Some((name, old)) => {
            let start = after_colon(text, name)?;
            let new = if holder.is_flow { format!(" {value}") } else { block(value, indent) };
            (start..old.span.end.max(start), new)
        }
        None if holder.is_flow => {
            let start = holder.span.start + text[holder.span.start..].find('{')? + 1;
            (start..start, format!("{}: {value}{}", Value::from(key), first.map_or("", |_| ", ")))
        }
        None => {
            let end = first.map_or(text.len(), |_| next_line(text, holder.span.end));
            let gap = if end == 0 || text[..end].ends_with('\n') { "" } else { "\n" };
            (end..end, format!("{gap}{indent}{key}:{}\n", block(value, indent)))
        }
    })
}

/// Whole lines go, but for those that are only a comment.
fn remove(text: &str, holder: &Node, key: &str) -> Option<(Range<usize>, String)> {
    let (name, value) = holder.field(key)?;
    let end = value.span.end.max(after_colon(text, name)?);
    if holder.is_flow {
        let rest = text[end..].trim_start().strip_prefix(',').map_or(&text[end..], str::trim_start);
        return Some((name.span.start..text.len() - rest.len(), String::new()));
    }
    let lines = line_start(text, name.span.start)..next_line(text, end);
    let comments = text.get(lines.clone())?.split_inclusive('\n').filter(|line| line.trim_start().starts_with('#'));
    // With nothing below it, the table's key would have no value.
    let empty = format!("{}{{}}\n", &text[lines.start..name.span.start]);
    Some((lines, comments.chain((holder.members.len() == 2).then_some(&*empty)).collect()))
}

pub(super) fn edit(text: &str, keys: Keys, edit: &Edit) -> Option<String> {
    let (top, (last, above)) = (parse(text).ok()?, keys.split_last()?);
    let holder = above.iter().try_fold(&top, |holder, key| holder.field(key).map(|(_, value)| value))?;
    let (cut, new) = match edit {
        Edit::Set(value) => set(text, holder, last, value)?,
        Edit::Remove => remove(text, holder, last)?,
        Edit::Push(_) => return None,
    };
    Some([&text[..cut.start], &new, &text[cut.end..]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_with_no_closing_mark_ends_within_the_text() {
        for text in ["? #{", "?", "a: [?]", "a:\n  ?\né: 1"] {
            assert!(text.get(parse(text).unwrap().span).is_some(), "{text}");
            for (keys, change) in
                [("a", Edit::Set(&Value::Null)), ("a.b", Edit::Set(&Value::Null)), ("a", Edit::Remove)]
            {
                edit(text, &Vec::from_iter(keys.split('.').map(String::from)), &change);
            }
        }
    }

    #[test]
    fn keys_inside_keys_are_refused() {
        assert_eq!(read(&("? ".repeat(60) + "a")), Err("a key is a table or a list".into()));
        assert!(read("? a\n: [b]\n1: {c: d}").is_ok());
    }
}
