//! The suffixes that compilers and linkers add to a function's symbol, as in `parse.isra.0` or `parse.llvm.8731`.
//!
//! They come and go with unrelated edits, so they are no part of a name. Other suffixes do stay: `parse._omp_fn.0`
//! and `parse.resume` are code of their own, which the compiler has only named after `parse`.

/// A function that was renamed to keep it apart from others, or copied to be specialized.
const WHOLE: [&str; 12] = [
    "lto_priv",
    "llvm",
    "__uniq",
    "localalias",
    "constprop",
    "isra",
    "clone",
    "specialized",
    "argprom",
    "argelim",
    "retelim",
    "memprof",
];
/// A piece that was split off a function, and runs within a call of it.
const FRAGMENTS: [&str; 5] = ["part", "cold", "warm", "__part", "eh"];

pub struct Suffixed<'a> {
    pub base: &'a str,
    /// Empty, or from its first dot on.
    pub suffix: &'a str,
    /// The word that shows it to be only a piece of the function, such as `cold`.
    pub fragment: Option<&'a str>,
}

impl<'a> Suffixed<'a> {
    pub fn split(symbol: &'a str) -> Suffixed<'a> {
        let is_number = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit());
        let (mut base, mut fragment) = (symbol, None);
        while let Some((mut before, mut word)) = base.rsplit_once('.') {
            // A number belongs to the word before it. One on its own keeps two static functions apart.
            if is_number(word)
                && let Some(earlier) = before.rsplit_once('.').filter(|(_, word)| !is_number(word))
            {
                (before, word) = earlier;
            }
            if before.is_empty() || !(is_number(word) || WHOLE.contains(&word) || FRAGMENTS.contains(&word)) {
                break;
            }
            if FRAGMENTS.contains(&word) {
                fragment = fragment.or(Some(word));
            }
            base = before;
        }
        Suffixed { base, suffix: &symbol[base.len()..], fragment }
    }

    /// What all whole copies of a function have in common. A fragment keeps its symbol, because adding its calls
    /// to the function's would count them twice.
    pub fn identity(symbol: &str) -> &str {
        let Suffixed { base, fragment, .. } = Suffixed::split(symbol);
        if fragment.is_some() { symbol } else { base }
    }
}

#[cfg(test)]
#[test]
fn only_the_suffixes_of_copies_and_fragments_are_split_off() {
    let cases = [
        ("f.lto_priv.0", "f", None),
        ("f.__uniq.1234.llvm.5678", "f", None),
        ("f.12.3", "f", None),
        ("f.part.0.constprop.1.isra.0", "f", Some("part")),
        ("f.part.0.cold", "f", Some("cold")),
        ("f._omp_fn.0.lto_priv.1", "f._omp_fn.0", None),
        ("f.avx2.0", "f.avx2.0", None),
        ("main.init.0", "main.init.0", None),
        (".cold", ".cold", None),
        ("part", "part", None),
    ];
    for (symbol, base, fragment) in cases {
        let split = Suffixed::split(symbol);
        assert_eq!((split.base, split.fragment), (base, fragment));
    }
}
