//! Passes one call between a client in a sandbox and the keeper of a descendant.
//!
//! A keeper trusts its clients, and this one is not to be trusted. Only the messages of a running call get through,
//! and a client that does not keep to the windows is cut off before it can make the host hold much.

use std::fmt::Display;
use std::os::fd::AsFd;

use rustix::event::PollFlags;
use sandtree_error::{Context, Error, Result};
use sandtree_protocol::{CHUNK, Channel, Event, Request, WINDOW, Waiting};
use sandtree_runtime::Connection;

/// More than the window and two full pipes can come to.
const MAX_BACKLOG: usize = 4 << 20;

pub fn invalid(why: impl Display) -> Error {
    Error::new("request_invalid", format!("cannot read the request: {why}"), "use the sandtree that is on PATH inside")
}

/// Gives the call's last event. Once this returns, the keeper kills a call that is still running.
pub fn relay(client: &mut Channel, connection: Connection) -> Result<Event> {
    let mut keeper = connection.channel;
    let (mut unconsumed, mut has_client, mut has_keeper) = (0, true, true);
    loop {
        while let Some(event) = keeper.take().doing(|| "hear from the sandbox")? {
            if let Event::InputConsumed(count) = event {
                unconsumed -= count.min(unconsumed);
            }
            match event {
                Event::Ended(_) | Event::Failed(_) | Event::Detached(_) => return Ok(event),
                Event::Output(..)
                | Event::InputConsumed(_)
                | Event::Suspended
                | Event::Queued(_)
                | Event::Started
                | Event::Numbered(_)
                | Event::Running(_)
                | Event::Denied(_)
                | Event::Limited(_) => {
                    client.send(&event);
                }
                _ => {}
            }
        }
        while let Some(request) = client.take().map_err(invalid)? {
            if let Request::Input(bytes) = &request {
                unconsumed += bytes.len();
            }
            if !is_for_a_call(&request) {
                return Err(invalid("it is no part of a call"));
            }
            if unconsumed > WINDOW + CHUNK {
                return Err(invalid("it sends more than has been consumed"));
            }
            keeper.send(&request);
        }
        client.flush();
        keeper.flush();
        if client.backlog().max(keeper.backlog()) > MAX_BACKLOG {
            return Err(invalid("it does not keep to the window"));
        }
        if !(has_client && has_keeper) {
            return Err(Connection::lost());
        }
        let mut waiting = Waiting::default();
        waiting.add(client.as_fd(), client.interest(), ());
        waiting.add(keeper.as_fd(), keeper.interest(), ());
        waiting.until(None).doing(|| "wait for the sandbox")?;
        (has_client, has_keeper) = (client.fill(), keeper.fill());
    }
}

fn is_for_a_call(request: &Request) -> bool {
    matches!(
        request,
        Request::Input(_)
            | Request::InputEnded
            | Request::OutputConsumed(_)
            | Request::OutputClosed(_)
            | Request::Signal(_)
            | Request::Resize(_)
            | Request::Kill
    )
}

/// Gives the client the rest of its messages, however long it is paused. No lock is held by now.
pub fn see_off(mut client: Channel) {
    client.flush();
    while client.backlog() > 0 {
        let mut waiting = Waiting::default();
        waiting.add(client.as_fd(), PollFlags::OUT, ());
        if waiting.until(None).is_err() {
            return;
        }
        client.flush();
    }
}
