//! The options that `record` and `attach` share for probes and context switches.

use crate::kernel::{Method, ObserverConfig, Spec};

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
}

impl ObserverArgs {
    pub fn into_config(self) -> ObserverConfig {
        let ObserverArgs { probe: probes, probe_method: method, sched, kernel_stacks } = self;
        ObserverConfig { probes, method, switches: sched || kernel_stacks, kernel_stacks }
    }
}
