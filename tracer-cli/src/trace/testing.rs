//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

use crate::trace::{Ending, Frame, Note, Sink};

/// The same cases in every run.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// What a sink is given.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Enter(Frame),
    Exit(u64, Ending),
    Note(u64, Note),
}

impl Event {
    pub fn feed(self, sink: &mut impl Sink) {
        match self {
            Event::Enter(frame) => sink.enter(frame),
            Event::Exit(time, ending) => sink.exit(time, ending),
            Event::Note(time, note) => sink.note(time, note),
        }
    }
}

impl Sink for Vec<Event> {
    fn enter(&mut self, frame: Frame) {
        self.push(Event::Enter(frame));
    }

    fn exit(&mut self, time: u64, ending: Ending) {
        self.push(Event::Exit(time, ending));
    }

    fn note(&mut self, time: u64, note: Note) {
        self.push(Event::Note(time, note));
    }
}
