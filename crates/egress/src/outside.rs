//! What is taken from the host when a sandbox starts: the secrets' values, and the variables that describe its network.
//!
//! Only the egress process ever reads a value. No error quotes one.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};
use sandtree_error::{Error, Result};
use sandtree_files::ByteString;
use sandtree_policy::network::{Secret, SecretSource};
use sandtree_protocol::Waiting;
use serde::{Deserialize, Serialize};

const MIN_VALUE: usize = 6;
const MAX_VALUE: usize = 16 << 10;

/// Long enough to unlock a password manager.
const COMMAND_PATIENCE: Duration = Duration::from_secs(60);

#[rustfmt::skip]
const VARIABLES: &[&str] = &[
    "https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "SSH_AUTH_SOCK",
];

/// The host's variables for its proxy, its trust store and its ssh agent.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Surroundings(pub BTreeMap<ByteString, ByteString>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outside {
    pub(crate) surroundings: Surroundings,
    pub(crate) values: BTreeMap<String, ByteString>,
}

impl Surroundings {
    /// A relative path starts at `here`.
    pub fn from_environment(here: &Path) -> Self {
        Self::read(VARIABLES, here)
    }

    /// Only those for the trust store. A proxy's may have a password, which the keeper must not copy.
    pub fn for_trust(here: &Path) -> Self {
        Self::read(&["SSL_CERT_FILE", "SSL_CERT_DIR"], here)
    }

    fn read(names: &[&str], here: &Path) -> Self {
        let read = |&name: &&str| {
            let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
            let is_path = name == "SSL_CERT_FILE" || name == "SSH_AUTH_SOCK";
            Some((name.into(), if is_path { here.join(value).into_os_string() } else { value }.into()))
        };
        Self(names.iter().filter_map(read).collect())
    }

    pub(crate) fn path(&self, name: &str) -> Option<&Path> {
        self.0.get(&name.into()).map(ByteString::as_path)
    }

    /// In lower case or in upper.
    pub(crate) fn text(&self, name: &str) -> Option<String> {
        let value = self.0.get(&name.into()).or_else(|| self.0.get(&name.to_uppercase().as_str().into()))?;
        Some(String::from_utf8_lossy(value).into_owned())
    }
}

impl Outside {
    pub fn new(surroundings: Surroundings) -> Self {
        Self { surroundings, values: BTreeMap::new() }
    }

    /// From a [`Report::Lent`](crate::Report::Lent).
    pub fn from_loan(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    pub(crate) fn to_loan(&self) -> ByteString {
        ByteString(postcard::to_stdvec(self).unwrap_or_default())
    }

    /// Leaves it with the values of just these secrets, but for logins, which are read when they are used. Commands run in `home`.
    pub(crate) fn complete<'a>(
        &mut self,
        secrets: impl Iterator<Item = &'a Secret>,
        home: &Path,
        keeper: BorrowedFd,
    ) -> Result<()> {
        let mut lent = std::mem::take(&mut self.values);
        for secret in secrets {
            if !self.values.contains_key(&secret.name) && !matches!(secret.source, SecretSource::Login(_)) {
                let value = lent.remove(&secret.name).map_or_else(
                    || read(secret, home, Wait { keeper, deadline: Instant::now() + COMMAND_PATIENCE }),
                    Ok,
                )?;
                self.values.insert(secret.name.clone(), value);
            }
        }
        Ok(())
    }
}

/// When to give up on a source. The keeper speaks meanwhile only if the start has been given up.
#[derive(Clone, Copy)]
struct Wait<'a> {
    keeper: BorrowedFd<'a>,
    deadline: Instant,
}

fn read(secret: &Secret, home: &Path, wait: Wait) -> Result<ByteString> {
    let (source, hint, found) = match &secret.source {
        SecretSource::Variable(name) => (
            format!("the variable {name}"),
            format!("export {name} for the command that starts the sandbox; its value is never stored"),
            std::env::var_os(name).map(|value| value.into_encoded_bytes()).ok_or(io::Error::other("it is not set")),
        ),
        SecretSource::File(file) => {
            let read = File::open(file).and_then(|file| read_until(file, None, wait));
            (format!("the file {file}"), "put the value there, on one line".into(), read)
        }
        SecretSource::Login(login) => return sandtree_agents::login::read(login).map(|it| it.value.as_str().into()),
        SecretSource::Command(script) => (
            "its command".into(),
            format!("it must print the value, with no terminal: {script}"),
            run(script, home, wait),
        ),
    };
    let checked = found.and_then(|value| match value.trim_ascii() {
        [] => Err(io::Error::other("it is empty")),
        value if value.len() < MIN_VALUE => {
            Err(io::Error::other("it is under 6 bytes, which would be masked in any text; `env` passes a dummy"))
        }
        value if value.len() > MAX_VALUE => Err(io::Error::other("it is longer than 16 KiB")),
        value if value.iter().any(u8::is_ascii_control) => Err(io::Error::other("it is not one line of text")),
        value => Ok(value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value).into()),
    });
    checked.map_err(|cause| {
        Error::new("secret_missing", format!("cannot get the secret {} from {source}: {cause}", secret.name), hint)
    })
}

/// Up to its end, or to more than a value may have. It is also the end when `writer` is ready and nothing is left.
fn read_until(
    mut from: impl Read + AsFd,
    writer: Option<BorrowedFd>,
    Wait { keeper, deadline }: Wait,
) -> io::Result<Vec<u8>> {
    let (mut value, mut chunk) = (Vec::new(), [0; 4096]);
    while value.len() <= 2 * MAX_VALUE {
        match first_ready([Some(from.as_fd()), writer], Wait { keeper, deadline })? {
            0 if let count @ 1.. = from.read(&mut chunk)? => value.extend(&chunk[..count]),
            _ => break,
        }
    }
    Ok(value)
}

fn first_ready(sources: [Option<BorrowedFd>; 2], Wait { keeper, deadline }: Wait) -> io::Result<usize> {
    let mut waiting = Waiting::default();
    for (at, source) in sources.into_iter().chain([Some(keeper)]).enumerate() {
        source.into_iter().for_each(|source| waiting.add(source, PollFlags::IN, at));
    }
    match waiting.until(Some(deadline))?.first() {
        Some(&at) if at < sources.len() => Ok(at),
        _ => Err(io::Error::other("it has not ended after 60 s")),
    }
}

/// What it says on standard error is dropped, since a trace would have the value in it. It may leave a daemon running.
fn run(script: &str, home: &Path, wait: Wait) -> io::Result<Vec<u8>> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).current_dir(home).process_group(0);
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (pid, output) = (Pid::from_child(&child), child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
    let value = pidfd_open(pid, PidfdFlags::empty()).map_err(io::Error::from).and_then(|ended| {
        let value = read_until(output, Some(ended.as_fd()), wait)?;
        first_ready([Some(ended.as_fd()), None], wait).map(|_| value)
    });
    if value.is_err() {
        let _ = rustix::process::kill_process_group(pid, Signal::KILL);
    }
    let (status, value) = (child.wait()?, value?);
    if status.success() { Ok(value) } else { Err(io::Error::other(format!("it ended with {status}"))) }
}
