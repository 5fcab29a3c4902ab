//! Mistakes get one clear line, and cost nothing that was there.

use crate::harness::*;

const WAYS: [&str; 2] = ["$CLI record -q --", "LD_PRELOAD=$SHIM"];

#[test]
fn an_empty_trace_says_why() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/busy.c", &[]);
    for way in WAYS {
        assert_eq!(sandbox.shell(&format!("{way} ./program 1 1")).ok().stdout, "2\n");
        sandbox.cli(&["flamegraph"]).refuses("compile it with -finstrument-functions");
    }
    sandbox.build("gcc", "tests/programs/busy.c", &[HOOKS, "-static"]);
    sandbox.record(&["./program", "1", "1"]).ok().says("linked statically");
    sandbox.cli(&["report"]).refuses("linked statically");
    assert!(!sandbox.path("flamegraph.svg").exists());
}

#[test]
fn a_setuid_program_is_named_as_the_cause_as_root() {
    let sandbox = Sandbox::with("busy.c");
    let nosuid =
        sandbox.shell("findmnt -no OPTIONS -T . | grep nosuid || grep 'NoNewPrivs:.1' /proc/self/status");
    sandbox.shell("chown 65534 program && chmod u+s program").ok();
    // Where the system ignores the bit, the program is an ordinary one, and no blame is due.
    let expected = if nosuid.status == 0 { "10 events" } else { "is setuid or setgid" };
    sandbox.record(&["./program", "1", "1"]).ok().says(expected);
}

#[test]
fn a_preload_that_the_loader_ignored_is_named_as_the_cause() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.shell("cp $SHIM 'a b.so' && LD_PRELOAD=\"$PWD/a b.so\" ./program 1 1").ok();
    sandbox.cli(&["report"]).refuses("a path with a space");
    sandbox
        .shell("mkdir 'my cache' && XDG_CACHE_HOME=\"$PWD/my cache\" $CLI record -- ./program 1 1")
        .clean();
    assert_eq!(sandbox.calls(&[])["leaf"], 2);
}

#[test]
fn an_earlier_trace_is_kept_as_old() {
    let sandbox = Sandbox::with("busy.c");
    for (run, way) in (1..).zip([WAYS[0], WAYS[1], WAYS[1], WAYS[0], WAYS[0]]) {
        sandbox.shell(&format!("{way} ./program 1 {run}")).clean();
        assert_eq!(sandbox.calls(&[])["pair"], run);
        assert!(run == 1 || sandbox.calls(&["tracer.data.old"])["pair"] == run - 1);
    }
    assert_eq!(sandbox.list("."), ["program", "tracer.data", "tracer.data.old"]);
}

#[test]
fn a_run_killed_before_its_first_write_does_not_block_the_next() {
    for (file, way) in ["blocks", "rings"].into_iter().flat_map(|file| WAYS.map(|way| (file, way))) {
        let sandbox = Sandbox::with("busy.c");
        sandbox.shell(&format!("mkdir tracer.data && touch tracer.data/{file}")).ok();
        // The second run finds the empty file under the `.old` name.
        for run in 1..=2 {
            sandbox.shell(&format!("{way} ./program 1 {run}")).clean();
            assert_eq!(sandbox.calls(&[])["pair"], run, "{file}, {way}");
        }
    }
}

#[test]
fn what_is_not_a_trace_is_left_alone() {
    let obstacles = [
        "echo mine > tracer.data",
        "mkdir tracer.data && echo mine > tracer.data/notes",
        "mkdir tracer.data && echo mine > tracer.data/blocks",
        "ln -s nowhere tracer.data",
        "$CLI record -- ./program 1 1 && echo mine > tracer.data/notes",
        "$CLI record -- ./program 1 1 && echo mine > tracer.data.old",
    ];
    for obstacle in obstacles {
        let sandbox = Sandbox::with("busy.c");
        let contents = || sandbox.shell("find . -printf '%p %y %s\\n' | sort").ok().stdout;
        sandbox.shell(obstacle).ok();
        let before = contents();
        assert_eq!(sandbox.record(&["./program", "1", "1"]).refuses("not a").stdout, "");
        assert_eq!(
            run(&mut sandbox.preloaded(&["./program", "1", "1"])).ok().says("not tracing").stdout,
            "2\n"
        );
        assert_eq!(contents(), before, "{obstacle}");
    }
}

#[test]
fn two_runs_never_mix() {
    let sandbox = Sandbox::with("service.c");
    let mut first = Background::start(&mut sandbox.preloaded(&["./program"]));
    first.ask("work 3");
    sandbox.record(&["./program"]).refuses("a running program is writing there");
    let mut second = Background::start(&mut sandbox.preloaded(&["./program"]));
    second.ask("work 5");
    let aside = format!("tracer.data.{}", second.pid());
    assert!(second.stderr().contains(&aside));
    assert_eq!((sandbox.calls(&[])["leaf"], sandbox.calls(&[&aside])["leaf"]), (3, 5));
}

#[test]
fn a_program_that_cannot_run_costs_no_trace() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.record(&["./program", "1", "1"]).ok();
    assert_eq!(sandbox.record(&["./missing"]).refuses("./missing").status, 127);
    assert_eq!(sandbox.record(&["program"]).refuses("did you mean ./program?").status, 127);
    assert_eq!(sandbox.record(&["/etc/passwd"]).refuses("not an executable").status, 126);
    assert_eq!(sandbox.calls(&[])["leaf"], 2);
}

#[test]
fn a_path_that_is_no_trace_gets_one_line() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir folder junk && echo text > file && echo text > junk/blocks").ok();
    for command in ["report", "info", "stack", "flamegraph", "attach"] {
        sandbox.cli(&[command, "missing"]).refuses("there is no such trace");
        sandbox.cli(&[command, "file"]).refuses("not a trace");
        sandbox.cli(&[command, "folder"]).refuses("not a trace");
    }
    sandbox.cli(&["report", "junk"]).refuses("not a trace");
    sandbox.cli(&["report"]).refuses("tracer-cli record");
}

#[test]
fn a_newer_format_gets_one_line() {
    let sandbox = Sandbox::with("busy.c");
    for (way, file) in WAYS.into_iter().zip(["blocks", "rings"]) {
        sandbox
            .shell(&format!(
                "{way} ./program 1 1 && printf c | dd of=tracer.data/{file} bs=1 seek=8 conv=notrunc"
            ))
            .ok();
        sandbox.cli(&["report"]).refuses("format version 99").says("upgrade");
    }
}

#[test]
fn a_bad_buffer_size_is_said_and_the_program_runs() {
    let sandbox = Sandbox::with("busy.c");
    let ran = sandbox.shell("TRACER_BUFFER=lots LD_PRELOAD=$SHIM ./program 1 1").ok().says("such as 4M");
    assert_eq!((ran.stdout.as_str(), sandbox.calls(&[])["leaf"]), ("2\n", 2));
    assert_eq!(sandbox.cli(&["record", "--flight", "1", "--", "./program"]).says("such as 4M").status, 2);
}

#[test]
fn a_damaged_block_is_left_out_and_said() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.record(&["./program", "1", "300000"]).ok();
    let mut bytes = std::fs::read(sandbox.path("tracer.data/blocks")).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0x10;
    sandbox.write("tracer.data/blocks", &bytes);
    sandbox.cli(&["report"]).ok().says("damaged in 1 place");
    let stacks = sandbox.stacks(&[]);
    assert!(
        stacks["worker;pair"] > 200_000 && stacks.keys().all(|path| "main worker;pair;leaf".contains(path))
    );
}

#[test]
fn every_command_that_misses_a_block_says_so_once() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.record(&["./program", "1", "3"]).ok();
    let mut bytes = std::fs::read(sandbox.path("tracer.data/blocks")).unwrap();
    let body = memchr::memmem::find(&bytes, &zstd::zstd_safe::MAGICNUMBER.to_le_bytes()).unwrap();
    bytes[body] ^= 1;
    sandbox.write("tracer.data/blocks", &bytes);
    let formats = ["folded", "ctf", "perfetto", "chrome", "pprof", "parquet"];
    let exports = formats.map(|format| format!("export --format {format} -o {format}"));
    let others = [
        "report",
        "report --json",
        "tree",
        "replay",
        "stack",
        "flamegraph",
        "slowest * --json",
        "diff tracer.data tracer.data",
    ];
    for command in exports.iter().map(String::as_str).chain(others) {
        sandbox.cli(&command.split(' ').collect::<Vec<_>>()).ok().says("damaged in 1 place");
    }
    assert!(sandbox.json(&["info"])["warnings"].to_string().contains("damaged in 1 place"));
    sandbox.cli(&["snapshot", "-o", "copy"]).ok().says("is of a damaged trace");
}

#[test]
fn a_sparse_ring_file_with_more_chunks_than_any_buffer_is_refused() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.shell("TRACER_BUFFER=64K LD_PRELOAD=$SHIM ./program 1 1").ok();
    let more_chunks = r"printf '\x40' | dd of=tracer.data/rings bs=1 seek=22 conv=notrunc";
    sandbox.shell(&format!("{more_chunks} && truncate -s 1G tracer.data/rings")).ok();
    sandbox.cli(&["report"]).refuses("buffer file is damaged");
}
