//! The records in a perf ring, parsed by `linux-perf-event-reader`.

use byteorder::NativeEndian;
use linux_perf_event_reader::{
    BranchSampleFormat, ContextSwitchRecord, CpuMode, Endianness, EventRecord, PerfEventHeader,
    RawEventRecord, ReadFormat, RecordIdParseInfo, RecordParseInfo, RecordType, SampleFormat, SampleRecord,
    TaskWasPreempted,
};
use perf_event_open_sys::bindings::PERF_CONTEXT_MAX;

use super::code::{REGISTER_MASK, Registers};
use crate::kernel::EventKind;
use crate::text;
use crate::trace::Wait;

pub struct Record {
    pub pid: u32,
    pub tid: u32,
    pub ns: u64,
    pub body: Body,
}

pub enum Body {
    /// The record is an event as it stands.
    Event(EventKind),
    Fork {
        parent_pid: u32,
        parent_tid: u32,
    },
    /// The process has mapped code.
    Mmap,
    /// Return addresses, innermost first. The record comes just before that of the thread's context switch.
    KernelStack(Vec<u64>),
    /// The thread is at a probe. `event` is the kernel's id for the perf event that saw it.
    Hit {
        event: u64,
        registers: Registers,
    },
    /// So many records found the ring full.
    Lost(u64),
}

/// The layout that [`super::perf::attributes`] asks for. A ring is shared by two kinds of samples: those taken in
/// the kernel have its stack, and those taken at a probe have the registers.
fn layout(mode: CpuMode) -> RecordParseInfo {
    let payload = if mode == CpuMode::Kernel { SampleFormat::CALLCHAIN } else { SampleFormat::REGS_USER };
    RecordParseInfo {
        endian: Endianness::NATIVE,
        sample_format: SampleFormat::TID | SampleFormat::TIME | SampleFormat::ID | payload,
        branch_sample_format: BranchSampleFormat::empty(),
        read_format: ReadFormat::empty(),
        sample_regs_user: REGISTER_MASK,
        user_regs_count: REGISTER_MASK.count_ones() as u8,
        sample_regs_intr: 0,
        intr_regs_count: 0,
        // A sample starts with three words for its thread, time and event. Other records end with them.
        common_data_offset_from_end: Some(24),
        sample_record_time_offset_from_start: Some(8),
        nonsample_record_time_offset_from_end: Some(16),
        id_parse_info: RecordIdParseInfo {
            sample_record_id_offset_from_start: Some(16),
            nonsample_record_id_offset_from_end: Some(8),
        },
    }
}

/// The records in `bytes` that we have a use for.
pub fn parse(mut bytes: &[u8]) -> impl Iterator<Item = Record> {
    let raw_records = std::iter::from_fn(move || {
        let header = PerfEventHeader::parse::<_, NativeEndian>(bytes).ok()?;
        let data = bytes.split_off(..usize::from(header.size))?.get(PerfEventHeader::STRUCT_SIZE..)?;
        let layout = layout(CpuMode::from_misc(header.misc));
        Some(RawEventRecord::new(RecordType(header.type_), header.misc, data.into(), layout))
    });
    raw_records.filter_map(|raw| convert(&raw))
}

fn convert(raw: &RawEventRecord) -> Option<Record> {
    // These name the thread that was running. Some records are about another one.
    let common = raw.common_data().ok()?;
    let (mut pid, mut tid) = (common.pid?, common.tid?);
    let body = match raw.parse().ok()? {
        EventRecord::Sample(SampleRecord { callchain: Some(chain), .. }) => {
            let addresses = (0..).map_while(|index| chain.get(index));
            Body::KernelStack(addresses.filter(|&address| address < PERF_CONTEXT_MAX).collect())
        }
        EventRecord::Sample(SampleRecord { id, user_regs: Some(sampled), .. }) => {
            let values = (0..64).filter_map(|register| sampled.get(register));
            Body::Hit { event: id?, registers: Registers::from_sample(values)? }
        }
        EventRecord::ContextSwitch(ContextSwitchRecord::In { .. }) => Body::Event(EventKind::SwitchIn),
        EventRecord::ContextSwitch(ContextSwitchRecord::Out { preempted, .. }) => {
            let wait = if preempted == TaskWasPreempted::Yes { Wait::Preempted } else { Wait::Blocked };
            Body::Event(EventKind::SwitchOut(wait, Vec::new()))
        }
        EventRecord::Fork(child) => {
            (pid, tid) = (child.pid, child.tid);
            Body::Fork { parent_pid: child.ppid as u32, parent_tid: child.ptid as u32 }
        }
        EventRecord::Exit(thread) => {
            (pid, tid) = (thread.pid, thread.tid);
            Body::Event(EventKind::Exit)
        }
        EventRecord::Comm(thread) => {
            (pid, tid) = (thread.pid, thread.tid);
            let name = text::decode(&thread.name.as_slice());
            Body::Event(if thread.is_execve { EventKind::Exec(name) } else { EventKind::Renamed(name) })
        }
        EventRecord::Mmap(_) => Body::Mmap,
        EventRecord::Lost(lost) => Body::Lost(lost.count),
        EventRecord::Throttle(_) | EventRecord::Unthrottle(_) => Body::Event(EventKind::Lost),
        _ => return None,
    };
    Some(Record { pid: pid as u32, tid: tid as u32, ns: common.timestamp?, body })
}
