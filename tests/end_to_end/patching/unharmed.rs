//! What a patched program must not notice.

use super::*;

#[test]
fn every_register_and_flag_and_the_red_zone_survive_each_path_of_the_hooks() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", &source("registers.c"), &["-O2", &repository(&source("registers.s"))]);
    assert_eq!(sandbox.shell("./program").ok().stdout, "intact\n");
    for (clock, options) in [("", ""), ("monotonic", ""), ("", "--flight 64K"), ("", "--hide idle_tail")] {
        let ran = sandbox.shell(&format!(
            "{}XDG_CACHE_HOME=$PWD/cache $CLI record --patch {options} -- ./program",
            if clock.is_empty() { String::new() } else { format!("TRACER_CLOCK={clock} ") }
        ));
        assert_eq!(ran.ok().stdout, "intact\n");
        if options.is_empty() {
            let calls = sandbox.calls(&[]);
            assert_eq!(["idle_return", "idle_indirect", "idle_tail"].map(|name| calls[name]), [20_000; 3]);
        }
    }
}

fn unwinding(flags: &[&str]) -> Sandbox {
    with_shapes("unwinding.cpp", &[&["-fnon-call-exceptions"], flags].concat())
}

#[test]
fn the_stack_can_be_walked_from_every_instruction_of_a_stub_a_trampoline_and_a_hook() {
    let sandbox = unwinding(&[]);
    let [_, steps_in_stubs, short_walks] =
        numbers(&record(&sandbox, "--patch='shape_*' -- ./program step").ok().stdout);
    assert!(steps_in_stubs > 500, "{steps_in_stubs}");
    assert_eq!(short_walks, 0);
}

#[test]
fn a_signal_handler_can_throw_through_a_stub() {
    for flags in [&[][..], &["-static-libgcc", "-static-libstdc++"]] {
        let sandbox = unwinding(flags);
        assert_eq!(record(&sandbox, "--patch='shape_*' -- ./program throw").ok().stdout, "caught 7, and 7\n");
        assert_eq!(sandbox.calls(&[]), counts(&[("shape_catch", 1), ("shape_load", 1)]));
    }
}

#[test]
fn a_crash_in_a_stub_is_traced_to_the_instruction_that_it_stands_for() {
    let sandbox = unwinding(&[]);
    let ran = record(&sandbox, "--patch --crash-trace -- ./program fault");
    assert_eq!(ran.says("#0 shape_load+0x0").says("#1 main").status, 128 + libc::SIGSEGV);
    assert_eq!(sandbox.open_calls(&[]), ["main", "shape_load"]);
}

#[test]
#[ignore = "needs gdb"]
fn a_debugger_sees_the_callers_of_a_stub_and_its_breakpoints_are_left_alone_with_ptrace() {
    let sandbox = unwinding(&[]);
    let gdb = "gdb -batch -nx -ex 'break shape_catch' -ex run -ex backtrace --args ./program fault";
    let ran = record(&sandbox, &format!("--patch='shape_*' -- {gdb}"))
        .says("whose code in memory is not the file's");
    let frames: Vec<_> = ran.stdout.lines().filter(|line| line.starts_with('#')).collect();
    assert!(
        matches!(frames[..], [_, load, main] if load.contains("shape_load") && main.contains("main")),
        "{ran:?}"
    );
}
