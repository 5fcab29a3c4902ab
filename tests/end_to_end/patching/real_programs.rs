//! Programs that others wrote, which must give their usual results with everything patched.

use super::*;

const PYTHON: &str = "/usr/bin/python3";

/// Stock Lua without hooks, as `./lua`.
fn lua(compiler: &str, level: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let folder = tool("sources/lua-src/lua-5.4.9");
    let driver = repository("tests/workloads/lua_driver.c");
    sandbox
        .shell(&format!("{compiler} {level} -DLUA_USE_LINUX -I {folder} {folder}/*.c {driver} -lm -o lua"))
        .ok();
    sandbox
}

#[test]
#[ignore = "needs clang and Lua's source"]
fn nearly_all_of_lua_is_patched_and_its_jumps_and_coroutines_stay_balanced() {
    for (compiler, level, least) in [("gcc", "-O2", 0.99), ("clang-19", "-O2", 0.99), ("gcc", "-Os", 0.97)] {
        let sandbox = lua(compiler, level);
        assert!(coverage(&sandbox, "lua") >= least, "{compiler} {level}");
        for script in [repository("tests/workloads/mix.lua 1"), repository("tests/programs/patch/errors.lua")]
        {
            let plain = sandbox.shell(&format!("./lua {script}")).ok().stdout;
            assert_eq!(record(&sandbox, &format!("--patch -- ./lua {script}")).ok().stdout, plain);
            assert_balanced(&sandbox);
        }
    }
}

/// The calls of each function of `program`, from callgrind's output without compression.
fn callgrind_calls(output: &str) -> Counts {
    let (mut calls, mut callee) = (Counts::new(), "");
    for line in output.lines() {
        if let Some(name) = line.strip_prefix("cfn=") {
            callee = name;
        } else if let Some(rest) = line.strip_prefix("calls=") {
            *calls.entry(callee.into()).or_default() +=
                rest.split(' ').next().unwrap().parse::<u64>().unwrap();
        }
    }
    calls
}

/// It runs Debian's build of the library, as that was shipped.
#[test]
#[ignore = "needs valgrind and SQLite"]
fn the_calls_of_sqlite_are_those_that_callgrind_counts() {
    let (sandbox, library) = (Sandbox::new(), "/usr/lib/x86_64-linux-gnu/libsqlite3.so.0");
    let headers = tool("sources/libsqlite3-sys/sqlite3");
    sandbox.build("gcc", "tests/workloads/sqlite_driver.c", &["-O2", "-I", &headers, library, "-Wl,-z,now"]);
    assert!(coverage(&sandbox, library) >= 0.99);
    let callgrind =
        "valgrind --tool=callgrind --compress-strings=no --separate-recs=1 --callgrind-out-file=calls";
    let plain = sandbox.shell(&format!("{callgrind} ./program 300")).ok().stdout;
    assert_eq!(record(&sandbox, "--patch=module:libsqlite3.so -- ./program 300").ok().stdout, plain);
    assert_balanced(&sandbox);

    // The library is stripped. Its exported functions have names to compare by.
    let (mut expected, mut calls) = (callgrind_calls(&sandbox.read("calls")), sandbox.calls(&[]));
    expected.retain(|name, _| name.starts_with("sqlite3"));
    calls.retain(|name, _| name.starts_with("sqlite3"));
    assert!(expected.len() > 200 && expected.values().sum::<u64>() > 50_000, "{expected:?}");
    assert_eq!(calls, expected);
}

#[test]
#[ignore = "needs Python's regression suite"]
fn pythons_own_tests_pass_with_python_and_the_c_library_patched() {
    let sandbox = Sandbox::new();
    assert!(coverage(&sandbox, PYTHON) >= 0.98);
    let suite =
        "test_dict test_re test_struct test_math test_exceptions test_fork1 test_thread test_contextlib";
    let totals = |ran: Ran| {
        assert!(ran.stdout.contains("All 8 tests OK"), "{ran:?}");
        ran.stdout
            .lines()
            .filter_map(|line| Some(line.strip_prefix("Ran ")?.split(' ').next()?.to_owned()))
            .collect()
    };
    let plain: Vec<_> = totals(sandbox.shell(&format!("{PYTHON} -m test -v {suite}")).ok());
    let everything = "--patch --patch=module:libc.so --patch=module:libm.so";
    let ran = record(&sandbox, &format!("{everything} --flight 1M -- {PYTHON} -m test -v {suite}"));
    assert_eq!(totals(ran.ok().says("libc.so.6, libm.so.6")), plain);

    let script = "import json; print(json.dumps(sorted({str(n): n for n in range(5)})))";
    let ran = record(&sandbox, &format!("{everything} -- {PYTHON} -S -c '{script}'")).ok();
    assert_eq!(ran.stdout, "[\"0\", \"1\", \"2\", \"3\", \"4\"]\n");
    assert_balanced(&sandbox);
    assert_eq!(sandbox.calls(&[])["Py_RunMain"], 1);
}

#[test]
#[ignore = "needs redis"]
fn redis_serves_its_benchmark_while_it_is_patched_and_unpatched() {
    let sandbox = Sandbox::new();
    // Debian's server is this file under another name.
    sandbox.shell("ln -s /usr/bin/redis-check-rdb redis-server").ok();
    let line = "record --patch --throttle --throttle-below 1ms --keep processCommand -- ./redis-server --port 0 --unixsocket socket";
    let mut command = sandbox.cli_command(&line.split(' ').collect::<Vec<_>>());
    let mut server = Background::start(command.env("XDG_CACHE_HOME", sandbox.path("cache")));
    wait_until("redis listens", || sandbox.path("socket").exists());
    sandbox.shell("redis-benchmark -s socket -q -n 2000 -c 4 -t set,get,incr,lpush,lpop,sadd,zadd").ok();
    let ask = |request: &str| sandbox.shell(&format!("redis-cli -s socket {request}")).ok().stdout;
    assert_eq!(ask("get counter:__rand_int__"), "2000\n");
    assert_eq!(ask("eval 'return select(2, pcall(error, 7))' 0"), "7\n");
    assert_eq!(ask("bgsave"), "Background saving started\n");
    wait_until("the child has saved", || sandbox.path("dump.rdb").exists());
    ask("shutdown nosave");
    assert_eq!(server.wait(), 0);
    assert!(server.stderr().contains("put back the original code"), "{}", server.stderr());
    assert!(sandbox.calls(&[])["processCommand"] > 14_000);
}

#[test]
fn a_cpp_program_runs_with_its_standard_library_patched() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/patch/library.cpp", &["-O2"]);
    let plain = sandbox.shell("./program").ok().stdout;
    let ran = record(&sandbox, "--patch --patch=module:libstdc++.so -- ./program").ok();
    assert_eq!(ran.stdout, plain);
    assert_balanced(&sandbox);
    assert_eq!(sandbox.column("unwound", &[])["__cxa_throw"], 20);
}

#[test]
fn a_rust_program_panics_and_its_functions_have_short_names() {
    for mangling in ["", "-Csymbol-mangling-version=v0"] {
        let sandbox = Sandbox::new();
        let source = repository(&source("app.rs"));
        sandbox
            .shell(&format!(
                "cd {} && rustc -O --edition 2024 {mangling} {source} -o $OLDPWD/app",
                repository("")
            ))
            .ok();
        let plain = sandbox.shell("./app").ok().stdout;
        assert_eq!(record(&sandbox, "--patch -- ./app").ok().stdout, plain);
        assert_balanced(&sandbox);
        let calls = sandbox.calls(&[]);
        assert_eq!([calls["app::handle"], calls["app::Guard::drop"]], [100, 100], "{calls:?}");
        assert_eq!(sandbox.column("unwound", &[])["app::handle"], 10);

        record(&sandbox, "--patch=handle -- ./app").ok();
        assert_eq!(sandbox.calls(&[])["app::handle"], 100);
        for advice in [sandbox.record(&["./app"]), sandbox.cli(&["inspect", "app"])] {
            assert!(!advice.ok().says("--patch").stderr.contains(HOOKS));
        }
    }
}
