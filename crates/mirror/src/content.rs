//! The content of a file, named by its hash. It is only ever read a piece at a time.

use std::io::{self, ErrorKind, Read, Write};

use serde::{Deserialize, Serialize};

pub const PIECE: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Content {
    pub hash: [u8; 32],
    pub size: u64,
}

impl Content {
    /// Copies up to `limit` bytes, and names what was copied. So a file that only grows can be copied as it once was.
    pub fn copy(from: impl Read, to: &mut impl Write, limit: u64) -> io::Result<Self> {
        let (mut from, mut hasher) = (from.take(limit), blake3::Hasher::new());
        let mut piece = vec![0; limit.min(PIECE as u64) as usize];
        loop {
            match from.read(&mut piece) {
                Ok(0) => return Ok(Self::hashed_by(&hasher)),
                Ok(length) => {
                    hasher.update(&piece[..length]);
                    to.write_all(&piece[..length])?;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub fn hashed_by(hasher: &blake3::Hasher) -> Self {
        Self { hash: hasher.finalize().into(), size: hasher.count() }
    }

    /// Whether `from` began with this content. If not, `to` has been given something else.
    pub fn copy_verified(self, from: impl Read, to: &mut impl Write) -> io::Result<bool> {
        Ok(Self::copy(from, to, self.size)? == self)
    }

    pub fn name(self) -> Vec<u8> {
        blake3::Hash::from(self.hash).to_hex().as_bytes().to_vec()
    }
}
