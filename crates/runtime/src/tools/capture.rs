//! The head and the tail of a command's output, in bounded memory, and how they are told.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandtree_protocol::Stream;

use super::Reply;

/// Output that is no text is also given exactly, up to this size.
const MAX_EXACT: usize = 4096;

#[derive(Default)]
struct Ends {
    head: Vec<u8>,
    /// The last of what came after the head.
    tail: Vec<u8>,
    total: u64,
}

pub struct Capture {
    streams: [Ends; 2],
    /// How many bytes are told, of both streams together.
    room: usize,
    last: Stream,
}

fn is_within_character(byte: &u8) -> bool {
    byte & 0xc0 == 0x80
}

impl Ends {
    /// Its first and last bytes, in whole characters. The last are empty where it fits.
    fn cut(&self, room: usize) -> (&[u8], Vec<u8>) {
        if self.total <= room as u64 {
            return (&self.head, Vec::new());
        }
        let split = self.head[..=room / 2].iter().rev().take(3).take_while(|byte| is_within_character(byte)).count();
        let all = [&self.head[..], &self.tail].concat();
        let tail = &all[all.len() - room.div_ceil(2)..];
        let start = tail.iter().take(3).take_while(|byte| is_within_character(byte)).count();
        (&self.head[..(room / 2).saturating_sub(split)], tail[start..].into())
    }
}

impl Capture {
    pub fn new(room: usize) -> Self {
        Self { streams: Default::default(), room: room.max(2), last: Stream::Stdout }
    }

    pub fn add(&mut self, stream: Stream, bytes: &[u8]) {
        let Ends { head, tail, total } = &mut self.streams[stream as usize];
        let (first, rest) = bytes.split_at(bytes.len().min(self.room - head.len()));
        head.extend(first);
        tail.extend(&rest[rest.len().saturating_sub(self.room)..]);
        if tail.len() > 2 * self.room {
            tail.drain(..tail.len() - self.room);
        }
        *total += bytes.len() as u64;
        self.last = stream;
    }

    /// As much of standard output as there is room for.
    pub fn start(&self) -> &[u8] {
        &self.streams[Stream::Stdout as usize].head
    }

    pub fn last_line(&self) -> String {
        let Ends { head, tail, .. } = &self.streams[self.last as usize];
        let bytes = if tail.is_empty() { head } else { tail }.trim_ascii_end();
        let line = bytes[bytes.len().saturating_sub(200)..].rsplit(|byte| b"\r\n".contains(byte)).next();
        sandtree_files::escape::text(line.unwrap_or_default())
    }

    pub fn tell(&self, reply: &mut Reply) {
        for (at, name) in ["stdout", "stderr"].into_iter().enumerate() {
            let (own, other) = (&self.streams[at], &self.streams[1 - at]);
            let (head, tail) = own.cut(self.room - other.total.min(self.room as u64 / 2) as usize);
            let left_out = own.total - (head.len() + tail.len()) as u64;
            let gap =
                if left_out > 0 { format!("\n[{left_out} of {} bytes left out]\n", own.total) } else { String::new() };
            let text = [String::from_utf8_lossy(head), gap.into(), String::from_utf8_lossy(&tail)].concat();
            let is_binary = [head, &tail].iter().any(|bytes| bytes.contains(&0) || str::from_utf8(bytes).is_err());
            match (at, text.is_empty()) {
                (_, true) => {}
                (0, _) => reply.say(&text),
                _ => reply.say(format_args!("[stderr]\n{text}")),
            }
            reply.set(name, text);
            reply.set(&format!("{name}_bytes"), own.total);
            reply.flag("truncated", left_out > 0);
            reply.flag("binary", is_binary);
            if is_binary {
                reply.say(format_args!("[{name} is not text; what is not UTF-8 is shown as \u{fffd}]"));
            }
            if is_binary && left_out == 0 && head.len() <= MAX_EXACT {
                reply.set(&format!("{name}_base64"), BASE64_STANDARD.encode(head));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_pieces_give_the_true_head_and_tail_in_whole_characters() {
        let output = "a€b😀é".repeat(30);
        for (room, piece) in (8..400).flat_map(|room| [1, 7, 1000].map(|piece| (room, piece))) {
            let (mut capture, mut reply) = (Capture::new(room), Reply::default());
            output.as_bytes().chunks(piece).for_each(|bytes| capture.add(Stream::Stdout, bytes));
            capture.tell(&mut reply);
            let lines = Vec::from_iter(reply.data["stdout"].as_str().unwrap().split('\n'));
            let (head, tail) = (lines[0], lines[lines.len() - 1]);
            assert!(output.starts_with(head) && output.ends_with(tail) && head.len() + 3 >= room.min(330) / 2);
            assert_eq!((reply.data.contains_key("truncated"), lines.len() == 3), (room < 330, room < 330));
            assert!(!reply.data.contains_key("binary") && capture.streams[0].tail.len() <= 2 * room);
        }
    }
}
