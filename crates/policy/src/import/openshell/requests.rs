//! The rules that one of OpenShell's endpoints has for HTTP requests.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::import::findings::Findings;
use crate::import::node::{Fault, Node, Value};
use crate::network::{Access, Endpoint, HostPattern, PathPattern, Ports, RequestRule, Target};

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'*').remove(b'.').remove(b'-').remove(b'_');

/// OpenShell's globs have these too.
const CLASSES: [char; 5] = ['?', '[', '{', '}', '\\'];

const MOST_RULES: usize = 1000;

/// `text` with one `*` for each run of them.
fn single_stars(text: &str) -> String {
    let mut characters = Vec::from_iter(text.chars());
    characters.dedup_by(|one, other| *one == '*' && *other == '*');
    characters.into_iter().collect()
}

/// A glob for a path, as one of ours. There `**` needs a segment and here it does not, which a grant must make up for.
pub(super) fn glob(text: &str, is_grant: bool) -> Option<String> {
    let segment = |segment: &str| match segment {
        "**" if is_grant => Some("/*/**".into()),
        "**" => Some("/**".into()),
        "." | ".." => None,
        _ => Some(format!("/{}", single_stars(segment))),
    };
    match text {
        "**" | "/**" => Some("/**".into()),
        _ if text.contains(CLASSES) || text.contains("//") => None,
        _ => text.strip_prefix('/')?.split('/').map(segment).collect(),
    }
}

/// OpenShell matches a path after it has decoded it and dropped its parameters.
fn path(text: &str, is_grant: bool) -> Option<PathPattern> {
    glob(text, is_grant).filter(|pattern| !pattern.contains(['%', ';']))?.parse().ok()
}

/// The globs for one key of a query.
fn globs(matcher: &Node) -> Result<Vec<&str>, Fault> {
    let nodes = match &matcher.value {
        Value::Map(_) => Vec::from_iter(matcher.list("any")?.iter().chain(matcher.get("glob")?)),
        _ => vec![matcher],
    };
    if nodes.is_empty() { Err(matcher.fault("needs a glob")) } else { nodes.into_iter().map(Node::text).collect() }
}

/// Our patterns for the values that `glob` matches here and not in OpenShell, where `*` stops at a dot.
fn dotted(glob: &str) -> Vec<String> {
    let parts = Vec::from_iter(glob.split('.'));
    let widened = |at: usize, star: usize| {
        let part = format!("{}*.{}", &parts[at][..star], &parts[at][star..]);
        single_stars(&[&parts[..at], &[&part], &parts[at + 1..]].concat().join("."))
    };
    let stars = parts.iter().enumerate().filter(|(_, part)| **part != "**");
    stars.flat_map(|(at, part)| part.match_indices('*').map(move |(star, _)| widened(at, star))).collect()
}

/// A rule, and the denials that would take back what its query matches only here. `None` where we cannot write it.
fn rule(node: &Node, is_grant: bool) -> Result<Option<(RequestRule, Vec<RequestRule>)>, Fault> {
    let encoded = |text: &str| utf8_percent_encode(text, ENCODED).to_string();
    let method = node.need("method")?;
    let methods = match method.text()?.to_ascii_uppercase() {
        name if name == "GET" => "GET,HEAD".into(),
        name if name == "*" || name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-') => name,
        _ => String::new(),
    };
    let bare: RequestRule = format!("{methods} /**").parse().map_err(|_| method.fault("is no HTTP method"))?;
    let path = path(node.need("path")?.text()?, is_grant);
    let mut matchers = Vec::new();
    for matcher in node.named("query")? {
        matchers.push((encoded(&matcher.key), globs(matcher)?));
    }
    let is_plain = |glob: &&str| !glob.contains(CLASSES) && glob.len() < 256;
    let Some(path) = path.filter(|_| matchers.iter().flat_map(|(_, globs)| globs).all(is_plain)) else {
        return Ok(None);
    };
    let (mut rule, mut excess) = (RequestRule { path, ..bare }, Vec::new());
    for (key, globs) in matchers {
        let beyond = Vec::from_iter(globs.iter().flat_map(|glob| dotted(glob)));
        if is_grant && !beyond.is_empty() {
            let query = BTreeMap::from([(key.clone(), beyond.iter().map(|glob| encoded(glob)).collect())]);
            excess.push(RequestRule { methods: rule.methods.clone(), path: rule.path.clone(), query });
        }
        rule.query.insert(key, globs.iter().map(|glob| encoded(&single_stars(glob))).collect());
    }
    Ok(Some((rule, excess)))
}

/// The paths that an endpoint is for, where it is not for all.
fn selector(node: &Node) -> Result<Option<(&Node, Option<PathPattern>)>, Fault> {
    let Some(field) = node.get("path")? else { return Ok(None) };
    let text = field.text()?;
    // Any other * in it crosses slashes.
    let is_plain = !text.strip_suffix("/**").unwrap_or(text).contains('*');
    Ok((!["", "**", "/**"].contains(&text)).then(|| (field, path(text, false).filter(|_| is_plain))))
}

/// Keeps the rules to the paths of `selector`.
fn confine(rules: &mut Endpoint, (node, selector): (&Node, PathPattern), findings: &mut Findings) {
    for rule in rules.allow.iter_mut().flatten().chain(&mut rules.deny).filter(|rule| rule.path.covers(&selector)) {
        rule.path = selector.clone();
    }
    if let Some(allow) = &mut rules.allow
        && allow.extract_if(.., |rule| !selector.covers(&rule.path)).count() > 0
    {
        findings.report(node, "the allow rules that do not lie within it are left out");
    }
    // An audit would let other paths through too.
    if std::mem::take(&mut rules.audit) {
        findings.report(node, "the endpoint's rules are enforced, and not only logged");
    }
}

/// Gives whether all its restrictions hold.
fn read_rest(node: &Node, rules: &mut Endpoint, findings: &mut Findings) -> Result<bool, Fault> {
    let (mut allow, mut holds) = (Vec::new(), true);
    let (listed, denied) = (node.list("rules")?, node.list("deny_rules")?);
    match (node.get("access")?, listed) {
        _ if listed.len() + denied.len() > MOST_RULES => return Err(node.fault(format!("has over {MOST_RULES} rules"))),
        (Some(access), []) => {
            let preset = crate::spelling::choice(access.text()?.as_bytes(), Access::NAMES);
            allow.push(preset.map_err(|why| access.fault(why))?.rule());
        }
        (None, [_, ..]) => {}
        _ => return Err(node.fault("needs one of `access` and `rules`")),
    }
    for entry in listed {
        let entry = entry.need("allow")?;
        let Some((rule, excess)) = rule(entry, true)? else {
            findings.remark(entry, "not allowed, since patterns here have only * and **");
            continue;
        };
        if !excess.is_empty() {
            findings
                .remark(entry, "a * in its `query` takes no dot, so a denial is added, which binds other rules too");
        }
        allow.push(rule);
        rules.deny.extend(excess);
    }
    for entry in denied {
        match rule(entry, false)? {
            Some((rule, _)) => rules.deny.push(rule),
            None => {
                findings.refuse(entry, "patterns here have only * and **; a draft denies the host");
                holds = false;
            }
        }
    }
    let mode = node.get("enforcement")?.map(|mode| mode.choice(&["enforce", "audit"])).transpose()?;
    if mode.is_none() && (allow != [Access::Full.rule()] || !rules.deny.is_empty()) {
        findings
            .remark(node, "has no `enforcement`, so as in OpenShell a request that breaks its rules is only logged");
    }
    (rules.allow, rules.audit) = (Some(allow), mode != Some("enforce"));
    match selector(node)? {
        None => {}
        Some((field, Some(selector))) => confine(rules, (field, selector), findings),
        Some((field, None)) => {
            findings.refuse(field, "only a plain path or one that ends in /** is understood; a draft denies the host");
            holds = false;
        }
    }
    Ok(holds)
}

/// An endpoint that still lacks its target and programs. `None` where its rules cannot be enforced.
pub(super) fn read(node: &Node, findings: &mut Findings) -> Result<Option<Endpoint>, Fault> {
    let mut rules = Endpoint::new(Target { host: HostPattern::Any, ports: Ports::Any });
    let tls = node.get("tls")?;
    let is_skipped =
        tls.map(|tls| tls.choice(&["skip", "terminate", "passthrough", "auto"])).transpose()? == Some("skip");
    if let Some(slash) = node.get("allow_encoded_slash")? {
        slash.switch()?;
        findings.report(slash, "a path with %2F passes where the rules allow it both as a slash and as part of a name");
    }
    let protocol = node.get("protocol")?;
    match protocol.map(Node::text).transpose()?.map(str::to_ascii_lowercase).as_deref() {
        Some("rest") => {
            if let Some(tls) = tls.filter(|_| is_skipped) {
                findings.report(tls, "TLS is opened all the same, since the endpoint has rules for requests");
            }
            Ok(read_rest(node, &mut rules, findings)?.then_some(rules))
        }
        None | Some("") if node.list("deny_rules")?.is_empty() => {
            let reason = "has no effect without `protocol`, as in OpenShell, so every request passes";
            findings.pass_over(node, &["access", "rules", "enforcement", "path"], reason)?;
            Ok(Some(rules))
        }
        None | Some("") => Err(node.fault("has `deny_rules` and no `protocol`")),
        Some("tcp") => {
            match ["access", "rules", "deny_rules", "enforcement", "path"].iter().find(|key| node.has(key)) {
                Some(key) => Err(node.fault(format!("has `{key}`, which `protocol: tcp` does not take"))),
                None => Ok(Some(rules)),
            }
        }
        Some(other) => {
            node.settle();
            let reason = format!("sandtree cannot read the messages of {other}; a draft denies the host");
            findings.refuse(protocol.unwrap_or(node), reason);
            Ok(None)
        }
    }
}
