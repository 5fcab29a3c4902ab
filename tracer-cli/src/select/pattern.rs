//! Patterns that choose functions, by name, source path or module.

use std::cell::OnceCell;

use rustc_hash::FxHashSet;

use crate::parallel::map_light;
use crate::text::demangle::Spellings;
use crate::trace::{Function, JIT_MODULE, NameStyle, Names, Place, Trace};

const MAX_PATTERN_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Pattern {
    /// As the user gave it.
    pub text: String,
    scope: Scope,
    glob: String,
    /// Whether [`Pattern::matches`] has ever said yes.
    pub matched: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scope {
    Name,
    File,
    Module,
    Any,
}

/// All that a pattern can match of one function.
pub struct Candidate<'a> {
    short: String,
    /// Few patterns need the long ones.
    spellings: OnceCell<Spellings>,
    trace: &'a Trace,
    function: &'a Function,
    module: Option<String>,
}

impl std::str::FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Pattern, String> {
        // In `file::open`, `file` is a namespace.
        let (scope, glob) = match text.split_once(':').filter(|(_, rest)| !rest.starts_with(':')) {
            Some(("name", glob)) => (Scope::Name, glob),
            Some(("file", glob)) => (Scope::File, glob),
            Some(("module", glob)) => (Scope::Module, glob),
            // Otherwise `sqlite*` would take every function of a program named sqlite.
            _ if text.contains(['/', '.']) => (Scope::Any, text),
            _ => (Scope::Name, text),
        };
        match glob.len() {
            0 => Err("a pattern cannot be empty".into()),
            1..=MAX_PATTERN_BYTES => {
                Ok(Pattern { text: text.into(), scope, glob: glob.into(), matched: false })
            }
            _ => Err(format!("a pattern can have at most {MAX_PATTERN_BYTES} bytes")),
        }
    }
}

fn last_scope(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or(name)
}

impl Candidate<'_> {
    fn spellings(&self) -> &Spellings {
        self.spellings.get_or_init(|| Names::spellings(self.trace, self.function))
    }

    fn long_names(&self) -> impl Iterator<Item = &String> {
        [&self.spellings().with_parameters, &self.spellings().full].into_iter().chain(&self.function.symbol)
    }

    /// See [`Pattern::keys`]. Those of long names are only for patterns that [`Pattern::spells_out`].
    pub(super) fn keys(&self, with_long_names: bool) -> impl Iterator<Item = &str> {
        let names =
            [&self.short].into_iter().chain(with_long_names.then(|| self.long_names()).into_iter().flatten());
        let paths = self.function.file.iter().chain(&self.module);
        names.map(|name| last_scope(name)).chain(paths.map(|path| crate::text::file_name(path)))
    }
}

impl Pattern {
    /// It can only match a candidate that has one of these keys. `None` if there is no telling.
    pub(super) fn keys(&self) -> Option<impl Iterator<Item = &str>> {
        let is_literal = !self.glob.contains('*') && !self.glob.ends_with(['/', '\\', ']']);
        is_literal.then(|| [last_scope(&self.glob), crate::text::file_name(&self.glob)].into_iter())
    }

    pub fn candidate<'a>(trace: &'a Trace, function: &'a Function) -> Candidate<'a> {
        let module = trace.module_of(function).map(|module| module.display_path());
        let module = module.or_else(|| (function.place == Place::Generated).then(|| JIT_MODULE.into()));
        let short = Names::of_one(trace, function, NameStyle::Short);
        Candidate { short, spellings: OnceCell::new(), trace, function, module }
    }

    /// Those of the functions from `first` on, demangled on all cores and a batch at a time.
    pub fn candidates(
        trace: &Trace,
        first: usize,
        with_long_names: bool,
    ) -> impl Iterator<Item = Candidate<'_>> {
        trace.functions[first..].chunks(1 << 14).flat_map(move |batch| {
            map_light(&batch.iter().collect::<Vec<_>>(), |function| {
                let candidate = Pattern::candidate(trace, function);
                with_long_names.then(|| candidate.spellings());
                candidate
            })
        })
    }

    /// A wildcard is for names, and must not stray into parameter lists unless it spells one.
    pub(super) fn spells_out(&self) -> bool {
        self.glob.contains(['(', '<']) || self.glob.starts_with('_')
    }

    pub fn matches(&mut self, candidate: &Candidate) -> bool {
        let Candidate { short, function, module, .. } = candidate;
        let name = |glob: &str| {
            matches_tail(glob, short, "::")
                || (self.spells_out() && candidate.long_names().any(|name| matches_tail(glob, name, "::")))
        };
        let path = |glob: &str, path: &Option<String>| {
            let glob = glob.strip_prefix("./").unwrap_or(glob);
            let glob = if glob.ends_with('/') { format!("{glob}*") } else { glob.to_owned() };
            path.as_ref().is_some_and(|path| matches_tail(&glob, path, "/"))
        };
        // The form in which functions of one name are shown: `helper [a.c]`.
        let tagged = || {
            let (glob, tag) = self.glob.strip_suffix(']')?.rsplit_once(" [")?;
            Some(name(glob) && (path(tag, &function.file) || module.as_deref() == Some(tag)))
        };
        let is = |scope| self.scope == scope || self.scope == Scope::Any;
        let matches = (is(Scope::Name) && (name(&self.glob) || tagged() == Some(true)))
            || (is(Scope::File) && path(&self.glob, &function.file))
            || (is(Scope::Module) && path(&self.glob, module));
        self.matched |= matches;
        matches
    }

    /// For each function of the trace, whether it matches.
    pub fn select(&mut self, trace: &Trace) -> Vec<bool> {
        Pattern::candidates(trace, 0, self.spells_out()).map(|candidate| self.matches(&candidate)).collect()
    }
}

/// Whether `glob` matches all of `text`, or all that follows one of its separators.
fn matches_tail(glob: &str, text: &str, separator: &str) -> bool {
    let tails = text.match_indices(separator).map(|(index, _)| &text[index + separator.len()..]);
    matches_any(glob, [text].into_iter().chain(tails))
}

/// `*` stands for any text, but not as the name of an operator.
pub fn glob_matches(glob: &str, text: &str) -> bool {
    matches_any(glob, [text].into_iter())
}

/// `tails` are of one text, longest first. The earliest place of each piece leaves most room for the rest, so
/// nothing is tried twice.
fn matches_any<'a>(glob: &str, mut tails: impl Iterator<Item = &'a str>) -> bool {
    let mut stars = glob.match_indices('*').map(|(at, _)| at).filter(|&at| !glob[..at].ends_with("operator"));
    let Some(first) = stars.next() else { return tails.any(|tail| tail == glob) };
    let start = tails.find_map(|tail| Some((tail.strip_prefix(&glob[..first])?, first)));
    let find =
        |(rest, star): (&'a str, usize), next: usize| Some((rest.split_once(&glob[star + 1..next])?.1, next));
    start
        .and_then(|start| stars.try_fold(start, find))
        .is_some_and(|(rest, star)| rest.ends_with(&glob[star + 1..]))
}

/// Says that a pattern matched nothing, and what it may have meant.
pub fn suggestions(pattern: &Pattern, trace: &Trace) -> String {
    let wanted = pattern.glob.replace('*', "").to_lowercase();
    let names: FxHashSet<_> = Pattern::candidates(trace, 1, false).map(|candidate| candidate.short).collect();
    let scored = names.into_iter().filter(|name| name.len().max(wanted.len()) <= 256).map(|name| {
        let lower = name.to_lowercase();
        let last = lower.rsplit("::").next().unwrap_or(&lower);
        let likeness = [&lower, last].map(|text| strsim::normalized_damerau_levenshtein(text, &wanted));
        (likeness[0].max(likeness[1]) + if lower.contains(&wanted) { 0.5 } else { 0.0 }, name)
    });
    let mut near: Vec<_> = scored.filter(|(score, _)| *score >= 0.55).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    let near: Vec<_> = near.iter().take(3).map(|(_, name)| crate::text::printable(name)).collect();
    let hint = if near.is_empty() {
        "; `tracer-cli report --all` lists them".into()
    } else {
        format!("; the nearest are {}", near.join(", "))
    };
    format!("no function in the trace matches {}{hint}", crate::text::shell_word(&pattern.text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::{Module, Place};

    #[test]
    fn patterns_match_names_paths_and_modules() {
        let mut trace = Trace::new();
        trace.modules.push(Module { path: b"/opt/lib/libbox.so.1".to_vec(), ..Module::default() });
        let function = Function {
            symbol: Some("_ZNK2ns3BoxIiE3putEi".into()),
            file: Some("/src/util/box.h".into()),
            line: Some(1),
            place: Place::Module { module: 0, offset: 16 },
        };
        let matches =
            |text: &str| text.parse::<Pattern>().unwrap().matches(&Pattern::candidate(&trace, &function));
        let hits = [
            "put",
            "Box::put",
            "ns::*",
            "*ut",
            "Box::put(int) const",
            "_ZNK2ns*",
            "box.h",
            "util/",
            "/src/*",
        ];
        for text in hits.into_iter().chain(["libbox.so*", "module:libbox*", "file:box*", "put [box.h]"]) {
            assert!(matches(text), "{text}");
        }
        for text in
            ["ut", "Box", "*int*", "box*", "libbox*", "ox.h", "name:box.h", "file::put", "put [other.h]"]
        {
            assert!(!matches(text), "{text}");
        }
    }

    /// By trial and error, this would take days.
    #[test]
    fn the_longest_pattern_is_tried_on_the_longest_name() {
        let (name, glob) = ("a::".repeat(20_000), format!("*{}", "a::".repeat(10_000)));
        assert!(matches_tail(&glob, &name, "::") && !matches_tail(&format!("{glob}b*"), &name, "::"));
    }
}
