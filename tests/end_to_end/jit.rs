//! Names for generated code, from a pretend JIT that needs only gcc.

use crate::harness::*;

const CHURN: &str = "main;churn";

/// Calls by path, with each address of unnamed code as `?`.
fn stacks(sandbox: &Sandbox) -> Counts {
    let mut paths = Counts::new();
    for (path, calls) in sandbox.stacks(&[]) {
        let frames: Vec<_> =
            path.split(';').map(|name| if name.starts_with("0x") { "?" } else { name }).collect();
        *paths.entry(frames.join(";")).or_default() += calls;
    }
    paths
}

/// The paths that end in a leaf, which tell whether its caller had the right name.
fn leaves(sandbox: &Sandbox) -> Counts {
    stacks(sandbox).into_iter().filter(|(path, _)| path.contains("leaf_")).collect()
}

fn rightly_named(under: &str, calls: [u64; 3]) -> Counts {
    (0..3).map(|n| (format!("{under};gen_{n};leaf_{n}"), calls[n])).filter(|(_, calls)| *calls > 0).collect()
}

fn crash_host() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/jit/crash.c", &["-O2", "-g"]);
    sandbox
}

/// The functions of a stack on stderr, up to `main`: `?` for one with no name, and `~` where guesses begin.
pub fn printed_stack(stderr: &str) -> String {
    let mut names = Vec::new();
    for line in stderr.lines().filter(|line| line.starts_with("  #") || line.starts_with("     (that code")) {
        let name = line.split([' ', '+']).nth(3).filter(|_| line.starts_with("  #")).unwrap_or("~");
        names.push(if name.starts_with("0x") { "?" } else { name });
        if name == "main" {
            break;
        }
    }
    names.join(" ")
}

/// Removes the perf map whose path a program has printed.
fn remove_perf_map(ran: &Ran) {
    std::fs::remove_file(ran.stdout.lines().next().unwrap()).unwrap();
}

#[test]
fn each_call_gets_the_name_that_held_then_though_the_journal_goes_round() {
    let sandbox = Sandbox::with("jit/names.c");
    let mut expected = rightly_named(CHURN, [60_000; 3]);
    expected.extend(rightly_named("churn", [120_000; 3]));
    expected.insert("main;lasting;leaf_0".into(), 1);
    sandbox.record(&["./program", "churn", "90000", "3"]).ok();
    assert_eq!(leaves(&sandbox), expected);
}

#[test]
fn selectors_on_record_reach_generated_code() {
    let sandbox = Sandbox::with("jit/names.c");
    let selectors = ["--hide", "gen_0", "--prune", "gen_1"];
    sandbox.record(&["./program", "churn", "3000", "1"]).ok();
    let expected = sandbox.stacks(&selectors);
    sandbox.cli(&[&["record"], &selectors[..], &["--", "./program", "churn", "3000", "1"]].concat()).ok();
    assert_eq!((sandbox.stacks(&[]), expected["main;churn;leaf_0"]), (expected.clone(), 2000));
}

#[test]
fn names_hold_under_the_system_clock_and_without_a_collector() {
    let sandbox = Sandbox::with("jit/names.c");
    let mut expected = rightly_named(CHURN, [2000; 3]);
    expected.insert("main;lasting;leaf_0".into(), 1);
    for clock in ["", "monotonic"] {
        run(sandbox.preloaded(&["./program", "churn", "3000", "1"]).env("TRACER_CLOCK", clock)).ok();
        assert_eq!(leaves(&sandbox), expected);
    }
}

#[test]
fn a_flight_recorder_keeps_live_and_recent_names_and_says_that_others_are_gone() {
    let sandbox = Sandbox::with("jit/names.c");
    let ran = sandbox.cli(&["record", "--flight", "1M", "--", "./program", "churn", "30000", "1"]);
    ran.ok().says("the oldest names and stack maps of freed JIT code were overwritten");
    let mut paths = leaves(&sandbox);
    paths.retain(|path, _| !path.contains('?'));
    assert_eq!(paths.remove("main;lasting;leaf_0"), Some(1));
    assert!(paths.keys().eq(rightly_named(CHURN, [1; 3]).keys()), "{paths:?}");
    assert!(paths.values().sum::<u64>() > 500, "{paths:?}");
}

#[test]
fn a_million_cycles_take_no_more_memory_or_disk_than_a_tenth_of_them() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/workloads/jit_cycles.c", &["-O2"]);
    let peak_kilobytes = |cycles| {
        let ran = run(&mut sandbox.preloaded(&["./program", cycles, "1000"])).ok();
        ran.stdout.split_whitespace().last().unwrap().parse::<u64>().unwrap()
    };
    let (few, many) = (peak_kilobytes("100000"), peak_kilobytes("1000000"));
    assert!(few > 0 && many < few + 1024, "{few} KiB and then {many}");
    let on_disk: u64 = sandbox.shell("du -k tracer.data | cut -f1").ok().stdout.trim().parse().unwrap();
    assert!(on_disk < 10 << 10, "{on_disk} KiB");
}

#[test]
fn many_live_functions_all_have_names_or_a_warning() {
    let sandbox = Sandbox::with("jit/names.c");
    sandbox.record(&["./program", "live", "120000"]).ok();
    assert_eq!(leaves(&sandbox), rightly_named("main", [40_000; 3]));
    let ran = sandbox.cli(&["record", "--flight", "1M", "--", "./program", "live", "3000"]);
    ran.ok().says("no room for some names");
}

#[test]
fn freed_code_has_no_name_and_comes_with_a_hint() {
    let sandbox = Sandbox::with("jit/names.c");
    sandbox.record(&["./program", "freed"]).ok().says("For JIT code, use `record --jit`");
    let expected = [("main;gen_0;leaf_0", 1), ("main;?;leaf_1", 1), ("main;gen_2;leaf_2", 1)];
    assert_eq!(leaves(&sandbox), counts(&expected));
}

#[test]
fn names_are_inherited_by_a_fork_and_end_at_an_exec() {
    let sandbox = Sandbox::with("jit/names.c");
    sandbox.record(&["./program", "fork"]).clean();
    assert_eq!(leaves(&sandbox), rightly_named("main", [2, 1, 2]));
    sandbox.record(&["./program", "exec"]).ok();
    assert_eq!(leaves(&sandbox), counts(&[("main;gen_0;leaf_0", 1), ("main;?;leaf_1", 1)]));
}

#[test]
fn code_in_a_static_array_is_named_too() {
    let sandbox = Sandbox::with("jit/names.c");
    sandbox.record(&["./program", "static"]).clean();
    assert_eq!(leaves(&sandbox), rightly_named("main", [1, 1, 0]));
}

#[test]
fn names_are_demangled_cut_and_told_from_native_ones() {
    let sandbox = Sandbox::with("jit/names.c");
    let (long, cut) = ("x".repeat(5000), "x".repeat(4096));
    for (name, shown) in [("_ZN2ns3runEi", "ns::run"), (&long, &cut), ("leaf_0", "leaf_0 [jit]")] {
        sandbox.record(&["./program", "name", name]).clean();
        let calls = sandbox.calls(&[]);
        assert_eq!(calls.get(shown), Some(&1), "{calls:?}");
    }
    for pattern in ["module:jit", "leaf_0 [jit]"] {
        assert_eq!(sandbox.calls(&["--prune", pattern]).into_values().collect::<Vec<_>>(), [1]);
    }
    sandbox.record(&["./program", "name", "a\x1b[2Jb"]).clean();
    assert!(sandbox.cli(&["report"]).ok().stdout.contains(r"a\u{1b}[2Jb"));
}

#[test]
fn a_jitdump_names_each_call_by_its_time() {
    let sandbox = Sandbox::with("jit/names.c");
    sandbox.cli(&["record", "--jit", "--", "./program", "jitdump", "100000"]).ok();
    assert_eq!(leaves(&sandbox), rightly_named("main", [100_000; 3]));
    run(sandbox.preloaded(&["./program", "jitdump", "10", "buffered"]).env("TRACER_JIT", "1")).ok();
    assert_eq!(leaves(&sandbox), rightly_named("main", [10; 3]));
    sandbox.record(&["./program", "jitdump", "1"]).ok().says("use `record --jit`");
}

#[test]
fn a_jitdump_that_lags_behind_the_collector_gives_no_wrong_name() {
    let sandbox = Sandbox::with("jit/names.c");
    // The program cannot make this many calls before the collector has read some of them.
    let ran = sandbox.cli(&["record", "--jit", "--", "./program", "jitdump", "400000", "buffered"]);
    ran.ok().says("does not tell which held at each call");
    for path in leaves(&sandbox).keys() {
        let (caller, leaf) = path.rsplit_once(";leaf_").unwrap();
        assert!(caller.contains(&format!("gen_{leaf}")), "{path}");
    }
}

#[test]
fn a_perf_map_may_come_late_and_a_reused_address_gets_all_its_names() {
    let sandbox = Sandbox::with("jit/names.c");
    let ran = sandbox.cli(&["record", "--jit", "--", "./program", "perf-map", "400000"]);
    remove_perf_map(&ran);
    ran.ok().says("several names to 1 address");
    assert_eq!(
        leaves(&sandbox),
        counts(&[("main;gen_0;leaf_0", 400_000), ("main;gen_1 or gen_2;leaf_1", 1)])
    );
}

#[test]
fn a_damaged_jitdump_and_a_perf_map_of_a_later_time_are_said() {
    let sandbox = Sandbox::with("jit/names.c");
    let preload = |mode| run(sandbox.preloaded(&["./program", mode, "10"]).env("TRACER_JIT", "1")).ok();
    let warnings = || sandbox.json(&["info"])["warnings"].to_string();
    preload("jitdump");
    assert!(!warnings().contains("damaged"));
    sandbox.shell("head -c 16 /dev/zero >>$(echo jit-*.dump)").ok();
    assert!(warnings().contains(".dump is damaged"), "{}", warnings());

    let ran = preload("perf-map");
    let in_time = warnings();
    sandbox.shell(&format!("touch -d '1 hour' {}", ran.stdout.trim())).ok();
    let late = warnings();
    remove_perf_map(&ran);
    assert_eq!([in_time, late].map(|said| said.contains("may be of a later process")), [false, true]);
}

#[test]
fn a_crash_is_named_on_stderr_and_in_the_trace_with_nothing_instrumented() {
    let sandbox = crash_host();
    for mode in ["registered", "perf-map"] {
        let ran = sandbox.shell(&format!("TRACER_JIT=1 TRACER_CRASH=1 LD_PRELOAD=$SHIM ./program {mode}"));
        (mode == "perf-map").then(|| remove_perf_map(&ran));
        assert_eq!(
            (ran.status, &*printed_stack(&ran.stderr)),
            (139, "inner ~ middle outer host main"),
            "{ran:#?}"
        );
        ran.says("#0 inner+0x2 (jit)");
        let stack = sandbox.json(&["stack"]);
        let frames = stack["crashes"][0]["frames"].as_array().unwrap().iter().take(4);
        let frames: Vec<_> = frames.map(|it| (it["name"].as_str().unwrap(), it["guessed"] == true)).collect();
        assert_eq!(frames, [("inner", false), ("middle", true), ("outer", true), ("host", true)]);
    }
}

#[test]
fn a_crash_is_named_with_tracing_off() {
    let sandbox = crash_host();
    let ran = sandbox.shell("TRACER_OUTPUT=/dev/null TRACER_CRASH=1 LD_PRELOAD=$SHIM ./program");
    assert_eq!(printed_stack(&ran.stderr), "inner ~ middle outer host main", "{ran:#?}");
    assert!(!ran.stderr.contains("not tracing"));
    assert_eq!(sandbox.list("."), ["program"]);
}

#[test]
fn a_crash_in_unnamed_or_freed_code_shows_no_name_for_it() {
    let sandbox = crash_host();
    let unnamed = sandbox.shell("TRACER_CRASH=1 LD_PRELOAD=$SHIM ./program unnamed");
    assert_eq!(printed_stack(&unnamed.says("TRACER_JIT=1").says("uwtable").stderr), "?");
    sandbox.cli(&["stack"]).says("use `record --jit`");
    let freed = sandbox.shell("TRACER_CRASH=1 LD_PRELOAD=$SHIM ./program freed");
    assert_eq!(printed_stack(&freed.stderr), "? middle ~ outer host main", "{freed:#?}");
    sandbox.cli(&["stack"]).clean();
}

#[test]
fn a_host_prints_the_stack_from_its_own_handler() {
    let sandbox = crash_host();
    let modes = [
        ("own", 3, "inner ~ middle outer host main"),
        ("own-freed", 3, "? middle ~ outer host main"),
        ("here", 0, "print_here middle ~ outer host main"),
    ];
    for (mode, status, stack) in modes {
        let ran = run(&mut sandbox.preloaded(&["./program", mode]));
        assert_eq!((ran.status, &*printed_stack(&ran.stderr)), (status, stack), "{ran:#?}");
    }
    let untraced = sandbox.shell("./program own");
    assert_eq!((untraced.status, &*untraced.stderr), (3, ""));
}

#[test]
fn a_lookup_gives_name_and_offset() {
    let sandbox = crash_host();
    let ran = run(&mut sandbox.preloaded(&["./program", "symbols"])).ok();
    assert_eq!(ran.stdout, "1 middle+5\n1 mid+0\n1 unset+0\n1 host+1\n0 +0\n");
    assert_eq!(sandbox.shell("./program symbols").ok().stdout, "0 +0\n0 +0\n0 unset+0\n0 +0\n0 +0\n");
}

#[test]
fn lookups_work_in_handlers_and_fork_children_while_threads_register() {
    run(&mut crash_host().preloaded(&["./program", "fire"])).ok();
}

fn gdb_host(flags: &[&str]) -> Sandbox {
    let (sandbox, source) = (Sandbox::new(), "tests/programs/jit/gdb_host.c");
    sandbox.build("gcc", source, &["-O2", "-DPAYLOAD", "-c", "-o", "payload.o"]);
    sandbox.build("gcc", source, flags);
    sandbox
}

#[test]
fn an_engine_with_gdbs_interface_linked_in_is_heard_and_keeps_its_registers() {
    for flags in [&["-O2"][..], &["-O0", "-no-pie"], &["-O2", "-fcf-protection", "-rdynamic", "-s"]] {
        let sandbox = gdb_host(flags);
        let crash =
            |rest| sandbox.shell(&format!("TRACER_JIT=1 TRACER_CRASH=1 LD_PRELOAD=$SHIM ./program {rest}"));
        assert_eq!(crash("payload.o").says("#0 payload+0x0 (jit)").stdout, "201 0.25\n");
        assert_eq!(crash("payload.o freed").says("#0 0x").stdout, "301 0.375\n5 3\n");
    }
}

#[test]
fn an_interface_with_no_room_for_a_jump_is_left_alone_and_reported() {
    let ran = gdb_host(&["-Os"]).cli(&["record", "--jit", "--", "./program", "payload.o"]);
    assert_eq!(ran.says("GDB's JIT interface could not be used").stdout, "201 0.25\n");
}

#[test]
#[ignore = "needs gdb"]
fn gdb_keeps_its_interface_with_ptrace() {
    let ran = gdb_host(&["-O2"]).shell(
        "gdb -nx -batch -ex 'set startup-with-shell off' -ex \"set environment LD_PRELOAD $SHIM\" \
         -ex 'set environment TRACER_JIT 1' -ex run -ex 'bt 1' --args ./program payload.o",
    );
    assert!(ran.stdout.contains("in payload ()"), "{ran:#?}");
}
