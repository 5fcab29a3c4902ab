//! Samples as Perfetto's callstack samples. All threads share one packet sequence, so each stack is written once.

use std::io;

use rustc_hash::FxHashSet;

use super::proto::*;
use super::{PacketWriter, write_timed};
use crate::analysis::tree::{Label, Labels, ROOT, Tree};
use crate::export::sample_stacks::whole_stack;
use crate::export::timeline;
use crate::select::Query;
use crate::trace::{Ending, Frame, FunctionId, Note, Place, Sink};
use prost::Message;

/// The interned ids of the overhead's frame, and of the mapping of all code that is in no module.
const OVERHEAD_FRAME: u64 = 1;
const NO_MODULE: u64 = 1;

struct SampleWriter<'a, 'b> {
    packets: &'b mut PacketWriter<'a>,
    pid: u32,
    tid: u32,
    open: Vec<FunctionId>,
    /// A stack's id is its node in this tree.
    stacks: Tree,
    written_stacks: FxHashSet<u32>,
    written_frames: FxHashSet<u64>,
    written_mappings: FxHashSet<u64>,
}

impl SampleWriter<'_, '_> {
    /// Returns the id of a frame, and adds what is new about it to `interned`.
    fn intern_frame(&mut self, label: Label, interned: &mut InternedData) -> u64 {
        let iid = label.function().map_or(OVERHEAD_FRAME, |id| u64::from(id) + OVERHEAD_FRAME + 1);
        if !self.written_frames.insert(iid) {
            return iid;
        }
        let trace = self.packets.trace;
        let function = label.function().map(|id| &trace.functions[id as usize]);
        let (mapping_id, rel_pc, path) = match function.map(|it| (it.place, trace.module_of(it))) {
            Some((Place::Module { module: id, offset }, Some(module))) => {
                (u64::from(id) + NO_MODULE + 1, offset, module.display_path())
            }
            _ => (NO_MODULE, 0, "[no module]".into()),
        };
        if self.written_mappings.insert(mapping_id) {
            // A reader puts a slash before each part of a path.
            let text = path.strip_prefix('/').unwrap_or(&path).into();
            interned.mapping_paths.push(InternedString { iid: mapping_id, text });
            interned.mappings.push(Mapping { iid: mapping_id, path_string_ids: vec![mapping_id] });
        }
        let text = Labels::of_functions(self.packets.names).text(label).into();
        interned.function_names.push(InternedString { iid, text });
        interned.frames.push(CallstackFrame { iid, function_name_id: iid, mapping_id, rel_pc });
        iid
    }
}

impl Sink for SampleWriter<'_, '_> {
    fn enter(&mut self, frame: Frame) {
        self.open.push(frame.function);
    }

    fn exit(&mut self, _: u64, _: Ending) {
        self.open.pop();
    }

    fn note(&mut self, time: u64, note: Note) {
        let Note::Sample(sample) = note else { return };
        let stack = whole_stack(self.open.iter().copied(), &sample);
        let node = stack.iter().fold(ROOT, |node, &label| self.stacks.child(node, label));
        let interned_data = self.written_stacks.insert(node).then(|| {
            let mut interned = InternedData::default();
            let frame_ids = stack.iter().map(|&label| self.intern_frame(label, &mut interned)).collect();
            InternedData { callstacks: Some(Callstack { iid: node.into(), frame_ids }), ..interned }
        });
        let packet = TracePacket {
            trusted_packet_sequence_id: self.packets.sequence,
            sequence_flags: NEEDS_STATE,
            perf_sample: Some(PerfSample { pid: self.pid, tid: self.tid, callstack_iid: node.into() }),
            interned_data,
            ..TracePacket::default()
        };
        let time = self.packets.trace.run.start_ns.saturating_add(time);
        write_timed(&mut self.packets.out, time, &packet.encode_to_vec());
    }
}

pub(super) fn write(query: &Query, packets: &mut PacketWriter) -> io::Result<()> {
    packets.begin_unordered();
    let mut writer = SampleWriter {
        packets,
        pid: 0,
        tid: 0,
        open: Vec::new(),
        stacks: Tree::default(),
        written_stacks: FxHashSet::default(),
        written_frames: FxHashSet::default(),
        written_mappings: FxHashSet::default(),
    };
    let query = Query { progress: &|_| {}, ..query.with_samples() };
    for row in timeline::rows(&query) {
        (writer.pid, writer.tid) = (row.pid, row.tid);
        query.feed(row.thread, &mut writer);
        writer.packets.out.flush()?;
    }
    Ok(())
}
