//! The contents that the log names, in numbered packs. Each blob is its hash, its length and its bytes.
//!
//! A pack is only ever added to, by one writer, and a reader checks what it takes. Over the budget the oldest go.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::Rc;

use sandtree_files::{Digest, optional};

const HEADER: u64 = 40;

/// How many packs share the budget.
const PACKS: u64 = 16;

pub struct Kept {
    folder: PathBuf,
    budget: u64,
    /// The pack that is being filled, and its length.
    pack: Option<(BufWriter<File>, u64)>,
    /// What this writer has put in.
    known: HashSet<Digest>,
}

#[derive(Clone)]
pub(crate) struct Blob {
    pub pack: Rc<File>,
    pub offset: u64,
    size: u64,
}

impl Blob {
    pub fn bytes(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.size as usize];
        self.pack.read_exact_at(&mut bytes, self.offset).map(|()| bytes)
    }
}

impl Kept {
    pub fn new(folder: PathBuf, budget: u64) -> Self {
        Self { folder, budget, pack: None, known: HashSet::new() }
    }

    /// Oldest first.
    fn numbers(&self) -> io::Result<Vec<u64>> {
        let entries = optional(fs::read_dir(&self.folder))?.into_iter().flatten().flatten();
        let mut numbers: Vec<u64> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn file(&self, number: u64) -> PathBuf {
        self.folder.join(number.to_string())
    }

    /// A failure means only that these bytes are not kept, which an undo that needs them says.
    pub(crate) fn put(&mut self, hash: Digest, bytes: &[u8]) {
        if !self.known.contains(&hash) && self.write(hash, bytes).is_err() {
            (self.pack, self.known) = (None, HashSet::new());
        }
    }

    fn write(&mut self, hash: Digest, bytes: &[u8]) -> io::Result<()> {
        let (mut pack, length) = match self.pack.take() {
            Some(open) if open.1 < self.budget / PACKS => open,
            full => {
                full.into_iter().try_for_each(|(mut pack, _)| pack.flush())?;
                (BufWriter::with_capacity(1 << 16, self.next_pack()?), 0)
            }
        };
        [&hash.0[..], &(bytes.len() as u64).to_le_bytes(), bytes].iter().try_for_each(|part| pack.write_all(part))?;
        self.pack = Some((pack, length + HEADER + bytes.len() as u64));
        self.known.insert(hash);
        Ok(())
    }

    fn next_pack(&mut self) -> io::Result<File> {
        let (numbers, mut room) = (self.numbers()?, Some(self.budget - self.budget / PACKS));
        for &number in numbers.iter().rev() {
            let size = self.file(number).metadata()?.len();
            room = room.and_then(|room| room.checked_sub(size));
            if room.is_none() {
                fs::remove_file(self.file(number))?;
                self.known.clear();
            }
        }
        // Not with its parents, which are gone once the sandbox is.
        fs::create_dir(&self.folder).or_else(|error| if self.folder.exists() { Ok(()) } else { Err(error) })?;
        File::create_new(self.file(numbers.last().map_or(1, |last| last + 1)))
    }

    pub(crate) fn flush(&mut self) {
        if self.pack.as_mut().is_some_and(|(pack, _)| pack.flush().is_err()) {
            (self.pack, self.known) = (None, HashSet::new());
        }
    }

    /// Up to where the pack is torn, if it is.
    fn blobs_in(&self, number: u64) -> io::Result<Vec<(Digest, Blob)>> {
        let Some(pack) = optional(File::open(self.file(number)))?.map(Rc::new) else { return Ok(Vec::new()) };
        let (length, mut offset, mut blobs) = (pack.metadata()?.len(), HEADER, Vec::new());
        while offset <= length {
            let (mut hash, mut size) = ([0; 32], [0; 8]);
            pack.read_exact_at(&mut hash, offset - HEADER).and_then(|()| pack.read_exact_at(&mut size, offset - 8))?;
            let size = u64::from_le_bytes(size);
            if size > (length - offset).min(crate::MAX_KEPT) {
                break;
            }
            blobs.push((Digest(hash), Blob { pack: pack.clone(), offset, size }));
            offset += size + HEADER;
        }
        Ok(blobs)
    }

    pub(crate) fn find(&self, wanted: &HashSet<Digest>) -> io::Result<HashMap<Digest, Blob>> {
        let mut found = HashMap::new();
        for number in self.numbers()? {
            found.extend(self.blobs_in(number)?.into_iter().filter(|(hash, _)| wanted.contains(hash)));
        }
        Ok(found)
    }

    /// Frees the blobs that are not among `used`, and second copies. Gives how many. No writer is at work.
    pub fn free(&self, mut used: HashSet<Digest>) -> io::Result<usize> {
        let mut freed = 0;
        for number in self.numbers()?.into_iter().rev() {
            let (stay, go): (Vec<_>, Vec<_>) =
                self.blobs_in(number)?.into_iter().partition(|(hash, _)| used.remove(hash));
            freed += go.len();
            if stay.is_empty() {
                fs::remove_file(self.file(number))?;
            } else if !go.is_empty() {
                let draft = self.folder.join("new");
                let mut pack = BufWriter::new(File::create(&draft)?);
                for (hash, blob) in stay {
                    pack.write_all(&[&hash.0[..], &blob.size.to_le_bytes(), &blob.bytes()?].concat())?;
                }
                pack.into_inner()?.sync_data().and_then(|()| fs::rename(draft, self.file(number)))?;
            }
        }
        Ok(freed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_over_the_budget_and_the_unused_when_freed() {
        let folder = tempfile::tempdir().unwrap();
        let mut kept = Kept::new(folder.path().join("kept"), 16_000);
        let blobs: Vec<[u8; 460]> = (0..100).map(|byte| [byte; 460]).collect();
        let hashes = |blobs: &[[u8; 460]]| blobs.iter().map(|blob| Digest::of(blob)).collect::<HashSet<_>>();
        blobs.iter().for_each(|blob| kept.put(Digest::of(blob), blob));
        kept.flush();
        assert_eq!(kept.find(&hashes(&blobs)).unwrap().into_keys().collect::<HashSet<_>>(), hashes(&blobs[68..]));
        assert_eq!(kept.free(hashes(&blobs[97..])).unwrap(), 29);
        let left = kept.find(&hashes(&blobs)).unwrap();
        assert_eq!((left.len(), left[&Digest::of(&blobs[97])].bytes().unwrap()), (3, blobs[97].to_vec()));
    }
}
