//! Programs and surroundings that are hard on a tracer.

use crate::cases::Case;
use crate::harness::*;

fn case(name: &str) -> Case {
    Case::all().into_iter().find(|case| case.name == name).unwrap()
}

fn runs_under_address_sanitizer(compiler: &str) {
    for case in
        ["always_inline", "longjmp_variants", "exception_through", "dlopen_reuse", "fork_no_exec"].map(case)
    {
        let sandbox = case.build(compiler, &["-O1", "-fsanitize=address"]);
        // The leak check needs ptrace.
        for way in ["$CLI record --", "env LD_PRELOAD=$SHIM"] {
            case.check_run(&sandbox.shell(&format!("ASAN_OPTIONS=detect_leaks=0 {way} ./program")));
            case.check_trace(&sandbox, &[]);
        }
    }
}

#[test]
fn gccs_address_sanitizer_is_unharmed() {
    runs_under_address_sanitizer("gcc");
}

#[test]
#[ignore = "needs clang"]
fn clangs_address_sanitizer_is_unharmed() {
    runs_under_address_sanitizer("clang");
}

#[test]
#[ignore = "needs gdb"]
fn a_debugger_steps_through_the_hooks_with_ptrace() {
    let sandbox = Sandbox::with("busy.c");
    let script = "set breakpoint pending on\ntbreak pair\nrun\nstepi 400\ntbreak __cyg_profile_func_enter\ncontinue\n\
                  stepi 3\nbacktrace\ncontinue\n";
    sandbox.write("script", script);
    let ran =
        sandbox.record(&["gdb", "-batch", "-nx", "-x", "script", "--args", "./program", "1", "1000"]).ok();
    assert!(ran.stdout.contains(" in worker (") && ran.stdout.contains("exited normally"), "{ran:?}");
    assert_eq!(sandbox.stacks(&[])["worker;pair;leaf"], 2000);
}

#[test]
#[ignore = "needs Python"]
fn a_plugin_is_traced_in_python() {
    let sandbox = Sandbox::new();
    sandbox.build(
        "gcc",
        "tests/cases/exception_in_plugin/plugin.cpp",
        &["-g", HOOKS, "-shared", "-fPIC", "-o", "a.so"],
    );
    let script = "import ctypes, threading
plugin, caught = ctypes.CDLL('./a.so'), []
callback = ctypes.CFUNCTYPE(None)(lambda: caught.append(1))
threads = [threading.Thread(target=plugin.attempt, args=[callback]) for _ in range(3)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(len(caught))";
    sandbox.write("host.py", script);
    for way in ["$CLI record --", "LD_PRELOAD=$SHIM"] {
        assert_eq!(sandbox.shell(&format!("{way} python3 host.py")).ok().stdout, "3\n");
        assert_eq!(
            sandbox.stacks(&[]),
            counts(&[("attempt", 3), ("attempt;through", 3), ("attempt;through;thrower", 3)])
        );
    }
}

#[test]
fn a_plugin_without_start_files_is_named() {
    let case = case("dlopen_reuse");
    let sandbox = case.build("gcc", &["-O2"]);
    for plugin in ["a", "b"] {
        let flags = ["-g", HOOKS, "-shared", "-fPIC", "-nostartfiles", "-o", &format!("plugin_{plugin}.so")];
        sandbox.build("gcc", &format!("tests/cases/dlopen_reuse/plugin_{plugin}.c"), &flags);
    }
    case.check_run(&sandbox.record(&["./program"]));
    case.check_trace(&sandbox, &[]);
}

#[test]
fn a_hundred_thousand_frames_are_all_there() {
    let sandbox = Sandbox::with("churn.c");
    for way in ["$CLI record --", "LD_PRELOAD=$SHIM"] {
        sandbox.shell(&format!("{way} ./program 1 100000")).clean();
        sandbox.read_every_way("tracer.data");
        let (trace, mut depths) = (tracer_cli::Trace::open(sandbox.path("tracer.data")).unwrap(), Vec::new());
        trace.for_each_call(|call| depths.extend((call.name == "descend").then_some(call.depth)));
        assert!(depths.into_iter().eq((1..=100_000).rev()) && trace.warnings().is_empty());
    }
}

#[test]
fn ten_thousand_short_threads_take_little_memory() {
    let sandbox = Sandbox::with("churn.c");
    for way in ["$CLI record --", "LD_PRELOAD=$SHIM"] {
        let [kibibytes] = numbers(&sandbox.shell(&format!("{way} ./program 10000 2")).clean().stdout);
        assert!(kibibytes < 32 << 10, "{kibibytes}");
        assert_eq!(sandbox.calls(&[]), counts(&[("main", 1), ("worker", 10_000), ("descend", 20_000)]));
        assert_eq!(sandbox.json(&["info"])["threads"].as_array().unwrap().len(), 10_001);
    }
}

#[test]
fn a_thread_that_is_renamed_and_never_ends_has_its_name_and_its_open_calls() {
    let sandbox = Sandbox::with("service.c");
    for way in ["$CLI record --", "LD_PRELOAD=$SHIM"] {
        sandbox.shell(&format!("printf 'idle 0\\nslow 30\\n' | {way} ./program")).clean();
        assert_eq!(sandbox.open_calls(&["--thread", "idler"]), ["idler", "wait_for_work"]);
        assert!(sandbox.column("total_ns", &[])["wait_for_work"] > 29_000_000);
        assert_eq!(sandbox.column("unfinished", &[])["idler"], 1);
    }
}

#[test]
fn a_suspended_coroutine_gathers_no_time() {
    let sandbox = Sandbox::new();
    let source = "#include <ucontext.h>\n#include <unistd.h>\n ucontext_t one, two; char stack[65536];
        void task(void) { swapcontext(&two, &one); } void meanwhile(void) { usleep(50000); }
        int main(void) { getcontext(&two); two.uc_stack = (stack_t){stack, 0, sizeof stack}; two.uc_link = &one;
            makecontext(&two, task, 0); swapcontext(&one, &two); meanwhile(); swapcontext(&one, &two); }";
    sandbox.write("main.c", source);
    sandbox.shell(&format!("gcc {HOOKS} main.c && $CLI record -- ./a.out")).clean();
    let (total, info) = (sandbox.column("total_ns", &[]), sandbox.json(&["info"]));
    assert!(total["meanwhile"] > 49_000_000);
    let span = number(&info["end_ns"]) - number(&info["start_ns"]);
    assert!(total["task"] + total["main"] <= span);
    assert!(sandbox.column("max_ns", &[])["task"] + total["meanwhile"] <= span);
}

/// `record`, on a shell that has left the service running with the test's input.
fn orphaned_service(sandbox: &Sandbox) -> Background {
    let mut record = Background::start(&mut sandbox.cli_command(&[
        "record",
        "--",
        "bash",
        "-c",
        "./program <&0 & exit 5",
    ]));
    wait_until("it says that it is waiting", || record.stderr().contains("waiting for the processes"));
    assert_eq!(record.ask("work 7"), "7");
    record
}

#[test]
fn record_follows_descendants_that_outlive_the_program() {
    let sandbox = Sandbox::with("service.c");
    assert_eq!(orphaned_service(&sandbox).wait(), 5);
    assert_eq!(sandbox.calls(&[])["leaf"], 7);
    assert_eq!(sandbox.json(&["info"])["unfinished"], 0);
}

#[test]
fn ctrl_c_finishes_the_trace_and_leaves_descendants_running() {
    let sandbox = Sandbox::with("service.c");
    let mut record = orphaned_service(&sandbox);
    record.signal(libc::SIGINT);
    wait_until("it has finished", || record.stderr().contains("next, try"));
    assert_eq!(record.ask("work 1000000"), "1000007");
    assert_eq!((record.wait(), sandbox.list("tracer.data")), (5, vec!["blocks".to_owned()]));
    assert_eq!(sandbox.calls(&[])["leaf"], 7);
    assert_eq!(sandbox.open_calls(&[]), ["main", "serve"]);
}

#[test]
fn a_signal_to_record_or_its_group_reaches_the_program() {
    let sandbox = Sandbox::with("service.c");
    for (send, signal) in
        [(Background::signal_group as fn(&_, _), libc::SIGINT), (Background::signal, libc::SIGTERM)]
    {
        let mut record = Background::start(&mut sandbox.cli_command(&["record", "--", "./program"]));
        record.ask("hang 1");
        send(&record, signal);
        assert_eq!(record.wait(), 128 + signal);
        assert_eq!(sandbox.json(&["info"])["state"], "finished");
        assert_eq!(sandbox.open_calls(&[]), ["main", "serve", "hang"]);
    }
}

#[test]
fn a_child_that_is_started_without_the_environment_is_counted() {
    let sandbox = Sandbox::with("busy.c");
    let ran = sandbox.record(&["sh", "-c", "./program 1 1; env -i ./program 1 1"]).ok();
    assert_eq!(ran.says("1 child program ran untraced").stdout, "2\n2\n");
}

#[test]
fn a_program_in_a_container_is_traced_with_namespaces() {
    let sandbox = Sandbox::with("busy.c");
    assert_eq!(sandbox.record(&["unshare", "-rpf", "./program", "4", "300000"]).ok().stdout, "2400000\n");
    assert_eq!(sandbox.calls(&[])["leaf"], 2_400_000);
}
