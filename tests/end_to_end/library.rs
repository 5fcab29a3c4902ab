//! What the shim takes from a program and adds to it. Each name is a way to do harm, so each is a decision.

use crate::harness::*;

fn symbols(option: &str) -> String {
    Sandbox::new()
        .shell(&format!("nm -D {option} --format=just-symbols $SHIM | sed 's/@.*//' | LC_ALL=C sort"))
        .ok()
        .stdout
}

#[test]
fn imports_are_pinned() {
    let imports = symbols("--undefined-only");
    assert!(!imports.contains("__tls_get_addr") && !imports.contains("alloc"), "{imports}");
    insta::assert_snapshot!(imports);
}

#[test]
fn exports_are_pinned() {
    insta::assert_snapshot!(symbols("--defined-only"));
}

#[test]
fn it_needs_only_the_c_library_and_no_executable_stack() {
    let headers = Sandbox::new().shell("readelf -dlW $SHIM").ok().stdout;
    let lines = |word: &'static str| headers.lines().filter(move |line| line.contains(word));
    assert!(
        lines("(NEEDED)").all(|line| line.contains("[libc.so.6]") || line.contains("[ld-linux")),
        "{headers}"
    );
    assert!(lines("GNU_STACK").next().unwrap().contains(" RW "));
}
