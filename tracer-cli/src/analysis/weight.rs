//! What a path in a call tree weighs.

use anyhow::{Result, bail};

use super::tree::Node;
use crate::select::Query;
use crate::trace::Trace;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Weight {
    /// Self time, in nanoseconds
    #[default]
    Time,
    /// The number of calls
    Calls,
    /// Self time off the CPU, in nanoseconds; needs `record --sched`
    Wait,
    /// Self time on the CPU, in nanoseconds; needs `record --sample` or `--sched`
    Cpu,
}

impl Weight {
    pub fn meaning(self) -> &'static str {
        match self {
            Weight::Time => "wall-clock time",
            Weight::Calls => "calls",
            Weight::Wait => "time off the CPU",
            Weight::Cpu => "CPU time",
        }
    }

    /// Refuses a weight that `trace` has no data for.
    pub fn check(self, trace: &Trace) -> Result<()> {
        match self {
            Weight::Wait if !trace.has_waiting() => {
                bail!("the trace has no time off the CPU for --weight wait; `record --sched` records it")
            }
            Weight::Cpu if !trace.has_cpu_time() && trace.status.sample_hz.is_some() => bail!(
                "the trace has no CPU time, as no sample was taken; record a longer run, or raise the rate with --sample=HZ"
            ),
            Weight::Cpu if !trace.has_cpu_time() => {
                bail!("the trace has no CPU time; `record --sample` or `record --sched` records it")
            }
            Weight::Time | Weight::Calls if trace.has_only_samples() => {
                bail!("the trace has samples and no calls; read it with --weight cpu")
            }
            _ => Ok(()),
        }
    }

    /// `query`, with samples only if this weight needs them. They add paths that no call has taken.
    pub fn query<'a>(self, query: &Query<'a>) -> Query<'a> {
        Query { samples: self == Weight::Cpu, ..query.clone() }
    }

    /// Whether its figures for `trace` are estimates from samples.
    pub fn is_sampled(self, trace: &Trace) -> bool {
        self == Weight::Cpu && trace.has_samples()
    }

    pub fn of(self, node: &Node) -> u64 {
        match self {
            Weight::Time => node.self_ns,
            Weight::Wait => node.wait_ns,
            Weight::Cpu => node.cpu_ns,
            Weight::Calls if node.context => 0,
            Weight::Calls => node.calls,
        }
    }
}
