//! Other tools' formats. They format what they are given, and never repair it.

pub mod flamegraph;
pub mod folded;
