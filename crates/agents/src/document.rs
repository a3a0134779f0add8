//! Agents' files of settings, in whichever format, as JSON values. No error quotes a file, since it may hold a key.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::OFlags;
use sandtree_error::{Context, Error, Result};
use sandtree_files::optional;
use serde_json::{Map, Value};

/// Claude Code's file of state grows to many megabytes.
const MOST_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    /// With comments too.
    Json,
    Toml,
    Yaml,
    /// Lines of `NAME=VALUE`.
    Variables,
}

impl Format {
    fn of(file: &Path) -> Self {
        match file.to_string_lossy().rsplit('.').next().unwrap_or_default() {
            "toml" => Self::Toml,
            "yaml" | "yml" => Self::Yaml,
            "env" => Self::Variables,
            _ => Self::Json,
        }
    }
}

/// `None` where there is no such file.
pub(crate) fn bytes_of(file: &Path) -> Result<Option<Vec<u8>>> {
    let read = || {
        let opened =
            File::options().read(true).custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32).open(file)?;
        let (found, mut bytes) = (opened.metadata()?, Vec::new());
        if !found.is_file() || found.len() > MOST_BYTES {
            return Err(io::Error::other("it is not a regular file of at most 128 MB"));
        }
        opened.take(MOST_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    };
    optional(read()).doing(|| format!("read {}", file.display()))
}

/// Always an object.
pub(crate) fn parse(file: &Path, bytes: &[u8]) -> Result<Value> {
    let text = sandtree_policy::text_of(file, bytes).map_err(|_| 1);
    let parsed = text.and_then(|text| match Format::of(file) {
        Format::Json => serde_json::from_str(&text).or_else(|_| {
            let parsed = jsonc_parser::parse_to_value(&text, &Default::default());
            Ok(parsed.map_err(|cause| cause.line_display())?.map_or(Value::Null, from_jsonc))
        }),
        Format::Toml => toml::from_str(&text).map(from_toml).map_err(|cause| line_of(&cause, &text)),
        Format::Yaml => crate::yaml::parse(&text),
        Format::Variables => Ok(text.lines().filter_map(assignment).collect()),
    });
    match parsed {
        Ok(Value::Null) => Ok(Map::new().into()),
        Ok(object @ Value::Object(_)) => Ok(object),
        other => {
            let message = format!("cannot make sense of {}, at line {}", file.display(), other.err().unwrap_or(1));
            Err(Error::new(
                "agent_settings_invalid",
                message,
                "correct the file, or do without the preset: --agent none",
            ))
        }
    }
}

pub(crate) fn line_of(fault: &toml::de::Error, text: &str) -> usize {
    sandtree_policy::line_at(text.as_bytes(), fault.span().map_or(0, |span| span.start))
}

fn from_jsonc(value: jsonc_parser::JsonValue) -> Value {
    use jsonc_parser::JsonValue::{Array, Boolean, Null, Number, Object, String};
    match value {
        String(text) => text.into(),
        Number(digits) => serde_json::from_str(digits).unwrap_or_default(),
        Boolean(is_on) => is_on.into(),
        Object(fields) => fields.into_iter().map(|(key, value)| (key, from_jsonc(value))).collect(),
        Array(items) => items.into_iter().map(from_jsonc).collect(),
        Null => Value::Null,
    }
}

fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(is_on) => is_on.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(from_toml).collect(),
        toml::Value::Table(fields) => fields.into_iter().map(|(key, value)| (key, from_toml(value))).collect(),
    }
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) =
        line.trim().trim_start_matches("export ").split_once('=').filter(|_| !line.trim().starts_with('#'))?;
    let quoted = ['"', '\''].into_iter().find_map(|quote| value.trim().strip_prefix(quote)?.split(quote).next());
    Some((name.trim(), quoted.or_else(|| value.split(" #").next().map(str::trim))?))
}

/// JSON's strings and numbers are TOML's too, and TOML has no null.
fn inline_toml(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::Array(items) => Some(format!("[{}]", Vec::from_iter(items.iter().filter_map(inline_toml)).join(", "))),
        Value::Object(_) => Some(format!("{{ {} }}", toml_fields(value).join(", "))),
        plain => Some(plain.to_string().replace('\x7f', "\\u007f")),
    }
}

fn toml_fields(object: &Value) -> Vec<String> {
    let field = |(key, value): (&String, _)| Some(format!("{} = {}", Value::from(&**key), inline_toml(value)?));
    object.as_object().into_iter().flatten().filter_map(field).collect()
}

pub(crate) fn write(file: &Path, value: &Value) -> Vec<u8> {
    let variable = |(name, value): (&String, &Value)| Some(format!("{name}='{}'", value.as_str()?));
    let lines = match Format::of(file) {
        Format::Json | Format::Yaml => vec![format!("{value:#}")],
        Format::Toml => toml_fields(value),
        Format::Variables => value.as_object().into_iter().flatten().filter_map(variable).collect(),
    };
    (lines.join("\n") + "\n").into_bytes()
}

fn keys(pointer: &str) -> impl Iterator<Item = String> {
    pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~"))
}

/// Makes the objects on the way.
pub(crate) fn set(document: &mut Value, pointer: &str, value: Value) {
    merge(
        document,
        Vec::from_iter(keys(pointer)).into_iter().rfold(value, |inner, key| Value::from_iter([(key, inner)])),
    );
}

/// Objects are merged, and all else is replaced.
pub(crate) fn merge(document: &mut Value, new: Value) {
    match (document, new) {
        (Value::Object(old), Value::Object(new)) => {
            new.into_iter().for_each(|(key, value)| merge(old.entry(key).or_insert(Value::Null), value));
        }
        (document, new) => *document = new,
    }
}

/// A `*` stands for any key, and `KEY=VALUE` after the last for the objects that have that field.
pub(crate) fn remove(document: &mut Value, pointer: &str) {
    fn walk(value: &mut Value, keys: &[String]) {
        let (Some(fields), [key, rest @ ..]) = (value.as_object_mut(), keys) else { return };
        let fits = |name: &String| key == "*" || key == name;
        match rest {
            [] => fields.retain(|name, _| !fits(name)),
            [test] if let Some((field, wanted)) = test.split_once('=') => {
                fields.retain(|name, inner| !fits(name) || inner.get(field).and_then(Value::as_str) != Some(wanted));
            }
            _ => fields.iter_mut().filter(|(name, _)| fits(name)).for_each(|(_, inner)| walk(inner, rest)),
        }
    }
    walk(document, &Vec::from_iter(keys(pointer)));
}

/// Just those fields of `document`.
pub(crate) fn select<'a>(document: &Value, pointers: impl IntoIterator<Item = &'a str>) -> Value {
    let mut kept = Value::from(Map::new());
    for pointer in pointers {
        document.pointer(pointer).into_iter().for_each(|value| set(&mut kept, pointer, value.clone()));
    }
    kept
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_format_reads_as_the_same_value_and_as_it_is_written() {
        let wanted = json!({ "a b": { "n": 1, "on": true, "list": ["x\n\"é", "1"] } });
        let files = [
            ("a.jsonc", "// note\n{\"a b\": {\"n\": 1, \"on\": true, \"list\": [\"x\\n\\\"é\", \"1\",]}}"),
            ("a.toml", "\u{feff}['a b']\r\nn = 1 # note\r\non = true\r\nlist = [\"x\\n\\\"é\", '1']"),
            ("a.yaml", "a b:\n  n: 1\n  'on': TRUE\n  list:\n  - \"x\\n\\\"é\"\n  - '1'\n"),
        ];
        for (name, text) in files.map(|(name, text)| (Path::new(name), text)) {
            assert_eq!(parse(name, text.as_bytes()).unwrap(), wanted, "{name:?}");
            assert_eq!(parse(name, &write(name, &wanted)).unwrap(), wanted, "{name:?}");
            assert_eq!(parse(name, b"\n").unwrap(), json!({}));
        }
        let variables = parse(Path::new(".env"), b"# A=0\nexport A=\"1 # 2\" # 3\nB = b # note\n").unwrap();
        assert_eq!(variables, json!({ "A": "1 # 2", "B": "b" }));
    }

    #[test]
    fn an_error_has_the_line_and_none_of_the_text() {
        for (name, text) in
            [("a.json", "{\n\"key\": \"canary\n}"), ("a.toml", "\nkey = canary"), ("a.yaml", "a: 1\nb: *canary")]
        {
            let error = parse(Path::new(name), text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains("at line 2") && !error.contains("canary"), "{error}");
        }
    }

    #[test]
    fn fields_are_removed_by_name_by_wildcard_and_by_what_they_hold() {
        let mut value = json!({ "a": { "x": { "type": "stdio" }, "y": { "type": "own", "env": 1 } }, "b/c": 1 });
        ["/a/*/type=stdio", "/a/*/env", "/b~1c", "/none/at/all"].iter().for_each(|pointer| remove(&mut value, pointer));
        assert_eq!(value, json!({ "a": { "y": { "type": "own" } } }));
    }
}
