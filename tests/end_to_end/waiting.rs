//! `--sched` and `--kernel-stacks`, and what the exports make of waiting and of probes' values.
//!
//! A busy machine only makes waits longer, so these check lower bounds and sums.

use serde_json::json;

use crate::exports::{babeltrace, duckdb, export, perfetto};
use crate::harness::*;
use crate::probes::{as_nobody, replayed};

/// Of five naps of 20 ms. A thread can be preempted between starting its timer and going to sleep.
const NAPPED_NS: u64 = 40_000_000;

fn recorded(options: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with("waiting.c");
    sandbox.cli(&[&["record"], options, &["--", "./program"]].concat()).clean();
    sandbox
}

fn assert_split(sandbox: &Sandbox, trace: &str) {
    let [total, running, blocked, preempted] =
        ["total_ns", "running_ns", "blocked_ns", "preempted_ns"].map(|key| sandbox.column(key, &[trace]));
    assert!(total.iter().all(|(name, &ns)| ns == running[name] + blocked[name] + preempted[name]));
    assert!(blocked["naps"] > NAPPED_NS && blocked["main"] > blocked["naps"], "{blocked:?}");
    // Two threads have shared one CPU until each had had 100 ms of it.
    assert!(
        running["competes"] > 150_000_000 && preempted["computes"] > 50_000_000,
        "{running:?} {preempted:?}"
    );
    assert!(running["naps"] < blocked["naps"] && blocked["computes"] < preempted["computes"]);
}

#[test]
#[ignore = "needs perf events"]
fn time_is_split_into_running_blocked_and_preempted_with_perf() {
    let sandbox = recorded(&["--sched"]);
    assert_split(&sandbox, "tracer.data");
    let [blocked, preempted] = ["self_blocked_ns", "self_preempted_ns"].map(|key| sandbox.column(key, &[]));
    let waits = sandbox.folded(&["--weight", "wait"]);
    for (path, name) in [("main", "main"), ("main;naps", "naps"), ("competes;computes", "computes")] {
        assert_eq!(waits[path], blocked[name] + preempted[name]);
    }
    assert!(
        sandbox.cli(&["flamegraph", "--weight", "wait", "-o", "-"]).ok().stdout.contains("time off the CPU")
    );
    for command in ["report", "replay"] {
        assert!(sandbox.cli(&[command]).ok().stdout.split_whitespace().any(|word| word == "PREEMPTED"));
    }
    assert_eq!(replayed(&sandbox, &[])[..3], ["main {", "naps x5", "}"]);
    assert_eq!(sandbox.json(&["info"])["lost_kernel_records"], 0);
}

#[test]
fn a_trace_without_switches_says_how_to_get_them() {
    let sandbox = Sandbox::with("waiting.c");
    sandbox.record(&["./program", "hang"]).clean();
    for command in
        ["flamegraph --weight wait", "export --format folded --weight wait", "report --sort blocked"]
    {
        sandbox.cli(&command.split(' ').collect::<Vec<_>>()).refuses("record --sched");
    }
    assert!(sandbox.column("blocked_ns", &[]).is_empty());
    assert_eq!(sandbox.json(&["info"]).get("blocked_ns"), Some(&json!(null)));
}

#[test]
#[ignore = "needs perf events"]
fn a_flamegraph_of_waiting_records_the_switches_itself_with_perf() {
    let sandbox = Sandbox::with("waiting.c");
    sandbox.cli(&["flamegraph", "--weight", "wait", "--", "./program"]).ok();
    assert!(sandbox.read("flamegraph.svg").contains("naps"));
}

#[test]
#[ignore = "needs perf events"]
fn a_wait_that_goes_on_shows_in_a_live_trace_with_perf() {
    let sandbox = Sandbox::with("waiting.c");
    let mut recorder =
        Background::start(&mut sandbox.cli_command(&["record", "--sched", "--", "./program", "hang"]));
    recorder.read_line();
    wait_until("the wait is stored", || {
        sandbox.column("blocked_ns", &[]).get("hangs") >= Some(&1_000_000_000)
    });
    assert_eq!(sandbox.open_calls(&[]), ["main", "hangs"]);
    assert_eq!(recorder.wait(), 0);
    assert_eq!(sandbox.stacks(&[]), counts(&[("main", 1), ("main;hangs", 1)]));
}

#[test]
#[ignore = "needs the kernel's stacks and symbols"]
fn the_kernels_frames_stand_under_the_call_that_blocked_with_kernel_stacks() {
    let sandbox = recorded(&["--kernel-stacks"]);
    assert_split(&sandbox, "tracer.data");
    let waits = sandbox.folded(&["--weight", "wait"]);
    let is_nap = |path: &str| path.starts_with("main;naps;") && path.contains("nanosleep [kernel];");
    assert!(
        waits.iter().filter(|(path, _)| is_nap(path)).map(|(_, ns)| ns).sum::<u64>() > NAPPED_NS,
        "{waits:?}"
    );
    assert!(sandbox.folded(&["--weight", "wait", "--hide", "module:kernel"])["main;naps"] > NAPPED_NS);
}

#[test]
#[ignore = "needs root, to give it up"]
fn switches_need_no_privilege_as_root_with_unprivileged_perf() {
    let sandbox = Sandbox::with("waiting.c");
    let ran = as_nobody(&sandbox, "--kernel-stacks -- ./program").ok();
    if std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim() == "2" {
        ran.says("--kernel-stacks records nothing: kernel.perf_event_paranoid is 2").says("CAP_PERFMON");
    }
    assert_split(&sandbox, "home/trace");
}

#[test]
fn the_rest_is_recorded_where_the_system_refuses() {
    let sandbox = Sandbox::with("waiting.c");
    sandbox.build("gcc", "tests/programs/without_perf.c", &["-o", "without_perf"]);
    let ran =
        sandbox.shell("./without_perf $CLI record --sched --no-patch --probe naps -- ./program hang").ok();
    ran.says("nothing can be recorded for --probe and --sched").says("CAP_PERFMON");
    assert_eq!(sandbox.stacks(&[]), counts(&[("main", 1), ("main;hangs", 1)]));
}

#[test]
#[ignore = "needs hardware breakpoints, Perfetto's trace processor, babeltrace2 and DuckDB"]
fn exports_have_waiting_and_values_with_breakpoints() {
    let sandbox = recorded(&["--sched", "--probe-method", "breakpoints", "--probe", "computes"]);
    let blocked = sandbox.column("blocked_ns", &[])["naps"];
    for (format, prefix) in [("perfetto", "debug"), ("chrome", "args")] {
        export(&sandbox, format, "out", &[]).clean();
        let queries = [
            "select sum(wait.dur) from slice wait join slice call on wait.parent_id = call.id \
             where wait.name = '[blocked]' and call.name = 'naps'",
            "select sum(int_value) from slice join args using (arg_set_id) where name = 'naps' and key glob '*.blocked?ns'",
            &format!("select extract_arg(arg_set_id, '{prefix}.ns') from slice where name = 'computes'"),
        ];
        let sum = json!([[blocked.to_string()]]);
        assert_eq!(perfetto(&sandbox, "out", &queries), json!([sum, sum, [["100000000"], ["100000000"]]]));
    }
    export(&sandbox, "parquet", "a.parquet", &[]).clean();
    let query = "select sum(blocked_ns) filter (function = 'naps'), max(arguments) from 'a.parquet'";
    assert_eq!(duckdb(&sandbox, query), json!([[blocked, "ns=100000000"]]));

    export(&sandbox, "ctf", "ctf", &[]).ok();
    assert!(
        babeltrace(&sandbox, &["ctf"])
            .iter()
            .any(|line| line.contains(r#"name = "ns""#) && line.contains(r#"text = "100000000""#))
    );
    sandbox.cli(&["import", "ctf", "-o", "back"]).ok();
    assert_eq!(sandbox.column("blocked_ns", &["back"])["naps"], blocked);
    assert_eq!(replayed(&sandbox, &["back"]), replayed(&sandbox, &[]));
}
