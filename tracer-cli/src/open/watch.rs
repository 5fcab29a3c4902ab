//! Lets a search for binaries go through the processes of a run, for as long as they live.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{RecvTimeoutError, Sender, unbounded};
use rustc_hash::FxHashMap;
use tracer_rt::log::Kind;

use crate::binary::Search;
use crate::collect::Rings;
use crate::os;
use crate::trace::Module;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A process logs its modules a moment before it has the ring by which it is found.
const ATTEMPTS: u32 = 3;

/// Ends the watch when it is dropped.
pub struct Watch {
    _stop: Sender<()>,
}

/// Makes `search` look into the processes that write to `trace`. Returns its rings, if it has any.
pub fn search_processes(trace: &Path, search: &mut Search) -> Option<Arc<Rings>> {
    search_with(trace, None, search)
}

fn search_with(trace: &Path, attached: Option<u32>, search: &mut Search) -> Option<Arc<Rings>> {
    if !os::CAN_REACH_PROCESS_FILES {
        return None;
    }
    let rings = Arc::new(Rings::open(trace, false).ok()??);
    let its_rings = rings.clone();
    search.add_processes(move || {
        let writers = its_rings.has_writers().then(|| os::processes_of_run(its_rings.region(), None));
        attached.into_iter().chain(writers.unwrap_or_default()).collect()
    });
    Some(rings)
}

/// Does the same for a recorder, which may first need a module's names when its process has ended. So a thread
/// looks for each module's file as soon as that is loaded, which leaves `search` with a copy where it needs one.
/// `attached` is a process that counts even while it has no ring.
pub fn watch_processes(trace: &Path, attached: Option<u32>, search: &mut Search) -> Option<Watch> {
    let (rings, search) = (search_with(trace, attached, search)?, search.clone());
    let (stop, stopped) = unbounded();
    let watch = move || {
        let (log, mut attempts_left) = (rings.region().log(), FxHashMap::default());
        while stopped.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            for entry in log.all(Kind::File) {
                let left = attempts_left.entry(entry.id).or_insert(ATTEMPTS);
                if *left > 0 {
                    // The vDSO has a name but no path.
                    let module =
                        Module::from_log(log, entry.id).filter(|(module, _)| module.path.contains(&b'/'));
                    let is_missing = module.is_some_and(|(module, _)| search.binary(&module).is_err());
                    *left = if is_missing { *left - 1 } else { 0 };
                }
            }
        }
    };
    std::thread::Builder::new().name("modules".into()).spawn(watch).ok()?;
    Some(Watch { _stop: stop })
}
