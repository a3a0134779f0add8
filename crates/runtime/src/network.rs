//! A sandbox's rules for the network as they stand now, and changing them while it runs.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::time::Duration;

use sandtree_egress::{Outside, Rules, Surroundings};
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Lock, durable, optional};
use sandtree_policy::network::Publish;
use sandtree_policy::{Amended, Policy, Rule, Seal, Stated};
use sandtree_protocol::{Event, Request};

use crate::connection::hear;
use crate::{Name, Project, Sandbox, Wishes};

/// In a sandbox's folder. Its lock is for whoever changes the rules.
const FOLDER: &str = "network";
const AMENDED: &str = "network/rules.json";

pub struct Amendment {
    /// With the ports that were chosen.
    pub added: Vec<Rule>,
    pub seal: Seal,
    pub is_live: bool,
}

/// Brings the policy from the record in `folder` up to date.
pub(crate) fn take_in_amendments(folder: &Path, policy: &mut Policy) -> Result<()> {
    durable::load::<Amended>(&folder.join(AMENDED))
        .map(|amended| amended.into_iter().for_each(|amended| policy.take_in(amended)))
}

pub(crate) fn is_being_amended(folder: &Path) -> bool {
    matches!(Lock::attempt(&folder.join(FOLDER)), Ok(None))
}

/// Where the rule leaves the host's port open, chooses one that is free now.
pub(crate) fn with_free_port(publish: Publish) -> Result<Publish> {
    let free = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr().map(|address| address.port());
    let outside = if publish.outside == 0 { free().doing(|| "find a free port")? } else { publish.outside };
    Ok(Publish { outside, ..publish })
}

impl Project {
    /// Has a live sandbox take up the stored rules. Gives the seal of those that it then has, or `None` if it is not live.
    pub(crate) fn reload(&self, name: &Name) -> Result<Option<Seal>> {
        let folder = self.folder_of(name);
        loop {
            if let Some(mut keeper) = self.try_connect(name)? {
                keeper.send(&Request::Reload(Surroundings::from_environment(self.here_on_host()).0));
                match hear(&mut keeper)? {
                    Some(Event::Reloaded(version, hash)) => return Ok(Some(Seal { version, hash })),
                    Some(Event::Failed(error)) => return Err(error),
                    _ => {}
                }
            }
            // A keeper that is starting may have read the rules before they changed. One that starts later has not.
            if optional(Lock::attempt(&folder)).doing(|| format!("lock \"{name}\""))?.is_none_or(|lock| lock.is_some())
            {
                return Ok(None);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Sandbox<'_> {
    pub(crate) fn reloaded(&self) -> Result<Self> {
        let found = Self::load(self.project, &self.name)?.filter(|now| now.record.id == self.record.id);
        found.ok_or_else(|| self.project.no_such(&self.name))
    }

    /// The parent first.
    fn lineage(&self) -> Result<Vec<Self>> {
        self.record.family.iter().flat_map(|family| &family.ancestors).map(|name| self.project.sandbox(name)).collect()
    }

    pub(crate) fn network_rules(&self) -> Result<Rules> {
        Ok(Rules::new(&self.record.policy, self.lineage()?.iter().map(|ancestor| &ancestor.record.policy)))
    }

    /// The secrets and surroundings of the nearest ancestor that is live with a network. Only an egress process asks.
    pub(crate) fn borrow_outside(&self) -> Option<Outside> {
        self.record.family.iter().flat_map(|family| &family.ancestors).find_map(|name| {
            let mut keeper = self.project.connect(name)?;
            keeper.send(&Request::Lend);
            if let Ok(Some(Event::Lent(loan))) = keeper.wait() { Outside::from_loan(&loan) } else { None }
        })
    }

    /// Adds the rules of `wishes`, and drops each one that `is_dropped`, given them and the policy. It holds when this returns, for the
    /// connections that exist too, and a denial for all descendants.
    pub fn amend(&self, wishes: &Wishes, is_dropped: impl Fn(&Rule, &[Rule], &Policy) -> bool) -> Result<Amendment> {
        let (project, name, folder) = (self.project, &self.name, self.folder.join(FOLDER));
        let made = fs::create_dir(&folder).or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) });
        let _lock = made
            .and_then(|()| durable::sync_folder(&self.folder))
            .and_then(|()| Lock::wait(&folder))
            .doing(|| format!("lock \"{name}\""))?;
        let (before, lineage, stated) =
            (self.reloaded()?.record.policy, self.lineage()?, project.rules_of_flags(wishes)?);
        let ancestors =
            Vec::from_iter(lineage.iter().map(|ancestor| (ancestor.name.as_str(), &ancestor.record.policy)));
        let added = Vec::from_iter(stated.iter().map(|stated: &Stated| stated.rule.clone()));
        let after = project.with_places(|places| {
            before.amend(name.as_str(), stated, &|rule| is_dropped(rule, &added, &before), &ancestors, places)
        })?;
        crate::system::require_able(&after)?;
        let put = |policy: &Policy| {
            durable::save(&self.folder.join(AMENDED), &policy.amended()).and_then(|()| project.reload(name))
        };
        let in_force = put(&after);
        // What could not be opened must not keep the sandbox from starting next time.
        if in_force.is_err() && added.iter().any(Rule::opens_network) {
            let _ = put(&before);
        }
        let told: Vec<_> = project.descendants(name)?.iter().map(|descendant| project.reload(descendant)).collect();
        let (in_force, seal) = (in_force?, after.seal());
        told.into_iter().filter_map(Result::err).find(|error| error.code != "network_lost").map_or(Ok(()), Err)?;
        match in_force.is_none_or(|in_force| in_force == seal) {
            true => Ok(Amendment { added, seal, is_live: in_force.is_some() }),
            false => Err(Error::new(
                "policy_not_in_force",
                format!("\"{name}\" runs with other rules than are stored"),
                format!("sandtree stop {name}"),
            )),
        }
    }
}
