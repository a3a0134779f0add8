//! Takes what looks like a credential out of a copy of settings. It goes by names and shapes, so it is no proof.

use serde_json::Value;

/// A word in the name of such a field, or how that name ends.
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "key", "token", "secret", "password", "passwd", "authorization", "credential", "credentials", "cookie", "headers",
];

/// How the keys of well-known services start.
#[rustfmt::skip]
const PREFIXES: &[&str] = &[
    "sk-", "sk_live_", "ghp_", "gho_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "AKIA", "AIza", "ya29.", "hf_", "eyJ",
];
const SHORTEST_KEY: usize = 20;

fn is_named_so(name: &str) -> bool {
    let name = name.to_lowercase();
    // Codex has the names of variables there.
    !["env_key", "env_http_headers", "cli_auth_credentials_store"].contains(&&*name)
        && name.split(['_', '-']).any(|word| word == "pat" || WORDS.iter().any(|end| word.ends_with(end)))
}

/// Whether it only says which variable has the value, as `$NAME`, `${NAME}` and `{env:NAME}` do.
fn is_reference(text: &str) -> bool {
    let name = text.trim_start_matches("Bearer ").trim_end_matches('}');
    let name = ["${", "$", "{env:"].iter().find_map(|start| name.strip_prefix(start));
    name.is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_'))
}

/// Those of `known`, the words that are shaped like keys, and the logins in URLs.
fn credentials_in<'a>(text: &'a str, known: &'a [String]) -> impl Iterator<Item = &'a str> {
    let is_shaped_so = |word: &&str| {
        word.len() >= SHORTEST_KEY
            && PREFIXES.iter().any(|start| word.starts_with(start))
            && word.contains(|c: char| c.is_ascii_digit())
    };
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).filter(is_shaped_so);
    let authorities = text.split("://").skip(1).filter_map(|rest| rest.split(['/', ' ', '\n']).next());
    let logins = authorities.filter_map(|it| it.rsplit_once('@')).map(|(login, _)| login).filter(|it| it.contains(':'));
    known.iter().map(String::as_str).filter(|key| text.contains(key)).chain(words).chain(logins)
}

/// Gives whether `value` may stay.
fn clean(value: &mut Value, (name, is_suspect): (&str, bool), known: &[String], left_out: &mut Vec<String>) -> bool {
    match value {
        Value::String(text) if (is_suspect && !is_reference(text)) || credentials_in(text, known).next().is_some() => {
            left_out.push(name.into());
            return false;
        }
        Value::Array(items) => items.retain_mut(|item| clean(item, (name, is_suspect), known, left_out)),
        Value::Object(fields) => fields.retain(|name, inner| {
            let is_clean = credentials_in(name, known).next().is_none();
            is_clean && clean(inner, (name, is_suspect || is_named_so(name)), known, left_out)
        }),
        _ => {}
    }
    true
}

/// `known` are the values of the user's keys. `left_out` gets the names of the fields that go.
pub(crate) fn scrub(settings: &mut Value, known: &[String], left_out: &mut Vec<String>) {
    clean(settings, ("", false), known, left_out);
}

/// For a file that has no fields.
pub(crate) fn masked(bytes: Vec<u8>, known: &[String]) -> Vec<u8> {
    let text = String::from_utf8_lossy(&bytes);
    let found = Vec::from_iter(credentials_in(&text, known));
    if found.is_empty() {
        bytes
    } else {
        found.iter().fold(text.to_string(), |text, it| text.replace(it, "left-out")).into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn credentials_go_and_settings_stay() {
        let mut settings = json!({
            "env": { "GH_PAT": "plain", "A_TOKEN_B": "plain", "MAX_TOKENS": "4000", "DB": "postgres://me:pw@db/x", "GIT": "ssh://git@host/x" },
            "provider": { "apiKey": "{env:MY_KEY}", "env_key": "MY_KEY", "http_headers": { "X-Id": "abc" } },
            "allow": ["Bash(ls)", "curl -H 'x: sk-ant-0123456789abcdefgh'", "echo known-value", "task-with-a-rather-long-name"],
            "requireKey": true,
        });
        let (known, mut left_out) = (["known-value".into()], Vec::new());
        scrub(&mut settings, &known, &mut left_out);
        assert_eq!(left_out, ["allow", "allow", "A_TOKEN_B", "DB", "GH_PAT", "X-Id"]);
        assert_eq!(masked(b"a=known-value; b https://me:pw@c".into(), &known), b"a=left-out; b https://left-out@c");
        let wanted = json!({
            "env": { "MAX_TOKENS": "4000", "GIT": "ssh://git@host/x" },
            "provider": { "apiKey": "{env:MY_KEY}", "env_key": "MY_KEY", "http_headers": {} },
            "allow": ["Bash(ls)", "task-with-a-rather-long-name"],
            "requireKey": true,
        });
        assert_eq!(settings, wanted);
    }
}
