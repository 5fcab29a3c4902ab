//! Encodes the interleaved calls of many threads as blocks, with a bound on the events that are held in memory.

use anyhow::Result;

use crate::trace::{Encoder, Record, ThreadInfo};

/// All threads' blocks are ended after this many events.
const HELD_EVENTS: usize = 1 << 22;

/// Takes records, in order.
pub type Store<'a> = &'a mut dyn FnMut(Vec<Record>) -> Result<()>;

pub struct Blocks<'a> {
    store: Store<'a>,
    first_id: u32,
    /// In the order in which they were added.
    pub threads: Vec<(ThreadInfo, Encoder)>,
    held: usize,
}

impl<'a> Blocks<'a> {
    pub fn new(store: Store<'a>) -> Blocks<'a> {
        Blocks { store, first_id: 0, threads: Vec::new(), held: 0 }
    }

    pub fn add_thread(&mut self, info: ThreadInfo) -> usize {
        self.threads.push((info, Encoder::new(self.first_id + self.threads.len() as u32, 0)));
        self.threads.len() - 1
    }

    /// Counts an event. `catalog` has the records that the calls so far refer to.
    #[inline(always)]
    pub fn count_event(&mut self, catalog: &mut Vec<Record>) -> Result<()> {
        self.held += 1;
        if self.held < HELD_EVENTS { Ok(()) } else { self.flush(catalog) }
    }

    fn flush(&mut self, catalog: &mut Vec<Record>) -> Result<()> {
        let mut records = std::mem::take(catalog);
        records.extend(self.threads.iter_mut().flat_map(|(_, encoder)| encoder.flush()));
        self.held = 0;
        self.store(records)
    }

    /// Stores the rest of the threads so far, and forgets them.
    pub fn end_threads(&mut self, catalog: &mut Vec<Record>) -> Result<()> {
        self.flush(catalog)?;
        let (threads, ids) = (std::mem::take(&mut self.threads), self.first_id..);
        self.first_id += threads.len() as u32;
        self.store(ids.zip(threads).map(|(id, (info, _))| Record::Thread(id, info)).collect())
    }

    pub fn store(&mut self, records: Vec<Record>) -> Result<()> {
        (self.store)(records)
    }
}
