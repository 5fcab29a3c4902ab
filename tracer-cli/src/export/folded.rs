//! Folded stacks: a line of `outer;inner WEIGHT` for each path.

use std::borrow::Cow;
use std::io::{self, Write};

use rayon::prelude::*;

use crate::analysis::tree::{Label, Labels, Tree};
use crate::analysis::weight::Weight;
use crate::text::{count, map_in_batches, printable, sort_by_name};

/// The most frames that all paths may have together. As text, that is some 30 GB.
const MAX_FRAMES: u64 = 2_000_000_000;

/// Escapes what readers of the format would take for syntax in a name.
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

/// Each path repeats all its callers, so the output grows with the square of the depth.
pub fn check_size(tree: &Tree) -> io::Result<()> {
    let frames: u64 = tree.along_paths(|_| 1).into_iter().sum();
    if frames <= MAX_FRAMES {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "this format repeats the callers in each path, which makes {} frames, and the limit is {}; give a smaller \
         --depth, or use --format perfetto",
        count(frames),
        count(MAX_FRAMES)
    )))
}

/// Writes all paths, in the order of their names.
pub fn write(tree: &Tree, labels: &Labels, weight: Weight, out: &mut dyn Write) -> io::Result<()> {
    check_size(tree)?;
    each_path(tree, labels, weight, |_| true, |_, path, weight| write_line(path, weight, out))
}

pub fn write_line(path: &str, weight: u64, out: &mut dyn Write) -> io::Result<()> {
    let mut number = itoa::Buffer::new();
    [path, " ", number.format(weight), "\n"].iter().try_for_each(|part| out.write_all(part.as_bytes()))
}

/// Gives `line` the node, the path and the weight of each line. What is not `kept` is counted in its caller.
pub fn each_path(
    tree: &Tree,
    labels: &Labels,
    weight: Weight,
    kept: impl Fn(u32) -> bool,
    mut line: impl FnMut(usize, &str, u64) -> io::Result<()>,
) -> io::Result<()> {
    let label_of = |node: u32| tree.nodes[node as usize].label;
    let spell = |label: Label| match labels.text(label) {
        Cow::Borrowed(name) => frame(name),
        Cow::Owned(name) => frame(&name).into_owned().into(),
    };
    let parent_of = |node: &u32| tree.nodes[*node as usize].parent;
    let mut nodes = Vec::from_iter((1..tree.nodes.len() as u32).filter(|&node| kept(node)));
    labels.prepare(nodes.iter().map(|&node| label_of(node)));
    nodes.sort_by_key(parent_of);
    let siblings = nodes.par_chunk_by_mut(|a, b| parent_of(a) == parent_of(b));
    siblings.for_each(|siblings| sort_by_name(siblings, |node| spell(label_of(node))));
    let mut ranks = vec![0; tree.nodes.len()];
    (0u32..).zip(nodes).for_each(|(rank, node)| ranks[node as usize] = rank);
    let order = tree.in_order(kept, |node| ranks[node as usize]);

    let totals = tree.totals(|node| weight.of(node));
    let mut weights = totals.clone();
    for &(node, _) in &order {
        let parent = &mut weights[tree.nodes[node as usize].parent as usize];
        *parent = parent.saturating_sub(totals[node as usize]);
    }
    let (mut path, mut ends) = (String::new(), vec![0]);
    for (node, depth, frame) in map_in_batches(&order, |&(node, depth)| (node, depth, spell(label_of(node))))
    {
        ends.truncate(depth + 1);
        path.truncate(ends[depth]);
        path.extend((depth > 0).then_some(';'));
        path.push_str(&frame);
        ends.push(path.len());
        if weights[node as usize] > 0 {
            line(node as usize, &path, weights[node as usize])?;
        }
    }
    Ok(())
}
