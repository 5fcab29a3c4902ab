//! A trace says what patching could not trace or time. Each test records twice, as the second plan comes from the cache.

use super::{host, record, with_shapes};
use crate::harness::Sandbox;

#[test]
fn readers_name_the_library_calls_that_are_not_timed() {
    let sandbox = host("gcc", &[], &[]);
    let warning = "the times of free are not measured";
    for _ in 0..2 {
        record(&sandbox, "--library-calls -- ./program").ok().says(warning);
    }
    for command in ["report", "tree", "replay", "flamegraph", "info"] {
        sandbox.cli(&[command]).ok().says(warning);
    }
    assert!(sandbox.json(&["report"])["warnings"].to_string().contains(warning));
}

#[test]
fn readers_count_the_functions_that_were_not_patched() {
    let sandbox = with_shapes("shapes.c", &[]);
    for _ in 0..2 {
        let ran = record(&sandbox, "--patch -- ./program").clean();
        assert_eq!(ran.stderr.matches("7 left out").count(), 1, "{ran:#?}");
    }
    for command in ["report", "info"] {
        sandbox.cli(&[command]).clean().says("7 left out");
        assert!(sandbox.json(&[command])["warnings"].to_string().contains("7 left out"));
    }
}

#[test]
fn a_pattern_that_traces_nothing_is_given_its_cause() {
    let sandbox = with_shapes("shapes.c", &[]);
    let refused = "--patch=refused_computed traces nothing: it has a jump whose targets cannot be listed";
    for _ in 0..2 {
        let ran = record(&sandbox, "--patch=main --patch=refused_computed --patch=gettimeofday -- ./program");
        let ran =
            ran.ok().says(refused).says("--patch=gettimeofday traces nothing: it is an indirect function");
        assert!(!ran.stderr.contains("matched no function") && !ran.stderr.contains("=main"), "{ran:#?}");
    }
    sandbox.cli(&["report"]).ok().says(refused);
}

#[test]
fn timing_a_function_that_has_a_tail_call_names_the_target() {
    let sandbox = with_shapes("shapes.c", &[]);
    let remark = "shape_conditional_tail can end by jumping to shape_early_call";
    record(&sandbox, "--patch -- ./program").clean();
    sandbox.cli(&["slowest", "shape_conditional_tail"]).clean().says(remark);
    assert!(!sandbox.cli(&["slowest", "shape_loop"]).clean().stderr.contains("jumping"));
    record(&sandbox, "--patch --flight 1M --trigger 'shape_conditional_tail>1h' -- ./program")
        .ok()
        .says(remark);
}

#[test]
fn a_function_that_ends_in_a_deliberate_crash_is_patched() {
    let sandbox = Sandbox::new();
    let source = "__attribute__((noipa)) int checked(int x) {
            if (__builtin_expect(x < 0, 0)) { __asm__ volatile(\"movb $0, 1\"); __builtin_unreachable(); }
            return x * x + 100000;
        }
        int main(int count, char **words) { return checked(count) + checked(2 - count) == 0; }";
    sandbox.write("checked.c", source);
    sandbox.shell("gcc -O2 checked.c -o program").ok();
    record(&sandbox, "--patch -- ./program").clean().says("none left out");
    assert_eq!(sandbox.stacks(&[])["main;checked"], 2);
    assert_eq!(record(&sandbox, "--patch -- ./program crash now").status, 128 + libc::SIGSEGV);
    assert_eq!(sandbox.open_calls(&[]), ["main", "checked"]);
}
