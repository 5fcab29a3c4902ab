//! Answers that are worked out from calls.

pub mod histogram;
pub mod replay;
pub mod stack;
pub mod statistics;
pub mod tree;
