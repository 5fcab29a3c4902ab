//! Names from MiniDebugInfo, from packages of split DWARF, and from a debuginfod server.

use std::net::TcpListener;

use crate::harness::*;
use crate::naming::{has_only_offsets, line_of_leaf, run_preloaded};

#[test]
#[ignore = "needs xz"]
fn mini_debug_info_names_a_stripped_program() {
    let sandbox = Sandbox::with("busy.c");
    sandbox
        .shell(
            "objcopy --only-keep-debug program mini && strip --strip-debug mini && xz mini && strip program",
        )
        .ok();
    run_preloaded(&sandbox);
    has_only_offsets(&sandbox, "stripped");
    sandbox.shell("objcopy --add-section .gnu_debugdata=mini.xz program").ok();
    assert_eq!(line_of_leaf(&sandbox, &[]), None);
    sandbox.shell("truncate -s 200 mini.xz && objcopy --update-section .gnu_debugdata=mini.xz program").ok();
    has_only_offsets(&sandbox, ".gnu_debugdata cannot be read");
}

/// clang skips the exit hooks of inlined calls that an exception leaves, and only DWARF's inline chains tell which.
#[test]
#[ignore = "needs clang and llvm-dwp"]
fn split_dwarf_gives_names_lines_and_inline_chains() {
    let sandbox = Sandbox::new();
    let source = "[[gnu::noinline]] void fail() { throw 1; }
        [[gnu::noinline]] void after() { asm(\"\"); }
        [[gnu::always_inline]] inline void inner() { fail(); }
        [[gnu::always_inline]] inline void outer() { try { inner(); } catch (int) { after(); } }
        int main() { outer(); }";
    sandbox.write("main.cpp", source);
    sandbox.shell(&format!("clang++-19 -O2 -g -gsplit-dwarf {HOOKS} -c main.cpp && clang++-19 main.o -o program && strip -N _Z5afterv program")).ok();
    let paths = ["main", "main;outer", "main;outer;inner", "main;outer;inner;fail", "main;outer;after"];
    for step in ["true", "llvm-dwp-19 -e program -o program.dwp && rm main.dwo"] {
        sandbox.shell(step).ok();
        sandbox.record(&["./program"]).clean();
        assert_eq!(sandbox.stacks(&[]), counts(&paths.map(|path| (path, 1))), "{step}");
        assert_eq!(sandbox.column("line", &[])["after"], 2);
    }
    sandbox.shell("rm program.dwp").ok();
    sandbox.record(&["./program"]).ok().says("main.dwo");
}

fn stripped_with_its_debug_file_in(folder: &str) -> Sandbox {
    let sandbox = Sandbox::with("busy.c");
    sandbox
        .shell(&format!("mkdir {folder} && objcopy --only-keep-debug program {folder}/busy && strip program"))
        .ok();
    sandbox
}

fn with_server(port: u16, line: &str) -> String {
    format!("no_proxy='*' DEBUGINFOD_URLS=http://127.0.0.1:{port} DEBUGINFOD_CACHE_PATH=$PWD/cache {line}")
}

#[test]
#[ignore = "needs debuginfod"]
fn debuginfod_names_a_stripped_program_and_its_cache_does_later_with_namespaces() {
    let sandbox = stripped_with_its_debug_file_in("served");
    run_preloaded(&sandbox);
    has_only_offsets(&sandbox, "stripped");
    // The server listens on every interface, so it gets a network that has only loopback.
    let report = with_server(8002, "$CLI report --json");
    let script = format!(
        "ip link set lo up
        debuginfod --port 8002 --database :memory: --concurrency 1 --scan-file-dir served 2>log &
        until {} >/dev/null 2>&1; do kill -0 $! || exit; rm -rf cache; sleep 0.1; done
        rm -rf cache; {report} >fetched; kill $!; wait; {report} >cached",
        with_server(8002, "debuginfod-find debuginfo ./program")
    );
    sandbox.write("script", script);
    sandbox.shell("unshare -rn bash script").ok();
    for output in ["fetched", "cached"] {
        let report: serde_json::Value = serde_json::from_str(&sandbox.read(output)).unwrap();
        let mut rows = report["functions"].as_array().unwrap().iter();
        assert!(rows.any(|row| row["name"] == "leaf" && row["line"] == 10), "{output}: {report}");
    }
}

#[test]
#[ignore = "needs debuginfod"]
fn a_silent_debuginfod_server_is_only_asked_once_the_trace_is_finished() {
    let sandbox = stripped_with_its_debug_file_in("unserved");
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let port = server.local_addr().unwrap().port();
    let line =
        with_server(port, &format!("DEBUGINFOD_RETRY_LIMIT=0 exec {CLI} record -- ./program 1 100000"));
    let mut recorder = Background::start(sandbox.command("bash").args(["-c", &line]));
    let mut request = None;
    wait_until("the server is asked", || {
        request = server.accept().ok();
        request.is_some()
    });
    assert_eq!(sandbox.list("tracer.data"), ["blocks"]);
    drop((request, server));
    assert_eq!(recorder.wait(), 0);
    assert!(recorder.stderr().contains("debuginfod has no debug file"), "{}", recorder.stderr());

    let without_client = with_server(port, "PATH=/nowhere $CLI report");
    sandbox.shell(&without_client).ok().says("debuginfod-find cannot be run");
}
