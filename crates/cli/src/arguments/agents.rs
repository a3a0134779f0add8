//! The arguments of `agents`.

use clap::Args;

use super::Format;

#[derive(Args)]
pub struct Agents {
    /// Print this preset
    #[arg(conflicts_with = "json")]
    pub name: Option<String>,
    /// Delete this project's conversations with an agent
    #[arg(long, value_name = "NAME", conflicts_with = "name")]
    pub forget: Option<String>,
    #[command(flatten)]
    pub format: Format,
}
