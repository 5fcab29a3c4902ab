//! Gives the calls of functions that are probed by a patch their values.
//!
//! In a build with hooks, such a function has two entries and two exits for each call: its stub's and its hook's. They
//! share one frame.

use tracer_rt::mark::Mark;
use tracer_rt::record::Slot;
use tracer_rt::values::Part;

use super::{Code, FunctionCode, OpenCall, Probing, Rebuilder};
use crate::trace::Note;

/// The bytes that a recipe has written.
#[derive(Default)]
pub struct ValueBytes {
    pub check: u16,
    pub bytes: Vec<u8>,
}

impl ValueBytes {
    /// A part that does not follow from those before it drops them, as a signal handler has come between.
    #[inline(always)]
    pub(super) fn add(&mut self, part: Part) {
        if part.index == 0 {
            self.bytes.clear();
            self.check = part.check;
        }
        if part.check == self.check && usize::from(part.index) * part.bytes.len() == self.bytes.len() {
            self.bytes.extend_from_slice(&part.bytes);
        } else {
            self.bytes.clear();
        }
    }

    #[inline(always)]
    pub(super) fn await_event(&self) -> bool {
        !self.bytes.is_empty()
    }
}

/// The values that `slots` repeat after a list of frames, each with the time of its frame's entry.
pub(super) fn repeated_values(slots: &[Slot], lap: u64) -> Vec<(u64, ValueBytes)> {
    let mut all: Vec<(u64, ValueBytes)> = Vec::new();
    for &slot in slots.iter().take_while(|slot| slot.is_written(lap)) {
        match (Mark::decode(Slot::default(), slot), all.last_mut()) {
            (Some(Mark::ValuesOf { since }), _) => all.push((since, ValueBytes::default())),
            (Some(Mark::RepeatedValues(part)), Some((_, values))) => values.add(part),
            _ => break,
        }
    }
    all
}

impl Rebuilder {
    /// Returns whether an entry is the hook's of the call that a stub has just opened.
    pub(super) fn hook_joins_stub(&mut self, entry: Slot, known: FunctionCode) -> bool {
        let is_it =
            |top: &&mut OpenCall| top.probing == Probing::StubOpened && top.function == entry.function();
        let Some(top) = self.frames.last_mut().filter(is_it).filter(|_| !known.is_probed_entry(entry)) else {
            return false;
        };
        let joined = OpenCall::entered(entry, known, top.since);
        *top = OpenCall { older: top.older, probing: Probing::StubHooked, ..joined };
        true
    }

    /// The notes for the values that have come before an exit of `function`.
    pub(super) fn return_notes(&self, function: u64, code: &mut impl Code) -> [Option<Note>; 2] {
        if !self.values.await_event() {
            return [None, None];
        }
        let signature = code.function(function).signature;
        code.return_notes(signature, &self.values)
    }
}
