//! Lets a collector resume a paused run for only as long as that collector lives.
//!
//! Once there has been a lease, the pause bit follows it: the run is paused unless the holder is alive. Whoever
//! changes the bit reads the lease again afterwards, and repeats if that has changed. So a writer that is late to
//! act on one collector's death cannot leave the run paused under the next collector.

use crate::pool::OWNER_DIED;
use crate::region::gate::PAUSED;
use crate::sync::Ordering::{AcqRel, Acquire, Release};
use crate::sync::{AtomicU32, AtomicU64};

/// `pid:32 | robust futex:32`, or 0 if there has never been a lease. A `pid` of 0 leaves it to the futex.
#[derive(Default)]
#[repr(transparent)]
pub struct Lease(pub AtomicU64);

impl Lease {
    /// Resumes the run if it is paused, or should be. Returns whether it was. Only its one collector may call this.
    pub fn take(&self, gate: &AtomicU32, pid: u32, tid: u32) -> bool {
        if self.0.load(Acquire) == 0 && gate.load(Acquire) & PAUSED == 0 {
            return false;
        }
        self.0.store(u64::from(pid) << 32 | u64::from(tid), Release);
        gate.fetch_and(!PAUSED, AcqRel);
        true
    }

    /// Pauses the run again.
    pub fn give_back(&self, gate: &AtomicU32) {
        self.0.store(OWNER_DIED.into(), Release);
        gate.fetch_or(PAUSED, AcqRel);
    }

    /// Pauses the run if the holder has died. `is_gone` is asked about a process id.
    pub fn expire(&self, gate: &AtomicU32, is_gone: impl Fn(u32) -> bool) {
        let has_expired = |lease: u64| {
            let pid = (lease >> 32) as u32;
            lease as u32 & OWNER_DIED != 0 || (pid != 0 && is_gone(pid))
        };
        let mut seen = self.0.load(Acquire);
        if !has_expired(seen) {
            return;
        }
        gate.fetch_or(PAUSED, AcqRel);
        loop {
            let latest = self.0.load(Acquire);
            if latest == seen {
                return;
            }
            seen = latest;
            if has_expired(seen) {
                gate.fetch_or(PAUSED, AcqRel);
            } else {
                gate.fetch_and(!PAUSED, AcqRel);
            }
        }
    }
}
