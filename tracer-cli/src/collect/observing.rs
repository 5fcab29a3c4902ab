//! The collector's part in probes and context switches.

use std::time::{Duration, Instant};

use super::collector::Collector;
use crate::collect::Drainer;
use crate::kernel::{Notice, Observer, ObserverConfig};
use crate::trace::Status;

/// How often threads that call no hooks are brought up to date, and after how many events at the latest.
const CATCH_UP_EVERY: Duration = Duration::from_secs(1);
const CATCH_UP_EVENTS: usize = 1 << 15;
/// The summary gives all warnings, so only a long run needs them sooner.
const WARN_AFTER: Duration = Duration::from_secs(2);

/// Hands the collector its observer, if there is to be one and the system has allowed it.
pub fn begin(
    collector: &mut Collector,
    observer: Option<Result<Observer, String>>,
    observer_config: &ObserverConfig,
    flight: Option<u64>,
) {
    // A flight recorder's events wait in memory until the end.
    let capacity = flight.map_or(1 << 20, |bytes| (bytes / 128).max(1 << 12) as usize);
    match observer {
        Some(Ok(observer)) => {
            collector.status.probed |= !observer_config.probes.is_empty();
            collector.observe(observer, capacity);
        }
        Some(Err(why)) => collector.status.warn(observer_config.refusal(&why)),
        None => {}
    }
}

pub struct Observing {
    caught_up: Instant,
    unsaid: Vec<(Instant, String)>,
}

impl Observing {
    pub fn new() -> Observing {
        Observing { caught_up: Instant::now(), unsaid: Vec::new() }
    }

    /// Passes on what the observer has to tell the user.
    pub fn tell(&mut self, drainer: &mut Drainer, status: &mut Status, say: &dyn Fn(&str)) {
        for notice in drainer.take_notices() {
            match notice {
                Notice::Info(remark) => say(&remark),
                Notice::Warning(warning) => {
                    self.unsaid.push((Instant::now(), warning.clone()));
                    status.warn(warning);
                }
            }
        }
        self.unsaid
            .extract_if(.., |(since, _)| since.elapsed() > WARN_AFTER)
            .for_each(|(_, warning)| say(&warning));
    }

    /// If it is time to catch up, or if all rings are to be read `anyway`, the moment to catch up with.
    pub fn horizon(&mut self, drainer: &mut Drainer, anyway: bool) -> Option<(u64, u64)> {
        let horizon = drainer.horizon()?;
        let is_due =
            anyway || self.caught_up.elapsed() > CATCH_UP_EVERY || drainer.queued() > CATCH_UP_EVENTS;
        is_due.then(|| self.caught_up = Instant::now()).map(|()| horizon)
    }
}
