//! Probes' arguments and results, and the details of waits and flows, as `tracer:value` events.

use super::stream::Fields;
use crate::export::ctf::dialect::value_label;
use crate::trace::{Note, Value};

fn of_value(name: &str, value: &Value) -> Fields {
    let (kind, bits) = value_label(value);
    Fields::default().text(name).text(&value.to_string()).keyword(kind).u64(bits)
}

/// The fields of each `tracer:value` event that is written ahead of `note`.
pub fn fields(note: &Note) -> Vec<Fields> {
    match note {
        Note::Arguments(all) | Note::Outputs(all) | Note::Hit(all) => {
            all.iter().map(|it| of_value(&it.name, &it.value)).collect()
        }
        Note::Result(value) => vec![of_value("return", value)],
        Note::Link(link) => {
            super::links::values(link).iter().map(|(name, value)| of_value(name, value)).collect()
        }
        _ => Vec::new(),
    }
}
