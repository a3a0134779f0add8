//! Finds the rules that cannot hold through a tunnel, so that a sandbox which has one is refused and not run under less.
//!
//! Rules that are checked when the server is dialled, such as a denied network and `resolve`, hold as they do anywhere.

use sandtree_error::{Error, Result};
use sandtree_policy::network::{HostPattern, Ports};
use sandtree_policy::{Policy, Rule, Stated};

use crate::Rules;

/// The first of `rules` that a tunnelled sandbox cannot have, and why.
pub fn what_a_tunnel_cannot_enforce(rules: &Rules) -> Option<String> {
    rules.beyond_a_tunnel.clone()
}

/// What an ancestor or the administrator allows only bounds `own`, but their endpoints bind it.
pub fn first_unenforceable(own: &Policy, ancestors: &[&Policy]) -> Option<String> {
    let host = own.allowed_hosts().find_map(|target| match (&target.host, target.ports) {
        (HostPattern::Network(_), _) => Some(format!("allow_host = \"{target}\": only names can be dialled")),
        (_, Ports::Any) => Some(format!("allow_host = \"{target}\": each port must be named")),
        _ => None,
    });
    let by_programs = |stated: &Stated| {
        let Rule::Endpoint(endpoint) = &stated.rule else { return None };
        let host = &endpoint.target.host;
        let binds = || own.allowed_hosts().any(|target| target.host.covers(host) || host.covers(&target.host));
        (!endpoint.programs.is_empty() && binds()).then(|| {
            format!("`programs` of the endpoint {}: the program that connects cannot be seen", endpoint.target)
        })
    };
    let inherited = ancestors.iter().flat_map(|ancestor| ancestor.rules());
    host.or_else(|| own.rules().iter().chain(own.ceiling()).chain(inherited).find_map(by_programs))
}

pub fn require_enforceable(rules: &Rules) -> Result<()> {
    what_a_tunnel_cannot_enforce(rules).map_or(Ok(()), |rule| {
        let hint = "allow hosts by name and port, with `resolve` for a private address, or use the native backend";
        Err(Error::new("policy_unenforceable", format!("a tunnelled network cannot enforce {rule}"), hint))
    })
}
