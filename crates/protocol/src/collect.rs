//! The exchange of `exec --collect`. The supervisor writes an [`Offer`] and the file's bytes, and deletes the file only
//! if it then reads [`STORED`].

use std::io::{self, Read, Write};

use sandtree_files::HostPath;
use serde::{Deserialize, Serialize};

pub const STORED: u8 = 1;

/// Any offer fits in this many bytes.
const OFFER_LENGTH: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wanted {
    pub path: HostPath,
    /// No file that is really in this folder is taken.
    pub workspace: HostPath,
    /// In bytes.
    pub limit: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Offer {
    /// This many bytes follow.
    File(u64),
    InWorkspace,
    Missing,
    Link,
    NotAFile,
    TooLarge,
}

impl Offer {
    pub fn write(self, out: &mut impl Write) -> io::Result<()> {
        let mut bytes = [0; OFFER_LENGTH];
        postcard::to_slice(&self, &mut bytes).map_err(io::Error::other)?;
        out.write_all(&bytes)
    }

    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        let mut bytes = [0; OFFER_LENGTH];
        input.read_exact(&mut bytes)?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }
}
