//! Keeps the trace's status up to date, and passes warnings on to the user.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Collector;
use crate::kernel::Notice;
use crate::os;

/// The summary gives all warnings, so only a long run needs them sooner.
const WARN_AFTER: Duration = Duration::from_secs(2);

impl Collector<'_> {
    /// So that the calls of a thread that hangs, and is then killed, last about as long as they did.
    pub(super) fn note_who_is_alive(&self) {
        let (rings, now) = (self.context.rings, os::monotonic_ns());
        for ring in rings.region().pool().rings_in_use() {
            if rings.state(ring).is_some_and(|state| !rings.is_gone(ring, &state))
                && ring.exiting.load(Relaxed) == 0
            {
                ring.alive_at.fetch_max(now, Relaxed);
            }
        }
    }

    pub(super) fn pass_on_notices(&mut self, say: &dyn Fn(&str)) {
        let notices = self.context.kernel().map(|mut kernel| kernel.observer.take_notices());
        for notice in notices.unwrap_or_default() {
            match notice {
                Notice::Info(text) => say(&text),
                Notice::Warning(warning) => {
                    self.unsaid_warnings.push((Instant::now(), warning.clone()));
                    self.status.warn(warning);
                }
            }
        }
        for (_, warning) in self.unsaid_warnings.extract_if(.., |(since, _)| since.elapsed() > WARN_AFTER) {
            say(&warning);
        }
    }

    pub(super) fn update_status(&mut self) {
        self.context.rings.update(&mut self.status);
        if let Some(kernel) = self.context.kernel() {
            self.status.lost_kernel_records = kernel.lost_records();
            self.status.lost_samples = kernel.lost_samples();
            self.status.sample_hz = kernel.observer.sample_hz().or(self.status.sample_hz);
            if self.context.rings.has_other_pid_namespace() && !kernel.observer.uses_nested_ids() {
                self.status.warn(
                    "the kernel's events of processes in another PID namespace cannot be put among their hooks' calls: \
                     their waiting shows as running, and their probed calls and samples as threads apart; record from inside it",
                );
            }
        }
        if let Some(muter) = &self.muter {
            muter.update(&mut self.status);
        }
        self.context.registry.with_budget(|budget| self.status.budget = budget.outcome());
    }

    pub fn store_status(&mut self) {
        self.update_status();
        self.committer.write_status(&mut self.status);
    }
}
