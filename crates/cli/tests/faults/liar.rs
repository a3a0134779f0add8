//! A backend whose link runs through the test, which can then speak for the sandbox's supervisor.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};

use sandtree_files::ByteString;
use sandtree_protocol::{CHUNK, CallId, Event, SETUP, frame, unframe};
use sandtree_testkit::Fixture;

/// As in `sandtree_backends::site::lanes`: the numbers of two kinds of frame, the supervisor's lane, and its window.
const DATA: u32 = 0;
const CONSUMED: u32 = 1;
const LANE: usize = 1;
const WINDOW: usize = 1 << 20;

/// The first call of a keeper.
pub const CALL: CallId = SETUP + 1;

pub struct Liar {
    steward: Child,
    link: Arc<Mutex<File>>,
    is_lying: Arc<AtomicBool>,
    credits: Receiver<usize>,
    credit: usize,
}

fn read_frame(from: &mut impl Read) -> Option<Vec<u8>> {
    let mut frame = vec![0; 4];
    from.read_exact(&mut frame).ok()?;
    frame.resize(4 + u32::from_le_bytes(frame[..].try_into().unwrap()) as usize, 0);
    from.read_exact(&mut frame[4..]).ok().map(|()| frame)
}

impl Liar {
    /// Creates the sandbox `box` on this backend.
    pub fn prepare(fixture: &Fixture) {
        let relay = format!("cat {0}/down & exec cat >{0}/up", fixture.root.display());
        let settings =
            format!("[backends.liar]\nkind = 'command'\ncommand = ['sh', '-c', '{relay}']\nsupervisor = 'x'");
        fixture.write("../home/.config/sandtree/config.toml", settings);
        fixture.host("mkfifo ../up ../down; $SANDTREE create box --backend liar --profile cooperative").ok();
    }

    /// Joins a sandbox that is starting to a real steward. With `takes_over`, its supervisor hears of no call.
    pub fn connect(fixture: &Fixture, takes_over: bool) -> Self {
        let mut command = fixture.command(&fixture.binary);
        let command = command.arg("--steward").current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut steward = command.spawn().unwrap();
        let (mut input, mut output) = (steward.stdin.take().unwrap(), BufReader::new(steward.stdout.take().unwrap()));
        let mut up = File::open(fixture.root.join("up")).unwrap();
        let mut down = File::create(fixture.root.join("down")).unwrap();
        let mut greeting = String::new();
        (0..2).for_each(|_| _ = output.read_line(&mut greeting).unwrap());
        down.write_all(greeting.as_bytes()).unwrap();
        let (link, is_lying, (consumed, credits)) =
            (Arc::new(Mutex::new(down)), Arc::new(AtomicBool::new(takes_over)), channel());
        let (shared, is_deaf) = (link.clone(), is_lying.clone());
        std::thread::spawn(move || {
            while let Some(frame) = read_frame(&mut output)
                && shared.lock().unwrap().write_all(&frame).is_ok()
            {}
        });
        std::thread::spawn(move || {
            while let Some(frame) = read_frame(&mut up) {
                match unframe::<(u32, usize, usize)>(&frame[4..]) {
                    Ok((CONSUMED, LANE, count)) => _ = consumed.send(count),
                    Ok((DATA, LANE, _)) if is_deaf.load(Ordering::Relaxed) => _ = consumed.send(0),
                    _ => _ = input.write_all(&frame),
                }
            }
        });
        Self { steward, link, is_lying, credits, credit: WINDOW / 2 }
    }

    /// For one that has taken over: waits until the keeper has sent something.
    pub fn await_call(&mut self) {
        self.credit += self.credits.recv().unwrap();
    }

    /// From the first of these on, the real supervisor hears nothing more. It fails once the link has been ended.
    pub fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.is_lying.store(true, Ordering::Relaxed);
        for chunk in bytes.chunks(CHUNK) {
            while self.credit < chunk.len() {
                self.credit += self.credits.recv().map_err(io::Error::other)?;
            }
            self.credit -= chunk.len();
            self.link.lock().unwrap().write_all(&frame(&(DATA, LANE, ByteString::from(chunk))))?;
        }
        Ok(())
    }

    pub fn send(&mut self, call: CallId, event: Event) {
        self.send_bytes(&frame(&(call, event))).unwrap();
    }
}

impl Drop for Liar {
    fn drop(&mut self) {
        let _ = self.steward.kill();
        let _ = self.steward.wait();
    }
}
