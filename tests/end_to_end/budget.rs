//! `record --budget`. These programs do next to nothing but run hooks, so they are far over it on any machine.

use crate::harness::*;
use crate::throttling::throttled;

fn record(sandbox: &Sandbox, options: &str, stages: &str) -> Ran {
    sandbox.shell(&format!("XDG_CACHE_HOME=$PWD/cache $CLI record {options} -- ./program {stages}"))
}

fn dropped(sandbox: &Sandbox) -> Vec<String> {
    Vec::from_iter(throttled(sandbox, &[]))
}

#[test]
fn each_phase_loses_its_hot_function_and_handlers_keep_their_count() {
    for (flags, options) in [(&["-O2", HOOKS][..], "--budget 5%"), (&["-O2"], "--budget 5 --patch")] {
        let sandbox = Sandbox::new();
        sandbox.build("gcc", "tests/programs/stages.c", flags);
        record(&sandbox, options, "parse render")
            .ok()
            .says("budget 5%: throttled 2 functions; tracing took about");
        assert_eq!(dropped(&sandbox), ["parse", "render"], "{options}");
        assert_eq!(sandbox.stacks(&[])["main;handle"], 400, "{options}");

        let budget = &sandbox.json(&["info"])["budget"];
        assert_eq!((budget["share"].as_f64(), number(&budget["throttled_functions"])), (Some(0.05), 2));
        assert!(
            budget["share_before"].as_f64().unwrap() > 0.05 && budget["share_after"].is_f64(),
            "{budget}"
        );
        assert!(sandbox.cli(&["info"]).ok().stdout.contains("5%: throttled 2 functions"));
    }
}

#[test]
fn a_short_run_loses_nothing_but_many_short_threads_add_up() {
    let sandbox = Sandbox::with("stages.c");
    record(&sandbox, "--budget 1", "once").clean().says("budget 1%: no thread went noticeably over it");
    assert_eq!(sandbox.calls(&[])["parse"], 10_000);

    record(&sandbox, "--budget 1", "threads").ok();
    assert_eq!((dropped(&sandbox), sandbox.calls(&[])["handle"]), (vec!["parse".into()], 400));
}

#[test]
fn a_budget_that_cannot_be_met_names_the_cause() {
    let sandbox = Sandbox::with("stages.c");
    for keeping in ["--keep parse", "--flight 1M --trigger 'parse>1h'"] {
        let ran = record(&sandbox, &format!("--budget 1 {keeping}"), "parse").ok();
        ran.says("the budget was not met").says("never throttled, above all parse. Name fewer in --keep");
        assert!(dropped(&sandbox).is_empty());
    }
    record(&sandbox, "--budget 1 --no-patch", "parse parse")
        .ok()
        .says("--no-patch and --lttng leave running");
    sandbox.cli(&["report"]).ok().says("the budget was not met");
}

/// The program only ends once its hook calls have been switched off.
#[test]
fn it_works_with_a_flight_recorder_and_beside_the_throttle() {
    let sandbox = Sandbox::with("hot.c");
    for options in ["--flight 1M", "--flight 1M --trigger 'landmark>0ns'", "--throttle --throttle-below 0"] {
        record(&sandbox, &format!("--budget 1 {options}"), "self").ok().says("throttled 1 function;");
        assert_eq!(dropped(&sandbox), ["in_self"], "{options}");
        assert_eq!(sandbox.stacks(&[])["main;spin;landmark"], 1, "{options}");
    }
}

#[test]
fn a_bad_budget_is_refused() {
    let sandbox = Sandbox::new();
    for bad in ["0", "100%", "nan", "five", "5%%", ""] {
        let ran = sandbox.cli(&["record", "--budget", bad, "--", "true"]).says("from 0.01% to 99%");
        assert_eq!(ran.status, 2);
    }
    sandbox.cli(&["flamegraph", "--budget", "5"]).refuses("need `-- PROGRAM`");
}
