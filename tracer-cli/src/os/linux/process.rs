//! What `/proc` says of a process.

use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::time::ClockId;

use crate::os::path_from_bytes;
use crate::text;

/// The path of the code that the kernel maps into every process.
pub const VDSO: &str = "[vdso]";

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub is_code: bool,
    pub is_shared: bool,
    pub offset: u64,
    /// The device and inode, unless it is anonymous.
    pub file: Option<(String, u64)>,
    /// As the process sees it.
    pub path: PathBuf,
}

impl Mapping {
    pub fn parse(line: &[u8]) -> Option<Mapping> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let (range, permissions, offset, device, inode) = (field()?, field()?, field()?, field()?, field()?);
        let (number, (start, end)) = (|hex| u64::from_str_radix(hex, 16).ok(), range.split_once('-')?);
        Some(Mapping {
            addresses: number(start)?..number(end)?,
            is_code: permissions.contains('x'),
            is_shared: permissions.contains('s'),
            offset: number(offset)?,
            file: inode.parse().ok().filter(|&inode| inode != 0).map(|inode| (device.to_owned(), inode)),
            path: path_from_bytes(fields.next().unwrap_or_default().trim_ascii_start()),
        })
    }

    /// The path that its file had, even if that has been deleted since.
    pub fn first_path(&self) -> PathBuf {
        let path = self.path.as_os_str().as_encoded_bytes();
        path_from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path))
    }

    /// Paths that may lead to its file, the most familiar first. It may have been replaced, or be in a container.
    pub fn paths(&self, pid: u32) -> Vec<PathBuf> {
        let (Range { start, end }, process) = (&self.addresses, PathBuf::from(format!("/proc/{pid}")));
        let inside = process.join("root").join(self.path.strip_prefix("/").unwrap_or(&self.path));
        let is_program = std::fs::read_link(process.join("exe")).is_ok_and(|program| program == self.path);
        let mut paths = vec![inside, process.join(format!("map_files/{start:x}-{end:x}"))];
        paths.extend(is_program.then(|| process.join("exe")));
        paths
    }

    /// The paths that do lead to its file, which has this inode unless that is 0. The process may have ended by now.
    pub fn paths_to_inode(&self, pid: u32, inode: u64) -> impl Iterator<Item = PathBuf> {
        let is_it = move |status: std::fs::Metadata| status.is_file() && [0, status.ino()].contains(&inode);
        let candidates = self.paths(pid).into_iter().chain([self.first_path()]);
        candidates.filter(move |path| path.metadata().is_ok_and(is_it))
    }
}

/// Empty for a process that has ended.
pub fn mappings(pid: u32) -> io::Result<Vec<Mapping>> {
    let read = |tid| match std::fs::read(format!("/proc/{pid}/task/{tid}/maps")) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => Ok(Vec::new()),
        text => Ok(text?.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect()),
    };
    // The main thread may have ended before the others.
    let tids = [pid].into_iter().chain(std::iter::once_with(|| threads(pid)).flatten());
    tids.map(read)
        .find(|found: &io::Result<Vec<_>>| !found.as_ref().is_ok_and(Vec::is_empty))
        .unwrap_or(Ok(Vec::new()))
}

/// Those of `mappings` that can be run, each with the file that its code is from.
pub fn code_mappings(mappings: &[Mapping]) -> Vec<Mapping> {
    let with_source = |(index, mapping): (usize, &Mapping)| {
        let source = swapped_from(mappings, index).unwrap_or(mapping);
        let offset = source.offset + (mapping.addresses.start - source.addresses.start);
        Mapping { offset, file: source.file.clone(), path: source.path.clone(), ..mapping.clone() }
    };
    mappings.iter().enumerate().filter(|(_, mapping)| mapping.is_code).map(with_source).collect()
}

/// Unpatching swaps a file's pages for anonymous copies, and so do programs that move their code to huge pages. Those
/// lie between two mappings of the file, of which this finds the first.
fn swapped_from(mappings: &[Mapping], index: usize) -> Option<&Mapping> {
    let before = mappings[..=index].iter().rfind(|mapping| mapping.file.is_some())?;
    let after = mappings[index..].iter().find(|mapping| mapping.file.is_some())?;
    let distance = after.addresses.start - before.addresses.start;
    (before.file == after.file && after.offset.wrapping_sub(before.offset) == distance).then_some(before)
}

/// `file` is as [`Mapping::file`] has it.
pub fn has_mapped(pid: u32, file: &(String, u64)) -> bool {
    mappings(pid).is_ok_and(|all| all.iter().any(|mapping| mapping.file.as_ref() == Some(file)))
}

fn ids_in(folder: &str) -> Vec<u32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn all() -> Vec<u32> {
    ids_in("/proc")
}

pub fn threads(pid: u32) -> Vec<u32> {
    ids_in(&format!("/proc/{pid}/task"))
}

/// As the kernel keeps it, filled up with zeros.
pub fn thread_name(pid: u32, tid: u32) -> [u8; 16] {
    let line = std::fs::read(format!("/proc/{pid}/task/{tid}/comm")).unwrap_or_default();
    let name = line.strip_suffix(b"\n").unwrap_or(&line);
    std::array::from_fn(|index| name.get(index).copied().unwrap_or(0))
}

/// The address at which its program has started.
pub fn entry_point(pid: u32) -> Option<u64> {
    let vector = std::fs::read(format!("/proc/{pid}/auxv")).ok()?;
    let mut pairs =
        vector.as_chunks().0.as_chunks().0.iter().map(|pair: &[[u8; 8]; 2]| pair.map(u64::from_ne_bytes));
    pairs.find(|&[kind, _]| kind == libc::AT_ENTRY).map(|[_, address]| address)
}

/// A path that leads to its program's file.
pub fn program_of(pid: u32) -> PathBuf {
    format!("/proc/{pid}/exe").into()
}

/// A thread's name, and the letter of its state.
pub fn status(pid: u32, tid: u32) -> Option<(String, u8)> {
    let line = std::fs::read(format!("/proc/{pid}/task/{tid}/stat")).ok()?;
    let (start, end) =
        (line.iter().position(|&byte| byte == b'(')?, line.iter().rposition(|&byte| byte == b')')?);
    Some((text::decode(line.get(start + 1..end)?), *line.get(end + 2)?))
}

/// How long a thread has been on a CPU, up to the kernel's last tick. `None` if it is gone, or the kernel does not tell.
pub fn thread_cpu_ns(pid: u32, tid: u32) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/schedstat")).ok()?;
    // A kernel that keeps no such statistics gives zeros, even for the number of times that the thread has run.
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [cpu_ns, _, runs, ..] if runs != "0" => cpu_ns.parse().ok(),
        _ => None,
    }
}

/// A number in the `stat` file, counted as in proc(5). The name, which is the second field, can hold any byte.
pub fn stat_field(pid: u32, number: usize) -> Option<u64> {
    let line = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(line.rsplit(|&byte| byte == b')').next()?).ok()?;
    after_name.split_whitespace().nth(number - 3)?.parse().ok()
}

/// How long ago it was started.
pub fn age(pid: u32) -> Option<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    const START_TIME: usize = 22;
    let ticks_since_boot = stat_field(pid, START_TIME)?;
    let started = Duration::from_nanos(ticks_since_boot * TICK.as_nanos() as u64);
    Duration::from_nanos(super::clock(ClockId::Boottime)).checked_sub(started)
}

pub fn is_running(pid: u32) -> bool {
    let runs = |tid| status(pid, tid).is_some_and(|(_, state)| !b"ZX".contains(&state));
    runs(pid) || threads(pid).into_iter().any(runs)
}

pub fn command_line(pid: u32) -> Vec<String> {
    let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    words.split_inclusive(|&byte| byte == 0).map(text::decode_padded).collect()
}

/// A line of a thread's `status` file, without its name.
pub fn status_field(tid: u32, name: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}

/// The process that a thread is part of.
pub fn of_thread(tid: u32) -> Option<u32> {
    status_field(tid, "Tgid")?.parse().ok()
}

/// The id by which a thread in a nested PID namespace knows itself.
pub fn nested_id(tid: u32) -> Option<u32> {
    namespace_ids(tid).into_iter().skip(1).next_back()
}

/// A thread's id in our PID namespace, and then in each that is nested in that, down to its own.
pub fn namespace_ids(tid: u32) -> Vec<u32> {
    status_field(tid, "NSpid")
        .unwrap_or_default()
        .split_whitespace()
        .filter_map(|id| id.parse().ok())
        .collect()
}

/// How often a thread has left a CPU.
pub fn context_switches(pid: u32, tid: u32) -> Option<u64> {
    let status = std::fs::read(format!("/proc/{pid}/task/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let counts = status.lines().filter_map(|line| line.split_once("voluntary_ctxt_switches:"));
    counts.map(|(_, count)| count.trim().parse::<u64>().ok()).sum()
}

/// Those of all its threads. Empty if the kernel does not list them.
pub fn children(pid: u32) -> Vec<u32> {
    let read = |tid| std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).ok();
    let lists: String = threads(pid).into_iter().filter_map(read).collect();
    lists.split_whitespace().filter_map(|id| id.parse().ok()).collect()
}

pub fn check_is_process(pid: u32) -> Result<()> {
    let owner = of_thread(pid).filter(|_| is_running(pid));
    let zombie = if status(pid, pid).is_some() { " any more: it has ended, and is a zombie" } else { "" };
    let owner = owner.with_context(|| format!("there is no process {pid}{zombie}"))?;
    ensure!(owner == pid, "{pid} is a thread of process {owner}; give that");
    Ok(())
}

/// As a `vfork` child does with its parent.
pub fn share_memory(first: u32, second: u32) -> bool {
    const KCMP_VM: i32 = 1;
    // SAFETY: it only compares.
    unsafe { libc::syscall(libc::SYS_kcmp, first, second, KCMP_VM, 0, 0) == 0 }
}

#[cfg(test)]
#[test]
fn a_mapping_keeps_the_spaces_in_its_path() {
    let mapping = Mapping::parse(b"1000-3000 r-xp 00002000 fe:01 77       /my lib.so").unwrap();
    assert_eq!((mapping.addresses, mapping.offset, mapping.is_code), (0x1000..0x3000, 0x2000, true));
    assert_eq!((mapping.file, mapping.path), (Some(("fe:01".into(), 77)), "/my lib.so".into()));
    assert_eq!(Mapping::parse(b"1000-3000 rw-p 00000000 00:00 0").unwrap().file, None);
}
