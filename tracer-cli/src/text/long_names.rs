//! Work on more names than fit in memory. The instances of a template take a kilobyte each to spell, so they are
//! spelled when they are needed, on all cores, and not kept.

use std::borrow::Cow;
use std::hash::BuildHasher;

use rayon::prelude::*;
use rustc_hash::FxBuildHasher;

/// A name takes microseconds to spell, so fewer than these are not worth handing to another core.
pub const NAMES_PER_JOB: usize = 32;
/// About this many names are in memory at once, for each core.
pub const NAMES_PER_BATCH: usize = 4096;

/// Stands for a text when it is compared with others. Two independent hashes make a false match too rare to meet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint {
    hash: u64,
    crc: u32,
    /// In bytes.
    pub len: u32,
}

impl Fingerprint {
    pub fn of(text: &str) -> Fingerprint {
        let (hash, crc) = (FxBuildHasher.hash_one(text), crc32fast::hash(text.as_bytes()));
        Fingerprint { hash, crc, len: text.len() as u32 }
    }
}

/// Maps `items` on all cores, a batch at a time, and gives the results in their order.
pub fn map_in_batches<'a, T: Sync, R: Send>(
    items: &'a [T],
    map: impl Fn(&'a T) -> R + Sync,
) -> impl Iterator<Item = R> {
    let batches = items.chunks(NAMES_PER_BATCH);
    batches.flat_map(move |batch| batch.par_iter().with_min_len(NAMES_PER_JOB).map(&map).collect::<Vec<_>>())
}

/// A stable sort. A long list is first divided at a sample of its names, and then sorted a part at a time.
pub fn sort_by_name<'a, T: Copy + Send + Sync>(items: &mut [T], name: impl Fn(T) -> Cow<'a, str> + Sync) {
    if items.len() <= NAMES_PER_BATCH {
        return items.sort_by_cached_key(|&item| name(item));
    }
    let mut bounds: Vec<_> = items.iter().step_by(NAMES_PER_BATCH / 4).map(|&item| name(item)).collect();
    bounds.sort_unstable();
    let with_part = |&item: &T| {
        let own = name(item);
        (bounds.partition_point(|bound| *bound < own), item)
    };
    let mut divided: Vec<_> = items.par_iter().map(with_part).collect();
    divided.sort_by_key(|&(part, _)| part);
    divided
        .par_chunk_by_mut(|a, b| a.0 == b.0)
        .for_each(|part| part.sort_by_cached_key(|&(_, item)| name(item)));
    for (item, (_, sorted)) in items.iter_mut().zip(divided) {
        *item = sorted;
    }
}

#[cfg(test)]
#[test]
fn a_long_list_is_sorted_like_a_short_one() {
    let name = |item: usize| format!("f<{}>", item * 7919 % 5003);
    let mut items = Vec::from_iter(0..3 * NAMES_PER_BATCH);
    let mut expected = items.clone();
    expected.sort_by_key(|&item| name(item));
    sort_by_name(&mut items, |item| name(item).into());
    assert_eq!(items, expected);
}
