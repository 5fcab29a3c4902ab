//! What `diff` says of its judgement: what it corrected for, and why `--fail-above` failed or passed.

use std::io::{self, Write};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::output::{self, FAINT, HEADING, NAME};
use crate::analysis::diff::{Diff, ENOUGH_RUNS, Estimate, Finding, Outcome, Verdict};
use crate::analysis::weight::Weight;
use crate::text::{count, counted, duration};
use crate::trace::TableNames;

/// Smaller corrections are not worth a line.
const MIN_NOTED_CORRECTION: f64 = 0.03;
const NAMED_IN_AN_ERROR: usize = 3;

/// How to write an amount of the weight that is compared.
pub fn amount(diff: &Diff) -> fn(u64) -> String {
    if diff.weight == Weight::Calls { count } else { duration }
}

pub fn growth([before, after]: [u64; 2]) -> String {
    match (before, after) {
        (0, 0) => String::new(),
        (0, _) => "new".into(),
        (_, 0) => "gone".into(),
        _ => format!("{:+.0}%", (after as f64 / before as f64 - 1.0) * 100.0),
    }
}

/// A table of the first `limit` items, if there are any.
pub fn list<T, const N: usize>(
    out: &mut dyn Write,
    headings: [&str; N],
    items: &[T],
    limit: usize,
    row: impl Fn(&T) -> [String; N],
) -> io::Result<()> {
    if !items.is_empty() {
        writeln!(out)?;
        output::table(out, headings, &Vec::from_iter(items.iter().take(limit).map(row)))?;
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

/// What was taken out of the figures before they were judged, in words.
pub fn corrections(diff: &Diff) -> Vec<String> {
    let (machine, mut lines) = (diff.machine, Vec::new());
    if machine.stalled.iter().any(|&share| share >= MIN_NOTED_CORRECTION) {
        let [before, after] = machine.stalled.map(|share| share * 100.0);
        let cause = if diff.has_switches {
            "beyond the preemption that was recorded, stalls seem"
        } else {
            "preemption seems"
        };
        lines.push(format!(
            "{cause} to have taken {before:.0}% and {after:.0}% of that, which does not count as a change"
        ));
    }
    if machine.drift.abs() >= MIN_NOTED_CORRECTION {
        let cause = if machine.drift_is_programs {
            "which is so large or so steady that it counts as the program's; alternate the runs to rule out the machine"
        } else {
            "which is put down to the machine (--drift)"
        };
        lines.push(format!(
            "most functions' times per call changed by {:+.0}% together, {cause}",
            machine.drift * 100.0
        ));
    }
    let folded = diff.functions().filter(|it| it.is_folded).count() as u64;
    if folded > 0 && diff.weight == Weight::Calls {
        lines.push(format!("calls of {} are left out on both sides", counted(folded, "throttled function")));
    } else if folded > 0 {
        lines.push(format!(
            "on both sides, callers have the time of {}",
            counted(folded, "throttled function")
        ));
    }
    lines
}

fn name_of(finding: &Finding, names: &TableNames) -> String {
    finding.function.map_or("the whole run".into(), |place| names.get(place).into())
}

fn weights_of(finding: &Finding) -> [u64; 2] {
    [finding.estimate.before, finding.estimate.after].map(|weight| weight.round() as u64)
}

pub fn print(
    out: &mut dyn Write,
    diff: &Diff,
    names: &TableNames,
    verdict: &Verdict,
    rows: usize,
) -> io::Result<()> {
    // Rounding undoes the error of dividing the user's figure by a hundred.
    let (limit, amount) = ((verdict.limit * 1e8).round() / 1e6, amount(diff));
    let floor = amount(diff.noise.floor as u64);
    let (word, reason) = match verdict.outcome {
        Outcome::Failed => ("failed", format!("these grew by more than {limit}%, and beyond noise")),
        Outcome::Unclear => {
            ("passed, but unclear", format!("noise could hide growth of more than {limit}% in these"))
        }
        Outcome::Passed => (
            "passed",
            format!(
                "nothing grew by more than {limit}%, by more than {floor} (--min-share), and beyond noise"
            ),
        ),
    };
    writeln!(out, "\n{HEADING}{word}{HEADING:#}: {reason}")?;
    list(
        out,
        ["BY", "NOISE", "FROM", "TO", "FUNCTION (adjusted figures)"],
        &verdict.findings,
        rows,
        |finding| {
            let (estimate, weights) = (&finding.estimate, weights_of(finding));
            let margin = if finding.is_tail { estimate.tail_margin } else { diff.noise.of(estimate) };
            let noise = match weights[0] {
                0 => String::new(),
                before => format!("{:.0}%", margin / before as f64 * 100.0),
            };
            let mut name = format!("{NAME}{}{NAME:#}", name_of(finding, names));
            if finding.is_tail {
                name += &format!("  {} in new slow calls", duration(estimate.tail as u64));
            }
            [growth(weights), noise, amount(weights[0]), amount(weights[1]), name]
        },
    )?;
    if verdict.outcome == Outcome::Unclear {
        let cure = match diff.runs {
            runs if runs.iter().all(|&runs| runs >= ENOUGH_RUNS) => "more runs".into(),
            _ => format!("{ENOUGH_RUNS} or more runs for each of --before and --after"),
        };
        let is_preempted =
            !diff.has_switches && diff.machine.stalled.iter().any(|&share| share >= MIN_NOTED_CORRECTION);
        let switches = if is_preempted { "; with `record --sched`, preemption is known exactly" } else { "" };
        writeln!(out, "{FAINT}to tell, give {cure}, or longer ones{switches}{FAINT:#}")?;
    }
    Ok(())
}

/// An error if the gate has failed, which names the worst.
pub fn enforce(diff: &Diff, names: &TableNames, verdict: &Verdict) -> Result<()> {
    if verdict.outcome != Outcome::Failed {
        return Ok(());
    }
    let describe = |finding: &Finding| {
        let weights = weights_of(finding);
        let [before, after] = weights.map(amount(diff));
        format!("{} {} ({before} to {after})", name_of(finding, names), growth(weights))
    };
    let mut worst: Vec<_> = verdict.findings.iter().take(NAMED_IN_AN_ERROR).map(describe).collect();
    if verdict.findings.len() > worst.len() {
        worst.push(format!("{} more", verdict.findings.len() - worst.len()));
    }
    let worse = if diff.weight == Weight::Calls { "more calls" } else { "slower" };
    bail!("{worse} than --fail-above allows: {}", worst.join(", "))
}

pub fn estimate_json(diff: &Diff, estimate: &Estimate) -> Value {
    let [before, after, noise, tail] =
        [estimate.before, estimate.after, diff.noise.of(estimate), estimate.tail].map(|it| it.round() as u64);
    json!({ "before": before, "after": after, "noise": noise, "tail": tail })
}

pub fn json(diff: &Diff, verdict: &Verdict) -> Value {
    let finding = |it: &Finding| {
        let name = it.function.map(|place| diff.names.get(place));
        json!({ "name": name, "is_tail": it.is_tail, "adjusted": estimate_json(diff, &it.estimate) })
    };
    json!({ "outcome": verdict.outcome, "findings": verdict.findings.iter().map(finding).collect::<Vec<_>>() })
}
