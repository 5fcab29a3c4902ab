//! The system calls that docs/limits.md says a seccomp filter has to allow.

use crate::harness::*;

/// The calls in the row of the manual's table that starts with these words, by number.
fn documented(sandbox: &Sandbox, when: &str) -> Vec<String> {
    let manual = std::fs::read_to_string(repository("docs/limits.md")).unwrap();
    let row = manual.lines().find(|line| line.starts_with(&format!("| {when}"))).unwrap();
    let names = row.split('|').nth(2).unwrap().split('`').skip(1).step_by(2);
    let macros: Vec<_> = names.map(|name| format!("SYS_{name}")).collect();
    let numbers = sandbox.shell(&format!("echo {} | gcc -E -P -include sys/syscall.h -", macros.join(" ")));
    numbers.ok().stdout.split_whitespace().map(String::from).collect()
}

#[test]
fn a_filter_that_allows_the_documented_calls_lets_the_program_live() {
    const KILLED: i32 = 128 + libc::SIGSYS;
    let sandbox = Sandbox::with("filtered.c");
    let plugin = [HOOKS, "-shared", "-fPIC", "-Wl,--build-id=none", "-o", "plugin.so"];
    sandbox.build("gcc", "tests/cases/dlopen_reuse/plugin_a.c", &plugin);
    let status = |way: &str, work: &str, allowed: &[String]| {
        sandbox.shell(&format!("{way} ./program {work} {}", allowed.join(" "))).status
    };
    let (preloaded, always) = ("LD_PRELOAD=$SHIM", documented(&sandbox, "Always"));
    for way in ["$CLI record --", "TRACER_BUFFER=64K LD_PRELOAD=$SHIM", preloaded] {
        assert_eq!(status(way, "calls", &always), 0, "{way}");
    }
    assert_eq!(sandbox.calls(&[])["leaf"], 100_000);

    for (work, when) in [
        ("threads", "A thread"),
        ("coroutines", "The first switch"),
        ("child", "`fork`"),
        ("plugin", "`dlopen`"),
        ("bare", "The buffer"),
    ] {
        let allowed = [always.clone(), documented(&sandbox, when)].concat();
        assert_eq!(status(preloaded, work, &allowed), 0, "{work}");
        assert_eq!(status(preloaded, work, &always), KILLED, "{work}");
    }
}
