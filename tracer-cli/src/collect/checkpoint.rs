//! Has the collector of a live trace bring the blocks up to the present, for a reader.
//!
//! The collector alone has the kernel's events, and its blocks go on without a seam. A reader that went on in the rings
//! would have to cut the open calls there, and would lack the probed ones.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::Rings;

/// A collector that shows no progress for this long is stopped or stuck. Writers give up on it then too.
const STALL: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// The rings of a running program whose events so far are now all in the blocks. `None` if no collector sees to that.
pub fn request_checkpoint(trace: &Path) -> Option<Rings> {
    let rings = Rings::open(trace, true).ok()??;
    let collector = &rings.region().header().collector;
    // A collector that makes checkpoints counts them from 1.
    if collector.checkpoint_made.load(SeqCst) == 0 || !rings.has_collector() || !rings.has_writers() {
        return None;
    }
    // The reader may be in another time namespace, so the two sides count requests and compare no times.
    let request = collector.checkpoint_wanted.fetch_add(1, SeqCst).wrapping_add(1);
    collector.wake(&rings.system);
    let start = Instant::now();
    let (mut progress, mut progressed_at) = (collector.progress.load(SeqCst), start);
    while progressed_at.elapsed() < STALL && start.elapsed() < LONGEST_WAIT {
        match collector.checkpoint_made.load(SeqCst) {
            0 => return None,
            made if made >= request => return Some(rings),
            _ => std::thread::sleep(Duration::from_millis(1)),
        }
        let latest = collector.progress.load(SeqCst);
        if latest != progress {
            (progress, progressed_at) = (latest, Instant::now());
        }
    }
    None
}
