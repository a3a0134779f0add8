//! Gathers a policy from the host's files and the command line, for a new sandbox or for a child.

mod real_paths;
mod trust;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{ByteString, optional};
use sandtree_policy::{Anchors, Parent, Places, Policy, Rule, Source, Stated, Trust};

pub use self::trust::Trusted;
use crate::links::follow;
use crate::{Name, Project, Sandbox};

pub(crate) const CEILING: &str = "/etc/sandtree";
const PROJECT_FILE: &str = "sandtree.toml";

const MAX_FILE: u64 = 1 << 20;

/// What the command line adds to the policy files.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    pub files: Vec<PathBuf>,
    /// Each flag as the key that it mirrors, and its value.
    pub flags: Vec<(&'static str, OsString)>,
    /// The keys under which a child gets an empty list, which no flag can say.
    pub emptied: Vec<&'static str>,
}

impl Wishes {
    /// For flags that have come from another process of the user's.
    pub fn of_flags(files: Vec<PathBuf>, flags: &[(String, ByteString)]) -> Result<Self> {
        let flag = |(key, value): &(String, ByteString)| {
            let unknown = || Error::new("usage", format!("no policy has the key {key}"), "--help lists the options");
            Ok((sandtree_policy::key_named(key).ok_or_else(unknown)?, value.as_os_str().into()))
        };
        Ok(Self { files, flags: flags.iter().map(flag).collect::<Result<_>>()?, emptied: Vec::new() })
    }
}

/// `None` where there is no such file. A link that leads nowhere is an error, since rules were meant to be there.
pub(crate) fn read(file: &Path, source: Source) -> Result<Option<Vec<u8>>> {
    let read = || {
        // A cloned repository can have a link to a terminal or a FIFO there.
        let flags = if source == Source::Project { OFlags::NONBLOCK | OFlags::NOCTTY } else { OFlags::empty() };
        let opened = File::options().read(true).custom_flags(flags.bits() as i32).open(file)?;
        if source == Source::Project && !opened.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        let length = opened.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
        if length as u64 > MAX_FILE { Err(io::Error::other("it is larger than 1 MB")) } else { Ok(bytes) }
    };
    match optional(read()) {
        Ok(None) if source == Source::File || file.is_symlink() => Err(Error::new(
            "policy_missing",
            format!("there is no policy file at {}", file.display()),
            "check the path",
        )),
        bytes => bytes.doing(|| format!("read the policy in {}", file.display())),
    }
}

impl Project {
    pub fn policy_file(&self) -> PathBuf {
        self.anchor().join(PROJECT_FILE)
    }

    pub(crate) fn anchors<'a>(&'a self, base: &'a Path) -> Anchors<'a> {
        Anchors { home: &self.user.host.home_as_named, project: &self.root, base }
    }

    fn rules_in(&self, file: &Path, bytes: &[u8], source: Source) -> Result<Vec<Stated>> {
        self.with_real_paths(match source {
            Source::File => self.imported(file, bytes)?.into_rules()?,
            _ => sandtree_policy::parse(file, bytes, source, &self.anchors(&self.root))?,
        })
    }

    pub fn rules_of_flags(&self, wishes: &Wishes) -> Result<Vec<Stated>> {
        let base = |key| if matches!(key, "hide" | "read_only" | "protect") { &self.here } else { self.here_on_host() };
        let flags = wishes.flags.iter().map(|(key, value)| Stated::from_flag(key, value, &self.anchors(base(key))));
        self.with_real_paths(flags.collect::<Result<_>>()?)
    }

    /// The policy that a new sandbox would get.
    pub fn policy(&self, wishes: &Wishes) -> Result<Policy> {
        let usual = [
            (Path::new(CEILING).join("policy.toml"), Source::Ceiling),
            (self.user.config.join("config.toml"), Source::User),
            (self.policy_file(), Source::Project),
        ];
        let (mut rules, mut trust) = (Vec::new(), Trust::Withheld);
        for (file, source) in
            usual.into_iter().chain(wishes.files.iter().map(|file| (self.here_on_host().join(file), Source::File)))
        {
            let Some(bytes) = read(&file, source)? else { continue };
            let own = self.rules_in(&file, &bytes, source)?;
            if source == Source::Project && self.is_trusted(&bytes, &own) {
                trust = Trust::Given;
            }
            rules.extend(own);
        }
        let flags = self.rules_of_flags(wishes)?;
        if let Some(unset) = flags
            .iter()
            .find(|flag| matches!(&flag.rule, Rule::Env(name, None) if std::env::var_os(name.as_os_str()).is_none()))
        {
            let hint = "write NAME=VALUE, or the NAME of a variable that is set";
            return Err(Error::new("usage", format!("--env {} sets no variable", unset.rule.value()), hint));
        }
        rules.extend(flags);
        if rules.is_empty() {
            return Ok(Policy::default());
        }
        self.add_presets(&mut rules)?;
        self.with_places(|places| Policy::combine(rules, trust, places))
    }

    pub(crate) fn rules_of_child(&self, wishes: &Wishes) -> Result<Vec<Stated>> {
        let mut rules = Vec::new();
        for file in wishes.files.iter().map(|file| self.here_on_host().join(file)) {
            rules.extend(self.rules_in(&file, &read(&file, Source::File)?.unwrap_or_default(), Source::File)?);
        }
        rules.extend(self.rules_of_flags(wishes)?);
        rules.extend(wishes.emptied.iter().map(|&key| Stated::new(Rule::Listed(key.into()), Source::Flag)));
        Ok(rules)
    }

    pub(crate) fn policy_of_child(&self, parent: &Sandbox, child: &Name, wishes: &Wishes) -> Result<Policy> {
        let rules = self.rules_of_child(wishes)?;
        let exported = crate::keeper::carried::left_in(&parent.folder).map(|state| state.variables);
        let has_variable = |name: &_| exported.as_ref().unwrap_or(&parent.record.variables).contains_key(name);
        let parent = Parent { name: parent.name.as_str(), policy: &parent.record.policy, has_variable: &has_variable };
        self.with_places(|places| parent.narrow(child.as_str(), rules, places))
    }

    pub(crate) fn with_places<T>(&self, combine: impl FnOnce(&Places) -> Result<T>) -> Result<T> {
        let host = &self.user.host;
        let [config, ceiling] = [&self.user.config, Path::new(CEILING)].map(|folder| follow(folder).real);
        let places =
            Places { project: &self.root, home: &host.home, private: [&host.state, &config], ceiling: &ceiling };
        combine(&places)
    }

    /// A sandbox's policy is fixed when it is created, so later wishes must be ones that it already meets.
    pub(crate) fn require_met(&self, wishes: &Wishes, sandbox: &Sandbox) -> Result<()> {
        // Variables go to the one call.
        let flags = wishes.flags.iter().filter(|(key, _)| *key != "env").cloned().collect();
        let wishes = Wishes { flags, ..wishes.clone() };
        if wishes.flags.is_empty() && wishes.files.is_empty() {
            return Ok(());
        }
        let (wished, had) = (self.policy(&wishes)?, &sandbox.record.policy);
        // Where any free port would do, another is chosen each time.
        let is_any = |inside: u16| wishes.flags.contains(&("publish", format!("0:{inside}").into()));
        let is_published = |rule: &Rule| match rule {
            Rule::Publish(new) => is_any(new.inside) && had.published().any(|old| old.inside == new.inside),
            _ => false,
        };
        let is_met = |rule: &Rule| {
            matches!(rule, Rule::PassedOver(_))
                || *rule == Rule::Agent(sandtree_policy::NO_AGENT.into())
                || is_published(rule)
                || had.has(rule)
                || *rule == Rule::Profile(had.profile())
                || *rule == Rule::Copying(had.copying())
        };
        let unmet = wished.rules().iter().find(|stated| stated.origin.source >= Source::File && !is_met(&stated.rule));
        unmet.map_or(Ok(()), |new| Err(sandbox.lacks(new)))
    }
}

impl Sandbox<'_> {
    pub(crate) fn lacks(&self, wish: &Stated) -> Error {
        let why = format!("is not in the policy that \"{}\" was created with", self.name);
        wish.refusal("policy_fixed", why, "use a new name, or leave the rule out")
    }

    /// For the `NAME[=VALUE]`s that are given to one call.
    pub fn admit_variables<'a>(&self, mut given: impl Iterator<Item = &'a OsString>) -> Result<()> {
        let name =
            |given: &OsString| given.as_encoded_bytes().split(|&byte| byte == b'=').next().unwrap_or_default().into();
        given.try_for_each(|given| self.record.policy.admit_variable(&name(given)))
    }
}
