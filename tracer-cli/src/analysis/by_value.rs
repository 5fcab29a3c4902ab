//! The calls of each function, grouped by one of their values.

use anyhow::{Result, bail};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::histogram::Histogram;
use crate::select::{Call, Query, SeenNames, ValueName, Visitor, for_each_value};
use crate::trace::{Frame, FunctionId, Note, Thread, Value};

/// The calls of further values are only counted together, which bounds memory.
pub const MAX_GROUPS: usize = 2_000_000;

#[derive(Default)]
pub struct Group {
    pub calls: u64,
    /// A call inside another of the same group counts again.
    pub total_ns: u64,
    /// Of the calls that ended.
    pub durations: Histogram,
}

#[derive(Default)]
pub struct Groups {
    /// They are boxed because half of a large table is empty.
    pub groups: FxHashMap<(FunctionId, Value), Box<Group>>,
    /// The calls of the values past [`MAX_GROUPS`].
    pub left_out: u64,
    names: SeenNames,
}

impl Groups {
    pub fn gather(query: &Query, name: &ValueName) -> Result<Groups> {
        // A walk in pieces would part a long call's end from its arguments.
        let walk = |all: Groups, thread: &&Thread| {
            let mut gatherer = Gatherer { name, all, open: Vec::new() };
            query.walk(thread, &mut gatherer);
            gatherer.all
        };
        let all = query.threads.par_iter().fold(Groups::default, walk).reduce(Groups::default, Groups::merge);
        if all.groups.is_empty() {
            bail!("{}", all.names.refusal(&name.text));
        }
        Ok(all)
    }

    fn group(&mut self, key: (FunctionId, Value)) -> Option<&mut Group> {
        let has_room = self.groups.len() < MAX_GROUPS || self.groups.contains_key(&key);
        has_room.then(|| &mut **self.groups.entry(key).or_default())
    }

    fn merge(mut self, mut other: Groups) -> Groups {
        if self.groups.len() < other.groups.len() {
            std::mem::swap(&mut self, &mut other);
        }
        self.left_out += other.left_out;
        self.names.merge(&other.names);
        for (key, group) in other.groups {
            let Group { calls, total_ns, durations } = *group;
            match self.group(key) {
                Some(group) => {
                    (group.calls, group.total_ns) =
                        (group.calls + calls, group.total_ns.saturating_add(total_ns));
                    group.durations.merge(durations);
                }
                None => self.left_out += calls,
            }
        }
        self
    }
}

struct Gatherer<'a> {
    name: &'a ValueName,
    all: Groups,
    /// The value of each open call. Of several marks, the last counts.
    open: Vec<Option<Value>>,
}

impl Visitor for Gatherer<'_> {
    fn enter(&mut self, _: &Frame) {
        self.open.push(None);
    }

    fn exit(&mut self, call: &Call) {
        let Some(value) = self.open.pop().flatten() else { return };
        let Some(group) = self.all.group((call.frame.function, value)) else {
            return self.all.left_out += u64::from(call.counts());
        };
        group.calls += u64::from(call.counts());
        group.total_ns = group.total_ns.saturating_add(call.total_ns);
        call.duration().into_iter().for_each(|ns| group.durations.add(ns));
    }

    fn note(&mut self, _: u64, note: Note) {
        let Some(own) = self.open.last_mut() else { return };
        for_each_value(&note, |name, value| match self.name.find(name, value) {
            Some(value) => *own = Some(value.clone()),
            None if self.all.groups.is_empty() => self.all.names.add(name),
            None => {}
        });
    }
}
