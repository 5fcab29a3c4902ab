//! Raw slots in, balanced calls out. This is the only place that repairs stacks, and it does no I/O.
//!
//! The basic rules are in [`tracer_rt::rules`]. [`repair`] adds those that need the program's code.

mod observed;
pub mod pairs;
mod plain;
mod repair;
#[cfg(test)]
mod tests;

use tracer_rt::clock::{Rate, Reading};
use tracer_rt::mark::{Cause, Mark};
use tracer_rt::record::{ENTRY, EXIT, JUMP_POINT, Slot, Sp, UNKNOWN};
use tracer_rt::rules::{self, AltStack, OpenFrame};
use tracer_rt::shadow;

pub use observed::{Observed, What};
pub use plain::Scratch;

use crate::trace::{Ending, Frame, FunctionId, Note, Origin, Sink, UNKNOWN_FUNCTION};
use observed::Probing;

/// Deeper frames than this are left out. It bounds memory if a program never returns from what it enters.
pub const MAX_DEPTH: usize = 4 << 20;

/// What the code of a function says about its entries.
#[derive(Clone, Copy, Debug, Default)]
pub struct Known {
    pub id: FunctionId,
    /// The site of the hook call in its own prologue. Entries from other sites are inlined copies.
    pub site: u16,
    pub shape: Shape,
    /// At least this many bytes lie between its caller's stack pointer and its own at that call.
    pub frame_bytes: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Shape {
    /// The code could not be read.
    #[default]
    Unread,
    Prologue,
    Span,
    /// It is in no module's code, so only [`Code::generated`] can tell which function it is.
    Generated,
}

/// Where and when an event happened.
#[derive(Clone, Copy)]
pub struct Moment {
    pub pid: u32,
    pub ticks: u64,
    /// Since the start of the run.
    pub ns: u64,
}

/// The traced program, as far as rebuilding needs it. Addresses are under the last layout that was set.
pub trait Code {
    fn set_layout(&mut self, layout: u32);
    fn function(&mut self, address: u64) -> Known;
    /// The function that was at `address` then, and the tick until which it stayed at least.
    fn generated(&mut self, _address: u64, _at: Moment) -> (Known, u64) {
        (Known::default(), u64::MAX)
    }
    /// Says that calls of a generated function went on until `ns` at most.
    fn generated_until(&mut self, _function: FunctionId, _ns: u64) {}
    /// Whether a function's compiler may skip the exit hooks of frames that an exception unwinds.
    fn skips_exits(&mut self, function: u64) -> bool;
    /// The names of the functions that are active just before `address`, outermost first, by debug information.
    fn inline_chain(&mut self, address: u64) -> Vec<String>;
    fn mark_name(&mut self, id: u32) -> String;
}

/// Where calls go.
pub trait Output: Sink {
    /// The calls that follow are of a new thread. The last one has no open calls.
    fn begin_thread(&mut self, pid: u32, tid: u32);
    fn name_thread(&mut self, name: [u8; 16]);

    /// Starts to give what the kernel has seen of the thread that lives at `ticks`, unless that is being done.
    /// Returns the thread's calls so far, if it has made some without a ring.
    fn follow_thread(&mut self, _ticks: u64) -> Option<Rebuilder> {
        None
    }

    /// The ticks of the next such event.
    fn next_observed(&self) -> Option<u64> {
        None
    }

    /// That event, unless it is after `ticks`.
    fn take_observed(&mut self, _ticks: u64) -> Option<Observed> {
        None
    }
}

#[derive(Clone, Copy, Debug)]
struct Open {
    function: u64,
    /// When it was entered. For an unknown frame, how many callers it stands for.
    since: u64,
    sp: Sp,
    id: FunctionId,
    site: u16,
    inlined: bool,
    /// It is inlined into a frame that an exception has landed in, and may have been unwound.
    doubted: bool,
    older: bool,
    probing: Probing,
}

impl OpenFrame for Open {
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
    frames: Vec<Open>,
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
    /// Entries past [`MAX_DEPTH`] that have not exited.
    too_deep: u64,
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
        self.lost = self.lost.saturating_add(lost_events);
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
        self.unwind_to(0, Ending::Unfinished, out);
    }

    /// Reads `slots[from..]`, which are one chunk's. Returns the number of entries and exits among them.
    pub fn feed(&mut self, slots: &[Slot], from: usize, mut feed: Feed<impl Code, impl Output>) -> u64 {
        feed.code.set_layout(self.layout);
        let (lap, mut others) = (feed.lap, 0);
        let mut index = from;
        while index < slots.len() {
            if self.in_step && self.caller.is_none() && self.too_deep == 0 && !self.awaits_hook() {
                index += self.feed_plain(&slots[index..], &mut feed);
            }
            let Some(&slot) = slots.get(index) else { break };
            let ahead = &slots[index + 1..];
            if !slot.is_written(lap) || slot.kind() > EXIT {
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
                    _ => self.exit(slot.function(), feed.out),
                }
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

    fn moment(&self, clock: u32, timebase: Timebase) -> Moment {
        Moment {
            pid: self.thread.map_or(0, |(pid, _)| pid),
            ticks: self.ticks_of(clock),
            ns: self.sync.resolve(clock, timebase.rate).saturating_sub(timebase.start_ns),
        }
    }

    /// The function that an entry is of, and for generated code the tick until which its address means that.
    #[inline(always)]
    fn identify(&self, slot: Slot, code: &mut impl Code, timebase: Timebase) -> (Known, Option<u64>) {
        let known = code.function(slot.function());
        if known.shape != Shape::Generated {
            return (known, None);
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
        let open = Open::entered(slot, known, self.time);
        self.repair_before_entry(&open, known, ahead, feed);
        self.frames.push(open);
        feed.out.enter(Frame::called(known.id, self.time));
    }

    fn exit(&mut self, function: u64, out: &mut impl Output) {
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
        if frame.function == UNKNOWN && frame.since > 1 {
            frame.since -= u64::from(frame.since != shadow::Frame::UNCOUNTED);
            let frame = *frame;
            out.exit(self.time, Ending::Returned);
            return out.enter(Frame { origin: Origin::Continued, ..frame.to_frame(self.time) });
        }
        self.unwind_to(index, Ending::Returned, out);
    }

    fn unwind_to(&mut self, depth: usize, ending: Ending, out: &mut impl Output) {
        for frame in self.frames.drain(depth..).rev() {
            self.too_deep = 0;
            if frame.function != JUMP_POINT {
                out.exit(self.time, ending);
            }
        }
    }

    fn mark(&mut self, mark: Mark, slot: Slot, ahead: &[Slot], feed: &mut Feed<impl Code, impl Output>) {
        match mark {
            Mark::Pad | Mark::Frame(_) => return,
            Mark::Sync { now, layout } => {
                (self.sync, self.layout) = (now, layout);
                return feed.code.set_layout(layout);
            }
            Mark::Thread { pid, tid, starts } if starts || self.thread != Some((pid, tid)) => {
                self.observe_until(u64::MAX, u64::MAX, feed.out);
                self.unwind_to(0, Ending::Unfinished, feed.out);
                (self.thread, self.in_step) = (Some((pid, tid)), false);
                return feed.out.begin_thread(pid, tid);
            }
            Mark::Name(name) if self.thread.is_some() => return feed.out.name_thread(name),
            Mark::AltStack(alt) => return self.alt = alt,
            Mark::Stack { cause, frames } if self.thread.is_some() => {
                return self.list(cause, frames, slot, ahead, feed);
            }
            _ if !self.in_step => return,
            _ => self.advance(slot, feed.timebase, feed.out),
        }
        match mark {
            Mark::JumpPoint(sp)
                if !rules::repeats_jump_point(&self.frames, Sp::of(sp)) && self.frames.len() < MAX_DEPTH =>
            {
                self.frames.push(Open::placeholder(JUMP_POINT, 0, Sp::of(sp)));
            }
            Mark::Jump(sp) => {
                self.unwind_to(rules::after_jump(&self.frames, sp, self.alt), Ending::Unwound, feed.out)
            }
            Mark::Landing(sp) => self.land(sp, ahead, feed),
            Mark::Catch(address) => self.catch(address, ahead, feed),
            Mark::Caller(address) => self.caller = Some(address),
            Mark::HookSite(address) => self.hook_site = Some(address),
            Mark::ThreadEnd => self.unwind_to(0, Ending::Unwound, feed.out),
            Mark::Pause => {
                self.skip(0, feed.out);
                feed.out.note(self.time, Note::Paused);
            }
            Mark::Waited(ns) => feed.out.note(self.time, Note::Waited { ns }),
            Mark::User { name, value } => {
                let name = feed.code.mark_name(name);
                feed.out.note(self.time, Note::Mark { name, value });
            }
            _ => {}
        }
    }

    /// Takes the list of `count` frames that `ahead` starts with.
    fn list(
        &mut self,
        cause: Cause,
        count: u32,
        slot: Slot,
        ahead: &[Slot],
        feed: &mut Feed<impl Code, impl Output>,
    ) {
        let origin = match cause {
            // The writer may know the frames that stand behind an unknown one by now.
            Cause::ChunkHead if self.in_step && !self.has_counted_unknown() => return,
            Cause::ChunkHead | Cause::Restart => Origin::Restored,
            Cause::Switch => Origin::Resumed,
            Cause::Fork => Origin::Inherited,
        };
        let frame = |pair: &[Slot]| match Mark::decode(pair[0], pair[1]) {
            Some(Mark::Frame(frame)) if pair.iter().all(|slot| slot.is_written(feed.lap)) => Some(frame),
            _ => None,
        };
        let listed: Vec<_> = ahead.chunks_exact(2).take(count as usize).map_while(frame).collect();
        if listed.len() < count as usize {
            // The writer was killed in the middle of it, or it has been written over.
            return self.skip(0, feed.out);
        }
        self.observe_before_list(cause, self.ticks(slot), self.time_of(slot, feed.timebase), feed.out);
        let unlisted = self.unlisted_frames(cause);
        if listed.is_empty() && !unlisted.is_empty() && unlisted.len() == self.frames.len() {
            return;
        }
        if cause == Cause::Restart {
            self.unwind_to(0, Ending::Cut, feed.out);
        }
        self.advance(slot, feed.timebase, feed.out);
        self.unwind_to(0, if cause == Cause::Switch { Ending::Suspended } else { Ending::Cut }, feed.out);
        if self.lost > 0 {
            feed.out.note(self.time, Note::Lost { events: std::mem::take(&mut self.lost) });
        }
        (self.in_step, self.caller, self.has_unplaced) = (true, None, false);
        listed.iter().for_each(|&frame| self.push_listed(frame, origin, feed));
        self.doubt_listed(&ahead[2 * listed.len()..], feed.lap);
        self.restore_unlisted(unlisted);
        self.frames.iter().for_each(|open| emit(open, self.time, origin, feed.out));
    }

    /// Such a frame comes from a list of frames, so it is never deeper than the longest of those.
    fn has_counted_unknown(&self) -> bool {
        self.frames
            .iter()
            .take(4096)
            .any(|frame| frame.function == UNKNOWN && frame.since != shadow::Frame::UNCOUNTED)
    }

    fn push_listed(&mut self, frame: shadow::Frame, origin: Origin, feed: &mut Feed<impl Code, impl Output>) {
        if frame.is_call() {
            let slot = Slot { value: frame.value, tag: frame.sp.0.into() };
            // The code of an open frame is still there.
            let (known, _) = self.identify(slot.at(self.sync.ticks), feed.code, feed.timebase);
            let mut open = Open::entered(slot, known, frame.since.saturating_sub(feed.timebase.start_ns));
            open.older = frame.flags & shadow::Frame::OLDER != 0 || origin == Origin::Inherited;
            open.doubted = frame.flags & shadow::Frame::LANDED != 0 && feed.code.skips_exits(open.function);
            // The writer cannot read code, so it may have kept frames that this one shows to be dead.
            self.frames.truncate(self.depth_for_entry(&open, known));
            self.frames.push(open);
        } else {
            self.frames.push(Open::placeholder(frame.function(), frame.since, frame.sp));
        }
    }
}

fn emit(open: &Open, time: u64, origin: Origin, out: &mut impl Output) {
    if open.function != JUMP_POINT {
        out.enter(Frame { origin, ..open.to_frame(time) });
    }
}

impl Open {
    #[inline(always)]
    fn entered(slot: Slot, known: Known, since: u64) -> Open {
        let inlined =
            known.shape != Shape::Unread && (known.site != slot.site() || known.shape == Shape::Span);
        let (function, sp, site) = (slot.function(), slot.sp(), slot.site());
        Open {
            function,
            since,
            sp,
            id: known.id,
            site,
            inlined,
            doubted: false,
            older: false,
            probing: Probing::Nothing,
        }
    }

    fn placeholder(function: u64, since: u64, sp: Sp) -> Open {
        Open {
            function,
            since,
            sp,
            id: UNKNOWN_FUNCTION,
            site: 0,
            inlined: false,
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
