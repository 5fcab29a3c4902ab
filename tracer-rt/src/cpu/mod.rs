//! The routines that are worth a version for each CPU.

use crate::record::Slot;

mod counter;
#[cfg(any(test, not(target_arch = "x86_64")))]
mod portable;
mod prefetch;
#[cfg(not(target_arch = "x86_64"))]
use portable as native;
#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
use x86_64 as native;

pub use counter::counter;
pub use prefetch::prefetch;

/// For sixteen slots: a bit for each that is an exit, and the sum of their values. `None` unless all are
/// entries and exits of this lap.
#[inline(always)]
pub fn summarize(group: &[Slot; 16], lap: u64) -> Option<(u16, u64)> {
    native::summarize(group, lap)
}

#[cfg(test)]
#[test]
fn the_native_version_agrees_with_the_portable_one() {
    let mut random = 1u64;
    for round in 0..2000 {
        let mut group = core::array::from_fn(|_| {
            random = random.wrapping_mul(6364136223846793005).wrapping_add(1);
            Slot { value: random, tag: random.rotate_left(9) & !0xe | 8 }
        });
        assert!(summarize(&group, 8).is_some());
        group[round % 16].tag ^= (round as u64 / 16) % 16;
        assert_eq!(summarize(&group, 8), portable::summarize(&group, 8));
    }
}
