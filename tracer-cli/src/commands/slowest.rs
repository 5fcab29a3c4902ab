mod flows;

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};

use super::output::json::with_caveats;
use super::output::words::describe_note;
use super::output::{self, FAINT, HEADING, NAME, NOTICE};
use super::reading::Reading;
use crate::analysis::histogram::Histogram;
use crate::analysis::links::Links;
use crate::analysis::links::chain::{self, Step};
use crate::analysis::slowest::{Cause, Explained, Slowest};
use crate::binary::Binaries;
use crate::describe::{self, slowest as json};
use crate::select::{Pattern, Query, suggestions};
use crate::text::{count, counted, duration, moment, printable};
use crate::trace::{Argument, TableNames, Trace, omissions};

/// Find a function's slowest calls, and why each was slower than usual
#[derive(clap::Args)]
#[command(mut_arg("compensate", |refused| refused.hide(true)))]
#[command(after_help = "Examples:
  tracer-cli slowest handle_request
  tracer-cli slowest 'Server::handle' -n 3 --thread 'worker*'
  tracer-cli slowest --flows            # jobs from tracer_flow_begin to the end of their work

A typical call is the mean of a few near the median. A recursive call counts as part of its outermost one.
After `record --locks` or `--sched`, a wait is followed to the thread that it was for.")]
pub struct Arguments {
    /// The function, as a pattern such as 'Server::handle*'
    #[arg(required_unless_present = "flows")]
    function: Option<Pattern>,
    /// Rank work that one thread hands to another, not calls [default: job]
    ///
    /// The time of each is split into queueing and work.
    #[arg(long, value_enum, value_name = "KIND", num_args = 0..=1, require_equals = true, default_missing_value = "job")]
    flows: Option<flows::Kind>,
    /// How many calls to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 5)]
    limit: usize,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        self.reading.selectors.need_true_times()?;
        if let Some(kind) = self.flows {
            return self.rank_flows(kind);
        }
        let function = self.function.as_ref().context("name a function, or give --flows")?;
        self.reading.run(|query, names| {
            let mut pattern = function.clone();
            let wanted = pattern.select(query.trace);
            ensure!(pattern.matched, suggestions(&pattern, query.trace));
            let slowest = Slowest::find(query, &wanted, self.limit);
            let has_waits = query.trace.counts().lock_waits > 0 || query.trace.has_waiting();
            let links = has_waits.then(|| Links::read(query.trace));
            let unfinished = match slowest.unfinished {
                (0, _) => String::new(),
                (calls, age) => format!(
                    "{} never ended, the oldest after {}; `tracer-cli stack` shows where",
                    counted(calls, "call"),
                    duration(age)
                ),
            };
            if self.json {
                let mut object = json::describe(&slowest, query, names);
                for (index, call) in slowest.calls.iter().enumerate() {
                    let waits = links
                        .as_ref()
                        .map(|links| describe::waits::steps(&waits_in(call, links, query), links, names));
                    object["calls"][index]["waits"] = waits.into();
                }
                output::json::print(&with_caveats(object, query, names))?;
            } else {
                let pattern = &function.text;
                let cure = match unfinished.is_empty() {
                    true if query.trace.has_samples() => {
                        "if it was only sampled, trace it with `record --patch=NAME`, or with `--probe NAME` if it cannot be patched; otherwise loosen the selectors"
                    }
                    true => "loosen the selectors",
                    false => &unfinished,
                };
                ensure!(
                    slowest.durations.count() > 0,
                    "no call of {pattern} ends in the selected part: {cure}"
                );
                output::print(|out| {
                    Ok(print(out, pattern, &slowest, links.as_ref(), query, &TableNames::new(names))?)
                })?;
            }
            (!unfinished.is_empty()).then(|| output::warn(unfinished));
            let matched = query
                .trace
                .functions
                .iter()
                .zip(wanted)
                .filter_map(|(it, is_wanted)| is_wanted.then_some(it));
            let mut binaries = Binaries::new(self.reading.debug_files.search()?);
            binaries.remark_on_tail_calls(query.trace, matched).into_iter().for_each(output::say);
            Ok(())
        })
    }
}

fn waits_in<'a>(it: &Explained, links: &'a Links, query: &Query) -> Vec<Step<'a>> {
    chain::follow(links, query, query.threads[it.call.thread].id, it.start..it.call.end)
}

fn print(
    out: &mut dyn Write,
    title: &str,
    slowest: &Slowest,
    links: Option<&Links>,
    query: &Query,
    names: &TableNames,
) -> io::Result<()> {
    let all = &slowest.durations;
    let nested = (slowest.nested > 0).then(|| format!(", with {} inside them", count(slowest.nested)));
    let title = printable(title);
    writeln!(
        out,
        "{HEADING}{title}{HEADING:#}: {}{}\n",
        counted(all.count(), "call"),
        nested.unwrap_or_default()
    )?;
    output::table(out, FIGURES, &[figures(all)])?;
    writeln!(out)?;
    print_histogram(out, all)?;
    for (number, call) in (1..).zip(&slowest.calls) {
        writeln!(out)?;
        print_call(out, number, call, slowest, query, names)?;
        if let Some(links) = links {
            output::print_waits(out, &waits_in(call, links, query), "", 4, links, names)?;
        }
        writeln!(out, "    {FAINT}open it with{FAINT:#} {}", json::selectors(call, query))?;
    }
    Ok(())
}

const FIGURES: [&str; 6] = ["MIN", "P50", "P90", "P99", "MAX", "      MEAN"];

fn figures(all: &Histogram) -> [String; 6] {
    let figures =
        [all.min(), all.percentile(50), all.percentile(90), all.percentile(99), all.max(), all.mean()];
    figures.map(|ns| format!("{:>10}", ns.map_or("-".into(), duration)))
}

fn print_histogram(out: &mut dyn Write, durations: &Histogram) -> io::Result<()> {
    const WIDTH: u64 = 40;
    let bars = durations.bars();
    let most = bars.iter().map(|bar| bar.1).max().unwrap_or(1);
    for (from, calls) in bars {
        let bar = "#".repeat((u128::from(calls) * u128::from(WIDTH)).div_ceil(most.into()) as usize);
        writeln!(out, "{:>10} {:>12}  {NAME}{bar}{NAME:#}", format!("{}+", duration(from)), count(calls))?;
    }
    Ok(())
}

fn print_call(
    out: &mut dyn Write,
    number: usize,
    it: &Explained,
    all: &Slowest,
    query: &Query,
    names: &TableNames,
) -> io::Result<()> {
    let (call, typical) = (it.call, all.typical);
    let (thread, extra) =
        (query.threads[call.thread].info.describe(), call.duration_ns.saturating_sub(typical.duration_ns));
    let more =
        if all.durations.count() > 1 { format!(", {} over typical", duration(extra)) } else { String::new() };
    writeln!(
        out,
        "{HEADING}#{number}  {}{HEADING:#}{more}, at {} in {thread}",
        duration(call.duration_ns),
        moment(it.start)
    )?;
    if let Some(arguments) = it.probed.arguments.as_deref().filter(|arguments| !arguments.is_empty()) {
        writeln!(out, "    {NOTICE}arguments {}{NOTICE:#}", Argument::list(arguments))?;
    }
    if let Some(outcome) = it.probed.outcome() {
        writeln!(out, "    {NOTICE}returns {outcome}{NOTICE:#}")?;
    }
    for (_, note) in &it.notes {
        writeln!(out, "    {NOTICE}{}{NOTICE:#}", describe_note(note))?;
    }
    if it.more_notes > 0 {
        writeln!(out, "    {FAINT}... and {}{FAINT:#}", counted(it.more_notes, "more mark"))?;
    }
    for cause in &it.causes {
        let path = output::path(&cause.path, names);
        let time = format!("+{}", duration(cause.extra_ns));
        writeln!(out, "    {time:>10}  {path}  {FAINT}{}{FAINT:#}", calls(cause, query.trace))?;
        if let Some(first) = cause.departure.filter(|first| first.depth + 1 < cause.path.len()) {
            let name = names.get(cause.path[first.depth]);
            let calls = against_typical(first.calls, first.typical_calls);
            writeln!(
                out,
                "    {:>10}  the path departs at {NAME}{name}{NAME:#}  {FAINT}{calls}{FAINT:#}",
                ""
            )?;
        }
    }
    for (what, ns, usual) in [
        ("blocked", it.waiting.blocked_ns, typical.waiting.blocked_ns),
        ("preempted", it.waiting.preempted_ns, typical.waiting.preempted_ns),
        ("waiting for the collector", it.collector_wait_ns, 0),
    ] {
        if ns > usual && ns - usual >= extra / 20 {
            writeln!(out, "    {:>10}  of that was spent {NOTICE}{what}{NOTICE:#}", duration(ns - usual))?;
        }
    }
    if !it.sampled_causes.is_empty() {
        writeln!(out, "    {FAINT}on the CPU, by its {}:{FAINT:#}", counted(it.samples, "sample"))?;
    }
    for cause in &it.sampled_causes {
        let path = output::path(&cause.path, names);
        writeln!(out, "    {:>10}  {path}", format!("~{}", duration(cause.extra_ns)))?;
    }
    if call.end - it.start < call.duration_ns {
        let shown = duration(call.end - it.start);
        writeln!(
            out,
            "    {NOTICE}only its last {shown} are explained: it was suspended, or events are missing{NOTICE:#}"
        )?;
    }
    Ok(())
}

fn calls(cause: &Cause, trace: &Trace) -> String {
    let calls = counted(cause.calls, "call");
    let is_throttled = omissions::throttled(trace).iter().any(|(id, _)| cause.path.last() == Some(id));
    if cause.path.len() == 1 {
        "itself".into()
    } else if is_throttled {
        format!("{calls} before it was throttled; in later calls its time is its caller's")
    } else {
        against_typical(cause.calls, cause.typical_calls)
    }
}

fn against_typical(made: u64, typical: f64) -> String {
    let calls = counted(made, "call");
    match typical {
        0.0 => format!("{calls}, typically none"),
        usual if usual == made as f64 => format!("{calls} as usual, but slower"),
        usual if usual < 10.0 && usual.fract() > 0.0 => format!("{calls}, typically {usual:.1}"),
        usual => format!("{calls}, typically {}", count(usual.round() as u64)),
    }
}
