//! Other tools' formats. They format what they are given, and never repair it.

pub mod chrome;
pub mod ctf;
pub mod flamegraph;
pub mod folded;
pub mod parquet;
pub mod perfetto;
pub mod pprof;
mod protobuf;
mod sample_stacks;
mod shades;
mod svg_frames;
mod timeline;
pub mod viewers;
