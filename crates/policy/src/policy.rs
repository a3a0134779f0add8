//! The rules that hold for one sandbox, and the questions that others ask of them.

use std::path::Path;

use sandtree_files::{ByteString, HostPath};
use serde::{Deserialize, Serialize};

use crate::network::{Publish, Secret, SecretSource, Target};
use crate::rule::{DEFAULT_DEPTH, DEFAULT_DESCENDANTS, NO_AGENT, values};
use crate::{Copying, Cpus, Pattern, Profile, Rule, Size, Source, Stated, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    /// Sorted, with one value for each key that takes one.
    pub(crate) rules: Vec<Stated>,
    /// The rules that a denial, a later source or a lack of trust has set aside.
    pub(crate) overruled: Vec<Stated>,
    /// The administrator's, which also binds each call.
    pub(crate) ceiling: Vec<Stated>,
    /// How often it has been changed since its sandbox was created. That is stored apart.
    #[serde(skip)]
    pub(crate) amendments: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub memory: Option<Size>,
    pub cpus: Option<Cpus>,
    pub pids: Option<u64>,
    pub disk: Option<Size>,
}

impl Policy {
    pub fn rules(&self) -> &[Stated] {
        &self.rules
    }

    pub fn overruled(&self) -> &[Stated] {
        &self.overruled
    }

    pub fn ceiling(&self) -> &[Stated] {
        &self.ceiling
    }

    pub fn has(&self, rule: &Rule) -> bool {
        self.rules.iter().any(|stated| stated.rule == *rule)
    }

    pub fn profile(&self) -> Profile {
        values!(self.rules, Profile).next().copied().unwrap_or_default()
    }

    pub fn copying(&self) -> Copying {
        values!(self.rules, Copying).next().copied().unwrap_or_default()
    }

    pub fn is_frozen(&self) -> bool {
        self.has(&Rule::Frozen(true))
    }

    pub fn is_nested(&self) -> bool {
        self.has(&Rule::Nested(true))
    }

    pub fn delegates(&self) -> bool {
        self.has(&Rule::Delegate(true))
    }

    pub fn shares(&self) -> bool {
        self.has(&Rule::Shared(true))
    }

    pub fn skills(&self) -> Option<&HostPath> {
        values!(self.rules, Skills).next()?.as_ref()
    }

    /// How many forks below its tree's root a child of this sandbox may be.
    pub fn max_depth(&self) -> u64 {
        values!(self.rules, MaxDepth).next().copied().unwrap_or(DEFAULT_DEPTH)
    }

    /// How many descendants this sandbox may have, for a fork that is asked for from inside a sandbox.
    pub fn max_descendants(&self) -> u64 {
        values!(self.rules, MaxDescendants).next().copied().unwrap_or(DEFAULT_DESCENDANTS)
    }

    /// The rule by which writes go to `project` itself, if there is one.
    pub fn in_place(&self, project: &Path) -> Option<&Stated> {
        self.rules.iter().find(|stated| match &stated.rule {
            Rule::WriteThrough(path) => project.starts_with(path),
            rule => *rule == Rule::InPlace(true),
        })
    }

    pub fn read(&self) -> impl Iterator<Item = &HostPath> {
        values!(self.rules, Read)
    }

    pub fn hidden(&self) -> impl Iterator<Item = &HostPath> {
        values!(self.rules, Hide)
    }

    pub fn hidden_patterns(&self) -> impl Iterator<Item = &Pattern> {
        values!(self.rules, HideMatching)
    }

    pub fn read_only(&self) -> impl Iterator<Item = &HostPath> {
        values!(self.rules, ReadOnly)
    }

    pub fn write_through(&self) -> impl Iterator<Item = &HostPath> {
        values!(self.rules, WriteThrough)
    }

    pub fn protected(&self) -> impl Iterator<Item = &Pattern> {
        values!(self.rules, Protect)
    }

    pub fn denied_commands(&self) -> impl Iterator<Item = &String> {
        values!(self.rules, DenyCommand)
    }

    pub fn agents(&self) -> impl Iterator<Item = &String> {
        values!(self.rules, Agent)
            .filter(|name| *name != NO_AGENT)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
    }

    /// Each name with its value, or with none for the host's.
    pub fn variables(&self) -> impl Iterator<Item = (&ByteString, Option<&ByteString>)> {
        self.rules.iter().filter_map(|stated| match &stated.rule {
            Rule::Env(name, value) => Some((name, value.as_ref())),
            _ => None,
        })
    }

    /// An address for a name opens nothing by itself.
    pub fn has_network(&self) -> bool {
        self.rules.iter().any(|stated| stated.rule.opens_network() && !matches!(stated.rule, Rule::Resolve(_)))
    }

    pub fn allowed_hosts(&self) -> impl Iterator<Item = &Target> {
        values!(self.rules, AllowHost)
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        values!(self.rules, Secret)
    }

    pub fn ssh_hosts(&self) -> impl Iterator<Item = &Target> {
        values!(self.rules, SshAgent)
    }

    pub fn host_ports(&self) -> impl Iterator<Item = &u16> {
        values!(self.rules, HostPort)
    }

    pub fn host_sockets(&self) -> impl Iterator<Item = &HostPath> {
        values!(self.rules, HostSocket).collect::<std::collections::BTreeSet<_>>().into_iter()
    }

    pub fn published(&self) -> impl Iterator<Item = &Publish> {
        values!(self.rules, Publish)
    }

    pub fn ttl(&self) -> Option<Time> {
        values!(self.rules, Ttl).next().copied()
    }

    pub fn idle(&self) -> Option<Time> {
        values!(self.rules, Idle).next().copied()
    }

    pub fn limits(&self) -> Limits {
        Limits {
            memory: values!(self.rules, Memory).next().copied(),
            cpus: values!(self.rules, Cpus).next().copied(),
            pids: values!(self.rules, Pids).next().copied(),
            disk: values!(self.rules, Disk).next().copied(),
        }
    }

    /// The same for a throw-away sandbox, which has no say over others, no port of the host and no agent's files.
    pub fn without_delegating(mut self) -> Self {
        // Its record has the rules as they stand, and no changes beside it.
        self.amendments = 0;
        self.rules.retain(|stated| !matches!(stated.rule, Rule::Delegate(true) | Rule::Publish(_) | Rule::Agent(_)));
        self
    }

    /// The same for a sandbox that may reach any host: with no secret, and with nothing of the host's to change.
    pub fn for_learning(&self) -> Self {
        let mut policy = self.without_writing_through().without_delegating();
        let is_passed = |stated: &Stated| matches!(stated.rule, Rule::Env(..)) && stated.origin.source != Source::Flag;
        policy.rules.retain_mut(|stated| {
            if let Rule::Secret(Secret { source: SecretSource::File(file), .. }) = &stated.rule {
                stated.rule = Rule::Hide(file.clone());
            }
            stated.rule.implied().is_none()
                && !matches!(stated.rule, Rule::Profile(Profile::Confined))
                && !is_passed(stated)
        });
        policy.rules.push(Stated::new(Rule::Profile(Profile::Exclusive), Source::Flag));
        policy.rules.sort();
        policy
    }

    /// The same for a sandbox that must leave the host as it is. What it could write, it can still read.
    pub fn without_writing_through(&self) -> Self {
        let mut policy = self.clone();
        policy.rules.retain(|stated| stated.rule != Rule::InPlace(true));
        for stated in &mut policy.rules {
            if let Rule::WriteThrough(path) = &stated.rule {
                stated.rule = Rule::Read(path.clone());
            }
        }
        policy
    }
}
