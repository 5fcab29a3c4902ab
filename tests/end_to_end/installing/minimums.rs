//! The oldest glibc and kernel that docs/install.md names.

use super::user::all_calls;
use crate::harness::*;

/// The symbols that a file cannot load without, and that glibc gave their version after 2.`minor`.
fn needs_after(file: &str, minor: u32) -> Vec<String> {
    let symbols = Sandbox::new().shell(&format!("nm -D --undefined-only {file}")).ok().stdout;
    let versioned =
        symbols.lines().filter_map(|line| line.trim().strip_prefix("U ")?.split_once("@GLIBC_2."));
    let is_newer = |version: &str| version.split('.').next().unwrap().parse::<u32>().unwrap() > minor;
    versioned.filter(|(_, version)| is_newer(version)).map(|(name, _)| name.into()).collect()
}

#[test]
fn the_library_needs_nothing_that_glibc_2_17_lacks() {
    // These are far older, but got a new version when they moved from libpthread into libc.
    let moved = ["pthread_getcpuclockid", "pthread_getspecific", "pthread_key_create", "pthread_setspecific"];
    let newer = needs_after("$SHIM", 17);
    assert!(newer.iter().all(|name| moved.contains(&name.as_str())), "{newer:?}");
    assert_eq!(needs_after("$SHIM", 34), [""; 0]);
    assert!(needs_after("$SHIM", 15).contains(&"getauxval".into()));
}

#[test]
fn it_traces_without_the_system_calls_that_came_after_linux_4_11() {
    let sandbox = Sandbox::with("linked.c");
    sandbox.build("gcc", "tests/programs/old_kernel.c", &["-o", "old-kernel"]);
    for recording in ["$CLI record --", "/usr/bin/env TRACER_BUFFER=4M LD_PRELOAD=$SHIM"] {
        sandbox.shell(&format!("rm -rf tracer.data; ./old-kernel {recording} ./program")).clean();
        let folded = sandbox.shell("./old-kernel $CLI export --format folded --weight calls").clean().stdout;
        assert_eq!(parse_folded(&folded), all_calls(), "{recording}");
    }
}
