//! `view`: its server through a plain socket, and its page in a real browser.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::harness::*;
use crate::interface::keys;

struct Viewer {
    _process: Background,
    address: String,
    host: String,
    token: String,
}

#[derive(Debug, serde::Deserialize)]
struct Span {
    row: u64,
    start: u64,
    end: u64,
    what: u64,
    count: u64,
    amount: Value,
    flags: u8,
}

const FIRST_CALL_ROW: u64 = 3;

impl Viewer {
    fn start(sandbox: &Sandbox, arguments: &[&str]) -> Viewer {
        let mut process = Background::start(&mut sandbox.cli_command(&[&["view"], arguments].concat()));
        let address = process.read_line();
        let parts: Vec<_> = address.split('/').map(str::to_owned).collect();
        Viewer { _process: process, address, host: parts[2].clone(), token: parts[3].clone() }
    }

    /// The status and the body.
    fn request(&self, method: &str, path: &str, host: &str) -> (u32, String) {
        let (mut socket, mut answer) = (TcpStream::connect(&self.host).unwrap(), String::new());
        write!(socket, "{method} {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        socket.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn get(&self, path: &str) -> (u32, String) {
        self.request("GET", &format!("/{}/{path}", self.token), &self.host)
    }

    #[track_caller]
    fn ask(&self, question: &str) -> Value {
        let (status, body) = self.get(&format!("api/{question}"));
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    fn spans(&self, thread: usize, view: &str) -> Vec<Span> {
        let answer = self.ask(&format!("timeline?threads={thread}&{view}"));
        serde_json::from_value(answer["threads"][thread.to_string()].clone()).unwrap()
    }

    /// One column of the table, by function.
    fn column(&self, key: &str, range: &str) -> Counts {
        let profile = self.ask(&format!("profile?{range}"));
        let rows = profile["functions"].as_array().unwrap().iter();
        rows.map(|row| (profile["names"][row["id"].to_string()].as_str().unwrap().into(), number(&row[key])))
            .collect()
    }

    fn function(&self, name: &str) -> Value {
        self.ask(&format!("function?function={}", self.column("id", "")[name]))
    }
}

#[test]
fn only_a_local_request_with_the_token_is_answered() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.record(&["./program", "1", "1"]).ok();
    let (viewer, other) = (Viewer::start(&sandbox, &[]), Viewer::start(&sandbox, &[]));
    let (own, port) = (format!("/{}/", viewer.token), viewer.host.strip_prefix("127.0.0.1:").unwrap());
    let listening = format!("0100007F:{:04X} 00000000:0000 0A", port.parse::<u16>().unwrap());
    assert!(
        viewer.token.len() == 32 && std::fs::read_to_string("/proc/net/tcp").unwrap().contains(&listening)
    );
    for (method, path, host, status) in [
        ("GET", own.clone(), "localhost:8000", 200),
        ("GET", own.clone(), "127.0.0.1.example.invalid", 403),
        ("GET", own.clone(), "", 403),
        ("POST", own.clone(), "localhost", 405),
        ("GET", "/".into(), "localhost", 403),
        ("GET", "//api/trace".into(), "localhost", 403),
        ("GET", format!("/{}/api/trace", other.token), "localhost", 403),
        ("GET", format!("{own}../program"), "localhost", 404),
        ("GET", format!("{own}tracer.data/blocks"), "localhost", 404),
    ] {
        assert_eq!(viewer.request(method, &path, host).0, status, "{method} {path} {host}");
    }
    for bad in [
        "timeline?cells=0",
        "timeline?threads=9",
        "timeline?from=x",
        "profile?from=5&to=1",
        "profile?sort=x",
        "profile?form=5",
        "function?function=99",
        "slowest",
    ] {
        assert_eq!(viewer.get(&format!("api/{bad}")).0, 400, "{bad}");
    }
    sandbox.cli(&["view", "--port", port]).refuses("choose another with --port");
    sandbox.cli(&["view", "--source-dir", "program"]).refuses("not a folder");
}

#[test]
fn sources_come_only_from_under_the_source_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", "void inside(void) {}\n#line 1 \"secret\"\nvoid outside(void) {}\n#line 1 \"project/link\"\nvoid linked(void) {}\n\
        #line 1 \"project/../secret\"\nvoid dotted(void) {}\nint main(void) { inside(); outside(); linked(); dotted(); }");
    sandbox.shell(&format!("echo hidden > secret; mkdir project; mv main.c project; ln -s ../secret project/link; gcc -g {HOOKS} project/main.c")).ok();
    sandbox.record(&["./a.out"]).ok();
    let viewer = Viewer::start(&sandbox, &["--source-dir", "project"]);
    assert_eq!(viewer.function("inside")["source"]["lines"][0], "void inside(void) {}");
    for name in ["outside", "linked", "dotted"] {
        let function = viewer.function(name);
        assert!(
            function["source"].is_null()
                && function["why_no_source"].as_str().unwrap().contains("--source-dir"),
            "{function}"
        );
    }
    sandbox.shell("mv project moved").ok();
    let source = &Viewer::start(&sandbox, &["--source-dir", "moved"]).function("inside")["source"];
    assert!(source["file"].as_str().unwrap().ends_with("moved/main.c") && source["doubtful"] == false);
}

#[test]
fn at_every_zoom_the_timeline_fits_the_screen_and_drops_no_call() {
    let sandbox = Sandbox::with("busy.c");
    sandbox.record(&["./program", "1", "3000000"]).ok();
    let (viewer, total) = (Viewer::start(&sandbox, &[]), sandbox.column("total_ns", &[]));
    for cells in [1, 30, 1000, 8000] {
        let spans = viewer.spans(1, &format!("cells={cells}"));
        for (row, (name, calls)) in
            (FIRST_CALL_ROW..).zip([("worker", 1), ("pair", 3_000_000), ("leaf", 6_000_000)])
        {
            let row: Vec<_> = spans.iter().filter(|span| span.row == row).collect();
            assert_eq!(row.iter().map(|span| span.count).sum::<u64>(), calls, "{name} in {cells} cells");
            assert_eq!(row.iter().map(|span| number(&span.amount)).sum::<u64>(), total[name]);
            assert!(row.len() <= 2 * cells + 2 && row.windows(2).all(|pair| pair[0].end <= pair[1].start));
            assert!(row.iter().all(|span| span.flags == 0 && span.what == row[0].what));
        }
    }

    let worker = viewer.spans(1, "cells=1").into_iter().find(|span| span.row == FIRST_CALL_ROW).unwrap();
    for (part, width) in [(7, 3000), (3, 1_000_000), (5, (worker.end - worker.start) / 2)] {
        let from = worker.start + (worker.end - worker.start) / part;
        let (range, times) = (
            format!("from={from}&to={}", from + width),
            [from, from + width].map(|time| format!("{time}ns")),
        );
        for key in ["calls", "total_ns", "self_ns"] {
            assert_eq!(
                viewer.column(key, &range),
                sandbox.column(key, &["--from", &times[0], "--to", &times[1]])
            );
        }
        let spans = viewer.spans(1, &format!("{range}&cells=4000"));
        assert!(
            spans
                .iter()
                .any(|span| (span.start, span.end, span.row) == (worker.start, worker.end, worker.row))
        );
        assert!(width > 4000 || spans.iter().all(|span| span.count == 1));
    }
}

#[test]
fn the_viewer_takes_the_selectors() {
    let sandbox = Sandbox::with("requests.c");
    sandbox.record(&["./program"]).ok();
    for selectors in [["--hide", "validate"], ["--min-duration", "5ms"], ["--from", "0.3s"], ["--depth", "2"]]
    {
        let viewer = Viewer::start(&sandbox, &selectors);
        let calls = sandbox.calls(&selectors);
        assert_eq!(viewer.column("calls", ""), calls, "{selectors:?}");
        let drawn = viewer.spans(0, "cells=500").into_iter().filter(|span| span.row >= FIRST_CALL_ROW);
        let earlier =
            if selectors[0] == "--from" { sandbox.open_calls(&["--at", "0.3s"]).len() as u64 } else { 0 };
        assert_eq!(
            drawn.map(|span| span.count).sum::<u64>(),
            calls.values().sum::<u64>() + earlier,
            "{selectors:?}"
        );
    }
}

#[test]
fn gaps_and_unfinished_calls_are_shown_as_such() {
    let sandbox = Sandbox::with("service.c");
    sandbox.shell("printf 'idle 0\\nwork 100000\\n' | TRACER_BUFFER=256K LD_PRELOAD=$SHIM ./program").ok();
    let viewer = Viewer::start(&sandbox, &[]);
    assert!(viewer.ask("trace")["warnings"][0].as_str().unwrap().contains("overwritten"));
    let idler = viewer.spans(0, "cells=8000");
    assert_eq!(idler.iter().filter(|span| span.flags == 2).count(), 2, "{idler:?}");
    let gap = viewer.spans(1, "cells=100").into_iter().find(|span| span.row == 0).unwrap();
    assert_eq!(gap.amount, sandbox.json(&["info"])["lost"]);
}

#[test]
fn the_routes_are_pinned() {
    let sandbox = Sandbox::with("api.c");
    sandbox.record(&["./program"]).ok();
    let viewer = Viewer::start(&sandbox, &["--source-dir", &repository("")]);
    let (ids, range) = (viewer.column("id", ""), "from=0&to=999999999999&threads=0");
    let routes = [
        ("trace", String::new()),
        ("timeline", format!("{range}&cells=10&depth=9")),
        ("profile", format!("{range}&root=&sort=calls&search=a")),
        ("function", format!("function={}", ids["main"])),
        ("slowest", format!("{range}&function={}", ids["forgets"])),
    ];
    let listed = routes.map(|(route, parameters)| {
        let mut answer = viewer.ask(&format!("{route}?{parameters}"));
        // The others are those of `slowest --json`.
        if route == "slowest" {
            answer = serde_json::json!({ "calls": [{ "thread_index": number(&answer["calls"][0]["thread_index"]) }] });
        }
        format!("{route}\n{}", keys(&[answer]))
    });
    insta::assert_snapshot!(listed.concat());
}

#[test]
#[ignore = "needs Chromium and Node"]
fn the_page_works_in_a_browser() {
    let sandbox = Sandbox::with("requests.c");
    let rename = "validate=<img src=x onerror=\"document.title='owned'\">";
    run(sandbox.command("objcopy").args(["--redefine-sym", rename, "--strip-debug", "program", "html"])).ok();
    sandbox.shell("$CLI record -o html.trace -- ./html '<b>'").ok();
    sandbox.shell("$CLI record -- ./program && $CLI record -o empty -- true").ok();
    let viewers = ["tracer.data", "html.trace", "empty"]
        .map(|trace| Viewer::start(&sandbox, &[trace, "--source-dir", &repository("")]));
    let mut node = sandbox.command("node");
    run(node.arg(repository("tests/browser/page.js")).args(viewers.iter().map(|viewer| &viewer.address)))
        .ok();
}

#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "needs Chromium, Node and perf events"]
fn the_page_shows_samples_with_perf() {
    let sandbox = crate::cpu_time::recorded("--sample");
    let viewer = Viewer::start(&sandbox, &[]);
    run(sandbox.command("node").arg(repository("tests/browser/samples.js")).arg(&viewer.address)).ok();
}
