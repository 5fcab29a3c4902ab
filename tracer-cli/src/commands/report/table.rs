//! A report as text.

use std::io::Write;

use anyhow::Result;

use super::rows::{Row, Rows};
use crate::commands::output::{self, FAINT, NAME, words};
use crate::text::{count, counted};
use crate::trace::{FunctionId, Names, TableNames, Trace};

/// Which groups of columns a table has.
#[derive(Clone, Copy)]
pub struct Layout {
    cpu: bool,
    calls: bool,
    times: bool,
    waiting: bool,
    latencies: bool,
    /// Whether to say how many rows are left out.
    footer: bool,
}

impl Layout {
    /// All that the trace has figures for.
    pub fn whole(trace: &Trace) -> Layout {
        let (cpu, calls) = (trace.has_cpu_time(), !trace.has_only_samples());
        Layout {
            cpu,
            calls,
            times: calls,
            waiting: calls && trace.has_waiting(),
            latencies: calls,
            footer: true,
        }
    }

    /// The calls, and one kind of time.
    pub fn brief(trace: &Trace) -> Layout {
        let whole = Layout::whole(trace);
        Layout { times: !whole.cpu, waiting: false, latencies: false, footer: false, ..whole }
    }

    fn columns(self) -> [(&'static str, bool); 16] {
        [
            ("CALLS", self.calls),
            ("TOTAL", self.times),
            ("RUNNING", self.waiting),
            ("BLOCKED", self.waiting),
            ("PREEMPTED", self.waiting),
            ("SELF", self.times),
            ("SELF%", self.times),
            ("TOTAL-CPU", self.cpu),
            ("SELF-CPU", self.cpu),
            ("CPU%", self.cpu),
            ("MIN", self.latencies),
            ("MEAN", self.latencies),
            ("P50", self.latencies),
            ("P99", self.latencies),
            ("MAX", self.latencies),
            ("FUNCTION", true),
        ]
    }
}

fn name_with_remarks(row: &Row, names: &TableNames) -> String {
    let mut text = format!("{NAME}{}{NAME:#}", names.get(row.id));
    if row.throttled {
        text += &format!(" {FAINT}(throttled){FAINT:#}");
    }
    for (calls, remark) in [(row.unwound, "unwound"), (row.unfinished, "unfinished")] {
        if calls > 0 {
            text += &format!(" {FAINT}({} {remark}){FAINT:#}", count(calls));
        }
    }
    text
}

/// Writes the rows that are `listed`. Shares are of all rows.
pub fn write(
    rows: &Rows,
    listed: &[FunctionId],
    names: &Names,
    layout: Layout,
    out: &mut dyn Write,
) -> Result<()> {
    let (mut all, mut all_ns, mut all_cpu_ns) = (0, 0.0, 0.0);
    for row in rows.iter() {
        all += 1;
        all_ns += row.self_ns.unwrap_or(0) as f64;
        all_cpu_ns += row.self_cpu_ns.unwrap_or(0) as f64;
    }
    let names = TableNames::prepared(names, listed.iter().copied());
    let share = |ns: Option<u64>, all: f64| {
        ns.map_or("-".into(), |ns| format!("{:.1}", ns as f64 * 100.0 / all.max(1.0)))
    };
    let time = |ns: Option<u64>| words::time(ns, false);
    let part = |ns: Option<u64>| time(ns.filter(|&ns| ns > 0));
    let cells = |&id: &FunctionId| {
        let row = rows.get(id);
        [
            words::calls(row.calls, row.throttled),
            time(row.total_ns),
            part(row.running_ns),
            part(row.blocked_ns),
            part(row.preempted_ns),
            time(row.self_ns),
            share(row.self_ns, all_ns),
            words::time(row.total_cpu_ns, row.samples.is_some()),
            words::time(row.self_cpu_ns, row.samples.is_some()),
            share(row.self_cpu_ns, all_cpu_ns),
            time(row.min_ns),
            time(row.mean_ns),
            time(row.p50_ns),
            time(row.p99_ns),
            time(row.max_ns),
            name_with_remarks(&row, &names),
        ]
    };
    let headings = layout.columns().map(|(heading, is_shown)| is_shown.then_some(heading));
    output::table_of(out, headings, listed, cells)?;
    if layout.footer && listed.len() < all {
        let more = counted((all - listed.len()) as u64, "more function");
        writeln!(out, "{FAINT}... and {more}; --all lists them{FAINT:#}")?;
    }
    Ok(())
}
