//! Finds the few words that tell functions of one path apart.

use std::iter::zip;

use rustc_hash::FxHashMap;

use super::parts::{Parts, is_in_word};

/// What follows a function's own name is kept as it is up to this length, as in `scale(int)`.
const SHORT_TAIL: usize = 24;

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
pub fn suffixes(namesakes: &[&Parts]) -> Vec<String> {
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::trace::testing::seeded())]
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
