//! Passes the calls of muted functions on to the hook switch, and finds such calls in rings that are left to wrap.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tracer_rt::pool::{Described, Ring};
use tracer_rt::region::Region;

use super::MutedCall;
use super::hook_switch::HookSwitch;
use super::throttle::Limits;
use crate::select::Pattern;
use crate::trace::{Share, Status};

/// Where rings are left to wrap, this many of the latest chunks are sampled at a time.
const SAMPLED_CHUNKS: usize = 32;
/// That is done this soon after a sample has shown something new, and ever more rarely after that.
const SOONEST_SAMPLE: Duration = Duration::from_millis(2);
/// The pause grows up to this, or less far under a budget, which has to follow the program's phases.
const LATEST_SAMPLE: Duration = Duration::from_secs(1);
const LATEST_SAMPLE_FOR_BUDGET: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Muting {
    pub throttle: Option<Limits>,
    /// The share of each busy thread's time that hooks may take.
    pub budget: Option<Share>,
    pub keep: Vec<Pattern>,
    pub no_patch: bool,
}

impl Muting {
    pub fn throttles(&self) -> bool {
        self.throttle.is_some() || self.budget.is_some()
    }
}

pub struct Muter<'a> {
    region: &'a Region,
    hook_switch: Option<HookSwitch<'a>>,
    /// The first ticket of a chunk that has not been sampled.
    unsampled: u64,
    last_sample: Instant,
    pause: Duration,
    longest_pause: Duration,
}

impl<'a> Muter<'a> {
    pub fn new(region: &'a Region, hook_switch: Option<HookSwitch<'a>>, muting: &Muting) -> Muter<'a> {
        let longest_pause = if muting.budget.is_some() { LATEST_SAMPLE_FOR_BUDGET } else { LATEST_SAMPLE };
        Muter {
            region,
            hook_switch,
            unsampled: 0,
            last_sample: Instant::now(),
            pause: SOONEST_SAMPLE,
            longest_pause,
        }
    }

    /// Takes the calls that have been found in `ring`.
    pub fn add_calls(&mut self, ring: &Ring, calls: Vec<MutedCall>) {
        if let (Some(hook_switch), Some((owner, false))) = (&mut self.hook_switch, ring.owner()) {
            hook_switch.add_calls((ring.foreign.load(Relaxed) == 0).then_some(owner.pid), calls);
        }
    }

    pub fn until_next_sample(&self) -> Duration {
        self.pause.saturating_sub(self.last_sample.elapsed())
    }

    /// Shows `sample` the latest chunks. It returns whether it has throttled a function, and the muted calls there.
    pub fn sample_if_due(&mut self, mut sample: impl FnMut(&Described) -> (bool, Vec<MutedCall>)) {
        if !self.until_next_sample().is_zero() {
            return;
        }
        let (pool, start) = (self.region.pool(), Instant::now());
        let mut chunks: Vec<_> =
            pool.all().filter(|chunk| chunk.used.is_some() && chunk.ticket >= self.unsampled).collect();
        chunks.sort_unstable_by_key(|chunk| chunk.ticket);
        let rings: FxHashMap<_, _> =
            pool.rings_in_use().iter().map(|ring| (ring.stream.load(Relaxed), ring)).collect();
        let mut has_throttled = false;
        for chunk in &chunks[chunks.len().saturating_sub(SAMPLED_CHUNKS)..] {
            let (throttled, calls) = sample(chunk);
            has_throttled |= throttled;
            self.unsampled = chunk.ticket.saturating_add(1);
            if let Some(ring) = rings.get(&chunk.label.stream) {
                self.add_calls(ring, calls);
            }
        }
        self.last_sample = Instant::now();
        self.pause = if has_throttled || self.hook_switch.as_ref().is_some_and(HookSwitch::has_work) {
            SOONEST_SAMPLE
        } else {
            (self.pause * 2).min(self.longest_pause).max(start.elapsed() * 50).min(LATEST_SAMPLE)
        };
    }

    /// The mutings must be in the trace by now.
    pub fn patch(&mut self) {
        self.hook_switch.iter_mut().for_each(HookSwitch::work);
    }

    pub fn update(&self, status: &mut Status) {
        if let Some(hook_switch) = &self.hook_switch {
            status.patched_sites = hook_switch.patched_sites;
            hook_switch.warnings().for_each(|warning| status.warn(warning));
        }
    }
}
