//! Processes come and go without end, and what they leave in the ring file must not fill it.

use std::os::unix::fs::FileExt;
use std::process::Command;

use tracer_rt::pool::Ring;
use tracer_rt::region::{HEADER_BYTES, Header};

use crate::harness::*;

const CONTAINED: [&str; 3] = ["unshare", "-rpf", "./program"];
/// Each kind of child that `supervisor.c` can start in a container.
const CHILDREN: [&str; 5] = ["exit", "kill", "contain", "clone", "lock"];

fn supervisor(command: &mut Command) -> Background {
    let mut supervisor = Background::start(command);
    assert_eq!(supervisor.read_line(), "ready");
    supervisor
}

/// How many of the first hundred entries of the ring table have an owner.
fn rings_in_use(sandbox: &Sandbox) -> usize {
    let mut table = vec![0; 100 * size_of::<Ring>()];
    let file = std::fs::File::open(sandbox.path("tracer.data/rings")).unwrap();
    file.read_exact_at(&mut table, HEADER_BYTES as u64).unwrap();
    table.chunks(size_of::<Ring>()).filter(|ring| ring[..8] != [0; 8]).count()
}

/// The buffer has room for 110 threads, so any kind of child whose end went unnoticed would fill it.
#[test]
#[ignore = "needs namespaces"]
fn a_flight_recorder_reuses_what_dead_containers_held_with_namespaces() {
    let sandbox = Sandbox::with("supervisor.c");
    let mut recorded = sandbox.cli_command(&[&["record", "--flight", "4M", "--"], &CONTAINED[..]].concat());
    for command in [&mut recorded, sandbox.preloaded(&CONTAINED).env("TRACER_BUFFER", "4M")] {
        let mut supervisor = supervisor(command);
        supervisor.ask("call 1");
        // The twin has the supervisor's id, and its end must not pass for the supervisor's.
        supervisor.ask("twin 1");
        for child in CHILDREN {
            supervisor.ask(&format!("{child} 130"));
        }
        supervisor.ask("abort 1");
        assert_eq!(supervisor.wait(), 0);
        let calls = sandbox.calls(&[]);
        assert_eq!((calls["in_supervisor"], calls["culprit"]), (1, 1));
        assert!(!sandbox.cli(&["info"]).ok().stderr.contains("no part of the buffer"));
    }
}

#[test]
#[ignore = "needs namespaces"]
fn record_frees_the_rings_of_dead_containers_with_namespaces() {
    let sandbox = Sandbox::with("supervisor.c");
    let mut supervisor = supervisor(&mut sandbox.cli_command(&[&["record", "--"], &CONTAINED[..]].concat()));
    for child in CHILDREN {
        supervisor.ask(&format!("{child} 10"));
    }
    wait_until("only the supervisor has a ring", || rings_in_use(&sandbox) == 1);
    assert_eq!(supervisor.wait(), 0);
    assert_eq!(sandbox.calls(&[])["in_child"], 50);
}

/// Here the run belongs to the container, and it is the collector whose ids mean nothing.
#[test]
#[ignore = "needs namespaces"]
fn a_container_is_attached_to_from_outside_with_namespaces() {
    let sandbox = Sandbox::with("supervisor.c");
    let preload = format!("LD_PRELOAD={}", *SHIM);
    let inside = ["-rpf", "env", &preload, "TRACER_PAUSED=1", "TRACER_BUFFER=4M", "./program"];
    let mut supervisor = supervisor(sandbox.command("unshare").args(inside));
    let collector = crate::flight::attach(&sandbox, "tracer.data");
    supervisor.ask("kill 10");
    supervisor.ask("call 500000");
    wait_until("only the supervisor has a ring", || rings_in_use(&sandbox) == 1);
    drop(collector);
    supervisor.ask("call 100000");
    let calls = sandbox.calls(&[]);
    assert_eq!(calls["in_child"], 10);
    assert!((500_000..=501_024).contains(&calls["in_supervisor"]), "{calls:?}");
}

#[test]
fn robust_mutexes_work_as_ever() {
    let sandbox = Sandbox::with("supervisor.c");
    let ran = sandbox.shell("printf 'lock 2\\ncall 10000\\nlock 2\\n' | $CLI record -- ./program").clean();
    assert_eq!((ran.stdout.as_str(), sandbox.calls(&[])["in_child"]), ("ready\ndone\ndone\ndone\n", 4));
}

/// A supervisor with a buffer of 4M, whose log the mappings of 1,600 programs would fill.
fn flight_recorder(sandbox: &Sandbox, settings: &[(&str, &str)]) -> Background {
    let mut command = sandbox.command("sh");
    command.args(["-c", "ulimit -c 0; exec ./program"]).env("LD_PRELOAD", &*SHIM).env("TRACER_BUFFER", "4M");
    supervisor(command.envs(settings.iter().copied()))
}

#[test]
fn names_outlast_thousands_of_programs() {
    let sandbox = Sandbox::with("supervisor.c");
    sandbox.build(
        "gcc",
        "tests/programs/supervisor.c",
        &[HOOKS, "-DLIBRARY", "-shared", "-fPIC", "-o", "plugin.so"],
    );
    let mut supervisor = flight_recorder(&sandbox, &[]);
    supervisor.ask("run 200");
    // This supervisor comes late enough for its own mappings to be recycled, and then makes no call for long.
    assert_eq!(supervisor.ask("exec 1"), "ready");
    for line in ["call 1", "plugin 3", "run 1800", "abort 1"] {
        supervisor.ask(line);
    }
    let calls = sandbox.calls(&[]);
    assert_eq!(Vec::from_iter(calls.keys()), ["culprit", "in_child", "in_plugin", "in_supervisor", "main"]);
    assert!(calls["in_child"] > 100 && calls["in_plugin"] == 3, "{calls:?}");
    assert!(!sandbox.cli(&["info"]).ok().stderr.contains("was full"));
}

#[test]
fn a_process_that_was_paused_meanwhile_gets_its_names_back() {
    let sandbox = Sandbox::with("supervisor.c");
    let mut supervisor = flight_recorder(&sandbox, &[("TRACER_PAUSED", "1")]);
    for line in ["run 200", "exec 1", "run 800", "resume 1", "call 1"] {
        supervisor.ask(line);
    }
    assert_eq!(sandbox.stacks(&[]), counts(&[("main;in_supervisor", 1)]));
}

#[test]
fn the_latest_crashes_are_kept_and_new_folders_take_no_room() {
    let sandbox = Sandbox::with("supervisor.c");
    let mut supervisor = flight_recorder(&sandbox, &[("TRACER_CRASH", "1"), ("TRACER_JIT", "1")]);
    let used = |sandbox: &Sandbox| {
        let (mut bytes, file) = ([0; 4], std::fs::File::open(sandbox.path("tracer.data/rings")).unwrap());
        file.read_exact_at(&mut bytes, std::mem::offset_of!(Header, log) as u64).unwrap();
        u32::from_le_bytes(bytes)
    };
    supervisor.ask("abort 100");
    let before = used(&sandbox);
    supervisor.ask("abort 100");
    assert_eq!(used(&sandbox), before);
    let stderr = supervisor.stderr();
    let last = stderr.rsplit("of process ").next().unwrap().lines().next().unwrap();
    let shown = sandbox.cli(&["stack", "--pid", last]).ok().says("older ones are missing").stdout;
    assert!(shown.contains("SIGABRT") && shown.contains("culprit"), "{shown}");
}
