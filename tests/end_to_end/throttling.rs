//! `record --throttle`: what is muted, what is patched, and what is left.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;

use crate::cases::{Case, check_each};
use crate::harness::*;

/// Whatever is called a hundred times is throttled, however slow the machine.
pub const EAGER: &str = "--throttle --throttle-calls 100 --throttle-below 1h --throttle-within 1h";

fn hot(compiler: &str, flags: &[&str]) -> Sandbox {
    let (sandbox, source) = (Sandbox::new(), "tests/programs/hot.c");
    sandbox.build(compiler, source, &[&["-g"], flags].concat());
    let flags: Vec<_> = flags.iter().copied().filter(|flag| !flag.contains("pie")).collect();
    sandbox.build(
        compiler,
        source,
        &[&["-g", "-DLIBRARY", "-shared", "-fPIC", "-o", "plugin.so"], &flags[..]].concat(),
    );
    sandbox
}

fn record(sandbox: &Sandbox, options: &str, stages: &str) -> Ran {
    sandbox.shell(&format!("$CLI record {options} -- ./program {stages}"))
}

pub fn throttled(sandbox: &Sandbox, options: &[&str]) -> BTreeSet<String> {
    names(&sandbox.json(&[&["info"], options].concat())["throttled"]).into_iter().collect()
}

fn info(sandbox: &Sandbox, key: &str) -> u64 {
    number(&sandbox.json(&["info"])[key])
}

/// As if those functions had no hooks.
fn without(stacks: &Counts, gone: &BTreeSet<String>) -> Counts {
    let mut rest = Counts::new();
    for (path, calls) in stacks.iter().filter(|(path, _)| !gone.contains(path.rsplit(';').next().unwrap())) {
        let kept: Vec<_> = path.split(';').filter(|name| !gone.contains(*name)).collect();
        *rest.entry(kept.join(";")).or_default() += calls;
    }
    rest
}

#[test]
fn the_default_rule_throttles_a_hot_tiny_function_and_every_command_says_so() {
    let sandbox = hot("gcc", &["-O2", HOOKS]);
    record(&sandbox, "--throttle", "self")
        .ok()
        .says("throttled in_self: their calls and times are lower bounds");
    assert_eq!(Vec::from_iter(throttled(&sandbox, &[])), ["in_self"]);
    assert_eq!((info(&sandbox, "patched_sites"), info(&sandbox, "stray_exits")), (2, 0));
    assert!(sandbox.cli(&["info"]).ok().stdout.contains("lower bounds)\n"));

    let table = sandbox.cli(&["report"]).ok().says("throttled in_self").stdout;
    let marked: Vec<_> = table.lines().filter(|line| line.contains(">=")).collect();
    assert!(matches!(marked[..], [row] if row.ends_with("in_self (throttled)")), "{table}");
    for row in sandbox.json(&["report"])["functions"].as_array().unwrap() {
        assert_eq!(row["throttled"], row["name"] == "in_self");
    }
    let own_time: u64 = sandbox.column("self_ns", &[]).values().sum();
    assert_eq!(own_time, sandbox.column("total_ns", &[])["main"]);

    sandbox.cli(&["snapshot", "-o", "copy"]).ok();
    assert_eq!(Vec::from_iter(throttled(&sandbox, &["copy"])), ["in_self"]);
    sandbox.cli(&["export", "--format", "ctf", "-o", "ctf"]).ok();
    sandbox.cli(&["report", "ctf"]).ok().says("throttled in_self");
    sandbox.shell("$CLI flamegraph --throttle -- ./program self").ok();
    assert!(sandbox.read("flamegraph.svg").contains("1 function throttled"));
}

#[test]
fn every_call_is_kept_without_the_flag_with_keep_and_outside_the_rule() {
    let sandbox = hot("gcc", &["-O2", HOOKS]);
    let rules = ["--throttle-below 0", "--throttle-within 0", "--throttle-calls 1000001", "--keep count*"];
    let needed = ["--focus counted", "--flight 1G --trigger 'counted>1h' --trigger 'main>0ns'"];
    let options = rules.iter().chain(&needed).map(|option| format!("--throttle {option}"));
    for options in options.chain([String::new()]) {
        record(&sandbox, &options, "count").ok();
        assert_eq!(
            (sandbox.calls(&[])["counted"], info(&sandbox, "patched_sites")),
            (1_000_000, 0),
            "{options}"
        );
    }
    record(&sandbox, "--throttle --keep contd", "count").ok().says("matches contd; the nearest is counted");
    assert!(record(&sandbox, "--keep counted", "count").says("--throttle").stdout.is_empty());
}

/// The program only ends once it has seen each function patched.
fn is_patched_everywhere(compiler: &str, flags: &[&str]) {
    let sandbox = hot(compiler, flags);
    let ran = record(&sandbox, EAGER, "plugin fork self exec self reload threads").ok();
    assert!(!ran.stderr.contains("could not be switched off"), "{}", ran.stderr);
    assert_eq!(ran.stdout, "plugin\nfork\nself\nself\nreload\nthreads\n");
    let gone = throttled(&sandbox, &[]);
    assert_eq!(Vec::from_iter(&gone), ["in_plugin", "in_self", "in_threads"], "{flags:?}");
    let expected = [
        ("main", 2),
        ("main;spin", 2),
        ("main;spin;landmark", 2),
        ("main;spin_in_plugin", 6),
        ("main;spin_in_plugin;spin", 6),
        ("main;spin_in_plugin;spin;landmark", 6),
        ("spin", 4),
        ("spin;landmark", 4),
    ];
    assert_eq!(without(&sandbox.stacks(&[]), &gone), counts(&expected), "{flags:?}");
    assert_eq!(info(&sandbox, "patched_sites"), 2 * (1 + 1 + 1 + 5 + 1), "{flags:?}");
}

#[test]
fn libraries_children_and_threads_are_patched_under_gcc() {
    let builds: [&[&str]; 4] = [
        &["-O2"],
        &["-O0", "-Wl,--build-id=none"],
        &["-Os", "-fno-pie", "-no-pie", "-fcf-protection"],
        &["-O2", "-fno-plt", "-fno-asynchronous-unwind-tables"],
    ];
    builds.into_iter().for_each(|flags| is_patched_everywhere("gcc", &[flags, &[HOOKS]].concat()));
}

#[test]
#[ignore = "needs clang"]
fn libraries_children_and_threads_are_patched_under_clang() {
    is_patched_everywhere("clang", &["-O2", "-finstrument-functions-after-inlining"]);
    is_patched_everywhere("clang", &["-O2", HOOKS, "-fuse-ld=lld"]);
}

#[test]
fn deaths_inside_dlclose_do_not_stop_patching() {
    let sandbox = hot("gcc", &["-O2", HOOKS]);
    assert_eq!(record(&sandbox, EAGER, "unload reload self").ok().stdout, "unload\nreload\nself\n");
    assert_eq!(info(&sandbox, "patched_sites"), 2 * (5 + 1));
}

#[test]
fn a_stripped_program_is_patched() {
    let sandbox = hot("gcc", &["-O2", HOOKS, "-s"]);
    record(&sandbox, EAGER, "self").ok();
    assert_eq!((throttled(&sandbox, &[]).len(), info(&sandbox, "patched_sites")), (1, 2));
}

#[test]
fn a_flight_recorder_is_throttled_and_its_own_snapshots_know_of_it() {
    let sandbox = hot("gcc", &["-O2", HOOKS]);
    for mode in ["--flight 1M", "--flight 1M --trigger 'landmark>0ns'"] {
        sandbox.shell("rm -rf copy").ok();
        record(&sandbox, &format!("{EAGER} {mode}"), "self snapshot").ok();
        for trace in
            ["tracer.data", "copy"].into_iter().filter(|it| !mode.contains("trigger") || *it != "copy")
        {
            assert_eq!(Vec::from_iter(throttled(&sandbox, &[trace])), ["in_self"]);
            assert_eq!(sandbox.stacks(&[trace])["main;spin;landmark"], 1);
        }
    }
}

#[test]
fn a_half_patched_function_disturbs_no_stack() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/half_patched.c", &["-O2", "-g"]);
    let expected = counts(&[("main", 1), ("main;landmark", 1), ("main;work", 1), ("main;work;landmark", 2)]);
    let gone = ["keeps_entries", "keeps_exits"].map(String::from).into();
    for options in [EAGER, "--hide 'keeps_*'"] {
        record(&sandbox, options, "").ok();
        assert_eq!(without(&sandbox.stacks(&[]), &gone), expected, "{options}");
        let counters = ["patched_sites", "stray_exits", "unwound"].map(|key| info(&sandbox, key));
        assert_eq!(counters, [2, 0, 0], "{options}");
    }
}

#[test]
fn the_muting_outlives_a_killed_collector() {
    let sandbox = hot("gcc", &["-O2", HOOKS]);
    let line = format!("record {EAGER} --hide counted -- ./program self wait count crash");
    let mut recorder = Background::start(&mut sandbox.cli_command(&line.split(' ').collect::<Vec<_>>()));
    assert_eq!(recorder.read_line(), "self");
    recorder.signal(libc::SIGKILL);
    assert_eq!((recorder.ask(""), recorder.read_line()), ("wait".into(), "count".into()));
    let gone = throttled(&sandbox, &[]);
    assert_eq!(Vec::from_iter(&gone), ["in_self"]);
    let expected = counts(&[("main", 1), ("main;landmark", 1), ("main;spin", 1), ("main;spin;landmark", 1)]);
    assert_eq!(without(&sandbox.stacks(&[]), &gone), expected);
}

#[test]
fn where_patching_is_refused_or_unwanted_it_still_mutes() {
    let sandbox = hot("gcc", &["-O2", HOOKS]);
    let still_mutes = || {
        let (kept, ignored) = (sandbox.calls(&[])["counted"], info(&sandbox, "left_out"));
        assert!(
            kept < 10_000 && (2 * kept + ignored).abs_diff(2_000_000) <= 1,
            "{kept} kept, {ignored} ignored"
        );
        assert_eq!((info(&sandbox, "patched_sites"), sandbox.stacks(&[])["main;landmark"]), (0, 1));
    };
    record(&sandbox, &format!("{EAGER} --no-patch"), "count").ok();
    still_mutes();

    let far = hot("gcc", &["-O2", HOOKS, "-mcmodel=large"]);
    record(&far, &format!("{EAGER} --sync 1ms"), "count").ok().says("throttled counted");
    far.cli(&["inspect", "program"]).ok().says("no direct call of a hook was found");

    // It waits for its input, so that it is there to be refused.
    let line = format!("record {EAGER} --sync 10ms -- ./program undumpable count wait");
    let mut command = sandbox.cli_command(&line.split(' ').collect::<Vec<_>>());
    const CAP_SYS_PTRACE: libc::c_ulong = 19;
    // SAFETY: one system call. It fails unless the test runs as root, and then there is nothing to drop.
    unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_CAPBSET_DROP, CAP_SYS_PTRACE))) };
    let mut recorder = Background::start(&mut command);
    wait_until("the trace tells of it", || {
        sandbox.cli(&["info"]).stderr.contains("could not be switched off: ")
    });
    assert_eq!(recorder.wait(), 0);
    assert!(recorder.stderr().contains("CAP_SYS_PTRACE"), "{}", recorder.stderr());
    still_mutes();
}

/// Holds the calls that remain to the case's answer.
fn check_remaining_calls(case: &Case, sandbox: &Sandbox) {
    let gone = throttled(sandbox, &[]);
    let stacks = without(&sandbox.stacks(&[]), &gone);
    if let Some(expected) = &case.stacks {
        assert_eq!(stacks, without(expected, &gone), "without {gone:?}");
    }
    for (path, least) in without(&case.at_least, &gone) {
        assert!(
            stacks.get(&path).is_some_and(|&calls| calls >= least),
            "{path} without {gone:?}: {stacks:?}"
        );
    }
    let calls = sandbox.calls(&[]);
    for (name, expected) in case.counts.iter().filter(|(name, _)| !gone.contains(*name)) {
        assert_eq!(calls.get(name), Some(expected), "{name} without {gone:?}");
    }
}

/// Most cases end before the collector has had a look at them. So each also runs with every other function
/// patched out before it begins, and then with the rest.
fn cases_are_unharmed(compiler: &str) {
    check_each(Case::all(), |case| {
        let mut linked = case.clone();
        linked
            .flags
            .extend([&repository("tests/programs/warm_up.c"), "-w", "-fPIE", "-pie"].map(String::from));
        let sandbox = linked.build(compiler, &["-O2"]);
        case.check_run(&record(&sandbox, &format!("{EAGER} --sync 1ms"), ""));
        check_remaining_calls(case, &sandbox);

        let jumps_unmarked = case.name == "longjmp_builtin"
            || (compiler == "clang" && case.flags.contains(&"-static-libgcc".into()));
        let listed = sandbox.json(&["inspect", "--names", "raw", "program"]);
        let hooked: Vec<_> =
            listed["functions"].as_array().unwrap().iter().filter(|it| it["hooks"] == true).collect();
        for parity in (0..2).filter(|_| hooked.len() > 1) {
            let half = |parity| hooked.iter().skip(parity).step_by(2);
            let keep: Vec<_> = half(1 - parity).map(|function| function["name"].as_str().unwrap()).collect();
            sandbox.write("keep", keep.join("\n"));
            let warm: Vec<_> = half(parity).map(|function| function["address"].to_string()).collect();
            let line = format!("WARM_UP='{}' $CLI record {EAGER} --keep @keep -- ./program", warm.join(" "));
            case.check_run(&sandbox.shell(&line));
            assert!(info(&sandbox, "patched_sites") > 0);
            // Nothing can show a jump that leaves no mark if the functions next to it are gone before the first.
            match info(&sandbox, "guessed") * u64::from(jumps_unmarked) {
                0 => check_remaining_calls(case, &sandbox),
                _ => _ = sandbox.cli(&["info"]).says("may sit under the calls that were left"),
            }
        }
    });
}

#[test]
fn cases_are_unharmed_under_gcc() {
    cases_are_unharmed("gcc");
}

#[test]
#[ignore = "needs clang"]
fn cases_are_unharmed_under_clang() {
    cases_are_unharmed("clang");
}
