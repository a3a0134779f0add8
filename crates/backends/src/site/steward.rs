//! The steward: what a backend's program runs. It starts the supervisor, and ends all when its stream ends.
//!
//! One process carries the lanes. Its child obeys the orders, and is the ancestor of all else.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::RecvFlags;
use rustix::process::{DumpableBehavior, Pid, Signal, WaitOptions, getpid, getppid, wait};
use sandtree_error::{Context, Result};
use sandtree_files::HostPath;
use sandtree_policy::Seal;
use sandtree_protocol::{Channel, Confinement, Event, Observed, SETUP, Variables, descriptors};
use sandtree_supervisor::{Moved, signal_descendants};
use sandtree_sys::memory::Title;
use sandtree_sys::process::{Namespaces, adopt_orphans, fork};

use super::brief::{self, Answer, Brief, Far, Housing, Order, Setting};
use super::far::{Lodging, TOP};
use super::lanes::{self, Ends};
use super::layered::Stock;
use super::pod::hall;
use super::{member, unmounted};
use crate::Zone;
use crate::native::{self, Launched};
use crate::pause::{self, Pause};

const STOCKING: &str = "keep the layers in the pod";

/// Serves as the steward, where this process was run for that. Gives the exit status.
pub fn serve_if_asked() -> Option<u8> {
    let serve = match std::env::args_os().nth(1)?.to_str()? {
        brief::ARGUMENT => serve,
        member::ARGUMENT => member::serve,
        hall::ARGUMENT => hall::serve,
        _ => return None,
    };
    Some(serve().inspect_err(|error| eprintln!("sandtree's steward: {error}")).is_err().into())
}

/// Says the first line, which ends in `rest`, and takes standard input and output for the link.
pub(super) fn greet(rest: &str) -> io::Result<(OwnedFd, OwnedFd)> {
    let (input, output) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    let line = format!("\n{}{}", brief::GREETING, format!("{} {rest}", brief::version()).trim_end()) + "\n";
    File::from(output.try_clone()?).write_all(line.as_bytes())?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null).and_then(|()| rustix::stdio::dup2_stdout(&null))?;
    Ok((input, output))
}

fn serve() -> io::Result<()> {
    let (input, output) = greet("")?;
    let pair = || UnixStream::pair().map(|(one, other)| (OwnedFd::from(one), OwnedFd::from(other)));
    let (a, b, c, d) = (pair()?, pair()?, pair()?, pair()?);
    let keep = [&a.1, &b.1, &c.1, &d.1].map(AsRawFd::as_raw_fd);
    let theirs = Ends { orders: a.1, supervisor: b.1, doorman: c.1, mirror: d.1 };
    let child = fork(Namespaces::empty(), &keep, || i32::from(obey(theirs).is_none()))?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let ours = Ends { orders: a.0, supervisor: b.0, doorman: c.0, mirror: d.0 };
    // As pid 1, this gets the orphans that nobody else could adopt.
    let reap = move || {
        while retry_on_intr(|| wait(WaitOptions::empty())).is_ok_and(|it| it.is_some_and(|it| it.0 != child)) {}
    };
    let reaper = std::thread::Builder::new().spawn(reap)?;
    let carried = lanes::carry(Channel::over_pipes(input, output)?, ours);
    let _ = reaper.join();
    carried
}

/// Kills all below this process but `spared`, and waits until they are gone.
fn end_all(spared: &[Pid]) {
    while signal_descendants(getpid(), spared, Signal::KILL) {
        if !matches!(wait(WaitOptions::NOHANG), Ok(Some(_))) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Dropping this ends every process, and then removes the far folder.
#[derive(Default)]
struct Household {
    pause: Option<Pause>,
    supervisor: Option<Pid>,
    launched: Option<Launched>,
    mirror: Option<Pid>,
    stock: Option<Stock>,
    lodging: Option<Lodging>,
}

fn obey(Ends { orders, supervisor, doorman, mirror }: Ends) -> Option<()> {
    let (mut orders, mut household) = (Channel::new(orders), Household::default());
    let adopts = adopt_orphans().ok()?;
    let orphans = || {
        let of_init = if adopts || getppid() != Some(Pid::INIT) { Vec::new() } else { pause::children(Pid::INIT) };
        // gVisor lists a process's threads among its children.
        let is_ours = |other: &Pid| *other == getpid() || Path::new(&format!("/proc/1/task/{other}")).exists();
        of_init.into_iter().filter(|other| !is_ours(other)).collect()
    };
    let Order::Brief(brief) = orders.wait().ok()?? else { return None };
    let mut answer = household.lodge(&brief, mirror);
    loop {
        orders.send(&answer);
        answer = match orders.wait().ok()?? {
            Order::Shelve { size, is_whole } => household.stock.as_mut()?.shelve(size, is_whole).doing(|| STOCKING),
            Order::Begin => break,
            _ => return None,
        };
    }
    orders.send(&household.begin(*brief, supervisor, doorman).map(|()| Answer::Done));
    while let Some(order) = orders.wait().ok()? {
        household.pause = None;
        let mut answer = Ok(Answer::Done);
        match order {
            Order::Pause => household.pause = household.supervisor.map(|top| Pause::with_orphans(top, &orphans)),
            Order::End => household.end(),
            Order::Keep { key, size } => {
                answer = household.stock.as_mut()?.keep(&key, size).doing(|| STOCKING).and(answer)
            }
            Order::Count if household.launched.as_ref().is_some_and(|it| pause::children(it.pid()).is_empty()) => {
                answer = Ok(Answer::Idle)
            }
            _ => {}
        }
        orders.send(&answer);
    }
    Some(())
}

impl Household {
    fn lodge(&mut self, brief: &Brief, stream: OwnedFd) -> Result<Answer> {
        let Setting::Far(far) = &brief.setting else { return Ok(Answer::Done) };
        let lodging = self.lodging.insert(Lodging::take(far)?);
        // First, so that the mirror will see the overlay.
        self.stock = brief.consignment.clone().map_or(Ok(None), |wanted| lodging.stock(wanted)).doing(|| STOCKING)?;
        let (keep, blobs) = ([stream.as_raw_fd()], lodging.blobs());
        let steward = getpid();
        let mapped = || pause::mapped_names_below(steward);
        let serve =
            || i32::from(sandtree_mirror::serve(stream.into(), &lodging.folder, blobs.as_deref(), &mapped).is_err());
        self.mirror = Some(fork(Namespaces::empty(), &keep, serve).doing(|| "start a process")?);
        self.stock.as_mut().map_or(Ok(Answer::Done), Stock::gather).doing(|| STOCKING)
    }

    fn begin(&mut self, Brief { seal, setting, .. }: Brief, keeper: OwnedFd, doorman: OwnedFd) -> Result<()> {
        let moved = |folders: Vec<(HostPath, HostPath)>, scratch: &Path, variables| Moved {
            folders: folders.iter().map(|(there, here)| (there.to_path_buf(), here.to_path_buf())).collect(),
            scratch: Some(scratch.display().to_string()),
            variables,
        };
        let is_container = match &setting {
            Setting::Far(far) => far.housing != Housing::Bare,
            other => matches!(other, Setting::Container { .. }),
        };
        let moved = match (setting, &self.lodging) {
            (Setting::Far(far), Some(lodging)) if matches!(far.housing, Housing::Bare | Housing::Unmounted) => {
                let mut folders = unmounted::folders(&lodging.folder, (Path::new(TOP), &far.project), &far.additions)
                    .doing(|| "find the sandbox's folders")?;
                let private = Zone::Private.in_layer(&lodging.folder.join(TOP));
                let home = private.iter().chain(far.home.iter().skip(1)).collect::<PathBuf>();
                folders.extend(is_container.then(|| (far.home.clone(), home.into())));
                Some(moved(folders, &lodging.folder, far.variables_there()))
            }
            (Setting::Far(far), Some(lodging)) if far.housing == Housing::Alone => {
                lodging.furnish(&far).doing(|| "write the sandbox's own files")?;
                shield().and_then(|()| start_doorman(doorman, None))?;
                Some(Moved { variables: far.variables_there(), ..Moved::default() })
            }
            (Setting::Far(far), _) => return self.launch(far, seal, keeper, doorman),
            (Setting::Unmounted { folders, scratch }, _) => Some(moved(folders, &scratch, Variables::new())),
            (Setting::Container { has_doorman }, _) => {
                shield()?;
                has_doorman.then(|| start_doorman(doorman, None)).transpose().map(|_| None)?
            }
        };
        let keep = [keeper.as_raw_fd()];
        let pid = fork(Namespaces::empty(), &keep, || supervise(Channel::new(keeper), seal, moved, is_container));
        self.supervisor = Some(pid.doing(|| "start the supervisor")?);
        Ok(())
    }

    fn launch(&mut self, mut far: Far, seal: Seal, keeper: OwnedFd, doorman: OwnedFd) -> Result<()> {
        let lodging = self.lodging.as_ref().ok_or(io::ErrorKind::NotFound).doing(|| "find the sandbox's folders")?;
        if let Some(parcel) =
            self.stock.as_ref().map_or(Ok(None), Stock::mount).doing(|| "mount the layers in the pod")?
        {
            far.objects.iter_mut().for_each(|(place, _)| *place = parcel.join(&**place).into());
        }
        let (announced, announce) = UnixStream::pair().doing(|| "connect to the sandbox")?;
        let (plan, variables) = lodging.plan(far, seal, announce.into())?;
        let title = Title::wipe().doing(|| "wipe the steward's environment")?;
        title.set("sandtree steward");
        start_doorman(doorman, Some(announced.into()))?;
        Moved { variables, ..Moved::default() }.put_in_force();
        let launched = native::launch_for(keeper, plan, (&title, None), &|| {}, None::<fn(Pid) -> Result<()>>)?;
        self.supervisor = Some(self.launched.insert(launched).pid());
        Ok(())
    }

    fn end(&mut self) {
        (self.pause, self.supervisor, self.launched) = (None, None, None);
        end_all(self.mirror.as_slice());
    }
}

impl Drop for Household {
    fn drop(&mut self) {
        self.mirror = None;
        self.end();
    }
}

/// From commands that have this process's uid and namespaces.
fn shield() -> Result<()> {
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).doing(|| "confine the steward")
}

/// With `announced`, it first joins the network namespace of the socket that arrives there.
fn start_doorman(stream: OwnedFd, announced: Option<OwnedFd>) -> Result<()> {
    let keep = Vec::from_iter([&stream].into_iter().chain(&announced).map(AsRawFd::as_raw_fd));
    let join = |announced: &OwnedFd| {
        let (_, sockets) = descriptors::receive(announced, &mut [0], RecvFlags::empty()).ok()?;
        sandtree_sys::network::join(sockets.first()?.as_fd()).ok()
    };
    let serve = || {
        let is_inside = announced.as_ref().is_none_or(|announced| join(announced).is_some());
        i32::from(!is_inside || sandtree_egress::serve_doorman(stream.into()).is_err())
    };
    fork(Namespaces::empty(), &keep, serve).map(drop).doing(|| "start a process")
}

fn supervise(mut keeper: Channel, seal: Seal, moved: Option<Moved>, is_container: bool) -> i32 {
    moved.into_iter().for_each(Moved::put_in_force);
    let confined = match is_container {
        true => native::confine_in_container().map(|()| sandtree_supervisor::observe_with_routes()),
        false => Ok(Observed::default()),
    };
    let adopt = || adopt_orphans().doing(|| "adopt the sandbox's orphans");
    let report = adopt().and(confined).map(|observed| Confinement { seal, observed });
    let is_confined = report.is_ok();
    keeper.send(&(SETUP, report.map_or_else(Event::Failed, Event::Confined)));
    keeper.flush();
    let has_served = is_confined && sandtree_supervisor::serve(keeper, None).is_ok();
    end_all(&[]);
    i32::from(!has_served)
}
