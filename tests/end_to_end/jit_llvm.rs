//! LLVM's own engines: stock `lli`, and the two examples.

use std::sync::LazyLock;

use crate::harness::*;
use crate::jit::printed_stack;

const ENGINES: [&str; 3] = ["jitlink", "rtdyld", "mcjit"];
const ANSWERS: &str = "x x *: 332833500\nx 3 * 7 +: 1505500\n1000 x 1 + /: 7069\n";

/// The folder that the examples are built in, once: LLVM's headers are slow to compile.
static EXAMPLES: LazyLock<&str> = LazyLock::new(|| {
    let folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/llvm-examples");
    let makefile = repository("examples/llvm/Makefile");
    let ran = Sandbox::new()
        .shell(&format!("mkdir -p '{folder}' && make -B -C '{folder}' -f '{makefile}' CLI=$CLI"));
    assert_eq!(ran.ok().stderr, "");
    folder
});

fn example(name: &str) -> String {
    format!("{}/{name}", *EXAMPLES)
}

/// A sandbox with `program.ll` in it.
fn for_lli(flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    let flags = [&["-O1", "-S", "-emit-llvm", "-o", "program.ll"], flags].concat();
    sandbox.build("clang", "tests/programs/jit/for_lli.c", &flags);
    sandbox
}

/// lli writes a jitdump, and would put it in the home folder.
fn lli(sandbox: &Sandbox, before: &str, kind: &str, argument: &str) -> Ran {
    let quiet = "JITDUMPDIR=$PWD LLVM_DISABLE_SYMBOLIZATION=1";
    sandbox.shell(&format!("{quiet} {before} lli-19 --jit-kind={kind} program.ll {argument}"))
}

#[test]
#[ignore = "needs LLVM"]
fn stock_lli_gets_its_functions_named() {
    let sandbox = for_lli(&[HOOKS]);
    let expected = counts(&[("main", 1), ("main;branch", 10), ("main;branch;leaf", 20)]);
    for kind in ["mcjit", "orc", "orc-lazy"] {
        for before in ["$CLI record --jit --", "TRACER_JIT=1 LD_PRELOAD=$SHIM"] {
            assert_eq!(lli(&sandbox, before, kind, "").clean().stdout, "55\n");
            assert_eq!(sandbox.stacks(&[]), expected, "{before} {kind}");
        }
    }
    lli(&sandbox, "$CLI record --", "orc", "").ok().says("no name for 3 functions");
}

#[test]
#[ignore = "needs LLVM"]
fn the_jitdump_that_llvm_writes_is_enough() {
    let sandbox = for_lli(&[HOOKS]);
    // Only the reader is told to look: the first program logs the folders, and lli's interface is not watched.
    lli(&sandbox, "$CLI record --jit -- env -u TRACER_JIT", "mcjit", "").clean();
    assert_eq!(sandbox.calls(&[]), counts(&[("main", 1), ("branch", 10), ("leaf", 20)]));
}

#[test]
#[ignore = "needs LLVM"]
fn a_crash_under_lli_is_named_though_lli_has_a_handler() {
    let (sandbox, before) = (for_lli(&[]), "TRACER_JIT=1 TRACER_CRASH=1 LD_PRELOAD=$SHIM");
    for kind in ["mcjit", "orc"] {
        for (how, status) in [("fault", 139), ("abort", 134)] {
            let ran = lli(&sandbox, before, kind, how).says("PLEASE submit a bug report");
            assert!(
                ran.status == status && printed_stack(&ran.stderr).ends_with("leaf branch main"),
                "{ran:#?}"
            );
        }
    }
    let without_tables = for_lli(&["-fno-asynchronous-unwind-tables"]);
    let ran = lli(&without_tables, before, "orc", "fault");
    assert_eq!(printed_stack(&ran.stderr), "leaf ~ branch main", "{ran:#?}");
}

#[test]
#[ignore = "needs LLVM"]
fn the_service_names_its_crash_on_stderr_with_nothing_instrumented() {
    let (sandbox, service) = (Sandbox::new(), example("service"));
    for engine in ENGINES {
        let untraced = sandbox.shell(&format!("'{service}' --engine {engine}"));
        let ran = sandbox.shell(&format!("TRACER_CRASH=1 LD_PRELOAD=$SHIM '{service}' --engine {engine}"));
        assert_eq!([&untraced, &ran].map(|ran| (ran.status, &*ran.stdout)), [(136, ANSWERS); 2]);
        assert_eq!(printed_stack(&ran.stderr), "formula_4 request_4 serve main", "{ran:#?}");
        assert_eq!(sandbox.json(&["stack"])["crashes"][0]["frames"][1]["name"], "request_4");
    }
    let ran = sandbox.shell(&format!("TRACER_CRASH=1 LD_PRELOAD=$SHIM '{service}' --no-attach"));
    assert_eq!(printed_stack(&ran.says("tracer_llvm.h would name them").stderr), "? ? serve main");
}

#[test]
#[ignore = "needs LLVM"]
fn each_request_of_the_service_has_its_own_name() {
    let (sandbox, service) = (Sandbox::new(), example("service"));
    let paths = |(number, calls)| {
        [(format!("request_{number}"), 1), (format!("request_{number};formula_{number}"), calls)]
    };
    let expected: Counts = [(1, 1000), (2, 1000), (3, 1000), (4, 501)].into_iter().flat_map(paths).collect();
    let attached = ENGINES.map(|engine| format!("-- '{service}' --engine {engine}"));
    let through_gdb = ["", "--no-attach"].map(|rest| format!("--jit -- '{service}' --engine mcjit {rest}"));
    for command in attached.iter().chain(&through_gdb) {
        let ran = sandbox.shell(&format!("$CLI record {command} --instrument")).says("formula_4");
        assert_eq!((ran.status, sandbox.stacks(&[])), (136, expected.clone()), "{command}");
    }
    for command in [&["report"][..], &["tree"], &["replay"], &["stack"], &["flamegraph", "-o", "-"]] {
        assert!(sandbox.cli(command).ok().stdout.contains("formula_4"), "{command:?}");
    }
    sandbox.cli(&["snapshot", "--focus", "formula_2", "-o", "copy"]).ok();
    assert_eq!(sandbox.calls(&["copy"]), counts(&[("request_2", 1), ("formula_2", 1000)]));
}

#[test]
#[ignore = "needs LLVM"]
fn the_collector_moves_the_roots_of_native_and_jit_frames_with_tracing_off() {
    let sandbox = Sandbox::new();
    for engine in ENGINES {
        let ran =
            run(sandbox.command(example("collector")).args([&repository("examples/llvm/trees.ll"), engine]))
                .ok();
        let lines: Vec<_> = ran.stdout.lines().map(|line| line.split(' ').collect::<Vec<_>>()).collect();
        assert!(lines.iter().map(|words| words[0]).eq(["native:", "jit:", "mixed:"]), "{ran:#?}");
        for words in lines {
            // 101 trees of depth 8, in which each node holds its height.
            assert_eq!(words[2], format!("{};", 101 * 502));
            assert!([3, 6, 8].iter().all(|&index| words[index].parse::<u32>().unwrap() >= 50), "{words:?}");
        }
    }
    assert_eq!(sandbox.list("."), [""; 0]);
}

#[test]
#[ignore = "needs LLVM"]
fn a_trace_has_the_stack_maps_that_jit_code_registered() {
    let (sandbox, ir) = (Sandbox::new(), repository("examples/llvm/trees.ll"));
    let outline = |input: &str| {
        let listing = sandbox.json(&["stackmap", input]);
        let functions = listing["functions"].as_array().unwrap().iter();
        functions
            .map(|it| (it["name"].to_string(), it["records"].as_array().unwrap().len()))
            .collect::<Vec<_>>()
    };
    let native = outline(&example("trees.o"));
    assert_eq!(native.len(), 3);
    for engine in ENGINES {
        sandbox.cli(&["record", "--jit", "--", &example("collector"), &ir, engine]).ok();
        assert_eq!(outline("tracer.data"), native, "{engine}");
    }
    sandbox.cli(&["snapshot", "-o", "copy"]).ok();
    assert_eq!(outline("copy"), native);
}

#[test]
#[ignore = "needs LLVM"]
fn stock_lli_registers_its_stack_maps_before_it_is_killed() {
    let sandbox = Sandbox::new();
    let main =
        "declare i32 @raise(i32)\ndefine i32 @main() {\n %r = call i32 @raise(i32 9)\n ret i32 %r\n}\n";
    sandbox.write(
        "program.ll",
        std::fs::read_to_string(repository("tests/programs/jit/points.ll")).unwrap() + main,
    );
    assert_eq!(lli(&sandbox, "TRACER_JIT=1 LD_PRELOAD=$SHIM", "mcjit", "").status, 137);
    let listing = sandbox.json(&["stackmap", "tracer.data"]);
    assert_eq!([0, 1].map(|index| &listing["functions"][index]["name"]), ["sm_kinds", "sm_dynamic"]);
}
