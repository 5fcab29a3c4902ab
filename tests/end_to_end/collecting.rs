//! The collector: fair to each thread, safe to kill, and exact while it runs.

use crate::harness::*;

fn start(sandbox: &Sandbox, line: &str) -> Background {
    Background::start(&mut sandbox.cli_command(&line.split(' ').collect::<Vec<_>>()))
}

#[test]
fn noisy_threads_neither_stall_a_quiet_one_nor_cost_it_events() {
    let sandbox = Sandbox::with("noisy.c");
    for on_full in ["wait", "drop"] {
        // Each noisy thread makes 15 MiB of events, and soon after them has as many as it may.
        let mut recorder = start(&sandbox, &format!("record --on-full {on_full} -- ./program 3 500000"));
        recorder.read_line();
        recorder.signal(libc::SIGSTOP);
        assert_eq!(recorder.ask("go"), "done");
        recorder.signal(libc::SIGCONT);
        assert_eq!(recorder.wait(), 0);
        let quiet = sandbox.json(&["info", "--thread", "quiet"]);
        assert_eq!((number(&quiet["threads"][0]["lost"]), number(&quiet["collector_wait_ns"])), (0, 0));
        assert_eq!(sandbox.calls(&["--thread", "quiet"])["whisper"], 100_000);
    }
}

#[test]
fn killing_the_recorder_at_any_moment_loses_nothing() {
    let sandbox = Sandbox::with("busy.c");
    let expected =
        counts(&[("main", 1), ("worker", 4), ("worker;pair", 600_000), ("worker;pair;leaf", 1_200_000)]);
    for stored_bytes in [2_000, 40_000, 150_000, 300_000] {
        let trace = format!("killed-at-{stored_bytes}");
        let mut recorder = start(&sandbox, &format!("record -o {trace} -- ./program 4 150000"));
        let file = |name| std::fs::metadata(sandbox.path(&trace).join(name));
        wait_until("it has stored that much, or all", || {
            file("blocks").is_ok_and(|blocks| blocks.len() > stored_bytes || file("rings").is_err())
        });
        recorder.signal(libc::SIGKILL);
        assert_eq!(recorder.read_line(), "1200000");
        wait_until("the program has ended", || sandbox.json(&["info", &trace])["state"] != "live");
        let info = sandbox.json(&["info", &trace]);
        assert_eq!((sandbox.stacks(&[&trace]), number(&info["lost"])), (expected.clone(), 0));
        assert_eq!(info["threads"].as_array().unwrap().len(), 5);
    }
}

#[test]
fn a_live_or_killed_trigger_trace_has_each_call_once_and_loses_none() {
    let sandbox = Sandbox::with("service.c");
    let mut recorder = start(&sandbox, "record --flight 1M --trigger doze>20ms -- ./program");
    recorder.ask("slow 60");
    wait_until("the slow call is stored", || {
        sandbox.json(&["info"])["skipped"] != 0 || {
            recorder.ask("work 1000");
            false
        }
    });
    let leaves: u64 = recorder.ask("work 100000").parse().unwrap();
    recorder.ask("hang 2");
    let check = || {
        let info = sandbox.json(&["info"]);
        assert_eq!((info["threads"].as_array().unwrap().len(), number(&info["lost"])), (1, 0), "{info:#}");
        assert_eq!(number(&info["events"]) + number(&info["skipped"]), 8 + 4 * leaves, "{info:#}");
        assert_eq!(sandbox.calls(&[])["doze"], 1);
        assert_eq!(sandbox.open_calls(&[]), ["main", "serve", "hang", "hang"]);
    };
    check();
    recorder.signal_group(libc::SIGKILL);
    wait_until("the program has ended", || sandbox.json(&["info"])["state"] != "live");
    check();
}

/// The lines of `replay` that have `name`.
fn replayed(sandbox: &Sandbox, name: &str) -> usize {
    sandbox.cli(&["replay"]).clean().stdout.lines().filter(|line| line.contains(name)).count()
}

#[test]
fn the_open_calls_of_a_live_trace_are_not_cut() {
    let sandbox = Sandbox::with("service.c");
    let mut recorder = start(&sandbox, "record -- ./program");
    let mut lines = Vec::new();
    for requests in ["work 1", "work 100000"] {
        recorder.ask(requests);
        lines.push(replayed(&sandbox, "serve"));
    }
    assert_eq!((sandbox.calls(&[])["leaf"], &sandbox.json(&["info"])["state"]), (100_001, &"live".into()));
    assert_eq!(recorder.wait(), 0);
    assert_eq!(lines, [replayed(&sandbox, "serve"); 2]);
}

#[test]
#[ignore = "needs hardware breakpoints"]
fn a_live_stack_has_the_probed_call_that_is_stuck_with_breakpoints() {
    let sandbox = Sandbox::with("deadlock.c");
    let mut recorder = start(&sandbox, "record --probe pthread_mutex_lock -- ./program");
    recorder.read_line();
    wait_until("both have asked for both", || {
        sandbox.stacks(&[]).get("transfer;pthread_mutex_lock") == Some(&4)
    });
    let stack = sandbox.json(&["stack"]);
    let stuck = |thread: &&serde_json::Value| names(&thread["frames"]) == ["pthread_mutex_lock", "transfer"];
    assert_eq!(stack["threads"].as_array().unwrap().iter().filter(stuck).count(), 2, "{stack:#}");
}

#[test]
#[ignore = "needs perf events"]
fn a_long_wait_is_one_wait_however_often_it_is_looked_at_with_perf() {
    let sandbox = Sandbox::with("waiting.c");
    let mut recorder = start(&sandbox, "record --sched -- ./program hang");
    recorder.read_line();
    let long_waits = || {
        let export =
            sandbox.cli(&["export", "--format", "chrome", "--focus", "hangs", "-o", "-"]).ok().stdout;
        let export: serde_json::Value = serde_json::from_str(&export).unwrap();
        let is_wait = |event: &&serde_json::Value| event["name"] == "[blocked]" && event["ph"] != "E";
        export["traceEvents"].as_array().unwrap().iter().filter(is_wait).count()
    };
    let blocked = || sandbox.column("blocked_ns", &[]).get("hangs").copied().unwrap_or(0);
    wait_until("it has blocked", || blocked() > 100_000_000);
    let waits = long_waits();
    wait_until("it has blocked for long", || blocked() > 2_500_000_000);
    assert!(waits > 0 && long_waits() == waits);
    assert_eq!((recorder.wait(), long_waits()), (0, waits));
}

#[test]
#[ignore = "needs perf events"]
fn a_trigger_keeps_the_wait_that_goes_on_where_it_stops_keeping_with_perf() {
    let sandbox = Sandbox::with("service.c");
    let mut recorder = start(&sandbox, "record --sched --flight 1M --trigger doze>300ms -- ./program");
    recorder.ask("idle 0");
    recorder.ask("slow 350");
    wait_until("the slow call is stored", || {
        std::fs::read(sandbox.path("tracer.data/blocks")).unwrap().windows(5).any(|bytes| bytes == b"idler")
    });
    assert_eq!(recorder.wait(), 0);
    let [running, blocked] =
        ["running_ns", "blocked_ns"].map(|key| sandbox.column(key, &[])["wait_for_work"]);
    assert!(running < blocked / 4, "{running} {blocked}");
}

#[test]
#[ignore = "needs perf events and namespaces"]
fn waits_that_cannot_be_placed_in_another_pid_namespace_are_said_with_perf_with_namespaces() {
    let sandbox = Sandbox::with("waiting.c");
    sandbox.shell("$CLI record --sched -- unshare -rpf ./program hang").ok().says("another PID namespace");
}
