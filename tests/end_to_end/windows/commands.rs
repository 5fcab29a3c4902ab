//! The commands of `tracer-cli.exe`.

use super::*;

#[test]
#[ignore = "needs wine"]
fn reading_commands_print_what_they_do_on_linux() {
    let sandbox = Windows::with("ends.c", &[]);
    sandbox.record(&["return"]).clean();
    let commands: [&[&str]; 6] =
        [&["report"], &["tree"], &["replay"], &["stack"], &["report", "--json"], &["flamegraph", "-o", "-"]];
    for command in commands {
        assert_eq!(sandbox.exe(command).clean().stdout, sandbox.cli(command).ok().stdout, "{command:?}");
    }
    assert!(sandbox.exe(&["info"]).clean().stdout.contains("exited with status 0"));
    for format in ["ctf", "perfetto", "chrome", "pprof", "parquet"] {
        let [here, there] = ["linux", "windows"].map(|system| format!("{system}.{format}"));
        sandbox.cli(&["export", "--format", format, "-o", &here]).ok();
        sandbox.exe(&["export", "--format", format, "-o", &there]).ok();
        // That file has the absolute path of its export.
        sandbox.shell(&format!("diff -r --exclude=state {here} {there}")).ok();
    }
    sandbox.exe(&["snapshot", "-o", "copy"]).clean();
    assert_eq!(sandbox.stacks(&["copy"]), calls_before_the_end());
}

#[test]
#[ignore = "needs wine"]
fn times_agree_with_the_systems_clock() {
    let sandbox = Windows::with("ends.c", &[]);
    for clock in ["", "monotonic"] {
        let start = std::time::Instant::now();
        run(sandbox.exe_command(&["record", "program", "sleep"]).env("TRACER_CLOCK", clock)).clean();
        let slept = sandbox.column("total_ns", &[])["die"];
        assert!((295_000_000..start.elapsed().as_nanos() as u64).contains(&slept), "{slept}");
    }
}

#[test]
#[ignore = "needs wine"]
fn children_join_and_earlier_traces_are_kept() {
    let sandbox = Windows::with("ends.c", &[]);
    for _ in 0..2 {
        for mut way in [sandbox.exe_command(&["record", "program", "child"]), sandbox.alone(&["child"])] {
            run(way.env("TRACER_BUFFER", "1M")).clean();
            assert_eq!(sandbox.stacks_on_windows(&[])["main;leaf"], 200);
        }
    }
    assert_eq!(sandbox.list("tracer.data.old"), ["blocks"]);
    assert_eq!(sandbox.json(&["info"])["command"][1], "child");

    run(sandbox.alone(&["return"]).env("TRACER_OUTPUT", "späť 1")).clean();
    assert_eq!(sandbox.stacks_on_windows(&["späť 1"]), calls_before_the_end());
    run(sandbox.alone(&["return"]).env("TRACER_JIT", "1")).ok().says("only works on Linux");
    run(sandbox.alone(&["return"]).env("TRACER_OUTPUT", "program.pdb"))
        .ok()
        .says("something that is not a trace is there");
    run(sandbox.alone(&["return"]).env("TRACER_OUTPUT", r"no\such")).ok().says("its folder does not exist");
}

#[test]
#[ignore = "needs wine"]
fn a_running_program_is_read_left_alone_and_attached_to() {
    let sandbox = Windows::with("ends.c", &[]);
    let mut program = Background::start(sandbox.alone(&["wait"]).env("TRACER_BUFFER", "1M"));
    program.read_line();
    assert_eq!(sandbox.open_calls(), ["die", "outer", "main"]);
    sandbox.record(&["return"]).refuses("a running program is writing there");
    run(&mut sandbox.alone(&["return"])).ok().says("a running program is writing there, so this run goes to");
    for _ in 0..2 {
        program.ask("abc");
        sandbox.exe(&["attach", "tracer.data", "--duration", "50ms"]).ok();
    }
    assert_eq!(program.wait(), 0);
    assert_eq!(sandbox.stacks_on_windows(&[])["main;outer;die;leaf"], 60);
}

#[test]
#[ignore = "needs wine"]
fn sync_puts_the_calls_of_an_idle_thread_on_disk() {
    let sandbox = Windows::with("ends.c", &[]);
    let mut recorder =
        Background::start(&mut sandbox.exe_command(&["record", "--sync=20ms", "program", "wait"]));
    recorder.read_line();
    // All that a machine which froze would be sure to have.
    std::fs::create_dir(sandbox.path("frozen")).unwrap();
    wait_until("the blocks have every call", || {
        std::fs::copy(sandbox.path("tracer.data/blocks"), sandbox.path("frozen/blocks")).unwrap();
        let folded = sandbox.cli(&["export", "frozen", "--format=folded", "--weight=calls"]).stdout;
        parse_folded(&folded) == calls_before_the_end()
    });
    assert_eq!(recorder.wait(), 0);
}

#[test]
#[ignore = "needs wine"]
fn pipe_feeds_a_command_of_the_shell() {
    let sandbox = Windows::with("ends.c", &[]);
    let line = format!("\"Z:{}\" import - -o \"far away\"", EXE.replace('/', "\\"));
    assert_eq!(sandbox.exe(&["record", "--pipe", &line, "program", "fault"]).status, 5);
    assert_eq!(sandbox.stacks(&["far away"]), calls_before_the_end());
    sandbox
        .exe(&["record", "--pipe", "exit 3", "program", "return"])
        .ok()
        .says("did not take the whole trace");
}

#[test]
#[ignore = "needs wine"]
fn selectors_on_record_work_without_patching() {
    let sandbox = Windows::with("threads.c", &["/O2"]);
    sandbox.exe(&["record", "--hide=leaf", "program", "1", "1", "100000"]).ok();
    assert_eq!(
        sandbox.stacks(&[]),
        counts(&[("main", 1), ("worker", 1), ("worker;pair", 100_000), ("worker;quit", 1)])
    );
}

#[test]
#[ignore = "needs wine"]
fn mistakes_are_explained() {
    let sandbox = Windows::with("names.cpp", &["--hooks=none"]);
    sandbox.record(&[]).ok().says("/Gh /GH").says("--import-library");
    assert_eq!(sandbox.exe(&["record", "missing"]).refuses("not in this folder or on PATH").status, 127);
    sandbox.cli(&["shim", "--import-library"]).refuses("only works on Windows");
    sandbox
        .cli(&["record", "./program.exe"])
        .refuses("it is a Windows program; record it with tracer-cli.exe");
    let for_linux: [&[&str]; 4] = [
        &["record", "--jit", "program"],
        &["record", "--lttng", "program"],
        &["shim", "--static"],
        &["attach", "1234"],
    ];
    for command in for_linux {
        sandbox.exe(command).refuses("only works on Linux");
    }
}
