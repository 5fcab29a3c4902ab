//! The reading commands, their selectors and their manners.

use crate::harness::*;

/// A trace of `shapes.c`, and the id of its child process.
fn shapes() -> (Sandbox, String) {
    let sandbox = Sandbox::with("shapes.c");
    let child = sandbox.record(&["./program"]).clean().stdout.trim().to_owned();
    (sandbox, child)
}

fn paths(sandbox: &Sandbox, selectors: &str) -> String {
    let stacks = sandbox.stacks(&selectors.split(' ').collect::<Vec<_>>());
    stacks.iter().map(|(path, calls)| format!("{path} {calls}")).collect::<Vec<_>>().join(", ")
}

/// The last column of a table, whose heading is the last to have `heading` in it.
fn last_column(table: &str, heading: &str) -> String {
    let column = table.lines().find_map(|line| line.rfind(heading)).unwrap();
    let rows = table.lines().skip_while(|line| !line.contains(heading)).skip(1);
    rows.map(|row| format!("{}\n", row.get(column..).unwrap_or(""))).collect()
}

#[test]
fn selectors_keep_what_they_say() {
    let (sandbox, child) = shapes();
    for (selectors, expected) in [
        ("--depth 1", "main 1, worker 1"),
        ("--thread worker-*", "worker 1, worker;wrapper 1, worker;wrapper;leaf 2"),
        (&format!("--pid {child}"), "main;in_child 1, main;in_child;leaf 1"),
        (&format!("--thread {child}"), "main;in_child 1, main;in_child;leaf 1"),
        ("--focus parse", "main;parse 5, main;parse;wrapper 5, main;parse;wrapper;leaf 10"),
        ("--focus parse --depth 2", "main;parse 5, main;parse;wrapper 5"),
        ("--focus parse --hide wrap*", "main;parse 5, main;parse;leaf 10"),
        ("--prune wrapper --prune recurse --prune in_*", "main 1, main;parse 5, worker 1"),
        ("--hide recurse --focus slow --prune leaf --min-duration 20ms", "main;slow 1"),
        ("--focus recurse --min-duration 100s", ""),
        ("--hide programs/shapes.c", ""),
        ("--prune module:program", ""),
    ] {
        assert_eq!(paths(&sandbox, selectors), expected, "{selectors}");
    }
}

#[test]
fn a_time_range_cuts_calls_at_its_ends() {
    let (sandbox, _) = shapes();
    let start =
        number(&sandbox.json(&["stack", "--focus", "slow"])["threads"][0]["last_calls"][0]["start_ns"]);
    let [from, to] = [1_000_000, 3_000_000].map(|offset| format!("{}ns", start + offset));
    let expected = counts(&[("main;recurse;recurse;recurse;slow", 2_000_000)]);
    assert_eq!(sandbox.folded(&["--from", &from, "--to", &to]), expected);
    assert_eq!(sandbox.open_calls(&["--at", &from]), ["main", "recurse", "recurse", "recurse", "slow"]);
    sandbox.cli(&["report", "--from", "1h"]).refuses("the trace goes from");
}

#[test]
fn every_command_takes_the_selectors_and_reports_a_miss() {
    let (sandbox, _) = shapes();
    for command in ["report", "tree", "replay", "stack", "flamegraph -o -", "export --format folded"] {
        let shown = sandbox.shell(&format!("$CLI {command} --thread worker-1 --hide leaf")).clean().stdout;
        assert!(
            shown.contains("wrapper") && !shown.contains("leaf") && !shown.contains("recurse"),
            "{shown}"
        );
        sandbox.shell(&format!("$CLI {command} --focus wraper")).refuses("wrapper");
    }
    assert_eq!(sandbox.json(&["info", "--thread", "worker-1", "--hide", "leaf"])["events"], 4);
    sandbox.cli(&["report", "--hide", "nothing"]).ok().says("nothing");
    sandbox.cli(&["report", "--pid", "1"]).refuses("no thread matches");
}

#[test]
fn the_report_counts_recursion_once_and_sorts() {
    let (sandbox, _) = shapes();
    let column = |key| sandbox.column(key, &[]);
    assert_eq!((column("calls")["recurse"], column("total_ns")["recurse"]), (3, column("max_ns")["recurse"]));
    let leaf = ["min_ns", "p50_ns", "p90_ns", "p99_ns", "max_ns"].map(|key| column(key)["leaf"]);
    assert!(leaf.is_sorted() && column("mean_ns")["leaf"].abs_diff(column("total_ns")["leaf"] / 14) <= 1);
    let by_calls = sandbox.json(&["report", "--sort", "calls", "-n", "4"]);
    assert_eq!(names(&by_calls["functions"]), ["leaf", "wrapper", "parse", "recurse"]);

    let csv = sandbox.cli(&["report", "--csv"]).ok().stdout;
    assert!(csv.starts_with("name,calls,total_ns,self_ns,"));
    let without_rows = sandbox.cli(&["report", "--csv", "--min-duration", "1000s"]).ok().stdout;
    assert_eq!(Some(&*without_rows), csv.split_inclusive('\n').next());
    let rows = csv::Reader::from_reader(csv.as_bytes()).into_records().map(Result::unwrap);
    assert_eq!(
        rows.map(|row| (row[0].to_owned(), row[3].parse().unwrap())).collect::<Counts>(),
        column("self_ns")
    );
}

#[test]
fn the_tree_shows_callees_or_callers() {
    let (sandbox, _) = shapes();
    let tree = |options: &str| {
        last_column(&sandbox.shell(&format!("$CLI tree {options}")).clean().stdout, "FUNCTION")
    };
    assert_eq!(tree("--focus parse"), "main\n  parse\n    wrapper\n      leaf\n");
    assert_eq!(tree("--callers slow"), "slow\n  recurse\n    recurse\n      recurse\n        main\n");
    sandbox
        .cli(&["tree", "--callers", "wrapper", "--depth", "1"])
        .refuses("--depth counts from the outermost");
    let callers = sandbox.json(&["tree", "--callers", "wrapper"]);
    let calls = callers["nodes"].as_array().unwrap().iter().map(|node| number(&node["calls"]));
    let expected = counts(&[("wrapper", 6), ("parse", 5), ("main", 5), ("worker", 1)]);
    assert_eq!(names(&callers["nodes"]).into_iter().zip(calls).collect::<Counts>(), expected);
}

#[test]
fn replay_folds_runs_of_identical_calls() {
    let (sandbox, _) = shapes();
    let replay = sandbox.cli(&["replay", "--focus", "parse"]).clean().stdout;
    insta::assert_snapshot!(last_column(&replay, "CALL"));
}

#[test]
fn paths_stop_at_a_thousand_frames_and_say_so() {
    let sandbox = Sandbox::with("churn.c");
    sandbox.record(&["./program", "1", "1500"]).clean();
    let deepest = |options| sandbox.stacks(options).keys().map(|path| path.split(';').count()).max();
    assert_eq!((deepest(&[]), deepest(&["--depth", "2000"])), (Some(1000), Some(1501)));
    sandbox.cli(&["tree"]).ok().says("paths stop at depth 1,000");
}

/// The frames of a flamegraph, as (y, x, name), from the root up and from the left.
fn frames(svg: &str) -> Vec<(i64, u64, String)> {
    let attribute = |text: &str, name| {
        text.split(name).nth(1).unwrap().split('"').next().unwrap().parse::<u64>().unwrap()
    };
    let mut frames: Vec<_> = (svg.split("<title>").skip(1))
        .map(|it| {
            (
                attribute(it, " y=\"") as i64,
                attribute(it, "fg:x=\""),
                it.split(" (").next().unwrap().to_owned(),
            )
        })
        .collect();
    let root = frames.iter().find(|frame| frame.2 == "all").unwrap().0;
    frames.iter_mut().for_each(|frame| frame.0 = (frame.0 - root).abs());
    frames.sort();
    frames
}

#[test]
fn flamegraphs_merge_reverse_or_keep_the_order_of_time() {
    let sandbox = Sandbox::with("service.c");
    sandbox
        .shell("printf 'slow 20\\nwork 1\\nslow 20\\n' | $CLI flamegraph --weight calls -- ./program")
        .clean();
    let order = |svg: &str| frames(svg).into_iter().map(|frame| frame.2).collect::<Vec<_>>().join(" ");
    assert_eq!(order(&sandbox.read("flamegraph.svg")), "all main serve request doze leaf");
    let drawn = |options| order(&sandbox.shell(&format!("$CLI flamegraph -o - {options}")).clean().stdout);
    assert_eq!(drawn("--reverse --focus doze"), "all doze request serve main");

    let sandbox = Sandbox::new();
    let source = "int usleep(int); void z(void) { usleep(20000); } void a(void) { usleep(20000); } void m(void) { usleep(20000); }
        int main(void) { z(); a(); m(); a(); }";
    sandbox.write("main.c", source);
    let chart =
        sandbox.shell(&format!("gcc {HOOKS} main.c && $CLI flamegraph --chart -o - -- ./a.out")).clean();
    assert_eq!(order(&chart.stdout), "all main z a m a");
}

#[test]
fn text_from_the_program_stays_text() {
    let (sandbox, name) = (Sandbox::with("shapes.c"), "=a;b <script>\"&'\x1b[31m\n 12");
    let raw: std::ffi::OsString =
        std::os::unix::ffi::OsStringExt::from_vec([b"wrapper=", name.as_bytes(), b"\xff"].concat());
    run(sandbox.command("objcopy").arg("--redefine-sym").arg(raw).args(["--strip-debug", "program"])).ok();
    sandbox.record(&["./program", "\x1b]0;<b>;\n"]).ok();
    for command in [
        "info",
        "report",
        "report --csv",
        "tree --per-thread",
        "replay",
        "stack",
        "flamegraph -o - --per-thread",
    ] {
        let ran = sandbox.shell(&format!("$CLI {command}")).ok();
        assert!(
            !(ran.stdout.clone() + &ran.stderr).contains(['\x1b', '\u{fffd}']),
            "{command}: {}",
            ran.stdout
        );
    }
    let svg = sandbox.cli(&["flamegraph", "-o", "-", "--per-thread", "--weight", "calls"]).ok().stdout;
    assert!(svg.contains("&lt;script&gt;") && !svg.contains("<script>") && !svg.contains("<b>"));
    assert!(sandbox.cli(&["report", "--csv"]).ok().stdout.contains("\n\"'=a;b"));
    assert_eq!(sandbox.calls(&[])[&format!("{name}\\xff")], 6);
    let depths: Vec<_> =
        sandbox.stacks(&["--per-thread"]).keys().map(|path| path.split(';').count()).collect();
    assert_eq!((depths.len(), depths.iter().max()), (14, Some(&8)));
}

#[test]
fn colour_is_for_a_terminal_that_wants_it() {
    let (sandbox, _) = shapes();
    let coloured = |line: &str| sandbox.shell(line).ok().stdout.contains('\x1b');
    assert!(coloured("TERM=xterm script -qec '$CLI report' /dev/null"));
    assert!(!coloured("TERM=xterm NO_COLOR=1 script -qec '$CLI report' /dev/null"));
    assert!(!coloured("TERM=xterm $CLI report"));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_a_full_device_does_not() {
    let sandbox = Sandbox::with("churn.c");
    sandbox.record(&["./program", "20", "900"]).clean();
    for command in ["replay", "export --format folded", "tree --all", "tree --json"] {
        let ran = sandbox.shell(&format!("set -o pipefail; $CLI {command} | head -c 1")).ok();
        assert_eq!((ran.stdout.len(), ran.stderr.as_str()), (1, ""));
        sandbox.shell(&format!("$CLI {command} > /dev/full")).refuses("No space left");
    }
}

#[test]
fn every_command_has_an_example_in_its_help() {
    let sandbox = Sandbox::new();
    let help = sandbox.cli(&["--help"]).ok().stdout;
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert!(commands.contains(&"record"));
    for command in commands.into_iter().filter(|command| !["", "help"].contains(command)) {
        assert!(sandbox.cli(&["help", command]).ok().stdout.contains("Example"), "{command}");
    }
}

#[test]
fn replay_and_stack_have_calls_and_marks_in_json() {
    let sandbox = Sandbox::with("api.c");
    sandbox.record(&["./program"]).ok();
    let thread = &sandbox.json(&["replay", "--depth", "2"])["threads"][0];
    let calls = thread["calls"].as_array().unwrap();
    assert_eq!(names(&thread["calls"])[..4], ["handle", "handle", "handle", "main"]);
    let kind = |call: &serde_json::Value| {
        serde_json::json!([call["depth"], call["origin"], call["ending"]]).to_string()
    };
    assert_eq!(kind(&calls[0]), r#"[1,"called","returned"]"#);
    assert_eq!(kind(&calls[3]), r#"[0,"called","cut"]"#);
    assert_eq!(kind(calls.last().unwrap()), r#"[0,"restored","returned"]"#);
    assert_eq!(
        calls.iter().map(|call| number(&call["self_ns"])).sum::<u64>(),
        sandbox.column("total_ns", &[])["main"]
    );
    assert_eq!(thread["marks"][2]["value"], 7_000_000_002u64);
    assert_eq!(sandbox.json(&["stack", "--last", "99"])["threads"][0]["marks"], thread["marks"]);
}

#[test]
fn an_output_in_a_missing_folder_gets_the_cure() {
    let (sandbox, _) = shapes();
    for format in ["parquet", "ctf"] {
        sandbox
            .cli(&["export", "--format", format, "-o", "none/calls"])
            .refuses("its folder does not exist; make");
    }
}

#[test]
fn json_says_what_the_trace_lacks() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.shell("TRACER_BUFFER=64K LD_PRELOAD=$SHIM ./program 1 100000").ok();
    let info = sandbox.json(&["info"]);
    assert!(number(&info["lost"]) > 0);
    for command in [&["report"][..], &["tree"], &["replay"], &["stack"], &["slowest", "leaf"]] {
        let answer = sandbox.json(command);
        assert_eq!((&answer["lost"], &answer["warnings"]), (&info["lost"], &info["warnings"]), "{command:?}");
    }
    let diff = sandbox.json(&["diff", "tracer.data", "tracer.data", "-n", "1"]);
    assert!(diff["warnings"].to_string().contains("overwritten"));
    assert_eq!(names(&diff["functions"]).len(), 1);
    let copied = sandbox.cli(&["snapshot", "-q", "-o", "copy"]).ok().says("overwritten");
    assert!(!copied.stderr.contains("tracer:"), "{}", copied.stderr);
}

#[test]
fn a_chart_of_a_small_part_of_the_run_is_drawn() {
    let sandbox = Sandbox::new();
    sandbox
        .cli(&["flamegraph", &repository("tests/fixtures/v1/finished"), "--chart", "--focus", "leaf"])
        .ok();
    assert!(sandbox.read("flamegraph.svg").contains("<title>leaf ("));
}

/// Each thread goes to whichever core is free, and the calls of this trace tie.
#[test]
fn output_is_the_same_on_any_number_of_cores() {
    let sandbox = Sandbox::new();
    let trace = repository("tests/fixtures/v1/finished");
    for command in [
        "tree --all",
        "tree --callers leaf",
        "tree --per-thread",
        "report",
        "slowest leaf",
        "export --format pprof -o -",
        "flamegraph -o -",
    ] {
        let line = format!("$CLI {command} '{trace}' | cksum");
        let first_cpu = "$(grep -oP 'Cpus_allowed_list:\\s*\\K\\d+' /proc/self/status)";
        let script =
            format!("set -eo pipefail; taskset -c {first_cpu} {line}; for _ in {{1..20}}; do {line}; done");
        let sums = sandbox.shell(&script).ok().stdout;
        assert_eq!(std::collections::BTreeSet::from_iter(sums.lines()).len(), 1, "{command}");
    }
}
