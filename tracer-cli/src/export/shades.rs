//! The colours that mean something in a flamegraph: they tell sampled functions from traced ones, or show a change.

use std::hash::BuildHasher;

use inferno::flamegraph::color::{Color, PaletteMap};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::folded;
use crate::analysis::diff::Trend;
use crate::analysis::tree::{Label, Labels, Tree};

const GREY: Color = Color { r: 200, g: 200, b: 200 };

pub struct Shades {
    /// It has no entry for the functions that keep the usual warm colours.
    pub palette: PaletteMap,
    pub legend: String,
}

/// Light enough for black text, and varied enough to tell neighbours apart.
fn blue(name: &str) -> Color {
    let step = (FxBuildHasher.hash_one(name) % 56) as u8;
    Color { r: 115 + step, g: 165 + step, b: 240 }
}

/// `strength` is a frame's own change as a part of the largest in the picture.
pub fn of_trend(trend: Trend, strength: f64) -> String {
    let rest = 180 - (strength.min(1.0) * 80.0) as u8;
    let (red, green, blue) = match trend {
        Trend::Grew => (255, rest, rest),
        Trend::Shrank => (rest, rest, 255),
        Trend::CalleesGrew => (255, 222, 222),
        Trend::CalleesShrank => (222, 222, 255),
        Trend::TooSmall | Trend::Unclear => (205, 205, 205),
        Trend::Same => (250, 250, 250),
    };
    format!("rgb({red},{green},{blue})")
}

impl Shades {
    /// `None` if all calls of all functions in the tree were traced.
    pub fn of(tree: &Tree, labels: &Labels) -> Option<Shades> {
        let totals = tree.totals(|node| node.cpu_ns);
        let nodes = || tree.nodes.iter().zip(&totals).skip(1);
        let has_calls = nodes().filter(|(node, _)| !node.is_only_sampled()).map(|(node, _)| node.label);
        let traced: FxHashSet<_> = has_calls.filter(|&label| !labels.is_throttled(label)).collect();
        let drawn: FxHashSet<_> = nodes().filter(|(_, ns)| **ns > 0).map(|(node, _)| node.label).collect();

        let (mut palette, mut has_warm, mut has_blue) = (PaletteMap::default(), false, false);
        for &label in &drawn {
            if traced.contains(&label) {
                has_warm |= label.function().is_some();
                continue;
            }
            let name = labels.text(label);
            has_blue |= label != Label::Overhead;
            palette.insert(folded::frame(&name), if label == Label::Overhead { GREY } else { blue(&name) });
        }
        let has_grey = drawn.contains(&Label::Overhead);
        let keys = [
            (has_warm, "warm: traced"),
            (has_blue, "blue: sampled, no exact calls"),
            (has_grey, "grey: the tracer"),
        ];
        let keys: Vec<_> = keys.into_iter().filter(|(is_used, _)| *is_used).map(|(_, key)| key).collect();
        (has_blue || has_grey).then(|| Shades { palette, legend: keys.join("; ") })
    }
}
