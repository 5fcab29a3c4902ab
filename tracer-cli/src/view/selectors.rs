//! A query's selectors, as the options that would give it.

use crate::select::Query;
use crate::text::shell_word;

/// Those that choose among calls, each with its value.
pub fn of_calls(query: &Query) -> Vec<String> {
    let (rules, mut options) = (&query.rules, Vec::new());
    for (flag, patterns) in [("--focus", &rules.focus), ("--hide", &rules.hide), ("--prune", &rules.prune)] {
        options.extend(patterns.iter().map(|pattern| format!("{flag} {}", shell_word(&pattern.text))));
    }
    let conditions = rules.matched.iter().flat_map(|matched| &matched.conditions);
    options.extend(conditions.map(|condition| format!("--where {}", shell_word(condition))));
    options.extend(rules.depth.map(|depth| format!("--depth {depth}")));
    if rules.min_duration > 0 {
        options.push(format!("--min-duration {}ns", rules.min_duration));
    }
    options
}

/// Those that choose its threads. There are none if it has all.
pub fn of_threads(query: &Query) -> Vec<String> {
    if query.threads.len() == Query::all(query.trace).threads.len() {
        return Vec::new();
    }
    query.threads.iter().map(|thread| format!("--thread {}", thread.info.tid)).collect()
}
