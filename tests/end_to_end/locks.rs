//! `--locks`, and the kernel's wakers. A busy machine only makes waits longer, so times have lower bounds.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::exports::{TROUBLE, babeltrace, duckdb, export, perfetto};
use crate::harness::*;

/// How long `flush` holds up the chain.
const FLUSH_NS: u64 = 80_000_000;

fn without_hooks(compiler: &str, flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(compiler, "tests/programs/locks.c", &[&["-O2"], flags].concat());
    sandbox
}

fn record(sandbox: &Sandbox, options: &[&str], scene: &str) -> Ran {
    sandbox.cli(&[&["record", "--locks"], options, &["--", "./program", scene]].concat())
}

fn recorded(scene: &str) -> Sandbox {
    let sandbox = Sandbox::with("locks.c");
    record(&sandbox, &[], scene).clean();
    sandbox
}

fn locks(sandbox: &Sandbox, arguments: &[&str]) -> Vec<Value> {
    sandbox.json(&[&["report", "--locks"], arguments].concat())["locks"].as_array().unwrap().clone()
}

#[track_caller]
fn find<'a>(locks: &'a [Value], key: &str, value: &str) -> &'a Value {
    locks.iter().find(|lock| lock[key] == value).unwrap_or_else(|| panic!("no {value} in {locks:#?}"))
}

fn pick(object: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|key| object.pointer(&format!("/{key}")).cloned().unwrap_or_default()).collect()
}

#[track_caller]
pub fn assert_chain(sandbox: &Sandbox, arguments: &[&str]) {
    let first = &sandbox.json(&[&["slowest", "handle"], arguments].concat())["calls"][0]["waits"][0];
    let keys = ["kind", "symbol", "ending", "cause/role", "cause/thread"];
    assert_eq!(pick(first, &keys), json!(["mutex", "index_lock", "succeeded", "holder", "janitor"]));
    assert_eq!(first["cause"]["path"], json!(["janitor", "rewrite_index"]));
    let second = &first["cause"]["waits"][0];
    assert_eq!(pick(second, &keys), json!(["mutex", "disk+0x8", "succeeded", "holder", "flusher"]));
    assert!(number(&first["total_ns"]) >= FLUSH_NS && number(&second["cause"]["duration_ns"]) >= FLUSH_NS);
}

#[test]
fn slowest_follows_a_chain_of_holders() {
    let sandbox = recorded("chain");
    assert_chain(&sandbox, &[]);
    assert_chain(&sandbox, &["--thread", "program", "--focus", "handle"]);
    let text = sandbox.cli(&["slowest", "handle", "-n", "1"]).clean().stdout;
    for words in [
        "for mutex index_lock, held ",
        "(janitor), which was in janitor > rewrite_index",
        "(flusher), which was in flusher",
    ] {
        assert!(text.contains(words), "{text}");
    }
    let replay = sandbox.cli(&["replay"]).clean().stdout;
    for words in
        ["waits for mutex index_lock, held by thread", "releases mutex index_lock, which has waiters"]
    {
        assert!(replay.contains(words), "{replay}");
    }
    sandbox.read_every_way("tracer.data");
}

#[test]
fn the_report_has_the_paths_that_held_and_waited_and_obeys_selectors() {
    let sandbox = recorded("chain");
    let all = locks(&sandbox, &[]);
    let index = find(&all, "symbol", "index_lock");
    assert_eq!(
        pick(index, &["count", "unknown_ns", "causes/0/path", "waiters/0/path"]),
        json!([1, 0, ["janitor", "rewrite_index"], ["main", "chain", "handle"]])
    );
    assert_eq!(number(&index["causes"][0]["total_ns"]) + number(&index["waking_ns"]), index["total_ns"]);
    let symbols = |arguments: &[&str]| {
        locks(&sandbox, arguments).iter().map(|it| it["symbol"].clone()).collect::<Value>()
    };
    assert_eq!(symbols(&["--thread", "janitor"]), json!(["disk+0x8"]));
    assert_eq!(symbols(&["--focus", "handle"]), json!(["index_lock"]));
    assert_eq!(symbols(&["--min-duration", "1000s"]), json!([]));
    assert_eq!(
        locks(&sandbox, &["--focus", "handle", "--hide", "janitor"])[0]["causes"][0]["path"],
        json!(["rewrite_index"])
    );
    assert!(sandbox.cli(&["report", "--locks"]).clean().stdout.contains("held by janitor > rewrite_index"));
    assert!(sandbox.cli(&["report", "--locks", "--csv"]).clean().stdout.contains(",index_lock,"));
}

#[test]
fn a_recording_that_focuses_elsewhere_still_knows_the_holders() {
    let sandbox = Sandbox::with("locks.c");
    record(&sandbox, &["--focus", "handle", "--min-duration", "1ms"], "chain").clean();
    assert_eq!(
        find(&locks(&sandbox, &[]), "symbol", "index_lock")["causes"][0]["path"],
        json!(["janitor", "rewrite_index"])
    );
    record(&sandbox, &["--flight", "1M", "--trigger", "handle>50ms"], "chain").ok();
    assert_chain(&sandbox, &[]);
}

#[test]
fn each_kind_of_wait_has_who_ended_it() {
    let all = locks(&recorded("kinds"), &[]);
    for (kind, symbol, ender) in [
        ("rwlock", "table", "reads_table"),
        ("condition", "ready", "signals"),
        ("semaphore", "tickets", "posts"),
    ] {
        let keys = ["symbol", "count", "causes/0/path"];
        assert_eq!(pick(find(&all, "kind", kind), &keys), json!([symbol, 1, ["helper", ender]]));
    }
    assert_eq!(find(&all, "kind", "join")["causes"][0]["path"], json!(["helper"]));
    assert_eq!(all.len(), 4);
}

fn preloading_is_enough(sandbox: &Sandbox) {
    sandbox.shell("TRACER_LOCKS=1 LD_PRELOAD=$SHIM ./program chain").clean();
    let all = locks(sandbox, &[]);
    let holders =
        ["index_lock", "disk+0x8"].map(|symbol| find(&all, "symbol", symbol)["causes"][0]["thread"].clone());
    assert_eq!(holders, ["janitor", "flusher"]);
}

#[test]
fn threads_of_one_name_are_told_apart() {
    let sandbox = without_hooks("gcc", &[]);
    record(&sandbox, &[], "twins").clean();
    let all = locks(&sandbox, &[]);
    let [first, second] = &find(&all, "symbol", "index_lock")["waiters"].as_array().unwrap()[..] else {
        panic!("{all:#?}")
    };
    assert!(first["thread"] == second["thread"] && first["tid"] != second["tid"], "{all:#?}");
    let text = sandbox.cli(&["report", "--locks"]).ok().stdout;
    assert!(text.contains(&format!("waited for by thread {} (program)", second["tid"])), "{text}");
}

#[test]
fn a_program_without_hooks_gives_its_waits_under_plain_preloading() {
    for flags in [&[][..], &["-Wl,-z,now,-z,relro", "-fno-plt"], &["-no-pie", "-fno-pie"]] {
        let sandbox = without_hooks("gcc", flags);
        preloading_is_enough(&sandbox);
        sandbox.cli(&["report"]).ok().says("`report --locks`");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn patches_give_the_paths_of_a_program_without_hooks() {
    let sandbox = without_hooks("gcc", &["-fno-inline", "-fno-optimize-sibling-calls"]);
    record(&sandbox, &["--patch", "--library-calls"], "chain").ok();
    assert_chain(&sandbox, &["--hide", "pthread_*"]);
}

fn behaves_as_before(sandbox: &Sandbox) -> Vec<Value> {
    let expected = sandbox.shell("./program results").ok().stdout;
    assert!(expected.contains("= 130,") && expected.contains("semaphore: cancelled"), "{expected}");
    assert_eq!(record(sandbox, &[], "results").ok().stdout, expected);
    locks(sandbox, &[])
}

#[test]
fn results_errno_and_cancellation_are_as_before() {
    for sandbox in [Sandbox::with("locks.c"), without_hooks("gcc", &["-fexceptions"])] {
        let all = behaves_as_before(&sandbox);
        assert!(all.iter().all(|lock| lock["unfinished"] == 0), "{all:#?}");
        let replay = sandbox.cli(&["replay"]).ok().stdout;
        let outcomes = ["was cancelled", "the holder had died"].map(|words| replay.matches(words).count());
        assert_eq!(outcomes, [2, 6]);
    }
}

#[test]
#[ignore = "needs musl"]
fn musl_programs_give_their_waits() {
    let sandbox = without_hooks("musl-gcc", &[]);
    record(&sandbox, &[], "chain").clean();
    assert_eq!(find(&locks(&sandbox, &[]), "symbol", "index_lock")["causes"][0]["thread"], "janitor");
    assert!(!behaves_as_before(&sandbox).is_empty());
}

#[test]
fn a_busy_mutex_still_excludes_and_every_wait_for_it_ends() {
    let sandbox = without_hooks("gcc", &[]);
    assert_eq!(record(&sandbox, &[], "crowd").clean().stdout, "800000 0\n");
    assert!(locks(&sandbox, &[]).iter().all(|lock| lock["unfinished"] == 0));
}

#[test]
fn uncontended_locks_write_nothing() {
    let sandbox = without_hooks("gcc", &[]);
    record(&sandbox, &[], "uncontended").clean().says("0 waits");
    assert_eq!(sandbox.cli(&["replay"]).ok().stdout.matches("release").count(), 0);
    assert!(sandbox.cli(&["report", "--locks"]).ok().stdout.contains("no thread waited"));
}

#[test]
fn a_deadlock_shows_while_it_lasts_and_after_the_program_is_killed() {
    let assert_deadlock = |sandbox: &Sandbox| {
        let unfinished = &sandbox.json(&["report", "--locks"])["unfinished"];
        let keys = ["symbol", "cause/thread", "cause/waits/0/symbol", "cause/waits/0/cause/is_deadlock"];
        let index = find(unfinished.as_array().unwrap(), "symbol", "index_lock");
        assert_eq!(pick(index, &keys), json!(["index_lock", "program", "disk+0x8", true]));
        assert!(sandbox.cli(&["report", "--locks"]).ok().stdout.contains("that is a deadlock"));
        number(&index["total_ns"])
    };
    let sandbox = without_hooks("gcc", &[]);
    let mut preloaded = sandbox.preloaded(&["./program", "deadlock"]);
    let mut recorded = sandbox.cli_command(&["record", "--locks", "--", "./program", "deadlock"]);
    for command in [preloaded.env("TRACER_LOCKS", "1"), &mut recorded] {
        let mut running = Background::start(command);
        assert_eq!(running.read_line(), "stuck");
        assert_deadlock(&sandbox);
        for copying in ["snapshot", "export --format ctf"] {
            let copy = Sandbox::new();
            sandbox.shell(&format!("$CLI {copying} -o '{}'", copy.path("tracer.data").display())).ok();
            assert_deadlock(&copy);
        }
        assert_eq!(running.wait(), 128 + libc::SIGKILL);
        assert_deadlock(&sandbox);
    }
    assert!(assert_deadlock(&sandbox) >= 50_000_000);
}

#[test]
fn a_flight_recorder_keeps_the_latest_waits_and_says_that_others_are_gone() {
    let sandbox = without_hooks("gcc", &[]);
    record(&sandbox, &["--flight", "128K"], "flood").ok();
    sandbox.cli(&["report", "--locks"]).ok().says("waits from then are missing");
    let all = locks(&sandbox, &[]);
    assert!((1..20_000).contains(&number(&find(&all, "symbol", "tickets")["count"])));
    assert_eq!(find(&all, "symbol", "index_lock")["causes"][0]["thread"], "janitor");
}

#[test]
fn of_a_mutex_that_processes_share_only_the_first_holder_is_known() {
    let sandbox = recorded("shared");
    let call = &sandbox.json(&["slowest", "shared"])["calls"][0];
    let cause = &call["waits"][0]["cause"];
    assert_eq!(pick(cause, &["role", "path"]), json!(["first_holder", ["main", "shared", "holds_shared"]]));
    assert_ne!(cause["pid"], call["pid"]);
    let lock = &locks(&sandbox, &[])[0];
    assert_eq!(lock["unknown_ns"], lock["total_ns"]);
}

#[test]
fn libraries_that_are_loaded_later_are_wrapped_and_old_symbol_versions_are_not() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/locks_plugin.cpp", &["-O2", "-shared", "-fPIC", "-o", "plugin.so"]);
    sandbox.build("gcc", "tests/programs/locks_host.c", &["-O2", "-Wl,-z,lazy", "-ldl"]);
    record(&sandbox, &[], "").clean();
    let all = locks(&sandbox, &[]);
    assert_eq!(
        pick(find(&all, "kind", "mutex"), &["symbol", "causes/0/thread"]),
        json!(["bank::ledger", "program"])
    );
    let conditions: Vec<_> =
        all.iter().filter(|it| it["kind"] == "condition").map(|it| &it["symbol"]).collect();
    assert_eq!(conditions, ["bank::changed"]);
}

#[test]
fn a_rust_mutex_is_a_futex_with_its_waker() {
    let sandbox = Sandbox::new();
    run(sandbox.command("rustc").args([
        "--edition=2021",
        "-o",
        "program",
        &repository("tests/programs/locks.rs"),
    ]))
    .ok();
    record(&sandbox, &[], "").clean();
    let keys = ["symbol", "waiters/0/thread", "causes/0/thread"];
    assert_eq!(
        pick(find(&locks(&sandbox, &[]), "kind", "futex"), &keys),
        json!(["locks::LEDGER", "waiter", "program"])
    );
}

#[test]
fn what_cannot_be_done_is_said() {
    let sandbox = Sandbox::with("locks.c");
    sandbox.record(&["./program", "chain"]).clean();
    sandbox.cli(&["report", "--locks"]).refuses("`record --locks`");
    sandbox.cli(&["export", "--format", "chrome", "--table", "waits"]).refuses("--format parquet");
    export(&sandbox, "parquet", "waits", &["--table", "waits"]).ok().says("the table is empty: no wait");
    let mut own = Background::start(&mut sandbox.command("cat"));
    sandbox.cli(&["attach", &own.pid().to_string(), "--locks"]).refuses("TRACER_LOCKS=1");
    assert_eq!(own.wait(), 0);

    sandbox.write("own.c", "int sem_post(void *semaphore) { return 0; }");
    sandbox.shell("gcc -shared -fPIC own.c -o own.so").ok();
    sandbox.shell("LD_PRELOAD=$SHIM:./own.so TRACER_LOCKS=1 ./program chain").ok();
    sandbox.cli(&["report", "--locks"]).ok().says("another library replaces");
}

#[test]
#[ignore = "needs the kernel's tracepoints"]
fn the_kernel_names_who_wrote_to_a_pipe_or_a_socket_with_wakeups() {
    let sandbox = Sandbox::with("locks.c");
    for scene in ["pipe", "tcp"] {
        sandbox.cli(&["record", "--sched", "--", "./program", scene]).clean();
        let wait = &sandbox.json(&["slowest", "await_reply"])["calls"][0]["waits"][0];
        let keys = ["kind", "cause/role", "cause/thread", "cause/path"];
        assert_eq!(
            pick(wait, &keys),
            json!(["kernel", "waker", "backend", ["backend", "compute_reply"]]),
            "{scene}"
        );
    }
}

#[test]
#[ignore = "needs Perfetto, DuckDB and babeltrace2"]
fn exports_have_the_waits_and_who_ended_them() {
    let sandbox = recorded("chain");
    let all = locks(&sandbox, &[]);
    let waited = &find(&all, "symbol", "index_lock")["total_ns"];

    export(&sandbox, "perfetto", "trace.pftrace", &[]).clean();
    let [from, to] = ["a", "b"].map(|slice| {
        format!(
            "(select thread.name from thread join thread_track t using (utid) where t.id = {slice}.track_id)"
        )
    });
    let arrows = format!(
        "select {from} as waker, {to} as woken from flow join slice a on a.id = slice_out join slice b on b.id = slice_in where a.name = '[wakes]' order by a.ts limit 2"
    );
    let answers = perfetto(
        &sandbox,
        "trace.pftrace",
        &["select dur from slice where name = 'mutex index_lock'", &arrows, TROUBLE],
    );
    assert_eq!(answers[2], json!([]));
    assert_eq!(answers[0][0][0].to_string().trim_matches('"'), waited.to_string());
    assert_eq!(answers[1][0], json!(["flusher", "janitor"]));

    export(&sandbox, "parquet", "waits.parquet", &["--table", "waits"]).clean();
    let rows = duckdb(
        &sandbox,
        "select duration_ns, stack, waker_stack, holder_tid = waker_tid from 'waits.parquet' where symbol = 'index_lock'",
    );
    assert_eq!(rows, json!([[waited, "main;chain;handle", "janitor;rewrite_index", true]]));

    export(&sandbox, "ctf", "trace.ctf", &[]).ok();
    let events = babeltrace(&sandbox, &["trace.ctf"]);
    assert_eq!(
        events.iter().filter(|it| it.contains("wait_begin")).count() as u64,
        all.iter().map(|it| number(&it["count"])).sum::<u64>()
    );
    assert_chain(&sandbox, &["trace.ctf"]);
}

#[test]
#[ignore = "needs memcached"]
fn memcached_answers_as_before_and_gives_its_waits() {
    let sandbox = Sandbox::new();
    let socket = sandbox.path("socket");
    let server = ["memcached", "-u", "root", "-t", "4", "-s", socket.to_str().unwrap()];
    let mut recorder =
        Background::start(&mut sandbox.cli_command(&[&["record", "--locks", "--"], &server[..]].concat()));
    wait_until("the server listens", || UnixStream::connect(&socket).is_ok());
    let ask = |request: &str, lines: usize| {
        let mut connection = UnixStream::connect(&socket).unwrap();
        connection.write_all(request.as_bytes()).unwrap();
        BufReader::new(connection).lines().nth(lines - 1).unwrap().unwrap()
    };
    assert_eq!(ask("set n 0 0 1\r\n0\r\n", 1), "STORED");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| ask(&("incr n 1 noreply\r\n".repeat(50_000) + "version\r\n"), 1));
        }
    });
    assert_eq!(ask("get n\r\n", 2).trim(), "200000");
    recorder.signal(libc::SIGTERM);
    assert_eq!(recorder.wait(), 0, "{}", recorder.stderr());

    // Its main thread waits for each worker to start, and its helpers sleep on conditions until it stops.
    let all = locks(&sandbox, &[]);
    assert!(
        all.iter().any(|it| it["kind"] == "condition" && it["causes"][0]["thread"].is_string()),
        "{all:#?}"
    );
    for lock in &all {
        let caused: u64 = lock["causes"].as_array().unwrap().iter().map(|it| number(&it["total_ns"])).sum();
        assert_eq!(caused + number(&lock["waking_ns"]) + number(&lock["unknown_ns"]), lock["total_ns"]);
    }
    assert!(number(&sandbox.json(&["slowest", "--flows=thread"])["queue"]["count"]) >= 4);
}
