//! The words that our CTF exports add to LTTng's, for the export to write and the import to read back.

use crate::text::parse_string_literal;
use crate::trace::{Argument, Extent, Note, Outcome, Place, Value, Wait};

/// Keys of the environment that only our exports have: the time at which the run began, the run's id, the
/// lost events that no note accounts for, and those that triggers left out.
pub const START_KEY: &str = "tracer_cli_start_ns";
pub const RUN_KEY: &str = "tracer_cli_run";
pub const LOST_KEY: &str = "tracer_cli_lost";
pub const SKIPPED_KEY: &str = "tracer_cli_skipped";

pub const METADATA_FILE: &str = "metadata";

/// The events of an export, in the order of their ids in `metadata.tsdl`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Entry,
    Exit,
    Binary,
    Function,
    Origin,
    Ending,
    Mark,
    Note,
    Run,
    Thread,
    Module,
    Value,
    Crash,
    CrashFrame,
    Outcome,
    Gap,
}

impl Event {
    /// One of those that LTTng lacks, by what follows `tracer:` in its name.
    pub fn named(name: &str) -> Option<Event> {
        Some(match name {
            "function" => Event::Function,
            "origin" => Event::Origin,
            "ending" => Event::Ending,
            "mark" => Event::Mark,
            "note" => Event::Note,
            "run" => Event::Run,
            "thread" => Event::Thread,
            "module" => Event::Module,
            "value" => Event::Value,
            "crash" => Event::Crash,
            "crash_frame" => Event::CrashFrame,
            "outcome" => Event::Outcome,
            _ => return None,
        })
    }
}

/// The text and number of a note's event. A mark's text is its name.
pub fn note_label(note: &Note) -> (&str, u64) {
    match note {
        Note::Mark { name, value } => (name, *value),
        Note::Waited { ns } => ("waited", *ns),
        Note::Lost { events } => ("lost", *events),
        Note::Paused => ("paused", 0),
        Note::StrayExit => ("stray_exit", 0),
        Note::OffCpu { ns, why } => (why.word(), *ns),
        Note::Arguments(_) => ("arguments", 0),
        Note::Outputs(_) => ("outputs", 0),
        Note::Result(_) => ("result", 0),
        Note::Hit(_) => ("hit", 0),
        Note::Sample(sample) => ("sample", sample.ns),
        Note::Link(link) => super::links::label(link),
    }
}

/// The note that was written with this kind and value, after these values.
pub fn note_from_label(kind: &str, value: u64, mut values: Vec<Argument>) -> Option<Note> {
    Some(match kind {
        "waited" => Note::Waited { ns: value },
        "lost" => Note::Lost { events: value },
        "paused" => Note::Paused,
        "stray_exit" => Note::StrayExit,
        "blocked" => Note::OffCpu { ns: value, why: Wait::Blocked },
        "preempted" => Note::OffCpu { ns: value, why: Wait::Preempted },
        "arguments" => Note::Arguments(values),
        "outputs" => Note::Outputs(values),
        "result" => Note::Result(values.pop()?.value),
        "hit" => Note::Hit(values),
        _ => Note::Link(super::links::from_label(kind, value, &values)?),
    })
}

/// The kind and bits of a value's event.
pub fn value_label(value: &Value) -> (&'static str, u64) {
    match *value {
        Value::Raw(bits) => ("raw", bits),
        Value::Signed(number) => ("signed", number as u64),
        Value::Unsigned(number) => ("unsigned", number),
        Value::Pointer(address) => ("pointer", address),
        Value::Bool(truth) => ("bool", truth.into()),
        Value::Named(_) => ("named", 0),
        Value::Unread => ("unread", 0),
        Value::Single(bits) => ("float", bits.into()),
        Value::Double(bits) => ("double", bits),
        Value::Text(_, extent) => ("string", extent as u64),
        Value::List(..) | Value::Structure(_) => ("composite", 0),
        Value::Null => ("null", 0),
        Value::NullOnTheWay => ("null_on_the_way", 0),
        Value::Unreadable(address) => ("unreadable", address),
    }
}

/// A structure or a list comes back as its text.
pub fn value_from_label(kind: &str, bits: u64, text: String) -> Value {
    match kind {
        "raw" => Value::Raw(bits),
        "signed" => Value::Signed(bits as i64),
        "unsigned" => Value::Unsigned(bits),
        "pointer" => Value::Pointer(bits),
        "bool" => Value::Bool(bits != 0),
        "named" | "composite" => Value::Named(text),
        "float" => Value::Single(bits as u32),
        "double" => Value::Double(bits),
        "string" => match (parse_string_literal(&text), Extent::ALL.get(bits as usize)) {
            (Some((bytes, _)), Some(&extent)) => Value::Text(bytes, extent),
            _ => Value::Unread,
        },
        "null" => Value::Null,
        "null_on_the_way" => Value::NullOnTheWay,
        "unreadable" => Value::Unreadable(bits),
        _ => Value::Unread,
    }
}

/// The kind, module and value that stand for a function's place.
pub fn place_label(place: Place) -> (&'static str, u32, u64) {
    match place {
        Place::Unknown => ("unknown", 0, 0),
        Place::Span => ("span", 0, 0),
        Place::Module { module, offset } => ("module", module, offset),
        Place::Address(address) => ("address", 0, address),
        Place::Generated => ("generated", 0, 0),
        Place::Reused(address) => ("reused", 0, address),
    }
}

pub fn place_from_label(kind: &str, module: u32, value: u64) -> Place {
    match kind {
        "unknown" => Place::Unknown,
        "span" => Place::Span,
        "module" => Place::Module { module, offset: value },
        "generated" => Place::Generated,
        "reused" => Place::Reused(value),
        _ => Place::Address(value),
    }
}

/// The kind and value of a `tracer:outcome` event.
pub fn outcome_label(outcome: Outcome) -> (&'static str, u32) {
    match outcome {
        Outcome::Exited(status) => ("exited", status as u32),
        Outcome::Killed { signal, main_thread: None } => ("killed", signal),
        Outcome::Killed { signal, main_thread: Some(true) } => ("killed_in_main_thread", signal),
        Outcome::Killed { signal, main_thread: Some(false) } => ("killed_in_other_thread", signal),
    }
}

pub fn outcome_from_label(kind: &str, value: u32) -> Option<Outcome> {
    let main_thread = match kind {
        "exited" => return Some(Outcome::Exited(value as i32)),
        "killed" => None,
        "killed_in_main_thread" => Some(true),
        "killed_in_other_thread" => Some(false),
        _ => return None,
    };
    Some(Outcome::Killed { signal: value, main_thread })
}
