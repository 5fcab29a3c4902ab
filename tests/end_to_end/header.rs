//! `tracer.h`.

use crate::harness::*;

fn steers_its_trace(compiler: &str, flags: &[&str]) {
    let sandbox = Sandbox::new();
    let folder = sandbox.cli(&["shim", "--include-dir"]).ok().stdout;
    let (source, flags) = (repository("tests/programs/api.c"), flags.join(" "));
    let strict = "-Wall -Wextra -Wpedantic -Werror";
    sandbox
        .shell(&format!("{compiler} {flags} {strict} -g {HOOKS} -I {} {source} -o program", folder.trim()))
        .ok();
    assert_eq!(sandbox.shell("./program").ok().stdout, "-1 -1 1\n");

    for way in ["$CLI record --", "LD_PRELOAD=$SHIM"] {
        assert_eq!(sandbox.shell(&format!("rm -rf early; {way} ./program")).ok().stdout, "0 17 1\n");
        let early =
            [("main", 1), ("main;handle", 3), ("main;handle;parse", 3), ("main;handle;parse;leaf", 3)];
        assert_eq!(sandbox.stacks(&["early"]), counts(&early));
        let late = ["resumes;leaf", "forgets", "forgets;left open", "forgets;left open;leaf", "leaf"];
        let mut expected = counts(&early);
        expected.extend(late.map(|path| (format!("main;{path}"), 1)));
        assert_eq!(sandbox.stacks(&[]), expected);
        assert!(sandbox.cli(&["replay"]).ok().says("paused").stdout.contains("mark request = 7000000002"));
    }
}

#[test]
fn c_programs_steer_their_traces() {
    steers_its_trace("gcc", &["-std=c99", "-O2"]);
    steers_its_trace("gcc", &["-no-pie", "-fno-pie", "-masm=intel"]);
}

#[test]
fn cpp_programs_steer_their_traces() {
    steers_its_trace("g++", &["-std=c++11", "-x", "c++"]);
}

#[test]
#[ignore = "needs clang"]
fn programs_built_by_clang_steer_their_traces() {
    steers_its_trace("clang-19", &["-O2"]);
    steers_its_trace("clang++-19", &["-O2", "-x", "c++"]);
}

#[test]
fn spans_work_in_a_program_without_hooks() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/api.c", &["-O2"]);
    sandbox.record(&["./program"]).ok();
    assert_eq!(sandbox.stacks(&[]), counts(&[("parse", 3), ("left open", 1)]));
}

#[test]
fn announced_fibers_have_their_own_stacks_and_no_time_while_suspended() {
    let sandbox = Sandbox::with("fibers.c");
    let [awake] = numbers(&sandbox.record(&["./program"]).clean().stdout);
    let expected = [
        ("main", 1),
        ("main;change", 3),
        ("main;change;leaf", 3),
        ("task", 1),
        ("task;change", 3),
        ("task;change;leaf", 2),
    ];
    assert_eq!(sandbox.stacks(&[]), counts(&expected));
    assert!(sandbox.column("total_ns", &[])["task"] <= awake);
}
