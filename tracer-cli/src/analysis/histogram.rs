//! Durations, kept well enough for percentiles within 1%.

/// Each power of two has this many buckets, so a bucket's middle is within 1/128 of its values.
const SUB_BUCKETS: u64 = 64;
/// Most functions are called only a few times, and their values take less room than buckets.
const MAX_EXACT_VALUES: usize = 32;

#[derive(Clone, Default)]
pub struct Histogram {
    count: u64,
    sum: u128,
    min: u64,
    max: u64,
    listed: Vec<u64>,
    /// The count in each bucket, starting with bucket number `first`.
    buckets: Vec<u64>,
    first: usize,
}

#[inline(always)]
fn bucket_of(value: u64) -> usize {
    let shift = (value | SUB_BUCKETS).ilog2() - SUB_BUCKETS.ilog2();
    (u64::from(shift) * SUB_BUCKETS + (value >> shift)) as usize
}

fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket as u64 / SUB_BUCKETS).saturating_sub(1);
    ((bucket as u64 - shift * SUB_BUCKETS) << shift) + (1 << shift >> 1)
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
            None => self.add_to_bucket(value),
        }
    }

    #[inline(never)]
    fn add_to_bucket(&mut self, value: u64) {
        self.listed.push(value);
        if self.listed.len() > MAX_EXACT_VALUES || !self.buckets.is_empty() {
            std::mem::take(&mut self.listed)
                .into_iter()
                .for_each(|value| self.increment(bucket_of(value), 1));
        }
    }

    fn increment(&mut self, bucket: usize, by: u64) {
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
        (other.first..).zip(other.buckets).for_each(|(bucket, count)| self.increment(bucket, count));
        std::mem::take(&mut self.listed)
            .into_iter()
            .chain(other.listed)
            .for_each(|value| self.add_to_bucket(value));
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Each value, as well as it is known, and how often it came up. The least comes first.
    fn values(&self) -> Vec<(u64, u64)> {
        let middles = (self.first..).map(|bucket| middle_of(bucket).clamp(self.min, self.max));
        let listed = self.listed.iter().map(|&value| (value, 1));
        let mut values: Vec<_> =
            middles.zip(self.buckets.iter().copied()).chain(listed).filter(|it| it.1 > 0).collect();
        values.sort_unstable();
        if let Some((greatest, 1)) = values.last_mut() {
            *greatest = self.max;
        }
        values
    }

    /// The start and the count of each of a dozen or two round ranges, which go from the least value to the greatest.
    pub fn bars(&self) -> Vec<(u64, u64)> {
        let steps: &[u64] = match self.max / self.min.max(1) {
            0..4 => &[10, 12, 14, 16, 18, 20, 25, 30, 35, 40, 45, 50, 60, 70, 80, 90],
            4..40 => &[10, 15, 20, 30, 40, 50, 70],
            40..40_000 => &[10, 20, 50],
            _ => &[10, 30],
        };
        let edges = (0..18).flat_map(|power| steps.iter().map(move |step| step * 10u64.pow(power) / 10));
        let mut bars: Vec<_> = [0].into_iter().chain(edges).map(|edge| (edge, 0)).collect();
        bars.dedup();
        for (value, count) in self.values() {
            let bar = bars.partition_point(|bar| bar.0 <= value) - 1;
            bars[bar].1 += count;
        }
        bars.truncate(bars.iter().rposition(|bar| bar.1 > 0).map_or(0, |last| last + 1));
        bars.into_iter().skip_while(|bar| bar.1 == 0).collect()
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
        #![proptest_config(crate::trace::testing::seeded())]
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
            let bars = whole.bars();
            prop_assert!(bars.iter().map(|bar| bar.1).sum::<u64>() == whole.count() && bars.len() < 40);
            for percent in [1, 50, 90, 99, 100] {
                let exact = sorted[(sorted.len() * percent).div_ceil(100) - 1];
                prop_assert!(whole.percentile(percent as u64).unwrap().abs_diff(exact) <= exact / 100);
            }
        }
    }
}
