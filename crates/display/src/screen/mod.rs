//! A virtual screen, driven through XTEST as a person's mouse and keyboard would.

mod keyboard;
mod picture;
mod server;

use std::time::{Duration, Instant};

use sandtree_error::{Error, Result};
use sandtree_policy::display::Screen as Size;
use sandtree_protocol::display::{Answer, Button, Click, Compartment, Input, Point, Prepared};
use x11rb::connection::Connection;
use x11rb::protocol::xproto::{self, ConnectionExt as _, MapState, Window};
use x11rb::protocol::xtest::ConnectionExt as _;
use x11rb::rust_connection::RustConnection;

use self::keyboard::Keyboard;
use self::server::Server;
use crate::keys::chord;

/// Lets time pass. It fails when the call is cancelled.
pub type Rest<'a> = &'a mut dyn FnMut(Duration) -> Result<()>;

const WINDOW_PATIENCE: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(10);

/// Toolkits start a drag only after the pointer has moved several times.
const DRAG_STEPS: i32 = 12;

pub struct Screen {
    x: RustConnection,
    root: Window,
    size: Size,
    keyboard: Keyboard,
    server: Server,
}

fn gone(cause: impl std::fmt::Display) -> Error {
    Error::new("screen_lost", format!("the screen does not answer: {cause}"), "the next call starts a new one")
}

impl Screen {
    pub fn start(size: Size, compartment: Compartment) -> Result<Self> {
        let (server, x) = Server::start(size, compartment)?;
        let root = x.setup().roots.first().map(|screen| screen.root).ok_or_else(|| gone("it has no root window"))?;
        Ok(Self { keyboard: Keyboard::read(&x)?, x, root, size, server })
    }

    pub fn is_up(&self) -> bool {
        self.cursor().is_ok()
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        self.server.variables()
    }

    pub fn describe(&self, is_new: bool) -> Result<Prepared> {
        Ok(Prepared { is_new, windows: self.windows()?, variables: self.variables() })
    }

    /// It also waits until the server has done all that came before.
    pub fn cursor(&self) -> Result<(i16, i16)> {
        let pointer = self.x.query_pointer(self.root).map_err(gone)?.reply().map_err(gone)?;
        while let Ok(Some(_)) = self.x.poll_for_event() {}
        Ok((pointer.root_x, pointer.root_y))
    }

    /// How many the window manager has taken on.
    fn windows(&self) -> Result<usize> {
        let list = self.x.intern_atom(false, b"_NET_CLIENT_LIST").map_err(gone)?.reply().map_err(gone)?.atom;
        let listed = self.x.get_property(false, self.root, list, xproto::AtomEnum::WINDOW, 0, 1024).map_err(gone)?;
        let listed = listed.reply().map_err(gone)?;
        let is_mapped = |window: &Window| {
            let attributes = self.x.get_window_attributes(*window).ok().and_then(|asked| asked.reply().ok());
            attributes.is_some_and(|it| it.map_state != MapState::UNMAPPED)
        };
        Ok(listed.value32().into_iter().flatten().filter(is_mapped).count())
    }

    fn fake(&self, kind: u8, detail: u8, (x, y): (i16, i16)) -> Result<()> {
        self.x.xtest_fake_input(kind, detail, x11rb::CURRENT_TIME, self.root, x, y, 0).map(drop).map_err(gone)
    }

    fn place(&self, (x, y): Point) -> Result<(i16, i16)> {
        if x < self.size.width && y < self.size.height {
            return Ok((x as i16, y as i16));
        }
        Err(Error::new(
            "usage",
            format!("{x}, {y} is off the screen"),
            format!("it has {} pixels, from 0, 0", self.size),
        ))
    }

    fn go(&self, to: Option<Point>) -> Result<()> {
        to.map_or(Ok(()), |point| self.fake(xproto::MOTION_NOTIFY_EVENT, 0, self.place(point)?))
    }

    fn button(&self, number: u8, is_down: bool) -> Result<()> {
        self.fake(if is_down { xproto::BUTTON_PRESS_EVENT } else { xproto::BUTTON_RELEASE_EVENT }, number, (0, 0))
    }

    fn press(&self, number: u8, times: u32) -> Result<()> {
        (0..times).try_for_each(|_| self.button(number, true).and_then(|()| self.button(number, false)))
    }

    /// The keys come up again, also where `work` fails.
    fn holding(&mut self, click: &Click, work: impl FnOnce(&Self, u8) -> Result<()>) -> Result<()> {
        let held = self.hold(&click.holding.as_deref().map(chord).transpose()?.unwrap_or_default())?;
        let number = match click.button {
            Button::Left => 1,
            Button::Middle => 2,
            Button::Right => 3,
            Button::Back => 8,
            Button::Forward => 9,
        };
        work(self, number).and(self.release(&held))
    }

    fn drag(&self, number: u8, (from, to): (Option<Point>, Point), rest: Rest) -> Result<()> {
        let end = self.place(to)?;
        let start = self.go(from).and_then(|()| self.cursor())?;
        self.button(number, true)?;
        let moved = (1..=DRAG_STEPS).try_for_each(|step| {
            let between = |from: i16, to: i16| from + (i32::from(to - from) * step / DRAG_STEPS) as i16;
            self.fake(xproto::MOTION_NOTIFY_EVENT, 0, (between(start.0, end.0), between(start.1, end.1)))?;
            self.cursor().and_then(|_| rest(2 * TICK))
        });
        moved.and(self.button(number, false))
    }

    pub fn perform(&mut self, input: &Input, rest: Rest, answer: &mut Answer) -> Result<()> {
        match input {
            Input::None => Ok(()),
            Input::Move(point) => self.go(Some(*point)),
            Input::Click(point, click) => self.holding(click, |screen, number| {
                screen.go(*point).and_then(|()| screen.press(number, click.count.into()))
            }),
            Input::Drag(from, to, click) => {
                self.holding(click, |screen, number| screen.drag(number, (*from, *to), rest))
            }
            Input::Type(text) => self.type_text(text, rest),
            Input::Key(text) => self.hold(&chord(text)?).and_then(|held| self.release(&held)),
            Input::Scroll(point, (right, down)) => {
                self.go(*point)?;
                self.press(if *down < 0 { 4 } else { 5 }, down.unsigned_abs())?;
                self.press(if *right < 0 { 6 } else { 7 }, right.unsigned_abs())
            }
            Input::Wait(time) => rest(*time),
            Input::AwaitWindow(known) => {
                let deadline = Instant::now() + WINDOW_PATIENCE;
                while self.windows()? <= *known && Instant::now() < deadline {
                    rest(TICK)?;
                }
                answer.notes.extend((self.windows()? <= *known).then(|| "no new window has come yet".into()));
                self.settle(rest).map(drop)
            }
        }
        .and(self.cursor().map(drop))
    }
}
