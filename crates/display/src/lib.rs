//! The operator: the process in a compartment that drives its browser and its screen, one order at a time.
//!
//! It starts each on first use. The compartment confines it, and nothing that it answers is trusted.

mod browser;
mod keys;
mod need;
mod process;
mod screen;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

pub use need::Need;
use rustix::event::PollFlags;
use sandtree_error::{Context, Error, Result};
use sandtree_protocol::display::{Action, Answer, Browse, Compartment, Input, Order, encode};
use sandtree_protocol::{Channel, Waiting};

use crate::browser::{Browser, Session};
use crate::screen::Screen;

/// An answer, with its screenshot.
#[derive(Default)]
struct Outcome {
    answer: Answer,
    picture: Vec<u8>,
}

struct Operator {
    compartment: Compartment,
    /// Before its screen, so that it ends first.
    browser: Option<Browser>,
    screen: Option<Screen>,
    /// The last ref that an earlier browser gave. None is given twice.
    last_ref: u64,
}

/// Serves each connection's one order. It comes with the streams for the answer and the screenshot.
pub fn serve(compartment: Compartment, listener: &UnixListener) -> io::Result<()> {
    // Its programs would inherit the supervisor's mask.
    sandtree_sys::signals::ignore_closed_pipes();
    sandtree_sys::signals::unblock_all()?;
    let mut operator = Operator { compartment, browser: None, screen: None, last_ref: 0 };
    loop {
        while !wait(listener.as_fd(), operator.browser.as_mut(), None)? {}
        let mut caller = Channel::new(listener.accept()?.0);
        let Ok((Some(order), streams)) = caller.take_over::<Order>() else { continue };
        let Ok([mut output, mut picture]) = <[OwnedFd; 2]>::try_from(streams).map(|it| it.map(File::from)) else {
            continue;
        };
        let outcome = operator.obey(&order, caller.as_fd());
        if let Some(ended) = operator.browser.take_if(|browser| browser.has_told_of_end()) {
            operator.last_ref = ended.last_ref();
        }
        // The caller may have been killed.
        let _ = outcome.iter().try_for_each(|outcome| picture.write_all(&outcome.picture));
        caller.send(&outcome.is_ok());
        let _ = output.write_all(&encode(&outcome.map(|outcome| outcome.answer)));
        caller.flush();
    }
}

/// Gives whether `awaited` is readable. The browser holds new pages and local files back until it is answered, so it is
/// attended to meanwhile.
fn wait(awaited: BorrowedFd, browser: Option<&mut Browser>, until: Option<Instant>) -> io::Result<bool> {
    let mut waiting = Waiting::default();
    waiting.add(awaited, PollFlags::IN, true);
    browser.iter().filter_map(|it| it.pipe()).for_each(|pipe| waiting.add(pipe, PollFlags::IN, false));
    let ready = waiting.until(until)?;
    browser.filter(|_| ready.contains(&false)).into_iter().for_each(Browser::attend);
    Ok(ready.contains(&true))
}

fn cancelled() -> Error {
    Error::new("cancelled", "the call was cancelled", "what it had done by then stays done")
}

impl Operator {
    fn obey(&mut self, order: &Order, caller: BorrowedFd) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        if self.screen.take_if(|screen| !screen.is_up()).is_some() {
            self.browser.iter_mut().for_each(Browser::lose_screen);
            outcome.answer.notes.push("the screen had ended, with all that was on it".into());
        }
        match &order.action {
            Action::Browse(action, excerpt) => {
                let has_own_page = matches!(action, Browse::Navigate(_));
                self.browse(order, caller, &mut outcome, has_own_page)?.obey(action, *excerpt, &mut outcome)?;
            }
            Action::Prepare => {
                let is_new = self.screen.is_none();
                outcome.answer.screen = Some(self.screen(order)?.describe(is_new)?);
            }
            Action::Input(input, wants_picture) => self.input(order, input, *wants_picture, caller, &mut outcome)?,
        }
        Ok(outcome)
    }

    fn screen(&mut self, order: &Order) -> Result<&mut Screen> {
        let screen = self.screen.take().map_or_else(|| Screen::start(order.screen, self.compartment), Ok)?;
        Ok(self.screen.insert(screen))
    }

    /// Starts the browser where there is none, and moves it to the screen once there is one.
    fn browse<'a>(
        &'a mut self,
        order: &Order,
        caller: BorrowedFd<'a>,
        outcome: &mut Outcome,
        has_own_page: bool,
    ) -> Result<Session<'a>> {
        let (notes, screen) = (&mut outcome.answer.notes, self.screen.as_ref().map(Screen::variables));
        let browser = match (self.browser.take(), &screen) {
            (Some(browser), Some(screen)) if browser.can_move() => browser.move_to(screen, order, caller, notes)?,
            (Some(browser), _) => browser,
            (None, _) => {
                let mut browser = Browser::start(order, screen.as_deref(), self.last_ref, caller, notes)?;
                let first = order.start_url.as_ref().filter(|_| !has_own_page);
                let failure = first.and_then(|url| browser.session(order, caller).navigate(url).err());
                notes.extend(failure.map(|error| format!("the start page did not open: {}", error.message)));
                browser
            }
        };
        Ok(self.browser.insert(browser).session(order, caller))
    }

    fn input(
        &mut self,
        order: &Order,
        input: &Input,
        wants_picture: bool,
        caller: BorrowedFd,
        outcome: &mut Outcome,
    ) -> Result<()> {
        self.screen(order)?;
        let is_new = self.compartment == Compartment::Browser && self.browser.as_ref().is_none_or(Browser::can_move);
        if self.compartment == Compartment::Browser {
            self.browse(order, caller, outcome, false)?.require_alive()?;
        }
        let (Some(screen), browser) = (&mut self.screen, &mut self.browser) else { return Ok(()) };
        let rest = |browser: &mut Option<Browser>, time: Duration| {
            let until = Instant::now() + time;
            while Instant::now() < until {
                if wait(caller, browser.as_mut(), Some(until)).doing(|| "wait for the screen")? {
                    return Err(cancelled());
                }
            }
            Ok(())
        };
        if is_new {
            screen.perform(&Input::AwaitWindow(0), &mut |time| rest(browser, time), &mut outcome.answer)?;
        }
        screen.perform(input, &mut |time| rest(browser, time), &mut outcome.answer)?;
        if *input != Input::None {
            browser
                .iter_mut()
                .try_for_each(|browser| browser.session(order, caller).follow_input(&mut outcome.answer))?;
        }
        outcome.answer.cursor = Some(screen.cursor()?);
        if wants_picture {
            outcome.picture = screen.picture(&mut |time| rest(browser, time))?;
        }
        Ok(())
    }
}
