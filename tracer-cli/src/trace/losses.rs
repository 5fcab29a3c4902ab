//! What damage to a file of blocks may have hidden from a reader that goes on in the rings.

use rustc_hash::FxHashSet;

use super::file::{Extent, FRAME_BYTES, START_BYTES};
use super::{Function, Module, Place, Record, Trace};

/// More functions than programs have.
const MAX_RESERVED_IDS: u64 = 1 << 20;

pub struct Losses {
    /// The end of the last sound record.
    offset: u64,
    /// Since the record of the function with the highest id, which is that.
    skipped_bytes: u64,
    last_function: u32,
    /// Threads that have had a block since the last commit, and those for which damage has followed that.
    uncommitted: Vec<u32>,
    in_doubt: FxHashSet<u32>,
}

impl Losses {
    pub fn new() -> Losses {
        let (offset, in_doubt) = (START_BYTES as u64, FxHashSet::default());
        Losses { offset, skipped_bytes: 0, last_function: 0, uncommitted: Vec::new(), in_doubt }
    }

    /// Takes each sound record in turn.
    pub fn follow(&mut self, record: &Record, extent: Extent) {
        self.skip_to(extent.record_offset);
        self.offset = extent.end();
        match record {
            Record::Function(id, _) if *id > self.last_function => {
                (self.last_function, self.skipped_bytes) = (*id, 0)
            }
            Record::Block(head, _) => self.uncommitted.push(head.thread),
            Record::Commit(streams) => {
                self.uncommitted.clear();
                streams
                    .iter()
                    .filter_map(|stream| stream.thread)
                    .for_each(|id| _ = self.in_doubt.remove(&id));
            }
            _ => {}
        }
    }

    /// Says that there is no sound record from the last one up to `offset`.
    pub fn skip_to(&mut self, offset: u64) {
        if offset > self.offset {
            self.skipped_bytes += offset - self.offset;
            self.in_doubt.extend(self.uncommitted.drain(..));
        }
    }

    pub fn may_lack_commit(&self) -> bool {
        !self.in_doubt.is_empty()
    }

    /// Blocks still refer to the ids of lost records, so what is found in the rings must not get those.
    pub fn reserve_ids(&self, trace: &mut Trace) {
        let lost = (self.skipped_bytes / FRAME_BYTES as u64).min(MAX_RESERVED_IDS) as usize;
        let modules = trace.functions.iter().map(|function| match function.place {
            Place::Module { module, .. } => module as usize + 1,
            _ => 0,
        });
        let most = trace.modules.len() + trace.functions.len();
        let modules = modules.filter(|&modules| modules <= most).fold(trace.modules.len(), usize::max);
        trace.modules.resize_with(modules, Module::default);
        trace.functions.resize_with(trace.functions.len() + lost, Function::default);
    }
}
