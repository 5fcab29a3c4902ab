//! The table of recycled log entries, under loom.

#[allow(dead_code)]
#[path = "../src/recycling.rs"]
mod recycling;

mod sync {
    pub use loom::sync::atomic::{AtomicU64, Ordering};
}

use std::sync::Arc;

use loom::thread;
use recycling::{Table, seal};
use sync::{AtomicU64, Ordering::Relaxed};

/// One set, whose cells have two words of contents.
fn memory(cells: usize) -> Arc<Vec<AtomicU64>> {
    Arc::new((0..1 + 4 * cells).map(|_| AtomicU64::new(0)).collect())
}

fn add(memory: &[AtomicU64], value: u64, rank: u32) -> u32 {
    Table::new(memory, 2).unwrap().intern(16, [value; 2].into_iter(), rank).unwrap().0
}

/// Copies an entry as readers do.
fn get(memory: &[AtomicU64], id: u32) -> Option<Vec<u64>> {
    let found = Table::new(memory, 2).unwrap().get(id)?;
    let words: Vec<_> = found.body.iter().map(|word| word.load(Relaxed)).collect();
    (seal(id, 16, words.iter().copied()) == found.seal).then_some(words)
}

fn model(test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(test);
}

#[test]
fn an_id_gives_its_own_contents_or_none_while_its_cell_is_overwritten() {
    model(|| {
        let memory = memory(1);
        let (old, its_memory) = (add(&memory, 1, 1), memory.clone());
        let writer = thread::spawn(move || add(&its_memory, 2, 2));
        assert!(get(&memory, old).is_none_or(|words| words == [1, 1]));
        let new = writer.join().unwrap();
        assert_eq!((get(&memory, old), get(&memory, new)), (None, Some(vec![2, 2])));
    });
}

#[test]
fn writers_that_race_get_different_ids_and_cells() {
    model(|| {
        let memory = memory(2);
        let its_memory = memory.clone();
        let writer = thread::spawn(move || add(&its_memory, 2, 1));
        let ids = [add(&memory, 1, 1), writer.join().unwrap()];
        assert_eq!(ids.map(|id| get(&memory, id)), [Some(vec![1, 1]), Some(vec![2, 2])]);
    });
}
