//! One thread at several zoom levels.
//!
//! A thread is cut into *leaves* of a few blocks. Each has a *tile*: its spans, merged to a fixed number of cells.
//! Eight tiles merge into one of the next level. Eight leaves are also a *group*, which is read in one go and has
//! one call tree.

use std::ops::Range;
use std::sync::Arc;

use super::ended::Ended;
use super::span_builder::{Crossing, NOT_READ, NOT_RECORDED, SEAM_NS};
use super::spans::{self, Merger, Span};
use crate::analysis::tree::{Label, Node};
use crate::select::Query;
use crate::trace::{FunctionId, Thread};

pub const FANOUT: usize = 8;
pub const CELLS: u64 = 128;

#[derive(Clone)]
pub struct Tile {
    pub start: u64,
    pub end: u64,
    /// A call is in the tile where it ends, whole.
    pub spans: Arc<[Span]>,
}

impl Tile {
    /// An empty one, for the times that some blocks of a thread cover as far as the query goes.
    pub fn of(query: &Query, thread: &Thread, blocks: &Range<usize>) -> Tile {
        let (start, end) = query.times_of(thread, blocks);
        let start = start.max(query.from);
        Tile { start, end: end.min(query.to).max(start), spans: Arc::default() }
    }

    pub fn resolution(&self) -> u64 {
        (self.end - self.start) / CELLS
    }
}

pub struct Leaf {
    pub blocks: Range<usize>,
    /// Calls that began in an earlier leaf and end in this one, and those that are open after it. Both are whole.
    pub arriving: Vec<Span>,
    pub open_after: Vec<Span>,
}

/// What reading a group's leaves has found.
pub struct Group {
    pub tiles: Vec<(Tile, Vec<Crossing>)>,
    pub nodes: Vec<Node>,
    pub ended: Vec<(FunctionId, Ended)>,
    /// Calls that are too deep to be drawn.
    pub cut_calls: u64,
}

impl Group {
    pub fn ended_of(&self, function: FunctionId) -> Option<Ended> {
        self.ended.iter().find(|(id, _)| *id == function).map(|(_, ended)| *ended)
    }

    /// Whether a call of it begins here.
    pub fn calls(&self, function: FunctionId) -> bool {
        self.nodes.iter().any(|node| node.calls > 0 && node.label == Label::Function(function))
    }
}

#[derive(Default)]
pub struct Track {
    pub leaves: Vec<Leaf>,
    /// From the leaves' tiles up. Tile N covers tiles `FANOUT * N` onwards of the level below.
    pub levels: Vec<Vec<Tile>>,
    /// One that has not been read yet is `None`, and its tiles are empty.
    pub groups: Vec<Option<Arc<Group>>>,
    /// The gaps that are in no tile: those between two leaves, and what has not been read.
    pub gaps: Vec<Span>,
    pub rows: u16,
}

impl Track {
    /// `groups` has the blocks of each leaf.
    pub fn new<'g>(
        query: &Query,
        thread: &Thread,
        groups: impl Iterator<Item = (&'g [Range<usize>], Option<Arc<Group>>)>,
    ) -> Track {
        let (mut track, mut tiles, mut crossings) = (Track::default(), Vec::new(), Vec::new());
        for (leaves, group) in groups {
            for (index, blocks) in leaves.iter().enumerate() {
                let (tile, crossing) = match &group {
                    Some(group) => group.tiles[index].clone(),
                    None => (Tile::of(query, thread, blocks), Vec::new()),
                };
                let since = tiles.last().map_or(tile.start, |last: &Tile| last.end);
                if group.is_none() {
                    track.add_gap(NOT_READ, since, tile.end);
                } else if tile.start > since + SEAM_NS && follows_a_break(thread, blocks.start) {
                    track.add_gap(NOT_RECORDED, since, tile.start);
                }
                track.leaves.push(Leaf { blocks: blocks.clone(), arriving: vec![], open_after: vec![] });
                tiles.push(tile);
                crossings.push(crossing);
            }
            track.groups.push(group);
        }
        track.join_crossings(&tiles, crossings);
        track.build_levels(tiles);
        track
    }

    pub fn group_of(&self, leaf: usize) -> Option<&Group> {
        self.groups[leaf / FANOUT].as_deref()
    }

    fn add_gap(&mut self, what: u32, start: u64, end: u64) {
        match self.gaps.last_mut() {
            Some(last) if (last.what, last.end) == (what, start) => last.end = end,
            _ => self.gaps.push(Span { start, end, count: 1, what, row: spans::GAPS, ..Span::default() }),
        }
    }

    /// Puts together the calls that leaves have only a stretch of.
    fn join_crossings(&mut self, tiles: &[Tile], crossings: Vec<Vec<Crossing>>) {
        // `calls` has each whole call with the first and the last leaf that it is in. `open` has the indices of
        // those that go on into the next leaf, sorted by row.
        let (mut calls, mut open) = (Vec::<(Span, usize, usize)>::new(), Vec::<usize>::new());
        for (leaf, mut crossings) in crossings.into_iter().enumerate() {
            let follows = leaf > 0 && tiles[leaf].start <= tiles[leaf - 1].end + SEAM_NS;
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
                            (*call, *last) = (call.joined_with(span), leaf);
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
        let all = tiles.iter().flat_map(|tile| tile.spans.iter()).chain(crossing);
        self.rows = all.map(|span| span.row + 1).max().unwrap_or(0);
        self.levels.push(tiles);
        while let Some(below) = self.levels.last().filter(|tiles| tiles.len() > FANOUT) {
            let above = below.chunks(FANOUT).enumerate().map(|(index, tiles)| {
                let (start, end) = (tiles[0].start, tiles[tiles.len() - 1].end);
                let mut merger = Merger::new((end - start) / CELLS);
                for (tile, leaf) in tiles.iter().zip(&self.leaves[index * FANOUT..]) {
                    let arriving = if self.levels.len() == 1 { &leaf.arriving[..] } else { &[] };
                    arriving.iter().chain(tile.spans.iter()).for_each(|&span| merger.push(span));
                }
                Tile { start, end, spans: merger.finish().into() }
            });
            let above = above.collect();
            self.levels.push(above);
        }
    }

    /// Gives `take` the level and place of each tile for a view of `(from, to, resolution)`, in the order of time.
    pub fn choose(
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

fn follows_a_break(thread: &Thread, block: usize) -> bool {
    block > 0 && thread.blocks[block - 1].sequence.checked_add(1) != Some(thread.blocks[block].sequence)
}
