//! The one normaliser: turns what models really send into what a tool's parameters say.
//!
//! It is lenient about form and strict about meaning. An argument that it does not know is an error, since it may have
//! been meant to restrict.

use std::collections::BTreeMap;
use std::time::Duration;

use sandtree_error::{Error, Result};
use sandtree_policy::{Time, nearest, quoted};
use serde_json::{Map, Value};

use super::schema::{Kind, Parameter};

/// What models add to explain a call.
const REMARKS: &[&str] = &["description", "explanation", "justification", "reason"];

#[derive(Clone, Debug, PartialEq)]
enum Given {
    Text(String),
    Flag(bool),
    Count(u64),
    Time(Duration),
    List(Vec<String>),
    Map(Map<String, Value>),
    Each(Vec<Arguments>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Arguments(BTreeMap<&'static str, Given>);

pub(super) fn usage(message: impl Into<String>, hint: impl Into<String>) -> Error {
    Error::new("usage", message, hint)
}

/// `oldString`, `old-string` and `Old_String` are all `old_string`.
pub(super) fn plain_name(name: &str) -> String {
    let mut plain = String::new();
    let mut was_lower = false;
    for character in name.trim().chars().take(40) {
        plain.extend((was_lower && character.is_uppercase()).then_some('_'));
        was_lower = character.is_lowercase();
        plain.push(if matches!(character, '-' | ' ') { '_' } else { character.to_ascii_lowercase() });
    }
    plain
}

/// A string, a number or a boolean, as text.
pub(super) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// A list or an object that came as JSON in a string.
pub(super) fn unwrapped(value: Value) -> Value {
    let text = value.as_str().map(str::trim).filter(|text| text.starts_with(['[', '{']) && text.len() < 1 << 20);
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value)
}

fn items(value: Value) -> Vec<Value> {
    match unwrapped(value) {
        Value::Array(items) => items,
        one => vec![one],
    }
}

fn is_absent(value: &Value, kind: Kind) -> bool {
    match (value, kind) {
        (Value::Null, _) => true,
        (_, Kind::Exact) => false,
        (Value::String(text), Kind::Text | Kind::Script | Kind::Words) => text.is_empty(),
        (Value::String(text), _) => ["", "null", "none", "undefined"].contains(&&*text.trim().to_lowercase()),
        (Value::Number(number), Kind::Time) => number.as_f64() == Some(0.0),
        _ => false,
    }
}

fn map(value: Value) -> Option<Map<String, Value>> {
    let pair = |item: Value| item.as_str()?.split_once('=').map(|(key, value)| (key.into(), value.into()));
    match unwrapped(value) {
        Value::Object(map) => Some(map),
        other => items(other).into_iter().map(pair).collect(),
    }
}

fn is_broken_json(text: &str) -> bool {
    let start = String::from_iter(text.chars().filter(|character| !character.is_whitespace()).take(3));
    start == "[{\"" || ["[\"", "{\""].iter().any(|json| text.trim_start().starts_with(json))
}

pub(super) const LIST: &str = "a list of strings, and not one string with commas";

/// `None` also for one string that may be meant as several. Taken as one path, it would restrict nothing.
pub(super) fn list(value: Value) -> Option<Vec<String>> {
    let value = unwrapped(value);
    let is_in_doubt = |text: &str| is_broken_json(text) || (text.contains(',') && !text.contains('{'));
    items(Some(value).filter(|value| !value.as_str().is_some_and(is_in_doubt))?).iter().map(scalar).collect()
}

/// A list is a program and its arguments, unless it has only one word.
fn as_script(value: Value) -> Value {
    // `[ "a" ]` is both a test and JSON.
    let listed = Some(unwrapped(value.clone())).filter(|words| words.as_array().is_some_and(|words| words.len() > 1));
    match listed.as_ref().unwrap_or(&value).as_array().map(Vec::as_slice) {
        Some([one]) => one.clone(),
        Some(words @ [_, ..]) => {
            let words: Option<Vec<_>> = words.iter().map(|word| scalar(word).map(|word| quoted(&word))).collect();
            words.map_or(value, |words| words.join(" ").into())
        }
        _ => value,
    }
}

/// The error says what it should be.
fn read(value: Value, parameter: &Parameter, unit: &str) -> Result<Given> {
    let value = if matches!(parameter.kind, Kind::Script) { as_script(value) } else { value };
    let word = || scalar(&value).map(|text| text.trim().to_lowercase());
    let (given, wanted) = match parameter.kind {
        Kind::Text | Kind::Exact | Kind::Script if value.is_string() => {
            (if let Value::String(text) = value { Some(Given::Text(text)) } else { None }, "a string".into())
        }
        Kind::Text | Kind::Exact | Kind::Script => (scalar(&value).map(Given::Text), "a string".into()),
        Kind::Flag => {
            let is = |words: [&str; 4]| word().is_some_and(|word| words.contains(&&*word));
            let (yes, no) = (is(["true", "yes", "on", "1"]), is(["false", "no", "off", "0"]));
            ((yes || no).then_some(Given::Flag(yes)), "true or false".into())
        }
        Kind::Count => {
            let count = word().and_then(|word| word.strip_suffix(".0").unwrap_or(&word).parse().ok());
            (count.map(Given::Count), "a whole number from 0".into())
        }
        Kind::Time => {
            let time = word().and_then(|word| (word + unit).parse::<Time>().ok());
            (time.map(|time| Given::Time(time.into())), "a number of seconds, or a time such as 5m".into())
        }
        Kind::List => (list(value).map(Given::List), LIST.into()),
        Kind::Words => {
            (items(value).iter().map(scalar).collect::<Option<_>>().map(Given::List), "a list of strings".into())
        }
        Kind::Choice(all) => {
            let names = word().and_then(|word| all.iter().find(|names| names.contains(&&*plain_name(&word))));
            let wanted = Vec::from_iter(all.iter().map(|names| names[0])).join(", ");
            (names.map(|names| Given::Text(names[0].into())), format!("one of {wanted}"))
        }
        Kind::Map => (map(value).map(Given::Map), "an object".into()),
        Kind::Each(fields) => {
            let one = |(at, item): (usize, Value)| {
                let given = match unwrapped(item) {
                    Value::Object(given) => given,
                    Value::String(text) if is_broken_json(&text) => {
                        return Err(in_item(at, usage("it looks like JSON, but is not", parameter.about)));
                    }
                    first => Map::from_iter([(fields[0].name.into(), first)]),
                };
                Arguments::read(fields, given).map_err(|error| in_item(at, error))
            };
            return items(value).into_iter().enumerate().map(one).collect::<Result<_>>().map(Given::Each);
        }
    };
    given.ok_or_else(|| usage(format!("{} must be {wanted}", parameter.name), parameter.about))
}

/// For an error in the task at this place of its list.
pub(super) fn in_item(at: usize, error: Error) -> Error {
    Error { message: format!("task {}: {}", at + 1, error.message), ..error }
}

impl Arguments {
    pub fn read(parameters: &[Parameter], given: Map<String, Value>) -> Result<Self> {
        let mut arguments = Self::default();
        for (name, value) in given {
            let plain = plain_name(&name);
            let find = |name: &str| parameters.iter().find(|known| known.name == name || known.aliases.contains(&name));
            let in_milliseconds = || find(plain.strip_suffix("_ms")?).filter(|known| matches!(known.kind, Kind::Time));
            let found =
                find(&name).or(find(&plain)).map(|known| (known, "")).or_else(|| Some((in_milliseconds()?, "ms")));
            let (parameter, unit) = match found {
                Some((parameter, _)) if is_absent(&value, parameter.kind) => continue,
                Some(found) => found,
                None if value.is_null() || REMARKS.contains(&&*plain) => continue,
                None => {
                    let names = || parameters.iter().map(|known| known.name);
                    let (nearest, all) = (nearest(&plain, names()), Vec::from_iter(names()).join(", "));
                    return Err(usage(
                        format!("there is no argument {plain}"),
                        format!("try {nearest}; all are: {all}"),
                    ));
                }
            };
            let value = read(value, parameter, unit)?;
            if arguments.0.get(parameter.name).is_some_and(|earlier| *earlier != value) {
                return Err(usage(format!("{} is given twice, under two names", parameter.name), "give it once"));
            }
            arguments.0.insert(parameter.name, value);
        }
        match parameters.iter().find(|parameter| parameter.is_required && !arguments.has(parameter.name)) {
            Some(missing) => Err(usage(format!("{} is missing", missing.name), missing.about)),
            None => Ok(arguments),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The names of those that say more than a model does when it fills every field.
    pub fn meant(&self) -> impl Iterator<Item = &'static str> {
        let is_blank = |given: &Given| match given {
            Given::Text(text) => text.is_empty(),
            Given::List(list) => list.is_empty(),
            given => matches!(given, Given::Flag(false) | Given::Count(0)),
        };
        self.0.iter().filter(move |(_, given)| !is_blank(given)).map(|(name, _)| *name)
    }

    /// Each as `NAME=VALUE`, for the log.
    pub fn words(&self, left_out: &[&str]) -> Vec<String> {
        let values = |given: &Given| match given {
            Given::Text(text) => vec![text.clone()],
            Given::Flag(flag) => vec![flag.to_string()],
            Given::Count(count) => vec![count.to_string()],
            Given::Time(time) => vec![time.as_secs_f64().to_string()],
            Given::List(list) => list.clone(),
            Given::Map(_) | Given::Each(_) => Vec::new(),
        };
        let named = self.0.iter().filter(|(name, _)| !left_out.contains(name));
        named.flat_map(|(name, given)| values(given).into_iter().map(move |value| format!("{name}={value}"))).collect()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        if let Given::Text(text) = self.0.get(name)? { Some(text) } else { None }
    }

    /// For a required one.
    pub fn needed(&self, name: &str) -> &str {
        self.text(name).unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        if let Given::Flag(flag) = self.0.get(name)? { Some(*flag) } else { None }
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.flag(name) == Some(true)
    }

    pub fn count(&self, name: &str) -> Option<u64> {
        if let Given::Count(count) = self.0.get(name)? { Some(*count) } else { None }
    }

    /// A count that bounds something. 0 stands for the `usual`.
    pub fn limit(&self, name: &str, usual: usize, most: usize) -> usize {
        self.count(name).filter(|&count| count > 0).map_or(usual, |count| count.min(most as u64) as usize)
    }

    pub fn time(&self, name: &str) -> Option<Duration> {
        if let Given::Time(time) = self.0.get(name)? { Some(*time) } else { None }
    }

    pub fn list(&self, name: &str) -> &[String] {
        if let Some(Given::List(list)) = self.0.get(name) { list } else { &[] }
    }

    pub fn entries(&self, name: &str) -> impl Iterator<Item = (&String, &Value)> {
        if let Some(Given::Map(map)) = self.0.get(name) { Some(map) } else { None }.into_iter().flatten()
    }

    pub fn each(&self, name: &str) -> &[Self] {
        if let Some(Given::Each(each)) = self.0.get(name) { each } else { &[] }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tools::TOOLS;

    fn read(tool: &str, given: Value) -> Result<Arguments> {
        let tool = TOOLS.iter().find(|known| known.name == tool).unwrap();
        Arguments::read(tool.parameters, serde_json::from_value(given).unwrap())
    }

    #[test]
    fn what_models_send_means_what_they_meant() {
        let same = [
            (
                "execute",
                json!({"cmd": "ls", "runInBackground": "False", "cwd": "", "description": "x", "extra": null}),
                json!({"command": "ls", "background": false}),
            ),
            (
                "execute",
                json!({"command": ["sh", "-c", "a 'b'", ""], "timeout_ms": "1500"}),
                json!({"command": r"sh -c 'a '\''b'\''' ''", "timeout": 1.5}),
            ),
            (
                "execute",
                json!({"command": "x", "env": "{\"A\": \"1\"}", "timeout": 0}),
                json!({"command": "x", "env": ["A=1"]}),
            ),
            (
                "read_file",
                json!({"file_path": 7, "offset": "10", "limit": 5.0}),
                json!({"path": "7", "offset": 10, "limit": 5}),
            ),
            (
                "grep",
                json!({"pattern": "null", "-i": 1, "-C": "2", "output_mode": "files_with_matches"}),
                json!({"pattern": "null", "ignore_case": true, "context": 2, "output": "files"}),
            ),
            ("merge", json!({"paths": "[\"a\", \"b\"]", "on_conflict": "None"}), json!({"paths": ["a", "b"]})),
            ("execute", json!({"command": ["a && b"]}), json!({"command": "a && b"})),
            ("execute", json!({"command": "[\"ls\", \"-a\"]"}), json!({"command": "ls -a"})),
            (
                "delegate_task",
                json!({"tasks": ["[ -e a ]", "{ a; }"]}),
                json!({"tasks": [{"command": "[ -e a ]"}, {"command": "{ a; }"}]}),
            ),
            ("fork", json!({"scope": "[ab].rs"}), json!({"scope": ["[ab].rs"]})),
            (
                "delegate_task",
                json!({"tasks": "[\"a\", {\"command\": \"b\", \"sandbox\": \"false\"}]"}),
                json!({"tasks": [{"command": "a"}, {"command": "b", "sandbox": false}]}),
            ),
        ];
        for (tool, sent, meant) in same {
            assert_eq!(read(tool, sent).unwrap(), read(tool, meant).unwrap());
        }
        assert_eq!(read("write_file", json!({"path": "a", "content": ""})).unwrap().text("content"), Some(""));
    }

    #[test]
    fn what_is_in_doubt_is_an_error() {
        let refused = [
            ("execute", json!({"command": "x", "background": "maybe"}), "background must be true or false"),
            ("execute", json!({"command": "x", "cmd": "y"}), "command is given twice, under two names"),
            (
                "execute",
                json!({"command": "x", "timeout": -1}),
                "timeout must be a number of seconds, or a time such as 5m",
            ),
            ("execute", json!({"command": ""}), "command is missing"),
            ("read_file", json!({"path": "a", "offset": 1.5}), "offset must be a whole number from 0"),
            ("write_file", json!({"path": "a", "content": {"a": 1}}), "content must be a string"),
            ("fork", json!({"scope": "src, docs"}), "scope must be a list of strings, and not one string with commas"),
            ("delegate_task", json!({"tasks": "[{\"command\": \"a\"},]"}), "task 1: it looks like JSON, but is not"),
            ("fork", json!({"scop": ["a"]}), "there is no argument scop"),
            ("delegate_task", json!({"tasks": ["a", {"sandbox": 7}]}), "task 2: sandbox must be true or false"),
        ];
        for (tool, sent, message) in refused {
            assert_eq!(read(tool, sent).unwrap_err().message, message);
        }
    }

    #[test]
    fn no_name_stands_for_two_parameters() {
        for tool in TOOLS {
            let names = Vec::from_iter(tool.parameters.iter().flat_map(|it| it.aliases.iter().chain([&it.name])));
            assert_eq!(names.len(), std::collections::BTreeSet::from_iter(&names).len(), "{}", tool.name);
        }
    }
}
