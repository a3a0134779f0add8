//! Asks a pool's warden for a place in a pod, starting the warden where there is none.
//!
//! A pool is the pods that one state folder has on one backend, under one pair of caps. Its folder is locked by its warden.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use sandtree_error::{Context, Error, Result};
use sandtree_files::{Digest, HostPath, Lock, Tree, durable, fd_path, optional};
use sandtree_policy::{Backend, Policy};
use sandtree_protocol::Channel;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Model;
use crate::site::carrier::Pipes;
use crate::site::{Site, brief, roster};

/// The warden's. Its working folder is the pool's, and on its input come the folder's lock and its listener.
pub const ARGUMENT: &str = "--warden";

/// In a pool's folder, for as long as the pool may have pods.
pub const CHARTER: &str = "charter.json";

const POOLS: &str = "pools";
const SOCKET: &str = "socket";

/// A warden that is leaving hangs up on those who came too late.
const TRIES: usize = 5;

/// How long the warden has to find out why a pod has gone.
const INQUEST: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caps {
    pub capacity: Option<u64>,
    pub most: Option<u64>,
}

impl Caps {
    pub fn of(policy: &Policy) -> Self {
        Self { capacity: policy.container_capacity(), most: policy.max_containers() }
    }
}

/// All that a pool is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Charter {
    pub backend: Backend,
    pub caps: Caps,
    /// Stands for the state folder.
    pub owner: String,
    version: String,
}

/// Each is answered with a `Result`.
#[derive(Serialize, Deserialize)]
pub enum Wish {
    /// With a lane for the steward. It is answered with a [`Seat`], which lasts until the asker hangs up, and later
    /// with why the pod was lost, if it is.
    Seat {
        model: Model,
        /// The sandbox's folder, and its parent's.
        sandbox: HostPath,
        parent: Option<HostPath>,
        /// It then passes the caps, since those who hold the seats may be waiting for it.
        is_errand: bool,
    },
    /// Whether sandboxes on this image share pods.
    Study(String),
    /// Ends the pods that nobody uses, and gives their number once they have gone.
    Drain,
}

#[derive(Serialize, Deserialize)]
pub struct Seat {
    pub pod: String,
    /// Whether the sandbox is confined within the pod.
    pub confines: bool,
}

pub struct Tenancy(Channel);

type Environment<'a> = Option<&'a [(OsString, OsString)]>;

impl Charter {
    pub fn new(state: &Path, site: &Site, caps: Caps) -> Result<Self> {
        Ok(Self { backend: site.backend.clone(), caps, owner: roster::owner(state)?, version: brief::version() })
    }

    /// Labels the pool's pods, and names its folder.
    pub fn key(&self) -> String {
        format!("{:.20}", Digest::of(&serde_json::to_vec(self).unwrap_or_default()).to_string())
    }

    fn start_warden(&self, folder: &Path, socket: &Path, lock: &Lock, environment: Environment) -> Result<()> {
        durable::save_unsynced(&folder.join(CHARTER), self)?;
        let start = || {
            optional(fs::remove_file(socket))?;
            let (listener, (ours, theirs)) = (UnixListener::bind(socket)?, UnixStream::pair()?);
            let mut command = Command::new("/proc/self/exe");
            environment.into_iter().for_each(|all| _ = command.env_clear().envs(all.iter().cloned()));
            command.arg0("sandtree").arg(ARGUMENT).current_dir(folder).stdin(OwnedFd::from(theirs));
            let mut starter = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            Channel::new(ours).hand_over(&(), &[lock.as_fd(), listener.as_fd()]);
            starter.wait().map(drop)
        };
        start().doing(|| "start the process that keeps the pods")
    }

    fn reach(&self, folder: &Path, environment: Environment) -> Result<Channel> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let tree = made.and_then(|()| Tree::open(folder)).doing(|| format!("make {}", folder.display()))?;
        let socket = fd_path(tree.as_fd()).join(SOCKET);
        for _ in 0..30_000 {
            if let Ok(stream) = UnixStream::connect(&socket) {
                return Ok(Channel::new(stream));
            }
            match Lock::attempt(folder).doing(|| "lock the pool")? {
                Some(lock) => self.start_warden(folder, &socket, &lock, environment)?,
                None => std::thread::sleep(Duration::from_millis(2)),
            }
        }
        Err(self.warden_lost())
    }

    fn warden_lost(&self) -> Error {
        let message = format!("the process that keeps the pods of \"{}\" does not answer", self.backend.name);
        Error::new("backend_failed", message, "nothing has run; try again")
    }

    fn ask<T: DeserializeOwned>(
        &self,
        state: &Path,
        (wish, passed): (&Wish, &[BorrowedFd]),
        environment: Environment,
    ) -> Result<(T, Channel)> {
        for _ in 0..TRIES {
            let mut warden = self.reach(&state.join(POOLS).join(self.key()), environment)?;
            warden.hand_over(&(), passed).then(|| warden.send(wish));
            if let Ok(Some(answer)) = warden.wait::<Result<T>>() {
                return answer.map(|answer| (answer, warden));
            }
        }
        Err(self.warden_lost())
    }

    /// Starts a pod to find out, unless the warden knows.
    pub fn shares_pods(&self, state: &Path, image: &str) -> Result<bool> {
        self.ask(state, (&Wish::Study(image.into()), &[]), None).map(|(shares, _)| shares)
    }

    /// Gives how many pods have gone. A new warden first removes those of one that was killed.
    pub fn drain(&self, state: &Path) -> Result<usize> {
        self.ask(state, (&Wish::Drain, &[]), None).map(|(count, _)| count)
    }
}

/// Drains each pool that may have pods.
pub fn drain_all(state: &Path) -> Vec<Result<usize>> {
    let folders = fs::read_dir(state.join(POOLS)).into_iter().flatten().flatten().map(|entry| entry.path());
    let charter = |folder: PathBuf| durable::load::<Charter>(&folder.join(CHARTER)).transpose();
    folders.filter_map(charter).map(|charter| charter?.drain(state)).collect()
}

impl Tenancy {
    /// Waits for a seat, and gives the stream to the steward there.
    pub fn begin(
        charter: &Charter,
        state: &Path,
        wish: &Wish,
        environment: Environment,
    ) -> Result<(Self, Seat, Pipes)> {
        let (ours, theirs) = UnixStream::pair().doing(|| "connect to the pod")?;
        let (seat, warden) = charter.ask(state, (wish, &[theirs.as_fd()]), environment)?;
        Ok((Self(warden), seat, Pipes::of_socket(ours).doing(|| "connect to the pod")?))
    }

    /// For a stream that has ended by itself.
    pub fn why_lost(&mut self) -> String {
        let said = self.0.wait_until(Instant::now() + INQUEST).ok().flatten();
        said.unwrap_or_else(|| "its processes in the pod have ended, or the one that keeps the pods has".into())
    }
}
