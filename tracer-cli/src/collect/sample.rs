//! Shows the throttle a chunk that stays in its ring.

use tracer_rt::pool::Described;

use super::Drainer;
use crate::instrument::throttle::Stack;
use crate::stacks::{Feed, Rebuilder};

impl Drainer<'_> {
    /// Returns whether that had a function throttled.
    pub fn sample(&mut self, chunk: &Described) -> bool {
        let (Some(sieve), Some(len)) = (&mut self.threads.sieve, self.rings.copy(chunk, &mut self.slots))
        else {
            return false;
        };
        let (code, scratch, lap, timebase) =
            (&mut self.catalog, &mut self.scratch, chunk.lap, self.rings.timebase());
        let (mut rebuilder, mutings) = (Rebuilder::default(), sieve.mutings);
        sieve.sift(&self.slots[..len], lap, 0, code, &mut self.sifted);
        match &mut sieve.throttle {
            Some(throttle) => {
                let mut stack = Stack::default();
                rebuilder.feed(
                    &self.sifted,
                    0,
                    Feed { code, out: &mut throttle.watch(&mut stack), scratch, lap, timebase },
                )
            }
            None => 0,
        };
        sieve.apply_throttle();
        sieve.mutings != mutings
    }
}
