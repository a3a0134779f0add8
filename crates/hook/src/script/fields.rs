//! From a word's characters to a program's arguments: braces, splitting and globs.

use sandtree_error::Result;

use super::{NAME, Scope};
use crate::budget::{self, Budget};
use crate::paths::glob;

/// Where a character has come from, which decides what it can mean.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    Bare,
    Quoted,
    /// From an expansion outside quotes.
    Expanded,
    /// No character, but the sign that there is an argument even if it is empty.
    Quotes,
    /// The gap between two members of an array.
    Between,
}

pub(super) type Marked = Vec<(char, Mark)>;

/// A longer range is taken as one name that is not known.
const LONGEST_RANGE: usize = 128;

fn bare(text: &str) -> Marked {
    text.chars().map(|character| (character, Mark::Bare)).collect()
}

fn text_of(marked: &[(char, Mark)]) -> String {
    marked.iter().filter(|(_, mark)| *mark != Mark::Quotes).map(|(character, _)| character).collect()
}

fn range(inner: &str) -> Option<Vec<Marked>> {
    let (first, last) = inner.split_once("..")?;
    let members: Vec<String> = match (first.parse::<i64>(), last.parse::<i64>(), first.as_bytes(), last.as_bytes()) {
        (Ok(first), Ok(last), ..) => {
            (first.min(last)..=first.max(last)).take(LONGEST_RANGE).map(|one| one.to_string()).collect()
        }
        (.., &[first], &[last]) => (first.min(last)..=first.max(last)).map(|one| char::from(one).into()).collect(),
        _ => return None,
    };
    Some(if members.len() < LONGEST_RANGE {
        members.iter().map(|member| bare(member)).collect()
    } else {
        vec![bare(NAME)]
    })
}

/// The choices in the braces that open at the start of `marked`, and the length of those braces.
fn choices(marked: &[(char, Mark)]) -> Option<(Vec<Marked>, usize)> {
    let (mut depth, mut start, mut choices) = (0, 1, Vec::new());
    for (at, &(character, _)) in marked.iter().enumerate().filter(|(_, (_, mark))| *mark == Mark::Bare) {
        match (character, depth) {
            ('}', 1) if choices.is_empty() => return range(&text_of(&marked[1..at])).map(|range| (range, at + 1)),
            ('}' | ',', 1) => {
                choices.push(marked[start..at].to_vec());
                start = at + 1;
                if character == '}' {
                    return Some((choices, start));
                }
            }
            ('{', _) => depth += 1,
            ('}', _) => depth -= 1,
            _ => {}
        }
    }
    None
}

pub(super) fn without_braces(marked: Marked) -> Vec<Marked> {
    let (mut pending, mut done) = (vec![marked], Vec::new());
    while let Some(marked) = pending.pop() {
        let mut opening = (0..marked.len()).filter(|&at| marked[at] == ('{', Mark::Bare));
        match opening.find_map(|at| Some((at, choices(&marked[at..])?))) {
            None => done.push(marked),
            // So many can only be meant to use up memory.
            Some(_) if pending.len() + done.len() > 1 << 14 => return vec![bare(super::UNKNOWN)],
            Some((at, (choices, length))) => {
                pending.extend(
                    choices.iter().rev().map(|choice| [&marked[..at], choice, &marked[at + length..]].concat()),
                );
            }
        }
    }
    done
}

/// `text` with its braces worked out.
pub(crate) fn alternatives(text: &str) -> Vec<String> {
    without_braces(bare(text)).iter().map(|marked| text_of(marked)).collect()
}

pub(super) fn split(marked: &Marked, scope: &Scope, budget: &Budget) -> Result<Vec<String>> {
    let is_expanded = marked.iter().any(|(_, mark)| *mark == Mark::Expanded);
    let gaps = is_expanded.then(|| scope.get("IFS")).flatten().map_or_else(|| " \t\n".into(), |gaps| gaps.concat());
    let is_gap = |&(character, mark): &(char, Mark)| {
        mark == Mark::Between || (mark == Mark::Expanded && gaps.contains(character))
    };
    let mut fields = Vec::new();
    for field in marked.split(is_gap).filter(|field| !field.is_empty()) {
        budget.spend(budget::WORD)?;
        fields.extend(matched(field, scope, budget)?);
    }
    Ok(fields)
}

/// A glob that matches nothing stays as it is.
fn matched(field: &[(char, Mark)], scope: &Scope, budget: &Budget) -> Result<Vec<String>> {
    let text = text_of(field);
    let is_wild =
        |&(character, mark): &(char, Mark)| "*?[".contains(character) && matches!(mark, Mark::Bare | Mark::Expanded);
    if !field.iter().any(is_wild) || text == "[" || scope.path(&text).is_none() {
        return Ok(vec![text]);
    }
    let mut pattern = String::new();
    for &(character, mark) in field.iter().filter(|(_, mark)| *mark != Mark::Quotes) {
        pattern.extend(
            (mark == Mark::Quoted && "*?[]\\".contains(character)).then_some('\\').into_iter().chain([character]),
        );
    }
    let found = glob(&pattern, scope.cwd.as_ref(), scope.get("GLOBIGNORE").is_some(), budget)?;
    Ok(if found.is_empty() { vec![text] } else { found })
}
