//! Decides what becomes of each request on one connection. It does no input or output.
//!
//! A login is signed together with its session's id, and the host signs that id in the key exchange. ssh shows the
//! agent that signature (`session-bind@openssh.com`, in OpenSSH's PROTOCOL.agent), which proves whom the login is for.

use sandtree_policy::network::Target;

use super::host_key::HostKey;
use super::known_hosts::KnownHosts;
use super::wire::{EXTENSION, Fields, REQUEST_IDENTITIES, SIGN_REQUEST};

const USERAUTH_REQUEST: u8 = 50;

const NOT_OFFERED: &str = "the agent only lists its keys and signs logins";
const NOT_A_LOGIN: &str = "what was to be signed is not a login to the host that ssh is talking to";
const UNBOUND: &str = "the client did not prove which host the signature is for, as OpenSSH 8.9 and later do";
const UNKNOWN_HOST: &str = "the host's key is not one that known_hosts has for a host named with --ssh-agent";
const NOT_ALLOWED: &str = "the host is no longer allowed";
const FORWARDED: &str = "the agent cannot be forwarded";
const BOUND_TWICE: &str = "one connection to the agent serves one session";
const UNPROVEN: &str = "the host's signature is wrong, or of a kind that is not supported";

pub(super) enum Step<'a> {
    List,
    /// The session is proved. The real agent hears only of those with a known host.
    Bind {
        is_known: bool,
    },
    Sign(&'a Target),
}

struct Session<'a> {
    id: Vec<u8>,
    /// The host's key or certificate, as it was sent.
    shown: Vec<u8>,
    /// All that have this key.
    hosts: Vec<&'a Target>,
}

pub(super) struct Filter<'a> {
    known: &'a KnownHosts,
    /// Set by the first bind. One that is refused stays so: ssh goes on to forward a connection whose bind failed, and
    /// the far end could then bind it as its own.
    session: Option<Result<Session<'a>, &'static str>>,
}

impl<'a> Filter<'a> {
    pub fn new(known: &'a KnownHosts) -> Self {
        Self { known, session: None }
    }

    /// An error says why the request is refused, and quotes nothing from it.
    pub fn judge(&mut self, message: &[u8], is_allowed: impl Fn(&Target) -> bool) -> Result<Step<'a>, &'static str> {
        let mut fields = Fields(message);
        match fields.byte() {
            Some(REQUEST_IDENTITIES) if fields.0.is_empty() => Ok(Step::List),
            Some(EXTENSION) if fields.string() == Some(b"session-bind@openssh.com") => self.bind(fields),
            Some(SIGN_REQUEST) => {
                let session = self.session.as_ref().ok_or(UNBOUND)?.as_ref().map_err(|why| *why)?;
                session.check_login(fields).ok_or(NOT_A_LOGIN)?;
                let why = if session.hosts.is_empty() { UNKNOWN_HOST } else { NOT_ALLOWED };
                session.hosts.iter().copied().find(|host| is_allowed(host)).map(Step::Sign).ok_or(why)
            }
            _ => Err(NOT_OFFERED),
        }
    }

    fn bind(&mut self, fields: Fields) -> Result<Step<'a>, &'static str> {
        let session = if self.session.is_some() { Err(BOUND_TWICE) } else { Session::prove(fields, self.known) };
        let session = self.session.insert(session).as_ref().map_err(|why| *why)?;
        Ok(Step::Bind { is_known: !session.hosts.is_empty() })
    }
}

impl<'a> Session<'a> {
    fn prove(mut fields: Fields, known: &'a KnownHosts) -> Result<Self, &'static str> {
        let parts = (fields.string(), fields.string(), fields.string(), fields.byte(), fields.end());
        let (Some(shown), Some(id), Some(signature), Some(is_forwarding), Some(())) = parts else {
            return Err(UNPROVEN);
        };
        if is_forwarding != 0 {
            return Err(FORWARDED);
        }
        // An id is a hash, from SHA-1 to SHA-512. The other things that a host signs with its key are longer.
        let key =
            HostKey::parse_shown(shown).filter(|key| (20..=64).contains(&id.len()) && key.has_signed(id, signature));
        Ok(Self { id: id.into(), shown: shown.into(), hosts: known.hosts_with(&key.ok_or(UNPROVEN)?) })
    }

    /// Whether a request to sign is for the data of RFC 4252, section 7, in this session, and for nothing more.
    fn check_login(&self, mut request: Fields) -> Option<()> {
        let (key, mut data, _flags) = (request.string()?, Fields(request.string()?), request.number()?);
        let (id, kind, _user, service) = (data.string()?, data.byte()?, data.string()?, data.string()?);
        let (method, is_signed, _algorithm, signer) = (data.string()?, data.byte()?, data.string()?, data.string()?);
        let is_by_key = match method {
            b"publickey" => true,
            b"publickey-hostbound-v00@openssh.com" => data.string()? == self.shown,
            _ => false,
        };
        let is_login = kind == USERAUTH_REQUEST && service == b"ssh-connection" && is_by_key && is_signed == 1;
        (is_login && id == self.id && signer == key).then_some(()).and(data.end()).and(request.end())
    }
}
