//! Aborts. Whoever asks for one adds a line to a file, which the conductor heeds, now or when the batch is resumed.

use std::fs::{self, File};
use std::io::Write;

use sandtree_batch::{Ending, Status};
use sandtree_error::{Context, Result};

use super::{Batch, State};

/// A line for each task that is to be aborted.
const ABORTS: &str = "aborts";
pub(super) const ALL: &str = "*";

impl Batch<'_> {
    pub(super) fn aborts(&self) -> String {
        fs::read_to_string(self.folder.join(ABORTS)).unwrap_or_default()
    }

    /// Whether all its tasks are to be aborted.
    pub(super) fn is_called_off(&self) -> bool {
        self.aborts().lines().any(|line| line == ALL)
    }

    pub(super) fn is_aborted(&self, task: usize) -> bool {
        self.aborts().lines().any(|line| line == ALL || line == self.names[task].as_str())
    }

    /// Asks for `tasks` to be aborted, or with none for all, and waits for those that have started.
    pub fn abort(&self, tasks: &[usize]) -> Result<()> {
        let lines: String = tasks.iter().map(|&task| format!("{}\n", self.names[task])).collect();
        let lines = if tasks.is_empty() { format!("{ALL}\n") } else { lines };
        let file = File::options().create(true).append(true).open(self.folder.join(ABORTS));
        file.and_then(|mut file| file.write_all(lines.as_bytes())).doing(|| "ask for the abort")?;
        let (mut board, all) = (self.board()?, Vec::from_iter(0..self.names.len()));
        let asked = if tasks.is_empty() { &all } else { tasks };
        while asked.iter().any(|&task| board.rows[task].ending().is_none()) {
            match self.lock() {
                Ok(_lock) => return self.abort_at_rest(asked),
                Err(error) if error.code != "batch_running" => return Err(error),
                Err(_) if !tasks.is_empty() && !self.is_ready() => break,
                Err(_) => drop(board.catch_up()?),
            }
        }
        Ok(())
    }

    /// For when nobody conducts. A task that was landing may have landed, which only `--resume` finds out.
    fn abort_at_rest(&self, tasks: &[usize]) -> Result<()> {
        let (mut board, mut schedule) = self.take_up(1)?;
        for &task in tasks {
            if !schedule.has_ended(task) && !matches!(board.rows[task].state, State::Landing(_)) {
                let sandbox = self.sandbox_of(task).map(|it| it.name.to_string());
                let aborted = Ending::new(self.names[task].as_str(), Status::Aborted);
                self.end(
                    task,
                    Ending { sandbox, attempts: board.rows[task].attempts, ..aborted },
                    &mut board,
                    &mut schedule,
                )?;
            }
        }
        Ok(())
    }
}
