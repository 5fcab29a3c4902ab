use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::output::summary::summarize;
use super::reading::{DebugFiles, Reading, Selectors};
use crate::trace::directory::{self, Writer};
use crate::trace::{Record, Status};

/// Copy a trace, even a live one, into a compact one that needs no binaries
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli snapshot /var/tmp/service.trace -o incident     # the service keeps running
  tracer-cli snapshot --from=-5s --thread 'worker*' -o last-seconds")]
pub struct Arguments {
    /// The copy to write; an earlier trace there becomes COPY.old
    #[arg(short, long, value_name = "COPY")]
    output: PathBuf,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// The trace, or a folder of CTF as from LTTng [default: tracer.data]
    trace: Option<PathBuf>,
    #[command(flatten)]
    selectors: Selectors,
    #[command(flatten)]
    debug_files: DebugFiles,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        crate::os::survive_file_size_limit();
        // A copy has every spelling of its names, so there is no --names.
        let Arguments { trace, selectors, debug_files, .. } = self;
        let reading = Reading { trace, selectors, debug_files, ..Reading::default() };
        let trace = reading.open()?;
        let source = reading.path().canonicalize()?;
        let parent = std::path::absolute(&self.output)?.parent().map(|parent| parent.canonicalize());
        let replaced =
            [self.output.clone(), self.output.with_added_extension("old")].map(|path| path.canonicalize());
        ensure!(
            replaced.into_iter().chain(parent).flatten().all(|path| path != source),
            "the copy would replace the trace itself, or lie inside it; choose another path with -o"
        );
        reading.run_on(&trace, |query| {
            let mut writer = Writer::create(&directory::make_room(&self.output)?.path)?;
            let mut written = writer.append(trace.catalog());
            for thread in &query.threads {
                query.copy(thread, 0, |record| {
                    written = std::mem::replace(&mut written, Ok(())).and_then(|()| writer.append([record]))
                });
            }
            let status = Status { finished: true, complete_until: 0, ..query.status_of_copy("copy") };
            written.and_then(|()| writer.append([Record::Status(status.into())]))
        })?;
        drop(trace);
        summarize(&crate::open::open(&self.output, &Default::default())?, &self.output, self.quiet);
        Ok(())
    }
}
