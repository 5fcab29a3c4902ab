//! `stack PID`, on processes that are stuck already.

use serde_json::{Value, json};

use crate::harness::*;

const WAITS: &str = "tests/programs/stuck/waits.c";

struct Stuck {
    process: Background,
    pid: u32,
    sandbox: Sandbox,
}

/// What `stack --json` has printed.
struct Look(Value);

impl Look {
    #[track_caller]
    fn thread(&self, name: &str) -> &Value {
        let found = self.0["threads"].as_array().unwrap().iter().find(|thread| thread["name"] == name);
        found.unwrap_or_else(|| panic!("there is no thread {name} in {:#}", self.0))
    }

    /// As a wait names its owner.
    fn owner(&self, name: &str) -> Value {
        json!({ "kind": "thread", "tid": self.thread(name)["tid"] })
    }

    fn frames(&self, name: &str) -> String {
        names(&self.thread(name)["frames"]).join(" < ")
    }

    #[track_caller]
    fn assert_calls(&self, name: &str, frames: &str) {
        assert!(self.frames(name).contains(frames), "{name} is in {}", self.frames(name));
    }

    /// The names of the threads in each, sorted.
    fn deadlocks(&self) -> Vec<String> {
        let members = |deadlock: &Value| {
            let mut names = names(&deadlock["threads"]);
            names.sort();
            names.join(" ")
        };
        let mut deadlocks: Vec<_> = self.0["deadlocks"].as_array().unwrap().iter().map(members).collect();
        deadlocks.sort();
        deadlocks
    }
}

/// The `status` file of each thread.
fn statuses(pid: u32) -> Vec<String> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("status")).ok()).collect()
}

impl Stuck {
    fn build(compiler: &str, source: &str, flags: &[&str], command: &str) -> Stuck {
        let sandbox = Sandbox::new();
        sandbox.build(compiler, source, flags);
        Stuck::start(sandbox, command)
    }

    fn start(sandbox: Sandbox, command: &str) -> Stuck {
        let mut shell = sandbox.command("sh");
        let mut process =
            Background::start(shell.args(["-c", &format!("exec {command}")]).env("SHIM", &*SHIM));
        assert_eq!(process.read_line(), "ready");
        Stuck { pid: process.pid(), process, sandbox }
    }

    /// Waits until no thread runs but the one that spins. Two equal readings show that none has woken another.
    fn settle(&self) {
        let others = || {
            let lines = statuses(self.pid).into_iter().filter(|status| !status.contains("Name:\tspin"));
            let lines = lines.collect::<String>();
            let is_kept = |line: &&str| line.starts_with("State") || line.contains("ctxt_switches");
            lines.lines().filter(is_kept).collect::<String>()
        };
        wait_until("all threads wait", || {
            let first = others();
            !first.contains("(running)") && first == others()
        });
    }

    fn stack(&self, options: &[&str]) -> Ran {
        self.settle();
        self.sandbox.cli(&[&["stack", &self.pid.to_string()], options].concat())
    }

    fn look(&self) -> Look {
        Look(serde_json::from_str(&self.stack(&["--json"]).ok().stdout).unwrap())
    }

    #[track_caller]
    fn assert_undisturbed(&mut self) {
        self.settle();
        assert_eq!(self.process.ask("?"), "0 disturbed");
        assert!(statuses(self.pid).iter().all(|status| status.contains("TracerPid:\t0\n")));
    }
}

fn line_of(comment: &str) -> usize {
    1 + std::fs::read_to_string(repository(WAITS))
        .unwrap()
        .lines()
        .position(|it| it.contains(comment))
        .unwrap()
}

const DEADLOCKS: [&str; 3] = ["deposit withdraw", "joined joiner", "relock"];

#[test]
fn deadlocks_come_first_with_their_locks_and_lines_with_ptrace() {
    let mut stuck = Stuck::build("gcc", WAITS, &["-O2", "-g"], "./program deadlocks");
    let look = stuck.look();
    assert_eq!(look.deadlocks(), DEADLOCKS);
    let frames = look.thread("deposit")["frames"].as_array().unwrap();
    let take = frames.iter().position(|frame| frame["name"] == "take").unwrap();
    let place = |frame: &Value| json!([frame["name"], frame["line"], frame["inlined"], frame["guessed"]]);
    assert_eq!(place(&frames[take]), json!(["take", line_of("The line of take"), true, false]));
    assert_eq!(place(&frames[take + 1]), json!(["lock", line_of("The line of lock"), false, false]));
    assert_eq!(look.thread("deposit")["ends_early"], Value::Null);

    let text = stuck.stack(&[]).clean().stdout;
    let [deposit, withdraw] = ["deposit", "withdraw"].map(|name| &look.thread(name)["tid"]);
    let step = format!(
        "  thread {deposit} (deposit) waits for mutex checking+0x28, held by thread {withdraw} (withdraw)\n"
    );
    assert!(text.starts_with("deadlock of ") && text.contains(&step), "{text}");
    assert!(!stuck.stack(&["--thread", "relock"]).ok().stdout.contains("(bystander)"));
    stuck.stack(&["--thread", "nobody"]).refuses("no thread matches");
    stuck.stack(&["--at", "1s"]).refuses("only be chosen in a trace");
    stuck.assert_undisturbed();
}

fn check_locks(flags: &[&str]) {
    let mut stuck = Stuck::build("gcc", WAITS, flags, "./program locks deadlocks");
    let (look, has_symbols) = (stuck.look(), !flags.contains(&"-s"));
    let (main, unknown) = (look.owner("program"), Value::Null);
    for (thread, kind, symbol, owner) in [
        ("plain", "mutex", Some("plain"), &main),
        ("timed", "mutex", Some("plain"), &main),
        ("recursive", "mutex", Some("recursive"), &main),
        ("checked", "mutex", Some("checked"), &main),
        ("robust", "mutex", Some("robust"), &main),
        ("inherits", "mutex", Some("inherits"), &main),
        ("heap", "mutex", None, &main),
        ("reader", "rwlock", Some("written"), &main),
        ("writer", "rwlock", Some("written"), &main),
        ("after readers", "rwlock", Some("being_read"), &json!({ "kind": "readers" })),
        ("stdio", "stdio_lock", None, &main),
        ("join", "join", None, &look.owner("semaphore")),
        ("semaphore", "semaphore", Some("semaphore"), &unknown),
        ("barrier", "barrier", Some("barrier"), &unknown),
        ("once", "once", Some("once"), &unknown),
        ("pool", "condition", Some("condition"), &unknown),
        ("futex", "futex", Some("lookalike"), &unknown),
    ] {
        let wait = &look.thread(thread)["wait"];
        let expected = json!([kind, symbol.filter(|_| has_symbols), owner, thread == "timed"]);
        assert_eq!(
            json!([wait["kind"], wait["symbol"], wait["holder"], wait["has_timeout"]]),
            expected,
            "{thread}"
        );
    }
    assert_eq!(look.thread("abandoned")["wait"]["holder"]["kind"], "gone");
    assert_eq!(look.deadlocks(), DEADLOCKS);
    let ran = stuck.stack(&[]).ok();
    assert!(
        ran.stdout.contains("20 threads, sleeping: ") && ran.stdout.contains(" and 12 more\n"),
        "{ran:#?}"
    );
    if !has_symbols {
        look.assert_calls("plain", " < program+0x");
        ran.says("stripped");
    }
    stuck.assert_undisturbed();
}

#[test]
fn each_kind_of_lock_has_its_symbol_and_owner_with_ptrace() {
    check_locks(&["-O0", "-g"]);
}

#[test]
fn locks_are_known_in_a_static_program_without_symbols_with_ptrace() {
    check_locks(&["-O2", "-static", "-s"]);
}

#[test]
#[ignore = "needs the newest glibc"]
fn locks_are_known_under_the_newest_glibc_with_ptrace() {
    let folder = tool("newest-glibc/amd64/usr/lib/x86_64-linux-gnu");
    check_locks(&["-O2", &format!("-Wl,--dynamic-linker={folder}/ld-linux-x86-64.so.2,-rpath={folder}")]);
}

/// Without optimization, every frame needs the frame pointer, which only a stop would give.
#[test]
fn waits_in_the_kernel_are_described_and_not_disturbed_with_ptrace() {
    let mut stuck = Stuck::build("gcc", WAITS, &["-O0", "-g"], "./program kernel");
    // The second look finds restarted those timed waits that the first has stopped.
    for look in [stuck.look(), stuck.look()] {
        let wait = |name| &look.thread(name)["wait"];
        let (pipe, listener) = ((50, "pipe:["), (52, "TCP 127.0.0.1:"));
        for (thread, expected) in [
            ("read", &[pipe][..]),
            ("write", &[(51, "pipe:[")]),
            ("recv", &[(54, "Unix socket")]),
            ("accept", &[listener]),
            ("poll", &[pipe, listener]),
            ("select", &[listener]),
            ("epoll", &[pipe, listener]),
            ("flock", &[(53, "/locked")]),
        ] {
            let found = wait(thread)["descriptors"]
                .as_array()
                .unwrap_or_else(|| panic!("{thread}: {}", wait(thread)));
            assert_eq!(found.len(), expected.len(), "{thread}");
            for (found, (fd, target)) in found.iter().zip(expected) {
                assert!(found["fd"] == *fd && found["target"].as_str().unwrap().contains(target), "{found}");
            }
        }
        let child = &wait("child")["pids"][0];
        assert!(
            child.is_u64()
                && wait("flock")["holder_pid"] == *child
                && wait("shared")["holder"]["pid"] == *child
        );
        assert_eq!([&wait("sleep")["kind"], &wait("\x1b[2Jsignal")["kind"]], ["sleep", "signal"]);
        assert_eq!(look.thread("vfork")["state"], "uninterruptible");
        look.assert_calls("vfork", "spawn < run");
        look.assert_calls("epoll", "wait_for_events < run");
        look.assert_calls("write", "write_pipe < run");
    }
    let text = stuck.stack(&[]).ok().stdout;
    assert!(text.contains(r"(\u{1b}[2Jsignal)") && !text.contains('\x1b'), "{text}");
    stuck.assert_undisturbed();
}

#[test]
fn a_running_thread_is_stopped_and_a_cut_stack_says_so_with_ptrace() {
    let mut stuck = Stuck::build("gcc", WAITS, &["-O2", "-g"], "./program spin deep sleep");
    let look = stuck.look();
    assert!(look.frames("spin").starts_with("spin < run") && look.thread("spin")["state"] == "running");
    assert_eq!(look.0["stopped_threads"], 1);
    let text = stuck.stack(&["--thread", "deep"]).ok().stdout;
    assert!(text.contains("more times") && text.contains("ends early: only 2,048 frames"), "{text}");

    let is_stopped = || statuses(stuck.pid).iter().all(|status| status.contains("T (stopped)"));
    stuck.process.signal(libc::SIGSTOP);
    wait_until("it has stopped", is_stopped);
    let look = stuck.look();
    assert!(look.frames("spin").starts_with("spin < run") && look.thread("spin")["state"] == "stopped");
    wait_until("it is still stopped", is_stopped);
    stuck.process.signal(libc::SIGCONT);
    stuck.assert_undisturbed();

    stuck.process.ask("leave");
    let look = stuck.look();
    assert_eq!(look.thread("program")["state"], "ended");
    assert_eq!(look.thread("sleep")["wait"]["kind"], "sleep", "it has been restarted since the stop");
    look.assert_calls("deep", "recurse < recurse");
}

/// strace kills us at each request of the first stop, from the one that interrupts the thread to the one that lets go.
#[test]
#[ignore = "needs strace"]
fn the_process_goes_on_if_we_are_killed_while_a_thread_is_stopped_with_ptrace() {
    for groups in ["locks", "kernel", "spin"] {
        let mut stuck = Stuck::build("gcc", WAITS, &["-O0"], &format!("./program {groups}"));
        for request in 2..=5 {
            stuck.settle();
            let strace =
                format!("strace -f -o calls -e trace=ptrace -e inject=ptrace:signal=KILL:when={request}");
            let ran = stuck.sandbox.shell(&format!("{strace} $CLI stack {}", stuck.pid));
            assert_eq!(ran.status, 128 + libc::SIGKILL, "{groups}: {ran:#?}");
            assert!(stuck.sandbox.read("calls").contains("PTRACE_SEIZE"));
            stuck.assert_undisturbed();
            assert!(statuses(stuck.pid).iter().all(|status| !status.contains("stop")));
        }
    }
}

#[test]
fn the_locks_of_cpp_are_those_of_pthreads_with_ptrace() {
    let look = Stuck::build("gcc", "tests/programs/stuck/bank.cpp", &["-O2", "-g"], "./program").look();
    assert_eq!(look.deadlocks(), ["audit pay"]);
    assert_eq!(look.thread("pay")["wait"]["symbol"], "bank::ledger");
    assert_eq!(look.thread("idle")["wait"]["symbol"], "bank::has_work");
    assert_eq!(look.thread("program")["wait"]["holder"], look.owner("pay"));
    look.assert_calls("pay", "std::lock_guard::lock_guard < bank::transfer");
}

#[test]
fn a_lock_of_rust_has_a_name_but_no_owner_with_ptrace() {
    let sandbox = Sandbox::new();
    let source = repository("tests/programs/stuck/locks.rs");
    run(sandbox.command("rustc").args(["-g", "-o", "program", &source])).ok();
    let stuck = Stuck::start(sandbox, "./program");
    let look = stuck.look();
    assert_eq!(look.thread("program")["wait"]["holder"], look.owner("adder"));
    assert!(look.deadlocks().is_empty());
    look.assert_calls("adder", "locks::add");
    let text = stuck.stack(&[]).ok().stdout;
    assert!(text.contains("waits for futex locks::TOTAL, whose holder is unknown"), "{text}");
}

#[test]
fn with_the_shim_native_frames_have_ages_with_ptrace() {
    let stuck = Stuck::build("gcc", WAITS, &["-O2", "-g", HOOKS], "env LD_PRELOAD=$SHIM ./program deadlocks");
    let look = stuck.look();
    assert_eq!(look.deadlocks(), DEADLOCKS);
    let thread = look.thread("deposit");
    let frames = thread["frames"].as_array().unwrap();
    let aged: Value = frames.iter().filter(|frame| frame["open_ns"].is_u64()).cloned().collect();
    assert_eq!(names(&aged), ["take", "lock", "transfer", "run"]);
    assert_eq!(names(&aged), names(&thread["open_calls"]));
    assert!(frames.len() > 4 && names(&thread["last_calls"]).contains(&"take".into()));
    let text = stuck.stack(&[]).ok().stdout;
    assert!(
        text.contains("OPEN FOR") && text.contains("last calls:") && !text.contains("traced calls:"),
        "{text}"
    );

    let of_trace = stuck.sandbox.json(&["stack"]);
    assert!(of_trace.as_object().unwrap().keys().all(|key| look.0.get(key).is_some()));
    assert!(of_trace["threads"][0].as_object().unwrap().keys().all(|key| thread.get(key).is_some()));
    assert!(!stuck.stack(&["--at=-1ns"]).ok().stdout.contains("deadlock of"));
}

#[test]
fn frames_without_symbols_have_ages_too_with_ptrace() {
    // Without debug information, a function that is inlined has no frame.
    let flags = ["-O0", "-s", HOOKS, "-finstrument-functions-exclude-function-list=take"];
    let stuck = Stuck::build("gcc", WAITS, &flags, "env LD_PRELOAD=$SHIM ./program deadlocks");
    let look = stuck.look();
    let frames = look.thread("deposit")["frames"].as_array().unwrap();
    assert_eq!(frames.iter().filter(|frame| frame["open_ns"].is_u64()).count(), 3, "{frames:#?}");
}

#[test]
fn a_folder_with_a_number_for_its_name_is_a_trace() {
    let sandbox = Sandbox::with("busy.c");
    let name = std::process::id().to_string();
    sandbox.cli(&["record", "-o", &name, "--", "./program", "1", "1"]).ok();
    assert!(sandbox.cli(&["stack", &name]).ok().stdout.starts_with("the program exited"));
    sandbox.cli(&["stack", "99999999"]).refuses("there is no process 99999999");
}

#[test]
#[ignore = "needs root"]
fn another_users_process_is_refused_with_the_cure_as_root() {
    let stuck = Stuck::build("gcc", WAITS, &[], "./program");
    let line = format!(
        "cp $CLI cli && setpriv --reuid 65534 --regid 65534 --clear-groups ./cli stack {}",
        stuck.pid
    );
    stuck.sandbox.shell(&line).refuses("it runs as another user or group; try as that user");
}

#[test]
#[ignore = "needs namespaces"]
fn owners_in_a_container_have_our_ids_with_namespaces_with_ptrace() {
    let inside = "mkdir app && mount -t tmpfs none app && mv program app && exec app/program deadlocks";
    let mut stuck = Stuck::build("gcc", WAITS, &["-O2", "-g"], &format!("unshare -rmpf sh -c '{inside}'"));
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", stuck.pid)).unwrap();
    stuck.pid = children.trim().parse().unwrap();
    let look = stuck.look();
    assert_eq!(look.deadlocks(), DEADLOCKS);
    assert_eq!(look.thread("program")["own_tid"], 1);
    assert_eq!(look.thread("deposit")["wait"]["symbol"], "checking+0x28");
    look.assert_calls("deposit", "take < lock < transfer");
}

#[test]
#[ignore = "needs musl"]
fn a_program_with_musl_has_its_frames_and_no_owners_with_ptrace() {
    for linking in ["-static", "-pie"] {
        let look = Stuck::build("musl-gcc", WAITS, &["-O2", "-g", linking], "./program deadlocks").look();
        let wait = &look.thread("deposit")["wait"];
        assert_eq!(
            json!([wait["kind"], wait["symbol"], wait["holder"]]),
            json!(["futex", "checking+0x2c", null])
        );
        look.assert_calls("deposit", "take < lock < transfer");
    }
}
