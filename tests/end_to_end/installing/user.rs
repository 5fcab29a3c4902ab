//! Someone with no rights and a bare environment, for whom the tracer is installed in the sandbox's `prefix`.

use crate::harness::*;

/// The calls of `tests/programs/linked.c`, when it has hooks.
pub fn all_calls() -> Counts {
    counts(&[("main", 1), ("main;leaf", 2), ("main;nap", 1), ("main;nap;leaf", 1)])
}

pub struct User<'a>(&'a Sandbox);

impl User<'_> {
    /// Works in the sandbox's `work`, which has `linked.c` and `consumer`.
    pub fn new(sandbox: &Sandbox) -> User<'_> {
        let sources = repository("tests/programs");
        sandbox.shell(&format!("mkdir work && cp -r '{sources}'/{{linked.c,consumer}} work")).ok();
        sandbox.shell("((EUID)) || chown -R 65534:65534 work").ok();
        User(sandbox)
    }

    /// Runs a script with `$PREFIX` set and no `$HOME`, and expects each of its commands to succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> Ran {
        // SAFETY: it has no arguments and cannot fail.
        let is_root = unsafe { libc::geteuid() } == 0;
        let mut command = self.0.command(if is_root { "setpriv" } else { "env" });
        if is_root {
            command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
        }
        let prefix = self.0.path("prefix");
        command.env_clear().env("PATH", format!("{}/bin:/usr/local/bin:/usr/bin:/bin", prefix.display()));
        command.env("PREFIX", prefix).current_dir(self.0.path("work"));
        run(command.args(["bash", "-euo", "pipefail", "-c", script])).ok()
    }

    /// Checks a flamegraph of `linked.c`, weighted by calls.
    #[track_caller]
    pub fn has_drawn(&self, name: &str) {
        let svg = self.0.read(&format!("work/{name}"));
        let titles = svg.split("<title>").skip(1).filter_map(|rest| rest.split_once(" calls"));
        let mut frames: Vec<_> = titles.map(|(frame, _)| frame).collect();
        frames.sort();
        assert_eq!(frames, ["all (5", "leaf (1", "leaf (2", "main (5", "nap (2"]);
    }

    pub fn draws_with_any_home(&self) {
        self.run("mkdir -m 755 usual; mkdir -m 555 read-only");
        for home in ["export HOME=$PWD/usual", "export HOME=$PWD/read-only", "export HOME=$PWD/missing", ""] {
            let ran = self.run(&format!(
                r#"{home}
                rm -f flamegraph.svg preloaded.svg
                gcc -O2 -finstrument-functions -I"$(tracer-cli shim --include-dir)" linked.c -o program
                tracer-cli flamegraph --weight calls -- ./program
                TRACER_OUTPUT=preloaded LD_PRELOAD=$(tracer-cli shim) ./program
                tracer-cli flamegraph --weight calls preloaded -o preloaded.svg"#
            ));
            assert_eq!(ran.clean().stdout, "forked\nforked\n", "{home}");
            self.has_drawn("flamegraph.svg");
            self.has_drawn("preloaded.svg");
        }
        assert!(self.0.list("work/read-only").is_empty() && !self.0.path("work/missing").exists());
    }
}
