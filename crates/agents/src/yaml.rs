//! YAML as a JSON value, as far as programs write it: with no aliases and no tags.

use granit_parser::{Event, Parser, ScalarStyle};
use serde_json::Value;

const DEEPEST: usize = 64;

fn scalar(text: &str, style: &ScalarStyle) -> Value {
    match text {
        _ if !matches!(style, ScalarStyle::Plain { .. }) => text.into(),
        "" | "~" | "Null" | "NULL" => Value::Null,
        "True" | "TRUE" | "False" | "FALSE" => text.starts_with('T').into(),
        _ => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
    }
}

/// `members` are keys and values in turn.
fn mapping(members: Vec<Value>) -> Value {
    let mut members = members.into_iter();
    let name = |key: Value| key.as_str().map_or_else(|| key.to_string(), Into::into);
    std::iter::from_fn(|| Some((name(members.next()?), members.next()?))).collect()
}

/// An error is the line that cannot be read.
pub(crate) fn parse(text: &str) -> Result<Value, usize> {
    let mut open = vec![Vec::new()];
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|cause| cause.marker().line())?;
        let value = match &event {
            _ if event.tag().is_some() || open.len() > DEEPEST => return Err(span.start.line()),
            Event::Alias { .. } => return Err(span.start.line()),
            Event::Scalar { value, style, .. } => scalar(value, style),
            Event::SequenceEnd { .. } => open.pop().unwrap_or_default().into(),
            Event::MappingEnd { .. } => mapping(open.pop().unwrap_or_default()),
            Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                open.push(Vec::new());
                continue;
            }
            _ => continue,
        };
        open.last_mut().ok_or(span.start.line())?.push(value);
    }
    Ok(open.into_iter().flatten().next().unwrap_or_default())
}
