//! Byte streams of layers. Compression is told from the first bytes, since media types are often wrong.

use std::io::{self, BufReader, Cursor, ErrorKind, Read};

use sandtree_error::{Error, Result};

use crate::digest::{Digest, Hasher};

const BUFFER: usize = 128 << 10;
const GZIP: &[u8] = &[0x1f, 0x8b, 0x08];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

pub fn is_compressed(start: &[u8]) -> bool {
    start.starts_with(GZIP) || is_zstd(start)
}

fn is_zstd(start: &[u8]) -> bool {
    // The second is a frame that decoders skip.
    start.starts_with(ZSTD) || matches!(start, [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

pub fn decompress<'a>(mut reader: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    reader.by_ref().take(4).read_to_end(&mut start)?;
    let whole = BufReader::with_capacity(BUFFER, Cursor::new(start.clone()).chain(reader));
    Ok(if start.starts_with(GZIP) {
        Box::new(flate2::bufread::MultiGzDecoder::new(whole))
    } else if is_zstd(&start) {
        Box::new(zstd::Decoder::with_buffer(whole)?)
    } else {
        Box::new(whole)
    })
}

pub fn buffered<R: Read>(reader: R) -> BufReader<R> {
    BufReader::with_capacity(BUFFER, reader)
}

/// Hashes and counts what passes. It keeps the first failure, which the stages after it would report as their own.
pub struct Hashed<R, F> {
    reader: R,
    hasher: Option<Hasher>,
    count: u64,
    counted: F,
    failure: Option<Error>,
}

impl<R: Read, F: FnMut(u64)> Hashed<R, F> {
    pub fn new(reader: R, hasher: Option<Hasher>, counted: F) -> Self {
        Self { reader, hasher, count: 0, counted, failure: None }
    }

    /// Reads what is left.
    pub fn finish(mut self) -> Result<Option<Digest>> {
        if self.failure.is_none() {
            let _ = io::copy(&mut self, &mut io::sink());
        }
        self.failure.map_or_else(|| Ok(self.hasher.map(Hasher::finish)), Err)
    }
}

impl<R: Read, F: FnMut(u64)> Read for Hashed<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer).inspect_err(|cause| {
            if cause.kind() != ErrorKind::Interrupted {
                self.failure.get_or_insert_with(|| read_failure("the layer", cause));
            }
        })?;
        if let Some(hasher) = &mut self.hasher {
            hasher.update(&buffer[..count]);
        }
        if count > 0 {
            self.count += count as u64;
            (self.counted)(self.count);
        }
        Ok(count)
    }
}

/// Our own error if `cause` carries one. Otherwise a failure of the system, or else of a decoder.
pub fn read_failure(what: &str, cause: &io::Error) -> Error {
    match cause.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
        Some(error) => error.clone(),
        None if cause.raw_os_error().is_some() => Error::io(&format!("copy {what}"), cause),
        None => crate::digest::corrupt(what, cause),
    }
}
