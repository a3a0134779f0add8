//! Whether a live sandbox and its proxy have the stored policy. They are only asked, so a stale one stays stale and shows.

use sandtree_egress::CanaryLookup;
use sandtree_error::Result;
use sandtree_policy::Seal;
use sandtree_protocol::probe::{Finding, Probe};
use sandtree_protocol::{Event, Request};

use super::{Fence, inconclusive};
use crate::connection::hear;
use crate::demands::describe;
use crate::{Connection, Sandbox};

/// `is_apart` says that the sandbox has a network namespace of its own.
pub(super) fn fences(sandbox: &Sandbox, is_apart: bool) -> Result<[Fence; 2]> {
    let mut keeper = sandbox.project.connect(&sandbox.name).ok_or_else(Connection::lost)?;
    keeper.send(&Request::Seals);
    let (own, proxy) = match hear(&mut keeper)? {
        Some(Event::Seals { own, proxy }) => (own, proxy),
        Some(Event::Busy) => return Err(inconclusive("another command has started it without its network")),
        Some(Event::Failed(error)) => return Err(error),
        _ => return Err(Connection::lost()),
    };
    let stored = sandbox.record.policy.seal();
    let holes = [(own != stored, &*format!("it has {}", differing(&own, &stored)))];
    let policy = Fence::new("policy", true, &holes, &format!("{} is in force", describe(&stored)));
    Ok([egress(sandbox, proxy, is_apart)?, policy])
}

fn differing(found: &Seal, stored: &Seal) -> String {
    format!("{}, and {} is stored", describe(found), describe(stored))
}

fn egress(sandbox: &Sandbox, proxy: Option<Seal>, is_apart: bool) -> Result<Fence> {
    let (policy, stored) = (&sandbox.record.policy, sandbox.record.policy.seal());
    let Some(seal) = proxy else {
        return Ok(Fence::new("egress", policy.has_network(), &[(true, "no proxy is running")], ""));
    };
    let lookup = CanaryLookup::random().ok_or_else(|| inconclusive("no name can be made for a lookup"))?;
    let reach = sandbox.network_rules()?.reach;
    let is_allowed = lookup.name.parse().is_ok_and(|host| reach.admit_name(&host).is_ok());
    // In the host's network, the query could go to a stranger.
    let probe = is_apart.then(|| Probe::Ask(CanaryLookup::SERVER, lookup.query.as_slice().into()));
    let is_resolved = match &sandbox.probe(probe.as_slice())?[..] {
        [Finding::Bytes(reply)] => lookup.is_resolved(reply),
        _ => None,
    };
    let outcome = |is_resolved| if is_resolved { "resolved a canary name" } else { "refused a canary name" };
    let holes = [
        (seal != stored, &*format!("the proxy has {}", differing(&seal, &stored))),
        (is_resolved.is_none(), "its resolver did not answer"),
        (is_resolved == Some(!is_allowed), &*format!("its resolver {}, against the rules", outcome(!is_allowed))),
    ];
    Ok(Fence::new("egress", true, &holes, &format!("the proxy has the stored rules, and {}", outcome(is_allowed))))
}
