//! The selectors on `record`, files of patterns, and `--compensate`.

use crate::harness::*;

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
fn recording_with_selectors_gives_what_reading_with_them_does() {
    let sandbox = Sandbox::with("shapes.c");
    sandbox.cli(&words("record -o whole -- ./program")).clean();
    for selectors in [
        "--hide wrapper",
        "--hide main --hide recurse",
        "--prune wrapper",
        "--hide wrapper --prune wrap*",
        "--focus parse",
        "--focus wrapper --hide parse --depth 1",
        "--focus in_child",
        "--depth 2",
        "--hide recurse --depth 2",
        "--prune worker --prune parse --prune leaf --prune in_child --min-duration 20ms",
        "--focus programs/shapes.c --hide leaf",
        "--focus module:program --prune slow",
    ] {
        let expected = sandbox.stacks(&words(&format!("whole {selectors}")));
        for mode in ["", " --flight 1M", " --sync 1ms"] {
            sandbox
                .cli(&words(&format!("record {selectors}{mode} -- ./program")))
                .clean()
                .says("recorded with --");
            assert!(
                !expected.is_empty() && sandbox.stacks(&[]) == expected,
                "{selectors}{mode}: {:?}",
                sandbox.stacks(&[])
            );
        }
    }
}

#[test]
fn a_dropped_call_s_time_goes_to_its_caller() {
    let sandbox = Sandbox::with("shapes.c");
    sandbox.cli(&words("record --hide slow -- ./program")).clean();
    assert!(sandbox.folded(&[])["main;recurse;recurse;recurse"] >= 20_000_000);
    sandbox.cli(&words("record --min-duration 1h -- ./program")).ok().says("none of its events were kept");
}

#[test]
fn selectors_hold_across_blocks_and_count_what_they_leave_out() {
    let sandbox = Sandbox::with("busy.c");
    let leaves: u64 =
        sandbox.cli(&words("record --prune leaf -- ./program 4 300000")).ok().stdout.trim().parse().unwrap();
    assert_eq!(sandbox.stacks(&[]), counts(&[("main", 1), ("worker", 4), ("worker;pair", leaves / 2)]));
    assert_eq!(sandbox.json(&["info"])["left_out"], 2 * leaves);
    sandbox.cli(&words("record --hide pair -- ./program 4 300000")).ok();
    assert_eq!(sandbox.stacks(&[]), counts(&[("main", 1), ("worker", 4), ("worker;leaf", leaves)]));
}

#[test]
fn hidden_functions_are_patched_out() {
    let sandbox = Sandbox::with("hot.c");
    for mode in ["", " --flight 1M"] {
        sandbox.cli(&words(&format!("record --hide in_*{mode} -- ./program self threads"))).ok();
        assert_eq!(sandbox.json(&["info"])["patched_sites"], 4);
        assert!(sandbox.calls(&[]).keys().all(|name| !name.starts_with("in_")));
    }
}

#[test]
fn a_call_that_hangs_is_stored_once_it_is_long_enough() {
    let sandbox = Sandbox::with("service.c");
    let mut service = Background::start(
        &mut sandbox.cli_command(&words("record --min-duration 50ms --sync 10ms -- ./program")),
    );
    assert_eq!(service.ask("hang 1"), "hanging");
    // Without the rings, as after the machine has gone down.
    wait_until("the blocks have the hang", || {
        sandbox
            .shell("mkdir -p copy; cp tracer.data/blocks copy; $CLI export --format folded copy")
            .stdout
            .contains("main;serve;hang ")
    });
}

#[test]
fn a_pattern_that_matched_nothing_is_reported_by_record_and_later() {
    let sandbox = Sandbox::with("shapes.c");
    let miss = "no function in the trace matches wraper; the nearest is wrapper";
    for option in ["--hide", "--prune", "--focus"] {
        sandbox.cli(&["record", option, "wraper", "--", "./program"]).ok().says(miss);
        sandbox.cli(&["info"]).ok().says(miss);
    }
}

#[test]
fn patterns_come_from_files() {
    let sandbox = Sandbox::with("shapes.c");
    let many: String = (0..100_000).map(|number| format!("absent_{number}\r\n")).collect();
    sandbox.write("my list.txt", format!("\u{feff}# noise\r\n wrap* \r\n\"recurse\"\r\n{many}"));
    sandbox
        .cli(&["record", "--hide", "@my list.txt", "--", "./program"])
        .ok()
        .says("99,995 more patterns matched nothing");
    let recorded = sandbox.stacks(&[]);
    sandbox.record(&["./program"]).clean();
    assert_eq!(sandbox.stacks(&["--hide", "@my list.txt"]), recorded);
    assert_eq!(sandbox.stacks(&words("--hide wrapper --hide recurse")), recorded);

    for (file, why) in
        [("@absent", "No such file"), ("@program", "it is not text"), ("@/dev/zero", "larger than 64 MiB")]
    {
        let ran = sandbox.cli(&["record", "--hide", file, "--", "./program"]).says(why);
        assert!(ran.status != 0 && ran.stdout.is_empty(), "{ran:?}");
    }
}

#[test]
fn the_cost_of_the_hooks_is_stored_said_and_subtracted() {
    let sandbox = Sandbox::with("hot.c");
    let recorded = sandbox.record(&["./program", "count"]).ok().says("tracing took");
    let reported = sandbox.cli(&["report"]).ok().says("2,000,004 events at");
    sandbox.cli(&["report", "--compensate"]).ok().says("which has been subtracted");

    let report = sandbox.json(&["report"]);
    // It is nearly all of the time, unless the machine is busy with other things.
    let is_large = report["tracing_share"].as_f64().unwrap() >= 0.2;
    for advice in [recorded.stderr, reported.stderr] {
        assert_eq!(
            ["`record --throttle`", "`--compensate`"].map(|cure| advice.contains(cure)),
            [is_large; 2]
        );
    }
    let hook_ns = report["hook_ns"].as_f64().unwrap();
    assert!(
        (1.0..10_000.0).contains(&hook_ns)
            && (0.0..=1.0).contains(&report["tracing_share"].as_f64().unwrap())
    );
    let (raw, compensated) = (sandbox.column("self_ns", &[]), sandbox.column("self_ns", &["--compensate"]));
    assert!(raw.iter().all(|(name, ns)| compensated[name] <= *ns) && compensated["counted"] < raw["counted"]);
    let removed = raw.values().sum::<u64>() - compensated.values().sum::<u64>();
    assert!(removed <= number(&report["tracing_ns"]) + 1, "{removed}: {report:#}");
    assert_eq!(sandbox.stacks(&["--compensate"]), sandbox.stacks(&[]));
    // The hooks of a hidden function took their time all the same.
    let total = |options: &str| sandbox.column("total_ns", &words(options))["main"];
    assert_eq!(total("--compensate --hide counted"), total("--compensate"));

    sandbox.cli(&words("snapshot --compensate -o copy")).ok();
    assert_eq!(sandbox.column("self_ns", &["copy"]), compensated);
    sandbox.cli(&words("report --compensate copy")).says("this trace does not have it");
}

#[test]
fn the_cost_is_measured_without_a_collector_and_on_the_system_s_clock() {
    let sandbox = Sandbox::with("shapes.c");
    for clock in ["", "monotonic"] {
        run(sandbox.preloaded(&["./program"]).env("TRACER_CLOCK", clock)).clean();
        let info = sandbox.json(&["info"]);
        assert!(info["hook_ns"].as_f64().is_some_and(|ns| ns >= 1.0), "{info:#}");
        assert_eq!((number(&info["calls"]), number(&info["lost"])), (32, 0));
        assert!(!sandbox.cli(&["report"]).clean().says("tracing took").stderr.contains("--throttle"));
    }
}
