//! The warden's process: its socket, and the loop that tells the [`Seating`] what happens.
//!
//! Its working folder is the pool's. If it is killed, each pod ends with its stream, and goes with its lease.

use std::io::{self, stdin};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::net::RecvFlags;
use sandtree_backends::site::pod::{ARGUMENT, CHARTER, Charter, Model, Wish};
use sandtree_error::{Error, Result};
use sandtree_files::durable;
use sandtree_protocol::{Channel, descriptors, unframe};
use sandtree_sys::process::{Namespaces, fork};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::{JoinSet, LocalSet, spawn_local};

use crate::api::Api;
use crate::seating::{Guest, Seating, Voice, say};
use crate::tenure::USED;

const TICK: Duration = Duration::from_millis(500);
const MAX_WISH: u32 = 1 << 20;

enum Visit {
    Asked(Box<Wish>, Option<OwnedFd>, Voice),
    Left,
}

/// Starts a warden, where this process was run for that. Gives the exit status.
pub fn serve_if_asked() -> Option<u8> {
    std::env::args_os().nth(1).filter(|first| first == ARGUMENT)?;
    let (_, passed) = Channel::new(stdin().as_fd().try_clone_to_owned().ok()?).take_over::<()>().ok()?;
    let [lock, listener] = <[OwnedFd; 2]>::try_from(passed).ok()?;
    let keep = [lock.as_raw_fd(), listener.as_raw_fd()];
    // Whoever has started it goes on, and need not reap it.
    Some(fork(Namespaces::empty(), &keep, || i32::from(live(listener).is_err())).is_err().into())
}

fn live(listener: OwnedFd) -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::thread::set_name(c"sandtree")?;
    sandtree_sys::signals::unblock_all()?;
    sandtree_sys::process::raise_file_limit();
    let charter =
        durable::load::<Charter>(Path::new(CHARTER)).map_err(io::Error::other)?.ok_or(io::ErrorKind::NotFound)?;
    let listener = std::os::unix::net::UnixListener::from(listener);
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, async { serve(UnixListener::from_std(listener)?, &charter).await })?;
    if std::fs::exists(USED)? { Ok(()) } else { std::fs::remove_file(CHARTER) }
}

/// Reads one wish, and then passes on what is said to the asker, until that hangs up.
async fn attend(mut stream: UnixStream, number: u64, visits: UnboundedSender<(u64, Visit)>) {
    let (voice, mut said) = unbounded_channel::<Vec<u8>>();
    let talk = async {
        let receive = || descriptors::receive(&stream, &mut [0; 4], RecvFlags::DONTWAIT);
        let (_, mut passed) = stream.async_io(Interest::READABLE, receive).await?;
        let mut wish = vec![0; stream.read_u32_le().await?.min(MAX_WISH) as usize];
        stream.read_exact(&mut wish).await?;
        let _ = visits.send((number, Visit::Asked(unframe(&wish)?, passed.pop(), voice)));
        loop {
            tokio::select! {
                Some(message) = said.recv() => stream.write_all(&message).await?,
                ended = stream.read_u8() => return ended.map(drop),
            }
        }
    };
    let _: io::Result<()> = talk.await;
    let _ = visits.send((number, Visit::Left));
}

/// Also gives how many pods an earlier warden had left.
async fn open(charter: &Charter) -> Result<(Rc<Api>, usize)> {
    let api = Api::connect(charter).await?;
    let swept = api.sweep().await.map_err(|trouble| trouble.into_error(&charter.backend.name))?;
    Ok((api.into(), swept))
}

/// Tells those who are at the door why there is no pool.
async fn turn_away(listener: UnixListener, error: Error) {
    let ((visits, mut heard), mut all) = (unbounded_channel(), JoinSet::new());
    while let Ok(Ok((stream, _))) = tokio::time::timeout(TICK / 10, listener.accept()).await {
        all.spawn_local(attend(stream, 0, visits.clone()));
    }
    drop((listener, visits));
    while let Some((_, visit)) = heard.recv().await {
        if let Visit::Asked(_, _, voice) = visit {
            say(&voice, &Result::<()>::Err(error.clone()));
        }
    }
}

async fn serve(listener: UnixListener, charter: &Charter) -> io::Result<()> {
    let (api, mut swept) = match open(charter).await {
        Ok(opened) => opened,
        Err(error) => {
            turn_away(listener, error).await;
            return Ok(());
        }
    };
    let ((visits, mut visit), (stages, mut stage)) = (unbounded_channel(), unbounded_channel());
    let (mut seating, mut ticks) = (Seating::new(api.clone(), stages), tokio::time::interval(TICK));
    // Those who drain the pool hear back once the canary has gone too, if it is to.
    let (mut draining, mut drained) = (JoinSet::new(), Vec::new());
    let (mut numbers, mut askers, began) = (0.., 0_usize, Instant::now());
    loop {
        tokio::select! {
            biased;
            Some((id, stage)) = stage.recv() => seating.hear(id, stage),
            Some((number, visit)) = visit.recv() => match visit {
                Visit::Asked(wish, lane, voice) => match guest(*wish, lane, &voice) {
                    Some(guest) => seating.arrive(number, guest),
                    None => {
                        let leaving = seating.drain();
                        let count = leaving.len() + std::mem::take(&mut swept);
                        draining.spawn_local(async move { (futures_util::future::join_all(leaving).await, voice, count) });
                    }
                },
                Visit::Left => (askers, ()) = (askers - 1, seating.leave(number)),
            },
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    askers += 1;
                    spawn_local(attend(stream, numbers.next().unwrap_or_default(), visits.clone()));
                }
                // Out of descriptors, the socket stays readable.
                Err(_) => tokio::time::sleep(TICK / 10).await,
            },
            Some(Ok((_, voice, count))) = draining.join_next() => drained.push((voice, count)),
            _ = ticks.tick() => seating.tick(),
        }
        seating.settle();
        let is_over = seating.is_empty() && (!drained.is_empty() || (askers == 0 && numbers.start > 0));
        let last = if is_over { api.sweep().await } else { Ok(0) };
        let last = last.map(|count| swept += count).map_err(|trouble| trouble.into_error(&charter.backend.name));
        for (voice, count) in drained.drain(..) {
            say(&voice, &last.clone().map(|()| count + std::mem::take(&mut swept)));
        }
        // The first asker comes at once, unless it has been killed.
        if seating.is_empty() && askers == 0 && (numbers.start > 0 || began.elapsed() > TICK * 10) {
            return Ok(());
        }
    }
}

/// `None` for one who drains the pool.
fn guest(wish: Wish, lane: Option<OwnedFd>, voice: &Voice) -> Option<Guest> {
    let (model, sandbox, is_errand) = match wish {
        Wish::Seat { model, sandbox, parent, is_errand } => (model, Some((sandbox, parent)), is_errand),
        Wish::Study(image) => (Model { image, ..Model::default() }, None, false),
        Wish::Drain => return None,
    };
    Some(Guest { voice: voice.clone(), model, sandbox, lane, is_errand, since: Instant::now() })
}
