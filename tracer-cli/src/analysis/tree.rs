//! The call tree: a node for each distinct path.

use rustc_hash::FxHashMap;

use crate::select::{Call, Query, Visitor};
use crate::symbols::Names;
use crate::trace::{Frame, FunctionId, Note};

/// Paths stop here unless `--depth` says otherwise. Viewers cannot draw much more.
pub const DEFAULT_DEPTH: usize = 1000;
pub const ROOT: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Label {
    Function(FunctionId),
    Process(u32),
    Thread(u32),
}

impl Label {
    pub fn function(self) -> Option<FunctionId> {
        if let Label::Function(function) = self { Some(function) } else { None }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub label: Label,
    /// Always an earlier node, but for the root.
    pub parent: u32,
    pub calls: u64,
    pub self_ns: u64,
    /// The part of `self_ns` that was spent off the CPU.
    pub wait_ns: u64,
    /// It is only there as a caller of what is in focus.
    pub context: bool,
    /// The children that were entered first in it and next after it, the last time. Programs repeat themselves,
    /// so these spare most lookups.
    likely_child: u32,
    likely_next: u32,
}

pub struct Tree {
    pub nodes: Vec<Node>,
    index: FxHashMap<(u32, Label), u32>,
    /// Calls that were too deep. Their time has gone to the deepest node.
    pub cut_calls: u64,
}

/// Names for labels, as the program has them.
pub struct Labels<'a> {
    names: &'a Names,
    threads: FxHashMap<u32, &'a str>,
}

impl<'a> Labels<'a> {
    pub fn new(query: &Query<'a>, names: &'a Names) -> Labels<'a> {
        Labels {
            names,
            threads: query
                .trace
                .threads
                .values()
                .map(|thread| (thread.info.tid, &*thread.info.name))
                .collect(),
        }
    }

    /// For a tree that has only functions.
    pub fn of_functions(names: &'a Names) -> Labels<'a> {
        Labels { names, threads: FxHashMap::default() }
    }

    pub fn text(&self, label: Label) -> std::borrow::Cow<'a, str> {
        let named = |kind: &str, id: u32| match self.threads.get(&id) {
            Some(name) => format!("{name} [{kind} {id}]"),
            None => format!("[{kind} {id}]"),
        };
        match label {
            Label::Function(function) => self.names[function].into(),
            Label::Process(pid) => named("process", pid).into(),
            Label::Thread(tid) => named("thread", tid).into(),
        }
    }
}

/// Adds the calls that it is shown to a tree.
pub struct Builder<'a> {
    pub tree: Tree,
    /// The query, if its processes and threads are to be the roots.
    per_thread: Option<&'a Query<'a>>,
    /// How many more frames fit; negative past the limit.
    room: isize,
    current: u32,
    /// The child of `current` that has just been left, or the root.
    left: u32,
}

impl Builder<'_> {
    pub fn new(max_depth: usize) -> Self {
        let room = max_depth.min(isize::MAX as usize) as isize;
        Builder { tree: Tree::default(), per_thread: None, room, current: ROOT, left: ROOT }
    }
}

impl Visitor for Builder<'_> {
    fn begin(&mut self, thread: usize) {
        if let Some(query) = self.per_thread {
            let info = &query.threads[thread].info;
            let process = self.tree.child(ROOT, Label::Process(info.pid));
            (self.current, self.left) = (self.tree.child(process, Label::Thread(info.tid)), ROOT);
        }
    }

    #[inline(always)]
    fn enter(&mut self, frame: &Frame) {
        self.room -= 1;
        if self.room < 0 {
            return;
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
        (self.current, self.left) = (child, ROOT);
    }

    #[inline(always)]
    fn exit(&mut self, call: &Call) {
        let node = &mut self.tree.nodes[self.current as usize];
        node.self_ns = node.self_ns.saturating_add(call.self_ns);
        self.room += 1;
        if self.room <= 0 {
            return self.tree.cut_calls += u64::from(call.counts());
        }
        node.calls += u64::from(call.counts());
        (self.current, self.left) = (node.parent, self.current);
    }

    fn note(&mut self, _: u64, note: Note) {
        let node = &mut self.tree.nodes[self.current as usize];
        if let (Note::OffCpu { ns, .. }, Label::Function(_)) = (note, node.label) {
            node.wait_ns = node.wait_ns.saturating_add(ns);
        }
    }
}

impl Default for Tree {
    fn default() -> Tree {
        Tree { nodes: vec![Node::new(Label::Process(0), ROOT)], index: FxHashMap::default(), cut_calls: 0 }
    }
}

impl Node {
    fn new(label: Label, parent: u32) -> Node {
        Node {
            label,
            parent,
            calls: 0,
            self_ns: 0,
            wait_ns: 0,
            context: false,
            likely_child: ROOT,
            likely_next: ROOT,
        }
    }
}

impl Tree {
    pub fn build(query: &Query, per_thread: bool, max_depth: usize) -> Tree {
        let builders =
            query.fold(|| Builder { per_thread: per_thread.then_some(query), ..Builder::new(max_depth) });
        builders.into_iter().map(|builder| builder.tree).reduce(Tree::merge).unwrap_or_default()
    }

    #[inline(never)]
    pub fn child(&mut self, parent: u32, label: Label) -> u32 {
        *self.index.entry((parent, label)).or_insert_with(|| {
            self.nodes.push(Node::new(label, parent));
            self.nodes.len() as u32 - 1
        })
    }

    fn add(&mut self, node: u32, calls: u64, self_ns: u64) {
        let node = &mut self.nodes[node as usize];
        (node.calls, node.self_ns) = (node.calls + calls, node.self_ns.saturating_add(self_ns));
    }

    /// Adds another tree's paths, without their weights, and returns where each of its nodes is in this one.
    pub fn graft(&mut self, nodes: &[Node], relabel: impl Fn(Label) -> Label) -> Vec<u32> {
        let mut ours = vec![ROOT];
        for node in &nodes[1..] {
            ours.push(self.child(ours[node.parent as usize], relabel(node.label)));
        }
        ours
    }

    pub fn absorb(&mut self, nodes: &[Node]) {
        for (own, node) in self.graft(nodes, |label| label).into_iter().zip(nodes).skip(1) {
            self.add(own, node.calls, node.self_ns);
            let merged = &mut self.nodes[own as usize];
            (merged.context, merged.wait_ns) = (node.context, merged.wait_ns.saturating_add(node.wait_ns));
        }
    }

    fn merge(mut self, other: Tree) -> Tree {
        self.absorb(&other.nodes);
        self.cut_calls += other.cut_calls;
        self
    }

    /// For each node, the sum of `weight` over it and all below it.
    pub fn totals(&self, weight: impl Fn(&Node) -> u64) -> Vec<u64> {
        let mut totals: Vec<_> = self.nodes.iter().map(weight).collect();
        for (index, node) in self.nodes.iter().enumerate().skip(1).rev() {
            totals[node.parent as usize] = totals[node.parent as usize].saturating_add(totals[index]);
        }
        totals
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
        sorted.sort_by(|&a, &b| parent(a).cmp(&parent(b)).then_with(|| key(b).cmp(&key(a))));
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

    /// All paths turned around, with `weight` as their self time. A path is only followed out to its callers
    /// while those that share it weigh `least`, which keeps the result no larger than a picture needs.
    pub fn reversed(&self, weight: impl Fn(&Node) -> u64, least: u64) -> Tree {
        let mut reversed = Tree::default();
        // The next caller of each path, where the path is in the new tree, and its weight.
        let mut paths: Vec<_> =
            (1..self.nodes.len()).map(|node| (node as u32, ROOT, weight(&self.nodes[node]))).collect();
        while !paths.is_empty() {
            let mut sums: FxHashMap<(u32, Label), u64> = FxHashMap::default();
            for &(next, at, weight) in &paths {
                let sum = sums.entry((at, self.nodes[next as usize].label)).or_default();
                *sum = sum.saturating_add(weight);
            }
            paths.retain_mut(|(next, at, weight)| {
                let node = &self.nodes[*next as usize];
                let goes_on =
                    *next != ROOT && *weight > 0 && (*at == ROOT || sums[&(*at, node.label)] >= least);
                match goes_on {
                    true => (*next, *at) = (node.parent, reversed.child(*at, node.label)),
                    false => reversed.add(*at, 0, *weight),
                }
                goes_on
            });
        }
        reversed
    }

    /// The tree upside down, from the functions that are `wanted` out to their callers. A node has the calls of
    /// such a function through that path, and the totals are its time, counted once under recursion.
    pub fn callers(&self, wanted: &[bool]) -> Tree {
        let (totals, mut callers) = (self.totals(|node| node.self_ns), Tree::default());
        for (index, node) in self.nodes.iter().enumerate() {
            if matches!(node.label, Label::Function(function) if wanted[function as usize]) {
                let outermost = self.path(node.parent).all(|caller| caller.label != node.label);
                let mut at = ROOT;
                for caller in self.path(index as u32) {
                    at = callers.child(at, caller.label);
                    callers.add(at, node.calls, 0);
                }
                callers.add(at, 0, if outermost { totals[index] } else { 0 });
            }
        }
        Tree { cut_calls: self.cut_calls, ..callers }
    }
}
