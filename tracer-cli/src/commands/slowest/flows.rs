//! `slowest --flows`.

use std::cmp::Reverse;
use std::io::Write;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Arguments, FIGURES, figures};
use crate::analysis::histogram::Histogram;
use crate::analysis::links::chain::{self, Step};
use crate::analysis::links::{Flow, Links, Point};
use crate::commands::output::{self, HEADING};
use crate::describe::waits as to_json;
use crate::select::Query;
use crate::text::{counted, duration, moment};
use crate::trace::{FlowKind, FunctionId, Labelled, Names, TableNames};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    /// From tracer_flow_begin to the end of the call that has tracer_flow_end
    Job,
    /// From pthread_create to the last event of the new thread
    Thread,
    /// From fork to the last event of the child's first thread
    Fork,
}

/// A flow that has both of its sides.
#[derive(Clone, Copy)]
struct Whole<'a> {
    flow: &'a Flow,
    from: Point,
    to: Point,
}

impl Whole<'_> {
    fn end(&self) -> u64 {
        self.flow.work_end.unwrap_or(0).max(self.to.time)
    }

    fn ns(&self) -> u64 {
        self.end().saturating_sub(self.from.time)
    }
}

struct Ranking<'a> {
    links: &'a Links<'a>,
    query: &'a Query<'a>,
    names: &'a Names<'a>,
    kind: FlowKind,
    slowest: Vec<Whole<'a>>,
    queueing: Histogram,
    work: Histogram,
    /// How many flows lack their ends, and their beginnings.
    not_taken_up: u64,
    not_begun: u64,
}

impl Arguments {
    pub(super) fn rank_flows(mut self, kind: Kind) -> Result<()> {
        // No function is named, so the first word is the trace.
        if let Some(first) = self.function.take() {
            ensure!(
                self.reading.trace.is_none(),
                "--flows takes no function; --focus chooses flows by where they begin or end, and --flows=KIND by their kind"
            );
            self.reading.trace = Some(first.text.into());
        }
        let (kind, lack) = match kind {
            Kind::Job => (
                FlowKind::Job,
                "call tracer_flow_begin and tracer_flow_end from tracer.h, or give --flows=thread or --flows=fork",
            ),
            Kind::Thread => (
                FlowKind::Thread,
                "that takes a traced call on both sides of pthread_create, or `record --locks`",
            ),
            Kind::Fork => {
                (FlowKind::Fork, "that takes a traced call on both sides of fork, or `record --locks`")
            }
        };
        self.reading.run(|query, names| {
            let links = Links::read(query.trace);
            let ranking = Ranking::new(&links, query, names, kind, self.limit);
            if self.json {
                output::json::print(&output::json::with_caveats(ranking.to_json(), query, names))?;
            } else if ranking.queueing.count() > 0 {
                output::print(|out| ranking.print(out))?;
            }
            ranking.warnings().into_iter().for_each(output::warn);
            ensure!(
                self.json || ranking.queueing.count() > 0,
                "no flow of a {} is whole in the selected part: {lack}",
                kind.label()
            );
            Ok(())
        })
    }
}

impl<'a> Ranking<'a> {
    fn new(
        links: &'a Links<'a>,
        query: &'a Query<'a>,
        names: &'a Names<'a>,
        kind: FlowKind,
        limit: usize,
    ) -> Self {
        let (slowest, queueing, work) = Default::default();
        let mut ranking =
            Ranking { links, query, names, kind, slowest, queueing, work, not_taken_up: 0, not_begun: 0 };
        for flow in links.selected_flows(query).into_iter().filter(|flow| flow.kind == kind) {
            match (flow.from, flow.to) {
                (Some(from), Some(to)) if (Whole { flow, from, to }).ns() < query.rules.min_duration => {}
                (Some(from), Some(to)) => {
                    ranking.slowest.push(Whole { flow, from, to });
                    flow.queue_ns().into_iter().for_each(|ns| ranking.queueing.add(ns));
                    flow.work_ns().into_iter().for_each(|ns| ranking.work.add(ns));
                }
                (Some(_), None) => ranking.not_taken_up += 1,
                (None, _) => ranking.not_begun += 1,
            }
        }
        ranking.slowest.sort_by_key(|it| Reverse(it.ns()));
        ranking.slowest.truncate(limit);
        ranking
    }

    fn warnings(&self) -> Vec<String> {
        let (noun, mut warnings) = (self.kind.label(), Vec::new());
        for (count, lacking) in
            [(self.not_taken_up, "tracer_flow_end"), (self.not_begun, "tracer_flow_begin")]
        {
            if count > 0 {
                warnings.push(format!(
                    "no {lacking} is known for {}: it was not called or not recorded, or another {noun} had the same id at that time",
                    counted(count, noun)
                ));
            }
        }
        let unknown = self.queueing.count() - self.work.count();
        if unknown > 0 {
            warnings.push(format!(
                "the work of {} is unknown, so only the queueing counts; call tracer_flow_end in a traced function or a span that does one {noun} and ends",
                counted(unknown, noun)
            ));
        }
        warnings
    }

    /// What the thread that took it up did while it was queued, and then while it worked on it.
    fn paths(&self, it: &Whole) -> [Vec<FunctionId>; 2] {
        [it.from.time..it.to.time, it.to.time..it.end()].map(|times| match times.is_empty() {
            true => Vec::new(),
            false => chain::busiest_path(self.query, it.to.thread, &times),
        })
    }

    fn waits(&self, it: &Whole) -> Vec<Step<'a>> {
        chain::follow(self.links, self.query, it.to.thread, it.to.time..it.end())
    }

    fn path_at(&self, side: Point) -> Vec<FunctionId> {
        self.query.rules.shown_part(&self.links.path(side.path))
    }

    fn to_json(&self) -> Value {
        let side = |side: Point| {
            let (info, path) = (self.links.info(side.thread), to_json::path(&self.path_at(side), self.names));
            json!({ "pid": info.pid, "tid": info.tid, "thread": info.name, "time_ns": side.time, "path": path })
        };
        let flow = |it: &Whole| {
            let [queue_path, work_path] = self.paths(it).map(|path| to_json::path(&path, self.names));
            json!({
                "id": it.flow.id, "duration_ns": it.ns(), "queue_ns": it.flow.queue_ns(), "work_ns": it.flow.work_ns(),
                "from": side(it.from), "to": side(it.to), "queue_path": queue_path, "work_path": work_path,
                "waits": to_json::steps(&self.waits(it), self.links, self.names),
            })
        };
        let spread = |all: &Histogram| {
            json!({
                "count": all.count(), "min_ns": all.min(), "mean_ns": all.mean(), "max_ns": all.max(),
                "p50_ns": all.percentile(50), "p90_ns": all.percentile(90), "p99_ns": all.percentile(99),
            })
        };
        json!({
            "kind": self.kind.label(), "flows": self.slowest.iter().map(flow).collect::<Value>(),
            "queue": spread(&self.queueing), "work": spread(&self.work),
            "without_end": self.not_taken_up, "without_begin": self.not_begun,
        })
    }

    fn print(&self, out: &mut dyn Write) -> Result<()> {
        writeln!(out, "{HEADING}{}{HEADING:#}\n", counted(self.queueing.count(), self.kind.label()))?;
        writeln!(
            out,
            "{HEADING}{:8}{}{HEADING:#}",
            "",
            FIGURES.map(|heading| format!("{heading:>12}")).concat()
        )?;
        for (name, all) in [("queueing", &self.queueing), ("work", &self.work)] {
            writeln!(out, "{name:8}  {}", figures(all).join("  "))?;
        }
        let names = &TableNames::new(self.names);
        let within = |words: &str, path: &[FunctionId]| match path {
            [] => String::new(),
            _ => format!("{words} {}", output::path(path, names)),
        };
        for (number, it) in (1..).zip(&self.slowest) {
            let ([from, to], [queue_path, work_path]) =
                ([it.from, it.to].map(|it| self.links.info(it.thread)), self.paths(it));
            let name = if self.kind == FlowKind::Job { format!("job {}", it.flow.id) } else { to.describe() };
            writeln!(
                out,
                "\n{HEADING}#{number}  {}{HEADING:#}, {name}, at {}",
                duration(it.ns()),
                moment(it.from.time)
            )?;
            writeln!(out, "    handed over by {}{}", from.describe(), within(" in", &self.path_at(it.from)))?;
            writeln!(out, "    taken up by {}{}", to.describe(), within(" in", &self.path_at(it.to)))?;
            let queued = duration(it.flow.queue_ns().unwrap_or(0));
            writeln!(out, "    {queued:>10}  queueing{}", within(", while that thread was in", &queue_path))?;
            let worked = it.flow.work_ns().map_or("unknown".into(), duration);
            writeln!(out, "    {worked:>10}  work{}", within(", mostly in", &work_path))?;
            output::print_waits(out, &self.waits(it), "", 4, self.links, names)?;
        }
        Ok(())
    }
}
