//! How much of a trace's time was tracing.

use serde_json::{Value, json};

use crate::select::Query;
use crate::text::{counted, duration};
use crate::trace::{Names, Thread, Trace, omissions};

/// From this share on, the hooks bend the picture.
const LARGE_SHARE: f64 = 0.2;
/// A run that lost less than this is no reason for advice.
const NOTICEABLE_NS: f64 = 1e6;

/// An estimate: the number of hooks times the cost of one, and the waits for the collector.
pub struct Overhead {
    hook_ns: f64,
    hooks: u64,
    tracing_ns: f64,
    /// Of the time of all threads, which idle ones thin out, and of that of the thread with most events.
    share: f64,
    busiest_share: f64,
    /// A hit costs far more than a hook, and is not measured.
    has_probes: bool,
}

impl Overhead {
    /// `None` if the trace does not say what a hook cost.
    pub fn of(trace: &Trace) -> Option<Overhead> {
        let hook_ns = f64::from(trace.status.hook_cost_ps?) / 1000.0;
        let cost =
            |thread: &Thread| thread.counts().events() as f64 * hook_ns + thread.counts().waited_ns as f64;
        let time = |thread: &Thread| (thread.end() - thread.start()) as f64;
        let threads = || trace.threads.values();
        // Those that --trigger skipped were between the moments that it kept, and within the threads' times.
        let unseen = trace.status.ignored.saturating_add(trace.status.skipped);
        let tracing_ns = threads().map(cost).sum::<f64>() + unseen as f64 * hook_ns;
        let busiest = threads().max_by_key(|thread| thread.counts().events())?;
        Some(Overhead {
            hook_ns,
            hooks: trace.counts().events().saturating_add(unseen),
            tracing_ns,
            share: (tracing_ns / threads().map(time).sum::<f64>().max(1.0)).min(1.0),
            busiest_share: (cost(busiest) / time(busiest).max(1.0)).min(1.0),
            has_probes: trace.status.probed,
        })
    }

    /// Such as `about 40% of the time (1.2 s; 100,000,000 hooks at 12.0 ns)`.
    pub fn describe(&self) -> String {
        let percent = |share: f64| {
            if share < 0.01 { "under 1%".into() } else { format!("about {:.0}%", share * 100.0) }
        };
        let busiest = (self.busiest_share > self.share + 0.1)
            .then(|| format!(", and {} in the busiest thread", percent(self.busiest_share)));
        format!(
            "{} of the time{} ({}; {} at {:.1} ns){}",
            percent(self.share),
            busiest.unwrap_or_default(),
            duration(self.tracing_ns as u64),
            counted(self.hooks, "hook"),
            self.hook_ns,
            if self.has_probes { ", without the cost of the probes" } else { "" }
        )
    }

    fn advice(&self, trace: &Trace, compensated: bool) -> Option<String> {
        if self.share.max(self.busiest_share) < LARGE_SHARE || self.tracing_ns < NOTICEABLE_NS {
            return None;
        }
        let cure = match trace.throttled.is_empty() {
            true => "`record --throttle` switches off the hooks of hot, tiny functions",
            false => "a larger --throttle-below switches off more hooks",
        };
        Some(match compensated {
            true => format!("what is left of small functions' times is rough: {cure}"),
            false => format!(
                "that makes small functions look larger than they are: {cure}, a build with `tracer-cli cc` has fewer, and `--compensate` subtracts their cost on reading"
            ),
        })
    }
}

/// What to say after a recording or under a report.
pub fn remarks(trace: &Trace, compensated: bool) -> Vec<String> {
    let Some(overhead) = Overhead::of(trace) else { return Vec::new() };
    let outcome = match trace.status.ignored {
        _ if !compensated => String::new(),
        0 => ", which has been subtracted".into(),
        ignored => format!(
            ", which has been subtracted but for {} that the trace left out",
            counted(ignored, "hook")
        ),
    };
    let share = format!("tracing took {}{outcome}", overhead.describe());
    [share].into_iter().chain(overhead.advice(trace, compensated)).collect()
}

/// The keys that the JSON of the reading commands shares.
pub fn add_json(object: &mut Value, query: &Query, names: &Names) {
    let (trace, overhead) = (query.trace, Overhead::of(query.trace));
    let throttled = omissions::throttled(trace)
        .into_iter()
        .map(|(id, mean_ns)| json!({ "name": &names[id], "mean_ns": mean_ns }));
    object["hook_ns"] = json!(overhead.as_ref().map(|it| it.hook_ns));
    object["tracing_ns"] = json!(overhead.as_ref().map(|it| it.tracing_ns as u64));
    object["tracing_share"] = json!(overhead.as_ref().map(|it| it.share));
    object["compensated"] = json!(query.compensation_ps.is_some());
    object["throttled"] = throttled.collect();
}
