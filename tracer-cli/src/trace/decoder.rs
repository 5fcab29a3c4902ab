//! From a [block](super::block)'s columns back to calls.

use std::cell::RefCell;

use zstd::zstd_safe::DCtx;

use super::block::{EXTRA, ExtraEvent, LONG_GAP, RETURN};
use super::calls::{Ending, Frame, FunctionId, Note, Sink, UNKNOWN_FUNCTION};
use super::columns::ValueReader;
use super::samples::SampledFrame;

/// A column that would be larger than this is refused.
const MAX_COLUMN_BYTES: u64 = 16 << 20;

thread_local! {
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
    /// A walk in pieces would otherwise pay for fresh pages in each.
    static SPARE: RefCell<[Vec<u8>; 4]> = RefCell::default();
}

/// Four events as a block has them, the first in the lowest bits.
#[derive(Clone, Copy)]
pub struct Quad {
    pub tokens: u64,
    /// The nanoseconds before each.
    pub gaps: u32,
}

/// What a token stands for.
pub enum Step {
    Call(FunctionId),
    Return,
    Other,
}

/// The rest of a block.
pub struct Unread<'a> {
    tokens: &'a [[u8; 2]],
    gaps: &'a [u8],
    /// Of those, up to their length.
    first: usize,
    functions: &'a [FunctionId],
}

impl Unread<'_> {
    pub fn len(&self) -> usize {
        self.gaps.len() - self.first
    }

    pub fn truncate(&mut self, events: usize) {
        self.gaps = &self.gaps[..self.first + events.min(self.len())];
    }

    /// The events after the first `skipped`, up to a long gap.
    #[inline(always)]
    pub fn quads(&self, skipped: usize) -> impl Iterator<Item = Quad> {
        let tokens = self.tokens[self.first + skipped..].as_flattened().as_chunks().0;
        let quads = tokens.iter().zip(self.gaps[self.first + skipped..].as_chunks().0);
        let quads = quads.map(|(&tokens, &gaps)| Quad {
            tokens: u64::from_le_bytes(tokens),
            gaps: u32::from_le_bytes(gaps),
        });
        // A long gap is the only byte that has its top bit, and whose other bits carry into that.
        quads.take_while(|quad| ((quad.gaps & 0x7f7f_7f7f) + 0x0101_0101) & quad.gaps & 0x8080_8080 == 0)
    }

    pub fn steps(&self, quad: Quad) -> [Step; 4] {
        [0, 16, 32, 48].map(|shift| match (quad.tokens >> shift) as u16 {
            RETURN => Step::Return,
            EXTRA => Step::Other,
            token => Step::Call(function_of(self.functions, u32::from(token) - 2)),
        })
    }
}

/// The ordinary calls and returns that a sink has taken from the start of an [`Unread`].
pub struct BulkDecoded {
    pub events: usize,
    pub ns: u64,
    /// The calls less the returns.
    pub deeper: isize,
}

#[inline(always)]
fn function_of(functions: &[FunctionId], id: u32) -> FunctionId {
    functions.get(id as usize).copied().unwrap_or(UNKNOWN_FUNCTION)
}

/// Reads blocks, and keeps its buffers from one to the next.
pub struct Decoder {
    columns: [Vec<u8>; 4],
}

impl Default for Decoder {
    fn default() -> Decoder {
        Decoder { columns: SPARE.take() }
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        SPARE.set(std::mem::take(&mut self.columns));
    }
}

/// Turns a sampled frame as it is stored into the one that a walk gives.
type ResolveFrame<'a> = &'a dyn Fn(SampledFrame) -> SampledFrame;

/// Where a walk stands.
pub struct Cursor {
    pub time: u64,
    pub depth: usize,
}

impl Decoder {
    pub fn load(&mut self, mut body: &[u8]) -> Option<()> {
        for (index, column) in self.columns.iter_mut().enumerate() {
            column.clear();
            // Only a block with values has the last.
            if index == 3 && body.is_empty() {
                break;
            }
            let (packed, rest) =
                body.split_at_checked(zstd::zstd_safe::find_frame_compressed_size(body).ok()?)?;
            let len = zstd::zstd_safe::get_frame_content_size(packed).ok()??;
            column.reserve(Some(len).filter(|&len| len <= MAX_COLUMN_BYTES)? as usize);
            DECOMPRESSOR.with_borrow_mut(|context| context.decompress(column, packed)).ok()?;
            body = rest;
        }
        (self.columns[0].len() == 2 * self.columns[1].len()).then_some(())
    }

    /// See [`ValueReader::open_calls`].
    pub fn arguments_of_open_calls(&self) -> Vec<(usize, Note)> {
        ValueReader::new(&self.columns[3]).open_calls()
    }

    /// Feeds the loaded block to `sink`. It stops with `None` at an event that makes no sense, such as one that
    /// is past `end` or has no function among the first `functions`. Without `samples`, those are passed over.
    #[inline(always)]
    pub fn replay(
        &self,
        cursor: &mut Cursor,
        end: u64,
        functions: &[u32],
        samples: Option<ResolveFrame>,
        sink: &mut impl Sink,
    ) -> Option<()> {
        let [tokens, gaps, extras, values] = &self.columns;
        let values = &mut ValueReader::new(values);
        let (mut extras, mut time, mut depth) = (extras.as_slice(), cursor.time, cursor.depth);
        let tokens = &tokens.as_chunks().0[..gaps.len()];
        let function = |id| function_of(functions, id);
        let mut index = 0;
        let mut all = || {
            while index < gaps.len() {
                let (token, gap) = (u16::from_le_bytes(tokens[index]), gaps[index]);
                let gap = if gap == LONG_GAP { take(&mut extras)? } else { u64::from(gap) };
                time = time.checked_add(gap).filter(|&time| time <= end)?;
                if token > EXTRA {
                    depth += 1;
                    sink.enter(Frame::called(function(u32::from(token) - 2), time));
                } else if token == RETURN {
                    depth = depth.checked_sub(1)?;
                    sink.exit(time, Ending::Returned);
                } else {
                    let extra = take(&mut extras)?;
                    depth = replay_extra(extra, time, depth, values, samples, function, sink)?;
                }
                index += 1;
                if let Some(bulk) =
                    sink.decode_in_bulk(time, Unread { tokens, gaps, first: index, functions })
                {
                    (index, depth) = (index + bulk.events, depth.wrapping_add_signed(bulk.deeper));
                    time = time.checked_add(bulk.ns).filter(|&time| time <= end)?;
                }
            }
            Some(())
        };
        let result = all();
        *cursor = Cursor { time, depth };
        result
    }
}

#[inline(never)]
fn take<T: serde::de::DeserializeOwned>(bytes: &mut &[u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
    *bytes = rest;
    Some(value)
}

/// Returns the new depth.
#[inline(never)]
fn replay_extra(
    extra: ExtraEvent,
    time: u64,
    depth: usize,
    values: &mut ValueReader,
    samples: Option<ResolveFrame>,
    function: impl Fn(u32) -> u32,
    sink: &mut impl Sink,
) -> Option<usize> {
    let frame = match extra {
        ExtraEvent::Call(id) => Frame::called(id, time),
        ExtraEvent::Enter(frame) => frame,
        ExtraEvent::Exit(ending) => return depth.checked_sub(1).inspect(|_| sink.exit(time, ending)),
        ExtraEvent::Values(table) => {
            return values.note(table).map(|note| sink.note(time, note)).and(Some(depth));
        }
        ExtraEvent::Note(mut note) => {
            if let Note::Sample(sample) = &mut note {
                let Some(resolve) = samples else { return Some(depth) };
                sample.all_frames().for_each(|frame| *frame = resolve(*frame));
            }
            sink.note(time, note);
            return Some(depth);
        }
    };
    sink.enter(Frame { function: function(frame.function), start: time, ..frame });
    Some(depth + 1)
}
