//! Where each sampled process has code, as the kernel's records tell it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::os::process::{self, Mapping};

/// Which file a mapping is of.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FileKey {
    /// As the process sees it, or a name such as `[vdso]`.
    pub path: PathBuf,
    /// The kernel gives one of these two.
    pub build_id: Vec<u8>,
    pub inode: u64,
}

#[derive(Clone)]
pub struct CodeMapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    /// `None` if it is anonymous.
    pub file: Option<Arc<FileKey>>,
}

impl CodeMapping {
    pub fn new(addresses: Range<u64>, offset: u64, file: FileKey) -> CodeMapping {
        let is_file = file.inode != 0 || !file.build_id.is_empty() || file.path.as_os_str() == process::VDSO;
        CodeMapping { addresses, offset, file: is_file.then(|| file.into()) }
    }

    fn part(&self, addresses: Range<u64>) -> CodeMapping {
        let offset = self.offset.wrapping_add(addresses.start - self.addresses.start);
        CodeMapping { addresses, offset, file: self.file.clone() }
    }
}

/// Mappings that do not overlap, by their starts.
#[derive(Clone, Default)]
struct AddressSpace(BTreeMap<u64, CodeMapping>);

impl AddressSpace {
    fn at(&self, address: u64) -> Option<&CodeMapping> {
        let (_, before) = self.0.range(..=address).next_back()?;
        before.addresses.contains(&address).then_some(before)
    }

    /// The kernel does not tell of unmapping, so a new mapping takes the place of what was there.
    fn insert(&mut self, new: CodeMapping) {
        let Range { start, end } = new.addresses;
        let overlapping = self.0.range(..end).rev().take_while(|(_, old)| old.addresses.end > start);
        for old in overlapping.map(|(_, old)| old.clone()).collect::<Vec<_>>() {
            self.0.remove(&old.addresses.start);
            for rest in [old.addresses.start..start, end..old.addresses.end] {
                if !rest.is_empty() {
                    self.0.insert(rest.start, old.part(rest));
                }
            }
        }
        self.0.insert(start, new);
    }
}

#[derive(Clone, Default)]
struct Process {
    /// A fork child shares it until one of the two maps more.
    space: Arc<AddressSpace>,
    /// Whether all of its records have been seen since its mappings were last known.
    is_current: bool,
}

#[derive(Default)]
pub struct Processes(FxHashMap<u32, Process>);

impl Processes {
    pub fn forked(&mut self, pid: u32, parent: u32) {
        let inherited = self.0.get(&parent).cloned().unwrap_or_default();
        self.0.insert(pid, inherited);
    }

    pub fn executed(&mut self, pid: u32) {
        self.0.insert(pid, Process { space: Arc::default(), is_current: true });
    }

    /// Its other threads may live on. Their next sample has the mappings read again.
    pub fn main_thread_ended(&mut self, pid: u32) {
        self.0.remove(&pid);
    }

    pub fn records_lost(&mut self) {
        self.0.values_mut().for_each(|process| process.is_current = false);
    }

    pub fn mapped(&mut self, pid: u32, mapping: CodeMapping) {
        let space = Arc::make_mut(&mut self.0.entry(pid).or_default().space);
        let start = mapping.addresses.start;
        // Either a library's pages have been swapped for copies, or a JIT has taken the place of one that is gone.
        let is_over_file = mapping.file.is_none() && space.at(start).is_some_and(|old| old.file.is_some());
        if !is_over_file || read_space(pid).at(start).is_some_and(|now| now.file.is_none()) {
            space.insert(mapping);
        }
    }

    pub fn mapping_at(&mut self, pid: u32, address: u64) -> Option<&CodeMapping> {
        let process = self.0.entry(pid).or_default();
        if !std::mem::replace(&mut process.is_current, true) {
            let space = Arc::make_mut(&mut process.space);
            read_space(pid).0.into_values().for_each(|mapping| space.insert(mapping));
        }
        process.space.at(address)
    }
}

fn read_space(pid: u32) -> AddressSpace {
    space_of(&process::mappings(pid).unwrap_or_default())
}

fn space_of(mappings: &[Mapping]) -> AddressSpace {
    let mut space = AddressSpace::default();
    for Mapping { addresses, offset, file, path, .. } in process::code_mappings(mappings) {
        let file = FileKey { path, build_id: Vec::new(), inode: file.map_or(0, |(_, inode)| inode) };
        space.insert(CodeMapping::new(addresses, offset, file));
    }
    space
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapping(addresses: Range<u64>, offset: u64, inode: u64) -> Mapping {
        let file = (inode != 0).then(|| (String::new(), inode));
        Mapping { addresses, is_code: true, is_shared: false, offset, file, path: PathBuf::new() }
    }

    /// The inode and the offset in the file.
    fn source(space: &AddressSpace, address: u64) -> Option<(u64, u64)> {
        let mapping = space.at(address)?;
        Some((mapping.file.as_ref()?.inode, mapping.offset + address - mapping.addresses.start))
    }

    #[test]
    fn a_mapping_replaces_only_what_it_covers() {
        let mut space = space_of(&[mapping(100..200, 0, 1), mapping(200..300, 0, 2)]);
        space.insert(space_of(&[mapping(150..250, 7, 3)]).at(150).unwrap().clone());
        let found = [99, 149, 150, 250, 300].map(|address| source(&space, address));
        assert_eq!(found, [None, Some((1, 49)), Some((3, 7)), Some((2, 50)), None]);
    }

    #[test]
    fn anonymous_code_is_a_files_only_within_that_file() {
        let file = [mapping(100..110, 0, 1), mapping(110..120, 0, 0), mapping(120..130, 20, 1)];
        let rest = [mapping(130..140, 0, 0), mapping(140..150, 0, 2)];
        let space = space_of(&file.into_iter().chain(rest).collect::<Vec<_>>());
        assert_eq!([115, 135].map(|address| source(&space, address)), [Some((1, 15)), None]);
    }
}
