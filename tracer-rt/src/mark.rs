//! Rare events, written between entries and exits.
//!
//! A mark takes one slot, or two when an operand comes first. One-slot marks carry the clock and may be
//! written like any event. Two-slot marks are only written with signals blocked. A part of a call's
//! [values](crate::values) has more of those in the place of the clock.

use crate::clock::Reading;
use crate::links::LinkMark;
use crate::record::{MARK, Slot, Sp};
use crate::rules::AltStack;
use crate::shadow::Frame;
use crate::values::Part;

/// Why a list of frames follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A chunk begins. A reader that has read the one before knows these frames already.
    ChunkHead,
    /// Recording goes on after a pause, or after a time with no chunk.
    Restart,
    /// The thread has left its stack for another.
    Switch,
    /// A new process inherited them.
    Fork,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// Fills a reserved slot that turned out not to be needed.
    Pad,
    /// Ties the clock to real time, and names the loaded modules, for what follows.
    Sync {
        now: Reading,
        layout: u32,
    },
    /// Says whose events follow. `starts` is false where a chunk's head only repeats it.
    Thread {
        pid: u32,
        tid: u32,
        starts: bool,
    },
    Name([u8; 16]),
    /// The next `frames` marks are the whole stack, outermost first.
    Stack {
        cause: Cause,
        frames: u32,
    },
    Frame(Frame),
    /// A `setjmp`, or the like, at this stack pointer.
    JumpPoint(u64),
    Jump(Sp),
    /// An unwinder is about to resume the frame that has this stack pointer.
    Landing(Sp),
    /// A C++ handler began at this return address.
    Catch(u64),
    /// The return address of the function that is entered next.
    Caller(u64),
    /// The whole return address of the next entry's hook.
    HookSite(u64),
    AltStack(AltStack),
    /// The thread's start routine is gone. Destructors may still make calls.
    ThreadEnd,
    /// Events are not written from here until a `Stack` mark.
    Pause,
    /// The thread has just waited this many nanoseconds for the collector.
    Waited(u64),
    /// From `tracer_mark`. `name` is a log id.
    User {
        name: u32,
        value: u64,
    },
    /// Of the entry or exit that comes next.
    Values(Part),
    /// After a list of frames: the repeated values that follow are of the frame that was entered at this time.
    ValuesOf {
        since: u64,
    },
    RepeatedValues(Part),
    /// A wait, a release or a side of a flow.
    Link(LinkMark),
}

const PAD: u64 = 0;
const OPERAND: u64 = 1;
const SYNC: u64 = 2;
const THREAD: u64 = 3;
const NAME: u64 = 4;
const STACK: u64 = 5;
const FRAME: u64 = 6;
const JUMP_POINT: u64 = 7;
const JUMP: u64 = 8;
const LANDING: u64 = 9;
const CATCH: u64 = 10;
const CALLER: u64 = 11;
const HOOK_SITE: u64 = 12;
const ALT_STACK: u64 = 13;
const THREAD_END: u64 = 14;
const PAUSE: u64 = 15;
const WAITED: u64 = 16;
const USER: u64 = 17;
const VALUES: u64 = 18;
const VALUES_OF: u64 = 19;
const REPEATED_VALUES: u64 = 20;
const LINK: u64 = 21;

const CAUSES: [Cause; 4] = [Cause::ChunkHead, Cause::Restart, Cause::Switch, Cause::Fork];

fn slot(code: u64, aux: u32, value: u64) -> Slot {
    Slot { value, tag: u64::from(aux << 10) | code << 4 | MARK }
}

fn operand(aux: u32, extra: u32, value: u64) -> Option<Slot> {
    Some(slot(OPERAND, aux, value).at(u64::from(extra)))
}

fn code(slot: Slot) -> u64 {
    slot.tag >> 4 & 0x3f
}

fn aux(slot: Slot) -> u32 {
    slot.tag as u32 >> 10
}

#[inline(always)]
fn slot_of_part(code: u64, Part { check, index, bytes }: Part) -> Slot {
    let [a, b, c, d, e, f, g, h, rest @ ..] = bytes;
    let aux = u32::from(check) << Part::INDEX_BITS | u32::from(index);
    slot(code, aux, u64::from_le_bytes([a, b, c, d, e, f, g, h])).at(u32::from_le_bytes(rest).into())
}

#[inline(always)]
fn part_in(slot: Slot) -> Part {
    let mut bytes = [0; _];
    bytes[..8].copy_from_slice(&slot.value.to_le_bytes());
    bytes[8..].copy_from_slice(&slot.clock().to_le_bytes());
    let index = (aux(slot) % (1 << Part::INDEX_BITS)) as u8;
    Part { check: (aux(slot) >> Part::INDEX_BITS) as u16, index, bytes }
}

impl Mark {
    /// A quicker way to what [`Mark::decode`] finds for [`Mark::Values`], which can be most of a ring.
    #[inline(always)]
    pub fn values_in(slot: Slot) -> Option<Part> {
        (slot.kind() == MARK && code(slot) == VALUES).then(|| part_in(slot))
    }

    pub fn has_clock(self) -> bool {
        !matches!(self, Mark::Values(_) | Mark::RepeatedValues(_))
    }

    /// The operand, if there is one, and the mark's own slot without its clock. Neither has a lap yet.
    #[inline]
    pub fn encode(self) -> (Option<Slot>, Slot) {
        match self {
            Mark::Pad => (None, slot(PAD, 0, 0)),
            Mark::Sync { now, layout } => (operand(0, layout, now.ticks), slot(SYNC, 0, now.ns)),
            Mark::Thread { pid, tid, starts } => {
                (None, slot(THREAD, u32::from(starts), u64::from(pid) << 32 | u64::from(tid)))
            }
            Mark::Name(name) => {
                let name = u128::from_le_bytes(name);
                (operand(0, 0, name as u64), slot(NAME, 0, (name >> 64) as u64))
            }
            Mark::Stack { cause, frames } => (None, slot(STACK, cause as u32, u64::from(frames))),
            Mark::Frame(frame) => {
                (operand(frame.flags, frame.sp.0, frame.since), slot(FRAME, 0, frame.value))
            }
            Mark::JumpPoint(sp) => (None, slot(JUMP_POINT, 0, sp)),
            Mark::Jump(sp) => (None, slot(JUMP, 0, u64::from(sp.0))),
            Mark::Landing(sp) => (None, slot(LANDING, 0, u64::from(sp.0))),
            Mark::Catch(address) => (None, slot(CATCH, 0, address)),
            Mark::Caller(address) => (None, slot(CALLER, 0, address)),
            Mark::HookSite(address) => (None, slot(HOOK_SITE, 0, address)),
            Mark::AltStack(alt) => {
                (None, slot(ALT_STACK, 0, u64::from(alt.size) << 32 | u64::from(alt.base.0)))
            }
            Mark::ThreadEnd => (None, slot(THREAD_END, 0, 0)),
            Mark::Pause => (None, slot(PAUSE, 0, 0)),
            Mark::Waited(ns) => (None, slot(WAITED, 0, ns)),
            Mark::User { name, value } => (None, slot(USER, name, value)),
            Mark::Values(part) => (None, slot_of_part(VALUES, part)),
            Mark::ValuesOf { since } => (None, slot(VALUES_OF, 0, since)),
            Mark::RepeatedValues(part) => (None, slot_of_part(REPEATED_VALUES, part)),
            Mark::Link(link) => {
                let (aux, value) = link.encode();
                (None, slot(LINK, aux, value))
            }
        }
    }

    /// Whether `slot` is a mark, if it has any operand that it needs.
    pub fn is_known(slot: Slot) -> bool {
        Mark::decode(self::slot(OPERAND, 0, 0), slot).is_some()
    }

    /// Reads the mark in `slot`, given the slot before it. An operand reads as `Pad`; `None` is damage.
    pub fn decode(before: Slot, slot: Slot) -> Option<Mark> {
        let operand = (before.kind() == MARK && code(before) == OPERAND).then_some(before);
        let value = slot.value;
        if slot.kind() != MARK {
            return None;
        }
        Some(match code(slot) {
            PAD | OPERAND => Mark::Pad,
            SYNC => {
                Mark::Sync { now: Reading { ticks: operand?.value, ns: value }, layout: operand?.clock() }
            }
            THREAD => Mark::Thread { pid: (value >> 32) as u32, tid: value as u32, starts: aux(slot) != 0 },
            NAME => Mark::Name((u128::from(value) << 64 | u128::from(operand?.value)).to_le_bytes()),
            STACK => Mark::Stack { cause: *CAUSES.get(aux(slot) as usize)?, frames: value as u32 },
            FRAME => {
                let operand = operand?;
                Mark::Frame(Frame {
                    value,
                    since: operand.value,
                    sp: Sp(operand.clock()),
                    flags: aux(operand),
                })
            }
            JUMP_POINT => Mark::JumpPoint(value),
            JUMP => Mark::Jump(Sp::of(value)),
            LANDING => Mark::Landing(Sp::of(value)),
            CATCH => Mark::Catch(value),
            CALLER => Mark::Caller(value),
            HOOK_SITE => Mark::HookSite(value),
            ALT_STACK => Mark::AltStack(AltStack { base: Sp::of(value), size: (value >> 32) as u32 }),
            THREAD_END => Mark::ThreadEnd,
            PAUSE => Mark::Pause,
            WAITED => Mark::Waited(value),
            USER => Mark::User { name: aux(slot), value },
            VALUES => Mark::Values(part_in(slot)),
            VALUES_OF => Mark::ValuesOf { since: value },
            REPEATED_VALUES => Mark::RepeatedValues(part_in(slot)),
            LINK => Mark::Link(LinkMark::decode(aux(slot), value)?),
            _ => return None,
        })
    }
}
