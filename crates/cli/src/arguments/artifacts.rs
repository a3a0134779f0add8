//! The arguments of `artifacts`.

use std::path::PathBuf;

use clap::Args;
use sandtree_runtime::Name;

use super::{Format, name};

#[derive(Args)]
pub struct Artifacts {
    /// May be left out where only one sandbox fits
    #[arg(value_parser = name)]
    pub name: Option<Name>,
    /// Write them all to this folder, with the references in reports rewritten
    #[arg(long, value_name = "DIR")]
    pub save: Option<PathBuf>,
    /// Replace files that an earlier --save did not write
    #[arg(long, requires = "save")]
    pub force: bool,
    /// Write the one with this reference or name to standard output
    #[arg(long, value_name = "REF", conflicts_with_all = ["save", "json"])]
    pub cat: Option<String>,
    #[command(flatten)]
    pub format: Format,
}
