use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use tracer_rt::settings::DEFAULT_TRACE;

use super::output::say;
use super::output::summary::{suggest_next_steps, summarize};
use super::reading::DebugFiles;
use crate::kernel::options::ObserverArgs;
use crate::record::Options;
use crate::{open, os, record, text};

/// Record a running program that has the shim, or probe one that has not, and then let go
#[derive(clap::Args)]
#[command(after_help = "Examples:
  TRACER_PAUSED=1 TRACER_OUTPUT=service.trace LD_PRELOAD=$(tracer-cli shim) ./service &
  tracer-cli attach service.trace --duration 10s
  tracer-cli flamegraph service.trace
  tracer-cli attach 1234 --probe handle_request --sched --duration 10s

If the program has the shim, the events are added to its own trace.")]
pub struct Arguments {
    /// The program's trace, or its process id
    #[arg(value_name = "TRACE|PID")]
    target: PathBuf,
    /// Let go after this long, such as 10s [default: at Ctrl-C]
    #[arg(long, value_parser = text::parse_duration)]
    duration: Option<u64>,
    /// For a process without the shim, the trace to write [default: tracer.data]
    #[arg(short, long, value_name = "TRACE", requires = "probe")]
    output: Option<PathBuf>,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    observer: ObserverArgs,
    #[command(flatten)]
    debug_files: DebugFiles,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let pid = self.target.to_str().and_then(|text| text.parse().ok()).filter(|_| !self.target.is_dir());
        let (observer_config, search) = (self.observer.into_config(), self.debug_files.search()?);
        let duration = self.duration.map(Duration::from_nanos);
        ensure!(
            pid.is_some() || observer_config.is_empty(),
            "--probe and --sched need a process id; give that in place of the trace"
        );
        let path = match (pid, pid.map_or(Ok(self.target), os::trace_of_process)) {
            (Some(pid), Err(_)) if !observer_config.probes.is_empty() => {
                let output = self.output.unwrap_or(DEFAULT_TRACE.into());
                let command = os::command_line(pid).into_iter().map(Into::into).collect();
                let options = Options {
                    output: output.clone(),
                    command,
                    observer_config,
                    search: search.clone(),
                    ..Options::default()
                };
                record::attach_with_probes(pid, options, duration, &|text| say(text)).map(|()| output)?
            }
            (_, trace) => {
                let trace = trace?;
                ensure!(
                    self.output.is_none(),
                    "the process has the shim, so its events go to {}; leave out -o",
                    text::quoted(&trace)
                );
                let observer_config =
                    pid.filter(|_| !observer_config.is_empty()).map(|pid| (&observer_config, pid));
                record::attach(&trace, observer_config, duration, search.clone(), &|text| say(text))
                    .map(|()| trace)?
            }
        };
        let trace = open::open(&path, &search)?;
        summarize(&trace, &path, self.quiet);
        suggest_next_steps(&trace, &path, self.quiet);
        Ok(())
    }
}
