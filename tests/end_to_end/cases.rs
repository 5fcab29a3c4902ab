//! The programs in `tests/cases`, each with awkward control flow and a known answer. Their README has the keys.

use std::process::Command;

use serde::Deserialize;
use serde_json::Value;

use crate::harness::*;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    #[serde(skip)]
    pub name: String,
    pub about: String,
    pub libs: Vec<String>,
    pub flags: Vec<String>,
    #[serde(default)]
    variants: Vec<Vec<String>>,
    exit: Value,
    pub stdout: String,
    pub stacks: Option<Counts>,
    #[serde(default)]
    pub counts: Counts,
    #[serde(default)]
    pub at_least: Counts,
    unwound: Option<Counts>,
}

impl Case {
    /// Every case, and again with each of its variants' flags. `CASE=NAME` in the environment picks one.
    pub fn all() -> Vec<Case> {
        let wanted = |name: &String| std::env::var("CASE").map_or(!name.contains('.'), |only| only == *name);
        let names = Sandbox::new().list(&repository("tests/cases")).into_iter().filter(wanted);
        let cases = names.flat_map(|name| {
            let text = std::fs::read(repository(&format!("tests/cases/{name}/case.json"))).unwrap();
            let case = Case { name, ..serde_json::from_slice(&text).unwrap() };
            let extras = [Vec::new()].into_iter().chain(case.variants.clone());
            extras.map(move |extra| Case { flags: [case.flags.clone(), extra].concat(), ..case.clone() })
        });
        let cases: Vec<_> = cases.collect();
        assert!(!cases.is_empty(), "there is no such case");
        cases
    }

    /// With more flags after the sources.
    pub fn with_flags(&self, flags: &[&str]) -> Case {
        let flags = self.flags.iter().cloned().chain(flags.iter().map(|&flag| flag.into())).collect();
        Case { flags, ..self.clone() }
    }

    /// The main source, from the root of the repository.
    pub fn source(&self) -> String {
        let c = format!("tests/cases/{}/main.c", self.name);
        if std::path::Path::new(&repository(&c)).exists() { c } else { c + "pp" }
    }

    /// A sandbox with the case as `./program`, and its libraries.
    pub fn build(&self, compiler: &str, flags: &[&str]) -> Sandbox {
        self.build_without_hooks(compiler, &[&[HOOKS], flags].concat())
    }

    pub fn build_without_hooks(&self, compiler: &str, flags: &[&str]) -> Sandbox {
        let (sandbox, flags) = (Sandbox::new(), [&["-g"], flags].concat());
        for library in &self.libs {
            let output = format!("{}.so", library.split('.').next().unwrap());
            let source = format!("tests/cases/{}/{library}", self.name);
            sandbox.build(compiler, &source, &[&flags[..], &["-shared", "-fPIC", "-o", &output]].concat());
        }
        let flags: Vec<_> = flags.into_iter().chain(self.flags.iter().map(String::as_str)).collect();
        sandbox.build(compiler, &self.source(), &flags);
        sandbox
    }

    /// The program did what it does when it is not traced.
    pub fn check_run(&self, ran: &Ran) {
        let status = self.exit.as_u64().unwrap_or_else(|| 128 + number(&self.exit["signal"]));
        assert_eq!((ran.status as u64, &ran.stdout), (status, &self.stdout), "{}", ran.stderr);
    }

    /// `tracer.data` holds the right answer, for a reader with these options.
    pub fn check_trace(&self, sandbox: &Sandbox, options: &[&str]) {
        let stacks = sandbox.stacks(options);
        match &self.stacks {
            Some(expected) => assert_eq!(&stacks, expected),
            None => assert!(
                !self.counts.is_empty() && !self.at_least.is_empty(),
                "a case without `stacks` must give both `counts` and `at_least`"
            ),
        }
        for (path, least) in &self.at_least {
            assert!(stacks.get(path).is_some_and(|calls| calls >= least), "{path}: {:?}", stacks.get(path));
        }
        if !self.counts.is_empty() {
            let mut calls = sandbox.calls(options);
            calls.retain(|name, _| self.counts.contains_key(name));
            assert_eq!(calls, self.counts);
        }
        if let Some(expected) = &self.unwound {
            let mut unwound = sandbox.column("unwound", options);
            unwound.retain(|_, calls| *calls > 0);
            assert_eq!(&unwound, expected);
        }
    }
}

/// Runs `check` on all of `cases`, and then fails with those that it failed on.
pub fn check_each(cases: impl IntoIterator<Item = Case>, check: impl Fn(&Case)) {
    let fails = |case: &Case| {
        let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(case))).is_err();
        failed.then(|| eprintln!("^ {} {:?}: {}\n", case.name, case.flags, case.about)).is_some()
    };
    let failed: Vec<_> = cases.into_iter().filter(fails).map(|case| case.name).collect();
    assert!(failed.is_empty(), "these cases failed: {failed:?}");
}

fn are_right_both_ways_in(compiler: &str, level: &str) {
    check_each(Case::all(), |case| {
        let sandbox = case.build(compiler, &[level]);
        let ways: [Command; 2] =
            [sandbox.cli_command(&["record", "--", "./program"]), sandbox.preloaded(&["./program"])];
        for mut way in ways {
            case.check_run(&run(&mut way));
            case.check_trace(&sandbox, &[]);
        }
    });
}

#[test]
fn are_right_under_gcc_o0() {
    are_right_both_ways_in("gcc", "-O0");
}

#[test]
fn are_right_under_gcc_o2() {
    are_right_both_ways_in("gcc", "-O2");
}

#[test]
#[ignore = "needs clang"]
fn are_right_under_clang_o0() {
    are_right_both_ways_in("clang", "-O0");
}

#[test]
#[ignore = "needs clang"]
fn are_right_under_clang_o2() {
    are_right_both_ways_in("clang", "-O2");
}
