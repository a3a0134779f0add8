//! TOML. What is added gets a header of its own, unless it is in an inline table.

use serde_json::Value;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table};

use super::{Cause, Edit, Keys};

pub(super) fn read(text: &str) -> Result<Value, Cause> {
    let document: DocumentMut = text.parse().map_err(|cause: toml_edit::TomlError| {
        let before = text.get(..cause.span().unwrap_or_default().start).unwrap_or_default();
        format!("line {}: {}", 1 + before.matches('\n').count(), cause.message())
    })?;
    Ok(plain(&document.into_table().into_inline_table().into()))
}

fn plain(value: &toml_edit::Value) -> Value {
    use toml_edit::Value as Toml;
    match value {
        Toml::String(text) => text.value().as_str().into(),
        Toml::Integer(number) => (*number.value()).into(),
        Toml::Float(number) => (*number.value()).into(),
        Toml::Boolean(switch) => (*switch.value()).into(),
        Toml::Datetime(time) => time.value().to_string().into(),
        Toml::Array(list) => list.iter().map(plain).collect(),
        Toml::InlineTable(table) => table.iter().map(|(key, value)| (key, plain(value))).collect(),
    }
}

fn inline(value: &Value) -> Option<toml_edit::Value> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(switch) => (*switch).into(),
        Value::Number(number) => number.as_i64().map(Into::into).or(number.as_f64().map(Into::into))?,
        Value::String(text) => text.into(),
        Value::Array(list) => list.iter().map(inline).collect::<Option<Array>>()?.into(),
        Value::Object(table) => {
            table.iter().map(|(key, value)| Some((key, inline(value)?))).collect::<Option<InlineTable>>()?.into()
        }
    })
}

fn table(value: &Value) -> Option<Table> {
    let fields = value.as_object()?.iter().map(|(key, value)| Some((key, item(value)?)));
    let mut table: Table = fields.collect::<Option<_>>()?;
    table.set_implicit(!table.is_empty());
    Some(table)
}

fn item(value: &Value) -> Option<Item> {
    match value {
        Value::Object(_) => table(value).map(Item::Table),
        Value::Array(list) if !list.is_empty() && list.iter().all(Value::is_object) => {
            list.iter().map(table).collect::<Option<_>>().map(Item::ArrayOfTables)
        }
        _ => inline(value).map(Item::Value),
    }
}

fn member<'a>(holder: &'a mut Item, key: &String) -> Option<&'a mut Item> {
    if holder.is_table_like() { holder.get_mut(key) } else { holder.get_mut(key.parse::<usize>().ok()?) }
}

/// The comments above something that is removed may be about anything, so they are kept, at the end.
fn comments(decor: &toml_edit::Decor) -> String {
    let above = decor.prefix().and_then(|prefix| prefix.as_str());
    above.filter(|above| above.contains('#')).unwrap_or_default().into()
}

fn comments_in(item: &Item) -> String {
    let in_table = |table: &Table| {
        let of_key = |key| table.key(key).map(|key| comments(key.leaf_decor())).unwrap_or_default();
        comments(table.decor()) + &String::from_iter(table.iter().map(|(key, item)| of_key(key) + &comments_in(item)))
    };
    match item {
        Item::Table(table) => in_table(table),
        Item::ArrayOfTables(list) => list.iter().map(in_table).collect(),
        _ => String::new(),
    }
}

fn remove(holder: &mut Item, key: &str) -> Option<String> {
    Some(match holder {
        Item::ArrayOfTables(list) => comments_in(&Item::Table(list.remove(key.parse().ok()?))),
        Item::Value(toml_edit::Value::Array(list)) => comments(list.remove(key.parse().ok()?).decor()),
        _ => {
            let table = holder.as_table_like_mut()?;
            comments(table.key(key)?.leaf_decor()) + &comments_in(&table.remove(key)?)
        }
    })
}

/// An empty table with no header, or an empty list of tables, would not be written at all.
fn keep_visible(holder: &mut Item) {
    match holder {
        Item::Table(table) if table.is_empty() => {
            table.set_implicit(false);
            table.set_dotted(false);
        }
        Item::Value(toml_edit::Value::InlineTable(table)) if table.is_empty() => table.set_dotted(false),
        Item::ArrayOfTables(list) if list.is_empty() => *holder = Item::Value(Array::new().into()),
        _ => {}
    }
}

pub(super) fn edit(text: &str, keys: Keys, edit: &Edit) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    let (last, above) = keys.split_last()?;
    let holder = above.iter().try_fold(document.as_item_mut(), member)?;
    let mut orphans = String::new();
    match edit {
        Edit::Set(value) => {
            let mut new = if holder.is_table() { item(value)? } else { Item::Value(inline(value)?) };
            let table = holder.as_table_like_mut()?;
            match (table.get_mut(last), &mut new) {
                (Some(Item::Value(old)), _) => {
                    let decor = old.decor().clone();
                    *old = inline(value)?;
                    *old.decor_mut() = decor;
                }
                (Some(Item::Table(old)), Item::Table(new)) => {
                    old.clear();
                    old.extend(std::mem::take(new));
                }
                _ => drop(table.insert(last, new)),
            }
        }
        Edit::Push(value) => match member(holder, last)? {
            Item::ArrayOfTables(list) => list.push(table(value)?),
            list => list.as_array_mut()?.push(inline(value)?),
        },
        Edit::Remove => {
            orphans = remove(holder, last)?;
            keep_visible(holder);
        }
    }
    let edited = document.to_string() + &orphans;
    Some(if text.trim().is_empty() { edited.trim_start().into() } else { edited })
}
