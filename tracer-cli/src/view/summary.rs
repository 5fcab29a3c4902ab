//! A trace at several zoom levels, as far as it has been read.
//!
//! A picture is put together from the coarsest tiles that are fine enough, and only a leaf that is wider on the
//! screen than its cells is read again, so there are few of those.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::ended::{Ended, EndedCalls};
use super::parameters::Selection;
use super::span_builder::{MarkNames, SpanBuilder, Style};
use super::spans::{Merger, Span};
use super::summarizer::Tee;
use super::track::{FANOUT, Group, Track};
use crate::analysis::tree::{self, DEFAULT_DEPTH, Tree};
use crate::select::{Call, Query, Visitor};
use crate::trace::{Ending, Frame, FunctionId, Note};

pub struct Summary<'a> {
    pub query: Query<'a>,
    /// One for each of the query's threads.
    pub tracks: Vec<Track>,
    pub marks: Arc<MarkNames>,
    pub style: Style,
}

/// A group that a selection touches.
pub struct Touched<'s> {
    pub thread: usize,
    pub group: &'s Group,
    pub is_inside: bool,
    /// The blocks of each of its leaves that the selection touches.
    pub leaves: Vec<Range<usize>>,
}

impl<'a> Summary<'a> {
    fn groups(&self) -> impl Iterator<Item = &Option<Arc<Group>>> {
        self.tracks.iter().flat_map(|track| &track.groups)
    }

    /// From 0 to 1.
    pub fn share_read(&self) -> f64 {
        let (read, all) = (self.groups().flatten().count(), self.groups().count());
        if read == all { 1.0 } else { read as f64 / all as f64 }
    }

    /// Calls that are too deep to be drawn.
    pub fn cut_calls(&self) -> u64 {
        self.groups().flatten().map(|group| group.cut_calls).sum()
    }

    /// Whether the selectors have left nothing to draw, on the timeline or in a flamegraph.
    pub fn is_empty(&self) -> bool {
        self.tracks.iter().all(|track| track.rows == 0)
            && self.groups().all(|group| group.as_ref().is_some_and(|group| group.nodes.len() <= 1))
    }

    /// The spans of one leaf, without the calls that reach into another or miss `from..=to`.
    pub fn read_leaf(&self, thread: usize, leaf: usize, from: u64, to: u64, resolution: u64) -> Vec<Span> {
        let (tile, leaf) = (&self.tracks[thread].levels[0][leaf], &self.tracks[thread].leaves[leaf]);
        let mut spans =
            OnScreen(SpanBuilder::new(tile.start, tile.end, resolution, &self.marks, self.style), from, to);
        self.query.walk_piece(self.query.threads[thread], leaf.blocks.clone(), &mut spans);
        spans.0.finish().0
    }

    /// For each of `threads`, the spans that touch `from..=to`, merged below `resolution`. If `quick`, no leaf is
    /// read again, and some spans are coarser than that.
    pub fn spans(
        &self,
        threads: &[usize],
        from: u64,
        to: u64,
        resolution: u64,
        quick: bool,
    ) -> Vec<Vec<Span>> {
        let mut plan = Vec::new();
        for &thread in threads {
            let track = &self.tracks[thread];
            let top = track.levels.len() - 1;
            track.choose(top, 0..track.levels[top].len(), (from, to, resolution), &mut |level, tile| {
                plan.push((thread, level, tile));
            });
        }
        let touches = |span: &&Span| span.end >= from && span.start <= to;
        let is_coarse = |&&(thread, level, tile): &&(usize, usize, usize)| {
            let track = &self.tracks[thread];
            !quick
                && level == 0
                && track.levels[0][tile].resolution() > resolution
                && track.group_of(tile).is_some()
        };
        let coarse: Vec<_> = plan.iter().filter(is_coarse).collect();
        let read =
            coarse.par_iter().map(|&&(thread, _, leaf)| self.read_leaf(thread, leaf, from, to, resolution));
        let mut read = read.collect::<Vec<_>>().into_iter();

        let mut plan = plan.iter().peekable();
        let merge = |&thread: &usize| {
            let (track, mut merger, mut open) = (&self.tracks[thread], Merger::new(resolution), &[][..]);
            while let Some(step @ &(_, level, tile)) = plan.next_if(|step| step.0 == thread) {
                let fresh = is_coarse(&step).then(|| read.next()).flatten();
                let arriving = if level == 0 { &track.leaves[tile].arriving[..] } else { &[] };
                let spans =
                    arriving.iter().chain(fresh.as_deref().unwrap_or(&track.levels[level][tile].spans));
                spans.filter(touches).for_each(|&span| merger.push(span));
                let last_leaf = ((tile + 1) * FANOUT.pow(level as u32)).min(track.leaves.len()) - 1;
                open = &track.leaves[last_leaf].open_after;
            }
            open.iter().filter(touches).for_each(|&span| merger.push(span));
            let mut spans = merger.finish();
            spans.extend(track.gaps.iter().filter(touches));
            spans
        };
        threads.iter().map(merge).collect()
    }

    pub fn touched_by(&self, &Selection { ref threads, from, to }: &Selection) -> Vec<Touched<'_>> {
        let mut touched = Vec::new();
        for &thread in threads {
            let track = &self.tracks[thread];
            let parts = track.levels[0].chunks(FANOUT).zip(track.leaves.chunks(FANOUT));
            for ((tiles, leaves), group) in parts.zip(&track.groups) {
                let leaves =
                    tiles.iter().zip(leaves).filter(|(tile, _)| tile.end >= from && tile.start <= to);
                let leaves: Vec<_> = leaves.map(|(_, leaf)| leaf.blocks.clone()).collect();
                let is_inside = tiles[0].start >= from && tiles[tiles.len() - 1].end <= to;
                if let Some(group) = group.as_deref().filter(|_| !leaves.is_empty()) {
                    touched.push(Touched { thread, group, is_inside, leaves });
                }
            }
        }
        touched
    }

    /// The query, within a selection's times. Its threads keep their indices.
    pub fn query_within(&self, selection: &Selection) -> Query<'a> {
        Query {
            from: selection.from.max(self.query.from),
            to: selection.to.min(self.query.to),
            ..self.query.clone()
        }
    }

    /// The call tree of a selection, and each function's calls that ended in it.
    pub fn tree(&self, selection: &Selection) -> (Tree, FxHashMap<FunctionId, Ended>) {
        let (mut tree, mut ended) = (Tree::default(), FxHashMap::<_, Ended>::default());
        let mut add = |nodes: &[tree::Node], calls: &[(FunctionId, Ended)]| {
            tree.add_nodes(nodes);
            calls.iter().for_each(|&(function, calls)| ended.entry(function).or_default().merge(calls));
        };
        let mut edges = Vec::new();
        for Touched { thread, group, is_inside, leaves } in self.touched_by(selection) {
            if is_inside {
                add(&group.nodes, &group.ended);
            } else {
                edges.extend(leaves.into_iter().map(|blocks| (thread, blocks)));
            }
        }
        let query = self.query_within(selection).with_whole_paths();
        let read = |ended: &mut EndedCalls, (thread, blocks): &(usize, Range<usize>)| {
            let mut builder = tree::Builder::new(DEFAULT_DEPTH);
            query.walk_piece(query.threads[*thread], blocks.clone(), &mut Tee(&mut builder, ended));
            (builder.tree.nodes, ended.take())
        };
        for (nodes, calls) in edges.par_iter().map_init(EndedCalls::default, read).collect::<Vec<_>>() {
            add(&nodes, &calls);
        }
        tree.complete_cpu_time(&query);
        (tree, ended)
    }
}

/// Leaves out the calls that are off the screen, of which a leaf has very many when it is seen from close by.
struct OnScreen<'a>(SpanBuilder<'a>, u64, u64);

impl Visitor for OnScreen<'_> {
    #[inline(always)]
    fn enter(&mut self, frame: &Frame) {
        self.0.enter(frame);
    }

    #[inline(always)]
    fn exit(&mut self, call: &Call) {
        // A stretch may be joined with one that is on the screen.
        let is_stretch = !call.counts() || call.ending == Ending::Cut;
        if (call.end >= self.1 && call.frame.start <= self.2) || call.depth == 0 || is_stretch {
            self.0.exit(call);
        }
    }

    fn note(&mut self, time: u64, note: Note) {
        self.0.note(time, note);
    }
}
