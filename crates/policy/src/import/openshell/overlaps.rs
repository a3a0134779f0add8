//! Makes rules of OpenShell's endpoints, and finds those that share a host and would mean something else together here.

use super::endpoints::{ANY_PROGRAM, Route};
use crate::Rule;
use crate::import::findings::Findings;
use crate::network::{Addresses, Endpoint, HostPattern, Resolve};

impl Route<'_> {
    fn is_given(&self) -> bool {
        self.is_exact && !self.endpoint.programs.is_empty()
    }

    fn is_for_all(&self) -> bool {
        self.endpoint.programs.iter().any(|program| program == ANY_PROGRAM)
    }

    /// `resolve` holds for a name on all its ports.
    fn disagrees_on_addresses(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.endpoint.target.host, &other.endpoint.target.host);
        (own.covers(theirs) || theirs.covers(own))
            && !matches!(own, HostPattern::Network(_))
            && self.addresses != other.addresses
    }

    /// Whether `other` takes from it here what it has in OpenShell, where each program meets only its own rules.
    fn is_narrowed_by(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.endpoint, &other.endpoint);
        let is_open = own.allow.is_none() || own.audit;
        !theirs.audit
            && (theirs.allow.is_some() && is_open || !theirs.deny.is_empty() && theirs.programs != own.programs)
    }
}

pub(super) fn enforce(routes: &[Route], findings: &mut Findings) {
    for route @ Route { node, endpoint, .. } in routes {
        let given = || routes.iter().filter(|other| other.is_given());
        let sharing = || given().filter(|other| other.endpoint.target.overlaps(&endpoint.target));
        if !route.is_given() {
            if endpoint.has_request_rules() && sharing().next().is_some() {
                let reason =
                    "has a pattern that cannot be written here, and its rules may bind another endpoint's host";
                findings.refuse(&node.without_value(), reason);
                findings.enforce(node, Rule::DenyHost(endpoint.target.clone()));
            } else if !route.is_exact {
                findings.remark(node, "not allowed, since a wildcard here is a whole first label; name each `host`");
            }
            continue;
        }
        if given().any(|other| route.disagrees_on_addresses(other)) {
            findings.refuse(
                &node.without_value(),
                "share a host and differ in `allowed_ips`, which hold for all ports here",
            );
            continue;
        }
        if sharing().any(|other| route.is_narrowed_by(other)) {
            findings.remark(node, "is also bound by the rules of another endpoint on its host, whatever the program");
        }
        // Alone, a list that has every program is no list, and then nobody need look for the program.
        let is_for_all = sharing().all(Route::is_for_all);
        let rule = match endpoint.clone() {
            endpoint if is_for_all && !endpoint.has_request_rules() => Rule::AllowHost(endpoint.target),
            endpoint if is_for_all => Rule::Endpoint(Endpoint { programs: Vec::new(), ..endpoint }),
            endpoint => Rule::Endpoint(endpoint),
        };
        findings.enforce(node, rule);
        let host = &endpoint.target.host;
        for range in route.addresses.iter().filter(|_| !matches!(host, HostPattern::Network(_))) {
            findings.enforce(node, Rule::Resolve(Resolve { host: host.clone(), to: Addresses::Within(*range) }));
        }
    }
}
