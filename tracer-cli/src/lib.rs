//! Reads the traces of `tracer-cli`, a function entry and exit tracer for C and C++.
//!
//! ```no_run
//! let trace = tracer_cli::Trace::open("tracer.data")?;
//! trace.for_each_call(|call| println!("{} took {} ns", call.name, call.end_ns - call.start_ns));
//! # Ok::<(), std::io::Error>(())
//! ```

mod analysis;
mod api;
mod caveats;
mod commands;
mod compiler;
mod ctf_dialect;
mod drain;
mod export;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod import;
mod inspection;
mod kernel;
mod observer;
mod omissions;
mod open;
mod os;
mod overhead;
mod parallel;
mod record;
mod select;
mod sites;
mod stackmaps;
mod stacks;
mod symbols;
#[cfg(test)]
mod testing;
mod text;
mod trace;
mod view;

pub use api::{Call, Trace};
#[doc(hidden)]
pub use commands::main;
