//! From the 32 clock bits in a slot to `CLOCK_MONOTONIC` nanoseconds.
//!
//! Every chunk starts with a reading of both clocks, and there is another whenever the counter's high half
//! changes. So the rate only bridges a second or two, and errors in it do not add up.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The event clock and `CLOCK_MONOTONIC` at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub ticks: u64,
    pub ns: u64,
}

impl Reading {
    /// The time at which the clock's low half was 0.
    pub fn origin(self, rate: Rate) -> u64 {
        self.ns.wrapping_sub(rate.scale(self.ticks as u32))
    }

    /// The time of a slot that was written under this reading.
    pub fn resolve(self, clock: u32, rate: Rate) -> u64 {
        self.origin(rate).wrapping_add(rate.scale(clock))
    }
}

/// Nanoseconds per tick, with 32 bits of fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rate(pub u64);

impl Rate {
    pub const ONE: Rate = Rate(1 << 32);

    #[inline(always)]
    pub fn scale(self, ticks: u32) -> u64 {
        ((u128::from(u64::from(ticks) << 32) * u128::from(self.0)) >> 64) as u64
    }
}

/// The best rate that any process has measured: `microseconds measured over:24 | rate:40`.
#[derive(Default)]
#[repr(transparent)]
pub struct Calibration(AtomicU64);

impl Calibration {
    const RATE_MASK: u64 = (1 << 40) - 1;

    /// Offers the rate between two readings. The longest span wins, up to four seconds: a longer one is no
    /// better, and might hold a suspend, which the two clocks count differently.
    pub fn offer(&self, from: Reading, to: Reading) {
        let (ns, ticks) = (to.ns.wrapping_sub(from.ns), to.ticks.wrapping_sub(from.ticks));
        if ns < 1 << 32 && ticks != 0 {
            let offer = (ns / 1000) << 40 | ((ns << 32) / ticks).min(Self::RATE_MASK);
            // A twofold span is worth a write to a line that all threads read.
            if offer >> 41 >= self.0.load(Relaxed) >> 40 {
                self.0.fetch_max(offer, Relaxed);
            }
        }
    }

    pub fn rate(&self) -> Rate {
        Rate(self.0.load(Relaxed) & Self::RATE_MASK)
    }
}
