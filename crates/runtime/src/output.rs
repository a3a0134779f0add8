//! A background call's output, as the keeper stores it: `output/CALL.PART`, in chunks that each name their stream.
//!
//! Only the last two parts stay, so a server that runs for days cannot fill the disk. Of any other command, only the
//! end is kept, in `output/tail-CALL`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sandtree_files::optional;
use sandtree_protocol::Stream;

const FOLDER: &str = "output";
const PART: u64 = 8 << 20;
const HEADER: usize = 5;

/// How many bytes of how many of the latest calls.
const TAIL: usize = 16 << 10;
const TAILS: u64 = 1000;

/// Both streams, as they came.
#[derive(Default)]
pub(crate) struct Tail(Vec<u8>);

impl Tail {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.drain(..(self.0.len() + bytes.len()).saturating_sub(TAIL).min(self.0.len()));
        self.0.extend(&bytes[bytes.len().saturating_sub(TAIL)..]);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn file(sandbox: &Path, call: u64) -> PathBuf {
        sandbox.join(FOLDER).join(format!("tail-{call}"))
    }

    /// For the keeper. Its caller has had all of it, so a failure loses nothing.
    pub fn store(&self, call: u64) {
        let file = |call| Self::file(Path::new("."), call);
        let _ = call.checked_sub(TAILS).map(|old| fs::remove_file(file(old)));
        let _ = (!self.0.is_empty()).then(|| fs::create_dir_all(FOLDER).and_then(|()| fs::write(file(call), &self.0)));
    }
}

/// A place in the output of one call.
pub(crate) struct Output {
    folder: PathBuf,
    call: u64,
    part: u64,
    file: File,
    offset: u64,
    /// Whether parts that it has not read are gone.
    pub has_skipped: bool,
}

fn file_of(folder: &Path, call: u64, part: u64) -> PathBuf {
    folder.join(format!("{call}.{part}"))
}

/// The first part from `from` on that is still there.
fn first_part(folder: &Path, call: u64, from: u64) -> io::Result<Option<(u64, File)>> {
    let names = optional(fs::read_dir(folder))?.into_iter().flatten().flatten().map(|entry| entry.file_name());
    let prefix = format!("{call}.");
    let mut parts: Vec<u64> = names.filter_map(|name| name.to_str()?.strip_prefix(&prefix)?.parse().ok()).collect();
    parts.sort_unstable();
    let open = |part| Some((part, File::open(file_of(folder, call, part)).ok()?));
    Ok(parts.into_iter().filter(|&part| part >= from).find_map(open))
}

impl Output {
    pub fn create(sandbox: &Path, call: u64) -> io::Result<Self> {
        let folder = sandbox.join(FOLDER);
        let file = fs::create_dir_all(&folder).and_then(|()| File::create(file_of(&folder, call, 0)))?;
        Ok(Self { folder, call, part: 0, file, offset: 0, has_skipped: false })
    }

    /// `None` where the call is not a background one.
    pub fn open(sandbox: &Path, call: u64) -> io::Result<Option<Self>> {
        let folder = sandbox.join(FOLDER);
        let first = first_part(&folder, call, 0)?;
        Ok(first.map(|(part, file)| Self { folder, call, part, file, offset: 0, has_skipped: part > 0 }))
    }

    /// A chunk that does not fit on the disk is left out whole.
    pub fn write(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        if self.offset >= PART {
            self.file = File::create(file_of(&self.folder, self.call, self.part + 1))?;
            self.part.checked_sub(1).iter().for_each(|&old| _ = fs::remove_file(file_of(&self.folder, self.call, old)));
            (self.part, self.offset) = (self.part + 1, 0);
        }
        let mut chunk = vec![stream as u8];
        chunk.write_all(&(bytes.len() as u32).to_le_bytes()).and_then(|()| chunk.write_all(bytes))?;
        self.file.write_all_at(&chunk, self.offset).inspect_err(|_| _ = self.file.set_len(self.offset))?;
        self.offset += chunk.len() as u64;
        Ok(())
    }

    /// The next chunk, if one is there yet.
    pub fn read(&mut self) -> io::Result<Option<(Stream, Vec<u8>)>> {
        if self.offset >= PART {
            let Some((part, file)) = first_part(&self.folder, self.call, self.part + 1)? else { return Ok(None) };
            self.has_skipped |= part > self.part + 1;
            (self.part, self.file, self.offset) = (part, file, 0);
        }
        let (mut header, left) = ([0; HEADER], self.file.metadata()?.len().saturating_sub(self.offset + HEADER as u64));
        let Ok([stream, length @ ..]) = self.file.read_exact_at(&mut header, self.offset).map(|()| header) else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(length);
        if u64::from(length) > left {
            return Ok(None);
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, self.offset + HEADER as u64)?;
        self.offset += (HEADER + bytes.len()) as u64;
        Ok(Some((if stream == Stream::Stdout as u8 { Stream::Stdout } else { Stream::Stderr }, bytes)))
    }
}
