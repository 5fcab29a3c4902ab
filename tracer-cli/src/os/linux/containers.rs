//! The processes of a run and their files, also where those are in other namespaces or have been replaced.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use tracer_rt::region::Region;

use super::process::{self, mappings, nested_id};

pub const CAN_REACH_PROCESS_FILES: bool = true;

/// Our ids for the live processes of a run, or for those that know themselves as `only`. An id counts only if its
/// process has the ring file mapped, since it may be a stranger's by now, or in this namespace.
pub fn processes_of_run(region: &Region, only: Option<u32>) -> Vec<u32> {
    let (mut own_ids, mut has_nested) = (Vec::new(), super::System::of(region.preface()).foreign);
    for ring in region.pool().rings_in_use() {
        if let Some((owner, _)) = ring.owner()
            && only.is_none_or(|pid| pid == owner.pid)
        {
            own_ids.push(owner.pid);
            has_nested |= ring.foreign.load(Relaxed) != 0;
        }
    }
    let mut pids = own_ids.clone();
    if has_nested {
        pids.extend(
            process::all().into_iter().filter(|&pid| nested_id(pid).is_some_and(|id| own_ids.contains(&id))),
        );
    }
    pids.sort_unstable();
    pids.dedup();
    let Some(ring_file) = ring_file_of(region) else { return Vec::new() };
    pids.retain(|&pid| pid != std::process::id() && process::has_mapped(pid, &ring_file));
    pids
}

/// Its device and inode. On some file systems a map has other device numbers than `stat` gives, so these are our map's.
pub fn ring_file_of(region: &Region) -> Option<(String, u64)> {
    let header = std::ptr::from_ref(region.header()).addr() as u64;
    mappings(std::process::id()).ok()?.into_iter().find(|it| it.addresses.contains(&header))?.file
}

/// The folder that a process sees as `/`.
pub fn root_of(pid: u32) -> PathBuf {
    format!("/proc/{pid}/root").into()
}

/// Paths that lead to the files whose code a process has mapped. Not all of them need work.
pub fn code_files(pid: u32) -> Vec<PathBuf> {
    let mappings = mappings(pid).unwrap_or_default();
    mappings.iter().filter(|it| it.is_code && it.file.is_some()).flat_map(|it| it.paths(pid)).collect()
}

/// The folder that a live process of the run has as `/tmp`, if that is not ours. `pid` is its own id for itself.
pub fn private_tmp(region: &Region, pid: u32) -> Option<PathBuf> {
    // Processes of different containers can have the same id, and then there is no telling whose is meant.
    let &[process] = &processes_of_run(region, Some(pid))[..] else { return None };
    let identity = |folder: &Path| folder.metadata().ok().map(|status| (status.dev(), status.ino()));
    let folder = root_of(process).join("tmp");
    (Some(identity(&folder)?) != identity(Path::new("/tmp"))).then_some(folder)
}
