//! Lists of names in a sentence.

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::{count, printable};

/// Such as `a, b and 5 more`.
pub fn list(items: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let more = items.len().saturating_sub(most);
    let listed = items.take(most).collect::<Vec<_>>().join(", ");
    if more == 0 { listed } else { format!("{listed} and {} more", count(more as u64)) }
}

/// Offers those of `names` that are most like `wanted`, if any is like it.
pub fn nearest(wanted: &str, names: impl Iterator<Item = String>) -> Option<String> {
    let (wanted, names) = (wanted.to_lowercase(), FxHashSet::from_iter(names));
    let scored = names.into_par_iter().filter(|name| name.len().max(wanted.len()) <= 256).map(|name| {
        let lower = name.to_lowercase();
        let last = lower.rsplit("::").next().unwrap_or(&lower);
        let likeness = [&lower, last].map(|text| strsim::normalized_damerau_levenshtein(text, &wanted));
        (likeness[0].max(likeness[1]) + if lower.contains(&wanted) { 0.5 } else { 0.0 }, name)
    });
    let mut near: Vec<_> = scored.filter(|(score, _)| *score >= 0.55).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    let near: Vec<_> = near.iter().take(3).map(|(_, name)| printable(name)).collect();
    let verb = if near.len() == 1 { "is" } else { "are" };
    (!near.is_empty()).then(|| format!("the nearest {verb} {}", near.join(", ")))
}
