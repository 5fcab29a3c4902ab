//! Hooks that run at the worst moments: during loading, inside each other, and while threads come and go.

use crate::harness::*;

const WAYS: [&str; 2] = ["$CLI record --", "env LD_PRELOAD=$SHIM"];
const RESOLVER: &str = "tests/programs/resolver.c";

/// Builds `./program`, with a library whose ifunc resolver has hooks.
pub fn build_with_resolver_in_library(sandbox: &Sandbox, compiler: &str, flags: &[&str]) {
    sandbox.build(compiler, RESOLVER, &[HOOKS, "-DLIBRARY", "-shared", "-fPIC", "-o", "answer.so"]);
    sandbox.build(compiler, RESOLVER, &[&[HOOKS, "-DMAIN", "./answer.so"], flags].concat());
}

pub fn build_with_resolver_in_program(sandbox: &Sandbox, compiler: &str, flags: &[&str]) {
    sandbox.build(compiler, RESOLVER, &[&[HOOKS, "-DMAIN", "-DLIBRARY"], flags].concat());
}

#[track_caller]
pub fn check_calls_after_resolver(sandbox: &Sandbox) {
    assert_eq!(sandbox.stacks(&[]), counts(&[("main", 1), ("main;answer", 1), ("main;answer;plain", 1)]));
    sandbox.cli(&["report"]).ok().says("as by an ifunc resolver");
}

#[test]
fn an_ifunc_resolver_may_have_hooks() {
    let sandbox = Sandbox::new();
    for build in [build_with_resolver_in_library, build_with_resolver_in_program] {
        build(&sandbox, "gcc", &["-Wl,-z,now"]);
        for way in WAYS {
            sandbox.shell(&format!("{way} ./program")).ok();
            check_calls_after_resolver(&sandbox);
        }
    }
    let archive = sandbox.cli(&["shim", "--static"]).ok().stdout;
    for kind in ["-static", "-static-pie", "-pie"] {
        build_with_resolver_in_program(&sandbox, "gcc", &[kind, archive.trim()]);
        sandbox.shell("./program").ok();
        check_calls_after_resolver(&sandbox);
    }
}

#[test]
fn the_memory_of_threads_that_are_gone_is_reused() {
    let sandbox = Sandbox::with("thread_waves.c");
    for kind in ["plain", "lingering", "late"] {
        let ran = sandbox.shell(&format!("TRACER_BUFFER=4M LD_PRELOAD=$SHIM ./program {kind}")).ok();
        // Each of its 1,440 later threads needs 400 KiB while it runs, and at most 40 exist at once.
        let [kibibytes] = numbers(&ran.stdout);
        assert!(kibibytes < 100 * 400, "{kind}: {kibibytes}");
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_handler_may_pause_or_resume_at_any_instruction_of_a_hook() {
    let sandbox = Sandbox::with("interrupted.c");
    let [rounds, handlers] = numbers(&run(&mut sandbox.preloaded(&["./program"])).ok().stdout);
    assert!(handlers > 300, "{handlers}");
    let (stacks, calls) = (sandbox.stacks(&[]), sandbox.calls(&[]));
    assert_eq!((stacks["main;round_of;after"], calls["after"], calls["handler"]), (rounds, rounds, handlers));
    for path in stacks.keys().filter(|path| *path != "main") {
        let interrupted = path.trim_end_matches(";handler").trim_end_matches(";filler");
        let possible = ["", ";decoy", ";after", ";plain", ";plain;leaf", ";catcher"];
        let is_possible = possible.contains(&interrupted.trim_start_matches("main;round_of"));
        assert!(is_possible && !path.contains("decoy;"), "{path}");
    }
}

#[test]
fn a_crash_handler_may_test_all_anonymous_memory() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/memory_test.c", &["-O2", HOOKS, "-fno-stack-protector"]);
    for way in WAYS {
        for argument in ["paused", ""] {
            // The kernel reads a thread's rseq area at any switch, and kills a thread that has patterns there.
            let ran =
                sandbox.shell(&format!("GLIBC_TUNABLES=glibc.pthread.rseq=0 {way} ./program {argument}"));
            assert_eq!((ran.status, ran.stdout.as_str()), (139, "0 errors\n"), "{way} {argument}");
            sandbox.cli(&["report"]).ok().says("wrote over the tracer's memory");
        }
        let thread = &sandbox.json(&["stack"])["threads"][0];
        assert_eq!(names(&thread["frames"]), ["write_nowhere", "main"]);
        assert_eq!(names(&thread["last_calls"]), ["main", "warm_up", "write_nowhere"]);
        assert_eq!(thread["fault_handler"].as_array().unwrap().last().unwrap(), "on_fault");
        let text = sandbox.cli(&["stack"]).ok().stdout;
        assert!(text.split_once("write_nowhere").unwrap().1.contains("then on_fault ran"), "{text}");
        assert_eq!(sandbox.open_calls(&["--at=-1ns"])[..3], ["main", "write_nowhere", "on_fault"]);
    }
}

#[test]
fn a_clock_that_is_not_known_is_complained_of() {
    let sandbox = Sandbox::with("busy.c");
    for way in WAYS {
        sandbox
            .shell(&format!("TRACER_CLOCK=bogus {way} ./program 1 1"))
            .ok()
            .says("ignoring TRACER_CLOCK=bogus");
    }
}
