//! A child's policy: its parent's, narrowed. To ask for more is an error that names the excess.

use std::path::Path;

use sandtree_error::{Error, Result};
use sandtree_files::ByteString;

use crate::network::{Secret, SecretSource, within};
use crate::{Places, Policy, Profile, Rule, Source, Stated, Trust};

pub struct Parent<'a> {
    pub name: &'a str,
    pub policy: &'a Policy,
    /// Whether it has this variable. A child never gets one from the host.
    pub has_variable: &'a dyn Fn(&ByteString) -> bool,
}

impl Parent<'_> {
    fn excess(&self, rule: &Rule, project: &Path) -> Option<String> {
        let (name, policy) = (self.name, self.policy);
        let own = policy.rules.iter().map(|stated| &stated.rule).find(|own| own.competes_with(rule));
        match rule {
            Rule::Read(path) => {
                let is_granted = policy.profile() == Profile::Cooperative
                    || path.starts_with(project)
                    || policy.read().chain(policy.write_through()).any(|top| path.starts_with(top));
                let is_readable = is_granted && !policy.hidden().any(|top| path.starts_with(top));
                (!is_readable).then(|| format!("which its parent \"{name}\" may not read"))
            }
            Rule::Skills(Some(folder)) => {
                (policy.skills() != Some(folder)).then(|| format!("which its parent \"{name}\" does not have"))
            }
            Rule::Agent(_) => (!policy.has(rule)).then(|| format!("which its parent \"{name}\" does not have")),
            Rule::WriteThrough(_) | Rule::InPlace(true) => Some("and no child writes to the host".into()),
            Rule::Env(variable, None) => {
                (!(self.has_variable)(variable)).then(|| format!("which its parent \"{name}\" does not have"))
            }
            Rule::Endpoint(wish) => {
                within::excess(wish, &policy.rules).map(|what| format!("which {what} its parent \"{name}\""))
            }
            // That is the user's to ask for, and gives the child nothing more to reach.
            Rule::Publish(_) => None,
            _ if rule.opens_network() => {
                let is_denied = matches!(rule, Rule::AllowHost(target) if within::is_denied(target, &policy.rules));
                (is_denied || within::is_given(rule, &policy.rules) != Some(true))
                    .then(|| format!("which its parent \"{name}\" does not have"))
            }
            _ => {
                let (wished, default) = rule.looseness()?;
                let has = own.map(|own| format!("`{own}`")).unwrap_or("the default".into());
                (wished > own.and_then(Rule::looseness).map_or(default, |(own, _)| own))
                    .then(|| format!("and its parent \"{name}\" has {has}"))
            }
        }
    }

    /// A child names a secret, and its source is the parent's.
    fn lend(&self, wish: &mut Secret) {
        let theirs = self.policy.secrets().find(|secret| secret.name == wish.name);
        if let Some(theirs) = theirs.filter(|_| wish.source == SecretSource::Variable(wish.name.clone())) {
            wish.source = theirs.source.clone();
        }
    }

    /// What a child has of its parent's rules. Where it has a list of hosts, secrets, ports or sockets, that is all it gets.
    fn inherited(&self, wishes: &[Stated]) -> Policy {
        let is_replaced = |rule: &Rule| match rule {
            Rule::Publish(_) | Rule::PassedOver(_) => true,
            Rule::Resolve(_) => false,
            Rule::Runtime(_) => wishes.iter().any(|wish| wish.rule.key() == "backend" && !self.policy.has(&wish.rule)),
            // They still bind it, as a level of its reach.
            Rule::Endpoint(own) => wishes
                .iter()
                .any(|wish| matches!(&wish.rule, Rule::Endpoint(wish) if wish.target.overlaps(&own.target))),
            _ => rule.opens_network() && wishes.iter().any(|wish| wish.rule.key() == rule.key()),
        };
        let mut policy = self.policy.without_writing_through();
        policy.rules.retain(|stated| !is_replaced(&stated.rule));
        policy
    }

    pub fn narrow(&self, child: &str, mut wishes: Vec<Stated>, places: &Places) -> Result<Policy> {
        let inherited = self.inherited(&wishes);
        for wish in &mut wishes {
            if let Rule::Secret(secret) = &mut wish.rule {
                self.lend(secret);
            }
        }
        let mut wishes = Stated::with_implied(wishes);
        wishes.sort();
        if let Some((wish, why)) = wishes.iter().find_map(|wish| Some((wish, self.excess(&wish.rule, places.project)?)))
        {
            if matches!(wish.rule, Rule::AllowHost(_) | Rule::Resolve(_)) {
                return Err(crate::amend::wider(child, &wish.rule, self.name));
            }
            let message = format!("child \"{child}\" asks for `{}` ({}), {why}", wish.rule, wish.origin);
            return Err(Error::new(
                "policy_wider",
                message,
                "a child can only narrow; grant it when the root sandbox is created",
            ));
        }
        // The parent's rules go below the wishes, as the user's config would. Their own origins are put back after.
        let demoted = inherited.rules.iter().cloned().map(|mut stated| {
            stated.origin.source = Source::User;
            stated
        });
        // What was read-only below a written path is so anyway now.
        let is_void =
            |stated: &Stated| matches!(&stated.rule, Rule::ReadOnly(path) if !path.starts_with(places.project));
        let all = demoted.filter(|stated| !is_void(stated)).chain(inherited.ceiling.clone()).chain(wishes).collect();
        let mut policy = Policy::combine_whole(all, Trust::Given, places)?;
        for stated in
            policy.rules.iter_mut().chain(&mut policy.overruled).filter(|stated| stated.origin.source == Source::User)
        {
            let original =
                inherited.rules.iter().find(|own| own.rule == stated.rule && own.origin.file == stated.origin.file);
            stated.origin.source = original.map_or(Source::User, |own| own.origin.source);
        }
        policy.rules.sort();
        policy.rules.dedup();
        Ok(policy)
    }
}
