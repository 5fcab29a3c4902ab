//! The viewer: a summary of the trace, a local server that answers from it, and the page in `page/`.

mod answers;
mod profile;
mod server;
mod sketch;
mod source;
mod spans;
mod summary;

pub use answers::Answers;
pub use server::Server;
