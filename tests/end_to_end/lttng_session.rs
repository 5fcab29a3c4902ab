//! An LTTng session daemon of a test's own.

use std::ops::Deref;
use std::process::Command;

use crate::harness::*;

pub const PROVIDER: &str = "LD_PRELOAD=liblttng-ust-cyg-profile.so.1";
pub const CREATE: &str = "create test --output=session";
/// A channel that loses nothing.
/// Even a blocking channel discards events if it wraps around to a writer that has been preempted.
pub const CHANNEL: &str =
    "enable-channel -u --subbuf-size=128k --num-subbuf=128 --blocking-timeout=inf calls";
pub const CALLS: &str = "enable-event -u -c calls lttng_ust_cyg_profile*";
pub const STATE: &str = "enable-event -u -c calls lttng_ust_statedump:*,lttng_ust_lib:*";
pub const IDS: &str = "add-context -u -t vpid -t vtid -t procname";
/// A session that writes to `session`.
pub const USUAL: [&str; 6] = [CREATE, CHANNEL, CALLS, STATE, IDS, "start"];

/// Root would ignore `LTTNG_HOME`, and use the machine's daemon. So the daemon and the programs run as nobody.
fn unprivileged(sandbox: &Sandbox, home: &Sandbox, words: &[&str]) -> Command {
    // SAFETY: it takes no arguments.
    let is_root = unsafe { libc::geteuid() } == 0;
    let mut command = sandbox.command(if is_root { "setpriv" } else { "env" });
    if is_root {
        std::os::unix::fs::chown(sandbox.path("."), Some(65534), Some(65534)).unwrap();
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups", "env"]);
    }
    command.env("LTTNG_HOME", home.path("")).env("HOME", home.path("")).env_remove("XDG_CACHE_HOME");
    // A program starts without LTTng if the daemon keeps it waiting for longer.
    command.env("LTTNG_UST_REGISTER_TIMEOUT", "200000").env("LTTNG_UST_ALLOW_BLOCKING", "1").args(words);
    command
}

pub struct Lttng {
    /// It is killed with its helpers. Asked to stop with a session still active, it can wait for ever.
    _daemon: Background,
    home: Sandbox,
}

impl Deref for Lttng {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.home
    }
}

impl Lttng {
    pub fn start(home: Sandbox) -> Lttng {
        let daemon = Background::start(&mut unprivileged(&home, &home, &["lttng-sessiond", "--no-kernel"]));
        let lttng = Lttng { _daemon: daemon, home };
        wait_until("the daemon answers", || run(&mut lttng.as_user(&["lttng", "-n", "list"])).status == 0);
        lttng
    }

    /// A command whose programs find this daemon. It may begin with variables.
    pub fn as_user(&self, words: &[&str]) -> Command {
        unprivileged(&self.home, &self.home, words)
    }

    /// A path to `tracer-cli`, as the checkout may be out of that user's reach.
    pub fn reachable_cli(&self) -> String {
        let cli = self.path("tracer-cli");
        if !cli.exists() && std::fs::hard_link(CLI, &cli).is_err() {
            std::fs::copy(CLI, &cli).unwrap();
        }
        cli.to_str().unwrap().into()
    }

    /// `record --lttng`, in any sandbox.
    pub fn forwarding(&self, sandbox: &Sandbox, program: &[&str]) -> Command {
        unprivileged(
            sandbox,
            &self.home,
            &[&[&self.reachable_cli(), "record", "--lttng", "--"], program].concat(),
        )
    }

    /// Runs `lttng` with each line.
    #[track_caller]
    pub fn control(&self, lines: &[&str]) {
        for line in lines {
            run(self.as_user(&["lttng", "--no-sessiond"]).args(line.split(' '))).ok();
        }
    }

    /// Replaces `session` with a session around one command, and returns how that went.
    #[track_caller]
    pub fn trace(&self, setup: &[&str], command: &mut Command) -> Ran {
        let _ = std::fs::remove_dir_all(self.path("session"));
        self.control(setup);
        let ran = run(command);
        self.control(&["destroy"]);
        ran
    }

    /// Traces `./program` with LTTng alone.
    #[track_caller]
    pub fn trace_program(&self, setup: &[&str], arguments: &[&str]) -> Ran {
        self.trace(setup, self.as_user(&[PROVIDER, "./program"]).args(arguments)).ok()
    }
}
