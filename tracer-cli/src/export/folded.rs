//! Folded stacks: a line of `outer;inner WEIGHT` for each path.

use std::borrow::Cow;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::analysis::tree::{Label, Labels, Node, Tree};
use crate::text::printable;
use crate::trace::Trace;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Weight {
    /// Self time, in nanoseconds
    #[default]
    Time,
    /// The number of calls
    Calls,
    /// Self time off the CPU, in nanoseconds; needs `record --sched`
    Wait,
}

impl Weight {
    pub fn meaning(self) -> &'static str {
        match self {
            Weight::Time => "wall-clock time",
            Weight::Calls => "calls",
            Weight::Wait => "time off the CPU",
        }
    }

    /// Whether `trace` can be weighed so.
    pub fn check(self, trace: &Trace) -> anyhow::Result<()> {
        anyhow::ensure!(
            self != Weight::Wait || trace.has_waiting(),
            "the trace has no time off the CPU for --weight wait; `record --sched` records it"
        );
        Ok(())
    }

    pub fn of(self, node: &Node) -> u64 {
        match self {
            Weight::Time => node.self_ns,
            Weight::Wait => node.wait_ns,
            Weight::Calls if node.context => 0,
            Weight::Calls => node.calls,
        }
    }
}

/// A name with nothing in it that readers of the format would take for syntax.
pub fn frame(name: &str) -> Cow<'_, str> {
    const NO_BREAK_SPACE: &str = "\u{a0}";
    let mut frame = printable(name);
    if frame.contains(';') {
        frame = frame.replace(';', r"\x3b").into();
    }
    // A number at the end would read as the first weight of a differential graph.
    if let Some((start, tail)) =
        frame.rsplit_once(' ').filter(|(_, tail)| tail.chars().all(|it| it.is_ascii_digit() || it == '.'))
    {
        frame = format!("{start}{NO_BREAK_SPACE}{tail}").into();
    }
    // `_[k]` at the end would be dropped as an annotation, and `#` at the start makes a comment.
    if frame.ends_with(']') && frame.len() >= 4 && frame.as_bytes()[frame.len() - 4..].starts_with(b"_[") {
        frame = format!(r"{}\x5d", &frame[..frame.len() - 1]).into();
    }
    match frame.chars().next() {
        Some(first) if first == '#' || first.is_whitespace() => {
            format!(r"{}{}", first.escape_unicode(), &frame[first.len_utf8()..]).into()
        }
        Some(_) if frame == "-" || frame == "--" => frame.replace('-', r"\x2d").into(),
        Some(_) => frame,
        None => "\"\"".into(),
    }
}

/// Writes the paths in the order of their names. What lies below a node whose total is under `least` is
/// counted in its caller.
pub fn write(
    tree: &Tree,
    labels: &Labels,
    weight: Weight,
    least: u64,
    out: &mut dyn Write,
) -> io::Result<()> {
    each_path(tree, labels, weight, least, |_, path, weight| writeln!(out, "{path} {weight}"))
}

/// Gives `line` the node, the path and the weight of each line that [`write`] would write.
pub fn each_path(
    tree: &Tree,
    labels: &Labels,
    weight: Weight,
    least: u64,
    mut line: impl FnMut(usize, &str, u64) -> io::Result<()>,
) -> io::Result<()> {
    let mut frames: FxHashMap<Label, String> = FxHashMap::default();
    for node in &tree.nodes[1..] {
        frames.entry(node.label).or_insert_with(|| frame(&labels.text(node.label)).into_owned());
    }
    let (totals, frame_of) =
        (tree.totals(|node| weight.of(node)), |node: u32| &frames[&tree.nodes[node as usize].label]);
    let is_kept = |node: u32| totals[node as usize] >= least || tree.nodes[node as usize].parent == 0;
    let order = tree.in_order(is_kept, frame_of);
    let mut weights = totals.clone();
    for &(node, _) in &order {
        let parent = &mut weights[tree.nodes[node as usize].parent as usize];
        *parent = parent.saturating_sub(totals[node as usize]);
    }
    let (mut path, mut ends) = (String::new(), vec![0]);
    for (node, depth) in order {
        ends.truncate(depth + 1);
        path.truncate(ends[depth]);
        path.extend((depth > 0).then_some(';'));
        path.push_str(frame_of(node));
        ends.push(path.len());
        if weights[node as usize] > 0 {
            line(node as usize, &path, weights[node as usize])?;
        }
    }
    Ok(())
}
