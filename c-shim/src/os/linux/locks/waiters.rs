//! Counts the threads that wait for each address, so that a release which nobody waits for writes nothing.
//!
//! A waiter is counted before it notes its wait, so every release that begins during a noted wait is noted too.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use tracer_rt::record::ADDRESS_MASK;

const ONE: u64 = ADDRESS_MASK + 1;
/// Stands for the address in an entry that waiters for several share. Releases there are noted until all have left.
const SEVERAL: u64 = 0;

/// Each is 0, or a count of waiters above their address.
static TABLE: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; _];

#[inline(always)]
fn entry(address: u64) -> &'static AtomicU64 {
    &TABLE[((address as u32).wrapping_mul(0x9e37_79b1) >> (32 - TABLE.len().ilog2())) as usize]
}

pub fn add(address: u64) {
    let address = address & ADDRESS_MASK;
    let _ = entry(address).fetch_update(SeqCst, Relaxed, |word| {
        let is_alone = word == 0 || word & ADDRESS_MASK == address;
        Some((word & !ADDRESS_MASK).checked_add(ONE)? | if is_alone { address } else { SEVERAL })
    });
}

pub fn remove(address: u64) {
    let _ = entry(address)
        .fetch_update(Relaxed, Relaxed, |word| Some(if word < 2 * ONE { 0 } else { word - ONE }));
}

/// The first half of [`are_any`], which is all that most releases need.
#[inline(always)]
pub fn may_be_any(address: u64) -> bool {
    entry(address).load(Relaxed) != 0
}

pub fn are_any(address: u64) -> bool {
    let word = entry(address).load(SeqCst);
    word != 0 && [address & ADDRESS_MASK, SEVERAL].contains(&(word & ADDRESS_MASK))
}

pub fn clear() {
    // A store would copy every page of the table.
    TABLE.iter().filter(|entry| entry.load(Relaxed) != 0).for_each(|entry| entry.store(0, Relaxed));
}
