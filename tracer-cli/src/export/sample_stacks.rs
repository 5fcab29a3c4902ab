//! The whole stack of a sample, for the formats that keep each one.

use crate::analysis::tree::{DEFAULT_DEPTH, Label};
use crate::trace::{FunctionId, Sample, UNKNOWN_FUNCTION};

/// The `open` calls and then the sample's own frames, outermost first. It is the path that the call tree gives the
/// sample, so it is never empty and stops at the same depth.
pub fn whole_stack(open: impl Iterator<Item = FunctionId>, sample: &Sample) -> Vec<Label> {
    if sample.is_overhead {
        return vec![Label::Overhead];
    }
    let functions = open.chain(sample.frames.iter().map(|frame| frame.function));
    let stack: Vec<_> = functions.take(DEFAULT_DEPTH).map(Label::Function).collect();
    if stack.is_empty() { vec![Label::Function(UNKNOWN_FUNCTION)] } else { stack }
}
