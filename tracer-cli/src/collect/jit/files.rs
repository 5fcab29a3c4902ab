//! Names from one process's jitdump and perf map, which may still be growing.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_rt::jit::files::{DumpEvent, DumpHeader, DumpRecord, perf_map_line};
use tracer_rt::jit::journal::LIVE;
use tracer_rt::region::Region;

use super::history::{History, Lookup, Mapping};
use crate::{os, text};

const READ_BYTES: u64 = 1 << 20;
/// A dump is looked for in folders that can have thousands of others.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
/// A time that is further into the run than this is of some other clock.
const LONGEST_RUN_NS: u64 = 10 * 365 * 86_400 * 1_000_000_000;
/// A perf map that was written this long after its last use may be of another process.
const LATE_NS: u64 = 60_000_000_000;
/// No more than this many of the names that one address has had are looked at.
const MAX_CANDIDATES: usize = 64;

#[derive(Default)]
pub struct Files {
    dump: Option<PathBuf>,
    searched_at: Option<Instant>,
    /// It is looked for once, as it may be in a folder that goes with its process.
    perf_map: Option<PathBuf>,
    header: Option<DumpHeader>,
    /// How far each file has been read.
    dump_offset: u64,
    map_offset: u64,
    /// The dump's names by `code_index`, which is all that a record of moved code has.
    dumped_names: FxHashMap<u64, Arc<str>>,
    /// The names from the jitdump, with times that count from the start of the run.
    timed: History,
    /// The names from the perf map, and from a jitdump with another clock. Their times only number them.
    untimed: History,
    /// The perf map's last line, while it has no newline. It is read again each time, as it may be half written.
    last_line: Option<(Range<u64>, Arc<str>)>,
    /// The dump is whole up to this time.
    pub dumped_until: u64,
    is_dump_damaged: bool,
    /// When the perf map was last written, from the start of the run.
    map_written_ns: u64,
}

/// Feeds `take` what is new in a file. That returns how many bytes it is done with, which may be more than it got.
fn read_from(mut file: File, mut offset: u64, mut take: impl FnMut(&[u8]) -> usize) -> u64 {
    let mut bytes = Vec::new();
    loop {
        bytes.clear();
        let read =
            file.seek(SeekFrom::Start(offset)).and_then(|_| (&file).take(READ_BYTES).read_to_end(&mut bytes));
        match read.map(|_| take(&bytes)) {
            Ok(0) | Err(_) => return offset,
            Ok(taken) => offset += taken as u64,
        }
    }
}

impl Files {
    /// Reads what the files have gained, and returns whether there was anything. With `must_search`, a missing dump
    /// is looked for even if that was done a moment ago.
    pub fn catch_up(&mut self, pid: u32, region: &Region, folders: &[PathBuf], must_search: bool) -> bool {
        let run = region.preface();
        let open = |path: &Path| os::open_jit_file(path, pid, run.start_wall_ns);
        if self.dump.is_none()
            && (must_search || self.searched_at.is_none_or(|at| at.elapsed() > SEARCH_INTERVAL))
        {
            self.dump = os::jitdump_places(pid, folders).find(|path| open(path).is_some());
            self.searched_at = Some(Instant::now());
        }
        let before = (self.dump_offset, self.map_offset, self.last_line.clone());
        if let Some(file) = self.dump.as_deref().and_then(open) {
            self.dump_offset =
                read_from(file, self.dump_offset, |bytes| self.parse_dump(bytes, run.start_ns));
        }
        if self.perf_map.is_none() {
            self.perf_map = os::perf_map_path(region, pid);
        }
        if let Some(file) = self.perf_map.as_deref().and_then(open) {
            let written = file.metadata().and_then(|status| status.modified()).unwrap_or(UNIX_EPOCH);
            let since_start = written.duration_since(UNIX_EPOCH + Duration::from_nanos(run.start_wall_ns));
            self.map_written_ns = since_start.map_or(0, |time| time.as_nanos() as u64);
            self.map_offset = read_from(file, self.map_offset, |bytes| self.parse_map(bytes));
        }
        before != (self.dump_offset, self.map_offset, self.last_line.clone())
    }

    pub fn damaged_dump(&self) -> Option<&Path> {
        self.dump.as_deref().filter(|_| self.is_dump_damaged)
    }

    pub fn is_map_much_later_than(&self, ns: u64) -> bool {
        self.map_written_ns.saturating_sub(ns) > LATE_NS
    }

    #[cfg(any(test, fuzzing))]
    pub fn of_bytes(dump: &[u8], map: &[u8]) -> Files {
        let mut files = Files::default();
        let header_len = files.parse_dump(dump, 0);
        files.parse_dump(dump.get(header_len..).unwrap_or_default(), 0);
        files.parse_map(map);
        files
    }

    fn add_untimed(&mut self, addresses: Range<u64>, name: Arc<str>) {
        self.untimed.add(0, addresses, self.untimed.len() as u64..LIVE, name);
    }

    fn parse_map(&mut self, bytes: &[u8]) -> usize {
        let len = match memchr::memrchr(b'\n', bytes) {
            Some(end) => end + 1,
            // A line that fills the buffer is cut there.
            None if bytes.len() as u64 == READ_BYTES => bytes.len(),
            None => 0,
        };
        self.last_line =
            perf_map_line(&bytes[len..]).map(|(addresses, name)| (addresses, text::decode(name).into()));
        for (addresses, name) in bytes[..len].split(|&byte| byte == b'\n').filter_map(perf_map_line) {
            self.add_untimed(addresses, text::decode(name).into());
        }
        len
    }

    fn parse_dump(&mut self, bytes: &[u8], start_ns: u64) -> usize {
        let Some(header) = self.header else {
            self.header = DumpHeader::parse(bytes);
            return self.header.map_or(0, |header| header.len);
        };
        let mut offset = 0;
        while let Some(DumpRecord { len, time, event }) = bytes.get(offset..).and_then(DumpRecord::parse) {
            let named = match event {
                DumpEvent::Load { addresses, index, name } => {
                    let name: Arc<str> = text::decode(name).into();
                    self.dumped_names.insert(index, name.clone());
                    Some((addresses, name))
                }
                DumpEvent::Move { addresses, index } => {
                    self.dumped_names.get(&index).map(|it| (addresses, it.clone()))
                }
                DumpEvent::Other => None,
                DumpEvent::Damaged => {
                    self.is_dump_damaged = true;
                    break;
                }
            };
            match (
                named,
                time.checked_sub(start_ns).filter(|&time| time < LONGEST_RUN_NS && !header.uses_counter),
            ) {
                (Some((addresses, name)), Some(time)) => {
                    self.timed.add(0, addresses, time..LIVE, name);
                    self.dumped_until = self.dumped_until.max(time);
                }
                (Some((addresses, name)), None) => self.add_untimed(addresses, name),
                (None, _) => {}
            }
            offset += len;
        }
        offset
    }

    /// Looks an address up in the part of the dump that has been read.
    pub fn dumped_at(&self, address: u64, time: u64) -> Lookup {
        self.timed.at(0, address, time)
    }

    /// The names that an address may have had within these times. A dump's times decide if they can. Unless it
    /// `is_sampled`, an address is the start of a function, and one within a range is named by its offset.
    pub fn names(&self, address: u64, times: RangeInclusive<u64>, is_sampled: bool) -> Vec<String> {
        let mut mappings = self.timed.mappings(0, address, times);
        if mappings.is_empty() {
            mappings = self.untimed.mappings(0, address, 0..=LIVE);
            if let Some((addresses, name)) = &self.last_line
                && addresses.contains(&address)
            {
                mappings.push(Mapping { start: addresses.start, born: LIVE, name: name.clone() });
            }
        }
        let mut seen = FxHashSet::default();
        let names = mappings
            .into_iter()
            .map(|mapping| mapping.name_of(if is_sampled { mapping.start } else { address }));
        names.filter(|name| seen.insert(name.clone())).take(MAX_CANDIDATES).collect()
    }
}

#[cfg(test)]
mod tests {
    use tracer_rt::jit::files::last_in_perf_map;

    use super::*;

    #[test]
    fn a_perf_map_is_read_whole_however_its_lines_end() {
        let maps = [
            "100 40 parse\n200 40 lay out\n",
            "100 40 parse\n200 40 lay out",
            "\u{feff}0x100 0x40 parse\r\n\r\n0X200\t0X40\tlay out\r",
            "100 40 parse\n200 40 lay out\0\0\0",
        ];
        for map in maps {
            let files = Files::of_bytes(b"", map.as_bytes());
            for (address, name) in [(0x100, "parse"), (0x200, "lay out")] {
                assert_eq!(files.names(address, 0..=0, false), [name], "{map:?}");
                assert_eq!(last_in_perf_map(map.as_bytes(), address).unwrap().1, name.as_bytes(), "{map:?}");
            }
        }
    }

    #[test]
    fn half_a_line_is_replaced_by_the_whole() {
        let mut files = Files::default();
        assert_eq!(files.parse_map(b"100 40 lay"), 0);
        assert_eq!(files.parse_map(b"100 40 layout\n"), 14);
        assert_eq!(files.names(0x100, 0..=0, false), ["layout"]);
    }
}
