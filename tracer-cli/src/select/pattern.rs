//! Patterns that choose functions, by name, source path or module.

use std::cell::OnceCell;

use crate::text::demangle::{self, Spellings, Suffixed};
use crate::text::{file_name, has_telling_words, map_in_batches, scoped_name, without_return_type};
use crate::trace::{Function, FunctionId, IMPORT_TAG, JIT_MODULE, NameStyle, Names, Place, Trace};

const MAX_PATTERN_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Pattern {
    /// As the user gave it.
    pub text: String,
    scope: Scope,
    pub(super) glob: String,
    /// Whether [`Pattern::matches`] has ever said yes.
    pub matched: bool,
    /// See [`super::shown_names`].
    pub(super) shown_as_this: Vec<FunctionId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scope {
    Name,
    File,
    Module,
    Any,
}

/// A function, with all the names and paths that a pattern can match.
pub struct Candidate<'a> {
    pub(super) short: String,
    /// For a lambda or a local class, the name without the parameters of the function that it is in.
    scoped: Option<String>,
    /// They are costly to make, and few patterns need them. See [`without_spaces`].
    long_names: OnceCell<Vec<String>>,
    /// If it stands for several functions, the symbol and the spellings of each.
    alternatives: Vec<(&'a str, Spellings)>,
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
            1..=MAX_PATTERN_BYTES => Ok(Pattern {
                text: text.into(),
                scope,
                glob: glob.into(),
                matched: false,
                shown_as_this: Vec::new(),
            }),
            _ => Err(format!("a pattern can have at most {MAX_PATTERN_BYTES} bytes")),
        }
    }
}

pub(super) fn last_scope(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or(name)
}

/// Tools space a signature differently (`> >` or `>>`), so long names are compared without their spaces.
pub(super) fn without_spaces(name: &str) -> String {
    let (mut joined, mut start) = (String::with_capacity(name.len()), 0);
    for space in memchr::memchr_iter(b' ', name.as_bytes()) {
        joined += &name[start..space];
        start = space + 1;
    }
    joined + &name[start..]
}

/// Such a symbol, as `solve_` or `parse.isra.0`, is matched like a short name.
fn reads_like_a_name(symbol: &str) -> bool {
    let is_mangled = ["_Z", "_R", "?"].iter().any(|prefix| symbol.starts_with(prefix));
    !is_mangled && !symbol.contains(['(', '<']) && !symbol.is_empty()
}

impl Candidate<'_> {
    fn symbol(&self) -> &str {
        self.function.symbol.as_deref().unwrap_or_default()
    }

    fn short_names(&self) -> impl Iterator<Item = &str> {
        let alternatives = self.alternatives.iter().map(|(symbol, it)| (*symbol, it.short.as_str()));
        let names = [(self.symbol(), self.short.as_str())].into_iter().chain(alternatives);
        let names = names.flat_map(|(symbol, short)| {
            [short].into_iter().chain(reads_like_a_name(symbol).then_some(symbol))
        });
        names.chain(self.scoped.as_deref())
    }

    fn long_names(&self) -> &[String] {
        self.long_names.get_or_init(|| self.long_names_of(Names::spellings(self.trace, self.function)))
    }

    fn long_names_of(&self, spellings: Spellings) -> Vec<String> {
        let mut names = Vec::new();
        for (symbol, Spellings { with_parameters, full, .. }) in
            [&(self.symbol(), spellings)].into_iter().chain(&self.alternatives)
        {
            names.extend([with_parameters, full, *symbol].map(without_spaces));
            let untyped = without_return_type(full);
            if untyped.len() < full.len() {
                names.push(without_spaces(untyped));
            }
        }
        names
    }

    /// See [`Pattern::keys`]. Those of long names are only for patterns that [`Pattern::needs_long_names`].
    pub(super) fn keys(&self, with_long_names: bool) -> impl Iterator<Item = &str> {
        let long_names = if with_long_names { self.long_names() } else { &[] };
        let names = self.short_names().chain(long_names.iter().map(String::as_str));
        let paths = self.function.file.as_deref().into_iter().chain(self.module.as_deref());
        names.map(last_scope).chain(paths.map(file_name))
    }

    fn has_name(&self, glob: &str) -> bool {
        if self.short_names().any(|name| matches_tail(glob, name, "::")) {
            return true;
        }
        if !is_long_name(glob) {
            return false;
        }
        let matches = |glob: &str| self.long_names().iter().any(|name| matches_tail(glob, name, "::"));
        let glob = without_spaces(glob);
        matches(&glob) || (lacks_parameters(&glob) && matches(&format!("{glob}(*")))
    }

    /// Matches the form in which functions of one name are shown: `helper [a.c]` or `B::~B [base] [clone .cold]`.
    fn has_tagged_name(&self, glob: &str) -> bool {
        let mut name = glob;
        while let Some((before, tag)) = name.strip_suffix(']').and_then(|name| name.rsplit_once(" ["))
            && self.has_tag(tag)
        {
            name = before;
        }
        name.len() < glob.len() && self.has_name(name)
    }

    fn has_tag(&self, tag: &str) -> bool {
        let Suffixed { base, suffix, .. } = Suffixed::split(self.function.first_symbol());
        if let Some(wanted) = tag.strip_prefix("clone ") {
            return format!("{suffix}.").contains(&format!("{wanted}."));
        }
        if tag.starts_with('…') {
            return has_telling_words(&Names::of_one(self.trace, self.function, NameStyle::Full), tag);
        }
        matches_path(tag, self.function.file.as_deref())
            || self.module.as_deref() == Some(tag)
            || base == tag
            || (self.function.is_import && tag == IMPORT_TAG)
            || demangle::variant(base) == Some(tag)
    }
}

impl Pattern {
    /// It can only match a candidate that has one of these keys. `None` if it has to be tried on all.
    pub(super) fn keys(&self) -> Option<[String; 3]> {
        let is_literal = !self.glob.contains('*')
            && !self.glob.ends_with(['/', '\\', ']'])
            && !self.glob.ends_with(".so")
            && !lacks_parameters(&self.glob);
        let name = last_scope(&self.glob);
        let long_name = || last_scope(&without_spaces(&self.glob)).into();
        is_literal.then(|| [name.into(), long_name(), file_name(&self.glob).into()])
    }

    pub fn candidate<'a>(trace: &'a Trace, function: &'a Function) -> Candidate<'a> {
        Pattern::candidate_named(trace, function, Names::of_one(trace, function, NameStyle::Short))
    }

    fn candidate_named<'a>(trace: &'a Trace, function: &'a Function, short: String) -> Candidate<'a> {
        let module = trace.module_of(function).map(|module| module.display_path());
        let module = module.or_else(|| (function.place == Place::Generated).then(|| JIT_MODULE.into()));
        let symbols = function.alternatives().into_iter().flatten();
        let alternatives = symbols.map(|symbol| (symbol, Names::spell_symbol(function, symbol))).collect();
        let scoped = short.contains('(').then(|| scoped_name(&short));
        Candidate { short, scoped, long_names: OnceCell::new(), alternatives, trace, function, module }
    }

    /// The candidates for the functions from `first` on, demangled on all cores and a batch at a time.
    pub fn candidates(
        trace: &Trace,
        first: usize,
        with_long_names: bool,
    ) -> impl Iterator<Item = Candidate<'_>> {
        map_in_batches(&trace.functions[first..], move |function| {
            if !with_long_names {
                return Pattern::candidate(trace, function);
            }
            let spellings = Names::spellings(trace, function);
            let candidate = Pattern::candidate_named(trace, function, spellings.short.clone());
            Candidate { long_names: candidate.long_names_of(spellings).into(), ..candidate }
        })
    }

    pub fn needs_long_names(&self) -> bool {
        is_long_name(&self.glob)
    }

    /// A match is remembered in `matched`.
    pub fn matches(&mut self, candidate: &Candidate) -> bool {
        let (glob, is) = (&self.glob, |scope| self.scope == scope || self.scope == Scope::Any);
        let id = candidate.trace.functions.element_offset(candidate.function);
        let is_shown = id.is_some_and(|id| self.shown_as_this.binary_search(&(id as FunctionId)).is_ok());
        // In a name that has been pasted, `*` is a pointer, and the words of a tag are those that no namesake is given.
        if is_shown || (!self.shown_as_this.is_empty() && glob.contains(['*', '…'])) {
            self.matched |= is_shown;
            return is_shown;
        }
        let matches = (is(Scope::Name) && (candidate.has_name(glob) || candidate.has_tagged_name(glob)))
            || (is(Scope::File) && matches_path(glob, candidate.function.file.as_deref()))
            || (is(Scope::Module) && matches_module(glob, candidate.module.as_deref()));
        self.matched |= matches;
        matches
    }

    pub fn may_match_files(&self) -> bool {
        matches!(self.scope, Scope::File | Scope::Any) || self.glob.ends_with(']')
    }

    /// For each function of the trace, whether it matches.
    pub fn select(&mut self, trace: &Trace) -> Vec<bool> {
        super::shown_names::find(vec![self], trace);
        Pattern::candidates(trace, 0, self.needs_long_names())
            .map(|candidate| self.matches(&candidate))
            .collect()
    }
}

/// Whether `glob` spells a signature or a symbol. Otherwise its wildcards must not stray into parameter lists.
fn is_long_name(glob: &str) -> bool {
    glob.contains(['(', '<']) || glob.starts_with('_')
}

/// Such as `sort<int>`, which stands for that instance whatever its parameters are.
fn lacks_parameters(glob: &str) -> bool {
    glob.contains('<') && !glob.contains('(')
}

/// `libssl.so` also stands for `libssl.so.3`.
fn matches_module(glob: &str, module: Option<&str>) -> bool {
    matches_path(glob, module) || (glob.ends_with(".so") && matches_path(&format!("{glob}.*"), module))
}

fn matches_path(glob: &str, path: Option<&str>) -> bool {
    let glob = glob.strip_prefix("./").unwrap_or(glob);
    let glob = if glob.ends_with('/') { format!("{glob}*") } else { glob.to_owned() };
    path.is_some_and(|path| matches_tail(&glob, path, "/"))
}

/// Whether `glob` matches all of `text`, or all that follows one of its separators.
fn matches_tail(glob: &str, text: &str, separator: &str) -> bool {
    // A long name has a hundred tails, and few names have the start of the glob at all.
    if !text.contains(glob.split('*').next().unwrap_or(glob)) {
        return false;
    }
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
    let hint = nearest_names(pattern, trace).unwrap_or("`tracer-cli report --all` lists them".into());
    format!("no function in the trace matches {}; {hint}", crate::text::shell_word(&pattern.text))
}

/// For `module+0x1234`, which is how a native stack names an instruction in a function without a symbol.
fn last_function_before<'a>(instruction: &str, trace: &'a Trace) -> Option<&'a Function> {
    let (module_name, digits) = instruction.rsplit_once("+0x")?;
    let address = u64::from_str_radix(digits, 16).ok()?;
    let module = trace.modules.iter().position(|module| module.file_name() == module_name)?;
    let start = |function: &'a Function| match function.place {
        Place::Module { module: own, offset } if own as usize == module && offset <= address => {
            Some((offset, function))
        }
        _ => None,
    };
    Some(trace.functions.iter().filter_map(start).max_by_key(|it| it.0)?.1)
}

/// Offers the names that are most like a pattern, if any is like it.
pub fn nearest_names(pattern: &Pattern, trace: &Trace) -> Option<String> {
    if let Some(function) = last_function_before(&pattern.glob, trace) {
        let name = Names::of_one(trace, function, NameStyle::Short);
        return Some(format!(
            "functions go by their starts, and the last before that is {}",
            crate::text::printable(&name)
        ));
    }
    let names = Pattern::candidates(trace, 1, false).map(|candidate| candidate.short);
    crate::text::nearest(&pattern.glob.replace('*', ""), names)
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
            ..Function::default()
        };
        let matches =
            |text: &str| text.parse::<Pattern>().unwrap().matches(&Pattern::candidate(&trace, &function));
        let hits = [
            "put",
            "Box::put",
            "ns::*",
            "*ut",
            "Box::put(int) const",
            "ns::Box< int >::put(int)const",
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

    #[test]
    fn an_instance_of_a_template_needs_neither_its_return_type_nor_its_parameters() {
        let trace = Trace::new();
        let symbols = [
            "_ZN4shop6crunchIiEET_i",
            "_ZN4shop6crunchIdEET_i",
            "_ZN4shop5CacheIilE3getERKib",
            "_Z3tagIjEjv",
        ];
        let functions = symbols.map(|symbol| Function { symbol: Some(symbol.into()), ..Function::default() });
        let cases: [(&str, &[usize]); 9] = [
            ("crunch<int>", &[0]),
            ("shop::crunch<int>", &[0]),
            ("shop::crunch<double>(int)", &[1]),
            ("int shop::crunch<int>(int)", &[0]),
            ("crunch<*>", &[0, 1]),
            ("crunch<long>", &[]),
            ("Cache<int, long>::get", &[2]),
            ("tag<unsigned int>", &[3]),
            ("shop::crunch […double…]", &[1]),
        ];
        for (text, expected) in cases {
            let mut patterns = crate::select::Patterns::from(vec![text.parse::<Pattern>().unwrap()]);
            let matched =
                (0..4).filter(|&index| patterns.matches(&Pattern::candidate(&trace, &functions[index])));
            assert_eq!(Vec::from_iter(matched), expected, "{text}");
        }
    }

    #[test]
    fn an_address_inside_a_function_leads_to_its_start() {
        let mut trace = Trace::new();
        trace.modules.push(Module { path: b"/bin/app".to_vec(), ..Module::default() });
        let function =
            |offset| Function { place: Place::Module { module: 0, offset }, ..Function::default() };
        trace.functions.extend([0x300, 0x100, 0x200].map(function));
        assert!(
            suggestions(&"app+0x2ff".parse().unwrap(), &trace).ends_with("the last before that is app+0x200")
        );
    }

    /// By trial and error, this would take days.
    #[test]
    fn the_longest_pattern_is_tried_on_the_longest_name() {
        let (name, glob) = ("a::".repeat(20_000), format!("*{}", "a::".repeat(10_000)));
        assert!(matches_tail(&glob, &name, "::") && !matches_tail(&format!("{glob}b*"), &name, "::"));
    }
}
