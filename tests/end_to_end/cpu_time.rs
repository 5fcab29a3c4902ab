//! Reading CPU time. Each output must have the same samples, so these compare outputs with each other.

use serde_json::json;

use crate::exports::{TROUBLE, duckdb, export, perfetto, pprof_paths};
use crate::harness::*;

pub fn recorded(option: &str) -> Sandbox {
    let sandbox = Sandbox::with("mostly_idle.c");
    sandbox.cli(&["record", option, "--", "./program"]).ok();
    sandbox
}

fn row(sandbox: &Sandbox, name: &str) -> serde_json::Value {
    let report = sandbox.json(&["report"]);
    report["functions"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap().clone()
}

#[test]
#[ignore = "needs perf events"]
fn a_sampled_function_has_an_estimate_and_no_calls_with_perf() {
    let sandbox = recorded("--sample");
    let (crunch, handle) = (row(&sandbox, "crunch"), row(&sandbox, "handle"));
    assert_eq!(
        (&crunch["calls"], &crunch["total_ns"], number(&handle["calls"])),
        (&json!(null), &json!(null), 20)
    );
    let paths = sandbox.folded(&["--weight", "cpu"]);
    assert_eq!(number(&crunch["self_cpu_ns"]), paths["main;handle;crunch"]);
    assert!(number(&handle["total_cpu_ns"]) >= paths["main;handle;crunch"]);
    for command in [&["report"][..], &["tree", "--weight", "cpu"], &["slowest", "handle"]] {
        let text = sandbox.cli(command).ok().stdout;
        assert!(text.lines().any(|line| line.contains("crunch") && line.contains('~')), "{text}");
    }
    let hidden = sandbox.folded(&["--weight", "cpu", "--hide", "crunch"]);
    assert!(hidden["main;handle"] >= paths["main;handle;crunch"], "{hidden:?}");
    // An inlined function with hooks is an open call already, and must not show twice.
    assert!(sandbox.folded(&["--weight", "cpu", "--inlines"]).contains_key("main;finish;checksum;mix"));
}

#[test]
#[ignore = "needs perf events"]
fn a_picture_of_idle_threads_names_the_cure_with_perf() {
    for option in ["--sample", "--sched"] {
        let sandbox = recorded(option);
        // On a busy machine, the main thread can be mostly idle too.
        sandbox.cli(&["flamegraph"]).ok().says("sleeper").says("), mostly idle; `--weight cpu` shows");
        let paths = sandbox.folded(&["--weight", "cpu"]);
        let asleep: u64 = paths.iter().filter(|(path, _)| path.starts_with("sleeper")).map(|it| it.1).sum();
        assert!(asleep < paths.values().sum::<u64>() / 4, "{option}: {paths:?}");
    }
}

#[test]
fn a_trace_without_cpu_time_says_how_to_record_it() {
    let sandbox = recorded("--quiet");
    for command in [&["flamegraph", "--weight", "cpu"], &["report", "--sort", "self-cpu"]] {
        sandbox.cli(command).refuses("`record --sample` or `record --sched`");
    }
}

#[test]
#[ignore = "needs perf events, DuckDB, Go's pprof and Perfetto's trace processor"]
fn every_export_has_the_same_samples_with_perf() {
    let sandbox = recorded("--sample");
    let (paths, samples) =
        (sandbox.folded(&["--weight", "cpu"]), number(&sandbox.json(&["info"])["samples"]));

    export(&sandbox, "pprof", "out", &["--weight", "cpu"]).ok();
    assert_eq!(pprof_paths(&sandbox, "cpu"), paths);

    export(&sandbox, "parquet", "out.parquet", &[]).ok();
    let query = "select stack, sum(cpu_ns) from 'out.parquet' where origin = 'sampled' group by 1 order by 1";
    assert_eq!(duckdb(&sandbox, query), json!(Vec::from_iter(&paths)));

    export(&sandbox, "perfetto", "out.pftrace", &[]).ok();
    let in_crunch = "select count(*) from perf_sample join stack_profile_callsite site on callsite_id = site.id \
        join stack_profile_frame frame on frame_id = frame.id where frame.name = 'crunch'";
    let answers =
        perfetto(&sandbox, "out.pftrace", &["select count(*) from perf_sample", in_crunch, TROUBLE]);
    let count = |index: usize| answers[index][0][0].to_string().trim_matches('"').parse::<u64>().unwrap();
    assert_eq!((count(0), count(1)), (samples, number(&row(&sandbox, "crunch")["samples"])));
    assert_eq!(answers[2], json!([]));

    export(&sandbox, "chrome", "out.json", &[]).ok().says("samples are left out");
}
