//! The collector's part in throttling and hiding: it passes what the drainer hears on to the patcher.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tracer_rt::pool::Ring;

use crate::collect::{Drainer, Limits, Rings, Throttle};
use crate::instrument::patcher::Patcher;
use crate::record::Options;
use crate::select::Pattern;
use crate::trace::Status;

/// Where rings are left to wrap, this many of the latest chunks are sampled at a time.
const SAMPLED_CHUNKS: usize = 32;
/// That is done this soon after something new was heard, and ever more rarely after that.
const SOONEST_SAMPLE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Muting {
    pub throttle: Option<Limits>,
    pub keep: Vec<Pattern>,
    pub no_patch: bool,
}

impl Options {
    pub fn throttle(&self) -> Option<Throttle> {
        let triggers = self.triggers.iter().map(|condition| condition.pattern.clone()).collect();
        self.muting.throttle.map(|limits| Throttle::new(limits, self.muting.keep.clone(), triggers))
    }
}

pub struct Muter<'a> {
    rings: &'a Rings,
    patcher: Option<Patcher<'a>>,
    /// The first ticket of a chunk that has not been sampled.
    unsampled: u64,
    last_sample: Instant,
    pause: Duration,
}

impl<'a> Muter<'a> {
    /// `None` if no function can come to be muted.
    pub fn new(rings: &'a Rings, options: &Options, program: &Path) -> Option<Muter<'a>> {
        let patcher = || Patcher::new(rings, options.search.clone(), program.to_owned());
        (options.muting.throttle.is_some() || !options.rules.hide.is_empty()).then(|| Muter {
            rings,
            // LTTng would get entries without their exits.
            patcher: (!options.muting.no_patch && !options.lttng).then(patcher),
            unsampled: 0,
            last_sample: Instant::now(),
            pause: SOONEST_SAMPLE,
        })
    }

    /// After the drainer has read from `ring`.
    pub fn listen(&mut self, drainer: &mut Drainer, ring: &Ring) {
        let (heard, running) = (drainer.take_heard(), ring.owner().filter(|(_, ended)| !ended));
        if let (Some(patcher), Some((owner, _))) = (&mut self.patcher, running) {
            patcher.hear((ring.foreign.load(Relaxed) == 0).then_some(owner.pid), heard);
        }
    }

    pub fn until_next_sample(&self) -> Duration {
        self.pause.saturating_sub(self.last_sample.elapsed())
    }

    /// Looks at the latest chunks, and leaves them in their rings.
    pub fn sample(&mut self, drainer: &mut Drainer) {
        let (pool, start) = (self.rings.region().pool(), Instant::now());
        let mut chunks: Vec<_> =
            pool.all().filter(|chunk| chunk.used.is_some() && chunk.ticket >= self.unsampled).collect();
        chunks.sort_unstable_by_key(|chunk| chunk.ticket);
        let rings: FxHashMap<_, _> =
            pool.rings_in_use().iter().map(|ring| (ring.stream.load(Relaxed), ring)).collect();
        let mut is_news = false;
        for chunk in &chunks[chunks.len().saturating_sub(SAMPLED_CHUNKS)..] {
            is_news |= drainer.sample(chunk);
            self.unsampled = chunk.ticket.saturating_add(1);
            match rings.get(&chunk.label.stream) {
                Some(ring) => self.listen(drainer, ring),
                None => drop(drainer.take_heard()),
            }
        }
        is_news |= self.patcher.as_ref().is_some_and(Patcher::has_work);
        self.last_sample = Instant::now();
        self.pause = if is_news {
            SOONEST_SAMPLE
        } else {
            (self.pause * 2).max(start.elapsed() * 50).min(Duration::from_secs(1))
        };
    }

    /// The mutings must be in the trace by now.
    pub fn patch(&mut self) {
        self.patcher.iter_mut().for_each(Patcher::work);
    }

    pub fn update(&self, status: &mut Status) {
        if let Some(patcher) = &self.patcher {
            status.patched_sites = patcher.patched_sites;
            patcher.warnings().for_each(|warning| status.warn(warning));
        }
    }
}
