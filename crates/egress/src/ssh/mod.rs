//! Stands between a sandbox and the user's ssh agent, and lets the agent sign logins to certain hosts and nothing else.
//!
//! The client is hostile. The agent and the user's `known_hosts` are trusted, and so is an allowed host: one that signs
//! the id of another host's session gets a login to that host signed. A refused request never reaches the agent.

mod filter;
mod host_key;
mod known_hosts;
#[cfg(test)]
mod tests;
mod wire;

use std::io;
use std::path::Path;

use sandtree_policy::network::Target;
use tokio::net::UnixStream;

use filter::{Filter, Step};
pub use known_hosts::KnownHosts;
use wire::{FAILURE, Incoming, SIGN_RESPONSE, SUCCESS};

/// Serves one connection until it ends. `is_allowed` is asked anew for each signature. `report` hears of each
/// signature and each refusal before the client does.
pub async fn serve(
    mut client: UnixStream,
    agent: &Path,
    known: &KnownHosts,
    is_allowed: impl Fn(&Target) -> bool,
    report: impl Fn(Result<&Target, &str>),
) -> io::Result<()> {
    let (mut filter, mut agent) = (Filter::new(known), Agent { socket: agent, stream: None });
    loop {
        let request = match wire::receive(&mut client).await? {
            Incoming::Message(request) => request,
            Incoming::Closed => return Ok(()),
            Incoming::TooLong => {
                report(Err("a request to the agent is too long"));
                return wire::send(&mut client, &[FAILURE]).await;
            }
        };
        let step = filter.judge(&request, &is_allowed);
        let answer = match step {
            Ok(Step::List) => agent.ask(&request).await.ok_or(UNREACHABLE),
            Ok(Step::Bind { is_known }) => {
                // For keys that the user has limited with `ssh-add -h`. Other agents do not know the request.
                if is_known {
                    agent.ask(&request).await;
                }
                Ok(vec![SUCCESS])
            }
            Ok(Step::Sign(host)) => match agent.ask(&request).await {
                Some(answer) if answer.first() == Some(&SIGN_RESPONSE) => {
                    report(Ok(host));
                    Ok(answer)
                }
                Some(_) => Err("your agent declined to sign"),
                None => Err(UNREACHABLE),
            },
            Err(why) => Err(why),
        };
        let answer = answer.inspect_err(|why| report(Err(why))).unwrap_or_else(|_| vec![FAILURE]);
        wire::send(&mut client, &answer).await?;
    }
}

const UNREACHABLE: &str = "your agent does not answer at the SSH_AUTH_SOCK that the sandbox was started with";

/// The user's agent. It ties a bind to a connection, so each client has its own, made when first needed.
struct Agent<'a> {
    socket: &'a Path,
    stream: Option<UnixStream>,
}

impl Agent<'_> {
    /// A connection that fails is dropped, since some agents hang up on a request that they do not know.
    async fn ask(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => UnixStream::connect(self.socket).await.ok()?,
        };
        wire::send(&mut stream, request).await.ok()?;
        let Ok(Incoming::Message(answer)) = wire::receive(&mut stream).await else { return None };
        self.stream = Some(stream);
        Some(answer)
    }
}

/// How many of one connection's `messages` would be signed for `host`. `None` where `known_hosts` has no key for it.
#[doc(hidden)]
pub fn count_signatures(host: Target, known_hosts: &str, messages: &[&[u8]]) -> Option<usize> {
    let known = KnownHosts::among(&[host], known_hosts).ok()?;
    let mut filter = Filter::new(&known);
    Some(messages.iter().filter(|message| matches!(filter.judge(message, |_| true), Ok(Step::Sign(_)))).count())
}
