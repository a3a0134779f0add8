//! The content of a file, named by a hash of its pieces that are not all zeros. Holes are neither read, sent nor filled in.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use rustix::fs::SeekFrom;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// Each piece starts at a multiple of this, and only a file's last is shorter.
pub const PIECE: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Content {
    pub hash: [u8; 32],
    pub size: u64,
    /// The size of those pieces.
    pub weight: u64,
}

/// Names a content from its pieces, in order.
#[derive(Default)]
pub struct Namer {
    hasher: blake3::Hasher,
    weight: u64,
    end: u64,
}

impl Namer {
    /// Whether such a piece can be the next of `content`.
    pub fn awaits(&self, content: Content, at: u64, length: usize) -> bool {
        (self.end..content.size).contains(&at)
            && at.is_multiple_of(PIECE as u64)
            && length as u64 == (content.size - at).min(PIECE as u64)
            && length as u64 <= content.weight - self.weight
    }

    pub fn add(&mut self, at: u64, piece: &[u8]) {
        self.hasher.update(&at.to_le_bytes()).update(piece);
        (self.weight, self.end) = (self.weight + piece.len() as u64, at + piece.len() as u64);
    }

    pub fn finish(&mut self, size: u64) -> Content {
        Content { hash: self.hasher.update(&size.to_le_bytes()).finalize().into(), size, weight: self.weight }
    }
}

/// Gives how much was there.
fn read_piece(from: &File, piece: &mut [u8], at: u64) -> io::Result<usize> {
    let mut filled = 0;
    while filled < piece.len() {
        match from.read_at(&mut piece[filled..], at + filled as u64) {
            Ok(0) => break,
            Ok(length) => filled += length,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

/// Where the first piece from `at` on starts that may hold something, or else the file ends.
fn past_hole(from: &File, at: u64) -> io::Result<u64> {
    Ok(match rustix::fs::seek(from, SeekFrom::Data(at)) {
        Ok(data) => at.max(data - data % PIECE as u64),
        Err(Errno::NXIO) => at.max(from.metadata()?.len()),
        Err(_) => at,
    })
}

impl Content {
    /// Names up to `limit` bytes, and gives `take` their pieces. So a file that only grows can be read as it once was.
    pub fn read(from: &File, limit: u64, mut take: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<Self> {
        let (mut namer, mut buffer, mut at) = (Namer::default(), vec![0; limit.min(PIECE as u64) as usize], 0);
        while at < limit && at.is_multiple_of(PIECE as u64) {
            let length = read_piece(from, &mut buffer[..(limit - at).min(PIECE as u64) as usize], at)?;
            let (piece, end) = (&buffer[..length], at + length as u64);
            at = match piece.chunks(64).all(|part| part == &[0; 64][..part.len()]) {
                _ if length == 0 => break,
                true if length == PIECE => past_hole(from, end)?.min(limit),
                true => end,
                false => {
                    namer.add(at, piece);
                    take(at, piece).map(|()| end)?
                }
            };
        }
        Ok(namer.finish(at))
    }

    /// Whether `from` began with this content. If not, `take` has been given something else.
    pub fn verify(self, from: &File, take: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<bool> {
        Ok(Self::read(from, self.size, take)? == self)
    }

    /// The same for a new file.
    pub fn copy_verified(self, from: &File, to: &File) -> io::Result<bool> {
        let is_verified = self.verify(from, |at, piece| to.write_all_at(piece, at))?;
        self.extend(to).map(|()| is_verified)
    }

    /// For a file that has all the pieces, which may end in a hole.
    pub fn extend(self, file: &File) -> io::Result<()> {
        if self.weight < self.size { file.set_len(self.size) } else { Ok(()) }
    }

    pub fn name(self) -> Vec<u8> {
        blake3::Hash::from(self.hash).to_hex().as_bytes().to_vec()
    }
}
