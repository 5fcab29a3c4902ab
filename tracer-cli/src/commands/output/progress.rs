//! Progress on long work.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar on a terminal, once the work has turned out to be long. It goes away with the last event.
pub struct Progress {
    bar: std::sync::OnceLock<ProgressBar>,
    start: Instant,
    done: AtomicU64,
    all: u64,
}

impl Progress {
    pub fn new(all: u64) -> Progress {
        Progress { bar: Default::default(), start: Instant::now(), done: AtomicU64::new(0), all }
    }

    pub fn advance(&self, events: u64) {
        let done = self.done.fetch_add(events, Relaxed).saturating_add(events);
        if done >= self.all {
            self.bar.get().map(ProgressBar::finish_and_clear);
        } else if self.start.elapsed() > Duration::from_millis(500) {
            let style = ProgressStyle::with_template("reading {wide_bar} {percent}%, {eta} left")
                .expect("a valid template");
            self.bar
                .get_or_init(|| {
                    ProgressBar::new(self.all).with_style(style).with_finish(ProgressFinish::AndClear)
                })
                .set_position(done);
        }
    }
}
