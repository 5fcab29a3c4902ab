//! `--trigger`: holds the latest blocks in memory, and keeps only the moments around slow calls.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_rt::settings::SNAPSHOT_MARK;

use crate::binary::Binaries;
use crate::select::{Call, CallTimer, Pattern, Query, Visitor, suggestions};
use crate::text;
use crate::trace::{Ending, Note, Record, Thread, Trace};

/// A block takes at least as much of the budget as this many events, so that many small ones stay bounded too.
const LEAST_EVENTS: u64 = 64;
/// Each stretch that is kept costs a walk of its blocks, so those that are this close become one.
const JOINED_WITHIN_NS: u64 = 10_000_000;

/// `FUNCTION>50ms`
#[derive(Clone)]
pub struct Trigger {
    pub pattern: Pattern,
    longer_than: u64,
}

impl std::str::FromStr for Trigger {
    type Err = String;

    fn from_str(text: &str) -> Result<Trigger, String> {
        let (pattern, duration) =
            text.rsplit_once('>').ok_or("write it as 'FUNCTION>50ms', with the quotes")?;
        Ok(Trigger { pattern: pattern.trim().parse()?, longer_than: text::parse_duration(duration)? })
    }
}

/// The latest blocks, and which times among them are to be stored.
pub struct Retention {
    triggers: Vec<Trigger>,
    /// For each function, how long a call may take.
    limits: Vec<u64>,
    held: Trace,
    budget_events: u64,
    ended: BTreeSet<u32>,
    /// For each thread, the number of the first block that has not been looked at.
    searched: FxHashMap<u32, u64>,
    /// Times to keep, and up to when they have been.
    wanted: Vec<RangeInclusive<u64>>,
    kept_until: Option<u64>,
    sequences: FxHashMap<u32, u64>,
    fired: bool,
    has_new_blocks: bool,
    seen_events: u64,
    kept_events: u64,
}

struct Search<'a> {
    limits: &'a [u64],
    mark_margin: u64,
    /// A call that is open in a running thread is judged when it ends.
    has_ended: bool,
    found: &'a mut Vec<RangeInclusive<u64>>,
}

impl Visitor for Search<'_> {
    /// As long before and after the call as the limit that it broke.
    fn exit(&mut self, call: &Call) {
        let (limit, age) = (self.limits[call.frame.function as usize], call.frame.age(call.end));
        if age > limit && (call.ending.completes() || (call.ending == Ending::Unfinished && self.has_ended)) {
            self.found
                .push(call.end.saturating_sub(age.saturating_add(limit))..=call.end.saturating_add(limit));
        }
    }

    fn note(&mut self, time: u64, note: Note) {
        if matches!(note, Note::Mark { name, .. } if name == SNAPSHOT_MARK) {
            self.found.push(0..=time.saturating_add(self.mark_margin));
        }
    }
}

fn weight(thread: &Thread) -> u64 {
    thread
        .blocks
        .iter()
        .map(|block| block.counts.events().saturating_add(block.counts.links).max(LEAST_EVENTS))
        .sum()
}

impl Retention {
    /// Holds as many events as rings of `bytes` would.
    pub fn new(triggers: Vec<Trigger>, bytes: u64) -> Retention {
        Retention {
            triggers,
            limits: Vec::new(),
            held: Trace::new(),
            budget_events: bytes / 16,
            ended: BTreeSet::new(),
            searched: FxHashMap::default(),
            wanted: Vec::new(),
            kept_until: None,
            sequences: FxHashMap::default(),
            fired: false,
            has_new_blocks: false,
            seen_events: 0,
            kept_events: 0,
        }
    }

    /// Returns the records that are to be written in any case.
    pub fn hold(&mut self, records: Vec<Record>) -> Vec<Record> {
        let mut always = Vec::new();
        for record in records {
            match &record {
                Record::Block(head, _) if head.provisional => {}
                Record::Block(head, _) => {
                    self.seen_events += head.counts.events();
                    self.has_new_blocks = true;
                }
                Record::Thread(..) => {}
                Record::StackMaps(_) => {
                    always.push(record);
                    continue;
                }
                other => always.push(other.clone()),
            }
            self.held.add(record, None);
        }
        always
    }

    /// Takes note that all threads have been read up to `now`, and which are `running`. Returns what is to be kept.
    pub fn advance(&mut self, now: u64, running: &FxHashSet<u32>, keep_all_held: bool) -> Vec<Record> {
        self.ended = self.held.threads.keys().copied().filter(|id| !running.contains(id)).collect();
        self.has_new_blocks = false;
        self.search();
        self.wanted.extend(keep_all_held.then_some(0..=now));
        self.fired |= !self.wanted.is_empty();
        self.wanted.sort_by_key(|times| *times.start());
        self.wanted.dedup_by(|later, earlier| {
            let overlaps = *later.start() <= earlier.end().saturating_add(JOINED_WITHIN_NS);
            if overlaps {
                *earlier = *earlier.start()..=*earlier.end().max(later.end());
            }
            overlaps
        });

        self.held.status.complete_until = now.saturating_add(1);
        let mut excess =
            self.held.threads.values().map(weight).sum::<u64>().saturating_sub(self.budget_events);
        let all_ended = self.held.threads.len() == self.ended.len();
        let mut records = Vec::new();
        // A stretch is written in one piece, unless its start is about to be forgotten.
        for times in
            self.wanted.clone().into_iter().filter(|times| *times.end() <= now || excess > 0 || all_ended)
        {
            let from = self.kept_until.map_or(0, |until| until + 1).max(*times.start());
            if from <= now.min(*times.end()) {
                self.copy(from, now.min(*times.end()), &mut records);
            }
        }
        self.wanted.retain(|times| *times.end() > now);
        while excess > 0 {
            let Some(forgotten) = self.forget_a_block() else { break };
            excess = excess.saturating_sub(forgotten);
        }
        records
    }

    fn search(&mut self) {
        for function in &self.held.functions[self.limits.len()..] {
            let candidate = Pattern::candidate(&self.held, function);
            let limits = self
                .triggers
                .iter_mut()
                .filter_map(|it| it.pattern.matches(&candidate).then_some(it.longer_than));
            self.limits.push(limits.min().unwrap_or(u64::MAX));
        }
        let mark_margin = self.triggers.iter().map(|trigger| trigger.longer_than).min().unwrap_or(0);
        let mut search =
            Search { limits: &self.limits, mark_margin, has_ended: false, found: &mut self.wanted };
        for thread in self.held.threads.values() {
            let next = self.searched.entry(thread.id).or_default();
            let new = thread.blocks.partition_point(|block| block.sequence < *next)..thread.blocks.len();
            *next = thread.blocks.back().map_or(0, |block| block.sequence + u64::from(!block.provisional));
            search.has_ended = self.ended.contains(&thread.id);
            self.held.walk(thread, new, &|_| {}, &mut CallTimer::new(&mut search));
        }
    }

    fn copy(&mut self, from: u64, to: u64, records: &mut Vec<Record>) {
        let query = Query { from, to, ..Query::all(&self.held) };
        for thread in &query.threads {
            let sequence = self.sequences.entry(thread.id).or_default();
            *sequence = query.copy(thread, *sequence, |record| {
                if let Record::Block(head, _) = &record {
                    self.kept_events += head.counts.events();
                }
                records.push(record);
            });
        }
        self.kept_until = Some(to);
    }

    /// As in the rings: ended threads' blocks go first, then those of the thread with most. Returns its weight.
    fn forget_a_block(&mut self) -> Option<u64> {
        let largest = || {
            self.held
                .threads
                .values()
                .filter(|thread| thread.blocks.len() > 1)
                .max_by_key(|thread| weight(thread))
        };
        let id = self.ended.first().copied().or_else(|| Some(largest()?.id))?;
        let thread = self.held.threads.get_mut(&id)?;
        let block = thread.blocks.pop_front();
        if thread.blocks.is_empty() {
            self.held.threads.remove(&id);
            self.ended.remove(&id);
            self.searched.remove(&id);
            self.sequences.remove(&id);
        }
        Some(block.map_or(0, |block| block.counts.events().max(LEAST_EVENTS)))
    }

    /// Whether any have come since [`Retention::advance`].
    pub fn has_new_blocks(&self) -> bool {
        self.has_new_blocks
    }

    pub fn thread_record(&self, id: u32) -> Option<Record> {
        Some(Record::Thread(id, self.held.threads.get(&id)?.info.clone()))
    }

    pub fn skipped(&self) -> u64 {
        self.seen_events.saturating_sub(self.kept_events)
    }

    pub fn warnings(&self, binaries: &mut Binaries) -> impl Iterator<Item = String> {
        let unmatched = self.triggers.iter().filter(|trigger| !trigger.pattern.matched);
        let has_watched = self.triggers.iter().any(|trigger| trigger.pattern.matched);
        let quiet = (has_watched && !self.fired).then(|| {
            let selected = self.triggers.iter().map(|trigger| trigger.pattern.clone().select(&self.held));
            let watched = selected.flat_map(|selected| {
                self.held.functions.iter().zip(selected).filter(|it| it.1).map(|it| it.0)
            });
            let hint = binaries.remark_on_tail_calls(&self.held, watched);
            let hint = hint.unwrap_or("calls that selectors leave out do not count".into());
            format!("no call was slow enough for --trigger, so nothing was kept; {hint}")
        });
        unmatched
            .map(|trigger| format!("--trigger: {}", suggestions(&trigger.pattern, &self.held)))
            .chain(quiet)
    }
}
