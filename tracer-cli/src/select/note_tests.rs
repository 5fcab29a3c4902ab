//! What the selectors and the accounts make of waiting and of probes' values.

use super::{Call, Query, Rules, Visitor};
use crate::trace::testing::Event;
use crate::trace::{Encoder, Ending, Frame, Function, Note, Place, Record, Trace, Value, Wait, Waiting};

/// `outer` is blocked for 10 just before it calls `inner`, which is preempted for 5.
fn trace() -> Trace {
    let mut trace = Trace::new();
    for (id, name) in (1..).zip(["outer", "inner"]) {
        let function = Function { symbol: Some(name.into()), place: Place::Span, ..Function::default() };
        trace.add(Record::Function(id, function), None);
    }
    let mut encoder = Encoder::new(0, 0);
    let events = [
        Event::Enter(Frame::called(1, 0)),
        Event::Note(20, Note::OffCpu { ns: 10, why: Wait::Blocked }),
        Event::Enter(Frame::called(2, 20)),
        Event::Note(20, Note::Arguments(Vec::new())),
        Event::Note(27, Note::OffCpu { ns: 5, why: Wait::Preempted }),
        Event::Note(30, Note::Result(Value::Signed(-1))),
        Event::Exit(30, Ending::Returned),
        Event::Exit(100, Ending::Returned),
    ];
    events.into_iter().for_each(|event| event.feed(&mut encoder));
    encoder.flush().into_iter().for_each(|block| trace.add(block, None));
    trace
}

/// Each call's total and own waiting, as blocked and preempted; and how many notes are of calls.
#[derive(Default, Debug, PartialEq)]
struct Seen(Vec<[u64; 4]>, usize);

impl Visitor for Seen {
    fn exit(&mut self, call: &Call) {
        let parts = |waiting: Waiting| [waiting.blocked_ns, waiting.preempted_ns];
        let ([a, b], [c, d]) = (parts(call.waiting), parts(call.self_waiting));
        self.0.push([a, b, c, d]);
    }

    fn note(&mut self, _: u64, note: Note) {
        self.1 += usize::from(note.is_of_call());
    }
}

fn seen(select: impl FnOnce(&mut Query)) -> Seen {
    let (trace, mut seen) = (trace(), Seen::default());
    let mut query = Query::all(&trace);
    select(&mut query);
    query.rules.classify(&trace);
    query.walk(query.threads[0], &mut seen);
    seen
}

#[test]
fn waiting_adds_up_like_time() {
    let whole = Seen(vec![[0, 5, 0, 5], [10, 5, 10, 0]], 2);
    assert_eq!(seen(|_| {}), whole);
    assert_eq!(seen(|query| query.rules.min_duration = 10), whole);
}

#[test]
fn a_dropped_call_leaves_its_caller_its_waiting_but_not_its_values() {
    let (alone, inner) = (Seen(vec![[10, 5, 10, 5]], 0), || vec!["inner".parse().unwrap()]);
    assert_eq!(seen(|query| query.rules = Rules::new(inner(), vec![], vec![])), alone);
    assert_eq!(seen(|query| query.rules = Rules::new(vec![], inner(), vec![])), alone);
    assert_eq!(seen(|query| query.rules.depth = Some(1)), alone);
    assert_eq!(seen(|query| query.rules.min_duration = 11), alone);
    let focused = seen(|query| query.rules = Rules::new(vec![], vec![], inner()));
    assert_eq!(focused, Seen(vec![[0, 5, 0, 5], [0, 5, 0, 0]], 2));
}

#[test]
fn a_window_cuts_the_waiting_at_its_ends() {
    assert_eq!(seen(|query| (query.from, query.to) = (16, 24)), Seen(vec![[0, 2, 0, 2], [4, 2, 4, 0]], 1));
    assert_eq!(seen(|query| (query.from, query.to) = (12, 15)), Seen(vec![[3, 0, 3, 0]], 0));
}
