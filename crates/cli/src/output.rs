//! sandtree's own words. They go to standard error, with every terminal escape spelt out; reports go to standard output.

use std::cell::Cell;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use sandtree_error::{Context, Result};
use sandtree_files::{Progress, escape};
use serde::Serialize;

use crate::arguments::Format;

/// Work that takes less shows no progress.
const QUIET_FOR: Duration = Duration::from_millis(400);
const REDRAW: Duration = Duration::from_millis(100);

static IS_METER_SHOWN: AtomicBool = AtomicBool::new(false);

/// Takes the progress line off the terminal. Whatever writes next calls this first.
pub fn clear_meter() {
    if IS_METER_SHOWN.swap(false, Ordering::Relaxed) {
        let _ = io::stderr().write_all(b"\r\x1b[K");
    }
}

pub fn say(words: impl Display) {
    clear_meter();
    // There is nowhere left to report that this failed.
    let _ = io::stderr().write_all((escape::text(words.to_string().as_bytes()) + "\n").as_bytes());
}

/// A reader that has gone is no error.
pub fn finish_writing(result: io::Result<()>) -> Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
        .doing(|| "write the output")
}

pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    clear_meter();
    finish_writing(io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()))
}

pub fn print(text: &str) -> Result<()> {
    print_bytes(text.as_bytes())
}

/// For text that may have a sandbox's words in it.
pub fn print_escaped(text: &str) -> Result<()> {
    print(&escape::text(text.as_bytes()))
}

/// Reports in the form that was asked for.
pub fn report(format: &Format, data: serde_json::Value, words: impl Display) -> Result<u8> {
    if format.json {
        json(&data)?
    } else {
        say(words)
    }
    Ok(0)
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..1024 => format!("{bytes} B"),
        1024..1_048_576 => format!("{} KiB", bytes.div_ceil(1 << 10)),
        _ => format!("{} MiB", bytes.div_ceil(1 << 20)),
    }
}

/// The rows as lines, with their cells in columns.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>().trim_end().to_owned()
            + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn json(value: &impl Serialize) -> Result<()> {
    let mut line = String::new();
    // JSON escapes only the first 32 control characters by itself.
    for character in serde_json::to_string(value).doing(|| "write JSON")?.chars() {
        if escape::is_unsafe(character) {
            line += &format!("\\u{:04x}", u32::from(character))
        } else {
            line.push(character)
        }
    }
    print(&(line + "\n"))
}

/// Whether `stream` is a terminal that the user wants colour on.
pub fn has_colour(stream: &impl IsTerminal) -> bool {
    let is_set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    stream.is_terminal() && is_set("NO_COLOR").is_none() && is_set("TERM").is_none_or(|name| name != "dumb")
}

/// One line of progress on a terminal, for work that turns out to be long.
pub struct Meter {
    activity: Cell<&'static str>,
    count: Cell<u64>,
    /// `None` until there is work.
    next_draw: Cell<Option<Instant>>,
}

impl Meter {
    pub fn new() -> Self {
        Self { activity: Cell::new(""), count: Cell::new(0), next_draw: Cell::new(None) }
    }
}

impl Progress for Meter {
    fn advance(&self, activity: &'static str) {
        self.count.set(if self.activity.replace(activity) == activity { self.count.get() + 1 } else { 1 });
        let now = Instant::now();
        match self.next_draw.get() {
            None => self.next_draw.set(Some(now + QUIET_FOR)),
            Some(due) if due <= now => {
                self.next_draw.set(Some(now + REDRAW));
                if io::stderr().is_terminal() {
                    IS_METER_SHOWN.store(true, Ordering::Relaxed);
                    let _ = io::stderr().write_all(format!("\r{activity}... {}\x1b[K", self.count.get()).as_bytes());
                }
            }
            Some(_) => {}
        }
    }

    fn show(&self, line: &str) {
        let now = Instant::now();
        if line.is_empty() {
            clear_meter();
        } else if self.next_draw.get().is_none_or(|due| due <= now) && io::stderr().is_terminal() {
            self.next_draw.set(Some(now + REDRAW));
            IS_METER_SHOWN.store(true, Ordering::Relaxed);
            let _ = io::stderr().write_all(format!("\r{}\x1b[K", escape::text(line.as_bytes())).as_bytes());
        }
    }

    fn tell(&self, line: &str) {
        say(format_args!("sandtree: {line}"));
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        clear_meter();
    }
}
