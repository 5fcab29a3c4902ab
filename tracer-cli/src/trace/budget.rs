//! What `--budget` asked for, and what it bought.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::counted;

/// A share of some time, in millionths.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Share(u32);

impl Share {
    pub fn of(fraction: f64) -> Share {
        Share((fraction * 1e6).round() as u32)
    }

    pub fn fraction(self) -> f64 {
        f64::from(self.0) / 1e6
    }

    /// In words for a share that is an estimate.
    pub fn roughly(self) -> String {
        match self.fraction() * 100.0 {
            ..0.1 => "under 0.1%".into(),
            percent @ ..9.95 => format!("about {percent:.1}%"),
            percent => format!("about {percent:.0}%"),
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}%", f64::from(self.0) / 1e4)
    }
}

/// The shares are of one thread's busy time, and are estimates: a number of events times the cost of one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BudgetOutcome {
    /// `None` without `--budget`.
    pub limit: Option<Share>,
    /// What hooks cost when a thread first went over the budget, if any did.
    pub before: Option<Share>,
    /// What they cost from then on, in the thread that was furthest over the budget or else spent most on them. That
    /// includes the hooks which a dropped function ran until it was switched off.
    pub after: Option<Share>,
    /// How many functions it has throttled.
    pub dropped: u32,
    /// What an event was taken to cost.
    pub event_ps: u32,
}

impl BudgetOutcome {
    /// In words for the user, which begin with the limit.
    pub fn describe(&self) -> Option<String> {
        let limit = self.limit?;
        let Some(before) = self.before else {
            return Some(format!(
                "{limit}: no thread went noticeably over it by the estimate, so nothing was throttled"
            ));
        };
        let after = self.after.map(|after| format!(", and {} from then on", after.roughly()));
        Some(format!(
            "{limit}: throttled {}; tracing took {} of a busy thread's time at first{} (estimated at {:.0} ns an event)",
            counted(self.dropped.into(), "function"),
            before.roughly(),
            after.unwrap_or_default(),
            f64::from(self.event_ps) / 1e3
        ))
    }
}
