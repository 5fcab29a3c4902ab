//! Whatever goes wrong for the tracer, the program runs on, and the trace keeps what it had and says so.

use crate::harness::*;

/// Kept and lost events add up to `events`, and no call has a wrong caller.
#[track_caller]
fn accounts_for(sandbox: &Sandbox, events: u64, paths: &[&str]) {
    let info = sandbox.json(&["info"]);
    assert_eq!(number(&info["events"]) + number(&info["lost"]), events, "{info:#}");
    assert!(number(&info["lost"]) > 0 && number(&info["events"]) > 0, "{info:#}");
    let stacks = sandbox.folded(&[]);
    assert!(stacks.keys().all(|path| paths.contains(&path.as_str())), "{stacks:?}");
}

const BUSY: [&str; 4] = ["main", "worker", "worker;pair", "worker;pair;leaf"];
const SERVICE: [&str; 4] = ["main", "main;serve", "main;serve;request", "main;serve;request;leaf"];

#[test]
fn a_full_disk_is_survived_with_namespaces() {
    let sandbox = Sandbox::with("busy.c");
    for (way, warning) in
        [("$CLI record -o disk/t --", "No space left"), ("TRACER_OUTPUT=disk/t LD_PRELOAD=$SHIM", "")]
    {
        let script = format!(
            "mount -t tmpfs -o size=1m none disk && {way} ./program 2 2000000 && cp -r disk/t tracer.data"
        );
        sandbox.write("script", script);
        let ran = sandbox.shell("rm -rf tracer.data; mkdir -p disk; unshare -rm sh script");
        assert_eq!(ran.ok().says(warning).stdout, "8000000\n");
        accounts_for(&sandbox, 24_000_006, &BUSY);
        sandbox.cli(&["report"]).ok().says("the disk was full");
    }
}

#[test]
fn a_disk_that_is_full_from_the_start_is_survived_with_namespaces() {
    let sandbox = Sandbox::with("busy.c");
    for free in [0, 4, 8, 12, 16, 20, 24, 32, 64, 96] {
        let fill =
            format!("mount -t tmpfs -o size=128k none disk; head -c {}k /dev/zero > disk/filler", 128 - free);
        sandbox.write(
            "script",
            format!(
                "{fill}; TRACER_OUTPUT=disk/t LD_PRELOAD=$SHIM ./program 2 20000 && $CLI info disk/t >&2"
            ),
        );
        let ran = sandbox.shell("mkdir -p disk; unshare -rm sh script");
        assert!(ran.stdout == "80000\n" && ran.status < 2, "{free}: {ran:?}");
        assert!(
            ran.stderr.contains("the disk was full") || ran.stderr.contains("not tracing"),
            "{free}: {ran:?}"
        );
    }
}

#[test]
fn a_limit_on_file_size_is_survived() {
    let sandbox = Sandbox::with("busy.c");
    for (way, warning) in [("$CLI record --", "File too large"), ("LD_PRELOAD=$SHIM", "")] {
        let ran = sandbox.shell(&format!("ulimit -f 512; {way} ./program 2 2000000"));
        assert_eq!(ran.ok().says(warning).stdout, "8000000\n");
        accounts_for(&sandbox, 24_000_006, &BUSY);
    }
    assert_eq!(
        sandbox.shell("ulimit -f 1; LD_PRELOAD=$SHIM ./program 1 1").ok().says("not tracing").stdout,
        "2\n"
    );
}

#[test]
fn a_limit_on_address_space_is_survived() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.shell("ulimit -v 65536; LD_PRELOAD=$SHIM ./program 2 1000").clean();
    assert_eq!(sandbox.calls(&[])["leaf"], 4000);
}

#[test]
fn an_unwritable_folder_is_said_and_the_program_runs() {
    let sandbox = Sandbox::with("busy.c");
    for place in ["/proc/trace", "missing/trace", "program/trace"] {
        let ran = sandbox.shell(&format!("TRACER_OUTPUT={place} LD_PRELOAD=$SHIM ./program 1 1"));
        assert_eq!(ran.ok().says("Set TRACER_OUTPUT to another path").stdout, "2\n");
        sandbox.cli(&["record", "-o", place, "--", "./program", "1", "1"]).refuses("cannot write a trace");
    }
}

/// Stops the collector with `signal` for five million requests, between two thousands.
fn serve_without_collector(sandbox: &Sandbox, options: &[&str], signal: i32) {
    let mut record =
        Background::start(&mut sandbox.cli_command(&[&["record"], options, &["--", "./program"]].concat()));
    record.ask("work 1000");
    record.signal(signal);
    assert_eq!(record.ask("work 5000000"), "5001000");
    record.signal(libc::SIGCONT);
    assert_eq!(record.ask("work 1000"), "5002000");
    record.wait();
    wait_until("the program has ended", || sandbox.json(&["info"])["state"] != "live");
    accounts_for(sandbox, 4 + 4 * 5_002_000, &SERVICE);
}

#[test]
fn a_killed_collector_is_survived() {
    let sandbox = Sandbox::with("service.c");
    serve_without_collector(&sandbox, &[], libc::SIGKILL);
    sandbox.cli(&["report"]).ok().says("the collector died or stalled");
}

#[test]
fn a_stalled_collector_is_given_up_on() {
    let sandbox = Sandbox::with("service.c");
    serve_without_collector(&sandbox, &[], libc::SIGSTOP);
    sandbox.cli(&["report"]).ok().says("the collector died or stalled");
}

#[test]
fn on_full_drop_never_waits_and_counts_what_it_drops() {
    let sandbox = Sandbox::with("service.c");
    serve_without_collector(&sandbox, &["--on-full", "drop"], libc::SIGSTOP);
    assert_eq!(sandbox.json(&["info"])["collector_wait_ns"], 0);
    assert!(sandbox.cli(&["replay", "--depth", "1"]).ok().stdout.contains("events lost"));
}

#[test]
fn a_trace_that_is_removed_does_not_disturb_the_program() {
    let sandbox = Sandbox::with("service.c");
    let mut service = Background::start(sandbox.preloaded(&["./program"]).env("TRACER_BUFFER", "1M"));
    service.ask("work 1");
    std::fs::remove_dir_all(sandbox.path("tracer.data")).unwrap();
    assert_eq!((service.ask("work 100000").as_str(), service.wait()), ("100001", 0));
}

#[test]
fn more_threads_than_chunks_are_counted_as_lost() {
    let sandbox = Sandbox::with("busy.c");
    assert_eq!(
        sandbox.shell("TRACER_BUFFER=64K LD_PRELOAD=$SHIM ./program 64 20000").ok().stdout,
        "2560000\n"
    );
    accounts_for(&sandbox, 2 + 64 * 120_002, &BUSY);
}
