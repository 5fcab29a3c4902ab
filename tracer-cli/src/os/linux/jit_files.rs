//! Where JIT engines leave their files for `perf`.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tracer_rt::region::Region;

/// File times come from a coarser clock.
const FILE_TIME_SLACK: Duration = Duration::from_secs(2);

pub fn perf_map_path(region: &Region, pid: u32) -> Option<PathBuf> {
    Some(super::containers::private_tmp(region, pid).unwrap_or("/tmp".into()).join(format!("perf-{pid}.map")))
}

/// An engine keeps its dump mapped. Once it has ended, that can be in one of `folders`, or where LLVM puts it.
pub fn jitdump_places(pid: u32, folders: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let name = format!("jit-{pid}.dump");
    let paths = super::process::mappings(pid).unwrap_or_default().into_iter().map(|mapping| mapping.path);
    let mapped: Vec<_> = paths.filter(|path| path.ends_with(&name)).collect();
    let of_llvm =
        folders.iter().flat_map(|folder| fs::read_dir(folder.join(".debug/jit"))).flatten().flatten();
    let folders = folders.iter().cloned().chain(["/tmp".into()]).chain(of_llvm.map(|entry| entry.path()));
    mapped.into_iter().chain(folders.map(move |folder| folder.join(&name)))
}

/// Anyone can write to /tmp, and an earlier process may have had the same id.
pub fn open_jit_file(path: &Path, pid: u32, run_start_wall_ns: u64) -> Option<File> {
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path).ok()?;
    let (status, user) = (file.metadata().ok()?, rustix::process::geteuid().as_raw());
    // A process that was attached to is older than the run.
    let run_start = UNIX_EPOCH + Duration::from_nanos(run_start_wall_ns);
    let start = super::process::age(pid).map_or(run_start, |age| run_start.min(SystemTime::now() - age));
    let is_of_run = status.modified().ok()? + FILE_TIME_SLACK >= start;
    // Root may trace a program that becomes another user.
    (status.is_file() && is_of_run && (user == 0 || [0, user].contains(&status.uid()))).then_some(file)
}
