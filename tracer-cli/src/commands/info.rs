use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::output::words::describe_outcome;
use super::output::{self, HEADING};
use super::reading::Reading;
use crate::analysis::overhead::{Overhead, describe_samples};
use crate::os;
use crate::select::Query;
use crate::text::{self, count, duration, moment, printable};
use crate::trace::{
    Counts, Ending, Frame, Names, Note, Outcome, Share, Sink, Thread, Trace, caveats, omissions,
};

const LISTED_THREADS: usize = 40;

/// Say what a trace holds, and what it lacks
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli info service.trace
  tracer-cli info --json | jq .lost")]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Sink for Counts {
    fn enter(&mut self, frame: Frame) {
        self.entered(&frame);
    }

    fn exit(&mut self, _: u64, ending: Ending) {
        self.exited(ending);
    }

    fn note(&mut self, _: u64, note: Note) {
        self.noted(&note);
    }
}

struct TraceOverview<'a> {
    trace: &'a Trace,
    threads: Vec<(&'a Thread, Counts)>,
    all: Counts,
    span: std::ops::Range<u64>,
    bytes: u64,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let trace = self.reading.open()?;
        trace.check_bodies();
        self.reading.run_on(&trace, |query| {
            let names = &self.reading.names(&trace);
            let facts = TraceOverview::gather(query, os::size_on_disk(self.reading.path()));
            if self.json {
                output::json::print(&output::json::with_caveats(facts.json(), query, names))
            } else {
                output::print(|out| facts.print(out).and_then(|()| print_throttled(&trace, names, out)))
            }
        })?;
        omissions::unpatched(&trace).for_each(output::say);
        caveats::why_empty(&trace).into_iter().chain(caveats::of(&trace)).for_each(output::warn);
        Ok(())
    }
}

fn print_throttled(trace: &Trace, names: &Names, out: &mut dyn Write) -> Result<()> {
    let row = |(id, mean_ns): (_, Option<u64>)| {
        [mean_ns.map_or("-".into(), duration), printable(&names[id]).into()]
    };
    let mut rows: Vec<_> = omissions::throttled(trace).into_iter().map(row).collect();
    rows.sort_by(|a, b| a[1].cmp(&b[1]));
    if !rows.is_empty() {
        writeln!(out)?;
        output::table(out, ["MEAN", "THROTTLED FUNCTION (its calls and times are lower bounds)"], &rows)?;
    }
    Ok(())
}

impl<'a> TraceOverview<'a> {
    fn gather(query: &Query<'a>, bytes: u64) -> TraceOverview<'a> {
        let query = &query.with_samples();
        let counts = |thread: &Thread| {
            if query.is_unfiltered() {
                return thread.counts();
            }
            let mut counts = Counts::default();
            query.feed(thread, &mut counts);
            counts
        };
        let threads: Vec<_> = query.threads.iter().map(|&thread| (thread, counts(thread))).collect();
        let mut all: Counts = threads.iter().map(|(_, counts)| *counts).sum();
        all.lost = all.lost.saturating_add(query.trace.status.lost);
        TraceOverview { trace: query.trace, threads, all, span: query.span(), bytes }
    }

    fn state(&self) -> &'static str {
        match (self.trace.live, self.trace.status.finished) {
            (true, _) => "live",
            (_, true) => "finished",
            _ => "undrained",
        }
    }

    fn print(&self, out: &mut dyn Write) -> Result<()> {
        let (trace, all) = (self.trace, self.all);
        let mut line = |label: &str, value: &str| {
            if value.is_empty() { Ok(()) } else { writeln!(out, "{HEADING}{label:<10}{HEADING:#} {value}") }
        };
        line(
            "command",
            &trace.run.command.iter().map(|word| text::shell_word(word)).collect::<Vec<_>>().join(" "),
        )?;
        line("host", &printable(&trace.run.host))?;
        line("started", &text::date(trace.run.start_wall_ns))?;
        let outcome =
            trace.status.outcome.map(|outcome| format!("; the program {}", describe_outcome(outcome)));
        line("state", &format!("{}{}", self.state(), outcome.unwrap_or_default()))?;
        line(
            "time",
            &format!(
                "{}, from {} to {}",
                duration(self.span.end - self.span.start),
                moment(self.span.start),
                moment(self.span.end)
            ),
        )?;
        line("events", &format!("{} kept, {} lost", count(all.events()), count(all.lost)))?;
        let (unwound, unfinished) = (count(all.unwound.saturating_add(all.guessed)), count(all.unfinished));
        let functions = text::counted(trace.functions.len() as u64 - 1, "function");
        line(
            "calls",
            &format!("{} of {functions}; {unwound} unwound, {unfinished} unfinished", count(all.calls)),
        )?;
        let waited = (all.waited_ns > 0).then(|| format!("{} for the collector", duration(all.waited_ns)));
        line("waited", &waited.unwrap_or_default())?;
        let [blocked, preempted] = [all.waiting.blocked_ns, all.waiting.preempted_ns].map(duration);
        let off_cpu = (all.waiting.ns() > 0).then(|| format!("{blocked} blocked, {preempted} preempted"));
        line("off CPU", &off_cpu.unwrap_or_default())?;
        line("tracing", &Overhead::of(trace).map(|overhead| overhead.describe()).unwrap_or_default())?;
        line("budget", &trace.status.budget.describe().unwrap_or_default())?;
        line("samples", &describe_samples(trace, all.sampled).unwrap_or_default())?;
        let (ignored, sites) = (trace.status.ignored, trace.status.patched_sites);
        let recorded = (ignored > 0)
            .then(|| format!("{} of throttled or unselected calls", text::counted(ignored, "event")));
        let switched_off = (sites > 0)
            .then(|| format!("all events of {} that were switched off", text::counted(sites, "hook call")));
        line("left out", &Vec::from_iter(recorded.into_iter().chain(switched_off)).join(", and "))?;
        line("selectors", &omissions::selectors(&trace.selection))?;
        line("size", &text::bytes(self.bytes))?;
        for module in &trace.modules {
            line(
                "module",
                format!("{} {}", printable(&module.display_path()), text::hex(&module.build_id)).trim_end(),
            )?;
        }

        let mut threads = self.threads.clone();
        if threads.len() > LISTED_THREADS {
            threads.sort_by_key(|(_, counts)| std::cmp::Reverse((counts.events(), counts.sampled.samples)));
        }
        let rows = threads.iter().take(LISTED_THREADS).map(|(thread, counts)| {
            let (info, [events, lost]) = (&thread.info, [counts.events(), counts.lost].map(count));
            [
                info.pid.to_string(),
                info.tid.to_string(),
                events,
                lost,
                count(counts.sampled.samples),
                moment(thread.start()),
                moment(thread.end()),
                printable(&info.name).into(),
            ]
        });
        if !threads.is_empty() {
            writeln!(out)?;
            let headings = ["PID", "TID", "EVENTS", "LOST", "SAMPLES", "FROM", "TO", "NAME"];
            let shown =
                headings.map(|heading| (heading != "SAMPLES" || trace.has_samples()).then_some(heading));
            output::table_of(out, shown, &rows.collect::<Vec<_>>(), Clone::clone)?;
        }
        if threads.len() > LISTED_THREADS {
            writeln!(
                out,
                "... and {} with fewer events; --json lists them",
                text::counted((threads.len() - LISTED_THREADS) as u64, "more thread")
            )?;
        }
        Ok(())
    }

    fn json(&self) -> Value {
        let (trace, all) = (self.trace, self.all);
        let threads = self.threads.iter().map(|(thread, counts)| {
            json!({
                "pid": thread.info.pid, "tid": thread.info.tid, "name": thread.info.name,
                "events": counts.events(), "lost": counts.lost, "start_ns": thread.start(), "end_ns": thread.end(),
                "samples": counts.sampled.samples,
            })
        });
        let modules = trace
            .modules
            .iter()
            .map(|module| json!({ "path": module.display_path(), "build_id": text::hex(&module.build_id) }));
        let waiting = trace.has_waiting().then_some(all.waiting);
        let (exit_status, signal) = match trace.status.outcome {
            Some(Outcome::Exited(status)) => (Some(status), None),
            Some(Outcome::Killed { signal, .. }) => (None, Some(signal)),
            None => (None, None),
        };
        let budget = &trace.status.budget;
        let budget = budget.limit.map(|limit| {
            json!({
                "share": limit.fraction(), "throttled_functions": budget.dropped, "event_ns": f64::from(budget.event_ps) / 1e3,
                "share_before": budget.before.map(Share::fraction), "share_after": budget.after.map(Share::fraction),
            })
        });
        let mut facts = json!({
            "events": all.events(), "lost": all.lost, "skipped": trace.status.skipped,
            "left_out": trace.status.ignored, "patched_sites": trace.status.patched_sites, "budget": budget,
            "calls": all.calls, "unwound": all.unwound.saturating_add(all.guessed), "guessed": all.guessed,
            "unfinished": all.unfinished, "stray_exits": all.stray_exits, "collector_wait_ns": all.waited_ns,
            "blocked_ns": waiting.map(|it| it.blocked_ns), "preempted_ns": waiting.map(|it| it.preempted_ns),
            "probe_hits": all.hits,
            "lost_kernel_records": trace.status.lost_kernel_records,
            "start_ns": self.span.start, "end_ns": self.span.end, "run_start_unix_ns": trace.run.start_wall_ns,
            "state": self.state(), "exit_status": exit_status, "signal": signal,
            "run": format!("{:016x}", trace.run.id), "command": trace.run.command, "host": trace.run.host, "size_bytes": self.bytes,
            "threads": threads.collect::<Vec<_>>(), "modules": modules.collect::<Vec<_>>(),
        });
        let known = |ns: u64| trace.has_samples().then_some(ns);
        facts["samples"] = json!(all.sampled.samples);
        facts["sample_hz"] = json!(trace.status.sample_hz);
        facts["lost_samples"] = json!(trace.status.lost_samples);
        facts["incomplete_samples"] = json!(all.sampled.incomplete);
        facts["sampled_cpu_ns"] = json!(known(all.sampled.cpu_ns));
        facts["sampled_overhead_ns"] = json!(known(all.sampled.overhead_ns));
        facts
    }
}
