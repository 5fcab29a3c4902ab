//! Where the path to the cause of a slow call first leaves what a typical call does.
//!
//! The cause is often a leaf such as `write`, while the decision that led there was made several calls further out.

use super::compare::Comparison;
use super::tree::ROOT;
use crate::trace::FunctionId;

/// A function departs if it was called at least this many times as often as it typically is.
const FACTOR: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Departure {
    /// Its place in the path, in which the slow call's own function is 0.
    pub depth: usize,
    pub calls: u64,
    pub typical_calls: f64,
}

/// The outermost function on the way to `node` that departs. `both` compares the sum of `divisor` typical calls
/// with the slow one.
pub fn find(both: &Comparison, divisor: u64, node: u32, throttled: &[FunctionId]) -> Option<Departure> {
    let parent = |&node: &u32| Some(both.paths.nodes[node as usize].parent);
    let mut path: Vec<_> =
        std::iter::successors(Some(node), parent).take_while(|&node| node != ROOT).collect();
    path.reverse();
    if both.figures[*path.first()? as usize][0].is_absent() {
        // There is no typical call to depart from.
        return None;
    }
    for (depth, &node) in path.iter().enumerate().skip(1) {
        let function = both.paths.nodes[node as usize].label.function()?;
        if throttled.contains(&function) {
            // Typical calls may have taken this path too, unrecorded.
            return None;
        }
        let [usual, slow] = both.figures[node as usize];
        let typical_calls = usual.calls as f64 / divisor as f64;
        if slow.calls > 0 && slow.calls as f64 >= typical_calls * FACTOR {
            return Some(Departure { depth, calls: slow.calls, typical_calls });
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::tree::{Label, Tree};

    /// One path of functions 1, 2 and so on, with these numbers of calls.
    fn chain(calls: &[u64]) -> Tree {
        let (mut tree, mut node) = (Tree::default(), ROOT);
        for (function, &calls) in (1..).zip(calls) {
            node = tree.child(node, Label::Function(function));
            tree.add(node, calls, 1);
        }
        tree
    }

    /// `usual` is the sum of ten calls.
    fn departure(usual: &[u64], slow: &[u64], throttled: &[FunctionId]) -> Option<Departure> {
        let both = Comparison::new([&chain(usual), &chain(slow)], |_, label| label);
        find(&both, 10, slow.len() as u32, throttled)
    }

    #[test]
    fn the_outermost_function_with_many_more_calls_departs() {
        let new = Departure { depth: 2, calls: 1, typical_calls: 0.0 };
        assert_eq!(departure(&[10, 10], &[1, 1, 1, 40], &[]), Some(new));
        let repeated = Departure { depth: 2, calls: 90, typical_calls: 3.0 };
        assert_eq!(departure(&[10, 29, 30, 30], &[1, 3, 90, 90], &[]), Some(repeated));
    }

    #[test]
    fn nothing_departs_if_the_calls_are_as_usual_or_the_usual_ones_are_not_known() {
        assert_eq!(departure(&[10, 10, 400], &[1, 1, 41], &[]), None);
        assert_eq!(departure(&[], &[1, 1, 40], &[]), None);
        assert_eq!(departure(&[10], &[1, 1, 40], &[2]), None);
    }
}
