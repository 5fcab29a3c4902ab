//! What the fuzzer in `fuzz/` runs. Each target takes any bytes, and panics if a promise is broken.

mod binaries;
#[cfg(target_arch = "x86_64")]
mod linux_x86_64;
mod plans;
mod reading;
mod requests;
#[cfg(test)]
mod tests;
mod texts;
mod traces;
mod values;

use std::path::Path;
use std::sync::LazyLock;

use crate::trace::Trace;

pub struct Target {
    pub run: fn(&[u8]),
    pub format: Format,
}

/// What a mutator has to keep intact for an input to get past the first checks.
#[derive(Clone, Copy)]
pub enum Format {
    /// It is read from start to end, so bytes may be inserted and removed.
    Sequence,
    /// Its parts are found by their offsets.
    FixedOffsets,
    /// It is a file of blocks, with checksums and compressed columns.
    Records,
}

pub fn target(name: &str) -> Option<Target> {
    use Format::*;
    let (run, format): (fn(&[u8]), _) = match name {
        "blocks" => (traces::blocks, Records),
        "captures" => (values::captures, Sequence),
        "commands" => (traces::commands, Records),
        "conditions" => (values::conditions, Sequence),
        "ctf" => (traces::ctf, FixedOffsets),
        "ctf_json" => (texts::ctf_json, Sequence),
        "elf" | "pe" => (binaries::program, FixedOffsets),
        "jitdump" => (texts::jitdump, Sequence),
        "names" => (texts::names, Sequence),
        "options" => (texts::options, Sequence),
        "patterns" => (texts::patterns, Sequence),
        "pdb" => (binaries::pdb, FixedOffsets),
        "perf_map" => (texts::perf_map, Sequence),
        #[cfg(target_arch = "x86_64")]
        "perf_records" => (linux_x86_64::perf_records, Sequence),
        "plans" => (plans::plans, FixedOffsets),
        #[cfg(target_arch = "x86_64")]
        "proc_files" => (linux_x86_64::proc_files, Sequence),
        "recipes" => (values::recipes, Sequence),
        "requests" => (requests::request, Sequence),
        "rings" => (traces::rings, FixedOffsets),
        #[cfg(target_arch = "x86_64")]
        "seccomp" => (linux_x86_64::seccomp, Sequence),
        "signatures" => (values::signatures, Sequence),
        "stack_maps" => (texts::stack_maps, Sequence),
        "stored_plans" => (plans::stored_plans, FixedOffsets),
        "stream" => (traces::stream, Records),
        "symbol_stores" => (texts::symbol_stores, Sequence),
        "tsdl" => (texts::tsdl, Sequence),
        "unwinder" => (binaries::unwinder, FixedOffsets),
        #[cfg(target_arch = "x86_64")]
        "waits" => (linux_x86_64::waits, Sequence),
        _ => return None,
    };
    Some(Target { run, format })
}

/// Work that other threads take makes coverage differ from run to run.
pub fn use_one_thread() {
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
}

/// A new folder with these files.
fn folder<'a>(files: impl IntoIterator<Item = (impl AsRef<Path>, &'a [u8])>) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.into_iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

fn in_repository(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// A small trace with values, samples, waits and flows, for the targets whose input is a question about one.
static EXAMPLE: LazyLock<Trace> = LazyLock::new(|| {
    crate::open::open(&in_repository("tests/fixtures/v2/patched/finished"), &Default::default()).unwrap()
});
