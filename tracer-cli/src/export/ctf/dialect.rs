//! The words that our CTF exports add to LTTng's, for the export to write and the import to read back.

use crate::trace::{Argument, Note, Value, Wait};

/// Keys of the environment that only our exports have: the time at which the run began, the run's id, the
/// lost events that no note accounts for, and those that triggers left out.
pub const START_KEY: &str = "tracer_cli_start_ns";
pub const RUN_KEY: &str = "tracer_cli_run";
pub const LOST_KEY: &str = "tracer_cli_lost";
pub const SKIPPED_KEY: &str = "tracer_cli_skipped";

pub const METADATA_FILE: &str = "metadata";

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
        Note::Result(_) => ("result", 0),
        Note::Hit(_) => ("hit", 0),
    }
}

/// The note that was written with this kind and value, after these values.
pub fn note_labelled(kind: &str, value: u64, mut values: Vec<Argument>) -> Option<Note> {
    Some(match kind {
        "waited" => Note::Waited { ns: value },
        "lost" => Note::Lost { events: value },
        "paused" => Note::Paused,
        "stray_exit" => Note::StrayExit,
        "blocked" => Note::OffCpu { ns: value, why: Wait::Blocked },
        "preempted" => Note::OffCpu { ns: value, why: Wait::Preempted },
        "arguments" => Note::Arguments(values),
        "result" => Note::Result(values.pop()?.value),
        "hit" => Note::Hit(values),
        _ => return None,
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
    }
}

pub fn value_labelled(kind: &str, bits: u64, text: String) -> Value {
    match kind {
        "raw" => Value::Raw(bits),
        "signed" => Value::Signed(bits as i64),
        "unsigned" => Value::Unsigned(bits),
        "pointer" => Value::Pointer(bits),
        "bool" => Value::Bool(bits != 0),
        "named" => Value::Named(text),
        _ => Value::Unread,
    }
}
