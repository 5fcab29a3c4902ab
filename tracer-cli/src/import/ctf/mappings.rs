//! Which binary was at an address of a process, and when.
//!
//! LTTng reports a library after its constructors have run, and a state dump can come at any time. So a mapping
//! holds from the time that the one before it at those addresses was gone.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub path: Vec<u8>,
    pub build_id: Vec<u8>,
    /// Whether the addresses in its file count from its start.
    pub is_pic: bool,
    pub times: Range<u64>,
    /// When it was last reported.
    pub seen: u64,
}

/// The mappings of one program that a process has run.
#[derive(Default)]
pub struct Mappings {
    /// By first address, and then in the order of time.
    by_start: BTreeMap<u64, Vec<Mapping>>,
    largest: u64,
}

const OPEN: u64 = u64::MAX;

impl Mappings {
    pub fn is_empty(&self) -> bool {
        self.by_start.is_empty()
    }

    /// Takes a mapping that was there at the time `seen`. If it takes the place of one that was never unloaded,
    /// the time between them belongs to neither. If it may be of another process, `is_shared`, no time does.
    pub fn add(&mut self, mut new: Mapping, is_shared: bool) {
        let Range { start, end } = new.addresses;
        if start >= end {
            return;
        }
        if let Some(known) = self.latest(start).filter(|it| (it.addresses.end, &it.path) == (end, &new.path))
        {
            (known.seen, known.is_pic) = (new.seen, known.is_pic && new.is_pic);
            return;
        }
        new.times = 0..OPEN;
        let nearby = self.by_start.range_mut(start.saturating_sub(self.largest)..end);
        for old in nearby.filter_map(|(_, all)| all.last_mut()).filter(|old| old.addresses.end > start) {
            let from = match old.times.end {
                _ if is_shared => OPEN,
                OPEN => new.seen,
                gone => gone,
            };
            if is_shared || old.times.end == OPEN {
                old.times.end = if is_shared { 0 } else { old.seen };
            }
            new.times.start = new.times.start.max(from);
        }
        self.largest = self.largest.max(end - start);
        self.by_start.entry(start).or_default().push(new);
    }

    /// The mapping that begins at `start`, unless it has been unloaded.
    pub fn latest(&mut self, start: u64) -> Option<&mut Mapping> {
        self.by_start.get_mut(&start)?.last_mut().filter(|mapping| mapping.times.end == OPEN)
    }

    pub fn find(&self, address: u64, time: u64) -> Option<&Mapping> {
        self.by_start.range(address.saturating_sub(self.largest)..=address).rev().find_map(|(_, all)| {
            let mapping = all.get(all.partition_point(|mapping| mapping.times.end <= time))?;
            (mapping.addresses.contains(&address) && mapping.times.contains(&time)).then_some(mapping)
        })
    }

    /// Whether any binary was ever mapped at `address`.
    pub fn has_had(&self, address: u64) -> bool {
        let mut nearby = self.by_start.range(address.saturating_sub(self.largest)..=address);
        nearby.any(|(_, all)| all.iter().any(|mapping| mapping.addresses.contains(&address)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(events: &[(&str, Range<u64>, u64)], is_shared: bool, times: &[u64]) -> String {
        let mut mappings = Mappings::default();
        for (path, addresses, seen) in events.iter().cloned() {
            match path {
                "unload" => mappings.latest(addresses.start).unwrap().times.end = seen,
                _ => mappings
                    .add(Mapping { addresses, path: path.into(), seen, ..Mapping::default() }, is_shared),
            }
        }
        times.iter().map(|&time| mappings.find(150, time).map_or('-', |it| it.path[0].into())).collect()
    }

    #[test]
    fn a_library_owns_its_addresses_from_the_last_unload() {
        let events =
            [("a", 100..200, 10), ("a", 100..200, 15), ("unload", 100..200, 20), ("b", 140..160, 30)];
        assert_eq!(paths(&events, false, &[0, 19, 20, 29, 99]), "aabbb");
    }

    #[test]
    fn a_change_at_an_unknown_time_names_nothing_meanwhile() {
        let events = [("a", 100..200, 10), ("a", 100..200, 15), ("b", 100..200, 30)];
        assert_eq!(paths(&events, false, &[0, 14, 16, 29, 30]), "aa--b");
        assert_eq!(paths(&events, true, &[0, 14, 16, 29, 30]), "-----");
    }
}
