//! The hand-over of a paused run from a dead collector to the next one, under loom.

#[path = "../src/lease.rs"]
mod lease;

use tracer_rt::{pool, region};

mod sync {
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering};
}

use lease::Lease;
use loom::sync::Arc;
use region::gate::PAUSED;
use sync::{AtomicU32, Ordering};

const DEAD: u32 = 7;
const ALIVE: u32 = 8;

/// The gate, after `next_collector` has run beside a writer that notices the death of the one before.
fn gate_after(next_collector: fn(&Lease, &AtomicU32)) -> u32 {
    let (lease, gate) = (Arc::new(Lease::default()), Arc::new(AtomicU32::new(PAUSED)));
    assert!(lease.take(&gate, DEAD, DEAD));
    let (its_lease, its_gate) = (lease.clone(), gate.clone());
    let writer = loom::thread::spawn(move || its_lease.expire(&its_gate, |pid| pid == DEAD));
    next_collector(&lease, &gate);
    writer.join().unwrap();
    gate.load(Ordering::Relaxed)
}

#[test]
fn a_late_writer_does_not_pause_the_run_under_the_next_collector() {
    loom::model(|| assert_eq!(gate_after(|lease, gate| assert!(lease.take(gate, ALIVE, ALIVE))), 0));
}

#[test]
fn a_late_writer_does_not_resume_the_run_after_the_next_collector() {
    let come_and_go = |lease: &Lease, gate: &AtomicU32| {
        assert!(lease.take(gate, ALIVE, ALIVE));
        lease.give_back(gate);
    };
    loom::model(move || assert_eq!(gate_after(come_and_go), PAUSED));
}
