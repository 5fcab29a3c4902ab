//! What the page can ask about a trace. docs/viewer.md lists the routes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::profile::{FunctionRow, Profile};
use super::source;
use super::span_builder::is_sample;
use super::spans::{self, Span};
use super::summary::Summary;
use crate::analysis::slowest::Slowest;
use crate::analysis::tree::{DEFAULT_DEPTH, Labels};
use crate::analysis::weight::Weight;
use crate::export;
use crate::select::{Pattern, Query, suggestions};
use crate::text::{self, printable};
use crate::trace::{FunctionId, Names, caveats, omissions};

const MAX_CELLS: u64 = 8192;
const MAX_THREADS: usize = 256;
const TABLE_ROWS: usize = 300;
const SLOWEST_CALLS: usize = 10;
const OVERVIEW_CELLS: u64 = 600;
/// A trace with up to this many events is read again for the overview. A larger one has so many leaves that its
/// summary is fine enough.
const REREAD_FOR_OVERVIEW: u64 = 20_000_000;

/// The query string. Each route reads the parameters that it needs.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Parameters {
    from: u64,
    to: Option<u64>,
    cells: Option<u64>,
    /// Indices in the list of threads, with commas between them. None at all selects every thread.
    threads: String,
    /// How many rows of calls are wanted.
    depth: Option<u16>,
    /// The functions that the flamegraph is zoomed in through.
    root: String,
    /// Which time the flamegraph has, and `self` and `total` sort by: `time` or `cpu`.
    weight: String,
    sort: String,
    search: String,
    function: Option<FunctionId>,
}

/// The indices of the selected threads, and the first and last selected time.
type Selection = (Vec<usize>, u64, u64);
type ProfileKey = (Selection, Weight);

pub struct Routes<'a> {
    summary: Summary<'a>,
    names: &'a Names,
    labels: Labels<'a>,
    source_folder: PathBuf,
    about: Value,
    /// Sorting, searching and zooming the flamegraph all ask for the same profile again.
    last_profile: Mutex<Option<(ProfileKey, Arc<Profile>)>>,
}

fn numbers<T: std::str::FromStr>(list: &str) -> Result<Vec<T>> {
    list.split_terminator(',')
        .map(|number| number.parse().ok().context("a list takes numbers, with commas between them"))
        .collect()
}

impl<'a> Routes<'a> {
    pub fn new(
        query: Query<'a>,
        progress: &(dyn Fn(u64) + Sync),
        names: &'a Names,
        source_folder: PathBuf,
    ) -> Routes<'a> {
        let labels = Labels::new(&query, names);
        let summary = Summary::build(query.with_samples(), progress);
        Routes {
            about: about(&summary),
            summary,
            names,
            labels,
            source_folder,
            last_profile: Mutex::default(),
        }
    }

    /// `None` if there is no such route.
    pub fn answer(&self, route: &str, parameters: &Parameters) -> Option<Result<Value>> {
        Some(match route {
            "trace" => Ok(self.about.clone()),
            "timeline" => self.timeline(parameters),
            "profile" => self.profile(parameters),
            "function" => self.function(parameters),
            "slowest" => self.slowest(parameters),
            _ => return None,
        })
    }

    fn selection(&self, parameters: &Parameters) -> Result<Selection> {
        let (mut threads, all) = (numbers(&parameters.threads)?, self.summary.tracks.len());
        ensure!(
            threads.iter().all(|&thread: &usize| thread < all),
            "`threads` takes places in the list that `trace` gives"
        );
        threads.extend(0..if threads.is_empty() { all } else { 0 });
        threads.sort_unstable();
        threads.dedup();
        let to = parameters.to.unwrap_or(u64::MAX);
        ensure!(parameters.from <= to, "`from` is after `to`; swap them");
        Ok((threads, parameters.from, to))
    }

    fn names_of(
        &self,
        functions: impl Iterator<Item = FunctionId>,
    ) -> BTreeMap<FunctionId, std::borrow::Cow<'_, str>> {
        let functions: std::collections::BTreeSet<_> = functions.collect();
        functions.into_iter().map(|function| (function, printable(&self.names[function]))).collect()
    }

    fn timeline(&self, parameters: &Parameters) -> Result<Value> {
        let ((threads, from, to), cells) = (self.selection(parameters)?, parameters.cells.unwrap_or(1000));
        ensure!((1..=MAX_CELLS).contains(&cells), "`cells` goes from 1 to {MAX_CELLS}");
        ensure!(threads.len() <= MAX_THREADS, "ask for at most {MAX_THREADS} threads at once");
        let resolution = to.min(self.summary.query.span().end).saturating_sub(from) / cells;
        let mut tracks = self.summary.spans(&threads, from, to, resolution, false);
        let rows = parameters.depth.map_or(u16::MAX, |depth| depth.saturating_add(spans::CALLS));
        tracks.iter_mut().for_each(|spans| spans.retain(|span| span.row < rows));

        let all = || tracks.iter().flatten();
        let marks = all().filter(|span| span.row == spans::MARKS).map(|span| span.what);
        let marks: BTreeMap<_, _> =
            marks.map(|id| (id, printable(&self.summary.marks.name(id)).into_owned())).collect();
        let flat = |&Span { start, end, count, amount, what, row, flags }: &Span| {
            // A mark's value has more bits than JavaScript's numbers.
            let amount = if row == spans::MARKS { json!(amount.to_string()) } else { json!(amount) };
            json!([row, start, end, what, count, amount, flags])
        };
        let spans = threads
            .iter()
            .zip(&tracks)
            .map(|(thread, spans)| (thread, spans.iter().map(flat).collect::<Vec<_>>()));
        let names = self.names_of(all().filter(|span| span.row >= spans::CALLS).map(|span| span.what));
        Ok(json!({ "threads": spans.collect::<BTreeMap<_, _>>(), "names": names, "marks": marks }))
    }

    fn profile_of(&self, key: ProfileKey) -> Arc<Profile> {
        let mut last = self.last_profile.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let known = last.take().filter(|(known, _)| *known == key).map(|(_, profile)| profile);
        let ((threads, from, to), weight) = &key;
        let build = || Profile::new(self.summary.tree(threads, *from, *to), *weight, &self.labels);
        let profile = known.unwrap_or_else(|| Arc::new(build()));
        last.insert((key, profile)).1.clone()
    }

    fn profile(&self, parameters: &Parameters) -> Result<Value> {
        let weight = match &*parameters.weight {
            "" | "time" => Weight::Time,
            "cpu" => Weight::Cpu.check(self.summary.query.trace).map(|()| Weight::Cpu)?,
            _ => anyhow::bail!("`weight` is time or cpu"),
        };
        let (profile, search) =
            (self.profile_of((self.selection(parameters)?, weight)), parameters.search.to_lowercase());
        let matches =
            |id: FunctionId| search.is_empty() || printable(&self.names[id]).to_lowercase().contains(&search);
        let mut rows: Vec<_> = profile.functions.iter().filter(|row| matches(row.id)).collect();
        let key: fn(&FunctionRow) -> u64 = match &*parameters.sort {
            "" | "self" if weight == Weight::Cpu => |row| row.self_cpu_ns,
            "total" if weight == Weight::Cpu => |row| row.total_cpu_ns,
            "" | "self" => |row| row.self_ns,
            "total" => |row| row.total_ns,
            "calls" => |row| row.calls.unwrap_or(0),
            "mean" => |row| row.total_ns.checked_div(row.calls.unwrap_or(0)).unwrap_or(0),
            "wait" => |row| row.wait_ns,
            "name" => |_| 0,
            _ => anyhow::bail!("`sort` is one of self, total, calls, mean, wait and name"),
        };
        rows.sort_by_key(|row| (Reverse(key(row)), &self.names[row.id]));
        let (count, trace) = (rows.len(), self.summary.query.trace);
        rows.truncate(TABLE_ROWS);
        let hint = match parameters.search.parse::<Pattern>() {
            _ if count > 0 => None,
            Ok(pattern) if !(1..trace.functions.len() as u32).any(matches) => {
                Some(suggestions(&pattern, trace))
            }
            _ => Some("no such call is in this range".to_owned()),
        };
        let flame = profile.flame(&numbers(&parameters.root)?, &self.labels);
        let names = self
            .names_of(rows.iter().map(|row| row.id).chain(flame.iter().filter_map(|frame| frame.function)));
        let has_waiting = profile.functions.iter().any(|row| row.wait_ns > 0);
        Ok(json!({
            "total_ns": profile.total_ns(), "flame": flame, "functions": rows, "function_count": count, "hint": hint,
            "has_waiting": has_waiting, "weight": if weight == Weight::Cpu { "cpu" } else { "time" }, "sampled": weight.is_sampled(trace), "names": names,
        }))
    }

    fn function_id(&self, parameters: &Parameters) -> Result<FunctionId> {
        let id = parameters.function.and_then(|id| self.summary.query.trace.canonical().get(id as usize));
        id.copied().context("`function` takes an id that `profile` gives")
    }

    fn function(&self, parameters: &Parameters) -> Result<Value> {
        let (id, trace) = (self.function_id(parameters)?, self.summary.query.trace);
        let function = &trace.functions[id as usize];
        let source = source::of(function, &self.source_folder);
        Ok(json!({
            "name": printable(&self.names[id]), "full_name": printable(&Names::spellings(trace, function).full),
            "why_no_source": source.as_ref().err().map(|error| format!("{error:#}")), "source": source.ok(),
        }))
    }

    fn slowest(&self, parameters: &Parameters) -> Result<Value> {
        let (id, (threads, from, to), all) =
            (self.function_id(parameters)?, self.selection(parameters)?, &self.summary.query);
        let (from, to) = (from.max(all.from), to.min(all.to));
        let query = Query {
            threads: threads.iter().map(|&thread| all.threads[thread]).collect(),
            from,
            to,
            samples: false,
            ..all.clone()
        };
        let wanted: Vec<_> = (0..all.trace.functions.len()).map(|function| function == id as usize).collect();
        let slowest = Slowest::find(&query, &wanted, SLOWEST_CALLS);
        let mut answer = export::slowest::describe(&slowest, &query, self.names);
        for (index, it) in slowest.calls.iter().enumerate() {
            answer["calls"][index]["thread_index"] = threads[it.call.thread].into();
            for mark in answer["calls"][index]["marks"].as_array_mut().into_iter().flatten() {
                mark["value"] = mark["value"].to_string().into();
            }
        }
        Ok(answer)
    }
}

fn about(summary: &Summary) -> Value {
    let (query, trace, span) = (&summary.query, summary.query.trace, summary.query.span());
    let threads = query.threads.iter().zip(&summary.tracks).map(|(thread, track)| {
        let (info, depth) = (&thread.info, track.rows.saturating_sub(spans::CALLS));
        json!({ "pid": info.pid, "tid": info.tid, "name": printable(&info.name), "depth": depth, "events": thread.counts().events() })
    });
    let mut warnings = caveats::of(trace);
    warnings.extend(omissions::of(trace));
    warnings.extend((summary.cut_calls > 0).then(|| {
        let calls = text::counted(summary.cut_calls, "deeper call");
        format!("stacks stop at depth {}, with the time of {calls}", text::count(DEFAULT_DEPTH as u64))
    }));
    warnings.extend(
        trace
            .live
            .then(|| "the program is still running; this is the trace as it was when `view` started".into()),
    );
    let nothing_selected = summary.is_empty().then(|| "the selectors leave no call".into());
    let command: Vec<_> = trace.run.command.iter().map(|word| text::shell_word(word)).collect();
    json!({
        "command_line": command.join(" "), "start_ns": span.start, "end_ns": span.end, "events": trace.counts().events(),
        "threads": threads.collect::<Vec<_>>(), "overview": overview(summary), "warnings": warnings,
        "samples": trace.counts().sampled.samples, "has_cpu_time": trace.has_cpu_time(), "has_only_samples": trace.has_only_samples(),
        "why_empty": caveats::why_empty(trace).or(nothing_selected),
    })
}

/// For each cell of the whole time, about how many calls began in it, or samples if the timeline has those.
fn overview(summary: &Summary) -> Vec<u64> {
    let (span, mut cells) = (summary.query.span(), vec![0.0; OVERVIEW_CELLS as usize]);
    let width = (span.end - span.start).max(1) as f64 / OVERVIEW_CELLS as f64;
    let cell = |time: u64| {
        ((time.saturating_sub(span.start) as f64 / width) as usize).min(OVERVIEW_CELLS as usize - 1)
    };
    let (threads, quick): (Vec<_>, _) =
        ((0..summary.tracks.len()).collect(), summary.query.work() > REREAD_FOR_OVERVIEW);
    for threads in threads.chunks(MAX_THREADS) {
        let tracks = summary.spans(threads, span.start, span.end, width as u64 / 4, quick);
        for calls in tracks.iter().flatten().filter(|span| span.row >= spans::CALLS || is_sample(span)) {
            let covered =
                &mut cells[cell(calls.start)..=cell(if calls.count > 1 { calls.end } else { calls.start })];
            let share = calls.count as f64 / covered.len() as f64;
            covered.iter_mut().for_each(|cell| *cell += share);
        }
    }
    cells.into_iter().map(|calls| calls.ceil() as u64).collect()
}
