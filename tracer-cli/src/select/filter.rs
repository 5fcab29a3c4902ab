//! The selectors, as stages that calls stream through. None needs more memory than the stack is deep.

use std::collections::VecDeque;

use super::rules::{FOCUSED, HIDDEN, PRUNED, Rules};
use crate::trace::{Ending, Frame, Note, Origin, Sink};

/// The state of all stages, for one thread.
#[derive(Clone, Default)]
pub struct Filter {
    drop: Dropping,
    duration: Timing,
    focus: Focusing,
    depth: Depth,
}

impl Filter {
    pub fn through<'a>(&'a mut self, rules: &'a Rules, out: impl Sink + 'a) -> impl Sink + 'a {
        let out = Through((&mut self.depth, rules), out);
        let out = Through((&mut self.focus, rules), out);
        let out = Through((&mut self.duration, rules), out);
        Through((&mut self.drop, rules), out)
    }

    /// Says that the thread has had no event up to `now`.
    pub fn pass_time(&mut self, now: u64, rules: &Rules, out: impl Sink) {
        let out = Through((&mut self.depth, rules), out);
        self.duration.release(now, rules.min_duration, &mut Through((&mut self.focus, rules), out));
    }
}

/// A stage's state and the sink that it passes calls on to. Together they are a sink too.
pub struct Through<T, S>(pub T, pub S);

/// `--hide` and `--prune`.
#[derive(Clone, Default)]
struct Dropping {
    kept: Vec<bool>,
    /// The depth below the outermost pruned frame, that frame included.
    pruned: usize,
}

impl<S: Sink> Sink for Through<(&mut Dropping, &Rules), S> {
    fn enter(&mut self, frame: Frame) {
        let Through((state, rules), out) = self;
        if state.pruned > 0 || rules.is(frame.function, PRUNED) {
            return state.pruned += 1;
        }
        let kept = !rules.is(frame.function, HIDDEN);
        state.kept.push(kept);
        if kept {
            out.enter(frame);
        }
    }

    fn exit(&mut self, time: u64, ending: Ending) {
        let Through((state, _), out) = self;
        if state.pruned > 0 {
            state.pruned -= 1;
        } else if state.kept.pop() == Some(true) {
            out.exit(time, ending);
        }
    }

    fn note(&mut self, time: u64, mut note: Note) {
        let Through((state, rules), out) = self;
        if let Note::Sample(sample) = &mut note {
            // Their places are counted in open calls, of which some may be dropped here.
            sample.untraced_callers.clear();
            if state.pruned > 0 {
                sample.drop_frames();
            }
            let pruned = sample.frames.iter().position(|frame| rules.is(frame.function, PRUNED));
            sample.frames.truncate(pruned.unwrap_or(usize::MAX));
            sample.frames.retain(|frame| !rules.is(frame.function, HIDDEN));
        }
        // A recording that drops all of a thread's calls must not keep that thread for its creation alone.
        let is_creation = matches!(&note, Note::Link(link) if link.is_of_creation());
        if is_creation && rules.keeps_links && (state.pruned > 0 || rules.min_duration > 0) {
            return;
        }
        if !note.is_of_call() || (state.pruned == 0 && state.kept.last() == Some(&true)) {
            out.note(time, note);
        }
    }
}

/// `--min-duration`. An entry is held back until the call is old enough, and so are the notes after it.
/// Sampled frames have no duration, so they share the fate of the call that they are in.
#[derive(Clone, Default)]
struct Timing {
    /// The open frames that are not yet old enough, each with the number of notes that came before it.
    young: VecDeque<(Frame, usize)>,
    /// The notes that are held back. Those of calls that turned out too short are `None`.
    notes: VecDeque<Option<(u64, Note)>>,
    released_notes: usize,
    /// The held samples that still have their frames, each as the number of notes that came before it.
    samples: VecDeque<usize>,
}

impl Timing {
    fn release(&mut self, now: u64, min_duration: u64, out: &mut impl Sink) {
        loop {
            let held_from = self.young.front().map_or(usize::MAX, |&(_, notes_before)| notes_before);
            while let Some(note) = self.notes.pop_front_if(|_| self.released_notes < held_from) {
                self.samples.pop_front_if(|sample| *sample == self.released_notes);
                self.released_notes += 1;
                note.into_iter().for_each(|(time, note)| out.note(time, note));
            }
            match self.young.pop_front_if(|(frame, _)| frame.age(now) >= min_duration) {
                Some((frame, _)) => out.enter(frame),
                None => return,
            }
        }
    }

    /// A call's own notes are the first and the last two within it.
    fn drop_notes_of_call(&mut self, notes_before: usize) {
        let within = notes_before - self.released_notes..self.notes.len();
        for index in within.clone().take(1).chain(within.rev().take(2)) {
            self.notes[index].take_if(|(_, note)| note.is_of_call());
        }
        while let Some(number) = self.samples.pop_back_if(|sample| *sample >= notes_before) {
            if let Some((_, Note::Sample(sample))) = &mut self.notes[number - self.released_notes] {
                sample.drop_frames();
            }
        }
    }
}

impl<S: Sink> Sink for Through<(&mut Timing, &Rules), S> {
    fn enter(&mut self, frame: Frame) {
        let Through((state, rules), out) = self;
        match rules.min_duration {
            0 => out.enter(frame),
            _ => state.young.push_back((frame, state.released_notes + state.notes.len())),
        }
    }

    fn exit(&mut self, time: u64, ending: Ending) {
        let Through((state, rules), out) = self;
        // A suspended call may yet become long.
        let min_duration = if ending == Ending::Suspended { 0 } else { rules.min_duration };
        state.release(time, min_duration, out);
        match state.young.pop_back() {
            Some(_) if state.notes.is_empty() => {}
            Some((_, notes_before)) => {
                state.drop_notes_of_call(notes_before);
                state.release(time, min_duration, out);
            }
            None => out.exit(time, ending),
        }
    }

    fn note(&mut self, time: u64, note: Note) {
        let Through((state, rules), out) = self;
        if matches!(note, Note::Sample(_)) {
            state.samples.push_back(state.released_notes + state.notes.len());
        }
        state.notes.push_back(Some((time, note)));
        state.release(time, rules.min_duration, out);
    }
}

/// `--focus`. Callers are held back until a function in focus shows that they are needed.
#[derive(Clone, Default)]
pub struct Focusing {
    held: Vec<Frame>,
    /// The depth within the outermost function in focus.
    inside: usize,
}

impl Focusing {
    pub fn enter(&mut self, frame: Frame, is_in_focus: impl FnOnce() -> bool, out: &mut impl Sink) {
        if self.inside == 0 && !is_in_focus() {
            return self.held.push(frame);
        }
        self.release_callers(out);
        self.inside += 1;
        out.enter(frame);
    }

    pub fn exit(&mut self, time: u64, ending: Ending, out: &mut impl Sink) {
        if self.held.pop().is_none() {
            self.inside = self.inside.saturating_sub(1);
            out.exit(time, ending);
        }
    }

    pub fn lets_pass(&self, note: &Note) -> bool {
        self.inside > 0 || (matches!(note, Note::Lost { .. } | Note::Paused) && self.held.is_empty())
    }

    fn release_callers(&mut self, out: &mut impl Sink) {
        self.held.drain(..).for_each(|caller| out.enter(Frame { context: true, ..caller }));
    }
}

impl<S: Sink> Sink for Through<(&mut Focusing, &Rules), S> {
    fn enter(&mut self, frame: Frame) {
        let Through((state, rules), out) = self;
        state.enter(frame, || rules.focus.is_empty() || rules.is(frame.function, FOCUSED), out);
    }

    fn exit(&mut self, time: u64, ending: Ending) {
        let Through((state, _), out) = self;
        state.exit(time, ending, out);
    }

    fn note(&mut self, time: u64, note: Note) {
        let Through((state, rules), out) = self;
        if rules.focus.is_empty() || state.lets_pass(&note) {
            out.note(time, note);
        } else if rules.keeps_outside_focus(&note) {
            state.release_callers(out);
            out.note(time, note);
        }
    }
}

/// `--depth`, which counts from the function in focus if there is one.
#[derive(Clone, Default)]
struct Depth(usize);

impl<S: Sink> Sink for Through<(&mut Depth, &Rules), S> {
    fn enter(&mut self, frame: Frame) {
        let Through((Depth(depth), rules), out) = self;
        // Context frames do not count. One inside a call only comes from a damaged trace, and counts because its
        // exit will.
        if !frame.context || *depth > 0 {
            *depth += 1;
        }
        if rules.depth.is_none_or(|limit| *depth <= limit) {
            out.enter(frame);
        }
    }

    fn exit(&mut self, time: u64, ending: Ending) {
        let Through((Depth(depth), rules), out) = self;
        if rules.depth.is_none_or(|limit| *depth <= limit) {
            out.exit(time, ending);
        }
        *depth = depth.saturating_sub(1);
    }

    fn note(&mut self, time: u64, mut note: Note) {
        let Through((Depth(depth), rules), out) = self;
        if let (Note::Sample(sample), Some(limit)) = (&mut note, rules.depth) {
            let callers = if *depth == 0 { rules.focus_in(sample).unwrap_or(0) } else { 0 };
            match limit.checked_sub(*depth) {
                Some(room) => sample.frames.truncate(callers.saturating_add(room)),
                None => sample.drop_frames(),
            }
        }
        if !note.is_of_call() || rules.depth.is_none_or(|limit| *depth <= limit) {
            out.note(time, note);
        }
    }
}

/// `--from` and `--to`. Calls that reach over either end are cut there.
pub struct Window {
    from: u64,
    to: u64,
    /// The open frames and their arguments until the window begins; `None` from then on.
    before: Option<Vec<(Frame, Option<Note>)>>,
    /// How many frames have been passed on and are open.
    shown: usize,
}

impl Window {
    pub fn new(from: u64, to: u64) -> Window {
        Window { from, to, before: Some(Vec::new()), shown: 0 }
    }

    /// Returns whether `time` is in the window.
    fn reach(&mut self, time: u64, out: &mut impl Sink) -> bool {
        for (frame, arguments) in self.before.take_if(|_| time >= self.from).into_iter().flatten() {
            out.enter(frame.from(self.from, Origin::Continued));
            arguments.into_iter().for_each(|arguments| out.note(self.from, arguments));
            self.shown += 1;
        }
        if time > self.to {
            (0..std::mem::take(&mut self.shown)).for_each(|_| out.exit(self.to, Ending::Cut));
        }
        (self.from..=self.to).contains(&time)
    }
}

impl<S: Sink> Sink for Through<&mut Window, S> {
    fn enter(&mut self, frame: Frame) {
        let Through(window, out) = self;
        if window.reach(frame.start, out) {
            window.shown += 1;
            out.enter(frame);
        } else if let Some(before) = &mut window.before {
            before.push((frame, None));
        }
    }

    fn exit(&mut self, time: u64, ending: Ending) {
        let Through(window, out) = self;
        if window.reach(time, out) {
            window.shown -= 1;
            out.exit(time, ending);
        } else if let Some(before) = &mut window.before {
            before.pop();
        }
    }

    fn note(&mut self, time: u64, note: Note) {
        let Through(window, out) = self;
        if let Note::OffCpu { ns, why } = note {
            let (start, end) = (time.saturating_sub(ns).max(window.from), time.min(window.to));
            if start < end && window.reach(end, out) {
                out.note(end, Note::OffCpu { ns: end - start, why });
            }
        } else if window.reach(time, out) {
            out.note(time, note);
        } else if let (Note::Arguments(_), Some((_, arguments))) =
            (&note, window.before.as_mut().and_then(|it| it.last_mut()))
        {
            *arguments = Some(note);
        }
    }
}
