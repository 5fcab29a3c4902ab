//! What happened in a trace, in the words that all commands use.

use crate::describe::wait_text::outcome_words;
use crate::text::{self, counted, duration, printable};
use crate::trace::{Argument, Ending, Frame, Labelled, Link, Note, Origin, Outcome, Value, Wait};

pub fn describe_outcome(outcome: Outcome) -> String {
    match outcome {
        Outcome::Exited(status) => format!("exited with status {status}"),
        Outcome::Killed { signal, .. } => format!("was killed by {}", text::signal(signal)),
    }
}

/// A time in a table. One that `is_sampled` is only an estimate, and must not look like a measurement.
pub fn time(ns: Option<u64>, is_sampled: bool) -> String {
    match ns {
        None => "-".into(),
        Some(ns) if is_sampled => format!("~{}", duration(ns)),
        Some(ns) => duration(ns),
    }
}

/// A count of calls in a table.
pub fn calls(calls: Option<u64>, is_throttled: bool) -> String {
    match calls {
        None => "-".into(),
        Some(calls) if is_throttled => format!(">={}", text::count(calls)),
        Some(calls) => text::count(calls),
    }
}

pub fn describe_note(note: &Note) -> String {
    match note {
        Note::Mark { name, value } => format!("mark {} = {value}", printable(name)),
        Note::Waited { ns } => format!("waited {} for the collector", duration(*ns)),
        Note::Lost { events } => format!("{} lost", counted(*events, "event")),
        Note::Paused => "paused".into(),
        Note::StrayExit => "return from a call that was not seen".into(),
        Note::OffCpu { ns, why } => format!("{} for {}", Wait::word(*why), duration(*ns)),
        Note::Arguments(arguments) => format!("arguments {}", Argument::list(arguments)),
        Note::Outputs(outputs) => format!("returns with {}", Argument::list(outputs)),
        Note::Result(value) => format!("returns {}", Value::to_string(value)),
        Note::Hit(registers) => format!("hit with {}", Argument::list(registers)),
        Note::Sample(_) => "sample".into(),
        Note::Link(link) => describe_link(link),
    }
}

pub fn describe_release(lock: &str) -> String {
    format!("releases {}, which has waiters", printable(lock))
}

fn describe_link(link: &Link) -> String {
    match link {
        Link::WaitBegin { lock, owner: Some(owner) } if lock.kind.is_held() => {
            format!("waits for {}, held by thread {owner}", printable(&lock.describe()))
        }
        Link::WaitBegin { lock, .. } => format!("waits for {}", printable(&lock.describe())),
        Link::WaitEnd { outcome, .. } => format!("the wait {}", outcome_words(*outcome)),
        Link::StillWaiting => "still waiting".into(),
        Link::Release { address, .. } => describe_release(&format!("{address:#x}")),
        Link::Woken { tid, .. } => format!("woken by thread {tid}"),
        Link::FlowBegin { kind, id } => format!("hands over {} {id}", kind.label()),
        Link::FlowEnd { kind, id } => format!("takes up {} {id}", kind.label()),
        Link::Gap => "waits may be missing".into(),
    }
}

pub fn ending_word(ending: Ending) -> Option<&'static str> {
    match ending {
        Ending::Returned => None,
        Ending::Unwound => Some("unwound"),
        Ending::Guessed => Some("unwound, time guessed"),
        Ending::Suspended => Some("suspended"),
        Ending::Cut => Some("goes on"),
        Ending::Unfinished => Some("unfinished"),
    }
}

pub fn origin_word(frame: &Frame) -> Option<&'static str> {
    match frame.origin {
        Origin::Called => None,
        Origin::Continued | Origin::Restored => Some("called earlier"),
        Origin::Resumed => Some("resumed"),
        Origin::Inherited => Some("inherited"),
    }
}
