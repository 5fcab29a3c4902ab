//! Lets a traced process map only the parts of the ring file that it uses, since its address space may be limited.
//!
//! The log and the journal fill from their starts, so a [`Prefix`] of each is mapped. Chunks are mapped a
//! [`Segment`] at a time. A reader maps the whole file, and needs none of this.

use crate::sync::AtomicU64;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// The start of a part of the file.
pub trait Prefix: Sync {
    /// The address of the part's first `bytes`, which then stay mapped there for good.
    fn map(&self, bytes: usize) -> Option<usize>;
}

/// The slots of all chunks, by their offset in bytes.
pub trait ChunkPager: Sync {
    /// Maps a chunk, and keeps it at one address until a matching [`ChunkPager::release`].
    fn hold(&self, offset: usize) -> bool;
    fn release(&self, offset: usize);
    /// Where a chunk is that the caller holds.
    fn address(&self, offset: usize) -> Option<usize>;
}

/// An array in the file, of a type for which any bytes are valid.
pub struct Array<'a, T> {
    len: usize,
    /// Empty if there is a `prefix`.
    whole: &'a [T],
    prefix: Option<&'a dyn Prefix>,
}

impl<T> Copy for Array<'_, T> {}

impl<T> Clone for Array<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, T> Array<'a, T> {
    pub fn whole(items: &'a [T]) -> Self {
        Array { len: items.len(), whole: items, prefix: None }
    }

    /// # Safety
    /// What `prefix` maps is aligned for `T`, and is valid as `len` of them whatever other processes write there.
    pub unsafe fn paged(prefix: &'a dyn Prefix, len: usize) -> Self {
        Array { len, whole: &[], prefix: Some(prefix) }
    }

    pub fn capacity(&self) -> usize {
        self.len
    }

    /// `None` if the range is out of bounds, or there is no address space for it.
    #[inline]
    pub fn get(&self, range: core::ops::Range<usize>) -> Option<&'a [T]> {
        let Some(prefix) = self.prefix else { return self.whole.get(range) };
        if range.end > self.len {
            return None;
        }
        let address = prefix.map(range.end * size_of::<T>())?;
        // SAFETY: that many items are now mapped for good, and the caller of `paged` has vouched for their type.
        unsafe { core::slice::from_raw_parts(address as *const T, range.end) }.get(range)
    }
}

/// Where one process has mapped a run of chunks, and how many hold it: `holds:24 | address / 4096:40`.
///
/// It is 0 while unmapped. The release in [`Segment::release`] pairs with the acquire in [`Segment::take_if_idle`],
/// so every use of the memory comes before it is unmapped.
#[derive(Default)]
#[repr(transparent)]
pub struct Segment(pub AtomicU64);

const ONE_HOLD: u64 = 1 << 40;
/// A count that has come this far stays, and the segment with it.
const MAX_HOLDS: u64 = !(ONE_HOLD - 1);

fn address_in(word: u64) -> usize {
    (word % ONE_HOLD * 4096) as usize
}

impl Segment {
    /// Adds a hold, after calling `map` if need be. `unmap` gets the mapping of a thread that loses a race.
    pub fn hold(&self, map: impl Fn() -> Option<usize>, unmap: impl Fn(usize)) -> bool {
        let one_more = |word: u64| (word != 0).then(|| word.checked_add(ONE_HOLD).unwrap_or(word));
        while self.0.fetch_update(Acquire, Relaxed, one_more).is_err() {
            let Some(address) = map() else { return false };
            if self.0.compare_exchange(0, ONE_HOLD | (address as u64 / 4096), AcqRel, Relaxed).is_ok() {
                break;
            }
            unmap(address);
        }
        true
    }

    pub fn release(&self) {
        let one_less = |word: u64| (ONE_HOLD..MAX_HOLDS).contains(&word).then(|| word - ONE_HOLD);
        let _ = self.0.fetch_update(Release, Relaxed, one_less);
    }

    #[inline]
    pub fn address(&self) -> Option<usize> {
        Some(address_in(self.0.load(Relaxed))).filter(|&address| address != 0)
    }

    /// If it is mapped and nobody holds it, returns its address for the caller to unmap.
    pub fn take_if_idle(&self) -> Option<usize> {
        let take = |word: u64| (1..ONE_HOLD).contains(&word).then_some(0);
        self.0.fetch_update(Acquire, Relaxed, take).ok().map(address_in)
    }
}
