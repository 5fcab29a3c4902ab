//! What is left when a program, its recorder or its machine dies.

use crate::harness::*;

fn crashing() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/crashes.c", &["-O2", "-fomit-frame-pointer", "-g", HOOKS]);
    sandbox
}

#[track_caller]
fn has_in_order(text: &str, words: &[&str]) {
    words
        .iter()
        .fold(text, |rest, word| rest.split_once(word).unwrap_or_else(|| panic!("no {word} in {text}")).1);
}

#[test]
fn record_prints_the_signal_and_the_stack_of_a_crash() {
    let sandbox = crashing();
    for (how, status, words) in [
        (
            "null",
            139,
            &["SIGSEGV", "write_nowhere", "crashes.c:", "fail", "main", "last calls", "warm_up"][..],
        ),
        ("abort", 134, &["SIGABRT", "#0", "fail", "main"]),
        ("overflow", 139, &["SIGSEGV", "recurse", "more times", "fail", "main"]),
        ("thread", 139, &["SIGSEGV", "write_nowhere", "fail"]),
    ] {
        let ran = sandbox.shell(&format!("$CLI record -- ./program {how}"));
        assert!(ran.status == status && !ran.stderr.contains("library"), "{ran:?}");
        has_in_order(&ran.stderr, words);
        sandbox.read_every_way("tracer.data");
    }
    assert_eq!(sandbox.list("."), ["flamegraph.svg", "program", "tracer.data", "tracer.data.old"]);
}

#[test]
fn the_crash_trace_has_frames_without_hooks_on_stderr_and_in_the_trace() {
    let sandbox = crashing();
    for (how, status, frames) in [
        ("null", 139, &["write_nowhere", "library", "fail", "main"][..]),
        ("abort", 134, &["abort", "library", "fail", "main"]),
        ("overflow", 139, &["recurse", "library", "fail", "main"]),
        ("malloc", 139, &["malloc", "allocate", "library", "fail", "main"]),
        ("thread", 139, &["write_nowhere", "library", "fail"]),
    ] {
        let ran = sandbox.shell(&format!("TRACER_CRASH=1 LD_PRELOAD=$SHIM ./program {how}"));
        assert_eq!(ran.status, status, "{ran:?}");
        has_in_order(&ran.stderr, frames);
        let crash = &sandbox.json(&["stack"])["crashes"][0];
        has_in_order(&names(&crash["frames"]).join(" "), frames);
        assert!(
            frames[0] != "write_nowhere" || (crash["address"] == 0x18 && ran.stderr.contains("address 0x18"))
        );
    }
    let ran = sandbox.shell("$CLI record --crash-trace -- ./program thread");
    assert!(ran.status == 139 && !ran.stderr.contains("not known"), "{ran:?}");
}

#[test]
fn the_crash_trace_lets_the_earlier_handler_run_and_is_off_by_default() {
    let sandbox = crashing();
    let ran = sandbox.shell("TRACER_CRASH=1 LD_PRELOAD=$SHIM ./program handled").says("write_nowhere");
    assert_eq!((ran.status, ran.stdout.as_str()), (11, "handled\n"));
    assert_eq!(run(&mut sandbox.preloaded(&["./program", "handled"])).stderr, "");
}

#[test]
fn stack_resolves_what_the_crash_trace_could_not_name() {
    let sandbox = crashing();
    sandbox.shell("mkdir debug && cp program debug && strip program").ok();
    let ran = sandbox.shell("TRACER_CRASH=1 LD_PRELOAD=$SHIM ./program null").says("#0 program+0x");
    assert!(!ran.stderr.contains("write_nowhere"));
    let frame = &sandbox.json(&["stack", "--debug-dir", "debug"])["crashes"][0]["frames"][0];
    assert_eq!((frame["name"].as_str(), frame["line"].as_u64()), (Some("write_nowhere"), Some(17)));
}

#[test]
fn kills_at_random_moments_lose_nothing_that_was_written() {
    let (sandbox, mut random) = (Sandbox::with("endless.c"), 2_463_534_242_u32);
    for round in 0..24 {
        let mut way = match round % 3 {
            0 => sandbox.preloaded(&["./program"]),
            _ => sandbox.cli_command(&["record", "--", "./program"]),
        };
        let mut started = Background::start(way.env("TRACER_BUFFER", "1M"));
        let program = started.read_line();
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        std::thread::sleep(std::time::Duration::from_micros(u64::from(random >> 16)));
        match round % 3 {
            1 => drop(sandbox.shell(&format!("kill -KILL {program}")).ok()),
            _ => started.signal_group(libc::SIGKILL),
        }
        assert_eq!(started.wait(), 137);
        wait_until("the program is gone", || sandbox.json(&["info"])["state"] != "live");

        // Step number `count` has been entered; it may have returned, and the next may have been entered.
        let count = u64::from_ne_bytes(std::fs::read(sandbox.path("count")).unwrap().try_into().unwrap());
        let info = sandbox.json(&["info"]);
        let events = number(&info["events"]) + number(&info["lost"]);
        assert!((2 * count + 1..=2 * count + 3).contains(&events), "round {round}: {count} steps, {info:#}");
        assert!(round % 3 == 0 || info["lost"] == 0, "{info:#}");
        assert_eq!(sandbox.open_calls(&[])[0], "main");
        if round < 3 {
            sandbox.read_every_way("tracer.data");
        }
    }
    assert_eq!(sandbox.list("."), ["count", "flamegraph.svg", "program", "tracer.data", "tracer.data.old"]);
}

#[test]
fn sync_puts_the_last_events_of_idle_threads_in_the_blocks() {
    let sandbox = Sandbox::with("service.c");
    let mut record =
        Background::start(&mut sandbox.cli_command(&["record", "--sync", "20ms", "--", "./program"]));
    record.ask("idle 0");
    record.ask("work 3");
    // Only the blocks are synced, so they are all that can be relied on after the machine has gone down.
    let survivor = || {
        sandbox.shell(
            "install -D tracer.data/blocks after/blocks && $CLI export --format folded --weight calls after",
        )
    };
    wait_until("the blocks have it all", || survivor().stdout.contains("main;serve;request;leaf 3"));
    assert_eq!(sandbox.open_calls(&["after", "--thread", "idler"]), ["idler", "wait_for_work"]);
    record.ask("work 2");
    assert_eq!((record.wait(), sandbox.calls(&[])["leaf"]), (0, 5));
}

#[test]
#[ignore = "needs strace"]
fn sync_reaches_the_disk_with_ptrace() {
    let sandbox = Sandbox::with("service.c");
    let start = |option: &[&str]| {
        let mut strace = sandbox.command("strace");
        strace
            .args(["-o", "calls", "-y", "-e", "fdatasync", CLI, "record"])
            .args(option)
            .args(["--", "./program"]);
        let mut record = Background::start(&mut strace);
        record.ask("work 3");
        record
    };
    let syncs = || sandbox.read("calls").matches("tracer.data/blocks>)").count();
    assert_eq!((start(&[]).wait(), syncs()), (0, 0));
    let mut record = start(&["--sync", "10ms"]);
    wait_until("it has synced twice while the program runs", || {
        record.ask("work 3");
        syncs() >= 2
    });
    assert_eq!(record.wait(), 0);
}

#[test]
fn a_pipe_gives_the_same_trace_and_follows_a_live_one() {
    let sandbox = Sandbox::with("service.c");
    let import = format!("{CLI} import - -o remote");
    let mut record =
        Background::start(&mut sandbox.cli_command(&["record", "--pipe", &import, "--", "./program"]));
    record.ask("work 3");
    wait_until("it has arrived", || sandbox.cli(&["replay", "remote"]).stdout.contains("x3"));
    record.ask("work 300000");
    assert_eq!(record.wait(), 0);
    assert_eq!(sandbox.json(&["report", "remote"]), sandbox.json(&["report"]));
}

#[test]
fn a_pipe_that_breaks_harms_neither_program_nor_trace() {
    let sandbox = Sandbox::with("busy.c");
    let ran = sandbox.cli(&["record", "--pipe", "exit 3", "--", "./program", "1", "300000"]);
    assert_eq!(ran.ok().says("the local one is complete").stdout, "600000\n");
    assert_eq!(sandbox.calls(&[])["leaf"], 600_000);
}

#[test]
fn a_stream_that_is_cut_is_readable_up_to_the_cut() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.cli(&["record", "--pipe", "cat > stream", "--", "./program", "1", "300000"]).ok();
    let (stream, mut events) = (std::fs::read(sandbox.path("stream")).unwrap(), Vec::new());
    for cut in [1, 11, 12, 13, 40].into_iter().chain((1..=16).map(|part| stream.len() * part / 16 - 1)) {
        sandbox.write("part", &stream[..cut]);
        sandbox.cli(&["import", "part", "-o", "copy"]).ok().says("the stream was cut");
        events.push(number(&sandbox.json(&["info", "copy"])["events"]));
    }
    assert!(
        events.is_sorted() && events[13] > 0 && events[13] < events[20] && events[20] == 1_800_004,
        "{events:?}"
    );
    sandbox.cli(&["import", "program", "-o", "copy"]).refuses("not a");
}

#[test]
fn inlined_functions_in_a_crash_trace_have_their_own_frames_and_lines() {
    let sandbox = Sandbox::new();
    let source = "int outer(int depth);
        static inline __attribute__((always_inline)) int inner(int depth) {
            return depth ? outer(depth - 1) : *(volatile int *)8;
        }
        int outer(int depth) {
            return inner(depth) + 1;
        }
        int main(void) { return outer(5); }";
    sandbox.write("main.c", source);
    sandbox.shell("gcc -g main.c -o program; mkdir debug; cp program debug").ok();
    // The second time, the names only come when the trace is read.
    for prepare in ["true", "strip program"] {
        assert_eq!(sandbox.shell(&format!("{prepare}; $CLI record --crash-trace -- ./program")).status, 139);
        let stack = sandbox.json(&["stack", "--debug-dir", "debug"]);
        let frames = stack["crashes"][0]["frames"].as_array().unwrap().iter().take(5);
        let frames: Vec<_> = frames
            .map(|it| {
                (
                    it["name"].as_str().unwrap(),
                    number(&it["line"]),
                    number(&it["repeats"]),
                    it["inlined"] == true,
                )
            })
            .collect();
        let inner = ("inner", 3, 0, true);
        assert_eq!(
            frames,
            [inner, ("outer", 6, 0, false), inner, ("outer", 6, 4, false), ("main", 8, 0, false)]
        );
        let text = sandbox.cli(&["stack", "--debug-dir", "debug"]).ok().stdout;
        has_in_order(&text, &["main.c:3  (inlined)", "those 2 calls 4 more times", "#12  main"]);
    }
}
