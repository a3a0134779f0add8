//! Puts the values of a host's secrets in place of their placeholders: in headers, in Basic logins and in the query.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::{ACCEPT_ENCODING, AUTHORIZATION, HeaderValue, SEC_WEBSOCKET_EXTENSIONS};
use hyper::{Request, Uri};
use memchr::memmem;
use sandtree_error::Error;
use sandtree_policy::network::SecretSource;

use super::scrub::{Scrubber, in_url};
use crate::link::Link;
use crate::state::Stop;

struct Key {
    name: String,
    placeholder: String,
    /// Or why this connection does not get it.
    value: Result<Vec<u8>, &'static str>,
    /// Why there is none, where it is a login for this host.
    failure: Option<Error>,
}

/// The sandbox's secrets, as one connection may use them.
pub struct Keyring {
    keys: Vec<Key>,
    scrubber: Scrubber,
    /// Whether it has a login for this host, and so holds for one request only.
    pub is_fleeting: bool,
}

pub struct Filled {
    /// Of the secrets that were put in.
    pub names: Vec<String>,
    /// One for each placeholder that was left as it is.
    pub withheld: Vec<Stop>,
    /// Why the request must not be sent.
    pub refusal: Option<Stop>,
    /// For the reply.
    pub scrubber: Scrubber,
}

fn replace(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let (mut replaced, mut done) = (Vec::new(), 0);
    for at in memmem::find_iter(text, old) {
        replaced.extend([&text[done..at], new].concat());
        done = at + old.len();
    }
    [&replaced, &text[done..]].concat()
}

impl Keyring {
    pub fn of(link: &Link, is_secure: bool) -> Self {
        let (rules, values) = (link.state.rules(), &link.state.outside.values);
        let mut keyring = Self { keys: Vec::new(), scrubber: Scrubber::default(), is_fleeting: false };
        for secret in rules.reach.secrets() {
            if keyring.keys.iter().any(|key| key.name == secret.name) {
                continue;
            }
            let here: Vec<_> =
                rules.reach.secrets_for(&link.host, link.port).filter(|other| other.name == secret.name).collect();
            // The first is the one to send, and a reply may echo any.
            let (known, failure) = match (&secret.source, values.get(&secret.name)) {
                _ if here.is_empty() => (Vec::new(), None),
                (SecretSource::Login(login), _) => {
                    keyring.is_fleeting = true;
                    link.state.logins.tokens(login)
                }
                (_, Some(value)) => (vec![value.to_vec()], None),
                (_, None) => continue,
            };
            known.iter().for_each(|value| keyring.scrubber.add_secret(value));
            let value = match known.into_iter().next().filter(|_| failure.is_none()) {
                None => Err("is not for this host"),
                Some(value) if is_secure || here.iter().any(|secret| secret.plaintext) => Ok(value),
                Some(_) => Err("goes over TLS only"),
            };
            keyring.keys.push(Key { name: secret.name.clone(), placeholder: secret.placeholder(), value, failure });
        }
        keyring
    }

    /// `None` where nothing is put in. `used` gets each key whose placeholder is there.
    fn put(&self, text: &[u8], encode: fn(&[u8]) -> Vec<u8>, used: &mut [bool]) -> Option<Vec<u8>> {
        let mut filled: Option<Vec<u8>> = None;
        for (key, is_used) in self.keys.iter().zip(used) {
            if memmem::find(text, key.placeholder.as_bytes()).is_some() {
                *is_used = true;
                if let Ok(value) = &key.value {
                    filled =
                        Some(replace(filled.as_deref().unwrap_or(text), key.placeholder.as_bytes(), &encode(value)));
                }
            }
        }
        filled
    }

    fn put_in_login(&self, header: &HeaderValue, used: &mut [bool], scrubber: &mut Scrubber) -> Option<Vec<u8>> {
        let (scheme, login) =
            header.to_str().ok()?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
        let login = STANDARD.encode(self.put(&STANDARD.decode(login.trim()).ok()?, <[u8]>::to_vec, used)?);
        scrubber.add(login.as_bytes());
        Some(format!("{scheme} {login}").into())
    }

    fn put_in_query(&self, uri: &Uri, used: &mut [bool]) -> Option<Uri> {
        let query = self.put(uri.query()?.as_bytes(), |value| in_url(value).into(), used)?;
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = Some([uri.path().as_bytes(), b"?", &query].concat().try_into().ok()?);
        Uri::from_parts(parts).ok()
    }

    pub fn fill<B>(&self, request: &mut Request<B>) -> Filled {
        let (mut used, mut scrubber) = (vec![false; self.keys.len()], self.scrubber.clone());
        for (name, header) in request.headers_mut().iter_mut() {
            let login = (name == AUTHORIZATION).then(|| self.put_in_login(header, &mut used, &mut scrubber)).flatten();
            let filled = login.or_else(|| self.put(header.as_bytes(), <[u8]>::to_vec, &mut used));
            if let Some(filled) = filled.and_then(|filled| HeaderValue::from_bytes(&filled).ok()) {
                *header = filled;
                // HTTP/2 then keeps it out of its tables, whose size could tell of it.
                header.set_sensitive(true);
            }
        }
        if let Some(uri) = self.put_in_query(request.uri(), &mut used) {
            *request.uri_mut() = uri;
        }
        // An echo could not be found in what is compressed.
        if !scrubber.is_empty() {
            request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            [SEC_WEBSOCKET_EXTENSIONS.as_str(), "grpc-accept-encoding"]
                .into_iter()
                .for_each(|name| _ = request.headers_mut().remove(name));
        }
        let mut filled = Filled { names: Vec::new(), withheld: Vec::new(), refusal: None, scrubber };
        for (Key { name, value, failure, .. }, _) in self.keys.iter().zip(used).filter(|(_, is_used)| *is_used) {
            match (value, failure) {
                (_, Some(Error { code, message, hint })) => {
                    let reason = if code == "login_expired" { "login_expired" } else { "login_missing" };
                    filled.refusal = Some(Stop::denied(reason, format!("{message}; {hint}")));
                }
                (Ok(_), None) => filled.names.push(name.clone()),
                (Err(why), None) => filled
                    .withheld
                    .push(Stop::denied("secret_withheld", format!("{name} {why}, so its placeholder was sent"))),
            }
        }
        filled
    }
}
