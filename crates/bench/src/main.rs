//! Times sandtree beside its peers, and prints a Markdown table against the targets.
//!
//! `scripts/bench` starts it, having put the programs and a home with toolchains into one throw-away folder.

mod account;
mod bench;
mod command;
mod machine;
mod peers;
mod processes;
mod projects;
mod report;
mod rows;
mod sampling;
mod sandbox;
mod server;
mod traffic;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use crate::account::Account;
use crate::bench::Bench;
use crate::report::Report;
use crate::rows::Row;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Times sandtree beside its peers. Start it through scripts/bench.
#[derive(Parser)]
struct Arguments {
    /// The folder that scripts/bench has prepared
    #[arg(long)]
    folder: PathBuf,
    /// Measure as this user, which takes root
    #[arg(long, value_name = "UID:GID")]
    account: Option<Account>,
    /// The socket of a Docker engine that has the image `busybox:bench`
    #[arg(long)]
    docker: Option<PathBuf>,
    /// This network namespace has only a loopback, so peers need none of their own
    #[arg(long)]
    offline: bool,
    /// The rows to measure
    #[arg(long, value_delimiter = ',', required = true)]
    only: Vec<Row>,
    /// Samples of the quickest commands; slower ones get a share of that
    #[arg(long, default_value = "200")]
    samples: NonZeroUsize,
}

fn main() -> ExitCode {
    let outcome = match std::env::args_os().nth(1).is_some_and(|first| first == traffic::CLIENT) {
        true => traffic::Client::parse_from(std::env::args_os().skip(1)).run().map(|()| ExitCode::SUCCESS),
        false => measure(Arguments::parse()),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

/// A row that fails is reported as such, and the others are still measured.
fn measure(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { folder, account, docker, offline, only, samples } = arguments;
    let bench =
        Bench { folder, account: account.unwrap_or(Account::Own), docker, is_offline: offline, samples: samples.get() };
    peers::require_bubblewrap(&bench)?;
    projects::prepare(&bench)?;
    let mut report = Report::new(machine::describe(&bench)?);
    let mut status = ExitCode::SUCCESS;
    for row in Row::value_variants().iter().filter(|row| only.contains(row)) {
        eprintln!("measuring {row}");
        if let Err(error) = row.measure(&bench, &mut report) {
            eprintln!("error: {error}");
            report.not_measured(&format!("the row `{row}`"), &error.to_string());
            status = ExitCode::FAILURE;
        }
    }
    write!(io::stdout(), "{report}")?;
    Ok(status)
}
