//! `--probe` and `--capture`. What holds for all methods is a function of the method, which the table at the end runs with each.

use crate::harness::*;

/// Runs tests that are functions of the method with each of the kernel's, and after `patch:` with that one too.
macro_rules! with_each_method {
    (patch: $($test:ident),* $(,)?) => {
        with_each_method!(@ $($test { #[test] fn works_with_patches() { super::$test("patch"); } })*);
    };
    ($($test:ident),* $(,)?) => {
        with_each_method!(@ $($test {})*);
    };
    (@ $($test:ident { $($more:item)* })*) => {$(
        mod $test {
            $($more)*

            #[test]
            #[ignore = "needs hardware breakpoints"]
            fn works_with_breakpoints() {
                super::$test("breakpoints");
            }

            #[test]
            #[ignore = "needs uprobes"]
            fn works_with_uprobes() {
                super::$test("uprobes");
            }
        }
    )*};
}

mod generated;
mod kernel;
mod using;
mod values;

const PLAIN: &[&str] = &["-O2", "-g"];
const HOOKED: &[&str] = &["-O2", "-g", HOOKS];

fn built(flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/probed.c", flags);
    sandbox
}

fn options<'a>(method: &'a str, probes: &[&'a str]) -> Vec<&'a str> {
    ["--probe-method", method].into_iter().chain(probes.iter().flat_map(|probe| ["--probe", probe])).collect()
}

fn record(sandbox: &Sandbox, method: &str, probes: &[&str], arguments: &[&str]) -> Ran {
    sandbox.cli(&[&["record"], &options(method, probes)[..], &["--", "./program"], arguments].concat())
}

/// The calls of `replay`, without their times and indentation.
pub fn replayed(sandbox: &Sandbox, arguments: &[&str]) -> Vec<String> {
    let text = sandbox.cli(&[&["replay"], arguments].concat()).ok().stdout;
    let column = text.lines().find_map(|line| line.find("CALL")).unwrap();
    let calls = text.lines().filter(|line| line.starts_with(' ') && !line.ends_with("CALL"));
    calls.map(|line| line[column..].trim().into()).collect()
}

#[track_caller]
fn assert_has(lines: &[String], start: &str, end: &str) {
    assert!(
        lines.iter().any(|line| line.starts_with(start) && line.ends_with(end)),
        "{start}...{end} in {lines:#?}"
    );
}

fn address(sandbox: &Sandbox, file: &str, symbol: &str) -> u64 {
    let symbols = run(sandbox.command("nm").arg(file)).ok().stdout;
    let line = symbols.lines().find(|line| line.ends_with(&format!(" {symbol}"))).unwrap();
    u64::from_str_radix(&line[..16], 16).unwrap()
}

fn calls_nest_among_instrumented_ones(method: &str) {
    let sandbox = built(HOOKED);
    record(&sandbox, method, &["middle", "leaf"], &["nest"]).clean().says(method);
    let paths = [("main", 1), ("main;outer", 3), ("main;outer;middle", 3), ("main;outer;middle;leaf", 6)];
    assert_eq!(sandbox.stacks(&[]), counts(&paths));
    let lines = replayed(&sandbox, &[]);
    assert_eq!(lines[1..6], ["outer {", "middle(n=1) = 97 {", "leaf(n=1) = -1", "leaf(n=2) = -2", "}"]);
    let middle = &sandbox.json(&["replay"])["threads"][0]["calls"][2];
    assert_eq!(["name", "arguments", "result"].map(|key| &middle[key]), ["middle", "n=1", "97"]);
    sandbox.read_every_way("tracer.data");

    record(&sandbox, method, &["recurse"], &["recurse"]).clean();
    let lines = replayed(&sandbox, &[]);
    assert_eq!(
        lines[1..5],
        ["recurse(n=3) = 3 {", "recurse(n=2) = 2 {", "recurse(n=1) = 1 {", "recurse(n=0) = 0"]
    );
}

fn split_dwarf_gives_parameters(method: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", "__attribute__((noipa)) int leaf(int count) { return -count; } int main(void) { return leaf(2) + 2; }");
    let probe = || {
        let ran = record(&sandbox, method, &["leaf"], &[]).ok();
        (replayed(&sandbox, &[]).remove(0), ran)
    };
    for version in ["-gdwarf-5", "-gdwarf-4"] {
        sandbox.shell(&format!("gcc -O2 {version} -gsplit-dwarf -c main.c && gcc main.o -o program")).ok();
        assert_eq!(probe().0, "leaf(count=2) = -2");
    }
    sandbox.shell("dwp -o program.dwp main.dwo && rm main.dwo").ok();
    assert_eq!(probe().0, "leaf(count=2) = -2");
    sandbox.shell("rm program.dwp").ok();
    let (call, ran) = probe();
    assert!(call.starts_with("leaf(rdi=2,"), "{call}");
    ran.says("main.dwo");
}

fn tail_calls_and_loops_end_where_they_leave(method: &str) {
    let sandbox = built(HOOKED);
    for probes in [["hands_over", "spins"], ["through_pointer", "spins"]] {
        record(&sandbox, method, &probes, &["exits"]).clean();
        let tail = format!("main;{}", probes[0]);
        assert_eq!(
            sandbox.stacks(&[]),
            counts(&[("main", 1), (&tail, 1), ("main;leaf", 2), ("main;spins", 1)])
        );
        assert_has(&replayed(&sandbox, &[]), "spins(rdi=5, ", ") = 7");
    }
}

fn libraries_are_probed_whenever_they_are_loaded(method: &str) {
    let sandbox = built(PLAIN);
    for library in ["liba.so", "libb.so"] {
        let soname = format!("-Wl,-soname,{library}");
        sandbox.build(
            "gcc",
            "tests/programs/probed_plugin.c",
            &["-O2", "-g", "-shared", "-fPIC", &soname, "-o", library],
        );
    }
    let loads = ["load", "./liba.so", "./libb.so", "./liba.so"];
    record(&sandbox, method, &["in_plugin"], &loads).clean();
    let results = ["0) = 0", "2) = 2", "0) = 0", "3) = 3", "0) = 0", "4) = 4"];
    assert_eq!(replayed(&sandbox, &[]), results.map(|rest| format!("in_plugin(n={rest}")));

    let spec = format!("libb.so+{:#x}", address(&sandbox, "libb.so", "in_plugin"));
    record(&sandbox, method, &[&spec], &loads).clean();
    assert_eq!(replayed(&sandbox, &[]), ["in_plugin(n=0) = 0", "in_plugin(n=3) = 3"]);
    record(&sandbox, method, &[&spec], &["nest"]).ok().says("its file was never loaded");
}

fn all_threads_and_children_are_probed(method: &str) {
    let sandbox = built(PLAIN);
    record(&sandbox, method, &["middle"], &["family"]).clean();
    assert_eq!(sandbox.stacks(&[]), counts(&[("middle", 80 + 1 + 3)]));

    let sandbox = built(HOOKED);
    record(&sandbox, method, &["middle"], &["family"]).clean();
    let stacks = sandbox.stacks(&[]);
    let paths = ["in_thread;middle", "main;threads_and_children;middle", "main;outer;middle"];
    assert_eq!(paths.map(|path| stacks[path]), [80, 1, 3]);
    // Only the kernel sees the child that makes no call before its `exec`.
    let threads = 1 + 8 + 2 + usize::from(method != "patch");
    assert_eq!(sandbox.json(&["info"])["threads"].as_array().unwrap().len(), threads);
}

fn exceptions_and_unwinding_are_unharmed(method: &str) {
    let sandbox = Sandbox::new();
    for (flags, first, second) in [
        (HOOKED, "main;passes;thrower", "main;afterwards;thrower"),
        (PLAIN, "thrower", "thrower"),
        (&["-O2", "-static"], "thrower", "thrower"),
    ] {
        if method == "patch" && flags.contains(&"-static") {
            continue;
        }
        sandbox.build("gcc", "tests/programs/probed_types.cpp", flags);
        assert_eq!(record(&sandbox, method, &["thrower"], &[]).clean().stdout, "no\nno\nno\n");
        let stacks = sandbox.stacks(&["--focus", "thrower"]);
        let paths = if first == second { counts(&[(first, 6)]) } else { counts(&[(first, 3), (second, 3)]) };
        assert_eq!((stacks, sandbox.column("unwound", &[])["thrower"]), (paths, 3), "{flags:?}");
    }

    let sandbox = built(PLAIN);
    let untraced = run(sandbox.command("./program").arg("backtrace")).ok().stdout;
    assert_eq!(record(&sandbox, method, &["frames"], &["backtrace"]).clean().stdout, untraced);
    assert_eq!(sandbox.calls(&[]), counts(&[("frames", 1)]));
    record(&sandbox, method, &["jumps", "leaf"], &["jump"]).clean();
    assert_eq!(sandbox.stacks(&[]), counts(&[("jumps", 1), ("leaf", 2)]));
}

fn assert_typed(compiler: &str, method: &str) {
    let sandbox = Sandbox::new();
    for level in ["-O0", "-O2"] {
        sandbox.build(compiler, "tests/programs/probed_types.cpp", &[level, "-g"]);
        record(&sandbox, method, &["scalars", "aggregates"], &[]).clean();
        // The kernel's probes see neither the vector registers nor memory.
        let [real, seventh, part, large, owner, result] = match method {
            "patch" => ["1.5", "7", "3.0", "{words=[0, 0, 0, 0]}", "{value=4}", "{words=[0, 0, 0, 0]}"],
            _ => ["?"; 6],
        };
        let scalars = format!(
            "scalars(tiny=-5, small=65535, real={real}, mode=Write, letter='x', text=NULL, flag=true, seventh={seventh}) = true"
        );
        let aggregates = format!(
            "aggregates(first=-1, pair={{whole=2, part={part}}}, large={large}, owner={owner}, last=18446744073709551615) = {result}"
        );
        assert_eq!(replayed(&sandbox, &[]), [scalars, aggregates], "{level}");
        record(&sandbox, method, &["Box::put"], &[]).clean();
        let lines = replayed(&sandbox, &[]);
        assert_has(&lines, "shop::Box::put(int)(this=0x", ", item=9) = -9");
        assert_has(&lines, "shop::Box::put(long, int)(this=0x", ", item=8, arg3=1)");
    }
}

fn arguments_have_their_names_and_types(method: &str) {
    assert_typed("gcc", method);
}

fn a_flight_recorder_keeps_the_latest_hits(method: &str) {
    let sandbox = built(HOOKED);
    let record = |more: &[&str]| {
        let program = ["--", "./program", "busy", "5000"];
        sandbox
            .cli(
                &[&["record", "--flight", "64K"], more, &options(method, &["middle"])[..], &program].concat(),
            )
            .ok()
    };
    record(&[]);
    let stacks = sandbox.stacks(&["--from", "-100us"]);
    assert!(stacks.keys().all(|path| "main;outer;middle;leaf".starts_with(path)), "{stacks:?}");
    assert!((10..5000).contains(&sandbox.calls(&[])["middle"]));
    record(&["--trigger", "middle>1ns"]);
    assert!(sandbox.calls(&[])["middle"] > 0);
}

with_each_method!(patch:
    calls_nest_among_instrumented_ones,
    tail_calls_and_loops_end_where_they_leave,
    libraries_are_probed_whenever_they_are_loaded,
    all_threads_and_children_are_probed,
    exceptions_and_unwinding_are_unharmed,
    arguments_have_their_names_and_types,
    split_dwarf_gives_parameters,
    a_flight_recorder_keeps_the_latest_hits,
);

#[test]
#[ignore = "needs clang and hardware breakpoints"]
fn clang_gives_the_same_arguments_with_breakpoints() {
    assert_typed("clang", "breakpoints");
    assert_typed("clang", "patch");
}

/// Runs a copy of the tracer as a user with no rights.
pub fn as_nobody(sandbox: &Sandbox, arguments: &str) -> Ran {
    let user =
        "setpriv --reuid 65534 --regid 65534 --clear-groups env HOME=$PWD/home XDG_CACHE_HOME=$PWD/home";
    sandbox.shell(&format!(
        "cp -n $CLI cli; install -d -o 65534 home; {user} ./cli record -o home/trace {arguments}"
    ))
}

#[test]
fn a_pattern_is_probed_with_patches_unless_a_method_is_given() {
    let sandbox = built(PLAIN);
    sandbox
        .shell("$CLI record --probe 'mid*' --probe 'le*f' -- ./program nest")
        .clean()
        .says("probing with patches");
    assert_eq!(sandbox.stacks(&[]), counts(&[("middle", 3), ("middle;leaf", 6)]));
    let ran = sandbox.shell("$CLI record --probe midle -- ./program nest").ok();
    ran.says("will be probed if it appears").says("the nearest is middle").says("no probe was hit");
    let at = address(&sandbox, "program", "last_return");
    record(&sandbox, "patch", &[&format!("program+{at:#x}")], &["nest"])
        .refuses("it is not the start of a function");
    let by_address = format!("program+{:#x}", address(&sandbox, "program", "leaf"));
    record(&sandbox, "patch", &[&by_address], &["nest"]).clean();
    assert_eq!(replayed(&sandbox, &[])[0], "leaf(n=1) = -1");
}
