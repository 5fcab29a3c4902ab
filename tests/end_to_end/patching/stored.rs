//! `tracer-cli plan`, `TRACER_PLAN` and `record --plan`.

use super::*;

const WITHOUT_TINY: [(&str, u64); 2] = [("main", 1), ("main;handle", 10)];

/// A sandbox with `./program`, and a `plan` from a run with these options.
fn planned(flags: &[&str], options: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", &source("service.c"), &[&["-O2"], flags].concat());
    record(&sandbox, &format!("{options} -- ./program")).ok();
    sandbox.shell("umask 0; $CLI plan -o plan").clean();
    sandbox
}

fn run_with(sandbox: &Sandbox, plan: &str) -> String {
    let ran = sandbox.shell(&format!("TRACER_PLAN={plan} TRACER_BUFFER=4M LD_PRELOAD=$SHIM ./program")).ok();
    assert_eq!(ran.stderr, "");
    ran.stdout
}

#[test]
fn a_plan_patches_what_its_run_did_not_throttle() {
    let options = "--patch --throttle --throttle-below 1s --throttle-within 100s";
    let sandbox = planned(&[], options);
    assert_eq!(run_with(&sandbox, "plan").lines().next(), sandbox.shell("./program").stdout.lines().next());
    assert_eq!(sandbox.stacks(&[]), counts(&WITHOUT_TINY));
    sandbox.cli(&["info"]).ok().says("the plan leaves out 1 function of program");

    record(&sandbox, "--plan plan --hide handle -- ./program").clean();
    assert_eq!(sandbox.stacks(&[]), counts(&[("main", 1)]));
    sandbox.cli(&["plan", "-o", "second"]).clean().says("leaves out 2 that");
    run_with(&sandbox, "second");
    assert_eq!(sandbox.stacks(&[]), counts(&[("main", 1)]));
}

#[test]
fn a_plan_keeps_patterns_and_library_calls() {
    let sandbox = planned(&[], "--patch=handle --library-calls --hide printf");
    run_with(&sandbox, "plan");
    let calls = sandbox.calls(&[]);
    assert_eq!((calls["handle"], calls["usleep"]), (10, 10));
    assert!(["main", "tiny", "printf"].iter().all(|name| !calls.contains_key(*name)), "{calls:?}");
}

#[test]
fn a_plan_switches_hooks_off_before_their_first_call() {
    for flags in [&[HOOKS][..], &[HOOKS, "-fPIC"]] {
        let sandbox = planned(flags, "--hide tiny");
        let (plain, with_plan) = (sandbox.shell("./program").stdout, run_with(&sandbox, "plan"));
        assert_eq!(with_plan.lines().next(), plain.lines().next());
        assert_ne!(with_plan, plain);
        assert_eq!(sandbox.stacks(&[]), counts(&WITHOUT_TINY));
        assert_eq!(sandbox.json(&["info"])["events"], 22);
        assert_eq!(record(&sandbox, "--plan plan -- ./program").ok().stdout, with_plan);
        assert_eq!(sandbox.stacks(&[]), counts(&WITHOUT_TINY));
    }
}

#[track_caller]
fn assert_ignored(sandbox: &Sandbox, plan: &str, why: &str) {
    assert_eq!(run_with(sandbox, plan), sandbox.shell("./program").stdout);
    let info = sandbox.json(&["info"]);
    assert!(info["events"] == 0 && info["warnings"].to_string().contains(why), "{info:#}");
}

#[test]
fn a_plan_that_is_damaged_or_that_others_can_write_changes_nothing() {
    let sandbox = planned(&[], "--patch");
    let plan = std::fs::read(sandbox.path("plan")).unwrap();
    for at in [0, 8, 20, 100, plan.len() / 2, plan.len() - 1] {
        let mut damaged = plan.clone();
        damaged[at] ^= 1;
        for bytes in [&damaged[..], &plan[..at]] {
            sandbox.write("bad", bytes);
            sandbox.shell("chmod 644 bad").ok();
            assert_ignored(&sandbox, "bad", "it is damaged");
        }
    }
    record(&sandbox, "--plan bad -- ./program").refuses("it is damaged");
    sandbox.cli(&["plan", "program", "-o", "other"]).refuses("it is not a plan");
    assert_ignored(&sandbox, "missing", "No such file");
    sandbox.shell("mkfifo pipe").ok();
    assert_ignored(&sandbox, "pipe", "is no plan");
    for mode in ["664", "646"] {
        sandbox.shell(&format!("chmod {mode} plan")).ok();
        assert_ignored(&sandbox, "plan", "another user can write to it");
    }
}

#[test]
#[ignore = "needs root"]
fn a_plan_of_another_user_changes_nothing_as_root() {
    let sandbox = planned(&[], "--patch");
    sandbox.shell("chown 65534 plan").ok();
    assert_ignored(&sandbox, "plan", "another user can write to it");
}

#[test]
fn a_stale_plan_changes_nothing_until_it_is_carried_over() {
    let sandbox = planned(&[], "--patch --hide tiny");
    sandbox.build("gcc", &source("service.c"), &["-O2", "-DREBUILT", "-o", "next"]);
    sandbox.cli(&["plan", "plan", "--binary", "next", "-o", "ahead"]).clean().says("carried over by name");
    sandbox
        .cli(&["plan", "plan", "--binary", "/bin/true", "-o", "plan"])
        .says("seems to be another program")
        .says("no plan was written");
    sandbox.shell("mv next program").ok();
    assert_ignored(&sandbox, "plan", "the plan is for another build of program");
    sandbox.cli(&["report"]).says("its plan was not applied");
    sandbox.cli(&["plan", "plan", "-o", "plan"]).clean().says("carried over by name");
    for plan in ["plan", "ahead"] {
        run_with(&sandbox, plan);
        assert_eq!(sandbox.stacks(&[]), counts(&WITHOUT_TINY));
    }
}

#[test]
fn a_library_gets_its_plan_whenever_it_is_loaded() {
    let sandbox = host("gcc", &[], &[]);
    record(&sandbox, "--patch=plugin_run -- ./program").ok();
    sandbox.cli(&["plan", "-o", "plan"]).clean();
    run_with(&sandbox, "plan");
    assert_eq!(sandbox.calls(&[]), counts(&[("plugin_run", 3)]));
}

#[test]
fn a_run_that_has_learned_nothing_gives_no_plan() {
    let sandbox = Sandbox::with("patch/service.c");
    sandbox.record(&["./program"]).ok();
    sandbox.cli(&["plan", "-o", "plan"]).refuses("record with --patch or --throttle");
}
