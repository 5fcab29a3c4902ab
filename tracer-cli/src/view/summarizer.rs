//! Reads a trace into its summary a group at a time, so that there is something to show long before the end.
//!
//! It has no thread of its own. Whoever waits for more of the summary does the reading, so the work for selectors
//! that the user has given up on just stops.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use super::cache::lock;
use super::ended::EndedCalls;
use super::span_builder::{MarkNames, SpanBuilder, Style};
use super::summary::Summary;
use super::track::{FANOUT, Group, Tile, Track};
use crate::analysis::tree::{self, DEFAULT_DEPTH};
use crate::select::{Call, Query, Visitor};
use crate::trace::{Frame, Note};

const LEAF_EVENTS: u64 = 1 << 17;

/// A group that is to be read.
struct Job {
    thread: usize,
    leaves: Vec<Range<usize>>,
    group: OnceLock<Arc<Group>>,
}

pub struct Summarizer<'a> {
    pub query: Query<'a>,
    progress: &'a (dyn Fn(u64) + Sync),
    style: Style,
    marks: Arc<MarkNames>,
    /// By thread, and then in the order of time.
    jobs: Vec<Job>,
    /// The last time and the index of each job that nobody has taken.
    waiting: Mutex<BTreeSet<(u64, usize)>>,
    done: AtomicUsize,
    /// The time that the user is looking at. What follows it is read first.
    wanted_from: AtomicU64,
    /// With the number of jobs that were done when it was made.
    latest: Mutex<Option<(usize, Arc<Summary<'a>>)>>,
}

/// Shows one walk to two visitors.
pub struct Tee<'a, A, B>(pub &'a mut A, pub &'a mut B);

impl<A: Visitor, B: Visitor> Visitor for Tee<'_, A, B> {
    #[inline(always)]
    fn enter(&mut self, frame: &Frame) {
        self.0.enter(frame);
        self.1.enter(frame);
    }

    #[inline(always)]
    fn exit(&mut self, call: &Call) {
        self.0.exit(call);
        self.1.exit(call);
    }

    fn note(&mut self, time: u64, note: Note) {
        self.0.note(time, note.clone());
        self.1.note(time, note);
    }
}

impl<'a> Summarizer<'a> {
    pub fn new(query: Query<'a>, progress: &'a (dyn Fn(u64) + Sync)) -> Summarizer<'a> {
        let (mut jobs, mut waiting) = (Vec::new(), BTreeSet::new());
        for (index, thread) in query.threads.iter().enumerate() {
            for leaves in query.pieces(thread, LEAF_EVENTS).chunks(FANOUT) {
                waiting.insert((Tile::of(&query, thread, &leaves[leaves.len() - 1]).end, jobs.len()));
                jobs.push(Job { thread: index, leaves: leaves.to_vec(), group: OnceLock::new() });
            }
        }
        Summarizer {
            style: Style::of(&query),
            query,
            progress,
            marks: Arc::default(),
            jobs,
            waiting: waiting.into(),
            done: 0.into(),
            wanted_from: 0.into(),
            latest: Mutex::default(),
        }
    }

    pub fn read_next_from(&self, time: u64) {
        self.wanted_from.store(time, Relaxed);
    }

    /// Reads on until `deadline` or, without one, to the end.
    pub fn summary_by(&self, deadline: Option<Instant>) -> Arc<Summary<'a>> {
        let has_time = || deadline.is_none_or(|deadline| Instant::now() < deadline);
        if self.done.load(Relaxed) < self.jobs.len() {
            let work = || {
                let (query, mut ended) = (self.reading_query(), EndedCalls::default());
                while has_time()
                    && let Some(job) = self.take_job()
                {
                    self.finish(job, &query, &mut ended);
                }
            };
            let waiting = lock(&self.waiting).len();
            crate::select::on_each_core(waiting, work);
            if lock(&self.waiting).is_empty() {
                // This waits for the jobs that others have taken.
                let query = self.reading_query();
                self.jobs.iter().for_each(|job| self.finish(job, &query, &mut EndedCalls::default()));
            }
        }
        let mut latest = lock(&self.latest);
        let done = self.jobs.iter().filter(|job| job.group.get().is_some()).count();
        let known = latest.take().filter(|(known, _)| *known == done);
        latest.insert(known.unwrap_or_else(|| (done, Arc::new(self.assemble())))).1.clone()
    }

    /// The last one that was made, which takes no time.
    pub fn summary_so_far(&self) -> Arc<Summary<'a>> {
        let latest = lock(&self.latest).as_ref().map(|(_, summary)| summary.clone());
        latest.unwrap_or_else(|| self.summary_by(Some(Instant::now())))
    }

    fn reading_query(&self) -> Query<'a> {
        Query { progress: self.progress, ..self.query.clone() }
    }

    fn take_job(&self) -> Option<&Job> {
        let mut waiting = lock(&self.waiting);
        let next = *waiting.range((self.wanted_from.load(Relaxed), 0)..).next().or(waiting.first())?;
        waiting.remove(&next);
        Some(&self.jobs[next.1])
    }

    fn finish(&self, job: &Job, query: &Query, ended: &mut EndedCalls) {
        let mut is_new = false;
        job.group.get_or_init(|| {
            is_new = true;
            Arc::new(self.read(job, query, ended))
        });
        self.done.fetch_add(is_new.into(), Relaxed);
    }

    fn read(&self, job: &Job, query: &Query, ended: &mut EndedCalls) -> Group {
        let (thread, mut tree) = (query.threads[job.thread], tree::Builder::new(DEFAULT_DEPTH));
        let on_whole_paths = self.style.has_samples.then(|| self.query.clone().with_whole_paths());
        let tiles = job.leaves.iter().map(|blocks| {
            let tile = Tile::of(query, thread, blocks);
            let mut spans =
                SpanBuilder::new(tile.start, tile.end, tile.resolution(), &self.marks, self.style);
            let mut paths = Tee(&mut tree, &mut *ended);
            if let Some(on_whole_paths) = &on_whole_paths {
                // Whole paths cut calls into stretches, which the timeline must not show.
                query.walk_piece(thread, blocks.clone(), &mut spans);
                on_whole_paths.walk_piece(thread, blocks.clone(), &mut paths);
            } else {
                query.walk_piece(thread, blocks.clone(), &mut Tee(&mut spans, &mut paths));
            }
            let (spans, crossings) = spans.finish();
            (Tile { spans: spans.into(), ..tile }, crossings)
        });
        let tiles = tiles.collect();
        tree.tree.nodes.shrink_to_fit();
        Group { tiles, nodes: tree.tree.nodes, ended: ended.take(), cut_calls: tree.tree.cut_calls }
    }

    fn assemble(&self) -> Summary<'a> {
        let mut rest = &self.jobs[..];
        let tracks = self.query.threads.iter().enumerate().map(|(index, thread)| {
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|job| job.thread == index));
            Track::new(&self.query, thread, own.iter().map(|job| (&job.leaves[..], job.group.get().cloned())))
        });
        Summary {
            query: self.query.clone(),
            tracks: tracks.collect(),
            marks: self.marks.clone(),
            style: self.style,
        }
    }
}
