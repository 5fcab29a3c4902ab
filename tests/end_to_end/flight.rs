//! The flight recorder: bounded buffers, and looking into a service while it runs.

use crate::harness::*;

fn service(sandbox: &Sandbox, settings: &[(&str, &str)]) -> Background {
    let mut service = Background::start(sandbox.preloaded(&["./program"]).envs(settings.iter().copied()));
    service.ask("pid 0");
    service
}

pub fn attach(sandbox: &Sandbox, target: &str) -> Background {
    let collector = Background::start(&mut sandbox.cli_command(&["attach", target]));
    wait_until("it has attached", || collector.stderr().contains("attached"));
    collector
}

pub fn let_go(mut collector: Background) {
    collector.signal(libc::SIGINT);
    assert_eq!(collector.wait(), 0, "{}", collector.stderr());
}

fn resident_kibibytes(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    numbers::<1>(status.split("VmRSS:").nth(1).unwrap().split("kB").next().unwrap())[0]
}

#[test]
fn stack_shows_a_hang_without_stopping_it_and_folds_recursion() {
    let sandbox = Sandbox::with("service.c");
    for mut way in [sandbox.cli_command(&["record", "--", "./program"]), sandbox.preloaded(&["./program"])] {
        let mut service = Background::start(&mut way);
        service.ask("idle 0");
        service.ask("hang 500");
        assert_eq!(sandbox.open_calls(&["--thread", "program"]).len(), 502);
        let shown = sandbox.cli(&["stack", "--last", "2"]).clean().stdout;
        let has = |words: &[&str]| shown.lines().any(|line| words.iter().all(|word| line.contains(word)));
        assert!(has(&["that call 499 more times"]) && has(&["#501", " main ", "service.c:"]), "{shown}");
        assert!(has(&["(idler)"]) && has(&["#0", "wait_for_work"]) && shown.lines().count() < 25, "{shown}");
        let age =
            || number(&sandbox.json(&["stack", "--thread", "idler"])["threads"][0]["frames"][0]["open_ns"]);
        assert!(age() < age());
        service.signal_group(libc::SIGTERM);
        service.wait();
    }
}

#[test]
fn after_a_thousand_wraps_stacks_are_whole_ages_true_and_the_quiet_thread_there() {
    let sandbox = Sandbox::with("service.c");
    let mut service = service(&sandbox, &[("TRACER_BUFFER", "256K")]);
    service.ask("idle 0");
    service.ask("work 100000");
    let (memory, warm) = (resident_kibibytes(service.pid()), std::time::Instant::now());
    service.ask("work 5000000");
    let busy_for = warm.elapsed().as_nanos() as u64;
    assert!(resident_kibibytes(service.pid()) <= memory + 64);
    assert!(std::fs::metadata(sandbox.path("tracer.data/rings")).unwrap().len() <= 256 << 10);
    assert_eq!(sandbox.list("tracer.data"), ["rings"]);

    let info = sandbox.json(&["info"]);
    assert!(number(&info["lost"]) > 1000 * number(&info["events"]));
    assert_eq!(number(&info["lost"]) + number(&info["events"]), 2 + 8 + 4 * 5_100_000);
    let paths: Vec<_> = sandbox.stacks(&[]).into_keys().collect();
    assert_eq!(
        paths,
        ["idler", "idler;prepare", "idler;wait_for_work", "main;serve;request", "main;serve;request;leaf"]
    );
    assert_eq!(sandbox.calls(&[])["prepare"], 3);

    let thread = &sandbox.json(&["stack", "--thread", "program"])["threads"][0];
    let main = &thread["frames"][1];
    assert_eq!((main["name"].as_str(), main["is_lower_bound"].as_bool()), (Some("main"), Some(false)));
    assert!((busy_for..=number(&thread["time_ns"])).contains(&number(&main["open_ns"])));
}

#[test]
fn record_flight_keeps_the_last_events_in_a_finished_trace() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.cli(&["record", "--flight", "1M", "--", "./program", "2", "500000"]).ok().says("overwritten");
    let info = sandbox.json(&["info"]);
    assert_eq!(number(&info["events"]) + number(&info["lost"]), 6_000_006);
    assert!(number(&info["events"]) < (1 << 20) / 16 && info["state"] == "finished");
    sandbox.cli(&["record", "--flight", "1M", "--sync", "1s", "--", "./program"]).refuses("--trigger");
}

#[test]
fn snapshots_of_a_busy_program_are_never_torn() {
    let sandbox = Sandbox::with("endless.c");
    let mut program = Background::start(sandbox.preloaded(&["./program"]).env("TRACER_BUFFER", "1M"));
    program.read_line();
    for _ in 0..20 {
        sandbox.cli(&["snapshot", "-o", "copy"]).ok();
        let (info, paths) = (sandbox.json(&["info", "copy"]), sandbox.folded(&["copy"]));
        assert!(info["stray_exits"] == 0 && info["guessed"] == 0 && info["state"] == "finished", "{info:#}");
        assert!(
            paths
                .keys()
                .all(|path| ["main", "main;step", "main;run", "main;run;step"].contains(&path.as_str()))
        );
    }
    assert_eq!(sandbox.list("copy"), ["blocks"]);
}

#[test]
fn a_snapshot_is_compact_and_needs_no_binaries() {
    let sandbox = Sandbox::with("busy.c");
    run(&mut sandbox.preloaded(&["./program", "2", "50000"])).clean();
    let report = sandbox.json(&["report"]);
    sandbox.shell("$CLI snapshot -o copy && rm program").clean();
    assert_eq!(sandbox.json(&["report", "copy"]), report);
    assert!(number(&sandbox.json(&["info", "copy"])["size_bytes"]) < 2 * 600_000);
    sandbox.cli(&["snapshot", "copy", "-o", "copy"]).refuses("the trace itself");
}

#[test]
fn attach_loses_nothing_and_lets_go() {
    let sandbox = Sandbox::with("service.c");
    let mut service = service(&sandbox, &[("TRACER_BUFFER", "256K")]);
    let collector = attach(&sandbox, &service.pid().to_string());
    sandbox.cli(&["attach", "tracer.data"]).refuses("it has a collector already");
    service.ask("work 500000");
    let_go(collector);
    assert_eq!((sandbox.calls(&[])["leaf"], number(&sandbox.json(&["info"])["lost"])), (500_000, 0));

    service.ask("work 500000");
    let mut collector = attach(&sandbox, "tracer.data");
    service.ask("work 500000");
    assert_eq!((service.wait(), collector.wait()), (0, 0));
    let (info, leaves) = (sandbox.json(&["info"]), sandbox.stacks(&[])["main;serve;request;leaf"]);
    assert!((1_000_000..1_005_000).contains(&leaves) && info["state"] == "finished");
    assert_eq!(number(&info["events"]) + number(&info["lost"]), 4 + 4 * 1_500_000);
    assert_eq!(info["threads"].as_array().unwrap().len(), 1);
}

#[test]
fn a_paused_service_records_only_while_someone_is_attached() {
    let sandbox = Sandbox::with("service.c");
    let mut service = service(&sandbox, &[("TRACER_PAUSED", "1")]);
    service.ask("work 1000");
    sandbox.cli(&["report"]).refuses("tracer-cli attach");
    for leaves in [20, 40] {
        let collector = attach(&sandbox, "tracer.data");
        service.ask("work 20");
        let_go(collector);
        service.ask("work 1000");
        let expected = counts(&[("main;serve;request", leaves), ("main;serve;request;leaf", leaves)]);
        assert_eq!(sandbox.stacks(&[]), expected);
    }
    sandbox.cli(&["attach", "tracer.data", "--duration", "50ms"]).ok();
    let signals = std::fs::read_to_string(format!("/proc/{}/status", service.pid())).unwrap();
    assert!(signals.contains("SigCgt:\t0000000000000000") && signals.contains("Threads:\t1\n"));
    assert_eq!(service.wait(), 0);
}

#[test]
fn a_killed_attach_is_survived_and_can_be_taken_up_again() {
    let sandbox = Sandbox::with("service.c");
    let mut service = service(&sandbox, &[("TRACER_BUFFER", "1M")]);
    let collector = attach(&sandbox, "tracer.data");
    service.ask("work 100000");
    drop(collector);
    service.ask("work 100000");
    let collector = attach(&sandbox, "tracer.data");
    service.ask("work 100000");
    let_go(collector);
    let info = sandbox.json(&["info"]);
    assert_eq!(number(&info["events"]) + number(&info["lost"]), 2 + 4 * 300_000);
    assert_eq!(sandbox.open_calls(&[]), ["main", "serve"]);
}

#[test]
fn a_paused_service_pauses_again_after_its_attach_is_killed() {
    let sandbox = Sandbox::with("service.c");
    let mut service = service(&sandbox, &[("TRACER_PAUSED", "1"), ("TRACER_BUFFER", "4M")]);
    let collector = attach(&sandbox, "tracer.data");
    service.ask("work 20");
    drop(collector);
    // It notices when its chunk is full, which takes 512 requests.
    service.ask("work 100000");
    let leaves = sandbox.calls(&[])["leaf"];
    assert!((20..=512).contains(&leaves), "{leaves}");

    // A service that is idle notices nothing, and then the next collector must know that it was paused.
    drop(attach(&sandbox, "tracer.data"));
    let collector = attach(&sandbox, "tracer.data");
    service.ask("work 5000");
    let_go(collector);
    service.ask("work 1000");
    assert_eq!(sandbox.calls(&[])["leaf"], leaves + 5000);
}

#[test]
fn attach_says_why_it_cannot() {
    let sandbox = Sandbox::with("service.c");
    let mut plain = Background::start(&mut sandbox.command("./program"));
    sandbox.cli(&["attach", &plain.ask("pid 0")]).refuses("does not have the shim");
    let mut record = Background::start(&mut sandbox.cli_command(&["record", "--", "./program"]));
    sandbox.cli(&["attach", &record.ask("pid 0")]).refuses("it has a collector already");
    record.wait();
    sandbox.cli(&["attach", "tracer.data"]).refuses("no program is writing");
}

#[test]
fn a_trigger_keeps_the_moments_around_each_slow_call() {
    let sandbox = Sandbox::with("service.c");
    let options = ["record", "--flight", "1M", "--trigger", "doze>200ms", "--", "./program"];
    let mut record = Background::start(&mut sandbox.cli_command(&options));
    // The rests keep the bulk of the work further from the slow calls than the trigger's margin.
    for requests in
        [&["work 2000000"][..], &["work 3", "slow 300", "work 4"], &["work 2000000"], &["slow 250"]]
    {
        requests.iter().for_each(|line| drop(record.ask(line)));
        std::thread::sleep(std::time::Duration::from_millis(400));
    }
    assert_eq!(record.wait(), 0);
    let (stacks, info) = (sandbox.stacks(&[]), sandbox.json(&["info"]));
    assert_eq!(stacks["main;serve;request;doze"], 2);
    assert!(stacks["main;serve;request;leaf"] <= 7 && sandbox.column("min_ns", &[])["doze"] > 249_000_000);
    assert_eq!(number(&info["events"]) + number(&info["skipped"]), 4 + 4 * 4_000_009);
}

#[test]
fn a_trigger_that_fires_all_the_time_keeps_all_those_calls() {
    let sandbox = Sandbox::with("busy.c");
    sandbox
        .cli(&["record", "--flight", "64M", "--trigger", "pair>1ns", "--", "./program", "1", "200000"])
        .ok();
    assert!(sandbox.calls(&[])["pair"] > 199_000);
}

#[test]
fn a_trigger_that_never_fires_says_so() {
    let sandbox = Sandbox::with("busy.c");
    let record = |trigger| {
        sandbox.cli(&["record", "--flight", "1M", "--trigger", trigger, "--", "./program", "1", "9"])
    };
    record("pair>1h").ok().says("no call was slow enough").says("calls that selectors leave out");
    record("pairs>1us").ok().says("matches pairs; the nearest is pair");
    assert_eq!(record("pair").says("FUNCTION>50ms").status, 2);
}

#[test]
fn calls_keep_their_ages_after_a_collector_lets_go() {
    let sandbox = Sandbox::with("service.c");
    let mut service = service(&sandbox, &[]);
    // So that the last event is well after the start of main, and in the same chunk.
    let began = std::time::Instant::now();
    std::thread::sleep(std::time::Duration::from_millis(50));
    let least_ns = began.elapsed().as_nanos() as u64 * 9 / 10;
    service.ask("work 1");
    let_go(attach(&sandbox, "tracer.data"));
    service.ask("work 1");
    let thread = &sandbox.json(&["stack"])["threads"][0];
    let main = thread["frames"].as_array().unwrap().last().unwrap();
    let start_ns = number(&thread["time_ns"]) - number(&main["open_ns"]);
    let requests = sandbox.json(&["slowest", "request"])["calls"].as_array().unwrap().clone();
    assert_eq!((main["name"].as_str(), requests.len()), (Some("main"), 2));
    assert!(requests.iter().all(|request| number(&request["start_ns"]) > start_ns + least_ns), "{thread}");
}
