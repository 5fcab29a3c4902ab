//! Reads the traces of `tracer-cli`, a function entry and exit tracer for C and C++.
//!
//! ```no_run
//! let trace = tracer_cli::Trace::open("tracer.data")?;
//! trace.for_each_call(|call| println!("{} took {} ns", call.name, call.end_ns - call.start_ns));
//! # Ok::<(), std::io::Error>(())
//! ```

mod analysis;
mod api;
mod binary;
mod collect;
mod commands;
mod export;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod import;
mod instrument;
mod kernel;
mod live;
mod open;
mod os;
mod record;
mod select;
mod stacks;
mod text;
mod trace;
mod values;
mod view;

pub use api::{Call, Trace};
#[doc(hidden)]
pub use commands::main;
