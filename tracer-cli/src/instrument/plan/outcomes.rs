//! What came of each pattern of `--patch`, over all modules.

use std::collections::{BTreeMap, BTreeSet};

use super::Refusal;
use crate::select::Pattern;
use crate::text::{counted, shell_word};

/// A file of patterns can have thousands, so only this many are named.
const NAMED_PATTERNS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Traced,
    Refused(Refusal),
    /// It is an ifunc whose implementations are not known.
    Indirect,
}

/// By the pattern's index.
#[derive(Default)]
pub struct Outcomes(BTreeMap<usize, BTreeSet<Outcome>>);

impl Outcomes {
    pub fn add(&mut self, pattern: usize, outcome: Outcome) {
        self.0.entry(pattern).or_default().insert(outcome);
    }

    /// Names the patterns that have led to no traced function, with the causes.
    pub fn warnings(&self, patterns: &[Pattern]) -> Vec<String> {
        let mut untraced = self.0.iter().filter(|(_, outcomes)| !outcomes.contains(&Outcome::Traced));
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
        let idle: Vec<_> = patterns.iter().filter(|it| !it.matched).map(|it| shell_word(&it.text)).collect();
        if !idle.is_empty() {
            let more = if idle.len() > NAMED_PATTERNS { ", ..." } else { "" };
            warnings.push(format!(
                "--patch matched no function with {}{more}. `tracer-cli inspect --all FILE` lists a binary's functions; \
                 one that is always inlined has no code of its own",
                idle[..idle.len().min(NAMED_PATTERNS)].join(", ")
            ));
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
        "--patch={} is wholly untraced: {}; {probe}use --library-calls to see an executable's calls of a library",
        shell_word(&pattern.text),
        causes.collect::<Vec<_>>().join(", or ")
    )
}
