//! Changes to a sandbox's hosts and published ports after it was created. All else in its policy is fixed.

use sandtree_error::{Error, Result};
use sandtree_files::Digest;
use serde::{Deserialize, Serialize};

use crate::network::{Reach, Refusal, within};
use crate::{Places, Policy, Profile, Rule, Stated};

/// The rules that can change, as they stand after the last change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Amended {
    version: u64,
    rules: Vec<Stated>,
}

/// Tells one policy from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    pub version: u64,
    pub hash: Digest,
}

fn can_change(rule: &Rule) -> bool {
    matches!(rule, Rule::AllowHost(_) | Rule::DenyHost(_) | Rule::Resolve(_) | Rule::Publish(_))
}

impl Policy {
    pub fn version(&self) -> u64 {
        self.amendments + 1
    }

    pub fn seal(&self) -> Seal {
        let rules = Vec::from_iter(self.rules.iter().map(|stated| &stated.rule));
        Seal { version: self.amendments + 1, hash: Digest::of(&serde_json::to_vec(&rules).unwrap_or_default()) }
    }

    pub fn amended(&self) -> Amended {
        let rules = self.rules.iter().filter(|stated| can_change(&stated.rule)).cloned().collect();
        Amended { version: self.amendments + 1, rules }
    }

    pub fn take_in(&mut self, Amended { version, rules }: Amended) {
        self.rules.retain(|stated| !can_change(&stated.rule));
        self.rules.extend(rules.into_iter().filter(|stated| can_change(&stated.rule)));
        self.rules.sort();
        self.amendments = version.saturating_sub(1);
    }

    /// The next version: with `added`, and without what `is_dropped`. `ancestors` have their names, the parent first.
    pub fn amend(
        &self,
        name: &str,
        added: Vec<Stated>,
        is_dropped: &dyn Fn(&Rule) -> bool,
        ancestors: &[(&str, &Self)],
        places: &Places,
    ) -> Result<Self> {
        let mut policy = Self { amendments: self.amendments + 1, ..self.clone() };
        let is_imposed = |stated: &Stated| self.ceiling.contains(stated);
        policy.rules.retain(|stated| !(can_change(&stated.rule) && is_dropped(&stated.rule)) || is_imposed(stated));
        for stated in added {
            if self.profile() == Profile::Cooperative {
                return Err(stated.refusal("policy_conflict", crate::combine::UNFILTERED, "create a confined sandbox"));
            }
            self.require_below_ceiling(&stated, places.project)?;
            let is_bound = matches!(stated.rule, Rule::AllowHost(_) | Rule::Resolve(_));
            let lacks = |policy: &Self| {
                within::is_given(&stated.rule, &policy.rules) == Some(false)
                    || matches!(&stated.rule, Rule::AllowHost(target) if within::is_denied(target, &policy.rules))
            };
            if let Some((ancestor, _)) = ancestors.iter().rev().find(|(_, policy)| is_bound && lacks(policy)) {
                return Err(wider(name, &stated.rule, ancestor));
            }
            if let Rule::AllowHost(target) = &stated.rule
                && Reach::new(&policy, []).admit_all(target) == Err(Refusal::Denied)
            {
                let hint = format!(
                    "`sandtree policy show {name}` lists its denials, and `policy deny {name} --remove HOST` lifts one"
                );
                return Err(stated.refusal("policy_conflict", "is denied by another rule, and a denial wins", hint));
            }
            policy.require_enforceable(&stated, places)?;
            policy.rules.extend((!policy.has(&stated.rule)).then_some(stated));
        }
        policy.rules.sort();
        Ok(policy)
    }
}

/// For a host, or the address of one.
pub(crate) fn wider(child: &str, rule: &Rule, ancestor: &str) -> Error {
    let flag = if matches!(rule, Rule::Resolve(_)) { "--resolve " } else { "" };
    let what = rule.value();
    Error::new(
        "policy_wider",
        format!("child \"{child}\" asks for {what}, which its parent \"{ancestor}\" may not reach"),
        format!("allow it on \"{ancestor}\" first: sandtree policy allow {ancestor} {flag}{}", crate::quoted(&what)),
    )
}
