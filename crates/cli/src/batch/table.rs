//! A batch in words: a line for each task that ends, and on a terminal a live table below those.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use sandtree_batch::Ending;
use sandtree_files::escape;
use sandtree_runtime::batch::{Batch, Board, Row, State, Watcher, now};
use sandtree_runtime::counted;

use crate::output::{self, say};

pub struct Screen<'a> {
    batch: &'a Batch<'a>,
    is_json: bool,
    /// The lines of the table that are on the terminal.
    shown: Vec<String>,
}

/// One word or two. Where nobody conducts, nothing is running.
pub fn state(board: &Board, row: &Row, is_running: bool) -> &'static str {
    match &row.state {
        State::Ended(ending) => ending.status.name(),
        State::Running { .. } | State::Landing(_) if !is_running => "interrupted",
        State::Running { .. } => "running",
        State::Landing(_) => "landing",
        State::Queued if board.is_waiting(row) => "waiting",
        State::Queued => "queued",
    }
}

/// As in "3 passed, 1 failed, 2 running".
pub fn tally(board: &Board, is_running: bool) -> String {
    let mut counts = BTreeMap::new();
    for row in &board.rows {
        let key = (row.ending().is_none(), row.ending().map(|ending| ending.status), state(board, row, is_running));
        *counts.entry(key).or_insert(0) += 1;
    }
    Vec::from_iter(counts.iter().map(|((.., state), count)| format!("{count} {state}"))).join(", ")
}

fn time(seconds: f64) -> String {
    match seconds.max(0.0) as u64 {
        ..60 => format!("{seconds:.1}s"),
        whole @ ..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
    }
}

fn outcome(ending: &Ending) -> String {
    let places = [
        ending.merged.then(|| "merged".into()),
        ending.branch.as_ref().map(|branch| format!("on the branch {branch}")),
        ending.sandbox.as_ref().map(|_| "kept".into()),
    ];
    let mut parts = Vec::from_iter(ending.detail.iter().map(|detail| detail.replace('\n', " ")));
    parts.extend((ending.changes > 0).then(|| counted(ending.changes, "change")));
    parts
        .extend(places.into_iter().flatten().chain((ending.attempts > 1).then(|| counted(ending.attempts, "attempt"))));
    parts.join("; ")
}

pub fn line(ending: &Ending) -> String {
    let Ending { task, status, seconds, .. } = ending;
    format!("{:12}  {task:20}  {:>6}  {}", status.name(), time(*seconds), outcome(ending)).trim_end().into()
}

fn last_line(log: &Path) -> io::Result<String> {
    let (file, mut tail) = (File::open(log)?, [0; 400]);
    let count = file.read_at(&mut tail, file.metadata()?.len().saturating_sub(400))?;
    let last = tail[..count].trim_ascii_end().rsplit(|byte| b"\r\n".contains(byte)).next();
    Ok(escape::text(last.unwrap_or_default()).replace('\t', " "))
}

/// Its state, name and time, and how it ended or what it last said.
pub fn cells(batch: &Batch, board: &Board, task: usize, is_running: bool) -> [String; 4] {
    let (row, said) = (&board.rows[task], || last_line(&batch.log_file(task)).unwrap_or_default());
    let (seconds, words) = match &row.state {
        State::Ended(ending) => (ending.started.map(|_| ending.seconds), escape::text(outcome(ending).as_bytes())),
        State::Running { since, .. } => (is_running.then(|| now() - since), said()),
        State::Landing(so_far) => (so_far.started.filter(|_| is_running).map(|since| now() - since), said()),
        State::Queued => (None, String::new()),
    };
    [state(board, row, is_running).into(), row.name.clone(), seconds.map(time).unwrap_or_default(), words]
}

impl<'a> Screen<'a> {
    pub fn new(batch: &'a Batch, is_json: bool) -> Self {
        Self { batch, is_json, shown: Vec::new() }
    }

    /// With wrapping off, each line takes one row whatever its width.
    fn draw(&mut self, lines: Vec<String>) {
        if lines != self.shown {
            let back = if self.shown.is_empty() { String::new() } else { format!("\x1b[{}A", self.shown.len()) };
            let rows: String = lines.iter().map(|line| format!("{line}\x1b[K\n")).collect();
            let _ = io::stderr().write_all(format!("\r{back}\x1b[?7l{rows}\x1b[?7h\x1b[J").as_bytes());
            self.shown = lines;
        }
    }
}

impl Watcher for Screen<'_> {
    fn ended(&mut self, ending: &Ending) {
        self.draw(Vec::new());
        // The results file has it all the same.
        if self.is_json { drop(output::json(ending)) } else { say(line(ending)) }
    }

    fn look(&mut self, board: &Board) {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        let size = rustix::termios::tcgetwinsize(io::stderr()).ok().filter(|_| io::stderr().is_terminal() && !is_dumb);
        let Some(size) = size else { return };
        let (height, width) =
            if size.ws_row == 0 { (24, 80) } else { (usize::from(size.ws_row), usize::from(size.ws_col)) };
        let is_under_way = |task: &usize| matches!(board.rows[*task].state, State::Running { .. } | State::Landing(_));
        let row = |task| {
            let [state, name, time, words] = cells(self.batch, board, task, true);
            format!("{state:12}  {name:20}  {time:>6}  {words}")
        };
        let rows = (0..board.rows.len()).filter(is_under_way).take(height.saturating_sub(2)).map(row);
        let lines = rows.chain([format!("{}: {}", self.batch.name(), tally(board, true))]);
        self.draw(lines.map(|line| format!("{line:.width$}")).collect());
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        self.draw(Vec::new());
    }
}
