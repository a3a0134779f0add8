//! An agent's files and variables as the user has them.

use std::path::{Path, PathBuf};

use sandtree_error::Result;
use sandtree_files::RelPath;
use sandtree_policy::{Rule, Stated};
use serde_json::Value;

use crate::preset::Field;
use crate::{Preset, document};

#[derive(Clone, Copy)]
pub struct Host<'a> {
    /// As `$HOME` names it.
    pub home: &'a Path,
    /// The user's rules, whose variables come before all others.
    pub rules: &'a [Stated],
}

/// Where a variable was found. Its value is not here, since it may be a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Found {
    /// The user passes it in.
    Policy,
    /// With the JSON pointer to it.
    File(RelPath, String),
    Environment,
}

impl Preset {
    /// Where the host has what the sandbox has at `path`, below its home.
    pub(crate) fn on_host(&self, host: Host, path: &RelPath) -> PathBuf {
        let moved = self.data.places.iter().rev().find_map(|(place, moved)| {
            let rest = RelPath::below(place.0.as_path(), path.as_path())?;
            let (variable, below) =
                moved.strip_prefix('$').map(|moved| moved.split_once('/').unwrap_or((moved, "")))?;
            let top = PathBuf::from(std::env::var_os(variable)?);
            top.is_absolute().then(|| rest.under(&top.join(below)))
        });
        moved.unwrap_or_else(|| path.under(host.home)).components().collect()
    }

    pub(crate) fn read(&self, host: Host, path: &RelPath) -> Result<Option<Value>> {
        self.bytes_of(host, path)?.map(|bytes| document::parse(&self.on_host(host, path), &bytes)).transpose()
    }

    /// A file that the user hides is not there.
    pub(crate) fn bytes_of(&self, host: Host, path: &RelPath) -> Result<Option<Vec<u8>>> {
        let file = self.on_host(host, path);
        let real = file.canonicalize().unwrap_or_else(|_| file.clone());
        let hides = |it: &Stated| matches!(&it.rule, Rule::Hide(top) if real.starts_with(top) || file.starts_with(top));
        if host.rules.iter().any(hides) { Ok(None) } else { document::bytes_of(&file) }
    }

    /// `path` itself, or where its name starts with `*`, the host's files that end so.
    pub(crate) fn matching(&self, host: Host, path: &RelPath) -> Vec<RelPath> {
        let Some(end) = path.name().as_encoded_bytes().strip_prefix(b"*") else { return vec![path.clone()] };
        let entries = self.on_host(host, &path.parent()).read_dir().into_iter().flatten().flatten();
        let names = entries.filter(|entry| entry.path().is_file()).map(|entry| entry.file_name().into_encoded_bytes());
        names.filter(|name| name.ends_with(end)).map(|name| path.parent().join(name)).collect()
    }

    /// Whether the host's file has the field, with one of the values.
    pub(crate) fn shows(&self, host: Host, sign: &Field) -> Result<bool> {
        let fits = |value: Value| sign.is.is_empty() || sign.is.iter().any(|wanted| value == **wanted);
        Ok(self.field(host, sign)?.filter(|value| !value.is_null()).is_some_and(fits))
    }

    pub(crate) fn field(&self, host: Host, Field { file, field, .. }: &Field) -> Result<Option<Value>> {
        let pointer = field.as_ref().map_or("", |field| &field.0);
        Ok(self.read(host, &file.0)?.and_then(|mut all| all.pointer_mut(pointer).map(Value::take)))
    }

    /// One that is empty is not set.
    pub(crate) fn variable(&self, host: Host, name: &str) -> Result<Option<(Found, String)>> {
        let of_process = || std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let stated = host.rules.iter().filter_map(|stated| match &stated.rule {
            Rule::Env(own, value)
                if **own == *name.as_bytes() && stated.origin.source > sandtree_policy::Source::Preset =>
            {
                Some((stated.origin.source, value))
            }
            _ => None,
        });
        if let Some((_, value)) = stated.max() {
            let value = value.as_ref().map(|value| String::from_utf8_lossy(value).into_owned()).or_else(of_process);
            return Ok(value.filter(|value| !value.is_empty()).map(|value| (Found::Policy, value)));
        }
        let of_process = of_process();
        for place in self.data.variables.iter().filter(|place| place.overrides || of_process.is_none()) {
            if let Some(Value::String(value)) = self.field(host, place)?.and_then(|all| all.get(name).cloned())
                && !value.trim().is_empty()
            {
                return Ok(Some((Found::File(place.file.0.clone(), place.pointer_to(name)), value)));
            }
        }
        Ok(of_process.map(|value| (Found::Environment, value)))
    }
}

impl Field {
    pub(crate) fn pointer_to(&self, name: &str) -> String {
        format!("{}/{name}", self.field.as_ref().map_or("", |field| &field.0))
    }
}
