//! The loop that nearly all slots go through: entries and exits that nest, and need no repair.
//!
//! It decides whether the collector keeps up. So it keeps raw slots on a stack of its own, writes a block's
//! columns directly, and only makes frames of what is still open when it stops. Times have a pass of their own, which
//! vector instructions can do. A version without branches measured half again as slow.

use tracer_rt::clock::Rate;
use tracer_rt::record::{ENTRY, EXIT, Slot, Sp, UNKNOWN};

use super::gaps::short_gaps;
use super::{Code, CodeKind, Feed, FunctionCode, MAX_DEPTH, OpenCall, Output, Probing, Rebuilder};
use crate::trace::{Frame, FunctionId, PlainCalls};

const SITES: usize = 1 << 13;
/// The loop stops at this many frames of its own.
const STACK: usize = u8::MAX as usize + 1;
/// And takes this many of the rebuilder's along, which it may leave.
const BORROWED: usize = 32;
/// Gaps are worked out this many slots ahead. Those after a slot at which the loop stops are wasted.
const WINDOW: usize = 128;
/// The slots were last in the cache of the core that wrote them, so they are asked for this far ahead.
const PREFETCH_BYTES: usize = 4096;

/// What the loop needs to know of an entry from one hook call.
#[derive(Clone, Copy, Default)]
struct Site {
    value: u64,
    layout: u32,
    token: u16,
    /// In units of 16 bytes, how far above the entry's sp its caller's must be.
    clearance: i16,
}

/// Memory that all rings can share.
pub struct Scratch {
    sites: Box<[Site; SITES]>,
    /// The values and the tags of the open entries.
    stack: Box<[[u64; STACK]; 2]>,
    calls: PlainCalls,
    /// Sites in generated code, which only hold for one run of the loop, and their functions.
    passing: Vec<(usize, FunctionId)>,
}

impl Default for Scratch {
    fn default() -> Scratch {
        // No entry has value 0 and gets this far, so an unused site matches nothing.
        let unused = Site { layout: u32::MAX, ..Site::default() };
        Scratch {
            sites: Box::new([unused; SITES]),
            stack: Box::new([[0; STACK]; 2]),
            calls: PlainCalls::default(),
            passing: Vec::new(),
        }
    }
}

#[inline(always)]
fn site_index(value: u64) -> usize {
    tracer_rt::table_index(value, SITES)
}

impl Site {
    fn new(slot: Slot, layout: u32, known: FunctionCode) -> Option<Site> {
        // A probed call has notes, even if its values have been lost.
        if known.signature != 0 || known.is_entered_at_callers_sp(slot) {
            return None;
        }
        let in_prologue = known.kind == CodeKind::Prologue && known.is_own_entry(slot);
        let clearance = if in_prologue { known.frame_bytes.div_ceil(16).try_into().ok()? } else { i16::MIN };
        Some(Site { value: slot.value, layout, token: PlainCalls::call_token(known.id)?, clearance })
    }
}

/// Where the loop stands.
struct Walk {
    index: usize,
    depth: u8,
    /// The least depth so far.
    lowest: u8,
    /// The last event's time, less the chunk's origin.
    time: u64,
}

impl Walk {
    /// Goes on until a slot needs more than this can give it, or the gap before it is long.
    #[inline(never)]
    fn advance(&mut self, slots: &[Slot], scratch: &mut Scratch, lap: u64, layout: u32, rate: Rate) {
        while self.index < slots.len() {
            let window = self.index..slots.len().min(self.index + WINDOW);
            let timed =
                short_gaps(&slots[window.clone()], self.time, rate, &mut scratch.calls.gaps[window.clone()]);
            self.nest(&slots[..window.start + timed], scratch, lap, layout);
            if self.index > window.start {
                self.time = rate.scale(slots[self.index - 1].clock());
            }
            if self.index < window.end {
                return;
            }
        }
    }

    /// Checks that slots nest, and writes their tokens. Those of returns are there already.
    #[inline(never)]
    fn nest(&mut self, slots: &[Slot], scratch: &mut Scratch, lap: u64, layout: u32) {
        let (sites, [values, tags]) = (&*scratch.sites, &mut *scratch.stack);
        let tokens = &mut scratch.calls.tokens[..slots.len()];
        let Walk { mut index, mut depth, mut lowest, .. } = *self;
        tokens[index..].fill(PlainCalls::RETURN_TOKEN.to_le_bytes());
        while index < slots.len() {
            let slot = slots[index];
            let kind = (slot.tag ^ lap) & 0xf;
            if kind == ENTRY {
                let site = &sites[site_index(slot.value)];
                // Both stack pointers have the lap in their low bits, which cancels out.
                let caller_sp = Sp((slot.tag as u32).wrapping_add_signed(i32::from(site.clearance) * 16));
                if site.value != slot.value
                    || site.layout != layout
                    || Sp(tags[usize::from(depth)] as u32).below(caller_sp) > 0
                    || depth == u8::MAX
                {
                    break;
                }
                depth += 1;
                (values[usize::from(depth)], tags[usize::from(depth)]) = (slot.value, slot.tag);
                tokens[index] = site.token.to_le_bytes();
            } else {
                if kind != EXIT || !slot.exits(values[usize::from(depth)]) {
                    break;
                }
                if depth == lowest {
                    std::hint::cold_path();
                    if depth == 0 {
                        break;
                    }
                    lowest -= 1;
                }
                tracer_rt::prefetch((&raw const slots[index]).addr().wrapping_add(PREFETCH_BYTES));
                depth -= 1;
            }
            index += 1;
        }
        *self = Walk { index, depth, lowest, time: self.time };
    }
}

impl Rebuilder {
    /// Takes the slots at the start that need no thought, and returns how many those are.
    pub(super) fn feed_plain(
        &mut self,
        mut slots: &[Slot],
        feed: &mut Feed<impl Code, impl Output>,
    ) -> usize {
        let (lap, rate, scratch) = (feed.lap, feed.timebase.rate, &mut *feed.scratch);
        if self.frames.is_empty() || self.frames.len() + STACK > MAX_DEPTH || slots[0].kind() > EXIT {
            return 0;
        }
        // The frame at depth 0 is there to be compared with, and is never left.
        let borrowed = self.frames.iter().rev().take(BORROWED.min(self.frames.len() - 1));
        let depth = borrowed
            .take_while(|frame| frame.function > UNKNOWN && frame.probing == Probing::Nothing)
            .count();
        let base = self.frames.len() - 1 - depth;
        for (place, frame) in self.frames[base..].iter().enumerate() {
            (scratch.stack[0][place], scratch.stack[1][place]) =
                (frame.function, u64::from(frame.sp.0) | lap);
        }
        let origin = self.sync.origin(rate).wrapping_sub(feed.timebase.start_ns);
        let mut walk =
            Walk { index: 0, depth: depth as u8, lowest: depth as u8, time: self.time.wrapping_sub(origin) };
        let observed_at = feed.out.next_observed().unwrap_or(u64::MAX);
        scratch.calls.begin(self.time, slots.len());
        // No slot is later than this.
        let mut last_tick = self.sync.ticks | u64::from(u32::MAX);
        loop {
            walk.advance(slots, scratch, lap, self.layout, rate);
            let (index, Some(&slot)) = (walk.index, slots.get(walk.index)) else { break };
            if slot.kind() > EXIT || !slot.is_written(lap) {
                break;
            }
            let site = &mut scratch.sites[site_index(slot.value)];
            if slot.kind() == ENTRY && (site.value, site.layout) != (slot.value, self.layout) {
                let found =
                    (slot.function() > UNKNOWN).then(|| self.identify(slot, feed.code, feed.timebase));
                let Some((known, until)) = found else { break };
                let Some(learned) = Site::new(slot, self.layout, known) else { break };
                *site = learned;
                scratch.passing.extend(until.map(|_| (site_index(slot.value), known.id)));
                if let Some(until) = until.filter(|&until| until <= last_tick) {
                    let tick = |slot: &Slot| last_tick >> 32 << 32 | u64::from(slot.clock());
                    let is_before =
                        |slot: &&Slot| slot.is_written(lap) && slot.kind() <= EXIT && tick(slot) < until;
                    slots = &slots[..=index + slots[index + 1..].iter().take_while(is_before).count()];
                    last_tick = slots[index..].iter().map(tick).fold(0, u64::max);
                }
                continue;
            }
            // If it was only the gap, the slot goes through as if there had been none.
            let (before, now) = (walk.time, rate.scale(slot.clock()));
            let gap = now.wrapping_sub(before);
            if gap < PlainCalls::LONG_GAP || (gap as i64) < 0 || (origin.wrapping_add(now) as i64) < 0 {
                break;
            }
            // Whatever the kernel has seen has left such a gap.
            if observed_at <= self.ticks(slot) {
                break;
            }
            walk.time = now;
            walk.advance(&slots[..=index], scratch, lap, self.layout, rate);
            if walk.index == index {
                walk.time = before;
                break;
            }
            scratch.calls.set_long_gap(index, gap);
        }
        for (index, function) in scratch.passing.drain(..) {
            scratch.sites[index].layout = u32::MAX;
            feed.code.generated_until(function, origin.wrapping_add(walk.time));
        }
        if walk.index == 0 {
            return 0;
        }

        self.time = origin.wrapping_add(walk.time);
        let lowest = usize::from(walk.lowest);
        self.frames.truncate(base + 1 + lowest);
        for place in lowest + 1..=walk.depth.into() {
            let slot = Slot { value: scratch.stack[0][place], tag: scratch.stack[1][place] };
            let (known, start) = (
                self.identify(slot, feed.code, feed.timebase).0,
                origin.wrapping_add(rate.scale(slot.clock())),
            );
            self.frames.push(OpenCall::entered(slot, known, start));
            scratch.calls.opened.push(Frame::called(known.id, start));
        }
        scratch.calls.end(self.time, walk.index, depth - lowest);
        feed.out.plain(&scratch.calls);
        walk.index
    }
}
