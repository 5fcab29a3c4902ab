//! Real programs that leave frames all the time, whose stacks are compared with a real unwinder's.

use std::collections::{BTreeMap, BTreeSet};

use crate::harness::*;
use crate::throttling::{EAGER, throttled};

/// Compilers give the variants of a constructor or destructor one body, and do not agree on its name.
fn normalized(symbol: &str) -> String {
    let variants = ["C1", "C2", "C4", "D1", "D2", "D4"];
    let symbol = symbol.split('.').next().unwrap().to_owned();
    variants.iter().fold(symbol, |symbol, variant| symbol.replace(variant, &variant[..1]))
}

/// Each sample's stack by `.eh_frame` and the inlining that DWARF records, outermost first.
fn unwound_stacks(sandbox: &Sandbox, program: &str) -> BTreeMap<String, Vec<String>> {
    let samples = sandbox.read("samples");
    let addresses: BTreeSet<_> = samples.split_whitespace().filter(|word| word.starts_with("0x")).collect();
    sandbox.write("addresses", addresses.iter().map(|address| format!("{address}\n")).collect::<String>());
    let found =
        sandbox.shell(&format!("llvm-symbolizer-19 --no-demangle --obj {program} < addresses")).ok().stdout;
    let chains =
        found.split("\n\n").map(|chain| chain.lines().step_by(2).map(normalized).collect::<Vec<_>>());
    let chains: BTreeMap<_, _> = addresses.into_iter().zip(chains).collect();
    let stacks = samples.lines().map(|line| {
        let (name, addresses) = line.split_once(' ').unwrap();
        let frames = addresses.split(' ').flat_map(|address| chains[address].clone());
        (
            name.to_owned(),
            frames.rev().filter(|frame| frame != "_start" && !frame.contains("untraced_")).collect(),
        )
    });
    stacks.collect()
}

/// Compares the samples that the trace has. Returns how many those are, and how many were taken.
fn compare_samples(sandbox: &Sandbox, program: &str) -> (usize, usize) {
    let plain = |name: &str| normalized(name.split(" [").next().unwrap());
    let throttled: BTreeSet<_> =
        throttled(sandbox, &["--names", "raw"]).iter().map(|name| plain(name)).collect();
    let mut expected = unwound_stacks(sandbox, program);
    expected.values_mut().for_each(|callers| callers.retain(|name| !throttled.contains(name)));
    let paths = sandbox.stacks(&["--names", "raw", "--focus", "sample-*"]);
    for (callers, sample) in paths.keys().map(|path| path.rsplit_once(';').unwrap()) {
        let callers: Vec<_> =
            callers.split(';').map(plain).filter(|name| !throttled.contains(name)).collect();
        assert_eq!(callers, expected[sample], "{sample}");
    }
    (paths.len(), expected.len())
}

fn all_samples_agree(sandbox: &Sandbox, command: &[&str]) {
    let untraced = run(sandbox.command(command[0]).args(&command[1..])).ok();
    // With about half of the functions patched out, the other half must have lost none of their sites.
    let half: Vec<_> = "aeiouyE".chars().map(|last| format!("--keep '*{last}'")).collect();
    for options in [format!("{EAGER} --keep main {}", half.join(" ")), String::new()] {
        let traced = sandbox.shell(&format!("$CLI record {options} -- {}", command.join(" ")));
        assert_eq!(traced.ok().stdout, untraced.stdout);
        let ((compared, taken), info) = (compare_samples(sandbox, command[0]), sandbox.json(&["info"]));
        assert!(compared == taken && taken > 1000, "{compared} of {taken}");
        assert_eq!((number(&info["stray_exits"]), info["patched_sites"] == 0), (0, options.is_empty()));
    }
}

fn lua_is_right_under(compiler: &str) {
    let (sandbox, script) = (Sandbox::new(), repository("tests/programs/jumps.lua"));
    sandbox.build_lua(compiler, &["-O2", &repository("tests/programs/lua_sampler.c")]);
    all_samples_agree(&sandbox, &["./lua", &script, "2000"]);
    assert!(sandbox.column("unwound", &[])["luaD_throw"] > 10_000);

    // Only the last rounds are sampled, as each sample's name takes room in the buffer.
    sandbox.shell(&format!("TRACER_BUFFER=1M LD_PRELOAD=$SHIM ./lua {script} 40000 39990")).ok();
    let info = sandbox.json(&["info"]);
    assert!(number(&info["lost"]) > 1000 * number(&info["events"]), "{info:#}");
    assert!(compare_samples(&sandbox, "lua").0 > 30);
    assert!(sandbox.folded(&[]).keys().all(|path| path.starts_with("main")));
}

fn exceptions_are_right_under(compiler: &str) {
    let sandbox = Sandbox::new();
    // Without the macro, clang's hooks refer to members of std::string that libstdc++ 12 does not export.
    sandbox.build(
        compiler,
        "tests/programs/throwing_parser.cpp",
        &["-D_GLIBCXX_ASSERTIONS", "-O2", "-g", HOOKS],
    );
    all_samples_agree(&sandbox, &["./program"]);
}

#[test]
#[ignore = "needs Lua's source and LLVM"]
fn lua_is_right_under_gcc() {
    lua_is_right_under("gcc");
}

#[test]
#[ignore = "needs Lua's source and LLVM"]
fn lua_is_right_under_clang() {
    lua_is_right_under("clang");
}

#[test]
#[ignore = "needs nlohmann-json and LLVM"]
fn exceptions_are_right_under_gcc() {
    exceptions_are_right_under("gcc");
}

#[test]
#[ignore = "needs nlohmann-json and LLVM"]
fn exceptions_are_right_under_clang() {
    exceptions_are_right_under("clang");
}
