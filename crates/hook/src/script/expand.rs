//! The values of variables and substitutions.

use std::path::Path;

use sandtree_error::Result;
use sandtree_shell::{Expansion, Part, Word};

use super::fields::{Mark, Marked, split, without_braces};
use super::{Judge, NAME, Scope, Stream, UNKNOWN};
use crate::paths::{follow, matches};

/// `value` less the shortest or the longest match of `pattern` at one end.
fn trimmed(value: &str, operator: &str, pattern: &str) -> String {
    let mut cuts: Vec<usize> = (0..=value.len()).filter(|&at| value.is_char_boundary(at)).collect();
    if matches!(operator, "##" | "%") {
        cuts.reverse();
    }
    let parts = cuts.into_iter().map(|at| value.split_at(at));
    let mut parts = parts.map(|(start, end)| if operator.starts_with('#') { (start, end) } else { (end, start) });
    parts.find(|(cut, _)| matches(pattern, cut)).map_or(value, |(_, kept)| kept).into()
}

impl Judge<'_> {
    /// What a program gets for `words`.
    pub(super) fn fields(&mut self, words: &[Word], scope: &Scope) -> Result<Vec<String>> {
        let mut fields = Vec::new();
        for word in words {
            for marked in without_braces(self.marked(word, scope)?) {
                fields.extend(split(&self.with_tilde(marked, scope), scope, &self.budget)?);
            }
        }
        Ok(fields)
    }

    /// Where a word is neither split nor matched with files.
    pub(super) fn joined(&mut self, word: &Word, scope: &Scope) -> Result<String> {
        let marked = self.marked(word, scope)?;
        let marked = self.with_tilde(marked, scope);
        Ok(marked.into_iter().filter(|(_, mark)| *mark != Mark::Quotes).map(|(character, _)| character).collect())
    }

    /// What is assigned: an array's members, or else one value.
    pub(super) fn values(&mut self, word: &Word, scope: &Scope) -> Result<Vec<String>> {
        match word.last() {
            Some(Part::Expansion { what: Expansion::Array(members), .. }) => self.fields(members, scope),
            _ => Ok(vec![self.joined(word, scope)?]),
        }
    }

    /// The output, where all of `word` is `<(…)`.
    pub(super) fn piped(&mut self, word: &Word, scope: &Scope) -> Result<Option<Stream>> {
        let [Part::Expansion { what: Expansion::Pipe(script), .. }] = &word[..] else { return Ok(None) };
        Ok(Some(self.script(script, vec![scope.clone()], &Stream::unknown())?.output))
    }

    /// Of paths that were found, one stands for all that no rule names.
    pub fn lines(&self, stream: &Stream) -> Result<Vec<String>> {
        let (tops, filter, cwd) = match stream {
            Stream::Text(text) => {
                return Ok(text.split(['\n', '\0']).filter(|line| !line.is_empty()).map(Into::into).collect());
            }
            Stream::File => return Ok(vec![UNKNOWN.into()]),
            Stream::Found(found) => &**found,
        };
        let mut lines = Vec::new();
        for top in tops {
            let real =
                Scope::at(cwd).path(top).filter(|_| self.minds_files).map(|path| follow(&path, &self.links).real);
            let is_file = real.as_deref().is_some_and(Path::is_file);
            lines.push(if is_file { top.clone() } else { format!("{top}/{NAME}") });
            let Some(real) = real else { continue };
            let named = [self.bounds.first_hidden(&real, filter)?, self.bounds.first_guarded(&real, filter)?];
            let below = named.iter().flatten().filter_map(|path| path.strip_prefix(&real).ok());
            lines.extend(below.map(|rest| format!("{top}/{}", rest.display())));
        }
        Ok(lines)
    }

    pub(super) fn with_home(&self, text: &str, scope: &Scope) -> String {
        let marked = self.with_tilde(text.chars().map(|character| (character, Mark::Bare)).collect(), scope);
        marked.into_iter().map(|(character, _)| character).collect()
    }

    /// Bash expands it also after the `=` of a word that looks like an assignment, as in `dd of=~/a`.
    fn with_tilde(&self, mut marked: Marked, scope: &Scope) -> Marked {
        let name =
            marked.iter().take_while(|(character, _)| character.is_ascii_alphanumeric() || *character == '_').count();
        let start = if name > 0 && marked.get(name) == Some(&('=', Mark::Bare)) { name + 1 } else { 0 };
        let prefix = Vec::from_iter(marked[start..].iter().take_while(|(character, _)| *character != '/'));
        if prefix.first() != Some(&&('~', Mark::Bare)) || prefix.iter().any(|(_, mark)| *mark != Mark::Bare) {
            return marked;
        }
        let user = String::from_iter(prefix[1..].iter().map(|(character, _)| character));
        let folder = match user.as_str() {
            "" => scope.text("HOME"),
            "+" => scope.cwd.clone(),
            "-" => scope.text("OLDPWD"),
            _ if user == scope.text("USER") => scope.text("HOME"),
            "root" => "/root".into(),
            _ => format!("/home/{user}"),
        };
        marked.splice(start..start + prefix.len(), folder.chars().map(|character| (character, Mark::Quoted)));
        marked
    }

    fn marked(&mut self, word: &Word, scope: &Scope) -> Result<Marked> {
        let mut marked = Marked::new();
        for part in word {
            let (values, mark) = match part {
                Part::Bare(text) => (vec![text.clone()], Mark::Bare),
                Part::Quoted(text) => (vec![text.clone()], Mark::Quoted),
                Part::Expansion { what, is_quoted } => {
                    (self.expansion(what, scope)?, if *is_quoted { Mark::Quoted } else { Mark::Expanded })
                }
            };
            if let Part::Expansion { .. } = part {
                self.budget.spend_on(&values)?;
            }
            for (index, value) in values.iter().enumerate() {
                marked.extend((index > 0).then_some((' ', Mark::Between)));
                marked.extend((mark == Mark::Quoted).then_some(('"', Mark::Quotes)));
                marked.extend(value.chars().map(|character| (character, mark)));
            }
        }
        Ok(marked)
    }

    fn expansion(&mut self, expansion: &Expansion, scope: &Scope) -> Result<Vec<String>> {
        Ok(vec![match expansion {
            Expansion::Variable { name, rest } => return self.variable(name, rest, scope),
            Expansion::Array(members) => return self.fields(members, scope),
            Expansion::Output(script) => match self.script(script, vec![scope.clone()], &Stream::unknown())?.output {
                Stream::Text(text) => text.trim_end_matches('\n').into(),
                other => self.lines(&other)?.join("\n"),
            },
            Expansion::Pipe(script) => {
                self.script(script, vec![scope.clone()], &Stream::unknown()).map(|_| "/dev/fd/63".into())?
            }
            Expansion::Arithmetic(sum) => self.joined(sum, scope).map(|_| NAME.into())?,
            // It matches no more than a star does.
            Expansion::Pattern(choices) => self.joined(choices, scope).map(|_| "*".into())?,
        }])
    }

    fn variable(&mut self, name: &str, rest: &Word, scope: &Scope) -> Result<Vec<String>> {
        let from_agent =
            || (name == "TMPDIR" && self.bounds.agent_sets_temporary()).then(|| vec![format!("/tmp/{NAME}")]);
        let known = scope.get(name).or_else(from_agent);
        let rest = self.joined(rest, scope)?;
        let (subscript, rest) = rest.strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("", &rest));
        let mut values = known.clone().unwrap_or_else(|| vec![UNKNOWN.into()]);
        if !matches!((name, subscript), ("@" | "*", _) | (_, "@" | "*")) {
            let index = if subscript.is_empty() { Some(0) } else { subscript.parse().ok() };
            values = vec![
                index.map_or_else(|| UNKNOWN.into(), |index: usize| values.get(index).cloned().unwrap_or_default()),
            ];
        }
        let operators = [":-", ":=", ":?", "-", "=", "?", "##", "#", "%%", "%", "//", "/"];
        let (operator, operand) = operators
            .into_iter()
            .find_map(|operator| Some((operator, rest.strip_prefix(operator)?)))
            .unwrap_or(("", rest));
        let is_empty = known.is_none() || values.concat().is_empty();
        let change = |value: String| match operator {
            "" if name == "#" => NAME.into(),
            "" if !operand.is_empty() => UNKNOWN.into(),
            ":-" | ":=" | "-" | "=" if is_empty => self.with_home(operand, scope),
            _ if value.starts_with(UNKNOWN) => value,
            "##" | "#" | "%%" | "%" => trimmed(&value, operator, operand),
            "//" | "/" => match operand.split_once('/').unwrap_or((operand, "")) {
                (old, _) if old.is_empty() || old.contains(['*', '?', '[']) => UNKNOWN.into(),
                (old, new) => value.replacen(old, new, if operator == "/" { 1 } else { usize::MAX }),
            },
            _ => value,
        };
        Ok(values.into_iter().map(change).collect())
    }
}
