use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tracer_rt::settings::DEFAULT_TRACE;

use super::{output, record};
use crate::import::stream;
use crate::text::quoted;

/// Make a trace from the stream of `record --pipe`
#[derive(clap::Args)]
#[command(after_help = "Example:
  tracer-cli record --pipe 'ssh host tracer-cli import - -o trace' -- ./program")]
pub struct Arguments {
    /// A file with the stream; - is stdin
    source: PathBuf,
    /// The trace to write; an earlier one there becomes TRACE.old
    #[arg(short, long, value_name = "TRACE", default_value = DEFAULT_TRACE)]
    output: PathBuf,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        crate::os::survive_file_size_limit();
        let import = || match output::is_stdout(&self.source) {
            true => stream::import(std::io::stdin().lock(), &self.output),
            false => stream::import(File::open(&self.source)?, &self.output),
        };
        import().with_context(|| format!("cannot import {}", quoted(&self.source)))?;
        record::summarize(&crate::open::open(&self.output, &Default::default())?, &self.output, false);
        Ok(())
    }
}
