//! `--throttle`'s rule: which functions are both hot and tiny.
//!
//! A function's calls are judged a window at a time. Its time includes its callees and counts recursion once, so
//! an interpreter's main loop is not tiny because it is re-entered for many short callbacks. Callers follow as
//! their callees go quiet.
//!
//! The same watch over the calls feeds the [budget](super::budget), and finds the functions that neither rule may drop.

use super::budget::{Meter, Usage};
use super::muting::Muting;
use crate::select::{Candidate, Pattern, Patterns};
use crate::stacks::Output;
use crate::trace::{Ending, Frame, FunctionId, Note, Origin, Share, Sink, Throttled};

/// How far in from the outermost frame a window's end looks for an open call of its function.
const SEARCHED_FRAMES: usize = 4096;
/// This many of the outermost calls have their time counted for the budget while they are still open.
const METERED_FRAMES: usize = 256;

/// A function is throttled when `calls` calls of it end `within` a time, and their mean is `below` another.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub calls: u32,
    pub within_ns: u64,
    pub below_ns: u64,
}

/// What the user has asked of the throttle.
pub struct Policy {
    pub limits: Option<Limits>,
    pub budget: Option<Share>,
    /// Whether the hooks of a throttled function are switched off, and not only ignored.
    pub switches_off: bool,
    keep: Patterns,
    /// As `keep`, for patterns that are reported elsewhere if they match nothing.
    needed: Patterns,
}

impl Policy {
    /// `None` if nothing is to be throttled.
    pub fn new(muting: &Muting, needed: Vec<Pattern>, switches_off: bool) -> Option<Policy> {
        let (limits, budget, keep) = (muting.throttle, muting.budget, muting.keep.clone().into());
        muting.throttles().then(|| Policy { limits, budget, switches_off, keep, needed: needed.into() })
    }

    pub fn has_patterns(&self) -> bool {
        !self.keep.is_empty() || !self.needed.is_empty()
    }

    pub fn keeps(&mut self, function: &Candidate) -> bool {
        self.keep.matches(function) | self.needed.matches(function)
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.keep.iter()
    }
}

/// Watches the calls that one worker reads.
pub struct Throttle {
    limits: Option<Limits>,
    /// `None` without a budget.
    meter: Option<Meter>,
    /// By function.
    windows: Vec<Window>,
    findings: Findings,
}

#[derive(Default)]
pub struct Findings {
    pub hot: Vec<Throttled>,
    /// Functions whose events have shown that frames were left without a mark. They must never be throttled.
    pub witnesses: Vec<FunctionId>,
}

#[derive(Clone, Copy, Default)]
struct Window {
    /// It has been among the findings.
    settled: bool,
    calls: u32,
    /// Where on a stack its outermost call was last seen. Another thread's may be anywhere.
    depth: u32,
    start: u64,
    time: u64,
}

/// One thread's open calls.
#[derive(Clone, Default)]
pub struct Stack {
    frames: Vec<Open>,
    /// The last event was a guess that a call had been left.
    has_lost_frames: bool,
    /// The times for the budget's next charge. The calls are in the worker's meter.
    usage: Usage,
}

#[derive(Clone)]
struct Open {
    function: FunctionId,
    is_recursive: bool,
    start: u64,
    /// The meter has its time up to here.
    metered_until: u64,
}

impl Throttle {
    pub fn new(limits: Option<Limits>, has_budget: bool) -> Throttle {
        Throttle {
            limits,
            meter: has_budget.then(Meter::default),
            windows: Vec::new(),
            findings: Findings::default(),
        }
    }

    pub fn set_function_count(&mut self, count: usize) {
        self.windows.resize(count, Window::default());
        self.meter.iter_mut().for_each(|meter| meter.set_function_count(count));
    }

    /// What the thread with `stack` has done since the last call and up to `now`, if there is a budget to charge.
    pub fn take_usage(&mut self, stack: &mut Stack, now: u64) -> Option<Usage> {
        let meter = self.meter.as_mut()?;
        for open in stack.frames.iter_mut().take(METERED_FRAMES) {
            if !open.is_recursive && open.metered_until < now {
                meter.add_time(open.function, now - std::mem::replace(&mut open.metered_until, now));
            }
        }
        Some(Usage { calls: meter.take(), end: stack.usage.end.max(now), ..std::mem::take(&mut stack.usage) })
    }

    /// Those since the last call, if there are any.
    pub fn take_findings(&mut self) -> Option<Findings> {
        let is_empty = self.findings.hot.is_empty() && self.findings.witnesses.is_empty();
        (!is_empty).then(|| std::mem::take(&mut self.findings))
    }

    pub fn watch<'a>(&'a mut self, stack: &'a mut Stack) -> Watching<'a> {
        Watching { throttle: self, stack }
    }
}

pub struct Watching<'a> {
    throttle: &'a mut Throttle,
    stack: &'a mut Stack,
}

impl Watching<'_> {
    #[cold]
    fn judge(&mut self, function: FunctionId, now: u64, limits: Limits) {
        let Throttle { windows, findings, .. } = self.throttle;
        let window = &mut windows[function as usize];
        let candidates = self
            .stack
            .frames
            .iter()
            .take(SEARCHED_FRAMES)
            .chain(self.stack.frames.get(window.depth as usize));
        let outer = candidates.into_iter().find(|open| open.function == function);
        let open_ns = outer.map_or(0, |open| now.saturating_sub(open.start.max(window.start)));
        let mean_ns = window.time.saturating_add(open_ns) / u64::from(limits.calls);
        if mean_ns < limits.below_ns && now.abs_diff(window.start) <= limits.within_ns {
            window.settled = true;
            findings.hot.push(Throttled { function, mean_ns: Some(mean_ns) });
        }
        (window.calls, window.time) = (0, 0);
    }

    pub fn see_note(&mut self, time: u64, note: &Note) {
        let usage = &mut self.stack.usage;
        match note {
            Note::Waited { ns } => usage.waited_ns = usage.waited_ns.saturating_add(*ns),
            Note::Lost { .. } => {
                usage.start.get_or_insert(time);
                usage.follows_gap = true;
            }
            _ => {}
        }
    }

    /// After a jump that left no mark, only the next entry or exit shows that frames were left. Without that
    /// function's events, later calls would sit under them.
    #[inline(always)]
    fn note_witness(&mut self, function: FunctionId) {
        if std::mem::take(&mut self.stack.has_lost_frames) {
            let catcher = self.stack.frames.last().map(|open| open.function);
            for function in catcher.into_iter().chain([function]) {
                if let Some(window) =
                    self.throttle.windows.get_mut(function as usize).filter(|it| !it.settled)
                {
                    window.settled = true;
                    self.throttle.findings.witnesses.push(function);
                }
            }
        }
    }
}

impl Sink for Watching<'_> {
    #[inline(always)]
    fn enter(&mut self, frame: Frame) {
        self.note_witness(frame.function);
        let mut is_recursive = false;
        if let Some(window) = self.throttle.windows.get_mut(frame.function as usize) {
            is_recursive = self
                .stack
                .frames
                .get(window.depth as usize)
                .is_some_and(|open| open.function == frame.function);
            window.depth = if is_recursive { window.depth } else { self.stack.frames.len() as u32 };
        }
        let start = if frame.older { 0 } else { frame.start.saturating_sub(frame.earlier) };
        self.stack.frames.push(Open {
            function: frame.function,
            is_recursive,
            start,
            metered_until: frame.start,
        });
        if let Some(meter) = &mut self.throttle.meter {
            self.stack.usage.start.get_or_insert(frame.start);
            if frame.origin == Origin::Called {
                meter.add_call(frame.function);
            }
        }
    }

    #[inline(always)]
    fn exit(&mut self, time: u64, ending: Ending) {
        let Some(open) = self.stack.frames.pop() else { return };
        if let Some(meter) = self.throttle.meter.as_mut().filter(|_| !open.is_recursive) {
            self.stack.usage.end = time;
            meter.add_time(open.function, time.saturating_sub(open.metered_until));
        }
        if ending == Ending::Guessed {
            return self.stack.has_lost_frames = true;
        }
        self.note_witness(open.function);
        let Some(limits) = self.throttle.limits else { return };
        let window = self.throttle.windows.get_mut(open.function as usize);
        let Some(window) = window.filter(|window| !window.settled && ending.completes()) else { return };
        if window.calls == 0 {
            window.start = open.start;
        }
        window.calls += 1;
        window.time =
            window.time.saturating_add(if open.is_recursive { 0 } else { time.saturating_sub(open.start) });
        if window.calls >= limits.calls {
            self.judge(open.function, time, limits);
        }
    }

    fn note(&mut self, time: u64, note: Note) {
        self.see_note(time, &note);
    }
}

impl Output for Watching<'_> {
    fn begin_thread(&mut self, _: u32, _: u32) {}
    fn name_thread(&mut self, _: [u8; 16]) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { calls: 10, within_ns: 10_000, below_ns: 100 };

    /// The functions, of 1 to 3, that are throttled after `run`.
    fn throttled(run: impl FnOnce(&mut Watching)) -> Vec<FunctionId> {
        let mut throttle = Throttle::new(Some(LIMITS), false);
        throttle.set_function_count(4);
        run(&mut throttle.watch(&mut Stack::default()));
        throttle.take_findings().unwrap_or_default().hot.into_iter().map(|found| found.function).collect()
    }

    fn calls(out: &mut Watching, function: FunctionId, count: u64, every: u64, duration: u64) {
        for start in (0..count).map(|call| call * every) {
            out.enter(Frame::called(function, start));
            out.exit(start + duration, Ending::Returned);
        }
    }

    #[test]
    fn a_function_must_be_both_hot_and_tiny() {
        assert_eq!(throttled(|out| calls(out, 1, 30, 500, 99)), [1]);
        assert!(throttled(|out| calls(out, 1, 9, 500, 99)).is_empty());
        assert!(throttled(|out| calls(out, 1, 30, 500, 100)).is_empty());
        assert!(throttled(|out| calls(out, 1, 30, 2000, 1)).is_empty());
    }

    #[test]
    fn recursion_counts_once() {
        let deep = |out: &mut Watching| {
            (0..10).for_each(|depth| out.enter(Frame::called(1, depth * 40)));
            (10..20).for_each(|step| out.exit(step * 40, Ending::Returned));
        };
        assert_eq!(throttled(deep), [1]);
        let main_loop = |out: &mut Watching| {
            out.enter(Frame::called(1, 0));
            calls(out, 1, 30, 500, 5);
        };
        assert!(throttled(main_loop).is_empty());
    }

    #[test]
    fn a_function_whose_exit_or_entry_closed_abandoned_frames_is_kept() {
        let run = |out: &mut Watching| {
            [1, 2].into_iter().for_each(|function| out.enter(Frame::called(function, 0)));
            [Ending::Guessed, Ending::Returned].into_iter().for_each(|ending| out.exit(1, ending));
            [1, 2].into_iter().for_each(|function| calls(out, function, 30, 10, 1));
        };
        assert_eq!(throttled(run), [2]);
        let run = |out: &mut Watching| {
            [1, 2].into_iter().for_each(|function| out.enter(Frame::called(function, 0)));
            out.exit(1, Ending::Guessed);
            [3, 2].into_iter().for_each(|function| calls(out, function, 30, 10, 1));
        };
        assert_eq!(throttled(run), [2]);
    }
}
