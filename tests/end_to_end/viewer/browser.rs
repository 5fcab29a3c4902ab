//! Records the traces that the scripts in tests/browser need, and runs those in each browser.

use std::collections::BTreeMap;

use super::Viewer;
use crate::harness::*;

/// `viewers` has a name and the arguments of each. The script finds their addresses by those names.
fn run_in_browsers(sandbox: &Sandbox, script: &str, viewers: &[(&str, &str)]) {
    let start = |&(_, arguments): &(&str, &str)| {
        let sources = ["--source-dir".to_owned(), repository("")];
        let sources = sources.iter().map(String::as_str).filter(|_| !arguments.contains("--source-dir"));
        Viewer::start(sandbox, &Vec::from_iter(arguments.split(' ').chain(sources)))
    };
    let running: Vec<_> = viewers.iter().map(start).collect();
    let addresses: BTreeMap<_, _> =
        viewers.iter().zip(&running).map(|((name, _), it)| (name, &it.address)).collect();
    for browser in ["chromium", "firefox-esr"] {
        let mut node = sandbox.command("node");
        node.arg(repository(&format!("tests/browser/{script}")));
        let ran = run(node.args([browser, &serde_json::to_string(&addresses).unwrap()]).env("CLI", CLI));
        assert!(ran.status == 0, "in {browser}:\n{}{}", ran.stdout, ran.stderr);
    }
}

fn build(sandbox: &Sandbox, source: &str, output: &str, flags: &[&str]) {
    sandbox.build(
        "gcc",
        &format!("tests/programs/{source}"),
        &[&["-O1", "-g", "-o", output], flags].concat(),
    );
}

/// Traces of one program from gcc and from clang, after which one of its files is edited and one only touched.
fn record_sources(sandbox: &Sandbox) {
    // The first instruction of `merge` is one of `first`, which is far above it.
    let inlined = "static inline int first(int *at) { return *at; }\n";
    let merge = "__attribute__((noinline)) int merge(int *at) {\n    return first(at) + 1;\n}\n";
    let long =
        format!("void lengthy(void) {{\n{}    sink = 0; // The end.\n}}\n", "    sink++;\n".repeat(600));
    let main = "void edited(void), touched(void);\nint main(void) { int n = 1; lengthy(); edited(); touched(); return merge(&n) - 2; }\n";
    let gap = "\n".repeat(50);
    let attributes = "volatile int sink;\n__attribute__((noinline)) void lengthy(void);\n";
    sandbox.write("main.c", [attributes, inlined, &gap, merge, &long, &gap, main].concat());
    for name in ["edited", "touched"] {
        sandbox.write(
            &format!("{name}.c"),
            format!("extern volatile int sink;\nvoid {name}(void) {{ sink = 1; }}\n"),
        );
    }
    // Patches leave the inlined code at the very start. They are only made on x86-64.
    let (flag, option) = if cfg!(target_arch = "x86_64") { ("", "--patch") } else { (HOOKS, "") };
    let line = format!(
        "for cc in gcc clang-19; do $cc -O2 -g {flag} main.c edited.c touched.c -o by-$cc && $CLI record {option} -o $cc.trace -- ./by-$cc || exit; done
         sed -i 's/= 1/= 2/' edited.c && touch -d '+1 min' edited.c touched.c"
    );
    sandbox.shell(&line).ok();
}

#[test]
#[ignore = "needs Chromium, Firefox, Node and clang"]
fn the_page_works_in_browsers() {
    let sandbox = Sandbox::with("requests.c");
    let rename = "validate=<img src=x onerror=\"document.title='owned'\">";
    run(sandbox.command("objcopy").args(["--redefine-sym", rename, "--strip-debug", "program", "html"])).ok();
    build(&sandbox, "requests.c", "later", &[HOOKS, "-DLATER"]);
    build(&sandbox, "crashes.c", "plain", &[]);
    for source in ["crashes.c", "crowd.c", "pauses.c", "rebuilds.c", "templates.cpp"] {
        build(&sandbox, source, source.split('.').next().unwrap(), &[HOOKS]);
    }
    record_sources(&sandbox);
    let traces = [
        ("requests", "-- ./program"),
        ("hostile", "-- ./html '<b>'"),
        ("empty", "-- true"),
        ("later", "-- ./later"),
        ("crash", "--crash-trace -- ./crashes thread"),
        ("bare_crash", "--crash-trace -- ./plain null"),
        ("crowd", "-- ./crowd"),
        ("paused", "-- ./pauses"),
        ("triggered", "--flight 1M --trigger 'slow>20ms' -- ./pauses slow"),
        ("rebuilds", "-- ./rebuilds"),
        ("templates", "-- ./templates"),
    ];
    for (name, arguments) in traces {
        let ran = sandbox.shell(&format!("$CLI record -o {name}.trace {arguments}"));
        assert!(ran.status == 0 || name.contains("crash"), "{ran:?}");
    }
    sandbox.cli(&["flamegraph", "templates.trace", "-o", "templates.svg"]).ok();
    sandbox.cli(&["flamegraph", "hostile.trace", "--weight", "calls", "-o", "hostile.svg"]).ok();
    sandbox.cli(&["diff", "requests.trace", "later.trace", "-o", "diff.svg"]).ok();

    let paths = traces.map(|(name, _)| (name, format!("{name}.trace")));
    let mut viewers: Vec<_> =
        paths.iter().filter(|(name, _)| *name != "later").map(|(name, path)| (*name, &**path)).collect();
    viewers.extend([
        ("compared", "requests.trace later.trace"),
        ("gcc", "gcc.trace --source-dir ."),
        ("clang", "clang-19.trace --source-dir ."),
    ]);
    run_in_browsers(&sandbox, "page.js", &viewers);
}

#[test]
#[ignore = "needs Chromium, Firefox and Node"]
fn the_page_draws_waits_and_flows() {
    let sandbox = Sandbox::with("locks.c");
    sandbox.cli(&["record", "--locks", "-o", "locks", "--", "./program", "chain"]).ok();
    build(&sandbox, "flows.c", "jobs", &[HOOKS]);
    sandbox.cli(&["record", "-o", "flows", "--", "./jobs"]).ok();
    run_in_browsers(&sandbox, "links.js", &[("locks", "locks"), ("flows", "flows")]);
}

#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "needs Chromium, Firefox, Node and perf events"]
fn the_page_shows_samples_waits_and_values_with_perf() {
    let sandbox = crate::cpu_time::recorded("--sample");
    build(&sandbox, "waiting.c", "waiting", &[HOOKS]);
    sandbox.cli(&["record", "--sched", "-o", "waits", "--", "./waiting"]).ok();
    build(&sandbox, "lookups.c", "lookups", &[]);
    sandbox.cli(&["record", "--probe", "look_up", "--patch", "-o", "values", "--", "./lookups"]).ok();
    let viewers = [
        ("samples", "tracer.data"),
        ("waits", "waits"),
        ("values", "values"),
        ("matched", "values --where size>1"),
    ];
    run_in_browsers(&sandbox, "kernel.js", &viewers);
}
