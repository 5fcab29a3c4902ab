//! Text for people: what a traced program named, made safe to show, and numbers and times.

pub mod demangle;
mod escape;
mod lists;
mod long_names;
mod numbers;
mod shorten;
mod time;

pub use escape::*;
pub use lists::*;
pub use long_names::*;
pub use numbers::*;
pub use shorten::*;
pub use time::*;
