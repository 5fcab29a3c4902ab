//! Traces that a real LTTng has written, and our own exports, read back.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::cases::{Case, check_each};
use crate::exports::*;
use crate::harness::*;
use crate::lttng_session::*;

const FAST: &str = "LD_PRELOAD=liblttng-ust-cyg-profile-fast.so.1";

fn busy_stacks(runs: u64, threads: u64, rounds: u64) -> Counts {
    let pairs = runs * threads * rounds;
    counts(&[
        ("main", runs),
        ("worker", runs * threads),
        ("worker;pair", pairs),
        ("worker;pair;leaf", 2 * pairs),
    ])
}

/// The calls of a trace with balanced events, without names, as babeltrace2 shows them.
fn calls_by_babeltrace(sandbox: &Sandbox) -> Vec<Call> {
    let (mut stacks, mut calls) = (BTreeMap::<u64, Vec<u64>>::new(), Vec::new());
    for line in babeltrace(sandbox, &["session"]).iter().filter(|line| line.contains(":func_e")) {
        let (pid, tid, time) = (field(line, "vpid"), field(line, "vtid"), time_of(line));
        let stack = stacks.entry(tid).or_default();
        if line.contains(":func_entry") {
            stack.push(time);
        } else {
            let (start, depth) = (stack.pop().unwrap(), stack.len() as u64);
            calls.push(Call { pid, tid, start, depth, end: time, name: String::new() });
        }
    }
    from_zero(calls)
}

#[test]
#[ignore = "needs LTTng and babeltrace2"]
fn both_providers_and_both_kinds_of_buffers_give_every_call() {
    let lttng = Lttng::start(Sandbox::with("busy.c"));
    let extras = "add-context -u -t ip -t pthread_id -t pid_ns -t vuid -t $app.some:value";
    for (provider, buffers) in [(PROVIDER, "uid"), (FAST, "uid"), (PROVIDER, "pid"), (FAST, "pid")] {
        let channel = format!("{CHANNEL} --buffers-{buffers}");
        let setup = [CREATE, &channel, "enable-event -u -c calls --all", IDS, extras, "start"];
        let twice = format!("{provider} ./program 3 1000; {provider} ./program 3 1000");
        lttng.trace(&setup, &mut lttng.as_user(&["sh", "-c", &twice])).ok();
        lttng.cli(&["import", "session"]).clean().says("36,016 events from 8 threads, none lost");
        assert_eq!(lttng.stacks(&[]), busy_stacks(2, 3, 1000));
        let unnamed =
            calls_in(&lttng, "tracer.data").into_iter().map(|call| Call { name: String::new(), ..call });
        assert!(from_zero(unnamed.collect()) == calls_by_babeltrace(&lttng), "{provider} {buffers}");
    }
    lttng.read_every_way("session");
    assert_eq!(lttng.stacks(&["session", "--thread", "program*"]), busy_stacks(2, 3, 1000));
}

#[test]
#[ignore = "needs LTTng and babeltrace2"]
fn a_session_that_babeltrace_has_rewritten_without_padding_has_the_same_calls() {
    let lttng = Lttng::start(Sandbox::with("service.c"));
    let ran = lttng.trace(
        &USUAL,
        &mut lttng.as_user(&["sh", "-c", &format!("printf 'idle 0\\nslow 30\\n' | {PROVIDER} ./program")]),
    );
    ran.ok();
    lttng.shell("babeltrace2 session -o ctf -w rewritten").ok();
    lttng.cli(&["import", "rewritten"]).clean();
    assert_eq!(calls_in(&lttng, "tracer.data"), calls_in(&lttng, "session"));
}

#[test]
#[ignore = "needs LTTng"]
fn discarded_events_are_counted_and_no_stack_is_wrong() {
    let lttng = Lttng::start(Sandbox::with("busy.c"));
    let small = "enable-channel -u --subbuf-size=8k --num-subbuf=2 --read-timer=2000 calls";
    let state = ["enable-channel -u state", "enable-event -u -c state lttng_ust_statedump:*"];
    for provider in [PROVIDER, FAST] {
        let setup = [CREATE, small, CALLS, state[0], state[1], IDS, "start"];
        lttng.trace(&setup, &mut lttng.as_user(&[provider, "./program", "3", "100000"])).ok();
        lttng.cli(&["import", "session"]).ok().says("LTTng discarded").says("--blocking-timeout=inf");
        let info = lttng.json(&["info"]);
        // LTTng's own count falls short if it writes 0 in the last packet.
        let (lost, all) = (number(&info["lost"]), 2 + 3 * (2 + 6 * 100_000));
        assert!(lost > 0 && number(&info["events"]) + lost <= all, "{info}");
        assert!(!lttng.cli(&["report"]).ok().stderr.contains("guess"));
        let stacks = lttng.folded(&[]);
        assert!(stacks.keys().any(|path| path.starts_with("[unknown];")), "{stacks:?}");
        for path in stacks.keys() {
            let is_right = match path.strip_prefix("[unknown]") {
                Some(rest) => [";main", ";worker;pair;leaf"].iter().any(|whole| whole.contains(rest)),
                None => path == "main" || "worker;pair;leaf".starts_with(path),
            };
            assert!(is_right, "{path} under {provider}");
        }
    }
}

#[test]
#[ignore = "needs LTTng"]
fn rotations_and_split_files_are_one_trace() {
    let lttng = Lttng::start(Sandbox::with("service.c"));
    lttng.control(&[CREATE, &format!("{CHANNEL} --tracefile-size=128k"), CALLS, STATE, IDS, "start"]);
    let mut service = Background::start(&mut lttng.as_user(&[PROVIDER, "./program"]));
    for _ in 0..2 {
        service.ask("work 10000");
        lttng.control(&["rotate"]);
    }
    service.wait();
    lttng.control(&["destroy"]);
    let requests = "main;serve;request";
    let expected =
        [("main", 1), ("main;serve", 1), (requests, 20_000), (&format!("{requests};leaf"), 20_000)];
    lttng.cli(&["import", "session"]).clean();
    assert_eq!(lttng.stacks(&[]), counts(&expected));
}

#[test]
#[ignore = "needs LTTng"]
fn snapshots_are_named_by_a_late_state_dump_and_may_overlap() {
    let lttng = Lttng::start(Sandbox::with("service.c"));
    let channel = "enable-channel -u --subbuf-size=16k --num-subbuf=4 calls";
    lttng.control(&[&format!("{CREATE} --snapshot"), channel, CALLS, STATE, IDS, "start"]);
    // On one CPU, so that its calls overwrite its state dump.
    let on_one_cpu = r#"exec taskset -c $(taskset -cp $$ | grep -o '[0-9]*$') env "$@""#;
    let mut service =
        Background::start(&mut lttng.as_user(&["sh", "-c", on_one_cpu, "sh", PROVIDER, "./program"]));
    service.ask("work 10000");
    lttng.control(&["snapshot record"]);
    lttng.cli(&["report", "session"]).ok().says("`lttng regenerate statedump`");
    let events = lttng.json(&["info", "session"])["events"].clone();
    lttng.control(&["regenerate statedump"]);
    wait_until("a snapshot has the state", || {
        lttng.control(&["snapshot record"]);
        !lttng.cli(&["report", "session"]).ok().stderr.contains("lttng enable-event")
    });
    assert_eq!(lttng.json(&["info", "session"])["events"], events);
    let stacks = lttng.stacks(&["session"]);
    assert_eq!(stacks.keys().collect::<Vec<_>>(), ["[unknown];request", "[unknown];request;leaf"]);
}

#[test]
#[ignore = "needs LTTng"]
fn what_a_session_lacks_gets_the_command_that_adds_it() {
    let lttng = Lttng::start(Sandbox::with("busy.c"));
    let import = |setup: &[&str]| {
        lttng.trace_program(&[&[CREATE, CHANNEL], setup, &["start"]].concat(), &["1", "2"]);
        lttng.cli(&["import", "session"])
    };
    import(&[CALLS, STATE]).refuses("`lttng add-context --userspace --type=vpid --type=vtid");
    import(&[STATE, IDS]).refuses("`lttng enable-event --userspace 'lttng_ust_cyg_profile*'`");
    import(&["enable-event -u -c calls *:func_entry", IDS]).refuses("only one of func_entry and func_exit");
    assert!(!lttng.path("tracer.data").exists());

    import(&[CALLS, IDS])
        .ok()
        .says("`lttng enable-event --userspace 'lttng_ust_statedump:*,lttng_ust_lib:*'`");
    assert!(lttng.calls(&[]).keys().all(|name| name.starts_with("0x")));
    import(&[CALLS, STATE, "add-context -u -t vtid"]).ok().says("no process id");
    assert_eq!(lttng.stacks(&[]), busy_stacks(1, 1, 2));
    let again = ["enable-channel -u more", "enable-event -u -c more --all"];
    import(&[CALLS, STATE, again[0], again[1], IDS]).ok().says("16 function events in a second channel");
    assert_eq!(lttng.stacks(&[]), busy_stacks(1, 1, 2));
}

#[test]
#[ignore = "needs LTTng"]
fn names_come_only_from_the_build_that_was_traced() {
    let lttng = Lttng::start(Sandbox::new());
    for flags in [["-no-pie", "-Wl,--build-id"], ["-pie", "-Wl,--build-id=none"]] {
        let build = |name: &str| {
            lttng.build("gcc", "tests/programs/busy.c", &["-g", HOOKS, name, flags[0], flags[1]])
        };
        build("-Dleaf=leaf");
        lttng.trace_program(&USUAL, &["1", "2"]);
        assert_eq!(lttng.stacks(&["session"]), busy_stacks(1, 1, 2));
        lttng.shell("mkdir -p kept && cp program kept").ok();
        build("-Dleaf=twig");
        lttng.cli(&["import", "session"]).ok().says("another build");
        assert!(lttng.calls(&[]).keys().all(|name| name.starts_with("program+0x")));
        lttng.cli(&["import", "session", "--debug-dir", "kept"]).clean();
        assert_eq!(lttng.stacks(&[]), busy_stacks(1, 1, 2));
    }
}

#[test]
#[ignore = "needs LTTng"]
fn lttngs_own_helpers_tell_of_libraries_and_forks() {
    let helpers = format!("{PROVIDER}:liblttng-ust-dl.so.1:liblttng-ust-fork.so.1");
    let names = ["dlopen_reuse", "exec_self", "fork_no_exec"];
    check_each(Case::all().into_iter().filter(|case| names.contains(&&*case.name)), |case| {
        let lttng = Lttng::start(case.build("gcc", &["-O2"]));
        let setup = [CREATE, CHANNEL, "enable-event -u -c calls --all", IDS, "start"];
        case.check_run(&lttng.trace(&setup, &mut lttng.as_user(&[&helpers, "./program"])));
        lttng.cli(&["import", "session"]).clean();
        case.check_trace(&lttng, &[]);
        if case.name == "dlopen_reuse" {
            lttng.trace_program(&setup, &[]);
            lttng.cli(&["import", "session"]).ok().says("preload liblttng-ust-dl.so.1");
        }
    });
}

/// Metadata in the shape that LTTng 2.15 writes, for the streams of `USUAL` with the events of `tsdl`.
fn ctf_2_metadata(tsdl: &str) -> String {
    let number = |bits: u32, role: Option<&str>| {
        let roles: Vec<_> = role.into_iter().collect();
        let kind = "fixed-length-unsigned-integer";
        json!({ "type": kind, "length": bits, "alignment": 8, "byte-order": "little-endian", "roles": roles })
    };
    let (plain, used) = (|bits| number(bits, None), |bits, role| number(bits, Some(role)));
    let structure = |members: &[(&str, Value)]| {
        let members = members.iter().map(|(name, class)| json!({ "name": name, "field-class": class }));
        json!({ "type": "structure", "member-classes": members.collect::<Value>() })
    };
    let (id, clock) = ("event-record-class-id", "default-clock-timestamp");
    let option = |range: [u32; 2], class| json!({ "selector-field-ranges": [range], "field-class": class });
    let mut fragments = vec![
        json!({ "type": "preamble", "version": 2 }),
        json!({ "type": "trace-class", "environment": { "hostname": "two" }, "packet-header-field-class": structure(&[
            ("magic", used(32, "packet-magic-number")),
            ("uuid", json!({ "type": "static-length-blob", "length": 16, "roles": ["metadata-stream-uuid"] })),
            ("a", used(32, "data-stream-class-id")),
            ("b", used(64, "data-stream-id")),
        ]) }),
        json!({ "type": "clock-class", "id": "monotonic", "frequency": 1_000_000_000,
            "offset-from-origin": { "seconds": 1_700_000_000, "cycles": 5 } }),
        json!({ "type": "data-stream-class", "default-clock-class-id": "monotonic",
            "packet-context-field-class": structure(&[
                ("c", used(64, clock)),
                ("d", used(64, "packet-end-default-clock-timestamp")),
                ("e", used(64, "packet-content-length")),
                ("f", used(64, "packet-total-length")),
                ("g", used(64, "packet-sequence-number")),
                ("h", used(64, "discarded-event-record-counter-snapshot")),
                ("cpu_id", plain(32)),
            ]),
            "event-record-header-field-class": structure(&[
                ("i", used(16, id)),
                ("v", json!({ "type": "variant",
                    "selector-field-location": { "origin": "event-record-header", "path": ["i"] },
                    "options": [
                        option([0, 65534], structure(&[("j", used(32, clock))])),
                        option([65535, 65535], structure(&[("k", used(32, id)), ("j", used(64, clock))])),
                    ] })),
            ]),
            "event-record-common-context-field-class": structure(&[
                ("vpid", plain(32)),
                ("vtid", plain(32)),
                ("procname", json!({ "type": "static-length-string", "length": 17 })),
            ]) }),
    ];
    for event in tsdl.split("\nevent {").skip(1) {
        let event = event.split("\n};").next().unwrap();
        let setting =
            |key: &str| event.split(&format!("\t{key} = ")).nth(1).unwrap().split(';').next().unwrap();
        let members = event.lines().filter(|line| line.starts_with("\t\t")).map(|line| {
            let (class, name) = line.split_once(" _").unwrap();
            let class = match name.split_once('[') {
                _ if class.trim() == "string" => json!({ "type": "null-terminated-string" }),
                None => plain(class.split("size = ").nth(1).unwrap().split(';').next().unwrap().parse().unwrap()),
                Some((_, "17];")) => json!({ "type": "static-length-string", "length": 17 }),
                Some(_) => json!({ "type": "dynamic-length-blob",
                    "length-field-location": { "origin": "event-record-payload", "path": ["_build_id_length"] } }),
            };
            (name.split([';', '[']).next().unwrap(), class)
        });
        fragments.push(json!({ "type": "event-record-class", "id": setting("id").parse::<u32>().unwrap(),
            "name": setting("name").trim_matches('"'), "payload-field-class": structure(&members.collect::<Vec<_>>()) }));
    }
    fragments.iter().map(|fragment| format!("\x1e{fragment:#}")).collect()
}

#[test]
#[ignore = "needs LTTng and babeltrace2"]
fn ctf_2_gives_the_same_calls() {
    let lttng = Lttng::start(Sandbox::with("busy.c"));
    lttng.trace_program(&USUAL, &["2", "3000"]);
    let before = calls_in(&lttng, "session");
    lttng.write(
        "ctf2",
        ctf_2_metadata(&lttng.shell("babeltrace2 -o ctf-metadata session/ust/uid/*/*").ok().stdout),
    );
    lttng.shell("cp ctf2 session/ust/uid/*/*/metadata").ok();
    assert!(calls_in(&lttng, "session") == before);
    assert_eq!(lttng.stacks(&["session"]), busy_stacks(1, 2, 3000));
    assert!(lttng.cli(&["info", "session"]).clean().stdout.contains("two"));
}

#[test]
fn an_export_is_imported_with_the_same_calls_names_and_marks() {
    let sandbox = awkward();
    export(&sandbox, "ctf", "out", &[]).clean();
    sandbox.shell("rm program && mv out moved").ok();
    sandbox.cli(&["import", "moved", "-o", "back"]).clean();
    assert_same_but_for_nudges(calls_in(&sandbox, "back"), calls_in(&sandbox, "tracer.data"));
    let untimed = |trace: &str| {
        let mut document: Value =
            serde_json::from_str(&export(&sandbox, "chrome", "-", &[trace]).clean().stdout).unwrap();
        document["traceEvents"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|event| event["ts"] = Value::Null);
        document
    };
    assert_eq!(untimed("back"), untimed("tracer.data"));
    assert_eq!(sandbox.stacks(&["moved/metadata", "--focus", "module:program"]), sandbox.stacks(&[]));
    sandbox.read_every_way("moved");
}

#[test]
fn a_folder_that_cannot_be_listed_is_passed_over_and_said_as_root() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.record(&["./program", "1", "1"]).ok();
    sandbox.shell("mkdir -p all && mkdir -m 700 all/theirs && $CLI export --format ctf -o all/ours").ok();
    sandbox.shell("cp $CLI cli && chmod -R a+rX cli all/ours && chmod a+rx all").ok();
    let report = || sandbox.shell("setpriv --reuid 65534 --regid 65534 --clear-groups ./cli report all");
    assert!(report().ok().says("1 folder could not be listed, such as all/theirs").stdout.contains("main"));
    sandbox.shell("rm -r all/ours").ok();
    report().refuses("run as their owner");
}

#[test]
fn a_damaged_export_is_read_as_far_as_it_is_whole() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.record(&["./program", "1", "20000"]).ok();
    export(&sandbox, "ctf", "out", &[]).ok();
    sandbox.shell("truncate -s 300000 out/calls_1").ok();
    sandbox.cli(&["import", "out", "-o", "back"]).ok().says("out/calls_1 is damaged, cut short");
    let stacks = sandbox.stacks(&["back"]);
    assert!(stacks.keys().eq(busy_stacks(1, 1, 1).keys()) && (1000..2000).contains(&stacks["worker;pair"]));

    sandbox.shell("mkdir empty both && cp -r out both/a && cp -r out both/b").ok();
    sandbox.cli(&["import", "empty"]).refuses("no folder under it has CTF metadata");
    sandbox.cli(&["import", "back"]).refuses("it is a trace already");
    sandbox.cli(&["report", "both"]).refuses("name the folder of one");
    sandbox.cli(&["import", "out", "-o", "out"]).refuses("something that is not a trace is there");
    sandbox.shell("echo 'event { name = }' >> out/metadata").ok();
    sandbox.cli(&["import", "out"]).refuses("out/metadata: near line");
}
