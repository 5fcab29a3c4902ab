//! A thread's own copy of its open frames.
//!
//! The hook does not keep it. It is brought up to date from the ring, once per chunk and at the few other
//! moments that need it, while those slots are still in the cache. Only while a thread's events go to no ring is
//! the stack lent to its hooks.

use crate::clock::{Rate, Reading};
use crate::mark::Mark;
use crate::nesting::Nesting;
use crate::record::{ADDRESS_MASK, ENTRY, EXIT, JUMP_POINT, Slot, Sp, UNKNOWN, span_name};
use crate::rules::{self, AltStack, OpenFrame};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Frame {
    /// Function and site, as in a slot. It is 0 in a vacant frame: one that an interrupted hook is making or removing.
    pub value: u64,
    /// When it was entered, in nanoseconds. For an unknown frame, how many callers it stands for; for a jump
    /// point, its whole stack pointer.
    pub since: u64,
    pub sp: Sp,
    pub flags: u32,
}

impl Frame {
    /// It was entered while no clock was read, so `since` is only the first time that it was seen.
    pub const OLDER: u32 = 1;
    /// An exception landed in its machine frame, and it may have been inlined code that was unwound.
    pub const LANDED: u32 = 2;
    /// For `since`: there is no telling how many callers.
    pub const UNCOUNTED: u64 = u64::MAX;

    pub fn unknown(count: u64, sp: Sp) -> Frame {
        Frame { value: UNKNOWN, since: count, sp, flags: 0 }
    }

    pub fn jump_point(sp: u64) -> Frame {
        // Any site will do to tell it from a vacant frame.
        Frame { value: JUMP_POINT | 1 << 48, since: sp, sp: Sp::of(sp), flags: 0 }
    }

    pub fn is_call(&self) -> bool {
        self.function() > UNKNOWN
    }

    /// How many exits it takes to leave it.
    fn calls(&self) -> u64 {
        if self.function() == UNKNOWN { self.since } else { u64::from(self.is_call()) }
    }
}

impl OpenFrame for Frame {
    fn function(&self) -> u64 {
        self.value & ADDRESS_MASK
    }

    fn sp(&self) -> Sp {
        self.sp
    }

    fn is_inlined(&self) -> bool {
        span_name(self.function()).is_some()
    }

    fn is_vacant(&self) -> bool {
        self.value == 0
    }
}

/// Frames past this depth are only counted.
pub const CAPACITY: usize = 16 * 1024;
/// How many frames hooks may use while the stack is lent to them.
pub const LENT_CAPACITY: usize = CAPACITY - 1;

/// Valid when zeroed, and then empty. Pages of `frames` that the stack never reaches are never touched.
#[repr(C)]
pub struct Shadow {
    /// `0..=CAPACITY`. At `CAPACITY`, the last frame is an unknown one that counts all from there on.
    depth: usize,
    /// No frame from this one on has been pushed since the stack was last lent.
    high_water: usize,
    /// While it is lent, the hooks have the true depth.
    is_lent: bool,
    pub alt: AltStack,
    frames: [Frame; CAPACITY],
}

impl Shadow {
    pub fn frames(&self) -> &[Frame] {
        &self.frames[..self.depth.min(CAPACITY)]
    }

    pub fn frames_mut(&mut self) -> &mut [Frame] {
        &mut self.frames[..self.depth.min(CAPACITY)]
    }

    pub fn clear(&mut self) {
        (self.depth, self.is_lent) = (0, false);
    }

    /// Gives the frames and the depth to the hooks, with every frame past the depth vacant. A full stack is not lent.
    pub fn lend(&mut self) -> Option<(*mut Frame, usize)> {
        if self.depth > LENT_CAPACITY {
            return None;
        }
        // A thread that ended while it had the stack may have left frames past the high-water mark.
        for (index, frame) in self.frames.iter_mut().enumerate().skip(self.depth) {
            if index >= self.high_water && frame.is_vacant() {
                break;
            }
            frame.value = 0;
        }
        (self.high_water, self.is_lent) = (self.depth, true);
        Some((self.frames.as_mut_ptr(), self.depth))
    }

    /// Ends a loan, if there is one, at the depth that the hooks have come to.
    pub fn take_back(&mut self, depth: usize) {
        if core::mem::take(&mut self.is_lent) {
            self.depth = depth;
            self.high_water = self.high_water.max(depth);
        }
    }

    /// Finishes an exit whose hook was interrupted after it had made its frame vacant.
    pub fn pop_vacant(&mut self) {
        if self.frames().last().is_some_and(Frame::is_vacant) {
            self.depth -= 1;
        }
    }

    /// Takes out the calls of muted functions, whose exits may never come.
    pub fn forget(&mut self, mut is_muted: impl FnMut(u64) -> bool) {
        // An interrupted hook knows its frame by the index.
        if self.frames().iter().any(Frame::is_vacant) {
            return;
        }
        let mut is_gone = |frame: &Frame| frame.is_call() && is_muted(frame.function());
        // Frames that were only counted are taken to be of the same recursion. A count too high would never end.
        if self.depth == CAPACITY && self.frames[CAPACITY - 16..].iter().any(&mut is_gone) {
            self.depth -= 1;
        }
        let mut kept = 0;
        for index in 0..self.frames().len() {
            self.frames[kept] = self.frames[index];
            kept += usize::from(!is_gone(&self.frames[index]));
        }
        self.depth = kept;
    }

    pub fn push(&mut self, frame: Frame) {
        if self.depth < CAPACITY - 1 {
            self.frames[self.depth] = frame;
            self.depth += 1;
            self.high_water = self.high_water.max(self.depth);
        } else {
            let last = &mut self.frames[CAPACITY - 1];
            if self.depth < CAPACITY {
                *last = Frame::unknown(0, frame.sp);
            }
            last.since = last.since.saturating_add(frame.calls());
            self.depth = if last.since == 0 { CAPACITY - 1 } else { CAPACITY };
        }
    }

    #[inline(always)]
    pub fn exit(&mut self, function: u64) {
        let top = self.depth.wrapping_sub(1);
        match self.frames.get(top) {
            Some(frame) if frame.function() == function => self.depth = top,
            _ => self.exit_through(function),
        }
    }

    #[cold]
    fn exit_through(&mut self, function: u64) {
        let Some(index) = rules::exiting(self.frames(), function) else { return };
        let frame = &mut self.frames[index];
        self.depth = index;
        if frame.function() == UNKNOWN && frame.since > 1 {
            frame.since -= u64::from(frame.since != Frame::UNCOUNTED);
            self.depth += 1;
        }
    }

    /// Returns whether control went somewhere else, leaving frames behind.
    pub fn apply(&mut self, mark: Mark) -> bool {
        match mark {
            Mark::JumpPoint(sp) if !rules::repeats_jump_point(self.frames(), Sp::of(sp)) => {
                self.push(Frame::jump_point(sp));
            }
            Mark::Jump(sp) => self.depth = rules::after_jump(self.frames(), sp, self.alt),
            Mark::Landing(sp) => self.land(sp),
            Mark::AltStack(alt) => self.alt = alt,
            Mark::ThreadEnd => self.depth = 0,
            _ => {}
        }
        matches!(mark, Mark::Jump(_) | Mark::Landing(_) | Mark::ThreadEnd)
    }

    /// Under clang, unwound inlined frames get no exit. Only the reader can tell which those are, but a loop
    /// around a `try` must not pile them up: code that is entered again at the same site and sp was left.
    fn land(&mut self, sp: Sp) {
        self.depth = rules::after_landing(self.frames(), sp, self.alt);
        let frames = self.frames();
        let Some(top) = frames.last().map(|frame| frame.sp) else { return };
        let host = frames.iter().rposition(|frame| frame.sp != top).map_or(0, |index| index + 1);
        let fresh =
            frames.iter().rposition(|frame| frame.flags & Frame::LANDED != 0).map_or(0, |index| index + 1);
        if let Some(again) = frames.get(fresh).filter(|_| fresh > host)
            && let Some(stale) = (host..fresh).find(|&index| frames[index].value == again.value)
        {
            self.frames.copy_within(fresh..self.depth, stale);
            self.depth -= fresh - stale;
        }
        self.frames_mut().iter_mut().skip(host + 1).for_each(|frame| frame.flags |= Frame::LANDED);
    }

    /// Applies one written slot. Returns as [`Shadow::apply`] does.
    pub fn step(&mut self, slot: Slot, sync: Reading, rate: Rate) -> bool {
        match slot.kind() {
            ENTRY => {
                let since = sync.resolve(slot.clock(), rate);
                self.push(Frame { value: slot.value, since, sp: slot.sp(), flags: 0 });
            }
            EXIT => self.exit(slot.function()),
            _ => return Mark::decode(Slot::default(), slot).is_some_and(|mark| self.apply(mark)),
        }
        false
    }

    /// Applies `slots` as [`Shadow::step`] would, several times faster, if they are all written entries and
    /// exits that nest properly. Otherwise returns false and changes nothing. Muted functions are not left open.
    pub fn apply_nested(
        &mut self,
        slots: &[Slot],
        lap: u64,
        sync: Reading,
        rate: Rate,
        is_muted: impl Fn(Slot) -> bool,
    ) -> bool {
        let Some(nesting) = Nesting::of(slots, lap) else { return false };
        let (mut depth, mut exits, mut sum) = (self.depth, nesting.spare_exits, nesting.sum);
        while exits > 0 {
            depth = depth.wrapping_sub(1);
            let Some(frame) = self.frames.get(depth) else { return false };
            sum = sum.wrapping_add(frame.value);
            exits -= usize::from(frame.function() != JUMP_POINT);
        }
        if sum & ADDRESS_MASK != 0 {
            return false;
        }
        self.depth = depth;
        for entry in nesting.open().map(|index| slots[index]).filter(|&entry| !is_muted(entry)) {
            self.step(entry, sync, rate);
        }
        true
    }

    /// The stack in at most `limit` frames, outermost first. A deeper one loses its middle to an unknown frame.
    pub fn bounded(&self, limit: usize) -> impl Iterator<Item = Frame> + Clone {
        let frames = self.frames();
        let (outer, inner) = match frames.len() <= limit {
            true => (frames.len(), frames.len()),
            false => (limit / 2, frames.len() - (limit - limit / 2 - 1)),
        };
        let middle = &frames[outer..inner];
        let calls = middle.iter().fold(0u64, |calls, frame| calls.saturating_add(frame.calls()));
        let unknown = middle.first().filter(|_| calls > 0).map(|first| Frame::unknown(calls, first.sp));
        frames[..outer].iter().copied().chain(unknown).chain(frames[inner..].iter().copied())
    }
}
