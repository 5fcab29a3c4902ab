//! Mutators for the formats that libFuzzer's own would only break. Their inputs stay real files.

mod in_place;
mod records;

pub use in_place::mutate_in_place;
pub use records::mutate_records;

/// Choices that follow from the seed that libFuzzer gives a mutator.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit.max(1)
    }

    /// A number at which arithmetic tends to go wrong.
    fn extreme(&mut self) -> u64 {
        let power = [0, 1 << 16, 1 << 22, 1 << 31, 1 << 32, 1 << 61, 1 << 62, 1 << 63][self.below(8)];
        u64::wrapping_sub(power, self.below(3) as u64)
    }
}
