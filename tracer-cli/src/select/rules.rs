//! The selectors that choose among calls, and which functions their patterns match.

use std::sync::Arc;

use super::matching::MatchedCalls;
use super::pattern::Pattern;
use super::patterns::Patterns;
use crate::trace::{FunctionId, Link, Note, Sample, Selection, Trace};

pub(super) const HIDDEN: u8 = 1;
pub(super) const PRUNED: u8 = 2;
pub(super) const FOCUSED: u8 = 4;

#[derive(Clone, Default)]
pub struct Rules {
    pub hide: Patterns,
    pub prune: Patterns,
    pub focus: Patterns,
    pub depth: Option<usize>,
    pub min_duration: u64,
    /// The calls that `--where` keeps. Only a walk of a stored trace applies it.
    pub matched: Option<Arc<MatchedCalls>>,
    /// Whether waits and jobs are kept outside the focus too. A recording needs them: the holder of a lock is elsewhere.
    pub keeps_links: bool,
    /// For each function, which of `HIDDEN`, `PRUNED` and `FOCUSED` it is.
    classes: Vec<u8>,
}

impl Rules {
    pub fn new(hide: Vec<Pattern>, prune: Vec<Pattern>, focus: Vec<Pattern>) -> Rules {
        Rules { hide: hide.into(), prune: prune.into(), focus: focus.into(), ..Rules::default() }
    }

    pub fn from_record(selection: &Selection) -> Rules {
        let parse = |texts: &[String]| texts.iter().filter_map(|text| text.parse().ok()).collect();
        Rules {
            depth: selection.depth.map(|depth| depth as usize),
            min_duration: selection.min_duration,
            keeps_links: true,
            ..Rules::new(parse(&selection.hide), parse(&selection.prune), parse(&selection.focus))
        }
    }

    pub fn to_record(&self) -> Selection {
        let [hide, prune, focus] = [&self.hide, &self.prune, &self.focus]
            .map(|list| list.iter().map(|it| it.text.clone()).collect());
        Selection {
            hide,
            prune,
            focus,
            depth: self.depth.map(|depth| depth as u64),
            min_duration: self.min_duration,
        }
    }

    /// As [`Rules::classify`], for a trace that gets no more functions.
    pub fn classify_whole(&mut self, trace: &Trace) {
        let patterns = self.hide.iter_mut().chain(self.prune.iter_mut()).chain(self.focus.iter_mut());
        super::shown_names::find(patterns.collect(), trace);
        self.classify(trace);
    }

    /// Matches the patterns against the functions that they have not seen yet.
    pub fn classify(&mut self, trace: &Trace) {
        if self.patterns().next().is_none() {
            return;
        }
        let needs_long_names =
            self.hide.needs_long_names || self.prune.needs_long_names || self.focus.needs_long_names;
        for candidate in Pattern::candidates(trace, self.classes.len(), needs_long_names) {
            let lists = [(&mut self.hide, HIDDEN), (&mut self.prune, PRUNED), (&mut self.focus, FOCUSED)];
            let classes = lists.map(|(patterns, class)| if patterns.matches(&candidate) { class } else { 0 });
            self.classes.push(classes.iter().sum());
        }
    }

    /// Takes over what the rules that these are a copy of have classified since.
    pub fn copy_classes(&mut self, original: &Rules) {
        self.classes.extend_from_slice(&original.classes[self.classes.len()..]);
    }

    /// The same, but for what lies outside the focus too. A depth counts from the focus, so it goes as well.
    pub fn without_focus(&self) -> Rules {
        let classes = self.classes.iter().map(|classes| classes & !FOCUSED).collect();
        Rules { focus: Patterns::default(), depth: None, classes, ..self.clone() }
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.hide.iter().chain(&*self.prune).chain(&*self.focus)
    }

    pub fn keeps_all(&self) -> bool {
        self.patterns().next().is_none()
            && self.depth.is_none()
            && self.min_duration == 0
            && self.matched.is_none()
    }

    /// Whether a function might as well never have been traced.
    pub fn hides(&self, function: FunctionId) -> bool {
        self.is(function, HIDDEN) && !self.is(function, PRUNED)
    }

    /// Whether a function's calls decide the fate of others.
    pub fn affects_other_calls(&self, function: FunctionId) -> bool {
        self.is(function, PRUNED | FOCUSED)
    }

    /// Whether a call's fate can depend on what comes after its entry.
    pub fn looks_ahead(&self) -> bool {
        !self.focus.is_empty() || self.min_duration > 0 || self.matched.is_some()
    }

    /// The place of a sample's outermost frame that is in focus.
    pub(super) fn focus_in(&self, sample: &Sample) -> Option<usize> {
        sample.frames.iter().position(|frame| self.is(frame.function, FOCUSED))
    }

    pub(super) fn keeps_outside_focus(&self, note: &Note) -> bool {
        match note {
            Note::Sample(sample) => self.focus_in(sample).is_some(),
            Note::Link(link) => self.keeps_links && (link.is_asked_for() || *link == Link::Gap),
            _ => false,
        }
    }

    /// What `--hide` and `--prune` leave of a path, outermost first.
    pub fn shown_part(&self, path: &[FunctionId]) -> Vec<FunctionId> {
        let unpruned = path.iter().copied().take_while(|&function| !self.is(function, PRUNED));
        unpruned.filter(|&function| !self.is(function, HIDDEN)).collect()
    }

    pub(super) fn is(&self, function: FunctionId, class: u8) -> bool {
        self.classes.get(function as usize).is_some_and(|classes| classes & class != 0)
    }
}
