//! Reads a thread's blocks, and gives their calls to a sink.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::block::{Cursor, Decoder};
use super::thread::{Block, Body};
use super::{Ending, Frame, Link, MAX_STORED_DEPTH, Note, Origin, Sink, Thread, Trace, UNKNOWN_FUNCTION};

impl Trace {
    /// Finds the blocks whose checksums are wrong, as a walk would, without unpacking any.
    pub fn check_bodies(&self) {
        let mut buffer = Vec::new();
        let blocks = self.threads.values().flat_map(|thread| &thread.blocks);
        blocks
            .filter(|block| self.read(&block.body, &mut buffer).is_none())
            .for_each(|it| self.count_damaged(it));
    }

    fn count_damaged(&self, block: &Block) {
        self.damaged.fetch_add(u64::from(!block.is_damaged.swap(true, Relaxed)), Relaxed);
    }

    /// Feeds `sink` some blocks of a thread. Calls that are open at either end are cut there, so the result is
    /// balanced whatever the blocks hold.
    pub fn walk(&self, thread: &Thread, blocks: Range<usize>, progress: &dyn Fn(u64), sink: &mut impl Sink) {
        self.walk_with(true, thread, blocks, progress, sink);
    }

    /// As [`Trace::walk`], which is with `samples`.
    pub fn walk_with(
        &self,
        samples: bool,
        thread: &Thread,
        blocks: Range<usize>,
        progress: &dyn Fn(u64),
        sink: &mut impl Sink,
    ) {
        let (functions, mut decoder, mut buffer) = (self.canonical(), Decoder::default(), Vec::new());
        let resolve: &dyn Fn(_) -> _ = &|frame| self.canonical_frame(frame);
        let mut cursor = Cursor { time: 0, depth: 0 };
        let mut next_sequence = None;
        let cut = |cursor: &mut Cursor, ending, sink: &mut dyn Sink| {
            (0..std::mem::take(&mut cursor.depth)).for_each(|_| sink.exit(cursor.time, ending));
        };
        for block in thread.blocks.range(blocks.clone()) {
            if sink.is_done() {
                return;
            }
            if self.read(&block.body, &mut buffer).and_then(|body| decoder.load(body)).is_none() {
                self.count_damaged(block);
                progress(block.counts.events());
                next_sequence = None;
                continue;
            }
            if next_sequence != Some(block.sequence) || cursor.depth != block.depth() {
                cut(&mut cursor, Ending::Cut, sink);
                let mut arguments = decoder.arguments_of_open_calls().into_iter().peekable();
                for frame in block.open_frames() {
                    let function =
                        functions.get(frame.function as usize).copied().unwrap_or(UNKNOWN_FUNCTION);
                    (sink as &mut dyn Sink)
                        .enter(Frame { function, ..frame.from(block.start, Origin::Continued) });
                    if let Some((_, note)) = arguments.next_if(|(depth, _)| *depth == cursor.depth) {
                        (sink as &mut dyn Sink).note(block.start, note);
                    }
                    cursor.depth += 1;
                }
            }
            cursor.time = block.start;
            let replayed =
                decoder.replay(&mut cursor, block.end, functions, samples.then_some(resolve), sink);
            next_sequence = replayed.and(block.sequence.checked_add(1));
            if replayed.is_none() || cursor.depth > MAX_STORED_DEPTH {
                self.count_damaged(block);
            }
            progress(block.counts.events());
        }
        if blocks.end < thread.blocks.len() {
            return cut(&mut cursor, Ending::Cut, sink);
        }
        if next_sequence.is_some() {
            cursor.time = cursor.time.max(self.status.complete_until);
            if thread.is_waiting {
                (sink as &mut dyn Sink).note(cursor.time, Note::Link(Link::StillWaiting));
            }
        }
        cut(&mut cursor, Ending::Unfinished, sink);
    }

    fn read<'a>(&self, body: &'a Body, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        match body {
            Body::Memory(bytes) => Some(bytes),
            Body::Disk(extent) => {
                buffer.resize(extent.len as usize, 0);
                crate::os::read_at(self.file.as_ref()?, extent.offset, buffer).ok()?;
                (crc32fast::hash(buffer) == extent.crc).then_some(buffer)
            }
        }
    }
}
