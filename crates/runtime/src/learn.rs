//! `policy learn`: runs a command with all public hosts open, and drafts the rules for those that it used.

use std::collections::BTreeSet;

use sandtree_error::Result;
use sandtree_files::Progress;
use sandtree_log::{Crossing, Log, Verdict, Way, What};
use sandtree_policy::network::{Host, Resolve, Target};
use sandtree_policy::{Policy, Rule, Source, Stated};
use sandtree_protocol::{Call, Status};

use crate::{Connection, Creation, Project, Wishes};

/// The rules that one event calls for. Those of `policy` that gave an address are cut down to the one name.
fn needs(crossing: &Crossing, policy: &Policy) -> Option<Vec<Rule>> {
    let rules = || policy.rules().iter().map(|stated| &stated.rule);
    match (crossing.kind, crossing.verdict) {
        (Way::Connection, Verdict::Allowed) => {
            let host: Host = crossing.host.as_ref()?.parse().ok()?;
            let given = rules().filter_map(|rule| match (rule, &host) {
                (Rule::Resolve(given), Host::Name(_)) if given.host.matches(&host) => {
                    Some(Rule::Resolve(Resolve { host: (&host).into(), to: given.to }))
                }
                _ => None,
            });
            Some(given.chain([Rule::AllowHost(Target::of(&host, crossing.port?))]).collect())
        }
        (Way::HostPort, Verdict::Allowed) => Some(vec![Rule::HostPort(crossing.port?)]),
        (Way::HostSocket, Verdict::Allowed) => Some(
            rules()
                .filter(|rule| matches!(rule, Rule::HostSocket(_)) && Some(rule.value()) == crossing.host)
                .cloned()
                .collect(),
        ),
        (Way::Omitted, _) => Some(vec![Rule::PassedOver("Some connections came too fast to be seen.".into())]),
        (Way::Connection | Way::Lookup, _) => Some(vec![Rule::PassedOver(format!("Left out: {crossing}"))]),
        _ => None,
    }
}

fn draft(log: &Log, policy: &Policy) -> Vec<Stated> {
    let needed = log.reader(0).flatten().filter_map(|event| match event.what {
        What::Network(crossing) => needs(&crossing, policy),
        _ => None,
    });
    let rules: BTreeSet<Rule> = needed.flatten().chain([Rule::Listed("allow_host".into())]).collect();
    rules.into_iter().map(|rule| Stated::new(rule, Source::File)).collect()
}

impl Project {
    /// The sandbox is dropped. `attend` shows the command's output, and gives how it ended.
    pub fn learn(
        &self,
        wishes: &Wishes,
        call: &Call,
        attend: impl FnOnce(&mut Connection) -> Result<Status>,
        progress: &dyn Progress,
    ) -> Result<(Status, Vec<Stated>)> {
        let mut wishes = wishes.clone();
        wishes.flags.push(("allow_host", "*:*".into()));
        let asked = self.policy(&wishes)?;
        let policy = asked.for_learning();
        if let Some(dropped) =
            asked.rules().iter().find(|stated| stated.origin.source == Source::Flag && !policy.has(&stated.rule))
        {
            return Err(dropped.refusal("policy_conflict", "has no place where every host is open", "leave it out"));
        }
        let creation = Creation { policy, command: Some("policy learn".into()), ..Creation::default() };
        let mut run = self.run_throwaway(&creation, call, progress)?;
        let status = attend(&mut run.connection);
        let rules = draft(&run.sandbox.log(), &creation.policy);
        run.finish(progress)?;
        Ok((status?, rules))
    }
}
