//! Sixteen gaps at a time, with SSE2.

use std::arch::x86_64::*;

use tracer_rt::clock::Rate;
use tracer_rt::record::Slot;

/// With a counter faster than this, times fit in 32 bits, and no step backwards wraps around to a short gap.
const RATES: std::ops::Range<u64> = 0..0xffff_0000;

/// As [`super::short_gaps`], or `None` for a slow counter, or a time that is under another reading of the clock.
#[inline(always)]
pub fn short_gaps(slots: &[Slot], time: u64, rate: Rate, gaps: &mut [u8]) -> Option<usize> {
    if !RATES.contains(&rate.0) || time > rate.0 {
        return None;
    }
    let ((groups, rest), gap_groups) = (slots.as_chunks::<16>(), gaps.as_chunks_mut::<16>().0);
    // SAFETY: every x86-64 CPU has SSE2. Each load is of one slot, and each store of sixteen gaps.
    unsafe {
        let (rate, longest) = (_mm_set1_epi32(rate.0 as i32), _mm_set1_epi16(0xff));
        let mut earlier = _mm_castsi128_ps(_mm_set1_epi32(time as i32));
        for (index, (group, gaps)) in groups.iter().zip(gap_groups).enumerate() {
            let scale_pair = |first: usize| {
                let [a, b] = [first, first + 1].map(|slot| _mm_loadu_ps((&raw const group[slot]).cast()));
                _mm_castsi128_ps(_mm_mul_epu32(_mm_castps_si128(_mm_shuffle_ps(a, b, 0b11_11_11_11)), rate))
            };
            let mut four_gaps = |first: usize| {
                let times = _mm_shuffle_ps(scale_pair(first), scale_pair(first + 2), 0b11_01_11_01);
                let before =
                    _mm_shuffle_ps(_mm_shuffle_ps(earlier, times, 0b00_00_11_11), times, 0b10_01_10_00);
                earlier = times;
                (_mm_castps_si128(times), _mm_castps_si128(before))
            };
            let mut eight_gaps = |first: usize| {
                let [low, high] =
                    [first, first + 4].map(&mut four_gaps).map(|(now, then)| _mm_sub_epi32(now, then));
                // Negative gaps look large from here on, and all that are large become 255.
                let gaps = _mm_packs_epi32(low, high);
                _mm_sub_epi16(gaps, _mm_subs_epu16(gaps, longest))
            };
            let bytes = _mm_packus_epi16(eight_gaps(0), eight_gaps(8));
            _mm_storeu_si128(gaps.as_mut_ptr().cast(), bytes);
            let long = _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(-1)));
            if long != 0 {
                return Some(index * 16 + long.trailing_zeros() as usize);
            }
        }
    }
    let done = groups.len() * 16;
    let time = groups.last().map_or(time, |group| rate.scale(group[15].clock()));
    Some(done + super::one_by_one(rest, time, rate, &mut gaps[done..]))
}
