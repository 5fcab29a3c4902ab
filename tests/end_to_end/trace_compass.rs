//! What a CTF export carries besides calls: text, source lines, losses and crashes.

use crate::exports::*;
use crate::harness::*;

fn fixture(name: &str) -> String {
    repository(&format!("tests/fixtures/v1/{name}"))
}

#[test]
#[ignore = "needs babeltrace2"]
fn text_that_is_not_ascii_is_never_a_ctf_string() {
    let sandbox = Sandbox::new();
    let source = r#"#include <pthread.h>
        #include <tracer.h>
        void größe(void) { tracer_mark("café ☕", 1); }
        int main(void) { pthread_setname_np(pthread_self(), "Łódź"); größe(); }"#;
    sandbox.write("main.c", source);
    let include = repository("c-shim/include");
    sandbox
        .shell(&format!("gcc -D_GNU_SOURCE -g {HOOKS} -I {include} main.c && $CLI record -- ./a.out"))
        .ok();
    export(&sandbox, "ctf", "résumé", &[]).clean();
    assert_same_but_for_nudges(
        calls_as_in_trace_compass(&sandbox, "résumé"),
        calls_in(&sandbox, "tracer.data"),
    );
    let lines = babeltrace(&sandbox, &["résumé"]).concat();
    assert!(lines.contains(r#"name = "café ☕""#) && lines.contains(r#"procname = "Łódź""#), "{lines}");
    assert!(sandbox.cli(&["replay", "résumé"]).ok().stdout.contains("café ☕"));

    // Trace Compass decodes a `string` as Latin-1, and only a sequence of characters as UTF-8.
    let metadata = sandbox.read("résumé/metadata");
    let strings = metadata.split("string _").skip(1).map(|rest| rest.split(';').next().unwrap());
    assert!(strings.into_iter().all(|field| ["kind", "signal_name"].contains(&field)), "{metadata}");
}

#[test]
fn nm_and_addr2line_give_each_function_its_file_and_line() {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", "void far(void), bare(void);\n\nint main(void) { far(); bare(); }\n");
    sandbox.write("a b:c.c", "\n\n\n\n\n\nvoid far(void) {}\n");
    sandbox.write("bare.c", "void bare(void) {}\n");
    let build =
        format!("gcc {HOOKS} -c bare.c && gcc {HOOKS} -g -fdebug-prefix-map=$PWD=/src main.c a\\ * bare.o");
    sandbox.shell(&format!("{build} && $CLI record -- ./a.out")).ok();
    export(&sandbox, "ctf", "out", &[]).ok();

    let listing = sandbox.shell("nm -l -C out/symbols/names.elf").clean().stdout;
    let expected =
        [("main", "/src/main.c:3"), ("far", "/src/a\u{a0}b\u{a789}c.c:7"), ("bare", "[unknown]:1")];
    for (name, location) in expected {
        let line = listing.lines().find(|line| line.ends_with(&format!(" T {name}\t{location}")));
        let address = line.unwrap_or_else(|| panic!("{name}: {listing}")).split(' ').next().unwrap();
        let found =
            sandbox.shell(&format!("addr2line -i -f -C -e out/symbols/names.elf 0x{address}")).clean();
        assert_eq!(found.stdout, format!("{name}\n{location}\n"));
    }
}

/// Trace Compass stops reading a file at a packet that has no events.
fn assert_no_packet_is_empty(sandbox: &Sandbox, folder: &str) {
    let details =
        sandbox.shell(&format!("babeltrace2 {folder} -c sink.text.details -p compact=yes,with-metadata=no"));
    let mut is_empty = std::collections::BTreeMap::new();
    for line in details.ok().stdout.lines() {
        // A line has the time in brackets, the stream in braces, and the message.
        let Some((stream, message)) = line.split_once('{').and_then(|(_, rest)| rest.split_once("} ")) else {
            continue;
        };
        let was_empty = is_empty.insert(stream.to_owned(), message == "Packet beginning");
        assert!(message != "Packet end" || was_empty == Some(false), "{line}");
    }
    assert!(!is_empty.is_empty());
}

#[test]
#[ignore = "needs babeltrace2"]
fn lost_events_are_discarded_events_and_come_back_once() {
    let sandbox = Sandbox::with("busy.c");
    // With the smallest buffer, some threads lose their oldest events and others lose all.
    sandbox.shell("TRACER_BUFFER=64K LD_PRELOAD=$SHIM ./program 24 2000").ok();
    for trace in ["tracer.data", &fixture("rings")] {
        let lost = number(&sandbox.json(&["info", trace])["lost"]);
        export(&sandbox, "ctf", "out", &[trace]).ok();
        let warnings = sandbox.shell("babeltrace2 out >/dev/null").ok().stderr;
        let discarded = warnings.lines().map(|line| {
            let count = line.strip_prefix("WARNING: Tracer discarded ").unwrap_or_else(|| panic!("{line}"));
            count.split(' ').next().unwrap().parse::<u64>().unwrap()
        });
        assert!(lost > 0 && discarded.sum::<u64>() == lost, "{lost}: {warnings}");
        assert_no_packet_is_empty(&sandbox, "out");
        assert_eq!(number(&sandbox.json(&["info", "out"])["lost"]), lost);
        assert_eq!(sandbox.stacks(&["out"]), sandbox.stacks(&[trace]));
    }
}

#[test]
fn a_crash_comes_back_with_its_signal_and_frames() {
    let sandbox = Sandbox::with("../cases/stack_overflow/main.c");
    sandbox.shell("$CLI record --crash-trace -- prlimit --stack=262144 ./program").says("SIGSEGV");
    for trace in ["tracer.data", &fixture("finished")] {
        export(&sandbox, "ctf", "out", &[trace]).ok();
        let crashes = &sandbox.json(&["stack", trace])["crashes"];
        assert!(crashes[0]["frames"].as_array().unwrap().len() > 1, "{crashes}");
        assert_eq!(&sandbox.json(&["stack", "out"])["crashes"], crashes);
        assert!(sandbox.cli(&["stack", "out"]).ok().stdout.starts_with("the program was killed by SIG"));
    }
}

#[test]
#[ignore = "needs babeltrace2"]
fn other_readers_see_a_crash_as_events() {
    let sandbox = Sandbox::new();
    export(&sandbox, "ctf", "out", &[&fixture("finished")]).ok();
    let lines = babeltrace(&sandbox, &["out"]);
    let values = |event: &str, field: &str| -> Vec<&str> {
        lines.iter().filter(|line| line.contains(event)).map(|line| text_field(line, field)).collect()
    };
    assert_eq!(values(" tracer:crash: ", "signal_name"), ["SIGABRT"]);
    assert_eq!(
        values(" tracer:crash_frame: ", "function"),
        names(&sandbox.json(&["stack", "out"])["crashes"][0]["frames"])
    );
}

#[test]
fn an_export_of_the_first_release_is_imported_whole() {
    let sandbox = Sandbox::new();
    let original = [&*fixture("finished"), "--hide", "tick"];
    assert_eq!(sandbox.stacks(&[&fixture("ctf")]), sandbox.stacks(&original));
    assert_eq!(sandbox.column("line", &[&fixture("ctf")]), sandbox.column("line", &original));
    let replay = sandbox.cli(&["replay", &fixture("ctf")]).ok().stdout;
    for text in ["probed(number=41) = 42", "mark request = 7000000001", "(worker)"] {
        assert!(replay.contains(text), "{text}");
    }
}
