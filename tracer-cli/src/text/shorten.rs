//! Shorter forms of functions' names, for wherever the whole name has no room.
//!
//! Template arguments and parameters go first, but for the words that tell namesakes apart. Then scopes go, from the
//! outermost in. The function's own name always stays.

mod parts;
mod suffixes;

use std::iter::zip;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::NAMES_PER_JOB;
use parts::Parts;
pub(super) use parts::operator_at;
pub use parts::without_return_type;
use suffixes::suffixes;

/// A table shows a name whole up to this length.
pub const TABLE_WIDTH: usize = 100;

/// Whether `name` has the words of a tag such as `…map…Order…`, which tells namesakes apart in a table.
pub fn has_telling_words(name: &str, tag: &str) -> bool {
    let Some(wanted) = tag.strip_prefix('…').and_then(|tag| tag.strip_suffix('…')) else { return false };
    let words = Parts::of(name).map(|parts| parts.words()).unwrap_or_default();
    wanted.split('…').all(|word| words.contains(&word))
}

/// A function's scopes and its own name. Only names that have these in common can have the same shorter form.
pub fn scoped_name(name: &str) -> String {
    Parts::of(name).map_or_else(|| name.into(), |parts| parts.path.join("::"))
}

/// Gives `form` the parts and the suffix of each of some distinct names that has parts.
fn map_parts<T: Clone>(names: &[&str], form: impl Fn(&Parts, &str) -> T) -> Vec<Option<T>> {
    let parts: Vec<_> = names.par_iter().with_min_len(NAMES_PER_JOB).map(|name| Parts::of(name)).collect();
    let mut by_path = FxHashMap::<&[String], Vec<(usize, &Parts)>>::default();
    for (index, parts) in parts.iter().enumerate() {
        if let Some(parts) = parts {
            by_path.entry(&parts.path).or_default().push((index, parts));
        }
    }
    let mut all = vec![None; names.len()];
    for namesakes in by_path.into_values() {
        let suffixes = suffixes(&Vec::from_iter(namesakes.iter().map(|(_, parts)| *parts)));
        for ((index, parts), suffix) in namesakes.into_iter().zip(suffixes) {
            all[index] = Some(form(parts, &suffix));
        }
    }
    all
}

/// For each of some distinct names, its shorter forms, longest first. Show the first that fits, or else the start of
/// the last.
pub fn short_forms(names: &[&str]) -> Vec<Vec<String>> {
    let forms = map_parts(names, |parts, suffix| parts.forms(suffix).collect());
    forms.into_iter().map(Option::unwrap_or_default).collect()
}

/// The names for the rows of a table, in which one may come more than once. Names that differ still do.
pub fn names_for_table(names: &[&str]) -> Vec<String> {
    let (mut distinct, mut indices) = (Vec::new(), FxHashMap::default());
    let index_of = |&name| {
        *indices.entry(name).or_insert_with(|| {
            distinct.push(name);
            distinct.len() - 1
        })
    };
    let indices = Vec::from_iter(names.iter().map(index_of));
    let forms = map_parts(&distinct, |parts, suffix| {
        parts.forms(suffix).next().filter(|_| parts.name.len() > TABLE_WIDTH)
    });
    let chosen = Vec::from_iter(
        zip(&forms, &distinct).map(|(form, name)| form.as_ref().and_then(Option::as_deref).unwrap_or(name)),
    );
    let mut uses = FxHashMap::<&str, usize>::default();
    chosen.iter().for_each(|form| *uses.entry(form).or_default() += 1);
    indices
        .into_iter()
        .map(|at| if uses[chosen[at]] == 1 { chosen[at] } else { distinct[at] }.into())
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rustc_hash::FxHashSet;

    use super::*;

    const STRING: &str = "std::basic_string<char, std::char_traits<char>, std::allocator<char> >";

    fn first_forms(names: &[String]) -> Vec<String> {
        let forms = short_forms(&Vec::from_iter(names.iter().map(String::as_str)));
        forms.into_iter().map(|forms| forms[0].clone()).collect()
    }

    #[test]
    fn scopes_go_from_the_outermost_in_and_the_own_name_stays() {
        let cases: [(&str, &[&str]); 14] = [
            ("main", &[]),
            ("left open", &[]),
            ("[unknown]", &[]),
            ("a::f or b::g", &[]),
            ("a::unclosed<int", &[]),
            ("helper [a.c]", &["helper"]),
            (
                "a::b::c::put(int) const",
                &["b::c::put(int) const", "c::put(int) const", "put(int) const", "put"],
            ),
            ("void ns::tag<(char)60>()", &["ns::tag<(char)60>()", "tag<(char)60>()", "tag"]),
            ("Money::operator<<", &["operator<<"]),
            (
                "bool std::operator<<char>(int)",
                &["std::operator<<char>(int)", "operator<<char>(int)", "operator<"],
            ),
            ("Money::operator new[]", &["operator new[]"]),
            ("main::{lambda(int)#2}::operator()", &["main::{lambda#2}::operator()", "main::{lambda#2}"]),
            ("app::parse::{{closure}}", &["parse::{{closure}}"]),
            ("<app::Guard<u8> as core::ops::Drop>::drop", &["Guard::drop", "drop"]),
        ];
        for (name, forms) in cases {
            assert_eq!(short_forms(&[name])[0], forms, "{name}");
        }
    }

    #[test]
    fn only_what_tells_namesakes_apart_stays() {
        let counts =
            ["Order", "Customer"].map(|it| format!("db::Table<{STRING}, db::{it}>::count({STRING}) const"));
        assert_eq!(first_forms(&counts), ["db::Table::count […Order…]", "db::Table::count […Customer…]"]);
        let sorts = ["0123456789abcdef", "fedcba9876543210"].map(|hash| format!("slice::sort::h{hash}"));
        assert_eq!(first_forms(&sorts), ["slice::sort […0123…]", "slice::sort […fedc…]"]);
        let maps = [("map", "Order"), ("map", "Customer"), ("unordered_map", "Order")];
        let maps = maps.map(|(map, value)| format!("process(std::{map}<{STRING}, {value}> const&)"));
        assert_eq!(
            first_forms(&maps),
            ["process […map…Order…]", "process […Customer…]", "process […unordered_map…]"]
        );
    }

    proptest! {
        #![proptest_config(crate::trace::testing::seeded())]
        #[test]
        fn any_names_stay_distinct_in_a_table(
            names in prop::collection::hash_set("(::|operator|é|[ab<>(){}\\[\\] ,*&#-]){0,9}", 1..20),
        ) {
            let names: Vec<_> = names.iter().map(|name| format!("f<{STRING}, {STRING}>{name}")).collect();
            let shown = names_for_table(&Vec::from_iter(names.iter().map(String::as_str)));
            prop_assert_eq!(FxHashSet::from_iter(shown).len(), names.len());
        }
    }
}
