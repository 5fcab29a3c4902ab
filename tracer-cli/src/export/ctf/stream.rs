//! A stream file, laid out as `metadata.tsdl` says.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

const MAGIC: u32 = 0xC1FC_1FC1;
const HEAD_BYTES: usize = 4 + 5 * 8;
const PACKET_BYTES: usize = 256 << 10;

/// The ids of events.
#[derive(Clone, Copy)]
pub enum Event {
    Entry,
    Exit,
    Binary,
    Function,
    Origin,
    Ending,
    Mark,
    Note,
    Run,
    Thread,
    Module,
    Value,
}

/// The fields of an event, or of its context.
#[derive(Clone, Default)]
pub struct Fields(pub Vec<u8>);

impl Fields {
    pub fn context(pid: u32, tid: u32, name: &str) -> Fields {
        Fields::default().small(pid).small(tid).text(name)
    }

    pub fn bytes(mut self, bytes: impl IntoIterator<Item = u8>) -> Fields {
        self.0.extend(bytes);
        self
    }

    pub fn number(self, number: u64) -> Fields {
        self.bytes(number.to_le_bytes())
    }

    pub fn small(self, number: u32) -> Fields {
        self.bytes(number.to_le_bytes())
    }

    pub fn text(self, text: &str) -> Fields {
        self.bytes(text.replace('\0', r"\0").into_bytes()).bytes([0])
    }
}

pub struct Stream {
    file: File,
    packet: Vec<u8>,
    /// The times of the packet's first event, and of the last.
    begin: u64,
    pub time: u64,
    pub context: Fields,
    /// An event that is only written if another follows it.
    opening: Option<(Event, Fields)>,
    result: io::Result<()>,
}

impl Stream {
    /// Goes on with a file, at `time` or later.
    pub fn append(path: &Path, time: u64) -> io::Result<Stream> {
        let file = File::options().create(true).append(true).open(path)?;
        Ok(Stream {
            file,
            packet: Vec::new(),
            begin: time,
            time,
            context: Fields::default(),
            opening: None,
            result: Ok(()),
        })
    }

    /// Puts an event ahead of the first that is written, if one is.
    pub fn begin_with(&mut self, event: Event, fields: Fields) {
        self.opening = Some((event, fields));
    }

    /// An event that is before the last one is moved up to it.
    #[inline(always)]
    pub fn write(&mut self, event: Event, time: u64, fields: &[u8]) {
        self.time = self.time.max(time);
        if self.packet.is_empty() {
            self.begin_packet();
        }
        self.push(event, fields);
        if self.packet.len() >= PACKET_BYTES {
            self.end_packet();
        }
    }

    #[inline(always)]
    fn push(&mut self, event: Event, fields: &[u8]) {
        self.packet.push(event as u8);
        self.packet.extend_from_slice(&self.time.to_le_bytes());
        self.packet.extend_from_slice(&self.context.0);
        self.packet.extend_from_slice(fields);
    }

    fn begin_packet(&mut self) {
        self.packet.resize(HEAD_BYTES, 0);
        self.begin = self.time;
        if let Some((event, fields)) = self.opening.take() {
            self.push(event, &fields.0);
        }
    }

    fn end_packet(&mut self) {
        let bits = self.packet.len() as u64 * 8;
        let context = [self.begin, self.time, bits, bits, 0].map(u64::to_le_bytes);
        if self.result.is_ok() && bits > 0 {
            self.packet[..4].copy_from_slice(&MAGIC.to_le_bytes());
            self.packet[4..HEAD_BYTES].copy_from_slice(context.as_flattened());
            self.result = self.file.write_all(&self.packet);
        }
        self.packet.clear();
    }

    /// Returns the time of the last event.
    pub fn finish(mut self) -> io::Result<u64> {
        self.end_packet();
        self.result.map(|()| self.time)
    }
}
