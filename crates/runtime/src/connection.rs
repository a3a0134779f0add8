//! A client's side of a call: reaches the keeper, starting it where there is none.
//!
//! Whoever gets the sandbox's lock starts the keeper, and all others wait for its socket, so it starts exactly once.

use std::cell::RefCell;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::Pid;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Lock, Tree, fd_path, optional};
use sandtree_protocol::{Call, Channel, Denial, Event, Request, VERSION};

use crate::keeper::{self, CONTROL, Lifetime, Purpose};
use crate::{Name, Project, Sandbox};

const RETRY: Duration = Duration::from_millis(1);

/// A call that the keeper has taken.
pub struct Connection {
    pub channel: Channel,
    /// The keeper has said that no process is left, and that it takes no more calls.
    pub is_idle: bool,
    /// The last thing that the call was denied.
    pub denial: Option<Denial>,
}

/// Keeps a sandbox live between calls that would each let it stop.
pub(crate) struct Hold(pub Channel);

impl Drop for Hold {
    fn drop(&mut self) {
        // The keeper hangs up once it has decided whether to stop.
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Write);
        while let Ok(Some::<Event>(_)) = self.0.wait() {}
    }
}

/// A live sandbox's workspace, as it is mounted inside.
pub(crate) struct Opened {
    pub tree: Rc<Tree>,
    pub init: Pid,
    _lock: Rc<OwnedFd>,
    hold: RefCell<Hold>,
}

impl Opened {
    /// For a request that is answered with `Done`.
    pub fn ask(&self, request: &Request) -> Result<()> {
        let Hold(keeper) = &mut *self.hold.borrow_mut();
        keeper.send(request);
        match hear(keeper)? {
            Some(Event::Done) => Ok(()),
            Some(Event::Failed(error)) => Err(error),
            _ => Err(Connection::lost()),
        }
    }
}

impl Connection {
    pub fn lost() -> Error {
        Error::new(
            "sandbox_lost",
            "the sandbox was stopped before the command ended",
            "its files are kept, and the next call starts it again",
        )
    }

    /// `None` where the keeper went away without having taken the call.
    pub(crate) fn begin(mut channel: Channel, call: &Call) -> Result<Option<Self>> {
        channel.send(&Request::Start { version: VERSION, call: Box::new(call.clone()) });
        match hear(&mut channel)? {
            Some(Event::Failed(error)) => Err(error),
            reply => Ok(reply.map(|_| Self { channel, is_idle: false, denial: None })),
        }
    }
}

/// Waits for a keeper's next event. `None` where it has hung up.
pub(crate) fn hear(keeper: &mut Channel) -> Result<Option<Event>> {
    keeper.wait().doing(|| "talk to the sandbox's keeper")
}

/// For work that changes nothing in a sandbox: where its keeper is lost meanwhile, it is done once more.
pub(crate) fn repeatable<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    work().or_else(
        |error| if error.code == Connection::lost().code || is_site_lost(&error) { work() } else { Err(error) },
    )
}

/// Whether a container, a pod or a link has gone by itself. The next call then starts from the last saved files.
pub fn is_site_lost(error: &Error) -> bool {
    matches!(&*error.code, "backend_lost" | "link_lost")
}

/// The path to a socket can only be short, so it is reached through the folder's descriptor. `None` where no keeper
/// listens, which is worth waiting for as an error is not.
fn connect(folder: &Path) -> Result<Option<Channel>> {
    match Tree::open(folder).and_then(|folder| UnixStream::connect(fd_path(folder.as_fd()).join(CONTROL))) {
        Err(cause) if matches!(Errno::from_io_error(&cause), Some(Errno::MFILE | Errno::NFILE | Errno::ACCESS)) => {
            Err(Error::io("connect to the sandbox's keeper", &cause))
        }
        socket => Ok(socket.ok().map(Channel::new)),
    }
}

impl Project {
    pub(crate) fn connect(&self, name: &Name) -> Option<Channel> {
        self.try_connect(name).ok()?
    }

    /// For a caller that tries again until a keeper answers.
    pub(crate) fn try_connect(&self, name: &Name) -> Result<Option<Channel>> {
        connect(&self.folder_of(name))
    }

    pub(crate) fn is_live(&self, name: &Name) -> bool {
        self.connect(name).is_some()
    }

    /// Ends every process of the sandbox: TERM, and KILL after two seconds. Gives its lock, and whether it was live.
    pub(crate) fn halt(&self, name: &Name) -> Result<(Lock, bool)> {
        let folder = self.folder_of(name);
        let mut was_live = false;
        loop {
            match optional(Lock::attempt(&folder))
                .doing(|| format!("lock \"{name}\""))?
                .ok_or_else(|| self.no_such(name))?
            {
                Some(lock) => return crate::starts::clear_earlier(&folder).map(|_| (lock, was_live)),
                None => {
                    if let Some(mut keeper) = connect(&folder)? {
                        was_live = true;
                        keeper.send(&Request::Stop);
                        while let Ok(Some::<Event>(_)) = keeper.wait() {}
                    }
                    std::thread::sleep(RETRY);
                }
            }
        }
    }

    /// Ends the processes of the sandbox and of its descendants, and keeps their files. Gives whether any was live.
    pub fn stop(&self, name: &Name) -> Result<bool> {
        let was_live = self.tell_to_stop(&[vec![name.clone()], self.descendants(name)?].concat());
        let (_, was_halted) = self.halt(name)?;
        Ok(self.halt_descendants(name)? || was_halted || was_live)
    }

    /// All are told at once, so that they share one grace period. Gives whether any was live.
    pub(crate) fn tell_to_stop(&self, names: &[Name]) -> bool {
        let told: Vec<Channel> = names.iter().filter_map(|name| self.connect(name)).collect();
        let was_live = !told.is_empty();
        for mut keeper in told {
            keeper.send(&Request::Stop);
            keeper.flush();
        }
        was_live
    }
}

impl Sandbox<'_> {
    /// For when there is no keeper. If the last one has shared its lock with us, no other can start.
    fn require_not_opened(&self) -> Result<()> {
        let mut opened = self.project.opened.borrow_mut();
        opened.retain(|(_, lock)| lock.strong_count() > 0);
        if opened.iter().any(|(id, _)| *id == self.record.id) { Err(Connection::lost()) } else { Ok(()) }
    }

    /// Gives the channel, and whether this process started the keeper at its other end.
    fn reach(&self, purpose: Purpose) -> Result<(Channel, bool)> {
        loop {
            if let Some(channel) = connect(&self.folder)? {
                return Ok((channel, false));
            }
            self.require_not_opened()?;
            let lock = optional(Lock::attempt(&self.folder)).doing(|| format!("lock \"{}\"", self.name))?;
            match lock.ok_or_else(|| self.project.no_such(&self.name))? {
                // Read again under the lock, since the name may have gone to another sandbox meanwhile.
                Some(lock) => {
                    return Ok((
                        keeper::start(&self.project.sandbox(&self.name)?, lock, Lifetime::Kept, purpose)?,
                        true,
                    ));
                }
                None => std::thread::sleep(RETRY),
            }
        }
    }

    /// Starts the sandbox if need be, and keeps it live until the result is dropped.
    pub(crate) fn open(&self) -> Result<Opened> {
        self.open_for(Purpose::Own)
    }

    pub(crate) fn open_for(&self, purpose: Purpose) -> Result<Opened> {
        loop {
            let (mut channel, is_ours) = self.reach(purpose)?;
            channel.send(&Request::Open);
            let (reply, descriptors) = channel.take_over().doing(|| "talk to the sandbox's keeper")?;
            match (reply, <[OwnedFd; 2]>::try_from(descriptors)) {
                (Some(Event::Opened(init)), Ok([tree, lock])) => {
                    let init = Pid::from_raw(init).ok_or_else(Connection::lost)?;
                    let lock = Rc::new(lock);
                    self.project.opened.borrow_mut().push((self.record.id.clone(), Rc::downgrade(&lock)));
                    return Ok(Opened { tree: Rc::new(tree.into()), init, _lock: lock, hold: Hold(channel).into() });
                }
                // The kernel drops the descriptors for which this process has no room.
                (Some(Event::Opened(_)), Err(_)) => {
                    return Err(Errno::MFILE).doing(|| format!("open \"{}\"", self.name));
                }
                (Some(Event::Failed(error)), _) => return Err(error),
                _ if is_ours => return Err(Connection::lost()),
                _ => std::thread::sleep(RETRY),
            }
        }
    }

    /// Gives the sandbox's lock if it has no process, and ends its keeper for that.
    pub(crate) fn lock_if_idle(&self) -> Result<Option<Lock>> {
        loop {
            if let Some(lock) = Lock::attempt(&self.folder).doing(|| format!("lock \"{}\"", self.name))? {
                return crate::starts::end_earlier(&self.folder).map(|()| Some(lock));
            }
            let Some(mut keeper) = self.project.try_connect(&self.name)? else {
                self.require_not_opened()?;
                std::thread::sleep(RETRY / 5);
                continue;
            };
            keeper.send(&Request::Yield);
            match hear(&mut keeper)? {
                Some(Event::Busy) => return Ok(None),
                Some(Event::Failed(error)) if error.code == "keeper_version" => return Err(error),
                _ => {}
            }
        }
    }

    pub(crate) fn hold(&self) -> Result<Hold> {
        Ok(Hold(self.reach(Purpose::Own)?.0))
    }

    pub fn call(&self, call: &Call) -> Result<Connection> {
        loop {
            let (channel, is_ours) = self.reach(Purpose::of(call))?;
            match Connection::begin(channel, call)? {
                Some(connection) => return Ok(connection),
                None if is_ours => return Err(Connection::lost()),
                None => std::thread::sleep(RETRY),
            }
        }
    }
}
