use core::arch::x86_64::*;

use crate::record::{LAP_MASK, MARK, Slot};

#[inline(always)]
pub fn summarize(group: &[Slot; 16], lap: u64) -> Option<(u16, u64)> {
    // SAFETY: every x86-64 CPU has SSE2, and each load is of one slot.
    unsafe {
        let mut sum = _mm_setzero_si128();
        // The low four bits of four tags.
        let mut tags_from = |first: usize| {
            let [a, b, c, d] =
                [0, 1, 2, 3].map(|index| _mm_loadu_si128((&raw const group[first + index]).cast()));
            sum = _mm_add_epi64(sum, _mm_add_epi64(_mm_add_epi64(a, b), _mm_add_epi64(c, d)));
            _mm_and_si128(
                _mm_unpacklo_epi64(_mm_unpackhi_epi32(a, b), _mm_unpackhi_epi32(c, d)),
                _mm_set1_epi32(0xf),
            )
        };
        let tags = _mm_packus_epi16(
            _mm_packs_epi32(tags_from(0), tags_from(4)),
            _mm_packs_epi32(tags_from(8), tags_from(12)),
        );
        let sound = _mm_cmpeq_epi8(
            _mm_and_si128(tags, _mm_set1_epi8((LAP_MASK | MARK) as i8)),
            _mm_set1_epi8(lap as i8),
        );
        let exits = _mm_movemask_epi8(_mm_slli_epi16(tags, 7)) as u16;
        (_mm_movemask_epi8(sound) == 0xffff).then(|| (exits, _mm_cvtsi128_si64(sum) as u64))
    }
}
