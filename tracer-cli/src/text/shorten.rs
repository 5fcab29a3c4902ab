//! Shorter forms of functions' names, for wherever the whole name has no room.
//!
//! Template arguments and parameters go first, but for the words that tell namesakes apart. Then scopes go, from the
//! outermost in. The function's own name always stays.

use std::iter::zip;
use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::NAMES_PER_JOB;
use super::demangle::OR;

/// What follows a function's own name is kept as it is up to this length, as in `scale(int)`.
const SHORT_TAIL: usize = 24;
/// A table shows a name whole up to this length.
pub const TABLE_WIDTH: usize = 100;
/// Those that begin with another come before it.
const OPERATORS: [&str; 20] = [
    "()", "[]", "<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "<", ">", "*", "&", "+", "-", "=",
    "!", ",",
];

/// By byte. Long names are scanned faster with a table than with comparisons.
const IS_BRACKET: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < 128 {
        table[byte as usize] = matches!(byte, b'(' | b'[' | b'{' | b'<' | b'>' | b'}' | b']' | b')');
        byte += 1;
    }
    table
};

/// A name, taken apart.
#[derive(Default)]
struct Parts<'a> {
    name: &'a str,
    /// The scopes and then the function's own name, without their arguments.
    path: Vec<String>,
    /// All that follows the own name.
    tail: &'a str,
    /// Where the name has all that `path` lacks.
    dropped: Vec<Range<usize>>,
}

fn is_in_word(byte: &u8) -> bool {
    *byte == b'_' || byte.is_ascii_alphanumeric() || !byte.is_ascii()
}

fn starts_with_word(text: &str) -> bool {
    text.as_bytes().first().is_some_and(is_in_word)
}

/// The length of the operator's name at `at`, if one is there. Its brackets open and close nothing.
pub(super) fn operator_at(name: &str, at: usize) -> Option<usize> {
    let rest = name[at..].strip_prefix("operator")?;
    if name.as_bytes()[..at].last().is_some_and(is_in_word) || starts_with_word(rest) {
        return None;
    }
    // `operator<<int>` is `operator<` with a template argument.
    let is_whole = |symbol: &&&str| rest.strip_prefix(**symbol).is_some_and(|after| !starts_with_word(after));
    Some("operator".len() + OPERATORS.iter().find(is_whole).map_or(0, |symbol| symbol.len()))
}

/// The place after the bracket that closes the one at `start`.
fn end_of_brackets(name: &str, start: usize) -> Option<usize> {
    const OPERATOR: &[u8] = b"operator";
    let (bytes, mut open, mut end_of_operator) = (name.as_bytes(), SmallVec::<[u8; 16]>::new(), 0);
    let brackets = zip(start.., &bytes[start..]).filter(|(_, byte)| IS_BRACKET[usize::from(**byte)]);
    for (at, &byte) in brackets {
        if bytes[start..at].ends_with(OPERATOR) {
            let word = at - OPERATOR.len();
            end_of_operator = word + operator_at(name, word).unwrap_or(0);
        }
        match byte {
            _ if at < end_of_operator => {}
            b'(' | b'[' | b'{' | b'<' => open.push(byte),
            b'>' if open.last() == Some(&b'<') && bytes[at - 1] != b'-' => _ = open.pop(),
            b'>' => {}
            // Any `<` that is still open here was a comparison.
            _ => while open.pop()? == b'<' {},
        }
        if open.is_empty() {
            return Some(at + 1);
        }
    }
    None
}

/// A scope that is all in brackets: `{lambda(int)#1}`, `(anonymous namespace)` or Rust's `<Type as Trait>`.
fn bracketed_scope(scope: &str) -> String {
    if let Some(inside) = scope.strip_prefix('<') {
        let own_type = inside.split_once(" for ").map_or(inside, |(_, own_type)| own_type);
        let own_type = own_type.trim_start_matches("impl ").trim_start_matches('<');
        let path =
            own_type.split(['<', '>']).next().and_then(|it| it.split(" as ").next()).unwrap_or_default();
        return path.rsplit("::").next().unwrap_or_default().into();
    }
    match (scope.starts_with("{lambda"), scope.rfind('#')) {
        (true, Some(number)) => format!("{{lambda{}", &scope[number..]),
        _ => scope.into(),
    }
}

/// The instances of a generic Rust function differ only in `::h` and 16 digits, of which a few are enough.
fn split_rust_hash(name: &str) -> (&str, Option<Range<usize>>) {
    let parts = name.split_at_checked(name.len().saturating_sub(16));
    match parts.and_then(|(rest, hash)| Some((rest.strip_suffix("::h")?, hash))) {
        Some((path, hash)) if hash.bytes().all(|it| it.is_ascii_hexdigit()) => {
            (path, Some(name.len() - 16..name.len() - 12))
        }
        _ => (name, None),
    }
}

impl<'a> Parts<'a> {
    /// `None` if it is not shaped like one function's name.
    fn of(name: &'a str) -> Option<Parts<'a>> {
        let (mut parts, mut scope) = (Parts { name, ..Parts::default() }, String::new());
        let (name, hash) = split_rust_hash(name);
        // Only the instance of a template is spelled with its return type.
        let mut may_be_return_type = name.contains('<') && name.contains('(') && !name.contains("thunk to ");
        let (mut at, mut has_parameters) = (0, false);
        while let Some(character) = name[at..].chars().next() {
            let (rest, mut end) = (&name[at..], at + character.len_utf8());
            let length_before = scope.len();
            if rest.starts_with(OR) {
                return None;
            } else if rest.starts_with("::") {
                parts.path.push(std::mem::take(&mut scope));
                (end, has_parameters) = (at + 2, false);
            } else if let Some(length) = operator_at(name, at) {
                (end, may_be_return_type) = (at + length, false);
                scope += &name[at..end];
            } else if rest.starts_with(['(', '[', '{', '<']) || rest.starts_with(" [") {
                end = end_of_brackets(name, at + usize::from(character == ' '))?;
                let is_turbofish = character == '<' && !parts.path.is_empty() && !rest.starts_with("<impl ");
                has_parameters |= character == '(' && !scope.is_empty() && scope != "decltype";
                if (scope.is_empty() && !is_turbofish) || rest.starts_with("[]") {
                    scope += &bracketed_scope(&name[at..end]);
                }
                parts.dropped.push(at..end);
            } else if has_parameters {
                end = at + rest.find("::").unwrap_or(rest.len());
                parts.dropped.push(at..end);
            } else if character == ' ' && may_be_return_type {
                (parts.path, scope, parts.dropped) = (Vec::new(), String::new(), Vec::new());
            } else {
                scope.push(character);
            }
            if scope.len() > length_before {
                parts.tail = &name[end..];
            }
            at = end;
        }
        parts.path.push(scope);
        parts.path.retain(|scope| !scope.is_empty());
        parts.dropped.extend(hash);
        (!parts.path.is_empty()).then_some(parts)
    }

    /// The words of all that `path` lacks.
    fn words(&self) -> Vec<&'a str> {
        self.words_in(0..self.name.len())
    }

    /// Those of them in a part of the name that cuts no word. Qualifiers such as `std` come last, since they say least.
    fn words_in(&self, part: Range<usize>) -> Vec<&'a str> {
        let (mut words, mut qualifiers) = (Vec::new(), Vec::new());
        for dropped in &self.dropped {
            let mut start = dropped.start.max(part.start);
            while start < dropped.end.min(part.end) {
                let rest = &self.name.as_bytes()[start..dropped.end];
                let length = match rest {
                    [b'&', b'&', ..] => 2,
                    [b'&' | b'*', ..] => 1,
                    _ => rest.iter().take_while(|byte| is_in_word(byte)).count(),
                };
                if length > 0 {
                    let list = if rest[length..].starts_with(b"::") { &mut qualifiers } else { &mut words };
                    list.push(&self.name[start..start + length]);
                }
                start += length.max(1);
            }
        }
        words.append(&mut qualifiers);
        words
    }

    /// Each is shorter than the one before, and than the name. `suffix` tells it from its namesakes.
    fn forms(&self, suffix: &str) -> impl Iterator<Item = String> {
        let path = match &self.path[..] {
            [outer @ .., own]
                if own == "operator()" && outer.last().is_some_and(|it| it.starts_with('{')) =>
            {
                outer
            }
            path => path,
        };
        // A lambda or a closure goes by the function that it is in.
        let own = path.iter().rposition(|scope| !scope.starts_with('{')).unwrap_or(0);
        let [two, one, none] = [2, 1, 0].map(|scopes| &path[own.saturating_sub(scopes)..]);
        let forms = [(&self.path[..], suffix), (two, suffix), (one, suffix), (none, suffix), (none, "")];
        let mut length = self.name.chars().count();
        forms.into_iter().map(|(path, suffix)| path.join("::") + suffix).filter(move |form| {
            let is_shorter = form.chars().count() < length;
            length = length.min(form.chars().count());
            is_shorter
        })
    }
}

/// How many bytes all the names have in common at their starts, and at their ends, without cutting a word.
fn common_ends(first: &[u8], others: &[&Parts]) -> (usize, usize) {
    let (mut start, mut end) = (first, first);
    for name in others.iter().map(|parts| parts.name.as_bytes()) {
        if !name.starts_with(start) {
            start = &start[..zip(start, name).take_while(|(a, b)| a == b).count()];
        }
        if !name.ends_with(end) {
            end = &end
                [end.len() - zip(end.iter().rev(), name.iter().rev()).take_while(|(a, b)| a == b).count()..];
        }
    }
    let is_uncut = |byte: &&u8| is_in_word(byte) || **byte == b'&';
    (
        start.len() - start.iter().rev().take_while(is_uncut).count(),
        end.len() - end.iter().take_while(is_uncut).count(),
    )
}

/// For each name, the first of its words that no other has, if there is one.
fn own_words<'a>(namesakes: &[&Parts<'a>]) -> Vec<Option<&'a str>> {
    // Instances of a template are mostly the same text, and only the part between its common ends has to be read.
    let (first, (start, end)) = (namesakes[0], common_ends(namesakes[0].name.as_bytes(), &namesakes[1..]));
    let middles = Vec::from_iter(namesakes.iter().map(|parts| parts.words_in(start..parts.name.len() - end)));
    let common = [0..start, first.name.len() - end..first.name.len()].map(|part| first.words_in(part));
    // For each word, the one name that has it, if there is only one.
    let mut owners: FxHashMap<_, _> = common.concat().into_iter().map(|word| (word, None)).collect();
    for (index, words) in middles.iter().enumerate() {
        for &word in words {
            owners.entry(word).or_insert(Some(index)).take_if(|owner| *owner != index);
        }
    }
    middles.into_iter().map(|words| words.into_iter().find(|word| owners[word].is_some())).collect()
}

/// For each name, a few of its words that no other would be given.
fn telling_words<'a>(namesakes: &[&Parts<'a>]) -> Vec<Vec<&'a str>> {
    if namesakes.len() == 1 {
        return vec![Vec::new()];
    }
    let mut telling: Vec<_> = own_words(namesakes).into_iter().map(Vec::from_iter).collect();
    let has_own_word: Vec<_> = telling.iter().map(|words| !words.is_empty()).collect();
    if !has_own_word.contains(&false) {
        return telling;
    }
    let lists = Vec::from_iter(namesakes.iter().map(|parts| parts.words()));
    // The others get the word at each place where they part from some of those that they were alike with so far.
    let mut alike = vec![(0, Vec::from_iter(0..lists.len()))];
    while let Some((place, members)) = alike.pop() {
        if members.len() < 2 || members.iter().all(|&member| has_own_word[member]) {
            continue;
        }
        let mut by_word = FxHashMap::<Option<&str>, Vec<usize>>::default();
        members.iter().for_each(|&it| by_word.entry(lists[it].get(place).copied()).or_default().push(it));
        let parts_here = by_word.len() > 1;
        for (word, members) in by_word {
            let Some(word) = word else { continue };
            for &member in members.iter().filter(|&&member| parts_here && !has_own_word[member]) {
                telling[member].push(word);
            }
            alike.push((place + 1, members));
        }
    }
    telling
}

/// What each of some functions of one path has after its own name.
fn suffixes(namesakes: &[&Parts]) -> Vec<String> {
    let mut tails = FxHashMap::<&str, usize>::default();
    namesakes.iter().for_each(|parts| *tails.entry(parts.tail).or_default() += 1);
    let words = telling_words(namesakes);
    let suffix = |(parts, words): (&&Parts, Vec<&str>)| {
        if parts.tail.len() <= SHORT_TAIL && tails[parts.tail] == 1 {
            parts.tail.to_owned()
        } else if words.is_empty() {
            String::new()
        } else {
            format!(" […{}…]", words.join("…"))
        }
    };
    namesakes.iter().zip(words).map(suffix).collect()
}

/// `int ns::f<int>(int)` becomes `ns::f<int>(int)`.
pub fn without_return_type(name: &str) -> &str {
    let (mut start, mut at) = (0, 0);
    while let Some(character) = name[at..].chars().next() {
        let is_parameters = character == '(' && at > start && !name[..at].ends_with(' ');
        if is_parameters || operator_at(name, at).is_some() {
            break;
        }
        at = match character {
            '(' | '[' | '{' | '<' => end_of_brackets(name, at).unwrap_or(name.len()),
            _ => at + character.len_utf8(),
        };
        if character == ' ' {
            start = at;
        }
    }
    &name[start..]
}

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

        #[test]
        fn leaving_out_the_common_ends_changes_no_own_word(
            arguments in prop::collection::hash_set("(::|é|[ab ,*&]){0,6}", 2..5),
        ) {
            let names = Vec::from_iter(arguments.iter().map(|it| format!("f<b, a{it}b&, a>(aa)")));
            let parts = Vec::from_iter(names.iter().map(|name| Parts::of(name).unwrap()));
            let is_own = |word: &&str| parts.iter().filter(|it| it.words().contains(word)).count() == 1;
            let expected = Vec::from_iter(parts.iter().map(|it| it.words().into_iter().find(is_own)));
            prop_assert_eq!(own_words(&Vec::from_iter(&parts)), expected);
        }
    }
}
