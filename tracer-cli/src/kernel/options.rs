//! The options that `record` and `attach` share for probes, context switches and samples.

use crate::kernel::{Method, ObserverConfig, Spec};

/// A prime, so that samples do not keep step with a program that does something each millisecond.
pub const DEFAULT_SAMPLE_HZ: u32 = 997;
/// A sample takes the program some microseconds, so more than this would mostly measure themselves.
const MAX_SAMPLE_HZ: i64 = 20_000;

#[derive(clap::Args)]
#[command(next_help_heading = "Probes and waiting")]
pub struct ObserverArgs {
    /// Also trace code without hooks, with its arguments: a function's name, FILE+0xADDRESS as nm prints it,
    /// or 0xADDRESS in the process (repeatable)
    #[arg(long, value_name = "SPEC")]
    probe: Vec<Spec>,
    /// How probes are set [default: uprobes where permitted]
    #[arg(long, value_enum, value_name = "METHOD", requires = "probe")]
    probe_method: Option<Method>,
    /// Split each call's time into running, blocked and preempted
    #[arg(long)]
    sched: bool,
    /// As --sched, and put the kernel's frames under each call that blocked; usually needs root
    #[arg(long)]
    kernel_stacks: bool,
    /// Sample where the CPU is, below the traced calls, HZ times a second [default: 997]
    #[arg(long, value_name = "HZ", num_args = 0..=1, require_equals = true, default_missing_value = "997",
          value_parser = clap::value_parser!(u32).range(1..=MAX_SAMPLE_HZ), help_heading = "Samples")]
    sample: Option<u32>,
}

impl ObserverArgs {
    pub fn into_config(self) -> ObserverConfig {
        let ObserverArgs { probe: probes, probe_method: method, sched, kernel_stacks, sample } = self;
        let switches = sched || kernel_stacks;
        ObserverConfig { probes, method, switches, kernel_stacks, sample_hz: sample, uses_nested_ids: false }
    }
}
