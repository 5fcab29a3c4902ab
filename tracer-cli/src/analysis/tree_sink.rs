//! Builds a call tree without a stack: the time between two events goes to the node that the thread was at.
//!
//! Programs repeat themselves, so the next four events nearly always make a [`Transition`] through the tree that has
//! been made before. A cache of those takes one lookup for all four events, and no branch that depends on the calls.
//! One event at a time measured three times slower, as each lookup waits for the last; eight measured no faster.

use super::tree::{Builder, Label, Tree};
use super::tree_parts::TreePart;
use crate::select::Visitor;
use crate::trace::{BulkDecoded, Ending, Frame, Note, Quad, Sink, Step, Unread};

/// The number of events in a transition, which is that in a [`Quad`].
const EVENTS: usize = 4;
const CACHE_SLOTS: usize = 1 << 14;
/// After this many events a transition's 32-bit sums could overflow, so they are added to the tree.
const MAX_UNFLUSHED_EVENTS: usize = 1 << 24;
/// A block with fewer events takes less time to read than the cache takes to allocate.
const MIN_BLOCK_EVENTS: usize = 1 << 13;

/// Four events that lead from one node to another. An empty cache slot starts at the root, from where the cache is
/// never asked.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Transition {
    tokens: u64,
    /// The node where it starts, and the node that each event leads to.
    nodes: [u32; EVENTS + 1],
    deeper: isize,
    /// How often it was made, and the time before each of its events in all of those, as [`pack_gaps`] has it.
    count: u32,
    ns: [u64; 2],
}

/// Puts the four gaps between events in the halves of two words, so that two additions sum them all. One word has
/// the first and third, the other the second and fourth.
#[inline(always)]
fn pack_gaps(quad: Quad) -> [u64; 2] {
    let twice = u64::from(quad.gaps) | u64::from(quad.gaps) << 16;
    [twice & 0xff_0000_00ff, twice >> 8 & 0xff_0000_00ff]
}

fn halves(word: u64) -> [u64; 2] {
    [word & 0xffff_ffff, word >> 32]
}

impl Transition {
    /// The cache is two-way associative, so a transition is in one of these slots or in none.
    #[inline(always)]
    fn cache_slots(from: u32, tokens: u64) -> [usize; 2] {
        let scrambled = (tokens.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32;
        let slot = scrambled.wrapping_add(from.wrapping_mul(0x9e37_79b1)) >> (32 - CACHE_SLOTS.ilog2());
        [slot as usize, slot as usize ^ 1]
    }

    fn flush_into(&mut self, tree: &mut Tree) {
        let (count, [[first, third], [second, fourth]]) =
            (std::mem::take(&mut self.count), std::mem::take(&mut self.ns).map(halves));
        for (&[from, to], ns) in self.nodes.array_windows().zip([first, second, third, fourth]) {
            tree.add(from, 0, ns);
            // A callee is always a later node than its caller.
            tree.add(to, if to > from { count.into() } else { 0 }, 0);
        }
    }
}

/// The progress made through a block by cached transitions alone.
#[derive(Clone, Copy)]
struct Run {
    node: u32,
    events: usize,
    deeper: isize,
    /// The time that has passed is the sum of the two halves of this word.
    ns: u64,
}

impl Run {
    /// Goes on until the next events are no known transition.
    #[inline(never)]
    fn follow(&mut self, transitions: &mut [Transition; CACHE_SLOTS], unread: &Unread) {
        let mut run = *self;
        for quad in unread.quads(run.events) {
            let is_next =
                |transition: &Transition| transition.nodes[0] == run.node && transition.tokens == quad.tokens;
            let transition = match Transition::cache_slots(run.node, quad.tokens) {
                [first, _] if is_next(&transitions[first]) => &mut transitions[first],
                [_, second] if is_next(&transitions[second]) => &mut transitions[second],
                _ => break,
            };
            let [even, odd] = pack_gaps(quad);
            (transition.count, transition.ns) =
                (transition.count + 1, [transition.ns[0] + even, transition.ns[1] + odd]);
            run = Run {
                node: transition.nodes[EVENTS],
                events: run.events + EVENTS,
                deeper: run.deeper + transition.deeper,
                ns: run.ns + even + odd,
            };
        }
        *self = run;
    }
}

pub struct TreeSink {
    pub builder: Builder,
    time: u64,
    /// How many of the outermost frames have no time of their own.
    context: usize,
    transitions: Option<Box<[Transition; CACHE_SLOTS]>>,
    unflushed_events: usize,
    /// The thread that is being read, and the time that it has added to the tree since it began.
    thread: Option<usize>,
    thread_ns: u64,
    /// See [`TreePart::slices`].
    slices: Vec<(usize, usize)>,
}

impl TreeSink {
    pub fn new(builder: Builder) -> TreeSink {
        TreeSink {
            builder,
            time: 0,
            context: 0,
            transitions: None,
            unflushed_events: 0,
            thread: None,
            thread_ns: 0,
            slices: Vec::new(),
        }
    }

    pub fn begin_slice(&mut self, number: usize, thread: usize) {
        self.end_thread();
        self.slices.push((number, self.builder.tree.nodes.len()));
        self.thread = Some(thread);
    }

    fn end_thread(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.builder.tree.add_thread_time(thread, std::mem::take(&mut self.thread_ns));
        }
    }

    pub fn finish(mut self) -> TreePart {
        self.flush_transitions();
        self.end_thread();
        TreePart { tree: self.builder.tree, slices: self.slices }
    }

    fn flush_transitions(&mut self) {
        let made = self
            .transitions
            .iter_mut()
            .flat_map(|all| all.iter_mut())
            .filter(|transition| transition.count != 0);
        made.for_each(|transition| transition.flush_into(&mut self.builder.tree));
        self.unflushed_events = 0;
    }

    #[inline(always)]
    fn advance_to(&mut self, time: u64) {
        let ns = time.saturating_sub(std::mem::replace(&mut self.time, time));
        let ns = if self.builder.depth > self.context { ns } else { 0 };
        self.builder.spend(ns);
        self.thread_ns = self.thread_ns.wrapping_add(ns);
    }
}

/// The transition that the next events make. `None` if one of them needs more than a transition can do.
fn next_transition(builder: &mut Builder, run: &Run, unread: &Unread) -> Option<Transition> {
    let quad = unread.quads(run.events).next()?;
    let steps =
        Some(unread.steps(quad)).filter(|steps| !steps.iter().any(|step| matches!(step, Step::Other)))?;
    let mut transition =
        Transition { tokens: quad.tokens, nodes: [run.node; EVENTS + 1], ..Transition::default() };
    for (event, step) in steps.into_iter().enumerate() {
        let (from, tree) = (transition.nodes[event], &mut builder.tree);
        let depth = builder.depth.wrapping_add_signed(run.deeper + transition.deeper);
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
        (transition.nodes[event + 1], transition.deeper) = (to, transition.deeper + deeper);
    }
    Some(transition)
}

impl Sink for TreeSink {
    #[inline(always)]
    fn enter(&mut self, frame: Frame) {
        self.advance_to(frame.start);
        self.builder.enter(&frame);
        if frame.context {
            self.context = self.builder.depth;
        }
    }

    #[inline(always)]
    fn exit(&mut self, time: u64, _: Ending) {
        self.advance_to(time);
        self.builder.leave();
        self.context = self.context.min(self.builder.depth);
    }

    fn note(&mut self, time: u64, note: Note) {
        self.builder.note(time, note);
    }

    fn decode_in_bulk(&mut self, time: u64, mut unread: Unread) -> Option<BulkDecoded> {
        let is_timed = (self.context + 1..=self.builder.max_depth).contains(&self.builder.depth);
        if !is_timed || (self.transitions.is_none() && unread.len() < MIN_BLOCK_EVENTS) {
            return None;
        }
        self.advance_to(time);
        if self.unflushed_events == MAX_UNFLUSHED_EVENTS {
            self.flush_transitions();
        }
        unread.truncate(MAX_UNFLUSHED_EVENTS - self.unflushed_events);
        let transitions = self.transitions.get_or_insert_with(|| {
            vec![Transition::default(); CACHE_SLOTS]
                .try_into()
                .unwrap_or_else(|_| unreachable!("it has that length"))
        });
        let mut run = Run { node: self.builder.current(), events: 0, deeper: 0, ns: 0 };
        loop {
            run.follow(transitions, &unread);
            let Some(transition) = next_transition(&mut self.builder, &run, &unread) else { break };
            let [first, second] = Transition::cache_slots(run.node, transition.tokens);
            let rarer = if transitions[first].count <= transitions[second].count { first } else { second };
            std::mem::replace(&mut transitions[rarer], transition).flush_into(&mut self.builder.tree);
        }
        let ns = halves(run.ns).into_iter().sum();
        self.thread_ns = self.thread_ns.wrapping_add(ns);
        self.builder.go_to(run.node, self.builder.depth.wrapping_add_signed(run.deeper));
        (self.time, self.unflushed_events) = (time.saturating_add(ns), self.unflushed_events + run.events);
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
        let built = Tree::build(&query, false, max_depth);
        assert_eq!((paths(&built), built.cut_calls), (paths(&builder.tree), builder.tree.cut_calls));
        assert_eq!(built.thread_ns[&0], built.totals(|node| node.self_ns)[0]);
    }

    #[test]
    fn the_sink_gives_the_tree_that_whole_calls_give() {
        let steps =
            prop::collection::vec((prop_oneof![30 => 0..255u64, 1 => 250..260u64], 0..100u32), 1..300);
        let config = ProptestConfig { cases: 48, ..seeded() };
        proptest!(config, |(steps in steps, contexts in 0..3usize, max_depth in 1..30usize)| {
            assert_same_as_call_by_call(&trace(&steps, contexts, 2 * MIN_BLOCK_EVENTS), max_depth);
        });
    }

    #[test]
    fn sums_are_flushed_before_they_are_full() {
        let steps = [[(0, 2)].as_slice(), &[(254, 3), (254, 60)].repeat(1 << 15)].concat();
        let trace = trace(&steps, 0, steps.len());
        let (query, mut sink) = (Query::all(&trace), TreeSink::new(Builder::new(9)));
        let rounds = MAX_UNFLUSHED_EVENTS / (1 << 16) + 2;
        (0..rounds).for_each(|_| query.feed(query.threads[0], &mut sink));
        assert!((1..MAX_UNFLUSHED_EVENTS / 2).contains(&sink.unflushed_events));
        let calls = (rounds << 15) as u64;
        assert_eq!(paths(&sink.finish().tree)[1], (1, Label::Function(4), calls, 254 * calls));
    }
}
