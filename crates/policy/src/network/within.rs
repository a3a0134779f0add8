//! Whether a rule for the network asks for no more than others give: a child's than its parent's, and anyone's than the
//! administrator's lists. It errs towards no.

use super::{Access, Addresses, Class, Endpoint, HostPattern, Target};
use crate::rule::values;
use crate::{Rule, Stated};

/// `None` for a rule that grants nothing on the network.
pub(crate) fn is_given(rule: &Rule, by: &[Stated]) -> Option<bool> {
    Some(match rule {
        // Naming a network gives its inner addresses too, and `*` gives only public ones.
        Rule::AllowHost(target @ Target { host: HostPattern::Network(network), .. })
            if network.prefix_len() < network.max_prefix_len() || Class::of(network.addr(), &[]) != Class::Public =>
        {
            target.is_among(values!(by, AllowHost).filter(|given| given.host != HostPattern::Any))
        }
        Rule::AllowHost(target) => target.is_among(values!(by, AllowHost)),
        Rule::SshAgent(target) => target.is_among(values!(by, SshAgent)),
        Rule::Resolve(wish) => values!(by, Resolve).any(|given| {
            let is_inside = matches!(given.to, Addresses::Within(network) if network.contains(&wish.to.network()));
            // A pin is a choice of address, which a network does not give.
            given.host.covers(&wish.host)
                && (given.to == wish.to || (is_inside && matches!(wish.to, Addresses::Within(_))))
        }),
        Rule::Secret(secret) => values!(by, Secret).any(|given| secret.is_within(given)),
        Rule::Publish(publish) => values!(by, Publish).any(|given| given.inside == publish.inside),
        Rule::HostPort(_) | Rule::HostSocket(_) => by.iter().any(|stated| stated.rule == *rule),
        _ => return None,
    })
}

pub(crate) fn is_denied(target: &Target, by: &[Stated]) -> bool {
    target.is_among(values!(by, DenyHost))
}

/// What a child's `wish` has that the endpoints of its `parent` do not allow, to complete "which ...".
pub(crate) fn excess(wish: &Endpoint, parent: &[Stated]) -> Option<String> {
    let on = |ports| excess_at(wish, &Target { ports, ..wish.target.clone() }, parent);
    wish.target.ports.split().into_iter().find_map(on)
}

fn excess_at(wish: &Endpoint, target: &Target, parent: &[Stated]) -> Option<String> {
    let theirs = || values!(parent, Endpoint).filter(|given| given.target.covers(target));
    let enforced = || theirs().filter(|given| !given.audit && given.has_request_rules());
    if wish.audit && enforced().next().is_some() {
        return Some("only audits what is enforced for".into());
    }
    let is_named = |program| theirs().any(|given| given.opens() && given.admits(std::slice::from_ref(program)));
    let minds_program = theirs().any(|given| !given.programs.is_empty());
    if let Some(program) = wish.programs.iter().find(|program| minds_program && !is_named(program)) {
        return Some(format!("lets {program} connect, and that may not in"));
    }
    let full = [Access::Full.rule()];
    let lists: Vec<&[_]> = enforced().filter_map(|given| given.allow.as_deref()).collect();
    let allowed =
        || if lists.is_empty() { full.iter().collect() } else { Vec::from_iter(lists.iter().copied().flatten()) };
    let more = wish.allow.iter().flatten().find(|rule| !rule.is_among(allowed().into_iter()))?;
    Some(format!("allows {more}, and that is more than is allowed to"))
}
