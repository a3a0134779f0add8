//! Mends the client's lines before they are parsed.
//!
//! JavaScript writes half of a character that has been cut as a lone surrogate. A line with one does not parse, so its
//! call would never be answered.

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

const BUFFER: usize = 64 << 10;

fn escaped_at(line: &[u8], at: usize) -> Option<u16> {
    u16::from_str_radix(str::from_utf8(line.get(at..at + 6)?.strip_prefix(b"\\u")?).ok()?, 16).ok()
}

/// Each becomes U+FFFD, as it does when JavaScript writes UTF-8.
fn mend(line: &mut [u8]) {
    let mut at = 0;
    while let Some(found) = line.get(at..).and_then(|rest| rest.iter().position(|&byte| byte == b'\\')) {
        at += found;
        match (escaped_at(line, at), escaped_at(line, at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at += 6,
            (Some(0xd800..0xe000), _) => line[at + 2..at + 6].copy_from_slice(b"fffd"),
            _ => {}
        }
        at += 2;
    }
}

/// A line beyond `longest` is passed on in pieces.
pub fn mended(input: impl AsyncRead + Send + Unpin + 'static, longest: usize) -> DuplexStream {
    let (mut ours, theirs) = tokio::io::duplex(BUFFER);
    tokio::spawn(async move {
        let mut input = BufReader::with_capacity(BUFFER, input);
        loop {
            let mut line = Vec::new();
            let Ok(1..) = (&mut input).take(longest as u64).read_until(b'\n', &mut line).await else { return };
            mend(&mut line);
            let Ok(()) = ours.write_all(&line).await else { return };
        }
    });
    theirs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lone_halves_are_replaced() {
        let mut line = br#""\ud83d\ud83d\ude00 \\ud83d \uDE00\u00e9\ud83d""#.to_vec();
        mend(&mut line);
        assert_eq!(serde_json::from_slice::<String>(&line).unwrap(), "\u{fffd}😀 \\ud83d \u{fffd}é\u{fffd}");
        [&b"\\"[..], b"\\ud8", b"\\ud83d\\"].iter().for_each(|cut| mend(&mut cut.to_vec()));
    }
}
