//! How an exit, a jump or a landing changes a stack. Each rule returns the depth that remains.
//!
//! A stack also holds [`JUMP_POINT`] frames, one for each `setjmp` that is still in force, and [`UNKNOWN`]
//! frames, each for a run of callers that were never seen.

use crate::record::{JUMP_POINT, Sp, UNKNOWN, span_name};

/// How far an exit looks for its entry. It keeps a stream of stray exits linear.
pub const EXIT_SEARCH: usize = 4096;

/// gcc defers popping the arguments of calls, so inlined code can run this far below its host's usual sp.
const DEFERRED_POPS: i32 = 256;

/// What the rules need to know of an open frame.
pub trait OpenFrame {
    fn function(&self) -> u64;
    /// The stack pointer at its entry hook.
    fn sp(&self) -> Sp;
    /// Whether it is known to share its caller's machine frame.
    fn is_inlined(&self) -> bool;
    /// Whether it only keeps a place, and says nothing of the stack.
    fn is_vacant(&self) -> bool {
        false
    }
    fn is_jump_point(&self) -> bool {
        self.function() == JUMP_POINT && !self.is_vacant()
    }
}

/// The range given to `sigaltstack`. Size 0 is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AltStack {
    pub base: Sp,
    pub size: u32,
}

impl AltStack {
    pub fn contains(self, sp: Sp) -> bool {
        sp.0.wrapping_sub(self.base.0) < self.size
    }
}

/// The index of the frame that an exit from `function` ends: the nearest of that function, or the nearest
/// unknown one. The exit's own sp is no guide, because of `alloca` and tail calls.
///
/// A span never ends the calls that are open inside it.
pub fn exiting<F: OpenFrame>(frames: &[F], function: u64) -> Option<usize> {
    let mut nearest = frames.iter().enumerate().rev().take(EXIT_SEARCH);
    if span_name(function).is_some() {
        let (index, frame) = nearest.find(|(_, frame)| frame.function() != JUMP_POINT)?;
        return (frame.function() == function).then_some(index);
    }
    nearest
        .find(|(_, frame)| frame.function() == function || frame.function() == UNKNOWN)
        .map(|(index, _)| index)
}

/// Whether a `setjmp` at `sp` only repeats one that the innermost function has made already.
pub fn repeats_jump_point<F: OpenFrame>(frames: &[F], sp: Sp) -> bool {
    let own = frames.iter().rev().take_while(|frame| frame.is_jump_point());
    own.take(EXIT_SEARCH).any(|frame| frame.sp() == sp)
}

/// The index of the `setjmp` that was made at `sp`.
pub fn jump_point<F: OpenFrame>(frames: &[F], sp: Sp) -> Option<usize> {
    frames.iter().rposition(|frame| frame.is_jump_point() && frame.sp() == sp)
}

/// The depth after a `longjmp` to `sp`: that of its `setjmp`, or else as for a landing.
pub fn after_jump<F: OpenFrame>(frames: &[F], sp: Sp, alt: AltStack) -> usize {
    jump_point(frames, sp).map_or_else(|| after_landing(frames, sp, alt), |index| index + 1)
}

/// The depth once the frame whose stack pointer is `sp` runs again: all that was entered below it is gone.
/// Functions that were inlined into that frame stay, as their stack pointer says nothing.
pub fn after_landing<F: OpenFrame>(frames: &[F], sp: Sp, alt: AltStack) -> usize {
    let mut depth = frames.len();
    for (index, frame) in frames.iter().enumerate().rev().filter(|(_, frame)| !frame.is_vacant()) {
        let below = match (alt.contains(frame.sp()), alt.contains(sp)) {
            (true, false) => i32::MAX,
            (false, true) => break,
            _ => frame.sp().below(sp),
        };
        if below <= 0 {
            break;
        }
        if !frame.is_inlined() || below > DEFERRED_POPS {
            depth = index;
        }
    }
    depth
}
