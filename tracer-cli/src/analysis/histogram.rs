//! Durations, kept well enough for percentiles within 1%.

/// Each power of two has this many buckets, so a bucket's middle is within 1/128 of its values.
const STEPS: u64 = 64;
/// Most functions are called only a few times, and their values take less room than buckets.
const LISTED: usize = 32;

#[derive(Clone, Default)]
pub struct Histogram {
    count: u64,
    sum: u128,
    min: u64,
    max: u64,
    listed: Vec<u64>,
    /// Counts, from bucket `first` on.
    buckets: Vec<u64>,
    first: usize,
}

#[inline(always)]
fn bucket_of(value: u64) -> usize {
    let shift = (value | STEPS).ilog2() - STEPS.ilog2();
    (u64::from(shift) * STEPS + (value >> shift)) as usize
}

fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket as u64 / STEPS).saturating_sub(1);
    ((bucket as u64 - shift * STEPS) << shift) + (1 << shift >> 1)
}

impl Histogram {
    #[inline(always)]
    pub fn add(&mut self, value: u64) {
        self.min = if self.count == 0 { value } else { self.min.min(value) };
        self.max = self.max.max(value);
        self.count += 1;
        self.sum += u128::from(value);
        match self.buckets.get_mut(bucket_of(value).wrapping_sub(self.first)) {
            Some(count) => *count += 1,
            None => self.place(value),
        }
    }

    #[inline(never)]
    fn place(&mut self, value: u64) {
        self.listed.push(value);
        if self.listed.len() > LISTED || !self.buckets.is_empty() {
            std::mem::take(&mut self.listed).into_iter().for_each(|value| self.raise(bucket_of(value), 1));
        }
    }

    fn raise(&mut self, bucket: usize, by: u64) {
        if self.buckets.is_empty() {
            self.first = bucket;
        }
        self.buckets.splice(0..0, std::iter::repeat_n(0, self.first.saturating_sub(bucket)));
        self.first = self.first.min(bucket);
        self.buckets.resize(self.buckets.len().max(bucket + 1 - self.first), 0);
        self.buckets[bucket - self.first] += by;
    }

    pub fn merge(&mut self, other: Histogram) {
        if other.count == 0 {
            return;
        }
        self.min = if self.count == 0 { other.min } else { self.min.min(other.min) };
        (self.count, self.sum, self.max) =
            (self.count + other.count, self.sum + other.sum, self.max.max(other.max));
        (other.first..).zip(other.buckets).for_each(|(bucket, count)| self.raise(bucket, count));
        std::mem::take(&mut self.listed).into_iter().chain(other.listed).for_each(|value| self.place(value));
    }

    pub fn min(&self) -> Option<u64> {
        (self.count > 0).then_some(self.min)
    }

    pub fn max(&self) -> Option<u64> {
        (self.count > 0).then_some(self.max)
    }

    pub fn mean(&self) -> Option<u64> {
        Some(self.sum.checked_div(self.count.into())? as u64)
    }

    /// The least value that `percent` of all are no greater than.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let rank = (u128::from(self.count) * u128::from(percent)).div_ceil(100).max(1) as u64;
        if self.buckets.is_empty() {
            let mut sorted = self.listed.clone();
            sorted.sort_unstable();
            return sorted.get(rank as usize - 1).copied();
        }
        let mut seen = 0;
        let index = self.buckets.iter().position(|count| {
            seen += count;
            seen >= rank
        });
        Some(middle_of(self.first + index?).clamp(self.min, self.max))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn percentiles_of_merged_halves_are_within_one_percent(
            values in prop::collection::vec((any::<u64>(), 1..64u32).prop_map(|(bits, shift)| bits >> shift), 1..200),
            split in 0..200usize,
        ) {
            let mut halves = [Histogram::default(), Histogram::default()];
            values.iter().enumerate().for_each(|(index, &value)| halves[usize::from(index >= split)].add(value));
            let [mut whole, other] = halves;
            whole.merge(other);
            let mut sorted = values.clone();
            sorted.sort();
            prop_assert_eq!((whole.min(), whole.max()), (sorted.first().copied(), sorted.last().copied()));
            for percent in [1, 50, 90, 99, 100] {
                let exact = sorted[(sorted.len() * percent).div_ceil(100) - 1];
                prop_assert!(whole.percentile(percent as u64).unwrap().abs_diff(exact) <= exact / 100);
            }
        }
    }
}
