//! A trace at several zoom levels, made in one walk.
//!
//! A thread is cut into *leaves* of a few blocks. Each has a *tile*: its spans, merged to a fixed number of cells.
//! Eight tiles merge into one of the next level. A picture is put together from the coarsest tiles that are fine
//! enough, and only a leaf that is wider on the screen than its cells is read again, so there are few of those.

use std::ops::Range;

use rayon::prelude::*;

use super::span_builder::{Crossing, MarkNames, SpanBuilder};
use super::spans::{self, Merger, Span};
use crate::analysis::tree::{self, DEFAULT_DEPTH, Node, Tree};
use crate::select::{Call, Query, Visitor};
use crate::trace::{Frame, Note, Thread};

const LEAF_EVENTS: u64 = 1 << 17;
const FANOUT: usize = 8;
const CELLS: u64 = 128;

struct Tile {
    start: u64,
    end: u64,
    /// A call is in the tile where it ends, whole.
    spans: Vec<Span>,
}

impl Tile {
    fn resolution(&self) -> u64 {
        (self.end - self.start) / CELLS
    }
}

struct Leaf {
    blocks: Range<usize>,
    /// Calls that began in an earlier leaf and end in this one, and those that are open after it. Both are whole.
    arriving: Vec<Span>,
    open_after: Vec<Span>,
}

#[derive(Default)]
pub struct Track {
    leaves: Vec<Leaf>,
    /// From the leaves' tiles up. Tile N covers tiles `FANOUT * N` onwards of the level below.
    levels: Vec<Vec<Tile>>,
    /// The call tree of each `FANOUT` leaves.
    profiles: Vec<Vec<Node>>,
    pub rows: u16,
}

pub struct Summary<'a> {
    pub query: Query<'a>,
    /// One for each of the query's threads.
    pub tracks: Vec<Track>,
    pub marks: MarkNames,
    /// Calls that are too deep to be drawn.
    pub cut_calls: u64,
    /// Without calls or waits, the samples are all that shows when a thread was busy.
    draws_samples: bool,
}

/// Shows one walk to two visitors.
struct Tee<'a, A, B>(&'a mut A, &'a mut B);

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

/// The times that some blocks of a thread cover, as far as the query goes.
fn times(query: &Query, thread: &Thread, blocks: &Range<usize>) -> (u64, u64) {
    let (start, end) = query.times_of(thread, blocks);
    let start = start.max(query.from);
    (start, end.min(query.to).max(start))
}

impl<'a> Summary<'a> {
    pub fn build(selected: Query<'a>, progress: &(dyn Fn(u64) + Sync)) -> Summary<'a> {
        let query = &Query { progress, ..selected.clone() };
        let on_whole_paths = selected.clone().with_whole_paths();
        let (marks, mut groups) = (MarkNames::default(), Vec::new());
        let draws_samples = query.trace.has_only_samples() && !query.trace.has_waiting();
        for (index, thread) in query.threads.iter().enumerate() {
            groups.extend(
                query.pieces(thread, LEAF_EVENTS).chunks(FANOUT).map(|leaves| (index, leaves.to_vec())),
            );
        }
        let summaries = groups.par_iter().with_max_len(1).map(|(index, leaves)| {
            let (thread, mut tree) = (query.threads[*index], tree::Builder::new(DEFAULT_DEPTH));
            let tiles = leaves.iter().map(|blocks| {
                let (start, end) = times(query, thread, blocks);
                let mut spans = SpanBuilder::new(start, end, (end - start) / CELLS, &marks, draws_samples);
                if query.trace.has_samples() {
                    // Whole paths cut calls into stretches, which the timeline must not show.
                    query.walk_piece(thread, blocks.clone(), &mut spans);
                    on_whole_paths.walk_piece(thread, blocks.clone(), &mut tree);
                } else {
                    query.walk_piece(thread, blocks.clone(), &mut Tee(&mut spans, &mut tree));
                }
                (Tile { start, end, spans: spans.merger.finish() }, spans.crossings)
            });
            let tiles: Vec<_> = tiles.collect();
            tree.tree.nodes.shrink_to_fit();
            (tiles, tree.tree.nodes, tree.tree.cut_calls)
        });
        let summaries: Vec<_> = summaries.collect();

        let mut parts: Vec<_> =
            query.threads.iter().map(|_| (Track::default(), Vec::new(), Vec::new())).collect();
        let mut cut_calls = 0;
        for ((index, leaves), (built, profile, cut)) in groups.into_iter().zip(summaries) {
            let (track, tiles, crossings) = &mut parts[index];
            track.leaves.extend(leaves.into_iter().map(|blocks| Leaf {
                blocks,
                arriving: vec![],
                open_after: vec![],
            }));
            track.profiles.push(profile);
            for (tile, crossing) in built {
                tiles.push(tile);
                crossings.push(crossing);
            }
            cut_calls += cut;
        }
        let tracks = parts.into_iter().map(|(mut track, tiles, crossings)| {
            track.join_crossings(&tiles, crossings);
            track.build_levels(tiles);
            track
        });
        Summary { query: selected, tracks: tracks.collect(), marks, cut_calls, draws_samples }
    }

    /// Whether the selectors have left nothing to draw, on the timeline or in a flamegraph.
    pub fn is_empty(&self) -> bool {
        let has_paths = |track: &Track| track.profiles.iter().any(|nodes| nodes.len() > 1);
        self.tracks.iter().all(|track| track.rows == 0 && !has_paths(track))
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
            !quick && level == 0 && self.tracks[thread].levels[0][tile].resolution() > resolution
        };
        let coarse: Vec<_> = plan.iter().filter(is_coarse).collect();
        let read = coarse.par_iter().map(|&&(thread, _, leaf)| {
            let (tile, leaf) = (&self.tracks[thread].levels[0][leaf], &self.tracks[thread].leaves[leaf]);
            let mut spans = OnScreen(
                SpanBuilder::new(tile.start, tile.end, resolution, &self.marks, self.draws_samples),
                from,
                to,
            );
            self.query.walk_piece(self.query.threads[thread], leaf.blocks.clone(), &mut spans);
            spans.0.merger.finish()
        });
        let mut read = read.collect::<Vec<_>>().into_iter();

        let mut plan = plan.iter().peekable();
        let merge = |&thread: &usize| {
            let (track, mut merger, mut open) = (&self.tracks[thread], Merger::new(resolution), &[][..]);
            while let Some(step @ &(_, level, tile)) = plan.next_if(|step| step.0 == thread) {
                let fresh = is_coarse(&step).then(|| read.next()).flatten();
                let arriving = if level == 0 { &track.leaves[tile].arriving[..] } else { &[] };
                let spans = arriving.iter().chain(fresh.as_ref().unwrap_or(&track.levels[level][tile].spans));
                spans.filter(touches).for_each(|&span| merger.push(span));
                let last_leaf = ((tile + 1) * FANOUT.pow(level as u32)).min(track.leaves.len()) - 1;
                open = &track.leaves[last_leaf].open_after;
            }
            open.iter().filter(touches).for_each(|&span| merger.push(span));
            merger.finish()
        };
        threads.iter().map(merge).collect()
    }

    /// The call tree of `threads` between two times.
    pub fn tree(&self, threads: &[usize], from: u64, to: u64) -> Tree {
        let (mut tree, mut edges) = (Tree::default(), Vec::new());
        for &thread in threads {
            let track = &self.tracks[thread];
            for (group, tiles) in track.levels[0].chunks(FANOUT).enumerate() {
                if tiles[0].start >= from && tiles[tiles.len() - 1].end <= to {
                    tree.add_nodes(&track.profiles[group]);
                } else {
                    let touched = (group * FANOUT..)
                        .zip(tiles)
                        .filter(|(_, tile)| tile.end >= from && tile.start <= to);
                    edges.extend(touched.map(|(leaf, _)| (thread, track.leaves[leaf].blocks.clone())));
                }
            }
        }
        let query =
            Query { from: from.max(self.query.from), to: to.min(self.query.to), ..self.query.clone() }
                .with_whole_paths();
        let read = |(thread, blocks): &(usize, Range<usize>)| {
            let mut builder = tree::Builder::new(DEFAULT_DEPTH);
            query.walk_piece(query.threads[*thread], blocks.clone(), &mut builder);
            builder.tree.nodes
        };
        for nodes in edges.par_iter().map(read).collect::<Vec<_>>() {
            tree.add_nodes(&nodes);
        }
        tree.complete_cpu_time(&query);
        tree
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
        if (call.end >= self.1 && call.frame.start <= self.2) || call.depth == 0 {
            self.0.exit(call);
        }
    }

    fn note(&mut self, time: u64, note: Note) {
        self.0.note(time, note);
    }
}

impl Track {
    /// Puts together the calls that leaves have only a stretch of.
    fn join_crossings(&mut self, tiles: &[Tile], crossings: Vec<Vec<Crossing>>) {
        // `calls` has each whole call with the first and the last leaf that it is in. `open` has the indices of
        // those that go on into the next leaf, sorted by row.
        let (mut calls, mut open) = (Vec::<(Span, usize, usize)>::new(), Vec::<usize>::new());
        for (leaf, mut crossings) in crossings.into_iter().enumerate() {
            let follows = leaf > 0 && tiles[leaf - 1].end == tiles[leaf].start;
            let before = std::mem::take(&mut open);
            crossings.sort_by_key(|crossing| (crossing.span.row, crossing.span.end));
            for Crossing { span, enters, leaves } in crossings {
                let same_row = before
                    .binary_search_by_key(&span.row, |&call| calls[call].0.row)
                    .ok()
                    .map(|at| before[at]);
                let place =
                    match same_row.filter(|&call| enters && follows && calls[call].0.what == span.what) {
                        Some(place) => {
                            let (call, _, last) = &mut calls[place];
                            let flags = call.flags & spans::EARLIER | span.flags & !spans::EARLIER;
                            (*call, *last) =
                                (Span { end: span.end, amount: span.end - call.start, flags, ..*call }, leaf);
                            place
                        }
                        None => {
                            calls.push((span, leaf, leaf));
                            calls.len() - 1
                        }
                    };
                open.extend(leaves.then_some(place));
            }
        }
        for (call, first, last) in calls {
            // One that only reaches its own leaf's end comes after that leaf's spans, and so arrives in the next.
            let last = last + usize::from(call.end >= tiles[last].end && call.start > tiles[last].start + 1);
            self.leaves[first..last].iter_mut().for_each(|leaf| leaf.open_after.push(call));
            self.leaves.get_mut(last).map(|leaf| leaf.arriving.push(call)).unwrap_or_default();
        }
    }

    fn build_levels(&mut self, tiles: Vec<Tile>) {
        let crossing = self.leaves.iter().flat_map(|leaf| leaf.arriving.iter().chain(&leaf.open_after));
        let all = tiles.iter().flat_map(|tile| &tile.spans).chain(crossing);
        self.rows = all.map(|span| span.row + 1).max().unwrap_or(0);
        self.levels.push(tiles);
        while let Some(below) = self.levels.last().filter(|tiles| tiles.len() > FANOUT) {
            let above = below.chunks(FANOUT).enumerate().map(|(index, tiles)| {
                let (start, end) = (tiles[0].start, tiles[tiles.len() - 1].end);
                let mut merger = Merger::new((end - start) / CELLS);
                for (tile, leaf) in tiles.iter().zip(&self.leaves[index * FANOUT..]) {
                    let arriving = if self.levels.len() == 1 { &leaf.arriving[..] } else { &[] };
                    arriving.iter().chain(&tile.spans).for_each(|&span| merger.push(span));
                }
                Tile { start, end, spans: merger.finish() }
            });
            let above = above.collect();
            self.levels.push(above);
        }
    }

    /// Gives `take` the level and place of each tile for a view of `(from, to, resolution)`, in the order of time.
    fn choose(
        &self,
        level: usize,
        tiles: Range<usize>,
        view: (u64, u64, u64),
        take: &mut impl FnMut(usize, usize),
    ) {
        for (index, tile) in self.levels[level].iter().enumerate().take(tiles.end).skip(tiles.start) {
            match () {
                () if tile.end < view.0 || tile.start > view.1 => {}
                () if level == 0 || tile.resolution() <= view.2 => take(level, index),
                () => self.choose(level - 1, index * FANOUT..(index + 1) * FANOUT, view, take),
            }
        }
    }
}
