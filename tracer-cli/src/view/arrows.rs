//! The waits and flows that the timeline draws between threads.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use super::parameters::Selection;
use crate::analysis::links::chain::{self, Cause, Step};
use crate::analysis::links::{Links, LockWait, Point};
use crate::describe;
use crate::describe::wait_text::WaitText;
use crate::select::Query;
use crate::text::printable;
use crate::trace::{Labelled, Names, TableNames};

/// Of each kind. More would hide the calls, so the longest are taken.
const MAX_SHOWN: usize = 100;

pub struct Arrows<'a> {
    links: Links<'a>,
    names: TableNames<'a>,
    /// The places of threads in the page's list, by their keys.
    places: FxHashMap<u32, usize>,
}

/// The indices of the waits and the flows that a query selects.
pub struct SelectedLinks {
    waits: Vec<usize>,
    flows: Vec<usize>,
}

impl<'a> Arrows<'a> {
    pub fn new(query: &Query<'a>, names: &Names<'a>) -> Arrows<'a> {
        let places = query.threads.iter().enumerate().map(|(place, thread)| (thread.id, place)).collect();
        Arrows { links: Links::read(query.trace), names: TableNames::new(names), places }
    }

    /// This may take a walk of the trace.
    pub fn select(&self, query: &Query) -> SelectedLinks {
        let (waits, flows) = (self.links.selected_waits(query), self.links.selected_flows(query));
        SelectedLinks {
            waits: waits.into_iter().filter_map(|wait| self.links.waits.element_offset(wait)).collect(),
            flows: flows.into_iter().filter_map(|flow| self.links.flows.element_offset(flow)).collect(),
        }
    }

    /// Waits that are shorter than `resolution` are only counted.
    pub fn within(
        &self,
        selected: &SelectedLinks,
        selection: &Selection,
        query: &Query,
        resolution: u64,
    ) -> Value {
        let Selection { ref threads, from, to } = *selection;
        let keys: FxHashSet<_> = threads.iter().map(|&place| query.threads[place].id).collect();
        let waits = selected.waits.iter().map(|&index| &self.links.waits[index]);
        let waits = waits.filter(|wait| keys.contains(&wait.waiter.thread));
        let mut waits: Vec<_> = waits.filter(|wait| wait.waiter.time <= to && wait.end >= from).collect();
        let is_in_view = |side: &Point| (from..=to).contains(&side.time) && keys.contains(&side.thread);
        let flows = selected.flows.iter().map(|&index| &self.links.flows[index]);
        let flows = flows.filter_map(|flow| Some((flow, [flow.from?, flow.to?])));
        let mut flows: Vec<_> = flows.filter(|(_, sides)| sides.iter().any(is_in_view)).collect();

        let all = waits.len() + flows.len();
        waits.retain(|wait| wait.ns() >= resolution);
        keep_longest(&mut waits, |wait| wait.ns());
        keep_longest(&mut flows, |(flow, _)| flow.queue_ns().unwrap_or(0));
        let left_out = all - waits.len() - flows.len();
        let side =
            |Point { thread, time, .. }| json!({ "thread_index": self.places.get(&thread), "time_ns": time });
        let flows = flows.into_iter().map(|(flow, [from, to])| {
            json!({ "kind": flow.kind.label(), "id": flow.id.to_string(), "from": side(from), "to": side(to) })
        });
        let waits = waits.into_iter().map(|wait| self.describe(wait));
        json!({ "waits": waits.collect::<Vec<_>>(), "flows": flows.collect::<Vec<_>>(), "left_out": left_out })
    }

    /// The waits of a call of `thread`, as `slowest --json` has them and as `slowest` words them.
    pub fn chains(&self, query: &Query, thread: u32, times: Range<u64>) -> (Value, Value) {
        let steps = chain::follow(&self.links, query, thread, times);
        let lines = WaitText::plain(&self.links, &self.names).lines(&steps, "");
        (describe::waits::steps(&steps, &self.links, self.names.whole()), lines.into())
    }

    fn describe(&self, wait: &LockWait) -> Value {
        // What the other thread did would take a walk to find, for each arrow.
        let cause =
            chain::culprit(&self.links, wait, wait.waiter.time..wait.end).map(|(peer, role, times)| Cause {
                peer,
                role,
                times,
                path: Vec::new(),
                closes_cycle: false,
                steps: Vec::new(),
            });
        let step = Step { longest: wait, waits: 1, ns: wait.ns(), cause };
        let cause = step.cause.as_ref().map(|Cause { peer, role, times, .. }| {
            json!({
                "thread_index": peer.thread.and_then(|key| self.places.get(&key)), "tid": peer.tid,
                "role": role.label(), "start_ns": times.start, "end_ns": times.end,
            })
        });
        json!({
            "thread_index": self.places.get(&wait.waiter.thread), "start_ns": wait.waiter.time, "end_ns": wait.end,
            "lock": self.links.lock(wait).map(|lock| printable(&lock.describe()).into_owned()),
            "is_lower_bound": wait.is_lower_bound(),
            "cause": cause, "text": WaitText::plain(&self.links, &self.names).describe(&step),
        })
    }
}

fn keep_longest<T>(items: &mut Vec<T>, ns: impl Fn(&T) -> u64) {
    if items.len() > MAX_SHOWN {
        items.select_nth_unstable_by_key(MAX_SHOWN, |item| Reverse(ns(item)));
        items.truncate(MAX_SHOWN);
    }
}
