//! `completions` and `manual`. Both come from the same definitions as `--help`.

use std::path::Path;

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use sandtree_error::{Context, Result};

use crate::arguments::Arguments;
use crate::output;

pub fn completions(shell: Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "sandtree", &mut script);
    output::print(&String::from_utf8_lossy(&script)).map(|()| 0)
}

/// A page's own synopsis would list each flag without its value.
fn with_usage_of_help(mut command: Command) -> Command {
    let usage = command.render_usage().to_string();
    command.override_usage(usage.trim_start_matches("Usage: ").to_owned()).mut_subcommands(with_usage_of_help)
}

pub fn write(folder: &Path) -> Result<u8> {
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    let written =
        std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(with_usage_of_help(command), folder));
    written.doing(|| format!("write the man pages in {}", folder.display())).map(|()| 0)
}
