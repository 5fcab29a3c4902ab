//! Findings in words and as JSON, which the commands, the viewer and the exports share.

pub mod slowest;
pub mod wait_text;
pub mod waits;
