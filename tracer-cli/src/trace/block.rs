//! Calls as three compressed columns, and after them any [values](super::columns) that they have.
//!
//! Each event has a 16-bit *token* and an 8-bit *gap* since the event before. Token 0 is a return, 1 says that
//! the event is among the *extras*, and any other is a call of function `token - 2`. Gap 255 says that the true
//! gap is among the extras, ahead of any event.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};
use zstd::zstd_safe::{CCtx, CParameter, ParamSwitch};

use super::calls::{Ending, Frame, Note, Origin, Sink, UNKNOWN_FUNCTION};
use super::columns::{ValueWriter, push_varint};
pub(super) use super::decoder::{Cursor, Decoder};
use super::records::{BlockHead, Counts, Record};
use super::values::ArgumentRow;

pub(super) const RETURN: u16 = 0;
pub(super) const EXTRA: u16 = 1;
pub(super) const LONG_GAP: u8 = u8::MAX;

/// An encoder ends a block at this many events, or bytes of extras and values.
const BLOCK_EVENTS: usize = 1 << 18;
const BLOCK_EXTRAS: usize = 1 << 20;
/// A stack up to this deep is stored whole, so that its block does not depend on the one before.
const WHOLE_STACK: usize = 256;
/// A block repeats the arguments of this many open calls, from the outermost on.
const REPEATED_ARGUMENTS: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) enum ExtraEvent {
    Call(u32),
    /// With `start` 0, as the gap gives it.
    Enter(Frame),
    Exit(Ending),
    Note(Note),
    /// A note that is the next row of the table of values with this number.
    Values(u32),
}

#[derive(Clone, Default)]
struct Columns {
    tokens: Vec<[u8; 2]>,
    gaps: Vec<u8>,
    extras: Vec<u8>,
}

/// Calls and returns that need no extras but long gaps, in the form of a block's columns.
#[derive(Default)]
pub struct PlainCalls {
    /// Only the first `len` of each count.
    pub tokens: Vec<[u8; 2]>,
    pub gaps: Vec<u8>,
    len: usize,
    long_gaps: Vec<u64>,
    /// The time that the first gap counts from, and that of the last event.
    start: u64,
    end: u64,
    /// What they do to the stack: leave this many frames that were open before, and leave these open.
    closed: usize,
    pub opened: Vec<Frame>,
}

impl PlainCalls {
    pub const RETURN_TOKEN: u16 = RETURN;
    pub const LONG_GAP: u64 = LONG_GAP as u64;

    #[inline(always)]
    pub fn call_token(function: u32) -> Option<u16> {
        u16::try_from(function).ok()?.checked_add(2)
    }

    /// Makes room for at most `capacity` events.
    pub fn begin(&mut self, start: u64, capacity: usize) {
        self.tokens.resize(self.tokens.len().max(capacity), [0; 2]);
        self.gaps.resize(self.tokens.len(), 0);
        self.long_gaps.clear();
        self.opened.clear();
        self.start = start;
    }

    pub fn set_long_gap(&mut self, index: usize, gap: u64) {
        self.gaps[index] = LONG_GAP;
        self.long_gaps.push(gap);
    }

    pub fn end(&mut self, end: u64, len: usize, closed: usize) {
        (self.end, self.len, self.closed) = (end, len, closed);
    }

    pub(super) fn replay(&self, sink: &mut (impl Sink + ?Sized)) {
        let (mut time, mut long_gaps) = (self.start, self.long_gaps.iter().copied());
        for (&token, &gap) in self.tokens.iter().zip(&self.gaps).take(self.len) {
            time += if gap == LONG_GAP { long_gaps.next().unwrap_or(0) } else { gap.into() };
            match u16::from_le_bytes(token) {
                RETURN => sink.exit(time, Ending::Returned),
                token => sink.enter(Frame::called(u32::from(token) - 2, time)),
            }
        }
    }
}

thread_local! {
    /// One for each column, of which the last also takes the values. Tokens repeat so much that a negative level finds nearly all there is.
    static COMPRESSORS: RefCell<[CCtx<'static>; 3]> = RefCell::new([compressor(-1), gap_compressor(), compressor(1)]);
    /// Threads take turns at being encoded, so they can share the large buffers.
    static SPARE: RefCell<Columns> = RefCell::default();
}

fn compressor(level: i32) -> CCtx<'static> {
    let mut context = CCtx::create();
    context.set_parameter(CParameter::CompressionLevel(level)).expect("a valid level");
    context
}

/// Gaps are noise with a skewed distribution. Searching them for repeats takes long and gains nothing.
fn gap_compressor() -> CCtx<'static> {
    let mut context = compressor(-1000);
    context.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable)).expect("a valid switch");
    context
}

/// Turns one thread's calls into blocks.
#[derive(Clone)]
pub struct Encoder {
    thread: u32,
    sequence: u64,
    columns: Columns,
    values: ValueWriter,
    /// The depth, the frame and the arguments of each probed call. One that is no longer on the stack has ended.
    arguments: Vec<(usize, Frame, ArgumentRow)>,
    counts: Counts,
    /// When the block began, and its last event.
    start: Option<u64>,
    time: u64,
    stack: Vec<Frame>,
    /// The stack at the block's start, as its head stores it.
    shared: usize,
    first_frames: Vec<Frame>,
    /// The least depth within the block.
    lowest: usize,
    blocks: Vec<Record>,
}

impl Encoder {
    pub fn new(thread: u32, sequence: u64) -> Encoder {
        Encoder {
            thread,
            sequence,
            columns: Columns::default(),
            values: ValueWriter::default(),
            arguments: Vec::new(),
            counts: Counts::default(),
            start: None,
            time: 0,
            stack: Vec::new(),
            shared: 0,
            first_frames: Vec::new(),
            lowest: 0,
            blocks: Vec::new(),
        }
    }

    /// The number that its next block will have.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Ends the present block, and returns those that have not been taken yet.
    pub fn flush(&mut self) -> Vec<Record> {
        self.end_block();
        self.take_full()
    }

    pub fn take_full(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.blocks)
    }

    #[inline(always)]
    fn event(&mut self, time: u64, token: u16) {
        let (len, gap) = (self.columns.gaps.len(), time.wrapping_sub(self.time));
        if gap >= u64::from(LONG_GAP) || len.wrapping_sub(1) >= BLOCK_EVENTS - 1 {
            return self.rare_event(time, token);
        }
        self.time = time;
        self.columns.gaps.push(gap as u8);
        self.columns.tokens.push(token.to_le_bytes());
    }

    #[inline(never)]
    fn rare_event(&mut self, time: u64, token: u16) {
        if self.columns.gaps.len() >= BLOCK_EVENTS
            || self.columns.extras.len() + self.values.bytes >= BLOCK_EXTRAS
        {
            self.end_block();
        }
        if self.columns.gaps.is_empty() {
            self.columns = SPARE.take();
        }
        if self.start.is_none() {
            (self.start, self.time) = (Some(time), time);
        }
        let gap = time.saturating_sub(self.time);
        self.time += gap;
        self.columns.gaps.push(gap.min(LONG_GAP.into()) as u8);
        self.columns.tokens.push(token.to_le_bytes());
        if gap >= u64::from(LONG_GAP) {
            push_varint(&mut self.columns.extras, gap);
        }
    }

    #[inline(never)]
    fn extra(&mut self, time: u64, extra: ExtraEvent) {
        self.rare_event(time, EXTRA);
        self.append(&extra);
    }

    #[inline(always)]
    fn append(&mut self, extra: &ExtraEvent) {
        // The variant's index, which the format fixes.
        const VALUES: u8 = 4;
        if let &ExtraEvent::Values(table) = extra {
            self.columns.extras.push(VALUES);
            return push_varint(&mut self.columns.extras, table.into());
        }
        postcard::to_io(extra, &mut self.columns.extras).expect("writing to memory cannot fail");
    }

    fn innermost_function(&self) -> u32 {
        self.stack.last().map_or(UNKNOWN_FUNCTION, |frame| frame.function)
    }

    fn end_block(&mut self) {
        let Some(start) = self.start.filter(|_| !self.columns.gaps.is_empty()) else { return };
        let (mut body, values) = (Vec::new(), self.values.take());
        COMPRESSORS.with_borrow_mut(|compressors| {
            let Columns { tokens, gaps, extras } = &self.columns;
            let frames = [tokens.as_flattened(), gaps, extras].into_iter().chain(values.as_deref());
            for (index, column) in frames.enumerate() {
                let compressor = &mut compressors[index.min(2)];
                let mut packed = Vec::with_capacity(zstd::zstd_safe::compress_bound(column.len()));
                compressor.compress2(&mut packed, column).expect("the buffer is large enough");
                body.extend_from_slice(&packed);
            }
        });
        let head = BlockHead {
            thread: self.thread,
            sequence: self.sequence,
            start,
            end: self.time,
            counts: std::mem::take(&mut self.counts),
            shared: self.shared as u32,
            frames: std::mem::take(&mut self.first_frames),
            provisional: false,
        };
        self.blocks.push(Record::Block(head.into(), body));
        self.sequence += 1;
        self.start = Some(self.time);
        self.shared = if self.stack.len() > WHOLE_STACK { self.lowest } else { 0 };
        self.first_frames = self.stack[self.shared..].to_vec();
        self.lowest = self.stack.len();
        self.arguments.retain(|(depth, frame, _)| self.stack.get(*depth) == Some(frame));
        self.arguments.iter().for_each(|(depth, _, arguments)| self.values.add_open_call(*depth, arguments));
        let mut columns = std::mem::take(&mut self.columns);
        columns.tokens.clear();
        columns.gaps.clear();
        columns.extras.clear();
        SPARE.set(columns);
    }
}

impl Sink for Encoder {
    #[inline(always)]
    fn enter(&mut self, frame: Frame) {
        if frame.origin != Origin::Called || frame.older || frame.context || frame.earlier != 0 {
            self.extra(frame.start, ExtraEvent::Enter(Frame { start: 0, ..frame }));
        } else if let Some(token) = PlainCalls::call_token(frame.function) {
            self.event(frame.start, token);
        } else {
            self.extra(frame.start, ExtraEvent::Call(frame.function));
        }
        self.counts.entered(&frame);
        self.stack.push(frame);
    }

    #[inline(always)]
    fn exit(&mut self, time: u64, ending: Ending) {
        match ending {
            Ending::Returned => self.event(time, RETURN),
            _ => self.extra(time, ExtraEvent::Exit(ending)),
        }
        self.counts.exited(ending);
        self.stack.pop();
        self.lowest = self.lowest.min(self.stack.len());
    }

    fn note(&mut self, time: u64, note: Note) {
        if let Note::Arguments(arguments) = note {
            return self.arguments(time, arguments.into());
        }
        self.rare_event(time, EXTRA);
        self.counts.noted(&note);
        match self.values.add(self.innermost_function(), &note) {
            Some(table) => self.append(&ExtraEvent::Values(table)),
            None => self.append(&ExtraEvent::Note(note)),
        }
    }

    fn arguments(&mut self, time: u64, row: ArgumentRow) {
        self.rare_event(time, EXTRA);
        let table = self.values.add_arguments(self.innermost_function(), &row);
        self.append(&ExtraEvent::Values(table));
        let Some(&frame) = self.stack.last() else { return };
        let depth = self.stack.len() - 1;
        while self.arguments.pop_if(|(other, ..)| *other >= depth).is_some() {}
        if self.arguments.len() < REPEATED_ARGUMENTS {
            self.arguments.push((depth, frame, row));
        }
    }

    fn plain(&mut self, calls: &PlainCalls) {
        let (tokens, gaps) = (&calls.tokens[..calls.len], &calls.gaps[..calls.len]);
        let mut long_gaps = calls.long_gaps.iter();
        // The first may begin a block, and its gap counts from another time than ours.
        let Some(&gap) = gaps.first() else { return };
        let gap = if gap == LONG_GAP { long_gaps.next().copied().unwrap_or(0) } else { gap.into() };
        self.rare_event(calls.start + gap, u16::from_le_bytes(tokens[0]));
        self.columns.tokens.extend_from_slice(&tokens[1..]);
        self.columns.gaps.extend_from_slice(&gaps[1..]);
        long_gaps.for_each(|&gap| push_varint(&mut self.columns.extras, gap));
        self.time = calls.end;

        let pairs = (calls.len - calls.closed - calls.opened.len()) / 2;
        self.counts.calls += (pairs + calls.opened.len()) as u64;
        self.counts.returns += (pairs + calls.closed) as u64;
        self.stack.truncate(self.stack.len().saturating_sub(calls.closed));
        self.lowest = self.lowest.min(self.stack.len());
        self.stack.extend_from_slice(&calls.opened);
    }
}
