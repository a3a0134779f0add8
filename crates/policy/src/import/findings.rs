//! What has become of each field of another tool's policy: a rule, a report or a refusal.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;

use super::node::{Fault, Node};
use super::{Format, Imported, Machine};
use crate::{Anchors, Origin, Rule, Source, Stated};

/// A field that does not hold here as it does in its own tool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub line: usize,
    pub field: String,
    /// Which member, for a list.
    pub value: Option<String>,
    pub reason: String,
}

pub(super) struct Findings<'a> {
    pub file: &'a Path,
    pub anchors: &'a Anchors<'a>,
    pub machine: &'a dyn Machine,
    rules: Vec<(usize, Rule)>,
    reported: BTreeSet<Finding>,
    refused: BTreeSet<Finding>,
}

fn finding(node: &Node, reason: String) -> Finding {
    node.settle();
    let value = node.text().ok().filter(|_| node.key.is_empty()).map(Into::into);
    Finding { line: node.line, field: node.field.clone(), value, reason }
}

/// One for each reason, with the first line that it is about.
pub(super) fn sentences(findings: &[Finding]) -> Vec<(usize, String)> {
    let mut reasons = BTreeSet::new();
    let sentence = |first: &Finding| {
        let (mut words, mut last) = (Vec::<String>::new(), None);
        for Finding { field, value, .. } in findings.iter().filter(|finding| finding.reason == first.reason) {
            let field = (last.replace(field) != Some(field)).then(|| format!("`{field}`"));
            let parts = Vec::from_iter(field.into_iter().chain(value.as_ref().map(|value| format!("\"{value}\""))));
            words.extend((!parts.is_empty()).then(|| parts.join(" ")));
        }
        (first.line, format!("{}: {}", words.join(", "), first.reason).replace(char::is_control, " "))
    };
    findings.iter().filter(|finding| reasons.insert(&finding.reason)).map(sentence).collect()
}

impl<'a> Findings<'a> {
    pub fn new(file: &'a Path, anchors: &'a Anchors<'a>, machine: &'a dyn Machine) -> Self {
        Self { file, anchors, machine, rules: Vec::new(), reported: BTreeSet::new(), refused: BTreeSet::new() }
    }

    pub fn enforce(&mut self, node: &Node, rule: Rule) {
        self.rules.push((node.line, rule));
    }

    /// For a field that is read all the same, so that what is unknown in it is still found.
    pub fn remark(&mut self, node: &Node, reason: impl Into<String>) {
        self.report(&node.without_value(), reason);
    }

    pub fn report(&mut self, node: &Node, reason: impl Into<String>) {
        self.reported.insert(finding(node, reason.into()));
    }

    pub fn refuse(&mut self, node: &Node, reason: impl Into<String>) {
        self.refused.insert(finding(node, reason.into()));
    }

    /// Reports each of `keys` that asks for anything.
    pub fn pass_over(&mut self, node: &Node, keys: &[&'static str], reason: &str) -> Result<(), Fault> {
        for key in keys {
            node.get(key)?.into_iter().filter(|field| !field.is_off()).for_each(|field| self.report(field, reason));
        }
        Ok(())
    }

    pub fn finish(self, format: Format) -> Imported {
        let (reported, refused) = (Vec::from_iter(self.reported), Vec::from_iter(self.refused));
        let notes = sentences(&reported).into_iter().map(|(line, sentence)| (line, Rule::PassedOver(sentence)));
        let mut seen = BTreeSet::new();
        let rules = notes.chain(self.rules).filter(|(_, rule)| seen.insert(rule.clone())).map(|(line, rule)| Stated {
            rule,
            origin: Origin { source: Source::File, file: Some((self.file.into(), line)) },
            named: None,
        });
        Imported { format, rules: rules.collect(), reported, refused, file: self.file.into() }
    }
}
