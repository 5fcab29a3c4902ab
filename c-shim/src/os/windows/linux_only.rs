//! What shared code asks of Linux alone.

/// `record` refuses `--lttng` here, so no run has that bit in its gate.
pub fn forward_to_lttng(_kind: u64, _function: u64, _caller: u64) {}
