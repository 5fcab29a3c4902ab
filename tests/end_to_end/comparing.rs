//! `slowest` and `diff`.

use serde_json::{Value, json};

use crate::harness::*;

#[track_caller]
fn with<'a>(list: &'a Value, key: &str, value: Value) -> &'a Value {
    list.as_array()
        .unwrap()
        .iter()
        .find(|item| item[key] == value)
        .unwrap_or_else(|| panic!("no {value} in {list:#}"))
}

/// A stored run of `timed.c`.
fn timed(name: &str) -> String {
    repository(&format!("tests/fixtures/v2/timed/{name}"))
}

#[test]
fn slowest_finds_the_slow_requests_and_what_they_did() {
    let sandbox = Sandbox::with("requests.c");
    sandbox.record(&["./program"]).ok();
    let slowest = sandbox.json(&["slowest", "handle", "-n", "200"]);
    let calls = slowest["calls"].as_array().unwrap();
    let durations: Vec<_> = calls.iter().rev().map(|call| number(&call["duration_ns"])).collect();
    assert!(
        durations.is_sorted() && durations.iter().sum::<u64>() == sandbox.column("total_ns", &[])["handle"]
    );
    assert_eq!(
        slowest["histogram"].as_array().unwrap().iter().map(|bar| number(&bar["calls"])).sum::<u64>(),
        200
    );
    assert!(number(&slowest["p50_ns"]).abs_diff(durations[99]) <= durations[99] / 100);

    let request = |id: u64| calls.iter().find(|call| call["marks"][0]["value"] == id).unwrap();
    let flush = with(&request(7)["causes"], "path", json!(["handle", "store", "flush"]));
    assert!(number(&flush["extra_ns"]) > 599_000_000 && flush["calls"] == 1 && flush["typical_calls"] == 0.0);
    let causes = request(42)["causes"].as_array().unwrap();
    assert!(causes.iter().all(|cause| cause["path"][1] == "validate"), "{causes:?}");
    let checks = with(&request(42)["causes"], "path", json!(["handle", "validate", "check"]));
    assert!(checks["calls"] == 3_000_000 && checks["typical_calls"] == 3.0);

    let selectors: Vec<_> = request(7)["selectors"].as_str().unwrap().split(' ').collect();
    assert_eq!(sandbox.folded(&selectors).values().sum::<u64>(), number(&request(7)["duration_ns"]));
    assert_eq!(sandbox.calls(&selectors)["check"], 3);
    let shown = sandbox.cli(&["slowest", "handle"]).ok().stdout;
    assert!(
        shown.contains("mark request = 7\n")
            && shown.contains("handle > store > flush  1 call, typically none"),
        "{shown}"
    );
}

#[test]
fn slowest_names_the_function_at_which_the_path_departs() {
    let sandbox = Sandbox::with("rebuilds.c");
    sandbox.record(&["./program"]).ok();
    let slowest = sandbox.json(&["slowest", "insert", "-n", "100"]);
    let mut causes =
        slowest["calls"].as_array().unwrap().iter().flat_map(|call| call["causes"].as_array().unwrap());
    let writes = json!(["insert", "update_index", "rebuild_index", "write_bytes"]);
    let cause = causes.find(|cause| cause["path"] == writes).unwrap();
    assert!(
        cause["departure_depth"] == 2
            && cause["departure_calls"] == 1
            && cause["departure_typical_calls"] == 0.0,
        "{cause}"
    );
    let shown = sandbox.cli(&["slowest", "insert", "-n", "100"]).ok().stdout;
    assert!(shown.contains("the path departs at rebuild_index  1 call, typically none\n"), "{shown}");
}

#[test]
fn slowest_says_what_it_cannot_rank() {
    let sandbox = Sandbox::with("shapes.c");
    sandbox.record(&["./program"]).ok();
    sandbox.cli(&["slowest", "recurs"]).refuses("the nearest is recurse");
    sandbox.cli(&["slowest", "parse", "--thread", "worker*"]).refuses("no call of parse ends");
    sandbox.cli(&["slowest", "parse", "--compensate"]).refuses("leave it out");
    let recursive = sandbox.json(&["slowest", "recurse"]);
    assert_eq!((number(&recursive["count"]), number(&recursive["nested"])), (1, 2));
    with(&recursive["calls"][0]["causes"], "path", json!(["recurse", "recurse", "recurse", "slow"]));

    let sandbox = Sandbox::with("service.c");
    sandbox.shell("echo idle 0 | $CLI record -- ./program").ok();
    sandbox.cli(&["slowest", "wait_for_work"]).refuses("1 call never ended");
}

#[test]
fn slowest_explains_only_the_last_stretch_of_a_suspended_call() {
    let sandbox = Sandbox::with("fibers.c");
    sandbox.record(&["./program"]).ok();
    let slowest = sandbox.json(&["slowest", "change"]);
    assert_eq!(slowest["count"], 5);
    for call in slowest["calls"].as_array().unwrap() {
        let selectors: Vec<_> = call["selectors"].as_str().unwrap().split(' ').collect();
        assert_eq!(sandbox.calls(&selectors)["leaf"], 1, "{call:#}");
    }
}

#[test]
fn diff_matches_a_rebuilt_program_by_name() {
    let sandbox = Sandbox::with("requests.c");
    sandbox.cli(&["record", "-o", "before", "--", "./program"]).ok();
    sandbox.build("gcc", "tests/programs/requests.c", &["-O1", "-g", HOOKS, "-no-pie", "-DLATER"]);
    sandbox.cli(&["record", "-o", "after", "--", "./program"]).ok();

    let diff = sandbox.json(&["diff", "before", "after"]);
    assert_eq!(diff["functions"].as_array().unwrap().len(), 9);
    for (key, column) in
        [("calls_delta", "calls"), ("total_delta_ns", "total_ns"), ("self_delta_ns", "self_ns")]
    {
        let [before, after] = ["before", "after"].map(|trace| sandbox.column(column, &[trace]));
        for name in before.keys().chain(after.keys()) {
            let [before, after] =
                [&before, &after].map(|column| column.get(name).copied().unwrap_or(0) as i64);
            assert_eq!(with(&diff["functions"], "name", json!(name))[key], after - before, "{name}");
        }
    }
    let kind = |path| &with(&diff["paths"], "path", path)["change"];
    assert_eq!(kind(json!(["main", "start_up", "audit"])), "appeared");
    assert_eq!(kind(json!(["main", "start_up", "warm_up"])), "vanished");
    assert!(
        diff["paths"]
            .as_array()
            .unwrap()
            .iter()
            .all(|path| path["path"][3] != "check" || path["change"] == "changed")
    );

    // Whether a change of time is beyond noise depends on the machine, so the rest goes by calls.
    let by_calls = |arguments: &[&str]| {
        sandbox.cli(&[&["diff", "--weight", "calls", "--focus", "start_up"], arguments].concat())
    };
    let shown = by_calls(&["before", "after", "-o", "diff.svg"]).ok().stdout;
    assert!(shown.contains("PATHS THAT APPEARED") && shown.contains("main > start_up > warm_up"), "{shown}");
    let svg = sandbox.read("diff.svg");
    let start_up = svg.split("<title>").find(|frame| frame.starts_with("start_up (")).unwrap();
    assert!(start_up.contains("; +") && start_up.contains("fill=\"rgb(255,"), "{start_up}");

    let gate = |traces: [&str; 2], limit| by_calls(&[traces[0], traces[1], "--fail-above", limit]);
    assert_eq!(gate(["before", "after"], "10%").says("start_up +").status, 1);
    gate(["before", "after"], "100000%").ok();
    gate(["after", "before"], "10%").ok();
    gate(["after", "after"], "0%").ok();
    assert_eq!(gate(["before", "after"], "10").says("such as 10%").status, 2);
    sandbox.cli(&["diff", "before", "missing"]).refuses("cannot read missing");
}

#[test]
fn diff_sets_aside_one_slow_call_but_not_many() {
    let is_noise = |trace| {
        let diff = Sandbox::new().json(&["diff", &timed("usual"), &timed(trace)]);
        with(&diff["functions"], "name", json!("request"))["within_noise"].clone()
    };
    assert_eq!((is_noise("accident"), is_noise("slower")), (json!(true), json!(false)));
}

#[test]
fn diff_matches_a_function_that_has_a_namesake_in_one_run_only() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.cpp",
        "void f(int) {} void f(double) {} int main(int count, char **) { f(1); if (count > 1) f(1.0); }",
    );
    sandbox
        .shell(&format!(
            "g++ {HOOKS} main.cpp && $CLI record -o one -- ./a.out && $CLI record -o two -- ./a.out x"
        ))
        .ok();
    let functions = &sandbox.json(&["diff", "one", "two"])["functions"];
    let calls = ["f(int)", "f(double)", "main"]
        .map(|name| number(&with(functions, "name", json!(name))["calls_delta"]));
    assert_eq!((calls, functions.as_array().unwrap().len()), ([0, 1, 0], 3));
}

#[test]
fn diff_does_not_excuse_self_time_by_a_slow_callee() {
    let table = Sandbox::new().cli(&["diff", &timed("stalled"), &timed("usual")]).ok().stdout;
    let row = table.lines().find(|line| line.ends_with(" request")).unwrap();
    assert!(row.trim_start().starts_with('-'), "{table}");
}

#[test]
fn the_gate_counts_calls_exactly_over_several_runs() {
    let sandbox = Sandbox::with("service.c");
    for (trace, requests) in [("old-1", 900), ("old-2", 900), ("new-1", 1080), ("new-2", 1080)] {
        sandbox.shell(&format!("echo work {requests} | $CLI record -o {trace} -- ./program")).ok();
    }
    let gate = |options: &str| {
        sandbox.shell(&format!("$CLI diff --before old-* --after new-* --weight calls {options}"))
    };
    let failed = gate("--fail-above 10%").says("leaf +20% (900 to 1,080)");
    assert!(failed.status == 1 && failed.stdout.contains("(means of 2 and 2 runs)"), "{}", failed.stdout);
    assert!(gate("--fail-above 21%").ok().stdout.contains("passed: nothing grew by more than 21%"));
    gate("--fail-above 10% --min-share 50%").ok();

    let answer: Value = serde_json::from_str(&gate("--fail-above 10% --json").stdout).unwrap();
    assert_eq!((&answer["runs"], &answer["verdict"]["outcome"]), (&json!([2, 2]), &json!("failed")));
    let judged = &with(&answer["verdict"]["findings"], "name", json!("leaf"))["adjusted"];
    assert_eq!((number(&judged["before"]), number(&judged["after"])), (900, 1080));

    assert_eq!(sandbox.cli(&["diff", "--before", "old-1"]).says("--after").status, 2);
    sandbox.cli(&["diff", "old-1", "new-1", "--weight", "cpu"]).refuses("--sample");
}

#[test]
fn the_gate_names_a_tail_of_slow_calls() {
    let ran = Sandbox::new().cli(&[
        "diff",
        &timed("usual"),
        &timed("tail"),
        "--focus",
        "request",
        "--fail-above",
        "10%",
    ]);
    let ran = ran.says("slower than --fail-above allows: ");
    assert!(ran.status == 1 && ran.stdout.contains(" in new slow calls"), "{}", ran.stdout);
}

#[test]
fn the_gate_leaves_out_on_both_sides_what_one_has_throttled() {
    let sandbox = Sandbox::with("service.c");
    let record =
        |options| sandbox.shell(&format!("echo work 200000 | $CLI record {options} -- ./program")).ok();
    record("-o whole");
    record("-o throttled --throttle --throttle-below 1s --throttle-within 100s --keep request");
    assert!(sandbox.calls(&["throttled"])["leaf"] < 200_000);
    let ran = sandbox.cli(&["diff", "throttled", "whole", "--weight", "calls", "--fail-above", "0%"]).ok();
    assert!(
        ran.stdout.contains("calls of 1 throttled function are left out on both sides"),
        "{}",
        ran.stdout
    );
}

#[test]
#[ignore = "needs perf events"]
fn cpu_time_compares_only_with_its_own_kind_with_perf() {
    let sandbox = Sandbox::with("service.c");
    for options in ["-o sampled --sample", "-o switches --sched"] {
        sandbox.shell(&format!("echo work 2000000 | $CLI record {options} -- ./program")).ok();
    }
    let diff = |traces: [&str; 2]| sandbox.cli(&["diff", traces[0], traces[1], "--weight", "cpu"]);
    assert!(diff(["sampled", "sampled"]).ok().stdout.starts_with("sampled CPU time: "));
    assert!(diff(["switches", "switches"]).ok().stdout.starts_with("CPU time in traced calls: "));
    diff(["switches", "sampled"]).refuses("record both with --sample");
}

#[test]
fn a_run_that_ended_differently_gets_a_warning_and_shared_ones_are_given_once() {
    let sandbox = Sandbox::new();
    sandbox
        .write("main.c", "int main(int count, char **words) { if (count > 1) __builtin_abort(); return 0; }");
    sandbox.shell(&format!("gcc {HOOKS} main.c -o program")).ok();
    sandbox
        .shell(
            "for run in a b; do $CLI record -o $run -- ./program die; done; $CLI record -o good -- ./program",
        )
        .ok();
    let compared = sandbox.cli(&["diff", "--before", "good", "--after", "a", "b"]).ok();
    compared.says("a, b: the program was killed by SIGABRT, unlike in another run");
    assert!(!sandbox.cli(&["diff", "a", "b"]).ok().stderr.contains("unlike"));
}
