//! Code whose hooks cannot reach the shim is named, with the reason, and no other code is.

use crate::harness::*;

const OWN_HOOKS: &str = "
    #define HOOK __attribute__((no_instrument_function, noipa)) void
    HOOK __cyg_profile_func_enter(void *function, void *caller) {}
    HOOK __cyg_profile_func_exit(void *function, void *caller) {}";

/// Has `libplug.so` with hooks, `libbare.so` without, and sources for programs that use them.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("plug.c", "int plug(void) { return 0; }");
    sandbox.write("main.c", "int plug(void); int main(void) { return plug(); }");
    sandbox.write("hooks.c", OWN_HOOKS);
    sandbox
        .shell(&format!(
            "gcc -shared -fPIC {HOOKS} plug.c -o libplug.so && gcc -shared -fPIC plug.c -o libbare.so"
        ))
        .ok();
    sandbox
}

/// Builds `./program`, which finds its libraries in the sandbox.
fn build(sandbox: &Sandbox, arguments: &str) {
    sandbox.shell(&format!("gcc -D_GNU_SOURCE {arguments} -L. -Wl,-rpath,$PWD -o program")).ok();
}

/// The warnings of untraced code in `tracer.data`, without the sandbox's path.
fn untraced(sandbox: &Sandbox) -> Vec<String> {
    let folder = sandbox.path("").canonicalize().unwrap().display().to_string() + "/";
    let said = sandbox.cli(&["info"]).ok().stderr.replace(&folder, "").replace("./", "");
    said.lines().filter_map(|line| Some(line.split_once("no calls are traced in ")?.1.into())).collect()
}

/// Under `record` and when preloaded, the command gets just the warnings that begin like these.
#[track_caller]
fn assert_warns(sandbox: &Sandbox, command: &str, expected: &[&str]) {
    for way in ["$CLI record --", "LD_PRELOAD=$SHIM"] {
        let ran = sandbox.shell(&format!("rm -rf tracer.data; {way} {command}")).ok();
        let warnings = untraced(sandbox);
        let agree = warnings.iter().zip(expected).all(|(warning, start)| warning.starts_with(start));
        assert!(agree && warnings.len() == expected.len(), "{way} {command}: {warnings:#?}");
        assert!(expected.is_empty() || !ran.stderr.contains("has no hooks"), "{ran:?}");
    }
}

/// Builds a program that loads the library in its argument by `load`, calls it, and ends by `end`.
fn build_host(sandbox: &Sandbox, flags: &str, load: &str, end: &str) {
    let source = format!(
        "#include <dlfcn.h>\n#include <unistd.h>\nvoid next(void) {{}}
        int main(int argc, char **argv) {{ void *it = {load}; ((int (*)(void))dlsym(it, \"plug\"))(); {end}; }}"
    );
    sandbox.write("host.c", source);
    build(sandbox, &format!("{flags} host.c"));
}

#[test]
fn a_library_in_another_namespace_is_named() {
    let sandbox = sandbox();
    let load = "dlmopen(LM_ID_NEWLM, argv[1], RTLD_LAZY)";
    let warning = ["libplug.so: it was loaded with dlmopen"];
    build_host(&sandbox, "", load, "_exit(0)");
    assert_warns(&sandbox, "./program ./libplug.so", &warning);
    assert_warns(&sandbox, "./program ./libbare.so", &[]);
    // The loader finds a bare name by its caller's RUNPATH, so the shim cannot stand between the two.
    for (flags, end) in [("", "return 0"), ("", "dlclose(it); _exit(0)"), (HOOKS, "next(); _exit(0)")] {
        build_host(&sandbox, flags, load, end);
        assert_warns(&sandbox, "./program libplug.so", &warning);
    }
}

#[test]
fn a_deep_bound_library_is_named_and_its_neighbours_are_not() {
    let sandbox = sandbox();
    sandbox
        .shell(&format!(
            "gcc -shared -fPIC -nostartfiles {HOOKS} plug.c -o libquiet.so; cp libplug.so libother.so"
        ))
        .ok();
    for binding in ["RTLD_LAZY", "RTLD_NOW"] {
        let load = format!("dlopen(argv[1], {binding} | RTLD_DEEPBIND)");
        build_host(&sandbox, HOOKS, &load, "return !dlopen(\"libother.so\", RTLD_LAZY)");
        assert_warns(&sandbox, "./program libplug.so", &["libplug.so: it was loaded with RTLD_DEEPBIND"]);
        assert_warns(&sandbox, "./program libquiet.so", &["libquiet.so: it was loaded with RTLD_DEEPBIND"]);
        assert_warns(&sandbox, "./program libbare.so", &[]);
    }
}

#[test]
fn a_program_that_defines_the_hooks_is_named_with_the_libraries_that_call_them() {
    let sandbox = sandbox();
    let own = "program: it defines the hooks itself";
    build(&sandbox, &format!("{HOOKS} main.c hooks.c -lplug"));
    assert_warns(&sandbox, "./program", &["libplug.so: it calls the hooks in program", own]);
    sandbox.cli(&["report"]).says("the trace is empty: no calls are traced in");

    sandbox.write("private", "{ local: *; };");
    build(&sandbox, &format!("{HOOKS} main.c plug.c hooks.c -Wl,--version-script=private"));
    assert_warns(&sandbox, "env ./program", &[own]);
    sandbox.record(&["./program"]).ok().says(own);
}

#[test]
fn a_library_is_named_only_if_it_is_bound_to_its_own_hooks() {
    let sandbox = sandbox();
    build(&sandbox, &format!("{HOOKS} main.c -lplug"));
    sandbox.write("private", "{ global: plug; local: *; };");
    let relink = |flags: &str| {
        sandbox.shell(&format!("gcc -shared -fPIC {HOOKS} plug.c hooks.c {flags} -o libplug.so")).ok()
    };
    for flags in ["-Wl,-Bsymbolic", "-Wl,--version-script=private"] {
        relink(flags);
        assert_warns(&sandbox, "./program", &["libplug.so: it defines the hooks itself"]);
    }
    relink("");
    assert_warns(&sandbox, "./program", &[]);
    assert_eq!(sandbox.stacks(&[])["main;plug"], 1);
}

#[test]
fn hooks_that_are_preloaded_ahead_of_the_shim_are_named() {
    let sandbox = sandbox();
    sandbox.shell("gcc -shared -fPIC hooks.c -o libhooks.so").ok();
    build(&sandbox, &format!("{HOOKS} main.c -lplug"));
    sandbox.shell("LD_PRELOAD=./libhooks.so $CLI record -- ./program").ok();
    assert!(
        untraced(&sandbox)[0]
            .starts_with("libplug.so, program, for one reason: it calls the hooks in libhooks.so")
    );
    build(&sandbox, &format!("{HOOKS} main.c -lplug -lhooks"));
    assert_warns(&sandbox, "./program", &[]);
}

#[test]
fn a_program_with_the_static_shim_is_not_taken_for_one_with_its_own_hooks() {
    let sandbox = sandbox();
    build(&sandbox, &format!("{HOOKS} main.c -lplug $($CLI shim --static) -s"));
    sandbox.record(&["env", "./program"]).ok();
    assert_eq!((untraced(&sandbox), number(&sandbox.json(&["info"])["calls"])), (Vec::new(), 2));
}

#[test]
fn a_child_that_starts_without_the_shim_is_named() {
    let sandbox = sandbox();
    build(&sandbox, &format!("{HOOKS} main.c plug.c"));
    for wrapper in ["env -i ./", "env LD_PRELOAD=./libbare.so ./", "env -i PATH=/nowhere:. "] {
        assert_warns(&sandbox, &format!("{wrapper}program"), &["program: it was started without the shim"]);
    }
    assert_warns(&sandbox, "env -i sh -c ./program", &[]);
    sandbox.cli(&["report"]).says("1 child program ran without the shim");
    build(&sandbox, &format!("{HOOKS} main.c plug.c -static"));
    assert_warns(&sandbox, "sh -c ./program", &["program: it is linked statically"]);
}

#[test]
fn a_library_and_a_static_program_are_told_apart() {
    let sandbox = sandbox();
    sandbox.record(&["./libplug.so"]).says("./libplug.so is a shared library, not a program");
    for flag in ["-static", "-static-pie"] {
        sandbox.shell(&format!("gcc {HOOKS} main.c plug.c {flag} -o program")).ok();
        sandbox.record(&["./program"]).ok().says("./program is linked statically");
    }
}

#[test]
fn an_empty_trace_gives_the_cause_once_as_its_reason() {
    let sandbox = sandbox();
    build(&sandbox, &format!("{HOOKS} main.c plug.c"));
    for ran in [sandbox.record(&["sh", "-c", "exec env -i ./program"]).ok(), sandbox.cli(&["report"])] {
        let cause = "program: it was started without the shim";
        let reason = ran.stderr.lines().find(|line| line.contains("the trace is empty"));
        assert!(reason.unwrap().contains(cause) && ran.stderr.matches(cause).count() == 1, "{ran:?}");
    }
}
