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
        if let EventKind::Woke(woken) = &mut event.kind {
            // Only threads that we follow are remembered. Any other could be taken for one of them.
            let known = |id: u32| self.0.get(&id).copied();
            match (known(event.pid), known(tid), known(*woken)) {
                (Some(pid), Some(tid), Some(own_id)) => (event.pid, event.tid, *woken) = (pid, tid, own_id),
                _ => *woken = 0,
            }
            return;
        }
        (event.pid, event.tid) = (self.of(event.pid), self.of(tid));
        match &mut event.kind {
            EventKind::Created(parent) => *parent = self.of(*parent),
            EventKind::Exit => _ = self.0.remove(&tid),
            _ => {}
        }
    }
}
