//! The JSON Schema of a policy file, from the table of keys.

use serde_json::{Value, json};

use crate::keys::{KEYS, Key, Shape};
use crate::tables::{Field, Kind};

/// In the spelling that editors should offer.
pub fn schema() -> Value {
    let describe = |key: &Key| {
        let mut value = match key.shape {
            Shape::List => json!({ "type": ["array", "string"], "items": { "type": "string", "minLength": 1 } }),
            Shape::Ports => {
                json!({ "type": ["array", "string", "integer"], "items": { "type": ["string", "integer"] } })
            }
            Shape::Tables(fields) => list_of_tables(fields),
            Shape::Named(fields) => named_tables(fields),
            Shape::Text => json!({ "type": ["string", "integer"], "minLength": 1 }),
            Shape::Switch => json!({ "type": "boolean" }),
            Shape::Folder => json!({ "anyOf": [{ "type": "string", "minLength": 1 }, { "const": false }] }),
            Shape::Choice(names) => json!({ "enum": names }),
            Shape::Size => {
                json!({ "type": ["string", "integer"], "pattern": r"^\s*[0-9.]+\s*([KMGTkmgt][Ii]?)?[Bb]?\s*$" })
            }
            Shape::Time => json!({ "type": ["string", "number"] }),
            Shape::Number(kind) => json!({ "type": kind, "exclusiveMinimum": 0 }),
            Shape::UpTo(most) => json!({ "type": "integer", "minimum": 0, "maximum": most }),
        };
        value["description"] = key.about.into();
        (key.name.to_owned(), value)
    };
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "sandtree policy",
        "type": "object",
        "additionalProperties": false,
        "properties": KEYS.iter().map(describe).collect::<serde_json::Map<_, _>>(),
    })
}

fn list_of_tables(fields: &[Field]) -> Value {
    let properties = properties(fields);
    let item = json!({ "type": ["object", "string"], "additionalProperties": false, "required": ["host"], "properties": properties });
    json!({ "anyOf": [{ "type": "array", "items": item }, item] })
}

/// That of a table with a table of these fields under each name.
fn named_tables(fields: &[Field]) -> Value {
    let item = json!({ "type": "object", "additionalProperties": false, "required": ["kind"], "properties": properties(fields) });
    json!({ "type": "object", "additionalProperties": item })
}

fn properties(fields: &[Field]) -> serde_json::Map<String, Value> {
    let describe = |&(name, kind, about): &Field| {
        let mut value = match kind {
            Kind::One => json!({ "type": "string" }),
            Kind::Amount => json!({ "type": ["string", "number"] }),
            Kind::List => json!({ "type": ["array", "string"], "items": { "type": "string" } }),
            Kind::Switch => json!({ "type": "boolean" }),
        };
        value["description"] = about.into();
        (name.to_owned(), value)
    };
    fields.iter().map(describe).collect()
}
