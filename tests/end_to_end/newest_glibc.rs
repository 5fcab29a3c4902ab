//! The shim under the newest glibc that Debian has, whose insides may differ from this machine's.

use crate::cases::{Case, check_each};
use crate::harness::*;
use crate::unharmed;

/// The flags that make a program run under that glibc, though it is linked against the machine's.
fn link_flags() -> [String; 2] {
    let folder = tool("newest-glibc/amd64/usr/lib/x86_64-linux-gnu");
    [
        format!("-Wl,--dynamic-linker={folder}/ld-linux-x86-64.so.2"),
        format!("-Wl,--disable-new-dtags,-rpath={folder}"),
    ]
}

#[test]
#[ignore = "needs the newest glibc"]
fn cases_are_right() {
    let [loader, search] = link_flags();
    check_each(Case::all(), |case| {
        let sandbox = case.with_flags(&[&loader, &search]).build("gcc", &["-O2"]);
        case.check_run(&run(&mut sandbox.preloaded(&["./program"])));
        case.check_trace(&sandbox, &[]);
    });
}

#[test]
#[ignore = "needs the newest glibc"]
fn an_ifunc_resolver_may_have_hooks() {
    let ([loader, search], sandbox) = (link_flags(), Sandbox::new());
    for build in [unharmed::build_with_resolver_in_library, unharmed::build_with_resolver_in_program] {
        build(&sandbox, "gcc", &[&loader, &search]);
        sandbox.record(&["./program"]).ok();
        unharmed::check_calls_after_resolver(&sandbox);
    }
}

#[test]
#[ignore = "needs the newest glibc"]
fn children_of_pidfd_spawn_are_counted() {
    let ([loader, search], sandbox) = (link_flags(), Sandbox::new());
    sandbox.build("gcc", "tests/programs/pidfd_children.c", &[HOOKS, &loader, &search]);
    sandbox.record(&["./program"]).ok().says("2 child programs ran untraced");
}
