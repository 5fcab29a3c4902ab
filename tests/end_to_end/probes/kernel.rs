//! What only uprobes and hardware breakpoints can do, or can get wrong.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::{HOOKED, PLAIN, address, as_nobody, assert_has, built, options, record, replayed};
use crate::harness::*;

fn attach(sandbox: &Sandbox, method: &str, pid: u32, probes: &[&str]) -> Background {
    let pid = pid.to_string();
    let attached = Background::start(
        &mut sandbox.cli_command(&[&["attach", &pid], &options(method, probes)[..]].concat()),
    );
    wait_until("it has attached", || {
        attached.stderr().contains("Ctrl-C") || attached.stderr().contains("error")
    });
    attached
}

fn a_program_with_the_static_library_is_probed(method: &str) {
    let library = Sandbox::new().cli(&["shim", "--static"]).ok().stdout;
    let sandbox = built(&[HOOKED, &["-static", library.trim()]].concat());
    record(&sandbox, method, &["middle"], &["nest"]).clean();
    assert_eq!(sandbox.stacks(&[])["main;outer;middle;leaf"], 6);
}

fn stripped_programs_are_probed_by_address(method: &str) {
    for linking in ["-pie", "-no-pie", "-static", "-static-pie"] {
        let sandbox = built(&["-O2", "-fPIE", "-fcf-protection", linking]);
        let [middle, leaf] = ["middle", "leaf"].map(|symbol| address(&sandbox, "program", symbol));
        run(sandbox.command("strip").arg("program")).ok();
        let [middle_name, leaf_name] = [middle, leaf].map(|address| format!("program+{address:#x}"));
        let leaf_spec = if linking.ends_with("-pie") && linking != "-no-pie" {
            leaf_name.clone()
        } else {
            format!("{leaf:#x}")
        };
        record(&sandbox, method, &[&middle_name, &leaf_spec], &["nest"]).ok();
        let inner = format!("{middle_name};{leaf_name}");
        assert_eq!(sandbox.stacks(&[]), counts(&[(&middle_name, 3), (&inner, 6)]), "{linking}");
        assert_has(&replayed(&sandbox, &[]), &format!("{middle_name}(rdi=3, rsi="), ") = 93 {");
    }
}

/// The kernel keeps 15 bytes of a name, which here end within a letter.
fn a_program_whose_name_is_not_ascii_is_probed(method: &str) {
    let sandbox = built(&["-O2", "-static"]);
    run(sandbox.command("mv").args(["program", "ääääääää"])).ok();
    sandbox
        .cli(&[&["record"], &options(method, &["middle"])[..], &["--", "./ääääääää", "nest"]].concat())
        .ok();
    assert_eq!(sandbox.stacks(&[]), counts(&[("middle", 3)]));
}

fn any_other_instruction_gives_instants(method: &str) {
    let sandbox = built(HOOKED);
    let at = address(&sandbox, "program", "last_return");
    record(&sandbox, method, &[&format!("./program+{at:#x}")], &["branches"]).clean();
    let name = format!("branches+{:#x}", at - address(&sandbox, "program", "branches"));
    assert_eq!(sandbox.stacks(&[]), counts(&[("main", 1), ("main;leaf", 1), (&format!("main;{name}"), 1)]));
    assert_has(&replayed(&sandbox, &[]), &format!("{name} hit with rdi=4, "), "rax=40");
    assert_eq!(sandbox.json(&["info"])["probe_hits"], 1);
}

fn a_name_leads_to_the_code_that_the_loader_has_chosen(method: &str) {
    let sandbox = Sandbox::new();
    let library = r#"int fast(int n) { return n + 1; } int slow(int n) { return n + 2; } int old(int n) { return n + 3; }
        static volatile int is_fast = 1;
        static void *choose(void) { return is_fast ? fast : slow; }
        int current(int) __attribute__((ifunc("choose")));
        __asm__(".symver current, step@@V2; .symver old, step@V1");"#;
    sandbox.write("step.c", library);
    sandbox.write("step.map", "V1 { global: step; local: *; }; V2 { global: step; } V1;");
    sandbox.shell("gcc -O1 -g -shared -fPIC -Wl,--version-script=step.map step.c -o step.so").ok();
    for (version, binding, result) in [("V2", "now", "= 6"), ("V2", "lazy", "= 6"), ("V1", "now", "= 8")] {
        let import = format!(r#"__asm__(".symver step, step@{version}"); int step(int);"#);
        sandbox.write("main.c", format!("{import} int main(void) {{ return !step(5); }}"));
        sandbox.shell(&format!("gcc main.c ./step.so -Wl,-z,{binding} -o program")).ok();
        record(&sandbox, method, &["step"], &[]).ok();
        let calls = replayed(&sandbox, &[]);
        assert!(
            calls.len() == 1 && calls[0].ends_with(&format!("(n=5) {result}")),
            "{version} {binding}: {calls:?}"
        );
    }

    // The C library has a dozen implementations of it, and an old version.
    let source = "#include <string.h>\nint main(void) { char a[99], b[99] = {0}; for (int i = 0; i < 50; i++) memcpy(a, b, 77); }";
    sandbox.write("main.c", source);
    sandbox.shell("gcc -fno-builtin main.c -o program").ok();
    let ran = record(&sandbox, method, &["memcpy"], &[]).ok();
    assert!(!ran.stderr.contains("is not probed"), "{}", ran.stderr);
    let replay = sandbox.json(&["replay"]).to_string();
    assert!(replay.contains("memcpy") && replay.matches("count=77").count() == 50, "{replay}");
}

fn a_running_process_is_probed_and_let_go(method: &str) {
    let sandbox = built(PLAIN);
    let mut program = Background::start(sandbox.command("./program").arg("serve"));
    let unprobed = program.ask("c");
    let middle = unprobed.split(' ').next().unwrap();
    let mut attached = attach(&sandbox, method, program.pid(), &[middle, "0x70000000"]);
    assert_eq!(program.ask("c") == unprobed, method == "breakpoints");
    program.ask("t");
    program.ask("g");
    attached.signal(libc::SIGINT);
    assert_eq!(attached.wait(), 0, "{}", attached.stderr());
    assert_eq!(program.ask("c"), unprobed);
    // Children do not wait for their probes here.
    assert_eq!(
        sandbox.stacks(&["--pid", &program.pid().to_string()]),
        counts(&[("middle", 81), ("0x70000000", 1)])
    );
    assert_has(&replayed(&sandbox, &[]), "0x70000000 hit with rdi=41, ", "");

    let mut killed = attach(&sandbox, method, program.pid(), &["middle"]);
    killed.signal(libc::SIGKILL);
    killed.wait();
    assert_eq!((program.ask("t"), program.wait()), (unprobed, 0));
}

fn a_process_with_the_shim_gets_probes_among_its_calls(method: &str) {
    let sandbox = built(HOOKED);
    let mut program = Background::start(&mut sandbox.preloaded(&["./program", "serve"]));
    program.ask("");
    let mut attached = attach(&sandbox, method, program.pid(), &["middle"]);
    program.ask("c");
    assert_eq!((program.wait(), attached.wait()), (0, 0));
    assert_eq!(sandbox.stacks(&[])["main;serve;outer;middle;leaf"], 2);
}

fn patched_code_is_not_probed(method: &str) {
    let sandbox = Sandbox::new();
    sandbox.build(
        "gcc",
        "tests/programs/service.c",
        &["-O2", "-g", "-no-pie", "-fno-optimize-sibling-calls"],
    );
    let record = ["record", "--patch=request", "--patch=doze", "--hide", "doze", "--", "./program"];
    let mut service =
        Background::start(sandbox.cli_command(&record).env("XDG_CACHE_HOME", sandbox.path("cache")));
    let pid = service.ask("pid 0");
    let (memory, doze) =
        (File::open(format!("/proc/{pid}/mem")).unwrap(), address(&sandbox, "program", "doze"));
    let code_of_doze = || {
        let mut bytes = [0; 16];
        memory.read_exact_at(&mut bytes, doze).unwrap();
        bytes
    };
    let patched = code_of_doze();
    wait_until("the hidden function has its code back", || {
        service.ask("slow 1");
        code_of_doze() != patched
    });
    // The program goes on, with its patches and without a collector.
    service.signal(libc::SIGKILL);
    wait_until("the recorder has ended", || {
        !sandbox.cli(&["attach", &pid, "--duration", "1ms"]).stderr.contains("already")
    });

    let by_address = format!("./program+{:#x}", address(&sandbox, "program", "request"));
    for probe in ["request", &by_address] {
        let attach = [&["attach", &pid], &options(method, &[probe])[..]].concat();
        sandbox.cli(&attach).refuses("has replaced or moved that code");
    }
    let mut attached = attach(&sandbox, method, pid.parse().unwrap(), &["leaf", "doze"]);
    service.ask("slow 1");
    assert_eq!(service.ask("work 3"), "3");
    attached.signal(libc::SIGINT);
    assert_eq!(attached.wait(), 0, "{}", attached.stderr());
    assert_eq!(service.ask("work 1"), "4");
    assert_eq!(sandbox.stacks(&[])["request;leaf"], 3);
}

/// A uprobe keeps the patch away, and a breakpoint gives way to it.
fn a_function_is_not_both_probed_and_patched(method: &str) {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/service.c", &["-O2", "-g", "-fno-optimize-sibling-calls"]);
    let record = format!("$CLI record --patch --probe request --probe-method {method} -- ./program");
    let ran = sandbox.shell(&format!("echo work 3 | XDG_CACHE_HOME=$PWD/cache {record}")).ok();
    ran.says(if method == "uprobes" { "left out 1 function" } else { "cannot probe request: --patch" });
    assert_eq!(sandbox.stacks(&[])["main;serve;request;leaf"], 3);
    assert_eq!(sandbox.json(&["info"])["stray_exits"], 0);
}

fn the_program_outlives_its_recorder(method: &str) {
    let sandbox = built(PLAIN);
    let unprobed = Background::start(sandbox.command("./program").arg("serve")).ask("c");
    let arguments = [&["record"], &options(method, &["middle"])[..], &["--", "./program", "serve"]].concat();
    let mut recorder = Background::start(&mut sandbox.cli_command(&arguments));
    recorder.ask("c");
    recorder.signal(libc::SIGKILL);
    let first_byte = |answer: String| answer.split(' ').nth(1).unwrap().to_owned();
    wait_until("the probe is gone", || first_byte(recorder.ask("c")) == first_byte(unprobed.clone()));
    assert_eq!(first_byte(recorder.ask("t")), first_byte(unprobed));
}

fn hits_that_find_no_room_are_counted(method: &str) {
    let sandbox = built(PLAIN);
    let arguments = [&["record"], &options(method, &["middle"])[..], &["--", "./program", "serve"]].concat();
    let mut recorder = Background::start(&mut sandbox.cli_command(&arguments));
    recorder.ask("");
    recorder.signal(libc::SIGSTOP);
    let stopped = format!("/proc/{}/stat", recorder.pid());
    wait_until("it has stopped", || std::fs::read_to_string(&stopped).unwrap().contains(") T "));
    // Each CPU's ring holds fewer hits than this.
    let calls = 12_000 * std::thread::available_parallelism().unwrap().get() as u64;
    recorder.ask(&format!("b{calls}"));
    recorder.signal(libc::SIGCONT);
    assert_eq!(recorder.wait(), 0);
    assert!(recorder.stderr().contains("kernel records of probes and context switches had no room"));
    let info = sandbox.json(&["info"]);
    let (kept, lost) = (number(&info["events"]), number(&info["lost_kernel_records"]));
    assert!(lost > 0 && (2 * calls..2 * calls + 10).contains(&(kept + lost)), "{info}");
    assert_eq!(sandbox.stacks(&[]).len(), 1);
}

with_each_method!(
    a_program_with_the_static_library_is_probed,
    stripped_programs_are_probed_by_address,
    a_program_whose_name_is_not_ascii_is_probed,
    any_other_instruction_gives_instants,
    a_name_leads_to_the_code_that_the_loader_has_chosen,
    a_running_process_is_probed_and_let_go,
    a_process_with_the_shim_gets_probes_among_its_calls,
    patched_code_is_not_probed,
    a_function_is_not_both_probed_and_patched,
    the_program_outlives_its_recorder,
    hits_that_find_no_room_are_counted,
);

#[test]
#[ignore = "needs uprobes"]
fn every_exit_is_found_with_uprobes() {
    let sandbox = built(PLAIN);
    assert_eq!(
        record(&sandbox, "uprobes", &["branches", "leaf"], &["branches"]).clean().stdout,
        "10\n20\n-3\n40\n"
    );
    let lines = replayed(&sandbox, &[]);
    let results: Vec<_> = lines.iter().map(|line| line.rsplit(')').next().unwrap()).collect();
    assert_eq!(results, [" = 10", " = 20", "", " = -3", " = 40"]);
}

#[test]
#[ignore = "needs uprobes"]
fn older_kernels_get_an_event_for_each_address_with_uprobes() {
    let sandbox = built(PLAIN);
    sandbox
        .shell("setarch --uname-2.6 $CLI record --probe middle --no-patch -- ./program family")
        .clean()
        .says("with uprobes");
    assert_eq!(sandbox.stacks(&[]), counts(&[("middle", 80 + 1 + 3)]));
}

#[test]
#[ignore = "needs hardware breakpoints"]
fn records_selectors_hold_for_probes_and_its_throttle_spares_them_with_breakpoints() {
    let sandbox = built(HOOKED);
    let record = |selectors: &str| {
        let line = format!(
            "$CLI record --probe-method breakpoints --probe middle {selectors} -- ./program busy 20000"
        );
        sandbox.shell(&line).ok();
    };
    record("--hide middle");
    assert_eq!(
        sandbox.stacks(&[]),
        counts(&[("main", 1), ("main;outer", 20_000), ("main;outer;leaf", 40_000)])
    );
    record("--throttle --sched");
    assert_eq!(sandbox.calls(&[]).get("middle").map(|&calls| calls > 10_000), Some(true));
}

/// An inherited uprobe would fail the thread's creation on either count.
#[test]
#[ignore = "needs uprobes"]
fn a_program_that_drops_root_and_deletes_itself_makes_threads_with_uprobes() {
    let sandbox = built(PLAIN);
    record(&sandbox, "uprobes", &["middle"], &["drop"]).clean();
    assert_eq!(sandbox.calls(&[]), counts(&[("middle", 10)]));
}

#[test]
#[ignore = "needs hardware breakpoints"]
fn what_does_not_fit_is_said_with_breakpoints() {
    let sandbox = built(PLAIN);
    record(&sandbox, "breakpoints", &["branches", "leaf", "middle", "outer"], &["branches"])
        .ok()
        .says("branches is probed at its entry alone, as an instant: it takes 5 hardware breakpoints, with 4 left")
        .says("outer is not probed: it takes 2 hardware breakpoints, with 0 left");
    assert_eq!(sandbox.calls(&[]), counts(&[("branches+0x0", 4), ("leaf", 1)]));
}

#[test]
#[ignore = "needs hardware breakpoints"]
fn bad_places_are_refused_with_breakpoints() {
    let sandbox = built(&["-O2", "-g", "-no-pie"]);
    let [code, data] = ["branches", "sink"].map(|symbol| address(&sandbox, "program", symbol));
    let mut program = Background::start(sandbox.command("./program").arg("serve"));
    program.ask("");
    let (pid, middle) = (program.pid().to_string(), format!("start at {code:#x} and {:#x}", code + 3));
    let attach = |spec: &str| sandbox.cli(&["attach", &pid, "--duration", "1ms", "--probe", spec]);
    for (spec, reason) in [
        (format!("program+{:#x}", code + 1), middle.as_str()),
        (format!("{:#x}", code + 2), "in the middle of an instruction"),
        (format!("program+{data:#x}"), "outside code, in section .bss"),
        (format!("{data:#x}"), "outside code"),
        ("program+0x7777777".into(), "outside code"),
        ("0x1139".into(), "is written FILE+0x1139"),
        ("./missing+0x10".into(), "there is no such file"),
        (repository("README.md") + "+0x10", "is not an x86-64 program or shared library"),
    ] {
        assert_eq!(
            sandbox.cli(&["record", "--probe", &spec, "--", "./program", "recurse"]).refuses(reason).stdout,
            ""
        );
        attach(&spec).refuses(reason);
    }
    assert_eq!(sandbox.list("."), ["program"]);
    for (spec, reason) in
        [("0x60000000", "unmapped"), ("midle", "the nearest is middle"), ("time", "in the vDSO")]
    {
        attach(spec).refuses(reason);
        record(&sandbox, "breakpoints", &[spec], &["nest"]).ok().says(reason).says("no probe was hit");
    }
    sandbox.cli(&["attach", "tracer.data", "--sched"]).refuses("need a process id");
    assert_eq!(program.wait(), 0);
    attach("middle").refuses("there is no process");
}

#[test]
#[ignore = "needs root, to give it up"]
fn breakpoints_need_no_privilege_as_root_with_unprivileged_perf() {
    let sandbox = built(HOOKED);
    as_nobody(&sandbox, "--no-patch --probe middle -- ./program nest")
        .clean()
        .says("breakpoints")
        .says("uprobes need CAP_SYS_ADMIN");
    assert_eq!(sandbox.stacks(&["home/trace"])["main;outer;middle;leaf"], 6);
    as_nobody(&sandbox, "--probe middle --probe-method uprobes -- ./program nest")
        .refuses("need CAP_SYS_ADMIN");
}

#[test]
#[ignore = "needs hardware breakpoints"]
fn probes_keep_their_places_among_generated_code_under_selectors_with_breakpoints() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/fixtures/example.c", &["-O2", "-g", HOOKS]);
    for selector in ["--hide hidden", "--throttle"] {
        let ran = sandbox
            .shell(&format!("$CLI record {selector} --probe probed --probe-method breakpoints -- ./program"));
        assert_eq!(ran.status, 134, "{ran:#?}");
        let paths = sandbox.stacks(&[]).into_keys().filter(|path| path.ends_with("probed"));
        assert_eq!(Vec::from_iter(paths), ["main;probed"]);
    }
}

#[test]
#[ignore = "needs hardware breakpoints"]
fn a_thread_whose_hooks_were_overwritten_or_paused_has_unknown_callers_with_breakpoints() {
    let sandbox = Sandbox::new();
    let source = "#include <pthread.h>
        #include <tracer.h>
        __attribute__((no_instrument_function)) int probed(int n) { return n + 1; }
        void tick(void) {}
        void *worker(void *resumes) {
            if (resumes) tracer_resume();
            for (int round = 0; round < 3; round++) probed(round);
            if (resumes) tick();
            return 0;
        }
        void *successor(void *unused) { for (int round = 0; round < 100000; round++) tick(); return unused; }
        int main(int count, char **arguments) {
            pthread_t thread;
            if (count > 1) tracer_pause();
            pthread_create(&thread, 0, worker, count > 2 ? &thread : 0);
            pthread_join(thread, 0);
            pthread_create(&thread, 0, successor, 0);
            pthread_join(thread, 0);
        }";
    sandbox.write("main.c", source);
    sandbox.shell(&format!("gcc {HOOKS} -I {} -pthread main.c", repository("c-shim/include"))).ok();
    for (rest, path) in [
        ("-- ./a.out", "worker;probed"),
        ("--flight 128K -- ./a.out", "[unknown];probed"),
        ("-- ./a.out paused", "[unknown];probed"),
    ] {
        sandbox.shell(&format!("$CLI record --probe probed --probe-method breakpoints {rest}")).ok();
        let mut stacks = sandbox.stacks(&[]);
        stacks.retain(|path, _| path.ends_with("probed"));
        assert_eq!(stacks, counts(&[(path, 3)]), "{rest}");
    }
    sandbox.shell("$CLI record --probe probed --probe-method breakpoints -- ./a.out paused resumed").ok();
    assert_eq!(sandbox.stacks(&[]).get("probed"), None);
}

#[test]
#[ignore = "needs hardware breakpoints"]
fn the_times_at_which_nobody_watched_are_said_with_breakpoints() {
    let sandbox = Sandbox::with("service.c");
    let mut service = Background::start(&mut sandbox.preloaded(&["./program"]));
    service.ask("work 1");
    let mut attached = attach(&sandbox, "breakpoints", service.pid(), &["leaf"]);
    attached.signal(libc::SIGINT);
    assert_eq!(attached.wait(), 0, "{}", attached.stderr());
    sandbox.cli(&["report"]).ok().says("`attach` with --probe or --sched only watched from");

    sandbox.build("gcc", "tests/fixtures/example.c", &["-O2", HOOKS, "-o", "killer"]);
    sandbox
        .shell("$CLI record -o killed --probe probed --probe-method breakpoints -- ./killer kill 2>&1 | cat");
    wait_until("the program has ended too, and the gap is said", || {
        sandbox
            .cli(&["info", "killed"])
            .stderr
            .contains("from up to 10 s before the recording ended, probed calls and samples are missing")
    });
}

#[test]
#[ignore = "needs hardware breakpoints"]
fn what_no_patch_can_take_goes_to_the_kernel_with_breakpoints() {
    let sandbox = built(PLAIN);
    let instant = format!("program+{:#x}", address(&sandbox, "program", "last_return"));
    let ran = sandbox.cli(&["record", "--probe", "lea*", "--probe", &instant, "--", "./program", "branches"]);
    ran.clean().says("probing with patches").says("it is not the start of a function");
    assert_eq!((sandbox.calls(&[])["leaf"], number(&sandbox.json(&["info"])["probe_hits"])), (1, 1));

    let sandbox = built(&["-O2", "-g", "-static"]);
    sandbox
        .shell("$CLI record --probe 'middl*' --capture middle 'twice = n * 2' -- ./program nest")
        .clean()
        .says("linked statically");
    assert_eq!(replayed(&sandbox, &[])[0], "middle(n=1, twice=2) = 97");
    sandbox.shell("$CLI record --capture main 'arg2[0]' -- ./program nest").refuses("takes a patch");
}
