//! The kernel reports threads by our ids for them, and a process in a container writes its rings under its own.

use rustc_hash::FxHashMap;

use crate::kernel::{Event, EventKind};
use crate::os::process;

/// Their own ids, by ours.
#[derive(Default)]
pub struct NestedIds(FxHashMap<u32, u32>);

impl NestedIds {
    /// A thread that has ended before it is first asked about keeps our id.
    fn of(&mut self, id: u32) -> u32 {
        *self.0.entry(id).or_insert_with(|| process::nested_id(id).unwrap_or(id))
    }

    pub fn translate(&mut self, event: &mut Event) {
        let tid = event.tid;
        (event.pid, event.tid) = (self.of(event.pid), self.of(tid));
        match &mut event.kind {
            EventKind::Created(parent) => *parent = self.of(*parent),
            EventKind::Exit => _ = self.0.remove(&tid),
            _ => {}
        }
    }
}
