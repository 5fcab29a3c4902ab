//! Turns chunks into records. The collector and a reader of undrained rings both do it through here.

mod activity;
mod catalog;
pub mod collector;
mod encoding;
mod jit;
pub mod muting;
pub mod observing;
mod rings;
mod sample;
mod sieve;
mod slots;
mod status;
pub mod trigger;
pub mod untraced;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_rt::pool::Described;
use tracer_rt::record::Slot;

pub use crate::instrument::throttle::{Limits, Throttle};
pub use catalog::logged_module;
#[cfg(any(test, fuzzing))]
pub use jit::Files as JitFiles;
pub use rings::{RingState, Rings};
pub use sieve::Heard;

use crate::binary::Search;
use crate::stacks::{Feed, Output, Rebuilder, Scratch};
use crate::trace::{Progress, Record, Status, Trace};
use activity::Activity;
use catalog::Catalog;
use encoding::{Current, Silent, Stream, Threads};
use sieve::Sieve;
use slots::{head_len, settled};

/// [`Progress::chunk`] for a stream that is over.
const OVER: u64 = u64::MAX;

pub struct Drainer<'a> {
    rings: &'a Rings,
    catalog: Catalog<'a>,
    streams: FxHashMap<u64, Stream>,
    /// Where streams were left by an earlier drainer, and their threads.
    inherited: FxHashMap<u64, (Progress, Option<Current>)>,
    threads: Threads,
    /// Streams that have moved since the last commit.
    moved: FxHashMap<u64, Progress>,
    crashes_seen: Vec<u32>,
    /// Chunks were overwritten, and with them perhaps whole threads that had shared a ring.
    has_gaps: bool,
    slots: Vec<Slot>,
    /// Those that the sieve has let through.
    sifted: Vec<Slot>,
    scratch: Scratch,
    has_met_damage: bool,
}

impl<'a> Drainer<'a> {
    /// Goes on from what `trace` has.
    pub fn new(rings: &'a Rings, trace: &Trace, search: Search, throttle: Option<Throttle>) -> Drainer<'a> {
        let inherited = trace.progress.iter().map(|(&stream, &progress)| {
            let thread = progress
                .thread
                .filter(|_| progress.chunk != OVER)
                .and_then(|id| Some((id, trace.threads.get(&id)?)));
            let current =
                thread.map(|(id, thread)| Current::new(id, thread.info.clone(), thread.fresh_sequence()));
            (stream, (progress, current))
        });
        let next_id = trace.threads.last_key_value().map_or(0, |(id, _)| id.wrapping_add(1));
        let catalog = Catalog::new(rings.region(), trace, search);
        let sieve = Sieve::new(trace, rings.region().log(), catalog.records.clone(), throttle);
        Drainer {
            rings,
            catalog,
            streams: FxHashMap::default(),
            inherited: inherited.collect(),
            threads: Threads {
                activity: None,
                next_id,
                records: Vec::new(),
                sieve,
                ignored: trace.status.ignored as i64,
            },
            sifted: Vec::new(),
            moved: FxHashMap::default(),
            crashes_seen: Vec::new(),
            has_gaps: false,
            scratch: Scratch::default(),
            has_met_damage: false,
            slots: vec![Slot::default(); rings.region().pool().chunk_slots],
        }
    }

    /// Set while binaries are being read, which can take long and is progress all the same.
    pub fn busy_flag(&self) -> std::sync::Arc<std::sync::atomic::AtomicBool> {
        self.catalog.busy.clone()
    }

    /// Reads what is new in a chunk, unless it has been reused. If its thread `may_go_on`, this stops at a slot
    /// that a hook has yet to write.
    pub fn take(&mut self, chunk: &Described, may_go_on: bool) {
        let mut slots = std::mem::take(&mut self.slots);
        let pool = self.rings.region().pool();
        // Fetching the chunk that a thread is still writing would slow that thread.
        let next = pool.behind(chunk).filter(|next| next.used.is_some() && self.threads.sieve.is_none());
        self.scratch.distance_to_next = next
            .map_or(0, |next| pool.slots_of(next.index).as_ptr().addr().wrapping_sub(slots.as_ptr().addr()));
        if let Some(len) = self.rings.copy(chunk, &mut slots) {
            self.take_copy(chunk, &slots[..len], may_go_on);
        }
        self.slots = slots;
    }

    pub fn take_copy(&mut self, chunk: &Described, mut slots: &[Slot], may_go_on: bool) {
        self.listen();
        let (label, lap, timebase) = (chunk.label, chunk.lap, self.rings.timebase());
        self.catalog.jit_names.catch_up();
        let stream = self.streams.entry(label.stream).or_insert_with(|| {
            let fresh = || (Progress { stream: label.stream, ..Progress::default() }, None);
            let (progress, current) = self.inherited.remove(&label.stream).unwrap_or_else(fresh);
            let thread = current.as_ref().map(|current| (current.info.pid, current.info.tid));
            Stream {
                rebuilder: Rebuilder::resuming(thread, progress.time),
                progress,
                behind: current.is_some(),
                mutings: 0,
                current,
            }
        });
        let progress = stream.progress;
        if label.sequence < progress.chunk || label.sequence == OVER {
            return;
        }
        if may_go_on && chunk.used.is_none() {
            slots =
                settled(slots, progress.slot as usize * usize::from(label.sequence == progress.chunk), lap);
        }
        let mut from = if label.sequence == progress.chunk { progress.slot as usize } else { 0 };
        let (code, scratch, mut events) = (&mut self.catalog, &mut self.scratch, progress.events);
        if label.sequence > progress.chunk {
            // The rest of an earlier chunk may have had marks, if no events.
            let lost = label.events_before.saturating_sub(events);
            self.has_gaps |= lost > 0;
            stream.encode(&mut self.threads, |rebuilder, out| rebuilder.skip(lost, out));
            events = label.events_before;
        } else if stream.behind {
            from = from.max(head_len(slots));
            let mut seen = &slots[..from.min(slots.len())];
            if let Some(sieve) = &mut self.threads.sieve {
                sieve.sift(seen, lap, 0, code, &mut self.sifted);
                seen = &self.sifted;
            }
            stream.rebuilder.rewind();
            stream.rebuilder.feed(seen, 0, Feed { code, out: &mut Silent, scratch, lap, timebase });
            stream.encode(&mut self.threads, |rebuilder, out| rebuilder.restate(progress.time, out));
            stream.encode(&mut self.threads, |_, out| out.follow_thread(0));
        }
        if from >= slots.len() && chunk.used.is_none() && !stream.behind {
            return;
        }
        stream.behind = false;
        let (mut fed, mut read) = ((slots, from), 0);
        if let Some(sieve) = &mut self.threads.sieve {
            let unread = slots.get(from..).unwrap_or_default();
            read = sieve.sift(unread, lap, stream.rebuilder.layout(), code, &mut self.sifted);
            fed = (&self.sifted, 0);
        }
        read += stream.encode(&mut self.threads, |rebuilder, out| {
            rebuilder.feed(fed.0, fed.1, Feed { code, out, scratch, lap, timebase })
        });
        if let Some(sieve) = &mut self.threads.sieve {
            sieve.apply_throttle();
            self.threads.ignored = self.threads.ignored.saturating_add_unsigned(read);
        }
        let (chunk, slot) = if chunk.used.is_some() {
            (label.sequence + 1, 0)
        } else {
            (label.sequence, slots.len().max(from))
        };
        stream.progress = Progress {
            stream: label.stream,
            chunk,
            slot: slot as u32,
            events: events.saturating_add(read),
            thread: stream.current.as_ref().map(|current| current.id),
            time: stream.rebuilder.time(),
        };
        self.moved.insert(label.stream, stream.progress);
    }

    pub fn progress(&self, stream: u64) -> Option<Progress> {
        self.streams.get(&stream).map(|stream| stream.progress)
    }

    /// The muted functions that have had events since the last call.
    pub fn take_heard(&mut self) -> Vec<Heard> {
        self.threads.sieve.as_mut().map(|sieve| std::mem::take(&mut sieve.heard)).unwrap_or_default()
    }

    /// Says that a stream has been read up to `now`, so that `--min-duration` keeps the calls that it hangs in.
    pub fn pass_time(&mut self, stream: u64, now: u64) {
        let current = self.streams.get_mut(&stream).and_then(|stream| stream.current.as_mut());
        if let (Some(sieve), Some(current)) = (&self.threads.sieve, current) {
            sieve.pass_time(&mut current.held, now, &mut current.encoder);
        }
    }

    /// Adds what the sieve has left out, and at the end the patterns that matched nothing.
    pub fn update(&self, status: &mut Status, at_end: bool) {
        status.ignored = self.threads.ignored.max(0) as u64;
        if self.has_met_damage {
            status.warn("part of the ring file was damaged or written over; the events there are left out");
        }
        let sieve = self.threads.sieve.iter().filter(|_| at_end);
        sieve.flat_map(Sieve::warnings).for_each(|warning| status.warn(warning));
    }

    pub fn running_threads(&self) -> FxHashSet<u32> {
        let alone = self.threads.activity.iter().flat_map(Activity::threads_alone);
        self.streams.values().filter_map(|stream| Some(stream.current.as_ref()?.id)).chain(alone).collect()
    }

    /// Ends the present block of a stream. `ring` has its thread's latest name.
    pub fn flush(&mut self, stream: u64, ring: Option<&RingState>) {
        if let Some(current) = self.streams.get_mut(&stream).and_then(|stream| stream.current.as_mut()) {
            if let Some(ring) =
                ring.filter(|ring| (ring.owner.pid, ring.owner.tid) == (current.info.pid, current.info.tid))
            {
                current.rename(ring.name);
            }
            self.threads.flush(current);
        }
    }

    /// Ends streams for good. Calls that are open last as long as their thread is known to have lived, and a
    /// thread that died with its process lived as long as any other of that process among `streams`.
    pub fn finish(&mut self, streams: &[(u64, Option<RingState>)]) {
        if !streams.is_empty() {
            self.listen();
        }
        let mut process_ends: FxHashMap<u32, u64> = FxHashMap::default();
        let with_process =
            |ring: &Option<RingState>| ring.as_ref().filter(|ring| !ring.ended).map(|ring| ring.owner.pid);
        for (id, ring) in streams {
            if let (Some(pid), Some(stream)) = (with_process(ring), self.streams.get(id)) {
                let end = process_ends.entry(pid).or_default();
                *end = stream.rebuilder.time().max(*end);
            }
        }
        for (id, ring) in streams {
            let Some(stream) = self.streams.get_mut(id) else { continue };
            let end = with_process(ring)
                .map_or(0, |pid| process_ends[&pid])
                .max(ring.as_ref().map_or(0, |ring| ring.alive_at));
            stream.encode(&mut self.threads, |rebuilder, out| {
                rebuilder.observe_until(u64::MAX, u64::MAX, out);
                rebuilder.finish(end.max(out.leave_thread().unwrap_or(0)), out);
            });
            self.has_met_damage |= stream.rebuilder.has_met_damage();
            self.moved.insert(*id, Progress { chunk: OVER, ..stream.progress });
            self.flush(*id, ring.as_ref());
            self.streams.remove(id);
        }
    }

    /// The records that are ready, with what they refer to ahead of them. Streams must have been flushed.
    pub fn records(&mut self) -> Vec<Record> {
        let mut records = match &mut self.threads.sieve {
            None => self.catalog.take_records(),
            Some(sieve) => {
                sieve.learn(&mut self.catalog);
                std::mem::take(&mut sieve.records)
            }
        };
        records.append(&mut self.threads.records);
        records
    }

    /// Says how far the records so far go.
    pub fn commit(&mut self) -> Option<Record> {
        (self.threads.activity.as_mut().is_some_and(Activity::needs_commit) || !self.moved.is_empty())
            .then(|| Record::Commit(self.moved.drain().map(|(_, progress)| progress).collect()))
    }

    pub fn jit_names(&mut self) -> &mut jit::JitNames<'a> {
        &mut self.catalog.jit_names
    }

    /// Adds the crashes that processes have logged since the last call, and names that have come late.
    pub fn take_crashes(&mut self) {
        for entry in self.rings.region().log().all(tracer_rt::log::Kind::Crash).take(1000) {
            if !self.crashes_seen.contains(&entry.id) {
                self.crashes_seen.push(entry.id);
                self.catalog.jit_names.catch_up();
                let crash = self.catalog.crash(&entry);
                self.threads.records.extend(entry.is_intact().then_some(Record::Crash(crash)));
            }
        }
        self.catalog.revise_generated();
    }

    /// Reads every chunk once, and leaves the rings as they are. `each` gets the records bit by bit.
    pub fn drain_all(&mut self, survey: rings::Survey, mut each: impl FnMut(Vec<Record>)) {
        for chunks in survey.chunks.chunk_by(|a, b| a.0.label.stream == b.0.label.stream) {
            for batch in chunks.chunks(64) {
                for (chunk, copy) in batch {
                    match copy {
                        Some(slots) => self.take_copy(chunk, slots, false),
                        None => self.take(chunk, false),
                    }
                }
                self.flush(chunks[0].0.label.stream, None);
                each(self.records());
                self.take_heard();
                self.rings.release_pages();
            }
        }
        let mut streams: Vec<_> =
            self.streams.keys().map(|&id| (id, survey.rings.get(&id).cloned())).collect();
        streams.sort_by_key(|(id, _)| *id);
        self.finish(&streams);
        self.take_crashes();
        each(self.records().into_iter().chain(self.commit()).collect());
    }
}
