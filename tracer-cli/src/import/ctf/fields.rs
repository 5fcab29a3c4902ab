//! The events and fields that an import looks at. All others are only skipped.

use super::schema::Scope;
pub use crate::export::ctf::dialect::Event as ExportEvent;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Entry,
    Exit,
    /// These have no call site, and the exit does not say which function returns.
    FastEntry,
    FastExit,
    DumpStart,
    /// A binary that the state dump lists.
    Binary,
    Load,
    BuildId,
    Unload,
    /// A `dlclose`, which need not unload the library.
    Close,
    Exported(ExportEvent),
    Other,
    /// This is not an event, but a place where some are missing.
    Gap,
}

impl Kind {
    #[inline(always)]
    pub fn is_entry(self) -> bool {
        matches!(self, Kind::Entry | Kind::FastEntry)
    }

    #[inline(always)]
    pub fn is_exit(self) -> bool {
        matches!(self, Kind::Exit | Kind::FastExit)
    }

    pub fn named(name: &str) -> Kind {
        match name.split_once(':').unwrap_or_default() {
            ("lttng_ust_cyg_profile", "func_entry") => Kind::Entry,
            ("lttng_ust_cyg_profile_fast", "func_entry") => Kind::FastEntry,
            ("lttng_ust_cyg_profile", "func_exit") => Kind::Exit,
            ("lttng_ust_cyg_profile_fast", "func_exit") => Kind::FastExit,
            ("lttng_ust_statedump", "start") => Kind::DumpStart,
            ("lttng_ust_statedump", "bin_info") => Kind::Binary,
            ("lttng_ust_lib", "load") | ("lttng_ust_dl", "dlopen" | "dlmopen") => Kind::Load,
            ("lttng_ust_statedump" | "lttng_ust_lib" | "lttng_ust_dl", "build_id") => Kind::BuildId,
            ("lttng_ust_lib", "unload") => Kind::Unload,
            ("lttng_ust_dl", "dlclose") => Kind::Close,
            ("tracer", name) => ExportEvent::named(name).map_or(Kind::Other, Kind::Exported),
            _ => Kind::Other,
        }
    }
}

/// Each is also the index of its value among those that a decoder keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Magic,
    StreamClass,
    StreamId,
    Begin,
    End,
    ContentBits,
    PacketBits,
    Sequence,
    Discarded,
    EventId,
    /// The clock's low bits.
    Timestamp,
    Pid,
    Tid,
    PidNamespace,
    ThreadName,
    Address,
    CallSite,
    Size,
    Path,
    IsPic,
    BuildId,
    Kind,
    Name,
    Value,
    Module,
    Line,
    IsOlder,
    IsContext,
    Signal,
    HasAddress,
    Repeats,
    IsGuessed,
    Problem,
}

impl Field {
    pub const COUNT: usize = Field::Problem as usize + 1;

    /// CTF 1.8 puts an underscore before a name that could be a keyword.
    pub fn named(scope: Scope, name: &str) -> Option<Field> {
        Some(match (scope, name.strip_prefix('_').unwrap_or(name)) {
            (Scope::PacketHeader, "magic") => Field::Magic,
            (Scope::PacketHeader, "stream_id") => Field::StreamClass,
            (Scope::PacketHeader, "stream_instance_id") => Field::StreamId,
            (Scope::PacketContext, "timestamp_begin") => Field::Begin,
            (Scope::PacketContext, "timestamp_end") => Field::End,
            (Scope::PacketContext, "content_size") => Field::ContentBits,
            (Scope::PacketContext, "packet_size") => Field::PacketBits,
            (Scope::PacketContext, "packet_seq_num") => Field::Sequence,
            (Scope::PacketContext, "events_discarded") => Field::Discarded,
            (Scope::EventHeader, "id") => Field::EventId,
            (Scope::EventHeader, "timestamp") => Field::Timestamp,
            (Scope::CommonContext, "vpid") => Field::Pid,
            (Scope::CommonContext, "vtid") => Field::Tid,
            (Scope::CommonContext, "pid_ns") => Field::PidNamespace,
            (Scope::CommonContext, "procname") => Field::ThreadName,
            (Scope::Payload, "addr" | "baddr" | "fault_address") => Field::Address,
            (Scope::Payload, "call_site") => Field::CallSite,
            (Scope::Payload, "memsz") => Field::Size,
            (Scope::Payload, "path" | "file" | "text") => Field::Path,
            (Scope::Payload, "is_pic") => Field::IsPic,
            (Scope::Payload, "build_id") => Field::BuildId,
            (Scope::Payload, "kind") => Field::Kind,
            (Scope::Payload, "name") => Field::Name,
            (Scope::Payload, "value" | "earlier_ns") => Field::Value,
            (Scope::Payload, "module") => Field::Module,
            (Scope::Payload, "line") => Field::Line,
            (Scope::Payload, "is_older") => Field::IsOlder,
            (Scope::Payload, "is_context") => Field::IsContext,
            (Scope::Payload, "signal") => Field::Signal,
            (Scope::Payload, "has_address") => Field::HasAddress,
            (Scope::Payload, "repeats") => Field::Repeats,
            (Scope::Payload, "is_guessed") => Field::IsGuessed,
            (Scope::Payload, "problem") => Field::Problem,
            _ => return None,
        })
    }
}

/// The fields that some part of a packet has.
#[derive(Clone, Copy, Default)]
pub struct FieldSet(u64);

impl FieldSet {
    pub fn add(&mut self, field: Field) {
        self.0 |= 1 << field as u32;
    }

    #[inline(always)]
    pub fn has(self, field: Field) -> bool {
        self.0 >> field as u32 & 1 != 0
    }
}
