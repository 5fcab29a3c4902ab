//! The format on disk, and a trace in memory. docs/format.md describes the bytes.
//!
//! A trace is a sequence of [`Record`]s. Most are blocks, each a run of one thread's balanced calls.

mod block;
mod budget;
mod calls;
mod canonical;
pub mod caveats;
mod columns;
mod decoder;
pub mod directory;
pub mod file;
mod links;
mod losses;
mod model;
mod names;
pub mod omissions;
mod open_waits;
mod records;
mod samples;
mod stored;
mod tagged;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod thread;
mod values;
mod walk;

pub use block::{Encoder, PlainCalls};
pub use budget::{BudgetOutcome, Share};
pub use calls::{Ending, Frame, FunctionId, Note, Origin, Sink, UNKNOWN_FUNCTION, Wait, Waiting};
pub use decoder::{BulkDecoded, Quad, Step, Unread};
pub use links::{FlowKind, Labelled, Link, Lock, WAKES_ALL, WaitKind, WaitOutcome};
pub use model::{Limit, MAX_STORED_DEPTH, MAX_THREADS, Trace};
pub use names::{IMPORT_TAG, JIT_MODULE, NameStyle, Names, NamesAhead, ShortNames, TableNames};
pub use records::*;
pub use samples::{KERNEL_CODE, Sample, SampleCounts, SampledFrame, UNNAMED_JIT_CODE, UntracedCaller};
pub use stored::Stored;
pub use thread::Thread;
pub use values::{Argument, ArgumentRow, ERRNO_NAME, Extent, MAX_NESTING, Probed, RESULT_NAME, Value};
