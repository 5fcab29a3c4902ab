//! What the targets in `fuzz/` run. Each takes any bytes, and panics if a promise is broken.

mod plans;
mod reading;
#[cfg(test)]
mod tests;
mod texts;
mod traces;

pub use plans::plans;
pub use texts::{ctf_json, jitdump, names, options, patterns, perf_map, stack_maps, tsdl};
pub use traces::{blocks, ctf, rings, stream};

/// A new folder with these files.
fn folder<'a>(files: impl IntoIterator<Item = (impl AsRef<std::path::Path>, &'a [u8])>) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.into_iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    folder
}
