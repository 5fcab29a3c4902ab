//! Writes a stream file, laid out as `metadata.tsdl` says.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use super::dialect::Event;

const MAGIC: u32 = 0xC1FC_1FC1;
/// The size of a packet's header and context.
const HEAD_BYTES: usize = 4 + 5 * 8;
const PACKET_BYTES: usize = 256 << 10;

/// The encoded fields of an event, or of its context.
#[derive(Clone, Default)]
pub struct Fields(pub Vec<u8>);

impl Fields {
    pub fn context(pid: u32, tid: u32, name: &str) -> Fields {
        Fields::default().u32(pid).u32(tid).short_text(name)
    }

    pub fn bytes(mut self, bytes: impl IntoIterator<Item = u8>) -> Fields {
        self.0.extend(bytes);
        self
    }

    pub fn flag(self, flag: bool) -> Fields {
        self.bytes([flag.into()])
    }

    pub fn u32(self, number: u32) -> Fields {
        self.bytes(number.to_le_bytes())
    }

    pub fn u64(self, number: u64) -> Fields {
        self.bytes(number.to_le_bytes())
    }

    /// Adds a CTF `string`, which must be ASCII.
    pub fn keyword(self, word: &str) -> Fields {
        self.bytes(word.bytes()).bytes([0])
    }

    /// Adds a 32-bit length, and a sequence of that many UTF-8 bytes that ends with a zero.
    pub fn text(self, text: &str) -> Fields {
        let text = text.replace('\0', r"\0");
        self.u32(text.len() as u32 + 1).bytes(text.bytes()).bytes([0])
    }

    /// As [`Fields::text`], with an 8-bit length, for text that many events repeat. Longer text is truncated.
    pub fn short_text(self, text: &str) -> Fields {
        let text = text.replace('\0', r"\0");
        let text = &text[..text.floor_char_boundary(usize::from(u8::MAX) - 1)];
        self.bytes([text.len() as u8 + 1]).bytes(text.bytes()).bytes([0])
    }
}

/// How far a stream file has been written.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The time of the last event.
    pub time: u64,
    /// CTF's `events_discarded`, which counts from the start of the file.
    pub discarded: u64,
}

pub struct StreamWriter {
    file: File,
    packet: Vec<u8>,
    /// The time of the packet's first event.
    begin: u64,
    pub position: Position,
    pub context: Fields,
    /// An event that is only written if another follows it.
    opening: Option<(Event, Fields)>,
    result: io::Result<()>,
}

impl StreamWriter {
    /// Creates a file, or continues one that has been written up to `position`.
    pub fn append(path: &Path, position: Position) -> io::Result<StreamWriter> {
        Ok(StreamWriter {
            file: File::options().create(true).append(true).open(path)?,
            packet: Vec::new(),
            begin: position.time,
            position,
            context: Fields::default(),
            opening: None,
            result: Ok(()),
        })
    }

    /// Puts an event ahead of the first that is written, if one is.
    pub fn begin_with(&mut self, event: Event, fields: Fields) {
        self.opening = Some((event, fields));
    }

    /// Time cannot go back in a stream, so an event that is earlier than the last one gets that one's time.
    #[inline(always)]
    pub fn write(&mut self, event: Event, time: u64, fields: &[u8]) {
        self.position.time = self.position.time.max(time);
        if self.packet.is_empty() {
            self.begin_packet();
        }
        self.push(event, fields);
        if self.packet.len() >= PACKET_BYTES {
            self.end_packet();
        }
    }

    /// Says that `count` events were lost between the last event and `time`.
    ///
    /// Trace Compass puts a loss between a packet's last event and its end, and babeltrace2 between the ends of
    /// two packets. They agree on a packet that spans just the gap and has one event, at its start. It cannot
    /// be empty, as Trace Compass stops reading a file at an empty packet.
    pub fn discard(&mut self, count: u64, time: u64) {
        // babeltrace2 does not trust the count in a file's first packet, so the thread's opening gets its own.
        if self.opening.is_some() {
            self.begin_packet();
        }
        self.end_packet();
        self.begin_packet();
        self.push(Event::Gap, &count.to_le_bytes());
        self.position.time = self.position.time.max(time);
        // Trace Compass holds the count in a signed number, and babeltrace2 takes the highest to mean "unknown".
        self.position.discarded = self.position.discarded.saturating_add(count).min(i64::MAX as u64);
        self.end_packet();
    }

    #[inline(always)]
    fn push(&mut self, event: Event, fields: &[u8]) {
        self.packet.push(event as u8);
        self.packet.extend_from_slice(&self.position.time.to_le_bytes());
        self.packet.extend_from_slice(&self.context.0);
        self.packet.extend_from_slice(fields);
    }

    fn begin_packet(&mut self) {
        self.packet.resize(HEAD_BYTES, 0);
        self.begin = self.position.time;
        if let Some((event, fields)) = self.opening.take() {
            self.push(event, &fields.0);
        }
    }

    fn end_packet(&mut self) {
        let bits = self.packet.len() as u64 * 8;
        let context =
            [self.begin, self.position.time, bits, bits, self.position.discarded].map(u64::to_le_bytes);
        if self.result.is_ok() && bits > 0 {
            self.packet[..4].copy_from_slice(&MAGIC.to_le_bytes());
            self.packet[4..HEAD_BYTES].copy_from_slice(context.as_flattened());
            self.result = self.file.write_all(&self.packet);
        }
        self.packet.clear();
    }

    pub fn finish(mut self) -> io::Result<Position> {
        self.end_packet();
        self.result.map(|()| self.position)
    }
}
