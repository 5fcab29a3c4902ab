//! Builds a call tree without a stack: the time between two events goes to the node that the thread was at.
//!
//! Programs repeat themselves, so the next few events are nearly always a [`Stride`] through the tree that has been
//! made before. Following those takes no branch that depends on the calls, and one lookup for all of its events.
//! One event at a time measured three times slower, as each lookup waits for the last; eight measured no faster.

use super::tree::{Builder, Label, Tree};
use crate::select::Visitor;
use crate::trace::{BulkDecoded, Ending, Frame, Note, Quad, Sink, Step, Unread};

/// In a stride, which is a [`Quad`].
const EVENTS: usize = 4;
const PLACES: usize = 1 << 14;
/// After this many events a stride's sums could be full.
const SUMMED_EVENTS: usize = 1 << 24;
/// A block with fewer events is read sooner than the table of strides is made.
const WORTH_STRIDES: usize = 1 << 13;

/// An unused one starts at the root, where no event is skimmed.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Stride {
    tokens: u64,
    /// Where it starts, and where each event leads.
    nodes: [u32; EVENTS + 1],
    deeper: isize,
    /// How often it was made, and the time before each of its events in all of those, as [`spread`] has it.
    times: u32,
    ns: [u64; 2],
}

/// The gaps in the halves of two words, to be added up there: the first and third, then the second and fourth.
#[inline(always)]
fn spread(quad: Quad) -> [u64; 2] {
    let twice = u64::from(quad.gaps) | u64::from(quad.gaps) << 16;
    [twice & 0xff_0000_00ff, twice >> 8 & 0xff_0000_00ff]
}

fn halves(word: u64) -> [u64; 2] {
    [word & 0xffff_ffff, word >> 32]
}

impl Stride {
    /// The two places where it can be.
    #[inline(always)]
    fn places(from: u32, tokens: u64) -> [usize; 2] {
        let scrambled = (tokens.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32;
        let place = scrambled.wrapping_add(from.wrapping_mul(0x9e37_79b1)) >> (32 - PLACES.ilog2());
        [place as usize, place as usize ^ 1]
    }

    fn empty_into(&mut self, tree: &mut Tree) {
        let (times, [[first, third], [second, fourth]]) =
            (std::mem::take(&mut self.times), std::mem::take(&mut self.ns).map(halves));
        for (&[from, to], ns) in self.nodes.array_windows().zip([first, second, third, fourth]) {
            tree.add(from, 0, ns);
            // A callee is always a later node than its caller.
            tree.add(to, if to > from { times.into() } else { 0 }, 0);
        }
    }
}

/// Where a run of strides stands.
#[derive(Clone, Copy)]
struct Run {
    node: u32,
    events: usize,
    deeper: isize,
    /// The sum of its halves.
    ns: u64,
}

impl Run {
    /// Goes on until the next events are no known stride.
    #[inline(never)]
    fn follow(&mut self, strides: &mut [Stride; PLACES], unread: &Unread) {
        let mut run = *self;
        for quad in unread.quads(run.events) {
            let is_it = |stride: &Stride| stride.nodes[0] == run.node && stride.tokens == quad.tokens;
            let stride = match Stride::places(run.node, quad.tokens) {
                [first, _] if is_it(&strides[first]) => &mut strides[first],
                [_, second] if is_it(&strides[second]) => &mut strides[second],
                _ => break,
            };
            let [even, odd] = spread(quad);
            (stride.times, stride.ns) = (stride.times + 1, [stride.ns[0] + even, stride.ns[1] + odd]);
            run = Run {
                node: stride.nodes[EVENTS],
                events: run.events + EVENTS,
                deeper: run.deeper + stride.deeper,
                ns: run.ns + even + odd,
            };
        }
        *self = run;
    }
}

pub struct Sweep {
    pub builder: Builder,
    time: u64,
    /// How many of the outermost frames have no time of their own.
    context: usize,
    strides: Option<Box<[Stride; PLACES]>>,
    summed: usize,
}

impl Sweep {
    pub fn new(builder: Builder) -> Sweep {
        Sweep { builder, time: 0, context: 0, strides: None, summed: 0 }
    }

    pub fn finish(mut self) -> Tree {
        self.empty_strides();
        self.builder.tree
    }

    fn empty_strides(&mut self) {
        let made = self.strides.iter_mut().flat_map(|all| all.iter_mut()).filter(|stride| stride.times != 0);
        made.for_each(|stride| stride.empty_into(&mut self.builder.tree));
        self.summed = 0;
    }

    #[inline(always)]
    fn pass(&mut self, time: u64) {
        let ns = time.saturating_sub(std::mem::replace(&mut self.time, time));
        self.builder.spend(if self.builder.depth > self.context { ns } else { 0 });
    }
}

/// The stride that the next events make. `None` if one of them needs more than a stride can do.
fn next_stride(builder: &mut Builder, run: &Run, unread: &Unread) -> Option<Stride> {
    let quad = unread.quads(run.events).next()?;
    let steps =
        Some(unread.steps(quad)).filter(|steps| !steps.iter().any(|step| matches!(step, Step::Other)))?;
    let mut stride = Stride { tokens: quad.tokens, nodes: [run.node; EVENTS + 1], ..Stride::default() };
    for (event, step) in steps.into_iter().enumerate() {
        let (from, tree) = (stride.nodes[event], &mut builder.tree);
        let depth = builder.depth.wrapping_add_signed(run.deeper + stride.deeper);
        let (to, deeper) = match step {
            Step::Call(function) if depth < builder.max_depth => {
                (tree.child(from, Label::Function(function)), 1)
            }
            Step::Return if depth > 1 => (tree.nodes[from as usize].parent, -1),
            _ => return None,
        };
        if tree.nodes[to as usize].context {
            return None;
        }
        (stride.nodes[event + 1], stride.deeper) = (to, stride.deeper + deeper);
    }
    Some(stride)
}

impl Sink for Sweep {
    #[inline(always)]
    fn enter(&mut self, frame: Frame) {
        self.pass(frame.start);
        self.builder.enter(&frame);
        if frame.context {
            self.context = self.builder.depth;
        }
    }

    #[inline(always)]
    fn exit(&mut self, time: u64, _: Ending) {
        self.pass(time);
        self.builder.leave();
        self.context = self.context.min(self.builder.depth);
    }

    fn note(&mut self, time: u64, note: Note) {
        self.builder.note(time, note);
    }

    fn decode_in_bulk(&mut self, time: u64, mut unread: Unread) -> Option<BulkDecoded> {
        let is_timed = (self.context + 1..=self.builder.max_depth).contains(&self.builder.depth);
        if !is_timed || (self.strides.is_none() && unread.len() < WORTH_STRIDES) {
            return None;
        }
        self.pass(time);
        if self.summed == SUMMED_EVENTS {
            self.empty_strides();
        }
        unread.truncate(SUMMED_EVENTS - self.summed);
        let strides = self.strides.get_or_insert_with(|| {
            vec![Stride::default(); PLACES].try_into().unwrap_or_else(|_| unreachable!("it has that length"))
        });
        let mut run = Run { node: self.builder.current(), events: 0, deeper: 0, ns: 0 };
        loop {
            run.follow(strides, &unread);
            let Some(stride) = next_stride(&mut self.builder, &run, &unread) else { break };
            let [first, second] = Stride::places(run.node, stride.tokens);
            let rarer = if strides[first].times <= strides[second].times { first } else { second };
            std::mem::replace(&mut strides[rarer], stride).empty_into(&mut self.builder.tree);
        }
        let ns = halves(run.ns).into_iter().sum();
        self.builder.go_to(run.node, self.builder.depth.wrapping_add_signed(run.deeper));
        (self.time, self.summed) = (time.saturating_add(ns), self.summed + run.events);
        Some(BulkDecoded { events: run.events, ns, deeper: run.deeper })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::select::Query;
    use crate::trace::testing::seeded;
    use crate::trace::{Encoder, Function, Origin, Place, Trace};

    /// A program that goes through `steps` again and again. Each is a gap and a number that says what happens.
    fn trace(steps: &[(u64, u32)], contexts: usize, events: usize) -> Trace {
        let (mut trace, mut encoder) = (Trace::new(), Encoder::new(0, 0));
        trace
            .functions
            .extend((1..8).map(|id| Function { place: Place::Address(id), ..Function::default() }));
        let (mut time, mut depth) = (0, 0);
        for &(gap, step) in steps.iter().cycle().take(events) {
            time += gap;
            let (function, context) = (step % 7 + 1, depth < contexts);
            match step {
                0 => encoder.note(time, Note::StrayExit),
                1 => {
                    encoder.enter(Frame { origin: Origin::Resumed, context, ..Frame::called(function, time) })
                }
                _ if depth == 0 || (step < 50 && depth < 20) => {
                    encoder.enter(Frame { context, ..Frame::called(function, time) })
                }
                _ => {
                    encoder.exit(time, if step == 99 { Ending::Unwound } else { Ending::Returned });
                    depth -= 1;
                    continue;
                }
            }
            depth += usize::from(step != 0);
        }
        encoder.flush().into_iter().for_each(|record| trace.add(record, None));
        trace
    }

    fn paths(tree: &Tree) -> Vec<(usize, Label, u64, u64)> {
        let order = tree.in_order(|_| true, |node| tree.nodes[node as usize].label.function());
        let nodes = order.into_iter().map(|(node, depth)| (depth, &tree.nodes[node as usize]));
        nodes.map(|(depth, node)| (depth, node.label, node.calls, node.self_ns)).collect()
    }

    fn assert_same_as_call_by_call(trace: &Trace, max_depth: usize) {
        let (query, mut builder) = (Query::all(trace), Builder::new(max_depth));
        query.walk(query.threads[0], &mut builder);
        let swept = Tree::build(&query, false, max_depth);
        assert_eq!((paths(&swept), swept.cut_calls), (paths(&builder.tree), builder.tree.cut_calls));
    }

    #[test]
    fn a_sweep_gives_the_tree_that_whole_calls_give() {
        let steps =
            prop::collection::vec((prop_oneof![30 => 0..255u64, 1 => 250..260u64], 0..100u32), 1..300);
        let config = ProptestConfig { cases: 48, ..seeded() };
        proptest!(config, |(steps in steps, contexts in 0..3usize, max_depth in 1..30usize)| {
            assert_same_as_call_by_call(&trace(&steps, contexts, 2 * WORTH_STRIDES), max_depth);
        });
    }

    #[test]
    fn sums_are_emptied_before_they_are_full() {
        let steps = [[(0, 2)].as_slice(), &[(254, 3), (254, 60)].repeat(1 << 15)].concat();
        let trace = trace(&steps, 0, steps.len());
        let (query, mut sweep) = (Query::all(&trace), Sweep::new(Builder::new(9)));
        let rounds = SUMMED_EVENTS / (1 << 16) + 2;
        (0..rounds).for_each(|_| query.feed(query.threads[0], &mut sweep));
        assert!((1..SUMMED_EVENTS / 2).contains(&sweep.summed));
        let calls = (rounds << 15) as u64;
        assert_eq!(paths(&sweep.finish())[1], (1, Label::Function(4), calls, 254 * calls));
    }
}
