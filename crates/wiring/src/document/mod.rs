//! A config file that can be edited by its keys, and keeps its comments, order and layout.
//!
//! Each edit is also made to the file's plain values. Text that does not read back as those is refused.

mod json;
mod toml;
mod yaml;

use std::path::Path;

use serde_json::{Map, Value};

/// Why a file cannot be read or edited.
pub(crate) type Cause = String;

const MARK: &str = "\u{feff}";

/// The way to a value. In a list, a key is a number.
pub(crate) type Keys<'a> = &'a [String];

enum Edit<'a> {
    /// The table that it is in exists.
    Set(&'a Value),
    Push(&'a Value),
    Remove,
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    Toml,
    Yaml,
}

impl Format {
    fn read(self, text: &str) -> Result<Value, Cause> {
        let value = match self {
            Self::Json => json::read(text),
            Self::Toml => toml::read(text),
            Self::Yaml => yaml::read(text),
        };
        match value? {
            Value::Null => Ok(Map::new().into()),
            table @ Value::Object(_) => Ok(table),
            _ => Err("it holds no table of settings".into()),
        }
    }
}

pub struct Document {
    format: Format,
    /// Without the byte order mark, and with plain line ends where all were DOS's.
    text: String,
    has_mark: bool,
    is_dos: bool,
    value: Value,
}

pub(crate) fn at<'a>(value: &'a Value, keys: &[impl AsRef<str>]) -> &'a Value {
    keys.iter().fold(value, |holder, key| match key.as_ref().parse::<usize>() {
        Ok(index) if holder.is_array() => &holder[index],
        _ => &holder[key.as_ref()],
    })
}

fn pointer(keys: Keys) -> String {
    keys.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect()
}

impl Document {
    /// The file's name tells its format.
    pub fn new(file: &Path, bytes: &[u8]) -> Result<Self, Cause> {
        let format = match file.extension().and_then(|extension| extension.to_str()) {
            Some("toml") => Format::Toml,
            Some("yaml") => Format::Yaml,
            _ => Format::Json,
        };
        let whole = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or("it is not UTF-8")?;
        let text = whole.strip_prefix(MARK).unwrap_or(whole);
        let is_dos = text.contains('\n') && text.matches('\n').count() == text.matches("\r\n").count();
        let text = if is_dos { text.replace("\r\n", "\n") } else { text.into() };
        Ok(Self { value: format.read(&text)?, format, text, has_mark: whole.starts_with(MARK), is_dos })
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    pub fn get(&self, keys: Keys) -> Option<&Value> {
        self.value.pointer(&pointer(keys))
    }

    /// Whether it has no value and no comment.
    pub fn is_blank(&self) -> bool {
        self.text.chars().all(|character| character.is_whitespace() || "{}".contains(character))
    }

    pub fn bytes(&self) -> Vec<u8> {
        let text = if self.is_dos { self.text.replace('\n', "\r\n") } else { self.text.clone() };
        [if self.has_mark { MARK } else { "" }, &text].concat().into()
    }

    /// Makes the tables on the way.
    pub fn set(&mut self, keys: Keys, value: &Value) -> Result<(), Cause> {
        let Some((last, above)) = keys.split_last() else { return Ok(()) };
        match self.value.pointer_mut(&pointer(above)) {
            Some(Value::Object(table)) => table.insert(last.clone(), value.clone()),
            None | Some(Value::Null) => {
                return self.set(above, &Map::from_iter([(last.clone(), value.clone())]).into());
            }
            Some(_) => return Err(format!("`{}` is not a table", above.join("."))),
        };
        self.edit(keys, &Edit::Set(value))
    }

    pub fn push(&mut self, keys: Keys, value: &Value) -> Result<(), Cause> {
        match self.value.pointer_mut(&pointer(keys)) {
            Some(Value::Array(list)) => list.push(value.clone()),
            None | Some(Value::Null) => return self.set(keys, &vec![value.clone()].into()),
            Some(_) => return Err(format!("`{}` is not a list", keys.join("."))),
        }
        self.edit(keys, &Edit::Push(value))
    }

    pub fn remove(&mut self, keys: Keys) -> Result<(), Cause> {
        let Some((last, above)) = keys.split_last().filter(|_| self.get(keys).is_some()) else { return Ok(()) };
        match (self.value.pointer_mut(&pointer(above)), last.parse()) {
            (Some(Value::Array(list)), Ok(index)) => drop(list.remove(index)),
            (Some(Value::Object(table)), _) => drop(table.remove(last)),
            _ => {}
        }
        self.edit(keys, &Edit::Remove)
    }

    fn edit(&mut self, keys: Keys, edit: &Edit) -> Result<(), Cause> {
        let edited = match self.format {
            Format::Json => json::edit(&self.text, keys, edit),
            Format::Toml => toml::edit(&self.text, keys, edit),
            Format::Yaml => yaml::edit(&self.text, keys, edit),
        };
        let is_right = |text: &String| self.format.read(text).is_ok_and(|value| value == self.value);
        self.text = edited.filter(is_right).ok_or_else(|| {
            format!("`{}` is given twice, or in a form that cannot be edited without a loss", keys.join("."))
        })?;
        Ok(())
    }
}
