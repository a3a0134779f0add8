//! `completions` and `manual`. Both come from the same definitions as `--help`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use sandtree_error::{Context, Result};

use crate::arguments::Arguments;
use crate::output;

const SEE_ALSO: &str = ".SH \"SEE ALSO\"
The manual is in /usr/share/doc/sandtree. Start with README.md; docs/commands.md has the exit statuses.
";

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

fn write_page(command: &Command, folder: &Path) -> io::Result<()> {
    command.get_subcommands().filter(|it| !it.is_hide_set()).try_for_each(|it| write_page(it, folder))?;
    let page =
        Man::new(command.clone().after_help(None::<&str>)).source(concat!("sandtree ", env!("CARGO_PKG_VERSION")));
    File::options().append(true).open(page.generate_to(folder)?)?.write_all(SEE_ALSO.as_bytes())
}

pub fn write(folder: &Path) -> Result<u8> {
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    let written = fs::create_dir_all(folder).and_then(|()| write_page(&with_usage_of_help(command), folder));
    written.doing(|| format!("write the man pages in {}", folder.display())).map(|()| 0)
}
