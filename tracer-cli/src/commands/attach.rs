use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::output::say;
use super::reading::DebugFiles;
use super::record::{next_steps, summarize};
use crate::{open, os, record, text};

/// Record a running program that has the shim, with nothing lost, and then let go
#[derive(clap::Args)]
#[command(after_help = "Example:
  TRACER_PAUSED=1 TRACER_OUTPUT=service.trace LD_PRELOAD=$(tracer-cli shim) ./service &
  tracer-cli attach service.trace --duration 10s
  tracer-cli flamegraph service.trace

The events are added to the program's own trace.")]
pub struct Arguments {
    /// The program's trace, or its process id
    #[arg(value_name = "TRACE|PID")]
    target: PathBuf,
    /// Let go after this long, such as 10s [default: at Ctrl-C]
    #[arg(long, value_parser = text::parse_duration)]
    duration: Option<u64>,
    #[command(flatten)]
    debug_files: DebugFiles,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let pid = self.target.to_str().and_then(|text| text.parse().ok()).filter(|_| !self.target.is_dir());
        let (path, search) = (pid.map_or(Ok(self.target), os::trace_of_process)?, self.debug_files.search()?);
        record::attach(&path, self.duration.map(Duration::from_nanos), search.clone(), &|text| say(text))?;
        summarize(&open::open(&path, &search)?, &path, false);
        say(next_steps(&path));
        Ok(())
    }
}
