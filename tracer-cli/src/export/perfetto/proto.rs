//! The fields that we use of `perfetto.protos`.

use crate::export::protobuf::messages;

/// The keys of `Trace.packet` and of `TracePacket.timestamp`.
pub const PACKET_KEY: u8 = 1 << 3 | 2;
pub const TIMESTAMP_KEY: u8 = 8 << 3;

pub const STATE_CLEARED: u32 = 1;
pub const NEEDS_STATE: u32 = 2;
pub const SLICE_BEGIN: u32 = 1;
pub const SLICE_END: u32 = 2;
pub const INSTANT: u32 = 3;
pub const REALTIME: u32 = 1;
pub const MONOTONIC: u32 = 3;
pub const SEQUENCE_CLOCK: u32 = 64;

messages! {
    TracePacket {
        6 => clock_snapshot: Option<ClockSnapshot> as message,
        10 => trusted_packet_sequence_id: u32 as uint32,
        11 => track_event: Option<TrackEvent> as message,
        12 => interned_data: Option<InternedData> as message,
        13 => sequence_flags: u32 as uint32,
        59 => trace_packet_defaults: Option<TracePacketDefaults> as message,
        60 => track_descriptor: Option<TrackDescriptor> as message,
        66 => perf_sample: Option<PerfSample> as message,
    }
    ClockSnapshot {
        1 => clocks: Vec<Clock> as message repeated,
        2 => primary_trace_clock: u32 as uint32,
    }
    Clock {
        1 => clock_id: u32 as uint32,
        2 => timestamp: Option<u64> as uint64 optional,
        3 => is_incremental: bool as bool,
    }
    TracePacketDefaults {
        11 => track_event_defaults: Option<TrackEventDefaults> as message,
        58 => timestamp_clock_id: u32 as uint32,
    }
    TrackEventDefaults {
        11 => track_uuid: u64 as uint64,
    }
    TrackDescriptor {
        1 => uuid: u64 as uint64,
        2 => name: Option<String> as string optional,
        3 => process: Option<ProcessDescriptor> as message,
        4 => thread: Option<ThreadDescriptor> as message,
        5 => parent_uuid: u64 as uint64,
    }
    ProcessDescriptor {
        1 => pid: Option<u32> as uint32 optional,
        6 => process_name: String as string,
    }
    ThreadDescriptor {
        1 => pid: Option<u32> as uint32 optional,
        2 => tid: Option<u32> as uint32 optional,
        5 => thread_name: String as string,
    }
    TrackEvent {
        4 => debug_annotations: Vec<DebugAnnotation> as message repeated,
        9 => kind: u32 as uint32,
        10 => name_iid: u64 as uint64,
        11 => track_uuid: u64 as uint64,
        23 => name: Option<String> as string optional,
        34 => source_location_iid: u64 as uint64,
        47 => flow_ids: Vec<u64> as fixed64 repeated (packed = "false"),
        48 => terminating_flow_ids: Vec<u64> as fixed64 repeated (packed = "false"),
    }
    DebugAnnotation {
        2 => bool_value: Option<bool> as bool optional,
        3 => uint_value: Option<u64> as uint64 optional,
        4 => int_value: Option<i64> as int64 optional,
        5 => double_value: Option<f64> as double optional,
        6 => string_value: Option<String> as string optional,
        7 => pointer_value: Option<u64> as uint64 optional,
        10 => name: String as string,
    }
    InternedData {
        2 => event_names: Option<EventName> as message,
        4 => source_locations: Option<SourceLocation> as message,
        5 => function_names: Vec<InternedString> as message repeated,
        6 => frames: Vec<CallstackFrame> as message repeated,
        7 => callstacks: Option<Callstack> as message,
        17 => mapping_paths: Vec<InternedString> as message repeated,
        19 => mappings: Vec<Mapping> as message repeated,
    }
    InternedString {
        1 => iid: u64 as uint64,
        2 => text: String as string,
    }
    Mapping {
        1 => iid: u64 as uint64,
        7 => path_string_ids: Vec<u64> as uint64 repeated (packed = "false"),
    }
    CallstackFrame {
        1 => iid: u64 as uint64,
        2 => function_name_id: u64 as uint64,
        3 => mapping_id: u64 as uint64,
        4 => rel_pc: u64 as uint64,
    }
    Callstack {
        1 => iid: u64 as uint64,
        2 => frame_ids: Vec<u64> as uint64 repeated (packed = "false"),
    }
    PerfSample {
        2 => pid: u32 as uint32,
        3 => tid: u32 as uint32,
        4 => callstack_iid: u64 as uint64,
    }
    EventName {
        1 => iid: u64 as uint64,
        2 => name: String as string,
    }
    SourceLocation {
        1 => iid: u64 as uint64,
        2 => file_name: String as string,
        3 => function_name: String as string,
        4 => line_number: u32 as uint32,
    }
}
