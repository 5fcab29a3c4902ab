//! Work on all cores.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Has each core make a state and take items until none is left. Returns the states.
pub fn share_out<T: Sync, S: Send>(
    items: &[T],
    make: impl Fn() -> S + Sync,
    take: impl Fn(&mut S, usize, &T) + Sync,
) -> Vec<S> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut state = make();
        loop {
            let index = next.fetch_add(1, Relaxed);
            let Some(item) = items.get(index) else { return state };
            take(&mut state, index, item);
        }
    };
    let cores = if items.len() > 1 { std::thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..cores.min(items.len()))
            .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let own = work();
        let joined = helpers
            .into_iter()
            .map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        joined.chain([own]).collect()
    })
}

/// The results are in the order of the items.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let parts = share_out(items, Vec::new, |results, index, item| results.push((index, work(item))));
    let mut results: Vec<_> = parts.into_iter().flatten().collect();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// The same, for items that take microseconds each: a few are not worth a thread.
pub fn map_light<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let batches: Vec<_> = items.chunks(items.len().div_ceil(256).max(32)).collect();
    in_parallel(&batches, |batch| batch.iter().map(&work).collect::<Vec<_>>()).into_iter().flatten().collect()
}
