//! The ring protocol under loom, which tries every order of its atomic steps that the memory model allows.

#[allow(dead_code)]
#[path = "../src/pool.rs"]
mod pool;

use tracer_rt::{paging, record};

mod sync {
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

    pub fn copy_settled(from: &[crate::pool::SharedSlot], to: &mut [crate::record::Slot]) {
        to.iter_mut().zip(from).for_each(|(to, from)| *to = from.load(Ordering::Relaxed));
    }
}

use loom::sync::{Arc, mpsc};
use loom::thread;
use pool::{Chunk, Described, Label, Owner, Pool, PoolState, Ring, SharedSlot};
use record::Slot;

const SLOTS: usize = 2;
const OWNER: Owner = Owner { pid: 1, tid: 1 };
const FILLER: Slot = Slot { value: 999, tag: record::MARK };

struct Memory {
    state: PoolState,
    rings: Vec<Ring>,
    chunks: Vec<Chunk>,
    slots: Vec<SharedSlot>,
}

impl Memory {
    fn new(chunks: usize) -> Arc<Memory> {
        fn zeroed<T: Default>(len: usize) -> Vec<T> {
            (0..len).map(|_| T::default()).collect()
        }
        let (rings, slots) = (zeroed(1), zeroed(chunks * SLOTS));
        Arc::new(Memory { state: PoolState::default(), rings, chunks: zeroed(chunks), slots })
    }

    fn pool(&self) -> Pool<'_> {
        let Memory { state, rings, chunks, slots } = self;
        Pool { state, rings, chunks, slots, pager: None, chunk_slots: SLOTS }
    }

    /// A chunk's values, with `None` for a slot that is not written, unless the chunk was reused meanwhile.
    fn copy(&self, chunk: &Described) -> Option<Vec<Option<u64>>> {
        let mut slots = [Slot::default(); SLOTS];
        let len = self.pool().copy(chunk, FILLER, &mut slots)?;
        Some(slots[..len].iter().map(|slot| slot.is_written(chunk.lap).then_some(slot.value)).collect())
    }

    /// As [`Memory::copy`], for a sealed chunk that is read where it is.
    fn read_in_place(&self, chunk: &Described) -> Option<Vec<u64>> {
        let slots = self.pool().sealed_slots(chunk)?;
        let values = slots.iter().map(|slot| slot.load(sync::Ordering::Relaxed).value).collect();
        self.pool().still_holds(chunk).then_some(values)
    }

    /// The copy of a chunk, if there is one, is the start of what was written to it under its label.
    fn check(&self, chunk: &Described) {
        let Some(values) = self.copy(chunk) else { return };
        let written = (0..SLOTS).map(|slot| Some(value(chunk.label.sequence, slot)));
        assert_eq!(values, written.take(chunk.used.unwrap_or(values.len())).collect::<Vec<_>>());
    }
}

fn value(sequence: u64, slot: usize) -> u64 {
    100 + 10 * sequence + slot as u64
}

/// The owner of ring 0.
struct Writer {
    memory: Arc<Memory>,
    chunk: u32,
    lap: u64,
    sequence: u64,
}

impl Writer {
    fn new(memory: &Arc<Memory>) -> Writer {
        let pool = memory.pool();
        let chunk = pool.take_fresh(1, |_| true).unwrap();
        let lap = pool.begin(chunk, Label { stream: 7, ..Label::default() });
        assert_eq!(pool.open_ring(OWNER, chunk, |_| true, |_| {}), Some(0));
        Writer { memory: memory.clone(), chunk, lap, sequence: 0 }
    }

    fn write(&self, slot: usize) {
        let event = Slot { value: value(self.sequence, slot), tag: record::ENTRY };
        self.memory.pool().slots_of(self.chunk)[slot].write(event, self.lap);
    }

    fn fill(&self) {
        (0..SLOTS).for_each(|slot| self.write(slot));
    }

    /// Goes on in a free chunk, or else an unused one. False if there is neither.
    fn advance(&mut self, dense: bool) -> bool {
        let pool = self.memory.pool();
        let Some(next) = pool.take_free().or_else(|| pool.take_fresh(usize::MAX, |_| true)) else {
            return false;
        };
        self.sequence += 1;
        self.lap = pool.begin(next, Label { stream: 7, sequence: self.sequence, events_before: 0 });
        pool.seal_and_link(&pool.rings[0], self.chunk, SLOTS, dense, next);
        self.chunk = next;
        true
    }
}

/// Takes the first chunk of the ring and frees it, if it is the last to hold it.
fn release_front(pool: Pool) -> Option<u32> {
    let index = pool.pop(0, |_| true)?.index;
    pool.unpin(index).then(|| pool.give_back(index));
    Some(index)
}

fn model(test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(test);
}

#[test]
fn a_collector_gets_whole_chunks_in_order_while_the_writer_reuses_them() {
    model(|| {
        let memory = Memory::new(2);
        let mut writer = Writer::new(&memory);
        let writing = thread::spawn(move || {
            writer.fill();
            assert!(writer.advance(true));
            writer.fill();
            writer.advance(true).then(|| writer.write(0));
        });
        let pool = memory.pool();
        for sequence in 0..2 {
            let Some(chunk) = pool.front(&pool.rings[0]).filter(|chunk| chunk.used.is_some()) else { break };
            assert_eq!(chunk.label.sequence, sequence);
            assert_eq!(memory.copy(&chunk).unwrap(), [0, 1].map(|slot| Some(value(sequence, slot))));
            if release_front(pool).is_none() {
                break;
            }
        }
        writing.join().unwrap();
    });
}

#[test]
fn a_reader_never_keeps_a_copy_of_a_chunk_that_is_being_overwritten() {
    model(|| {
        let memory = Memory::new(2);
        let mut writer = Writer::new(&memory);
        writer.fill();
        assert!(writer.advance(true));
        writer.fill();
        let writing = thread::spawn(move || {
            assert_eq!(release_front(writer.memory.pool()), Some(0));
            assert!(writer.advance(true));
            writer.fill();
        });
        memory.pool().describe(0).inspect(|chunk| memory.check(chunk));
        writing.join().unwrap();
    });
}

/// The committer lists the chunks of a job, a worker reads them, and the committer gives them back after its batch.
#[test]
fn a_worker_reads_whole_chunks_in_place_and_their_reuse_waits_for_the_committer() {
    model(|| {
        let memory = Memory::new(2);
        let mut writer = Writer::new(&memory);
        let writing = thread::spawn(move || {
            writer.fill();
            assert!(writer.advance(true));
            writer.advance(false).then(|| writer.fill());
        });
        let ((jobs, queue), (batches, outcomes), shared) = (mpsc::channel(), mpsc::channel(), memory.clone());
        let working = thread::spawn(move || {
            let chunk: Option<Described> = queue.recv().unwrap();
            batches.send(chunk.map(|chunk| shared.read_in_place(&chunk))).unwrap();
        });
        let pool = memory.pool();
        jobs.send(pool.front(&pool.rings[0]).filter(|chunk| chunk.used.is_some())).unwrap();
        if let Some(values) = outcomes.recv().unwrap() {
            assert_eq!(values, Some(vec![value(0, 0), value(0, 1)]));
            pool.release_before(0, 7, 1);
        }
        [writing, working].into_iter().for_each(|thread| thread.join().unwrap());
    });
}

/// A writer that has given up on the collector takes a chunk that a worker is reading.
#[test]
fn a_worker_never_keeps_what_it_read_in_place_of_a_chunk_that_is_being_overwritten() {
    model(|| {
        let memory = Memory::new(2);
        let mut writer = Writer::new(&memory);
        writer.fill();
        assert!(writer.advance(true));
        let chunk = memory.pool().describe(0).unwrap();
        let writing = thread::spawn(move || {
            release_front(writer.memory.pool());
            // The committer may have the chunk in hand at this moment.
            writer.advance(false).then(|| writer.fill());
        });
        if let Some(values) = memory.read_in_place(&chunk) {
            assert_eq!(values, [value(0, 0), value(0, 1)]);
            memory.pool().release_before(0, 7, 1);
        }
        writing.join().unwrap();
        let (pool, ring) = (memory.pool(), &memory.rings[0]);
        let free = std::iter::from_fn(|| pool.take_free()).take(3).count();
        assert_eq!(free + 1 + ring.backlog() as usize, 2, "a chunk was lost or given back twice");
    });
}

#[test]
fn a_reader_of_the_last_chunk_sees_only_whole_slots() {
    model(|| {
        let memory = Memory::new(1);
        let writer = Writer::new(&memory);
        let writing = thread::spawn(move || writer.fill());
        memory.check(&memory.pool().describe(0).unwrap());
        writing.join().unwrap();
    });
}

#[test]
fn two_takers_never_get_the_same_chunk() {
    model(|| {
        let memory = Memory::new(2);
        let mut writer = Writer::new(&memory);
        assert!(writer.advance(false) && memory.rings[0].end(OWNER));
        let take = |memory: Arc<Memory>| {
            release_front(memory.pool());
            memory.pool().take_free()
        };
        let other = thread::spawn(move || take(writer.memory));
        let mut taken: Vec<_> = [take(memory.clone()), other.join().unwrap()].into_iter().flatten().collect();
        // One that loses a race may find nothing.
        release_front(memory.pool());
        taken.extend(std::iter::from_fn(|| memory.pool().take_free()));
        taken.sort();
        assert_eq!((taken, memory.rings[0].owner(), memory.pool().backlog()), (vec![0, 1], None, 0));
    });
}

/// A hook has reserved slot 0 when a signal handler fills the chunk and moves on.
#[test]
fn a_late_write_is_never_read_and_its_chunk_is_freed_once_after_it() {
    model(|| {
        let memory = Memory::new(2);
        let mut writer = Writer::new(&memory);
        let writing = thread::spawn(move || {
            let (memory, lap) = (writer.memory.clone(), writer.lap);
            let pool = memory.pool();
            writer.write(1);
            assert!(pool.void(0, 0) && writer.advance(false));
            assert_eq!(pool.take_free(), None);
            pool.slots_of(0)[0].write(Slot { value: 1, tag: record::ENTRY }, lap);
            pool.unpin(0).then(|| pool.give_back(0));
        });
        let pool = memory.pool();
        let mut released = None;
        if let Some(chunk) = pool.describe(0).filter(|chunk| chunk.used.is_some()) {
            assert_eq!(memory.copy(&chunk).unwrap(), [Some(FILLER.value), Some(value(0, 1))]);
            released = release_front(pool);
        }
        writing.join().unwrap();
        assert_eq!(released.or_else(|| release_front(pool)), Some(0));
        assert_eq!((pool.take_free(), pool.take_free()), (Some(0), None));
    });
}
