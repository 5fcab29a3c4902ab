//! Selected calls as blocks again.

use std::sync::atomic::Ordering::Relaxed;

use super::Query;
use crate::trace::{Encoder, Ending, Frame, Note, Record, Sink, Status, Thread};

/// Passes blocks on as they fill, so that a thread is never held whole.
struct Copying<F> {
    encoder: Encoder,
    each: F,
}

impl<F: FnMut(Record)> Sink for Copying<F> {
    fn enter(&mut self, frame: Frame) {
        self.encoder.enter(frame);
    }

    fn exit(&mut self, time: u64, ending: Ending) {
        self.encoder.exit(time, ending);
        self.encoder.take_full().into_iter().for_each(&mut self.each);
    }

    fn note(&mut self, time: u64, note: Note) {
        self.encoder.note(time, note);
        self.encoder.take_full().into_iter().for_each(&mut self.each);
    }
}

impl Query<'_> {
    /// The status for a `kind` of copy of the selected calls, once those have been walked.
    pub fn status_of_copy(&self, kind: &str) -> Status {
        let mut status = self.trace.status.clone();
        if self.compensation_ps.is_some() {
            // So that it is not subtracted twice.
            status.hook_cost_ps = None;
            status.warn(format!("the cost of the hooks has been subtracted from this {kind}'s times"));
        }
        if self.trace.damaged.load(Relaxed) > 0 {
            status.warn(format!("this {kind} is of a damaged trace, and the calls there are left out"));
        }
        if !self.is_unfiltered() || self.threads.len() < Query::all(self.trace).threads.len() {
            status.warn(format!("this {kind} is of the selected part of a trace"));
        }
        status
    }

    /// Gives `each` the blocks of one thread, numbered from `sequence`, and then its own record if there were
    /// any. Returns the number for a later block that does not go on from these.
    pub fn copy(&self, thread: &Thread, sequence: u64, each: impl FnMut(Record)) -> u64 {
        let mut copying = Copying { encoder: Encoder::new(thread.id, sequence), each };
        self.feed_blocks_with(true, thread, self.blocks(thread, self.times()), self.times(), &mut copying);
        let Copying { mut encoder, mut each } = copying;
        encoder.flush().into_iter().for_each(&mut each);
        if encoder.sequence() > sequence {
            each(Record::Thread(thread.id, thread.info.clone()));
        }
        encoder.sequence() + 1
    }
}
