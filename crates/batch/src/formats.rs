//! TOML, JSON and JSON Lines as one kind of tree, whose nodes know their lines. The text says which it is.

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub struct Node {
    pub line: usize,
    pub value: Value,
}

pub enum Value {
    Nothing,
    Text(String),
    /// A number, a date, or `true` or `false`, as it is written.
    Bare(String),
    List(Vec<Node>),
    /// Each key with its line.
    Table(Vec<(String, usize, Node)>),
}

/// A line, and what is wrong there.
pub type Flaw = (usize, String);

/// Where each line of a text ends, and the number of the first.
struct Lines(Vec<usize>, usize);

impl Lines {
    fn new(text: &str, first: usize) -> Self {
        Self(text.match_indices('\n').map(|(at, _)| at).collect(), first)
    }

    fn at(&self, offset: usize) -> usize {
        self.1 + self.0.partition_point(|&end| end < offset)
    }

    fn of_toml(&self, text: &str, node: &Spanned<DeValue>) -> Node {
        let value = match node.get_ref() {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Array(items) => Value::List(items.iter().map(|item| self.of_toml(text, item)).collect()),
            DeValue::Table(table) => self.of_table(text, table),
            _ => Value::Bare(text[node.span()].into()),
        };
        Node { line: self.at(node.span().start), value }
    }

    fn of_table(&self, text: &str, table: &DeTable) -> Value {
        let mut entries = Vec::from_iter(table);
        entries.sort_by_key(|(key, _)| key.span().start);
        let entry = |(key, node): (&Spanned<_>, _)| {
            (ToString::to_string(key.get_ref()), self.at(key.span().start), self.of_toml(text, node))
        };
        Value::Table(entries.into_iter().map(entry).collect())
    }

    fn of_json(&self, node: ast::Value) -> Node {
        let line = self.at(node.start());
        let entry = |it: ast::ObjectProp| (it.name.into_string(), self.at(it.range.start), self.of_json(it.value));
        let value = match node {
            ast::Value::StringLit(text) => Value::Text(text.value.into()),
            ast::Value::NumberLit(number) => Value::Bare(number.value.into()),
            ast::Value::BooleanLit(switch) => Value::Bare(switch.value.to_string()),
            ast::Value::Array(list) => Value::List(list.elements.into_iter().map(|it| self.of_json(it)).collect()),
            ast::Value::Object(table) => Value::Table(table.properties.into_iter().map(entry).collect()),
            ast::Value::NullKeyword(_) => Value::Nothing,
        };
        Node { line, value }
    }
}

/// `None` where it has only comments.
fn json(text: &str, first: usize) -> Result<Option<Node>, Flaw> {
    // A missing comma in a list of words would go unnoticed.
    let options = jsonc_parser::ParseOptions { allow_missing_commas: false, ..Default::default() };
    let lines = Lines::new(text, first);
    match jsonc_parser::parse_to_ast(text, &Default::default(), &options) {
        Ok(parsed) => Ok(parsed.value.map(|value| lines.of_json(value))),
        Err(cause) => Err((lines.at(cause.range().start), format!("this is not JSON: {}", cause.kind()))),
    }
}

fn json_lines(text: &str, as_a_whole: Flaw) -> Result<Node, Flaw> {
    let mut items = Vec::new();
    for (at, line) in text.lines().map(str::trim).enumerate().filter(|(_, line)| !line.starts_with('#')) {
        match json(line.strip_suffix(',').unwrap_or(line), at + 1) {
            Err(_) if items.is_empty() => return Err(as_a_whole),
            item => items.extend(item?),
        }
    }
    Ok(Node { line: 1, value: Value::List(items) })
}

pub fn parse(text: &str) -> Result<Node, Flaw> {
    let mut start = text.lines().filter(|line| !line.trim_start().starts_with('#')).flat_map(str::chars);
    let mut next = || start.find(|character| !character.is_whitespace());
    if let (Some('{' | '/'), _) | (Some('['), Some('{' | ']' | '/')) = (next(), next()) {
        let whole = json(text, 1).map(|node| node.unwrap_or(Node { line: 1, value: Value::Nothing }));
        return whole.or_else(|flaw| json_lines(text, flaw));
    }
    let lines = Lines::new(text, 1);
    match DeTable::parse(text) {
        Ok(table) => Ok(Node { line: 1, value: lines.of_table(text, table.get_ref()) }),
        Err(cause) => {
            Err((lines.at(cause.span().map_or(0, |span| span.start)), format!("this is not TOML: {}", cause.message())))
        }
    }
}
