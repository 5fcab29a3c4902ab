//! Patched calls are the same events as those of hooks, to the flight recorder, triggers and exports.

use super::*;
use crate::exports::{
    SLICES, TROUBLE, assert_same_but_for_nudges, calls_from_rows, calls_in, export, from_zero, perfetto,
};

fn without_hooks(source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    // Tail calls would make `pair` end before its second `leaf`.
    sandbox.build("gcc", &format!("tests/programs/{source}"), &["-O2", "-g", "-fno-optimize-sibling-calls"]);
    sandbox
}

/// A trace with two threads, in which the program's functions and its library calls nest.
fn recorded_for_export() -> Sandbox {
    let sandbox = without_hooks("busy.c");
    record(&sandbox, "--patch --library-calls -- ./program 1 3").clean();
    let stacks = sandbox.stacks(&[]);
    assert_eq!([stacks["worker;pair;leaf"], stacks["main;strtol"]], [6, 2]);
    sandbox
}

#[test]
fn a_flight_recorder_keeps_the_last_calls_under_their_callers() {
    let sandbox = without_hooks("busy.c");
    record(&sandbox, "--patch --flight 256K -- ./program 1 50000").ok().says("overwritten");
    let (info, stacks) = (sandbox.json(&["info"]), sandbox.stacks(&[]));
    assert_eq!(number(&info["events"]) + number(&info["lost"]), 4 + 6 * 50_000);
    assert!(number(&info["events"]) < (256 << 10) / 16, "{info:#}");
    assert!(
        stacks["worker;pair"] > 500 && stacks["worker;pair;leaf"].abs_diff(2 * stacks["worker;pair"]) <= 2
    );
    assert!(stacks.keys().all(|path| path == "main" || "worker;pair;leaf".starts_with(path)), "{stacks:?}");
    assert_balanced(&sandbox);
}

#[test]
fn a_trigger_fires_on_a_patched_function() {
    let sandbox = without_hooks("service.c");
    sandbox.write("requests", "work 3\nslow 30\nwork 4\n");
    record(&sandbox, "--patch --flight 1M --trigger 'doze>20ms' -- ./program < requests").ok();
    assert_eq!(sandbox.stacks(&[])["main;serve;request;doze"], 1);
    assert!(sandbox.column("min_ns", &[])["doze"] >= 29_000_000);
    let info = sandbox.json(&["info"]);
    assert_eq!(number(&info["events"]) + number(&info["skipped"]), 4 + 4 * 8);
    assert_balanced(&sandbox);

    let ran = record(&sandbox, "--patch --flight 1M --trigger 'doze>1h' -- ./program < requests");
    ran.ok().says("no call was slow enough");
    assert_eq!(sandbox.json(&["info"])["skipped"], 4 + 4 * 8);
}

#[test]
fn ctf_gives_back_every_call() {
    let sandbox = recorded_for_export();
    export(&sandbox, "ctf", "out", &[]).clean();
    sandbox.cli(&["import", "out", "-o", "imported"]).clean();
    assert_same_but_for_nudges(calls_in(&sandbox, "imported"), calls_in(&sandbox, "tracer.data"));
}

#[test]
#[ignore = "needs Perfetto's trace processor"]
fn perfetto_and_chrome_have_every_call() {
    let sandbox = recorded_for_export();
    for format in ["perfetto", "chrome"] {
        export(&sandbox, format, "out", &[]).clean();
        let calls = format!(
            "select pid, tid, ts, depth, ts + dur, slice.name from {SLICES} where slice.name not like '[% flow %]'"
        );
        let tables = perfetto(&sandbox, "out", &[&calls, TROUBLE]);
        assert_eq!(from_zero(calls_from_rows(&tables[0])), from_zero(calls_in(&sandbox, "tracer.data")));
        assert_eq!(tables[1], serde_json::json!([]));
    }
}
