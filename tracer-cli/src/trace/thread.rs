//! A thread of a trace: its blocks, and the stack at the start of each.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::file::Extent;
use super::model::{MAX_TIME, MAX_VANISHED};
use super::{BlockHead, Counts, Frame, Origin, ThreadInfo, UNKNOWN_FUNCTION};

/// The least that a frame takes in the head of a block.
const STORED_FRAME_BYTES: u64 = 6;

#[derive(Default)]
pub struct Thread {
    pub id: u32,
    pub info: ThreadInfo,
    pub blocks: VecDeque<Block>,
    /// Whether `info` has come in a record.
    pub(super) is_described: bool,
    /// Whether its last block ends within a wait, and lacks the note that says so.
    pub(super) is_waiting: bool,
}

pub struct Block {
    pub sequence: u64,
    pub start: u64,
    pub end: u64,
    pub counts: Counts,
    stack: Option<Arc<Frames>>,
    pub body: Body,
    pub provisional: bool,
    /// Whether it is counted in [`Trace::damaged`](super::Trace::damaged), which one command may find several times.
    pub(super) is_damaged: AtomicBool,
}

pub enum Body {
    Disk(Extent),
    Memory(Vec<u8>),
}

/// The stack at a block's start: the first `base` frames of `outer`, then `inner`. Without `outer`, those are unknown.
struct Frames {
    outer: Option<Arc<Frames>>,
    base: usize,
    inner: Vec<Frame>,
}

impl Frames {
    fn depth(frames: Option<&Arc<Frames>>) -> usize {
        frames.map_or(0, |frames| frames.base + frames.inner.len())
    }
}

impl Drop for Frames {
    /// A chain can be too long to drop by recursion.
    fn drop(&mut self) {
        while let Some(mut outer) = self.outer.take().and_then(Arc::into_inner) {
            self.outer = outer.outer.take();
        }
    }
}

impl Block {
    /// How many calls are open at its start.
    pub(super) fn depth(&self) -> usize {
        Frames::depth(self.stack.as_ref())
    }

    pub(super) fn open_frames(&self) -> impl Iterator<Item = Frame> {
        let (mut parts, mut depth) = (Vec::new(), usize::MAX);
        for frames in std::iter::successors(self.stack.as_deref(), |frames| frames.outer.as_deref()) {
            parts.push(&frames.inner[..frames.inner.len().min(depth - frames.base)]);
            depth = frames.base;
        }
        let unknown = Frame::called(UNKNOWN_FUNCTION, self.start).from(self.start, Origin::Restored);
        let unknown = std::iter::repeat_n(unknown, if parts.is_empty() { 0 } else { depth });
        unknown.chain(parts.into_iter().rev().flatten().copied())
    }
}

impl Thread {
    pub fn start(&self) -> u64 {
        self.blocks.front().map_or(0, |block| block.start)
    }

    pub fn end(&self) -> u64 {
        self.blocks.back().map_or(0, |block| block.end)
    }

    pub fn counts(&self) -> Counts {
        self.blocks.iter().map(|block| block.counts).sum()
    }

    /// The number for a block that does not go on from the last.
    pub fn fresh_sequence(&self) -> u64 {
        self.blocks.back().map_or(0, |block| block.sequence.saturating_add(2))
    }

    /// The block that `head` goes on from.
    pub(super) fn before(&self, head: &BlockHead) -> Option<&Block> {
        self.blocks.back().filter(|last| last.sequence.checked_add(1) == Some(head.sequence))
    }

    pub(super) fn add(&mut self, head: BlockHead, body: Body) -> Option<()> {
        let is_repeat = self.blocks.back().is_some_and(|last| last.sequence == head.sequence);
        if is_repeat || head.start > head.end || head.start < self.end() || head.end > MAX_TIME {
            return None;
        }
        let base = head.shared as usize;
        let mut outer = self.before(&head).filter(|_| base > 0).and_then(|last| last.stack.clone());
        if Frames::depth(outer.as_ref()) < base {
            // The block that had the outer frames is lost. The calls in this one may return through them.
            let offset = if let Body::Disk(extent) = body { extent.offset } else { u64::MAX };
            (base as u64 <= offset / STORED_FRAME_BYTES + MAX_VANISHED).then_some(())?;
            outer = None;
        }
        while let Some(frames) = outer.clone().filter(|frames| frames.base >= base) {
            outer = frames.outer.clone();
        }
        let BlockHead { sequence, start, end, counts, frames: inner, provisional, .. } = head;
        let stack = (base + inner.len() > 0).then(|| Arc::new(Frames { outer, base, inner }));
        let is_damaged = false.into();
        self.blocks.push_back(Block { sequence, start, end, counts, stack, body, provisional, is_damaged });
        Some(())
    }
}
