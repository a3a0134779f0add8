//! The arguments of `image`.

use clap::Subcommand;

use super::Format;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum ImageCommand {
    /// Fetch images into the cache, or bring them up to date
    Pull {
        /// A registry's name for it, an archive, a folder, docker-daemon:NAME or podman:NAME
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// List the images in the cache
    Ls(Format),
    /// Remove images that no sandbox uses
    Rm {
        /// Its name, or the start of its id
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
}

impl ImageCommand {
    pub fn format(&self) -> &Format {
        match self {
            Self::Pull { format, .. } | Self::Ls(format) | Self::Rm { format, .. } => format,
        }
    }
}
