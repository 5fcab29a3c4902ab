//! Stacks from another tracer's entries and exits, which have function addresses and no stack pointers or marks.
//!
//! A *stretch* is a run of one thread's events with none missing. Its exits without an entry show which callers
//! were open when it began, so it is read twice: by a [`Lookahead`], and then by a [`Stretch`].

use tracer_rt::rules::EXIT_SEARCH;

use super::MAX_DEPTH;
use crate::trace::{Ending, Frame, FunctionId, Note, Origin, Sink, UNKNOWN_FUNCTION};

/// Callers beyond these are unknown.
const MAX_CALLERS: usize = 1 << 16;

/// An address is 0 where the event does not have it.
#[derive(Clone, Copy)]
pub struct Hook {
    pub is_entry: bool,
    pub function: u64,
    /// Where the function will return to.
    pub site: u64,
    pub time: u64,
}

/// The calls that were entered within a stretch.
#[derive(Default)]
struct OpenCalls {
    functions: Vec<u64>,
    /// Entries past [`MAX_DEPTH`] that have not exited.
    too_deep: u64,
    /// Frames have been left without an exit. If that was a switch of coroutines, theirs are still to come.
    has_skipped: bool,
}

enum Exit {
    /// It ends an open call, and this many inside that one.
    Call {
        skipped: usize,
    },
    /// It ends a call from before the stretch.
    Caller,
    Stray,
    TooDeep,
}

impl OpenCalls {
    /// Returns whether the call is kept.
    #[inline(always)]
    fn enter(&mut self, function: u64) -> bool {
        let fits = self.functions.len() < MAX_DEPTH;
        if fits {
            self.functions.push(function)
        } else {
            self.too_deep += 1
        }
        fits
    }

    #[inline(always)]
    fn exit(&mut self, function: u64) -> Exit {
        if self.too_deep > 0 {
            self.too_deep -= 1;
            return Exit::TooDeep;
        }
        let mut nearest = self.functions.iter().rev().take(EXIT_SEARCH);
        match nearest.position(|&open| open == function || function == 0) {
            Some(skipped) => {
                self.functions.truncate(self.functions.len() - skipped - 1);
                self.has_skipped |= skipped > 0;
                Exit::Call { skipped }
            }
            None if self.functions.is_empty() && !self.has_skipped => Exit::Caller,
            None => Exit::Stray,
        }
    }
}

/// What the exits of a stretch show of the stack that it began with.
#[derive(Default)]
pub struct Callers {
    /// Their exits, innermost first.
    pub known: Vec<Hook>,
    /// There are others outside those.
    pub has_more: bool,
    /// No event of the stretch follows the outermost one's exit.
    pub end_it: bool,
}

impl Callers {
    pub fn is_empty(&self) -> bool {
        self.known.is_empty() && !self.has_more
    }
}

#[derive(Default)]
pub struct Lookahead {
    open: OpenCalls,
    pub callers: Callers,
}

impl Lookahead {
    #[inline(always)]
    pub fn take(&mut self, hook: Hook) {
        let callers = &mut self.callers;
        callers.end_it = false;
        if hook.is_entry {
            self.open.enter(hook.function);
        } else if let Exit::Caller = self.open.exit(hook.function) {
            callers.has_more |= hook.function == 0 || callers.known.len() == MAX_CALLERS;
            callers.known.extend((!callers.has_more).then_some(hook));
            callers.end_it = true;
        }
    }
}

#[derive(Default)]
pub struct Stretch {
    open: OpenCalls,
    /// How many frames from before it are on the stack, and whether an unknown one stands outside those.
    callers: usize,
    has_unknown: bool,
}

fn restored(function: FunctionId, time: u64) -> Frame {
    Frame { origin: Origin::Restored, older: true, ..Frame::called(function, time) }
}

impl Stretch {
    /// `callers` are those that its [`Lookahead`] has found, outermost first.
    pub fn begin(time: u64, has_unknown: bool, callers: &[FunctionId], out: &mut impl Sink) -> Stretch {
        let frames = has_unknown.then_some(UNKNOWN_FUNCTION).into_iter().chain(callers.iter().copied());
        frames.for_each(|function| out.enter(restored(function, time)));
        Stretch { open: OpenCalls::default(), callers: callers.len(), has_unknown }
    }

    /// Whether no known frame is open.
    #[inline(always)]
    pub fn is_at_root(&self) -> bool {
        self.open.functions.is_empty() && self.callers == 0
    }

    /// Says, at the root, that the next call has no callers after all.
    pub fn drop_unknown(&mut self, time: u64, out: &mut impl Sink) {
        if std::mem::take(&mut self.has_unknown) {
            out.exit(time, Ending::Cut);
        }
    }

    #[inline(always)]
    pub fn enter(&mut self, address: u64, function: FunctionId, time: u64, out: &mut impl Sink) {
        match self.open.enter(address) {
            true => out.enter(Frame::called(function, time)),
            false => out.note(time, Note::Lost { events: 1 }),
        }
    }

    #[inline(always)]
    pub fn exit(&mut self, address: u64, time: u64, out: &mut impl Sink) {
        match self.open.exit(address) {
            Exit::Call { skipped } => {
                (0..skipped).for_each(|_| out.exit(time, Ending::Guessed));
                out.exit(time, Ending::Returned);
            }
            Exit::Caller if self.callers > 0 => {
                self.callers -= 1;
                out.exit(time, Ending::Returned);
            }
            Exit::Caller if self.has_unknown => {
                out.exit(time, Ending::Returned);
                out.enter(Frame { origin: Origin::Continued, ..restored(UNKNOWN_FUNCTION, time) });
            }
            Exit::Caller | Exit::Stray => out.note(time, Note::StrayExit),
            Exit::TooDeep => out.note(time, Note::Lost { events: 1 }),
        }
    }

    pub fn end(self, time: u64, ending: Ending, out: &mut impl Sink) {
        let depth = self.open.functions.len() + self.callers + usize::from(self.has_unknown);
        (0..depth).for_each(|_| out.exit(time, ending));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Sink for String {
        fn enter(&mut self, frame: Frame) {
            self.push(if frame.function == UNKNOWN_FUNCTION { '?' } else { frame.function as u8 as char });
            self.push(if frame.origin == Origin::Called { '(' } else { '[' });
        }

        fn exit(&mut self, _: u64, ending: Ending) {
            self.push(match ending {
                Ending::Returned => ')',
                Ending::Guessed => '~',
                _ => ']',
            });
        }

        fn note(&mut self, _: u64, _: Note) {
            self.push('!');
        }
    }

    /// A small letter enters a function, a capital one leaves it, and a dot is an exit with no address.
    fn rebuilt(events: &str) -> String {
        let hooks = events.bytes().map(|letter| {
            let function = if letter == b'.' { 0 } else { letter.to_ascii_lowercase().into() };
            Hook { is_entry: letter.is_ascii_lowercase(), function, site: 0, time: 0 }
        });
        let (mut ahead, mut out) = (Lookahead::default(), String::new());
        hooks.clone().for_each(|hook| ahead.take(hook));
        let callers: Vec<_> = ahead.callers.known.iter().rev().map(|hook| hook.function as u32).collect();
        let mut stretch = Stretch::begin(0, ahead.callers.has_more, &callers, &mut out);
        for Hook { is_entry, function, .. } in hooks {
            match is_entry {
                true => stretch.enter(function, function as u32, 0, &mut out),
                false => stretch.exit(function, 0, &mut out),
            }
        }
        stretch.end(0, Ending::Cut, &mut out);
        out
    }

    #[test]
    fn exits_show_the_callers_from_before() {
        assert_eq!(rebuilt("cCBdDAe"), "a[b[c())d())e(]");
        assert_eq!(rebuilt("c..d."), "?[c())?[d()]");
    }

    #[test]
    fn a_jump_is_a_guess_and_a_later_exit_of_what_it_left_is_no_caller() {
        assert_eq!(rebuilt("abcAC"), "a(b(c(~~)!");
        assert_eq!(rebuilt("aBA"), "a(!)");
    }
}
