//! Raw slots in, balanced calls out. This is the only place that repairs stacks, and it does no I/O.
//!
//! The basic rules are in [`tracer_rt::rules`]. [`repair`] adds those that need the program's code.

mod gaps;
mod marks;
mod observed;
pub mod pairs;
mod plain;
mod repair;
mod sampled;
#[cfg(test)]
mod tests;
mod traits;
mod values;

use std::sync::LazyLock;

use tracer_rt::clock::{Rate, Reading};
use tracer_rt::mark::Mark;
use tracer_rt::record::{ENTRY, EXIT, JUMP_POINT, Slot, Sp, UNKNOWN};
use tracer_rt::rules::{self, AltStack, OpenFrame};
use tracer_rt::shadow;

pub use plain::Scratch;
pub use traits::{Code, CodeKind, Discard, EventOrigin, FunctionCode, Output};
pub use values::ValueBytes;

use crate::trace::{Ending, Frame, FunctionId, Note, Origin, UNKNOWN_FUNCTION};
use observed::Probing;

/// Deeper frames than this are left out. It bounds memory if a program never returns from what it enters.
pub const MAX_DEPTH: usize = 4 << 20;

/// For testing the planner: an exit only ends a call if its stack pointer is the entry's, and is otherwise a stray one.
static CHECKS_EXITS: LazyLock<bool> = LazyLock::new(|| std::env::var_os("TRACER_CHECK_EXITS").is_some());

#[derive(Clone, Copy, Debug)]
struct OpenCall {
    function: u64,
    /// When it was entered. For an unknown frame, how many callers it stands for.
    since: u64,
    sp: Sp,
    id: FunctionId,
    site: u16,
    inlined: bool,
    is_library_call: bool,
    /// It is inlined into a frame that an exception has landed in, and may have been unwound.
    doubted: bool,
    older: bool,
    probing: Probing,
}

impl OpenFrame for OpenCall {
    fn function(&self) -> u64 {
        self.function
    }

    fn sp(&self) -> Sp {
        self.sp
    }

    fn is_inlined(&self) -> bool {
        self.inlined
    }
}

/// How a ring's slots become nanoseconds since the start of the run.
#[derive(Clone, Copy)]
pub struct Timebase {
    pub rate: Rate,
    pub start_ns: u64,
}

/// Rebuilds the stacks of one ring, chunk by chunk.
#[derive(Default)]
pub struct Rebuilder {
    frames: Vec<OpenCall>,
    thread: Option<(u32, u32)>,
    sync: Reading,
    layout: u32,
    time: u64,
    alt: AltStack,
    /// Whether `frames` follow from the slots so far. If not, the next list of frames replaces them.
    in_step: bool,
    /// Events lost before the next list of frames.
    lost: u64,
    /// Whether events have come since the stack was last known, and whether any slot was of no known kind.
    has_unplaced: bool,
    has_nonsense: bool,
    /// Whether the last landing was in the machine frame of the doubted ones, for certain.
    landed_in_host: bool,
    /// The whole addresses that go with the next entry.
    caller: Option<u64>,
    hook_site: Option<u64>,
    /// Those of the next entry or exit.
    values: ValueBytes,
    /// Entries past [`MAX_DEPTH`] that have not exited.
    too_deep: u64,
    /// Waits for locks that have begun and not ended. A signal handler can wait within a wait.
    open_waits: u32,
    /// It has no ring, though it may have run hooks. Its probed calls then get an unknown caller.
    pub lacks_callers: bool,
    /// Counts the entries and exits that only repeat those of a probe's stub.
    pub joined_events: u64,
}

/// All that a rebuilder works with while it reads one chunk.
pub struct Feed<'a, C, O> {
    pub code: &'a mut C,
    pub out: &'a mut O,
    pub scratch: &'a mut Scratch,
    pub lap: u64,
    pub timebase: Timebase,
}

impl Rebuilder {
    /// The time of the last event.
    pub fn time(&self) -> u64 {
        self.time
    }

    /// The same, or that of the last of `slots` if it is an event that was left out of those just fed.
    pub fn time_after(&self, slots: &[Slot], lap: u64, timebase: Timebase) -> u64 {
        let last = slots.last().filter(|slot| slot.is_written(lap) && slot.kind() <= EXIT);
        last.map_or(self.time, |&slot| self.time_of(slot, timebase))
    }

    /// The ids of the process and the thread that the last event was from.
    pub fn thread(&self) -> Option<(u32, u32)> {
        self.thread
    }

    /// Whether, at the end of a ring, slots have been passed over that no note of lost events accounts for.
    pub fn has_met_damage(&self) -> bool {
        self.has_unplaced || self.has_nonsense
    }

    /// Goes on after `time`, where another rebuilder has left the thread.
    pub fn resuming(thread: Option<(u32, u32)>, time: u64) -> Rebuilder {
        Rebuilder { thread, time, ..Rebuilder::default() }
    }

    /// Says that slots are missing before those that come next.
    pub fn skip(&mut self, lost_events: u64, out: &mut impl Output) {
        self.unwind_to(0, Ending::Cut, out);
        self.in_step = false;
        self.values.bytes.clear();
        self.lost = self.lost.saturating_add(lost_events);
    }

    /// Lets it be fed slots from before its time, so that the calls among them keep their true starts.
    pub fn rewind(&mut self) {
        self.time = 0;
    }

    /// Enters the open frames again at `time`, for an output that has not seen them.
    pub fn restate(&mut self, time: u64, out: &mut impl Output) {
        self.time = time;
        self.frames.iter().for_each(|open| emit(open, self.time, Origin::Restored, out));
    }

    /// The layout that the next slot is under.
    pub fn layout(&self) -> u32 {
        self.layout
    }

    pub fn open_functions(&self) -> impl Iterator<Item = FunctionId> {
        self.frames.iter().map(|frame| frame.id)
    }

    /// Ends the open calls of functions whose slots will not be fed any more. The calls inside them go on.
    pub fn forget(&mut self, is_muted: impl Fn(FunctionId) -> bool, out: &mut impl Output) {
        let Some(first) = self.frames.iter().position(|frame| is_muted(frame.id)) else { return };
        let (inner, too_deep) = (self.frames[first..].to_vec(), self.too_deep);
        self.unwind_to(first, Ending::Cut, out);
        self.frames.extend(inner.into_iter().filter(|frame| !is_muted(frame.id)));
        self.frames[first..].iter().for_each(|open| emit(open, self.time, Origin::Continued, out));
        self.too_deep = too_deep;
    }

    /// Ends the calls that are still open, at `time` or at the last event if that is later.
    pub fn finish(&mut self, time: u64, out: &mut impl Output) {
        self.time = self.time.max(time);
        self.note_if_waiting(out);
        self.unwind_to(0, Ending::Unfinished, out);
    }

    /// Reads `slots[from..]`, which are one chunk's. Returns the number of entries and exits among them.
    pub fn feed(&mut self, slots: &[Slot], from: usize, mut feed: Feed<impl Code, impl Output>) -> u64 {
        feed.code.set_layout(self.layout);
        let (lap, mut others) = (feed.lap, 0);
        let mut index = from;
        while index < slots.len() {
            if self.in_step
                && self.caller.is_none()
                && self.too_deep == 0
                && !self.awaits_hook()
                && !self.values.await_event()
                && !*CHECKS_EXITS
            {
                index += self.feed_plain(&slots[index..], &mut feed);
            }
            let Some(&slot) = slots.get(index) else { break };
            let ahead = &slots[index + 1..];
            if let Some(part) = Mark::values_in(slot).filter(|_| slot.is_written(lap)) {
                others += 1;
                self.values.add(part);
            } else if !slot.is_written(lap) || slot.kind() > EXIT {
                others += 1;
                let before =
                    index.checked_sub(1).map(|before| slots[before]).filter(|before| before.is_written(lap));
                if let Some(mark) =
                    Mark::decode(before.unwrap_or_default(), slot).filter(|_| slot.is_written(lap))
                {
                    self.mark(mark, slot, ahead, &mut feed);
                } else {
                    self.has_nonsense |= slot.is_written(lap) && !Mark::is_known(slot);
                }
            } else if !self.in_step {
                (self.lost, self.has_unplaced) = (self.lost.saturating_add(1), true);
            } else {
                self.advance(slot, feed.timebase, feed.out);
                match slot.kind() {
                    ENTRY => self.enter(slot, ahead, &mut feed),
                    _ if *CHECKS_EXITS && self.is_at_wrong_height(slot) => {
                        feed.out.note(self.time, Note::StrayExit)
                    }
                    _ => {
                        let notes = self.return_notes(slot.function(), feed.code);
                        self.exit(slot.function(), notes, feed.out);
                    }
                }
                self.values.bytes.clear();
            }
            index += 1;
        }
        (slots.len().saturating_sub(from) - others) as u64
    }

    fn time_of(&self, slot: Slot, timebase: Timebase) -> u64 {
        let now = self.sync.resolve(slot.clock(), timebase.rate).wrapping_sub(timebase.start_ns);
        (self.time as i64).max(now as i64) as u64
    }

    fn advance(&mut self, slot: Slot, timebase: Timebase, out: &mut impl Output) {
        let now = self.time_of(slot, timebase);
        self.observe_until(self.ticks(slot), now, out);
        self.time = now;
    }

    fn moment(&self, clock: u32, timebase: Timebase) -> EventOrigin {
        EventOrigin {
            pid: self.thread.map_or(0, |(pid, _)| pid),
            ticks: self.ticks_of(clock),
            ns: self.sync.resolve(clock, timebase.rate).saturating_sub(timebase.start_ns),
        }
    }

    /// The function that an entry is of, and for generated code the tick until which its address means that.
    #[inline(always)]
    fn identify(&self, slot: Slot, code: &mut impl Code, timebase: Timebase) -> (FunctionCode, Option<u64>) {
        let known = code.function(slot.function());
        if known.kind != CodeKind::Generated {
            return (known.at_entry(slot), None);
        }
        let (known, until) = code.generated(slot.function(), self.moment(slot.clock(), timebase));
        (known, Some(until))
    }

    fn enter(&mut self, slot: Slot, ahead: &[Slot], feed: &mut Feed<impl Code, impl Output>) {
        if self.frames.len() >= MAX_DEPTH || slot.function() <= UNKNOWN {
            self.too_deep += u64::from(slot.function() > UNKNOWN);
            return feed.out.note(self.time, Note::Lost { events: 1 });
        }
        if self.hook_joins_probe(slot.function()) {
            return (self.caller, self.hook_site) = (None, None);
        }
        let (known, _) = self.identify(slot, feed.code, feed.timebase);
        if self.hook_joins_stub(slot, known) {
            self.joined_events += 1;
            return (self.caller, self.hook_site) = (None, None);
        }
        let open = OpenCall::entered(slot, known, self.time);
        self.repair_before_entry(&open, known, ahead, feed);
        self.frames.push(open);
        feed.out.enter(Frame::called(known.id, self.time));
        if known.is_probed_entry(slot)
            && let Some(arguments) = feed.code.arguments(known.signature, &self.values)
        {
            feed.out.arguments(self.time, arguments);
        }
    }

    /// `notes` are the values that have come with it.
    fn exit(&mut self, function: u64, notes: [Option<Note>; 2], out: &mut impl Output) {
        if self.too_deep > 0 {
            self.too_deep -= 1;
            return out.note(self.time, Note::Lost { events: 1 });
        }
        let Some(index) = rules::exiting(&self.frames, function).filter(|_| function > UNKNOWN) else {
            return out.note(self.time, Note::StrayExit);
        };
        self.unwind_to(index + 1, Ending::Guessed, out);
        let frame = &mut self.frames[index];
        if frame.probing == Probing::Hooked {
            // The probe on its return will have the result.
            return frame.probing = Probing::Leaving;
        }
        if frame.probing == Probing::StubHooked && notes.iter().all(Option::is_none) {
            self.joined_events += 1;
            return frame.probing = Probing::Nothing;
        }
        if frame.function == function {
            notes.into_iter().flatten().for_each(|note| out.note(self.time, note));
        }
        if frame.function == UNKNOWN && frame.since > 1 {
            frame.since -= u64::from(frame.since != shadow::Frame::UNCOUNTED);
            let frame = *frame;
            out.exit(self.time, Ending::Returned);
            return out.enter(Frame { origin: Origin::Continued, ..frame.to_frame(self.time) });
        }
        self.unwind_to(index, Ending::Returned, out);
    }

    /// Whether an exit has a stack pointer, as those from stubs do, that is not its entry's.
    fn is_at_wrong_height(&self, exit: Slot) -> bool {
        let entry = rules::exiting(&self.frames, exit.function()).map(|index| &self.frames[index]);
        exit.sp() != Sp::default()
            && entry.is_some_and(|entry| entry.function != UNKNOWN && entry.sp != exit.sp())
    }

    fn unwind_to(&mut self, depth: usize, ending: Ending, out: &mut impl Output) {
        for frame in self.frames.drain(depth..).rev() {
            self.too_deep = 0;
            if frame.function != JUMP_POINT {
                out.exit(self.time, ending);
            }
        }
    }
}

fn emit(open: &OpenCall, time: u64, origin: Origin, out: &mut impl Output) {
    if open.function != JUMP_POINT {
        out.enter(Frame { origin, ..open.to_frame(time) });
    }
}

impl OpenCall {
    #[inline(always)]
    fn entered(slot: Slot, known: FunctionCode, since: u64) -> OpenCall {
        let inlined =
            known.kind != CodeKind::Unread && (!known.is_own_entry(slot) || known.kind == CodeKind::Span);
        let (function, site) = (slot.function(), slot.site());
        let sp = if known.is_entered_at_callers_sp(slot) {
            slot.sp().plus(16u32.wrapping_neg())
        } else {
            slot.sp()
        };
        OpenCall {
            function,
            since,
            sp,
            id: known.id,
            site,
            inlined,
            is_library_call: known.is_library_call,
            doubted: false,
            older: false,
            probing: if known.may_have_hooks && known.is_probed_entry(slot) {
                Probing::StubOpened
            } else {
                Probing::Nothing
            },
        }
    }

    /// Whether a stub has reported it, and has found its return address at a multiple of 16 bytes.
    fn is_misaligned(&self) -> bool {
        self.site == self.function as u16 && !self.inlined
    }

    fn placeholder(function: u64, since: u64, sp: Sp) -> OpenCall {
        OpenCall {
            function,
            since,
            sp,
            id: UNKNOWN_FUNCTION,
            site: 0,
            inlined: false,
            is_library_call: false,
            doubted: false,
            older: true,
            probing: Probing::Nothing,
        }
    }

    fn to_frame(self, time: u64) -> Frame {
        let earlier = if self.function == UNKNOWN { 0 } else { time.saturating_sub(self.since) };
        Frame { older: self.older, earlier, ..Frame::called(self.id, time) }
    }
}
