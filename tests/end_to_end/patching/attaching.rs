//! `attach` and `profile --pid`, on a process that has no shim.

use std::time::Duration;

use super::*;

const SLEEPER: &str = "never_wake;wait_for_events";

struct Service {
    process: Background,
    pid: String,
    /// Its answer to `state` before anything has attached.
    first_state: String,
}

fn built() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", &source("attached.cpp"), &["-O2", "-g"]);
    sandbox.build("gcc", &source("attached_plugin.c"), &["-O2", "-shared", "-fPIC", "-o", "libplugin.so.1"]);
    sandbox
}

impl Service {
    fn start(sandbox: &Sandbox, command: &str) -> Service {
        let mut process = Background::start(sandbox.command("sh").args(["-c", &format!("exec {command}")]));
        assert_eq!(process.read_line(), "ready");
        Service { pid: process.pid().to_string(), first_state: process.ask("state"), process }
    }

    /// Returns once it is attached.
    fn attach(&self, sandbox: &Sandbox, options: &str) -> Background {
        let attach = self.begin_to_attach(sandbox, options);
        wait_until("it is attached", || {
            attach.stderr().contains("attached") || attach.stderr().contains("error")
        });
        assert!(attach.stderr().contains("attached"), "{}", attach.stderr());
        attach
    }

    fn begin_to_attach(&self, sandbox: &Sandbox, options: &str) -> Background {
        let arguments: Vec<_> = ["attach", &self.pid].into_iter().chain(options.split(' ')).collect();
        Background::start(sandbox.cli_command(&arguments).env("TRACER_CHECK_EXITS", "1"))
    }

    fn attach_briefly(&self, sandbox: &Sandbox, options: &str) -> Ran {
        sandbox.shell(&format!("$CLI attach {} --duration 1ms {options}", self.pid))
    }

    /// It answers before it is back in `read_command`.
    fn wait_until_reading(&self) {
        let (path, reading) = (format!("/proc/{}/syscall", self.pid), format!("{} 0x0 ", libc::SYS_read));
        wait_until("it reads its input", || std::fs::read_to_string(&path).unwrap().starts_with(&reading));
    }

    #[track_caller]
    fn assert_as_it_was(&mut self) {
        assert_eq!([self.process.ask("alive"), self.process.ask("request")], ["ok", "ok"]);
        assert_eq!(self.process.ask("state"), self.first_state);
        assert!(!mappings(&self.pid).contains("/rings"));
    }
}

fn mappings(pid: &str) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap()
}

/// Returns what it has said.
#[track_caller]
fn let_go(mut attach: Background) -> String {
    attach.signal(libc::SIGINT);
    assert_eq!(attach.wait(), 0, "{}", attach.stderr());
    attach.stderr()
}

#[track_caller]
fn assert_has_path(paths: &Counts, wanted: &str) {
    assert!(paths.keys().any(|path| path.contains(wanted)), "{wanted} is not in {paths:#?}");
}

#[test]
fn stacks_start_at_main_and_the_process_is_left_as_it_was_with_ptrace() {
    let sandbox = built();
    let mut service = Service::start(&sandbox, "./program");
    for _ in 0..2 {
        let attach = service.attach(&sandbox, "--patch");
        assert!(service.process.ask("state").starts_with("changed"));
        for command in ["request", "request", "thread"] {
            service.process.ask(command);
        }
        service.wait_until_reading();
        let said = let_go(attach);
        assert!(said.contains("put its code back") && !said.contains("warning"), "{said}");
        service.assert_as_it_was();

        assert_balanced(&sandbox);
        let stacks = sandbox.stacks(&[]);
        assert_eq!(stacks["main;serve;handle;catch_and_jump;fail"], 2);
        assert_eq!(stacks["main;serve;handle;catch_and_jump;mix"], 2);
        assert_eq!(sandbox.calls(&[])["handle"], 3);
        assert_has_path(&sandbox.folded(&[]), SLEEPER);
        assert_eq!(sandbox.open_calls(&["--thread", &service.pid]), ["main", "serve", "read_command"]);
    }
}

#[test]
fn a_library_call_that_is_under_way_is_an_open_call_with_ptrace() {
    let sandbox = built();
    let mut service = Service::start(&sandbox, "./program");
    let attach = service.attach(&sandbox, "--library-calls --patch=never_wake");
    service.process.ask("slow");
    let_go(attach);
    assert_has_path(&sandbox.folded(&[]), "never_wake;epoll_wait");
    assert!(sandbox.column("total_ns", &[])["usleep"] >= 30_000_000);
    assert_balanced(&sandbox);
    service.assert_as_it_was();
}

#[test]
fn later_children_and_libraries_are_followed_and_let_go_of_with_ptrace() {
    let sandbox = built();
    let mut service = Service::start(&sandbox, "./program");
    let attach = service.attach(&sandbox, "--patch --patch=plugin_*");
    service.process.ask("plugin");
    let child = service.process.ask("fork");
    assert!(mappings(&child).contains("/rings"));
    let_go(attach);
    assert!(!mappings(&child).contains("/rings"));
    assert_eq!(sandbox.stacks(&[])["main;serve;call_plugin;plugin_double;plugin_add"], 1);
    assert_eq!(sandbox.stacks(&["--pid", &child])["main;serve;fork_handler;handle"], 1);
    service.process.ask("plugin");
    service.assert_as_it_was();
}

#[test]
fn the_terminal_cannot_suspend_an_attach_and_the_end_of_the_process_is_said_with_ptrace() {
    let sandbox = built();
    let mut service = Service::start(&sandbox, "./program");
    let mut attach = service.attach(&sandbox, "--patch");
    // The kernel drops the signal in an orphaned process group, so sending one would prove nothing.
    let status = std::fs::read_to_string(format!("/proc/{}/status", attach.pid())).unwrap();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:\t")).unwrap();
    assert_eq!(u64::from_str_radix(ignored, 16).unwrap() >> (libc::SIGTSTP - 1) & 1, 1);
    service.process.signal(libc::SIGKILL);
    assert_eq!(attach.wait(), 0);
    assert!(attach.stderr().contains(&format!("process {} has ended", service.pid)), "{}", attach.stderr());
    service.attach_briefly(&sandbox, "--patch").refuses("is a zombie");
    service.process.wait();
}

#[test]
fn a_trigger_keeps_a_slow_request_with_ptrace() {
    let sandbox = built();
    let mut service = Service::start(&sandbox, "./program");
    let attach = service.attach(&sandbox, "--patch --flight 1M --trigger handle>20ms");
    service.process.ask("slow");
    let_go(attach);
    assert!(sandbox.column("max_ns", &[])["handle"] >= 30_000_000);
    service.assert_as_it_was();
}

#[test]
fn a_process_takes_the_patches_of_a_killed_attach_off_by_itself_with_ptrace() {
    let sandbox = built();
    let mut service = Service::start(&sandbox, "./program busy");
    let mut attach = service.attach(&sandbox, "--patch=mix");
    service.attach_briefly(&sandbox, "--patch -o other").refuses("another `attach` is tracing it");
    service.process.ask("alive");
    attach.signal(libc::SIGKILL);
    attach.wait();
    let events = || number(&sandbox.json(&["info"])["events"]);
    wait_until("it writes no more", || {
        let before = events();
        service.process.ask("alive") == "ok" && events() == before
    });
    assert_has_path(&sandbox.stacks(&[]), "mix");
    sandbox.cli(&["attach", &service.pid]).ok().says("removed the patches that an earlier `attach` had left");
    service.assert_as_it_was();
}

#[test]
fn attaching_and_being_killed_at_any_moment_do_no_harm_with_ptrace() {
    let sandbox = built();
    let mut service = Service::start(&sandbox, "./program busy churn expect-kills");
    let options =
        ["--patch", "--patch --patch=module:libc.so --patch=plugin_*", "--patch --library-calls --budget 5%"];
    let mut random = 7u64;
    for round in 0..30 {
        let options = options[round % options.len()];
        if round < 6 {
            service.attach_briefly(&sandbox, options).ok().says("put its code back");
            continue;
        }
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let mut attach =
            service.begin_to_attach(&sandbox, &format!("{options} --duration 1ms -o killed-{round}"));
        // Most of a run is spent before or between its stops, so the kill is aimed at one of those.
        let status = format!("/proc/{}/status", service.pid);
        for is_traced in [true, false].into_iter().cycle().take(1 + 2 * (random >> 40) as usize % 4) {
            let shows_it =
                || std::fs::read_to_string(&status).unwrap().contains("TracerPid:\t0") != is_traced;
            while !shows_it() && !attach.has_ended() {}
        }
        std::thread::sleep(Duration::from_micros((random >> 20) % 3000));
        attach.signal(libc::SIGKILL);
        attach.wait();
        assert_eq!(service.process.ask("alive"), "ok");
    }
    service.attach_briefly(&sandbox, "--patch").ok();
    service.assert_as_it_was();
}

#[test]
fn repeated_attaches_do_not_make_a_process_grow_with_ptrace() {
    let sandbox = built();
    let mut service = Service::start(&sandbox, "./program");
    let mut cycle = || {
        let attach = service.attach(&sandbox, "--patch");
        service.process.ask("thread");
        let_go(attach);
        mappings(&service.pid)
    };
    let after_first = cycle();
    for _ in 0..3 {
        assert_eq!(cycle(), after_first);
    }
}

/// Samples sit under the traced calls, and hot functions have been unpatched.
#[track_caller]
fn assert_is_profiled(sandbox: &Sandbox, pid: &str) {
    let ran = sandbox.shell(&format!("$CLI profile --pid {pid} --duration 1s")).ok();
    let ran = ran.says("put back the original code of").says("wrote flamegraph.svg");
    assert!(!ran.stderr.contains("PID namespace") && !ran.stderr.contains("no name"), "{ran:#?}");
    assert_has_path(&sandbox.folded(&["--weight", "cpu"]), "keep_busy;compute;descend");
    assert_has_path(&sandbox.folded(&[]), SLEEPER);
    // Samples that were not joined to their rings would make threads of their own.
    assert_eq!(sandbox.json(&["info"])["threads"].as_array().unwrap().len(), 7);
}

#[test]
fn profile_attaches_with_ptrace_with_perf() {
    let sandbox = built();
    let mut service = Service::start(&sandbox, "./program busy");
    assert_is_profiled(&sandbox, &service.pid);
    service.assert_as_it_was();
    sandbox.cli(&["profile", "--pid", &service.pid, "--", "true"]).refuses("either one --pid or one program");
    sandbox.cli(&["profile", "--pid", &service.pid, "--crash-trace"]).refuses("as a program starts");
}

#[test]
#[ignore = "needs namespaces"]
fn a_process_in_a_container_is_profiled_from_outside_with_namespaces_with_ptrace_with_perf() {
    let sandbox = built();
    // Its program is in no file of ours, and it can reach neither the trace nor the plans.
    let inside = "mount -t tmpfs none private && mv program private && cd private && mount -t tmpfs none $HOME \
                  && exec ./program busy";
    sandbox.shell("mkdir private home").ok();
    let mut service =
        Service::start(&sandbox, &format!("unshare -rmpf --mount-proc sh -c 'HOME=$PWD/home; {inside}'"));
    service.pid =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", service.pid)).unwrap().trim().into();
    assert_is_profiled(&sandbox, &service.pid);
    service.assert_as_it_was();
}

#[test]
#[ignore = "needs root"]
fn users_and_seccomp_filters_decide_who_may_attach_as_root_with_ptrace() {
    let sandbox = built();
    sandbox.shell("cp $CLI cli && mkdir -m 777 shared").ok();
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let by_nobody = |service: &Service| {
        let attach = format!("./cli attach {} --patch --duration 1ms -o shared/trace", service.pid);
        sandbox.shell(&format!("XDG_CACHE_HOME=$PWD/shared/cache {as_nobody} {attach}"))
    };
    by_nobody(&Service::start(&sandbox, "./program")).refuses("it runs as another user");

    let mut nobodys = Service::start(&sandbox, &format!("{as_nobody} ./program"));
    by_nobody(&nobodys).ok().says("put its code back");
    nobodys.attach_briefly(&sandbox, "--patch").ok().says("put its code back");
    assert_has_path(&sandbox.folded(&[]), SLEEPER);
    nobodys.assert_as_it_was();

    let mut lenient = Service::start(&sandbox, &format!("{as_nobody} ./program filter-fails"));
    by_nobody(&lenient).refuses("it has a seccomp filter");
    let mut strict = Service::start(&sandbox, "./program filter-kills");
    // Only a process without a filter of its own can read another's.
    if std::fs::read_to_string("/proc/self/status").unwrap().contains("Seccomp:\t0") {
        lenient.attach_briefly(&sandbox, "--patch").ok().says("put its code back");
        strict.attach_briefly(&sandbox, "--patch").refuses("may kill it for calling socketpair");
    } else {
        strict.attach_briefly(&sandbox, "--patch").refuses("it has a seccomp filter");
    }
    lenient.assert_as_it_was();
    strict.assert_as_it_was();
}

#[test]
#[ignore = "needs gdb"]
fn a_process_that_a_debugger_has_is_refused_with_ptrace() {
    let sandbox = built();
    let mut service = Service::start(&sandbox, "./program");
    let attach = format!("shell {CLI} attach {} --patch 2>said", service.pid);
    sandbox.shell(&format!("gdb -nx -batch -p {} -ex '{attach}' -ex kill", service.pid)).ok();
    assert!(sandbox.read("said").contains("gdb (process"), "{}", sandbox.read("said"));
    assert!(!sandbox.path("tracer.data").exists());
    service.process.wait();
}

#[test]
fn what_cannot_be_patched_is_refused_or_only_sampled_with_ptrace_with_perf() {
    let sandbox = built();
    for (flag, why) in [("-static", "dynamically linked with glibc"), (HOOKS, "it has hooks")] {
        sandbox.build("gcc", &source("attached.cpp"), &["-O2", flag]);
        let mut service = Service::start(&sandbox, "./program busy");
        service.attach_briefly(&sandbox, "--patch").says(why);
        sandbox.shell(&format!("$CLI profile --pid {} --duration 300ms", service.pid)).ok().says(why);
        assert_has_path(&sandbox.folded(&["--weight", "cpu"]), "keep_busy;compute");
        assert_eq!(service.process.ask("state"), service.first_state);
    }
}
