//! The end of collecting: reads the rings for the last time, and stores what is left.

use std::path::Path;

use super::Collector;
use crate::collect::cursor::CatchUp;
use crate::collect::pipeline::{max_workers, with_pipeline};
use crate::collect::scheduler::Reach;
use crate::collect::{ringless, undrained};
use crate::instrument::budget::Budget;
use crate::trace::Status;

impl Collector<'_> {
    fn stop_observing(&self) {
        if let Some(mut kernel) = self.context.kernel() {
            kernel.stop(&self.context.registry);
        }
    }

    fn sweep_now(&mut self, reach: Reach) {
        if self.committer.can_write() {
            self.sweep = Some(self.begin_sweep(reach, false));
            with_pipeline(&self.context.clone(), max_workers(), |pipeline| self.finish_jobs(pipeline));
        }
    }

    /// Stores all that is not in the rings, once those have been read for the last time, and lets go of them.
    fn store_the_rest(&mut self) {
        let (context, rings) = (&*self.context, self.context.rings);
        self.committer.let_go();
        let until = CatchUp { time: rings.now(), horizon: context.poll_kernel(), shows_all_waits: false };
        ringless::store(until, true, context, &mut self.worker.workspace);
        context.registry.add_crashes();
        context.registry.finish_naming();
        self.commit();
        self.pass_on_notices(&|_| {});
    }

    /// Takes the latest events, and leaves the rings to their program.
    pub fn detach(mut self) {
        self.stop_observing();
        self.sweep_now(Reach::LatestEvents);
        self.store_the_rest();
        self.store_status();
    }

    /// Takes all that is left, and removes the rings if all could be written.
    pub fn finish(mut self, trace: &Path) {
        let (context, rings) = (self.context.clone(), self.context.rings);
        self.update_status();
        self.muter = None;
        self.stop_observing();
        // Processes that outlive the recording have nowhere to write to.
        let was_paused = rings.set_paused(true);
        if rings.has_writers() {
            self.note_who_is_alive();
        }
        if self.terms.is_some() {
            self.sweep_now(Reach::End);
        } else {
            context.registry.with_budget(Budget::stop_dropping);
            let Collector { scheduler, committer, worker, status, ignored, .. } = &mut self;
            undrained::drain(
                rings.survey(),
                max_workers(),
                &context,
                &mut scheduler.cursors,
                worker,
                |out, moved| {
                    out.count(status, ignored);
                    committer.add_records(out.records);
                    moved.into_iter().for_each(|progress| committer.add_progress(progress));
                    committer.commit(context.registry.take_records());
                },
            );
        }
        self.store_the_rest();
        if let Some(retention) = &self.committer.retention {
            context.registry.with(|functions| {
                retention.warnings(&mut functions.binaries).for_each(|warning| self.status.warn(warning))
            });
        }
        context.registry.warn(&mut self.status, true);
        self.update_status();
        let mut last = Status { finished: true, paused: was_paused, complete_until: 0, ..self.status };
        self.committer.write_status(&mut last);
        if self.syncs {
            self.committer.sync();
        }
        if self.committer.can_write() {
            rings.remove(trace);
        } else {
            rings.set_paused(was_paused);
        }
    }
}
