//! Lists the packets of a trace, by stream. A stream is one CPU's part of a channel, and may span files.

use std::collections::BTreeMap;
use std::fs::File;

use anyhow::{Context, Result, ensure};

use super::decode::{Decoder, SLACK_BYTES};
use super::fields::Field;
use super::folder::Source;
use super::layout::{Channel, Layout};
use crate::os;
use crate::text::quoted;

const MAGIC: u64 = 0xC1FC_1FC1;
/// LTTng's headers have 84 bytes.
const HEAD_BYTES: u64 = 1024;
/// LTTng's packets begin at multiples of this, so that is where to look for the next after damage.
const PAGE_BYTES: u64 = 4096;
/// A packet with less room than this may have been closed because the next event did not fit.
const FULL_BITS: u64 = 64 * 8;
/// Each stream keeps a value for each field. With LTTng's events, that allows half a million streams.
const MAX_VALUES: usize = 1 << 25;

#[derive(Clone, Copy)]
pub struct Packet {
    /// An index into [`Source::files`].
    pub file: usize,
    pub offset: u64,
    /// The packet's size, padding included.
    pub bytes: u64,
    /// The size without padding, or as much of that as a truncated file has.
    pub content_bits: u64,
    /// The packet's first and last time, in ticks of the trace's clock.
    pub begin: u64,
    pub end: u64,
    pub sequence: Option<u64>,
    /// How many events the tracer had discarded when it ended the packet.
    counter: u64,
    /// How many more that is than before, and whether any may have been discarded during it.
    pub discarded: u64,
    pub is_lossy: bool,
    /// Part of it, or what follows it in its file, is missing or makes no sense.
    pub is_broken: bool,
}

impl Packet {
    pub fn bits(&self) -> u64 {
        self.bytes.saturating_mul(8)
    }

    /// Whether it looks like a full sub-buffer of LTTng's, whose size is a power of two and at least a page.
    pub fn may_have_filled_up(&self) -> bool {
        let is_sub_buffer =
            self.sequence.is_some() && self.bytes.is_power_of_two() && self.bytes >= PAGE_BYTES;
        is_sub_buffer && self.bits() - self.content_bits < FULL_BITS
    }
}

pub struct Stream<'a> {
    pub channel: &'a Channel,
    pub channel_id: u64,
    pub packets: Vec<Packet>,
}

pub struct Index<'a> {
    pub source: &'a Source,
    pub streams: Vec<Stream<'a>>,
    /// The files that are damaged or truncated, as indices into [`Source::files`].
    pub damaged_files: Vec<usize>,
}

/// Reads a packet's header and context. Returns its channel, and the position of its first event.
pub fn read_head<'a>(
    layout: &'a Layout,
    decoder: &mut Decoder,
    bytes: &[u8],
) -> Option<(&'a Channel, usize)> {
    let position = decoder.run(&layout.packet_header, bytes, 0)?;
    let channel = layout.channels.get(&decoder.get(Field::StreamClass))?;
    let is_packet = !channel.fields.has(Field::Magic) || decoder.get(Field::Magic) == MAGIC;
    Some((channel, decoder.run(&channel.packet_context, bytes, position).filter(|_| is_packet)?))
}

/// The packet that `head` is the start of, with `rest` bytes up to the end of its file.
fn describe<'a>(
    layout: &'a Layout,
    decoder: &mut Decoder,
    head: &[u8],
    rest: u64,
) -> Option<(&'a Channel, Packet)> {
    let (channel, position) = read_head(layout, decoder, head)?;
    let field = |field| channel.fields.has(field).then(|| decoder.get(field));
    let bits = field(Field::PacketBits).or(field(Field::ContentBits)).unwrap_or(rest * 8);
    let content_bits = field(Field::ContentBits).unwrap_or(bits);
    let packet = Packet {
        file: 0,
        offset: 0,
        bytes: bits.div_ceil(8),
        content_bits: content_bits.min(rest * 8),
        begin: field(Field::Begin).unwrap_or(0),
        end: field(Field::End).unwrap_or(u64::MAX),
        sequence: field(Field::Sequence),
        counter: field(Field::Discarded).unwrap_or(0),
        discarded: 0,
        is_lossy: false,
        is_broken: content_bits > rest * 8,
    };
    (position.max(1) as u64 <= packet.content_bits && content_bits <= bits).then_some((channel, packet))
}

impl<'a> Index<'a> {
    pub fn new(source: &'a Source) -> Result<Index<'a>> {
        let (mut streams, mut damaged_files) = (BTreeMap::new(), Vec::new());
        for (index, path) in source.files.iter().enumerate() {
            let is_whole = list(source, index, &mut streams);
            damaged_files.extend(
                (!is_whole.with_context(|| format!("cannot read {}", quoted(path)))?).then_some(index),
            );
        }
        ensure!(
            streams.len().saturating_mul(source.layout.slots) <= MAX_VALUES,
            "its streams, times the fields of its largest event, are more than {MAX_VALUES}; name the folder of a part"
        );
        let mut streams: Vec<Stream> = streams.into_values().collect();
        for Stream { packets, .. } in &mut streams {
            // Snapshots of one buffer can share packets, of which the longest copy is kept. Packets without
            // numbers that begin at the same time stay in the order of their file.
            packets.sort_by_key(|packet| {
                (packet.begin, packet.sequence.map(|number| (number, std::cmp::Reverse(packet.content_bits))))
            });
            packets.dedup_by(|a, b| a.sequence.is_some() && (a.sequence, a.begin) == (b.sequence, b.begin));
            // An export has the counter only for other readers. Its own events say exactly where the losses are.
            if !source.is_export() {
                count_discarded(packets);
            }
        }
        Ok(Index { source, streams, damaged_files })
    }
}

/// LTTng 2.13 at times writes 0 for the counter, and the rise then shows a packet late.
fn count_discarded(packets: &mut [Packet]) {
    // What was discarded before the first packet that is here is no part of the trace.
    let mut before = if packets[0].sequence.unwrap_or(0) > 0 { packets[0].counter } else { 0 };
    for index in 0..packets.len() {
        let next = packets.get(index + 1).map_or(0, |next| next.counter);
        let packet = &mut packets[index];
        packet.discarded = packet.counter.saturating_sub(before);
        packet.is_lossy = packet.counter != before || if packet.counter == 0 { next > 0 } else { index == 0 };
        before = if packet.counter == 0 { before } else { packet.counter };
    }
}

/// A channel's id, and a stream's id or else its file.
type StreamKey = (u64, Result<u64, usize>);

/// Adds the packets of a file to their streams. Returns whether it has nothing else.
fn list<'a>(source: &'a Source, index: usize, streams: &mut BTreeMap<StreamKey, Stream<'a>>) -> Result<bool> {
    let (file, mut decoder) = (File::open(&source.files[index])?, Decoder::new(source.layout.slots));
    let (len, mut offset, mut head) = (file.metadata()?.len(), 0, Vec::new());
    let (mut is_whole, mut last_key) = (true, None);
    decoder.allow(len);
    while offset < len {
        head.resize(HEAD_BYTES.min(len - offset) as usize, 0);
        os::read_at(&file, offset, &mut head)?;
        head.extend([0; SLACK_BYTES]);
        let Some((channel, packet)) = describe(&source.layout, &mut decoder, &head, len - offset) else {
            let last = last_key.and_then(|key| streams.get_mut(&key)?.packets.last_mut());
            last.into_iter().for_each(|packet| packet.is_broken = true);
            (is_whole, offset) = (false, (offset + 1).next_multiple_of(PAGE_BYTES));
            continue;
        };
        let id = channel.fields.has(Field::StreamId).then(|| decoder.get(Field::StreamId));
        let key @ (channel_id, _) = (decoder.get(Field::StreamClass), id.ok_or(index));
        let stream =
            streams.entry(key).or_insert_with(|| Stream { channel, channel_id, packets: Vec::new() });
        stream.packets.push(Packet { file: index, offset, ..packet });
        (is_whole, last_key, offset) = (is_whole && !packet.is_broken, Some(key), offset + packet.bytes);
    }
    Ok(is_whole)
}
