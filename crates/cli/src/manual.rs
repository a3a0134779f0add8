//! `completions` and `manual`. Both come from the same definitions as `--help`.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use sandtree_error::{Context, Result};

use crate::arguments::Arguments;
use crate::output;

pub fn completions(shell: Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "sandtree", &mut script);
    output::print(&String::from_utf8_lossy(&script)).map(|()| 0)
}

pub fn write(folder: &Path) -> Result<u8> {
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Arguments::command(), folder));
    written.doing(|| format!("write the man pages in {}", folder.display())).map(|()| 0)
}
