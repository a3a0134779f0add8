//! Takes what looks like a credential out of a copy of settings. It goes by names and shapes, so it is no proof.

use serde_json::Value;

/// How the name of such a field ends, in lower case and with only its letters.
const NAMES: &[&str] = &[
    "key",
    "token",
    "secret",
    "password",
    "passwd",
    "authorization",
    "credential",
    "credentials",
    "cookie",
    "headers",
];

/// How the keys of well-known services start.
const PREFIXES: &[&str] = &[
    "sk-",
    "sk_live_",
    "ghp_",
    "gho_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "AIza",
    "ya29.",
    "hf_",
    "eyJ",
];
pub(crate) const SHORTEST_KEY: usize = 20;

fn is_named_so(name: &str) -> bool {
    let letters = name.to_lowercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
    // Codex has the name of a variable there.
    name != "env_key" && NAMES.iter().any(|end| letters.ends_with(end))
}

/// Whether it only says which variable has the value, as `$NAME`, `${NAME}` and `{env:NAME}` do.
fn is_reference(text: &str) -> bool {
    let name = text.trim_start_matches("Bearer ").trim_end_matches('}');
    let name = ["${", "$", "{env:"].iter().find_map(|start| name.strip_prefix(start));
    name.is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_'))
}

fn is_shaped_so(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    let mut authorities = text.split("://").skip(1).filter_map(|rest| rest.split(['/', ' ']).next());
    words.any(|word| word.len() >= SHORTEST_KEY && PREFIXES.iter().any(|start| word.starts_with(start)))
        || authorities.any(|authority| authority.rsplit_once('@').is_some_and(|(login, _)| login.contains(':')))
}

/// Gives whether `value` may stay. `known` are the values of the user's keys.
fn clean(value: &mut Value, is_suspect: bool, known: &[String]) -> bool {
    match value {
        Value::String(text) => {
            let is_known = known.iter().any(|key| text.contains(key));
            return !(is_known || is_shaped_so(text)) && (!is_suspect || is_reference(text));
        }
        Value::Array(items) => items.retain_mut(|item| clean(item, is_suspect, known)),
        Value::Object(fields) => fields.retain(|name, inner| clean(inner, is_suspect || is_named_so(name), known)),
        _ => {}
    }
    true
}

pub(crate) fn scrub(settings: &mut Value, known: &[String]) {
    clean(settings, false, known);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn credentials_go_and_settings_stay() {
        let mut settings = json!({
            "env": { "GH_TOKEN": "plain", "MAX_TOKENS": "4000", "DB": "postgres://me:pw@db/x", "GIT": "ssh://git@host/x" },
            "provider": { "apiKey": "{env:MY_KEY}", "env_key": "MY_KEY", "http_headers": { "X-Id": "abc" } },
            "allow": ["Bash(ls)", "curl -H 'x: sk-ant-0123456789abcdefgh'", "echo known-value", "task-with-a-rather-long-name"],
            "requireKey": true,
        });
        scrub(&mut settings, &["known-value".into()]);
        let wanted = json!({
            "env": { "MAX_TOKENS": "4000", "GIT": "ssh://git@host/x" },
            "provider": { "apiKey": "{env:MY_KEY}", "env_key": "MY_KEY", "http_headers": {} },
            "allow": ["Bash(ls)", "task-with-a-rather-long-name"],
            "requireKey": true,
        });
        assert_eq!(settings, wanted);
    }
}
