//! Compiles tracer-rt and this crate into the shared library, which the ordinary build then embeds.
//!
//! Cargo cannot yet depend on a built library, and this way also works from git and from packaged crates.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"))
}

/// Of the user's flags, those that say where the target's libraries are.
fn search_flags() -> Vec<String> {
    let all = variable("CARGO_ENCODED_RUSTFLAGS");
    let all: Vec<_> = all.split('\x1f').collect();
    let is_wanted = |&index: &usize| {
        ["--sysroot", "-L"]
            .iter()
            .any(|flag| all[index].starts_with(flag) || (index > 0 && all[index - 1] == *flag))
    };
    (0..all.len()).filter(is_wanted).map(|index| all[index].to_owned()).collect()
}

/// The flags are the same in every profile: a hook must be fast and use little stack.
fn rustc(wrapper: Option<String>, source: &Path) -> Command {
    let mut command = Command::new(wrapper.clone().unwrap_or_else(|| variable("RUSTC")));
    command.args(wrapper.map(|_| variable("RUSTC")));
    command.arg(source).args([
        "--out-dir",
        &variable("OUT_DIR"),
        "--edition=2024",
        "--target",
        &variable("TARGET"),
    ]);
    command.args(["-Copt-level=3", "-Cpanic=abort", "-Ccodegen-units=1", "-Cforce-unwind-tables=yes"]);
    command.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}"))).args(search_flags());
    command
}

/// Returns what it printed.
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{messages}");
    messages.lines().for_each(|line| println!("cargo::warning={line}"));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// The static library is the same code, with the wrappers hidden: they would clash with a static C library.
fn link_for_linux(library: &mut Command, out: &Path) -> [&'static str; 2] {
    library.args(["--emit=link,obj", "-Ctarget-feature=-crt-static"]);
    if variable("CARGO_CFG_TARGET_ARCH") == "x86_64" {
        // The library says that it suits indirect branch tracking, for which stable Rust has no flag of its own. So
        // functions start with `endbr64`, and there are no jump tables, whose targets would lack it.
        library.arg("-Cllvm-args=-x86-indirect-branch-tracking -min-jump-table-entries=1000000");
    }
    // Before glibc 2.34, thread keys are in a library that a program without threads does not load.
    library.arg("-lpthread");
    run(library.args(["-Clink-arg=-nostartfiles", "-Clink-arg=-Wl,-z,now,-z,nodelete,-Bsymbolic"]));
    let tool = |name: &str| {
        let linker = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".into());
        let mut tool = Command::new(run(Command::new(linker).arg(format!("-print-prog-name={name}"))));
        tool.current_dir(out);
        tool
    };
    // A debugger only finds these if they are global, and no other module does as long as they are not exported.
    let for_debuggers = ["__jit_debug_descriptor", "__jit_debug_register_code"];
    run(tool("objcopy")
        .args(for_debuggers.map(|name| format!("--globalize-symbol={name}")))
        .arg("libtracer.so"));
    let kept = ["__cyg_profile_func_*", "tracer_*", "__gmon_start__"]
        .map(|name| format!("--keep-global-symbol={name}"));
    run(tool("objcopy")
        .args(["--wildcard", "--strip-debug", "--weaken-symbol=__gmon_start__"])
        .args(kept)
        .arg("tracer.o"));
    run(tool("ar").args(["crsD", "libtracer.a", "tracer.o"]));
    ["libtracer.so", "libtracer.a"]
}

/// The DLL has no C runtime, so that it suits programs with any.
fn link_for_windows(library: &mut Command, out: &Path) -> [&'static str; 2] {
    // Forks and saved contexts have their part of the shared code to themselves.
    library.arg("-Adead_code");
    run(library.args(["-Clink-arg=/nodefaultlib", "-Clink-arg=/include:_tls_used", "-Clink-arg=/Brepro"]));
    std::fs::rename(out.join("tracer.dll.lib"), out.join("tracer.lib"))
        .expect("the linker made no import library");
    ["tracer.dll", "tracer.lib"]
}

fn main() {
    let out = PathBuf::from(variable("OUT_DIR"));
    let runtime_source = variable("DEP_TRACER_RT_SOURCE");
    println!("cargo::rustc-check-cfg=cfg(preloaded)");
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");

    let [os, cpu, abi] = ["OS", "ARCH", "ENV"].map(|part| variable(&format!("CARGO_CFG_TARGET_{part}")));
    let link = match (&*os, &*cpu, &*abi) {
        ("linux", "x86_64" | "aarch64", _) => link_for_linux,
        ("windows", "x86_64", "msvc") => link_for_windows,
        _ => {
            let supported = "Linux on x86-64 and aarch64, and x86_64-pc-windows-msvc";
            return println!(
                "cargo::error=the shim is not ported to {}, only to {supported}",
                variable("TARGET")
            );
        }
    };

    run(rustc(None, &Path::new(&runtime_source).join("lib.rs"))
        .args(["--crate-name=tracer_rt", "--crate-type=rlib"])
        .arg(format!("--remap-path-prefix={runtime_source}=tracer-rt/src")));

    // Under `cargo clippy` the wrapper is clippy, which would not see the library's code otherwise.
    let clippy = env::var("RUSTC_WORKSPACE_WRAPPER").ok().filter(|wrapper| wrapper.contains("clippy"));
    let lints = clippy.as_ref().map(|_| "-Dclippy::undocumented_unsafe_blocks");
    let mut library = rustc(clippy, Path::new("src/lib.rs"));
    library.args([
        "--crate-name=tracer",
        "--crate-type=cdylib",
        "--cfg=preloaded",
        "-Clto=fat",
        "-Cstrip=debuginfo",
    ]);
    library.args(lints).arg(format!("--extern=tracer_rt={}", out.join("libtracer_rt.rlib").display()));
    let [shared, archive] = link(&mut library, &out);
    println!("cargo::rustc-env=LIBRARY={shared}");
    println!("cargo::rustc-env=ARCHIVE={archive}");
}
