//! `record --lttng`, into a real session.

use crate::cases::{Case, check_each};
use crate::exports::{babeltrace, export, field, time_of};
use crate::harness::*;
use crate::lttng_session::*;

#[test]
#[ignore = "needs LTTng"]
fn no_case_is_harmed() {
    let lttng = Lttng::start(Sandbox::new());
    lttng.control(&[CREATE, "enable-channel -u --subbuf-size=16k calls", CALLS, STATE, IDS, "start"]);
    check_each(Case::all(), |case| {
        let sandbox = case.build("gcc", &["-O2"]);
        case.check_run(&run(&mut lttng.forwarding(&sandbox, &["./program"])));
        case.check_trace(&sandbox, &[]);
    });
}

#[test]
#[ignore = "needs LTTng"]
fn lttng_gets_every_call_through_dlopen_fork_and_exec() {
    let names = ["cancel_pending", "dlopen_reuse", "exception_through", "exec_self", "fork_no_exec"];
    let lttng = Lttng::start(Sandbox::new());
    let session = lttng.path("session");
    check_each(Case::all().into_iter().filter(|case| names.contains(&&*case.name)), |case| {
        let sandbox = case.build("gcc", &["-O2"]);
        case.check_run(&lttng.trace(&USUAL, &mut lttng.forwarding(&sandbox, &["./program"])));
        case.check_trace(&sandbox, &[session.to_str().unwrap()]);
    });
}

#[test]
#[ignore = "needs LTTng and babeltrace2"]
fn an_export_lines_up_with_lttngs_trace_of_the_same_run() {
    let lttng = Lttng::start(Sandbox::with("service.c"));
    lttng.write("input", "slow 50\nslow 50\n");
    // A provider that the user has preloaded must not take the calls from the shim, nor get them twice.
    let mut command = lttng.as_user(&[PROVIDER, &lttng.reachable_cli(), "record", "--lttng", "./program"]);
    command.stdin(std::fs::File::open(lttng.path("input")).unwrap());
    lttng.trace(&USUAL, &mut command).clean();
    export(&lttng, "ctf", "ours", &[]).clean();
    let lines = babeltrace(&lttng, &["ours", "session"]);
    let entries = |provider: &str| {
        let entries = lines.iter().filter(|line| line.contains(&format!("{provider}:func_entry")));
        entries.map(|line| (field(line, "vtid"), time_of(line))).collect::<Vec<_>>()
    };
    let (ours, theirs) = (entries("cyg_profile_fast"), entries("cyg_profile"));
    assert_eq!((ours.len(), theirs.len()), (6, 6));
    assert!(ours.iter().zip(&theirs).all(|(our, their)| our.0 == their.0));
    // A thread can be held up between the two, but not at every call.
    let nearest = ours.iter().zip(&theirs).map(|(our, their)| our.1.abs_diff(their.1)).min().unwrap();
    assert!(nearest < 1_000_000, "{nearest} ns apart");
}

#[test]
#[ignore = "needs LTTng"]
fn a_session_can_begin_while_the_program_runs() {
    let lttng = Lttng::start(Sandbox::with("service.c"));
    let mut service = Background::start(&mut lttng.forwarding(&lttng, &["./program"]));
    service.ask("work 5");
    lttng.control(&USUAL);
    wait_until("the state is dumped", || {
        lttng.control(&["stop"]);
        let is_dumped = babeltrace(&lttng, &["session"]).iter().any(|line| line.contains("statedump:end"));
        lttng.control(&["start", "regenerate statedump"]);
        std::thread::sleep(std::time::Duration::from_millis(100));
        is_dumped
    });
    service.ask("work 3");
    lttng.control(&["stop"]);
    let stacks = |callers: &str, calls| {
        counts(&[(&format!("{callers};request"), calls), (&format!("{callers};request;leaf"), calls)])
    };
    assert_eq!(lttng.stacks(&["session"]), stacks("[unknown]", 3));
    lttng.control(&["start"]);
    assert_eq!(service.wait(), 0);
    lttng.control(&["destroy"]);
    // The exits have shown who the callers were.
    assert_eq!(lttng.stacks(&["session"]), stacks("main;serve", 3));
    assert_eq!(lttng.calls(&[])["request"], 8);
}

#[test]
#[ignore = "needs LTTng"]
fn the_library_is_loaded_only_on_request() {
    let lttng = Lttng::start(Sandbox::new());
    let maps = ["cat", "/proc/self/maps"];
    assert!(!lttng.record(&maps).ok().stdout.contains("lttng"));
    assert!(run(&mut lttng.forwarding(&Sandbox::new(), &maps)).ok().stdout.contains("liblttng-ust.so"));
}

#[test]
#[ignore = "needs LTTng"]
fn a_missing_library_or_daemon_is_named_with_namespaces() {
    let sandbox = Sandbox::with("busy.c");
    // An empty /run hides the machine's daemon, if it has one.
    let record = |variables: &str| {
        let record = format!("LTTNG_HOME=$PWD {variables} $CLI record --lttng -- ./program 1 1");
        sandbox.shell(&format!("unshare -rm sh -c 'mount -t tmpfs none /run && {record}'"))
    };
    sandbox.shell("mkdir broken .lttng; touch broken/liblttng-ust-cyg-profile.so.{0,1}").ok();
    record("LD_LIBRARY_PATH=broken").refuses("install LTTng-UST");
    assert!(!sandbox.path("tracer.data").exists());
    record("").ok().says("no LTTng session daemon is running").says("`lttng create`");
    // What a daemon leaves when it is killed.
    sandbox.shell("touch .lttng/lttng-ust-sock-8 .lttng/lttng-sessiond.lck").ok();
    record("").ok().says("no LTTng session daemon is running");
    assert_eq!(sandbox.calls(&[])["leaf"], 2);
}
