//! A report's figures for each function, and their order.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;
use serde::Serialize;

use crate::analysis::cpu::{self, SampledTime};
use crate::analysis::statistics::{self, Statistics};
use crate::select::Query;
use crate::text::map_in_batches;
use crate::trace::{FunctionId, Names, Trace, omissions};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Column {
    #[value(name = "self")]
    SelfTime,
    Total,
    Calls,
    Min,
    Mean,
    Max,
    P50,
    P90,
    P99,
    Running,
    Blocked,
    Preempted,
    Name,
    SelfCpu,
    TotalCpu,
}

#[derive(Default, Serialize)]
pub struct Row {
    #[serde(skip)]
    pub id: FunctionId,
    /// This, the file, the line and the module are only filled in by [`Rows::described`].
    pub name: String,
    /// A function that was only sampled has none of the figures of calls.
    pub calls: Option<u64>,
    pub total_ns: Option<u64>,
    pub self_ns: Option<u64>,
    pub min_ns: Option<u64>,
    pub mean_ns: Option<u64>,
    pub max_ns: Option<u64>,
    pub p50_ns: Option<u64>,
    pub p90_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub unwound: u64,
    pub unfinished: u64,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: Option<String>,
    /// The parts of `total_ns` and `self_ns`, where the trace tells.
    pub running_ns: Option<u64>,
    pub blocked_ns: Option<u64>,
    pub preempted_ns: Option<u64>,
    pub self_running_ns: Option<u64>,
    pub self_blocked_ns: Option<u64>,
    pub self_preempted_ns: Option<u64>,
    /// Its calls and times are lower bounds.
    pub throttled: bool,
    /// From samples, or else the same as the running times.
    pub total_cpu_ns: Option<u64>,
    pub self_cpu_ns: Option<u64>,
    /// How many samples `self_cpu_ns` is estimated from, if the trace has any.
    pub samples: Option<u64>,
}

impl Column {
    pub fn of(self, row: &Row) -> Option<u64> {
        match self {
            Column::SelfTime => row.self_ns,
            Column::Total => row.total_ns,
            Column::Calls => row.calls,
            Column::Min => row.min_ns,
            Column::Mean => row.mean_ns,
            Column::Max => row.max_ns,
            Column::P50 => row.p50_ns,
            Column::P90 => row.p90_ns,
            Column::P99 => row.p99_ns,
            Column::Running => row.running_ns,
            Column::Blocked => row.blocked_ns,
            Column::Preempted => row.preempted_ns,
            Column::SelfCpu => row.self_cpu_ns,
            Column::TotalCpu => row.total_cpu_ns,
            Column::Name => None,
        }
    }
}

impl Row {
    fn of_calls(id: FunctionId, statistics: &Statistics, has_waiting: bool, has_cpu_time: bool) -> Row {
        let (durations, waiting, own) = (&statistics.durations, statistics.waiting, statistics.self_waiting);
        let known = |ns| has_waiting.then_some(ns);
        let running_ns = statistics.total_ns.saturating_sub(waiting.ns());
        let self_running_ns = statistics.self_ns.saturating_sub(own.ns());
        Row {
            id,
            calls: Some(statistics.calls),
            total_ns: Some(statistics.total_ns),
            self_ns: Some(statistics.self_ns),
            min_ns: durations.min(),
            mean_ns: durations.mean(),
            max_ns: durations.max(),
            p50_ns: durations.percentile(50),
            p90_ns: durations.percentile(90),
            p99_ns: durations.percentile(99),
            unwound: statistics.unwound,
            unfinished: statistics.unfinished,
            running_ns: known(running_ns),
            blocked_ns: known(waiting.blocked_ns),
            preempted_ns: known(waiting.preempted_ns),
            self_running_ns: known(self_running_ns),
            self_blocked_ns: known(own.blocked_ns),
            self_preempted_ns: known(own.preempted_ns),
            total_cpu_ns: has_cpu_time.then_some(running_ns),
            self_cpu_ns: has_cpu_time.then_some(self_running_ns),
            ..Row::default()
        }
    }
}

/// The functions that were called or sampled. A row takes half a kilobyte, so each is made when it is needed.
pub struct Rows<'a> {
    trace: &'a Trace,
    /// In the order of their ids.
    called: Vec<(FunctionId, Statistics)>,
    /// By id, if the trace has samples.
    sampled: Vec<SampledTime>,
    throttled: FxHashSet<FunctionId>,
    has_waiting: bool,
    has_cpu_time: bool,
}

impl<'a> Rows<'a> {
    pub fn gather(query: &Query<'a>) -> Rows<'a> {
        let (trace, called) = (query.trace, statistics::by_function(query));
        // The first walk has counted towards the progress bar, which has no room for a second.
        let sampled =
            trace.has_samples().then(|| cpu::by_function(&Query { progress: &|_| {}, ..query.clone() }));
        Rows {
            trace,
            called,
            sampled: sampled.unwrap_or_default(),
            throttled: omissions::throttled(trace).into_iter().map(|it| it.0).collect(),
            has_waiting: trace.has_waiting(),
            has_cpu_time: trace.has_cpu_time(),
        }
    }

    fn statistics(&self, id: FunctionId) -> Option<&Statistics> {
        Some(&self.called[self.called.binary_search_by_key(&id, |it| it.0).ok()?].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = Row> {
        let sampled =
            (0..).zip(&self.sampled).filter(|(id, time)| time.total_ns > 0 && self.statistics(*id).is_none());
        let called = self.called.iter().map(|(id, statistics)| self.row(*id, Some(statistics)));
        called.chain(sampled.map(|(id, _)| self.row(id, None)))
    }

    pub fn get(&self, id: FunctionId) -> Row {
        self.row(id, self.statistics(id))
    }

    fn row(&self, id: FunctionId, statistics: Option<&Statistics>) -> Row {
        let mut row = match statistics {
            Some(statistics) => Row::of_calls(id, statistics, self.has_waiting, self.has_cpu_time),
            None => Row { id, ..Row::default() },
        };
        if let Some(time) = self.sampled.get(id as usize) {
            (row.total_cpu_ns, row.self_cpu_ns) = (Some(time.total_ns), Some(time.self_ns));
            row.samples = Some(time.samples);
        }
        Row { throttled: self.throttled.contains(&id), ..row }
    }

    /// Gives `finish` the whole row of each function, on all cores.
    pub fn described<R: Send>(
        &self,
        functions: &[FunctionId],
        names: &Names,
        finish: fn(Row) -> R,
    ) -> impl Iterator<Item = R> {
        names.prepare(functions.iter().copied());
        map_in_batches(functions, move |&id| {
            let function = &self.trace.functions[id as usize];
            finish(Row {
                name: names.get(id).into(),
                file: function.file.as_deref().map(String::from),
                line: function.line,
                module: self.trace.module_of(function).map(|module| module.display_path()),
                ..self.get(id)
            })
        })
    }
}

/// The `limit` functions with most in a column. Names decide among equals.
pub fn best(rows: impl Iterator<Item = Row>, column: Column, limit: usize, names: &Names) -> Vec<FunctionId> {
    let mut ranked: Vec<_> = rows.map(|row| (Reverse(column.of(&row)), row.id)).collect();
    ranked.sort_unstable();
    let Some(&(last, _)) = ranked[..limit.min(ranked.len())].last() else { return Vec::new() };
    ranked.truncate(ranked.partition_point(|(figure, _)| *figure <= last));
    match column {
        Column::Name => names.sort(&mut ranked, |(_, id)| id),
        _ => names.sort_ties(&mut ranked, |a, b| a.0 == b.0, |(_, id)| id),
    }
    ranked.into_iter().take(limit).map(|(_, id)| id).collect()
}
