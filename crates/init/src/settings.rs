//! Finds the addresses in a package manager's settings.

use std::fs;
use std::path::PathBuf;

use crate::Surroundings;
use crate::registry::Registry;

/// A path starts in home with `~/`, in the folder of a variable with `$NAME/`, and otherwise in the project or at `/`.
pub enum Setting {
    Variable(&'static str),
    /// Lines of `key = value`, `key: value` or `key value`. A `*` in the key stands for any start, and a `^` rules out an indent.
    Line(&'static str, &'static str),
    /// The keys down to a string, or to a list of them. A `*` stands for every entry.
    Toml(&'static str, &'static [&'static str]),
    /// The `url` in each element of this name.
    Xml(&'static str, &'static str),
}

fn place(path: &str, surroundings: &Surroundings) -> Option<PathBuf> {
    match path.split_once('/') {
        Some(("~", rest)) => Some(surroundings.home.join(rest)),
        Some((top, rest)) if top.starts_with('$') => {
            Some(PathBuf::from((surroundings.variable)(&top[1..])?).join(rest))
        }
        None if path.starts_with('$') => (surroundings.variable)(&path[1..]).map(Into::into),
        _ => Some(surroundings.project.join(path)),
    }
}

/// A value goes on in the indented lines below it that have no key of their own.
fn in_lines(text: &str, wanted: &str) -> Vec<String> {
    let (mut values, mut is_within) = (Vec::new(), false);
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        let plain = line.trim().to_lowercase().replace('_', "-");
        let key = plain.split(['=', ' ', '\t']).next().unwrap_or_default().trim_matches([':', '"']);
        let goes_on = line.starts_with([' ', '\t', '-']) && (key.contains("://") || key == "-");
        let fits = match wanted.split_at(1) {
            ("*", end) => key.ends_with(end),
            ("^", whole) => key == whole && !line.starts_with([' ', '\t']),
            _ => key == wanted,
        };
        is_within = fits || (is_within && goes_on);
        let words = line.split([' ', '\t', '"', '\'']).filter(|_| is_within);
        values.extend(
            words.map(|word| {
                word.split_once('=').filter(|(key, _)| !key.contains("://")).map_or(word, |it| it.1).into()
            }),
        );
    }
    values
}

fn in_toml(value: &toml::Value, keys: &[&str]) -> Vec<String> {
    match (value, keys) {
        (toml::Value::Array(items), _) => items.iter().flat_map(|item| in_toml(item, keys)).collect(),
        (toml::Value::Table(table), [key, rest @ ..]) => {
            table.iter().filter(|(own, _)| own == key || *key == "*").flat_map(|(_, it)| in_toml(it, rest)).collect()
        }
        (toml::Value::String(text), []) => vec![text.clone()],
        _ => Vec::new(),
    }
}

fn in_xml(text: &str, element: &str) -> Vec<String> {
    let live: String = text
        .split("<!--")
        .enumerate()
        .filter_map(|(at, it)| if at == 0 { Some(it) } else { Some(it.split_once("-->")?.1) })
        .collect();
    let url = |inside: &str| Some(inside.split_once("<url>")?.1.split_once("</url>")?.0.into());
    live.split(&format!("<{element}>")).skip(1).filter_map(url).collect()
}

impl Setting {
    pub fn read(&self, surroundings: &Surroundings) -> Vec<Registry> {
        let text = |path: &str| {
            let file = place(path, surroundings)
                .filter(|file| file.metadata().is_ok_and(|it| it.is_file() && it.len() < 1 << 20))?;
            sandtree_policy::text_of(&file, &fs::read(&file).ok()?).ok()
        };
        let (origin, values) = match *self {
            Self::Variable(name) => (format!("${name}"), (surroundings.variable)(name).map(|value| vec![value])),
            Self::Line(path, key) => (path.into(), text(path).map(|text| in_lines(&text, key))),
            Self::Toml(path, keys) => (
                path.into(),
                text(path).and_then(|it| it.parse().ok()).map(|top| in_toml(&toml::Value::Table(top), keys)),
            ),
            Self::Xml(path, element) => (path.into(), text(path).map(|text| in_xml(&text, element))),
        };
        let addresses = values.iter().flatten().flat_map(|value| value.split([' ', ',', '|']));
        addresses.filter_map(|address| Registry::parse(address, Some(origin.clone()))).collect()
    }
}
