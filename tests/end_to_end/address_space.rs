//! A limit on address space is the program's to use, however large the ring file is.

use crate::harness::*;

#[test]
fn a_program_that_lowers_its_limit_keeps_its_room() {
    let sandbox = Sandbox::with("limited.c");
    assert_eq!(sandbox.record(&["./program", "64", "1000", "100000"]).clean().stdout, "there was room\n");
    assert_eq!(sandbox.stacks(&[])["coroutine;leaf"], 100_000);
}

#[test]
fn a_child_that_starts_under_a_limit_is_traced() {
    let sandbox = Sandbox::with("limited.c");
    sandbox.record(&["sh", "-c", "ulimit -v 65536; ./program 64 1000 1000"]).clean();
    assert_eq!(sandbox.calls(&[])["leaf"], 2000);
}

/// A million calls fill 32 MB of the buffer, which is half of the limit.
#[test]
fn a_buffer_that_fills_before_or_after_the_limit_is_set_takes_little_of_it() {
    let sandbox = Sandbox::with("limited.c");
    for calls in [["1000000", "0"], ["0", "1000000"]] {
        run(&mut sandbox.preloaded(&["./program", "64", calls[0], calls[1]])).clean();
        assert_eq!(sandbox.calls(&[])["leaf"], 1_000_000);
    }
}

#[test]
fn a_recorder_with_too_little_room_refuses_before_it_starts_the_program() {
    let sandbox = Sandbox::with("busy.c");
    let within =
        |kibibytes| sandbox.shell(&format!("ulimit -v {kibibytes}; $CLI record -- ./program 4 1000"));
    assert_eq!(within(40_000).refuses("prlimit --as").stdout, "");
    assert_eq!(within(100_000).ok().stdout, "8000\n");
}
