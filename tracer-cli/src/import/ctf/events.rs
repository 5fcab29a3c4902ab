//! The events of a trace in the order of time, with the places where some are missing.
//!
//! CTF only says how many events were discarded by the end of each packet. LTTng discards while it has no free
//! packet to go on in, so they are missing between a packet's last event and the start of the next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;

use anyhow::{Context, Result};

use super::decode::{Decoder, SLACK_BYTES};
use super::fields::{Field, Kind};
use super::folder::Source;
use super::packets::{self, Index, Packet, Stream};
use super::schema::MAX_ALIGNMENT;
use crate::os;
use crate::text::{decode_padded, quoted};

/// Each stream that is being read holds this much of its packet, or more for an event that needs it.
const WINDOW_BYTES: u64 = 64 << 10;
/// A larger event counts as damage.
const MAX_EVENT_BYTES: u64 = 256 << 20;
/// An entry is at most this much larger than the fast provider's exit, with padding.
const ENTRY_EXCESS_BITS: u64 = 16 * 8;

#[derive(Clone, Copy, Default)]
pub struct Gap {
    /// Events are whole again from this time on.
    pub until: u64,
    /// How many events the tracer counted as discarded.
    pub events: u64,
    /// How many packets were overwritten, or are not in the folder, if they came after the stream's first.
    pub packets: u64,
    /// The file in which an event made no sense, if that is the cause.
    pub damaged_file: Option<usize>,
}

/// A cursor in a stream, which stands at one event or gap.
pub struct Event<'a> {
    pub kind: Kind,
    /// Nanoseconds since 1970. A gap has the time from which events may be missing.
    pub time: u64,
    /// Only meaningful if `kind` is [`Kind::Gap`].
    pub gap: Gap,
    pub stream: &'a Stream<'a>,
    /// The stream's position in [`Index::streams`].
    pub stream_index: usize,
    source: &'a Source,
    decoder: Decoder,
    /// The index of the packet after the one that is open.
    next_packet: usize,
    is_open: bool,
    /// Whether events may have been discarded at the end of the open packet, and how many are counted.
    is_lossy: bool,
    discarded: u64,
    /// Part of the open packet, from a multiple of every alignment, and then slack.
    window: Vec<u8>,
    /// In bits: where the window begins in its packet; then, in the window, the next event and the content's end.
    window_start: u64,
    position: usize,
    window_end: usize,
}

impl<'a> Event<'a> {
    /// The value is left over from an earlier event if this one has no such field.
    #[inline(always)]
    pub fn get(&self, field: Field) -> u64 {
        self.decoder.get(field)
    }

    #[inline(always)]
    pub fn bytes(&self, field: Field) -> &[u8] {
        self.decoder.bytes(field, &self.window)
    }

    /// A string, or an array of characters up to its first zero.
    pub fn text(&self, field: Field) -> String {
        decode_padded(self.bytes(field))
    }

    fn packet(&self) -> &'a Packet {
        &self.stream.packets[self.next_packet - 1]
    }

    /// Goes to the next event. Returns false if there is none.
    #[inline(always)]
    fn advance(&mut self) -> Result<bool> {
        if self.position < self.window_end && !self.is_lossy && self.decode() {
            return Ok(true);
        }
        self.advance_slowly()
    }

    /// Reads an event, if the window has a whole one.
    #[inline(always)]
    fn decode(&mut self) -> bool {
        let (channel, clock) = (self.stream.channel, self.decoder.clock);
        let mut read = || {
            let position = self.decoder.run(&channel.event_start, &self.window, self.position)?;
            let (kind, steps) = channel.events.get(&self.decoder.get(Field::EventId).try_into().ok()?)?;
            let end = self.decoder.run(steps, &self.window, position)?;
            (self.position < end && end <= self.window_end).then_some((*kind, end))
        };
        let Some((kind, end)) = read() else {
            self.decoder.clock = clock;
            return false;
        };
        (self.kind, self.position) = (kind, end);
        self.time = self.time.max(self.source.clock.date(self.decoder.clock));
        true
    }

    #[inline(never)]
    fn advance_slowly(&mut self) -> Result<bool> {
        loop {
            if !self.is_open {
                if self.next_packet == self.stream.packets.len() {
                    self.window = Vec::new();
                    return Ok(false);
                }
                self.open_packet()?;
            }
            let (packet, time) = (self.packet(), self.time);
            let (at, loaded) =
                (self.window_start + self.position as u64, self.window_start + self.window_end as u64);
            let mut is_damaged = false;
            if at < packet.content_bits {
                if self.decode() {
                    // A small event still fits where larger ones no longer do. Which call such an exit ends is unknown.
                    let room = packet.bits().saturating_sub(self.window_start + self.position as u64);
                    if !self.is_lossy || self.kind != Kind::FastExit || room >= ENTRY_EXCESS_BITS {
                        return Ok(true);
                    }
                    (self.discarded, self.time) = (self.discarded.saturating_add(1), time);
                    continue;
                }
                let tried = (loaded - at) / 8;
                if loaded < packet.content_bits && tried < MAX_EVENT_BYTES {
                    self.load(at, (4 * tried).clamp(WINDOW_BYTES, MAX_EVENT_BYTES))?;
                    continue;
                }
                is_damaged = true;
            }
            if self.close_packet(is_damaged) {
                return Ok(true);
            }
        }
    }

    /// Moves the window so that it has `bytes` from the packet's bit `at` on, and stands there.
    fn load(&mut self, at: u64, bytes: u64) -> Result<()> {
        let (packet, start) = (self.packet(), at / MAX_ALIGNMENT * MAX_ALIGNMENT);
        let bits = packet.content_bits.min(at / 8 * 8 + bytes * 8) - start;
        let (len, path) = (bits.div_ceil(8) as usize, &self.source.files[packet.file]);
        self.window.resize(len + SLACK_BYTES, 0);
        self.decoder.allow(len as u64);
        // A trace can have more files than a process may keep open.
        let read = File::open(path)
            .and_then(|file| os::read_at(&file, packet.offset + start / 8, &mut self.window[..len]));
        (self.window_start, self.position, self.window_end) = (start, (at - start) as usize, bits as usize);
        read.with_context(|| format!("cannot read {}", quoted(path)))
    }

    fn open_packet(&mut self) -> Result<()> {
        self.next_packet += 1;
        (self.is_open, self.is_lossy, self.discarded) =
            (true, self.packet().is_lossy, self.packet().discarded);
        self.load(0, WINDOW_BYTES)?;
        let head = packets::read_head(&self.source.layout, &mut self.decoder, &self.window);
        self.position = head.map_or(self.window_end, |(_, position)| position.min(self.window_end));
        if self.stream.channel.fields.has(Field::Begin) {
            self.decoder.clock = self.packet().begin;
        }
        Ok(())
    }

    /// Returns whether events may be missing here, and then stands at that gap.
    fn close_packet(&mut self, is_damaged: bool) -> bool {
        let (packet, events) = (self.packet(), std::mem::take(&mut self.discarded));
        (self.is_open, self.position, self.window_end) = (false, 0, 0);
        let is_broken = is_damaged || packet.is_broken;
        let (mut packets, mut is_gap) = (0, is_broken || packet.is_lossy);
        let until = match self.stream.packets.get(self.next_packet) {
            Some(next) => {
                let step = next.sequence.zip(packet.sequence).map(|(next, this)| next.saturating_sub(this));
                packets = step.unwrap_or(0).saturating_sub(1);
                // After a packet that was ended in good order, what is discarded counts towards the next.
                is_gap |= packets > 0 || (packet.end < next.begin && next.is_lossy);
                next.begin
            }
            None if is_broken => u64::MAX,
            // A session that is still running has the later events in memory. A stopped session's last packet can
            // look the same, but it ends after all other events, so a gap that starts at its end costs nothing.
            None if packet.may_have_filled_up() => {
                if !is_gap {
                    self.time = self.time.max(self.source.clock.date(packet.end));
                }
                is_gap = true;
                u64::MAX
            }
            None => packet.end,
        };
        let until = self.source.clock.date(until).max(self.time + 1);
        self.kind = Kind::Gap;
        self.gap = Gap { until, events, packets, damaged_file: is_damaged.then_some(packet.file) };
        is_gap
    }
}

/// Calls `each` with every event and gap. Those of one time come in the order of their streams.
pub fn merge(index: &Index, mut each: impl FnMut(&Event) -> Result<()>) -> Result<()> {
    let source = index.source;
    let (mut streams, mut queue) = (Vec::new(), BinaryHeap::new());
    for (stream_index, stream) in index.streams.iter().enumerate() {
        let (first, decoder) = (&stream.packets[0], Decoder::new(source.layout.slots));
        // A stream is not opened before its turn. Until then it stands at nothing, or at the packets it lacks.
        let (begin, is_whole) = (source.clock.date(first.begin), first.sequence.unwrap_or(0) == 0);
        let (kind, time) = if is_whole { (Kind::Other, begin) } else { (Kind::Gap, 0) };
        queue.push(Reverse((time, stream_index)));
        streams.push(Event {
            kind,
            time,
            gap: Gap { until: begin, ..Gap::default() },
            stream,
            stream_index,
            source,
            decoder,
            next_packet: 0,
            is_open: false,
            is_lossy: false,
            discarded: 0,
            window: Vec::new(),
            window_start: 0,
            position: 0,
            window_end: 0,
        });
    }
    let mut turn = queue.pop();
    while let Some(Reverse((_, index))) = turn {
        let (event, next_other) = (&mut streams[index], queue.peek().map_or((u64::MAX, 0), |next| next.0));
        turn = loop {
            each(event)?;
            if !event.advance()? {
                break queue.pop();
            }
            if (event.time, index) > next_other {
                break queue
                    .peek_mut()
                    .map(|mut next| std::mem::replace(&mut *next, Reverse((event.time, index))));
            }
        };
    }
    Ok(())
}
