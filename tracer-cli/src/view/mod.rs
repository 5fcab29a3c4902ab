//! The viewer: a summary of the trace, a local server that answers from it, and the page in `page/`.

mod profile;
mod routes;
mod server;
mod source;
mod span_builder;
mod spans;
mod summary;

pub use routes::Routes;
pub use server::Server;
