//! Text for people: what a traced program named, made safe to show, and numbers and times.

pub mod demangle;
mod escape;
mod numbers;
mod shorten;
mod time;

pub use escape::*;
pub use numbers::*;
pub use shorten::*;
pub use time::*;
