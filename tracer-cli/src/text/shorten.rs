//! Shorter forms of functions' names, for wherever the whole name has no room.
//!
//! Template arguments and parameters go first, but for the words that tell namesakes apart. Then scopes go, from the
//! outermost in. The function's own name always stays.

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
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

/// The brackets, and the start of the word `operator`.
const MATTERS_TO_BRACKETS: [bool; 256] = byte_set(b"([{<>}])o", false);
const IS_IN_WORD: [bool; 256] =
    byte_set(b"_0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", true);

/// For each byte, whether it is among `members`. Long names are scanned faster this way than by characters.
const fn byte_set(members: &[u8], has_all_but_ascii: bool) -> [bool; 256] {
    let (mut set, mut at) = ([has_all_but_ascii; 256], 0);
    while at < 128 {
        (set[at], at) = (false, at + 1);
    }
    at = 0;
    while at < members.len() {
        (set[members[at] as usize], at) = (true, at + 1);
    }
    set
}

/// A name, taken apart.
#[derive(Default)]
struct Parts<'a> {
    /// The scopes and then the function's own name, without their arguments.
    path: Vec<String>,
    /// All that follows the own name.
    tail: &'a str,
    /// The words of all that `path` lacks.
    words: Vec<&'a str>,
}

fn is_word(character: char) -> bool {
    character == '_' || character.is_alphanumeric()
}

/// The length of the operator's name at `at`, if one is there. Its brackets open and close nothing.
pub(super) fn operator_at(name: &str, at: usize) -> Option<usize> {
    let rest = name[at..].strip_prefix("operator")?;
    if name[..at].ends_with(is_word) || rest.starts_with(is_word) {
        return None;
    }
    // `operator<<int>` is `operator<` with a template argument.
    let is_whole =
        |symbol: &&&str| rest.strip_prefix(**symbol).is_some_and(|after| !after.starts_with(is_word));
    Some("operator".len() + OPERATORS.iter().find(is_whole).map_or(0, |symbol| symbol.len()))
}

/// The place after the bracket that closes the one at `start`.
fn end_of_brackets(name: &str, start: usize) -> Option<usize> {
    let (bytes, mut open, mut at) = (name.as_bytes(), SmallVec::<[u8; 16]>::new(), start);
    loop {
        match *bytes.get(at)? {
            bracket @ (b'(' | b'[' | b'{' | b'<') => open.push(bracket),
            b'>' if open.last() == Some(&b'<') && bytes[at - 1] != b'-' => _ = open.pop(),
            // Any `<` that is still open here was a comparison.
            b')' | b']' | b'}' => while open.pop()? == b'<' {},
            b'o' if bytes.get(at + 1) == Some(&b'p') => {
                at += operator_at(name, at).map_or(0, |length| length - 1)
            }
            _ => {}
        }
        at += 1;
        if open.is_empty() {
            return Some(at);
        }
        at += bytes[at..].iter().position(|&byte| MATTERS_TO_BRACKETS[usize::from(byte)])?;
    }
}

/// Qualifiers such as `std` come last, since they say least.
fn words_of<'a>(texts: &[&'a str]) -> Vec<&'a str> {
    // Long names have a word for every eight bytes or so.
    let room = texts.iter().map(|text| text.len()).sum::<usize>() / 6;
    let (mut words, mut qualifiers) = (Vec::with_capacity(room), Vec::with_capacity(room));
    for text in texts {
        let (bytes, mut start) = (text.as_bytes(), 0);
        while start < bytes.len() {
            let rest = &bytes[start..];
            let length = match rest {
                [b'&', b'&', ..] => 2,
                [b'&' | b'*', ..] => 1,
                _ => rest.iter().take_while(|&&byte| IS_IN_WORD[usize::from(byte)]).count(),
            };
            if length > 0 {
                let list = if rest[length..].starts_with(b"::") { &mut qualifiers } else { &mut words };
                list.push(&text[start..start + length]);
            }
            start += length.max(1);
        }
    }
    words.append(&mut qualifiers);
    words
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
fn split_rust_hash(name: &str) -> (&str, Option<&str>) {
    let parts = name.split_at_checked(name.len().saturating_sub(16));
    match parts.and_then(|(rest, hash)| Some((rest.strip_suffix("::h")?, hash))) {
        Some((path, hash)) if hash.bytes().all(|it| it.is_ascii_hexdigit()) => (path, Some(&hash[..4])),
        _ => (name, None),
    }
}

impl<'a> Parts<'a> {
    /// `None` if it is not shaped like one function's name.
    fn of(name: &'a str) -> Option<Parts<'a>> {
        let (name, hash) = split_rust_hash(name);
        let (mut parts, mut dropped, mut scope) = (Parts::default(), Vec::new(), String::new());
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
                dropped.push(&name[at..end]);
            } else if has_parameters {
                end = at + rest.find("::").unwrap_or(rest.len());
                dropped.push(&name[at..end]);
            } else if character == ' ' && may_be_return_type {
                (parts.path, scope, dropped) = (Vec::new(), String::new(), Vec::new());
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
        dropped.extend(hash);
        parts.words = words_of(&dropped);
        (!parts.path.is_empty()).then_some(parts)
    }

    /// Longest first. `suffix` tells it from its namesakes.
    fn forms(&self, suffix: &str) -> Vec<String> {
        let mut forms = vec![self.path.join("::") + suffix];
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
        for scopes in [2, 1, 0] {
            forms.push(path[own.saturating_sub(scopes)..].join("::") + suffix);
        }
        forms.push(path[own..].join("::"));
        forms
    }
}

/// For each list of words, a few of them that no other list would be given.
fn telling_words<'a>(lists: &[&[&'a str]]) -> Vec<Vec<&'a str>> {
    // For each word, the one list that has it, if there is only one.
    let mut owners = FxHashMap::<&str, Option<usize>>::default();
    for (index, list) in lists.iter().enumerate() {
        for &word in *list {
            owners.entry(word).or_insert(Some(index)).take_if(|owner| *owner != index);
        }
    }
    let own_word =
        |list: &&[&'a str]| Vec::from_iter(list.iter().copied().find(|word| owners[word].is_some()));
    let mut telling: Vec<_> = lists.iter().map(own_word).collect();
    let has_own_word: Vec<_> = telling.iter().map(|words| !words.is_empty()).collect();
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
    let words = telling_words(&Vec::from_iter(namesakes.iter().map(|parts| &parts.words[..])));
    let suffix = |(parts, words): (&&Parts, Vec<&str>)| {
        if parts.tail.len() <= SHORT_TAIL && tails[parts.tail] == 1 {
            parts.tail.to_owned()
        } else if namesakes.len() == 1 || words.is_empty() {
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
    let words = Parts::of(name).map(|parts| parts.words).unwrap_or_default();
    wanted.split('…').all(|word| words.contains(&word))
}

/// A function's scopes and its own name. Only names that have these in common can have the same shorter form.
pub fn scoped_name(name: &str) -> String {
    Parts::of(name).map_or_else(|| name.into(), |parts| parts.path.join("::"))
}

/// For each of some distinct names, its shorter forms, longest first. Show the first that fits, or else the start of
/// the last.
pub fn short_forms(names: &[&str]) -> Vec<Vec<String>> {
    let parts: Vec<_> = names.par_iter().with_min_len(NAMES_PER_JOB).map(|name| Parts::of(name)).collect();
    let mut by_path = FxHashMap::<&[String], Vec<(usize, &Parts)>>::default();
    for (index, parts) in parts.iter().enumerate() {
        if let Some(parts) = parts {
            by_path.entry(&parts.path).or_default().push((index, parts));
        }
    }
    let mut all = vec![Vec::new(); names.len()];
    for namesakes in by_path.into_values() {
        let suffixes = suffixes(&Vec::from_iter(namesakes.iter().map(|(_, parts)| *parts)));
        for ((index, parts), suffix) in namesakes.into_iter().zip(suffixes) {
            let mut length = names[index].chars().count();
            for form in parts.forms(&suffix) {
                if form.chars().count() < length {
                    length = form.chars().count();
                    all[index].push(form);
                }
            }
        }
    }
    all
}

/// The names for the rows of a table, in which one may come more than once. Names that differ still do.
pub fn names_for_table(names: &[&str]) -> Vec<String> {
    let distinct = Vec::from_iter(FxHashSet::from_iter(names.iter().copied()));
    let (mut chosen, mut uses) = (FxHashMap::default(), FxHashMap::<String, usize>::default());
    for (&name, forms) in distinct.iter().zip(short_forms(&distinct)) {
        let form =
            forms.into_iter().next().filter(|_| name.len() > TABLE_WIDTH).unwrap_or_else(|| name.into());
        *uses.entry(form.clone()).or_default() += 1;
        chosen.insert(name, form);
    }
    names
        .iter()
        .map(|&name| if uses[&chosen[name]] == 1 { chosen[name].clone() } else { name.into() })
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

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
