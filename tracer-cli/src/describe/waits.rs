//! Waits and their chains as JSON.

use serde_json::{Value, json};

use crate::analysis::links::chain::Step;
use crate::analysis::links::{Links, Peer};
use crate::trace::{FunctionId, Labelled, Lock, Names, WaitKind};

/// The kind of a sleep of which only the kernel has told.
const KERNEL: &str = "kernel";

pub fn kind(lock: Option<&Lock>) -> &'static str {
    lock.map_or(KERNEL, |lock| lock.kind.label())
}

/// A join has none.
pub fn address(lock: Option<&Lock>) -> Option<u64> {
    lock.filter(|lock| lock.kind != WaitKind::Join).map(|lock| lock.address)
}

pub fn path(functions: &[FunctionId], names: &Names) -> Value {
    functions.iter().map(|&function| &names[function]).collect()
}

fn peer(peer: Peer, links: &Links) -> Value {
    json!({ "pid": peer.pid, "tid": peer.tid, "thread": peer.thread.map(|thread| &links.info(thread).name) })
}

pub fn steps(steps: &[Step], links: &Links, names: &Names) -> Value {
    steps.iter().map(|it| step(it, links, names)).collect()
}

pub fn step(step: &Step, links: &Links, names: &Names) -> Value {
    let (wait, lock) = (step.longest, links.lock(step.longest));
    let cause = step.cause.as_ref().map(|cause| {
        let mut object = peer(cause.peer, links);
        object["role"] = cause.role.label().into();
        object["duration_ns"] = (cause.times.end - cause.times.start).into();
        object["path"] = path(&cause.path, names);
        object["is_deadlock"] = cause.closes_cycle.into();
        object["waits"] = steps(&cause.steps, links, names);
        object
    });
    json!({
        "kind": kind(lock), "address": address(lock), "symbol": lock.and_then(Lock::symbol),
        "count": step.waits, "total_ns": step.ns,
        "tid": links.info(wait.waiter.thread).tid, "start_ns": wait.waiter.time, "end_ns": wait.end,
        "is_lower_bound": wait.is_lower_bound(), "ending": wait.ending.label(), "path": path(&links.path(wait.waiter.path), names),
        "cause": cause,
    })
}
