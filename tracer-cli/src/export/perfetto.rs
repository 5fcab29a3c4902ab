//! Perfetto's protobuf format.
//!
//! Each thread is a packet sequence with its own interned names, default track and incremental clock. A usual
//! packet then differs from others of its function only by a small time, so the rest is encoded once.

mod links;
mod proto;
mod samples;

use std::io::{self, Write};

use prost::Message;
use prost::encoding::{encode_varint, encoded_len_varint};
use rustc_hash::FxHashMap;

use super::timeline::{self, OutputBuffer, Row, SliceArguments};
use crate::select::Query;
use crate::trace::{Ending, Frame, FunctionId, Names, NamesAhead, Note, Origin, Sink, Trace, Value};
use proto::*;

/// An encoded packet without its time, and the sequence that it is for.
#[derive(Clone, Default)]
struct EncodedPacket {
    sequence: u32,
    bytes: Vec<u8>,
}

struct PacketWriter<'a> {
    out: OutputBuffer<'a>,
    trace: &'a Trace,
    names: &'a Names<'a>,
    ahead: NamesAhead<'a>,
    sequence: u32,
    time: u64,
    /// The entry packet of each function. If it is for the current sequence, the name has been interned there.
    entries: Vec<EncodedPacket>,
    exit: Vec<u8>,
    depth: usize,
    deepest: usize,
    details: SliceArguments,
}

#[inline(always)]
fn write_timed(out: &mut OutputBuffer, delta: u64, rest: &[u8]) {
    out.bytes.push(PACKET_KEY);
    encode_varint((1 + encoded_len_varint(delta) + rest.len()) as u64, &mut out.bytes);
    out.bytes.push(TIMESTAMP_KEY);
    encode_varint(delta, &mut out.bytes);
    out.bytes.extend_from_slice(rest);
    out.write_if_full();
}

fn label(name: &str, text: &str) -> Vec<DebugAnnotation> {
    vec![DebugAnnotation { name: name.into(), string_value: Some(text.into()), ..DebugAnnotation::default() }]
}

fn annotation((name, value): (String, Value)) -> DebugAnnotation {
    let named = DebugAnnotation { name, ..DebugAnnotation::default() };
    match value {
        Value::Signed(number) => DebugAnnotation { int_value: Some(number), ..named },
        Value::Unsigned(number) => DebugAnnotation { uint_value: Some(number), ..named },
        Value::Raw(bits) | Value::Pointer(bits) => DebugAnnotation { pointer_value: Some(bits), ..named },
        Value::Bool(truth) => DebugAnnotation { bool_value: Some(truth), ..named },
        Value::Single(_) | Value::Double(_) => DebugAnnotation { double_value: value.as_float(), ..named },
        _ => DebugAnnotation { string_value: Some(value.unquoted()), ..named },
    }
}

impl PacketWriter<'_> {
    fn write_untimed(&mut self, packet: TracePacket) {
        let packet = TracePacket { trusted_packet_sequence_id: self.sequence, ..packet };
        self.out.bytes.push(PACKET_KEY);
        self.out.bytes.extend(packet.encode_length_delimited_to_vec());
        self.out.write_if_full();
    }

    fn encode(&self, event: TrackEvent, interned_data: Option<InternedData>) -> Vec<u8> {
        let packet = TracePacket {
            trusted_packet_sequence_id: self.sequence,
            sequence_flags: NEEDS_STATE,
            track_event: Some(event),
            interned_data,
            ..TracePacket::default()
        };
        packet.encode_to_vec()
    }

    #[inline(always)]
    fn advance(&mut self, time: u64) -> u64 {
        let delta = time.saturating_sub(self.time);
        self.time += delta;
        delta
    }

    fn write_event(&mut self, time: u64, event: TrackEvent, interned: Option<InternedData>) {
        let (delta, packet) = (self.advance(time), self.encode(event, interned));
        write_timed(&mut self.out, delta, &packet);
    }

    fn snapshot(&self, other: Clock) -> Option<ClockSnapshot> {
        let start =
            Clock { clock_id: MONOTONIC, timestamp: Some(self.trace.run.start_ns), is_incremental: false };
        Some(ClockSnapshot { clocks: vec![start, other], primary_trace_clock: MONOTONIC })
    }

    fn begin_thread(&mut self, row: &Row) {
        (self.sequence, self.time) = (self.sequence + 1, 0);
        let uuid = u64::from(self.sequence);
        let defaults = TracePacketDefaults {
            track_event_defaults: Some(TrackEventDefaults { track_uuid: uuid }),
            timestamp_clock_id: SEQUENCE_CLOCK,
        };
        let thread = ThreadDescriptor {
            pid: Some(row.pid),
            tid: Some(row.tid),
            thread_name: row.thread.info.name.clone(),
        };
        self.write_untimed(TracePacket {
            track_descriptor: Some(TrackDescriptor {
                uuid,
                thread: Some(thread),
                ..TrackDescriptor::default()
            }),
            ..TracePacket::default()
        });
        self.write_untimed(TracePacket {
            sequence_flags: STATE_CLEARED,
            trace_packet_defaults: Some(defaults),
            clock_snapshot: self.snapshot(Clock {
                clock_id: SEQUENCE_CLOCK,
                timestamp: Some(0),
                is_incremental: true,
            }),
            ..TracePacket::default()
        });
        self.exit = self.encode(TrackEvent { kind: SLICE_END, ..TrackEvent::default() }, None);
    }

    /// Begins a sequence whose packets have whole times, and so can be in any order.
    fn begin_unordered(&mut self) {
        self.sequence += 1;
        let defaults = TracePacketDefaults { track_event_defaults: None, timestamp_clock_id: MONOTONIC };
        self.write_untimed(TracePacket {
            sequence_flags: STATE_CLEARED,
            trace_packet_defaults: Some(defaults),
            ..TracePacket::default()
        });
    }

    fn entry(&self, function: FunctionId) -> TrackEvent {
        let name_iid = u64::from(function) + 1;
        let source_location_iid =
            name_iid * u64::from(self.trace.functions[function as usize].file.is_some());
        TrackEvent { kind: SLICE_BEGIN, name_iid, source_location_iid, ..TrackEvent::default() }
    }

    fn intern(&mut self, id: FunctionId) -> InternedData {
        let (event, function) = (self.entry(id), &self.trace.functions[id as usize]);
        let iid = event.name_iid;
        self.entries[id as usize] =
            EncodedPacket { sequence: self.sequence, bytes: self.encode(event, None) };
        let name = self.ahead.get(id);
        let source_locations = function.file.as_deref().map(|file_name| SourceLocation {
            iid,
            file_name: file_name.into(),
            function_name: name.to_string(),
            line_number: function.line.unwrap_or(0),
        });
        InternedData {
            event_names: Some(EventName { iid, name: name.into() }),
            source_locations,
            ..InternedData::default()
        }
    }

    #[inline(never)]
    fn enter_unprepared(&mut self, frame: Frame) {
        let is_new = self.entries[frame.function as usize].sequence != self.sequence;
        let (interned, mut event) = (is_new.then(|| self.intern(frame.function)), self.entry(frame.function));
        if frame.origin != Origin::Called {
            event.debug_annotations = label("origin", frame.origin.label());
        }
        self.write_event(frame.start, event, interned);
    }

    #[inline(never)]
    fn exit_unprepared(&mut self, time: u64, ending: Ending) {
        let mut debug_annotations: Vec<_> =
            self.details.take_labelled(self.depth + 1).into_iter().map(annotation).collect();
        if ending != Ending::Returned {
            debug_annotations.extend(label("ending", ending.label()));
        }
        self.write_event(
            time,
            TrackEvent { kind: SLICE_END, debug_annotations, ..TrackEvent::default() },
            None,
        );
    }
}

impl Sink for PacketWriter<'_> {
    #[inline(always)]
    fn enter(&mut self, frame: Frame) {
        self.depth += 1;
        self.deepest = self.deepest.max(self.depth);
        if frame.origin != Origin::Called || self.entries[frame.function as usize].sequence != self.sequence {
            return self.enter_unprepared(frame);
        }
        let delta = self.advance(frame.start);
        write_timed(&mut self.out, delta, &self.entries[frame.function as usize].bytes);
    }

    #[inline(always)]
    fn exit(&mut self, time: u64, ending: Ending) {
        self.depth -= 1;
        if ending != Ending::Returned || self.details.has(self.depth + 1) {
            return self.exit_unprepared(time, ending);
        }
        let delta = self.advance(time);
        write_timed(&mut self.out, delta, &self.exit);
    }

    fn note(&mut self, time: u64, note: Note) {
        if let Note::OffCpu { ns, why } = note {
            let name = Some(timeline::wait_label(why).into());
            self.write_event(
                time.saturating_sub(ns),
                TrackEvent { kind: SLICE_BEGIN, name, ..TrackEvent::default() },
                None,
            );
            self.write_event(time, TrackEvent { kind: SLICE_END, ..TrackEvent::default() }, None);
        }
        let Some((name, argument)) = timeline::instant(&note) else {
            return self.details.add(self.depth, note);
        };
        let argument = argument.map(|(name, value)| (name.into(), Value::Unsigned(value)));
        let debug_annotations = argument.map(annotation).into_iter().collect();
        let event =
            TrackEvent { kind: INSTANT, name: Some(name.into()), debug_annotations, ..TrackEvent::default() };
        self.write_event(time, event, None);
    }
}

/// Times are those of `CLOCK_MONOTONIC`, with a snapshot that ties them to the date. Returns the depth of the
/// deepest stack.
pub fn write(query: &Query, names: &Names, out: &mut dyn Write) -> io::Result<usize> {
    let trace = query.trace;
    let entries = vec![EncodedPacket::default(); trace.functions.len()];
    // Sequence 1 is the tracing service's own.
    let mut packets = PacketWriter {
        out: OutputBuffer::new(out),
        trace,
        names,
        ahead: NamesAhead::new(names, query.is_unfiltered()),
        sequence: 2,
        time: 0,
        entries,
        exit: Vec::new(),
        depth: 0,
        deepest: 0,
        details: SliceArguments::default(),
    };
    let date = Clock { clock_id: REALTIME, timestamp: Some(trace.run.start_wall_ns), is_incremental: false };
    packets.write_untimed(TracePacket { clock_snapshot: packets.snapshot(date), ..TracePacket::default() });
    for (pid, name) in timeline::process_names(query) {
        let process = Some(ProcessDescriptor { pid: Some(pid), process_name: name.into() });
        let track = TrackDescriptor { uuid: 1 << 32 | u64::from(pid), process, ..TrackDescriptor::default() };
        packets.write_untimed(TracePacket { track_descriptor: Some(track), ..TracePacket::default() });
    }
    let mut tracks = FxHashMap::default();
    for row in timeline::rows(query) {
        packets.begin_thread(&row);
        tracks.insert(row.thread.id, u64::from(packets.sequence));
        query.feed(row.thread, &mut packets);
        packets.out.flush()?;
    }
    if trace.counts().links > 0 && query.compensation_ps.is_none() {
        links::write(query, &tracks, &mut packets);
    }
    if trace.has_samples() {
        samples::write(query, &mut packets)?;
    }
    packets.out.flush().map(|()| packets.deepest)
}
