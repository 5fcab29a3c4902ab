//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

use crate::trace::{
    Encoder, Ending, Frame, Function, FunctionId, Note, Place, Record, Sample, SampledFrame, Sink, Trace,
};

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

/// A sample with these frames, outermost first.
pub fn sample(ns: u64, functions: &[FunctionId]) -> Note {
    let frames = functions.iter().map(|&function| SampledFrame { function, offset: 0 }).collect();
    Note::Sample(Sample { ns, frames, ..Sample::default() })
}

/// A trace of one thread, whose functions have ids from 1.
pub fn trace_of(names: &[&str], events: impl IntoIterator<Item = Event>) -> Trace {
    let (mut trace, mut encoder) = (Trace::new(), Encoder::new(0, 0));
    for (id, &name) in (1..).zip(names) {
        let function = Function { symbol: Some(name.into()), place: Place::Span, ..Function::default() };
        trace.add(Record::Function(id, function), None);
    }
    events.into_iter().for_each(|event| event.feed(&mut encoder));
    encoder.flush().into_iter().for_each(|block| trace.add(block, None));
    trace
}
