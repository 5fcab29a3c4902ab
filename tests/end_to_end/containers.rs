//! Names for processes whose files are not at their paths: in a container, or after an upgrade.

use crate::harness::*;

const SERVED: [(&str, u64); 4] = [("main", 1), ("serve", 1), ("request", 2), ("leaf", 2)];

#[test]
fn a_live_service_keeps_its_names_when_its_binary_is_replaced() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let sandbox = Sandbox::new();
        sandbox.build("gcc", "tests/programs/service.c", &["-g", HOOKS, build_id]);
        let mut service = Background::start(&mut sandbox.preloaded(&["./program"]));
        service.ask("work 2");
        sandbox.build("gcc", "tests/programs/busy.c", &["-g", HOOKS, build_id]);
        assert_eq!(sandbox.calls(&[]), counts(&SERVED));
        service.signal(libc::SIGKILL);
        service.wait();
        sandbox.cli(&["report"]).ok().says("another build");
    }
}

/// Whether a process has mapped a temporary file that has no name, as the recorder does with its copies.
fn copies_held_by(pid: u32) -> usize {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    maps.lines().filter(|line| line.ends_with("(deleted)")).count()
}

/// A flight recorder first needs names when the container has gone.
#[test]
#[ignore = "needs namespaces"]
fn a_container_has_names_and_can_unmount_its_files_with_namespaces() {
    let sandbox = Sandbox::with("service.c");
    sandbox.shell("objcopy --only-keep-debug program symbols && objcopy --strip-all --add-gnu-debuglink=symbols program && mkdir app").ok();
    let inside = "mount -t tmpfs none app && mv program symbols app && app/program && umount app";
    let record = ["record", "--flight", "1M", "--", "unshare", "-rmpf", "sh", "-c", inside];
    let mut recorder = Background::start(&mut sandbox.cli_command(&record));
    recorder.ask("work 2");
    wait_until("the program and its debug file are copied", || copies_held_by(recorder.pid()) >= 2);
    recorder.ask("work 0");
    assert_eq!(recorder.wait(), 0, "{}", recorder.stderr());
    assert_eq!(sandbox.calls(&[]), counts(&SERVED));
    assert_eq!(sandbox.column("line", &[]).len(), SERVED.len());
}

#[test]
#[ignore = "needs namespaces"]
fn a_perf_map_is_read_from_a_private_tmp_with_namespaces() {
    let sandbox = Sandbox::new();
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        #include <sys/mount.h>
        #include <unistd.h>
        void __cyg_profile_func_enter(void *, void *), __cyg_profile_func_exit(void *, void *);
        int main(void) {
            char path[64], *code = malloc(16);
            if (mount("none", "/tmp", "tmpfs", 0, NULL)) return 1;
            sprintf(path, "/tmp/perf-%d.map", getpid());
            FILE *map = fopen(path, "w");
            fprintf(map, "%lx 10 compiled\n", (unsigned long)code);
            fclose(map);
            __cyg_profile_func_enter(code, NULL);
            __cyg_profile_func_exit(code, NULL);
            puts("ready");
            fflush(stdout);
            getchar();
        }"#;
    sandbox.write("main.c", source);
    sandbox.shell(&format!("gcc {HOOKS} main.c -o program")).ok();
    let preload = format!("LD_PRELOAD={}", SHIM.as_str());
    let mut service = Background::start(sandbox.command("unshare").args([
        "-rmpf",
        "env",
        "TRACER_JIT=1",
        &preload,
        "./program",
    ]));
    service.read_line();
    assert_eq!(sandbox.stacks(&[]), counts(&[("main", 1), ("main;compiled", 1)]));
}
