extern crate std;

use std::string::ToString;
use std::vec::Vec;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Kind, register, and offset or constant.
type RawLocation = (u8, u16, i32);

fn record(id: u64, locations: &[RawLocation], live_outs: &[u16]) -> Vec<u8> {
    let mut bytes = [&id.to_le_bytes()[..], &[9, 0, 0, 0, 0, 0, locations.len() as u8, 0]].concat();
    for (kind, register, offset) in locations {
        bytes.extend(
            [&[*kind, 0, 8, 0][..], &register.to_le_bytes(), &[0, 0], &offset.to_le_bytes()].concat(),
        );
    }
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes.extend([0, 0, live_outs.len() as u8, 0]);
    live_outs.iter().for_each(|register| bytes.extend([*register as u8, 0, 0, 8]));
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes
}

/// One constant, and a function with all but the last record before one with a dynamic frame.
fn map(records: &[Vec<u8>]) -> Vec<u8> {
    let header = [3, 2, 1, records.len() as u32].map(u32::to_le_bytes);
    let tables = [0x1000, 24, records.len() as u64 - 1, 0x2000, u64::MAX, 1, 1 << 40].map(u64::to_le_bytes);
    [header.as_flattened(), tables.as_flattened(), &records.concat()].concat()
}

fn sample() -> Vec<u8> {
    let kinds = [(1, 3, 0), (2, 6, -8), (3, 7, 16), (4, 0, -7), (5, 0, 0)];
    map(&[record(1, &kinds, &[0, 17]), record(1, &[], &[]), record(2, &[(1, 0, 0)], &[3])])
}

fn first_error(section: &[u8]) -> Option<Error> {
    maps(section).find_map(Result::err)
}

#[test]
fn maps_that_follow_each_other_are_all_read() {
    let section = [sample(), [0; 16].into(), sample(), [0; 5].into()].concat();
    let maps: Vec<_> = maps(&section).map(Result::unwrap).collect();
    assert_eq!(maps.iter().map(|map| map.offset).collect::<Vec<_>>(), [0, sample().len() + 16]);
    let [fixed, dynamic] = &maps[1].functions().collect::<Vec<_>>()[..] else { panic!("not two functions") };
    assert_eq!((fixed.address, fixed.stack_size, fixed.records.count()), (0x1000, Some(24), 2));
    assert_eq!((dynamic.address_offset, dynamic.stack_size), (maps[1].offset + 40, None));
    let record = fixed.records.last().zip(dynamic.records.last()).map(|(a, b)| (a.id(), b.id(), b.offset()));
    assert_eq!(record, Some((1, 2, 9)));
    let first = { fixed.records }.next().unwrap();
    let expected = [
        Value::Register(3),
        Value::Direct { register: 6, offset: -8 },
        Value::Indirect { register: 7, offset: 16 },
        Value::Constant(-7),
        Value::ConstantIndex { index: 0, value: 1 << 40 },
    ];
    assert!(first.locations().map(|location| location.value).eq(expected));
    assert!(first.live_outs().eq([0, 17].map(|register| LiveOut { register, size: 8 })));
}

#[test]
fn every_cut_is_an_error() {
    let section = sample();
    for len in 1..section.len() {
        assert!(matches!(first_error(&section[..len]), Some(Error { flaw: Flaw::Cut(_), .. })), "at {len}");
    }
}

#[test]
fn other_versions_and_damage_are_named() {
    let mut section = [sample(), sample()].concat();
    section[sample().len()] = 2;
    let message = first_error(&section).unwrap().to_string();
    assert_eq!(message, "the stack map at byte 232 has version 2, and only version 3 can be read");
    let mut miscounted = sample();
    miscounted[32] += 1;
    for damaged in [map(&[record(1, &[(6, 0, 0)], &[])]), map(&[record(1, &[(5, 0, 1)], &[])]), miscounted] {
        assert!(matches!(first_error(&damaged), Some(Error { flaw: Flaw::Damaged(_), .. })));
    }
}

#[test]
fn statepoints_are_told_by_their_shape() {
    let read = |deopt: i32, rest: &[RawLocation]| {
        let bytes = record(7, &[&[(4, 0, 0), (4, 0, 1), (4, 0, deopt)], rest].concat(), &[]);
        Records { bytes: &bytes, constants: &[] }.next().unwrap().statepoint()
    };
    let (slot, alloca) = ((3, 7, 8), (2, 7, 16));
    let expected = Statepoint { calling_convention: 0, flags: 1, deopt: 3..4, pairs: 4..6, allocas: 6..7 };
    assert_eq!(read(1, &[alloca, slot, slot, alloca]), Some(expected));
    assert_eq!(read(1, &[alloca]).map(|it| (it.deopt, it.allocas)), Some((3..4, 4..4)));
    assert_eq!((read(0, &[slot]), read(2, &[slot]), read(-1, &[])), (None, None, None));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn what_parses_can_be_read_whole(changes in prop::collection::vec((0..sample().len(), any::<u8>()), 1..4)) {
        let mut section = sample();
        changes.into_iter().for_each(|(index, byte)| section[index] = byte);
        for map in maps(&section).flatten() {
            let records: Vec<_> = map.functions().flat_map(|function| function.records).collect();
            prop_assert_eq!(records.len() as u64, number::<4>(&section, map.offset + 12));
            for record in records {
                prop_assert_eq!(record.locations().count(), record.location_count());
                prop_assert!(record.statepoint().is_none_or(|it| it.allocas.end == record.location_count()));
                prop_assert_eq!(record.live_outs().count(), record.live_outs().len());
            }
        }
    }
}
