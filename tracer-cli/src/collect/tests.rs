//! Each stage of the pipeline, on a real ring file whose chunks the tests fill.

use std::collections::BTreeMap;
use std::time::Duration;

use tracer_rt::clock::Reading;
use tracer_rt::mark::{Cause, Mark};
use tracer_rt::pool::{Described, Label, Owner};
use tracer_rt::record::{ENTRY, EXIT, Slot, Sp};
use tracer_rt::settings::BLOCKS_FILE;

use super::committer::Committer;
use super::cursor::{CatchUp, Cursors};
use super::pipeline::with_pipeline;
use super::scheduler::{Reach, Scheduler};
use super::worker::{Job, Worker};
use super::*;
use crate::binary::Search;
use crate::trace::directory::Writer;
use crate::trace::testing::Event;
use crate::trace::{Place, Record, Stored};

const CALLS_PER_CHUNK: u64 = 50;

struct Run {
    folder: tempfile::TempDir,
    rings: Rings,
}

/// The writer of one ring. Thread N calls the function at address N × 0x1000.
struct Thread<'a> {
    rings: &'a Rings,
    tid: u32,
    ring: usize,
    chunk: u32,
    label: Label,
}

impl Run {
    fn new() -> Run {
        let folder = tempfile::tempdir().unwrap();
        Run { rings: Rings::create(folder.path(), 16 << 20, 16 << 20).unwrap(), folder }
    }

    fn context(&self) -> Context<'_> {
        let (trace, search) = (Trace::new(), Search::default());
        Context::new(&self.rings, &trace, Registry::new(self.rings.region(), &trace, &search, None))
    }

    /// A thread that has filled this many chunks, and is in an empty one.
    fn thread(&self, tid: u32, chunks: usize) -> Thread<'_> {
        let pool = self.rings.region().pool();
        let (chunk, label) = (take_chunk(&self.rings), Label { stream: tid.into(), ..Label::default() });
        pool.begin(chunk, label);
        let ring = pool.open_ring(Owner { pid: std::process::id(), tid }, chunk, |_| true, |_| {}).unwrap();
        let mut thread = Thread { rings: &self.rings, tid, ring: ring as usize, chunk, label };
        thread.fill(chunks);
        thread
    }

    /// The calls of each thread, as a reader finds them in the blocks and the rings.
    fn read(&self) -> BTreeMap<u32, u64> {
        let mut trace = Stored::read(self.folder.path(), true).unwrap().trace;
        read_undrained(&self.rings, self.rings.survey(), &mut trace, &Search::default());
        calls(&trace)
    }
}

fn take_chunk(rings: &Rings) -> u32 {
    let pool = rings.region().pool();
    pool.take_free().or_else(|| pool.take_fresh(usize::MAX, |_| true)).unwrap()
}

impl Thread<'_> {
    fn fill(&mut self, chunks: usize) {
        let pool = self.rings.region().pool();
        for _ in 0..chunks {
            let now = Reading { ticks: 0, ns: self.rings.region().preface().start_ns + self.label.sequence };
            let thread = Mark::Thread { pid: std::process::id(), tid: self.tid, starts: false };
            let marks =
                [Mark::Sync { now, layout: 0 }, thread, Mark::Stack { cause: Cause::ChunkHead, frames: 0 }];
            let head =
                marks.into_iter().map(Mark::encode).flat_map(|(first, slot)| first.into_iter().chain([slot]));
            let call = [ENTRY, EXIT].map(|kind| Slot::event(kind, u64::from(self.tid) << 12, 0, Sp(0)));
            let slots: Vec<_> = head.chain(call.repeat(CALLS_PER_CHUNK as usize)).collect();
            let lap = pool.describe(self.chunk).unwrap().lap;
            pool.slots_of(self.chunk).iter().zip(&slots).for_each(|(place, &slot)| place.write(slot, lap));
            self.label.sequence += 1;
            self.label.events_before += 2 * CALLS_PER_CHUNK;
            let next = take_chunk(self.rings);
            pool.begin(next, self.label);
            pool.seal_and_link(&pool.rings[self.ring], self.chunk, slots.len(), false, next);
            self.chunk = next;
        }
    }

    fn sealed_chunks(&self) -> Vec<Described> {
        let pool = self.rings.region().pool();
        let chunks = std::iter::successors(pool.front(&pool.rings[self.ring]), |chunk| pool.behind(chunk));
        chunks.filter(|chunk| chunk.used.is_some()).collect()
    }

    fn job(&self, cursors: &mut Cursors, chunks: &[Described]) -> Job {
        let (cursor, chunks) = (cursors.take(self.tid.into()), chunks.iter().map(|&it| (it, None)).collect());
        Job { cursor, chunks, ring: None, may_go_on: true, catch_up: None }
    }
}

/// By thread. Each call must be of its thread's function, and each thread must be in the trace once.
fn calls(trace: &Trace) -> BTreeMap<u32, u64> {
    let mut calls = BTreeMap::new();
    for thread in trace.threads.values() {
        let mut events = Vec::new();
        trace.walk(thread, 0..thread.blocks.len(), &|_| {}, &mut events);
        for event in &events {
            if let Event::Enter(frame) = event {
                let place = trace.functions[frame.function as usize].place;
                assert_eq!(place, Place::Address(u64::from(thread.info.tid) << 12));
            }
        }
        assert_eq!(calls.insert(thread.info.tid, thread.counts().calls), None);
    }
    calls
}

#[test]
fn any_number_of_workers_give_the_same_calls() {
    let run = Run::new();
    let expected: BTreeMap<_, _> = (1..=6).map(|tid| (tid, u64::from(tid) * 9 * CALLS_PER_CHUNK)).collect();
    expected.keys().for_each(|&tid| _ = run.thread(tid, tid as usize * 9));
    for workers in [1, 2, 5] {
        let (context, mut trace) = (run.context(), Trace::new());
        let (cursors, worker) = (&mut Cursors::new(&trace), &mut Worker::new(&context));
        undrained::drain(run.rings.survey(), workers, &context, cursors, worker, |out, _| {
            context.registry.take_records().into_iter().chain(out.records).for_each(|it| trace.add(it, None));
        });
        assert_eq!((calls(&trace), trace.functions.len(), trace.lost()), (expected.clone(), 7, 0));
    }
}

#[test]
fn workers_start_as_the_backlog_asks() {
    let run = Run::new();
    let (context, mut cursors) = (run.context(), Cursors::new(&Trace::new()));
    let (threads, mut own) = ([1, 2, 3, 4, 5, 6].map(|tid| run.thread(tid, 32)), Worker::new(&context));
    with_pipeline(&context, 4, |pipeline| {
        for (busy, chunks, workers) in [(1, 32, 0), (6, 1, 0), (2, 32, 2), (6, 32, 4)] {
            for thread in &threads[..busy] {
                pipeline.submit(thread.job(&mut cursors, &thread.sealed_chunks()[..chunks]));
            }
            let mut batches = Vec::new();
            while !pipeline.is_idle() {
                batches.extend(pipeline.receive(&mut own, Duration::from_secs(1)));
            }
            assert_eq!((batches.len(), pipeline.worker_count()), (busy, workers));
        }
    });
}

#[test]
fn chunks_go_back_after_their_commit_and_a_kill_at_any_byte_loses_nothing() {
    let run = Run::new();
    let (context, mut cursors) = (run.context(), Cursors::new(&Trace::new()));
    let (threads, mut worker) = ([run.thread(1, 4), run.thread(2, 4)], Worker::new(&context));
    let mut committer = Committer::new(&run.rings, Writer::create(run.folder.path()).unwrap(), None, &|_| {});
    let expected = BTreeMap::from([(1, 4 * CALLS_PER_CHUNK), (2, 4 * CALLS_PER_CHUNK)]);
    let mut read = Vec::new();
    for thread in &threads {
        let batch = worker.run(thread.job(&mut cursors, &thread.sealed_chunks()[..3]), &context);
        committer.add_records(batch.out.records);
        committer.add_progress(batch.cursor.progress);
        read.push((thread.ring, batch.cursor.progress));
    }
    committer.commit(context.registry.take_records());
    let path = run.folder.path().join(BLOCKS_FILE);
    let whole = std::fs::read(&path).unwrap();
    for len in (crate::trace::file::START_BYTES..=whole.len()).rev().step_by(7).chain([whole.len()]) {
        std::fs::write(&path, &whole[..len]).unwrap();
        assert_eq!(run.read(), expected, "cut at {len}");
    }

    read.into_iter().for_each(|(ring, progress)| committer.release(ring, progress));
    assert_eq!(run.rings.region().pool().backlog(), 8);
    committer.commit(Vec::new());
    assert_eq!((run.rings.region().pool().backlog(), run.read()), (2, expected));
}

#[test]
fn nothing_is_kept_of_a_chunk_that_is_reused_while_it_is_read() {
    let run = Run::new();
    let (context, mut cursors, thread) = (run.context(), Cursors::new(&Trace::new()), run.thread(1, 3));
    let (pool, mut worker) = (run.rings.region().pool(), Worker::new(&context));
    // With the first chunk left out, the worker says when it has begun on the second. Then it waits for the registry.
    let job = thread.job(&mut cursors, &thread.sealed_chunks()[1..]);
    let batch = std::thread::scope(|scope| {
        let reading = context.registry.with(|_| {
            let reading = scope.spawn(|| worker.run(job, &context));
            while !context.has_gaps.load(Relaxed) {
                std::thread::yield_now();
            }
            pool.release_before(thread.ring, 1, 2);
            reading
        });
        reading.join().unwrap()
    });
    assert!(batch.was_overtaken && !batch.has_moved && batch.out.records.is_empty());

    cursors.put_back(batch.cursor);
    let (batch, mut trace) =
        (worker.run(thread.job(&mut cursors, &thread.sealed_chunks()), &context), Trace::new());
    context.registry.take_records().into_iter().chain(batch.out.records).for_each(|it| trace.add(it, None));
    assert_eq!((calls(&trace)[&1], trace.lost()), (CALLS_PER_CHUNK, 4 * CALLS_PER_CHUNK));
}

#[test]
fn a_sweep_reads_quiet_rings_and_ends_while_a_busy_one_goes_on() {
    let run = Run::new();
    let (context, mut scheduler) = (run.context(), Scheduler::new(Cursors::new(&Trace::new())));
    // The busy thread has an id that is alive, and the quiet one has ended.
    let (mut busy, quiet) = (run.thread(std::process::id(), 40), run.thread(1, 1));
    let (mut own, mut read) = (Worker::new(&context), BTreeMap::new());
    run.rings.region().pool().rings[quiet.ring].end(Owner { pid: std::process::id(), tid: 1 });
    let until = CatchUp { time: 0, horizon: None, shows_all_waits: false };
    scheduler.begin_sweep(Reach::SealedChunks, until, &context);
    let gone = with_pipeline(&context, 1, |pipeline| {
        for _ in 0..4 {
            busy.fill(40);
            scheduler.submit_sweep(pipeline, &context);
            scheduler.submit_backlog(32, pipeline, &context);
            for batch in pipeline.receive(&mut own, Duration::ZERO) {
                read.insert(batch.cursor.progress.stream, batch.cursor.progress.chunk);
                scheduler.take_back(batch.cursor, false);
            }
        }
        scheduler.end_sweep().unwrap()
    });
    assert!(read[&quiet.label.stream] == 1 && (40..busy.label.sequence).contains(&read[&busy.label.stream]));
    assert_eq!(Vec::from_iter(gone.iter().map(|ring| ring.index)), [quiet.ring]);
}

#[test]
fn a_function_has_one_id_and_its_record_is_ready_before_anyone_has_that() {
    let run = Run::new();
    let context = run.context();
    let at = crate::stacks::EventOrigin { pid: 1, ticks: 0, ns: 0 };
    let id_of = |address| context.registry.with(|functions| functions.generated(0, address, at).0);
    let ids = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| Vec::from_iter((1..=100).map(id_of)))).map(|it| it.join().unwrap())
    });
    assert!(ids.iter().all(|each| *each == Vec::from_iter(1..=100)));
    let records = context.registry.take_records();
    assert!(
        records.len() == 100
            && (1..).zip(records).all(|it| matches!(it, (id, Record::Function(same, _)) if id == same))
    );
}
