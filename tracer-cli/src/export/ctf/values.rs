//! Probes' arguments and results, as `tracer:value` events.

use super::stream::Fields;
use crate::trace::{Note, Value};

fn of_value(name: &str, value: &Value) -> Fields {
    let (kind, bits) = match *value {
        Value::Raw(bits) => ("raw", bits),
        Value::Signed(number) => ("signed", number as u64),
        Value::Unsigned(number) => ("unsigned", number),
        Value::Pointer(address) => ("pointer", address),
        Value::Bool(truth) => ("bool", truth.into()),
        Value::Named(_) => ("named", 0),
        Value::Unread => ("unread", 0),
    };
    Fields::default().text(name).text(&value.to_string()).text(kind).number(bits)
}

/// Of each event that goes before a note.
pub fn fields(note: &Note) -> Vec<Fields> {
    match note {
        Note::Arguments(all) | Note::Hit(all) => all.iter().map(|it| of_value(&it.name, &it.value)).collect(),
        Note::Result(value) => vec![of_value("return", value)],
        _ => Vec::new(),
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
