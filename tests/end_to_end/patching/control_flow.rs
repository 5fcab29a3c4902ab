//! The programs of `tests/cases`, built without hooks.

use std::collections::BTreeSet;

use super::*;
use crate::cases::{Case, check_each};

/// A patch only sees real calls, so what a case has inlined is made a function again.
const NO_INLINING: &str = "-Dalways_inline=noinline";

/// The functions of the cases that cannot be patched: `two` ends in `__builtin_longjmp`, and a plugin of three tiny
/// functions without padding may have no room for the last one's exit. Nothing is patched as early as `.preinit_array`.
const UNSEEN: [(&str, &[&str]); 3] = [
    ("longjmp_builtin", &["two"]),
    ("ctors_dtors", &["a_fini", "b_fini"]),
    ("preinit", &["very_early", "leaf"]),
];

fn run(case: &Case, compiler: &str, flags: &[&str]) -> Sandbox {
    let sandbox = case.build_without_hooks(compiler, flags);
    case.check_run(&record(&sandbox, "--patch --patch='module:plugin*' -- ./program"));
    assert_eq!(sandbox.json(&["info"])["stray_exits"], 0);
    sandbox
}

fn among(stacks: &Counts, known: &BTreeSet<&str>) -> Counts {
    let mut kept = Counts::new();
    for (path, calls) in stacks.iter().filter(|(path, _)| known.contains(path.rsplit(';').next().unwrap())) {
        let path: Vec<_> = path.split(';').filter(|name| known.contains(name)).collect();
        *kept.entry(path.join(";")).or_default() += calls;
    }
    kept
}

fn have_their_answers(compiler: &str) {
    check_each(Case::all(), |case| {
        let sandbox = run(case, compiler, &["-O0", NO_INLINING]);
        if let Some(expected) = &case.stacks {
            // A patch also sees the functions that a case keeps from having hooks, and other programs that it runs.
            let mut known: BTreeSet<_> = expected.keys().flat_map(|path| path.split(';')).collect();
            known.retain(|name| !UNSEEN.iter().any(|(of, unseen)| *of == case.name && unseen.contains(name)));
            assert_eq!(among(&sandbox.stacks(&[]), &known), among(expected, &known));
        }
        if !case.counts.is_empty() {
            let mut calls = sandbox.calls(&[]);
            calls.retain(|name, _| case.counts.contains_key(name));
            assert_eq!(calls, case.counts);
        }
    });
}

#[test]
fn have_their_answers_under_gcc() {
    have_their_answers("gcc");
}

#[test]
#[ignore = "needs clang"]
fn have_their_answers_under_clang() {
    have_their_answers("clang");
}

/// Tail calls and inlining change the paths, but every exit must still meet its entry.
#[test]
fn are_balanced_when_optimized_and_unharmed_with_every_library_patched() {
    check_each(Case::all(), |case| {
        let (sandbox, cache) = (run(case, "gcc", &["-O2"]), env!("CARGO_TARGET_TMPDIR"));
        let everything = "--flight 1M --library-calls --patch='module:*'";
        case.check_run(
            &sandbox.shell(&format!("XDG_CACHE_HOME={cache} $CLI record {everything} -- ./program")),
        );
    });
}
