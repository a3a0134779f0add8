//! Where each task of a batch stands, from two files that only grow: its results, and its steps on the way there.
//!
//! A line counts once it is whole, so anyone may read them while they are written. Each result is also a step: a task whose
//! only line was damaged would run again, and lose its work.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use sandtree_batch::Ending;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{durable, optional};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Batch;

const RESULTS: &str = "results.jsonl";
const STEPS: &str = "steps.jsonl";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Step {
    /// Those that were running are so no longer.
    Resumed,
    Started {
        task: usize,
        at: f64,
        container: Option<String>,
    },
    Queued {
        task: usize,
    },
    /// It has passed, so it never runs again.
    Landing {
        task: usize,
        so_far: Box<Ending>,
    },
    /// A copy of its result.
    Ended(Box<Ending>),
}

pub enum State {
    Queued,
    Running {
        since: f64,
        container: Option<String>,
    },
    /// Its work is becoming a branch, or is being merged.
    Landing(Box<Ending>),
    Ended(Box<Ending>),
}

pub struct Row {
    pub name: String,
    pub after: Vec<usize>,
    pub attempts: usize,
    pub state: State,
}

struct Journal {
    file: PathBuf,
    /// How much of it has been read.
    known: u64,
}

pub struct Board {
    pub rows: Vec<Row>,
    places: HashMap<String, usize>,
    results: Journal,
    steps: Journal,
    /// The tasks whose result is only among the steps.
    unlisted: BTreeSet<usize>,
}

fn append(file: &Path, entry: &impl Serialize) -> io::Result<File> {
    let mut file = File::options().create(true).append(true).open(file)?;
    file.write_all(&[&serde_json::to_vec(entry)?[..], b"\n"].concat()).map(|()| file)
}

impl Journal {
    fn news<T: DeserializeOwned>(&mut self) -> Result<Vec<T>> {
        self.read_on().map_err(|cause| match cause.kind() {
            io::ErrorKind::IsADirectory => Error {
                hint: "remove it; the batch keeps each result in two files".into(),
                ..durable::damaged(&self.file, "it is a folder")
            },
            _ => Error::io(&format!("read {}", self.file.display()), &cause),
        })
    }

    /// A line that a power cut has spoilt is passed over.
    fn read_on<T: DeserializeOwned>(&mut self) -> io::Result<Vec<T>> {
        let Some(mut file) = optional(File::open(&self.file))? else { return Ok(Vec::new()) };
        file.seek(SeekFrom::Start(self.known))?;
        let (mut reader, mut line, mut news) = (BufReader::new(file), Vec::new(), Vec::new());
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            self.known += line.len() as u64;
            news.extend(serde_json::from_slice(&std::mem::take(&mut line)).ok());
        }
        Ok(news)
    }
}

impl Row {
    pub fn ending(&self) -> Option<&Ending> {
        if let State::Ended(ending) = &self.state { Some(ending) } else { None }
    }
}

impl Batch<'_> {
    pub fn results_file(&self) -> PathBuf {
        self.folder.join(RESULTS)
    }

    pub fn board(&self) -> Result<Board> {
        let row = |(name, task): (&crate::Name, &sandtree_batch::Task)| Row {
            name: name.to_string(),
            after: task.after.clone(),
            attempts: 0,
            state: State::Queued,
        };
        let [results, steps] = [RESULTS, STEPS].map(|name| Journal { file: self.folder.join(name), known: 0 });
        let places = self.names.iter().map(ToString::to_string).zip(0..).collect();
        let rows = self.names.iter().zip(&self.spec.tasks).map(row).collect();
        let mut board = Board { rows, places, results, steps, unlisted: BTreeSet::new() };
        board.catch_up().map(|_| board)
    }

    pub(super) fn note(&self, step: &Step) -> Result<()> {
        let settle = |file: File| if matches!(step, Step::Landing { .. }) { file.sync_data() } else { Ok(()) };
        append(&self.folder.join(STEPS), step).and_then(settle).doing(|| "write the batch's journal")
    }
}

impl Board {
    /// Gives the tasks that have ended since the last time.
    pub fn catch_up(&mut self) -> Result<Vec<usize>> {
        let mut copies = Vec::new();
        for step in self.steps.news()? {
            let (task, state) = match step {
                Step::Resumed => {
                    let running = self.rows.iter_mut().filter(|row| matches!(row.state, State::Running { .. }));
                    running.for_each(|row| row.state = State::Queued);
                    continue;
                }
                Step::Started { task, at, container } => (task, State::Running { since: at, container }),
                Step::Queued { task } => (task, State::Queued),
                Step::Landing { task, so_far } => (task, State::Landing(so_far)),
                Step::Ended(ending) => {
                    copies.push(ending);
                    continue;
                }
            };
            if let Some(row) =
                self.rows.get_mut(task).filter(|it| matches!(it.state, State::Queued | State::Running { .. }))
            {
                row.attempts += usize::from(matches!(state, State::Running { .. }));
                row.state = state;
            }
        }
        let mut ended = Vec::new();
        for ending in self.results.news()? {
            ended.extend(self.end(ending));
        }
        // A result is written before its copy, and read after it.
        for copy in copies {
            let task = self.end(copy);
            self.unlisted.extend(task);
            ended.extend(task);
        }
        Ok(ended)
    }

    /// Gives the task, unless it had ended.
    fn end(&mut self, ending: Box<Ending>) -> Option<usize> {
        let task = *self.places.get(&ending.task).filter(|&&task| self.rows[task].ending().is_none())?;
        (self.rows[task].attempts, self.rows[task].state) = (ending.attempts, State::Ended(ending));
        Some(task)
    }

    /// Whether the task waits for another, as opposed to a free place.
    pub fn is_waiting(&self, row: &Row) -> bool {
        row.after.iter().any(|&earlier| self.rows[earlier].ending().is_none())
    }

    /// Cuts off the line that a killed writer has left unfinished, and puts lost results back. The batch's lock is held.
    pub(super) fn open_to_write(&mut self) -> Result<()> {
        let cut = |it: &Journal| File::options().create(true).append(true).open(&it.file)?.set_len(it.known);
        cut(&self.results).and_then(|()| cut(&self.steps)).doing(|| "open the batch's journal")?;
        let mut lost = std::mem::take(&mut self.unlisted).into_iter().filter_map(|task| self.rows[task].ending());
        lost.try_for_each(|ending| append(&self.results.file, ending).map(drop)).doing(|| "write the batch's results")
    }

    pub(super) fn record(&mut self, ending: &Ending) -> Result<()> {
        // Its sandbox is dropped next, after which only this line tells what became of the work.
        let settle = |file: File| if ending.merged || ending.branch.is_some() { file.sync_data() } else { Ok(()) };
        append(&self.results.file, ending).and_then(settle).doing(|| "write the batch's results")?;
        append(&self.steps.file, &Step::Ended(ending.clone().into())).doing(|| "write the batch's journal")?;
        self.catch_up().map(drop)
    }
}
