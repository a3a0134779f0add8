//! Gathers a policy from the host: reads its files, resolves its paths, and keeps which project file the user trusts.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{ByteString, Digest, HostPath, RelPath, durable, optional};
use sandtree_policy::network::{Login, Secret, SecretSource};
use sandtree_policy::{Anchors, Parent, Places, Policy, Rule, Source, Stated, Trust};
use serde::{Deserialize, Serialize};

use crate::{Name, Project, Sandbox};

pub(crate) const CEILING: &str = "/etc/sandtree";
const PROJECT_FILE: &str = "sandtree.toml";
const TRUSTED: &str = "trusted.json";

const MAX_FILE: u64 = 1 << 20;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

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

/// A project file that the user has accepted.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct Trusted {
    pub file: HostPath,
    pub hash: Digest,
    /// With their real paths, since a link on the way can change while the file does not.
    grants: Vec<Rule>,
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

/// Where a path leads.
pub(crate) struct Trail {
    /// Only its start need exist.
    pub real: PathBuf,
    exists: bool,
    /// The real path of each link on the way, with whether it is a name for `real` itself.
    links: Vec<(PathBuf, bool)>,
}

pub(crate) fn follow(path: &Path) -> Trail {
    let has_dots = path.components().any(|part| part == Component::ParentDir);
    let direct =
        rustix::fs::openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    if !has_dots && matches!(direct, Ok(_) | Err(rustix::io::Errno::NOENT)) {
        return Trail { real: path.into(), exists: direct.is_ok(), links: Vec::new() };
    }
    follow_with(path, |step| step.read_link().ok())
}

pub(crate) fn follow_with(path: &Path, read_link: impl Fn(&Path) -> Option<PathBuf>) -> Trail {
    let parts = |path: &Path| path.components().rev().map(|part| PathBuf::from(part.as_os_str())).collect::<Vec<_>>();
    let (mut rest, mut real, mut links) = (parts(path), PathBuf::new(), Vec::new());
    while let Some(part) = rest.pop() {
        match part.components().next() {
            Some(Component::ParentDir) => _ = real.pop(),
            Some(Component::CurDir) | None => {}
            Some(_) => real.push(part),
        }
        if let Some(target) = read_link(&real).filter(|_| links.len() < MAX_LINKS) {
            links.push((real.clone(), rest.is_empty()));
            real.pop();
            rest.extend(parts(&target));
        }
    }
    Trail { exists: real.exists(), real, links }
}

/// Follows the links to a secret's file and to an endpoint's programs, and chooses a port where any would do.
fn as_on_this_machine(mut stated: Stated) -> Result<Stated> {
    match &mut stated.rule {
        Rule::Secret(Secret { source: SecretSource::File(file) | SecretSource::Login(Login { file, .. }), .. }) => {
            *file = follow(file).real.into();
        }
        Rule::Endpoint(endpoint) => {
            endpoint
                .programs
                .iter_mut()
                .for_each(|program| *program = follow(Path::new(program)).real.display().to_string());
        }
        Rule::Publish(publish) if stated.origin.source != Source::Ceiling => {
            *publish = crate::network::with_free_port(*publish)?
        }
        _ => {}
    }
    Ok(stated)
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
            if source == Source::Project && self.trusted() == Some(self.pin_of(&bytes, &own)) {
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

    pub(crate) fn with_real_paths(&self, rules: Vec<Stated>) -> Result<Vec<Stated>> {
        let mut resolved = Vec::new();
        for stated in rules {
            self.require_effect(&stated)?;
            let (path, kind): (&Path, fn(HostPath) -> Rule) = match &stated.rule {
                Rule::Read(path) => (path, Rule::Read),
                Rule::Hide(path) => (path, Rule::Hide),
                Rule::ReadOnly(path) => (path, Rule::ReadOnly),
                Rule::WriteThrough(path) => (path, Rule::WriteThrough),
                Rule::HostSocket(path) => (path, Rule::HostSocket),
                Rule::Skills(Some(path)) => (path, |path| Rule::Skills(Some(path))),
                _ => {
                    resolved.push(as_on_this_machine(stated)?);
                    continue;
                }
            };
            let trail = follow(path);
            if stated.rule.is_grant() && stated.origin.source != Source::Ceiling {
                self.require_sound(&stated, &trail)?;
            }
            let with = |real: &Path, named| Stated { rule: kind(real.into()), origin: stated.origin.clone(), named };
            // A denial holds for the link too, which could otherwise be pointed elsewhere.
            let names = trail.links.iter().filter(|(_, is_name)| *is_name && !stated.rule.is_grant());
            resolved.extend(names.map(|(link, _)| with(link, None)));
            let is_plain = !path.components().any(|part| part == Component::ParentDir);
            let named = trail
                .links
                .iter()
                .find(|(_, is_name)| *is_name || is_plain)
                .map(|(link, _)| if is_plain { path } else { link });
            resolved.push(with(&trail.real, named.map(Into::into)));
        }
        Ok(resolved)
    }

    /// Refuses the ways of writing `hide` that look right and would hide nothing.
    fn require_effect(&self, stated: &Stated) -> Result<()> {
        let (why, hint) = match &stated.rule {
            Rule::HideMatching(pattern) => match pattern.folders().find(|folder| folder.under(&self.root).is_symlink())
            {
                Some(link) => (
                    format!("goes through the link {link}"),
                    "write the pattern from the folder that it leads to".into(),
                ),
                None => return Ok(()),
            },
            Rule::Hide(path) if !path.starts_with(&self.root) => match RelPath::below(Path::new("/"), path) {
                Some(rest) if rest.under(&self.root).exists() && !path.exists() => (
                    "is a path from the root of the machine, where there is none".into(),
                    format!("for the project's, write {rest}"),
                ),
                _ => return Ok(()),
            },
            _ => return Ok(()),
        };
        Err(stated.refusal("policy_invalid", why, hint))
    }

    fn require_sound(&self, grant: &Stated, trail: &Trail) -> Result<()> {
        let in_project = |path: &Path| path.starts_with(&self.root);
        // It may have come with a clone or a merge, and is no part of the file that the user trusted.
        if let Some((link, _)) = trail.links.iter().find(|(link, _)| in_project(link) && !in_project(&trail.real)) {
            let why = format!("leaves the project through the link {}", link.display());
            return Err(grant.refusal(
                "policy_exposes",
                why,
                format!("if that is meant, name {}", trail.real.display()),
            ));
        }
        if matches!(grant.rule, Rule::HostSocket(_))
            && trail.real.metadata().is_ok_and(|found| !found.file_type().is_socket())
        {
            return Err(grant.refusal("policy_invalid", "is not a socket", "`read` shows a file or a folder"));
        }
        if matches!(grant.rule, Rule::Skills(_)) && trail.exists && !trail.real.is_dir() {
            return Err(grant.refusal("policy_invalid", "is not a folder", "name the folder that holds the skills"));
        }
        if trail.exists {
            Ok(())
        } else {
            Err(grant.refusal("policy_path_missing", "does not exist", "make it, or correct the path"))
        }
    }

    fn pin_of(&self, bytes: &[u8], rules: &[Stated]) -> Trusted {
        // A port has no link to follow, and may have been chosen just now.
        let is_pinned = |rule: &Rule| rule.is_grant() && !matches!(rule, Rule::Publish(_));
        let grants = rules.iter().map(|stated| stated.rule.clone()).filter(is_pinned).collect();
        Trusted { file: self.policy_file().into(), hash: Digest::of(bytes), grants }
    }

    /// A pin that cannot be read trusts nothing.
    fn trusted(&self) -> Option<Trusted> {
        durable::load(&self.state.join(TRUSTED)).ok()?
    }

    /// What the project's file grants, and the pin that accepts exactly the bytes that were read for that.
    pub fn grants(&self) -> Result<(Vec<Stated>, Trusted)> {
        let file = self.policy_file();
        let bytes = read(&file, Source::Project)?.ok_or_else(|| {
            Error::new("policy_missing", format!("there is no {}", file.display()), "without one, nothing needs trust")
        })?;
        let mut rules = self.rules_in(&file, &bytes, Source::Project)?;
        rules.retain(|stated| stated.rule.is_grant());
        let pin = self.pin_of(&bytes, &rules);
        Ok((rules, pin))
    }

    pub fn trust(&self, pin: &Trusted) -> Result<()> {
        self.make_state()?;
        durable::save(&self.state.join(TRUSTED), pin)
    }

    /// Gives whether a file was trusted.
    pub fn distrust(&self) -> Result<bool> {
        let remove = || fs::remove_file(self.state.join(TRUSTED)).and_then(|()| durable::sync_folder(&self.state));
        Ok(optional(remove()).doing(|| "take back the trust")?.is_some())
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
