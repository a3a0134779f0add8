//! Makes one policy of the rules of all sources. Their order never matters, and a denial beats a grant.

use std::path::Path;

use sandtree_error::Result;
use sandtree_files::{ByteString, RelPath};

use crate::ceiling::is_imposed;
use crate::environment::{CARRIED, TERMINAL};
use crate::folders::{SHARED, TEMPORARY, TOOLCHAINS};
use crate::network::{GATE_PORT, Login, Publish, Secret, SecretSource};
use crate::{Copying, Policy, Profile, Rule, Source, Stated};

/// Real paths, as those in the rules are.
pub struct Places<'a> {
    pub project: &'a Path,
    pub home: &'a Path,
    /// sandtree's state and the user's config, which no grant may expose.
    pub private: [&'a Path; 2],
    /// The folder of the administrator's policy, which no grant may make writable.
    pub ceiling: &'a Path,
}

/// Whether the user has seen and accepted the project's own file, as it is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Given,
    Withheld,
}

pub(crate) const UNFILTERED: &str = "cannot be enforced with the cooperative profile, which has the host's own network";

fn is_passed_in(variable: &str) -> bool {
    let toolchains = TOOLCHAINS.iter().filter_map(|toolchain| toolchain.variable);
    CARRIED.iter().chain(TERMINAL).copied().chain(toolchains).any(|name| name == variable)
}

fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

impl Policy {
    pub fn combine(all: Vec<Stated>, trust: Trust, places: &Places) -> Result<Self> {
        Self::combine_whole(Stated::with_implied(all), trust, places)
    }

    /// For rules among which are those that they imply.
    pub(crate) fn combine_whole(mut all: Vec<Stated>, trust: Trust, places: &Places) -> Result<Self> {
        all.sort();
        let is_untrusted = |stated: &Stated| stated.origin.source == Source::Project && trust == Trust::Withheld;
        if let Some(grant) = all.iter().find(|stated| is_untrusted(stated) && stated.rule.is_grant()) {
            let hint = "`sandtree trust` shows what this file grants, and accepts it as it is now";
            return Err(grant.refusal(
                "policy_untrusted",
                "grants more than the default, and the file is not trusted",
                hint,
            ));
        }
        require_agreement(&all)?;
        let ceiling = all.iter().filter(|stated| stated.origin.source == Source::Ceiling).cloned().collect();
        let mut policy = Self { ceiling, ..Self::default() };
        all.retain(|stated| match stated.origin.source {
            Source::Ceiling => is_imposed(&stated.rule),
            _ => !matches!(stated.rule, Rule::Listed(_)),
        });
        // A file that the user has not trusted can tighten what they have set, and cannot loosen it.
        let loosens = |stated: &Stated| {
            let before = all
                .iter()
                .filter(|other| other.rule.competes_with(&stated.rule) && other.origin.source < Source::Project);
            is_untrusted(stated)
                && before.max_by_key(|other| other.origin.source).is_some_and(|other| {
                    other.rule.looseness() < stated.rule.looseness() || matches!(other.rule, Rule::Copying(_))
                })
        };
        let is_replaced = |stated: &Stated| {
            all.iter().any(|other| {
                other.origin.source > stated.origin.source && other.rule.competes_with(&stated.rule) && !loosens(other)
            })
        };
        // The cooperative profile has all that an earlier source opened, and more.
        let open = all.iter().find(|stated| stated.rule == Rule::Profile(Profile::Cooperative) && !is_replaced(stated));
        let is_moot = |stated: &Stated| {
            matches!(
                stated.rule,
                Rule::AllowHost(_) | Rule::Resolve(_) | Rule::HostPort(_) | Rule::HostSocket(_) | Rule::SshAgent(_)
            ) && open.is_some_and(|open| stated.origin.source < open.origin.source)
        };
        for stated in &all {
            let is_denied = all.iter().any(|other| denies(&other.rule, &stated.rule, places.project));
            if loosens(stated) || is_replaced(stated) || is_denied || is_moot(stated) {
                policy.overruled.push(stated.clone());
            } else {
                policy.rules.push(stated.clone());
            }
        }
        policy.rules.iter().try_for_each(|stated| policy.require_below_ceiling(stated, places.project))?;
        policy.rules.iter().try_for_each(|stated| policy.require_enforceable(stated, places))?;
        Ok(policy)
    }

    /// For the `path` on the host that the image of `stated` is made from, which the sandbox then reads.
    pub fn require_readable(&self, stated: &Stated, path: &Path, places: &Places) -> Result<()> {
        let read = Stated { rule: Rule::Read(path.into()), ..stated.clone() };
        self.require_below_ceiling(&read, places.project)?;
        match self.hidden().find(|hidden| overlap(hidden, path)) {
            Some(hidden) => {
                Err(stated.refusal("policy_conflict", format!("would show {hidden}"), "drop one of the two"))
            }
            None => require_grantable(stated, path, places),
        }
    }

    /// The rule by which writes to `path` reach the host, if there is one.
    fn writing_through(&self, path: &Path, project: &Path) -> Option<&Stated> {
        self.rules.iter().find(|stated| match &stated.rule {
            Rule::WriteThrough(top) => path.starts_with(top),
            Rule::InPlace(true) => path.starts_with(project),
            Rule::Profile(Profile::Cooperative) => !path.starts_with(project),
            _ => false,
        })
    }

    /// The sandbox must not be given the value of a secret as a variable.
    pub(crate) fn require_no_secret(&self, stated: &Stated, variable: &ByteString) -> Result<()> {
        let is_it = |name: &String| name.as_bytes() == &**variable;
        let mut secrets = self.secrets();
        match secrets
            .find(|secret| is_it(&secret.name) || matches!(&secret.source, SecretSource::Variable(name) if is_it(name)))
        {
            Some(secret) => {
                let why = format!("would show the sandbox the secret {}", secret.name);
                Err(stated.refusal(
                    "policy_conflict",
                    why,
                    "leave it out: the sandbox has a placeholder in that variable",
                ))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn require_enforceable(&self, stated: &Stated, places: &Places) -> Result<()> {
        let project = places.project;
        let clash = |other: Option<&Stated>, why: &str| {
            other.map_or(Ok(()), |other| {
                let why = format!("cannot hold together with `{}` ({}): {why}", other.rule, other.origin);
                Err(stated.refusal("policy_conflict", why, "drop one of the two"))
            })
        };
        const UNHIDDEN: &str = "nothing can be hidden where writes go to the host's own files";
        let find = |is_it: &dyn Fn(&Rule) -> bool| self.rules.iter().find(|other| is_it(&other.rule));
        match &stated.rule {
            rule if (rule.opens_network() || matches!(rule, Rule::DenyHost(_)))
                && self.profile() == Profile::Cooperative =>
            {
                Err(stated.refusal("policy_conflict", UNFILTERED, "drop one of the two"))
            }
            Rule::Agent(_) if stated.rule.is_grant() => clash(
                find(&|other| *other == Rule::Profile(Profile::Cooperative)),
                "the agent has its own settings and login there, and nothing confines it",
            ),
            Rule::Display(true) => clash(
                find(&|other| match other {
                    Rule::WriteThrough(path) => crate::display::system_in_reach(path).is_some(),
                    other => *other == Rule::Profile(Profile::Cooperative),
                }),
                "the sandbox's commands could act as the display's user",
            ),
            Rule::Env(name, _) => self.require_no_secret(stated, name),
            Rule::Secret(secret) => require_keepable(stated, secret, project).and_then(|()| {
                let is_rival = |it: &Secret| it.name == secret.name && it.source != secret.source;
                clash(find(&|it| matches!(it, Rule::Secret(it) if is_rival(it))), "one name has one source")
            }),
            Rule::Endpoint(endpoint) if !endpoint.programs.is_empty() => {
                clash(find(&|other| *other == Rule::Nested(true)), "a program that can mount can take any path")
            }
            Rule::HostPort(GATE_PORT) | Rule::Publish(Publish { inside: GATE_PORT, .. }) => {
                Err(stated.refusal("policy_conflict", "is the one port that sandtree has inside", "use another"))
            }
            Rule::Publish(publish) => clash(
                find(&|other| match other {
                    Rule::Publish(other) => other.outside == publish.outside && other != publish,
                    other => *other == Rule::HostPort(publish.inside),
                }),
                "a port has one use",
            ),
            Rule::Read(path) | Rule::WriteThrough(path) | Rule::HostSocket(path) | Rule::Skills(Some(path)) => {
                require_grantable(stated, path, places)
            }
            Rule::Shared(true) => clash(
                find(&|other| matches!(other, Rule::Hide(path) if path.starts_with(SHARED))),
                "nothing can be hidden in /shared",
            ),
            Rule::Hide(path) if project.starts_with(path) => {
                Err(stated.refusal("policy_conflict", "would hide the project itself", "hide the folders beside it"))
            }
            Rule::Hide(path) => clash(self.writing_through(path, project), UNHIDDEN),
            Rule::HideMatching(_) | Rule::Profile(Profile::Exclusive) => clash(self.in_place(project), UNHIDDEN),
            Rule::ReadOnly(_) if stated.origin.source == Source::Ceiling => Ok(()),
            Rule::ReadOnly(path) if !path.starts_with(project) && self.writing_through(path, project).is_none() => {
                let why = "is neither in the project nor below a `write_through` path";
                let hint = "`read` shows a path outside the project, and it is then read-only";
                Err(stated.refusal("policy_conflict", why, hint))
            }
            Rule::Frozen(true) | Rule::Copying(Copying::Always) => {
                clash(self.in_place(project), "one works on a copy of the project, and the other on the project")
            }
            _ => Ok(()),
        }
    }
}

fn require_keepable(stated: &Stated, secret: &Secret, project: &Path) -> Result<()> {
    match &secret.source {
        source
            if is_passed_in(&secret.name) || matches!(source, SecretSource::Variable(name) if is_passed_in(name)) =>
        {
            let why = "has a variable that every sandbox is given, value and all";
            Err(stated.refusal("policy_conflict", why, "keep the secret under another name"))
        }
        SecretSource::File(file) | SecretSource::Login(Login { file, .. }) if file.starts_with(project) => {
            let why = "is in the project, of which sandtree keeps copies";
            Err(stated.refusal("policy_exposes", why, "move the file out of the project"))
        }
        _ => Ok(()),
    }
}

/// Within one source, two values for one key would make the order matter.
fn require_agreement(all: &[Stated]) -> Result<()> {
    for stated in all {
        let disagrees = |other: &&Stated| {
            other.origin.source == stated.origin.source
                && other.rule.competes_with(&stated.rule)
                && other.rule != stated.rule
        };
        if let Some(other) = all.iter().find(disagrees) {
            let why = format!("contradicts `{}` ({})", other.rule, other.origin);
            return Err(stated.refusal("policy_conflict", why, "give it one value"));
        }
    }
    Ok(())
}

fn denies(denial: &Rule, grant: &Rule, project: &Path) -> bool {
    match (denial, grant) {
        (
            Rule::Hide(top),
            Rule::Read(path) | Rule::Skills(Some(path)) | Rule::WriteThrough(path) | Rule::HostSocket(path),
        )
        | (Rule::ReadOnly(top), Rule::WriteThrough(path)) => path.starts_with(top),
        (Rule::HideMatching(pattern), Rule::Read(path) | Rule::Skills(Some(path)) | Rule::WriteThrough(path)) => {
            RelPath::below(project, path).is_some_and(|path| pattern.covers(&path))
        }
        _ => false,
    }
}

fn require_grantable(stated: &Stated, path: &Path, places: &Places) -> Result<()> {
    let is_writable = matches!(stated.rule, Rule::WriteThrough(_));
    let guarded = places.private.into_iter().chain(is_writable.then_some(places.ceiling));
    let mut own_inside = TEMPORARY.iter().map(Path::new).chain([places.home]);
    let why = if let Some(folder) = guarded.into_iter().find(|folder| overlap(folder, path)) {
        format!("would expose {}, which holds sandtree's state or config", folder.display())
    } else if let Some(folder) = own_inside.find(|folder| folder.starts_with(path)) {
        format!("would cover {}, of which a sandbox has its own", folder.display())
    } else if ["/proc", "/dev"].iter().chain(is_writable.then_some(&"/sys")).any(|folder| path.starts_with(folder)) {
        "is the kernel's, and would reach past the sandbox".into()
    } else {
        return Ok(());
    };
    Err(stated.refusal("policy_exposes", why, "name only the files and folders that are needed"))
}
