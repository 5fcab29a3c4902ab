//! A program that the service control manager runs.

use super::*;

#[test]
#[ignore = "needs wine"]
fn a_service_that_crashes_in_a_late_plugin_leaves_a_trace_for_administrators() {
    let sandbox = Windows::new();
    sandbox.cl("tests/windows/programs/plugin.cpp", &["--output=plugin.dll"]);
    sandbox.build("x86_64-w64-mingw32-gcc", "tests/windows/programs/service.c", &["-g", "-o", "service.exe"]);
    std::fs::copy(&*DLL, sandbox.path("tracer.dll")).unwrap();
    let folder = format!("Z:{}", sandbox.path("").display()).replace('/', "\\");
    let name = format!("traced{}", std::process::id());
    let key = format!(r"SYSTEM\CurrentControlSet\Services\{name}");
    let variables = format!(
        r"TRACER_OUTPUT={folder}tracer.data\0TRACER_BUFFER=4M\0TRACER_CRASH=1\0ACCESS_LIST={folder}list"
    );
    let windows = |arguments: &[&str]| run(&mut sandbox.wine(arguments));
    windows(&["sc", "create", &name, "binPath=", &format!("{folder}service.exe {key}")]).ok();
    windows(&[
        "reg",
        "add",
        &format!(r"HKLM\{key}"),
        "/v",
        "Environment",
        "/t",
        "REG_MULTI_SZ",
        "/d",
        &variables,
    ])
    .ok();
    // It may have crashed before `sc` has seen it run.
    windows(&["sc", "start", &name]);
    wait_until("the trace", || sandbox.path("list").exists() && sandbox.path("tracer.data/rings").exists());
    wait_until("the crash", || {
        sandbox.minidumps().len() == 1 && sandbox.json(&["info"])["state"] == "undrained"
    });
    windows(&["sc", "delete", &name]).ok();

    let paths =
        [("plugin::attempt", 2), ("plugin::attempt;plugin::fail", 2), ("plugin::attempt;plugin::handled", 2)];
    assert_eq!(sandbox.stacks_on_windows(&[]), counts(&paths));
    assert_eq!(frame_names(&sandbox.json(&["stack", "--debug-dir=."])["crashes"][0])[0], "work");
    let list = std::fs::read_to_string(sandbox.path("list")).unwrap();
    let entries: Vec<_> = list.strip_prefix("D:P(").unwrap().trim_end_matches(')').split(")(").collect();
    assert!(entries[0].starts_with("A;OICI;FA;;;S"), "{list}");
    assert_eq!(entries[1..], ["A;OICI;FA;;;BA", "A;OICI;FA;;;SY"]);
}
