//! Slots, marks and the writer's copy of its stack.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tracer_rt::clock::{Rate, Reading};
use tracer_rt::mark::{Cause, Mark};
use tracer_rt::record::{ENTRY, EXIT, Slot, Sp, UNKNOWN};
use tracer_rt::rules::AltStack;
use tracer_rt::shadow::{CAPACITY, Frame, Shadow};

const LAP: u64 = 8;

fn shadow() -> Box<Shadow> {
    // SAFETY: a shadow is valid when zeroed.
    unsafe { Box::new_zeroed().assume_init() }
}

fn step(shadow: &mut Shadow, slot: Slot) {
    shadow.step(slot, Reading::default(), Rate::ONE);
}

/// Calls of these functions, where 0 is a return from the innermost.
fn nested(functions: &[u64]) -> Vec<Slot> {
    let mut stack = Vec::new();
    let slots = functions.iter().zip(0..).filter_map(|(&function, time)| {
        let (kind, function) = if function == 0 { (EXIT, stack.pop()?) } else { (ENTRY, function << 12) };
        stack.extend((kind == ENTRY).then_some(function));
        let slot = Slot::event(kind, function, time, Sp::of((1 << 20) - 16 * stack.len() as u64)).at(time);
        Some(Slot { tag: slot.tag | LAP, ..slot })
    });
    slots.collect()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn applying_nested_calls_at_once_ends_where_single_steps_do(
        functions in prop::collection::vec(prop_oneof![Just(0u64), 1..5u64], 0..400),
        split in any::<prop::sample::Index>(),
    ) {
        let (slots, mut slow, mut fast) = (nested(&functions), shadow(), shadow());
        slots.iter().for_each(|&slot| step(&mut slow, slot));
        let (first, second) = slots.split_at(split.index(slots.len() + 1));
        prop_assert!([first, second].iter().all(|part| fast.apply_nested(part, LAP, Reading::default(), Rate::ONE, |_| false)));
        prop_assert_eq!(slow.frames(), fast.frames());
    }

    #[test]
    fn a_muted_function_is_not_left_open(functions in prop::collection::vec(prop_oneof![Just(0u64), 1..5u64], 0..100)) {
        let (slots, mut slow, mut fast) = (nested(&functions), shadow(), shadow());
        let is_muted = |slot: Slot| slot.function() == 2 << 12;
        slots.iter().filter(|&&slot| !is_muted(slot)).for_each(|&slot| step(&mut slow, slot));
        prop_assert!(fast.apply_nested(&slots, LAP, Reading::default(), Rate::ONE, is_muted));
        prop_assert_eq!(slow.frames(), fast.frames());
    }

    #[test]
    fn marks_read_back_as_they_were_written(a: u64, b: u64, small in 0..1u32 << 22, clock: u32) {
        let sp = Sp::of(a);
        for mark in [
            Mark::Sync { now: Reading { ticks: a, ns: b }, layout: clock },
            Mark::Thread { pid: a as u32, tid: b as u32, starts: small % 2 == 0 },
            Mark::Name((u128::from(a) << 64 | u128::from(b)).to_le_bytes()),
            Mark::Stack { cause: Cause::Fork, frames: clock },
            Mark::Frame(Frame { value: a, since: b, sp, flags: small }),
            Mark::AltStack(AltStack { base: sp, size: clock }),
            Mark::User { name: small, value: b },
            Mark::JumpPoint(a), Mark::Jump(sp), Mark::Landing(sp), Mark::Catch(a), Mark::Caller(a),
            Mark::HookSite(a), Mark::Waited(a), Mark::ThreadEnd, Mark::Pause, Mark::Pad,
        ] {
            let (operand, slot) = mark.encode();
            prop_assert_eq!(Mark::decode(operand.unwrap_or_default(), slot.at(clock.into())), Some(mark));
        }
    }
}

#[test]
fn calls_that_do_not_nest_are_not_applied_at_once() {
    let (mut slots, mut shadow) = (nested(&[1, 2, 3, 0, 0]), shadow());
    slots.remove(3);
    assert!(
        !shadow.apply_nested(&slots, LAP, Reading::default(), Rate::ONE, |_| false)
            && shadow.frames().is_empty()
    );
}

#[test]
fn frames_past_the_capacity_are_counted_and_the_outer_ones_come_back() {
    let (depth, mut shadow) = (CAPACITY + 100, shadow());
    let slots = nested(&[vec![1], vec![2; depth - 1], vec![0; depth - 1]].concat());
    slots[..depth].iter().for_each(|&slot| step(&mut shadow, slot));
    assert_eq!(shadow.frames().last().map(|last| (last.value, last.since)), Some((UNKNOWN, 101)));
    let calls = |frame: Frame| if frame.is_call() { 1 } else { frame.since };
    assert_eq!((shadow.bounded(9).count(), shadow.bounded(9).map(calls).sum()), (9, depth as u64));
    slots[depth..].iter().for_each(|&slot| step(&mut shadow, slot));
    assert_eq!(shadow.frames().iter().map(|frame| frame.value).collect::<Vec<_>>(), [1 << 12]);
}
