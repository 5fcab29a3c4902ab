//! Both ways in, on ordinary programs.

use crate::harness::*;

#[test]
fn sixteen_busy_threads_lose_nothing() {
    let sandbox = Sandbox::with("busy.c");
    let leaves: u64 = sandbox.record(&["./program", "16", "300000"]).ok().stdout.trim().parse().unwrap();
    let expected = [("main", 1), ("worker", 16), ("worker;pair", leaves / 2), ("worker;pair;leaf", leaves)];
    assert_eq!(sandbox.stacks(&[]), counts(&expected));
    let info = sandbox.json(&["info"]);
    assert_eq!((number(&info["events"]), number(&info["lost"])), (2 + 16 * 2 + leaves * 3, 0));
    assert_eq!(sandbox.list("tracer.data"), ["blocks"]);
}

/// Calls by function, as gcc's coverage counters have them.
fn coverage_counts(sandbox: &Sandbox) -> Counts {
    let report = sandbox.shell("gcov --json-format --stdout *.gcda").ok().stdout;
    let mut calls = Counts::new();
    for unit in report.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()) {
        for function in
            unit["files"].as_array().unwrap().iter().flat_map(|file| file["functions"].as_array().unwrap())
        {
            *calls.entry(function["name"].as_str().unwrap().into()).or_default() +=
                number(&function["execution_count"]);
        }
    }
    calls.retain(|_, calls| *calls > 0);
    calls
}

#[test]
fn call_counts_are_those_of_gcov() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "examples/words.c", &["-g", HOOKS, "--coverage"]);
    sandbox.record(&["./program"]).clean();
    let expected = coverage_counts(&sandbox);
    assert!(expected.len() > 5 && expected.values().sum::<u64>() > 1_000_000);
    assert_eq!(sandbox.calls(&[]), expected);
}

#[test]
#[ignore = "needs Lua's source"]
fn call_counts_of_lua_are_those_of_gcov() {
    let sandbox = Sandbox::new();
    // gcov miscounts a function with computed gotos.
    sandbox.build_lua("gcc", &["--coverage", "-DLUA_USE_JUMPTABLE=0"]);
    sandbox.record(&["./lua", &repository("tests/workloads/mix.lua"), "3"]).clean();
    let expected = coverage_counts(&sandbox);
    assert!(expected.len() > 300);
    // Some static functions share a name.
    let mut calls = Counts::new();
    for (name, count) in sandbox.calls(&[]) {
        *calls.entry(name.split(" [").next().unwrap().into()).or_default() += count;
    }
    let differing: Vec<_> = calls.iter().filter(|(name, count)| expected.get(*name) != Some(count)).collect();
    assert_eq!((differing, calls.len()), (Vec::new(), expected.len()));
}

#[test]
fn weights_add_up_to_the_time_of_the_run() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "examples/words.c", &["-O2", "-g", HOOKS]);
    sandbox.record(&["./program"]).clean();
    let (thread, whole) = (&sandbox.json(&["info"])["threads"][0], sandbox.column("total_ns", &[])["main"]);
    assert!(whole > 0 && whole <= number(&thread["end_ns"]) - number(&thread["start_ns"]));
    assert_eq!(sandbox.folded(&[]).values().sum::<u64>(), whole);
    assert_eq!(sandbox.column("self_ns", &[]).values().sum::<u64>(), whole);
    assert_eq!(sandbox.folded(&["--hide", "find", "--min-duration", "1us"]).values().sum::<u64>(), whole);
}

/// A record has 32 bits of the clock, which wrap in about a second.
#[test]
fn a_gap_of_five_seconds_keeps_its_length_and_its_time_of_day() {
    let sandbox = &Sandbox::with("sleeper.c");
    let ways = [
        ("recorded", "$CLI record -o recorded --"),
        ("preloaded", "TRACER_OUTPUT=preloaded LD_PRELOAD=$SHIM"),
        ("slow-clock", "TRACER_CLOCK=monotonic $CLI record -o slow-clock --"),
    ];
    std::thread::scope(|scope| {
        for (trace, way) in ways {
            scope.spawn(move || {
                let [least, most, before, after] =
                    numbers(&sandbox.shell(&format!("{way} ./program 5")).ok().stdout);
                let (slack, nap) = (1_000_000, sandbox.column("total_ns", &[trace])["nap"]);
                assert!(
                    least > 5_000_000_000 && (least - slack..most + slack).contains(&nap),
                    "{trace}: {nap}"
                );
                let last = &sandbox.json(&["stack", trace])["threads"][0]["last_calls"];
                let start = number(&sandbox.json(&["info", trace])["run_start_unix_ns"])
                    + number(&last[1]["start_ns"]);
                assert!((before - slack..after + slack).contains(&start), "{trace}: {last}");
            });
        }
    });
}

#[test]
fn programs_without_hooks_run_untouched_and_their_children_are_traced() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.write("Makefile", "all:\n\t@cd / && $(CURDIR)/program 1 10 | cat\n\t@./program 1 5 && exit 3\n");
    let untraced = sandbox.shell("make");
    assert_eq!((untraced.status, untraced.stdout.as_str()), (2, "20\n10\n"));
    for way in ["$CLI record -q --", "LD_PRELOAD=$SHIM"] {
        let traced = sandbox.shell(&format!("{way} make"));
        assert_eq!((traced.status, &traced.stdout, &traced.stderr), (2, &untraced.stdout, &untraced.stderr));
        assert_eq!(sandbox.calls(&[]), counts(&[("main", 2), ("worker", 2), ("pair", 15), ("leaf", 30)]));
    }
}

#[test]
fn record_leaves_input_descriptors_and_signals_alone() {
    let sandbox = Sandbox::new();
    let probe = "sh -c 'cat; ls /proc/$$/fd; grep ^Sig[BI] /proc/self/status; exit 7'";
    let [alone, traced] =
        ["", "$CLI record --"].map(|way| sandbox.shell(&format!("trap '' HUP; echo in | {way} {probe}")));
    assert_eq!((traced.status, traced.stdout), (7, alone.stdout));
}

#[test]
fn linking_the_library_works_like_preloading_it() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/cases/spawn_children/main.c", &["-g", HOOKS, &SHIM]);
    assert_eq!(sandbox.shell("./program").clean().stdout, "3 3 3\n");
    assert_eq!(sandbox.stacks(&[])["main;child;leaf"], 3);
    sandbox.cli(&["report"]).clean();
}

#[test]
fn a_reader_says_how_much_was_overwritten() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.shell("TRACER_BUFFER=1M LD_PRELOAD=$SHIM ./program 1 100000").clean();
    let info = sandbox.json(&["info"]);
    assert_eq!(number(&info["events"]) + number(&info["lost"]), 600_004);
    assert!(number(&info["events"]) > 50_000 && number(&info["lost"]) > 500_000);
    sandbox.cli(&["report"]).ok().says("of 600,004 events were overwritten");
}

#[test]
fn a_finished_trace_needs_no_binaries() {
    let sandbox = Sandbox::with("busy.c");
    sandbox
        .record(&["./program", "2", "10"])
        .clean()
        .says("126 events from 3 threads, none lost")
        .says("flamegraph");
    let before = sandbox.json(&["report"]);
    sandbox.build("gcc", "tests/programs/shapes.c", &["-g", HOOKS]);
    assert_eq!(sandbox.json(&["report"]), before);
    sandbox.shell("rm program && mv tracer.data moved && $CLI report moved").clean();
    assert_eq!(sandbox.json(&["report", "moved"]), before);
}

#[test]
fn a_trace_is_for_its_owner_alone() {
    let sandbox = Sandbox::with("busy.c");
    for way in ["$CLI record --", "LD_PRELOAD=$SHIM"] {
        let modes =
            sandbox.shell(&format!("umask 0; {way} ./program 1 1 && stat -c %a tracer.data tracer.data/*"));
        assert_eq!(modes.ok().stdout, "2\n700\n600\n");
    }
}

#[test]
fn the_public_api_walks_the_calls() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.record(&["./program", "1", "1"]).clean();
    let (trace, mut calls) = (tracer_cli::Trace::open(sandbox.path("tracer.data")).unwrap(), Vec::new());
    trace.for_each_call(|call| calls.push(format!("{}@{}", call.name, call.depth)));
    calls.retain(|call| call != "main@0");
    assert_eq!(calls, ["leaf@2", "leaf@2", "pair@1", "worker@0"]);
    assert!(trace.warnings().is_empty() && tracer_cli::Trace::open(sandbox.path("program")).is_err());
}
