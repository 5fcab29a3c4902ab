//! Joins a sample's unwound frames to the thread's open calls.
//!
//! The two meet at the machine frame whose part of the stack holds the innermost open call's stack pointer. The frames
//! inside that one extend the stack. Of those outside it, only the ones that no open call runs in are kept.

use tracer_rt::record::{JUMP_POINT, Sp};

use super::repair::SAME_STACK;
use super::{OpenCall, Rebuilder};
use crate::binary::unwinder::MachineFrame;
use crate::kernel::UnwoundSample;
use crate::trace::{Sample, SampledFrame, UNKNOWN_FUNCTION, UntracedCaller};

/// An entry's stack pointer is rounded down, and a function may have pushed arguments then that it has popped since.
const SP_SLACK: u64 = 64;

fn holds(frame: &MachineFrame, sp: Sp) -> bool {
    let start = frame.sp.saturating_sub(SP_SLACK);
    let size = frame.cfa.map_or(0, |cfa| cfa - start);
    size < SAME_STACK as u64 && u64::from(sp.0.wrapping_sub(start as u32)) < size
}

impl Rebuilder {
    pub(super) fn join_sample(&self, unwound: &UnwoundSample) -> Sample {
        let UnwoundSample { ns, ref frames, lacks_callers, is_overhead } = *unwound;
        let open = self.frames.iter().rfind(|call| call.function != JUMP_POINT);
        let (inside, host) = match open.and_then(|open| Some((open, host_of(open, unwound)?))) {
            // An inlined call and a library call have no machine frame under their own names.
            Some((open, host))
                if frames[host].0.function == open.id || open.inlined || open.is_library_call =>
            {
                (host, Some(frames[host].0))
            }
            // It is another function's by now, such as a nameless cold part or the target of a tail call.
            Some((_, other)) => (other + 1, None),
            None => (frames.len(), None),
        };
        let has_gap = lacks_callers && inside == frames.len();
        let gap = has_gap.then_some(SampledFrame { function: UNKNOWN_FUNCTION, offset: 0 });
        let frames = gap.into_iter().chain(frames[..inside].iter().rev().map(|&(frame, _)| frame)).collect();
        let untraced_callers =
            if host.is_some() { self.untraced_callers(unwound, inside) } else { Vec::new() };
        Sample { ns, host, frames, is_overhead, untraced_callers }
    }

    /// Matches the open calls with the machine frames from `innermost` outwards, and stops at the first doubt.
    fn untraced_callers(&self, unwound: &UnwoundSample, innermost: usize) -> Vec<UntracedCaller> {
        let frames = &unwound.frames;
        let is_in =
            |index: usize, call: &OpenCall| frames[index].1.is_some_and(|place| holds(&place, call.sp));
        let mut calls = self.frames.iter().rev().filter(|call| call.function != JUMP_POINT);
        let (mut callers, mut inlined, mut next, mut calls_inside) = (Vec::new(), Vec::new(), innermost, 0);
        loop {
            let Some(call) = calls.next() else {
                if !unwound.lacks_callers && inlined.is_empty() {
                    callers.extend(
                        frames[next..].iter().map(|&(frame, _)| UntracedCaller { frame, calls_inside }),
                    );
                }
                break;
            };
            if call.inlined {
                inlined.push(call);
                continue;
            }
            let host =
                (next..frames.len()).find(|&index| frames[index].0.function == call.id && is_in(index, call));
            // A call that was inlined into an untraced function may be on either side of that.
            let is_sure = |&host: &usize| {
                !call.is_library_call
                    && (calls_inside > 0 || host == innermost)
                    && inlined.iter().all(|call| is_in(host, call))
            };
            let Some(host) = host.filter(is_sure) else { break };
            callers
                .extend(frames[next..host].iter().map(|&(frame, _)| UntracedCaller { frame, calls_inside }));
            calls_inside += 1 + inlined.drain(..).len() as u32;
            next = host + 1;
        }
        callers.reverse();
        callers
    }
}

/// The index of the machine frame that an open call runs in. Two can seem to hold its stack pointer, as that is not
/// exact, and then its function decides.
fn host_of(open: &OpenCall, sample: &UnwoundSample) -> Option<usize> {
    let places =
        || sample.frames.iter().enumerate().filter_map(|(index, (it, at))| Some((index, it, (*at)?)));
    let holding = || places().filter(|(.., place)| holds(place, open.sp));
    // Code without unwind tables ends the sample, and its frame has no known size.
    let last = places().next_back().filter(|(.., place)| place.cfa.is_none());
    let own = holding().chain(last).find(|(_, frame, _)| frame.function == open.id);
    own.or_else(|| holding().next()).map(|(index, ..)| index)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frame `n` is of function `n`, and is 0x100 bytes long. The stack crosses a multiple of 4 GiB.
    fn unwound(functions: &[u32], lacks_callers: bool) -> UnwoundSample {
        let frame = |&function: &u32| {
            let sp = sp_of(function);
            (
                SampledFrame { function, offset: 5 },
                Some(MachineFrame { address: 0, sp, cfa: Some(sp + 0x100), caller: Default::default() }),
            )
        };
        UnwoundSample {
            ns: 1,
            frames: functions.iter().map(frame).collect(),
            lacks_callers,
            is_overhead: false,
        }
    }

    fn sp_of(function: u32) -> u64 {
        0x7_0000_0280 - 0x100 * u64::from(function)
    }

    fn joined(open: Option<OpenCall>, sample: &UnwoundSample) -> (Option<u32>, Vec<u32>) {
        let sample =
            Rebuilder { frames: open.into_iter().collect(), ..Rebuilder::default() }.join_sample(sample);
        (sample.host.map(|host| host.function), sample.frames.iter().map(|frame| frame.function).collect())
    }

    fn call(id: u32, sp: u64) -> OpenCall {
        OpenCall { id, ..OpenCall::placeholder(0x1000, 0, Sp::of(sp)) }
    }

    #[test]
    fn a_sample_keeps_only_the_frames_inside_the_innermost_call() {
        let sample = unwound(&[5, 4, 3, 2, 1], true);
        // A hook has the stack pointer after the prologue, and a stub that before it.
        for sp in [sp_of(3), sp_of(3) + 0xf8] {
            assert_eq!(joined(Some(call(3, sp)), &sample), (Some(3), vec![4, 5]));
        }
        let inlined = OpenCall { inlined: true, ..call(9, sp_of(3)) };
        assert_eq!(joined(Some(inlined), &sample), (Some(3), vec![4, 5]));
        assert_eq!(joined(Some(call(9, sp_of(3))), &sample), (None, vec![3, 4, 5]));
    }

    #[test]
    fn untraced_callers_are_placed_among_the_open_calls_as_far_as_that_is_sure() {
        let callers = |open: &[OpenCall], lacks_callers| {
            let stack = Rebuilder { frames: open.to_vec(), ..Rebuilder::default() };
            let sample = stack.join_sample(&unwound(&[6, 5, 4, 3, 2, 1], lacks_callers));
            Vec::from_iter(sample.untraced_callers.iter().map(|it| (it.frame.function, it.calls_inside)))
        };
        let (outer, inner) = (call(2, sp_of(2)), call(5, sp_of(5)));
        let inlined_in = |host| OpenCall { inlined: true, ..call(9, sp_of(host)) };
        assert_eq!(callers(&[outer, inner], false), [(1, 2), (3, 1), (4, 1)]);
        assert_eq!(callers(&[outer, inner], true), [(3, 1), (4, 1)]);
        assert_eq!(callers(&[outer, inlined_in(2), inner, inlined_in(5)], false), [(1, 4), (3, 2), (4, 2)]);
        assert_eq!(callers(&[outer, inlined_in(3), inner], false), []);
        assert_eq!(callers(&[call(8, sp_of(2)), inner], false), []);
    }

    #[test]
    fn callers_that_unwinding_did_not_reach_are_unknown() {
        assert_eq!(joined(Some(call(1, sp_of(1))), &unwound(&[5, 4], true)), (None, vec![0, 4, 5]));
        assert_eq!(joined(None, &unwound(&[5, 4], true)), (None, vec![0, 4, 5]));
        assert_eq!(joined(None, &unwound(&[2, 1], false)), (None, vec![1, 2]));
    }
}
