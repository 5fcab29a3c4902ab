//! A record's head as bytes: its fixed fields, and then its tagged ones.
//!
//! The fixed fields are those of version 1, in their order. A tagged field is a number, a length and a value, and is
//! left out while it has its default. A reader passes over tags that it does not know, so a new field needs no new
//! version. To add one, give it `#[serde(skip)]` in its struct, and a line with a new tag in the table below.

use serde::Serialize;

use super::records::Record;

macro_rules! tagged_fields {
    ($($tag:literal: $record:pat => $field:expr,)*) => {
        fn append_fields(record: &Record, head: &mut Vec<u8>) -> postcard::Result<()> {
            $(if let $record = record {
                append_field($tag, &$field, head)?;
            })*
            Ok(())
        }

        fn set_field(record: &mut Record, tag: u32, value: &[u8]) -> postcard::Result<()> {
            match (tag, record) {
                $(($tag, $record) => $field = postcard::from_bytes(value)?,)*
                _ => {}
            }
            Ok(())
        }
    };
}

// A tag is never used again for something else, and the type of its value never changes.
tagged_fields! {
    1: Record::Block(head, _) => head.provisional,
    2: Record::Status(status) => status.triggered,
    3: Record::Function(_, function) => function.source_name,
    24: Record::Status(status) => status.fault_handlers,
    29: Record::Function(_, function) => function.is_import,
    30: Record::Status(status) => status.unpatched,
    31: Record::Status(status) => status.untimed_imports,
    32: Record::Block(head, _) => head.counts.sampled,
    33: Record::Status(status) => status.sample_hz,
    34: Record::Status(status) => status.lost_samples,
    35: Record::Status(status) => status.has_switches,
    40: Record::Status(status) => status.budget.limit,
    41: Record::Status(status) => status.budget.before,
    42: Record::Status(status) => status.budget.after,
    43: Record::Status(status) => status.budget.dropped,
    44: Record::Status(status) => status.budget.event_ps,
    50: Record::Status(status) => status.choices,
    51: Record::Status(status) => status.joined_events,
    52: Record::Status(status) => status.has_patched_probes,
    60: Record::Block(head, _) => head.counts.links,
    61: Record::Block(head, _) => head.counts.lock_waits,
    62: Record::Status(status) => status.has_locks,
}

fn append_field<T>(tag: u32, value: &T, head: &mut Vec<u8>) -> postcard::Result<()>
where
    T: Serialize + Default + PartialEq,
{
    if *value != T::default() {
        postcard::to_io(&(tag, postcard::to_stdvec(value)?), head)?;
    }
    Ok(())
}

pub fn encode(record: &Record) -> postcard::Result<Vec<u8>> {
    let mut head = postcard::to_stdvec(record)?;
    append_fields(record, &mut head)?;
    Ok(head)
}

pub fn decode(head: &[u8]) -> postcard::Result<Record> {
    let (mut record, mut rest) = postcard::take_from_bytes(head)?;
    while !rest.is_empty() {
        let (tag, value);
        ((tag, value), rest) = postcard::take_from_bytes(rest)?;
        set_field(&mut record, tag, value)?;
    }
    Ok(record)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::Status;

    fn triggered() -> Record {
        Record::Status(Status { triggered: true, lost: 7, ..Status::default() }.into())
    }

    #[test]
    fn tagged_fields_follow_a_head_of_version_1() {
        let version_1 = postcard::to_stdvec(&triggered()).unwrap();
        assert_eq!(encode(&triggered()).unwrap(), [&version_1[..], &[2, 1, 1]].concat());
        assert_eq!(decode(&version_1), Ok(Record::Status(Status { lost: 7, ..Status::default() }.into())));
    }

    #[test]
    fn a_field_of_a_later_release_is_passed_over() {
        let mut head = postcard::to_stdvec(&triggered()).unwrap();
        append_field(9999, &String::from("new"), &mut head).unwrap();
        append_fields(&triggered(), &mut head).unwrap();
        assert_eq!(decode(&head), Ok(triggered()));
        assert!(decode(&head[..head.len() - 1]).is_err());
    }
}
