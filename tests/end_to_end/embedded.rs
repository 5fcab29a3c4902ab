//! The shim on aarch64, under qemu-user; in programs that use musl; and as a static library.

use std::process::Command;
use std::sync::LazyLock;

use crate::cases::{Case, check_each};
use crate::harness::*;
use crate::unharmed;

static STATIC: LazyLock<String> =
    LazyLock::new(|| Sandbox::new().cli(&["shim", "--static"]).ok().stdout.trim().into());

/// The folder with the libraries for aarch64.
static AARCH64: LazyLock<String> = LazyLock::new(|| {
    run(&mut Command::new(repository("tests/build-aarch64-shim"))).ok();
    repository("target/aarch64")
});

pub fn cases_but(excluded: &[&str]) -> Vec<Case> {
    Case::all().into_iter().filter(|case| !excluded.contains(&&*case.name)).collect()
}

/// Makes `board`, the files of the emulated machine. Its kernel trusts the counter, so the hooks take their fast path.
fn make_board(sandbox: &Sandbox) {
    let clocks = "board/sys/devices/system/clocksource/clocksource0";
    let line = format!("mkdir -p {clocks} && echo arch_sys_counter >{clocks}/current_clocksource");
    sandbox.shell(&format!("{line} && ln -s /usr/aarch64-linux-gnu/lib board/lib")).ok();
}

fn on_board(sandbox: &Sandbox, arguments: &[&str]) -> Command {
    let mut command = sandbox.command("qemu-aarch64");
    command
        .arg("-L")
        .arg(sandbox.path("board"))
        .args(["-E", &format!("LD_PRELOAD={}/libtracer.so", *AARCH64)]);
    command.args(arguments);
    command
}

const CROSS_GCC: &str = "aarch64-linux-gnu-gcc";

/// The first three start programs, which the kernel would have to hand to the emulator. The last forks by the bare
/// system call, which the shim notices through `MADV_WIPEONFORK`; the emulator accepts that and ignores it.
const BEYOND_THE_EMULATOR: [&str; 4] = ["exec_self", "spawn_children", "vfork_exec", "fork_from_thread"];

#[test]
#[ignore = "needs qemu-user and a cross compiler"]
fn cases_are_right_on_aarch64() {
    check_each(cases_but(&BEYOND_THE_EMULATOR), |case| {
        let sandbox = case.build(CROSS_GCC, &["-O2"]);
        make_board(&sandbox);
        case.check_run(&run(&mut on_board(&sandbox, &["./program"])));
        case.check_trace(&sandbox, &["--sysroot=board"]);
    });
}

#[test]
#[ignore = "needs qemu-user, a cross compiler and the newest glibc"]
fn aarch64_follows_jumps_under_the_newest_glibc_and_lets_resolvers_have_hooks() {
    let libraries = format!("LD_LIBRARY_PATH={}", tool("newest-glibc/arm64/usr/lib/aarch64-linux-gnu"));
    let loader = format!("-Wl,--dynamic-linker={}", tool("newest-glibc/arm64/usr/lib/ld-linux-aarch64.so.1"));
    check_each(["longjmp_variants", "longjmp_callback", "coroutine_sigsetjmp"].map(case), |case| {
        let sandbox = case.with_flags(&[&loader]).build(CROSS_GCC, &["-O2"]);
        make_board(&sandbox);
        case.check_run(&run(&mut on_board(&sandbox, &["-E", &libraries, "./program"])));
        case.check_trace(&sandbox, &[]);
    });

    let sandbox = Sandbox::new();
    make_board(&sandbox);
    unharmed::build_with_resolver_in_library(&sandbox, CROSS_GCC, &[]);
    run(&mut on_board(&sandbox, &["./program"])).ok();
    unharmed::check_calls_after_resolver(&sandbox);
    unharmed::build_with_resolver_in_program(
        &sandbox,
        CROSS_GCC,
        &["-static", &format!("{}/libtracer.a", *AARCH64)],
    );
    run(&mut on_board(&sandbox, &["./program"])).ok();
    unharmed::check_calls_after_resolver(&sandbox);
}

#[test]
#[ignore = "needs qemu-user and a cross compiler"]
fn waits_for_locks_are_recorded_on_aarch64() {
    let sandbox = Sandbox::new();
    make_board(&sandbox);
    sandbox.build(CROSS_GCC, "tests/programs/locks.c", &["-O2", "-g", HOOKS]);
    run(&mut on_board(&sandbox, &["-E", "TRACER_LOCKS=1", "./program", "chain"])).ok();
    crate::locks::assert_chain(&sandbox, &["--sysroot=board"]);
}

pub fn case(name: &str) -> Case {
    Case::all().into_iter().find(|case| case.name == name).unwrap()
}

#[test]
#[ignore = "needs qemu-user and a cross compiler"]
fn a_crash_on_a_board_reads_with_its_sysroot() {
    // The emulator fails an assertion of its own when the crash handler raises a fault's signal again.
    let abort = case("abort");
    let sandbox = abort.build(CROSS_GCC, &["-O0"]);
    make_board(&sandbox);
    abort.check_run(&run(on_board(&sandbox, &["./program"]).env("TRACER_CRASH", "1")).says(" die+0x"));

    // The program's path on the board leads nowhere on the workstation.
    sandbox.shell("mkdir -p board/$PWD && mv program board/$PWD").ok();
    sandbox.cli(&["report"]).ok().says("its file was not found").says("--sysroot");
    abort.check_trace(&sandbox, &["--sysroot=board"]);
    let stack = sandbox.json(&["stack", "--sysroot=board"]);
    let frames = stack["crashes"][0]["frames"].as_array().unwrap();
    let names: Vec<_> = frames.iter().map(|frame| frame["name"].as_str().unwrap()).collect();
    assert!(names.windows(5).any(|it| it == ["abort", "die", "inner", "outer", "main"]), "{names:?}");
}

#[test]
#[ignore = "needs qemu-user and a cross compiler"]
fn aarch64_has_the_header_the_static_library_and_either_clock() {
    let sandbox = Sandbox::new();
    make_board(&sandbox);
    let archive = format!("{}/libtracer.a", *AARCH64);
    for (flags, clock) in [(&["-no-pie"][..], "monotonic"), (&["-static", &archive], "")] {
        sandbox.build(CROSS_GCC, "tests/programs/linked.c", &[&["-O2", HOOKS], flags].concat());
        let start = std::time::Instant::now();
        assert_eq!(
            run(on_board(&sandbox, &["./program"]).env("TRACER_CLOCK", clock)).ok().stdout,
            LINKED_OUTPUT
        );
        assert_eq!(sandbox.stacks(&[]), linked_stacks());
        let slept = sandbox.column("total_ns", &[])["nap"];
        assert!((49_000_000..start.elapsed().as_nanos() as u64).contains(&slept), "{slept}");
    }
}

#[test]
#[ignore = "needs qemu-user and a cross compiler"]
fn jit_code_is_named_and_unwound_on_aarch64() {
    let sandbox = Sandbox::new();
    make_board(&sandbox);
    sandbox.build(CROSS_GCC, "tests/programs/jit/crash.c", &["-O2"]);
    let ran = run(&mut on_board(&sandbox, &["./program", "own"]));
    assert_eq!(crate::jit::printed_stack(&ran.stderr), "inner ~ middle outer host main", "{ran:#?}");

    sandbox.build(CROSS_GCC, "tests/programs/jit/gdb_host.c", &["-O2", "-DPAYLOAD", "-c", "-o", "payload.o"]);
    sandbox.build(CROSS_GCC, "tests/programs/jit/gdb_host.c", &["-O2"]);
    let ran =
        run(on_board(&sandbox, &["./program", "payload.o"]).env("TRACER_JIT", "1").env("TRACER_CRASH", "1"));
    assert_eq!(crate::jit::printed_stack(&ran.stderr), "payload ~ main", "{ran:#?}");
    assert!(ran.stdout.starts_with("201 0.25\n"), "{ran:#?}");
}

pub const LINKED_OUTPUT: &str = "forked\n";

pub fn linked_stacks() -> Counts {
    counts(&[("main", 1), ("main;nap", 1), ("main;nap;leaf", 1), ("main;leaf", 2)])
}

/// These would fail with musl untraced, or have another right answer.
const NOT_FOR_MUSL: [&str; 11] = [
    // It has no contexts, and Debian has no C++ runtime for it.
    "coroutine_migrates",
    "coroutine_sigsetjmp",
    "coroutines",
    "setcontext_loop",
    "exception_in_plugin",
    // It unloads nothing, takes no `$ORIGIN` in `dlopen`, and skips `.preinit_array`.
    "ctors_dtors",
    "dlopen_reuse",
    "dlopen_origin",
    "preinit",
    // It runs cleanup handlers on top of the calls that are open, and its smallest stack is 2 KiB.
    "cleanup_handlers",
    "tiny_stack",
];

/// Only wrappers give their answers, and the static library has none.
const NOT_FOR_STATIC: [&str; 7] = [
    "coroutine_migrates",
    "coroutine_sigsetjmp",
    "coroutines",
    "longjmp_callback",
    "longjmp_variants",
    "overflow_recover",
    "signal_altstack",
];

fn musl_cases() -> impl Iterator<Item = Case> {
    cases_but(&NOT_FOR_MUSL).into_iter().filter(|case| case.source().ends_with(".c"))
}

#[test]
#[ignore = "needs musl-tools"]
fn cases_are_right_with_musl() {
    check_each(musl_cases(), |case| {
        // musl has no hooks of its own for the linker to find.
        let sandbox = case.with_flags(&[&SHIM]).build("musl-gcc", &["-O2"]);
        for mut way in [sandbox.cli_command(&["record", "--", "./program"]), sandbox.command("./program")] {
            case.check_run(&run(&mut way));
            case.check_trace(&sandbox, &[]);
        }
    });
}

#[test]
#[ignore = "needs musl-tools"]
fn musl_gets_plugins_named_and_thread_destructors_run() {
    let sandbox = Sandbox::new();
    sandbox.build(
        "musl-gcc",
        "tests/cases/dlopen_reuse/plugin_a.c",
        &[HOOKS, "-shared", "-fPIC", "-o", "plugin.so"],
    );
    sandbox.build("musl-gcc", "tests/programs/musl_host.c", &[HOOKS, &SHIM]);
    assert_eq!(run(sandbox.command("./program").arg("word")).clean().stdout, "second\nfirst\nmain\n");
    let expected =
        [("main", 1), ("worker", 1), ("worker;a_run", 1), ("worker;a_run;a_helper", 1), ("say", 3)];
    assert_eq!(sandbox.stacks(&[]), counts(&expected));
    assert_eq!(sandbox.json(&["info"])["command"], serde_json::json!(["./program", "word"]));
}

pub fn static_cases_are_right(compiler: &str, archive: &str, cases: impl Iterator<Item = Case>) {
    check_each(cases.filter(|case| case.libs.is_empty() && !NOT_FOR_STATIC.contains(&&*case.name)), |case| {
        let sandbox = case.with_flags(&["-static", archive]).build(compiler, &["-O2"]);
        case.check_run(&run(&mut sandbox.command("./program")));
        case.check_trace(&sandbox, &[]);
    });
}

#[test]
fn cases_are_right_with_the_static_library() {
    static_cases_are_right("gcc", &STATIC, Case::all().into_iter());
}

#[test]
#[ignore = "needs musl-tools"]
fn cases_are_right_with_the_static_library_and_musl() {
    static_cases_are_right("musl-gcc", &STATIC, musl_cases());
}

#[test]
fn the_static_library_serves_any_kind_of_link() {
    let sandbox = Sandbox::new();
    for kind in ["-static", "-static-pie", "-pie"] {
        sandbox.build("gcc", "tests/programs/linked.c", &["-O2", HOOKS, kind, &STATIC]);
        assert_eq!(sandbox.record(&["./program"]).clean().stdout, LINKED_OUTPUT);
        assert_eq!(sandbox.stacks(&[]), linked_stacks());
        assert!(!sandbox.cli(&["inspect", "program"]).ok().stderr.contains("link it"));
    }
    let segv = case("segv");
    let sandbox = segv.with_flags(&["-static", &STATIC]).build("gcc", &[]);
    segv.check_run(
        &run(sandbox.command("./program").env("TRACER_CRASH", "1")).says("#0 die+0x").says("#3 main+0x"),
    );

    // Any other name could take the place of one of the program's.
    let symbols = sandbox
        .shell(&format!("nm --defined-only --extern-only --format=just-symbols {}", *STATIC))
        .ok()
        .stdout;
    let is_ours = |name: &str| {
        ["tracer_", "__cyg_profile_func_", "__gmon_start__"].iter().any(|it| name.starts_with(it))
    };
    assert!(symbols.lines().count() > 3 && symbols.lines().all(is_ours), "{symbols}");
}

#[test]
#[ignore = "needs root"]
fn a_setuid_program_is_not_traced_when_started_as_root() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/linked.c", &[HOOKS, "-static", &STATIC]);
    let ran = sandbox.shell("chown 65534 program && chmod u+s program && chmod 777 . && ./program");
    assert_eq!(ran.ok().says("not tracing a program that is setuid").stdout, LINKED_OUTPUT);
    assert_eq!(sandbox.list("."), ["program"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_static_library_is_never_patched_though_its_symbols_are_gone() {
    for removal in ["-s", "-Wl,--gc-sections"] {
        let sandbox = Sandbox::new();
        sandbox.build("gcc", "tests/programs/busy.c", &["-O2", removal, HOOKS, &STATIC, "-o", "program"]);
        let ran = sandbox
            .cli(&["record", "--patch", "--", "./program", "1", "50"])
            .ok()
            .says("it has the shim linked in");
        assert!(!ran.stderr.contains("defines the hooks itself"), "{ran:#?}");
        // Those are `main`, `worker`, and 50 times `pair` with its two leaves.
        assert_eq!(sandbox.calls(&[]).values().sum::<u64>(), 2 + 3 * 50);
    }
}
