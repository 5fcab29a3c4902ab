//! `report --by`: a row for each function and value.

use std::cmp::Reverse;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, bail};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::json;

use super::rows::Column;
use super::{Arguments, csv_cell};
use crate::analysis::by_value::{Group, Groups, MAX_GROUPS};
use crate::commands::output::json::Item;
use crate::commands::output::{self, FAINT, NAME, words};
use crate::select::{Query, ValueName};
use crate::text::{count, counted};
use crate::trace::{FunctionId, Names, TableNames, Value};

#[derive(Default, Serialize)]
struct Row<V> {
    name: String,
    value: V,
    calls: u64,
    total_ns: u64,
    min_ns: Option<u64>,
    mean_ns: Option<u64>,
    max_ns: Option<u64>,
    p50_ns: Option<u64>,
    p90_ns: Option<u64>,
    p99_ns: Option<u64>,
}

impl<V> Row<V> {
    fn new(name: String, value: V, Group { calls, total_ns, durations }: &Group) -> Row<V> {
        let [p50_ns, p90_ns, p99_ns] = [50, 90, 99].map(|percent| durations.percentile(percent));
        let (min_ns, mean_ns, max_ns) = (durations.min(), durations.mean(), durations.max());
        Row {
            name,
            value,
            calls: *calls,
            total_ns: *total_ns,
            min_ns,
            mean_ns,
            max_ns,
            p50_ns,
            p90_ns,
            p99_ns,
        }
    }
}

/// The figure that a column sorts by, greatest first.
fn figure_of(column: Column) -> Result<fn(&Group) -> Option<u64>> {
    Ok(match column {
        Column::Total => |group| Some(group.total_ns),
        Column::Calls => |group| Some(group.calls),
        Column::Min => |group| group.durations.min(),
        Column::Mean => |group| group.durations.mean(),
        Column::Max => |group| group.durations.max(),
        Column::P50 => |group| group.durations.percentile(50),
        Column::P90 => |group| group.durations.percentile(90),
        Column::P99 => |group| group.durations.percentile(99),
        Column::Name => |_| None,
        _ => bail!("--by sorts by total, calls, min, mean, max, p50, p90, p99 or name"),
    })
}

impl Arguments {
    pub(super) fn report_by(&self, by: &ValueName, query: &Query, names: &Names) -> Result<()> {
        let figure = figure_of(self.sort.unwrap_or(Column::Total))?;
        let Groups { groups, left_out, .. } = Groups::gather(query, by)?;
        let mut groups: Vec<_> =
            groups.iter().map(|((function, value), group)| (*function, value, &**group)).collect();
        names.prepare(groups.iter().map(|it| it.0));
        groups.par_sort_by_cached_key(|&(id, value, group)| (Reverse(figure(group)), &names[id], value));
        let (listed, rest) = groups.split_at(self.limit().min(groups.len()));
        if self.json {
            let rows = &mut listed
                .iter()
                .map(|&(id, value, group)| Item::of(Row::new(names[id].into(), value.to_json(), group)));
            let about = json!({ "by": by.text, "calls_left_out": left_out });
            output::json::print_lists([("values", rows)], &output::json::with_caveats(about, query, names))?;
        } else if self.csv {
            output::write_file(Path::new("-"), |out| write_csv(listed, names, out))?;
        } else {
            output::print(|out| write_table(listed, rest.len(), names, out))?;
        }
        if left_out > 0 {
            let (limit, calls) = (count(MAX_GROUPS as u64), counted(left_out, "call"));
            output::warn(format!(
                "there are more than {limit} values, so {calls} are left out; narrow them with --where"
            ));
        }
        Ok(())
    }
}

fn write_csv(groups: &[(FunctionId, &Value, &Group)], names: &Names, out: &mut dyn Write) -> Result<()> {
    let rows = groups.iter().map(|&(id, value, group)| {
        let is_number =
            matches!(value, Value::Signed(_) | Value::Raw(_)) || value.as_float().is_some_and(f64::is_finite);
        let value = if is_number { value.to_string() } else { csv_cell(&value.unquoted()) };
        Row::new(csv_cell(&names[id]), value, group)
    });
    super::write_csv(rows, out)
}

fn write_table(
    groups: &[(FunctionId, &Value, &Group)],
    more: usize,
    names: &Names,
    out: &mut dyn Write,
) -> Result<()> {
    let names = TableNames::prepared(names, groups.iter().map(|it| it.0));
    let cells = |&(id, value, group): &(FunctionId, &Value, &Group)| {
        let (row, time) = (Row::new(names.get(id).into(), value, group), |ns| words::time(ns, false));
        let [total, min, mean, p50, p99, max] =
            [Some(row.total_ns), row.min_ns, row.mean_ns, row.p50_ns, row.p99_ns, row.max_ns].map(time);
        [count(row.calls), total, min, mean, p50, p99, max, format!("{NAME}{}{NAME:#}  {value}", row.name)]
    };
    let headings = ["CALLS", "TOTAL", "MIN", "MEAN", "P50", "P99", "MAX", "FUNCTION AND VALUE"];
    output::table_of(out, headings.map(Some), groups, cells)?;
    if more > 0 {
        writeln!(out, "{FAINT}... and {}; --all lists them{FAINT:#}", counted(more as u64, "more value"))?;
    }
    Ok(())
}
