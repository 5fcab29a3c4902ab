use std::cmp::Reverse;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;
use serde::Serialize;
use serde_json::json;

use super::output::{self, FAINT, NAME};
use super::reading::Reading;
use crate::analysis::overhead;
use crate::analysis::statistics;
use crate::text::{self, count, counted, printable};
use crate::trace::{FunctionId, Names, omissions};

/// List the calls and times of each function
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli report --sort max          # the functions with the slowest single calls
  tracer-cli report --focus handle_request --csv > functions.csv

Total time includes callees, and counts recursion once. Min, mean, max and the percentiles are of
the calls that ended. After `record --sched`, total time is split into running, blocked and preempted.")]
pub struct Arguments {
    /// The column to sort by
    #[arg(long, value_enum, default_value_t = Column::SelfTime, value_name = "COLUMN")]
    sort: Column,
    /// How many functions to list [default: 40 in a table, else all]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// List all functions
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Column {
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
}

#[derive(Serialize)]
struct Row {
    #[serde(skip)]
    id: FunctionId,
    /// Only filled in for the rows that may be listed.
    name: String,
    calls: u64,
    total_ns: u64,
    self_ns: u64,
    min_ns: Option<u64>,
    mean_ns: Option<u64>,
    max_ns: Option<u64>,
    p50_ns: Option<u64>,
    p90_ns: Option<u64>,
    p99_ns: Option<u64>,
    unwound: u64,
    unfinished: u64,
    file: Option<String>,
    line: Option<u32>,
    module: Option<String>,
    /// The parts of `total_ns` and `self_ns`, where the trace tells.
    running_ns: Option<u64>,
    blocked_ns: Option<u64>,
    preempted_ns: Option<u64>,
    self_running_ns: Option<u64>,
    self_blocked_ns: Option<u64>,
    self_preempted_ns: Option<u64>,
    /// Its calls and times are lower bounds.
    throttled: bool,
}

impl Column {
    fn of(self, row: &Row) -> Option<u64> {
        match self {
            Column::SelfTime => Some(row.self_ns),
            Column::Total => Some(row.total_ns),
            Column::Calls => Some(row.calls),
            Column::Min => row.min_ns,
            Column::Mean => row.mean_ns,
            Column::Max => row.max_ns,
            Column::P50 => row.p50_ns,
            Column::P90 => row.p90_ns,
            Column::P99 => row.p99_ns,
            Column::Running => row.running_ns,
            Column::Blocked => row.blocked_ns,
            Column::Preempted => row.preempted_ns,
            Column::Name => None,
        }
    }

    /// Sorts and names the best `limit` rows.
    fn put_first(self, limit: usize, rows: &mut [Row], names: &Names) {
        rows.sort_by_key(|row| Reverse(self.of(row)));
        let Some(last) = rows[..limit].last().map(|row| self.of(row)) else { return };
        let with_ties = rows.partition_point(|row| self.of(row) >= last);
        rows[..with_ties].iter_mut().for_each(|row| row.name = names[row.id].to_owned());
        rows[..with_ties].sort_by(|a, b| self.of(b).cmp(&self.of(a)).then_with(|| a.name.cmp(&b.name)));
    }
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        self.reading.run(|query, names| {
            let split = query.trace.has_waiting();
            ensure!(
                split || !matches!(self.sort, Column::Running | Column::Blocked | Column::Preempted),
                "the trace has no time off the CPU to sort by; `record --sched` records it"
            );
            let throttled: FxHashSet<_> =
                omissions::throttled(query.trace).into_iter().map(|it| it.0).collect();
            let rows = statistics::by_function(query).into_iter().map(|(id, statistics)| {
                let (function, durations) = (&query.trace.functions[id as usize], &statistics.durations);
                let (waiting, own, known) =
                    (statistics.waiting, statistics.self_waiting, |ns| split.then_some(ns));
                Row {
                    id,
                    name: String::new(),
                    calls: statistics.calls,
                    total_ns: statistics.total_ns,
                    self_ns: statistics.self_ns,
                    min_ns: durations.min(),
                    mean_ns: durations.mean(),
                    max_ns: durations.max(),
                    p50_ns: durations.percentile(50),
                    p90_ns: durations.percentile(90),
                    p99_ns: durations.percentile(99),
                    unwound: statistics.unwound,
                    unfinished: statistics.unfinished,
                    file: function.file.clone(),
                    line: function.line,
                    module: query.trace.module_of(function).map(|module| module.display_path()),
                    running_ns: known(statistics.total_ns.saturating_sub(waiting.ns())),
                    blocked_ns: known(waiting.blocked_ns),
                    preempted_ns: known(waiting.preempted_ns),
                    self_running_ns: known(statistics.self_ns.saturating_sub(own.ns())),
                    self_blocked_ns: known(own.blocked_ns),
                    self_preempted_ns: known(own.preempted_ns),
                    throttled: throttled.contains(&id),
                }
            });
            let mut rows: Vec<_> = rows.collect();
            let limit = self
                .limit
                .unwrap_or(if self.all || self.json || self.csv { usize::MAX } else { 40 })
                .min(rows.len());
            self.sort.put_first(limit, &mut rows, names);
            if self.json {
                let rows = &mut rows[..limit].iter().map(|row| json!(row));
                output::json::print_lists(
                    [("functions", rows)],
                    &output::json::with_caveats(json!({}), query, names),
                )
            } else if self.csv {
                output::write_file(Path::new("-"), |out| write_csv(rows.into_iter().take(limit), out))
            } else {
                output::print(|out| write_table(&rows, limit, out))?;
                overhead::remarks(query.trace, query.compensation_ps.is_some())
                    .into_iter()
                    .for_each(output::say);
                Ok(())
            }
        })
    }
}

fn write_csv(rows: impl Iterator<Item = Row>, out: &mut dyn Write) -> Result<()> {
    // A spreadsheet would run text that starts like a formula.
    let cell = |text: String| {
        format!("{}{}", if text.starts_with(['=', '+', '-', '@']) { "'" } else { "" }, printable(&text))
    };
    let mut out = csv::Writer::from_writer(out);
    for row in rows {
        out.serialize(Row {
            name: cell(row.name),
            file: row.file.map(cell),
            module: row.module.map(cell),
            ..row
        })?;
    }
    Ok(out.flush()?)
}

fn without_waiting<T>(cells: [T; 13]) -> [T; 10] {
    let [calls, total, _, _, _, own, share, min, mean, p50, p99, max, name] = cells;
    [calls, total, own, share, min, mean, p50, p99, max, name]
}

fn write_table(rows: &[Row], limit: usize, out: &mut dyn Write) -> Result<()> {
    let all_ns = rows.iter().map(|row| row.self_ns as f64).sum::<f64>().max(1.0);
    let time = |ns: Option<u64>| ns.map_or_else(|| "-".into(), text::duration);
    let cells = rows[..limit].iter().map(|row| {
        let remarks = [(row.unwound, "unwound"), (row.unfinished, "unfinished")]
            .into_iter()
            .filter(|(calls, _)| *calls > 0);
        let remarks: String =
            remarks.map(|(calls, remark)| format!(" {FAINT}({} {remark}){FAINT:#}", count(calls))).collect();
        let [total, own, min, mean, p50, p99, max] = [
            Some(row.total_ns),
            Some(row.self_ns),
            row.min_ns,
            row.mean_ns,
            row.p50_ns,
            row.p99_ns,
            row.max_ns,
        ]
        .map(time);
        let (share, name) = (format!("{:.1}", row.self_ns as f64 * 100.0 / all_ns), printable(&row.name));
        let parts = [row.running_ns, row.blocked_ns, row.preempted_ns];
        let [running, blocked, preempted] = parts.map(|ns| time(ns.filter(|&ns| ns > 0)));
        let (at_least, throttled) =
            if row.throttled { (">=", format!(" {FAINT}(throttled){FAINT:#}")) } else { Default::default() };
        [
            format!("{at_least}{}", count(row.calls)),
            total,
            running,
            blocked,
            preempted,
            own,
            share,
            min,
            mean,
            p50,
            p99,
            max,
            format!("{NAME}{name}{NAME:#}{throttled}{remarks}"),
        ]
    });
    let headings = [
        "CALLS",
        "TOTAL",
        "RUNNING",
        "BLOCKED",
        "PREEMPTED",
        "SELF",
        "SELF%",
        "MIN",
        "MEAN",
        "P50",
        "P99",
        "MAX",
        "FUNCTION",
    ];
    if rows.iter().any(|row| row.running_ns.is_some()) {
        output::table(out, headings, &cells.collect::<Vec<_>>())?;
    } else {
        output::table(out, without_waiting(headings), &cells.map(without_waiting).collect::<Vec<_>>())?;
    }
    if limit < rows.len() {
        writeln!(
            out,
            "{FAINT}... and {}; --all lists them{FAINT:#}",
            counted((rows.len() - limit) as u64, "more function")
        )?;
    }
    Ok(())
}
