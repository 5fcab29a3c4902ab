//! Work that keeps one state for each core.

use std::panic::resume_unwind;
use std::thread;

/// Runs `work` on each core, but on no more than `most`, and returns the results.
///
/// These threads are not rayon's. Its `fold` makes a state for each piece of work that it splits off, and a state can be
/// as large as a call tree. The viewer's zooms would also queue behind a long reading there.
pub fn on_each_core<T: Send>(most: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    let workers = thread::available_parallelism().map_or(1, usize::from).min(most);
    thread::scope(|scope| {
        // This thread works too, so the work is done even if no other can be started.
        let others: Vec<_> =
            (1..workers).flat_map(|_| thread::Builder::new().spawn_scoped(scope, &work)).collect();
        let own = work();
        let others =
            others.into_iter().map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)));
        others.chain([own]).collect()
    })
}
