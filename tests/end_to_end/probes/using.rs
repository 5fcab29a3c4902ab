//! Values in the commands that read a trace.

use serde_json::json;

use super::values::requests;
use super::{HOOKED, PLAIN, assert_has, replayed};
use crate::exports::{duckdb, export, perfetto};
use crate::harness::*;

const KEY: &str = "--capture call 'key = c->argv[1]->ptr as string'";

fn recorded(flags: &[&str], more: &str) -> Sandbox {
    let sandbox = requests(flags);
    sandbox.shell(&format!("$CLI record {KEY} --probe lookup {more} -- ./program")).clean();
    sandbox
}

#[test]
fn where_keeps_the_calls_that_match_with_what_is_under_them() {
    for sandbox in [recorded(HOOKED, ""), recorded(PLAIN, "--patch=main --patch=step")] {
        let calls = |condition: &[&str]| {
            let calls = sandbox.calls(&condition.iter().flat_map(|it| ["--where", it]).collect::<Vec<_>>());
            ["call", "lookup", "step"].map(|name| calls.get(name).copied().unwrap_or(0))
        };
        assert_eq!(calls(&[r#"key == "user:7""#]), [2, 2, 1 + 3]);
        assert_eq!(calls(&["key ~ user:* && steps >= 2"]), [2, 2, 2 + 3]);
        assert_eq!(calls(&["key == user:7", "shard == 0"]), [2, 2, 1 + 3]);
        assert_eq!(calls(&["shard == 1 || key == '=1+1'"]), [3, 3, 2 + 4 + 5]);
        assert_eq!(calls(&["return == 4"]), [1, 1, 5]);
        let stacks = sandbox.stacks(&["--where", "steps == 3", "--hide", "serve"]);
        assert_eq!(stacks["main;call;lookup;step"], 3);
        sandbox.cli(&["report", "--where", "kee == 1"]).refuses("the names are key, return, shard, steps");
        sandbox.cli(&["report", "--where", "key == user:9"]).refuses("no call matches");
        sandbox.cli(&["report", "--where", "key"]).says("a condition is a name");
    }
}

#[test]
fn report_by_gives_a_row_for_each_value() {
    let sandbox = recorded(PLAIN, "");
    let report = sandbox.json(&["report", "--by", "key", "--sort", "calls", "--prune", "lookup"]);
    let first = &report["values"][0];
    assert_eq!(
        [&first["name"], &first["value"], &first["calls"]],
        [&json!("call"), &json!("user:7"), &json!(2)]
    );
    assert!(number(&first["min_ns"]) + number(&first["max_ns"]) == number(&first["total_ns"]), "{first}");
    assert_eq!(report["values"].as_array().unwrap().len(), 4);
    let by_mark = sandbox.json(&["report", "--by", "shard", "--sort", "name"]);
    assert_eq!([0, 1].map(|row| number(&by_mark["values"][row]["calls"])), [3, 2]);
    assert!(sandbox.cli(&["report", "--by", "key", "--csv"]).ok().stdout.contains("\ncall,'=1+1,1,"));
    sandbox.cli(&["report", "--by", "kee"]).refuses("the names are key,");
}

#[test]
fn values_stay_text_in_every_output() {
    let sandbox = recorded(PLAIN, "");
    let escaped = r#""<b>\"\x1b[2J\xff""#;
    for command in ["replay", "slowest call", "report --by key"] {
        let text = sandbox.shell(&format!("$CLI {command}")).ok().stdout;
        assert!(text.contains(escaped) && !text.contains('\x1b'), "{command}: {text}");
    }
    assert_eq!(sandbox.calls(&["--where", &format!("key == {escaped}")])["lookup"], 1);
    let slowest = sandbox.json(&["slowest", "lookup", "--where", "steps == 2"]);
    assert_eq!(slowest["calls"][0]["values"], json!({ "key": "user:8", "steps": 2, "return": 6 }));
    let chrome = sandbox.cli(&["export", "--format", "chrome", "-o", "-"]).ok().stdout;
    let events = serde_json::from_str::<serde_json::Value>(&chrome).unwrap()["traceEvents"]
        .as_array()
        .unwrap()
        .clone();
    assert_eq!(events.iter().filter(|event| event["args"]["key"] == "<b>\"\x1b[2J\\xff").count(), 2);
    sandbox.shell("$CLI export --format ctf -o ctf && $CLI snapshot -o copy").ok();
    for trace in ["ctf", "copy"] {
        assert_eq!(replayed(&sandbox, &[trace]), replayed(&sandbox, &[]), "{trace}");
        assert_eq!(sandbox.calls(&[trace, "--where", "key == user:8"])["lookup"], 1);
    }
}

#[test]
fn a_crash_shows_its_request_long_after_the_entry_was_overwritten() {
    for (flags, more) in [(HOOKED, "--hide serve"), (PLAIN, "--patch=main --patch=step")] {
        let sandbox = requests(flags);
        let ran = sandbox
            .shell(&format!("$CLI record --flight 64K {KEY} --probe lookup {more} -- ./program boom 100000"));
        assert_eq!(ran.status, 134, "{ran:#?}");
        assert_eq!(sandbox.open_calls(&[]), ["main", "call", "lookup"]);
        for text in [ran.stderr, sandbox.cli(&["stack"]).ok().stdout] {
            assert!(
                text.contains(r#"lookup(key="boom", steps=100000)"#) && text.contains(r#"call(key="boom")"#),
                "{text}"
            );
        }
        assert!(!replayed(&sandbox, &[]).iter().any(|line| line.contains("first")));
    }
}

#[test]
fn a_trigger_keeps_the_values_of_the_slow_call() {
    let sandbox = requests(PLAIN);
    sandbox
        .shell(&format!(
            "$CLI record --flight 64K --trigger 'call>150ms' {KEY} --patch=step -- ./program slow 100000"
        ))
        .ok();
    assert!(sandbox.cli(&["slowest", "call", "-n", "1"]).ok().stdout.contains(r#"arguments key="slow""#));
}

#[test]
fn a_stack_has_the_values_of_calls_that_began_many_blocks_ago() {
    let sandbox = requests(HOOKED);
    assert_eq!(sandbox.shell(&format!("$CLI record {KEY} -- ./program boom 1000000")).status, 134);
    let thread = &sandbox.json(&["stack"])["threads"][0];
    assert_eq!(thread["frames"][1]["values"], json!({ "key": "boom" }));
    let from = format!("{}ns", thread["last_calls"][9]["start_ns"]);
    assert_eq!(sandbox.calls(&["--where", "key == boom", "--from", &from])["step"], 1);
    assert_has(&replayed(&sandbox, &["--from", &from]), r#"call(key="boom") {"#, "");
}

#[test]
fn values_outlive_the_recorder() {
    let sandbox = requests(PLAIN);
    let mut recorder = Background::start(&mut sandbox.cli_command(&[
        "record",
        "--probe",
        "lookup",
        "--",
        "./program",
        "serve",
    ]));
    recorder.ask("before");
    recorder.signal(libc::SIGKILL);
    wait_until("the recorder has ended", || recorder.has_ended());
    recorder.ask("after");
    assert_eq!(
        replayed(&sandbox, &["--focus", "lookup"]),
        [r#"lookup(key="before", steps=1) = 6"#, r#"lookup(key="after", steps=1) = 5"#]
    );
}

#[test]
#[ignore = "needs ptrace"]
fn a_running_process_gives_its_values_with_ptrace() {
    let sandbox = requests(PLAIN);
    let mut program = Background::start(sandbox.command("./program").arg("serve"));
    program.ask("early");
    let pid = program.pid().to_string();
    sandbox.cli(&["attach", &pid, "--probe", "lokup"]).refuses("the nearest is lookup");
    sandbox.cli(&["attach", &pid, "--capture", "call", "c->key"]).refuses("its members are");
    for (expression, expected) in
        [("c->argv[1]->ptr as string", r#"call(c->argv[1]->ptr="user:1")"#), ("c->id", "call(c->id=2)")]
    {
        let mut attached = Background::start(&mut sandbox.cli_command(&[
            "attach",
            &pid,
            "--capture",
            "call",
            expression,
            "--probe",
            "write",
        ]));
        wait_until("it has attached", || attached.stderr().contains("Ctrl-C") || attached.has_ended());
        program.ask("user:1");
        attached.signal(libc::SIGINT);
        assert_eq!(attached.wait(), 0, "{}", attached.stderr());
        let lines = replayed(&sandbox, &[]);
        assert_has(&lines, expected, "");
        assert_has(&lines, r#"write(fd=1, buf="done\n", count=5)"#, "");
    }
    assert_eq!((program.ask("late"), program.wait()), ("done".into(), 0));
}

#[test]
#[ignore = "needs DuckDB and Perfetto's trace processor"]
fn perfetto_has_typed_values_and_parquet_their_text() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/probed_types.cpp", PLAIN);
    sandbox
        .shell(
            "$CLI record --probe scalars --capture scalars 'name = text as string' --probe puts -- ./program",
        )
        .ok();
    for format in ["perfetto", "chrome"] {
        export(&sandbox, format, "out", &[]).ok();
        let value = |column, key| format!("select distinct {column} from args where key like '%.{key}'");
        let queries = [
            value("cast(real_value as text)", "real"),
            value("int_value", "tiny"),
            value("string_value", "text") + " order by 1",
        ];
        assert_eq!(
            perfetto(&sandbox, "out", &queries.each_ref().map(String::as_str)),
            json!([[["1.5"]], [["-5"]], [["NULL"], ["no"]]])
        );
    }
    export(&sandbox, "parquet", "out.parquet", &[]).ok();
    let rows = duckdb(&sandbox, "select distinct arguments from 'out.parquet' where function like '%puts'");
    assert_eq!(rows, json!([[r#"text="no""#]]));
}
