//! `--patch` and `--library-calls`: programs that were built without hooks.

mod attaching;
mod control_flow;
mod left_out;
mod real_programs;
mod restoring;
mod stored;
mod unharmed;
mod with_other_features;

use serde_json::Value;

use crate::harness::*;

fn source(name: &str) -> String {
    format!("tests/programs/patch/{name}")
}

/// A sandbox with a source and the functions of `shapes.s` as `./program`.
fn with_shapes(name: &str, flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", &source(name), &[&["-O2", "-g", &repository(&source("shapes.s"))], flags].concat());
    sandbox
}

/// Records in the mode that matches each exit to its entry by stack pointer. Plans stay in the sandbox.
fn record(sandbox: &Sandbox, arguments: &str) -> Ran {
    sandbox.shell(&format!("TRACER_CHECK_EXITS=1 XDG_CACHE_HOME=$PWD/cache $CLI record {arguments}"))
}

/// Every exit met its own entry, and no frame had to be closed by a guess.
#[track_caller]
fn assert_balanced(sandbox: &Sandbox) {
    let info = sandbox.json(&["info"]);
    assert_eq!([number(&info["stray_exits"]), number(&info["guessed"])], [0, 0], "{info:#}");
}

fn coverage(sandbox: &Sandbox, binary: &str) -> f64 {
    sandbox.json(&["inspect", binary])["patch_coverage"].as_f64().unwrap()
}

fn host(compiler: &str, flags: &[&str], plugin_flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(compiler, &source("host.c"), &[&["-O2", "-g"], flags].concat());
    let plugin = ["-O2", "-g", "-DLIBRARY", "-shared", "-fPIC", "-o", "libplugin.so.1"];
    sandbox.build(compiler, &source("host.c"), &[&plugin, plugin_flags].concat());
    sandbox
}

const SHAPES: [(&str, u64); 12] = [
    ("main", 1),
    ("main;shape_tiny", 6),
    ("main;shape_squeezed", 4),
    ("main;shape_loop", 4),
    ("main;shape_early_call", 6),
    ("main;shape_early_call;shape_tiny", 6),
    ("main;shape_misaligning", 4),
    ("main;shape_misaligning;shape_loop", 4),
    ("main;shape_conditional_tail", 4),
    ("main;shape_goto_or_tail", 4),
    ("main;shape_switch", 4),
    ("main;shape_red_zone", 4),
];

#[test]
fn awkward_shapes_are_traced_and_unsafe_ones_are_refused_with_their_reasons() {
    for flags in [&[][..], &["-no-pie", "-fno-pie"]] {
        let sandbox = with_shapes("shapes.c", flags);
        let ran = record(&sandbox, "--patch -- ./program").clean();
        assert_eq!(ran.stdout, sandbox.shell("./program").ok().stdout);
        ran.says("patched 10 functions of program, 7 left out");
        assert_eq!(sandbox.stacks(&[]), counts(&SHAPES));
        assert_balanced(&sandbox);

        let inspection = sandbox.json(&["inspect", "program"]);
        let refusal =
            |function: &Value| Some(format!("{} {}", function["name"], function["patch_refusal"].as_str()?));
        let mut refusals: Vec<_> =
            inspection["functions"].as_array().unwrap().iter().filter_map(refusal).collect();
        refusals.sort();
        let expected = [
            r#""refused_computed" unknown_jump"#,
            r#""refused_falls_through" falls_through"#,
            r#""refused_false_return" irregular_frame"#,
            r#""refused_overlapping" undecodable"#,
            r#""refused_shared" shared_code"#,
            r#""refused_sharing" shared_code"#,
            r#""refused_without_table" no_unwind_data"#,
        ];
        assert_eq!(refusals, expected);
        assert_eq!(inspection["patch_coverage"], 10.0 / 17.0);
        let text = sandbox.cli(&["inspect", "program"]).ok().stdout;
        assert!(
            text.contains("10 of 17 functions (58.8%)") && text.contains("2 left out: it shares code"),
            "{text}"
        );
    }
}

#[test]
fn the_checking_mode_notices_an_exit_at_another_stack_pointer() {
    let sandbox = Sandbox::new();
    // The unwind data hides the pushes, so the jump is taken for a tail call.
    let code = ".globl main; main: .cfi_startproc; push %rax; push %rax; mov $0, %eax; {disp32} jmp rest; .cfi_endproc
                rest: pop %rcx; pop %rcx; ret
                .section .note.GNU-stack\n";
    sandbox.write("main.s", code);
    sandbox.shell("gcc main.s -o program && XDG_CACHE_HOME=$PWD/cache $CLI record --patch -- ./program").ok();
    assert_balanced(&sandbox);
    record(&sandbox, "--patch -- ./program").ok().says("1 return matched no open call");
}

#[test]
fn a_stripped_program_shows_addresses_until_its_debug_file_is_found() {
    let sandbox = with_shapes("shapes.c", &[]);
    let main = sandbox.shell("nm program | sed -n 's/^0*\\(.*\\) T main$/\\1/p'").ok().stdout;
    sandbox.shell("mkdir debug && cp program debug/ && strip program").ok();
    record(&sandbox, "--patch -- ./program").ok();
    assert_eq!(sandbox.stacks(&[])[&format!("program+0x{}", main.trim())], 1);
    assert_eq!(sandbox.stacks(&["--debug-dir", "debug"]), counts(&SHAPES));
}

#[test]
fn descendants_are_patched_and_flamegraph_does_it_in_one_command() {
    let sandbox = with_shapes("shapes.c", &[]);
    sandbox.shell("XDG_CACHE_HOME=$PWD/cache $CLI flamegraph --patch -- sh -c './program; ./program'").ok();
    assert!(sandbox.read("flamegraph.svg").contains("main"));
    assert_eq!(sandbox.calls(&[])["shape_switch"], 8);
    sandbox.cli(&["flamegraph", "--patch"]).refuses("need `-- PROGRAM`");
}

#[test]
fn a_plan_is_made_once_and_again_if_it_is_damaged() {
    let sandbox = with_shapes("shapes.c", &[]);
    let plans = || sandbox.shell("stat -c %i cache/tracer-cli/plans/*").ok().stdout;
    record(&sandbox, "--patch -- ./program").clean();
    let first = plans();
    record(&sandbox, "--patch -- ./program").clean();
    assert_eq!((plans(), first.lines().count()), (first.clone(), 1));
    sandbox.shell("printf broken | dd of=$(echo cache/tracer-cli/plans/*) bs=1 seek=200 conv=notrunc").ok();
    record(&sandbox, "--patch -- ./program").clean();
    assert_ne!(plans(), first);
    assert_eq!(sandbox.stacks(&[]), counts(&SHAPES));
}

#[test]
fn patterns_choose_functions_of_any_module_and_a_plugin_is_patched_before_its_constructors() {
    let sandbox = host("gcc", &[], &[]);
    let plugin = [
        ("plugin_begin", 3),
        ("plugin_begin;plugin_helper", 3),
        ("plugin_run", 3),
        ("plugin_run;plugin_helper", 3),
    ];
    for pattern in ["module:libplugin.so", "'plugin_*'"] {
        assert_eq!(record(&sandbox, &format!("--patch={pattern} -- ./program")).clean().stdout, "506\n");
        assert_eq!(sandbox.stacks(&[]), counts(&plugin), "{pattern}");
    }
    record(&sandbox, "--patch=strdup --patch=malloc --patch=main -- ./program").ok();
    assert_eq!(sandbox.stacks(&[])["main;strdup;malloc"], 5);
    record(&sandbox, "--patch=file:host.c -- ./program").ok();
    assert_eq!(sandbox.stacks(&[])["main;plugin_run;called_back"], 3);
    record(&sandbox, "--patch=mian --patch=plugin_rnu --patch=qqqqqq -- ./program")
        .ok()
        .says("--patch matched no function with mian; the nearest is main")
        .says("--patch matched no function with plugin_rnu; the nearest are plugin_run")
        .says("--patch matched no function with qqqqqq. `tracer-cli inspect");
}

#[test]
fn patches_and_hooks_mix_in_one_stack_and_a_module_with_hooks_is_not_traced_twice() {
    let expected = [
        ("main", 1),
        ("main;compare", 5),
        ("main;plugin_begin", 3),
        ("main;plugin_begin;plugin_helper", 3),
        ("main;plugin_run", 3),
        ("main;plugin_run;called_back", 3),
        ("main;plugin_run;plugin_helper", 3),
        ("main;release", 5),
    ];
    let expected = counts(&expected);
    for (flags, plugin_flags, hooked) in
        [(&[HOOKS][..], &[][..], "program"), (&[], &[HOOKS], "libplugin.so.1")]
    {
        let sandbox = host("gcc", flags, plugin_flags);
        record(&sandbox, "--patch --patch=module:libplugin.so -- ./program")
            .clean()
            .says(&format!("{hooked} is not patched: it has hooks"));
        assert_eq!(sandbox.stacks(&[]), expected);
    }
}

#[test]
fn a_plugin_that_does_not_announce_itself_is_left_alone() {
    let sandbox = host("gcc", &[], &["-nostartfiles"]);
    let ran = record(&sandbox, "--patch=main --patch='plugin_*' -- ./program").ok();
    assert_eq!(ran.says("plugin_*").stdout, "506\n");
    assert_eq!(sandbox.stacks(&[]), counts(&[("main", 1)]));
}

#[test]
fn library_calls_are_traced_with_and_without_a_plt() {
    let builds: [&[&str]; 4] =
        [&[], &["-fno-plt"], &["-no-pie", "-fno-pie"], &["-fcf-protection", "-Wl,-z,ibtplt,-z,now"]];
    let calls = [
        ("dlopen", 3),
        ("dlsym", 3),
        ("dlclose", 3),
        ("strdup", 5),
        ("strlen", 5),
        ("qsort", 5),
        ("free", 5),
    ];
    for flags in builds {
        let sandbox = host("gcc", flags, &[]);
        let ran = record(&sandbox, "--library-calls -- ./program").ok();
        assert_eq!(ran.says("1 of them, such as tail calls, are counted but not timed").stdout, "506\n");
        assert_eq!(
            sandbox.stacks(&[]),
            counts(&[&calls[..], &[("usleep", 1), ("printf", 1)]].concat()),
            "{flags:?}"
        );
        assert!(sandbox.column("total_ns", &[])["usleep"] >= 19_000_000);
        assert_balanced(&sandbox);
        record(&sandbox, "--library-calls --patch -- ./program").ok();
        assert_eq!(sandbox.stacks(&[])["main;qsort;compare"], 5);
        assert_balanced(&sandbox);
    }
}

#[test]
fn a_library_call_stays_open_around_its_traced_callee() {
    let sandbox = Sandbox::new();
    // The call has more events than repairing looks ahead, so its exit cannot save it.
    sandbox.write("spin.c", "void step(void) {} void spin(void) { for (int i = 0; i < 3000; i++) step(); }");
    sandbox.write("main.c", "void spin(void); int main(void) { spin(); spin(); return 0; }");
    for flags in ["", HOOKS] {
        let library = format!("gcc {flags} -falign-functions=32 -shared -fPIC spin.c -o libspin.so");
        sandbox.shell(&format!("{library} && gcc main.c ./libspin.so -o program")).ok();
        record(&sandbox, "--library-calls --patch=module:libspin.so -- ./program").ok();
        assert_balanced(&sandbox);
        let stacks = [
            ("spin [library call]", 2),
            ("spin [library call];spin", 2),
            ("spin [library call];spin;step", 6000),
        ];
        assert_eq!(sandbox.stacks(&[]), counts(&stacks));
        assert_eq!(
            sandbox.stacks(&["--hide", "spin [library call]"]),
            counts(&[("spin", 2), ("spin;step", 6000)])
        );
    }
}

#[test]
fn a_library_function_has_one_name_whichever_program_calls_it() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "first.c",
        "#include <unistd.h>\nint main(void) { getpid(); execl(\"./second\", \"second\", NULL); }",
    );
    sandbox.write("second.c", "#include <unistd.h>\nint main(void) { getuid(); getpid(); getpid(); }");
    sandbox
        .shell("gcc -falign-functions=32 first.c -o first && gcc -falign-functions=32 second.c -o second")
        .ok();
    record(&sandbox, "--library-calls -- ./first").ok();
    assert_eq!(sandbox.calls(&[]), counts(&[("execl", 1), ("getpid", 3), ("getuid", 1)]));
}

#[test]
fn inspect_finds_a_program_on_the_path_unless_the_name_is_a_file_here() {
    let sandbox = with_shapes("shapes.c", &[]);
    let inspect = || sandbox.shell("PATH=$PWD/bin $CLI inspect program");
    sandbox.shell("mkdir bin && cp program bin/").ok();
    assert!(!inspect().ok().stdout.contains("/bin/program"));
    sandbox.shell("rm program").ok();
    assert!(inspect().ok().stdout.contains("/bin/program"));
    sandbox.shell("rm bin/program").ok();
    inspect().refuses("cannot inspect");
}

#[test]
fn a_pattern_without_its_equals_sign_is_refused() {
    let sandbox = Sandbox::new();
    for command in [
        "flamegraph --patch parse -o x.svg -- true",
        "record --patch parse -- true",
        "record --patch parse -o trace -- true",
    ] {
        sandbox.cli(&command.split(' ').collect::<Vec<_>>()).refuses("write --patch=parse");
    }
    sandbox.cli(&["record", "--patch", "sleep", "--", "true"]).refuses("write --patch=sleep");
    assert_eq!(sandbox.shell("test ! -e parse && test ! -e tracer.data").status, 0);
    assert_eq!(record(&sandbox, "--patch echo a -- b").ok().stdout, "a -- b\n");
}

fn is_traced_when_built_with(compiler: &str, flags: &[&str], after: &str) {
    let sandbox = host(compiler, flags, &[]);
    sandbox.shell(after).ok();
    assert_eq!(record(&sandbox, "--patch -- ./program").ok().stdout, "506\n", "{flags:?}");
    let stacks = sandbox.stacks(&[]);
    let calls =
        ["main", "main;called_back", "main;compare", "main;release"].map(|path| stacks.get(path).copied());
    assert_eq!(calls, [1, 3, 5, 5].map(Some), "{flags:?} {stacks:?}");
    assert_balanced(&sandbox);
}

#[test]
fn builds_for_other_tools_are_traced_under_gcc() {
    let builds: [&[&str]; 6] = [
        &["-pg"],
        &["-pg", "-mfentry"],
        &["-fpatchable-function-entry=5"],
        &["-fpatchable-function-entry=7,2", "-fcf-protection"],
        &["-fcf-protection"],
        &["-flto"],
    ];
    builds.into_iter().for_each(|flags| is_traced_when_built_with("gcc", flags, ""));
}

#[test]
#[ignore = "needs clang and BOLT"]
fn builds_for_other_tools_are_traced_under_clang() {
    is_traced_when_built_with("clang", &["-fxray-instrument", "-fxray-instruction-threshold=1"], "");
    is_traced_when_built_with("clang", &["-flto", "-fuse-ld=lld", "-fcf-protection"], "");
    let bolt = "/usr/lib/llvm-19/bin/llvm-bolt program -o bolted -reorder-blocks=reverse -split-functions \
                -split-strategy=random2 -lite=0 && mv bolted program";
    is_traced_when_built_with("clang", &["-Wl,--emit-relocs"], bolt);
}

#[test]
fn a_program_without_hooks_is_told_of_patching() {
    let sandbox = with_shapes("shapes.c", &[]);
    sandbox.record(&["./program"]).ok().says("--patch").says(HOOKS);
    sandbox.cli(&["inspect", "program"]).ok().says("--patch").says(HOOKS);
}

#[test]
#[ignore = "needs Go"]
fn go_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let ran = record(&sandbox, "--patch -- go version").ok().says("is built with Go");
    assert!(ran.stdout.starts_with("go version"));
    for command in [&["inspect", "/usr/bin/go"][..], &["record", "--", "go", "version"]] {
        let ran = sandbox.cli(command).ok().says("cannot be patched");
        assert!(!ran.stderr.contains("--patch"), "{ran:#?}");
    }
    let inspection = sandbox.json(&["inspect", "/usr/bin/go"]);
    assert!(
        inspection["patch_refusal"].as_str().unwrap().contains("Go") && inspection["patch_coverage"] == 0.0
    );
}
