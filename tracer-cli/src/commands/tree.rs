use std::cmp::Reverse;

use anyhow::{Result, ensure};
use serde_json::json;

use super::output::{self, FAINT, NAME};
use super::reading::{self, Reading};
use crate::analysis::inverted;
use crate::analysis::tree::Labels;
use crate::select::{Pattern, suggestions};
use crate::text::{count, counted, duration, printable};

/// Show the call tree, or the callers of a function
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli tree --depth 4
  tracer-cli tree --focus handle_request      # its callees
  tracer-cli tree --callers malloc            # who calls it, and how often by each path")]
pub struct Arguments {
    /// Start from these functions, and show who calls them
    #[arg(long, value_name = "PATTERN")]
    callers: Option<Pattern>,
    /// Put each process and thread at the root, instead of adding them up
    #[arg(long)]
    per_thread: bool,
    /// How many paths to list, those with most time first [default: 200 in a table, else all]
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

impl Arguments {
    pub fn run(mut self) -> Result<()> {
        self.reading.run(|query, names| {
            let wanted = self.callers.as_mut().map(|pattern| pattern.select(query.trace));
            if let Some(pattern) = &self.callers {
                ensure!(pattern.matched, suggestions(pattern, query.trace));
            }
            let mut tree = reading::call_tree(query, self.per_thread);
            if let Some(wanted) = &wanted {
                let callers = inverted::callers(&tree, wanted);
                if let Some(depth) = callers.cut_at {
                    output::warn(format!("there are so many paths that callers stop at depth {}", count(depth)));
                }
                tree = callers.tree;
            }
            let (totals, labels) = (tree.totals(|node| node.self_ns), Labels::new(query, names));
            // A caller never has less time than its callee, and comes before it, so the best nodes form a tree.
            let rank = |node: u32| (Reverse(totals[node as usize]), node);
            let mut ranks: Vec<_> = (1..tree.nodes.len() as u32).map(rank).collect();
            ranks.sort_unstable();
            let first_left_out = ranks.get(self.limit.unwrap_or(if self.all || self.json { usize::MAX } else { 200 }));
            let order = tree.in_order(|node| first_left_out.is_none_or(|first| rank(node) < *first), rank);
            let rows = order.iter().map(|&(node, depth)| {
                let (total_ns, node) = (totals[node as usize], &tree.nodes[node as usize]);
                (labels.text(node.label), depth, node.calls, total_ns, wanted.is_none().then_some(node.self_ns))
            });
            if self.json {
                let node = |(name, depth, calls, total_ns, self_ns)| {
                    json!({ "name": name, "depth": depth, "calls": calls, "total_ns": total_ns, "self_ns": self_ns })
                };
                let caveats = output::json::with_caveats(json!({}), query, names);
                return output::json::print_lists([("nodes", &mut rows.map(node))], &caveats);
            }
            let cells = rows.map(|(name, depth, calls, total_ns, self_ns)| {
                let share = format!("{:.1}", total_ns as f64 * 100.0 / totals[0].max(1) as f64);
                let name = format!("{}{NAME}{}{NAME:#}", output::indent(depth), printable(&name));
                [duration(total_ns), share, self_ns.map_or_else(|| "-".into(), duration), count(calls), name]
            });
            output::print(|out| {
                let last = if wanted.is_some() { "FUNCTION, THEN ITS CALLERS" } else { "FUNCTION" };
                output::table(out, ["TOTAL", "TOTAL%", "SELF", "CALLS", last], &cells.collect::<Vec<_>>())?;
                if order.len() < ranks.len() {
                    let more = counted((ranks.len() - order.len()) as u64, "more path");
                    writeln!(out, "{FAINT}... and {more} with less time; --all lists them{FAINT:#}")?;
                }
                Ok(())
            })
        })
    }
}
