//! Flamegraphs as SVG, drawn by inferno.

use std::io::{self, Write};

use inferno::flamegraph::{self, Direction, Options};

use super::folded::{self, Weight};
use crate::analysis::diff::Diff;
use crate::analysis::tree::{Label, Labels, Tree};
use crate::select::{Call, Query, Visitor};
use crate::text::printable;
use crate::trace::Frame;

/// Frames narrower than one part in this many are not drawn.
const RESOLUTION: u64 = 20_000;
/// A chart has a frame for each call, and not each path, so it leaves out more.
const CHART_RESOLUTION: u64 = 4_000;

pub struct Picture<'a> {
    pub title: &'a str,
    pub subtitle: String,
    pub weight: Weight,
    pub labels: &'a Labels<'a>,
}

impl Picture<'_> {
    fn draw(&self, mut options: Options, lines: &[u8], out: &mut dyn Write) -> io::Result<()> {
        options.title = printable(self.title).into();
        options.subtitle = Some(self.subtitle.clone());
        options.count_name = if self.weight == Weight::Calls { "calls" } else { "ns" }.into();
        options.min_width = 100.0 / RESOLUTION as f64;
        if self.weight == Weight::Wait {
            options.colors = flamegraph::Palette::Basic(flamegraph::color::BasicPalette::Io);
        }
        options.deterministic = true;
        options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
        flamegraph::from_lines(&mut options, String::from_utf8_lossy(lines).lines(), out)
    }

    /// Draws the tree or, if `reverse`, each function with its callers under it.
    pub fn graph(&self, tree: &Tree, reverse: bool, out: &mut dyn Write) -> io::Result<()> {
        let least = tree.totals(|node| self.weight.of(node))[0] / RESOLUTION;
        let (mut options, mut lines) = (Options::default(), Vec::new());
        let reversed = reverse.then(|| tree.reversed(|node| self.weight.of(node), least));
        let weight = if reverse { Weight::Time } else { self.weight };
        options.direction = if reverse { Direction::Inverted } else { Direction::Straight };
        folded::write(reversed.as_ref().unwrap_or(tree), self.labels, weight, least, &mut lines)?;
        self.draw(options, &lines, out)
    }

    /// Calls shorter than this are counted in their callers in a chart.
    pub fn chart_resolution(query: &Query) -> u64 {
        let span = query.span();
        let busy = query
            .threads
            .iter()
            .map(|thread| thread.end().min(span.end).saturating_sub(thread.start().max(span.start)));
        busy.fold(0u64, u64::saturating_add) / CHART_RESOLUTION
    }

    /// Draws calls in the order of time, one thread after another. False if there are none.
    pub fn chart(&self, query: &Query, max_depth: usize, out: &mut dyn Write) -> io::Result<bool> {
        let mut chart = Chart {
            labels: self.labels,
            max_depth,
            path: String::new(),
            ends: Vec::new(),
            time: 0,
            lines: Vec::new(),
        };
        for thread in &query.threads {
            chart.path = match query.threads.len() {
                1 => String::new(),
                _ => format!(";{}", folded::frame(&self.labels.text(Label::Thread(thread.info.tid)))),
            };
            query.walk(thread, &mut chart);
        }
        // inferno draws the last line first.
        let lines: String =
            chart.lines.iter().rev().map(|(path, ns)| format!("{} {ns}\n", &path[1..])).collect();
        let mut options = Options::default();
        options.flame_chart = true;
        if lines.is_empty() { Ok(false) } else { self.draw(options, lines.as_bytes(), out).map(|()| true) }
    }
}

/// Draws the later of two runs. A frame's colour is the change of its self time.
pub fn difference(diff: &Diff, title: &str, out: &mut dyn Write) -> io::Result<()> {
    let names = diff.functions.iter().map(|function| function.name.clone()).collect();
    let (labels, mut lines) = (Labels::of_functions(&names), Vec::new());
    folded::each_path(
        &diff.paths.paths,
        &labels,
        Weight::Time,
        diff.whole()[1] / RESOLUTION,
        |node, path, ns| {
            let [before, after] = diff.paths.figures[node].map(|side| side.self_ns);
            let earlier = if diff.is_beyond_noise(node) { (ns - after).saturating_add(before) } else { ns };
            writeln!(lines, "{path} {earlier} {ns}")
        },
    )?;
    let subtitle =
        "width is time in the later run; red is slower, blue is faster, white is within noise".into();
    Picture { title, subtitle, weight: Weight::Time, labels: &labels }.draw(Options::default(), &lines, out)
}

struct Chart<'a> {
    labels: &'a Labels<'a>,
    max_depth: usize,
    /// Each frame has a `;` before it.
    path: String,
    /// For each open frame, the length of the path without it, and whether it has time of its own.
    ends: Vec<(usize, bool)>,
    time: u64,
    lines: Vec<(String, u64)>,
}

impl Chart<'_> {
    fn pass(&mut self, time: u64) {
        let ns = time - std::mem::replace(&mut self.time, time).min(time);
        match self.lines.last_mut() {
            _ if ns == 0 || !self.ends.last().is_some_and(|&(_, timed)| timed) => {}
            Some((path, sum)) if *path == self.path => *sum += ns,
            _ => self.lines.push((self.path.clone(), ns)),
        }
    }
}

impl Visitor for Chart<'_> {
    fn enter(&mut self, frame: &Frame) {
        self.pass(frame.start);
        self.ends.push((self.path.len(), !frame.context));
        if self.ends.len() <= self.max_depth {
            self.path.push(';');
            self.path.push_str(&folded::frame(&self.labels.text(Label::Function(frame.function))));
        }
    }

    fn exit(&mut self, call: &Call) {
        self.pass(call.end);
        self.path.truncate(self.ends.pop().map_or(0, |(len, _)| len));
    }
}
