//! A copy of the sources to build in, uncommitted changes included.
//!
//! To be quick, it starts from a copy of the dependencies that the tests' own build has compiled, and does not
//! optimise our crates. It writes nothing among that build's files.

use std::fs::{self, File};
use std::path::Path;

use crate::harness::*;

/// Cargo names its clone after this.
const FOLDER: &str = "tracer-installing-test";
const BUILD: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/installing");
/// For `find`: what cargo has made of our own crates.
const OURS: &str = r"\( -name '*tracer[-_]*' -o -name '*c[-_]shim*' -o -name 'end_to_end*' \)";
const ARTEFACTS: &str = "find deps build .fingerprint -mindepth 1 -maxdepth 1";

pub struct Checkout<'a> {
    sandbox: &'a Sandbox,
    /// The copies take turns in one build folder.
    _turn: File,
}

impl Checkout<'_> {
    pub fn new(sandbox: &Sandbox) -> Checkout<'_> {
        fs::create_dir_all(Path::new(BUILD).join("debug")).unwrap();
        let turn = File::open(BUILD).unwrap();
        turn.lock().unwrap();
        fs::create_dir(sandbox.path(FOLDER)).unwrap();
        let checkout = Checkout { sandbox, _turn: turn };
        checkout.run(&format!(
            r#"(cd "$REPOSITORY" && git ls-files -z --cached --others --exclude-standard |
                tar -c --null --ignore-failed-read -T -) | tar -xm --no-same-owner
            export GIT_CONFIG_GLOBAL=/dev/null
            git init --quiet
            git add --all
            git -c user.name=test -c user.email= commit --quiet --message=Copy
            cd "$(dirname "$CLI")"
            {ARTEFACTS} ! {OURS} -exec cp -au --parents -t "$CARGO_BUILD_BUILD_DIR/debug" {{}} +"#
        ));
        checkout.forget_our_crates();
        checkout
    }

    /// Runs a script in the copy, and expects each of its commands to succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> Ran {
        let mut bash = self.sandbox.command("bash");
        bash.args(["-euo", "pipefail", "-c", &format!("umask 022; {script}")]);
        bash.current_dir(self.sandbox.path(FOLDER)).env("REPOSITORY", repository("")).env("CLI", CLI);
        bash.env("CARGO_BUILD_BUILD_DIR", BUILD).env("CARGO_TARGET_DIR", self.sandbox.path("target"));
        bash.envs([
            ("CARGO_NET_OFFLINE", "true"),
            ("CARGO_TERM_COLOR", "never"),
            ("CARGO_INCREMENTAL", "0"),
            ("CARGO_PROFILE_DEV_OPT_LEVEL", "0"),
            ("CARGO_PROFILE_DEV_DEBUG", "false"),
        ]);
        run(&mut bash).ok()
    }

    fn forget_our_crates(&self) {
        let script = format!("cd debug && {ARTEFACTS} {OURS} -exec rm -rf {{}} +");
        run(self.sandbox.command("bash").args(["-c", &script]).current_dir(BUILD)).ok();
    }

    /// Takes away the sources and all that was built from them.
    pub fn remove(self) {
        self.sandbox.shell(&format!("rm -rf {FOLDER} target")).ok();
        self.forget_our_crates();
    }
}
