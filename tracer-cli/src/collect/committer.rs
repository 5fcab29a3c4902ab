//! Writes batches to the trace, commits them, and only then gives their chunks back.
//!
//! A reader that has the rings too goes as far as the last commit in the file, and on in the rings from there. So
//! whenever the recorder is killed, each event is in one of the two, and is read once.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_rt::Host;
use tracer_rt::region::Trouble;

use super::Rings;
use super::trigger::Retention;
use crate::trace::directory::Writer;
use crate::trace::{Progress, Record, Status};

pub struct Committer<'a> {
    rings: &'a Rings,
    /// `None` after a write has failed.
    writer: Option<Writer>,
    /// Under `--trigger`, blocks go here, and only those that it keeps are written.
    pub retention: Option<Retention>,
    records: Vec<Record>,
    /// How far `records` go in their rings.
    progress: Vec<Progress>,
    /// The rings that have chunks to give back after that, by their place in the table.
    to_release: Vec<(usize, Progress)>,
    /// Under `--trigger`, how far each ring that goes on has been read.
    positions: FxHashMap<u64, Progress>,
    say: &'a dyn Fn(&str),
}

impl<'a> Committer<'a> {
    pub fn new(
        rings: &'a Rings,
        writer: Writer,
        retention: Option<Retention>,
        say: &'a dyn Fn(&str),
    ) -> Self {
        let (records, progress, to_release, positions) = Default::default();
        Committer { rings, writer: Some(writer), retention, records, progress, to_release, positions, say }
    }

    pub fn can_write(&self) -> bool {
        self.writer.is_some()
    }

    pub fn add_records(&mut self, records: Vec<Record>) {
        self.records.extend(records);
    }

    /// Says that the records so far have all events of a ring up to `progress`.
    pub fn add_progress(&mut self, progress: Progress) {
        self.progress.push(progress);
    }

    /// Has the chunks before `progress` given back after the next commit. `ring` is the ring's place in the table.
    pub fn release(&mut self, ring: usize, progress: Progress) {
        self.to_release.push((ring, progress));
    }

    /// `registered` are the modules and functions that the records refer to, so they go first.
    pub fn commit(&mut self, mut registered: Vec<Record>) {
        registered.append(&mut self.records);
        let (mut records, mut progress) = (registered, std::mem::take(&mut self.progress));
        if let Some(retention) = &mut self.retention {
            records = retention.hold(records);
            for reached in progress.drain(..) {
                match reached.chunk {
                    Progress::OVER => self.positions.remove(&reached.stream),
                    _ => self.positions.insert(reached.stream, reached),
                };
            }
        }
        if !records.is_empty() || !progress.is_empty() {
            records.push(Record::Commit(progress));
            self.write(records);
        }
        for (ring, reached) in std::mem::take(&mut self.to_release) {
            if self.can_write() {
                self.give_back(ring, reached);
            }
        }
    }

    /// Wakes the writers that wait for chunks, and keeps them from giving up.
    pub fn show_progress(&self) {
        let collector = &self.rings.region().header().collector;
        if collector.beat() {
            self.rings.system.wake(&collector.progress);
        }
    }

    fn give_back(&self, ring: usize, reached: Progress) {
        let pool = self.rings.region().pool();
        if pool.rings[ring].stream.load(Relaxed) == reached.stream {
            pool.rings[ring].drained.fetch_max(reached.events, Relaxed);
        }
        pool.release_before(ring, reached.stream, reached.chunk);
    }

    /// Under `--trigger`, takes note that all rings have been read up to `now`, and writes what is to be kept.
    /// `ringless` are the threads without a ring that still run.
    pub fn retain(&mut self, now: u64, ringless: Vec<u32>, keep_all: bool, status: &mut Status) {
        let Some(retention) = &mut self.retention else { return };
        let running: FxHashSet<_> =
            self.positions.values().filter_map(|reached| reached.thread).chain(ringless).collect();
        let kept = retention.advance(now, &running, keep_all);
        if !kept.is_empty() {
            self.write(kept);
            self.write_status(status);
        }
    }

    /// All that has been added must have been committed.
    pub fn write_status(&mut self, status: &mut Status) {
        let mut records = Vec::new();
        if let Some(retention) = &self.retention {
            // What is before these places has been kept or is counted as skipped, so a reader must not take it from
            // the rings again. Writing them at every commit would have the file grow with the length of the run.
            status.skipped = retention.skipped();
            records.extend(
                self.positions.values().filter_map(|reached| retention.thread_record(reached.thread?)),
            );
            records.push(Record::Commit(self.positions.values().copied().collect()));
        }
        records.push(Record::Status(status.clone().into()));
        self.write(records);
    }

    pub fn sync(&mut self) {
        let synced = self.writer.as_ref().map_or(Ok(()), Writer::sync);
        self.check(synced);
    }

    fn write(&mut self, records: Vec<Record>) {
        let written = self.writer.as_mut().map_or(Ok(()), |writer| writer.append(records));
        self.check(written);
    }

    fn check(&mut self, result: Result<()>) {
        if let Err(error) = result {
            (self.say)(&format!(
                "{error:#}. The program goes on, and only its latest events are kept from here."
            ));
            self.writer = None;
            self.rings.region().header().report(Trouble::CollectorCannotWrite);
            self.let_go();
        }
    }

    /// Tells the program that nobody collects any more.
    pub fn let_go(&self) {
        let collector = &self.rings.region().header().collector;
        collector.withdraw();
        self.rings.system.wake(&collector.progress);
    }
}
