//! `cc` under real build systems, and `inspect`.

use std::collections::BTreeMap;

use crate::harness::*;

/// Runs a line with `tracer-cli` on the path.
fn shell(sandbox: &Sandbox, line: &str) -> Ran {
    sandbox.shell(&format!("set -e; PATH=$(dirname \"$CLI\"):$PATH; {line}"))
}

/// Whether each function has hooks.
fn hooks(sandbox: &Sandbox, binary: &str) -> BTreeMap<String, bool> {
    let functions = &sandbox.json(&["inspect", binary])["functions"];
    names(functions)
        .into_iter()
        .zip(functions.as_array().unwrap().iter().map(|it| it["hooks"] == true))
        .collect()
}

const SORTER: &str = "#include <algorithm>
#include <vector>
static inline int inlined(int x) { return x * 7 % 5; }
__attribute__((noinline)) int outlined(int n) {
    std::vector<int> numbers(n);
    for (int &number : numbers) number = inlined(n--);
    std::sort(numbers.begin(), numbers.end());
    return numbers[0];
}
int main(int argc, char **) { return outlined(argc + 20); }
";

#[test]
fn gcc_leaves_system_headers_out_under_make() {
    let sandbox = Sandbox::new();
    sandbox.write("program.cpp", SORTER);
    sandbox.write("Makefile", "CXXFLAGS = -O2 -Werror\nprogram: program.o\n\t$(CXX) -Werror $^ -o $@\n");
    assert_eq!(shell(&sandbox, "make -s CXX='tracer-cli cc g++'").ok().stderr, "");
    sandbox.record(&["./program"]).clean();
    assert_eq!(
        sandbox.stacks(&[]),
        counts(&[("main", 1), ("main;outlined", 1), ("main;outlined;inlined", 21)])
    );
    assert_eq!(sandbox.column("line", &[])["outlined"], 4);
}

#[test]
#[ignore = "needs clang"]
fn clang_gets_hooks_after_inlining_and_no_unused_flags() {
    let sandbox = Sandbox::new();
    sandbox.write("program.cpp", SORTER);
    sandbox.write("empty.s", ".section .note.GNU-stack,\"\",@progbits\n");
    sandbox.write("arguments", "-O2 -c 'program.cpp'");
    // By a name that does not tell which compiler it is, and wrapped twice.
    let line = "ln -s $(which clang++-19) c++; cc='tracer-cli cc tracer-cli cc ./c++ -Werror'
        $cc @arguments; $cc -c empty.s; $cc program.o empty.o -o program";
    assert_eq!(shell(&sandbox, line).ok().stderr, "");
    sandbox.record(&["./program"]).clean();
    let calls = sandbox.calls(&[]);
    assert_eq!((calls["main"], calls["outlined"], calls.get("inlined")), (1, 1, None));
}

#[test]
#[ignore = "needs gfortran"]
fn gfortran_gets_hooks_in_every_form_of_source() {
    let sandbox = Sandbox::new();
    sandbox.write("main.F90", "program main\ncall work()\ncall work()\nend\n");
    sandbox.write("work.f", "      subroutine work() bind(c, name='work_')\n      end\n");
    let line = "fc='tracer-cli cc gfortran -Werror'; $fc -c work.f; $fc main.F90 work.o -o program";
    assert_eq!(shell(&sandbox, line).ok().stderr, "");
    sandbox.record(&["./program"]).clean();
    let calls = sandbox.calls(&[]);
    assert!(calls.iter().any(|(name, &calls)| name.starts_with("work") && calls == 2), "{calls:?}");
}

#[test]
fn a_language_that_gets_no_hooks_is_said() {
    let sandbox = Sandbox::new();
    sandbox.cli(&["cc", "--dry-run", "gcc", "-c", "main.adb"]).ok().says("main.adb gets no hooks");
    sandbox.cli(&["cc", "--dry-run", "gcc", "-MF", "start.d", "-c", "start.S"]).clean();
}

#[test]
fn an_ifunc_resolver_is_named_exactly_when_its_hooks_crash_the_loader() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "library.c",
        "static int fast(void) { return 0; }
        HELPER __attribute__((noipa)) static int has_feature(void) { return 1; }
        RESOLVER static void *pick(void) { return has_feature() ? fast : 0; }
        SCOPE int chosen(void) __attribute__((ifunc(\"pick\")));
        int api(void) { return chosen(); }\n",
    );
    sandbox.write("main.c", "int api(void); int main(void) { return api(); }\n");
    let exempt = "'__attribute__((no_instrument_function))'";
    for (resolver, helper, scope, culprits) in [
        ("", "", "", Some("has_feature, pick")),
        (exempt, "", "", Some("has_feature")),
        (exempt, exempt, "", None),
        // The linker puts the relocation of a local ifunc last.
        ("", "", "static", None),
    ] {
        let flags = format!("-O2 -fPIC -DRESOLVER={resolver} -DHELPER={helper} -DSCOPE={scope}");
        let link = "tracer-cli cc gcc -shared -Wl,-z,now library.o -o libchoose.so";
        let built = shell(&sandbox, &format!("tracer-cli cc gcc {flags} -c library.c; {link}")).ok();
        let ran = shell(&sandbox, "gcc main.c -L. -lchoose -Wl,-rpath,$PWD -o program; ./program");
        assert_eq!(ran.status != 0, culprits.is_some(), "{flags}");
        assert_eq!(sandbox.cli(&["inspect", "libchoose.so"]).ok().stderr, built.stderr);
        match culprits {
            Some(culprits) => {
                _ = built.says("an ifunc resolver, pick,").says(&format!(")) on {culprits}, and"))
            }
            None => assert_eq!(built.stderr, ""),
        }
    }
}

#[test]
fn cc_passes_on_input_output_and_status() {
    let sandbox = Sandbox::new();
    assert_eq!(
        shell(&sandbox, "tracer-cli cc gcc --version").ok().stdout,
        shell(&sandbox, "gcc --version").stdout
    );
    let assembly = shell(&sandbox, "echo 'void f(void) {}' | tracer-cli cc gcc -x c - -S -o -").ok().stdout;
    assert!(assembly.contains("__cyg_profile_func_enter"));
    sandbox.write("bad.c", "not C");
    assert_eq!(sandbox.cli(&["cc", "gcc", "bad.c"]).says("bad.c:1").status, 1);
    assert_eq!(sandbox.cli(&["cc", "no-such-gcc", "bad.c"]).refuses("cannot run no-such-gcc").status, 127);
    sandbox.cli(&["cc", "true", "bad.c"]).refuses("as gcc or clang would");
    let shown = sandbox.cli(&["cc", "--dry-run", "ccache", "gcc", "-g1", "my file.c"]).ok().stdout;
    assert!(
        shown.starts_with("ccache gcc -finstrument-functions -") && shown.ends_with(" -g1 'my file.c'\n"),
        "{shown}"
    );
}

#[test]
#[ignore = "needs autoconf"]
fn a_configure_script_finds_what_it_does_with_the_compiler_alone() {
    let sandbox = Sandbox::new();
    let checks = "AC_INIT([p], [1])\nAC_PROG_CC\nAC_PROG_CPP\nAC_C_INLINE\nAC_CHECK_HEADERS([unistd.h absent.h])
        AC_CHECK_FUNCS([fork absent])\nAC_CHECK_SIZEOF([long])\nAC_CONFIG_FILES([Makefile definitions])\nAC_OUTPUT\n";
    sandbox.write("configure.ac", checks);
    sandbox.write("definitions.in", "@DEFS@ @CFLAGS@\n");
    sandbox.write("Makefile.in", "CC = @CC@\nCFLAGS = @CFLAGS@\nprogram: program.c\n");
    sandbox.write("program.c", "int main(void) { return 0; }\n");
    shell(
        &sandbox,
        "autoconf; ./configure CC=gcc; mv definitions plain; ./configure CC='tracer-cli cc gcc'; make",
    )
    .ok();
    assert_eq!(sandbox.read("definitions"), sandbox.read("plain"));
    sandbox.record(&["./program"]).clean();
    assert_eq!(sandbox.calls(&[]), counts(&[("main", 1)]));
}

#[test]
#[ignore = "needs CMake, clang and zstd's source"]
fn zstd_s_own_cmake_project_builds_through_the_launcher_and_is_throttled() {
    let (sandbox, zstd) = (Sandbox::new(), tool("sources/zstd-sys/zstd"));
    let options = "-DCMAKE_C_COMPILER=clang-19 -DCMAKE_C_COMPILER_LAUNCHER='tracer-cli;cc' -DCMAKE_BUILD_TYPE=None \
        -DZSTD_BUILD_PROGRAMS=OFF -DZSTD_BUILD_TESTS=OFF -DZSTD_BUILD_STATIC=OFF -DZSTD_LEGACY_SUPPORT=OFF \
        -DZSTD_BUILD_DICTBUILDER=OFF -DZSTD_BUILD_DECOMPRESSION=OFF";
    shell(&sandbox, &format!("cmake -S {zstd}/build/cmake -B build {options}; cmake --build build")).ok();
    let library = hooks(&sandbox, "build/lib/libzstd.so");
    assert!(library["ZSTD_compress2"] && library.values().filter(|&&has| has).count() > 500);

    let flags =
        ["-O2", "-I", &format!("{zstd}/lib"), "-Lbuild/lib", "-lzstd", "-Wl,-rpath,$ORIGIN/build/lib"];
    sandbox.build("gcc", "tests/workloads/zstd_driver.c", &flags);
    let traced = sandbox.cli(&["record", "--throttle", "--", "./program"]).ok();
    assert_eq!(traced.stdout, run(&mut sandbox.command("./program")).ok().stdout);
    assert!(number(&sandbox.json(&["info"])["patched_sites"]) > 0);
    assert_eq!(sandbox.calls(&[])["ZSTDMT_compressionJob"], 8);
}

fn mixed(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("plain.c", "int plain(int x) { return x + 1; }\n");
    sandbox.write(
        "hooked.c",
        "int plain(int);
        static inline int inlined(int x) { return plain(x) * 3; }
        __attribute__((no_instrument_function, noinline)) int exempt(int x) { return inlined(x); }
        int main(int argc, char **argv) { return exempt(argc) != 6; }\n",
    );
    shell(
        &sandbox,
        &format!("gcc -O2 {flags} -c plain.c; gcc -O2 {flags} {HOOKS} hooked.c plain.o -o program"),
    )
    .ok();
    sandbox
}

#[test]
fn inspect_tells_which_functions_and_files_have_hooks() {
    for flags in ["-g", "-g -fno-pie -no-pie", "-g -fPIC -shared -fno-plt"] {
        let sandbox = mixed(flags);
        let expected = [("exempt", false), ("inlined", true), ("main", true), ("plain", false)];
        assert_eq!(
            hooks(&sandbox, "program"),
            expected.map(|(name, has)| (name.into(), has)).into(),
            "{flags}"
        );
        let found = sandbox.json(&["inspect", "program"]);
        let files = found["files"].as_array().unwrap().iter().map(|file| {
            let name = file["file"].as_str().unwrap().rsplit('/').next().unwrap();
            format!("{name} {} {}", file["with_hooks"], file["without_hooks"])
        });
        assert_eq!(files.collect::<Vec<_>>(), ["hooked.c 2 1", "plain.c 0 1"]);
        assert!(
            found["names_resolve"] == true
                && found["lines_resolve"] == true
                && found["sites"] == found["patchable_sites"]
        );
        assert!(sandbox.cli(&["inspect", "program"]).clean().stdout.contains("in 2 of 4 functions"));
        assert!(
            sandbox
                .cli(&["inspect", "program", "--only", "plain.c"])
                .clean()
                .stdout
                .ends_with("FUNCTION\n   no  plain plain.c\n")
        );
    }
}

#[test]
fn inspect_says_what_will_go_wrong_and_the_cure() {
    let sandbox = mixed("-g");
    let line =
        "mkdir debug; objcopy --only-keep-debug program debug/stripped.debug; strip program -o stripped
        strip -g program -o lineless; gcc -g hooked.c plain.c -o unhooked
        gcc -g -static -finstrument-functions hooked.c plain.c -o static
        echo 'void __cyg_profile_func_enter() {} void __cyg_profile_func_exit() {}' > own.c; gcc -c own.c
        gcc -g -finstrument-functions hooked.c plain.c own.o -o own; head -c 1000 program > cut";
    shell(&sandbox, line).ok();
    for (binary, warning) in [
        ("stripped", "it has been stripped; install its debug symbols, or give the folder"),
        ("lineless", "compile it with -g"),
        ("unhooked", "it has no hooks, so record it with --patch, or build it with `tracer-cli cc`"),
        ("static", "link it without -static"),
        ("own", "it defines the hooks itself"),
    ] {
        assert_eq!(
            sandbox.cli(&["inspect", binary]).ok().says(warning).stderr.lines().count(),
            1,
            "{binary}"
        );
    }
    let stripped = sandbox.json(&["inspect", "stripped"]);
    assert!(stripped["hooks"] == true && stripped["names_resolve"] == false);
    assert_eq!(sandbox.json(&["inspect", "stripped", "--debug-dir", "debug"])["names_resolve"], true);
    for (file, why) in [
        ("plain.o", "not linked"),
        ("plain.c", "not a program"),
        ("cut", "not a program"),
        ("debug", "not a program"),
        ("absent", "No such file"),
    ] {
        sandbox.cli(&["inspect", file]).refuses(why);
    }
}
