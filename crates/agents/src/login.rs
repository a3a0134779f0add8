//! An agent's login on the host. It is only ever read: a refresh token is single-use, and is the host's to spend.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sandtree_error::{Error, Result};
use sandtree_policy::network::Login;
use serde_json::Value;

use crate::document;
use crate::preset::LoginFile;

/// A shorter token would be masked in any text.
const SHORTEST: usize = 6;

/// A time above this is in milliseconds.
const MOST_SECONDS: f64 = 1e11;

/// The code of the error for a file that is being rewritten, or is damaged.
pub const UNREADABLE: &str = "login_unreadable";

fn claims(token: &str) -> Option<Value> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?).ok()
}

fn time(value: &Value) -> Option<SystemTime> {
    let of_number =
        |number: f64| Duration::try_from_secs_f64(if number > MOST_SECONDS { number / 1e3 } else { number });
    match value {
        Value::String(text) => humantime::parse_rfc3339_weak(text).ok(),
        _ => UNIX_EPOCH.checked_add(of_number(value.as_f64()?).ok()?),
    }
}

pub struct Token {
    pub value: String,
    end: Option<SystemTime>,
}

/// The token as the host has it now.
pub fn read(Login { file, token, expires, renew }: &Login) -> Result<Token> {
    let unreadable = || Error::new(UNREADABLE, format!("the login in {file} cannot be read"), renew);
    let document = match document::bytes_of(file).map_err(|_| unreadable())? {
        Some(bytes) if bytes.is_empty() => return Err(unreadable()),
        Some(bytes) => document::parse(file, &bytes).map_err(|_| unreadable())?,
        None => Value::Null,
    };
    let (message, hint) = match document.pointer(token).and_then(Value::as_str).unwrap_or_default().trim() {
        "" => (format!("there is no login in {file} any more"), renew.as_str()),
        value if value.len() < SHORTEST || value.contains(char::is_control) => {
            (format!("{token} in {file} is not one line of 6 bytes or more"), "correct it, or pass a dummy with --env")
        }
        value => {
            let own = || claims(value).and_then(|claims| time(claims.get("exp")?));
            let end = expires.as_ref().map_or_else(own, |expires| document.pointer(expires).and_then(time));
            return Ok(Token { value: value.into(), end });
        }
    };
    Err(Error::new("login_missing", message, hint))
}

impl Token {
    pub fn require_fresh(&self, Login { file, renew, .. }: &Login) -> Result<()> {
        self.end.filter(|end| *end <= SystemTime::now()).map_or(Ok(()), |end| {
            let message = format!("the login in {file} expired at {}", humantime::format_rfc3339_seconds(end));
            Err(Error::new("login_expired", message, renew))
        })
    }
}

impl LoginFile {
    /// What the sandbox has beside the placeholder. It is built up from nothing, so an unknown field stays out.
    pub(crate) fn stand_in(&self, real: &Value) -> Value {
        let mut inside = document::select(real, self.keep.iter().map(|pointer| pointer.0.as_str()));
        for pointer in &self.unsigned {
            if let Some((signed, _)) =
                real.pointer(&pointer.0).and_then(Value::as_str).and_then(|jwt| jwt.rsplit_once('.'))
            {
                document::set(&mut inside, &pointer.0, format!("{signed}.unsigned").into());
            }
        }
        document::merge(&mut inside, self.set.clone().into());
        inside
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn expiry_is_read_in_each_form() {
        let folder = tempfile::tempdir().unwrap();
        let code = |contents: Option<String>, expires: Option<&str>| {
            let file = folder.path().join(if contents.is_some() { "login.json" } else { "absent.json" });
            contents.into_iter().for_each(|contents| std::fs::write(&file, contents).unwrap());
            let login =
                Login { file: file.into(), token: "/t".into(), expires: expires.map(Into::into), renew: "".into() };
            read(&login).and_then(|token| token.require_fresh(&login)).map_or_else(|error| error.code, |_| "ok".into())
        };
        let until = |end: Value| code(Some(json!({ "t": "a-token", "e": end }).to_string()), Some("/e"));
        for (end, wanted) in [(1_000_000_000_u64, "login_expired"), (4_000_000_000, "ok")] {
            let jwt = format!("head.{}.signature", URL_SAFE_NO_PAD.encode(json!({ "exp": end }).to_string()));
            let text = humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(end)).to_string();
            let found = [until(end.into()), until((end * 1000).into()), until(text.into())];
            assert_eq!(found, [wanted; 3]);
            assert_eq!(code(Some(json!({ "t": jwt }).to_string()), None), wanted);
        }
        assert_eq!([code(None, None), code(Some("{}".into()), None)], ["login_missing"; 2]);
        assert_eq!([code(Some("{\"t\": \"a-t".into()), None), code(Some("".into()), None)], [UNREADABLE; 2]);
    }
}
