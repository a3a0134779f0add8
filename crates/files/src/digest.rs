//! The content hash (BLAKE3) by which files are compared and stored.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::copy::next_data;

/// The largest file for which [`Digest::of_file`] gives the plain hash of its bytes.
pub const MAX_PLAIN: u64 = 512 << 20;

/// A larger one is hashed in blocks of this size. It is part of stored digests, so it never changes.
const BLOCK: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(*blake3::hash(bytes).as_bytes())
    }

    /// The digest and the length of all that `reader` gives.
    pub fn of_reader(reader: impl Read) -> io::Result<(Self, u64)> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(reader)?;
        Ok((Self(*hasher.finalize().as_bytes()), hasher.count()))
    }

    /// The digest and the length of a file that is open at its start. Equal contents give equal digests, wherever the
    /// holes are, and the holes of a large file are not read: a sandbox makes terabytes of them at no cost.
    pub fn of_file(file: &File) -> io::Result<(Self, u64)> {
        let size = file.metadata()?.len();
        if size <= MAX_PLAIN {
            return Self::of_reader(file.take(MAX_PLAIN));
        }
        let (mut contents, mut places) = (blake3::Hasher::new(), blake3::Hasher::new_derive_key("sandtree large file"));
        let (mut buffer, zeros, mut position) = (vec![0; BLOCK as usize], vec![0; BLOCK as usize], 0);
        while position < size {
            let block = &mut buffer[..BLOCK.min(size - position) as usize];
            file.read_exact_at(block, position)?;
            if *block == zeros[..block.len()] {
                let Some(data) = next_data(file, position + block.len() as u64)? else { break };
                position = (data - data % BLOCK).max(position + BLOCK);
            } else {
                contents.update(block);
                places.update(&position.to_le_bytes());
                position += BLOCK;
            }
        }
        places.update(&size.to_le_bytes()).update(contents.finalize().as_bytes());
        Ok((Self(*places.finalize().as_bytes()), size))
    }

    /// Sixteen hexadecimal digits: enough to name a folder after a path.
    pub fn short(self) -> String {
        self.to_string()[..16].to_owned()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from_bytes(self.0).to_hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = blake3::HexError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        blake3::Hash::from_hex(hex).map(|hash| Self(*hash.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_file_has_one_digest_wherever_its_holes_are_and_another_for_each_change() {
        let digest = |size: u64, writes: &[(u64, &[u8])]| {
            let file = tempfile::tempfile().unwrap();
            file.set_len(size).unwrap();
            writes.iter().for_each(|(at, bytes)| file.write_all_at(bytes, *at).unwrap());
            Digest::of_file(&file).unwrap().0
        };
        let (size, at) = ((1 << 40) + 5, (1 << 30) + 9000);
        let model = digest(size, &[(at, b"x")]);
        assert_eq!(digest(size, &[(at - 100_000, &[0; 300_000]), (at, b"x"), (size - 1, &[0])]), model);
        assert_ne!(digest(size + 1, &[(at, b"x")]), model);
        assert_ne!(digest(size, &[(at, b"y")]), model);
        assert_ne!(digest(size, &[(at + BLOCK, b"x")]), model);
        assert_ne!(digest(size, &[(at, b"x"), (size - 1, b"x")]), model);
        assert_eq!(digest(1, &[(0, b"x")]), Digest::of(b"x"));
    }
}
