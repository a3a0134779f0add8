//! `batch ls`, `status` and `attach`. They only read, so leaving one touches no task.

use std::fs::File;
use std::io;
use std::time::{Duration, UNIX_EPOCH};

use sandtree_error::Result;
use sandtree_runtime::batch::{Batch, Board, Row, State, Watcher};
use sandtree_runtime::{Name, Project};
use serde_json::json;

use super::table::{self, Screen, cells, tally};
use crate::exit;
use crate::output::{self, say};

const LOOK_EVERY: Duration = Duration::from_millis(80);

pub fn list(project: &Project, is_json: bool) -> Result<()> {
    let (mut rows, mut all) = (vec![["NAME", "CREATED", "TASKS"].map(String::from)], Vec::new());
    for batch in project.batches()? {
        let (is_running, board, created) = (batch.is_running(), batch.board()?, batch.created() as u64);
        let when = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(created));
        rows.push([batch.name().to_string(), when.to_string(), tally(&board, is_running)]);
        all.push(json!({
            "name": batch.name(), "created": created, "running": is_running, "results": batch.results_file(),
            "tasks": board.rows.len(), "ended": board.rows.iter().filter_map(Row::ending).count(),
        }));
    }
    if is_json { output::json(&json!({ "batches": all })) } else { output::print(&output::table(&rows)) }
}

pub fn status(batch: &Batch, is_json: bool) -> Result<()> {
    let (is_running, board) = (batch.is_running(), batch.board()?);
    if !batch.is_ready() {
        say(if is_running { "sandtree: the base is being set up" } else { "sandtree: the set-up has not passed" });
    }
    if !is_json {
        let rows = Vec::from_iter((0..board.rows.len()).map(|task| cells(batch, &board, task, is_running)));
        return output::print(&format!("{}{}: {}\n", output::table(&rows), batch.name(), tally(&board, is_running)));
    }
    let describe = |row: &Row| match &row.state {
        State::Ended(ending) => json!(ending),
        _ => json!({ "task": row.name, "status": table::state(&board, row, is_running), "attempts": row.attempts }),
    };
    board.rows.iter().try_for_each(|row| output::json(&describe(row)))
}

pub fn follow_all(batch: &Batch, is_json: bool) -> Result<Board> {
    let (mut board, mut screen) = (batch.board()?, Screen::new(batch, is_json));
    board.rows.iter().filter_map(Row::ending).for_each(|ending| screen.ended(ending));
    loop {
        let is_running = batch.is_running();
        board.catch_up()?.into_iter().filter_map(|task| board.rows[task].ending()).for_each(|it| screen.ended(it));
        if !is_running {
            return Ok(board);
        }
        screen.look(&board);
        std::thread::sleep(LOOK_EVERY);
    }
}

/// With `is_json`, its result is printed in place of its output.
pub fn follow_task(batch: &Batch, name: &Name, is_json: bool) -> Result<u8> {
    let (task, mut board, mut log) = (batch.task(name)?, batch.board()?, None);
    loop {
        let is_running = batch.is_running();
        board.catch_up()?;
        log = log.or_else(|| File::open(batch.log_file(task)).ok().filter(|_| !is_json));
        let copied = log
            .iter_mut()
            .try_for_each(|log| io::copy(log, &mut io::stdout()).and_then(|_| io::Write::flush(&mut io::stdout())));
        match board.rows[task].ending() {
            _ if copied.is_err() => return output::finish_writing(copied).map(|()| 0),
            Some(ending) => {
                Screen::new(batch, is_json).ended(ending);
                return Ok(super::exit_status(ending.status));
            }
            None if is_running => std::thread::sleep(LOOK_EVERY),
            None => {
                say(format_args!("sandtree: the batch is not running; `sandtree batch --resume` goes on with {name}"));
                return Ok(exit::INTERRUPTED);
            }
        }
    }
}
