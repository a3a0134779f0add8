//! JSON, with comments and trailing commas.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstNode, CstRootNode};
use serde_json::Value;

use super::{Cause, Edit, Keys};

/// What no agent would read is refused.
const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub(super) fn read(text: &str) -> Result<Value, Cause> {
    let root = CstRootNode::parse(text, &OPTIONS).map_err(|cause| cause.to_string())?;
    Ok(root.to_serde_value().unwrap_or_default())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(switch) => CstInputValue::Bool(*switch),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(list) => CstInputValue::Array(list.iter().map(input).collect()),
        Value::Object(table) => {
            CstInputValue::Object(table.iter().map(|(key, value)| (key.clone(), input(value))).collect())
        }
    }
}

fn member(holder: CstNode, key: &str) -> Option<CstNode> {
    match holder.as_array() {
        Some(list) => list.elements().into_iter().nth(key.parse().ok()?),
        None => holder.as_object()?.get(key)?.value(),
    }
}

pub(super) fn edit(text: &str, keys: Keys, edit: &Edit) -> Option<String> {
    let root = CstRootNode::parse(text, &OPTIONS).ok()?;
    root.object_value_or_create()?;
    let (last, above) = keys.split_last()?;
    let holder = above.iter().try_fold(root.value()?, |holder, key| member(holder, key))?;
    match (edit, holder.as_object()) {
        (Edit::Set(value), table) => match table.as_ref()?.get(last) {
            Some(field) => field.set_value(input(value)),
            None => drop(table?.append(last, input(value))),
        },
        (Edit::Push(value), _) => drop(member(holder, last)?.as_array()?.append(input(value))),
        (Edit::Remove, Some(table)) => table.get(last)?.remove(),
        (Edit::Remove, None) => member(holder, last)?.remove(),
    }
    Some(root.to_string())
}
