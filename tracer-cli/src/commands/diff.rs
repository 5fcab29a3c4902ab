use std::cmp::Reverse;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::output::{self, FAINT, HEADING, NAME, say, warn};
use super::reading::{self, DebugFiles, Naming, Selectors};
use crate::analysis::compare::{Figures, change};
use crate::analysis::diff::{Diff, FunctionChange, PathChange};
use crate::analysis::weight::Weight;
use crate::export::flamegraph;
use crate::open;
use crate::text::{count, counted, duration, printable, quoted};
use crate::trace::{Names, caveats, omissions};

/// Compare two runs, by function and by path
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli diff tracer.data.old tracer.data          # the last two runs
  tracer-cli diff before after -o diff.svg
  tracer-cli diff before after --focus handle --fail-above 10%

Functions are matched by name, so the program may have been rebuilt. Calls are exact. A change of time is
noise if it is within --noise, 1% of the whole run or 1ms, or is due to the slowest 0.1% of a function's calls.")]
pub struct Arguments {
    /// The earlier trace
    before: PathBuf,
    /// The later trace
    after: PathBuf,
    /// Also draw a flamegraph of AFTER, red where it is slower and blue where faster; - is stdout
    #[arg(short, long, value_name = "FILE.svg")]
    output: Option<PathBuf>,
    /// Exit with status 1 if the run's or a function's total time has grown by more, and beyond noise
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// How much a time varies from run to run
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, default_value = "5%")]
    noise: f64,
    /// How many rows to have in each list [default: 15 in a table, else all]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// List all rows, and the functions that have not changed too
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selectors: Selectors,
    #[command(flatten)]
    naming: Naming,
    #[command(flatten)]
    debug_files: DebugFiles,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    number
        .filter(|number| (0.0..1e9).contains(number))
        .map(|number| number / 100.0)
        .ok_or("give a percentage, such as 10%")
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let svg_to_stdout = self.output.as_deref().is_some_and(output::is_stdout);
        ensure!(!(svg_to_stdout && self.json), "--json and -o - would both write to stdout; give -o a file");
        let (paths, search) = ([&self.before, &self.after], self.debug_files.search()?);
        let traces = [open::open(paths[0], &search)?, open::open(paths[1], &search)?];
        let query = |side: usize| match caveats::why_empty(&traces[side]) {
            Some(why) => Err(anyhow::anyhow!(why)).with_context(|| quoted(paths[side])),
            None => self.selectors.query(&traces[side]).with_context(|| quoted(paths[side])),
        };
        let queries = [query(0)?, query(1)?];
        let trees = queries.each_ref().map(|query| reading::call_tree(query, Weight::Time, false));
        let diff = Diff::new(
            queries.each_ref(),
            trees.each_ref(),
            &Names::across(traces.each_ref(), self.naming.names),
            self.noise,
        );

        let warnings = traces.iter().zip(paths).flat_map(|(trace, path)| {
            let caveats = omissions::of(trace).into_iter().chain(caveats::of(trace));
            caveats.map(|caveat| format!("{}: {caveat}", quoted(path)))
        });
        let warnings: Vec<_> = warnings.collect();

        if self.json {
            print_json(&diff, self.limit.unwrap_or(usize::MAX), &warnings)?;
        } else if !svg_to_stdout {
            output::print(|out| Ok(self.print(out, &diff)?))?;
        }
        if let Some(path) = &self.output {
            ensure!(
                diff.whole()[1] > 0,
                "there is nothing to draw: no selected call has any time; loosen the selectors"
            );
            let title = format!("{} to {}", quoted(paths[0]), quoted(paths[1]));
            output::write_file(path, |out| {
                flamegraph::difference(&diff, &title, out)?.into_iter().for_each(output::warn);
                Ok(())
            })?;
            (!svg_to_stdout).then(|| say(format!("wrote {}; open it in a browser", quoted(path))));
        }
        warnings.iter().for_each(warn);
        self.fail_above.map_or(Ok(()), |fraction| gate(&diff, fraction))
    }

    fn print(&self, out: &mut dyn Write, diff: &Diff) -> io::Result<()> {
        let ([before, after], limit) =
            (diff.whole(), if self.all { usize::MAX } else { self.limit.unwrap_or(15) });
        let verdict =
            if diff.noise.covers(before, after) { "within noise".into() } else { growth(before, after) };
        writeln!(
            out,
            "{HEADING}time in traced calls{HEADING:#}: {} to {}, {verdict}",
            duration(before),
            duration(after)
        )?;

        let differs = |it: &FunctionChange| {
            !it.total_is_noise || !it.self_is_noise || it.figures[0].calls != it.figures[1].calls
        };
        let mut functions: Vec<_> =
            by_change(diff).into_iter().filter(|it| self.all || differs(it)).collect();
        functions.sort_by_key(|it| !differs(it));
        let row = |it: &&FunctionChange| {
            let [before, after] = it.figures;
            let time = |noise: bool, before, after| {
                if noise { "~".into() } else { signed(change(before, after), duration) }
            };
            [
                time(it.self_is_noise, before.self_ns, after.self_ns),
                time(it.total_is_noise, before.total_ns, after.total_ns),
                if it.total_is_noise && !before.is_absent() && !after.is_absent() {
                    String::new()
                } else {
                    growth(before.total_ns, after.total_ns)
                },
                duration(after.total_ns),
                calls(it.figures),
                format!("{NAME}{}{NAME:#}", printable(&it.name)),
            ]
        };
        list(out, ["SELF", "TOTAL", "BY", "TO", "CALLS", "FUNCTION"], &functions, limit, row)?;
        let quiet = diff.functions.iter().filter(|it| !differs(it)).count() as u64;
        writeln!(
            out,
            "{FAINT}{} with the same calls, and times within noise (~){FAINT:#}",
            counted(quiet, "function")
        )?;

        let paths = diff.changed_paths();
        for (kind, time, heading) in [
            (PathChange::Appeared, "TOTAL", "PATHS THAT APPEARED"),
            (PathChange::Vanished, "TOTAL", "PATHS THAT VANISHED"),
            (PathChange::Changed, "SELF", "PATHS THAT CHANGED"),
        ] {
            let nodes: Vec<_> = paths.iter().filter(|path| path.1 == kind).map(|path| path.0).collect();
            list(out, [time, "CALLS", heading], &nodes, limit, |&node| {
                let is_noise = kind == PathChange::Changed && !diff.is_beyond_noise(node as usize);
                let time = if is_noise { "~".into() } else { signed(diff.time_change(node, kind), duration) };
                let path = output::path(diff.path_names(node).into_iter());
                [time, calls(diff.paths.figures[node as usize]), format!("{NAME}{path}{NAME:#}")]
            })?;
        }
        Ok(())
    }
}

/// Functions whose own time has changed most come first: they are the causes, and their callers the effects.
fn by_change(diff: &Diff) -> Vec<&FunctionChange> {
    let mut functions: Vec<_> = diff.functions.iter().collect();
    functions.sort_by_key(|it| {
        let [before, after] = it.figures;
        let own = before.self_ns.abs_diff(after.self_ns) * u64::from(!it.self_is_noise);
        Reverse((own, before.total_ns.abs_diff(after.total_ns)))
    });
    functions
}

fn list<T, const N: usize>(
    out: &mut dyn Write,
    headings: [&str; N],
    items: &[T],
    limit: usize,
    row: impl Fn(&T) -> [String; N],
) -> io::Result<()> {
    if !items.is_empty() {
        writeln!(out)?;
        output::table(out, headings, &items.iter().take(limit).map(row).collect::<Vec<_>>())?;
    }
    if items.len() > limit {
        writeln!(
            out,
            "{FAINT}... and {} more; --all lists them{FAINT:#}",
            count((items.len() - limit) as u64)
        )?;
    }
    Ok(())
}

fn signed(change: i64, format: fn(u64) -> String) -> String {
    format!("{}{}", if change < 0 { '-' } else { '+' }, format(change.unsigned_abs()))
}

fn growth(before: u64, after: u64) -> String {
    match (before, after) {
        (0, _) => "new".into(),
        (_, 0) => "gone".into(),
        _ => format!("{:+.0}%", (after as f64 / before as f64 - 1.0) * 100.0),
    }
}

fn calls([before, after]: [Figures; 2]) -> String {
    if before.calls == after.calls {
        count(after.calls)
    } else {
        format!("{} to {}", count(before.calls), count(after.calls))
    }
}

fn gate(diff: &Diff, fraction: f64) -> Result<()> {
    let grown = diff.regressions(fraction);
    let worst = grown.iter().take(3).map(|(name, [before, after])| {
        format!(
            "{} {} ({} to {})",
            name.unwrap_or("the whole run"),
            growth(*before, *after),
            duration(*before),
            duration(*after)
        )
    });
    let more = (grown.len() > 3).then(|| format!("{} more", grown.len() - 3));
    match worst.chain(more).collect::<Vec<_>>() {
        worst if worst.is_empty() => Ok(()),
        worst => bail!("slower than --fail-above allows: {}", worst.join(", ")),
    }
}

fn print_json(diff: &Diff, limit: usize, warnings: &[String]) -> Result<()> {
    let with = |mut object: Value, [before, after]: [Figures; 2]| {
        object["calls_delta"] = change(before.calls, after.calls).into();
        object["total_delta_ns"] = change(before.total_ns, after.total_ns).into();
        object["self_delta_ns"] = change(before.self_ns, after.self_ns).into();
        (object["before"], object["after"]) = (json!(before), json!(after));
        object
    };
    let functions = by_change(diff)
        .into_iter()
        .map(|it| with(json!({ "name": it.name, "within_noise": it.total_is_noise }), it.figures));
    let paths = diff.changed_paths().into_iter().map(|(node, kind)| {
        with(json!({ "path": diff.path_names(node), "change": kind }), diff.paths.figures[node as usize])
    });
    let [before, after] = diff.whole();
    output::json::print_lists(
        [("functions", &mut functions.take(limit)), ("paths", &mut paths.take(limit))],
        &json!({ "before_ns": before, "after_ns": after, "noise_floor_ns": diff.noise.floor_ns, "warnings": warnings }),
    )
}
