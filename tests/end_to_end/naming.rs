//! From addresses to names, and never to a wrong one.

use crate::harness::*;

const CALLS: [(&str, u64); 4] = [("main", 1), ("worker", 1), ("pair", 1), ("leaf", 2)];

/// Runs `./program` with no collector, so that it is the reader that needs its files.
pub fn run_preloaded(sandbox: &Sandbox) {
    run(&mut sandbox.preloaded(&["./program", "1", "1"])).clean();
}

/// The line that the report gives for `leaf`, having checked the names.
#[track_caller]
pub fn line_of_leaf(sandbox: &Sandbox, options: &[&str]) -> Option<u64> {
    assert_eq!(sandbox.calls(options), counts(&CALLS));
    let leaf = &sandbox.json(&[&["report", "--sort", "calls"], options].concat())["functions"][0];
    assert!(leaf["line"].is_null() || leaf["file"].as_str().unwrap().ends_with("tests/programs/busy.c"));
    leaf["line"].as_u64()
}

#[track_caller]
pub fn has_only_offsets(sandbox: &Sandbox, warning: &str) {
    let calls = sandbox.calls(&[]);
    assert!(calls.len() == 4 && calls.keys().all(|name| name.starts_with("program+0x")), "{calls:?}");
    sandbox.cli(&["report"]).ok().says(warning);
}

fn resolve_when_built_with(compiler: &str, builds: &[&str]) {
    for flags in builds {
        let (sandbox, flags) =
            (Sandbox::new(), flags.split(' ').chain(["-O2", "-g", HOOKS]).collect::<Vec<_>>());
        sandbox.build(compiler, "tests/programs/busy.c", &flags);
        run_preloaded(&sandbox);
        assert_eq!(line_of_leaf(&sandbox, &[]), Some(10), "{flags:?}");
        sandbox.record(&["./program", "1", "1"]).clean();
        assert_eq!(line_of_leaf(&sandbox, &[]), Some(10), "{flags:?}");
    }
}

#[test]
fn gcc_builds_of_every_kind_resolve() {
    let builds = [
        "-pie",
        "-no-pie -fno-pie",
        "-gsplit-dwarf",
        "-gdwarf-4",
        "-gz",
        "-flto",
        "-fno-plt",
        "-Wl,--build-id=none",
    ];
    resolve_when_built_with("gcc", &builds);
}

#[test]
#[ignore = "needs clang and lld"]
fn lld_builds_of_every_kind_resolve() {
    let builds =
        ["-fuse-ld=lld", "-fuse-ld=lld -no-pie -fno-pie", "-fuse-ld=lld -gsplit-dwarf -Wl,--build-id"];
    resolve_when_built_with("clang", &builds);
}

#[test]
fn a_symbol_table_alone_gives_names_without_lines() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.shell("strip --strip-debug program").ok();
    run_preloaded(&sandbox);
    assert_eq!(line_of_leaf(&sandbox, &[]), None);
}

#[test]
fn a_stripped_program_is_named_from_its_debug_file_wherever_that_is() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.shell("objcopy --only-keep-debug program symbols && strip program").ok();
    sandbox.record(&["./program", "1", "1"]).ok();
    has_only_offsets(&sandbox, "stripped");

    let id = sandbox.json(&["info"])["modules"][0]["build_id"].as_str().unwrap().to_owned();
    sandbox.shell(&format!("install -D symbols store/.build-id/{}/{}.debug", &id[..2], &id[2..])).ok();
    assert_eq!(line_of_leaf(&sandbox, &["--debug-dir", "store"]), Some(10));

    sandbox.shell("objcopy --add-gnu-debuglink=symbols program").ok();
    assert_eq!(line_of_leaf(&sandbox, &[]), Some(10));
    sandbox.shell("mkdir .debug && mv symbols .debug").ok();
    assert_eq!(line_of_leaf(&sandbox, &[]), Some(10));

    sandbox.build("gcc", "tests/programs/shapes.c", &["-g", HOOKS, "-o", ".debug/symbols"]);
    has_only_offsets(&sandbox, "another build");
}

#[test]
fn a_program_that_is_elsewhere_is_found_by_sysroot_or_debug_dir() {
    let sandbox = Sandbox::with("busy.c");
    run_preloaded(&sandbox);
    sandbox.shell("install -D program root/$(pwd -P)/program && mkdir flat && mv program flat").ok();
    has_only_offsets(&sandbox, "--sysroot");
    assert_eq!(line_of_leaf(&sandbox, &["--sysroot", "root"]), Some(10));
    assert_eq!(line_of_leaf(&sandbox, &["--debug-dir", "flat"]), Some(10));
    sandbox.cli(&["report", "--sysroot", "missing"]).refuses("not a folder");
}

#[test]
fn another_build_never_lends_its_names() {
    for (flag, evidence) in
        [("-Wl,--build-id", "build id does not match"), ("-Wl,--build-id=none", "size or time")]
    {
        let sandbox = Sandbox::new();
        sandbox.build("gcc", "tests/programs/busy.c", &["-g", HOOKS, flag]);
        run_preloaded(&sandbox);
        sandbox.build("gcc", "tests/programs/shapes.c", &["-g", HOOKS, flag]);
        has_only_offsets(&sandbox, evidence);
    }
}

#[test]
fn functions_with_one_short_name_stay_apart() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/names_other.c", &["-g", HOOKS, "-c", "-o", "other.o"]);
    sandbox.build("gcc", "tests/programs/names.cpp", &["-g", HOOKS, "other.o"]);
    sandbox.record(&["./program"]).clean();
    let spelled = |style| sandbox.calls(&["--names", style]).into_keys().collect::<Vec<_>>().join(" | ");
    let both = "helper [names.cpp] | helper [names_other.c] | main";
    assert_eq!(spelled("short"), format!("{both} | ns::Box::put | other | scale(double) | scale(int)"));
    assert_eq!(
        spelled("full"),
        format!("{both} | ns::Box<int>::put(int) | other | scale(double) | scale(int)")
    );
    assert_eq!(spelled("raw"), format!("_Z5scaled | _Z5scalei | _ZN2ns3BoxIiE3putEi | {both} | other"));
}

#[test]
fn text_has_long_names_shortened_in_every_command() {
    let sandbox = Sandbox::with("templates.cpp");
    sandbox.record(&["./program"]).ok();
    let commands =
        ["report", "tree", "replay", "stack", "slowest main", "diff tracer.data tracer.data --all"];
    for command in commands {
        let shown = sandbox.shell(&format!("$CLI {command}")).ok().stdout;
        assert!(shown.contains(" […") && !shown.contains("basic_string"), "{command}: {shown}");
        let whole = sandbox.shell(&format!("$CLI {command} --names full")).ok().stdout;
        assert!(whole.contains("basic_string"), "{command}: {whole}");
    }
}

#[test]
fn each_name_in_a_table_selects_its_own_function_alone() {
    let sandbox = Sandbox::with("namesakes.cpp");
    sandbox.record(&["./program"]).ok();
    let shown_in = |options: &[&str]| {
        let table = sandbox.cli(&[&["report", "--sort", "name"], options].concat()).ok().stdout;
        let column = table.find("FUNCTION").unwrap();
        Vec::from_iter(table.lines().skip(1).filter_map(|line| Some(line.get(column..)?.to_owned())))
    };
    let (shown, whole) = (shown_in(&["--all"]), sandbox.json(&["report", "--sort", "name"]));
    let whole = names(&whole["functions"]);
    assert!(shown.len() == whole.len() && shown.iter().filter(|name| name.contains('…')).count() > 8);
    for (shown, whole) in shown.iter().zip(&whole) {
        let left = sandbox.calls(&["--hide", shown]);
        assert!(
            left.len() == sandbox.calls(&[]).len() - 1 && !left.contains_key(whole),
            "{shown}: {left:#?}"
        );
        assert!(shown_in(&["--focus", shown]).contains(shown), "{shown}");
    }
}

#[test]
fn a_compressed_section_that_claims_gigabytes_is_refused_unread() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/shapes.c", &["-g", "-gz", HOOKS]);
    let mut program = std::fs::read(sandbox.path("program")).unwrap();
    // An Elf64_Chdr has its type, a size and an alignment, and zlib's data follows it.
    let is_header =
        |bytes: &[u8]| bytes[..8] == 1u64.to_le_bytes() && bytes[16..24] == bytes[..8] && bytes[24] == 0x78;
    let headers = Vec::from_iter((0..program.len() - 25).filter(|&at| is_header(&program[at..])));
    headers.iter().for_each(|at| program[at + 11] = 0x80);
    sandbox.write("program", program);
    sandbox.record(&["./program"]).ok();
    let ran = sandbox.cli(&["report"]).ok().says("its compressed section .debug_");
    assert!(ran.stdout.contains("recurse"), "{}", ran.stdout);
}

#[test]
fn rust_functions_that_call_the_hooks_are_demangled() {
    let sandbox = Sandbox::new();
    let source = "unsafe extern \"C\" { safe fn __cyg_profile_func_enter(f: usize, c: usize); }
        mod shop { #[inline(never)] pub fn order<T>(_: T) { super::__cyg_profile_func_enter(order::<T> as fn(T) as usize, 0) } }
        fn main() { shop::order(1u8) }";
    sandbox.write("demo.rs", source);
    for scheme in ["", "-C symbol-mangling-version=v0"] {
        sandbox.shell(&format!("rustc --edition 2024 -g {scheme} demo.rs && $CLI record -- ./demo")).ok();
        assert_eq!(sandbox.calls(&[]), counts(&[("demo::shop::order", 1)]));
    }
}

/// Functions in a library have other addresses in a program that is not position-independent.
#[test]
fn a_library_is_named_in_a_program_that_takes_its_addresses() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.c",
        "void other(void); void (*volatile kept)(void); int main(void) { kept = other; kept(); }",
    );
    sandbox.build(
        "gcc",
        "tests/programs/names_other.c",
        &["-g", HOOKS, "-shared", "-fPIC", "-o", "libother.so"],
    );
    sandbox.shell(&format!("gcc -g -no-pie -fno-pie {HOOKS} main.c ./libother.so -o program")).ok();
    sandbox.record(&["./program"]).clean();
    assert_eq!(sandbox.stacks(&[]), counts(&[("main", 1), ("main;other", 1), ("main;other;helper", 1)]));
    let other = row(&sandbox, "other");
    assert!(other["module"].as_str().unwrap().ends_with("libother.so"), "{other}");
    assert!(other["file"].as_str().unwrap().ends_with("names_other.c"), "{other}");
}

fn row(sandbox: &Sandbox, name: &str) -> serde_json::Value {
    let report = sandbox.json(&["report"]);
    report["functions"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap().clone()
}

fn clones_have_the_name_of_their_function(compiler: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("total.c", "__attribute__((target_clones(\"avx2\", \"default\"))) int total(int x) { return x; }\nint twice(int x) { return total(x) + total(x); }");
    sandbox.write("main.c", "int twice(int); int main(void) { return twice(0); }");
    let build = format!("{compiler} -O1 -g {HOOKS} -o program main.c");
    for line in [
        format!("{build} total.c"),
        format!("{build} total.c -no-pie -fno-pie"),
        format!("{build} total.c -static $($CLI shim --static)"),
        format!("{compiler} -O1 -g {HOOKS} -shared -fPIC total.c -o total.so && {build} ./total.so"),
    ] {
        sandbox.shell(&line).ok();
        sandbox.record(&["./program"]).clean();
        assert_eq!(
            sandbox.stacks(&[]),
            counts(&[("main", 1), ("main;twice", 1), ("main;twice;total", 2)]),
            "{line}"
        );
        let total = row(&sandbox, "total");
        assert!(
            total["file"].as_str().unwrap().ends_with("total.c") && total["line"] == 1,
            "{line}: {total}"
        );
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn gccs_clones_have_the_name_of_their_function() {
    clones_have_the_name_of_their_function("gcc");
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs clang and lld"]
fn clangs_clones_have_the_name_of_their_function() {
    clones_have_the_name_of_their_function("clang-19 -fuse-ld=lld");
}

#[test]
#[ignore = "needs clang and lld"]
fn functions_that_the_linker_has_folded_are_all_named() {
    let sandbox = Sandbox::new();
    let body = "{ __asm__ volatile(\"\"); }";
    sandbox.write("rare.c", format!("__attribute__((noinline)) void rare(void) {body}"));
    let often = format!("__attribute__((noinline)) void often(void) {body}");
    sandbox
        .write("main.c", format!("{often} void rare(void); int main(void) {{ rare(); often(); often(); }}"));
    for flags in ["-fuse-ld=lld", "-fuse-ld=lld -g", "-fuse-ld=lld -g -gsplit-dwarf"] {
        let fold = "-O1 -ffunction-sections -Wl,--icf=all";
        sandbox.shell(&format!("clang-19 {HOOKS} {fold} {flags} main.c rare.c -o program")).ok();
        sandbox.record(&["./program"]).ok().says("--icf=none");
        assert_eq!(sandbox.calls(&[]), counts(&[("main", 1), ("rare or often", 3)]), "{flags}");
        assert!(row(&sandbox, "rare or often")["line"].is_null());
    }
}

#[test]
fn aliases_are_not_taken_for_folded_functions() {
    let sandbox = Sandbox::new();
    let source = "extern \"C\" { void work() {} void labour() __attribute__((alias(\"work\"))); }
        struct Box { Box(); }; Box::Box() { labour(); } int main() { Box box; }";
    sandbox.write("main.cpp", source);
    sandbox.shell(&format!("g++ -g {HOOKS} main.cpp -o program")).ok();
    sandbox.record(&["./program"]).clean();
    assert_eq!(sandbox.calls(&[]), counts(&[("main", 1), ("Box::Box", 1), ("work", 1)]));
}

#[test]
fn each_name_of_a_folded_function_is_spelled_and_matched() {
    let sandbox = Sandbox::new();
    // To a reader, two C++ names at one address are the same as a linker's folding.
    let source = "template <class T> T id(T x) { return x; } template int id(int);
        asm(\".globl _Z2idIjET_S0_; .type _Z2idIjET_S0_, @function; .set _Z2idIjET_S0_, _Z2idIiET_S0_\");
        void parse() {} void scan() __attribute__((alias(\"_Z5parsev\")));
        int main() { parse(); scan(); return id(0); }";
    sandbox.write("main.cpp", source);
    sandbox.shell(&format!("g++ {HOOKS} main.cpp -o program")).ok();
    sandbox.record(&["./program"]).ok();
    for (style, id, scan) in [
        ("short", "id(unsigned int) or id(int)", "scan or parse"),
        ("full", "unsigned int id<unsigned int>(unsigned int) or int id<int>(int)", "scan() or parse()"),
        ("raw", "_Z2idIjET_S0_ or _Z2idIiET_S0_", "_Z4scanv or _Z5parsev"),
    ] {
        assert_eq!(sandbox.calls(&["--names", style]), counts(&[("main", 1), (id, 1), (scan, 2)]));
    }
    for pattern in ["scan", "parse", "parse()", "_Z5parsev", "scan or parse"] {
        assert_eq!(sandbox.calls(&["--focus", pattern])["scan or parse"], 2, "{pattern}");
    }
    sandbox.cli(&["record", "--hide", "parse", "--hide", "id", "--", "./program"]).ok();
    assert_eq!(sandbox.calls(&[]), counts(&[("main", 1)]));
}

#[test]
fn variants_of_one_cpp_function_have_names_that_survive_a_rebuild() {
    let sandbox = Sandbox::new();
    let source = "struct V {}; struct A : virtual V { A() {} }; struct C : A {};
        struct B { virtual ~B() {} };
        int main() { A a; C c; delete new B; { struct L { static void f() {} }; L::f(); } { struct L { static void f() {} }; L::f(); } }";
    sandbox.write("main.cpp", source);
    sandbox.shell(&format!("g++ -g {HOOKS} main.cpp -o program")).ok();
    sandbox.record(&["./program"]).clean();
    let calls = sandbox.calls(&[]);
    let local = "main::L::f [_ZZ4mainEN1L1fEv]";
    for name in ["A::A [complete]", "A::A [base]", "B::~B [deleting]", "B::~B [complete]", local] {
        assert_eq!(calls.get(name), Some(&1), "{name} in {calls:?}");
        let mut others = calls.clone();
        others.remove(name);
        assert_eq!(sandbox.calls(&["--hide", name]), others);
    }
}
