//! Reads a policy file. Its spelling is forgiven and its meaning is not: what is not understood is an error.

use std::path::Path;

use sandtree_error::{Error, Result};
use sandtree_files::escape;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::ceiling::BOUNDED;
use crate::encoding::{decode, line_at};
use crate::import::{REFUSED, is_foreign};
use crate::keys::{self, Key, Shape};
use crate::tables::{Field, Kind, Table};
use crate::{Anchors, Origin, Rule, Source, Stated, spelling};

const SEE_KEYS: &str = "`sandtree policy schema` lists the keys and their values";

struct Document<'a> {
    file: &'a Path,
    source: Source,
    text: &'a str,
    anchors: &'a Anchors<'a>,
}

pub fn text_of(file: &Path, bytes: &[u8]) -> Result<String> {
    let text =
        decode(bytes).map_err(|line| invalid(file, line, "this is neither UTF-8 nor UTF-16", "save it as UTF-8"))?;
    match text.starts_with("```") {
        true => Err(invalid(file, 1, "this is a Markdown code fence", "remove that line, and the one that closes it")),
        false => Ok(text),
    }
}

pub fn parse(file: &Path, bytes: &[u8], source: Source, anchors: &Anchors) -> Result<Vec<Stated>> {
    let text = text_of(file, bytes)?;
    let document = Document { file, source, text: &text, anchors };
    rules_of(&document, DeTable::parse(&text).map_err(|cause| document.syntax_error(&cause))?.get_ref())
}

/// The rules under `[policy]`, in a file that has other things too.
pub fn parse_section(file: &Path, text: &str, source: Source, anchors: &Anchors) -> Result<Vec<Stated>> {
    let document = Document { file, source, text, anchors };
    let top = DeTable::parse(text).map_err(|cause| document.syntax_error(&cause))?;
    match top.get_ref().get("policy").map(|section| (section.get_ref(), section.span().start)) {
        Some((DeValue::Table(table), _)) => rules_of(&document, table),
        Some((_, at)) => Err(document.error(at, "`policy` is not a section", "write [policy], and its keys below")),
        None => Ok(Vec::new()),
    }
}

fn rules_of(document: &Document, table: &DeTable) -> Result<Vec<Stated>> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(name, _)| name.span().start);
    let mut rules = Vec::new();
    for (name, value) in entries {
        let (at, name) = (name.span().start, name.get_ref());
        let key = keys::find(name).map_err(|nearest| match value.get_ref() {
            _ if name == REFUSED => {
                let cause = "the policy that this was imported from has restrictions that it does not enforce";
                document.error(at, cause, "decide on each one in `refused`, and then remove that list")
            }
            DeValue::Table(_) => {
                document.error(at, &format!("unknown section `{name}`"), "remove the line: keys stand at the top")
            }
            _ if strsim::jaro(&name.to_lowercase(), &nearest) < 0.7 => {
                document.error(at, &format!("unknown key `{name}`"), SEE_KEYS)
            }
            _ => document.error(at, &format!("unknown key `{name}`; the nearest is `{nearest}`"), SEE_KEYS),
        })?;
        let items = match value.get_ref() {
            DeValue::Array(items) if matches!(key.shape, Shape::List | Shape::Ports | Shape::Tables(_)) => &items[..],
            _ => std::slice::from_ref(value),
        };
        for item in items {
            match (item.get_ref(), key.shape) {
                (DeValue::Table(table), Shape::Tables(fields)) => {
                    let found = document.fields(key, fields, table)?.rules(key.name, document.anchors);
                    rules.extend(document.of_table(key, found, item.span().start)?);
                }
                (DeValue::Table(table), Shape::Named(fields)) => rules.extend(document.named(key, fields, table)?),
                _ => rules.push(document.rule(key, item)?),
            }
        }
        rules.extend(BOUNDED.contains(&key.name).then(|| document.stated(at, Rule::Listed(key.name.into()))));
    }
    Ok(rules)
}

pub(crate) fn invalid(file: &Path, line: usize, cause: &str, hint: &str) -> Error {
    Error::new("policy_invalid", format!("{}, line {line}: {cause}", file.display()), hint)
}

/// Characters that come with text copied from a page, and that nobody can see.
pub(crate) fn is_invisible(character: char) -> bool {
    matches!(character, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' | '\u{ad}') || escape::is_unsafe(character)
}

impl Document<'_> {
    fn error(&self, offset: usize, cause: &str, hint: &str) -> Error {
        invalid(self.file, line_at(self.text.as_bytes(), offset), cause, hint)
    }

    fn syntax_error(&self, cause: &toml::de::Error) -> Error {
        let offset = cause.span().map_or(0, |span| span.start);
        let line = self.text.lines().nth(line_at(self.text.as_bytes(), offset) - 1).unwrap_or_default();
        let is_odd = |&c: &char| !c.is_ascii() && (c.is_whitespace() || is_invisible(c) || "“”‘’„".contains(c));
        let hint = match line.chars().find(is_odd) {
            _ if is_foreign(self.text) => "this file must be TOML; `sandtree policy import` prints it as that".into(),
            Some(odd) => format!("the line has U+{:04X}; use plain spaces and straight quotes", u32::from(odd)),
            None => "the file is TOML: one key = value a line, with text in quotes, as in memory = \"512M\"".into(),
        };
        self.error(offset, cause.message(), &hint)
    }

    fn stated(&self, offset: usize, rule: Rule) -> Stated {
        let file = Some((self.file.into(), line_at(self.text.as_bytes(), offset)));
        Stated { rule, origin: Origin { source: self.source, file }, named: None }
    }

    fn named(&self, key: &Key, fields: &[Field], table: &DeTable) -> Result<Vec<Stated>> {
        let mut rules = Vec::new();
        for (name, value) in table {
            let found = match value.get_ref() {
                DeValue::Table(own) => self.fields(key, fields, own)?.backend(name.get_ref(), self.anchors),
                _ => Err(format!("`{}` stands in no table; write [backends.NAME] above it", name.get_ref())),
            };
            rules.extend(self.of_table(key, found.map(|found| vec![Rule::Backends(found)]), name.span().start)?);
        }
        Ok(rules)
    }

    fn fields(&self, key: &Key, fields: &[Field], table: &DeTable) -> Result<Table> {
        let mut found = Table(Vec::new());
        for (name, value) in table {
            let refuse = |why: String| self.error(name.span().start, &format!("{}: {why}", key.name), SEE_KEYS);
            let plain = name.get_ref().trim().to_lowercase();
            let &(field, kind, _) = fields.iter().find(|(field, ..)| *field == plain).ok_or_else(|| {
                refuse(match keys::find(&plain) {
                    Ok(_) => format!("`{plain}` is no field of it; a key of the policy stands above the first table"),
                    Err(_) => format!(
                        "unknown field `{plain}`; the nearest is `{}`",
                        spelling::nearest(&plain, fields.iter().map(|field| field.0))
                    ),
                })
            })?;
            let text = |item: &Spanned<DeValue>| match item.get_ref() {
                DeValue::String(text) if field != "command" && text.chars().any(is_invisible) => {
                    Err(refuse(format!("`{field}` has a character that cannot be seen")))
                }
                DeValue::String(text) => Ok(text.trim().to_owned()),
                DeValue::Integer(number) if kind == Kind::Amount => Ok(number.to_string()),
                DeValue::Float(number) if kind == Kind::Amount => Ok(number.to_string()),
                DeValue::Boolean(is_on) if kind == Kind::Switch => Ok(is_on.to_string()),
                other => Err(refuse(format!("`{field}` cannot take this {}", other.type_str()))),
            };
            let values = match value.get_ref() {
                _ if found.0.iter().any(|(had, _)| *had == field) => {
                    return Err(refuse(format!("`{field}` is given twice")));
                }
                DeValue::Array(items) if kind == Kind::List => items.iter().map(text).collect::<Result<_>>()?,
                _ => vec![text(value)?],
            };
            found.0.push((field, values));
        }
        Ok(found)
    }

    fn of_table(&self, key: &Key, rules: Result<Vec<Rule>, String>, at: usize) -> Result<Vec<Stated>> {
        let rules = rules.map_err(|why| self.error(at, &format!("{}: {why}", key.name), SEE_KEYS))?;
        Ok(rules.into_iter().map(|rule| self.stated(at, rule)).collect())
    }

    fn rule(&self, key: &Key, value: &Spanned<DeValue>) -> Result<Stated> {
        let (at, is_text) = (value.span().start, matches!(key.shape, Shape::List | Shape::Folder));
        let text = match value.get_ref() {
            DeValue::String(text) => text.trim().to_owned(),
            DeValue::Integer(number) if !is_text => number.to_string(),
            DeValue::Float(number) if !is_text => number.to_string(),
            DeValue::Boolean(is_on) if matches!(key.shape, Shape::Switch | Shape::Folder) => is_on.to_string(),
            other => {
                let cause = format!("`{}` cannot take this {}", key.name, other.type_str());
                return Err(self.error(at, &cause, SEE_KEYS));
            }
        };
        let refuse = |why: &str| {
            self.error(at, &format!("{}: {} {why}", key.name, keys::shown(key.name, text.as_bytes())), SEE_KEYS)
        };
        // Such a path would hide nothing, and nobody would see why. A variable's value may hold anything.
        let checked = if key.name == "env" { text.split('=').next().unwrap_or_default() } else { &text };
        if let Some(odd) = checked.chars().find(|&c| is_invisible(c) || c == '\\') {
            let slashes = if matches!(odd, '\\' | '\0'..' ') { "; paths take forward slashes" } else { "" };
            return Err(refuse(&format!("has the character U+{:04X}{slashes}", u32::from(odd))));
        }
        (key.read)(text.as_bytes(), self.anchors).map(|rule| self.stated(at, rule)).map_err(|why| refuse(&why))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str =
        "profile = \"exclusive\"\nread = [\"/home/me/é\"]\nread_only = [\"v\"]\nmemory = \"512M\"\nnested = true\n";

    fn rules(bytes: &[u8]) -> Result<Vec<Rule>> {
        let anchors = Anchors { home: Path::new("/home/me"), project: Path::new("/w"), base: Path::new("/w") };
        Ok(parse(Path::new("p.toml"), bytes, Source::User, &anchors)?.into_iter().map(|stated| stated.rule).collect())
    }

    #[test]
    fn files_as_people_save_them_read_like_the_clean_one() {
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
        let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
        let untidy =
            "  Profile\t=  ' EXCLUSIVE '\nREAD = ' ~/é/ '\nread-only = ['./v',]\nMemory = '512 MiB'\nnested = 'Yes'";
        let variants = [
            windows.clone().into_bytes(),
            CLEAN.replace('\n', "\r").into_bytes(),
            utf16(&windows, u16::to_le_bytes),
            utf16(&windows, u16::to_be_bytes),
            utf16(CLEAN, u16::to_le_bytes),
            untidy.into(),
            CLEAN.replace("/home/me", "$HOME").into_bytes(),
        ];
        let clean = rules(CLEAN.as_bytes()).unwrap();
        assert!(clean.contains(&Rule::ReadOnly(Path::new("/w/v").into())));
        variants.iter().for_each(|variant| assert_eq!(rules(variant).unwrap(), clean, "{variant:?}"));
    }

    #[test]
    fn what_is_not_understood_is_named_with_its_line() {
        let cases: &[(&[u8], &str)] = &[
            (b"hdie = ['.env']", "unknown key `hdie`; the nearest is `hide`"),
            (b"readonly = []", "the nearest is `read_only`"),
            (b"profile = 'confind'", "the nearest is `confined`"),
            (b"[limits]\nmemory = '1G'", "unknown section `limits`"),
            (b"memory = 512M", "as in memory = \"512M\""),
            (b"memory = 512", "give a unit"),
            (b"pids = [1]", "cannot take this array"),
            (b"hide = ['~other/x']", "other than ~"),
            (b"hide = ['~/*.pem']", "not below the project"),
            (b"hide = [\"keys\\token\"]", "forward slashes"),
            ("hide = ['.env\u{200b}']".as_bytes(), "U+200B"),
            ("hide = [“.env”]".as_bytes(), "straight quotes"),
            (b"read = ['data/*']", "is a pattern"),
            (b"hide = ['caf\xe9']", "save it as UTF-8"),
        ];
        for (line, words) in cases {
            let error = rules(&[b"# note\n", *line].concat()).unwrap_err().to_string();
            assert!(error.contains("p.toml, line 2: ") && error.contains(words), "{error}");
        }
    }
}
