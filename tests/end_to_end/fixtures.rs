//! Traces of each format version, as `tests/fixtures/make` recorded them. Every later version must open them whole.

use serde_json::{Value, json};

use crate::harness::*;

/// The calls of `example.c` from its nap on, on its main thread and in its fiber and child.
const AFTER_WARM_UP: [&str; 13] = [
    "fiber",
    "fiber;leaf",
    "main;engine",
    "main;engine;generated",
    "main;engine;generated;leaf",
    "main;fail",
    "main;guard",
    "main;guard;jump",
    "main;guard;leaf",
    "main;nap",
    "main;schedule",
    "main;spawn",
    "main;spawn;leaf",
];

fn expected(others: &[(&str, u64)]) -> Counts {
    AFTER_WARM_UP.iter().map(|&path| (path.into(), 1)).chain(counts(others)).collect()
}

/// A copy of the fixture as `tracer.data`, which every command has read.
fn opened(version: u32, name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    run(sandbox.command("cp").args([
        "-r",
        &repository(&format!("tests/fixtures/v{version}/{name}")),
        "tracer.data",
    ]))
    .ok();
    sandbox.read_every_way("tracer.data");
    let (info, stack) = (sandbox.json(&["info"]), sandbox.cli(&["stack"]).ok().stdout);
    assert_eq!((&info["host"], &info["command"][0]), (&json!("example"), &json!("./example")));
    assert_eq!(["unwound", "unfinished", "stray_exits"].map(|key| number(&info[key])), [1, 4, 0]);
    assert!(!info["warnings"].to_string().contains("damage"), "{info}");
    assert!(stack.contains("SIGABRT in thread"), "{stack}");
    let maps = sandbox.cli(&["stackmap", "tracer.data"]).ok().stdout;
    assert!(maps.contains("frame of 24 bytes\n    +0x10, id 42"), "{maps}");
    assert!(sandbox.cli(&["replay"]).ok().stdout.contains("-- paused"));
    sandbox
}

/// Rings hold no names, and the program is not kept: its symbols are.
fn named_stacks(sandbox: &Sandbox, version: u32, trace: &str) -> Counts {
    let mut folded = sandbox.cli(&["export", trace, "--format", "folded", "--weight", "calls"]).ok().stdout;
    for line in
        std::fs::read_to_string(repository(&format!("tests/fixtures/v{version}/symbols"))).unwrap().lines()
    {
        let (address, name) = line.split_once(' ').unwrap();
        folded = folded.replace(&format!("example+0x{}", address.trim_start_matches('0')), name);
    }
    parse_folded(&folded)
}

fn events(info: &Value) -> [u64; 3] {
    ["events", "lost", "left_out"].map(|key| number(&info[key]))
}

fn check_finished(version: u32, left_out: u64, nap_ns: [u64; 2]) {
    let sandbox = opened(version, "finished");
    let own = ["main", "main;probed", "main;warm_up", "worker", "worker;parse", "worker;parse;leaf"];
    let own: Vec<_> = own.map(|path| (path, 1)).into_iter().chain([("main;warm_up;tick", 2043)]).collect();
    assert_eq!(sandbox.stacks(&[]), expected(&own));
    let info = sandbox.json(&["info"]);
    assert_eq!(events(&info), [4121, 0, left_out]);
    assert_eq!(names(&info["throttled"]), ["tick"]);
    let replay = sandbox.cli(&["replay"]).ok().says("recorded with --hide hidden").stdout;
    for text in ["probed(number=41) = 42", "mark request = 7000000001", "(worker)"] {
        assert!(replay.contains(text), "{text}");
    }
    let nap = ["total_ns", "blocked_ns"].map(|key| sandbox.column(key, &[])["nap"]);
    assert_eq!(nap, nap_ns);
}

fn check_rings(version: u32) {
    let sandbox = opened(version, "rings");
    // The buffer was small: the start and the worker's calls have been overwritten.
    assert_eq!(named_stacks(&sandbox, version, "tracer.data"), expected(&[("main;warm_up;tick", 2430)]));
    assert_eq!(events(&sandbox.json(&["info"])), [4886, 35_149, 0]);
}

fn check_killed(version: u32) {
    let sandbox = opened(version, "killed");
    let own =
        ["main", "main;warm_up", "worker", "worker;parse", "worker;parse;hidden", "worker;parse;hidden;leaf"];
    let own: Vec<_> = own.map(|path| (path, 1)).into_iter().chain([("main;warm_up;tick", 20_000)]).collect();
    sandbox.cli(&["snapshot", "-o", "copy"]).ok();
    for trace in ["tracer.data", "copy"] {
        assert_eq!(named_stacks(&sandbox, version, trace), expected(&own));
        assert_eq!(events(&sandbox.json(&["info", trace])), [40_035, 0, 0]);
    }
}

#[test]
fn finished_undrained_and_killed_traces_of_version_1_open_whole() {
    check_finished(1, 34_175, [500_178_946, 500_124_203]);
    check_rings(1);
    check_killed(1);
}

#[test]
fn finished_undrained_and_killed_traces_of_version_2_open_whole() {
    check_finished(2, 35_916, [500_147_493, 500_119_764]);
    check_rings(2);
    check_killed(2);
}
