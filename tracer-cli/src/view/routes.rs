//! What the page can ask about a trace. docs/viewer.md lists the routes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::arrows::{Arrows, SelectedLinks};
use super::cache::Last;
use super::call_list::CallList;
use super::parameters::{Parameters, PatternLists, Selection};
use super::profile::Profile;
use super::search::{self, Search};
use super::source::Sources;
use super::spans::{self, Span};
use super::steps::{Drawn, Step};
use super::summarizer::Summarizer;
use super::summary::Summary;
use super::{about, neighbours, values};
use crate::analysis::slowest::{Cause, Slowest};
use crate::analysis::tree::Labels;
use crate::analysis::weight::Weight;
use crate::select::Query;
use crate::text::{printable, short_forms};
use crate::trace::{FunctionId, Names, ShortNames, Trace};
use crate::{binary, describe};

const MAX_CELLS: u64 = 8192;
const MAX_THREADS: usize = 256;
pub const TABLE_ROWS: usize = 300;
const SLOWEST_CALLS: usize = 10;
const LISTED_CALLS: usize = 100;
/// How long a partial answer to `trace` reads on first.
const READING_TIME: Duration = Duration::from_millis(400);

/// The trace under one set of selectors.
struct Selected<'a> {
    summarizer: Summarizer<'a>,
    about_whole: OnceLock<Value>,
    links: OnceLock<SelectedLinks>,
    /// Sorting, searching and zooming the flamegraph all ask for the same profile again. The last part of the key
    /// is how much had been read.
    profile: Last<(Selection, Weight, f64), Profile>,
}

impl<'a> Selected<'a> {
    fn new(query: Query<'a>, progress: &'a (dyn Fn(u64) + Sync)) -> Selected<'a> {
        Selected {
            summarizer: Summarizer::new(query, progress),
            about_whole: OnceLock::new(),
            links: OnceLock::new(),
            profile: Last::default(),
        }
    }

    fn summary(&self, parameters: &Parameters) -> Arc<Summary<'a>> {
        if parameters.partial { self.summarizer.summary_so_far() } else { self.summarizer.summary_by(None) }
    }
}

pub struct Routes<'a> {
    trace: &'a Trace,
    pub(super) names: &'a Names<'a>,
    short_names: ShortNames<'a, Vec<String>>,
    labels: Labels<'a>,
    sources: Sources,
    /// Under the command line's selectors, and under the page's as well. Only one of the latter is kept, so that
    /// memory stays bounded.
    as_given: Arc<Selected<'a>>,
    narrowed: Last<PatternLists, Selected<'a>>,
    search: Last<String, Search>,
    arrows: OnceLock<Arrows<'a>>,
}

impl<'a> Routes<'a> {
    /// Nothing is read until it is asked for.
    pub fn new(
        query: Query<'a>,
        progress: &'a (dyn Fn(u64) + Sync),
        names: &'a Names<'a>,
        source_folder: PathBuf,
    ) -> Routes<'a> {
        Routes {
            trace: query.trace,
            names,
            short_names: ShortNames::new(names, names.functions(), short_forms),
            labels: Labels::new(&query, names),
            sources: Sources::new(source_folder),
            as_given: Arc::new(Selected::new(query.with_samples(), progress)),
            narrowed: Last::default(),
            search: Last::default(),
            arrows: OnceLock::new(),
        }
    }

    pub fn finding_binaries_with(mut self, search: binary::Search) -> Routes<'a> {
        self.sources.find_binaries_with(search);
        self
    }

    pub fn read_all(&self) {
        self.as_given.summarizer.summary_by(None);
    }

    pub(super) fn query(&self) -> &Query<'a> {
        &self.as_given.summarizer.query
    }

    /// `None` if there is no such route.
    pub fn answer(&self, route: &str, parameters: &Parameters) -> Option<Result<Value>> {
        let answer = match route {
            "trace" => Self::about,
            "timeline" => Self::timeline,
            "links" => Self::links,
            "profile" => Self::profile,
            "callers" => Self::callers,
            "function" => Self::function,
            "location" => Self::location,
            "slowest" => Self::slowest,
            "durations" => Self::durations,
            "call" => Self::call,
            _ => return None,
        };
        Some(answer(self, parameters))
    }

    fn selected(&self, parameters: &Parameters) -> Result<Arc<Selected<'a>>> {
        let lists = parameters.pattern_lists();
        if lists.iter().all(String::is_empty) {
            return Ok(self.as_given.clone());
        }
        self.narrowed.get_or_make(lists, || Ok(Selected::new(parameters.narrow(self.query())?, &|_| {})))
    }

    fn search(&self, parameters: &Parameters) -> Result<Arc<Search>> {
        let text = parameters.search.trim();
        self.search.get_or_make(text.into(), || Ok(Search::new(text, self.trace, self.names)))
    }

    /// Adds the names of the functions that an answer has ids of, and which of those the search matches.
    fn with_names(
        &self,
        mut answer: Value,
        ids: impl Iterator<Item = FunctionId>,
        parameters: &Parameters,
    ) -> Result<Value> {
        let ids: BTreeSet<_> = ids.collect();
        self.short_names.prepare(ids.iter().copied());
        let forms = ids.iter().filter_map(|&id| Some((id, self.short_names.get(id)?)));
        let names = ids.iter().map(|&id| (id, printable(&self.names.get(id)).into_owned()));
        answer["names"] = json!(BTreeMap::from_iter(names));
        answer["short_names"] = json!(BTreeMap::from_iter(forms.filter(|(_, forms)| !forms.is_empty())));
        if !parameters.search.is_empty() {
            let search = self.search(parameters)?;
            answer["matches"] = ids.into_iter().filter(|&id| search.matches(id)).collect();
        }
        Ok(answer)
    }

    fn about(&self, parameters: &Parameters) -> Result<Value> {
        let selected = self.selected(parameters)?;
        let summary =
            selected.summarizer.summary_by(parameters.partial.then(|| Instant::now() + READING_TIME));
        if summary.share_read() < 1.0 {
            return Ok(about::describe(&summary));
        }
        Ok(selected.about_whole.get_or_init(|| about::describe(&summary)).clone())
    }

    fn timeline(&self, parameters: &Parameters) -> Result<Value> {
        let (Selection { threads, from, to }, cells) =
            (parameters.selection(self.query())?, parameters.cells.unwrap_or(1000));
        ensure!((1..=MAX_CELLS).contains(&cells), "`cells` goes from 1 to {MAX_CELLS}");
        ensure!(threads.len() <= MAX_THREADS, "ask for at most {MAX_THREADS} threads at once");
        let selected = self.selected(parameters)?;
        selected.summarizer.read_next_from(from);
        let summary = selected.summary(parameters);
        let resolution = to.min(summary.query.span().end).saturating_sub(from) / cells;
        let mut tracks = summary.spans(&threads, from, to, resolution, false);
        let rows = parameters.depth.map_or(u16::MAX, |depth| depth.saturating_add(spans::CALLS));
        tracks.iter_mut().for_each(|spans| spans.retain(|span| span.row < rows));

        let all = || tracks.iter().flatten();
        let marks = all().filter(|span| span.row == spans::MARKS).map(|span| span.what);
        let marks: BTreeMap<_, _> =
            marks.map(|id| (id, printable(&summary.marks.name(id)).into_owned())).collect();
        let spans = threads
            .iter()
            .zip(&tracks)
            .map(|(thread, spans)| (thread, Vec::from_iter(spans.iter().map(flat))));
        let answer = json!({ "threads": spans.collect::<BTreeMap<_, _>>(), "marks": marks });
        self.with_names(
            answer,
            all().filter(|span| span.row >= spans::CALLS).map(|span| span.what),
            parameters,
        )
    }

    fn links(&self, parameters: &Parameters) -> Result<Value> {
        let (query, selection) = (self.query(), parameters.selection(self.query())?);
        let span = selection.to.min(query.span().end).saturating_sub(selection.from);
        let resolution = span / parameters.cells.unwrap_or(1000).max(1);
        let selected = self.selected(parameters)?;
        let links = selected.links.get_or_init(|| self.arrows().select(&selected.summarizer.query));
        Ok(self.arrows().within(links, &selection, query, resolution))
    }

    fn arrows(&self) -> &Arrows<'a> {
        self.arrows.get_or_init(|| Arrows::new(self.query(), self.names))
    }

    /// With how much of the trace had been read.
    fn profile_of(&self, parameters: &Parameters) -> Result<(Arc<Profile>, f64)> {
        let (weight, selection) = (parameters.weight(self.trace)?, parameters.selection(self.query())?);
        let selected = self.selected(parameters)?;
        let summary = selected.summary(parameters);
        let profile = selected.profile.get_or_make((selection.clone(), weight, summary.share_read()), || {
            let (tree, ended) = summary.tree(&selection);
            Ok(Profile::new(tree.compact(), &ended, weight, &self.labels))
        });
        Ok((profile?, summary.share_read()))
    }

    fn profile(&self, parameters: &Parameters) -> Result<Value> {
        let ((profile, read), search) = (self.profile_of(parameters)?, self.search(parameters)?);
        let mut rows: Vec<_> = profile.functions.iter().filter(|row| search.matches(row.id)).collect();
        let count = rows.len();
        profile.keep_first(TABLE_ROWS, &mut rows, &parameters.sort, parameters.reverse, self.names)?;
        let flame = profile.frames(&parameters.root()?, parameters.inverted, &self.labels);
        let best = search.best(&profile, self.query(), self.names);
        let answer = json!({
            "total_ns": profile.total_ns(), "flame": flame, "functions": rows, "function_count": count,
            "hint": (count == 0).then(|| search.hint(self.trace)),
            "has_waiting": profile.functions.iter().any(|row| row.wait_ns > 0),
            "weight": profile.weight.to_possible_value().map(|value| value.get_name().to_owned()),
            "sampled": profile.weight.is_sampled(self.trace), "read": read,
            "best_match": best, "matching_threads": search.threads(self.query()),
        });
        let ids = rows.iter().map(|row| row.id).chain(flame.iter().filter_map(|frame| frame.function));
        self.with_names(answer, ids, parameters)
    }

    fn callers(&self, parameters: &Parameters) -> Result<Value> {
        let (id, (profile, _)) = (parameters.function(self.trace)?, self.profile_of(parameters)?);
        let [mut callers, mut callees] = neighbours::of(&profile, id);
        let more = [&mut callers, &mut callees].map(|list| list.drain(TABLE_ROWS.min(list.len())..).count());
        let own = profile.functions.iter().find(|row| row.id == id).map(|row| row.times(profile.weight));
        let (self_ns, total_ns) = own.unwrap_or_default();
        let answer = json!({
            "callers": callers, "callees": callees, "more_callers": more[0], "more_callees": more[1],
            "self_ns": self_ns, "total_ns": total_ns, "sampled": profile.weight.is_sampled(self.trace),
        });
        self.with_names(answer, callers.iter().chain(&callees).filter_map(|it| it.function), parameters)
    }

    fn function(&self, parameters: &Parameters) -> Result<Value> {
        let (id, trace) = (parameters.function(self.trace)?, self.trace);
        let function = &trace.functions[id as usize];
        let source = self.sources.read(self.sources.locate(trace, function), parameters.lines);
        Ok(json!({
            "name": printable(&self.names[id]), "full_name": printable(&Names::spellings(trace, function).full),
            "why_no_source": source.as_ref().err().map(|error| format!("{error:#}")), "source": source.ok(),
        }))
    }

    /// What a tooltip or a menu needs to know of a function, without reading its file.
    fn location(&self, parameters: &Parameters) -> Result<Value> {
        let id = parameters.function(self.trace)?;
        let location = self.sources.locate(self.trace, &self.trace.functions[id as usize]);
        let answer = json!({
            "file": location.as_ref().map(|it| printable(&it.file)), "line": location.as_ref().map(|it| it.line),
            "pattern": search::pattern_for(id, self.trace, self.names),
        });
        self.with_names(answer, [id].into_iter(), parameters)
    }

    fn slowest(&self, parameters: &Parameters) -> Result<Value> {
        let (id, selection) = (parameters.function(self.trace)?, parameters.selection(self.query())?);
        let query = Query { samples: false, ..selection.of(&self.selected(parameters)?.summarizer.query) };
        let wanted: Vec<_> =
            (0..self.trace.functions.len()).map(|function| function == id as usize).collect();
        let slowest = Slowest::find(&query, &wanted, SLOWEST_CALLS);
        let (mut answer, mut ids) = (describe::slowest::describe(&slowest, &query, self.names), Vec::new());
        for (index, it) in slowest.calls.iter().enumerate() {
            let call = &mut answer["calls"][index];
            call["thread_index"] = selection.threads[it.call.thread].into();
            call["depth"] = it.call.depth.into();
            let (thread, times) = (query.threads[it.call.thread].id, it.start..it.call.end);
            (call["waits"], call["wait_lines"]) = self.arrows().chains(&query, thread, times);
            for mark in call["marks"].as_array_mut().into_iter().flatten() {
                mark["value"] = mark["value"].to_string().into();
            }
            for (key, causes) in [("causes", &it.causes), ("sampled_causes", &it.sampled_causes)] {
                for (index, Cause { path, .. }) in causes.iter().enumerate() {
                    call[key][index]["functions"] = json!(path);
                    ids.extend(path);
                }
            }
        }
        self.with_names(answer, ids.into_iter(), parameters)
    }

    fn durations(&self, parameters: &Parameters) -> Result<Value> {
        let (id, selection) = (parameters.function(self.trace)?, parameters.selection(self.query())?);
        let summary = self.selected(parameters)?.summarizer.summary_by(None);
        let durations = parameters.shortest..=parameters.longest.unwrap_or(u64::MAX);
        let (list, query) = (CallList::of(&summary, &selection, id, durations, LISTED_CALLS), &summary.query);
        let calls = list.calls().into_par_iter().map(|call| {
            json!({
                "thread_index": call.thread, "depth": call.depth, "start_ns": call.start, "end_ns": call.end, "duration_ns": call.duration_ns,
                "values": values::of(query, query.threads[call.thread], call.depth, call.start, call.end),
            })
        });
        let bars = list
            .histogram()
            .into_iter()
            .map(|(ns, calls)| json!({ "from_ns": ns.start(), "to_ns": ns.end(), "calls": calls }));
        Ok(
            json!({ "histogram": bars.collect::<Vec<_>>(), "matching": list.matching, "calls": calls.collect::<Vec<_>>() }),
        )
    }

    fn call(&self, parameters: &Parameters) -> Result<Value> {
        let summary = self.selected(parameters)?.summarizer.summary_by(None);
        let Some(Drawn { thread, span }) = self.find_call(&summary, parameters)? else {
            return Ok(json!({ "call": null }));
        };
        let (query, depth) = (&summary.query, usize::from(span.row - spans::CALLS));
        let values = values::of(query, query.threads[thread], depth, span.start, span.end);
        let answer = json!({ "call": { "thread_index": thread, "span": flat(&span), "values": values } });
        self.with_names(answer, [span.what].into_iter(), parameters)
    }

    fn find_call(&self, summary: &Summary, parameters: &Parameters) -> Result<Option<Drawn>> {
        let selection = parameters.selection(self.query())?;
        let (Selection { from, to, .. }, function) = (selection.clone(), || parameters.function(self.trace));
        let current = match (&selection.threads[..], parameters.row, parameters.step) {
            (&[thread], Some(row), _) => summary.call_at(thread, row, from, to),
            (&[thread], None, None) => summary.innermost_call(thread, to),
            (_, None, Some(Step::Next | Step::Previous | Step::Slowest)) => None,
            _ => bail!(
                "a call is given by one thread in `threads`, its `row`, and its times in `from` and `to`"
            ),
        };
        Ok(match parameters.step {
            None => current,
            Some(Step::Parent) => current.and_then(|call| summary.parent(call)),
            Some(Step::Child) => current.and_then(|call| summary.first_child(call)),
            Some(Step::NextSibling) => current.and_then(|call| summary.sibling(call, true)),
            Some(Step::PreviousSibling) => current.and_then(|call| summary.sibling(call, false)),
            Some(Step::Next) => summary.call_of(function()?, current, from, true),
            Some(Step::Previous) => summary.call_of(function()?, current, to, false),
            Some(Step::Slowest) => CallList::slowest_call(summary, &selection, function()?)
                .and_then(|call| summary.call_at(call.thread, call.row(), call.start, call.end)),
        })
    }
}

fn flat(&Span { start, end, count, amount, what, row, flags }: &Span) -> Value {
    // A mark's value has more bits than JavaScript's numbers.
    let amount = if row == spans::MARKS { json!(amount.to_string()) } else { json!(amount) };
    json!([row, start, end, what, count, amount, flags])
}
