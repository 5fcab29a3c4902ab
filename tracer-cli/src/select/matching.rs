//! `--where`. A result or a mark comes after the calls that it decides on, so one walk finds the calls that match, and
//! later ones keep those.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::Query;
use super::condition::{Comparison, Condition, MAX_COMPARISONS, for_each_value};
use super::filter::{Focusing, Through};
use crate::text::{printable, shell_word};
use crate::trace::{Ending, Frame, Note, Sink, Thread};

/// A message offers this many names.
const MAX_NAMES: usize = 40;

/// When a call began, and how many callers it has. That is the same in every stretch of it.
type CallKey = (u64, u32);

fn key_of(frame: &Frame, depth: usize) -> CallKey {
    (frame.start.saturating_sub(frame.earlier), depth as u32)
}

pub struct MatchedCalls {
    /// Sorted, for each thread's id. A call inside another that matches is left out.
    by_thread: FxHashMap<u32, Vec<CallKey>>,
    /// How many calls are left out because a value that would decide is not known.
    pub undecided: u64,
    /// As the user gave them.
    pub conditions: Vec<String>,
}

/// The names of the values that a walk has met, for a user who has asked for another.
#[derive(Default)]
pub struct SeenNames(BTreeSet<String>);

impl SeenNames {
    pub fn add(&mut self, name: &str) {
        if self.0.len() < MAX_NAMES && !self.0.contains(name) {
            self.0.insert(name.into());
        }
    }

    pub fn merge(&mut self, other: &SeenNames) {
        other.0.iter().for_each(|name| self.add(name));
    }

    pub fn refusal(&self, wanted: &str) -> String {
        let names: Vec<_> = self.0.iter().map(|name| printable(name)).collect();
        let offer = match names.is_empty() {
            true => "`record --probe` and `--capture` give calls values".into(),
            false => format!("the names are {}", names.join(", ")),
        };
        format!("no call has a value or a mark named {}; {offer}", shell_word(wanted))
    }
}

/// Comparisons go by their bits here.
struct Open {
    key: CallKey,
    holding: u64,
    undecided: u64,
    /// How many calls had matched before it began.
    matched_before: usize,
}

struct Search<'a> {
    comparisons: &'a [&'a Comparison],
    /// For each condition, the bits of each of its alternatives.
    masks: &'a [Vec<u64>],
    open: Vec<Open>,
    matched: Vec<CallKey>,
    undecided: u64,
    /// The comparisons whose names have been met.
    named: u64,
    names: SeenNames,
}

impl Sink for Search<'_> {
    fn enter(&mut self, frame: Frame) {
        let key = key_of(&frame, self.open.len());
        self.open.push(Open { key, holding: 0, undecided: 0, matched_before: self.matched.len() });
    }

    fn exit(&mut self, _: u64, _: Ending) {
        let Some(call) = self.open.pop().filter(|call| call.holding | call.undecided != 0) else { return };
        let meets = |bits: u64| {
            self.masks.iter().all(|alternatives| alternatives.iter().any(|mask| mask & !bits == 0))
        };
        if meets(call.holding) {
            self.matched.truncate(call.matched_before);
            self.matched.push(call.key);
        } else if meets(call.holding | call.undecided) {
            self.undecided += 1;
        }
    }

    fn note(&mut self, _: u64, note: Note) {
        let Some(call) = self.open.last_mut() else { return };
        for_each_value(&note, |name, value| {
            for (bit, comparison) in self.comparisons.iter().enumerate() {
                let Some(value) = comparison.name.find(name, value) else { continue };
                self.named |= 1 << bit;
                match comparison.holds_for(value) {
                    Some(holds) => call.holding |= u64::from(holds) << bit,
                    None => call.undecided |= 1 << bit,
                }
            }
            if (self.named.count_ones() as usize) < self.comparisons.len() {
                self.names.add(name);
            }
        });
    }
}

impl MatchedCalls {
    /// The calls of the query's threads that meet all `conditions`, at any time and whatever its other selectors say.
    pub fn find(query: &Query, conditions: &[Condition]) -> Result<MatchedCalls> {
        let comparisons: Vec<_> = conditions.iter().flat_map(|it| it.alternatives.iter().flatten()).collect();
        ensure!(comparisons.len() <= MAX_COMPARISONS, "--where takes {MAX_COMPARISONS} comparisons at most");
        let mut bits = (0..).map(|bit| 1u64 << bit);
        let mut mask_of = |all: &Vec<Comparison>| bits.by_ref().take(all.len()).sum();
        let masks: Vec<Vec<u64>> =
            conditions.iter().map(|it| it.alternatives.iter().map(&mut mask_of).collect()).collect();
        let search_in = |thread: &&Thread| {
            let (open, matched, undecided, named, names) = Default::default();
            let mut search =
                Search { comparisons: &comparisons, masks: &masks, open, matched, undecided, named, names };
            query.trace.walk_with(false, thread, 0..thread.blocks.len(), &|_| {}, &mut search);
            search.matched.sort_unstable();
            (thread.id, search)
        };
        let conditions = conditions.iter().map(|condition| condition.text.clone()).collect();
        let mut found = MatchedCalls { by_thread: FxHashMap::default(), undecided: 0, conditions };
        let (mut named, mut names) = (0, SeenNames::default());
        for (thread, search) in query.threads.par_iter().map(search_in).collect::<Vec<_>>() {
            found.by_thread.insert(thread, search.matched);
            found.undecided += search.undecided;
            named |= search.named;
            names.merge(&search.names);
        }
        if let Some(comparison) = comparisons.get(named.trailing_ones() as usize) {
            bail!("{}", names.refusal(&comparison.name.text));
        }
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.by_thread.values().all(Vec::is_empty)
    }

    /// The stage that keeps them, for one walk of a thread.
    pub(super) fn stage(&self, thread: &Thread) -> Matching<'_> {
        let matched = self.by_thread.get(&thread.id).map_or(&[][..], Vec::as_slice);
        Matching { matched, focusing: Focusing::default(), depth: 0 }
    }
}

/// The calls that match are in focus.
pub struct Matching<'a> {
    matched: &'a [CallKey],
    focusing: Focusing,
    depth: usize,
}

impl<S: Sink> Sink for Through<Matching<'_>, S> {
    fn enter(&mut self, frame: Frame) {
        let Through(Matching { matched, focusing, depth }, out) = self;
        focusing.enter(frame, || matched.binary_search(&key_of(&frame, *depth)).is_ok(), out);
        *depth += 1;
    }

    fn exit(&mut self, time: u64, ending: Ending) {
        let Through(Matching { focusing, depth, .. }, out) = self;
        *depth = depth.saturating_sub(1);
        focusing.exit(time, ending, out);
    }

    fn note(&mut self, time: u64, note: Note) {
        let Through(Matching { focusing, .. }, out) = self;
        if focusing.lets_pass(&note) {
            out.note(time, note);
        }
    }
}
