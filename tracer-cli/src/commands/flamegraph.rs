use std::ffi::OsString;

use anyhow::{Result, bail};

use super::drawing::Drawing;
use super::recording::{Recording, run_program};

/// Draw a flamegraph, of a trace or of a program that it runs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli flamegraph -- ./program input.txt     # record into tracer.data, then draw
  tracer-cli flamegraph --patch -- python3 script.py
  tracer-cli flamegraph --focus parse -o parse.svg
  tracer-cli flamegraph --reverse                  # where the time is spent, and who asked for it
  tracer-cli flamegraph --weight wait -- ./server  # the time off the CPU
  tracer-cli flamegraph --chart --from 1.2s --to 1.3s")]
pub struct Arguments {
    #[command(flatten)]
    drawing: Drawing,
    #[command(flatten)]
    recording: Recording,
    /// A program to record first, into TRACE, and its arguments
    #[arg(last = true, value_name = "PROGRAM", help_heading = None)]
    command: Vec<OsString>,
}

impl Arguments {
    pub fn run(self, matches: &clap::ArgMatches) -> Result<i32> {
        let Arguments { drawing, recording, command } = self;
        if !command.is_empty() {
            let (status, trace) = run_program(drawing.options(recording, command)?)?;
            return drawing.draw_run(status, trace, |_, _| Ok(()));
        }
        if let Some(option) = Recording::first_given(matches) {
            bail!("options such as {option} work while recording, so they need `-- PROGRAM`");
        }
        drawing.reading.run(|query, names| drawing.draw(query, names)).map(|()| 0)
    }
}
