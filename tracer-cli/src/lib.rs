//! Reads the traces of `tracer-cli`, a function entry and exit tracer for C and C++.
//!
//! [`Trace::open`] opens a trace, and [`Trace::for_each_call`] gives each [`Call`] with its times, its [`Ending`] and the
//! [`Values`] that probes read. [`Trace::try_for_each_call`] can stop early.
//!
//! ```no_run
//! let trace = tracer_cli::Trace::open("tracer.data")?;
//! trace.for_each_call(|call| {
//!     println!("{} took {} ns", call.name, call.end_ns - call.start_ns);
//!     for (name, value) in call.values.iter() {
//!         println!("  {name} = {value}");
//!     }
//! });
//! # Ok::<(), std::io::Error>(())
//! ```

mod analysis;
mod api;
mod binary;
mod collect;
mod commands;
mod describe;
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

pub use api::{Call, Ending, FunctionId, Trace, Value, Values};
#[doc(hidden)]
pub use commands::main;

/// This has the examples in the manual compiled.
#[cfg(doctest)]
#[doc = include_str!("../../docs/api.md")]
struct Manual;
