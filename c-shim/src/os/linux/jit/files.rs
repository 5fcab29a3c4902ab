//! Names from the files that an engine writes for `perf`. They are read on demand, without a lock or an allocation.

use core::fmt::Write;

use tracer_rt::jit::files::{last_in_dump, last_in_perf_map};
use tracer_rt::log::Kind;
use tracer_rt::region::Region;

use super::Function;
use crate::os::linux::symbol_table::{MappedFile, find_mapping};
use crate::os::{self, System, environment, sys};
use crate::text::{Path, Text};

/// File times come from a coarser clock.
const FILE_TIME_SLACK_NS: u64 = 2_000_000_000;

/// Tells readers that the files are wanted, and where a jitdump may be once its process has gone.
#[inline(never)]
pub fn log_folders(region: &Region) {
    for folder in [environment::get("JITDUMPDIR"), environment::get("HOME"), Some(b".")].into_iter().flatten()
    {
        let mut path = Path::new();
        os::make_absolute(&mut path, folder);
        region.intern(&System, Kind::JitFolder, &[path.bytes()]);
    }
}

/// The function that is at `address` now. `path` is a buffer, which `show` gets back.
pub fn in_files<T>(address: u64, path: &mut Path, show: impl FnOnce(&mut Path, Function) -> T) -> Option<T> {
    let (started, pid) = (super::listening_since()?, os::current_thread().pid);
    let (mut dump_name, mut map_name) = (Text::<32>::new(), Text::<32>::new());
    let _ = (write!(dump_name, "/jit-{pid}.dump"), write!(map_name, "/tmp/perf-{pid}.map"));
    // An engine keeps its dump mapped, so that `perf` finds it.
    let dump = find_mapping(path, |_, path| path.ends_with(dump_name.bytes()));
    let dump = dump.and_then(|()| MappedFile::open(path.c_str()));
    // Anyone can write to /tmp, and an earlier process may have had our id.
    let map = MappedFile::open(map_name.c_str()).filter(|(_, status)| {
        status.modified_ns.saturating_add(FILE_TIME_SLACK_NS) >= started && sys::is_own_or_roots(status)
    });
    let found = dump.as_ref().and_then(|(file, _)| last_in_dump(file.bytes(), address));
    let (addresses, name) = found.or_else(|| last_in_perf_map(map.as_ref()?.0.bytes(), address))?;
    Some(show(path, Function { addresses, name, is_published: false }))
}
