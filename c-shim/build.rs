//! Compiles tracer-rt and this crate into the shared library, which the ordinary build then embeds.
//!
//! Cargo cannot yet depend on a built library, and this way also works from git and from packaged crates.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"))
}

/// The flags are the same in every profile: a hook must be fast and use little stack.
fn rustc(wrapper: Option<String>, source: &Path, output: &Path) -> Command {
    let mut command = Command::new(wrapper.clone().unwrap_or_else(|| variable("RUSTC")));
    command.args(wrapper.map(|_| variable("RUSTC")));
    command.arg(source).arg("-o").arg(output).args(["--edition=2024", "--target", &variable("TARGET")]);
    command.args(["-Copt-level=3", "-Cpanic=abort", "-Ccodegen-units=1", "-Cforce-unwind-tables=yes"]);
    command.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    command
}

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{messages}");
    messages.lines().for_each(|line| println!("cargo::warning={line}"));
}

fn main() {
    let out = PathBuf::from(variable("OUT_DIR"));
    let runtime_source = variable("DEP_TRACER_RT_SOURCE");
    println!("cargo::rustc-check-cfg=cfg(preloaded)");
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed={runtime_source}");
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");

    let runtime = out.join("libtracer_rt.rlib");
    run(rustc(None, &Path::new(&runtime_source).join("lib.rs"), &runtime)
        .args(["--crate-name=tracer_rt", "--crate-type=rlib"]));

    // Under `cargo clippy` the wrapper is clippy, which would not see the library's code otherwise.
    let clippy = env::var("RUSTC_WORKSPACE_WRAPPER").ok().filter(|wrapper| wrapper.contains("clippy"));
    let lints = clippy.as_ref().map(|_| "-Dclippy::undocumented_unsafe_blocks");
    run(rustc(clippy, Path::new("src/lib.rs"), &out.join("library"))
        .args([
            "--crate-name=tracer",
            "--crate-type=cdylib",
            "--cfg=preloaded",
            "-Clto=fat",
            "-Cstrip=debuginfo",
        ])
        .args(["-Clink-arg=-nostartfiles", "-Clink-arg=-Wl,-z,now,-z,nodelete,-Bsymbolic"])
        .args(lints)
        .arg(format!("--extern=tracer_rt={}", runtime.display())));
}
