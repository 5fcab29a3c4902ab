//! Address ranges that do not overlap, each with a few numbers and a text, in one block of memory.
//!
//! It is a treap whose priorities are hashes of the addresses. Nodes link by word index, so the block may move
//! when it grows. Freed nodes are reused by size, so memory follows the most that was ever live at once.

use core::hint::select_unpredictable;
use core::ops::Range;

pub type Word = [u8; 8];

/// Memory that starts empty.
pub trait Memory {
    fn words(&self) -> &[Word];
    fn words_mut(&mut self) -> &mut [Word];
    /// Makes it at least this long, keeping what it holds and adding zeros.
    fn grow(&mut self, words: usize) -> bool;
}

/// The word that links to the root. Since no node starts there, a link of 0 is none.
const ROOT: usize = 0;
/// The words of a node. Its fields and then its text follow.
const START: usize = 0;
const END: usize = 1;
const LEFT: usize = 2;
const RIGHT: usize = 3;
const TEXT_LEN: usize = 4;
const FIELDS: usize = 5;

pub struct Ranges<M, const N: usize> {
    memory: M,
    /// Words handed out, after the root's.
    used: usize,
    /// For each power of two, the first free node of that many words. They link through `LEFT`.
    free: [usize; 12],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry<'a, const N: usize> {
    pub addresses: Range<u64>,
    pub fields: [u64; N],
    pub text: &'a [u8],
}

fn priority(address: u64) -> u64 {
    let mixed = (address ^ address >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

impl<M: Memory, const N: usize> Ranges<M, N> {
    pub const fn new(memory: M) -> Self {
        Ranges { memory, used: 0, free: [0; _] }
    }

    fn get(&self, index: usize) -> u64 {
        self.memory.words().get(index).map_or(0, |word| u64::from_ne_bytes(*word))
    }

    fn set(&mut self, index: usize, value: u64) {
        self.memory.words_mut()[index] = value.to_ne_bytes();
    }

    fn link(&self, index: usize) -> usize {
        self.get(index) as usize
    }

    fn class(text_len: usize) -> usize {
        (FIELDS + N + text_len.div_ceil(8)).next_power_of_two().ilog2() as usize
    }

    fn entry(&self, node: usize) -> Entry<'_, N> {
        Entry {
            addresses: self.get(node + START)..self.get(node + END),
            fields: core::array::from_fn(|index| self.get(node + FIELDS + index)),
            text: &self.memory.words()[node + FIELDS + N..].as_flattened()[..self.link(node + TEXT_LEN)],
        }
    }

    pub fn is_empty(&self) -> bool {
        self.link(ROOT) == 0
    }

    /// The first entry that ends after `address`.
    pub fn at_or_after(&self, address: u64) -> Option<Entry<'_, N>> {
        let (mut node, mut found) = (self.link(ROOT), 0);
        while node != 0 {
            let ends_after = self.get(node + END) > address;
            found = select_unpredictable(ends_after, node, found);
            node = self.link(node + select_unpredictable(ends_after, LEFT, RIGHT));
        }
        (found != 0).then(|| self.entry(found))
    }

    pub fn first_in(&self, addresses: &Range<u64>) -> Option<Entry<'_, N>> {
        self.at_or_after(addresses.start).filter(|entry| entry.addresses.start < addresses.end)
    }

    pub fn at(&self, address: u64) -> Option<Entry<'_, N>> {
        self.at_or_after(address).filter(|entry| entry.addresses.start <= address)
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry<'_, N>> {
        core::iter::successors(self.at_or_after(0), |entry| self.at_or_after(entry.addresses.end))
    }

    /// The link to the node that starts at `start`, or to the first on the way there for which `stop` holds.
    fn descend(&self, start: u64, stop: impl Fn(u64) -> bool) -> usize {
        let mut link = ROOT;
        loop {
            let node = self.link(link);
            let here = self.get(node + START);
            if node == 0 || here == start || stop(here) {
                return link;
            }
            link = node + select_unpredictable(start < here, LEFT, RIGHT);
        }
    }

    fn allocate(&mut self, class: usize) -> Option<usize> {
        let node = *self.free.get(class)?;
        if node != 0 {
            self.free[class] = self.link(node + LEFT);
            return Some(node);
        }
        let (node, end) = (1 + self.used, 1 + self.used + (1 << class));
        (end <= self.memory.words().len() || self.memory.grow(end)).then(|| self.used = end - 1)?;
        Some(node)
    }

    /// The entry must not be empty or overlap another. False if there is no memory for it.
    pub fn insert(&mut self, entry: Entry<N>) -> bool {
        let Some(node) = self.allocate(Self::class(entry.text.len())) else { return false };
        let Range { start, end } = entry.addresses;
        let words = [start, end, 0, 0, entry.text.len() as u64].into_iter().chain(entry.fields);
        words.enumerate().for_each(|(index, word)| self.set(node + index, word));
        self.memory.words_mut()[node + FIELDS + N..].as_flattened_mut()[..entry.text.len()]
            .copy_from_slice(entry.text);

        // What hung where the node goes is split between its two sides.
        let link = self.descend(start, |other| priority(other) < priority(start));
        let (mut rest, mut lower, mut higher) = (self.link(link), node + LEFT, node + RIGHT);
        self.set(link, node as u64);
        while rest != 0 {
            let (side, onward) =
                if self.get(rest + START) < start { (&mut lower, RIGHT) } else { (&mut higher, LEFT) };
            self.set(*side, rest as u64);
            *side = rest + onward;
            rest = self.link(*side);
        }
        self.set(lower, 0);
        self.set(higher, 0);
        true
    }

    pub fn set_fields(&mut self, start: u64, fields: [u64; N]) {
        let node = self.link(self.descend(start, |_| false));
        if node != 0 {
            fields.into_iter().enumerate().for_each(|(index, word)| self.set(node + FIELDS + index, word));
        }
    }

    /// Removes the entry that starts at `start`, if there is one.
    pub fn remove(&mut self, start: u64) {
        let mut link = self.descend(start, |_| false);
        let node = self.link(link);
        if node == 0 {
            return;
        }
        let (mut lower, mut higher) = (self.link(node + LEFT), self.link(node + RIGHT));
        while lower != 0 && higher != 0 {
            let lower_first = priority(self.get(lower + START)) > priority(self.get(higher + START));
            let (side, onward) = if lower_first { (&mut lower, RIGHT) } else { (&mut higher, LEFT) };
            self.set(link, *side as u64);
            link = *side + onward;
            *side = self.link(link);
        }
        self.set(link, (lower | higher) as u64);
        let class = Self::class(self.link(node + TEXT_LEN));
        self.set(node + LEFT, self.free[class] as u64);
        self.free[class] = node;
    }

    pub fn clear(&mut self) {
        (self.used, self.free) = (0, [0; _]);
        if let Some(root) = self.memory.words_mut().get_mut(ROOT) {
            *root = [0; 8];
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::collections::BTreeMap;
    use std::vec::Vec;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    impl Memory for Vec<Word> {
        fn words(&self) -> &[Word] {
            self
        }

        fn words_mut(&mut self) -> &mut [Word] {
            self
        }

        fn grow(&mut self, words: usize) -> bool {
            self.resize(words, [0; 8]);
            true
        }
    }

    #[test]
    fn addresses_in_order_make_a_shallow_tree_whose_memory_is_reused() {
        let (mut ranges, starts) = (Ranges::new(Vec::new()), || (0..20_000).map(|index| index << 12));
        for _ in 0..3 {
            starts().for_each(|start| ranges.remove(start));
            assert!(ranges.is_empty());
            let entry = |start| Entry { addresses: start..start + 16, fields: [start], text: b"name" };
            assert!(starts().all(|start| ranges.insert(entry(start))));
        }
        assert_eq!(ranges.memory.len(), 1 + 20_000 * 8);
        for start in starts() {
            let depth = core::cell::Cell::new(0);
            ranges.descend(start, |_| depth.replace(depth.get() + 1) > 1000);
            assert!(depth.get() < 50, "{start:#x} is at depth {}", depth.get());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_agrees_with_a_map(steps in prop::collection::vec((0..500u64, 1..30u64, 0..200usize, any::<bool>()), 0..200)) {
            let (mut ranges, mut model) = (Ranges::new(Vec::new()), BTreeMap::new());
            for (start, size, text_len, adds) in steps {
                let (addresses, text) = (start..start + size, std::vec![start as u8; text_len]);
                while let Some(old) = ranges.first_in(&addresses) {
                    ranges.remove(old.addresses.start);
                }
                model.retain(|&old, (end, _)| *end <= start || addresses.end <= old);
                if adds {
                    ranges.insert(Entry { addresses: addresses.clone(), fields: [0], text: &text });
                    ranges.set_fields(start, [size]);
                    model.insert(start, (addresses.end, text));
                }
                let expected = model.iter().map(|(&start, (end, text))| Entry { addresses: start..*end, fields: [end - start], text });
                prop_assert!(ranges.iter().eq(expected.clone()));
                prop_assert_eq!(ranges.at(size * 9), { expected }.find(|entry| entry.addresses.contains(&(size * 9))));
            }
        }
    }
}
