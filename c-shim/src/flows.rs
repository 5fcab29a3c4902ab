//! Links a new thread or process to the call that made it.
//!
//! The new side notes the flow's end with its first event, so a thread that makes no traced call still takes no ring.

use core::sync::atomic::Ordering::Relaxed;

use tracer_rt::links::{FlowKind, LinkMark};
use tracer_rt::mark::Mark;

use crate::thread::Local;
use crate::{cpu, hooks, process};

/// Set in [`Local::pending_flow`] for a fork, above the id.
const FORKED: u64 = 1 << 63;

/// Returns what the other side is to put in its [`Local::pending_flow`], or 0 if this thread is not traced.
pub fn begin(kind: FlowKind) -> u64 {
    let Some(header) = process::region().map(|region| region.header()) else { return 0 };
    if !cpu::local().has_writer() && header.records_locks.load(Relaxed) == 0 {
        return 0;
    }
    let id = header.last_flow.fetch_add(1, Relaxed).wrapping_add(1) & !FORKED;
    hooks::mark(Mark::Link(LinkMark::FlowBegin { kind, id }));
    if kind == FlowKind::Fork { id | FORKED } else { id }
}

/// The mark for the flow that has led to this thread, if that has yet to be written.
pub fn take_pending(local: &Local) -> Option<Mark> {
    let pending = local.pending_flow.swap(0, Relaxed);
    let kind = if pending & FORKED != 0 { FlowKind::Fork } else { FlowKind::Thread };
    (pending != 0).then_some(Mark::Link(LinkMark::FlowEnd { kind, id: pending & !FORKED }))
}
