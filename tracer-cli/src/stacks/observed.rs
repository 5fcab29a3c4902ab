//! Puts what the kernel has seen of a thread among the calls from its ring.
//!
//! The two are ordered by the clock's ticks, which no error in its rate can reorder. A probed call is a frame
//! like any other, so the ring's jumps and landings unwind it. If its function has hooks too, they share the frame.

use tracer_rt::mark::Cause;
use tracer_rt::record::{JUMP_POINT, Slot, Sp, UNKNOWN};
use tracer_rt::shadow;

use super::repair::SAME_STACK;
use super::{CodeKind, FunctionCode, MAX_DEPTH, OpenCall, Output, Rebuilder, emit};
use crate::kernel::{Action, OffCpu, ThreadEvent, ThreadEventKind};
use crate::trace::{Ending, Frame, FunctionId, Link, Note, Origin};

/// What a probe has to do with a frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Probing {
    Nothing,
    /// A probe has opened it, and no hook of its function has run.
    Opened,
    /// Its entry hook has run as well.
    Hooked,
    /// So has its exit hook.
    Leaving,
    /// The stub of a probed function that may have hooks has opened it. Unlike the kernel's, its events are in the ring.
    StubOpened,
    /// Its entry hook has run as well, so the frame takes two exits.
    StubHooked,
}

impl Probing {
    fn is_by_kernel(self) -> bool {
        matches!(self, Probing::Opened | Probing::Hooked | Probing::Leaving)
    }
}

impl OpenCall {
    /// The low half of a probed frame's stack pointer at its entry. Calls need not keep the stack aligned, so
    /// `site` holds the bits that `sp` lacks.
    fn exact_sp(&self) -> u32 {
        self.sp.0 | u32::from(self.site)
    }

    fn is_probe_of(&self, function: u64, sp: u64) -> bool {
        self.probing.is_by_kernel() && self.function == function && self.exact_sp() == sp as u32
    }

    /// Whether no ring's list of frames has it.
    fn is_only_probed(&self) -> bool {
        matches!(self.probing, Probing::Opened | Probing::Leaving)
    }
}

impl Rebuilder {
    /// For a thread that has no ring.
    pub fn without_ring() -> Rebuilder {
        Rebuilder { in_step: true, ..Rebuilder::default() }
    }

    pub(super) fn ticks(&self, slot: Slot) -> u64 {
        self.ticks_of(slot.clock())
    }

    pub(super) fn ticks_of(&self, clock: u32) -> u64 {
        self.sync.ticks >> 32 << 32 | u64::from(clock)
    }

    /// Takes what was observed up to `ticks`, and places none of it later than `latest`.
    #[inline]
    pub fn observe_until(&mut self, ticks: u64, latest: u64, out: &mut impl Output) {
        while let Some(event) = out.take_observed(ticks) {
            self.observe(event, latest, out);
        }
    }

    #[inline(never)]
    fn observe(&mut self, event: ThreadEvent, latest: u64, out: &mut impl Output) {
        if !self.in_step {
            // Either the ring has a gap here, or the thread is paused.
            let is_event = matches!(event.kind, ThreadEventKind::Probe { .. } | ThreadEventKind::Sample(_));
            self.lost += u64::from(self.lost > 0 && is_event);
            return;
        }
        let before = self.time;
        self.time = before.max(event.time.ns.min(latest));
        match event.kind {
            ThreadEventKind::WaitEnded(wait) => self.emit_wait(&wait, before, self.time, out),
            ThreadEventKind::Probe { id, sp, action } => self.probe(id, sp, action, out),
            ThreadEventKind::Sample(sample) => out.note(self.time, Note::Sample(self.join_sample(&sample))),
            ThreadEventKind::Gap => self.forget_probes(out),
        }
        if self.lacks_callers && matches!(self.frames[..], [OpenCall { function: UNKNOWN, .. }]) {
            self.unwind_to(0, Ending::Cut, out);
        }
    }

    /// Gives `out` a wait that has lasted until `now` and goes on. It stays to be taken whole when it ends.
    pub fn show_wait(&self, wait: &OffCpu, now: u64, out: &mut impl Output) {
        if self.in_step {
            self.emit_wait(wait, self.time, now, out);
        }
    }

    fn emit_wait(&self, wait: &OffCpu, last_event: u64, end: u64, out: &mut impl Output) {
        let since = wait.since.max(last_event);
        if since < end && self.frames.iter().rev().any(|frame| frame.function != JUMP_POINT) {
            wait.kernel_stack.iter().for_each(|&function| out.enter(Frame::called(function, since)));
            out.note(end, Note::OffCpu { ns: end - since, why: wait.why });
            wait.kernel_stack.iter().for_each(|_| out.exit(end, Ending::Returned));
            if let Some((pid, tid, time)) = wait.waker {
                let (blocked_ns, ago_ns) = (end - since, end.saturating_sub(time.max(since)));
                out.note(end, Note::Link(Link::Woken { pid, tid, blocked_ns, ago_ns }));
            }
        }
    }

    fn probe(&mut self, id: FunctionId, sp: u64, action: Action, out: &mut impl Output) {
        match action {
            Action::Enter { function, loops, arguments } => {
                if loops && self.frames.last().is_some_and(|top| top.is_probe_of(function, sp)) {
                    return;
                }
                self.unwind_below(sp.wrapping_add(1), Ending::Guessed, out);
                if self.frames.len() >= MAX_DEPTH {
                    return out.note(self.time, Note::Lost { events: 1 });
                }
                self.admit_unknown_callers(sp, out);
                let (site, probing) = (sp as u16 & 0xf, Probing::Opened);
                let open = OpenCall::placeholder(function, self.time, Sp::of(sp));
                self.frames.push(OpenCall { id, site, probing, older: false, ..open });
                out.enter(Frame::called(id, self.time));
                out.note(self.time, Note::Arguments(arguments));
            }
            Action::Return { function, notes } => {
                let Some(index) = self.probed_frame(function, sp) else {
                    return out.note(self.time, Note::StrayExit);
                };
                self.unwind_to(index + 1, Ending::Guessed, out);
                (*notes).into_iter().flatten().for_each(|note| out.note(self.time, note));
                self.unwind_to(index, Ending::Returned, out);
            }
            Action::TailCall { function } => match self.probed_frame(function, sp) {
                // The jump is to its exit hook, which will end the frame.
                Some(index) if self.frames[index].probing == Probing::Hooked => {
                    self.frames[index].probing = Probing::Nothing;
                }
                Some(index) => {
                    self.unwind_to(index + 1, Ending::Guessed, out);
                    self.unwind_to(index, Ending::Returned, out);
                }
                None => {}
            },
            Action::Instant(registers) => {
                self.unwind_below(sp, Ending::Guessed, out);
                self.admit_unknown_callers(sp, out);
                out.enter(Frame::called(id, self.time));
                out.note(self.time, Note::Hit(registers));
                out.exit(self.time, Ending::Returned);
            }
            Action::Catch => self.unwind_below(sp.wrapping_add(1), Ending::Unwound, out),
        }
    }

    fn admit_unknown_callers(&mut self, sp: u64, out: &mut impl Output) {
        if self.lacks_callers && self.frames.is_empty() {
            self.frames.push(OpenCall::placeholder(UNKNOWN, shadow::Frame::UNCOUNTED, Sp::of(sp).plus(16)));
            emit(&self.frames[0], self.time, Origin::Restored, out);
        }
    }

    fn probed_frame(&self, function: u64, sp: u64) -> Option<usize> {
        let mut nearest = self.frames.iter().enumerate().rev().take(tracer_rt::rules::EXIT_SEARCH);
        nearest.find(|(_, frame)| frame.is_probe_of(function, sp)).map(|(index, _)| index)
    }

    /// Ends the frames that were entered deeper in the stack than `sp`.
    fn unwind_below(&mut self, sp: u64, ending: Ending, out: &mut impl Output) {
        let here = OpenCall::placeholder(0, 0, Sp::of(sp));
        let mut depth =
            self.depth_for_entry(&here, FunctionCode { kind: CodeKind::Prologue, ..FunctionCode::default() });
        while let Some(top) = self.frames[..depth].last()
            && top.probing.is_by_kernel()
            && self.alt.contains(top.sp) == self.alt.contains(here.sp)
            && (1..SAME_STACK).contains(&((sp as u32).wrapping_sub(top.exact_sp()) as i32))
        {
            depth -= 1;
        }
        self.unwind_to(depth, ending, out);
    }

    /// Cuts the calls whose returns may have been lost. The calls inside them go on.
    fn forget_probes(&mut self, out: &mut impl Output) {
        if let Some(first) = self.frames.iter().position(OpenCall::is_only_probed) {
            let inner = self.frames[first..].to_vec();
            self.unwind_to(first, Ending::Cut, out);
            self.frames.extend(inner.into_iter().filter(|frame| !frame.is_only_probed()));
            self.frames[first..].iter().for_each(|open| emit(open, self.time, Origin::Continued, out));
        }
        let probed = self.frames.iter_mut().filter(|frame| frame.probing.is_by_kernel());
        probed.for_each(|frame| frame.probing = Probing::Nothing);
    }

    /// Whether the next entry may be the hook of the probed call that is innermost.
    pub(super) fn awaits_hook(&self) -> bool {
        self.frames.last().is_some_and(|top| top.probing == Probing::Opened)
    }

    /// Returns whether the entry is of a frame that a probe has opened already.
    pub(super) fn hook_joins_probe(&mut self, function: u64) -> bool {
        let top =
            self.frames.last_mut().filter(|top| top.probing == Probing::Opened && top.function == function);
        top.map(|top| top.probing = Probing::Hooked).is_some()
    }

    /// Takes what was observed before a ring's list of frames. The thread may have had no ring until now.
    pub(super) fn observe_before_list(
        &mut self,
        cause: Cause,
        is_empty: bool,
        ticks: u64,
        now: u64,
        out: &mut impl Output,
    ) {
        if let Some(earlier) = out.follow_thread(ticks) {
            (self.frames, self.time) = (earlier.frames, self.time.max(earlier.time));
            self.in_step = true;
        }
        // No event is missing before a thread's first list. If that has frames, they were entered unseen.
        self.in_step |= cause == Cause::Fork;
        self.lacks_callers = cause == Cause::Fork && !is_empty;
        self.observe_until(ticks, now, out);
        self.lacks_callers = false;
    }

    /// The frames that stay whatever a list says. Those of a coroutine that is left cannot be had back.
    pub(super) fn unlisted_frames(&self, cause: Cause) -> Vec<OpenCall> {
        self.frames.iter().filter(|frame| cause != Cause::Switch && frame.is_only_probed()).copied().collect()
    }

    /// Puts them back among the listed frames, by their stack pointers.
    pub(super) fn restore_unlisted(&mut self, unlisted: Vec<OpenCall>) {
        if unlisted.is_empty() {
            return;
        }
        let mut listed = std::mem::take(&mut self.frames).into_iter().peekable();
        for probed in unlisted {
            self.frames.extend(std::iter::from_fn(|| listed.next_if(|frame| frame.sp.below(probed.sp) < 0)));
            self.frames.push(probed);
        }
        self.frames.extend(listed);
    }
}
