//! A child's policy: its parent's, narrowed. To ask for more is an error that names the excess.

use std::path::Path;

use sandtree_error::{Error, Result};
use sandtree_files::ByteString;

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
            Rule::WriteThrough(_) | Rule::InPlace(true) => Some("and no child writes to the host".into()),
            Rule::Env(variable, None) => {
                (!(self.has_variable)(variable)).then(|| format!("which its parent \"{name}\" does not have"))
            }
            _ => {
                let (wished, default) = rule.looseness()?;
                let has = own.map(|own| format!("`{own}`")).unwrap_or("the default".into());
                (wished > own.and_then(Rule::looseness).map_or(default, |(own, _)| own))
                    .then(|| format!("and its parent \"{name}\" has {has}"))
            }
        }
    }

    pub fn narrow(&self, child: &str, mut wishes: Vec<Stated>, places: &Places) -> Result<Policy> {
        wishes.sort();
        if let Some((wish, why)) = wishes.iter().find_map(|wish| Some((wish, self.excess(&wish.rule, places.project)?)))
        {
            let message = format!("child \"{child}\" asks for `{}` ({}), {why}", wish.rule, wish.origin);
            return Err(Error::new(
                "policy_wider",
                message,
                "a child can only narrow; grant it when the root sandbox is created",
            ));
        }
        let inherited = self.policy.without_writing_through();
        // The parent's rules go below the wishes, as the user's config would. Their own origins are put back after.
        let demoted = inherited.rules.iter().cloned().map(|mut stated| {
            stated.origin.source = Source::User;
            stated
        });
        // What was read-only below a written path is so anyway now.
        let is_void =
            |stated: &Stated| matches!(&stated.rule, Rule::ReadOnly(path) if !path.starts_with(places.project));
        let all = demoted.filter(|stated| !is_void(stated)).chain(inherited.ceiling.clone()).chain(wishes).collect();
        let mut policy = Policy::combine(all, Trust::Given, places)?;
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
