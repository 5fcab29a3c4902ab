//! Finds the threads that are waiting where an unfinished trace stops.
//!
//! A finished trace has a note for each. Walks add it to the others, so that a copy or an export keeps a deadlock.

use super::{Ending, Frame, Link, Note, Sink, Thread, Trace};

/// Whether the last note that tells has begun a wait.
struct IsWaiting(Option<bool>);

impl Sink for IsWaiting {
    fn enter(&mut self, _: Frame) {}

    fn exit(&mut self, _: u64, _: Ending) {}

    fn note(&mut self, _: u64, note: Note) {
        match note {
            Note::Link(Link::WaitBegin { .. }) => self.0 = Some(true),
            Note::Link(Link::Woken { .. }) => {}
            Note::Link(_) | Note::Paused => self.0 = Some(false),
            _ => {}
        }
    }
}

impl Trace {
    /// For a trace that gets no more blocks.
    pub fn find_open_waits(&mut self) {
        if self.status.finished && !self.live {
            return;
        }
        let waiting: Vec<_> = self.threads.values().map(|thread| self.ends_in_wait(thread)).collect();
        self.threads
            .values_mut()
            .zip(waiting)
            .for_each(|(thread, is_waiting)| thread.is_waiting = is_waiting);
    }

    fn ends_in_wait(&self, thread: &Thread) -> bool {
        let mut found = IsWaiting(None);
        for (index, block) in thread.blocks.iter().enumerate().rev() {
            if block.counts.links > 0 || block.counts.pauses > 0 {
                self.walk_with(false, thread, index..index + 1, &|_| {}, &mut found);
            }
            if let Some(is_waiting) = found.0 {
                return is_waiting;
            }
        }
        false
    }
}
