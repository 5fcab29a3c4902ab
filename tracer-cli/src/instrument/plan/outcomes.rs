//! What came of each pattern of `--patch`, over all modules.

use std::collections::{BTreeMap, BTreeSet};

use super::Refusal;
use crate::binary::{Image, Search};
use crate::select::{Pattern, nearest_names};
use crate::text::{counted, shell_word};
use crate::trace::{Function, Module, Trace};

/// A file of patterns can have thousands, so only this many are named.
const NAMED_PATTERNS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Traced,
    Refused(Refusal),
    /// It is an ifunc whose implementations are not known.
    Indirect,
}

#[derive(Default)]
pub struct Outcomes {
    /// By the pattern's index.
    by_pattern: BTreeMap<usize, BTreeSet<Outcome>>,
    /// The modules that the patterns were tried on.
    pub searched: Vec<Module>,
}

impl Outcomes {
    pub fn add(&mut self, pattern: usize, outcome: Outcome) {
        self.by_pattern.entry(pattern).or_default().insert(outcome);
    }

    /// Names the patterns that have led to no traced function, with the causes.
    pub fn warnings(&self, patterns: &[Pattern], search: &Search) -> Vec<String> {
        let mut untraced =
            self.by_pattern.iter().filter(|(_, outcomes)| !outcomes.contains(&Outcome::Traced));
        let named = untraced.by_ref().take(NAMED_PATTERNS);
        let mut warnings: Vec<_> =
            named.map(|(&index, outcomes)| explain(&patterns[index], outcomes)).collect();
        let rest = untraced.count() as u64;
        if rest > 0 {
            warnings.push(format!(
                "nothing that matches {} of --patch can be patched",
                counted(rest, "more pattern")
            ));
        }
        warnings.extend(self.of_unmatched(patterns, search));
        warnings
    }

    /// They are read again, so that a run whose patterns all match does not hold them.
    pub fn searched_names(&self, search: &Search) -> Trace {
        let mut names = Trace::new();
        for image in self.searched.iter().filter_map(|module| Image::open(module, search).ok()) {
            let defined = image.symbols().iter().filter(|symbol| symbol.is_defined);
            names.functions.extend(defined.map(|symbol| Function {
                symbol: Some(symbol.name.to_string().into()),
                ..Function::default()
            }));
        }
        names
    }

    fn of_unmatched(&self, patterns: &[Pattern], search: &Search) -> Vec<String> {
        let mut unmatched = patterns.iter().filter(|pattern| !pattern.matched).peekable();
        if unmatched.peek().is_none() {
            return Vec::new();
        }
        let names = self.searched_names(search);
        let warn = |pattern: &Pattern| {
            let nearest =
                nearest_names(pattern, &names).map(|names| format!("; {names}")).unwrap_or_default();
            format!(
                "--patch matched no function with {}{nearest}. `tracer-cli inspect --all FILE` lists a binary's \
                 functions; one that is always inlined has no code of its own",
                shell_word(&pattern.text)
            )
        };
        let mut warnings: Vec<_> = unmatched.by_ref().take(NAMED_PATTERNS).map(warn).collect();
        let rest = unmatched.count() as u64;
        if rest > 0 {
            warnings
                .push(format!("--patch matched no function with {} either", counted(rest, "more pattern")));
        }
        warnings
    }
}

fn explain(pattern: &Pattern, outcomes: &BTreeSet<Outcome>) -> String {
    let causes = outcomes.iter().map(|outcome| match outcome {
        Outcome::Refused(refusal) => refusal.explanation(),
        _ => "it is an indirect function (ifunc), whose code is in the vDSO or cannot be told",
    });
    // A probe cannot find such an ifunc's code either.
    let probe = if outcomes.contains(&Outcome::Indirect) { "" } else { "try `record --probe`, or " };
    format!(
        "--patch={} traces nothing: {}; {probe}use --library-calls to see an executable's calls of a library",
        shell_word(&pattern.text),
        causes.collect::<Vec<_>>().join(", or ")
    )
}
