//! Reads the policies of other tools: OpenShell's YAML, srt's settings and Claude Code's.
//!
//! Each field is enforced, reported or refused. A grant that cannot be given is reported. A restriction that cannot be
//! enforced is refused, and so is an unknown field, which may be one.

mod draft;
mod findings;
mod node;
mod openshell;
mod srt;
mod syntax;

use std::path::{Path, PathBuf};

use sandtree_error::{Error, Result};
use serde::Serialize;

pub(crate) use draft::REFUSED;
pub use findings::Finding;

use crate::document::{invalid, text_of};
use crate::{Anchors, Rule, Source, Stated};
use findings::Findings;
use node::{Fault, Node};

/// What an import must know of the host.
pub trait Machine {
    /// Where `path` leads, though it need not exist.
    fn real(&self, path: &Path) -> PathBuf;
    /// The real paths that a sandbox sees with no rule, beside the project.
    fn shown(&self) -> Vec<PathBuf>;
    /// Why `read` would refuse `path`, to complete "it ...".
    fn why_unreadable(&self, path: &Path) -> Option<&'static str>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Sandtree,
    #[serde(rename = "openshell")]
    OpenShell,
    Srt,
    ClaudeCode,
}

#[derive(Clone, Debug)]
pub struct Imported {
    pub format: Format,
    /// With what is reported, as [`Rule::PassedOver`]. Where anything is refused, they are a draft and no policy.
    rules: Vec<Stated>,
    pub reported: Vec<Finding>,
    pub refused: Vec<Finding>,
    file: PathBuf,
}

/// Whether `text` is JSON, or YAML with one of OpenShell's keys. No TOML is either.
pub(crate) fn is_foreign(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
    let is_key = |line: &str| {
        line.split_once(':').is_some_and(|(key, _)| openshell::KEYS.contains(&key.trim_matches(['"', '\'', ' '])))
    };
    match lines.peek() {
        Some(first) if first.starts_with(['{', '/']) => true,
        Some(first) if first.starts_with('[') || first.split(':').next().is_some_and(|key| key.contains('=')) => false,
        _ => lines.any(is_key),
    }
}

/// Reads a file that the user has named, in whichever format it has.
pub fn import(file: &Path, bytes: &[u8], anchors: &Anchors, machine: &dyn Machine) -> Result<Imported> {
    let text = text_of(file, bytes)?;
    if !is_foreign(&text) {
        let rules = crate::parse(file, bytes, Source::File, anchors)?;
        let (reported, refused) = Default::default();
        return Ok(Imported { format: Format::Sandtree, rules, reported, refused, file: file.into() });
    }
    let mut findings = Findings::new(file, anchors, machine);
    let format = syntax::read(&text).and_then(|top| translate(&top, &mut findings));
    let format = format.map_err(|Fault { line, cause, hint }| invalid(file, line, &cause, hint))?;
    Ok(findings.finish(format))
}

fn translate(top: &Node, findings: &mut Findings) -> Result<Format, Fault> {
    let format = if openshell::KEYS.iter().any(|key| top.has(key)) && !top.has("sandbox") {
        openshell::read(top, findings).map(|()| Format::OpenShell)?
    } else {
        srt::read(top, findings)?
    };
    // A child that is given the file gets its hosts and no others, even where it has none.
    findings.enforce(top, Rule::Listed("allow_host".into()));
    top.each_unknown(&mut |field, nearest| {
        let nearest = nearest.map(|name| format!("; the nearest is `{name}`")).unwrap_or_default();
        findings.refuse(&field.without_value(), format!("an unknown field, which may be a restriction{nearest}"));
    });
    Ok(format)
}

impl Imported {
    /// One line for each reason, with the file and the fields that it is about.
    pub fn sentences(&self, findings: &[Finding]) -> Vec<String> {
        let placed = |(line, sentence)| format!("{}, line {line}: {sentence}", self.file.display());
        findings::sentences(findings).into_iter().map(placed).collect()
    }

    /// The policy, unless anything is refused.
    pub fn into_rules(self) -> Result<Vec<Stated>> {
        if self.refused.is_empty() {
            return Ok(self.rules);
        }
        let file = crate::quoted(&self.file.to_string_lossy());
        let hint = format!("`sandtree policy import {file}` prints the rest as a policy that you can edit");
        Err(Error::new("policy_unsupported", self.sentences(&self.refused).join("\n"), hint))
    }
}
