//! Which name each address had at each time.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use tracer_rt::jit::journal::LIVE;

/// Ranges whose sizes have the same logarithm (`size_order`) sort together, so that a search knows how far before
/// an address one of them can start.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    pid: u32,
    size_order: u32,
    start: u64,
    born: u64,
}

struct Entry {
    end: u64,
    died: u64,
    name: Arc<str>,
}

#[derive(Default)]
pub struct History {
    entries: BTreeMap<Key, Entry>,
    /// Bit N is set if any key has had `size_order` N.
    size_orders: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub start: u64,
    pub born: u64,
    pub name: Arc<str>,
}

impl Mapping {
    fn new((key, life): (&Key, &Entry)) -> Mapping {
        Mapping { start: key.start, born: key.born, name: life.name.clone() }
    }

    /// An engine may give one name to several functions that lie together.
    pub fn name_of(&self, address: u64) -> String {
        match address - self.start {
            0 => self.name.to_string(),
            offset => format!("{}+{offset:#x}", self.name),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Lookup {
    pub mapping: Option<Mapping>,
    /// The result stays the same at least until this time.
    pub until: u64,
}

impl History {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Replaces what was known of the same registration.
    pub fn add(&mut self, pid: u32, addresses: Range<u64>, life: Range<u64>, name: Arc<str>) {
        let Some(size_order) = addresses.end.saturating_sub(addresses.start).checked_ilog2() else { return };
        self.size_orders |= 1 << size_order;
        let key = Key { pid, size_order, start: addresses.start, born: life.start };
        self.entries.insert(key, Entry { end: addresses.end, died: life.end, name });
    }

    /// Marks all the code that these processes had at `time` as freed then.
    pub fn end(&mut self, pids: RangeInclusive<u32>, time: u64) {
        let [first, last] = [(*pids.start(), 0), (*pids.end(), u32::MAX)].map(|(pid, size_order)| Key {
            pid,
            size_order,
            start: 0,
            born: 0,
        });
        for (_, life) in
            self.entries.range_mut(first..=last).filter(|(key, life)| key.born <= time && life.died == LIVE)
        {
            life.died = time;
        }
    }

    pub fn forget_ended_before(&mut self, time: u64) {
        self.entries.retain(|_, life| life.died >= time);
    }

    /// The last key of each start and size that could reach `address`.
    fn near(&self, pid: u32, address: u64) -> impl Iterator<Item = Key> {
        (0..64).filter(|order| self.size_orders >> order & 1 != 0).flat_map(move |size_order| {
            let lowest = Key {
                pid,
                size_order,
                start: address.saturating_sub(u64::MAX >> (63 - size_order)),
                born: 0,
            };
            let last =
                move |start| self.entries.range(lowest..=Key { start, born: u64::MAX, ..lowest }).next_back();
            let below = move |key: &Key| key.start.checked_sub(1).filter(|&start| start >= lowest.start);
            std::iter::successors(last(address), move |(key, _)| last(below(key)?)).map(|(key, _)| *key)
        })
    }

    /// All that held `address` at some time within `times`, in the order of time.
    pub fn mappings(&self, pid: u32, address: u64, times: RangeInclusive<u64>) -> Vec<Mapping> {
        let (from, to) = times.into_inner();
        let born = self
            .near(pid, address)
            .filter(|_| from < to)
            .flat_map(|last| self.entries.range(Key { born: from + 1, ..last }..=Key { born: to, ..last }));
        let mut later: Vec<_> = born.filter(|(_, life)| address < life.end).map(Mapping::new).collect();
        later.sort_by_key(|mapping| mapping.born);
        self.at(pid, address, from).mapping.into_iter().chain(later).collect()
    }

    /// Where several ranges have the address, as when an engine does not tell of frees, the latest counts.
    pub fn at(&self, pid: u32, address: u64, time: u64) -> Lookup {
        let (mut latest, mut until) = (None::<(&Key, &Entry)>, u64::MAX);
        for last in self.near(pid, address) {
            let then = self.entries.range(Key { born: 0, ..last }..=Key { born: time, ..last }).next_back();
            if let Some(found) = then.filter(|(_, life)| address < life.end) {
                latest = latest.into_iter().chain([found]).max_by_key(|(key, _)| key.born);
            }
            if last.born > time {
                let next = self.entries.range(Key { born: time + 1, ..last }..).next();
                until = next.map_or(until, |(key, _)| key.born.min(until));
            }
        }
        let alive = latest.filter(|(_, life)| time < life.died);
        Lookup {
            mapping: alive.map(Mapping::new),
            until: alive.map_or(until, |(_, life)| life.died.min(until)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::trace::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        /// Each step registers or frees a range, and ends whatever that overlaps.
        #[test]
        fn every_address_has_the_name_that_held_then(steps in prop::collection::vec((0..60u64, 1..40u64, any::<bool>()), 1..30)) {
            let (mut lives, mut history) = (Vec::<(Range<u64>, Range<u64>)>::new(), History::default());
            for (time, &(start, size, adds)) in (0..).zip(&steps) {
                let overlapped = lives.iter_mut().filter(|(old, _)| old.start < start + size && start < old.end);
                overlapped.for_each(|(_, life)| life.end = life.end.min(time));
                lives.extend(adds.then_some((start..start + size, time..LIVE)));
            }
            for (addresses, life) in &lives {
                history.add(1, addresses.clone(), life.clone(), life.start.to_string().into());
                history.add(2, 0..100, 0..LIVE, "of another process".into());
            }
            let truth = |address, time| {
                lives.iter().find(|(addresses, life)| addresses.contains(&address) && life.contains(&time)).map(|it| it.1.start)
            };
            for (address, time) in (0..100).step_by(3).flat_map(|address| (0..30).map(move |time| (address, time))) {
                let Lookup { mapping, until } = history.at(1, address, time);
                prop_assert_eq!(mapping.map(|mapping| mapping.born), truth(address, time));
                prop_assert!(until > time && (time..until.min(31)).all(|later| truth(address, later) == truth(address, time)));
            }
        }
    }
}
