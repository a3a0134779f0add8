//! The courier: the keeper's child that runs a backend's program, and carries the lanes over it.
//!
//! For another machine it also keeps the mirror. No call is reported as ended until its changes are here, so a link that
//! breaks loses only the work of calls that were still running.

use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread::JoinHandle;
use std::time::Duration;

use sandtree_error::{Error, Result};
use sandtree_mirror::{Folder, Near};
use sandtree_policy::BackendKind;
use sandtree_protocol::{CallId, Channel, Denial, Event, Request, Waiting};

use super::brief::{self, Answer, Brief, Order};
use super::carrier::Pipes;
use super::lanes::{self, Ends};
use super::layered::Supply;
use super::route::{self, Peer, Route};
use super::{Outing, bootstrap, driver};

/// How long the steward has for an order.
const PATIENCE: Duration = Duration::from_secs(40);

/// How long the mirror may be silent, which covers hashing a very large file.
const MIRROR_PATIENCE: Duration = Duration::from_secs(1800);

/// Stands between the keeper and the supervisor of another machine.
struct Mirror {
    near: Near,
    keeper: Channel,
    supervisor: Channel,
}

struct Courier<'a> {
    steward: Channel,
    mirror: Option<Mirror>,
    /// Only where the far side has layers too.
    supply: Option<&'a Supply>,
    is_paused: bool,
    /// Whether the last push has left nothing for the next.
    is_pushed: bool,
}

/// Why the sandbox has ended.
enum Trouble {
    /// The stream has ended, of which the backend's program has more to say.
    Ended,
    Seen(String),
    Told(Error),
}

impl From<io::Error> for Trouble {
    fn from(cause: io::Error) -> Self {
        let has_ended = matches!(cause.kind(), UnexpectedEof | BrokenPipe | ConnectionReset);
        if has_ended { Self::Ended } else { Self::Seen(cause.to_string()) }
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        if error.code == "link_lost" { Self::Ended } else { Self::Told(error) }
    }
}

/// Answers the keeper's orders, and first of all says whether the sandbox has started, and is fenced from outside.
pub fn serve(outing: &Outing, supply: Option<&Supply>, mut keeper: Channel, lanes: [OwnedFd; 2]) {
    let outcome = route::take(outing).and_then(|(bearer, route)| {
        let (is_fenced_outside, mut pump, mut has_begun) = (route.is_fenced_outside(outing), None, false);
        let Route { mut pipes, peer, setting, mirrored } = route;
        let work = || {
            let installed = outing.site.backend.supervisor.as_deref();
            (outing.site.backend.kind == BackendKind::Hosted).then(|| pipes.send(driver::PREAMBLE)).transpose()?;
            (peer == Peer::Shell)
                .then(|| bootstrap::become_sandtree(&mut pipes, installed, brief::ARGUMENT))
                .transpose()?;
            (peer != Peer::Greeted).then(|| pipes.greeting()).transpose()?;
            let mut courier = Courier::connect(pipes, mirrored, lanes, &mut pump)?;
            let supply = supply.filter(|_| !is_fenced_outside);
            let brief = Brief { seal: outing.seal, setting, consignment: supply.map(|it| it.consignment.clone()) };
            match supply {
                Some(supply) => courier.begin_on_layers(brief, supply)?,
                None => courier.begin(brief)?,
            }
            keeper.send(&Result::<bool>::Ok(is_fenced_outside));
            has_begun = true;
            courier.attend(&mut keeper)
        };
        let worked = work();
        let said = bearer.finish(outing, matches!(worked, Err(Trouble::Ended)));
        let broke = pump.filter(JoinHandle::is_finished).and_then(|pump| pump.join().ok()?.err());
        worked.map_err(|trouble| explain(outing, trouble, broke.map(|it| it.to_string()).or(said), has_begun))
    });
    keeper.send(&outcome.map(|()| Answer::Done));
    keeper.flush();
}

fn explain(Outing { site, .. }: &Outing, trouble: Trouble, said: Option<String>, has_begun: bool) -> Error {
    let (name, kind) = (&site.backend.name, site.backend.kind);
    let why = match (trouble, said) {
        (Trouble::Told(error), _) => return error,
        (Trouble::Seen(seen), _) => seen,
        (Trouble::Ended, said) => said.unwrap_or_else(|| "it no longer answers".into()),
    };
    match kind {
        _ if !has_begun => site.failure("start the sandbox", why),
        _ if kind.is_machine() => Error::new(
            "link_lost",
            format!("the link of the backend \"{name}\" has broken: {why}"),
            "all that earlier calls wrote is here, and the next call connects again",
        ),
        _ => Error::new(
            "backend_lost",
            format!("the backend \"{name}\" has lost the sandbox: {why}"),
            "the next call starts it again, with all that earlier calls wrote; a command that was running is not run again",
        ),
    }
}

impl<'a> Courier<'a> {
    fn connect(
        pipes: Pipes,
        mirrored: Vec<Folder>,
        [mut supervisor, doorman]: [OwnedFd; 2],
        pump: &mut Option<JoinHandle<io::Result<()>>>,
    ) -> io::Result<Self> {
        let ((steward, orders), (near, far)) = (UnixStream::pair()?, UnixStream::pair()?);
        let mut mirror = None;
        if !mirrored.is_empty() {
            let (ours, theirs) = UnixStream::pair()?;
            near.set_read_timeout(Some(MIRROR_PATIENCE))?;
            let keeper = Channel::new(std::mem::replace(&mut supervisor, theirs.into()));
            mirror = Some(Mirror { near: Near::new(near, mirrored), keeper, supervisor: Channel::new(ours) });
        }
        let (link, ends) =
            (pipes.into_link()?, Ends { orders: orders.into(), supervisor, doorman, mirror: far.into() });
        *pump = Some(std::thread::Builder::new().spawn(move || lanes::carry(link, ends))?);
        Ok(Self { steward: Channel::new(steward), mirror, supply: None, is_paused: false, is_pushed: false })
    }

    fn ask(&mut self, order: &Order, patience: Duration) -> Result<Answer, Trouble> {
        Ok(brief::ask(&mut self.steward, order, patience).ok_or(Trouble::Ended)??)
    }

    fn order(&mut self, order: &Order) -> Result<(), Trouble> {
        self.ask(order, PATIENCE).map(drop)
    }

    fn push(&mut self) -> Result<(), Trouble> {
        self.is_pushed = self.mirror.as_mut().map(|it| it.near.push()).transpose()?.is_some_and(|it| it.deferred == 0);
        Ok(())
    }

    /// Gives whether all has come.
    fn pull(&mut self) -> Result<bool, Trouble> {
        let received = self.mirror.as_mut().map(|mirror| mirror.near.pull()).transpose()?;
        Ok(received.is_some_and(|received| received.deferred == 0 && received.too_deep == 0))
    }

    fn start_over(&mut self, folders: Vec<Folder>) -> Vec<Folder> {
        self.mirror.as_mut().map(|mirror| mirror.near.start_over(folders)).unwrap_or_default()
    }

    fn size(&self) -> u64 {
        self.mirror.as_ref().map_or(0, |mirror| mirror.near.size())
    }

    /// The steward may have to wait for a parcel that another courier is sending.
    fn begin_on_layers(&mut self, brief: Brief, supply: &'a Supply) -> Result<(), Trouble> {
        let (plain, mut least) = (self.start_over(Vec::new()), 0);
        let mut answer = self.ask(&Order::Brief(brief.into()), MIRROR_PATIENCE)?;
        while let Answer::Lacks(number) = answer {
            let parcel = supply.parcel(number).filter(|_| number >= least);
            self.start_over(parcel.ok_or_else(|| Trouble::Seen("it asks for a layer that was not offered".into()))?);
            // Another reader's loan of a permission can get in the way for a moment.
            for _ in 0..3 {
                self.push()?;
                if self.is_pushed {
                    break;
                }
            }
            if !self.is_pushed && supply.is_layer(number) {
                return Err(Trouble::Seen("some of its files cannot be read here".into()));
            }
            least = number + 1;
            answer = self.ask(&Order::Shelve { size: self.size(), is_whole: self.is_pushed }, MIRROR_PATIENCE)?;
        }
        self.supply = matches!(answer, Answer::Stocked { .. }).then_some(supply);
        self.start_over(if let Answer::Stocked { has_top } = answer {
            supply.over_layers(plain, has_top)
        } else {
            plain
        });
        self.push().and_then(|()| self.order(&Order::Begin))
    }

    fn begin(&mut self, brief: Brief) -> Result<(), Trouble> {
        // The files set out at once. If they find no mirror there, the answer says why.
        self.steward.send(&Order::Brief(brief.into()));
        self.steward.flush();
        let pushed = (self.steward.backlog() == 0).then(|| self.push());
        brief::hear(&mut self.steward, PATIENCE).ok_or(Trouble::Ended)??;
        pushed.unwrap_or_else(|| self.push())?;
        self.order(&Order::Begin)
    }

    /// Returns when the keeper has ordered the end, or has gone.
    fn attend(&mut self, keeper: &mut Channel) -> Result<(), Trouble> {
        loop {
            keeper.flush();
            let mut waiting = Waiting::default();
            let between = self.mirror.iter().flat_map(|mirror| [&mirror.keeper, &mirror.supervisor]);
            for channel in [&*keeper, &self.steward].into_iter().chain(between) {
                waiting.add(channel.as_fd(), channel.interest(), ());
            }
            waiting.until(None)?;
            let is_open = self.pass_on()?;
            if !self.steward.fill() || self.steward.take::<Result<Answer>>()?.is_some() {
                return Err(Trouble::Ended);
            }
            let is_there = keeper.fill() && is_open;
            let answer = match keeper.take()? {
                Some(Order::Pause) => {
                    self.order(&Order::Pause).and_then(|()| self.pull())?;
                    self.is_paused = true;
                    Answer::Done
                }
                Some(Order::Resume) => {
                    self.push().and_then(|()| self.order(&Order::Resume))?;
                    self.is_paused = false;
                    Answer::Done
                }
                Some(Order::Count) if self.supply.is_some() && !self.is_paused => self.ask(&Order::Count, PATIENCE)?,
                Some(Order::Count) => Answer::Done,
                None if is_there => continue,
                _ => return self.end(),
            };
            keeper.send(&Result::<Answer>::Ok(answer));
        }
    }

    fn end(&mut self) -> Result<(), Trouble> {
        self.order(&Order::End)?;
        // What a merge that was cut short has written here must not be taken for older than the far side's.
        if self.is_paused {
            self.push()?;
        }
        let (is_equal, size) = (self.pull()? && self.is_pushed, self.size());
        // One who had it paused may still be writing here.
        if let Some(supply) = self.supply.filter(|_| is_equal && !self.is_paused) {
            supply.label_top(|key| self.order(&Order::Keep { key, size }).is_ok());
        }
        Ok(())
    }

    /// Gives whether the keeper and the supervisor are both still there.
    fn pass_on(&mut self) -> Result<bool, Trouble> {
        let Some(Mirror { near, keeper, supervisor }) = &mut self.mirror else { return Ok(true) };
        let is_open = keeper.fill() & supervisor.fill();
        while let Some(message @ (_, _)) = keeper.take::<(CallId, Request)>()? {
            // A merge writes files here, and then has git inside go on from them.
            if self.is_paused && matches!(message.1, Request::Start { .. }) {
                near.push()?;
            }
            supervisor.send(&message);
        }
        supervisor.flush();
        while let Some(message @ (_, _)) = supervisor.take::<(CallId, Event)>()? {
            if matches!(message.1, Event::Ended(_) | Event::Gone) {
                keeper.flush();
                if near.pull_quickly()?.too_deep > 0 {
                    keeper.send(&(message.0, Event::Denied(Denial::DeepPath)));
                }
            }
            keeper.send(&message);
        }
        keeper.flush();
        match keeper.backlog() > 64 << 20 {
            true => Err(Trouble::Seen("it sends more than it was asked for".into())),
            false => Ok(is_open),
        }
    }
}
