mod by_value;
mod locks;
mod rows;
mod table;

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::output::{self, json::Item};
use super::reading::Reading;
use crate::analysis::overhead;
use crate::analysis::weight::Weight;
use crate::select::{Query, ValueName};
use crate::text::printable;
use crate::trace::{FunctionId, Names, caveats};
use rows::{Column, Row, Rows};
use table::Layout;

/// List the calls and times of each function
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli report --sort max          # the functions with the slowest single calls
  tracer-cli report --focus handle_request --csv > functions.csv
  tracer-cli report --by key --sort p99  # after `record --probe` or `--capture`
  tracer-cli report --locks             # after `record --locks`

Total time includes callees, and counts recursion once. Min, mean, max and the percentiles are of
the calls that ended. After `record --sched`, total time is split into running, blocked and preempted.
CPU time needs `record --sample` or `--sched`. An estimate from samples starts with ~, and a function that was
only sampled has no calls or wall-clock times.")]
pub struct Arguments {
    /// The column to sort by; with samples, self-cpu unless this is given [default: self]
    #[arg(long, value_enum, value_name = "COLUMN")]
    sort: Option<Column>,
    /// List calls by the value of this argument, capture or mark
    ///
    /// `return` is the result. The rows are sorted by total unless --sort is given.
    #[arg(long, value_name = "NAME")]
    by: Option<ValueName>,
    /// List locks by the waiting that they caused, and who held them
    #[arg(long, conflicts_with_all = ["by", "sort"])]
    locks: bool,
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

impl Arguments {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(if self.all || self.json || self.csv { usize::MAX } else { 40 })
    }

    pub fn run(self) -> Result<()> {
        self.reading.run(|query, names| {
            if self.locks {
                return self.report_locks(query, names);
            }
            if let Some(by) = &self.by {
                return self.report_by(by, query, names);
            }
            let trace = query.trace;
            if trace.has_only_links() {
                caveats::why_no_calls(trace).into_iter().for_each(output::say);
            }
            let sort =
                self.sort.unwrap_or(if trace.has_samples() { Column::SelfCpu } else { Column::SelfTime });
            ensure!(
                trace.has_waiting() || !matches!(sort, Column::Running | Column::Blocked | Column::Preempted),
                "the trace has no time off the CPU to sort by; `record --sched` records it"
            );
            if matches!(sort, Column::SelfCpu | Column::TotalCpu) {
                Weight::Cpu.check(trace)?;
            }
            let rows = Rows::gather(query);
            let listed = rows::best(rows.iter(), sort, self.limit(), names);
            if self.json {
                output::json::print_lists(
                    [("functions", &mut rows.described(&listed, names, Item::of))],
                    &output::json::with_caveats(json!({}), query, names),
                )
            } else if self.csv {
                output::write_file(Path::new("-"), |out| {
                    write_csv(rows.described(&listed, names, csv_row), out)
                })
            } else {
                output::print(|out| table::write(&rows, &listed, names, Layout::whole(trace), out))?;
                overhead::remarks(query.trace, query.compensation_ps.is_some())
                    .into_iter()
                    .for_each(output::say);
                Ok(())
            }
        })
    }
}

/// Writes a short table of the `limit` functions with most CPU time of their own or, if the trace has no CPU time,
/// with most self time. Returns the function whose calls are best worth comparing: of those that were traced throughout
/// and called often, the one with most time.
pub fn write_top_functions(
    query: &Query,
    names: &Names,
    limit: usize,
    out: &mut dyn Write,
) -> Result<Option<FunctionId>> {
    let sort = if query.trace.has_cpu_time() { Column::SelfCpu } else { Column::SelfTime };
    let rows = Rows::gather(query);
    let total = |row: &Row| row.total_cpu_ns.or(row.total_ns).unwrap_or(0);
    let least = rows.iter().map(|row| total(&row)).max().unwrap_or(0) / 100;
    let comparable = rows.iter().filter(|row| !row.throttled && row.calls >= Some(10) && total(row) > least);
    let busiest = comparable.max_by_key(total).map(|row| row.id);
    let listed = rows::best(rows.iter().filter(|row| sort.of(row) > Some(0)), sort, limit, names);
    table::write(&rows, &listed, names, Layout::brief(query.trace), out)?;
    Ok(busiest)
}

/// A spreadsheet would run text that starts like a formula.
fn csv_cell(text: &str) -> String {
    format!("{}{}", if text.starts_with(['=', '+', '-', '@']) { "'" } else { "" }, printable(text))
}

fn csv_row(row: Row) -> Row {
    let cell = |text: String| csv_cell(&text);
    Row { name: cell(row.name), file: row.file.map(cell), module: row.module.map(cell), ..row }
}

fn write_csv<R: Default + Serialize>(mut rows: impl Iterator<Item = R>, out: &mut dyn Write) -> Result<()> {
    // The writer makes a header only along with a row, and a table without rows needs one too.
    let mut sample = Vec::new();
    csv::Writer::from_writer(&mut sample).serialize(R::default())?;
    out.write_all(sample.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default())?;
    let mut out = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    rows.try_for_each(|row| out.serialize(row))?;
    Ok(out.flush()?)
}
