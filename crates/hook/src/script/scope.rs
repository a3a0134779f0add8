//! What is known at one point of a script, and what a command leaves behind.
//!
//! Text that only a run would tell has a stand-in: [`UNKNOWN`] for any at all, and [`NAME`] for part of a name.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::paths::by_the_letter;
use crate::sweep::Filter;

/// A character that Unicode keeps free for such uses. The parser takes it for a letter, so it carries into `sh -c`.
pub(crate) const UNKNOWN: &str = "\u{fdd0}";
pub(crate) const NAME: &str = "…";

/// More ways through a script than this are joined, and what differs between them becomes unknown.
const MOST_SCOPES: usize = 64;

pub(crate) fn shown(text: &str) -> String {
    text.replace(UNKNOWN, NAME)
}

pub(crate) fn base_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Scope {
    /// Absolute, or else unknown.
    pub cwd: String,
    /// Each is a list, as an array is. The arguments are under `@`.
    variables: Rc<BTreeMap<String, Vec<String>>>,
}

impl Scope {
    pub fn at(cwd: &Path) -> Self {
        Self { cwd: cwd.to_string_lossy().into(), variables: Rc::default() }
    }

    /// The agent's shell has the hook's variables, and perhaps more.
    pub fn get(&self, name: &str) -> Option<Vec<String>> {
        let inherited = || match name {
            "PWD" => Some(self.cwd.clone()),
            "OLDPWD" | "_" => None,
            "#" | "?" | "$" | "!" | "RANDOM" | "SECONDS" | "EPOCHSECONDS" | "UID" | "BASHPID" => Some(NAME.into()),
            _ => env::var(name).ok(),
        };
        match name.parse::<usize>() {
            Ok(number @ 1..) => Some(vec![self.variables.get("@")?.get(number - 1).cloned().unwrap_or_default()]),
            _ => self.variables.get(&name.replace('*', "@")).cloned().or_else(|| Some(vec![inherited()?])),
        }
    }

    pub fn text(&self, name: &str) -> String {
        self.get(name).map_or_else(|| UNKNOWN.into(), |values| values.into_iter().next().unwrap_or_default())
    }

    pub fn set(&mut self, name: &str, values: Vec<String>) {
        Rc::make_mut(&mut self.variables).insert(name.into(), values);
    }

    pub fn with(&self, name: &str, values: Vec<String>) -> Self {
        let mut scope = self.clone();
        scope.set(name, values);
        scope
    }

    /// `None` where it could be anywhere.
    pub fn path(&self, word: &str) -> Option<PathBuf> {
        let is_known = word.starts_with('/') || !(word.starts_with(UNKNOWN) || self.cwd.starts_with(UNKNOWN));
        is_known.then(|| Path::new(&shown(&self.cwd)).join(shown(word)))
    }

    pub fn entering(&self, folder: &str) -> Self {
        let cwd =
            self.path(folder).map_or_else(|| UNKNOWN.into(), |path| by_the_letter(&path).to_string_lossy().into());
        Self { cwd, ..self.with("OLDPWD", vec![self.cwd.clone()]) }
    }

    fn join(mut self, other: &Self) -> Self {
        let names: Vec<String> = self.variables.keys().chain(other.variables.keys()).cloned().collect();
        for name in names {
            if self.variables.get(&name) != other.variables.get(&name) {
                self.set(&name, vec![UNKNOWN.into()]);
            }
        }
        Self { cwd: if self.cwd == other.cwd { self.cwd } else { UNKNOWN.into() }, ..self }
    }
}

/// Without repeats, and few enough.
pub(crate) fn distinct(mut scopes: Vec<Scope>) -> Vec<Scope> {
    scopes.sort();
    scopes.dedup();
    let joined = |some: &[Scope]| some.iter().fold(some[0].clone(), Scope::join);
    if scopes.len() > MOST_SCOPES {
        scopes = scopes.chunk_by(|one, next| one.cwd == next.cwd).map(joined).collect();
    }
    if scopes.len() > MOST_SCOPES { vec![joined(&scopes)] } else { scopes }
}

/// What a command prints, or is given to read.
#[derive(Clone, PartialEq)]
pub(crate) enum Stream {
    Text(String),
    /// That of a file, or nothing at all.
    File,
    /// The paths below some folders. They are only looked for if something acts on them.
    Found(Rc<(Vec<String>, Filter, PathBuf)>),
}

impl Stream {
    pub fn unknown() -> Self {
        Self::Text(UNKNOWN.into())
    }

    pub fn nothing() -> Self {
        Self::Text(String::new())
    }

    pub fn then(self, next: Self) -> Self {
        match (self, next) {
            (Self::Text(first), Self::Text(next)) => Self::Text(first + &next),
            (Self::Text(first), next) if first.is_empty() => next,
            (first, Self::Text(next)) if next.is_empty() => first,
            _ => Self::unknown(),
        }
    }
}

/// The scopes in which a command may have succeeded, and those in which it may have failed.
pub(crate) struct Flow {
    pub ok: Vec<Scope>,
    pub failed: Vec<Scope>,
    pub output: Stream,
}

impl Flow {
    pub fn either(scopes: Vec<Scope>, output: Stream) -> Self {
        Self { ok: scopes.clone(), failed: scopes, output }
    }

    pub fn scopes(self) -> Vec<Scope> {
        distinct([self.ok, self.failed].concat())
    }
}
