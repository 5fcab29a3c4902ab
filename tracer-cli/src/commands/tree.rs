use std::cmp::Reverse;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;

use super::output::json::Item;
use super::output::{self, FAINT, NAME};
use super::reading::{self, Reading};
use crate::analysis::inverted;
use crate::analysis::tree::{Label, Labels, Tree};
use crate::analysis::weight::Weight;
use crate::select::{Pattern, Query, suggestions};
use crate::text::{count, counted, map_in_batches, printable};
use crate::trace::{Names, TableNames};

/// Show the call tree, or the callers of a function
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli tree --depth 4
  tracer-cli tree --focus handle_request      # its callees
  tracer-cli tree --weight cpu                # after `record --sample`; ~ marks an estimate
  tracer-cli tree --callers malloc            # who calls it, and how often by each path")]
pub struct Arguments {
    /// Start from these functions, and show who calls them
    #[arg(long, value_name = "PATTERN")]
    callers: Option<Pattern>,
    /// What to measure: wall-clock time, time off the CPU or on it
    #[arg(long, default_value = "time",
          value_parser = PossibleValuesParser::new(["time", "wait", "cpu"]).try_map(|it| Weight::from_str(&it, false)))]
    weight: Weight,
    /// Keep processes and threads apart
    #[arg(long)]
    per_thread: bool,
    /// How many paths to list, most time first [default: 200 in a table, else all]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// List all paths
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Print one JSON object, with the nodes depth first
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

struct Row {
    label: Label,
    depth: usize,
    /// A path that only samples have taken has none.
    calls: Option<u64>,
    /// The calls are a lower bound.
    is_throttled: bool,
    total_ns: u64,
    self_ns: Option<u64>,
}

impl Row {
    fn json(&self, labels: &Labels) -> Item {
        let Row { label, depth, calls, is_throttled, total_ns, self_ns } = self;
        Item::of(json!({
            "name": labels.text(*label), "depth": depth, "calls": calls, "throttled": is_throttled,
            "total_ns": total_ns, "self_ns": self_ns,
        }))
    }

    fn cells(&self, name: &str, all_ns: u64, is_sampled: bool) -> [String; 5] {
        let time = |ns: Option<u64>| output::words::time(ns, is_sampled);
        let share = format!("{:.1}", self.total_ns as f64 * 100.0 / all_ns.max(1) as f64);
        let calls = output::words::calls(self.calls, self.is_throttled);
        let name = format!("{}{NAME}{name}{NAME:#}", output::indent(self.depth));
        [time(Some(self.total_ns)), share, time(self.self_ns), calls, name]
    }
}

fn why_no_callers(query: &Query, weight: Weight, has_calls: bool) -> String {
    if has_calls {
        return format!(
            "the selected calls of that function have no {}; try --weight time",
            weight.meaning()
        );
    }
    let sampled = "; --weight cpu also has the functions that were only sampled";
    format!(
        "the selectors leave no call of that function; note that --depth counts from the outermost caller{}",
        if query.trace.has_samples() && weight != Weight::Cpu { sampled } else { "" }
    )
}

impl Arguments {
    pub fn run(mut self) -> Result<()> {
        let mut callers = self.callers.take();
        self.reading.run(|query, names| {
            let wanted = callers.as_mut().map(|pattern| pattern.select(query.trace));
            if let Some(pattern) = &callers {
                ensure!(pattern.matched, suggestions(pattern, query.trace));
            }
            let weight = reading::choose_weight(self.weight, query.trace)?;
            let tree = reading::call_tree(query, weight, self.per_thread);
            let Some(wanted) = wanted else {
                self.print(query, names, &tree, weight, false)?;
                reading::advise_on_weight(query, weight, &tree);
                return Ok(());
            };
            let callers = inverted::callers(&tree, &wanted, |node| weight.of(node));
            drop(tree);
            // A path without any of the weight is not listed.
            let has_weight = callers.tree.nodes.iter().any(|node| node.self_ns > 0);
            ensure!(
                callers.tree.nodes.len() > 1 && (has_weight || weight == Weight::Time),
                why_no_callers(query, weight, callers.tree.nodes.len() > 1)
            );
            if let Some(depth) = callers.cut_at {
                output::warn(format!("there are so many paths that callers stop at depth {}", count(depth)));
            }
            self.print(query, names, &callers.tree, weight, true)?;
            reading::advise_on_weight(query, weight, &callers.tree);
            Ok(())
        })
    }

    /// A tree that `is_inverted` has its weights as self times.
    fn print(
        &self,
        query: &Query,
        names: &Names,
        tree: &Tree,
        weight: Weight,
        is_inverted: bool,
    ) -> Result<()> {
        let totals = tree.totals(|node| if is_inverted { node.self_ns } else { weight.of(node) });
        let (labels, is_sampled) = (Labels::new(query, names), weight.is_sampled(query.trace));
        // A caller never has less time than its callee, and comes before it, so the best nodes form a tree.
        let rank = |node: u32| (Reverse(totals[node as usize]), node);
        let is_listed = |node: u32| weight == Weight::Time || totals[node as usize] > 0;
        let mut listed = Vec::from_iter((1..tree.nodes.len() as u32).filter(|&node| is_listed(node)));
        let limit = self.limit.unwrap_or(if self.all || self.json { usize::MAX } else { 200 });
        let first_left_out = (limit < listed.len())
            .then(|| rank(*listed.select_nth_unstable_by_key(limit, |&node| rank(node)).1));
        let order = tree
            .in_order(|node| is_listed(node) && first_left_out.is_none_or(|first| rank(node) < first), rank);

        let mut is_throttled = false;
        let rows = order.iter().map(|&(index, depth)| {
            let node = &tree.nodes[index as usize];
            // In an inverted tree, all calls are those of the function at the root.
            if depth == 0 || !is_inverted {
                is_throttled = labels.is_throttled(node.label);
            }
            let is_only_sampled = if is_inverted { node.calls == 0 } else { node.is_only_sampled() };
            Row {
                label: node.label,
                depth,
                calls: Some(node.calls).filter(|_| !(is_sampled && is_only_sampled)),
                is_throttled,
                total_ns: totals[index as usize],
                self_ns: (!is_inverted).then(|| weight.of(node)),
            }
        });
        let rows: Vec<_> = rows.collect();
        if self.json {
            labels.prepare(rows.iter().map(|row| row.label));
            let weight = weight.to_possible_value().map(|value| value.get_name().to_owned());
            let rest =
                output::json::with_caveats(json!({ "weight": weight, "sampled": is_sampled }), query, names);
            return output::json::print_lists(
                [("nodes", &mut map_in_batches(&rows, |row| row.json(&labels)))],
                &rest,
            );
        }
        let names = TableNames::prepared(names, rows.iter().filter_map(|row| row.label.function()));
        let cells = |row: &Row| match row.label {
            Label::Function(function) => row.cells(&names.get(function), totals[0], is_sampled),
            label => row.cells(&printable(&labels.text(label)), totals[0], is_sampled),
        };
        let [total, share, own] = match weight {
            Weight::Cpu => ["TOTAL-CPU", "CPU%", "SELF-CPU"],
            Weight::Wait => ["TOTAL-WAIT", "WAIT%", "SELF-WAIT"],
            Weight::Time | Weight::Calls => ["TOTAL", "TOTAL%", "SELF"],
        };
        let last = if is_inverted { "FUNCTION, THEN ITS CALLERS" } else { "FUNCTION" };
        output::print(|out| {
            output::table_of(out, [total, share, own, "CALLS", last].map(Some), &rows, cells)?;
            if order.len() < listed.len() {
                let more = counted((listed.len() - order.len()) as u64, "more path");
                writeln!(out, "{FAINT}... and {more} with less time; --all lists them{FAINT:#}")?;
            }
            Ok(())
        })
    }
}
