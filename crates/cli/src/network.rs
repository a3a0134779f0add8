//! `policy allow`, `policy deny`, `policy learn` and `publish`, and the notes on a sandbox's network.

use std::ffi::OsString;

use sandtree_error::{Error, Result};
use sandtree_files::{Progress, RelPath};
use sandtree_policy::network::{self, HostPattern};
use sandtree_policy::{Policy, Rule};
use sandtree_protocol::{Call, Leftovers, Status};
use sandtree_runtime::{Amendment, Name, Project, Wishes, first_few};
use serde_json::json;

use crate::arguments::{Allow, Deny, Format, Learn, Publish};
use crate::calls;
use crate::output::{self, say};
use crate::relay::{Wiring, attend};

/// How many secret files are named.
const NAMED: usize = 8;

fn wishes(lists: &[(&'static str, &[OsString])]) -> Wishes {
    let flags = lists.iter().flat_map(|(key, values)| values.iter().map(|value| (*key, value.clone())));
    Wishes { flags: flags.collect(), ..Wishes::default() }
}

fn report(name: &Name, format: &Format, verb: &str, Amendment { added, seal, is_live }: Amendment) -> Result<u8> {
    let rules = Vec::from_iter(added.iter().map(|rule| json!({ "key": rule.key(), "value": rule.value() })));
    let words = format!("sandtree: \"{name}\" {verb} {}", Vec::from_iter(added.iter().map(Rule::value)).join(", "));
    output::report(
        format,
        json!({ "sandbox": name, "rules": rules, "version": seal.version, "hash": seal.hash, "live": is_live }),
        words,
    )
}

pub fn allow(project: &Project, Allow { name, hosts, resolve, format }: &Allow) -> Result<u8> {
    // A denial of this very host is lifted where that opens nothing more. A new address takes the place of the old.
    let is_dropped = |rule: &Rule, added: &[Rule], policy: &Policy| {
        added.iter().any(|new| match (rule, new) {
            (Rule::DenyHost(denied), Rule::AllowHost(new)) if denied.host == new.host && denied.overlaps(new) => {
                new.covers(denied) || policy.allowed_hosts().all(|old| !old.overlaps(denied) || new.covers(old))
            }
            (Rule::Resolve(old), Rule::Resolve(new)) => old.host == new.host,
            _ => false,
        })
    };
    let wishes = wishes(&[("allow_host", hosts), ("resolve", resolve)]);
    let verb = if hosts.is_empty() { "now resolves" } else { "may now reach" };
    report(name, format, verb, project.sandbox(name)?.amend(&wishes, is_dropped)?)
}

pub fn deny(project: &Project, Deny { name, hosts, remove, format }: &Deny) -> Result<u8> {
    let (sandbox, wishes) = (project.sandbox(name)?, wishes(&[("deny_host", hosts)]));
    if *remove {
        let policy = &sandbox.record().policy;
        let lifted = project.rules_of_flags(&wishes)?;
        let is_imposed = |rule: &Rule| policy.ceiling().iter().any(|bound| bound.rule == *rule);
        if let Some(other) = lifted.iter().find(|stated| !policy.has(&stated.rule) || is_imposed(&stated.rule)) {
            return Err(other.refusal(
                "not_found",
                "is no denial that can be lifted",
                format!("sandtree policy show {name}"),
            ));
        }
        let added = Vec::from_iter(lifted.into_iter().map(|stated| stated.rule));
        let amendment = sandbox.amend(&Wishes::default(), |rule, _, _| added.contains(rule))?;
        return report(name, format, "no longer denies", Amendment { added, ..amendment });
    }
    // So that a later `allow` of a part of it opens only that part.
    let is_dropped = |rule: &Rule, added: &[Rule], _: &Policy| {
        let Rule::AllowHost(allowed) = rule else { return false };
        added.iter().any(|new| matches!(new, Rule::DenyHost(new) if new.host == allowed.host && new.covers(allowed)))
    };
    report(name, format, "and its descendants can no longer reach", sandbox.amend(&wishes, is_dropped)?)
}

pub fn publish(project: &Project, Publish { name, port, remove, format }: &Publish) -> Result<u8> {
    let (sandbox, text) = (project.sandbox(name)?, port.to_string_lossy());
    let asked: network::Publish =
        text.parse().map_err(|why| Error::new("usage", format!("\"{text}\" {why}"), "write 3000, or 8080:3000"))?;
    if *remove {
        let is_it = |open: &network::Publish| open.inside == asked.inside && (!text.contains(':') || *open == asked);
        if !sandbox.record().policy.published().any(is_it) {
            return Err(Error::new(
                "not_found",
                format!("\"{name}\" has not published {text}"),
                format!("sandtree policy show {name}"),
            ));
        }
        sandbox.amend(&Wishes::default(), |rule, _, _| matches!(rule, Rule::Publish(open) if is_it(open)))?;
        let words = format!("sandtree: port {} of \"{name}\" is closed to the host", asked.inside);
        return output::report(format, json!({ "sandbox": name, "port": asked.inside }), words);
    }
    let Amendment { added, is_live, .. } =
        sandbox.amend(&wishes(&[("publish", std::slice::from_ref(port))]), |_, _, _| false)?;
    let outside = if let [Rule::Publish(open)] = added[..] { open.outside } else { asked.outside };
    let when = if is_live { "" } else { ", whenever it is live" };
    let words = format!("sandtree: port {} of \"{name}\" is at 127.0.0.1:{outside}{when}", asked.inside);
    output::report(
        format,
        json!({ "sandbox": name, "port": asked.inside, "host_port": outside, "live": is_live }),
        words,
    )
}

pub fn learn(project: &Project, learn: &Learn, progress: &dyn Progress) -> Result<u8> {
    let call = Call { terminal: None, ..calls::call(calls::argv(learn.command.clone()), Leftovers::End) };
    let call = calls::from_here(project, calls::with_options(call, &learn.options, &learn.policy.env)?);
    let (status, rules) =
        project.learn(&learn.policy.wishes(), &call, |connection| attend(connection, Wiring::Aside), progress)?;
    output::print(&sandtree_policy::render(&rules))?;
    say(match status {
        Status::Exited(0) => "sandtree: check this draft; then give it to --policy, or add it to sandtree.toml",
        _ => "sandtree: the command failed, so this draft may lack hosts",
    });
    Ok(status.exit_code())
}

pub fn published(open: &network::Publish) {
    say(format_args!("note: port {} is published at 127.0.0.1:{}", open.inside, open.outside));
}

/// What the user should know of a new sandbox's rules.
pub fn notes(policy: &Policy) {
    policy.published().for_each(published);
    for target in policy.allowed_hosts() {
        let is_own = match &target.host {
            HostPattern::Name(name) => name == "localhost",
            HostPattern::Network(network) => {
                network.addr().is_loopback() && network.prefix_len() == network.max_prefix_len()
            }
            _ => false,
        };
        if is_own {
            say(format_args!(
                "note: inside, {} is the sandbox itself; --host-port opens a port of this machine",
                target.host
            ));
        }
    }
}

pub fn exposed(files: &[RelPath]) {
    if !files.is_empty() {
        let named = first_few(files, NAMED);
        say(format_args!(
            "note: the sandbox can read, and so send, {named}; --hide or --profile exclusive prevents that"
        ));
    }
}
