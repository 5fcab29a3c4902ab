//! What only works on Linux. Each says so when it is asked for.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use tracer_rt::region::Region;

pub fn require_linux(option: &str) -> Result<()> {
    bail!("{option} only works on Linux")
}

pub fn trusted_seccomp_filters() -> u32 {
    0
}

pub fn install_static_library(_: crate::os::Width) -> Result<PathBuf> {
    bail!("--static only works on Linux; here, link with the file that --import-library prints")
}

pub fn plan_folder() -> Result<PathBuf> {
    bail!("--patch and --library-calls only work on Linux")
}

pub fn check_is_process(_: u32) -> Result<()> {
    bail!("attaching by process id only works on Linux; give the path of its trace")
}

pub fn trace_of_process(pid: u32) -> Result<PathBuf> {
    check_is_process(pid).map(|()| PathBuf::new())
}

pub fn program_of(_: u32) -> PathBuf {
    PathBuf::new()
}

pub fn has_memory(_: u32) -> bool {
    false
}

pub fn lttng_variables(_: &Path, _: &dyn Fn(&str)) -> Result<Vec<(&'static str, Option<OsString>)>> {
    bail!("--lttng only works on Linux")
}

pub fn changes_user(_program: &Path) -> bool {
    false
}

/// Windows has no `/proc`, and does not let the file of a loaded module be replaced.
pub const CAN_REACH_PROCESS_FILES: bool = false;

pub fn processes_of_run(_: &Region, _only: Option<u32>) -> Vec<u32> {
    Vec::new()
}

pub fn thread_cpu_ns(_pid: u32, _tid: u32) -> Option<u64> {
    None
}

pub fn root_of(_pid: u32) -> PathBuf {
    PathBuf::new()
}

pub fn code_files(_pid: u32) -> Vec<PathBuf> {
    Vec::new()
}

/// Engines only write files for `perf` on Linux.
pub fn perf_map_path(_: &Region, _pid: u32) -> Option<PathBuf> {
    None
}

pub fn jitdump_places(_pid: u32, _folders: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    std::iter::empty()
}

pub fn open_jit_file(_: &Path, _pid: u32, _run_start_wall_ns: u64) -> Option<std::fs::File> {
    None
}

/// Another process's code, which is never opened here.
pub enum Memory {}

impl Memory {
    pub fn open_if_in_run(_: u32, _: &[u8; 64]) -> Result<Option<Memory>, String> {
        Err("that only works on Linux".into())
    }

    pub fn is_alive(&self) -> bool {
        match *self {}
    }

    pub fn read_all<T>(&self, _: u64, _: usize) -> std::io::Result<Vec<T>> {
        match *self {}
    }

    pub fn write_code(&self, _: u64, _: u8) -> Result<bool, String> {
        match *self {}
    }

    pub fn is_mapped_from(&self, _: u64, _: &Path) -> bool {
        match *self {}
    }
}

pub fn command_line(_: u32) -> Vec<String> {
    Vec::new()
}

pub fn is_running(_: u32) -> bool {
    false
}

pub fn forbid_others_to_write(_: &Path) {}
