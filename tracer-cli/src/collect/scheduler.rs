//! Decides which rings of a running program are read next.
//!
//! A ring is read when it has enough sealed chunks for a job. Besides, a *sweep* now and then reads every ring up to the
//! moment that it began. Busy rings go on being read meanwhile, and no ring has more than one job at a time.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::cursor::{CatchUp, Cursors, RingCursor};
use super::pipeline::Pipeline;
use super::worker::Job;
use super::{Context, RingState};

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    SealedChunks,
    /// The chunks that threads are still writing to as well.
    LatestEvents,
    /// The same, and all rings count as ended.
    End,
}

/// A ring by its place in the table.
#[derive(Clone)]
pub struct RingToRead {
    pub index: usize,
    pub state: RingState,
    /// Nothing more will be written to it.
    pub is_gone: bool,
}

struct Sweep {
    /// Chunks with a later ticket were begun after the sweep.
    ticket: u64,
    /// `None` if it only reads sealed chunks.
    catch_up: Option<CatchUp>,
    /// The rings that it has yet to read to the end, by stream, and those of them that wait for a job.
    unread: FxHashMap<u64, RingToRead>,
    waiting: VecDeque<u64>,
    gone: Vec<RingToRead>,
}

struct RunningJob {
    ring: usize,
    /// The job reads all that the sweep wants of the ring.
    ends_sweep: bool,
}

pub struct Scheduler {
    pub cursors: Cursors,
    under_way: FxHashMap<u64, RunningJob>,
    sweep: Option<Sweep>,
    /// Where the search for a backlog starts, so that all rings get their turn when there are too many.
    next_ring: usize,
}

impl Scheduler {
    pub fn new(cursors: Cursors) -> Scheduler {
        Scheduler { cursors, under_way: FxHashMap::default(), sweep: None, next_ring: 0 }
    }

    /// There must be no other sweep under way.
    pub fn begin_sweep(&mut self, reach: Reach, catch_up: CatchUp, context: &Context) {
        let (rings, pool) = (context.rings, context.rings.region().pool());
        let mut sweep = Sweep {
            ticket: pool.new_ticket(),
            catch_up: (reach != Reach::SealedChunks).then_some(catch_up),
            unread: FxHashMap::default(),
            waiting: VecDeque::new(),
            gone: Vec::new(),
        };
        for (index, ring) in pool.rings_in_use().iter().enumerate() {
            let Some(state) = rings.state(ring) else { continue };
            let is_gone =
                state.ended || reach == Reach::End || (rings.is_gone(ring, &state) && ring.end(state.owner));
            if !is_gone && reach == Reach::SealedChunks && ring.backlog() == 0 {
                continue;
            }
            let stream = state.stream;
            let is_new = sweep.unread.insert(stream, RingToRead { index, state, is_gone }).is_none();
            if is_new && !self.under_way.contains_key(&stream) {
                sweep.waiting.push_back(stream);
            }
        }
        self.sweep = Some(sweep);
    }

    /// If the sweep has read all that it wanted, ends it and returns the rings that it found gone.
    pub fn end_sweep(&mut self) -> Option<Vec<RingToRead>> {
        self.sweep.take_if(|sweep| sweep.unread.is_empty()).map(|sweep| sweep.gone)
    }

    pub fn submit_sweep(&mut self, pipeline: &mut Pipeline, context: &Context) {
        let Some(mut sweep) = self.sweep.take() else { return };
        while let Some(stream) = sweep.waiting.pop_front_if(|_| pipeline.has_room()) {
            let ring = &sweep.unread[&stream];
            pipeline.submit(self.job(ring, Some(&sweep), context));
        }
        self.sweep = Some(sweep);
    }

    /// Submits the rings that have at least `chunks` sealed ones.
    pub fn submit_backlog(&mut self, chunks: u32, pipeline: &mut Pipeline, context: &Context) {
        let rings = context.rings.region().pool().rings_in_use();
        let first = self.next_ring.min(rings.len());
        for index in (first..rings.len()).chain(0..first).filter(|&index| rings[index].backlog() >= chunks) {
            if !pipeline.has_room() {
                return self.next_ring = index;
            }
            if let Some(state) = context.rings.state(&rings[index])
                && !self.is_taken(state.stream)
            {
                pipeline.submit(self.job(&RingToRead { index, state, is_gone: false }, None, context));
            }
        }
    }

    fn is_taken(&self, stream: u64) -> bool {
        let is_swept = self.sweep.as_ref().is_some_and(|sweep| sweep.unread.contains_key(&stream));
        is_swept || self.under_way.contains_key(&stream)
    }

    fn job(&mut self, to_read: &RingToRead, sweep: Option<&Sweep>, context: &Context) -> Job {
        let (pool, stream) = (context.rings.region().pool(), to_read.state.stream);
        let (ring, cursor) = (&pool.rings[to_read.index], self.cursors.take(stream));
        let catch_up = sweep.and_then(|sweep| sweep.catch_up);
        let wants_unsealed = to_read.is_gone || catch_up.is_some();
        let front = pool.front(ring).filter(|chunk| chunk.label.stream == stream);
        let mut unread = std::iter::successors(front, |chunk| chunk.used.and_then(|_| pool.behind(chunk)))
            .filter(|chunk| chunk.label.sequence >= cursor.progress.chunk)
            .take_while(|chunk| chunk.used.is_some() || wants_unsealed);
        let chunks: Vec<_> =
            unread.by_ref().take(Job::max_chunks(context)).map(|chunk| (chunk, None)).collect();
        let next = unread.next();
        // A thread that keeps writing must not hold the sweep up.
        let ends_sweep = sweep.is_some_and(|sweep| next.is_none_or(|next| next.ticket > sweep.ticket));
        self.under_way.insert(stream, RunningJob { ring: to_read.index, ends_sweep });
        let catch_up = catch_up.filter(|_| next.is_none() && !to_read.is_gone);
        Job { cursor, chunks, ring: Some(to_read.state.clone()), may_go_on: !to_read.is_gone, catch_up }
    }

    /// Takes back the cursor of a job, and returns its ring's place in the table.
    pub fn take_back(&mut self, cursor: Box<RingCursor>, was_overtaken: bool) -> usize {
        let stream = cursor.progress.stream;
        let RunningJob { ring, ends_sweep } = self.under_way.remove(&stream).expect("it has been submitted");
        self.cursors.put_back(cursor);
        if let Some(sweep) = self.sweep.as_mut().filter(|sweep| sweep.unread.contains_key(&stream)) {
            // What is left of a ring that is gone would never be read otherwise.
            if ends_sweep && !(was_overtaken && sweep.unread[&stream].is_gone) {
                sweep.gone.extend(sweep.unread.remove(&stream).filter(|ring| ring.is_gone));
            } else {
                sweep.waiting.push_back(stream);
            }
        }
        ring
    }
}
