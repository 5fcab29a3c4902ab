//! The rule on made-up threads, whose calls go through the real watch and meter.

use std::collections::BTreeMap;
use std::ops::Range;

use super::*;
use crate::instrument::throttle::{Stack, Throttle};
use crate::trace::{Ending, Frame, Sink};

const MS: u64 = 1_000_000;
/// Far more than a real one, so that few events make a long run.
const HOOK_NS: u64 = 500;
const EVENT_NS: u64 = (HOOK_NS as f64 * COLD_FACTOR) as u64;
const CHUNK_EVENTS: u64 = 4096;
const HANDLER: FunctionId = 1;
const HOT: FunctionId = 2;
const WARM: FunctionId = 3;

/// A run with one thread at a time, under a budget of 5%.
struct Run {
    budget: Budget,
    throttle: Throttle,
    stack: Stack,
    thread: ThreadId,
    now: u64,
    cpu_ns: u64,
    /// Since the last charge.
    events: u64,
    muted_events: u64,
    kept: Vec<FunctionId>,
    /// When each function was dropped.
    dropped: BTreeMap<FunctionId, u64>,
    rounds: u32,
    /// Whether a dropped function's hooks go on running.
    is_stuck: bool,
}

impl Run {
    fn new() -> Run {
        let mut throttle = Throttle::new(None, true);
        throttle.set_function_count(1000);
        Run {
            budget: Budget::new(Share::of(0.05), true),
            throttle,
            stack: Stack::default(),
            thread: (1, 1),
            now: 0,
            cpu_ns: 0,
            events: 0,
            muted_events: 0,
            kept: Vec::new(),
            dropped: BTreeMap::new(),
            rounds: 0,
            is_stuck: false,
        }
    }

    fn work(&mut self, ns: u64) {
        self.now += ns;
        self.cpu_ns += ns;
    }

    fn call(&mut self, function: FunctionId, body: impl FnOnce(&mut Run)) {
        let is_traced = !self.dropped.contains_key(&function);
        if is_traced {
            self.throttle.watch(&mut self.stack).enter(Frame::called(function, self.now));
        }
        body(self);
        if is_traced {
            self.throttle.watch(&mut self.stack).exit(self.now, Ending::Returned);
        }
        if is_traced || self.is_stuck {
            self.work(2 * HOOK_NS);
            self.events += 2;
            self.muted_events += if is_traced { 0 } else { 2 };
        }
        if self.events >= CHUNK_EVENTS {
            self.charge(false);
        }
    }

    /// Makes `count` calls, of which hooks would take `percent` as much as their work does.
    fn leaves(&mut self, function: FunctionId, count: u64, percent: u64) {
        (0..count).for_each(|_| self.call(function, |run| run.work(2 * EVENT_NS * 100 / percent)));
    }

    fn charge(&mut self, ends_thread: bool) {
        let usage = self.throttle.take_usage(&mut self.stack, self.now).unwrap();
        let usage = Usage { muted_events: self.muted_events, ends_thread, ..usage };
        let standing = |function| match (self.dropped.contains_key(&function), self.kept.contains(&function))
        {
            (true, _) => Standing::Muted,
            (_, true) => Standing::Kept,
            _ => Standing::Droppable,
        };
        let readings = Readings {
            now: self.now,
            hook_ns: HOOK_NS as f64,
            cpu_ns: &|_| Some(self.cpu_ns),
            standing: &standing,
            mutings: self.dropped.len(),
        };
        let dropped = self.budget.charge(self.thread, &usage, &readings);
        self.rounds += u32::from(!dropped.is_empty());
        self.dropped.extend(dropped.iter().map(|it| (it.function, self.now)));
        (self.events, self.muted_events) = (0, 0);
    }

    fn end_thread(&mut self) {
        self.charge(true);
        (self.thread.1, self.cpu_ns) = (self.thread.1 + 1, 0);
    }

    fn dropped(&self) -> Vec<FunctionId> {
        self.dropped.keys().copied().collect()
    }

    #[track_caller]
    fn assert_after(&self, percent: Range<f64>) {
        let after = self.budget.outcome().after.unwrap().fraction() * 100.0;
        assert!(percent.contains(&after), "{after}");
    }
}

#[test]
fn a_thread_within_the_budget_loses_nothing() {
    let mut run = Run::new();
    run.leaves(HOT, 100_000, 5);
    run.end_thread();
    assert_eq!((run.dropped(), run.budget.outcome().before), (vec![], None));

    let mut run = Run::new();
    run.leaves(HOT, 100_000, 6);
    assert_eq!(run.dropped(), [HOT]);
}

#[test]
fn the_shortest_calls_go_first_and_within_one_period() {
    let mut run = Run::new();
    for _ in 0..2000 {
        run.call(HANDLER, |run| {
            run.leaves(WARM, 2, 2);
            run.leaves(HOT, 100, 400);
        });
    }
    run.end_thread();
    assert_eq!((run.dropped(), run.rounds), (vec![HOT], 1));
    assert!(run.dropped[&HOT] < 70 * MS, "{:?}", run.dropped);
    let outcome = run.budget.outcome();
    assert_eq!((outcome.dropped, outcome.before.unwrap().roughly()), (1, "about 45%".into()));
    run.assert_after(2.0..2.7);
    assert_eq!(run.budget.obstacles(), []);
}

#[test]
fn a_cheap_function_stays_though_it_is_shorter_than_one_that_is_dropped() {
    let mut run = Run::new();
    for _ in 0..200 {
        run.leaves(HOT, 200, 50);
        run.leaves(WARM, 2, 1000);
    }
    assert_eq!(run.dropped(), [HOT]);
}

#[test]
fn a_long_tail_is_cut_in_few_rounds_and_no_further_than_needed() {
    let mut run = Run::new();
    // Each costs a tenth of a percent. Those with higher ids take longer.
    for _ in 0..3000 {
        run.call(HANDLER, |run| {
            (100..300)
                .for_each(|function| run.call(function, |run| run.work(u64::from(function) * EVENT_NS / 20)));
        });
    }
    run.end_thread();
    let kept: Vec<_> = (100..300).filter(|function| !run.dropped.contains_key(function)).collect();
    assert!((30..50).contains(&kept.len()) && kept[0] >= 250, "{kept:?}");
    assert!(run.rounds <= 2 && !run.dropped.contains_key(&HANDLER), "{}", run.rounds);
}

#[test]
fn a_new_phase_is_judged_by_its_own_calls_however_long_the_last_was() {
    let mut run = Run::new();
    run.leaves(WARM, 100_000, 1);
    let start = run.now;
    run.leaves(HOT, 100_000, 400);
    assert_eq!(run.dropped(), [HOT]);
    assert!(run.dropped[&HOT] - start < 110 * MS, "{}", run.dropped[&HOT] - start);
}

#[test]
fn bursts_that_cost_no_noticeable_time_lose_nothing() {
    let mut run = Run::new();
    for _ in 0..20 {
        run.leaves(HOT, 4 * MS / EVENT_NS, 400);
        run.work(300 * MS);
    }
    assert!(run.dropped.is_empty());
}

/// Whether a thread that is on a CPU for `busy_percent` of the time loses a function whose hooks add `percent` to that.
fn server_loses(busy_percent: u64, percent: u64) -> bool {
    let mut run = Run::new();
    for _ in 0..10_000 {
        let start = run.now;
        run.leaves(HOT, 10, percent);
        run.now += (run.now - start) * (100 - busy_percent) / busy_percent;
    }
    !run.dropped.is_empty()
}

#[test]
fn a_thread_is_judged_by_its_time_on_a_cpu_unless_it_mostly_sleeps() {
    assert!(server_loses(30, 8));
    assert!(!server_loses(30, 4));
    assert!(!server_loses(1, 50));
}

#[test]
fn a_collector_that_lags_takes_no_busy_time_from_a_thread() {
    let usage = |start| Usage { start: Some(start), end: start + 100 * MS, ..Usage::default() };
    let mut open = OpenPeriod::starting_with(&usage(0));
    // The thread ran for a second without a break, and went to sleep before any of that was read.
    for start in (0..10).map(|index| index * 100 * MS) {
        open.add(&usage(start));
        assert_eq!(open.close(Some(1000 * MS), 5000 * MS, 10.0).work_ns, 100e6);
    }
}

#[test]
fn short_threads_are_judged_together() {
    let mut run = Run::new();
    for _ in 0..1000 {
        run.call(HANDLER, |run| run.leaves(HOT, 100, 100));
        run.end_thread();
    }
    assert_eq!(run.dropped(), [HOT]);
    run.assert_after(0.5..1.5);
}

#[test]
fn threads_that_are_never_seen_to_end_do_not_pile_up() {
    let mut run = Run::new();
    for tid in 0..3 * MAX_ACCOUNTS as u32 {
        run.thread = (1, tid);
        run.leaves(HOT, 50, 100);
        run.charge(false);
        assert!(run.budget.threads.len() <= MAX_ACCOUNTS);
    }
    assert_eq!(run.dropped(), [HOT]);
}

#[test]
fn a_loop_that_is_re_entered_for_short_calls_is_long() {
    let mut run = Run::new();
    // There is room for one of the two.
    run.call(HANDLER, |run| {
        for _ in 0..50_000 {
            run.leaves(HANDLER, 1, 1000);
            run.leaves(WARM, 1, 3);
        }
    });
    assert_eq!(run.dropped(), [WARM]);
}

#[test]
fn kept_functions_take_their_part_of_the_budget() {
    let mut run = Run::new();
    run.kept.push(HOT);
    for _ in 0..25_000 {
        run.leaves(HOT, 4, 400);
        run.leaves(WARM, 3, 3);
    }
    run.end_thread();
    assert_eq!((run.dropped(), run.budget.obstacles()), (vec![WARM], vec![]));
    run.assert_after(3.5..4.0);
}

#[test]
fn a_budget_that_cannot_be_met_says_why_and_spares_the_handlers() {
    for is_stuck in [false, true] {
        let mut run = Run { is_stuck, kept: if is_stuck { vec![] } else { vec![HOT] }, ..Run::new() };
        (0..3000).for_each(|_| run.call(HANDLER, |run| run.leaves(HOT, 100, 100)));
        run.end_thread();
        assert!(!run.dropped.contains_key(&HANDLER));
        run.assert_after(49.0..51.0);
        match run.budget.obstacles()[..] {
            [Obstacle::NotSwitchedOff(_)] => assert!(is_stuck),
            [Obstacle::Kept(share)] => assert_eq!((is_stuck, share.roughly()), (false, "about 50%".into())),
            ref others => panic!("{others:?}"),
        }
    }
}
