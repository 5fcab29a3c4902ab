//! The processes of a run and their files, also where those are in other namespaces or have been replaced.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use tracer_rt::region::Region;

use super::process::mappings;

pub const CAN_REACH_PROCESS_FILES: bool = true;

/// The id by which a process in a nested PID namespace knows itself.
fn nested_id(pid: u32) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?;
    ids.split_whitespace().skip(1).last()?.parse().ok()
}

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
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.extend(all.filter(|&pid| nested_id(pid).is_some_and(|id| own_ids.contains(&id))));
    }
    pids.sort_unstable();
    pids.dedup();

    // On some file systems a map has other device numbers than `stat` gives, so ours is what theirs must match.
    let (header, us) = (std::ptr::from_ref(region.header()).addr() as u64, std::process::id());
    let ours = mappings(us).unwrap_or_default().into_iter().find(|it| it.addresses.contains(&header));
    let Some(ring_file) = ours.and_then(|mapping| mapping.file) else { return Vec::new() };
    let has_rings =
        |pid| mappings(pid).is_ok_and(|all| all.iter().any(|it| it.file.as_ref() == Some(&ring_file)));
    pids.retain(|&pid| pid != us && has_rings(pid));
    pids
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
