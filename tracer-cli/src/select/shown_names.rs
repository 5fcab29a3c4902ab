//! Finds the functions whose names have been pasted from a table as patterns.
//!
//! How a function is shown depends on its namesakes, so this needs the whole trace. Recording has only the patterns' own rules.

use rustc_hash::FxHashMap;

use super::pattern::{Pattern, last_scope, without_spaces};
use crate::text::scoped_name;
use crate::trace::{NameStyle, Names, TableNames, Trace};

/// Other patterns are spared the search: a plain name means all its namesakes, and no name has a star in these places.
fn may_be_shown_name(glob: &str) -> bool {
    let has_wildcard = glob.starts_with('*') || ["<*", ", *"].iter().any(|it| glob.contains(it));
    glob.contains(['(', '<', '…']) && !has_wildcard
}

fn ends_with_name(name: &str, end: &str) -> bool {
    name.strip_suffix(end).is_some_and(|scopes| scopes.is_empty() || scopes.ends_with("::"))
}

/// Gives each pattern the functions that are shown as just its text, after any scopes.
pub fn find(mut patterns: Vec<&mut Pattern>, trace: &Trace) {
    patterns.iter_mut().for_each(|pattern| pattern.shown_as_this.clear());
    let mut by_own_name = FxHashMap::<String, Vec<_>>::default();
    for pattern in patterns.into_iter().filter(|pattern| may_be_shown_name(&pattern.glob)) {
        let (path, text) = (scoped_name(&pattern.glob), without_spaces(&pattern.glob));
        by_own_name.entry(last_scope(&path).into()).or_default().push((path, text, pattern));
    }
    if by_own_name.is_empty() {
        return;
    }
    let names = Names::new(trace, NameStyle::Short);
    let table = TableNames::new(&names);
    for (id, candidate) in (0..).zip(Pattern::candidates(trace, 0, false)) {
        let own_path = scoped_name(&candidate.short);
        let Some(patterns) = by_own_name.get_mut(last_scope(&own_path)) else { continue };
        let mut shown = None;
        for (_, text, pattern) in patterns.iter_mut().filter(|(path, ..)| ends_with_name(&own_path, path)) {
            let id_shown = trace.canonical()[id as usize];
            let shown = shown.get_or_insert_with(|| {
                [table.get(id_shown), names.get(id_shown)].map(|name| without_spaces(&name))
            });
            if shown.iter().any(|name| ends_with_name(name, text)) {
                pattern.shown_as_this.push(id);
            }
        }
    }
}
