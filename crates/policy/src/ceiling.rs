//! The administrator's ceiling. Its denials are added, its values are the most that may be asked for, and its lists are
//! all that may be granted. What it does not mention, it does not bound.

use std::path::Path;

use sandtree_error::Result;
use sandtree_files::ByteString;

use crate::network::{Endpoint, within};
use crate::{Policy, Profile, Rule, Source, Stated};

/// The keys whose lists grant something.
pub(crate) const BOUNDED: [&str; 11] = [
    "agent",
    "read",
    "write_through",
    "env",
    "allow_host",
    "resolve",
    "host_port",
    "host_socket",
    "publish",
    "secret",
    "ssh_agent",
];

/// Whether a rule of the ceiling is also one of every policy, where no other source has a value for it.
pub(crate) fn is_imposed(rule: &Rule) -> bool {
    (!rule.is_grant() || rule.places()) && !matches!(rule, Rule::Listed(_))
}

impl Policy {
    fn bound(&self, key: &str) -> Option<&Stated> {
        self.ceiling.iter().find(|bound| matches!(&bound.rule, Rule::Listed(listed) if listed == key))
    }

    fn ceiling_rule(&self, rule: &Rule) -> Option<&Stated> {
        self.ceiling.iter().find(|bound| bound.rule == *rule)
    }

    /// The rule of the ceiling that `rule` would pass.
    fn obstacle(&self, rule: &Rule, project: &Path) -> Option<&Stated> {
        let allows = |fits: &dyn Fn(&Rule) -> bool| self.ceiling.iter().any(|bound| fits(&bound.rule));
        let may_write = |path: &Path| {
            allows(&|bound| matches!(bound, Rule::WriteThrough(top) if path.starts_with(top)))
                || (path.starts_with(project) && self.ceiling_rule(&Rule::InPlace(true)).is_some())
        };
        let may_read = |path: &Path| {
            path.starts_with(project)
                || may_write(path)
                || allows(&|bound| matches!(bound, Rule::Read(top) if path.starts_with(top)))
        };
        let never_in_place = || self.ceiling_rule(&Rule::InPlace(false));
        let against_writing = |path: &Path| {
            (never_in_place().filter(|_| path.starts_with(project) || project.starts_with(path)))
                .or_else(|| self.bound("write_through").filter(|_| !may_write(path)))
                .or_else(|| self.bound("read").filter(|_| !may_read(path)))
        };
        let endpoint = |fits: &dyn Fn(&Endpoint) -> bool| {
            self.ceiling.iter().find(|bound| matches!(&bound.rule, Rule::Endpoint(endpoint) if fits(endpoint)))
        };
        let by_list = match rule {
            Rule::Read(path) => self.bound("read").filter(|_| !may_read(path)),
            Rule::Skills(Some(path)) => match self.ceiling.iter().find(|bound| bound.rule.competes_with(rule)) {
                Some(bound) => {
                    Some(bound).filter(|_| !matches!(&bound.rule, Rule::Skills(Some(top)) if path.starts_with(top)))
                }
                None => self.bound("read").filter(|_| !may_read(path)),
            },
            Rule::WriteThrough(path) => against_writing(path),
            Rule::InPlace(true) => against_writing(project),
            Rule::Env(name, _) => self
                .bound("env")
                .filter(|_| !allows(&|bound| matches!(bound, Rule::Env(allowed, _) if allowed == name))),
            Rule::Agent(_) if rule.is_grant() => self.bound("agent").filter(|_| self.ceiling_rule(rule).is_none()),
            // The administrator's choice is the only one.
            Rule::Image(_) | Rule::Backend(_) | Rule::Runtime(_) | Rule::Backends(_) => {
                self.ceiling.iter().find(|bound| bound.rule.competes_with(rule) && bound.rule != *rule)
            }
            // It has all the host's files and variables.
            Rule::Profile(Profile::Cooperative) => {
                BOUNDED.iter().find_map(|key| self.bound(key)).or_else(never_in_place).or_else(|| endpoint(&|_| true))
            }
            // A program that can mount can take any path.
            Rule::Nested(true) => endpoint(&|endpoint| !endpoint.programs.is_empty()),
            _ if within::is_given(rule, &self.ceiling) != Some(false) => None,
            // An allowed name could otherwise be pointed at any address.
            Rule::Resolve(_) => self.bound("resolve").or_else(|| self.bound("allow_host")),
            _ => self.bound(rule.key()),
        };
        let is_lower = |bound: &&Stated| bound.rule.competes_with(rule) && bound.rule.looseness() < rule.looseness();
        by_list.or_else(|| self.ceiling.iter().find(is_lower))
    }

    pub(crate) fn require_below_ceiling(&self, stated: &Stated, project: &Path) -> Result<()> {
        self.obstacle(&stated.rule, project).map_or(Ok(()), |bound| {
            let what = match &bound.rule {
                Rule::Listed(key) => format!("the list `{key}`"),
                rule => format!("`{rule}`"),
            };
            let why = format!("is more than the administrator allows with {what} in {}", bound.origin);
            Err(stated.refusal("policy_above_ceiling", why, "ask for less, or ask the administrator to allow it"))
        })
    }

    /// For a variable that is given to one call.
    pub fn admit_variable(&self, name: &ByteString) -> Result<()> {
        let stated = Stated::new(Rule::Env(name.clone(), None), Source::Flag);
        self.require_no_secret(&stated, name)?;
        self.require_below_ceiling(&stated, Path::new("/"))
    }
}
