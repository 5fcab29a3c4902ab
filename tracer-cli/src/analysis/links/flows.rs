//! Pairs the sides of flows by their ids.

use rustc_hash::FxHashMap;

use super::{Flow, Point};
use crate::trace::{FlowKind, Trace};

pub struct Side {
    pub kind: FlowKind,
    pub id: u64,
    pub at: Point,
    pub is_end: bool,
    pub work_end: Option<u64>,
}

/// The flows of one id that have begun and not been taken up.
#[derive(Default)]
struct Pending {
    count: usize,
    /// The index of the flow, unless several have been pending together. Then no end can be told to be its.
    only: Option<usize>,
}

/// Ids are the run's. But where several processes use one at the same time, as forked workers that each count from 1
/// do, an end belongs to the beginning in its own process.
pub fn join(mut sides: Vec<Side>, trace: &Trace) -> Vec<Flow> {
    sides.sort_by_key(|side| (side.at.time, side.is_end));
    let mut flows = Vec::new();
    let mut pending = FxHashMap::<(FlowKind, u64), FxHashMap<u32, Pending>>::default();
    for Side { kind, id, at, is_end, work_end } in sides {
        let (thread, by_process) = (&trace.threads[&at.thread], pending.entry((kind, id)).or_default());
        let pid = thread.info.pid;
        if !is_end {
            let own = by_process.entry(pid).or_default();
            *own = Pending { count: own.count + 1, only: (own.count == 0).then_some(flows.len()) };
            flows.push(Flow { kind, id, from: Some(at), to: None, work_end: None });
            continue;
        }
        let sole_process = by_process.keys().next().copied().filter(|_| by_process.len() == 1);
        let process = if by_process.contains_key(&pid) { Some(pid) } else { sole_process };
        let mut begun = None;
        if let Some(process) = process {
            let Pending { count, only } = by_process.remove(&process).unwrap_or_default();
            begun = only;
            if count > 1 {
                by_process.insert(process, Pending { count: count - 1, only: None });
            }
        }
        if by_process.is_empty() {
            pending.remove(&(kind, id));
        }
        let work_end = if kind == FlowKind::Job { work_end } else { Some(thread.end()) };
        match begun {
            Some(index) => flows[index] = Flow { to: Some(at), work_end, ..flows[index] },
            None => flows.push(Flow { kind, id, from: None, to: Some(at), work_end }),
        }
    }
    // A new thread that has made no traced call is not in the trace, which is no loss.
    flows.retain(|flow| flow.kind == FlowKind::Job || flow.queue_ns().is_some());
    flows
}
