use std::cmp::Reverse;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use rayon::prelude::*;
use serde_json::{Value, json};

use super::drawing;
use super::output::words::describe_outcome;
use super::output::{self, FAINT, HEADING, NAME, say, warn};
use super::reading::{self, DebugFiles, Naming, Selectors};
use super::verdict::{self, amount, growth, list};
use crate::analysis::compare::{Figures, change};
use crate::analysis::diff::{Diff, FunctionChange, Options, PathChange, Run, Verdict};
use crate::analysis::weight::Weight;
use crate::export::flamegraph;
use crate::open;
use crate::text::{count, counted, map_in_batches, quoted};
use crate::trace::{FunctionId, Outcome, TableNames, Trace, caveats, omissions};

/// Compare two runs, by function and by path
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli diff tracer.data.old tracer.data          # the last two runs
  tracer-cli diff before after -o diff.svg
  tracer-cli diff before after --focus handle --fail-above 10%
  tracer-cli diff --before old-* --after new-* --weight cpu --fail-above 10%

Functions are matched by name, so the program may have been rebuilt. Calls are exact. Times are adjusted for
preemption and for the machine's changes of speed, and a change counts if it is beyond the noise that the runs show.")]
pub struct Arguments {
    /// The earlier trace
    #[arg(required_unless_present_any = ["runs_before", "runs_after"])]
    before: Option<PathBuf>,
    /// The later trace
    #[arg(required_unless_present_any = ["runs_before", "runs_after"])]
    after: Option<PathBuf>,
    /// Several earlier traces, in place of BEFORE
    #[arg(long = "before", value_name = "TRACE", num_args = 1.., requires = "runs_after", conflicts_with = "before")]
    runs_before: Vec<PathBuf>,
    /// Several later traces, in place of AFTER
    #[arg(long = "after", value_name = "TRACE", num_args = 1.., requires = "runs_before", conflicts_with = "before")]
    runs_after: Vec<PathBuf>,
    /// What to measure; cpu needs `record --sample` or `--sched`
    #[arg(long, value_parser = weight_parser(), default_value = "time")]
    weight: Weight,
    /// Also draw a flamegraph of the changes; - is stdout
    ///
    /// It shows AFTER, in red where that is slower and in blue where it is faster.
    #[arg(short, long, value_name = "FILE.svg")]
    output: Option<PathBuf>,
    /// Exit with status 1 if anything has grown by more, such as 10%
    ///
    /// That is the total of the run or of any function, and the growth must be beyond noise.
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// The least noise to assume, whatever the runs show [default: 5%, or 0% for calls]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    noise: Option<f64>,
    /// How much slower the whole machine may be in one run than in another [default: 50%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    drift: Option<f64>,
    /// Ignore changes below this share of the whole run [default: 2%, or 1% for calls]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    min_share: Option<f64>,
    /// How many rows to list in each table [default: 15, or all in JSON]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// List all rows, with the functions that have not changed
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

fn weight_parser() -> impl TypedValueParser<Value = Weight> {
    PossibleValuesParser::new(["time", "cpu", "calls"]).try_map(|name| Weight::from_str(&name, false))
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let svg_to_stdout = self.output.as_deref().is_some_and(output::is_stdout);
        ensure!(!(svg_to_stdout && self.json), "--json and -o - would both write to stdout; give -o a file");
        let sides: [Vec<_>; 2] = [
            self.before.iter().chain(&self.runs_before).collect(),
            self.after.iter().chain(&self.runs_after).collect(),
        ];
        let (paths, search) = (sides.concat(), self.debug_files.search()?);
        // The process ends with the command, and freeing large traces takes a while.
        let traces: &[Trace] = open::open_all(&paths, &search)?.leak();
        let weight = common_weight(self.weight, traces, &paths)?;
        let mut runs = Vec::new();
        for (trace, path) in traces.iter().zip(&paths) {
            let query = self.selectors.query(trace).with_context(|| quoted(path))?;
            // Paths leave out untraced callers here, so that it does not matter which run has throttled those.
            runs.push(Run { tree: reading::tree_of(&weight.query(&query), false).compact(), query });
        }
        let diff = Diff::new(runs.split_at(sides[0].len()).into(), self.options(weight));
        let selection = drawing::describe_selection(&runs[runs.len() - 1].query);
        drop(runs);
        let (verdict, names) =
            (self.fail_above.map(|limit| diff.verdict(limit)), TableNames::new(&diff.names));

        let warnings = warnings(traces, &paths);

        if self.json {
            print_json(&diff, verdict.as_ref(), self.limit.unwrap_or(usize::MAX), &warnings)?;
        } else if !svg_to_stdout {
            output::print(|out| Ok(self.print(out, &diff, &names, verdict.as_ref())?))?;
        }
        if let Some(path) = &self.output {
            ensure!(
                diff.whole_weights()[1] > 0,
                "there is nothing to draw: no selected call has any time; loosen the selectors"
            );
            let [before, after] = sides.map(|paths| match paths[..] {
                [only] => quoted(only),
                _ => format!("{} and {} more", quoted(paths[0]), paths.len() - 1),
            });
            let title = [vec![format!("{before} to {after}")], selection].concat().join(", ");
            output::write_file(path, |out| {
                flamegraph::difference(&diff, &title, out)?.into_iter().for_each(warn);
                Ok(())
            })?;
            (!svg_to_stdout).then(|| say(format!("wrote {}; open it in a browser", quoted(path))));
        }
        warnings.iter().for_each(warn);
        verdict.map_or(Ok(()), |verdict| verdict::enforce(&diff, &names, &verdict))
    }

    fn options(&self, weight: Weight) -> Options {
        let usual = Options::new(weight);
        Options {
            weight,
            names: self.naming.names,
            noise: self.noise.unwrap_or(usual.noise),
            drift: self.drift.unwrap_or(usual.drift),
            min_share: self.min_share.unwrap_or(usual.min_share),
        }
    }

    fn print(
        &self,
        out: &mut dyn Write,
        diff: &Diff,
        names: &TableNames,
        verdict: Option<&Verdict>,
    ) -> io::Result<()> {
        let limit = if self.all { usize::MAX } else { self.limit.unwrap_or(15) };
        print_whole(out, diff)?;
        self.print_functions(out, diff, names, limit)?;
        print_paths(out, diff, names, limit)?;
        verdict.map_or(Ok(()), |verdict| verdict::print(out, diff, names, verdict, limit))
    }

    fn print_functions(
        &self,
        out: &mut dyn Write,
        diff: &Diff,
        names: &TableNames,
        limit: usize,
    ) -> io::Result<()> {
        let differs = |it: &FunctionChange| {
            let has_other_calls = !it.is_throttled && it.figures[0].calls != it.figures[1].calls;
            !it.total_is_noise || !it.self_is_noise || has_other_calls
        };
        let (mut functions, quiet): (Vec<_>, Vec<_>) =
            by_change(diff).into_par_iter().partition(|&place| differs(&diff.function(place)));
        functions.extend(quiet.iter().filter(|_| self.all));
        names.prepare(&functions[..limit.min(functions.len())]);
        let row = |&place: &FunctionId| {
            let it = &diff.function(place);
            let [own, total] = diff.weights(it);
            let shown = |is_noise: bool, [before, after]: [u64; 2]| {
                if is_noise { "~".into() } else { signed(change(before, after), amount(diff)) }
            };
            let is_in_both = it.figures.iter().all(|side| !side.is_absent());
            [
                shown(it.self_is_noise, own),
                shown(it.total_is_noise, total),
                if it.total_is_noise && is_in_both { String::new() } else { growth(total) },
                amount(diff)(total[1]),
                if it.is_throttled { "throttled".into() } else { calls(it.figures) },
                format!("{NAME}{}{NAME:#}", names.get(place)),
            ]
        };
        list(out, ["SELF", "TOTAL", "BY", "TO", "CALLS", "FUNCTION"], &functions, limit, row)?;
        let quiet = counted(quiet.len() as u64, "function");
        let times = if diff.weight == Weight::Calls { "" } else { ", and times within noise (~)" };
        writeln!(out, "{FAINT}{quiet} with the same calls{times}{FAINT:#}")
    }
}

/// What several traces have in common is said once.
fn warnings(traces: &[Trace], paths: &[&PathBuf]) -> Vec<String> {
    let mut all: Vec<(String, Vec<String>)> = Vec::new();
    let outcomes: Vec<_> = traces.iter().map(|trace| trace.status.outcome.map(describe_outcome)).collect();
    for ((trace, path), outcome) in traces.iter().zip(paths).zip(&outcomes) {
        let has_failed = !matches!(trace.status.outcome, None | Some(Outcome::Exited(0)));
        let ending = outcome.as_ref().filter(|_| has_failed && outcomes.iter().any(|other| other != outcome));
        let ending = ending
            .map(|it| format!("the program {it}, unlike in another run, so it may have done less work"));
        for caveat in omissions::of(trace).into_iter().chain(caveats::of(trace)).chain(ending) {
            match all.iter_mut().find(|(known, _)| *known == caveat) {
                Some((_, paths)) => paths.push(quoted(path)),
                None => all.push((caveat, vec![quoted(path)])),
            }
        }
    }
    all.into_iter().map(|(caveat, paths)| format!("{}: {caveat}", paths.join(", "))).collect()
}

/// The weight that all traces have, and in the same way.
pub fn common_weight(wanted: Weight, traces: &[Trace], paths: &[&PathBuf]) -> Result<Weight> {
    let mut weight = wanted;
    for (trace, path) in traces.iter().zip(paths) {
        if let Some(why) = caveats::why_empty(trace) {
            bail!("{}: {why}", quoted(path));
        }
        weight = reading::choose_weight(weight, trace).with_context(|| quoted(path))?;
    }
    let first_that = |is_sampled| traces.iter().position(|trace| weight.is_sampled(trace) == is_sampled);
    if let (Some(with), Some(without)) = (first_that(true), first_that(false)) {
        bail!(
            "{} has samples and {} has none, so their CPU times do not compare; record both with --sample",
            quoted(paths[with]),
            quoted(paths[without])
        );
    }
    Ok(weight)
}

fn print_whole(out: &mut dyn Write, diff: &Diff) -> io::Result<()> {
    let title = match diff.weight {
        Weight::Calls => "calls",
        Weight::Cpu if diff.is_sampled => "sampled CPU time",
        Weight::Cpu => "CPU time in traced calls",
        _ => "time in traced calls",
    };
    let (whole, [runs_before, runs_after]) = (diff.whole_weights(), diff.runs);
    let [before, after] = whole.map(amount(diff));
    let judged = if diff.noise.covers(&diff.whole) { "within noise".into() } else { growth(whole) };
    write!(out, "{HEADING}{title}{HEADING:#}: {before} to {after}, {judged}")?;
    if diff.runs != [1, 1] {
        write!(out, " (means of {runs_before} and {runs_after} runs)")?;
    }
    writeln!(out)?;
    verdict::corrections(diff).iter().try_for_each(|line| writeln!(out, "{FAINT}{line}{FAINT:#}"))
}

fn print_paths(out: &mut dyn Write, diff: &Diff, names: &TableNames, limit: usize) -> io::Result<()> {
    let paths = diff.changed_paths();
    for (kind, time, heading) in [
        (PathChange::Appeared, "TOTAL", "PATHS THAT APPEARED"),
        (PathChange::Vanished, "TOTAL", "PATHS THAT VANISHED"),
        (PathChange::Changed, "SELF", "PATHS THAT CHANGED"),
    ] {
        let nodes: Vec<_> = paths.iter().filter(|path| path.1 == kind).map(|path| path.0).collect();
        list(out, [time, "CALLS", heading], &nodes, limit, |&node| {
            let is_noise = kind == PathChange::Changed && !diff.is_beyond_noise(node as usize);
            let weight =
                if is_noise { "~".into() } else { signed(diff.path_change(node, kind), amount(diff)) };
            let path = output::path(&diff.paths.functions(node), names);
            [weight, calls(diff.paths.figures[node as usize]), path]
        })?;
    }
    Ok(())
}

/// Functions whose own weight has changed most come first: they are the causes, and their callers the effects.
fn by_change(diff: &Diff) -> Vec<FunctionId> {
    let mut functions = Vec::from_iter(0..diff.functions().len() as FunctionId);
    functions.par_sort_by_cached_key(|&place| {
        let it = &diff.function(place);
        let [own, total] = diff.weights(it).map(|[before, after]| before.abs_diff(after));
        Reverse((if it.self_is_noise { 0 } else { own }, total))
    });
    functions
}

fn signed(change: i64, format: fn(u64) -> String) -> String {
    format!("{}{}", if change < 0 { '-' } else { '+' }, format(change.unsigned_abs()))
}

fn calls([before, after]: [Figures; 2]) -> String {
    if before.calls == 0 && after.calls == 0 {
        "-".into()
    } else if before.calls == after.calls {
        count(after.calls)
    } else {
        format!("{} to {}", count(before.calls), count(after.calls))
    }
}

fn print_json(diff: &Diff, verdict: Option<&Verdict>, limit: usize, warnings: &[String]) -> Result<()> {
    let with = |mut object: Value, [before, after]: [Figures; 2]| {
        object["calls_delta"] = change(before.calls, after.calls).into();
        object["total_delta_ns"] = change(before.total_ns, after.total_ns).into();
        object["self_delta_ns"] = change(before.self_ns, after.self_ns).into();
        (object["before"], object["after"]) = (json!(before), json!(after));
        output::json::Item::of(object)
    };
    let mut places = by_change(diff);
    places.truncate(limit);
    diff.names.prepare(places.iter().copied());
    let mut functions = map_in_batches(&places, |&place| {
        let it = diff.function(place);
        let adjusted = (!it.is_folded).then(|| verdict::estimate_json(diff, &it.total));
        with(
            json!({ "name": diff.names.get(place), "within_noise": it.total_is_noise, "adjusted": adjusted }),
            it.figures,
        )
    });
    let paths = diff.changed_paths().into_iter().map(|(node, kind)| {
        let path: Value = diff.paths.functions(node).into_iter().map(|place| diff.names.get(place)).collect();
        with(json!({ "path": path, "change": kind }), diff.paths.figures[node as usize])
    });
    let [before, after] = diff.paths.figures[0].map(|side| side.total_ns);
    let rest = json!({
        "before_ns": before,
        "after_ns": after,
        "noise_floor_ns": (diff.weight != Weight::Calls).then_some(diff.noise.floor as u64),
        "weight": diff.weight.to_possible_value().map(|value| value.get_name().to_owned()),
        "runs": diff.runs,
        "adjusted": verdict::estimate_json(diff, &diff.whole),
        "drift": diff.machine.drift,
        "preempted_shares": diff.machine.stalled,
        "verdict": verdict.map(|verdict| verdict::json(diff, verdict)),
        "warnings": warnings,
    });
    output::json::print_lists([("functions", &mut functions), ("paths", &mut paths.take(limit))], &rest)
}
