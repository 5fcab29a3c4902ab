//! `--compensate`: takes the time of the hooks, and of waits for the collector, out of a thread's clock.
//!
//! A hook reads the clock in its middle, so one whole hook lies between any two events. Each gap shrinks by that
//! much, and never below nothing. The clock may tick more coarsely than a hook lasts, so what a short gap cannot
//! give is asked of the next. Samples that were taken in hooks are dropped, and the others stay as they are.

use super::filter::Through;
use crate::trace::{Ending, Frame, Note, Origin, Sink};

/// No more than this many hooks' cost is carried from gap to gap. It must not fall on some unrelated call.
const MAX_OWED_HOOKS: u64 = 2;

pub struct Compensation {
    hook_ps: u64,
    owed_ps: u64,
    /// The last event's true time.
    last: Option<u64>,
    removed_ns: u64,
}

impl Compensation {
    pub fn new(hook_ps: u32) -> Compensation {
        Compensation { hook_ps: hook_ps.into(), owed_ps: 0, last: None, removed_ns: 0 }
    }

    #[inline(always)]
    fn shift(&mut self, time: u64, cost_ps: u64) -> u64 {
        let gap = time.saturating_sub(self.last.replace(time).unwrap_or(time));
        let owed_ps = self.owed_ps.saturating_add(cost_ps);
        let taken = gap.min(owed_ps / 1000);
        self.owed_ps = (owed_ps - taken * 1000).min(self.hook_ps * MAX_OWED_HOOKS + 999);
        self.removed_ns += taken;
        time.saturating_sub(self.removed_ns)
    }
}

impl<S: Sink> Sink for Through<&mut Compensation, S> {
    fn enter(&mut self, frame: Frame) {
        let Through(clock, out) = self;
        let start = clock.shift(frame.start, clock.hook_ps * u64::from(frame.origin == Origin::Called));
        out.enter(Frame { start, ..frame });
    }

    fn exit(&mut self, time: u64, ending: Ending) {
        let Through(clock, out) = self;
        out.exit(clock.shift(time, clock.hook_ps * u64::from(ending == Ending::Returned)), ending);
    }

    fn note(&mut self, time: u64, note: Note) {
        let Through(clock, out) = self;
        let cost_ps = match note {
            Note::Waited { ns } => ns.saturating_mul(1000),
            Note::Mark { .. } | Note::StrayExit => clock.hook_ps,
            _ => 0,
        };
        let before = clock.last.unwrap_or(0).saturating_sub(clock.removed_ns);
        let time = clock.shift(time, cost_ps);
        match note {
            Note::OffCpu { ns, why } => {
                out.note(time, Note::OffCpu { ns: ns.min(time.saturating_sub(before)), why })
            }
            Note::Sample(sample) if sample.is_overhead => {}
            _ => out.note(time, note),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::trace::testing::{Event, seeded};

    /// Entries and exits take turns.
    fn compensated(hook_ps: u32, times: &[u64]) -> Vec<u64> {
        let (mut clock, mut events) = (Compensation::new(hook_ps), Vec::new());
        for (index, &time) in times.iter().enumerate() {
            let event = [Event::Enter(Frame::called(1, time)), Event::Exit(time, Ending::Returned)];
            event[index % 2].clone().feed(&mut Through(&mut clock, &mut events));
        }
        let time = |event| match event {
            Event::Enter(frame) => frame.start,
            Event::Exit(time, _) | Event::Note(time, _) => time,
        };
        events.into_iter().map(time).collect()
    }

    #[test]
    fn a_coarse_clock_leaves_no_time_where_only_hooks_ran() {
        let times: Vec<_> = (0..1000).map(|event| event * 125 / 100 * 10).collect();
        assert!(compensated(12_500, &times).into_iter().all(|time| time < 13));
    }

    #[test]
    fn a_wait_for_the_collector_is_taken_out() {
        let (mut clock, mut events) = (Compensation::new(0), Vec::new());
        let mut out = Through(&mut clock, &mut events);
        out.enter(Frame::called(1, 100));
        out.note(5_200, Note::Waited { ns: 5_000 });
        out.exit(5_300, Ending::Returned);
        assert_eq!(events[2], Event::Exit(300, Ending::Returned));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_gap_goes_negative_or_loses_more_than_three_hooks(hook_ns in 0..50u64, gaps in prop::collection::vec(0..200u64, 1..100)) {
            let times: Vec<_> = gaps.iter().scan(0, |time, gap| { *time += gap; Some(*time) }).collect();
            for (new, gap) in compensated(hook_ns as u32 * 1000, &times).windows(2).zip(&gaps[1..]) {
                let allowed = gap.saturating_sub(3 * hook_ns)..=gap.saturating_sub(hook_ns);
                prop_assert!(new[1].checked_sub(new[0]).is_some_and(|new| allowed.contains(&new)));
            }
        }
    }
}
