//! What `record` left out on purpose, by its throttle and its selectors, and what it could not patch.

use crate::text::{self, count, printable, shell_word};
use crate::trace::{FunctionId, NameStyle, Names, Selection, Trace};

const NAMED_IN_A_LINE: usize = 5;

/// The throttled functions by the ids that walks give, in the order in which they were found.
pub fn throttled(trace: &Trace) -> Vec<(FunctionId, Option<u64>)> {
    let mut seen = rustc_hash::FxHashSet::default();
    let known = trace
        .throttled
        .iter()
        .filter_map(|it| Some((*trace.canonical().get(it.function as usize)?, it.mean_ns)));
    known.filter(|(function, _)| seen.insert(*function)).collect()
}

/// In words for the user.
pub fn of(trace: &Trace) -> Vec<String> {
    let (throttled, selectors, mut lines) = (throttled(trace), selectors(&trace.selection), Vec::new());
    if !throttled.is_empty() {
        let name = |&(id, _): &(FunctionId, _)| {
            Names::of_one(trace, &trace.functions[id as usize], NameStyle::Short)
        };
        let mut named: Vec<_> = throttled.iter().take(NAMED_IN_A_LINE).map(name).collect();
        let rest = (throttled.len() > named.len()).then(|| {
            format!(" and {} more that `info` lists", count((throttled.len() - named.len()) as u64))
        });
        // The instances of a template have one short name.
        let mut seen = rustc_hash::FxHashSet::default();
        named.retain(|name| seen.insert(name.clone()));
        let cpu = if trace.has_samples() { ", though samples give their CPU time" } else { "" };
        lines.push(format!(
            "throttled {}{}: their calls and times are lower bounds, and the rest of their time went to their callers{cpu}; `record --keep PATTERN` exempts one",
            printable(&named.join(", ")),
            rest.unwrap_or_default()
        ));
    }
    lines.extend(
        (!selectors.is_empty())
            .then(|| format!("recorded with {selectors}; other calls are not in the trace")),
    );
    lines.extend(unpatched(trace));
    lines
}

pub fn unpatched(trace: &Trace) -> impl Iterator<Item = String> {
    trace.status.unpatched.iter().map(|line| printable(line).into())
}

/// As they were given to `record`, but for very many patterns.
pub fn selectors(selection: &Selection) -> String {
    let lists = [("hide", &selection.hide), ("prune", &selection.prune), ("focus", &selection.focus)];
    let mut options: Vec<_> = lists
        .into_iter()
        .flat_map(|(option, patterns)| {
            let shown = patterns
                .iter()
                .take(NAMED_IN_A_LINE)
                .map(move |pattern| format!("--{option} {}", shell_word(pattern)));
            shown.chain(
                (patterns.len() > NAMED_IN_A_LINE)
                    .then(|| format!("(and {} more)", patterns.len() - NAMED_IN_A_LINE)),
            )
        })
        .collect();
    options.extend(selection.depth.map(|depth| format!("--depth {depth}")));
    options.extend(
        (selection.min_duration > 0)
            .then(|| format!("--min-duration {}", text::duration(selection.min_duration).replace(' ', ""))),
    );
    options.join(" ")
}
