//! From the clocks in slots to the nanoseconds between them, as a block's column has them.

#[cfg(target_arch = "x86_64")]
mod x86_64;

use tracer_rt::clock::Rate;
use tracer_rt::record::Slot;

use crate::trace::PlainCalls;

/// Writes the gap before each slot, up to the first that is long or negative, and returns how many slots that is.
/// `time` is the scaled clock before the first. What `gaps` holds after those slots means nothing.
#[inline(always)]
pub fn short_gaps(slots: &[Slot], time: u64, rate: Rate, gaps: &mut [u8]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if let Some(count) = x86_64::short_gaps(slots, time, rate, gaps) {
        return count;
    }
    one_by_one(slots, time, rate, gaps)
}

fn one_by_one(slots: &[Slot], mut time: u64, rate: Rate, gaps: &mut [u8]) -> usize {
    for (index, (slot, gap)) in slots.iter().zip(gaps).enumerate() {
        let now = rate.scale(slot.clock());
        if now.wrapping_sub(time) >= PlainCalls::LONG_GAP {
            return index;
        }
        (*gap, time) = (now.wrapping_sub(time) as u8, now);
    }
    slots.len()
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::trace::testing::seeded())]

    #[test]
    fn the_native_version_agrees_with_the_portable_one(
        steps in proptest::collection::vec(0..200u32, 0..70),
        (place, leap) in (0..80usize, proptest::prop_oneof![200..2000u32, 0..=u32::MAX, u32::MAX - 9..=u32::MAX]),
        start in proptest::prop_oneof![0..=u32::MAX, u32::MAX - 5000..=u32::MAX],
        rate in proptest::prop_oneof![1u64 << 30..1 << 32, 0..1u64 << 34],
        time_error in proptest::sample::select(&[0, 0, 0, 1u64 << 32]),
    ) {
        let (mut clock, rate) = (start, Rate(rate));
        let slot = |(index, step)| {
            clock = clock.wrapping_add(if index == place { leap } else { step });
            Slot::default().at(clock.into())
        };
        let slots: Vec<_> = steps.into_iter().enumerate().map(slot).collect();
        let [native, portable] = [short_gaps, one_by_one].map(|find| {
            let mut gaps = vec![0; slots.len()];
            let count = find(&slots, rate.scale(start).wrapping_sub(time_error), rate, &mut gaps);
            gaps[..count].to_vec()
        });
        proptest::prop_assert_eq!(native, portable);
    }
}
