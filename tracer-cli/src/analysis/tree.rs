//! The call tree: a node for each distinct path.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::tree_index::TreeIndex;
use super::tree_parts;
use super::tree_sink::TreeSink;
use crate::select::{Call, Query, Slice, Visitor};
use crate::trace::{Frame, FunctionId, Names, Note, Origin, Sample, UNKNOWN_FUNCTION, omissions};

/// Paths stop here unless `--depth` says otherwise. Viewers cannot draw much more.
pub const DEFAULT_DEPTH: usize = 1000;
pub const ROOT: u32 = 0;
pub const OVERHEAD_NAME: &str = "[tracer overhead]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Label {
    Function(FunctionId),
    Process(u32),
    Thread(u32),
    /// The samples that were taken in hooks and stubs. It is only ever a child of the root.
    Overhead,
}

impl Label {
    pub fn function(self) -> Option<FunctionId> {
        if let Label::Function(function) = self { Some(function) } else { None }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub label: Label,
    /// A parent always comes before its children in the list of nodes. The root has none.
    pub parent: u32,
    pub calls: u64,
    pub self_ns: u64,
    /// The part of `self_ns` that was spent off the CPU.
    pub wait_ns: u64,
    /// Its own time on the CPU: that of its samples or, in a trace without any, `self_ns` less `wait_ns`. It is only
    /// known in the tree of a query [with samples](Query::samples).
    pub cpu_ns: u64,
    /// It is only there as a caller of what is in focus.
    pub context: bool,
    /// The children that were entered first in it and next after it, the last time. Programs repeat themselves,
    /// so these spare most lookups.
    likely_child: u32,
    likely_next: u32,
}

pub struct Tree {
    /// In the order in which their paths were first taken, thread by thread. That order breaks ties.
    pub nodes: Vec<Node>,
    index: TreeIndex,
    /// Calls that were too deep. Their time has gone to the deepest node.
    pub cut_calls: u64,
    /// Samples that were too deep, likewise.
    pub cut_samples: u64,
    /// How much of its wall-clock time each thread has, by the thread's index in the query that it was built from.
    pub thread_ns: BTreeMap<usize, u64>,
}

/// Names for labels, as the program has them.
pub struct Labels<'a> {
    names: &'a Names<'a>,
    threads: FxHashMap<u32, &'a str>,
    throttled: FxHashSet<FunctionId>,
}

impl<'a> Labels<'a> {
    pub fn new(query: &Query<'a>, names: &'a Names<'a>) -> Labels<'a> {
        Labels {
            names,
            threads: query
                .trace
                .threads
                .values()
                .map(|thread| (thread.info.tid, &*thread.info.name))
                .collect(),
            throttled: omissions::throttled(query.trace).into_iter().map(|(function, _)| function).collect(),
        }
    }

    /// For a tree that has only functions.
    pub fn of_functions(names: &'a Names<'a>) -> Labels<'a> {
        Labels { names, threads: FxHashMap::default(), throttled: FxHashSet::default() }
    }

    /// Whether the trace has only some of its calls.
    pub fn is_throttled(&self, label: Label) -> bool {
        label.function().is_some_and(|function| self.throttled.contains(&function))
    }

    /// See [`Names::prepare`].
    pub fn prepare(&self, labels: impl IntoIterator<Item = Label>) {
        self.names.prepare(labels.into_iter().filter_map(Label::function));
    }

    pub fn text(&self, label: Label) -> std::borrow::Cow<'a, str> {
        let named = |kind: &str, id: u32| match self.threads.get(&id) {
            Some(name) => format!("{name} [{kind} {id}]"),
            None => format!("[{kind} {id}]"),
        };
        match label {
            Label::Function(function) => self.names.get(function),
            Label::Process(pid) => named("process", pid).into(),
            Label::Thread(tid) => named("thread", tid).into(),
            Label::Overhead => OVERHEAD_NAME.into(),
        }
    }
}

/// Adds the calls that it is shown to a tree.
pub struct Builder {
    pub tree: Tree,
    pub(super) max_depth: usize,
    /// The depth of the thread's stack. Past `max_depth`, it is more than that of `current`.
    pub(super) depth: usize,
    current: u32,
    /// The child of `current` that has just been left, or the root.
    left: u32,
}

impl Builder {
    pub fn new(max_depth: usize) -> Builder {
        Builder { tree: Tree::default(), max_depth, depth: 0, current: ROOT, left: ROOT }
    }

    pub(super) fn current(&self) -> u32 {
        self.current
    }

    pub(super) fn go_to(&mut self, node: u32, depth: usize) {
        (self.current, self.left, self.depth) = (node, ROOT, depth);
    }

    #[inline(always)]
    pub(super) fn spend(&mut self, ns: u64) {
        self.tree.add(self.current, 0, ns);
    }

    #[inline(always)]
    pub(super) fn leave(&mut self) {
        self.depth -= 1;
        if self.depth < self.max_depth {
            (self.current, self.left) = (self.tree.nodes[self.current as usize].parent, self.current);
        }
    }

    fn add_sample(&mut self, sample: &Sample) {
        let (tree, room) = (&mut self.tree, self.max_depth.saturating_sub(self.depth));
        let mut node = self.current;
        if sample.is_overhead {
            node = tree.child(ROOT, Label::Overhead);
        } else if self.depth == 0 && sample.frames.is_empty() {
            // The selectors have dropped all of its frames, and their caller was never seen.
            node = tree.child(node, Label::Function(UNKNOWN_FUNCTION));
        } else {
            tree.cut_samples += u64::from(sample.frames.len() > room);
            for frame in sample.frames.iter().take(room) {
                node = tree.child(node, Label::Function(frame.function));
            }
        }
        let node = &mut tree.nodes[node as usize];
        node.cpu_ns = node.cpu_ns.saturating_add(sample.ns);
    }
}

impl Visitor for Builder {
    #[inline(always)]
    fn enter(&mut self, frame: &Frame) {
        let calls = u64::from(frame.origin == Origin::Called);
        self.depth += 1;
        if self.depth > self.max_depth {
            return self.tree.cut_calls += calls;
        }
        let (nodes, label) = (&self.tree.nodes, Label::Function(frame.function));
        let mut child = if self.left == ROOT {
            nodes[self.current as usize].likely_child
        } else {
            nodes[self.left as usize].likely_next
        };
        if nodes[child as usize].label != label {
            child = self.tree.child(self.current, label);
            self.tree.nodes[child as usize].context = frame.context;
            match self.left {
                ROOT => self.tree.nodes[self.current as usize].likely_child = child,
                left => self.tree.nodes[left as usize].likely_next = child,
            }
        }
        self.tree.nodes[child as usize].calls += calls;
        (self.current, self.left) = (child, ROOT);
    }

    #[inline(always)]
    fn exit(&mut self, call: &Call) {
        self.spend(call.self_ns);
        self.leave();
    }

    fn note(&mut self, _: u64, note: Note) {
        let node = &mut self.tree.nodes[self.current as usize];
        match (note, node.label) {
            (Note::OffCpu { ns, .. }, Label::Function(_)) => node.wait_ns = node.wait_ns.saturating_add(ns),
            (Note::Sample(sample), _) => self.add_sample(&sample),
            _ => {}
        }
    }
}

impl Default for Tree {
    fn default() -> Tree {
        Tree {
            nodes: vec![Node::new(Label::Process(0), ROOT)],
            index: TreeIndex::default(),
            cut_calls: 0,
            cut_samples: 0,
            thread_ns: BTreeMap::new(),
        }
    }
}

impl Node {
    /// Whether only samples have taken its path, so that it has no count of calls and no wall-clock time.
    pub fn is_only_sampled(&self) -> bool {
        let has_call = self.calls > 0 || self.self_ns > 0 || self.context;
        !has_call && matches!(self.label, Label::Function(_) | Label::Overhead)
    }

    fn new(label: Label, parent: u32) -> Node {
        Node {
            label,
            parent,
            calls: 0,
            self_ns: 0,
            wait_ns: 0,
            cpu_ns: 0,
            context: false,
            likely_child: ROOT,
            likely_next: ROOT,
        }
    }
}

impl Tree {
    pub fn build(query: &Query, per_thread: bool, max_depth: usize) -> Tree {
        let begin = |sink: &mut TreeSink, slice: &Slice| {
            sink.begin_slice(slice.number, slice.thread);
            let builder = &mut sink.builder;
            if per_thread {
                let info = &query.threads[slice.thread].info;
                let process = builder.tree.child(ROOT, Label::Process(info.pid));
                let thread = builder.tree.child(process, Label::Thread(info.tid));
                builder.go_to(thread, 0);
            }
        };
        let sinks = query.fold_sinks(|| TreeSink::new(Builder::new(max_depth)), begin);
        let mut tree = tree_parts::join(sinks.into_iter().map(TreeSink::finish).collect());
        tree.complete_cpu_time(query);
        tree
    }

    /// Takes CPU time from the context switches, if `query` asks for it and has no samples to go by.
    pub fn complete_cpu_time(&mut self, query: &Query) {
        if query.samples && !query.trace.has_samples() && query.trace.has_cpu_time() {
            self.nodes.iter_mut().for_each(|node| node.cpu_ns = node.self_ns.saturating_sub(node.wait_ns));
        }
    }

    #[inline(never)]
    pub fn child(&mut self, parent: u32, label: Label) -> u32 {
        let child = self.index.child_or_next(&self.nodes, parent, label);
        if child as usize == self.nodes.len() {
            self.nodes.push(Node::new(label, parent));
        }
        child
    }

    /// Frees the index until another path is added.
    pub fn compact(mut self) -> Tree {
        self.index = TreeIndex::default();
        self
    }

    #[inline(always)]
    pub(super) fn add(&mut self, node: u32, calls: u64, self_ns: u64) {
        let node = &mut self.nodes[node as usize];
        (node.calls, node.self_ns) = (node.calls + calls, node.self_ns.saturating_add(self_ns));
    }

    /// Adds another tree's paths, without their weights, and returns where each of its nodes is in this one.
    pub fn add_paths(&mut self, nodes: &[Node], relabel: impl Fn(Label) -> Label) -> Vec<u32> {
        let mut ours = vec![ROOT];
        for node in &nodes[1..] {
            ours.push(self.child(ours[node.parent as usize], relabel(node.label)));
        }
        ours
    }

    pub fn add_nodes(&mut self, nodes: &[Node]) {
        for (own, node) in self.add_paths(nodes, |label| label).into_iter().zip(nodes).skip(1) {
            self.add_weights(own, node);
        }
    }

    pub(super) fn add_weights(&mut self, own: u32, other: &Node) {
        self.add(own, other.calls, other.self_ns);
        let merged = &mut self.nodes[own as usize];
        merged.context |= other.context;
        merged.wait_ns = merged.wait_ns.saturating_add(other.wait_ns);
        merged.cpu_ns = merged.cpu_ns.saturating_add(other.cpu_ns);
    }

    pub(super) fn add_thread_time(&mut self, thread: usize, ns: u64) {
        let sum = self.thread_ns.entry(thread).or_default();
        *sum = sum.saturating_add(ns);
    }

    /// For each node, the sum of `weight` over it and all below it.
    pub fn totals(&self, weight: impl Fn(&Node) -> u64) -> Vec<u64> {
        let mut totals: Vec<_> = self.nodes.iter().map(weight).collect();
        for (index, node) in self.nodes.iter().enumerate().skip(1).rev() {
            totals[node.parent as usize] = totals[node.parent as usize].saturating_add(totals[index]);
        }
        totals
    }

    /// For each node, the sum of `weight` over it and its callers.
    pub fn along_paths(&self, weight: impl Fn(usize) -> u64) -> Vec<u64> {
        let mut sums = vec![0];
        (1..self.nodes.len())
            .for_each(|node| sums.push(sums[self.nodes[node].parent as usize] + weight(node)));
        sums
    }

    /// A node and its callers, innermost first.
    pub fn path(&self, node: u32) -> impl Iterator<Item = &Node> {
        let indices = std::iter::successors(Some(node), |&node| Some(self.nodes[node as usize].parent));
        indices.take_while(|&node| node != ROOT).map(|node| &self.nodes[node as usize])
    }

    /// The nodes that pass `keep`, depth first and with their depths from 0. Siblings are sorted by `key`.
    pub fn in_order<K: Ord>(&self, keep: impl Fn(u32) -> bool, key: impl Fn(u32) -> K) -> Vec<(u32, usize)> {
        let parent = |node: u32| self.nodes[node as usize].parent;
        let mut sorted: Vec<_> = (1..self.nodes.len() as u32).filter(|&node| keep(node)).collect();
        sorted.sort_by_cached_key(|&node| (parent(node), std::cmp::Reverse(key(node))));
        let children = |of: u32| {
            sorted[sorted.partition_point(|&node| parent(node) < of)..]
                .iter()
                .take_while(move |&&node| parent(node) == of)
        };
        let mut pending: Vec<_> = children(ROOT).map(|&node| (node, 0)).collect();
        let next = || {
            pending
                .pop()
                .inspect(|&(node, depth)| pending.extend(children(node).map(|&child| (child, depth + 1))))
        };
        std::iter::from_fn(next).collect()
    }

    /// For each node, whether none of its callers has its label. Only those count towards a function's total.
    pub fn outermost(&self) -> Vec<bool> {
        let (mut first_child, mut next_sibling) =
            (vec![ROOT; self.nodes.len()], vec![ROOT; self.nodes.len()]);
        for (index, node) in (0..).zip(&self.nodes).skip(1) {
            next_sibling[index as usize] = std::mem::replace(&mut first_child[node.parent as usize], index);
        }
        let (mut outermost, mut on_path) = (vec![false; self.nodes.len()], FxHashSet::default());
        let (mut current, mut next) = (ROOT as usize, first_child[ROOT as usize]);
        while next != ROOT || current != ROOT as usize {
            if next != ROOT {
                current = next as usize;
                outermost[current] = on_path.insert(self.nodes[current].label);
                next = first_child[current];
            } else {
                if outermost[current] {
                    on_path.remove(&self.nodes[current].label);
                }
                (current, next) = (self.nodes[current].parent as usize, next_sibling[current]);
            }
        }
        outermost
    }
}
