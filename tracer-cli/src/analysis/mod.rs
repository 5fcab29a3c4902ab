//! Answers that are worked out from calls.

pub mod by_value;
pub mod compare;
pub mod cpu;
#[cfg(test)]
mod cpu_tests;
pub mod departure;
pub mod diff;
pub mod histogram;
pub mod idle;
pub mod inverted;
pub mod links;
pub mod overhead;
pub mod replay;
pub mod slowest;
pub mod stack;
pub mod statistics;
pub mod tree;
mod tree_index;
mod tree_parts;
mod tree_sink;
pub mod weight;
