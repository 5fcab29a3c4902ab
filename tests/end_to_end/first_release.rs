//! Services that still run the first release's shim, and programs that linked it, under today's command line.

use crate::flight::{attach, let_go};
use crate::harness::*;

fn old_service(sandbox: &Sandbox, settings: &[(&str, &str)]) -> Background {
    let mut command = sandbox.command("./program");
    command.env("LD_PRELOAD", tool("first-release/libtracer.so")).envs(settings.iter().copied());
    let mut service = Background::start(&mut command);
    service.ask("pid 0");
    service
}

/// Builds a program of the tests as `./old`, with the first release's static library in it.
fn link_old(sandbox: &Sandbox, source: &str) {
    let flags = ["-O2", "-g", HOOKS, "-static", &tool("first-release/libtracer.a"), "-o", "old"];
    sandbox.build("gcc", &format!("tests/programs/{source}"), &flags);
}

#[test]
#[ignore = "needs the first release's shim"]
fn a_service_with_the_old_shim_is_read_and_attached_to() {
    let sandbox = Sandbox::with("service.c");
    let mut service = old_service(&sandbox, &[("TRACER_BUFFER", "1M")]);
    service.ask("work 1000");
    assert_eq!(sandbox.stacks(&[])["main;serve;request;leaf"], 1000);
    assert_eq!(sandbox.open_calls(&[]), ["main", "serve"]);

    let collector = attach(&sandbox, &service.pid().to_string());
    service.ask("work 100000");
    let_go(collector);
    assert_eq!(sandbox.stacks(&[])["main;serve;request;leaf"], 101_000);
    assert_eq!(service.wait(), 0);
    sandbox.read_every_way("tracer.data");
}

/// The old shim cannot notice that its collector was killed, so it is the next one that pauses it again.
#[test]
#[ignore = "needs the first release's shim"]
fn a_paused_service_with_the_old_shim_is_left_paused() {
    let sandbox = Sandbox::with("service.c");
    let mut service = old_service(&sandbox, &[("TRACER_PAUSED", "1")]);
    service.ask("work 1000");
    drop(attach(&sandbox, "tracer.data"));
    let collector = attach(&sandbox, "tracer.data");
    service.ask("work 20");
    let_go(collector);
    service.ask("work 1000");
    assert_eq!(sandbox.stacks(&[])["main;serve;request;leaf"], 20);
}

#[test]
#[ignore = "needs the first release's shim"]
fn a_program_that_linked_the_old_shim_records_alone_and_beside_the_new_one() {
    let sandbox = Sandbox::with("busy.c");
    link_old(&sandbox, "busy.c");
    assert_eq!(sandbox.record(&["./old", "2", "150000"]).clean().stdout, "600000\n");
    assert_eq!(sandbox.stacks(&[])["worker;pair;leaf"], 600_000);

    sandbox.record(&["sh", "-c", "./old 2 100000 & ./program 2 100000; wait"]).clean();
    assert_eq!(sandbox.calls(&[]).values().sum::<u64>(), 2 * (1 + 2 + 600_000));
}

/// The old shim takes over rings that the kernel has marked as dead, and adds to a log that is being recycled.
#[test]
#[ignore = "needs the first release's shim"]
fn the_old_shim_reuses_what_the_new_one_has_left() {
    let sandbox = Sandbox::with("supervisor.c");
    link_old(&sandbox, "service.c");
    let script = "echo 'run 300' | ./program >/dev/null; ./old";
    let mut run =
        Background::start(&mut sandbox.cli_command(&["record", "--flight", "4M", "--", "sh", "-c", script]));
    run.ask("idle 0");
    run.ask("work 100000");
    assert_eq!(run.wait(), 0);
    let calls = sandbox.calls(&[]);
    assert!(calls["prepare"] == 3 && calls["leaf"] > 10_000, "{calls:?}");
}
