//! Finds the threads that are waiting where an unfinished trace stops.
//!
//! A finished trace has a note for each. Walks add it to the others, so that a copy or an export keeps a deadlock.

use super::{Ending, Frame, Link, Note, Sink, Thread, Trace};

/// A signal handler can begin and end waits inside another, whose start is then looked for in this many blocks.
const BLOCKS_SEARCHED: usize = 8;

/// What one block does to a thread's waits.
#[derive(Default)]
struct Balance {
    /// How many waits of earlier blocks it ends.
    ended: usize,
    left_open: usize,
    /// Nothing is known after a pause or a gap of the waits before it.
    is_cut: bool,
    /// The kernel's wakeups do not count, since any number can come within a wait.
    has_links: bool,
}

impl Sink for Balance {
    fn enter(&mut self, _: Frame) {}

    fn exit(&mut self, _: u64, _: Ending) {}

    fn note(&mut self, _: u64, note: Note) {
        match note {
            Note::Link(Link::Woken { .. }) => return,
            Note::Link(Link::WaitBegin { .. }) => self.left_open += 1,
            Note::Link(Link::WaitEnd { .. }) if self.left_open > 0 => self.left_open -= 1,
            Note::Link(Link::WaitEnd { .. }) => self.ended += 1,
            Note::Link(Link::Gap | Link::StillWaiting) | Note::Paused => {
                (self.left_open, self.is_cut) = (0, true)
            }
            Note::Link(_) => {}
            _ => return,
        }
        self.has_links = true;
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
        let blocks = thread.blocks.iter().enumerate().rev();
        let balances = blocks.filter(|(_, block)| block.counts.links > 0 || block.counts.pauses > 0).map(
            |(index, _)| {
                let mut balance = Balance::default();
                self.walk_with(false, thread, index..index + 1, &|_| {}, &mut balance);
                balance
            },
        );
        let mut ended_later = 0;
        for balance in balances.filter(|balance| balance.has_links).take(BLOCKS_SEARCHED) {
            if balance.left_open > ended_later || balance.is_cut {
                return balance.left_open > ended_later;
            }
            ended_later = ended_later - balance.left_open + balance.ended;
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::{Encoder, Lock, Record, ThreadInfo, WaitKind, WaitOutcome};

    /// Brackets begin and end a wait, `g` is a gap, `r` a release, and `|` ends a block.
    fn is_waiting(script: &str) -> bool {
        let (mut trace, mut encoder) = (Trace::new(), Encoder::new(1, 0));
        trace.add(Record::Thread(1, ThreadInfo { pid: 1, tid: 1, name: String::new() }), None);
        for block in script.split('|') {
            for letter in block.chars() {
                let lock =
                    Box::new(Lock { kind: WaitKind::Mutex, address: 8, is_shared: false, variable: None });
                let link = match letter {
                    '(' => Link::WaitBegin { lock, owner: None },
                    ')' => Link::WaitEnd { lock, outcome: WaitOutcome::Succeeded },
                    'r' => Link::Release { address: 8, wakes: 1 },
                    _ => Link::Gap,
                };
                encoder.note(0, Note::Link(link));
            }
            encoder.flush().into_iter().for_each(|record| trace.add(record, None));
        }
        trace.find_open_waits();
        trace.threads[&1].is_waiting
    }

    #[test]
    fn a_wait_stays_open_around_those_of_a_signal_handler() {
        for script in ["(", "()(", "g(", "(()", "(|r", "(|(|)|()"] {
            assert!(is_waiting(script), "{script}");
        }
        for script in ["", "()", "(|)", "(g", "(|g", ")", "((|)|)"] {
            assert!(!is_waiting(script), "{script}");
        }
    }
}
